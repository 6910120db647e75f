"""Error rates, counted as NIST's sclite counts them, with bootstrap intervals."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import kaldialign
import numpy as np

from gtc_k2.scoring.scored_units import scored_units
from gtc_k2.scoring.spoken_units import spoken_pair
from gtc_k2.text.markup import Mark
from gtc_k2.text.spoken.languages import language_code

MAX_UNITS = 2 * 10**6
MAX_COUNTED_CELLS = 10**10
MAX_ALIGNED_CELLS = 2 * 10**8
_RESAMPLES = 2000


@dataclass(frozen=True)
class ErrorCounts:
    """One system's errors on a test set."""

    by_utterance: np.ndarray  # [references, 4]: length, substitutions, insertions and deletions
    missing: list[str]  # the utterances that had no hypothesis
    lengths_vary: bool = False  # whether alternations or optional words make the lengths depend on the system

    @property
    def length(self) -> int:
        """The number of words or characters in the references."""
        return int(self.by_utterance[:, 0].sum())

    @property
    def rate(self) -> float:
        """Errors per hundred words or characters."""
        return 100 * int(self.by_utterance[:, 1:].sum()) / self.length

    def summary(self) -> dict[str, int]:
        """The totals of the columns of `by_utterance`, by name."""
        return dict(
            zip(["length", "substitutions", "insertions", "deletions"], self.by_utterance.sum(0).tolist(), strict=True)
        )

    def interval(self) -> tuple[float, float]:
        """The 95% interval of `rate`, from resampling the utterances."""
        return _interval(_rates(*_resampled(*_errors_and_lengths(self))))


@dataclass(frozen=True)
class Comparison:
    """The second system's rate minus the first's, its 95% interval, and the share of resamples below 0."""

    difference: float
    interval: tuple[float, float]
    probability_of_improvement: float


class _Units(NamedTuple):
    """What is compared. With a language, that is spoken forms."""

    characters: bool
    optional_words: bool
    language: str | None


def count_errors(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    *,
    characters: bool = False,
    optional_words: bool = False,
    normalize: bool = False,
    language: str = "en",
) -> ErrorCounts:
    """Compare texts by utterance id. A missing hypothesis counts as deletions.

    Args:
        references: They may hold alternations, of which the path nearest to the hypothesis is counted.
        hypotheses: Each needs a reference.
        characters: Count characters without the spaces. Otherwise words count, and characters only in scripts
            that are written without spaces.
        optional_words: As sclite's ``-D``: a word in parentheses is correct if it is left out.
        normalize: Compare spoken forms, as `verbalize` gives them: case and punctuation do not count, and a written
            word on either side matches any of its readings.
        language: The language of those readings.
    """
    rows = []
    lengths_vary = optional_words
    units = _Units(characters, optional_words, language_code(language) if normalize else None)
    for _, reference, hypothesis in _unit_pairs(references, hypotheses, units, MAX_COUNTED_CELLS):
        is_plain = {*map(type, reference), *map(type, hypothesis)} <= {str}
        lengths_vary |= not is_plain
        rows.append(_counts(reference, hypothesis, is_plain))
    if not any(length for length, *_ in rows):
        raise ValueError("the references hold no words, so there is no error rate")
    return ErrorCounts(np.array(rows), [name for name in references if name not in hypotheses], lengths_vary)


def word_alignments(
    references: Mapping[str, str],
    hypotheses: Mapping[str, str],
    *,
    optional_words: bool = False,
    normalize: bool = False,
    language: str = "en",
) -> dict[str, list[tuple[str, str]]]:
    """Pairs of a reference word and a hypothesis word for each utterance; an empty string is a gap.

    The options are those of `count_errors`.
    """
    from gtc_k2.scoring import sclite_ties

    units = _Units(False, optional_words, language_code(language) if normalize else None)
    pairs = _unit_pairs(references, hypotheses, units, MAX_ALIGNED_CELLS)
    return {name: sclite_ties.pairs(reference, hypothesis) for name, reference, hypothesis in pairs}


def compare_systems(first: ErrorCounts, second: ErrorCounts) -> Comparison:
    """A paired bootstrap of two systems that were scored against the same references."""
    first_errors, first_lengths = _errors_and_lengths(first)
    second_errors, second_lengths = _errors_and_lengths(second)
    if np.array_equal(first_lengths, second_lengths):
        differences = _rates(*_resampled(second_errors - first_errors, first_lengths))
    elif first.lengths_vary and second.lengths_vary and len(first_lengths) == len(second_lengths):
        totals = _resampled(first_errors, first_lengths, second_errors, second_lengths)
        differences = _rates(*totals[2:]) - _rates(*totals[:2])
    else:
        raise ValueError("the two systems were not scored against the same references")
    return Comparison(second.rate - first.rate, _interval(differences), float((differences < 0).mean()))


def _counts(reference: Sequence[str | Mark], hypothesis: Sequence[str], is_plain: bool) -> tuple[int, int, int, int]:
    if is_plain:
        edits = kaldialign.edit_distance(reference, hypothesis, sclite_mode=True)
        # Counts can only tie as three substitutions against two insertions and two deletions.
        if edits["sub"] < 3 and min(edits["ins"], edits["del"]) < 2:
            return len(reference), edits["sub"], edits["ins"], edits["del"]
    from gtc_k2.scoring import sclite_ties  # loading Numba would be most of a small job

    return sclite_ties.counts(reference, hypothesis)


def _unit_pairs(
    references: Mapping[str, str], hypotheses: Mapping[str, str], units: _Units, max_cells: int
) -> Iterator[tuple[str, list[str | Mark], list[str]]]:
    unreferenced = [name for name in hypotheses if name not in references]
    if unreferenced:
        raise ValueError(f"{len(unreferenced)} hypotheses have no reference, the first being {unreferenced[0]!r}")

    def units_of(text: str, location: str) -> list[str | Mark]:
        try:
            return scored_units(text, characters=units.characters, optional_words=units.optional_words)
        except ValueError as error:
            raise ValueError(f"{location}: {error}") from None

    for name, text in references.items():
        reference = units_of(text, f"the reference of utterance {name}")
        marked = units_of(hypotheses.get(name, ""), f"the hypothesis of utterance {name}")
        hypothesis = [unit for unit in marked if isinstance(unit, str)]
        if len(hypothesis) < len(marked):
            raise ValueError(f"the hypothesis of utterance {name} has alternations, which only a reference may have")
        if units.language:
            try:
                reference, hypothesis = spoken_pair(
                    text, hypotheses.get(name, ""), units.language, units.characters, units.optional_words
                )
            except ValueError as error:
                raise ValueError(f"utterance {name} is too long to normalise: {error}") from None
        if len(reference) * len(hypothesis) > max_cells or max(len(reference), len(hypothesis)) > MAX_UNITS:
            raise ValueError(
                f"utterance {name} is too long to compare: {len(reference):,} by {len(hypothesis):,}; split it"
            )
        yield name, reference, hypothesis


def _errors_and_lengths(counts: ErrorCounts) -> tuple[np.ndarray, np.ndarray]:
    return counts.by_utterance[:, 1:].sum(1), counts.by_utterance[:, 0]


def _resampled(*columns: np.ndarray) -> np.ndarray:
    """``[columns, resamples]`` totals. Utterances with equal counts are drawn together, which keeps large sets fast."""
    rows, repeats = np.unique(np.stack(columns, 1), axis=0, return_counts=True)
    utterances = len(columns[0])
    return (np.random.default_rng(0).multinomial(utterances, repeats / utterances, _RESAMPLES) @ rows).T


def _rates(errors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return 100 * errors / np.maximum(lengths, 1)


def _interval(samples: np.ndarray) -> tuple[float, float]:
    low, high = np.percentile(samples, [2.5, 97.5]).tolist()
    return low, high
