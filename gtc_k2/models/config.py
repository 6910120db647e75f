"""The settings of the acoustic model."""

from dataclasses import dataclass, field
from typing import Any

from gtc_k2.settings import bounded, one_of


@dataclass
class ModelConfig:
    """The settings under ``model``. ``halvings`` is the subsampling, by a factor of ``2 ** halvings``."""

    kind: str = one_of("conv", "conformer")
    width: int = bounded(96, 1)
    layers: int | None = bounded(None, 0)
    kernel: int = bounded(5, 1)
    halvings: int | None = bounded(None, 1, 4)
    heads: int = bounded(4, 1)
    dropout: float = bounded(0.2, 0, 0.9)
    module: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)  # OmegaConf wants Any for free values
    pretrained: str | None = None
    train_layers: int | None = bounded(None, 0)
    blank: int | str | None = None
    language: str | None = None
