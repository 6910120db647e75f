"""Batch specs, and the dataset that turns them into batches, with a cache of features and labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from lhotse.cut import Cut

from gtc_k2.data.dataset import Batch, Example, GtcDataset, seed_step
from gtc_k2.data.features.cut_transforms import CutTransforms
from gtc_k2.data.manifests.corpus import unpacked
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.sampling import BatchPosition
from gtc_k2.errors import Unusable
from gtc_k2.graphs.label_graph import LabelGraph

_BYTES_PER_ARC = 20
_UNPACKED_GROWTH = 6  # an utterance's objects take this many times its packed size


class BatchSpec(NamedTuple):
    """The description of one batch, as sent to a loader worker. ``number`` counts the batches of all ranks."""

    step: int
    number: int
    position: BatchPosition  # where the sampler resumes after this step
    packed: dict[int, bytes]  # utterances of a `Corpus`, by index


@dataclass
class TrainingBatches(torch.utils.data.Dataset):
    """A dataset that maps a `BatchSpec` to a `Batch`. It caches up to ``cache_bytes`` of features and labels.

    An utterance that the ``transforms`` change is computed afresh, and neither reads nor enters the cache.
    """

    dataset: GtcDataset
    seed: int
    cache_bytes: int
    transforms: CutTransforms | None = None
    plan: Callable[[Batch], Batch] | None = None

    def __post_init__(self) -> None:
        self._cache: dict[int, Example] = {}

    def __getitem__(self, spec: BatchSpec) -> tuple[int, BatchPosition, Batch] | ValueError:
        """The spec's number, position and batch. An error is returned, since the loader would bury its message."""
        examples = []
        faults = []
        try:
            for index, transformed in self._transformed(spec):
                packed = spec.packed[index]
                try:
                    if transformed is None:
                        examples.append(self._example(index, packed, spec.step))
                    else:
                        example = self.dataset.example(transformed, spec.step)
                        examples.append(example._replace(untransformed=unpacked(packed)))
                except Unusable as fault:
                    faults.append((name_of(unpacked(packed)), fault))
            seed_step(self.seed, spec.number)
            batch = self.dataset.collated(examples, faults)
            if self.plan is not None and batch.names:
                batch = self.plan(batch)
        except ValueError as error:
            return error
        return spec.number, spec.position, batch

    def _transformed(self, spec: BatchSpec) -> list[tuple[int, Cut | None]]:
        """The index of each utterance of the batch, with the utterance itself if the transforms changed it."""
        indexes = list(spec.packed)
        if self.transforms is None:
            return [(index, None) for index in indexes]
        results = self.transforms([*map(unpacked, spec.packed.values())], self.seed, spec.number)
        return [(indexes[position], utterance) for position, utterance in results]

    def _example(self, index: int, packed: bytes, step: int) -> Example:
        labeller = self.dataset.labeller
        if index in self._cache:
            cached = self._cache[index]
            return cached._replace(label=labeller(cached.supervision, step)) if labeller.follows_steps else cached
        example = self.dataset.example(unpacked(packed), step)
        size = example.features.numel() * example.features.element_size() + _UNPACKED_GROWTH * len(packed)
        label = example.label.arcs if isinstance(example.label, LabelGraph) else example.label
        size += _BYTES_PER_ARC * (len(label) if isinstance(label, list) else label.num_arcs)
        if size <= self.cache_bytes:
            self._cache[index] = example
            self.cache_bytes -= size
        return example
