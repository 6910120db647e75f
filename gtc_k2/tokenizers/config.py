"""The ``tokens`` settings."""

from dataclasses import dataclass

from gtc_k2.settings import bounded, one_of


@dataclass
class TokenConfig:
    """The ``tokens`` settings: which tokens a new model gets."""

    kind: str = one_of("auto", "char", "word", "sentencepiece")
    vocabulary_size: int = bounded(500, 2)
    model: str | None = None
