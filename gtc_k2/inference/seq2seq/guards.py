"""Guards against text that a decoder writes without the audio's support: loops, and words for silence or noise."""

import math
from collections.abc import Sequence

import numpy as np

_LOOP_TOKENS = 16  # people do say "zero zero zero zero", so a loop must be long as well
_LOOP_REPEATS = 4
_TOKENS_PER_SECOND = 20  # fast speech in a script that takes three tokens for a letter; English needs 5
_SPARE_TOKENS = 8

_WINDOW_SECONDS = 0.1
_MIN_STEADY_SECONDS = 1.0  # a shorter stretch may be one vowel
_BAND_EDGES = [100, 500, 1000, 2000, 3600]  # Hz
_MAX_STEADY_RISE = 10 ** (5 / 10)  # chance lifts a window of steady noise up to 3 dB over the median
_FAINTEST = 1 / 2**15  # one step of 16-bit audio


def length_before_loop(tokens: Sequence[int]) -> int | None:
    """If the last tokens are one phrase over and over, how many tokens come before its second round."""
    for period in range(1, len(tokens) // _LOOP_REPEATS + 1):
        span = max(_LOOP_TOKENS, _LOOP_REPEATS * period)
        if span <= len(tokens) and tokens[-span:-period] == tokens[period - span :]:
            return len(tokens) - span + period
    return None


def max_tokens(seconds: float) -> int:
    """The most tokens that anyone says in this time."""
    return math.ceil(seconds * _TOKENS_PER_SECOND) + _SPARE_TOKENS


def is_steady(samples: np.ndarray, sample_rate: int) -> bool:
    """Whether the audio is silence, hum or steady noise. Syllables make the power of some band rise and fall."""
    from scipy.signal import spectrogram  # half a second, which every command with a model would wait for

    if np.abs(samples).max() <= _FAINTEST:
        return True
    if len(samples) < _MIN_STEADY_SECONDS * sample_rate:
        return False
    size = int(_WINDOW_SECONDS * sample_rate)
    frequencies, _, power = spectrogram(samples, sample_rate, "hann", size, size // 2)
    bands = np.add.reduceat(power, frequencies.searchsorted(_BAND_EDGES))[:-1] + _FAINTEST**2
    return bool((bands.max(1) < _MAX_STEADY_RISE * np.median(bands, 1)).all())
