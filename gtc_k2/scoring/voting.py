"""Confusion networks for a whole corpus, from the transcripts of several sources."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np

from gtc_k2.graphs.algorithms.alternations import Transcript, settled, units_of
from gtc_k2.graphs.algorithms.slot_alignment import tally_slots
from gtc_k2.graphs.confusion import ConfusionNetwork, check_prune, confusion_network, network_of_entries, slot_table
from gtc_k2.scoring.reliability import NO_WORD, VoteTable, estimate
from gtc_k2.text.words import is_unspaced, split_units, split_words

MIN_DISPUTED_SLOTS = 40  # with fewer, an estimate of reliability is mostly noise


@dataclass(frozen=True)
class Vote:
    """The merged transcripts of a corpus.

    Attributes:
        networks: The confusion network of each utterance.
        error_rates: Each source's estimated errors per hundred words. They are counted against the merged slots, so
            errors that most sources share go unseen. It is empty if the corpus is too small to tell.
    """

    networks: dict[str, ConfusionNetwork]
    error_rates: dict[str, float]


class Voter(NamedTuple):
    """One transcript of an utterance, as tokens and alternations."""

    source: str
    units: Sequence[Any]
    share: float = 1.0  # its probability in its source's N-best list


class AlignedUtterance(NamedTuple):
    """An utterance's transcripts in slots."""

    voters: list[Voter]
    symbols: list[Any]
    vote_entries: np.ndarray  # [slots, voters]
    entry_slots: np.ndarray
    entry_codes: np.ndarray  # indexes into `symbols`, or -1 for a skip

    @classmethod
    def of(cls, voters: Sequence[Voter]) -> "AlignedUtterance":
        """Align the transcripts. The most typical go first, so that an outlier cannot spoil the slots."""
        transcripts = settled([voter.units for voter in voters])
        vocabularies = [set(units) for units in transcripts]
        overlaps = [
            voter.share * sum(len(words & other) / max(len(words | other), 1) for other in vocabularies)
            for voter, words in zip(voters, vocabularies, strict=True)
        ]
        order = np.argsort(-np.round(overlaps, 9), kind="stable").tolist()
        ordered = [voters[index] for index in order]
        symbols, table = slot_table(
            [transcripts[index] for index in order], lambda column: f"the transcript of {ordered[column].source}"
        )
        return cls(ordered, symbols, *tally_slots(table))

    def source_count(self) -> int:
        """The number of sources that have a transcript."""
        return len({voter.source for voter in self.voters})


def vote(sources: Mapping[str, Mapping[str, Transcript]], *, prune: float = 0.0, characters: bool = False) -> Vote:
    """Merge several sources' transcripts of a corpus, and weigh the sources by their reliability.

    Reliability is estimated from how the sources agree, without the truth, and the slots' probabilities are
    calibrated. Where the sources disagree in fewer than 40 slots in all, each vote counts the same.

    Args:
        sources: For each source's name, its transcripts by utterance id, in any form that `confusion_network` takes.
            A source need not cover every utterance.
        prune: Drops entries below this probability, but never a slot's best, and renormalises.
        characters: Align characters, among which the space between words is a token.
    """
    check_prune(prune)
    if not (isinstance(sources, Mapping) and all(isinstance(texts, Mapping) for texts in sources.values())):
        raise ValueError("sources must have the form {source name: {utterance id: transcript}}")
    transcripts: dict[str, dict[str, Transcript]] = defaultdict(dict)
    for source, texts in sources.items():
        for name, text in texts.items():
            transcripts[name][source] = text
    corpus = {}
    aligned = {}
    for name, texts in transcripts.items():
        try:
            corpus[name] = [Voter(s, units_of(text, f"the transcript of {s}", characters)) for s, text in texts.items()]
            aligned[name] = AlignedUtterance.of(corpus[name])
        except ValueError as error:
            raise ValueError(f"utterance {name}: {error}") from None
    estimated = estimated_vote(aligned, prune)
    networks = estimated.networks
    return Vote(
        {name: networks[name] if name in networks else plain_network(corpus[name], prune) for name in corpus},
        estimated.error_rates,
    )


def plain_network(voters: Sequence[Voter], prune: float = 0.0) -> ConfusionNetwork:
    """The confusion network in which each transcript counts by its share."""
    return confusion_network([v.units for v in voters], weights=[v.share for v in voters], prune=prune)


def estimated_vote(corpus: Mapping[str, AlignedUtterance], prune: float = 0.0) -> Vote:
    """The calibrated networks of the utterances with several sources, or none if they have too few disputes."""
    merged = {name: utterance for name, utterance in corpus.items() if utterance.source_count() > 1}
    if sum(np.count_nonzero(np.bincount(u.entry_slots) > 1) for u in merged.values()) < MIN_DISPUTED_SLOTS:
        return Vote({}, {})
    table, source_names = vote_table(list(merged.values()))
    result = estimate(table)
    ends = np.cumsum([len(utterance.entry_slots) for utterance in merged.values()])
    weights = iter(np.split(np.log(result.probabilities), ends))
    networks = {
        name: network_of_entries(utterance.symbols, utterance.entry_slots, utterance.entry_codes, next(weights), prune)
        for name, utterance in merged.items()
    }
    return Vote(networks, dict(zip(source_names, (100 * result.error_rates).tolist(), strict=True)))


def vote_table(utterances: Sequence[AlignedUtterance]) -> tuple[VoteTable, list[str]]:
    """The utterances end to end, and the names of the sources that the table numbers."""
    words: dict[Any, int] = defaultdict(count(NO_WORD + 1).__next__)
    sources: dict[str, int] = defaultdict(count().__next__)
    slot_counts = [len(utterance.vote_entries) for utterance in utterances]
    first_slots = accumulate(slot_counts, initial=0)
    first_entries = accumulate((len(utterance.entry_slots) for utterance in utterances), initial=0)
    voters = [voter for utterance in utterances for voter in utterance.voters]
    votes_by_voter = np.repeat(slot_counts, [len(utterance.voters) for utterance in utterances])
    table = VoteTable(
        vote_entries=np.concatenate([u.vote_entries.T.ravel().astype(int) + next(first_entries) for u in utterances]),
        vote_transcripts=np.repeat(np.arange(len(voters)), votes_by_voter),
        entry_slots=np.concatenate([u.entry_slots.astype(int) + next(first_slots) for u in utterances]),
        entry_words=np.concatenate(
            [np.array([*map(words.__getitem__, u.symbols), NO_WORD])[u.entry_codes] for u in utterances]
        ),
        slot_utterances=np.repeat(np.arange(len(utterances)), slot_counts),
        transcript_sources=np.array([sources[voter.source] for voter in voters]),
        transcript_shares=np.array([voter.share for voter in voters]),
        utterance_source_counts=np.array([utterance.source_count() for utterance in utterances]),
    )
    return table, list(sources)


def consensus_text(units: Sequence[str], texts: Sequence[str], weights: Sequence[float]) -> str:
    """A consensus as text. Beside a character of a script without spaces, the sources' texts vote on the space."""
    if not any(map(is_unspaced, units)):
        return " ".join(units)
    margins = [0.0] * len(units)
    for rank, (text, weight) in enumerate(zip(texts, weights, strict=True)):
        ballot = weight * (1 + 1e-9 * 0.5**rank)  # a tie goes to the earlier source
        for index, has_space in _spaces_before(units, text):
            margins[index] += ballot if has_space else -ballot
    parts = [*units[:1]]
    for previous, unit, margin in zip(units, units[1:], margins[1:], strict=False):
        unspaced_sides = is_unspaced(previous[0]) + is_unspaced(unit[0])
        has_space = margin > 0 if margin and unspaced_sides else unspaced_sides < 2
        parts.append(" " * has_space + unit)
    return "".join(parts)


def _spaces_before(consensus: Sequence[str], text: str) -> Iterator[tuple[int, bool]]:
    """The index of each consensus unit that has a partner inside ``text``, and whether a space precedes that."""
    words = [split_units(word) for word in split_words(text)]
    word_starts = set(accumulate(map(len, words)))
    units = [unit for word in words for unit in word]
    index = 0
    position = 0
    # The heavier transcript's entry is the first of each slot, and an entry on which both agree is the only one.
    for slot in confusion_network([consensus, units], weights=[2, 1]).slots:
        entries = list(slot)
        in_consensus = entries[0] is not None
        in_text = entries[-1] is not None
        if in_consensus and in_text and position:
            yield index, position in word_starts
        index += in_consensus
        position += in_text
