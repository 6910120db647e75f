"""Confusion networks: a row of slots, each a distribution over tokens."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import torch

from gtc_k2.graphs.algorithms.slot_alignment import GAP, MAX_CELLS, align_to_slots, nearest_distance, tally_slots
from gtc_k2.graphs.core.checks import Scores, as_list, as_weights, log_weights, token_ids
from gtc_k2.graphs.core.drawing import notebook_svg
from gtc_k2.graphs.core.fsa import Fsa
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import from_arc_list, splits_of, take
from gtc_k2.graphs.core.semiring import log_sum_by
from gtc_k2.graphs.core.symbols import Symbols, label_name
from gtc_k2.graphs.label_graph import LabelGraph

if TYPE_CHECKING:
    import graphviz

Token = TypeVar("Token", bound=int | str)  # a token id or a word


class ConfusionNetwork(Generic[Token]):
    """A confusion network, or sausage: a row of slots, each a distribution over token ids or words.

    A sequence weighs the sum of the paths that spell it, taking one entry from each slot.

    Args:
        slots: ``{token: probability}`` for each slot, where the token None skips the slot.
    """

    def __init__(self, slots: Sequence[Mapping[Token | None, float]]) -> None:
        for index, slot in enumerate(slots):
            if not slot or not all(0 <= probability < np.inf for probability in slot.values()):
                raise ValueError(f"slot {index} needs entries with finite probabilities, 0 or more: {slot}")
        symbols, codes = _encode([[token for slot in slots for token in slot]])
        entry_slots = np.repeat(np.arange(len(slots)), [len(slot) for slot in slots])
        self._set(symbols, entry_slots, codes, as_weights([p for slot in slots for p in slot.values()]).log())

    def _set(self, symbols: list[Any], slots: np.ndarray, codes: np.ndarray, weights: torch.Tensor) -> None:
        """Each entry has a slot, an index into ``symbols`` (or `GAP`) and a log weight."""
        self._symbols = symbols
        self._slots = slots
        self._codes = codes
        self._weights = weights

    def __len__(self) -> int:
        return int(self._slots[-1]) + 1 if len(self._slots) else 0

    def __repr__(self) -> str:
        return f"ConfusionNetwork({self.slots})"

    def __getstate__(self) -> dict[str, Any]:
        if self._weights.requires_grad:
            raise ValueError("a network whose scores require a gradient cannot be pickled; detach the scores")
        return self.__dict__

    @property
    def slots(self) -> list[dict[Token | None, float]]:
        """``{token or None: probability}`` for each slot, likeliest first. It is a copy."""
        slots: list[dict[Token | None, float]] = [{} for _ in range(len(self))]
        weights = self._weights.numpy(force=True)
        names = [*self._symbols, None]
        order = np.argsort(-weights.round(12), kind="stable")
        for slot, code, probability in zip(
            *(a[order].tolist() for a in (self._slots, self._codes, np.exp(weights))), strict=True
        ):
            slots[slot][names[code]] = probability
        return slots

    def _repr_svg_(self) -> str | None:
        graph, symbols = self.to_indexed_graph()
        return notebook_svg(graph.arcs, [label_name(symbol, None) for symbol in symbols])

    def consensus(self) -> list[Token]:
        """Each slot's likeliest entry. A tie goes to the heavier transcript, and then to the earlier one."""
        return [token for slot in self.slots if (token := next(iter(slot))) is not None]

    def oracle_errors(self, reference: Sequence[Token]) -> int:
        """The edit distance from ``reference`` to the nearest sequence that the confusion network accepts."""
        _, codes = _encode([self._symbols, as_list(reference, "the reference")])
        possible = self._weights.detach().numpy() > -np.inf
        errors = nearest_distance(
            codes[len(self._symbols) :], self._slots[possible].astype(np.int32), self._codes[possible], len(self)
        )
        if errors < 0:
            raise ValueError(f"the reference is too long and too unlike the network to align in {MAX_CELLS:,} cells")
        return errors

    def oracle_error_rate(self, reference: Sequence[Token]) -> float:
        """`oracle_errors` per token of the reference."""
        return self.oracle_errors(reference) / max(len(reference), 1)

    def density(self, reference: Sequence[Token]) -> float:
        """The confusion network's tokens per token of the reference."""
        return np.count_nonzero(self._codes != GAP) / max(len(reference), 1)

    def unweighted(self) -> "ConfusionNetwork[Token]":
        """The same slots, with every entry weighing 1."""
        network: ConfusionNetwork[Token] = ConfusionNetwork([])
        impossible = self._weights.detach() == -np.inf
        network._set(
            self._symbols, self._slots, self._codes, torch.zeros_like(self._weights).masked_fill(impossible, -np.inf)
        )
        return network

    def to_label_graph(self) -> LabelGraph:
        """The confusion network as a label graph, in which a skip is an epsilon. Its tokens must be ids."""
        return self._graph(token_ids(self._symbols, "the network"))

    def to_indexed_graph(self) -> tuple[LabelGraph, list[Token]]:
        """A label graph whose labels index the list of the confusion network's words or ids, and that list."""
        return self._graph(np.arange(len(self._symbols))), list(self._symbols)

    def _graph(self, ids: np.ndarray) -> LabelGraph:
        sources = np.append(self._slots, len(self))
        scores = torch.nn.functional.pad(self._weights, (0, 1))
        labels = np.append(np.append(ids, EPSILON)[self._codes], FINAL)
        return LabelGraph(from_arc_list(len(self) + 1, sources, sources + 1, labels, scores))

    def draw(self, symbols: Symbols | None = None) -> "graphviz.Digraph":
        """The confusion network as a ``graphviz.Digraph``."""
        graph, entries = self.to_indexed_graph()
        return graph.draw([label_name(symbol, symbols) for symbol in entries])

    def to_fsa(self, blank: int | None = 0) -> Fsa:
        """The confusion network as a label-level ``k2.Fsa``; see `LabelGraph.to_fsa`."""
        return self.to_label_graph().to_fsa(blank)


def confusion_network(
    transcripts: Sequence[Sequence[Token]],
    scores: Scores | None = None,
    *,
    scale: float = 1.0,
    prune: float = 0.0,
    weights: Sequence[float] | None = None,
) -> ConfusionNetwork[Token]:
    """Align transcripts by edit distance into a confusion network. Unpruned, it accepts each of them.

    Args:
        transcripts: Lists of token ids, or of words.
        scores: ``[transcripts]``. Each weighs ``softmax(scale * scores)``, or the same without scores.
        scale: Below 1 flattens the weights.
        prune: Drops entries below this probability, but never a slot's best, and renormalises.
        weights: ``[transcripts]``, how far each source is trusted. They multiply the weights above.
    """
    if not 0 <= prune <= 1:
        raise ValueError(f"prune must be a probability, not {prune}")
    shares = log_weights(len(transcripts), scores, scale)
    if weights is not None:
        if len(weights) != len(transcripts) or not all(0 <= weight < np.inf for weight in weights):
            raise ValueError(
                f"weights needs a finite number, 0 or more, for each of the {len(transcripts)} transcripts"
            )
        shares = log_weights(len(transcripts), shares + as_weights(weights).log(), 1.0)
    detached = shares.detach().numpy()
    # The heaviest transcript lays out the slots, so the result does not depend on the order of a scored list.
    order = np.argsort(-detached, kind="stable")[: np.count_nonzero(detached > -np.inf)]
    ordered = [as_list(transcripts[index], f"transcript {index}") for index in order.tolist()]
    symbols, codes = _encode(ordered)
    if (codes == GAP).any():
        raise ValueError(f"transcript {order[[None in tokens for tokens in ordered].index(True)]} has the token None")
    table, too_far = align_to_slots(codes, splits_of([len(tokens) for tokens in ordered]))
    if too_far >= 0:
        raise ValueError(
            f"transcript {order[too_far]} is too long and too unlike the others to align in {MAX_CELLS:,} "
            "cells; split the recording"
        )
    entries, slots, codes = tally_slots(table)
    votes = take(shares, order[np.arange(table.size) % len(order)])
    entry_weights = log_sum_by(votes, entries.reshape(-1), len(slots))
    if prune > 0 and len(slots):
        slots, codes, entry_weights = _pruned(slots, codes, entry_weights, prune)
    network = ConfusionNetwork.__new__(ConfusionNetwork)
    network._set(symbols, slots, codes, entry_weights)
    return network


def _encode(transcripts: Sequence[Sequence[Any]]) -> tuple[list[Any], np.ndarray]:
    """The distinct tokens, and all tokens end to end as indexes into them; None becomes `GAP`."""
    numbers: dict[Any, int] = defaultdict(count().__next__, {None: GAP})
    codes = np.fromiter(map(numbers.__getitem__, chain.from_iterable(transcripts)), np.int32)
    if any(isinstance(token, torch.Tensor) for token in numbers):  # equal tensors are not equal keys
        return _encode([[t.item() if isinstance(t, torch.Tensor) else t for t in tokens] for tokens in transcripts])
    return list(numbers)[1:], codes


def _pruned(
    slots: np.ndarray, codes: np.ndarray, weights: torch.Tensor, threshold: float
) -> tuple[np.ndarray, np.ndarray, torch.Tensor]:
    """The entries at or above ``threshold`` and each slot's best, renormalised. Slots left without a token go."""
    detached = weights.detach().numpy()
    survives = detached >= np.log(threshold) - 1e-12  # an entry exactly at the threshold stays
    starts = np.flatnonzero(np.diff(slots, prepend=-1))
    survives[np.lexsort((-detached, slots))[starts]] = True
    has_token = np.bincount(slots[survives & (codes != GAP)], minlength=len(starts)) > 0
    survives &= has_token[slots]
    slots = (np.cumsum(has_token) - 1)[slots[survives]]
    weights = take(weights, np.flatnonzero(survives))
    return slots, codes[survives], weights - take(log_sum_by(weights, slots, has_token.sum()), slots)
