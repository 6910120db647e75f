"""What a set of pseudo-labels is like."""

import random
from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from lhotse.cut import Cut

from gtc_k2.data.labeller import LabelConfig, shares_of
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import alternatives_of, confidence_of, is_pseudo
from gtc_k2.graphs.confusion import ConfusionNetwork, confusion_network
from gtc_k2.plotting import MAX_SLOTS

_SAMPLE, _READABLE_SLOTS = 300, 14
_DOUBTS = {"A sure one": 0.2, "A usual one": 0.5, "A doubtful one": 0.85}


@dataclass
class LabelStatistics:
    confidences: array = field(default_factory=lambda: array("d"))
    totals: Counter[str] = field(default_factory=Counter)
    networks: list[tuple[Cut, ConfusionNetwork]] = field(default_factory=list)  # of words, for a random sample

    @classmethod
    def of(cls, utterances: Iterable[Cut], config: LabelConfig) -> "LabelStatistics":
        statistics, generator = cls(), random.Random(0)
        kept: list[Cut] = []
        for count, utterance in enumerate((own for own in utterances if is_pseudo(supervision_of(own))), 1):
            entries = alternatives_of(supervision_of(utterance))
            words = len(entries[0]["text"].split())
            statistics.totals.update(
                seconds=round(utterance.duration), words=words, empty=not words, entries=len(entries)
            )
            statistics.confidences.append(confidence_of(entries))
            if count <= _SAMPLE:
                kept.append(utterance)
            elif (place := generator.randrange(count)) < _SAMPLE:
                kept[place] = utterance
        for utterance in kept:
            entries = alternatives_of(supervision_of(utterance))
            texts, shares = [entry["text"].split() for entry in entries], shares_of(entries, config.scale)
            statistics.networks.append((utterance, confusion_network(texts, shares, prune=config.prune)))
        return statistics

    def rows(self) -> list[tuple[str, str]]:
        count, slots = len(self.confidences), [slot for _, network in self.networks for slot in network.slots]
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

    def samples(self) -> dict[str, tuple[Cut, ConfusionNetwork]]:
        """Networks from sure to doubtful, by a title, among those that are short enough to read."""
        by_length = sorted((own for own in self.networks if 0 < len(own[1]) <= MAX_SLOTS), key=lambda own: len(own[1]))
        readable = [own for own in by_length if len(own[1]) <= _READABLE_SLOTS] or by_length[:1]
        readable.sort(key=lambda own: -np.mean([max(slot.values()) for slot in own[1].slots]))
        titles = {int(share * len(readable)): title for title, share in _DOUBTS.items() if readable}
        return {title: readable[place] for place, title in titles.items()}
