"""Statistics of a set of pseudo-labels, for the report."""

import random
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from lhotse.cut import Cut

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import alternatives_of, confidence_of, is_pseudo, shares_of
from gtc_k2.graphs.confusion import ConfusionNetwork, confusion_network
from gtc_k2.plotting import MAX_SLOTS

_SAMPLE_SIZE = 300
_READABLE_SLOTS = 14
_UNCERTAINTY_QUANTILES = {"A sure one": 0.2, "A usual one": 0.5, "A doubtful one": 0.85}


class Sample(NamedTuple):
    """A pseudo-labelled utterance with the confusion network of its words."""

    utterance: Cut
    network: ConfusionNetwork


@dataclass
class LabelStatistics:
    """Counts and confidences of all pseudo-labels, and the confusion networks of a random sample of them."""

    confidences: array = field(default_factory=lambda: array("d"))
    totals: Counter[str] = field(default_factory=Counter)
    networks: list[Sample] = field(default_factory=list)

    @classmethod
    def of(cls, utterances: Iterable[Cut], config: LabelConfig) -> "LabelStatistics":
        """The statistics of those ``utterances`` that have pseudo-labels, in one pass."""
        statistics = cls()
        generator = random.Random(0)
        reservoir: list[Cut] = []
        for count, utterance in enumerate((cut for cut in utterances if is_pseudo(supervision_of(cut))), 1):
            entries = alternatives_of(supervision_of(utterance))
            words = len(entries[0]["text"].split())
            statistics.totals.update(
                seconds=round(utterance.duration), words=words, empty=not words, entries=len(entries)
            )
            statistics.confidences.append(confidence_of(entries))
            if count <= _SAMPLE_SIZE:
                reservoir.append(utterance)
            elif (index := generator.randrange(count)) < _SAMPLE_SIZE:
                reservoir[index] = utterance
        for utterance in reservoir:
            entries = alternatives_of(supervision_of(utterance))
            texts = [entry["text"].split() for entry in entries]
            network = confusion_network(texts, shares_of(entries, config.score_scale), prune=config.prune)
            statistics.networks.append(Sample(utterance, network))
        return statistics

    def rows(self) -> list[tuple[str, str]]:
        """The titles and values of the report's table."""
        count = len(self.confidences)
        slots = [slot for _, network in self.networks for slot in network.slots]
        if not count:
            return []
        return [
            ("Utterances", f"{count:,}"),
            ("Hours", f"{self.totals['seconds'] / 3600:,.2f}"),
            ("Empty best hypotheses", f"{self.totals['empty']:,}"),
            ("Words per best hypothesis", f"{self.totals['words'] / count:.1f}"),
            ("Hypotheses per utterance", f"{self.totals['entries'] / count:.1f}"),
            ("Median confidence", f"{np.median(self.confidences):.2f}"),
            (f"Entries per slot, in {len(self.networks)} networks", f"{np.mean([*map(len, slots)] or [0]):.2f}"),
            ("Slots with one entry", f"{np.mean([len(slot) == 1 for slot in slots] or [False]):.0%}"),
        ]

    def samples(self) -> dict[str, Sample]:
        """Up to three samples by their titles, from sure to doubtful, among those that are short enough to read."""
        drawable = [sample for sample in self.networks if 0 < len(sample.network) <= MAX_SLOTS]
        if not drawable:
            return {}
        drawable.sort(key=lambda sample: len(sample.network))
        readable = [sample for sample in drawable if len(sample.network) <= _READABLE_SLOTS] or drawable[:1]
        readable.sort(key=lambda sample: -np.mean([max(slot.values()) for slot in sample.network.slots]))
        titles = {int(quantile * len(readable)): title for title, quantile in _UNCERTAINTY_QUANTILES.items()}
        return {title: readable[index] for index, title in titles.items()}
