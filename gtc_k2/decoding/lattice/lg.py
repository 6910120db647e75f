"""The label graph LG of a grammar: k2 composes the lexicon L with the language model G, and determinizes the result.

Determinization needs each path to have its own labels. So a mark that names the entry ends each spelling in L, and a
mark that names none stands for each epsilon, such as G's back-off arcs. The marks are removed afterwards.
"""

from itertools import chain

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.graphs.algorithms.trimming import trim_with_arc_map
from gtc_k2.graphs.core.fsa import Fsa, import_k2, read_fsa
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, sizes_of, splits_of, spread
from gtc_k2.lm.back_off import END, UNIGRAM_STATE, listed_ngrams
from gtc_k2.lm.expansion import WordArcs, arcs_after
from gtc_k2.lm.intersection import NO_WORD

# The states of L outside its spellings. Without silence only the first two are used, and _LOOP is _START.
_START, _AFTER_WORD, _AFTER_SILENCE, _LOOP = range(4)
_FIRST_INNER_STATE = 4


def word_acceptor(grammar: Grammar) -> WordArcs:
    """G: the n-grams of the grammar's words, the back-off arcs with `NO_WORD`, and each history's exact final score."""
    model = grammar.lm.arrays
    histories, sources, arcs = listed_ngrams(model, grammar.entry_words)
    backing = histories[histories != UNIGRAM_STATE]
    parts = [
        WordArcs(sources, model.targets[arcs], model.words[arcs], model.scores[arcs]),
        WordArcs(
            backing, model.back_off_states[backing], np.full(len(backing), NO_WORD), model.back_off_scores[backing]
        ),
        arcs_after(model, histories, np.full(len(histories), END)),
    ]
    sources, targets, words, scores = map(np.concatenate, zip(*parts, strict=True))
    possible = scores > -np.inf
    return WordArcs(sources[possible], targets[possible], words[possible], grammar.lm_weight * scores[possible])


def composed_size(grammar: Grammar, acceptor: WordArcs) -> int:
    """About how many arcs LG has: the first token of each n-gram, and the others once for each history they lead to."""
    is_word = grammar.entry_words != NO_WORD
    lengths = np.fromiter(map(len, grammar.spellings), np.int64)[is_word]
    spellings = np.bincount(grammar.entry_words[is_word])
    tokens = np.bincount(grammar.entry_words[is_word], lengths)
    words = acceptor.words[acceptor.words > END]
    distinct = np.unique(acceptor.targets[acceptor.words > END].astype(np.int64) << 32 | words) % 2**32
    return int(spellings[words].sum() + tokens[distinct].sum())


def compile_lg(grammar: Grammar, acceptor: WordArcs) -> tuple[RaggedArcs, np.ndarray]:
    """LG without epsilons, and for each arc the entry whose last token it reads, or `NO_WORD`."""
    k2 = import_k2()
    # Labels are tokens plus 1, then the mark for an epsilon, that for backing off, and one for each entry.
    first_entry_mark = int(grammar.tree.tokens.max()) + 4
    back_off_word = len(grammar.lm.words)
    lexicon = _lexicon_transducer(grammar, first_entry_mark, back_off_word)
    composed = k2.connect(k2.compose(lexicon, _word_fsa(acceptor, grammar.lm.arrays.start, back_off_word)))
    if composed.num_arcs == 0:
        raise ValueError("the language model allows no sentence of the lexicon's words")
    del composed.aux_labels  # the marks say the same, and need no ragged tensor
    composed = k2.determinize(composed)
    marked = read_fsa(composed, "label")
    del composed
    return _without_marks(marked, first_entry_mark, grammar.start_score)


def as_fsa(arcs: RaggedArcs) -> Fsa:
    """One graph as a ``k2.Fsa`` with its arcs in the same order, at a third of the memory that an FsaVec takes."""
    rows = np.empty((arcs.num_arcs, 4), np.int32)
    rows[:, 0] = np.arange(len(arcs.arc_splits) - 1, dtype=np.int32).repeat(sizes_of(arcs.arc_splits))
    rows[:, 1] = arcs.destinations
    rows[:, 2] = arcs.labels
    rows.view(np.float32)[:, 3] = arcs.scores.numpy()
    return import_k2().Fsa(torch.from_numpy(rows))


def _word_fsa(acceptor: WordArcs, start: int, back_off_word: int) -> Fsa:
    if not (acceptor.words == END).any():
        raise ValueError("the language model allows no sentence of the lexicon's words")
    sources, targets = (np.where(states == start, 0, states + 1) for states in acceptor[:2])
    labels = np.select([acceptor.words == END, acceptor.words == NO_WORD], [FINAL, back_off_word], acceptor.words)
    states = max(sources.max(), targets.max()) + 1
    return import_k2().arc_sort(
        as_fsa(from_arc_list(states, sources, targets, labels, torch.from_numpy(acceptor.scores)))
    )


def _lexicon_transducer(grammar: Grammar, first_entry_mark: int, back_off_word: int) -> Fsa:
    """L, with a chain of arcs for each entry: its tokens, the first with its word and score, and then its mark.

    A separator that ends a spelling comes after the mark, where the sentence may also end.
    """
    lengths = np.fromiter(map(len, grammar.spellings), np.int64)
    tokens = np.fromiter(chain.from_iterable(grammar.spellings), np.int64)
    is_silence = grammar.entry_words == NO_WORD
    loop = _LOOP if is_silence.any() else _START
    lasts = splits_of(lengths)[1:] - 1
    is_separated = tokens[lasts] == grammar.tree.separator
    labels = np.insert(tokens + 1, lasts[~is_separated] + 1, 0)
    splits = splits_of(lengths + ~is_separated)
    firsts = splits[:-1]
    marks = splits[1:] - 1
    labels[marks] = first_entry_mark + np.arange(len(lengths))
    sources = _FIRST_INNER_STATE + np.arange(len(labels))
    destinations = sources + 1
    sources[firsts] = np.where(is_silence, _START, loop)
    destinations[marks] = np.where(
        is_separated, np.where(is_silence, _AFTER_SILENCE, _AFTER_WORD), np.where(is_silence, loop, _START)
    )
    outputs = np.zeros(len(labels), np.int64)
    outputs[firsts] = np.maximum(grammar.entry_words, 0)
    scores = np.zeros(len(labels))
    scores[firsts] = grammar.entry_scores

    # Each row is a source, a destination, a label and an output.
    rows = [(state, 0, FINAL, FINAL) for state in (loop, _AFTER_WORD, _AFTER_SILENCE)]
    rows.append((loop, loop, first_entry_mark - 1, back_off_word))
    if loop != _START:
        rows.append((_START, loop, first_entry_mark - 2, 0))
    if grammar.separator is not None:
        ends = {(_AFTER_WORD, _START), (_AFTER_SILENCE, loop), (_START, _START), (loop, loop)}
        rows += [(source, destination, grammar.separator + 1, 0) for source, destination in sorted(ends)]
    table = np.concatenate([np.stack([sources, destinations, labels, outputs]), np.array(rows).T], axis=1)
    order = np.argsort(table[0], kind="stable")
    weights = torch.from_numpy(np.append(scores, np.zeros(len(rows)))[order])
    sources, destinations, labels, outputs = table[:, order]
    fsa = as_fsa(from_arc_list(_FIRST_INNER_STATE + len(scores), sources, destinations, labels, weights))
    fsa.aux_labels = torch.from_numpy(outputs.astype(np.int32))
    return fsa


def _without_marks(graph: RaggedArcs, first_entry_mark: int, start_score: float) -> tuple[RaggedArcs, np.ndarray]:
    """Merge each run of marks into the arc before it, and turn the other labels into tokens.

    An entry then lies on its last token, whichever way G was crossed. Merging into the arcs after the marks, as
    `remove_epsilons` does, would copy the first tokens of all words to every history.
    """
    is_mark = graph.labels >= first_entry_mark - 2
    marks = np.flatnonzero(is_mark)
    mark_splits = splits_of(is_mark)[graph.arc_splits]
    weights = graph.weights()
    # A route is an arc and then some marks. The route of arc -1 stands for entering the start.
    arcs = np.append(-1, np.flatnonzero(~is_mark))
    ends = np.append(0, graph.destinations[arcs[1:]])
    levels = [(arcs, ends, np.append(start_score, weights[arcs[1:]]), np.full(len(arcs), NO_WORD))]
    while len(levels[-1][0]):
        arcs, ends, scores, entries = levels[-1]
        routes, ranks = spread(mark_splits[ends], sizes_of(mark_splits)[ends])
        steps = marks[ranks]
        entries = np.maximum(entries[routes], graph.labels[steps] - first_entry_mark)
        levels.append((arcs[routes], graph.destinations[steps], scores[routes] + weights[steps], entries))
    arcs, ends, scores, entries = map(np.concatenate, zip(*levels, strict=True))
    del levels

    # A new start has a copy of the routes out of each state that the marks lead to from the old one.
    sources = np.append(graph.sources(), -1)[arcs]
    entering = np.flatnonzero(arcs < 0)
    copies = [np.flatnonzero(sources == ends[route]) for route in entering]
    start_scores = np.repeat(scores[entering], [*map(len, copies)])
    routes = np.concatenate([*copies, np.argsort(sources, kind="stable")[len(entering) :]])
    sources = sources[routes] + 1
    scores = scores[routes]
    sources[: len(start_scores)] = 0
    scores[: len(start_scores)] += start_scores
    labels = graph.labels[arcs[routes]]
    tokens = np.where(labels == FINAL, FINAL, labels - 1)
    merged = from_arc_list(graph.state_splits[1], sources, ends[routes] + 1, tokens, torch.from_numpy(scores))
    trimmed, arc_map = trim_with_arc_map(merged)
    return trimmed, entries[routes[arc_map]].astype(np.int32)
