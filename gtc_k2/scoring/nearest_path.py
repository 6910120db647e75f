"""The path through one transcript's alternations that is nearest to any path through another's."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise

import numpy as np

from gtc_k2.native.jit import kernel
from gtc_k2.text.markup import Mark

MAX_CELLS = 10**8

_EXACT_CELLS = 4 * 10**6  # larger pairs are first cut where they agree
_ANCHOR_WORDS = 4
_JOIN = -1
_SUBSTITUTION_COST = 4  # sclite's costs
_GAP_COST = 3

Transcript = Sequence[str | Mark]


def nearest_path(transcript: Transcript, other: Transcript) -> list[str]:
    """The words on the path through ``transcript`` with the lowest edit cost to ``other``.

    The words are the objects that ``transcript`` holds. Among equally near paths, earlier alternatives win.
    """
    words = []
    for part, other_part in _parts(transcript, other):
        if Mark.OPEN not in part:
            words += [word for word in part if isinstance(word, str)]
            continue
        if len(part) * len(other_part) > MAX_CELLS:
            raise ValueError(f"{len(part):,} by {len(other_part):,} words and readings differ too much; split them")
        labels: dict[str, int] = {}
        states, part_words = _states(part, labels)
        path = _cheapest_path(states, _states(other_part, labels)[0])
        words += [part_words[state] for state in reversed(path.tolist())]
    return words


def _parts(first: Transcript, second: Transcript) -> Iterator[tuple[Transcript, Transcript]]:
    """Both transcripts, cut in the middle of each run of equal words if they are too long to compare as a whole."""
    cuts = [(0, 0)]
    if len(first) * len(second) > _EXACT_CELLS and Mark.OPEN in first:
        positions = _plain_positions(first), _plain_positions(second)
        matcher = SequenceMatcher(None, [first[at] for at in positions[0]], [second[at] for at in positions[1]])
        for start, other_start, size in matcher.get_matching_blocks():
            if size >= _ANCHOR_WORDS:
                cuts.append((positions[0][start + size // 2], positions[1][other_start + size // 2]))
    for (start, other_start), (end, other_end) in pairwise([*cuts, (len(first), len(second))]):
        yield first[start:end], second[other_start:other_end]


def _plain_positions(transcript: Transcript) -> list[int]:
    """The positions of the words outside alternations."""
    positions = []
    depth = 0
    for position, piece in enumerate(transcript):
        depth += (piece is Mark.OPEN) - (piece is Mark.CLOSE)
        if not depth and isinstance(piece, str):
            positions.append(position)
    return positions


def _states(transcript: Transcript, labels: dict[str, int]) -> tuple[np.ndarray, dict[int, str]]:
    """Rows of a label and two predecessors, in topological order with the end last, and the word of each state.

    A state either reads a word after its one predecessor, or joins the ends of two alternatives.
    """
    rows = [(_JOIN, 0, 0)]
    words = {}
    state = 0
    groups: list[list[int]] = []  # the state before an open alternation, and the join of its alternatives so far
    for piece in transcript:
        if isinstance(piece, str):
            rows.append((labels.setdefault(piece, len(labels)), state, state))
            state = len(rows) - 1
            words[state] = piece
        elif piece is Mark.OPEN:
            groups.append([state])
        elif piece in (Mark.OR, Mark.CLOSE):
            start, *joined = groups.pop()
            rows.append((_JOIN, joined[0] if joined else state, state))
            if piece is Mark.OR:
                groups.append([start, len(rows) - 1])
            state = start if piece is Mark.OR else len(rows) - 1
    return np.array(rows, np.int32), words


@kernel
def _cheapest_path(states: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The states that read a word on the cheapest path, from last to first.

    With cost[i, j] for paths that end in states i and j, whose predecessors are p and q:

        i joins p and p':  cost[i, j] = min(cost[p, j], cost[p', j]), and likewise if j is a join
        both read words:   cost[i, j] = min(cost[p, q] + 4 * (they differ), cost[p, j] + 3, cost[i, q] + 3)
    """
    costs = np.zeros((len(states), len(others)), np.int32)
    for row in range(len(states)):
        label, first, second = states[row]
        for column in range(len(others)):
            other_label, other_first, other_second = others[column]
            if row and label == _JOIN:
                costs[row, column] = min(costs[first, column], costs[second, column])
            elif column and other_label == _JOIN:
                costs[row, column] = min(costs[row, other_first], costs[row, other_second])
            elif row and column:
                paired = costs[first, other_first] + _SUBSTITUTION_COST * (label != other_label)
                costs[row, column] = min(paired, min(costs[first, column], costs[row, other_first]) + _GAP_COST)
            elif row or column:
                costs[row, column] = costs[first, other_first] + _GAP_COST
    path = np.empty(len(states), np.int32)
    length = 0
    row = len(states) - 1
    column = len(others) - 1
    while row:
        label, first, second = states[row]
        other_label, other_first, other_second = others[column]
        cost = costs[row, column]
        if label == _JOIN:
            row = first if costs[first, column] == cost else second
        elif column and other_label == _JOIN:
            column = other_first if costs[row, other_first] == cost else other_second
        else:
            is_paired = column > 0 and cost == costs[first, other_first] + _SUBSTITUTION_COST * (label != other_label)
            is_unpaired = not is_paired and cost == costs[first, column] + _GAP_COST
            if is_paired or is_unpaired:
                path[length] = row
                length += 1
                row = first
            if not is_unpaired:
                column = other_first
    return path[:length]
