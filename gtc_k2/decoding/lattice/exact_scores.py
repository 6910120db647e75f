"""Gives the lattices of a search over HLG the exact scores of their grammar.

In HLG, one alignment of one sentence has a path for each way of backing off. Determinization without weights leaves
one of them. The intersection with the language model, whose back-off arcs are then failure transitions, scores it.
"""

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.graphs.algorithms.trimming import trim_with_arc_map
from gtc_k2.graphs.algorithms.weighted_sets import fingerprint, summed
from gtc_k2.graphs.core.fsa import Fsa, read_fsa, to_fsa_vec
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import MAX_BATCH_ARCS, RaggedArcs, concatenate, from_arc_list, splits_of
from gtc_k2.graphs.core.traversal import longest_runs
from gtc_k2.lm.back_off import END
from gtc_k2.lm.intersection import NO_WORD, intersect
from gtc_k2.native.jit import kernel, wide

_CODE_SHIFT = 32  # a key holds an arc's code above its destination, so keys sort by code
_STATE_BITS = 2**32 - 1


def with_exact_scores(lattices: Fsa, grammar: Grammar, log_probs: torch.Tensor) -> Fsa:
    """Lattices with one path for each alignment of each sequence of entries, scored again from ``log_probs``."""
    batch = read_fsa(lattices, "frame")
    outputs = lattices.aux_labels.cpu().numpy()
    entries = lattices.entries.cpu().numpy()
    # Two arcs are alike if they read the same label, both or neither start a token, and they end the same entry.
    kinds = entries.astype(np.int64) << 32 | (batch.labels.astype(np.int64) + 1) << 1 | (outputs != 0)
    _, examples, codes = np.unique(kinds, return_index=True, return_inverse=True)
    labels = batch.labels[examples]
    words = np.where(labels == FINAL, END, np.append(grammar.entry_words, NO_WORD)[entries[examples]])
    gains = np.append(grammar.entry_scores, 0.0)[entries[examples]] + (labels == FINAL) * grammar.start_score
    frame_scores = log_probs.cpu().numpy()

    graphs = []
    graph_codes = []
    for item, arc_codes in enumerate(np.split(codes, batch.arc_splits[batch.state_splits[1:-1]])):
        lattice = batch.select(np.array([item]))
        if lattice.num_arcs:
            keys = arc_codes.astype(np.int64) << _CODE_SHIFT | lattice.destinations
            splits, keys = _determinized(lattice.arc_splits, keys)
            lattice, arc_codes = _scored(splits, keys, labels, words, gains, grammar, frame_scores[item])
        graphs.append(lattice)
        graph_codes.append(arc_codes)
    arcs = examples[np.concatenate(graph_codes)]
    attributes = {"aux_labels": torch.from_numpy(outputs[arcs]), "entries": torch.from_numpy(entries[arcs])}
    return to_fsa_vec(concatenate(graphs), level="frame", blank=lattices.blank, **attributes).to(lattices.device)


def _scored(
    splits: np.ndarray,
    keys: np.ndarray,
    labels: np.ndarray,
    words: np.ndarray,
    gains: np.ndarray,
    grammar: Grammar,
    frame_scores: np.ndarray,
) -> tuple[RaggedArcs, np.ndarray]:
    """The scored lattice for one without weights, and its arcs' codes, which index ``labels`` to ``gains``."""
    codes = keys >> _CODE_SHIFT
    destinations = (keys & _STATE_BITS).astype(np.int32)
    unscored = RaggedArcs(splits_of([len(splits) - 1]), splits, destinations, labels[codes], torch.zeros(len(keys)))
    product = intersect(grammar.lm.arrays, unscored, words[codes], MAX_BATCH_ARCS)
    if product is None:
        raise ValueError(f"a lattice has more than {MAX_BATCH_ARCS:,} arcs; narrow the beams")
    frames = longest_runs(splits, destinations)[0][unscored.sources()[product.arc_map]]
    codes = codes[product.arc_map]
    scores = gains[codes] + grammar.lm_weight * product.scores
    reads_frame = labels[codes] != FINAL
    scores[reads_frame] += frame_scores[frames[reads_frame], labels[codes[reads_frame]]]
    columns = product.sources, product.destinations, labels[codes], torch.from_numpy(scores)
    lattice, arc_map = trim_with_arc_map(from_arc_list(len(product.histories), *columns))
    return lattice, codes[arc_map]


@kernel
def _determinized(splits: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The subset construction. A set holds one state for each way of backing off, so it is small.

    ``k2.determinize`` tells sets apart by the labels since their paths parted, which is exponential in those frames.
    """
    no_weights = np.zeros(len(keys))
    gathered = np.empty(len(keys), np.int64)
    members = [0]
    member_splits = [0, 1]
    numbers = {(np.uint64(0), np.uint64(0)): 0}
    new_splits = [0]
    new_keys = [0][:0]
    while len(new_splits) < len(member_splits):
        count = 0
        for member in range(member_splits[len(new_splits) - 1], member_splits[len(new_splits)]):
            for arc in range(splits[members[member]], splits[members[member] + 1]):
                gathered[count] = keys[arc]
                count += 1
        leaving, _ = summed(gathered[:count], no_weights[:count])
        first = 0
        for last in range(len(leaving)):
            code = leaving[last] >> _CODE_SHIFT
            if last + 1 < len(leaving) and leaving[last + 1] >> _CODE_SHIFT == code:
                continue
            targets = leaving[first : last + 1] & _STATE_BITS
            first = last + 1
            name = fingerprint(targets, no_weights[: len(targets)], 0)
            if name not in numbers:
                numbers[name] = len(member_splits) - 1
                for target in targets:
                    members.append(wide(target))
                member_splits.append(len(members))
            new_keys.append(code << _CODE_SHIFT | numbers[name])
        new_splits.append(len(new_keys))
    return np.array(new_splits).astype(np.int32), np.array(new_keys)
