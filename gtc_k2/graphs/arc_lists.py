"""Checks the lists of arcs and of transcripts that users write, and turns them into arrays."""

import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate, chain, islice
from typing import NamedTuple, TypeAlias

import numpy as np
import torch

from gtc_k2.graphs.core.checks import checked_weights, log_weights
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list
from gtc_k2.graphs.core.symbol_table import Side, SymbolTable, Token, Transcript, as_tokens, encode
from gtc_k2.graphs.core.weights import Scores, Weight, as_weights

Arc: TypeAlias = tuple[int, int, Token | None, Weight] | tuple[int, int, Token | None, Token | None, Weight]
Finals: TypeAlias = Mapping[int, Weight] | Iterable[tuple[int, Weight]]


class Columns(NamedTuple):
    """The arcs of one graph in any order, with a `FINAL` arc for each final state. An acceptor has no ``outputs``."""

    states: int
    sources: np.ndarray
    destinations: np.ndarray
    scores: torch.Tensor
    inputs: Side
    outputs: Side | None = None


def as_columns(
    arcs: Iterable[Arc], finals: Finals, symbols: SymbolTable | None, aux_symbols: SymbolTable | None
) -> Columns:
    """The arguments of `LabelGraph.from_arcs` as columns, with the states numbered without gaps."""
    rows = list(arcs)
    width = 5 if rows and len(rows[0]) == 5 else 4
    for index, arc in enumerate(rows):
        if len(arc) != width:
            output = "output, " * (width == 5)
            raise ValueError(f"arc {index} must be (source, destination, token, {output}log weight), not {arc!r}")
    sources, destinations, *sides, weights = zip(*rows, strict=True) if rows else [()] * width
    endings = list(finals.items() if isinstance(finals, Mapping) else finals)

    def owner(row: int) -> str:
        return f"arc {row}" if row < len(rows) else f"final state {endings[row - len(rows)][0]}"

    encoded = []
    for tokens, table in zip(sides, (symbols, aux_symbols), strict=False):
        labels, table = encode(tokens, table, owner)
        encoded.append(Side(np.append(labels, np.full(len(endings), FINAL)), table))
    scores = checked_weights([*weights, *(weight for _, weight in endings)], owner)
    starts = _states([*sources, *(state for state, _ in endings)], owner)
    ends = _states([*destinations, *[0] * len(endings)], owner)
    used, numbers = np.unique(np.concatenate([[0], starts, ends]), return_inverse=True)
    return Columns(len(used), numbers[1 : len(starts) + 1], numbers[len(starts) + 1 :], scores, *encoded)


def prefix_tree(
    transcripts: Sequence[Transcript], scores: Scores | None, scale: float, symbols: SymbolTable | None
) -> tuple[RaggedArcs, SymbolTable | None]:
    """The tree of the transcripts and its table. Each transcript's final arc weighs ``softmax(scale * scores)``."""
    if isinstance(transcripts, str):
        raise ValueError("expected a list of transcripts, not one string")
    weights = as_weights(log_weights(len(transcripts), scores, scale))
    listed = [as_tokens(transcript, f"transcript {index}") for index, transcript in enumerate(transcripts)]
    limits = [*accumulate(map(len, listed))]
    tokens, table = encode([*chain.from_iterable(listed)], symbols, lambda at: f"transcript {bisect_right(limits, at)}")
    remaining = iter(tokens.tolist())
    children: dict[tuple[int, int], int] = {}
    ends = []
    for transcript in listed:
        state = 0
        for token in islice(remaining, len(transcript)):
            state = children.setdefault((state, token), len(children) + 1)
        ends.append(state)
    sources, labels = np.array([*children, *((end, FINAL) for end in ends)]).T
    arc_weights = torch.cat([weights.new_zeros(len(children)), weights])
    return from_arc_list(len(children) + 1, sources, np.arange(1, len(labels) + 1), labels, arc_weights), table


def _states(states: Sequence[int], owner: Callable[[int], str]) -> np.ndarray:
    numbers = [*map(operator.index, states)]
    if numbers and not 0 <= min(numbers) <= max(numbers) < 2**63:
        row = next(row for row, state in enumerate(numbers) if not 0 <= state < 2**63)
        raise ValueError(f"{owner(row)} has state {numbers[row]}; states are numbered from 0")
    return np.array(numbers, np.int64)
