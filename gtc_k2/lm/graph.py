"""A language model as a label graph, of which only the parts that are needed are built."""

import re
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import torch

from gtc_k2.graphs.algorithms.trimming import trim
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, splits_of, spread
from gtc_k2.graphs.core.symbol_table import Side, SymbolTable, is_token, renumbered
from gtc_k2.graphs.core.traversal import longest_runs
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.lm.back_off import END, NGrams
from gtc_k2.lm.expansion import WordArcs, arcs_after, exact_acceptor
from gtc_k2.lm.intersection import IMPOSSIBLE, NO_WORD, intersect

# A loop of words reaches every word after every history. Past this size, the whole model's graph is the smaller one.
_MAX_CYCLIC_PRODUCT_ARCS = 2**18
_MAX_PRODUCT_ARCS = 2**24
_NOT_A_WORD = re.compile(r"<.*>|#\d+")


def is_word(label: int, name: str) -> bool:
    """Whether a symbol that a model lacks is an unknown word, and not a blank, an epsilon or another tag."""
    return label != 0 and not _NOT_A_WORD.fullmatch(name)


class LanguageModelGraph(LabelGraph):
    """What `NGramModel.to_label_graph` returns. Composition builds only the arcs that the other side reaches.

    Args:
        model: The model's arrays.
        number_of: Gives a word's number in the model, or None. Its second argument allows the unknown word's.
        symbols: The labels' words. If the table is inferred, composition uses the other side's instead.
        weight: Multiplies the scores.
    """

    def __init__(
        self, model: NGrams, number_of: Callable[[str, bool], int | None], symbols: SymbolTable, weight: float
    ) -> None:
        # A label graph is frozen, so attributes cannot be assigned.
        vars(self).update(symbols=symbols, _model=model, _number_of=number_of, _weight=weight)

    symbols: SymbolTable
    _model: NGrams
    _number_of: Callable[[str, bool], int | None]
    _weight: float

    def __repr__(self) -> str:
        return f"LabelGraph(a language model of {len(self._model.words)} n-grams)"

    @cached_property
    def arcs(self) -> RaggedArcs:
        """The whole graph."""
        return self._whole(self._numbers(self.symbols, self.symbols))

    def restricted_to(self, other: LabelGraph) -> LabelGraph:
        """The part of this graph that composition with the acceptor ``other`` needs."""
        symbols = other.symbols if self.symbols.is_inferred else self.symbols
        if symbols is None:
            raise ValueError("the graph has bare ids, so the language model needs their words: to_label_graph(ids)")
        side = Side(other.arcs.labels, other.symbols)
        if other.symbols is not None and other.symbols.is_inferred and not symbols.is_inferred:
            side = Side(renumbered(side, symbols, allow_missing=True), symbols)
        numbers = self._numbers(side.used(), symbols)
        words = np.select(
            [is_token(side.labels), side.labels == FINAL, side.labels == EPSILON],
            [side.mapped(lambda label: numbers.get(label, IMPOSSIBLE)), END, NO_WORD],
            IMPOSSIBLE,
        )
        _, is_cyclic = longest_runs(other.arcs.arc_splits, other.arcs.destinations)
        product = intersect(
            self._model, other.arcs, words, _MAX_CYCLIC_PRODUCT_ARCS if is_cyclic else _MAX_PRODUCT_ARCS
        )
        if product is None:
            return LabelGraph(self._whole(numbers), symbols=symbols)
        words = words[product.arc_map]
        keys = np.unique((product.histories[product.sources] << 32 | words)[words != NO_WORD])
        return LabelGraph(self._labelled(arcs_after(self._model, *np.divmod(keys, 2**32)), numbers), symbols=symbols)

    def _numbers(self, labels: Iterable[int], symbols: SymbolTable) -> dict[int, int]:
        """The model's number for each of the labels that has one."""
        numbers = {}
        for label in filter(symbols.__contains__, labels):
            number = self._number_of(symbols[label], is_word(label, symbols[label]))
            if number is not None:
                numbers[label] = number
        return numbers

    def _whole(self, numbers: dict[int, int]) -> RaggedArcs:
        return self._labelled(exact_acceptor(self._model, np.unique(np.array([*numbers.values()], np.int64))), numbers)

    def _labelled(self, acceptor: WordArcs, numbers: dict[int, int]) -> RaggedArcs:
        """The label graph of ``acceptor``, with an arc for each label of a word. The unknown word can have many."""
        pairs = np.array(sorted([(NO_WORD, EPSILON), (END, FINAL), *zip(numbers.values(), numbers, strict=True)]))
        counts = np.bincount(pairs[:, 0] - NO_WORD)
        possible = np.flatnonzero(acceptor.scores > -np.inf)
        words = acceptor.words[possible] - NO_WORD
        rows, entries = spread(splits_of(counts)[words], counts[words])
        arcs = possible[rows]
        # States are renumbered in order, but for the start, which comes first.
        ends = np.concatenate([[self._model.start], acceptor.sources[arcs], acceptor.targets[arcs]])
        states, ends = np.unique(np.where(ends == self._model.start, -1, ends), return_inverse=True)
        sources, targets = ends[1:].reshape(2, -1)
        scores = torch.from_numpy(self._weight * acceptor.scores[arcs])
        return trim(from_arc_list(len(states), sources, targets, pairs[entries, 1], scores))
