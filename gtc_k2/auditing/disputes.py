"""Finds the edits of a transcript that the acoustic model prefers.

The hypotheses of each stretch only propose edits. The gain of an edit is exact, with all alignments summed:

    gain = log p(the stretch's words with the edit | its frames) - log p(its words | its frames)
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.auditing.edits import Edit, Phrase, edited, edits_towards
from gtc_k2.auditing.hypotheses import HypothesisSearch
from gtc_k2.auditing.odds import ErrorOdds, uncertainty
from gtc_k2.auditing.speller import Speller
from gtc_k2.auditing.stretches import Stretch, stretches, with_free_edges
from gtc_k2.auditing.transcript import Transcript
from gtc_k2.decoding.rescoring import label_scores


class Dispute(NamedTuple):
    """An edit of a whole transcript, the log odds that it is needed, and its frames."""

    edit: Edit
    log_odds: float
    start: int
    end: int


@dataclass
class Verdict:
    """An utterance's disputes, and the negative log probability that all its stretches are right."""

    disputes: list[Dispute]
    surprisal: float = 0.0


@dataclass
class DisputeSearch:
    """Compares transcripts with what the acoustic model hears. A dispute has at least ``min_log_odds``."""

    speller: Speller
    hypotheses: HypothesisSearch
    odds: ErrorOdds
    min_log_odds: float

    def __call__(self, transcripts: Sequence[Transcript], log_probs: Sequence[torch.Tensor]) -> list[Verdict]:
        """The verdict on each transcript, given its ``[frames, classes]``."""
        verdicts = [Verdict([]) for _ in transcripts]
        parts: list[tuple[int, Stretch]] = []
        separator = self.speller.tokenizer.separator
        alignments = self.speller.aligned(transcripts, [with_free_edges(scores, separator) for scores in log_probs])
        for item, aligned in enumerate(alignments):
            if aligned is None:
                verdicts[item] = self._too_long(transcripts[item], log_probs[item])
            else:
                found = stretches(transcripts[item], aligned, log_probs[item], separator)
                parts += [(item, stretch) for stretch in found]
        nbest_lists = self.hypotheses([stretch.log_probs for _, stretch in parts])
        for (item, as_written), hypotheses in zip(parts, nbest_lists, strict=True):
            stretch = as_written.as_heard(transcripts[item], hypotheses[0], self.speller.lexicon)
            taken = dict(self._best_edits(transcripts[item], stretch, hypotheses))
            verdicts[item].surprisal += float(np.logaddexp(0, max(taken.values(), default=-math.inf)))
            likely = sorted(edit for edit, log_odds in taken.items() if log_odds >= self.min_log_odds)
            for edit, frames in zip(likely, self._frames(stretch, likely), strict=True):
                verdicts[item].disputes.append(Dispute(stretch.in_transcript(edit), taken[edit], *frames))
        return verdicts

    def _too_long(self, transcript: Transcript, log_probs: torch.Tensor) -> Verdict:
        """The verdict on a transcript that has more tokens than its audio has frames."""
        edit = Edit(0, len(transcript.words), self.hypotheses([log_probs])[0][0])
        return Verdict([Dispute(edit, math.inf, 0, len(log_probs))], math.inf)

    def _best_edits(
        self, transcript: Transcript, stretch: Stretch, hypotheses: Sequence[Phrase]
    ) -> Iterator[tuple[Edit, float]]:
        """The best edit, however unlikely, and then the other likely ones, with their log odds.

        Each is scored with the earlier ones made, so that one error does not count twice.
        """

        def is_change(edit: Edit) -> bool:
            return not transcript.accepts(stretch.in_transcript(edit))

        words = stretch.readings
        proposed = [edit for hypothesis in hypotheses for edit in edits_towards(words, hypothesis)]
        proposed += [Edit(position, position + 1, ()) for position in range(len(words))]
        by_result = {edited(words, [edit]): edit for edit in reversed(proposed)}
        by_result.pop(edited(words, []), None)
        candidates = list(by_result.values())
        doubt = uncertainty(stretch.log_probs, max(len(hypotheses[0]), sum(map(len, words))))
        taken: list[Edit] = []
        while candidates:
            gains = self._gains(stretch, taken, candidates)
            log_odds = self.odds(words, gains, doubt)
            ranked = sorted(log_odds, key=log_odds.__getitem__, reverse=True)
            best = next(filter(is_change, ranked), None)
            if best is None or (taken and log_odds[best] < self.min_log_odds):
                return
            in_same_place = {edit: gains[edit] for edit in ranked if edit[:2] == best[:2]}
            named = self.odds.likeliest(words, in_same_place, doubt)
            taken.append(named if named == best or is_change(named) else best)
            yield taken[-1], log_odds[best]
            candidates = [edit for edit in ranked if log_odds[edit] >= self.min_log_odds and not edit.overlaps(best)]

    def _gains(self, stretch: Stretch, taken: Sequence[Edit], candidates: Sequence[Edit]) -> dict[Edit, float]:
        """The gain of each candidate that can be spelled, once the ``taken`` edits are made."""
        words = stretch.readings
        labels = {}
        for edit in candidates:
            with suppress(ValueError):  # a hypothesis may have tokens that no text has
                labels[edit] = self.speller.spell(edited(words, [*taken, edit]))
        before, *after = label_scores(
            stretch.log_probs,
            [self.speller.spell(edited(words, taken)), *labels.values()],
            merge_repeated=self.speller.merge_repeated,
        ).tolist()
        return {edit: total - before for edit, total in zip(labels, after, strict=True) if before > -math.inf}

    def _frames(self, stretch: Stretch, edits: Sequence[Edit]) -> Iterator[tuple[int, int]]:
        """Where each of the sorted edits' words are heard or, if it has none, where the written ones had to be put."""
        words = stretch.readings
        aligned = None
        if any(edit.heard for edit in edits):
            mended = Transcript.of("", edited(words, edits))
            (aligned,) = self.speller.aligned([mended], [stretch.log_probs])
        for count, edit in enumerate(edits):
            if not edit.heard:
                yield stretch.words[edit.first].start, stretch.words[edit.end - 1].end
            elif aligned is None:
                yield stretch.offset, stretch.offset + len(stretch.log_probs)
            else:
                heard = aligned.words[len(edited(words[: edit.first], edits[:count])) :][: len(edit.heard)]
                yield stretch.offset + heard[0].start, stretch.offset + heard[-1].end
