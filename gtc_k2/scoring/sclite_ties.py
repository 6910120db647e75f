"""The alignment that sclite picks among equally cheap ones, also where the reference has alternations.

kaldialign's ``sclite_mode`` has sclite's costs but breaks ties otherwise, which changes the counts of about 4% of
random pairs. From the end, sclite prefers a match or substitution, then an insertion, and the earlier alternative.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gtc_k2.native.jit import helper, kernel
from gtc_k2.scoring.scored_units import OptionalUnit
from gtc_k2.text.markup import Mark

_PAIRED, _INSERTED, _DELETED, _THIS_ALTERNATIVE, _EARLIER_ALTERNATIVE = range(5)
_OPEN, _OR, _CLOSE, _NOTHING = range(-4, 0)
_MARK_LABELS: dict[str | Mark, int] = {Mark.OPEN: _OPEN, Mark.OR: _OR, Mark.CLOSE: _CLOSE, Mark.NOTHING: _NOTHING}

# sclite adds its costs in single precision, and the rounding of `_NOTHING_COST` decides some ties.
_SUBSTITUTION_COST = np.float32(4)
_GAP_COST = np.float32(3)
_OPTIONAL_GAP_COST = np.float32(2)
_NOTHING_COST = np.float32(0.001)

# One integer holds a path's three kinds of error, each below `error_rates.MAX_UNITS`.
_SUBSTITUTION = 1
_INSERTION = 2**21
_DELETION = 2**42


class _Side(NamedTuple):
    """For each unit or mark of a transcript: its label, and what leaving it unpaired adds to a path."""

    labels: np.ndarray
    gap_costs: np.ndarray
    gap_errors: np.ndarray
    gap_lengths: np.ndarray


def counts(reference: Sequence[str | Mark], hypothesis: Sequence[str]) -> tuple[int, int, int, int]:
    """The reference length, substitutions, insertions and deletions, in linear memory."""
    length, errors = _align(reference, hypothesis, np.empty((0, 0), np.int8))
    return length, errors % _INSERTION, errors % _DELETION // _INSERTION, errors // _DELETION


def pairs(reference: Sequence[str | Mark], hypothesis: Sequence[str]) -> list[tuple[str, str]]:
    """The aligned units, with an empty string for a gap."""
    moves = np.full((len(reference) + 1, len(hypothesis) + 1), _INSERTED, np.int8)
    _align(reference, hypothesis, moves)
    predecessors, earlier_alternatives = _links(reference)
    aligned = []
    row = len(reference)
    column = len(hypothesis)
    while row or column:
        move = moves.item(row, column)
        if move == _INSERTED:
            column -= 1
            aligned.append(("", hypothesis[column]))
        elif move == _EARLIER_ALTERNATIVE:
            row = earlier_alternatives[row]
        else:
            column -= move == _PAIRED
            if isinstance(unit := reference[row - 1], str):
                aligned.append((unit, hypothesis[column] if move == _PAIRED else ""))
            row = predecessors[row]
    return aligned[::-1]


def _links(reference: Sequence[str | Mark]) -> tuple[dict[int, int], dict[int, int]]:
    """The row that each row continues and, where an alternative ends, the row at which the one before it ended."""
    predecessors = {}
    earlier_alternatives = {}
    groups: list[list[int]] = []  # the row before the group, then the end of each alternative
    previous = 0
    for row, piece in enumerate(reference, 1):
        if piece is Mark.OPEN:
            groups.append([previous])
            continue
        predecessors[row] = previous
        previous = row
        if piece is Mark.OR:
            earlier_alternatives[row] = groups[-1][-1]
            groups[-1].append(row)
            previous = groups[-1][0]
        elif piece is Mark.CLOSE:
            earlier_alternatives[row] = groups.pop()[-1]
    return predecessors, earlier_alternatives


def _align(reference: Sequence[str | Mark], hypothesis: Sequence[str], moves: np.ndarray) -> tuple[int, int]:
    labels: dict[str | Mark, int] = dict(_MARK_LABELS)
    return _cheapest(*_encoded(reference, labels), *_encoded(hypothesis, labels), moves)


def _encoded(pieces: Sequence[str | Mark], labels: dict[str | Mark, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each piece's label, and whether it is optional. New units are added to ``labels``."""
    return (
        np.array([labels.setdefault(piece, len(labels)) for piece in pieces], np.int32),
        np.array([type(piece) is OptionalUnit for piece in pieces], bool),
    )


@helper
def _side(labels: np.ndarray, optional: np.ndarray, gap_error: int) -> _Side:
    size = len(labels)
    side = _Side(labels, np.full(size, _NOTHING_COST), np.zeros(size, np.int64), np.zeros(size, np.int32))
    for index in range(size):
        if optional[index]:  # sclite counts it as a correct word, on whichever side it stands
            side.gap_costs[index] = _OPTIONAL_GAP_COST
            side.gap_lengths[index] = 1
        elif labels[index] >= 0:
            side.gap_costs[index] = _GAP_COST
            side.gap_errors[index] = gap_error
            side.gap_lengths[index] = gap_error == _DELETION
    return side


@kernel
def _cheapest(
    reference_labels: np.ndarray,
    reference_optional: np.ndarray,
    hypothesis_labels: np.ndarray,
    hypothesis_optional: np.ndarray,
    moves: np.ndarray,
) -> tuple[int, int]:
    """The chosen alignment's reference length and packed errors. ``moves`` is filled unless it is empty.

    With cost[i, j] for the first j hypothesis units and a path that ends in piece i, whose predecessor is p:

        a unit or @:          cost[i, j] = min(cost[p, j - 1] + 4 * (they differ),
                                               cost[i, j - 1] + gap(hypothesis j),
                                               cost[p, j] + gap(reference i))
        an alternation's end: cost[i, j] = min over the last pieces e of its alternatives of cost[e, j]

    Each alternative starts from the row before its alternation. So beside the current row (0), an open alternation
    at level d keeps only that row (2d - 1) and the minimum so far (2d).
    """
    reference = _side(reference_labels, reference_optional, _DELETION)
    hypothesis = _side(hypothesis_labels, hypothesis_optional, _INSERTION)
    depth = 0
    level = 0
    for label in reference.labels:
        level += int(label == _OPEN) - int(label == _CLOSE)
        depth = max(depth, level)
    columns = len(hypothesis.labels) + 1
    costs = np.zeros((2 * depth + 1, columns), np.float32)
    errors = np.zeros((2 * depth + 1, columns), np.int64)
    lengths = np.zeros((2 * depth + 1, columns), np.int32)
    for column in range(1, columns):
        costs[0, column] = costs[0, column - 1] + hypothesis.gap_costs[column - 1]
        errors[0, column] = errors[0, column - 1] + hypothesis.gap_errors[column - 1]
        lengths[0, column] = lengths[0, column - 1] + hypothesis.gap_lengths[column - 1]
    scratch_moves = np.empty(columns, np.int8)
    best = 0
    for index, label in enumerate(reference.labels):
        row_moves = moves[index + 1] if moves.size else scratch_moves
        if label == _OPEN:
            best += 2
            for column in range(columns):
                _copy(costs, errors, lengths, 0, best - 1, column)
                costs[best, column] = np.inf
        elif label in (_OR, _CLOSE):
            for column in range(columns):
                row_moves[column] = _EARLIER_ALTERNATIVE
                if costs[0, column] < costs[best, column]:
                    row_moves[column] = _THIS_ALTERNATIVE
                    _copy(costs, errors, lengths, 0, best, column)
                _copy(costs, errors, lengths, best - 1 if label == _OR else best, 0, column)
            best -= 2 * (label == _CLOSE)
        else:
            _advance(costs[0], errors[0], lengths[0], row_moves, reference, index, hypothesis)
    return lengths[0, -1], errors[0, -1]


@helper
def _copy(costs: np.ndarray, errors: np.ndarray, lengths: np.ndarray, source: int, target: int, column: int) -> None:
    costs[target, column] = costs[source, column]
    errors[target, column] = errors[source, column]
    lengths[target, column] = lengths[source, column]


@helper
def _advance(
    costs: np.ndarray,
    errors: np.ndarray,
    lengths: np.ndarray,
    moves: np.ndarray,
    reference: _Side,
    index: int,
    hypothesis: _Side,
) -> None:
    """Turn the predecessor's row into that of reference piece ``index``, in place."""
    label = reference.labels[index]
    deletion_cost = reference.gap_costs[index]
    deletion_errors = reference.gap_errors[index]
    deletion_length = reference.gap_lengths[index]
    diagonal = costs[0], errors[0], lengths[0]
    costs[0] += deletion_cost
    errors[0] += deletion_errors
    lengths[0] += deletion_length
    moves[0] = _DELETED
    for unit, hypothesis_label in enumerate(hypothesis.labels):
        column = unit + 1
        differs = label != hypothesis_label
        paired = diagonal[0] + _SUBSTITUTION_COST * np.float32(differs)
        paired_errors = diagonal[1] + _SUBSTITUTION * differs
        paired_length = diagonal[2] + 1
        inserted = costs[unit] + hypothesis.gap_costs[unit]
        deleted = costs[column] + deletion_cost
        diagonal = costs[column], errors[column], lengths[column]
        if paired <= inserted and paired <= deleted:
            costs[column] = paired
            errors[column] = paired_errors
            lengths[column] = paired_length
            moves[column] = _PAIRED
        elif inserted <= deleted:
            costs[column] = inserted
            errors[column] = errors[unit] + hypothesis.gap_errors[unit]
            lengths[column] = lengths[unit] + hypothesis.gap_lengths[unit]
            moves[column] = _INSERTED
        else:
            costs[column] = deleted
            errors[column] += deletion_errors
            lengths[column] += deletion_length
            moves[column] = _DELETED
