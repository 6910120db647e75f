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
# A speaker with fewer tokens or lists than these says too little about the counts.
_MIN_TOKENS = 20
_MIN_LISTS = 5


class ScoredList(NamedTuple):
    """One N-best list: the tokens and the scaled log score of each hypothesis, and its speaker if that is known."""

    tokens: Sequence[Sequence[int]]
    scores: Sequence[float]
    speaker: str | None = None


class Calibration(NamedTuple):
    """What each hypothesis gains, for all lists end to end, and the mismatch of the lists as a whole."""

    gains: np.ndarray
    mismatch: float
    speakers: int  # how many had enough speech for a fit of their own

    @property
    def trust(self) -> float:
        """The share of the usual strength that the mismatch leaves to the calibration."""
        return _trust(self.mismatch)


def calibrate(lists: Iterable[ScoredList], transcript_counts: np.ndarray) -> Calibration:
    """Fit the biases to ``lists``, which are read once. ``transcript_counts`` has each token's count."""
    counts, by_speaker = _ListCounts.of(lists, len(transcript_counts))
    fit = _fit(counts, transcript_counts, 1.0)
    if fit is None:
        return Calibration(np.zeros(len(counts.scores)), 0.0, 0)
    gains, mismatch = fit
    counts = replace(counts, scores=counts.scores + gains)
    speakers = 0
    for indexes in by_speaker:
        if not _MIN_LISTS <= len(indexes) < len(counts.splits) - 1:  # the only speaker has been fitted already
            continue
        speaker_counts, hypotheses = counts.select(np.asarray(indexes))
        if fit := _fit(speaker_counts, transcript_counts, _trust(mismatch)):
            gains[hypotheses] += fit[0]
            speakers += 1
    return Calibration(gains, mismatch, speakers)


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


def _fit(counts: _ListCounts, transcript_counts: np.ndarray, trust: float) -> tuple[np.ndarray, float] | None:
    """Each hypothesis's gain, and the mismatch; or None if there are too few tokens on either side."""
    if len(counts.scores) == 0 or transcript_counts.sum() < _MIN_TOKENS:
        return None
    first_counts = np.asarray(counts.firsts.sum(0)).ravel()
    by_token = counts.differences.T.tocsr()
    expected_tokens = (first_counts + by_token @ counts.posteriors(0.0)[0]).sum()
    if expected_tokens < _MIN_TOKENS:
        return None
    target = transcript_counts / transcript_counts.sum() * expected_tokens
    variance = target + target**2 / (1 + transcript_counts)  # from sampling these lists, and the transcripts
    sigma = np.sqrt(variance + 1)

    def biases(penalty: float) -> np.ndarray:
        unit = 1 / np.sqrt(penalty * sigma)  # in which the penalty is round, so that the optimizer needs few steps

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            posteriors, log_total = counts.posteriors(counts.differences @ (point * unit))
            value = log_total + (point * unit) @ (first_counts - target) + point @ point / 2
            return value, (first_counts + by_token @ posteriors - target) * unit + point

        options = {"maxiter": 100, "ftol": 1e-8}
        return minimize(objective, np.zeros(len(unit)), jac=True, method="L-BFGS-B", options=options).x * unit

    # At the minimum, penalty * b is what is left of each count's distance from its target, in units of sigma.
    residuals = _TRIAL_PENALTY * biases(_TRIAL_PENALTY)
    mismatch = float(residuals @ residuals / (variance / sigma**2).sum())
    return counts.differences @ biases(_PENALTY / (trust * _trust(mismatch))), mismatch
