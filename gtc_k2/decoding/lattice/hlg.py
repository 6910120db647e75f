"""The decoding graph HLG: the CTC topology H, the lexicon L and the language model G as one frame graph.

LG is written directly, without composition: each state of G gets a tree of the spellings of the words that it lists,
so the size follows the number of n-grams. The finished graph is cached on disk.
"""

import hashlib
import json
from array import array
from collections import defaultdict
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

from gtc_k2.decoding.grammar import NO_WORD, Branch, Grammar
from gtc_k2.decoding.lattice.graph_size import estimated_arcs
from gtc_k2.files import AnyPath, atomic
from gtc_k2.graphs.algorithms.topology import MAX_GRAPH_ARCS, topology
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import from_arc_list
from gtc_k2.graphs.label_graph import NO_OUTPUT, LabelGraph
from gtc_k2.lm.ngram import BACK_OFF, END, WordArcs

_VERSION = 2  # part of a cached file's name, so another release simply compiles again
_ARRAYS = "state_splits", "arc_splits", "destinations", "labels", "scores", "origins", "entries"
_ADVICE = "use the beam search, which needs no graph, or fewer words or n-grams"


def decoding_graph(
    grammar: Grammar, blank: int, merge_repeated: bool, cache_dir: AnyPath | None
) -> tuple[GraphBatch, np.ndarray]:
    """The graph HLG, and for each of its arcs the grammar's entry that it completes, or `NO_WORD`."""
    if cache_dir is None:
        return _compiled(grammar, blank, merge_repeated)
    path = Path(cache_dir, f"graph-{_digest(grammar, blank, merge_repeated)}.safetensors")
    if path.exists():
        return _loaded(path, blank)
    graph, entries = _compiled(grammar, blank, merge_repeated)
    arrays = *graph.structure(), graph.weights(), graph.origins, entries
    with atomic(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(dict(zip(_ARRAYS, arrays, strict=True))))
    return graph, entries


def _loaded(path: Path, blank: int) -> tuple[GraphBatch, np.ndarray]:
    try:
        stored = safetensors.numpy.load_file(path)
        state_splits, arc_splits, destinations, labels, scores, origins, entries = (stored[name] for name in _ARRAYS)
    except (safetensors.SafetensorError, KeyError):
        raise ValueError(f"{path} is damaged; delete it") from None
    return GraphBatch(state_splits, arc_splits, destinations, labels, torch.from_numpy(scores), origins, blank), entries


def _digest(grammar: Grammar, blank: int, merge_repeated: bool) -> str:
    lexicon = [grammar.spellings, grammar.entry_scores, grammar.separator, grammar.lm_weight]
    digest = hashlib.sha256(json.dumps([_VERSION, blank, merge_repeated, lexicon]).encode())
    for values in grammar.entry_words, *grammar.lm.arrays:
        digest.update(np.asarray(values).tobytes())
    return digest.hexdigest()[:16]


def _compiled(grammar: Grammar, blank: int, merge_repeated: bool) -> tuple[GraphBatch, np.ndarray]:
    acceptor = grammar.lm.acceptor(grammar.entry_words, grammar.lm_weight)
    size = estimated_arcs(grammar, acceptor)
    if size > MAX_GRAPH_ARCS:
        raise ValueError(
            f"the decoding graph would have about {size:,} arcs, and the limit is {MAX_GRAPH_ARCS:,}; {_ADVICE}"
        )
    table, states = _lg_arcs(grammar, acceptor)
    table = table[np.argsort(table[:, 0], kind="stable")]
    sources, targets, tokens, entries = table[:, :4].astype(np.int32).T
    arcs = from_arc_list(states, sources, targets, tokens, torch.from_numpy(table[:, 4].copy()))
    try:
        lg = LabelGraph(arcs, aux_labels=entries - NO_WORD).without_epsilons()
    except ValueError as error:
        raise ValueError(f"the decoding graph is past the limit on arcs that backing off adds; {_ADVICE}") from error
    hlg, origins = topology(blank, merge_repeated=merge_repeated).expand(lg.arcs)
    entries = np.append(lg.outputs(), NO_OUTPUT)[origins] + NO_WORD
    return GraphBatch(**vars(hlg), origins=origins, blank=blank), entries.astype(np.int32)


def _lg_arcs(grammar: Grammar, acceptor: WordArcs) -> tuple[np.ndarray, int]:
    """The arcs of LG, with epsilons, as rows like `Branch`, and its number of states.

    State ``h`` of G becomes ``2h + 1``, where words arrive and the sentence may end, and ``2h + 2``, where words
    leave. Backing off leads to the second, so it gives more words but no second way to end.
    """
    entries_of = defaultdict(list)
    for entry, word in enumerate(grammar.entry_words.tolist()):
        entries_of[word].append(entry)
    histories = len(grammar.lm.arrays.back_off_states)
    endings = (grammar.lm_weight * grammar.lm.next_scores(np.arange(histories), np.array(END))).tolist()
    cells = array("d", Branch(0, 2 * grammar.lm.arrays.start + 1, EPSILON, NO_WORD, 0.0))
    states = 2 * histories + 1
    word_arcs = zip(*(column.tolist() for column in acceptor), strict=True)
    for history, arcs in groupby(word_arcs, itemgetter(0)):
        arriving, leaving = 2 * history + 1, 2 * history + 2
        rows = [Branch(arriving, leaving, EPSILON, NO_WORD, 0.0), Branch(arriving, 0, FINAL, NO_WORD, endings[history])]
        ways = []
        for _, target, word, score in arcs:
            if word == BACK_OFF:
                rows.append(Branch(leaving, 2 * target + 2, EPSILON, NO_WORD, score))
            else:
                ways += [(entry, score, 2 * target + 1) for entry in entries_of[word]]
        branches, states = grammar.branches(leaving, ways, states)
        if grammar.separator is not None:
            rows.append(Branch(arriving, arriving, grammar.separator, NO_WORD, 0.0))
            rows += [  # the last word needs no separator
                Branch(source, 0, FINAL, entry, score + endings[target // 2])
                for source, target, token, entry, score in branches
                if entry != NO_WORD and token == grammar.separator
            ]
        cells.extend(chain.from_iterable(branches + rows))
    table = np.frombuffer(cells).reshape(-1, len(Branch._fields))
    return table[table[:, 4] > -np.inf], states
