"""Digital silence: the zeros, or dither, that editors, noise gates, codecs and padding leave in a recording.

Its log energy lies so far below any room's that it would dominate a mean and a variance over the utterance.
"""

import math

import numpy as np
from scipy.ndimage import binary_dilation

_BLOCK_SECONDS = 0.01
_MAX_POWER = (2 / 2**15) ** 2  # two steps of 16-bit audio; the quietest block of AN4 has 2.5
_MAX_LOG_ENERGY = -10.5  # what noise of that power gives in its strongest mel filter
_BELOW_SPEECH = 10 ** (-35 / 10)  # so that a recording that is faint throughout is not taken for silence


def digital_silence(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """For each sample, whether it lies in a block of 10 ms of digital silence. Ordinary audio has none."""
    size = int(sample_rate * _BLOCK_SECONDS)
    if len(samples) < size:
        return np.zeros(len(samples), bool)
    power = samples[: len(samples) // size * size].reshape(-1, size).var(1)
    silent = power <= min(_MAX_POWER, _BELOW_SPEECH * power.max())
    return np.pad(silent.repeat(size), (0, len(samples) % size), "edge")


def silent_frames(samples: np.ndarray, sample_rate: int, frames: int) -> np.ndarray:
    """For each frame of 10 ms, whether its window reaches into digital silence."""
    hop = int(sample_rate * _BLOCK_SECONDS)
    centres = np.minimum(np.arange(frames) * hop + hop // 2, len(samples) - 1)
    return _widened(digital_silence(samples, sample_rate)[centres])


def silent_stored_frames(log_energies: np.ndarray) -> np.ndarray:
    """`silent_frames` for ``[frames, filters]`` whose audio is not at hand."""
    peaks = log_energies.max(1)
    return _widened(peaks <= min(_MAX_LOG_ENERGY, peaks.max() + math.log(_BELOW_SPEECH)))


def _widened(silent: np.ndarray) -> np.ndarray:
    """Add two frames on each side of a silence, since a window of 25 ms overlaps its neighbours."""
    return binary_dilation(silent, iterations=2) if silent.any() else silent
