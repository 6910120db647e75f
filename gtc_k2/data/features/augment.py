"""Time stretch, frequency warp and SpecAugment's masks."""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.data.features.config import AugmentConfig
from gtc_k2.settings import values_set


class Strength(NamedTuple):
    """The settings that training derives from the model. The defaults are those of the small convolutional model."""

    warp: float = 0.1
    frequency_mask_filters: int = 4
    time_masks: int = 4
    time_mask_share: float = 0.15


@dataclass
class Augmenter:
    """Distorts one utterance's features, drawing on Python's global generator.

    Lhotse's ``SpecAugment`` keeps the number of frames, so it cannot stretch, and it has no frequency warp.
    """

    config: AugmentConfig

    def __post_init__(self) -> None:
        self._strength = Strength(**values_set(self.config, Strength._fields))

    def __call__(self, features: torch.Tensor, needed_frames: int) -> torch.Tensor:
        """Augment ``[frames, filters]``, without shortening it to fewer than ``needed_frames``."""
        config = self.config
        strength = self._strength
        frames, filters = features.shape
        values = features.numpy()
        stretch, warp = (1 + random.uniform(-limit, limit) for limit in (config.stretch, strength.warp))
        length = max(round(frames * stretch), min(frames, needed_frames), 1)
        values = _interpolated(values, np.arange(length) * ((frames - 1) / max(length - 1, 1)))
        if strength.warp:
            values = values @ _interpolated(np.eye(filters, dtype=np.float32), np.arange(filters) * warp).T
        for _ in range(config.frequency_masks):
            _mask(values.T, strength.frequency_mask_filters)
        budget = strength.time_mask_share * length
        masks = min(strength.time_masks, math.ceil(budget / config.time_mask_frames))
        for _ in range(masks):
            _mask(values, min(config.time_mask_frames, int(budget / masks)))
        return torch.from_numpy(values)


def _mask(rows: np.ndarray, bound: int) -> None:
    """Zero a run of fewer than ``bound`` rows."""
    width = int(random.random() * min(bound, len(rows)))
    start = int(random.random() * (len(rows) - width + 1))
    rows[start : start + width] = 0


def _interpolated(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The rows at fractional ``positions``, by linear interpolation."""
    below = positions.astype(np.int64)
    lower = rows.take(below, 0, mode="clip")
    upper = rows.take(below + 1, 0, mode="clip")
    return lower + (upper - lower) * (positions - below).astype(np.float32)[:, None]
