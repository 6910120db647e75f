"""Confusion networks: a row of slots, each a distribution over tokens.

Log weights are an array, or a tensor if a gradient flows through them. Only that and label graphs need torch, which
is imported there, so that ``gtc-k2 graph`` starts without it.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from gtc_k2.graphs.algorithms.alternations import (
    Alternation,
    Phrase,
    Transcript,
    distance_to,
    phrases_of,
    settled,
    units_of,
)
from gtc_k2.graphs.algorithms.slot_alignment import (
    GAP,
    MAX_CELLS,
    align_to_slots,
    nearest_distance,
    spellings_of,
    tally_slots,
)
from gtc_k2.graphs.core.checks import as_list, log_weights, token_ids
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.semiring import log_sum_by
from gtc_k2.graphs.core.splits import splits_of
from gtc_k2.graphs.core.symbols import Symbols, label_name
from gtc_k2.graphs.core.weights import Numbers, Scores, added, as_array, as_weights, concatenated, is_tensor, logs

if TYPE_CHECKING:
    import graphviz

    from gtc_k2.graphs.core.fsa import Fsa
    from gtc_k2.graphs.label_graph import LabelGraph

Token = TypeVar("Token", bound=int | str)  # a token id or a word

_LOWEST_PLAIN_SHARE = -700  # above this log weight, a probability is a normal float64


class ConfusionNetwork(Generic[Token]):
    """A confusion network, or sausage: a row of slots, each a distribution over token ids or words.

    A sequence weighs the sum of the paths that spell it, taking one entry from each slot. An entry may be a
    phrase, such as one reading of a number.

    Args:
        slots: ``{token: probability}`` for each slot, where the token None skips the slot.
    """

    def __init__(self, slots: Sequence[Mapping[Token | None, float]]) -> None:
        for index, slot in enumerate(slots):
            if not slot or not all(0 <= probability < np.inf for probability in slot.values()):
                raise ValueError(f"slot {index} needs entries with finite probabilities, 0 or more: {slot}")
        tokens = [token for slot in slots for token in slot]
        symbols, codes = encode_tokens([[t.alternation if isinstance(t, Phrase) else t for t in tokens]])
        entry_slots = np.repeat(np.arange(len(slots)), [len(slot) for slot in slots])
        self._set(symbols, entry_slots, codes, logs([p for slot in slots for p in slot.values()]))

    @classmethod
    def _of(cls, symbols: list[Any], slots: np.ndarray, codes: np.ndarray, weights: Numbers) -> "ConfusionNetwork":
        network = cls.__new__(cls)
        network._set(symbols, slots, codes, weights)
        return network

    def _set(self, symbols: list[Any], slots: np.ndarray, codes: np.ndarray, weights: Numbers) -> None:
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
        if is_tensor(self._weights) and self._weights.requires_grad:
            raise ValueError("a network whose scores require a gradient cannot be pickled; detach the scores")
        return self.__dict__

    @property
    def slots(self) -> list[dict[Token | None, float]]:
        """``{token or None: probability}`` for each slot, likeliest first. It is a copy."""
        slots = self._entries()
        return [*map(_with_phrases, slots)] if self._has_alternations() else slots

    def word_slots(self) -> list[dict[Token | None, float]]:
        """`slots` with each phrase spread over several slots, for formats that hold one word in an entry.

        These accept more than the confusion network does, since the words of different phrases can be mixed.
        """
        slots = []
        for slot in self.slots:
            phrases = [phrases_of(token)[0][0] for token in slot]
            for position in range(max(1, *map(len, phrases))):
                words: dict[Any, float] = defaultdict(float)
                for phrase, probability in zip(phrases, slot.values(), strict=True):
                    words[phrase[position] if position < len(phrase) else None] += probability
                slots.append(_likeliest_first(words))
        return slots

    def _has_alternations(self) -> bool:
        return Alternation in map(type, self._symbols)

    def _entries(self) -> list[dict[Any, float]]:
        """`slots`, in which the readings of one written piece are still one entry."""
        slots: list[dict[Any, float]] = [{} for _ in range(len(self))]
        weights = as_array(self._weights)
        names = [*self._symbols, None]
        order = np.argsort(-weights.round(12), kind="stable")
        for slot, code, probability in zip(
            *(a[order].tolist() for a in (self._slots, self._codes, np.exp(weights))), strict=True
        ):
            slots[slot][names[code]] = probability
        return slots

    def _repr_svg_(self) -> str | None:
        from gtc_k2.graphs.core.drawing import notebook_svg

        graph, symbols = self.to_indexed_graph()
        return notebook_svg(graph.arcs, [label_name(symbol, None) for symbol in symbols])

    def consensus(self) -> list[Token]:
        """Each slot's likeliest entry. A tie goes to the heavier transcript, and then to the earlier one."""
        return [token for slot in self._entries() for token in phrases_of(next(iter(slot)))[0][0]]

    def oracle_errors(self, reference: Sequence[Token]) -> int:
        """The edit distance from ``reference`` to the nearest sequence that the confusion network accepts."""
        reference = as_list(reference, "the reference")
        if self._has_alternations():
            slots = [[token for token, probability in slot.items() if probability] for slot in self._entries()]
            return distance_to([[words for t in slot for words, _ in phrases_of(t)] for slot in slots], reference)
        _, codes = encode_tokens([self._symbols, reference])
        possible = as_array(self._weights) > -np.inf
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
        return sum(len(phrases_of(token)[0][0]) for slot in self.slots for token in slot) / max(len(reference), 1)

    def unweighted(self) -> "ConfusionNetwork[Token]":
        """The same slots, with every entry weighing 1."""
        if self._has_alternations():
            return ConfusionNetwork([{token: float(p > 0) for token, p in slot.items()} for slot in self.slots])
        weights = np.where(as_array(self._weights) == -np.inf, -np.inf, 0.0)
        return self._of(self._symbols, self._slots, self._codes, weights)

    def prune(self, threshold: float) -> "ConfusionNetwork[Token]":
        """Drop the entries below this probability, but never a slot's best, and renormalise."""
        check_prune(threshold)
        return network_of_entries(self._symbols, self._slots, self._codes, self._weights, threshold)

    def to_label_graph(self) -> "LabelGraph":
        """The confusion network as a label graph, in which a skip is an epsilon. Words get a symbol table."""
        if any(issubclass(kind, (str, Alternation)) for kind in {*map(type, self._symbols)}):
            graph, words = self.to_indexed_graph()
            return graph.relabel(dict(enumerate(words)))
        return self._graph(token_ids(self._symbols, "the network"))

    def to_indexed_graph(self) -> "tuple[LabelGraph, list[Token]]":
        """A label graph whose labels index the list of the confusion network's words or ids, and that list."""
        if self._has_alternations():
            return self._graph_with_phrases()
        return self._graph(np.arange(len(self._symbols))), list(self._symbols)

    def _graph(self, ids: np.ndarray) -> "LabelGraph":
        sources = np.append(self._slots, len(self))
        labels = np.append(np.append(ids, EPSILON)[self._codes], FINAL)
        return _label_graph(len(self) + 1, sources, sources + 1, labels, concatenated([self._weights, np.zeros(1)]))

    def _graph_with_phrases(self) -> "tuple[LabelGraph, list[Token]]":
        """Each phrase is a chain of arcs, whose first carries the weight."""
        chains_by_slot: list[list[tuple[int, tuple[Any, ...], float]]] = [[] for _ in range(len(self))]
        symbols = [*self._symbols, None]
        for entry, (slot, code) in enumerate(zip(self._slots.tolist(), self._codes.tolist(), strict=True)):
            chains_by_slot[slot] += [(entry, *phrase) for phrase in phrases_of(symbols[code])]
        labels: dict[Any, int] = defaultdict(count().__next__, {None: EPSILON})
        no_entry = len(self._codes)
        arcs = []  # source, destination, label, entry and the reading's probability
        start = 0
        for chains in chains_by_slot:
            inner_states = count(start + 1)
            end = start + 1 + sum(len(words[1:]) for _, words, _ in chains)
            for entry, words, probability in chains:
                states = [start, *(next(inner_states) for _ in words[1:]), end]
                for position, word in enumerate(words or [None]):
                    weight = (no_entry, 1.0) if position else (entry, probability)
                    arcs.append((states[position], states[position + 1], labels[word], *weight))
            start = end
        arcs.append((start, start + 1, FINAL, no_entry, 1.0))
        sources, destinations, arc_labels, entries, probabilities = map(np.array, zip(*arcs, strict=True))
        scores = added(concatenated([self._weights, np.zeros(1)])[entries], logs(probabilities))
        return _label_graph(start + 1, sources, destinations, arc_labels, scores), list(labels)[1:]

    def draw(self, symbols: Symbols | None = None) -> "graphviz.Digraph":
        """The confusion network as a ``graphviz.Digraph``."""
        graph, entries = self.to_indexed_graph()
        return graph.draw([label_name(symbol, symbols) for symbol in entries])

    def to_fsa(self, blank: int | None = 0) -> "Fsa":
        """The confusion network as a label-level ``k2.Fsa``; see `LabelGraph.to_fsa`."""
        return self.to_label_graph().to_fsa(blank)


def confusion_network(
    transcripts: Sequence[Transcript],
    scores: Scores | None = None,
    *,
    scale: float = 1.0,
    prune: float = 0.0,
    weights: Sequence[float] | None = None,
    characters: bool = False,
) -> ConfusionNetwork:
    """Align transcripts into a confusion network. Unpruned, it accepts each of them.

    Token ids align by edit distance, and words by how alike they are spelled. Where a transcript has several
    readings, the one that another transcript spells out is taken. If none does, they all stay in one slot.

    Args:
        transcripts: Lists of token ids or of words, texts that may hold ``{ a / b }``, or results of `verbalize`.
        scores: ``[transcripts]``. Each weighs ``softmax(scale * scores)``, or the same without scores.
        scale: Below 1 flattens the weights.
        prune: Drops entries below this probability, but never a slot's best, and renormalises.
        weights: ``[transcripts]``, how far each source is trusted. They multiply the weights above.
        characters: Align characters, among which the space between words is a token.
    """
    if isinstance(transcripts, str):
        raise ValueError("a list of transcripts is needed, not one string")
    check_prune(prune)
    shares = _log_shares(len(transcripts), scores, scale, weights)
    order = _heaviest_first(shares)
    ordered: list[Any] = [transcripts[index] for index in order.tolist()]
    if characters or not _are_lists_of_ids(ordered):
        ordered = settled([units_of(transcripts[index], f"transcript {index}", characters) for index in order.tolist()])
    symbols, table = slot_table(ordered, lambda column: f"transcript {order[column]}")
    entries, slots, codes = tally_slots(table)
    return network_of_entries(symbols, slots, codes, _entry_weights(shares[order], entries, len(slots)), prune)


def merge_networks(networks: Sequence[ConfusionNetwork], weights: Sequence[float] | None = None) -> ConfusionNetwork:
    """Align confusion networks slot by slot, and average them. The result accepts whatever any of them accepts.

    Args:
        networks: Of words, or of the same token ids. Slots align by their likeliest tokens.
        weights: ``[networks]``, how far each is trusted.
    """
    if not (networks and all(isinstance(network, ConfusionNetwork) for network in networks)):
        raise ValueError("a list of one or more confusion networks is needed; confusion_network makes them")
    shares = _log_shares(len(networks), None, 1.0, weights)
    order = _heaviest_first(shares).tolist()
    ordered = [networks[index] for index in order]
    leaders = [[next((t for t in slot if t is not None), "") for slot in network._entries()] for network in ordered]
    _, table = slot_table(leaders, lambda column: f"network {order[column]}")
    symbols, new_codes = encode_tokens([[*network._symbols, None] for network in ordered])
    renamings = np.split(new_codes, np.cumsum([len(network._symbols) + 1 for network in ordered]))
    slots = []
    codes = []
    votes = []
    for network, index, column, renaming in zip(ordered, order, table.T, renamings, strict=False):
        absent = np.flatnonzero(column == GAP)
        slots += [np.flatnonzero(column != GAP)[network._slots.astype(int)], absent]
        codes += [renaming[network._codes], column[absent]]
        votes += [added(network._weights, shares[[index]]), shares[np.full(len(absent), index)]]
    pairs, entries = np.unique([np.concatenate(slots), np.concatenate(codes)], axis=1, return_inverse=True)
    merged = log_sum_by(concatenated(votes), entries.reshape(-1), pairs.shape[1])
    return network_of_entries(symbols, pairs[0], pairs[1].astype(np.int32), merged)


def check_prune(prune: float) -> None:
    """Refuse a pruning threshold that is no probability."""
    if not 0 <= prune <= 1:
        raise ValueError(f"prune must be a probability, not {prune}")


def slot_table(transcripts: Sequence[Sequence[Any]], owner: Callable[[int], str]) -> tuple[list[Any], np.ndarray]:
    """The distinct tokens, and ``[slots, transcripts]`` indexes into them or `GAP`. ``owner`` names one in errors."""
    symbols, codes = encode_tokens(transcripts)
    if (codes == GAP).any():
        raise ValueError(f"{owner([None in tokens for tokens in transcripts].index(True))} has the token None")
    has_words = not {str, Alternation}.isdisjoint(map(type, symbols))
    spellings = spellings_of(map(str, symbols) if has_words else [])
    table, too_far = align_to_slots(codes, splits_of([len(tokens) for tokens in transcripts]), spellings)
    if too_far >= 0:
        raise ValueError(
            f"{owner(too_far)} is too long and too unlike the others to align in {MAX_CELLS:,} cells; split the "
            "recording"
        )
    return symbols, table


def network_of_entries(
    symbols: list[Any], slots: np.ndarray, codes: np.ndarray, weights: Numbers, prune: float = 0.0
) -> ConfusionNetwork:
    """The confusion network whose entries have these slots, in order, indexes into ``symbols`` and log weights."""
    if prune > 0 and len(slots):
        slots, codes, weights = _pruned(slots, codes, weights, prune)
    return ConfusionNetwork._of(symbols, slots, codes, weights)


def entries_by_slot(network: ConfusionNetwork) -> list[dict[Any, float]]:
    """``network.slots``, but with each `Alternation` as one entry."""
    return network._entries()


def _log_shares(count: int, scores: Scores | None, scale: float, weights: Sequence[float] | None) -> Numbers:
    shares = log_weights(count, scores, scale)
    if weights is None:
        return shares
    if len(weights) != count or not all(0 <= weight < np.inf for weight in weights):
        raise ValueError(f"weights needs a finite number, 0 or more, for each of the {count} transcripts")
    return log_weights(count, added(shares, logs(weights)), 1.0)


def _are_lists_of_ids(transcripts: Sequence[Any]) -> bool:
    """Whether there is nothing to parse, as in a search's N-best lists."""
    return {*map(type, transcripts)} <= {list} and {*map(type, chain.from_iterable(transcripts))} <= {int}


def _entry_weights(shares: Numbers, entries: np.ndarray, count: int) -> Numbers:
    """The summed shares of each entry's transcripts, as logarithms. ``entries`` is ``[slots, transcripts]``."""
    if isinstance(shares, np.ndarray) and shares.min() > _LOWEST_PLAIN_SHARE:
        votes = np.exp(shares)[None].repeat(len(entries), 0)
        return np.minimum(np.log(np.bincount(entries.reshape(-1), votes.reshape(-1), count)), 0.0)
    return log_sum_by(shares[np.arange(entries.size) % len(shares)], entries.reshape(-1), count)


def _heaviest_first(shares: Numbers) -> np.ndarray:
    """The heaviest transcript lays out the slots, so the result does not depend on the order of a scored list."""
    detached = as_array(shares)
    return np.argsort(-detached, kind="stable")[: np.count_nonzero(detached > -np.inf)]


def _with_phrases(slot: Mapping[Any, float]) -> dict[Any, float]:
    phrases: dict[Any, float] = defaultdict(float)
    for token, probability in slot.items():
        for words, share in phrases_of(token):
            phrases[Phrase.of(words)] += probability * share
    return _likeliest_first(phrases)


def _likeliest_first(slot: Mapping[Any, float]) -> dict[Any, float]:
    return dict(sorted(slot.items(), key=lambda entry: -round(entry[1], 12)))


def encode_tokens(transcripts: Sequence[Sequence[Any]]) -> tuple[list[Any], np.ndarray]:
    """The distinct tokens, and all tokens end to end as indexes into them; None becomes `GAP`."""
    numbers: dict[Any, int] = defaultdict(count().__next__, {None: GAP})
    codes = np.fromiter(map(numbers.__getitem__, chain.from_iterable(transcripts)), np.int32)
    one_of_each_type = dict(zip(map(type, numbers), numbers, strict=True)).values()
    if any(map(is_tensor, one_of_each_type)):  # equal tensors are not equal keys
        return encode_tokens([[t.item() if is_tensor(t) else t for t in tokens] for tokens in transcripts])
    return list(numbers)[1:], codes


def _pruned(
    slots: np.ndarray, codes: np.ndarray, weights: Numbers, threshold: float
) -> tuple[np.ndarray, np.ndarray, Numbers]:
    """The entries at or above ``threshold`` and each slot's best, renormalised. Slots left without a token go."""
    detached = as_array(weights)
    survives = detached >= np.log(threshold) - 1e-12  # an entry exactly at the threshold stays
    starts = np.flatnonzero(np.diff(slots, prepend=-1))
    survives[np.lexsort((-detached, slots))[starts]] = True
    has_token = np.bincount(slots[survives & (codes != GAP)], minlength=len(starts)) > 0
    survives &= has_token[slots]
    slots = (np.cumsum(has_token) - 1)[slots[survives]]
    weights = weights[np.flatnonzero(survives)]
    return slots, codes[survives], weights - log_sum_by(weights, slots, has_token.sum())[slots]


def _label_graph(
    num_states: int, sources: np.ndarray, destinations: np.ndarray, labels: np.ndarray, scores: Numbers
) -> "LabelGraph":
    from gtc_k2.graphs.core.ragged import from_arc_list
    from gtc_k2.graphs.label_graph import LabelGraph

    return LabelGraph(from_arc_list(num_states, sources, destinations, labels, as_weights(scores)))
