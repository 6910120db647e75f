"""The best hypotheses of lattices, before they are rescored."""

import logging
import math
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.decoding.lattice.labelling import each_lattice, lattice_arcs, token_labels, with_outputs, words_on_arcs
from gtc_k2.graphs.core.fsa import Fsa, import_k2, to_fsa_vec
from gtc_k2.graphs.core.labels import EPSILON
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.core.symbol_table import Token
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.lm.intersection import NO_WORD

logger = logging.getLogger(__name__)

_BEAMS = 0.01, 0.1, 0.5, 2.0, 4.0, math.inf


def grammar_hypotheses(lattices: Fsa, grammar: Grammar, count: int) -> list[list[Hypothesis]]:
    """The ``count`` likeliest sequences of tokens and entries in each lattice, each summed over its alignments."""
    labels = token_labels(lattices)
    starts = np.flatnonzero(labels >= 0)
    # A token and the entry that it ends are one label, so that homophones stay apart.
    entries = lattices.entries.cpu().numpy().astype(np.int64)
    pairs, labels[starts] = np.unique((entries[starts] - NO_WORD) << 32 | labels[starts], return_inverse=True)
    lists = []
    for graph, _ in each_lattice(replace(lattice_arcs(lattices), labels=labels)):
        hypotheses = []
        for codes in _likeliest(LabelGraph(graph), count):
            ended, tokens = np.divmod(pairs[codes], 2**32)
            ended = (ended[ended > 0] + NO_WORD).tolist()
            hypotheses.append(Hypothesis(tokens.tolist(), 0.0, grammar.words_of(ended), grammar.score(ended)))
        lists.append(hypotheses)
    return lists


def hlg_hypotheses(lattices: Fsa, count: int) -> list[list[Hypothesis]]:
    """The ``count`` word sequences with the best paths in each lattice of an ``HLG.pt``, with those paths' tokens.

    Paths are not summed, since such a graph has one for each way of backing off.
    """
    batch = lattice_arcs(lattices)
    words = words_on_arcs(lattices)
    graph_scores = lattices.lm_scores.cpu().double().numpy()
    token_starts = lattices.tokens.cpu().numpy() > 0 if hasattr(lattices, "tokens") else None
    lists = []
    for lattice, arcs in each_lattice(batch):
        graph, arc_map = with_outputs(lattice, words, arcs)
        sentences = _by_best_path(LabelGraph(graph), count)
        hypotheses = []
        for sentence, path in zip(sentences, _best_paths(graph, arc_map, sentences), strict=True):
            frames = arcs[path[:-1]]
            labels = batch.labels[frames]
            is_start = (labels != lattices.blank) & (np.diff(labels, prepend=-1) != 0)
            tokens = labels[is_start if token_starts is None else token_starts[frames]].tolist()
            names = [lattices.word_symbols[word] for word in sentence]
            hypotheses.append(Hypothesis(tokens, 0.0, names, float(graph_scores[arcs[path]].sum())))
        lists.append(hypotheses)
    return lists


def _likeliest(graph: LabelGraph, count: int) -> list[list[int]]:
    """The sequences with the highest sums or, where those are too many to search, with the best single paths."""
    try:
        return [_ids(tokens) for tokens, _ in graph.nbest(count)]
    except ValueError:
        logger.warning("a lattice is too flat to rank by sums over alignments, so it is ranked by best paths")
        return _by_best_path(graph, count)


def _by_best_path(graph: LabelGraph, count: int) -> list[list[int]]:
    """The sequences with the best single paths, or fewer if too many paths tie.

    Pruning keeps every path within the beam, so the beam is widened until the list is full and lies within it.
    """
    best: list[tuple[list[Token], float]] = []
    with suppress(ValueError):
        for beam in _BEAMS:
            pruned = graph if beam == math.inf else graph.prune(beam)
            best = pruned.nbest(count, best_path=True)
            if pruned.arcs.num_arcs == graph.arcs.num_arcs or (len(best) == count and best[0][1] - best[-1][1] <= beam):
                break
    return [_ids(tokens) for tokens, _ in best]


def _ids(tokens: list[Token]) -> list[int]:
    return cast(list[int], tokens)  # a graph without a symbol table gives no names


def _best_paths(graph: RaggedArcs, arc_map: np.ndarray, sentences: list[list[int]]) -> list[np.ndarray]:
    """For each sentence, the best path of ``graph`` that reads it, as arcs of the lattice that ``arc_map`` leads to."""
    if not sentences:
        return []
    k2 = import_k2()
    labels = np.where(graph.labels == EPSILON, np.int32(0), graph.labels)
    fsa = to_fsa_vec(replace(graph, labels=labels), origins=torch.from_numpy(arc_map.astype(np.int32) + 1))
    paths = k2.shortest_path(k2.top_sort(k2.connect(k2.intersect(fsa, k2.linear_fsa(sentences)))), True)
    ends = np.flatnonzero(paths.labels.numpy() == -1)
    return [origins[origins > 0] - 1 for origins in np.split(paths.origins.numpy(), ends[:-1] + 1)]
