"""Training batches: augmented features with their frame graphs, made in loader workers."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lhotse import SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.data.features.augment import Augmenter
from gtc_k2.data.features.filterbanks import padded
from gtc_k2.data.labeller import Label, Labeller
from gtc_k2.data.manifests.io import as_utterances, supervision_of
from gtc_k2.data.topology_config import TopologyConfig
from gtc_k2.errors import EmptyWindow, UtteranceErrors
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.loss.transducer.graphs import TransducerGraphs

_MAX_WORKERS = 256


@dataclass
class Batch:
    """A training batch: ``features`` as ``[batch, frames, filters]``, padded with zeros, and a frame graph for each.

    ``lengths`` counts each utterance's frames, ``names`` has their ids, and ``faults`` the errors of those left out.
    A dataset with a ``context`` also gives the labels as ``transducer_graphs``.
    """

    features: torch.Tensor
    lengths: torch.Tensor
    graphs: GraphBatch
    names: list[str]
    faults: UtteranceErrors
    transducer_graphs: TransducerGraphs | None = None


class Example(NamedTuple):
    """One utterance's features and label, before augmentation.

    If cut transforms changed the audio, ``untransformed`` is the utterance as it was.
    """

    features: torch.Tensor
    label: Label
    supervision: SupervisionSegment
    untransformed: Cut | None = None


def seed_step(seed: int, step: int) -> None:
    """Seed the global generators from ``seed`` and ``step``, so that neither workers nor resuming change a step."""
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
        topology: How tokens take up frames. The default is CTC's topology.
        augmenter: Distorts the features. By default there is no augmentation.
        subsampling: The acoustic model's, so that augmentation leaves each graph the frames that it needs.
        context: How many tokens a transducer's stateless predictor reads, if the batches are for one.
    """

    def __init__(
        self,
        front_end: Callable[[Cut], torch.Tensor],
        labeller: Labeller,
        topology: TopologyConfig | None = None,
        augmenter: Augmenter | None = None,
        subsampling: int = 4,
        *,
        context: int | None = None,
    ) -> None:
        self.front_end = front_end
        self.labeller = labeller
        self.augmenter = augmenter
        self.subsampling = subsampling
        self.context = context
        self.topology = (topology or TopologyConfig()).options(labeller.tokenizer)
        # Loader workers are copies that start afresh each epoch, so each counts in a separate element of shared memory.
        self._batches = torch.zeros(1 + _MAX_WORKERS, dtype=torch.int64)
        if labeller.follows_steps:
            self._batches.share_memory_()

    def __getitem__(self, cuts: Iterable[Cut]) -> Batch:
        step = int(self._batches.sum())
        worker = torch.utils.data.get_worker_info()
        self._batches[0 if worker is None else 1 + worker.id % _MAX_WORKERS] += 1
        faults: UtteranceErrors = []
        examples = []
        for utterance in as_utterances(cuts, faults):
            try:
                examples.append(self.example(utterance, step))
            except EmptyWindow as error:
                faults.append((supervision_of(utterance).id, error))
        return self.collated(examples, faults)

    def set_step(self, step: int) -> None:
        """Set the count of batches that penalty schedules follow, as on resuming from a checkpoint."""
        self._batches.zero_()[0] = step

    def example(self, utterance: Cut, step: int) -> Example:
        """The features of one utterance, and its label at this step."""
        supervision = supervision_of(utterance)
        return Example(self.front_end(utterance), self.labeller(supervision, step), supervision)

    def collated(self, examples: Sequence[Example], faults: UtteranceErrors) -> Batch:
        """Augment and pad the examples' features, and build their frame graphs."""
        names = [example.supervision.id for example in examples]
        labels: list[Any] = [example.label for example in examples]
        try:
            graphs = GraphBatch.join(labels, **self.topology)
            expanded = TransducerGraphs.build(labels, context=self.context) if self.context and labels else None
        except ValueError as error:
            raise ValueError(f"in the batch of {', '.join(names)} (counted from 0): {error}") from None
        needed_frames = (graphs.min_frames * self.subsampling).tolist()
        features = list(map(self._long_enough, examples, needed_frames))
        if self.augmenter is not None:
            features = list(map(self.augmenter, features, needed_frames))
        return Batch(*padded(features or [torch.empty(0, 0)]), graphs, names, faults, expanded)

    def _long_enough(self, example: Example, needed_frames: int) -> torch.Tensor:
        """The example's features, or the untransformed ones if a higher speed has left too few frames for its graph."""
        if example.untransformed is not None and len(example.features) < needed_frames:
            return self.front_end(example.untransformed)
        return example.features
