"""Front ends for a Hugging Face CTC model: its feature extractor, alone or with its frozen layers."""

import hashlib
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lhotse.cut import Cut

from gtc_k2.data.features.audio import samples_of
from gtc_k2.data.features.config import AugmentConfig
from gtc_k2.data.features.silence import digital_silence
from gtc_k2.experiment.checkpoints import load_tensors, save_tensors
from gtc_k2.inference.recognizer import weights_digest
from gtc_k2.models.gaps import outside_gaps, with_gaps
from gtc_k2.models.pretrained import InputLayout, lower_layers

_PROBE_SECONDS = (0.96, 2.88)  # a whole number of frames apart, for frames of 10 to 640 ms
_MIN_SECONDS = 0.04  # two windows, which the variance of a filterbank needs
_FLOOR_PERCENTILE = 5
_MIN_GAP_SECONDS = 0.2  # shorter silence within an utterance may be a stop's closure, or the pause between words


class ExtractorFrontEnd:
    """A `FrontEnd` that gives what the model's own feature extractor gives.

    Digital silence would distort the statistics that the extractor and the model take over the utterance. So it is
    cut out first, and its frames are marked as gaps. Short silences stay, under faint noise in spectral features.
    """

    runs_in_workers = True

    def __init__(self, extractor: Any) -> None:
        self._extractor = extractor
        self.sample_rate = extractor.sampling_rate
        self.identity: Hashable = extractor.to_json_string()
        sample_counts = [round(seconds * self.sample_rate) for seconds in _PROBE_SECONDS]
        short, long = (self._inputs(np.random.default_rng(0).normal(0, 0.001, count)) for count in sample_counts)
        self.input_shape = tuple(a if a == b else -1 for a, b in zip(short.shape, long.shape, strict=True))
        self._input_size = abs(int(np.prod(self.input_shape)))
        self.size = self._input_size
        self.probes = [inputs.reshape(-1, self.size) for inputs in (short, long)]  # the features of faint noise
        hop = (sample_counts[1] - sample_counts[0]) / (len(self.probes[1]) - len(self.probes[0]))
        self._hop = round(hop)
        self.frame_seconds = hop / self.sample_rate

    def __call__(self, utterance: Cut) -> torch.Tensor:
        samples = samples_of(utterance, self.sample_rate)
        silent = digital_silence(samples, self.sample_rate)
        visible = np.ones(len(samples), bool)
        if silent.any():
            silent, visible = _silent_and_visible(samples, silent, self.sample_rate)
            if self._hop > 1 and (silent & visible).any():  # zeros are outliers only among log energies
                samples = _with_noise_floor(samples, silent, self.sample_rate)
            samples = samples[visible]
        min_samples = round(_MIN_SECONDS * self.sample_rate) if self._hop > 1 else 1
        if len(samples) < min_samples:
            samples = np.resize(samples, min_samples)
        return with_gaps(self._inputs(samples).reshape(-1, self._input_size), torch.from_numpy(visible), self._hop)

    def augmentation(self, config: AugmentConfig) -> AugmentConfig:
        """There is no axis of frequencies to distort, and a frame need not last 10 ms."""
        frames = max(1, round(config.time_mask_frames * 0.01 / self.frame_seconds))
        return replace(config, warp=0.0, frequency_masks=0, time_mask_frames=frames)

    def _inputs(self, samples: np.ndarray) -> torch.Tensor:
        batch = self._extractor(samples.astype(np.float32), sampling_rate=self.sample_rate, return_tensors="pt")
        return batch[self._extractor.model_input_names[0]][0].float()


def _silent_and_visible(samples: np.ndarray, blocks: np.ndarray, sample_rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Two masks over the samples: which are silent, and which the model is to see.

    The silence is ``blocks`` with the zeros beside them. It is hidden where it is long or at either end.
    """
    silent = blocks.copy()
    visible = np.ones(len(samples), bool)
    edges = np.flatnonzero(np.diff(blocks | (samples == 0), prepend=False, append=False))
    for start, end in edges.reshape(-1, 2).tolist():
        if blocks[start:end].any():
            silent[start:end] = True
            visible[start:end] = start > 0 and end < len(samples) and end - start < _MIN_GAP_SECONDS * sample_rate
    return silent, visible


def _with_noise_floor(samples: np.ndarray, silent: np.ndarray, sample_rate: int) -> np.ndarray:
    """White noise in place of the silence, about as loud as the highs of the quietest sound."""
    highs = np.diff(samples[~silent], prepend=0)
    blocks = np.array_split(highs, max(1, len(highs) * 100 // sample_rate))
    level = np.percentile([block.std() for block in blocks], _FLOOR_PERCENTILE) / np.sqrt(2)
    return np.where(silent, np.random.default_rng(0).normal(0, level, len(samples)), samples)


class FrozenLayersFrontEnd(ExtractorFrontEnd):
    """A `FrontEnd` that also runs the frozen layers, once for each utterance if there is a ``cache_dir``."""

    runs_in_workers = False  # a loader worker has one thread and no GPU

    def __init__(
        self,
        extractor: Any,
        hf_model: Any,
        layout: InputLayout,
        top_layers: int,
        cache_dir: str | None,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(extractor)
        self._hf_model = hf_model
        self._layout = layout
        self._top_layers = top_layers
        self._cache_dir = cache_dir
        self._dtype = dtype
        parameters = hf_model.named_parameters()
        frozen = [weight for name, weight in parameters if not weight.requires_grad and "masked" not in name]
        self.identity = f"{self.identity} {weights_digest(frozen)}"
        self.size = hf_model.config.hidden_size
        self.frame_seconds *= layout.subsampling

    def __call__(self, utterance: Cut) -> torch.Tensor:
        waveform = super().__call__(utterance)
        visible = outside_gaps(waveform)
        return with_gaps(self._cached_hidden_states(waveform[visible]).float(), visible, self._layout.subsampling)

    def _cached_hidden_states(self, waveform: torch.Tensor) -> torch.Tensor:
        if self._cache_dir is None:
            return self._hidden_states(waveform)
        key = hashlib.sha256(f"{self.identity} {self._dtype}".encode() + waveform.numpy().tobytes()).hexdigest()[:32]
        path = Path(self._cache_dir, key[:2], f"{key}.safetensors")
        if not path.exists():
            save_tensors(path, {"hidden": self._hidden_states(waveform)}, {})
        return load_tensors(path)[0]["hidden"]

    def _hidden_states(self, waveform: torch.Tensor) -> torch.Tensor:
        hidden = lower_layers(self._hf_model, self._layout, self._top_layers, waveform, self._dtype).cpu().float()
        return hidden.half() if hidden.abs().max() < torch.finfo(torch.float16).max else hidden
