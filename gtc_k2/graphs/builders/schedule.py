"""Penalties that change during training."""

import math
from dataclasses import dataclass

from gtc_k2.settings import bounded


@dataclass
class Schedule:
    """A penalty that moves from ``start`` toward ``end``, covering half of what is left every ``half_life`` steps."""

    start: float = bounded(0.0, -math.inf)
    end: float = bounded(0.0, -math.inf)
    half_life: float = bounded(500.0, 1)

    def __call__(self, step: float) -> float:
        """The penalty at this training step."""
        return self.end + (self.start - self.end) * 0.5 ** (step / self.half_life)
