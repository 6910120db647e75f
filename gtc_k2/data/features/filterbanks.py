"""The front end, which turns a cut into an acoustic model's input: by default, normalised filterbanks."""

import math
import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from lhotse import Fbank, FbankConfig
from lhotse.cut import Cut

from gtc_k2.data.features.audio import reading, samples_of
from gtc_k2.data.features.config import AugmentConfig
from gtc_k2.data.features.silence import silent_frames, silent_stored_frames
from gtc_k2.data.manifests.io import name_of
from gtc_k2.errors import UnreadableAudio, WrongSampleRate

FEW_FILTERS = 24  # for a small corpus
_PIECE_FRAMES = 6000
_MARGIN_FRAMES = 10
_QUIET_SHARE = 0.1  # the quietest frames, whose mean is the room tone
_OTHER_EXTRACTORS = re.compile("mfcc|spectrogram|whisper|librosa|ssl|opensmile")  # in Lhotse's names for them


class FrontEnd(Protocol):
    """The part of a recogniser that is not trained."""

    sample_rate: int
    frame_seconds: float
    size: int  # of a frame
    runs_in_workers: bool
    identity: Hashable  # equal for front ends that give the same features

    def __call__(self, utterance: Cut) -> torch.Tensor:
        """The utterance's features, as ``[frames, dimensions]``."""

    def augmentation(self, config: AugmentConfig) -> AugmentConfig:
        """What ``config`` means for these features."""


@dataclass
class Filterbanks:
    """Log mel energies every 10 ms, each filter with mean 0 and variance 1 over the utterance.

    Digital silence does not count in these statistics.
    """

    filters: int
    sample_rate: int
    runs_in_workers = True

    def __post_init__(self) -> None:
        self._hop = self.sample_rate // 100  # rounded down, as Lhotse does
        self.size = self.filters
        self.frame_seconds = self._hop / self.sample_rate
        self.identity: Hashable = self.filters, self.sample_rate
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._fbank = Fbank(FbankConfig(sampling_rate=self.sample_rate, num_filters=self.filters))

    def __call__(self, utterance: Cut) -> torch.Tensor:
        """``[frames, filters]`` from the audio or, if that is absent or has moved, from the cut's stored features."""
        try:
            if utterance.has_recording:
                samples = samples_of(utterance, self.sample_rate)
                energies = self.energies(samples)
                return _normalized(energies, silent_frames(samples, self.sample_rate, len(energies)))
        except UnreadableAudio:
            if not (utterance.has_features and self.mismatch(utterance) is None):
                raise
        return self.from_stored(self.stored_energies(utterance))

    def from_stored(self, energies: np.ndarray) -> torch.Tensor:
        """Normalise the log energies that `stored_energies` gave."""
        return _normalized(energies, silent_stored_frames(energies, self.sample_rate))

    def augmentation(self, config: AugmentConfig) -> AugmentConfig:
        """The ``augment`` settings, which apply to filterbanks as they are."""
        return config

    def mismatch(self, utterance: Cut) -> str | None:
        """Why the cut's stored features cannot stand for ours."""
        if not utterance.has_features or utterance.num_features != self.filters:
            return f"no stored features of features.filters={self.filters} dimensions"
        if _OTHER_EXTRACTORS.search(utterance.features_type or ""):
            return f"stored features of the type {utterance.features_type}, where Kaldi's filterbanks are needed"
        if not math.isclose(utterance.frame_shift, self.frame_seconds, rel_tol=0.01):
            return f"stored features with a frame every {1000 * utterance.frame_shift:g} ms, where 10 ms is needed"
        return None

    def stored_energies(self, utterance: Cut) -> np.ndarray:
        """The cut's stored log energies, as ``[frames, filters]``, before normalisation."""
        if mismatch := self.mismatch(utterance):
            raise ValueError(f"utterance {name_of(utterance)} has no audio, and {mismatch}")
        if utterance.sampling_rate != self.sample_rate:  # its filters would cover other frequencies
            raise WrongSampleRate(
                f"utterance {name_of(utterance)} has only features of {utterance.sampling_rate} Hz audio, and the "
                f"model's are of {self.sample_rate} Hz"
            )
        with reading(utterance.drop_recording() if utterance.has_recording else utterance) as cut:
            energies = cut.load_features()
            if not np.isfinite(energies).all():
                raise ValueError("it has features that are not finite")
        return energies

    def energies(self, samples: np.ndarray) -> np.ndarray:
        """The log energies of ``samples``, as ``[frames, filters]``, before normalisation."""
        # In overlapping pieces, since framing an hour at once takes gigabytes.
        pieces = []
        for first in range(0, len(samples) // self._hop + 1, _PIECE_FRAMES):
            margin = min(first, _MARGIN_FRAMES)
            piece = samples[(first - margin) * self._hop : (first + _PIECE_FRAMES + _MARGIN_FRAMES) * self._hop]
            pieces.append(self._fbank.extract(piece, self.sample_rate)[margin : margin + _PIECE_FRAMES])
        return np.concatenate(pieces)


def _normalized(energies: np.ndarray, silent: np.ndarray) -> torch.Tensor:
    """Mean 0 and variance 1 over the frames that are not ``silent``. Those that are get the utterance's room tone."""
    sounding = energies
    if silent.any() and not silent.all():
        sounding = energies[~silent]
        levels = sounding.mean(1)
        room_tone = sounding[levels <= np.quantile(levels, _QUIET_SHARE)].mean(0)
        energies = np.where(silent[:, None], room_tone, energies)
    return torch.from_numpy(((energies - sounding.mean(0)) / (sounding.std(0) + 1e-3)).astype(np.float32))


def padded(features: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """The features padded with zeros to ``[batch, frames, dimensions]``, and their lengths."""
    lengths = torch.tensor([len(matrix) for matrix in features])
    return torch.nn.utils.rnn.pad_sequence(list(features), batch_first=True), lengths
