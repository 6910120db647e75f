"""The result of an audit: the ranking, its files and the mended cuts."""

import heapq
import json
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from operator import itemgetter
from typing import overload

import numpy as np
from lhotse import SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.auditing.findings import Finding, Suspect, corrected, seconds_in_recording
from gtc_k2.auditing.page import MAX_UTTERANCES, write_audit_page
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import field_of, hypothesis_text, with_alternatives
from gtc_k2.data.transcripts.timings import timeline_of
from gtc_k2.files import AnyPath, write_lines
from gtc_k2.skipping import Skipped
from gtc_k2.text.words import normalize

logger = logging.getLogger(__name__)

VERSION = 1
MAX_ALTERNATIVES = 16

_MIN_PROBABILITY = 1e-4  # no suspect is certain, so the written words always remain a choice


class Audit(Sequence[Finding]):
    """What `audit` returns: a `Finding` for each utterance, first those whose transcripts are likeliest to be wrong.

    ``skipped`` names the utterances that could not be audited, and ``flagged`` counts those that have suspects.
    """

    def __init__(
        self, corpus: Corpus, surprisals: np.ndarray, suspects: Mapping[int, tuple[Suspect, ...]], skipped: Skipped
    ) -> None:
        self._corpus = corpus
        self._surprisals = surprisals  # NaN for a skipped utterance; unlike probabilities, these do not all round to 1
        self._suspects = suspects
        self._ranking = np.argsort(-surprisals, kind="stable")[: np.count_nonzero(~np.isnan(surprisals))]
        self.skipped = skipped
        self.flagged = len(suspects)

    def __len__(self) -> int:
        return len(self._ranking)

    @overload
    def __getitem__(self, rank: int) -> Finding: ...

    @overload
    def __getitem__(self, rank: slice) -> list[Finding]: ...

    def __getitem__(self, rank: int | slice) -> Finding | list[Finding]:
        indexes = self._ranking[rank].tolist()
        return [*map(self._finding, indexes)] if isinstance(rank, slice) else self._finding(indexes)

    def write_json(self, path: AnyPath) -> None:
        """Write ``{"version": 1, "skipped": {...}, "utterances": [...]}``, with a line for each `Finding`."""

        def lines() -> Iterator[str]:
            yield f'{{"version": {VERSION}, "skipped": {json.dumps(self.skipped.by_name)}, "utterances": [\n'
            for rank, finding in enumerate(self, 1):
                yield json.dumps(asdict(finding), ensure_ascii=False) + (",\n" if rank < len(self) else "\n")
            yield "]}\n"

        write_lines(path, lines())

    def write_page(self, path: AnyPath) -> None:
        """Write one HTML file that shows the first 200 utterances with suspects, and holds the audio around those."""
        flagged = [index for index in self._ranking.tolist() if index in self._suspects][:MAX_UTTERANCES]
        shown = ((self._finding(index), self._corpus[index]) for index in flagged)
        write_audit_page(path, shown, len(self), self.flagged, self.skipped)

    def mend(self, cuts: Iterable[Cut]) -> Iterator[Cut]:
        """The cuts, in which each supervision with suspects has weighted alternatives to train on, beside its text.

        Nothing else changes. A supervision that has stored labels already keeps them.
        """
        suspects = {_key(supervision_of(self._corpus[index])): found for index, found in self._suspects.items()}
        kept = set()

        def mended(supervision: SupervisionSegment) -> SupervisionSegment:
            found = suspects.get(_key(supervision))
            if found and field_of(supervision):
                kept.add(supervision.id)
            elif found:
                scores = alternatives(normalize(supervision.text), found)
                return with_alternatives(supervision, list(scores), list(scores.values()))
            return supervision

        for cut in cuts:
            is_flagged = any(_key(supervision) in suspects for supervision in cut.supervisions)
            yield cut.map_supervisions(mended) if is_flagged else cut
        if kept:
            logger.warning("%d utterances with suspects, such as %s, keep their stored labels", len(kept), min(kept))

    def _finding(self, index: int) -> Finding:
        utterance = self._corpus[index]
        supervision = supervision_of(utterance)
        return Finding(
            id=supervision.id,
            probability=round(-math.expm1(-self._surprisals[index]), 4),
            text=normalize(hypothesis_text(supervision) or ""),
            recording=timeline_of(utterance)[0],
            start=seconds_in_recording(utterance, 0),
            end=seconds_in_recording(utterance, utterance.duration),
            suspects=self._suspects.get(index, ()),
        )


def alternatives(text: str, suspects: Sequence[Suspect]) -> dict[str, float]:
    """The likeliest ways to accept or reject each suspect, with their log probabilities, and always ``text`` itself."""
    choices: list[tuple[tuple[Suspect, ...], float]] = [((), 0.0)]
    as_written = 0.0
    for suspect in suspects:
        probability = min(max(suspect.probability, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
        options = [((), math.log1p(-probability)), ((suspect,), math.log(probability))]
        extended = ((accepted + more, score + gain) for accepted, score in choices for more, gain in options)
        choices = heapq.nlargest(MAX_ALTERNATIVES, extended, key=itemgetter(1))
        as_written += options[0][1]
    scores: dict[str, float] = {}
    for accepted, score in [*choices, ((), as_written)]:
        scores.setdefault(corrected(text, accepted), round(score, 4))
    return scores


def _key(supervision: SupervisionSegment) -> tuple[str, str, str | None]:
    """What finds a supervision again in an untrimmed cut, even where ids are used twice."""
    return supervision.id, supervision.recording_id, supervision.text
