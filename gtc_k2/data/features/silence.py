"""Digital silence: the zeros, or dither, that editors, noise gates, codecs and padding leave in a recording.

Its log energy lies so far below any room's that it would dominate a mean and a variance over the utterance.
"""

import math

import numpy as np
from scipy.ndimage import binary_dilation

_BLOCK_SECONDS = 0.01
_MAX_POWER = (2 / 2**15) ** 2  # two steps of 16-bit audio; the quietest block of AN4 has 2.5
_BELOW_SPEECH = 10 ** (-35 / 10)  # so that a recording that is faint throughout is not taken for silence
# Pre-emphasis hides a room's rumble, so features cannot tell a quiet room from white noise of one or two steps.
_SURELY_SILENT_STEPS = 1.1  # dither has 0.8, and the quietest frame of AN4 looks like 1.2
_SURELY_SOUNDING_STEPS = 2.5
_WINDOW_SECONDS = 0.025
_FBANK_GAIN = 0.33  # of Lhotse's window, pre-emphasis and filters on white noise, measured at 8 to 48 kHz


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


def silent_stored_frames(log_energies: np.ndarray, sample_rate: int) -> np.ndarray:
    """`silent_frames` for ``[frames, filters]`` whose audio is not at hand."""
    steps = _noise_steps(log_energies, sample_rate)
    return _widened(steps <= min(_SURELY_SILENT_STEPS, steps.max() * math.sqrt(_BELOW_SPEECH)))


def may_have_silence(log_energies: np.ndarray, sample_rate: int) -> bool:
    """Whether ``[frames, filters]`` has a frame so faint that its audio may be digital silence."""
    return bool(_noise_steps(log_energies, sample_rate).min() < _SURELY_SOUNDING_STEPS)


def _noise_steps(log_energies: np.ndarray, sample_rate: int) -> np.ndarray:
    """For each frame, the RMS of white noise that has its energy, in steps of 16-bit audio."""
    window = int(_WINDOW_SECONDS * sample_rate)
    fft_size = 1 << (window - 1).bit_length()
    energy = np.exp(log_energies, dtype=np.float64).sum(1)
    return 2**15 * np.sqrt(energy / (_FBANK_GAIN * window * fft_size))


def _widened(silent: np.ndarray) -> np.ndarray:
    """Add two frames on each side of a silence, since a window of 25 ms overlaps its neighbours."""
    return binary_dilation(silent, iterations=2) if silent.any() else silent
