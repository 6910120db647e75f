"""The trainer's requests for batches, and the loader's side that answers them from a cache."""

from dataclasses import dataclass
from typing import NamedTuple

import torch

from gtc_k2.data.dataset import Batch, Example, GtcDataset, seed_step
from gtc_k2.data.manifests.corpus import unpacked
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.stored_labels import is_pseudo
from gtc_k2.data.sampling import BatchPosition
from gtc_k2.errors import Unusable
from gtc_k2.graphs.label_graph import LabelGraph

_BYTES_PER_ARC, _UNPACKED_GROWTH = 20, 6


class BatchSpec(NamedTuple):
    """One batch of a run. Its ``number`` counts the batches of all processes."""

    step: int
    number: int
    place: BatchPosition
    packed: dict[int, bytes]  # utterances of a `Corpus`, by index
    relabelled: bool


@dataclass
class TrainingBatches(torch.utils.data.Dataset):
    """Maps a `BatchSpec` to its number, place and `Batch`. Features and labels are kept while ``cache_bytes`` last."""

    dataset: GtcDataset
    seed: int
    cache_bytes: int

    def __post_init__(self) -> None:
        self._cache: dict[int, Example] = {}

    def __getitem__(self, request: BatchSpec) -> tuple[int, BatchPosition, Batch] | ValueError:
        """An error is returned, since the loader would bury its message in a traceback."""
        examples, faults = [], []
        try:
            for index, packed in request.packed.items():
                try:
                    examples.append(self._example(index, packed, request.step))
                except Unusable as fault:
                    faults.append((name_of(unpacked(packed)), fault))
            seed_step(self.seed, request.number)
            batch = self.dataset.collated(examples, faults)
        except ValueError as error:
            return error
        if request.relabelled:
            batch.labels = [own.label for own in examples]
            batch.unaugmented = {i: own.features for i, own in enumerate(examples) if is_pseudo(own.supervision)}
        return request.number, request.place, batch

    def _example(self, index: int, packed: bytes, step: int) -> Example:
        labeller = self.dataset.labeller
        if index in self._cache:
            kept = self._cache[index]
            return kept._replace(label=labeller(kept.supervision, step)) if labeller.follows_steps else kept
        example = self.dataset.example(unpacked(packed), step)
        # Its objects take several times the room that they take when packed.
        size = example.features.numel() * example.features.element_size() + _UNPACKED_GROWTH * len(packed)
        label = example.label.arcs if isinstance(example.label, LabelGraph) else example.label
        size += _BYTES_PER_ARC * (len(label) if isinstance(label, list) else label.num_arcs)
        if size <= self.cache_bytes:
            self._cache[index] = example
            self.cache_bytes -= size
        return example
