"""A recogniser: an acoustic model with the front end and the tokenizer that it was trained with."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import cast

import torch
from lhotse.cut import Cut

from gtc_k2.data.features.augment import AugmentConfig, Augmenter
from gtc_k2.data.features.filterbanks import FrontEnd, padded
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.stored_labels import Source
from gtc_k2.data.sampling import by_duration
from gtc_k2.experiment.checkpoints import save_tensors
from gtc_k2.files import AnyPath
from gtc_k2.models.config import ModelConfig
from gtc_k2.skipping import Skipped
from gtc_k2.tokenizers.base import Tokenizer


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

    def save(self, path: AnyPath) -> None:
        """Write the recogniser to ``path``, from which `load_recognizer` reads it."""
        features = {"filters": self.front_end.size, "sample_rate": self.front_end.sample_rate}
        description = {"model": asdict(self.config), "features": features, "tokenizer": self.tokenizer.to_json()}
        save_tensors(Path(path), self.model.state_dict(), description | {"merge_repeated": self.merge_repeated})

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

    @torch.no_grad()
    def log_probs(self, features: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """The ``[batch, frames, classes]`` log probabilities and their lengths, without gradients.

        ``features`` holds the front end's output for each utterance.
        """
        logits, lengths = self.model(*(part.to(self.device) for part in padded(features)))
        return logits.log_softmax(2), lengths

    def scored_batches(
        self, utterances: Sequence[Cut], batch_seconds: float, skipped: Skipped | None = None
    ) -> Iterator[tuple[list[int], torch.Tensor, torch.Tensor]]:
        """Run the acoustic model on batches of utterances of similar durations, and of ``batch_seconds`` in all.

        Each batch is the indexes into ``utterances``, the log probabilities and the lengths. An utterance that
        cannot be read is an error, unless there is a ``skipped`` to note it in.
        """
        for indexes in by_duration([utterance.duration for utterance in utterances], batch_seconds):
            features = {}
            for index in indexes:
                utterance = utterances[index]
                with nullcontext() if skipped is None else skipped.catching(name_of(utterance)):
                    features[index] = self.front_end(utterance)
            if features:
                yield list(features), *self.log_probs(list(features.values()))


def weights_digest(tensors: Iterable[torch.Tensor]) -> str:
    """A short hash of the tensors' values."""
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
