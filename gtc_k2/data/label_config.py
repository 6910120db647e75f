"""The ``labels`` settings."""

from dataclasses import dataclass, replace

from gtc_k2.graphs.builders.schedule import Schedule
from gtc_k2.settings import bounded, one_of


@dataclass
class LabelConfig:
    """The ``labels`` settings: how a transcript or a list of alternatives becomes a label graph."""

    kind: str = one_of("auto", "network", "nbest", "one_best", "consensus")
    scale: float | None = bounded(None, 0)
    prune: float = bounded(0.01, 0, 1)
    weighted: bool = True
    student_sources: list[str] | None = None
    min_confidence: float = bounded(0.0, 0, 1)
    optimize: bool = True
    markup: bool | None = None
    lexicon: str | None = None
    segmentations: int = bounded(1, 1, 512)
    flaws: str = one_of("none", "ends", "missing", "bypass", "errors")
    penalty: Schedule | None = None
    insertion_penalty: Schedule | None = None
    verbalize: bool | None = None
    language: str | None = None

    def resolved(self, auto_kind: str = "network") -> "LabelConfig":
        """A copy in which ``kind`` and ``scale`` are no longer left open."""
        config = replace(self, kind=auto_kind if self.kind == "auto" else self.kind)
        return replace(config, scale=config.score_scale)

    @property
    def score_scale(self) -> float:
        """``scale``, or its default for this kind of label."""
        if self.scale is not None:
            return self.scale
        return 0.6 if self.kind == "nbest" else 0.3
