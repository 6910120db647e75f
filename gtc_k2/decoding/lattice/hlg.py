"""The decoding graph HLG: the CTC topology H, the lexicon L and the language model G as one frame graph.

As usual in HLG, backing off is an epsilon, so a sentence also has the paths that back off without need. That only
guides the search: exact_scores.py removes them from its lattices. The finished graph is cached on disk.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.lattice.lg import as_fsa, compile_lg, composed_size, word_acceptor
from gtc_k2.files import AnyPath, atomic
from gtc_k2.graphs.algorithms.topology import MAX_GRAPH_ARCS, topology
from gtc_k2.graphs.core.fsa import Fsa
from gtc_k2.graphs.core.labels import swap_blank
from gtc_k2.icefall.saved_fsa import load_fsa
from gtc_k2.lm.intersection import NO_WORD

_VERSION = 3  # part of a cached file's name, so another release simply compiles again
_FRAME_ARCS_PER_ARC = 5  # a token's self-loop, the blank's, the arc between them, and the next token from each
_ADVICE = "use the beam search, which needs no graph, or fewer words or n-grams"


def decoding_graph(grammar: Grammar, blank: int, merge_repeated: bool, cache_dir: AnyPath | None) -> Fsa:
    """The graph HLG. Its ``entries`` have the grammar's entry on the arc that starts its last token, or `NO_WORD`."""
    if cache_dir is None:
        return _compiled(grammar, blank, merge_repeated)
    path = Path(cache_dir, f"graph-{_digest(grammar, blank, merge_repeated)}.pt")
    if path.exists():
        try:
            return load_fsa(path)
        except ValueError:
            raise ValueError(f"{path} is damaged; delete it") from None
    graph = _compiled(grammar, blank, merge_repeated)
    with atomic(path) as temporary, temporary.open("wb") as file:
        torch.save(graph.as_dict(), file)
    return graph


def _digest(grammar: Grammar, blank: int, merge_repeated: bool) -> str:
    lexicon = [grammar.spellings, grammar.entry_scores, grammar.start_score, grammar.separator, grammar.lm_weight]
    digest = hashlib.sha256(json.dumps([_VERSION, blank, merge_repeated, lexicon]).encode())
    for values in grammar.entry_words, *grammar.lm.arrays:
        digest.update(np.asarray(values).tobytes())
    return digest.hexdigest()[:16]


def _compiled(grammar: Grammar, blank: int, merge_repeated: bool) -> Fsa:
    acceptor = word_acceptor(grammar)
    size = _FRAME_ARCS_PER_ARC * composed_size(grammar, acceptor)
    if size > MAX_GRAPH_ARCS:
        raise ValueError(
            f"the decoding graph would have about {size:,} arcs, and the limit is {MAX_GRAPH_ARCS:,}; {_ADVICE}"
        )
    lg, entries = compile_lg(grammar, acceptor)
    try:
        hlg, origins = topology(blank, merge_repeated=merge_repeated).expand(lg)
    except ValueError:
        raise ValueError(f"the decoding graph is past the limit of {MAX_GRAPH_ARCS:,} arcs; {_ADVICE}") from None
    graph = as_fsa(hlg)
    graph.aux_labels = torch.from_numpy(np.append(swap_blank(lg.labels, blank), np.int32(0))[origins])
    graph.entries = torch.from_numpy(np.append(entries, np.int32(NO_WORD))[origins])
    graph.level = "frame"
    graph.blank = blank
    return graph
