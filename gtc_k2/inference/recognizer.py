"""A recogniser: an acoustic model with the front end and the tokenizer that it was trained with."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, cast

import torch
from lhotse.cut import Cut

from gtc_k2.data.features.augment import Augmenter
from gtc_k2.data.features.config import AugmentConfig
from gtc_k2.data.features.filterbanks import FrontEnd, padded
from gtc_k2.data.features.seekable import seekable
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.stored_labels import Source
from gtc_k2.experiment.checkpoints import save_tensors
from gtc_k2.files import AnyPath
from gtc_k2.inference.windows import (
    WINDOW_SECONDS,
    is_long,
    part_of,
    stitched,
    utterance_batches,
    window_frames,
    with_blanks,
    with_pauses_muted,
)
from gtc_k2.models.config import ModelConfig
from gtc_k2.models.gaps import gap_logits
from gtc_k2.progress import seconds_bar
from gtc_k2.skipping import Skipped
from gtc_k2.tokenizers.base import Tokenizer

_BATCH_SECONDS = 200.0


@dataclass(eq=False)
class Recognizer:
    """An acoustic model with its front end and its tokenizer, as `train` and `load_recognizer` return it.

    ``model`` is the torch module, and ``config`` holds its settings. ``front_end(cut)`` gives a cut's
    ``[frames, size]`` features. ``merge_repeated`` says whether equal neighbouring frames are one token, as in CTC.
    ``new_weights`` are those of a pretrained model's new output layer, which must learn faster than the rest.
    ``origin`` names a model that `load_teacher` gave, as its pseudo-labels record it.
    """

    config: ModelConfig
    front_end: FrontEnd
    model: torch.nn.Module
    tokenizer: Tokenizer
    merge_repeated: bool
    new_weights: list[torch.nn.Parameter] = field(default_factory=list, kw_only=True, repr=False)
    origin: Source = field(default_factory=Source, kw_only=True)
    is_ctc: ClassVar[bool] = True

    def save(self, path: AnyPath) -> None:
        """Write the recogniser to ``path``, from which `load_recognizer` reads it."""
        save_tensors(Path(path), self.model.state_dict(), self._description())

    def _description(self) -> dict[str, Any]:
        features = {"filters": self.front_end.size, "sample_rate": self.front_end.sample_rate}
        description = {"model": asdict(self.config), "features": features, "tokenizer": self.tokenizer.to_json()}
        return description | {"merge_repeated": self.merge_repeated}

    @property
    def device(self) -> torch.device:
        """The device that the acoustic model is on."""
        return next(self.model.parameters()).device

    @property
    def subsampling(self) -> int:
        """The number of feature frames for each output frame."""
        return cast(int, self.model.subsampling)

    @property
    def frame_seconds(self) -> float:
        """The duration of an output frame."""
        return self.front_end.frame_seconds * self.subsampling

    def augmenter(self, config: AugmentConfig) -> Augmenter:
        """The augmentations of ``config``, adapted to this front end's features."""
        return Augmenter(self.front_end.augmentation(config))

    def digest(self) -> str:
        """A short hash of the acoustic model's weights."""
        return weights_digest(self.model.state_dict().values())

    def require_ctc(self, task: str) -> None:
        """Refuse ``task`` unless the model scores each frame by itself, as a CTC model does."""
        if not self.is_ctc:
            raise ValueError(f"{task} needs a CTC model, and this is a transducer")

    def log_probs(self, features: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """The ``[batch, frames, classes]`` log probabilities and their lengths, without gradients.

        ``features`` holds the front end's output for each utterance.
        """
        self.require_ctc("computing log probabilities")
        return self.frame_outputs(features)

    def log_probs_of(self, utterance: Cut, batch_seconds: float = _BATCH_SECONDS) -> torch.Tensor:
        """The ``[frames, classes]`` log probabilities of a cut of any length, a frame for each `frame_seconds`.

        Audio of more than 40 seconds is read and scored in overlapping windows, ``batch_seconds`` at a time.
        """
        self.require_ctc("computing log probabilities")
        return torch.cat(list(self.output_blocks(utterance, batch_seconds)))

    @torch.no_grad()
    def frame_outputs(self, features: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """What a search reads: `log_probs`, or the outputs of a transducer's encoder."""
        logits, lengths = self.model(*(part.to(self.device) for part in padded(features)))
        return self._normalized(logits), lengths

    def _normalized(self, logits: torch.Tensor) -> torch.Tensor:
        return logits.log_softmax(2)

    def _blank_frame(self, outputs: torch.Tensor) -> torch.Tensor:
        """A frame like those of ``outputs``, in which a search finds a certain blank."""
        return gap_logits(outputs)

    def output_blocks(self, utterance: Cut, batch_seconds: float = _BATCH_SECONDS) -> Iterator[torch.Tensor]:
        """A cut's `frame_outputs` in consecutive blocks, so that hours take no more memory than minutes."""
        windows = self._long_windows(utterance, batch_seconds) if is_long(utterance) else self._whole(utterance)
        return stitched(windows, self.frame_seconds)

    def _whole(self, utterance: Cut) -> Iterator[tuple[int, torch.Tensor]]:
        outputs, lengths = self.frame_outputs([self.front_end(utterance)])
        yield 0, outputs[0, : lengths[0]]

    def _long_windows(self, utterance: Cut, batch_seconds: float) -> Iterator[tuple[int, torch.Tensor]]:
        """Each window's first frame and its outputs."""
        step = self.frame_seconds
        size = max(1, int(batch_seconds / WINDOW_SECONDS))
        with seconds_bar(name_of(utterance), utterance.duration) as bar, seekable(utterance) as cut:
            windows = window_frames(cut.duration, step)
            for batch in (windows[first : first + size] for first in range(0, len(windows), size)):
                cuts = (part_of(cut, window.start * step, window.stop * step) for window in batch)
                parts, pauses = zip(
                    *(with_pauses_muted(part, self.front_end.sample_rate) for part in cuts), strict=True
                )
                outputs, lengths = self.frame_outputs([*map(self.front_end, parts)])
                bar.update(min(int(batch[-1].stop * step), bar.total) - bar.n)
                for window, frames, length, muted in zip(batch, outputs, lengths.tolist(), pauses, strict=True):
                    yield window.start, with_blanks(frames[:length], self._blank_frame(frames), muted, step)

    def scored_batches(
        self, utterances: Sequence[Cut], batch_seconds: float, skipped: Skipped | None = None
    ) -> Iterator[tuple[list[int], torch.Tensor, torch.Tensor]]:
        """Run the acoustic model on batches of utterances of similar durations, and of ``batch_seconds`` in all.

        Each batch is the indexes into ``utterances``, the log probabilities and the lengths. A long utterance
        is a batch of its own, and runs in windows. One that cannot be read is an error, unless there is a ``skipped``
        to note it in.
        """
        for indexes in utterance_batches(utterances, batch_seconds):
            features = {}
            whole = None
            for index in indexes:
                utterance = utterances[index]
                with nullcontext() if skipped is None else skipped.catching(name_of(utterance)):
                    if is_long(utterance):
                        whole = torch.cat(list(self.output_blocks(utterance, batch_seconds)))
                    else:
                        features[index] = self.front_end(utterance)
            if whole is not None:
                yield indexes, whole[None], torch.tensor([len(whole)], device=whole.device)
            elif features:
                yield list(features), *self.frame_outputs(list(features.values()))


def weights_digest(tensors: Iterable[torch.Tensor]) -> str:
    """A short hash of the tensors' values."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
