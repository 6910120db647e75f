"""The settings of the acoustic model."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gtc_k2.settings import bounded, one_of, values_set


class Shape(NamedTuple):
    """The numbers that a built-in model is made from. The defaults are those of the small convolutional model."""

    width: int = 96
    layers: int = 4
    kernel: int = 5
    halvings: int = 2
    heads: int = 4
    dropout: float = 0.2


@dataclass
class ModelConfig:
    """The settings under ``model``. ``halvings`` is the subsampling, by a factor of ``2 ** halvings``."""

    kind: str = one_of("auto", "conv", "depthwise", "conformer")
    width: int | None = bounded(None, 1)
    layers: int | None = bounded(None, 0)
    kernel: int | None = bounded(None, 1)
    halvings: int | None = bounded(None, 1, 4)
    heads: int = bounded(4, 1)
    dropout: float | None = bounded(None, 0, 0.9)
    module: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)  # OmegaConf wants Any for free values
    pretrained: str | None = None
    train_layers: int | None = bounded(None, 0)
    blank: int | str | None = None
    language: str | None = None

    def shape(self) -> Shape:
        """The settings of a built-in model, with defaults for those that are null."""
        shape = Shape(**values_set(self, Shape._fields))
        # Longer frames need fewer layers for the same receptive field.
        return shape._replace(layers=2) if self.layers is None and shape.halvings >= 3 else shape


@dataclass
class TransducerConfig:
    """The ``transducer.*`` settings."""

    width: int = bounded(128, 1)
    context: int = bounded(2, 1, 8)
    prune_range: int = bounded(5, 0)
