"""The ``features`` and ``augment`` settings."""

import math
from dataclasses import dataclass, field

from gtc_k2.settings import bounded


@dataclass
class FeatureConfig:
    """The ``features`` settings: the filterbanks, their caches, and whether manifests may run commands."""

    filters: int | None = bounded(None, 4, 256)
    sample_rate: int | None = bounded(None, 4000)
    cache_megabytes: int = bounded(1000, 0)
    cache_dir: str | None = None
    allow_commands: bool = False


@dataclass
class AugmentConfig:
    """The ``augment`` settings: how features are stretched, warped and masked, and the audio's speed and noise."""

    stretch: float = bounded(0.3, 0, 0.9)
    warp: float | None = bounded(None, 0, 0.9)
    frequency_masks: int = bounded(2, 0)
    frequency_mask_filters: int | None = bounded(None, 1)
    time_masks: int | None = bounded(None, 0)
    time_mask_frames: int = bounded(10, 1)
    time_mask_share: float | None = bounded(None, 0.001, 1)
    speeds: list[float] = field(default_factory=list)
    noise: str | None = None
    noise_share: float = bounded(0.5, 0, 1)
    noise_snr: list[float] = field(default_factory=lambda: [10.0, 20.0])

    def __post_init__(self) -> None:
        if not all(0.5 <= speed <= 2 for speed in self.speeds):
            raise ValueError(f"augment.speeds must each be from 0.5 to 2, not {self.speeds}")
        if len(self.noise_snr) != 2 or not -math.inf < self.noise_snr[0] <= self.noise_snr[1] < math.inf:
            raise ValueError(f"augment.noise_snr must be the lowest and highest decibels, not {self.noise_snr}")
