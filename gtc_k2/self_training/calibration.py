"""Calibration of N-best lists, which moves their expected token counts towards those of the transcripts.

A teacher writes the tokens that it knows best too often, and its student does so more often still. So each token gets
a bias ``b``, which a hypothesis gains once for each occurrence. With the scaled score ``s[i, j]`` and the token counts
``c[i, j]`` of hypothesis ``j`` in list ``i``, the biases minimise the convex function

    sum_i logsumexp_j(s[i, j] + b . c[i, j])  -  b . target  +  0.5 * penalty * sum_k sigma[k] * b[k] ** 2

``target`` is the transcripts' token shares times the lists' expected number of tokens, and ``sigma[k]`` is how far
chance alone would move a count from its target. The biases are fitted to all lists, and then again to each speaker's.

The counts also differ where the speech really has other words than the transcripts. A teacher's errors can be mended
within its lists, and such a difference cannot. So what a trial fit leaves unexplained, the *mismatch*, raises the
penalty. A mismatch of 1 is as much as chance would give without any fit.

Where every list holds every word, as with isolated digits, a fit can explain any difference. Training then tells the
two cases apart: a student soon becomes sure of a token that was said, and stays in doubt about one that calibration
has forced on it. So once the teacher has learned from calibrated labels, the counts of the tokens that it is sure of
are compared with the transcripts'. If they are still far apart, the lists' own shares become the target.
"""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_matrix

from gtc_k2.graphs.core.ragged import sizes_of, splits_of, spread

_PENALTY = 1.2
_TRIAL_PENALTY = 0.3
_MISMATCH_POWER = 3  # the penalty doubles at a mismatch of 1, and at 3 hardly any bias is left
# On isolated digits, the distance of the sure counts was 2 with the same text, and 8 or more with other text.
_SURE_DISTANCE = 4.0
_SURE_POWER = 4
_SURE_TOLERANCE = 0.2  # of a count, since some tokens are harder to be sure of than others
# A speaker with fewer tokens or lists than these says too little about the counts.
_MIN_TOKENS = 20
_MIN_LISTS = 5


class ScoredList(NamedTuple):
    """One N-best list: the tokens and the scaled log score of each hypothesis, and its speaker if that is known."""

    tokens: Sequence[Sequence[int]]
    scores: Sequence[float]
    speaker: str | None = None


class CalibrationTarget(NamedTuple):
    """Each token's count in the transcripts, and whether the teacher has already learned from calibrated labels."""

    counts: np.ndarray
    is_teacher_adapted: bool = False


class Calibration(NamedTuple):
    """What each hypothesis gains, for all lists end to end, and the mismatch of the lists as a whole."""

    gains: np.ndarray
    mismatch: float
    speakers: int  # how many had enough speech for a fit of their own
    transcript_weight: float = 1.0  # in the target, where the lists' own shares have the rest

    @property
    def trust(self) -> float:
        """The share of the usual strength that the mismatch leaves to the calibration."""
        return _trust(self.mismatch)


def calibrate(lists: Iterable[ScoredList], target: CalibrationTarget) -> Calibration:
    """Fit the biases to ``lists``, which are read once."""
    counts, by_speaker = _ListCounts.of(lists, len(target.counts))
    fit = _Fit.of(counts, target.counts)
    if fit is None:
        return Calibration(np.zeros(len(counts.scores)), 0.0, 0)
    mismatch = fit.mismatch()
    weight = 1 / (1 + (fit.sure_distance() / _SURE_DISTANCE) ** _SURE_POWER) if target.is_teacher_adapted else 1.0
    aim = weight * target.counts + (1 - weight) * fit.expected * (target.counts.sum() / fit.expected.sum())
    gains = _Fit(counts, aim).gains(_trust(mismatch))
    counts = replace(counts, scores=counts.scores + gains)
    speakers = 0
    for indexes in by_speaker:
        if not _MIN_LISTS <= len(indexes) < len(counts.splits) - 1:  # the only speaker has been fitted already
            continue
        speaker_counts, hypotheses = counts.select(np.asarray(indexes))
        if fit := _Fit.of(speaker_counts, aim):
            gains[hypotheses] += fit.gains(_trust(mismatch) * _trust(fit.mismatch()))
            speakers += 1
    return Calibration(gains, mismatch, speakers, weight)


def mismatch_of_lists(lists: Iterable[ScoredList], transcript_counts: np.ndarray) -> float:
    """The mismatch of the lists as a whole, or 0 if there are too few tokens to tell."""
    fit = _Fit.of(_ListCounts.of(lists, len(transcript_counts))[0], transcript_counts)
    return fit.mismatch() if fit else 0.0


@dataclass(frozen=True)
class _ListCounts:
    """N-best lists as token counts. Their hypotheses are much alike, so only their differences are held."""

    splits: np.ndarray  # [lists + 1], where each list's hypotheses begin
    scores: np.ndarray  # [hypotheses]
    firsts: csr_matrix  # [lists, tokens], the counts of each list's first hypothesis
    differences: csr_matrix  # [hypotheses, tokens], from those counts

    @classmethod
    def of(cls, lists: Iterable[ScoredList], classes: int) -> tuple["_ListCounts", list[array]]:
        """The counts, and the indexes of each speaker's lists."""
        sizes = array("i")
        scores = array("d")
        firsts = _SparseRows()
        differences = _SparseRows()
        by_speaker: dict[str, array] = defaultdict(lambda: array("i"))
        for index, nbest in enumerate(lists):
            first = Counter(nbest.tokens[0])
            firsts.append(first)
            for tokens in nbest.tokens:
                difference = Counter(tokens)
                difference.subtract(first)
                differences.append(difference)
            sizes.append(len(nbest.tokens))
            scores.extend(nbest.scores)
            if nbest.speaker is not None:
                by_speaker[nbest.speaker].append(index)
        counts = cls(
            splits_of(np.asarray(sizes)), np.asarray(scores), firsts.matrix(classes), differences.matrix(classes)
        )
        return counts, list(by_speaker.values())

    def select(self, lists: np.ndarray) -> tuple["_ListCounts", np.ndarray]:
        """The counts of these lists, and the indexes of their hypotheses."""
        sizes = self.splits[lists + 1] - self.splits[lists]
        _, hypotheses = spread(self.splits[lists], sizes)
        selected = _ListCounts(
            splits_of(sizes), self.scores[hypotheses], self.firsts[lists], self.differences[hypotheses]
        )
        return selected, hypotheses

    def posteriors(self, gains: np.ndarray | float) -> tuple[np.ndarray, float]:
        """Each hypothesis's probability within its list after ``gains``, and the sum of the lists' log totals."""
        scores = self.scores + gains
        totals = np.logaddexp.reduceat(scores, self.splits[:-1])
        return np.exp(scores - totals.repeat(sizes_of(self.splits))), float(totals.sum())

    def sure_counts(self) -> np.ndarray:
        """Each token's expected count less four times its variance, summed over the lists where that is positive.

        A token with a probability of 1 counts once, and one with less than 3/4 does not count.
        """
        by_list = csr_matrix((self.posteriors(0.0)[0], np.arange(len(self.scores)), self.splits))
        means = by_list @ self.differences
        variances = by_list @ self.differences.power(2) - means.power(2)
        return np.asarray((self.firsts + means - 4 * variances).maximum(0).sum(0)).ravel()


class _SparseRows:
    """A sparse matrix of counts that grows by rows, at 8 bytes for each entry that is not 0."""

    def __init__(self) -> None:
        self._splits = array("q", [0])
        self._columns = array("i")
        self._values = array("f")

    def append(self, counts: Counter[int]) -> None:
        for column, count in counts.items():
            if count:
                self._columns.append(column)
                self._values.append(count)
        self._splits.append(len(self._values))

    def matrix(self, columns: int) -> csr_matrix:
        arrays = np.asarray(self._values, np.float64), np.asarray(self._columns), np.asarray(self._splits)
        return csr_matrix(arrays, (len(self._splits) - 1, columns))


def _trust(mismatch: float) -> float:
    return 1 / (1 + mismatch**_MISMATCH_POWER)


class _Fit:
    """The objective of the biases for some lists. ``expected`` has their expected token counts without any bias."""

    def __init__(self, counts: _ListCounts, transcript_counts: np.ndarray) -> None:
        self._counts = counts
        self._transcript_counts = transcript_counts
        self._first_counts = np.asarray(counts.firsts.sum(0)).ravel()
        self._by_token = counts.differences.T.tocsr()
        self.expected = np.maximum(self._first_counts + self._by_token @ counts.posteriors(0.0)[0], 0)
        self._target, self._variance = self._shared_out(self.expected.sum())
        self._sigma = np.sqrt(self._variance + 1)

    @classmethod
    def of(cls, counts: _ListCounts, transcript_counts: np.ndarray) -> "_Fit | None":
        """The objective, or None if there are too few tokens on either side."""
        if len(counts.scores) == 0 or transcript_counts.sum() < _MIN_TOKENS:
            return None
        fit = cls(counts, transcript_counts)
        return fit if fit.expected.sum() >= _MIN_TOKENS else None

    def gains(self, trust: float) -> np.ndarray:
        """What each hypothesis gains from biases of this strength."""
        return self._counts.differences @ self._biases(_PENALTY / trust)

    def mismatch(self) -> float:
        """What a trial fit leaves of the squared distance from the target, in units of what chance would give."""
        # At the minimum, penalty * b is what is left of each count's distance from its target, in units of sigma.
        residuals = _TRIAL_PENALTY * self._biases(_TRIAL_PENALTY)
        return float(residuals @ residuals / (self._variance / self._sigma**2).sum())

    def sure_distance(self) -> float:
        """The squared distance of the sure counts from the transcripts' shares, in units of what chance would give."""
        sure = self._counts.sure_counts()
        target, variance = self._shared_out(sure.sum())
        variance = variance + (_SURE_TOLERANCE * target) ** 2
        return float(((sure - target) ** 2 / (variance + 1)).sum() / max((variance / (variance + 1)).sum(), 1))

    def _shared_out(self, tokens: float) -> tuple[np.ndarray, np.ndarray]:
        """So many tokens in the transcripts' shares, and the variance from sampling both them and the transcripts."""
        target = self._transcript_counts / self._transcript_counts.sum() * tokens
        return target, target + target**2 / (1 + self._transcript_counts)

    def _biases(self, penalty: float) -> np.ndarray:
        counts = self._counts
        excess = self._first_counts - self._target
        unit = 1 / np.sqrt(penalty * self._sigma)  # in which the penalty is round, so the optimizer needs few steps

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            posteriors, log_total = counts.posteriors(counts.differences @ (point * unit))
            value = log_total + (point * unit) @ excess + point @ point / 2
            return value, (excess + self._by_token @ posteriors) * unit + point

        options = {"maxiter": 100, "ftol": 1e-8}
        return minimize(objective, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options).x * unit
