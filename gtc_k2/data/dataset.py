"""Training batches: augmented features with their frame graphs, made in loader workers."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from lhotse import SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.data.features.augment import Augmenter
from gtc_k2.data.features.filterbanks import padded
from gtc_k2.data.labeller import Label, Labeller
from gtc_k2.data.manifests.io import as_utterances, supervision_of
from gtc_k2.errors import UtteranceErrors
from gtc_k2.graphs.algorithms.topology import topology
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.settings import bounded
from gtc_k2.tokenizers.base import Tokenizer

_MOST_WORKERS = 256


@dataclass
class TopologyConfig:
    min_repeats: int = bounded(1, 1)
    max_repeats: int | None = bounded(None, 1)
    min_repeats_of: dict[str, int] = field(default_factory=dict)
    max_repeats_of: dict[str, int] = field(default_factory=dict)
    merge_repeated: bool = True
    use_blank: bool = True

    def options(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """The arguments of `GraphBatch.build`."""
        for symbol in (self.min_repeats_of.keys() | self.max_repeats_of.keys()) - set(tokenizer.symbols):
            raise ValueError(f"topology: repeats are given for {symbol!r}, which is not a token")

        def by_token(usual: int | None, own: dict[str, int]) -> Any:
            return {token: own.get(symbol, usual) for token, symbol in enumerate(tokenizer.symbols)} if own else usual

        options = {
            "blank": tokenizer.blank if self.use_blank else None,
            "min_repeats": by_token(self.min_repeats, self.min_repeats_of),
            "max_repeats": by_token(self.max_repeats, self.max_repeats_of),
            "merge_repeated": self.merge_repeated,
        }
        topology(**options)  # a contradiction should not wait for the first batch
        return options


@dataclass
class Batch:
    """``features`` is ``[batch, frames, filters]``, padded with zeros."""

    features: torch.Tensor
    lengths: torch.Tensor
    graphs: GraphBatch
    names: list[str]
    faults: UtteranceErrors  # of the utterances that were left out
    labels: list[Label] = field(default_factory=list)
    unaugmented: dict[int, torch.Tensor] = field(default_factory=dict)  # the features of pseudo-labelled items


class Example(NamedTuple):
    features: torch.Tensor
    label: Label
    supervision: SupervisionSegment


def seed_step(seed: int, step: int) -> None:
    """Make a step's randomness depend on nothing else, such as the workers or an interruption."""
    mixed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0])
    random.seed(mixed)
    torch.default_generator.manual_seed(mixed)
    if torch.cuda.is_initialized():  # torch.manual_seed spends a millisecond on devices that are not in use
        torch.cuda.manual_seed(mixed)


class GtcDataset(torch.utils.data.Dataset):
    """Maps a batch of cuts to a `Batch`, so it takes the place of Lhotse's ``K2SpeechRecognitionDataset``.

    Each batch that it makes is a step of the labels' penalty schedules.

    Args:
        front_end: Gives the ``[frames, filters]`` of a cut, as `Filterbanks` does.
        labeller: Gives the label of a supervision.
        topology: By default that of CTC.
        augmenter: By default there is no augmentation.
        subsampling: The model's, so that augmentation leaves each graph the frames that it needs.
    """

    def __init__(
        self,
        front_end: Callable[[Cut], torch.Tensor],
        labeller: Labeller,
        topology: TopologyConfig | None = None,
        augmenter: Augmenter | None = None,
        subsampling: int = 4,
    ) -> None:
        self.front_end, self.labeller, self.augmenter, self.subsampling = front_end, labeller, augmenter, subsampling
        self.topology = (topology or TopologyConfig()).options(labeller.tokenizer)
        # Loader workers are copies that start afresh each epoch, so each counts in its own cell of shared memory.
        self._batches = torch.zeros(1 + _MOST_WORKERS, dtype=torch.int64)
        if labeller.follows_steps:
            self._batches.share_memory_()

    def __getitem__(self, cuts: Iterable[Cut]) -> Batch:
        step, worker = int(self._batches.sum()), torch.utils.data.get_worker_info()
        self._batches[0 if worker is None else 1 + worker.id % _MOST_WORKERS] += 1
        faults: UtteranceErrors = []
        return self.collated([self.example(utterance, step) for utterance in as_utterances(cuts, faults)], faults)

    def set_step(self, step: int) -> None:
        """Set the count of batches that penalty schedules follow, as on resuming from a checkpoint."""
        self._batches.zero_()[0] = step

    def example(self, utterance: Cut, step: int) -> Example:
        supervision = supervision_of(utterance)
        return Example(self.front_end(utterance), self.labeller(supervision, step), supervision)

    def collated(self, examples: Sequence[Example], faults: UtteranceErrors) -> Batch:
        names, features = [own.supervision.id for own in examples], [own.features for own in examples]
        try:
            graphs = GraphBatch.join([own.label for own in examples], **self.topology)
        except ValueError as error:
            raise ValueError(f"in the batch of {', '.join(names)} (counted from 0): {error}") from None
        if self.augmenter is not None:
            features = [*map(self.augmenter, features, (graphs.min_frames * self.subsampling).tolist())]
        return Batch(*padded(features or [torch.empty(0, 0)]), graphs, names, faults)
