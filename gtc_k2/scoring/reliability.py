"""Estimates, without the truth, how reliable each source is and how likely each entry of each slot is.

A source's vote in a slot weighs more if the source is seldom wrong in the corpus, if it is seldom wrong in this
utterance, and if it is right in the two neighbouring slots. An entry's probability is a softmax within its slot over

    VOTE_POWER * log(the weights of its votes) + what the rest of the corpus says about its word

The error rates and word counts are expectations under these probabilities, so the two are computed in turn, as in
Dawid and Skene's EM. ``benchmarks/crowds.py --fit`` gives the coefficients, from CrowdSpeech's development sets.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

COEFFICIENTS = {
    "votes": 1.73,
    "right elsewhere": 0.67,
    "wrong elsewhere": -0.34,
    "unanimous elsewhere": -0.36,
    "proposed elsewhere": 0.18,
    "bigrams": 0.09,
}
VOTE_POWER = COEFFICIENTS["votes"]
NO_WORD = 0

_ITERATIONS = 4
_FEEDBACK = 0.6
_PAIR_WORD_SCALE = 0.5  # two sources outvote nothing, so their corpus says less about a word
_SOURCE_EXPONENT = 0.7  # on a source's odds of being right
_UTTERANCE_EXPONENT = 0.15  # on those odds within one utterance
_NEIGHBOUR_PENALTY = 0.35  # on the log weight, for each error next to a vote
_SOURCE_PRIOR_WORDS = 20  # a source starts as if it had written so many words at the error rate of all sources
_UTTERANCE_PRIOR_WORDS = 10
_BIGRAM_SMOOTHING = 0.3
_RATE_LIMITS = 1e-3, 0.99


@dataclass(frozen=True)
class VoteTable:
    """The aligned transcripts of a corpus. A vote is what one transcript has in one slot.

    Votes are ordered by transcript and then by slot, entries by slot, and slots by utterance.
    """

    vote_entries: np.ndarray
    vote_transcripts: np.ndarray
    entry_slots: np.ndarray
    entry_words: np.ndarray  # `NO_WORD` for a skip
    slot_utterances: np.ndarray
    transcript_sources: np.ndarray
    transcript_shares: np.ndarray  # below 1 within an N-best list
    utterance_source_counts: np.ndarray

    @cached_property
    def slot_starts(self) -> np.ndarray:
        """The first entry of each slot."""
        return np.flatnonzero(np.diff(self.entry_slots, prepend=-1))

    @cached_property
    def is_unanimous(self) -> np.ndarray:
        """Whether each entry is the only one of its slot."""
        return np.bincount(self.entry_slots)[self.entry_slots] == 1

    @cached_property
    def is_checked(self) -> np.ndarray:
        """Whether each entry is unanimous, or has a third source to decide on it."""
        return self.is_unanimous | (self.utterance_source_counts[self.slot_utterances[self.entry_slots]] > 2)

    def softmax(self, scores: np.ndarray) -> np.ndarray:
        """The entries' probabilities within their slots."""
        weights = np.exp(scores - np.maximum.reduceat(scores, self.slot_starts)[self.entry_slots])
        return weights / np.bincount(self.entry_slots, weights)[self.entry_slots]

    def log_votes(self, weights: np.ndarray | float = 1.0) -> np.ndarray:
        """The log of each entry's votes, given a weight for each vote."""
        return np.log(np.bincount(self.vote_entries, weights * self.transcript_shares[self.vote_transcripts]))


@dataclass(frozen=True)
class Estimate:
    """What `estimate` found."""

    probabilities: np.ndarray  # by entry
    error_rates: np.ndarray  # by source, as errors per word
    features: dict[str, np.ndarray]  # by entry, the terms that `COEFFICIENTS` weigh


def source_weight(error_rate: float | np.ndarray) -> np.ndarray:
    """The weight of a vote, from its source's estimated errors per word."""
    return _odds(error_rate) ** _SOURCE_EXPONENT


def estimate(table: VoteTable, coefficients: Mapping[str, float] = COEFFICIENTS) -> Estimate:
    """The probabilities of the entries and the error rates of the sources."""
    # A source that is ahead wins more disputes and so gets further ahead. The probabilities that judge the sources
    # therefore use flatter weights, and none where only two sources meet, since no third can check them.
    feedback = _FEEDBACK * table.is_checked[table.vote_entries]
    # Nor can anything tell whether one of two sources dropped a word or the other invented it.
    has_skip = np.bincount(table.entry_slots, table.entry_words == NO_WORD)[table.entry_slots] > 0
    is_judged = table.is_checked | ~has_skip
    trust = np.where(table.is_checked, 1.0, _PAIR_WORD_SCALE)
    probabilities = table.softmax(coefficients["votes"] * table.log_votes())
    judgements = probabilities
    for _ in range(_ITERATIONS):
        weights, _ = _vote_weights(table, judgements)
        features = _word_features(table, probabilities)
        word_scores = trust * sum(coefficients[name] * values for name, values in features.items())
        features["votes"] = table.log_votes(weights)
        probabilities = table.softmax(word_scores + coefficients["votes"] * features["votes"])
        judgements = table.softmax(is_judged * word_scores + coefficients["votes"] * table.log_votes(weights**feedback))
    _, error_rates = _vote_weights(table, np.where(table.is_checked, probabilities, judgements))
    return Estimate(probabilities, error_rates, features)


def _odds(error_rate: float | np.ndarray) -> np.ndarray:
    return 1 / np.clip(error_rate, *_RATE_LIMITS) - 1


def _vote_weights(table: VoteTable, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of each vote, and each source's expected errors per word."""
    transcripts = table.vote_transcripts
    sources = table.transcript_sources
    is_word = table.entry_words != NO_WORD
    # A slot counts as a word for those who fill it, and for the others as far as it is likely to hold one.
    words = np.maximum(np.bincount(table.entry_slots, probabilities * is_word)[table.entry_slots], is_word)
    vote_errors = 1 - probabilities[table.vote_entries]
    lengths = np.bincount(transcripts, words[table.vote_entries], len(sources))
    errors = np.bincount(transcripts, vote_errors, len(sources))
    source_lengths = np.bincount(sources, lengths * table.transcript_shares)
    source_errors = np.bincount(sources, errors * table.transcript_shares)
    overall_rate = source_errors.sum() / source_lengths.sum()
    source_rates = (source_errors + _SOURCE_PRIOR_WORDS * overall_rate) / (source_lengths + _SOURCE_PRIOR_WORDS)
    rates = (errors + _UTTERANCE_PRIOR_WORDS * source_rates[sources]) / (lengths + _UTTERANCE_PRIOR_WORDS)
    weights = source_weight(source_rates)[sources] * _odds(rates) ** _UTTERANCE_EXPONENT
    continues = transcripts[1:] == transcripts[:-1]
    neighbour_errors = np.append(0, vote_errors[:-1] * continues) + np.append(vote_errors[1:] * continues, 0)
    return weights[transcripts] * np.exp(-_NEIGHBOUR_PENALTY * neighbour_errors), source_rates


def _word_features(table: VoteTable, probabilities: np.ndarray) -> dict[str, np.ndarray]:
    """What the other slots say about each entry's word. A misspelling is rare there, or is often outvoted.

    Only checked entries count, or a phrase that one recogniser keeps inventing would vouch for itself.
    """
    words = table.entry_words
    is_word = words != NO_WORD

    def elsewhere(counts: np.ndarray) -> np.ndarray:
        return (np.bincount(words, counts)[words] - counts).clip(0) * is_word

    return {
        "right elsewhere": np.log1p(elsewhere(probabilities * table.is_checked)),
        "wrong elsewhere": np.log1p(elsewhere((1 - probabilities) * table.is_checked)),
        "unanimous elsewhere": np.log1p(2 * elsewhere(table.is_unanimous.astype(float))),
        "proposed elsewhere": elsewhere(np.ones(len(words))).clip(max=1),
        "bigrams": _bigram_scores(table, probabilities),
    }


def _bigram_scores(table: VoteTable, probabilities: np.ndarray) -> np.ndarray:
    """The pointwise mutual information of each entry with the consensus words beside it, counted elsewhere."""
    consensus = table.entry_words[np.lexsort((-probabilities, table.entry_slots))[table.slot_starts]]
    previous = _previous_words(consensus, table.slot_utterances)
    following = _previous_words(consensus[::-1], table.slot_utterances[::-1])[::-1]
    size = int(table.entry_words.max()) + 1
    has_word = (consensus != NO_WORD) & table.is_checked[table.slot_starts]
    is_last = has_word & (following == NO_WORD)
    bigrams = np.append((previous * size + consensus)[has_word], consensus[is_last] * size + NO_WORD)
    unigram_counts = np.bincount(bigrams % size, minlength=size)
    keys, counts = np.unique(np.append(bigrams, size**2), return_counts=True)  # no search runs past the added key
    words = table.entry_words
    is_counted = (words == consensus[table.entry_slots]) & table.is_checked

    def information(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        wanted = first * size + second
        positions = np.searchsorted(keys, wanted)
        observed = (counts[positions] * (keys[positions] == wanted) - is_counted).clip(0)
        expected = unigram_counts[first] * unigram_counts[second] / max(len(bigrams), 1)
        return np.log((observed + _BIGRAM_SMOOTHING) / (expected + _BIGRAM_SMOOTHING))

    before = previous[table.entry_slots]
    after = following[table.entry_slots]
    return np.where(
        words == NO_WORD, information(before, after), information(before, words) + information(words, after)
    )


def _previous_words(words: np.ndarray, utterances: np.ndarray) -> np.ndarray:
    """For each slot, the nearest word before it in its utterance, or `NO_WORD`."""
    latest = np.maximum.accumulate(np.where(words != NO_WORD, np.arange(len(words)), -1))
    latest = np.append(-1, latest[:-1])
    return np.where((latest >= 0) & (utterances[latest] == utterances), words[latest], NO_WORD)
