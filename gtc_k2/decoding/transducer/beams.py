"""The beams of a transducer's search, which all utterances of a batch advance together, a frame at a time.

A frame emits one token or the blank. For a prefix ``l`` that extends ``k`` by the token ``c``, with the joiner's
probabilities ``y`` at this frame and the grammar's weight ``g`` of that step:

    total'(l) = y[blank | context of l] * total(l) + y[c | context of k] * g * total(k)

That is the CTC prefix search without ``merge_repeated``, but for scores that differ between prefixes, so its steps are
used here. The joiner runs between two frames, once for each distinct context of each beam.
"""

import math
from typing import NamedTuple

import numpy as np

from gtc_k2.decoding.beam.batch_search import NBestArrays, write_nbest
from gtc_k2.decoding.beam.prefix_tree import FIELDS, PARENT, TOKEN, PrefixTree, field, new_tree
from gtc_k2.decoding.beam.prefixes import (
    INVALID,
    Beam,
    Options,
    SearchState,
    carry_over,
    extend_beam,
    replace_beam,
    work_space,
)
from gtc_k2.decoding.beam.selection import best_token_score
from gtc_k2.decoding.word_tree import WordTree
from gtc_k2.native.jit import helper, inlined, kernel

_NO_EMISSION = -1


class Beams(NamedTuple):
    """What lasts from frame to frame. Every array's first axis is the batch.

    An *emission* is a token at a frame, on the likelier way into a prefix. It has the number ``frame * width + index``,
    with the beam index that its prefix then got.
    """

    lengths: np.ndarray
    sizes: np.ndarray  # of the beams
    nodes: np.ndarray  # how many each tree has
    tree_fields: np.ndarray
    tree_gains: np.ndarray
    prefixes: np.ndarray
    steps_in_beam: np.ndarray
    rows: np.ndarray  # of `Queries`, by beam index
    scores: np.ndarray  # [batch, 3, width]: p_blank, p_non_blank and the totals
    last_emissions: np.ndarray  # by node
    previous_emissions: np.ndarray  # by emission


class Queries(NamedTuple):
    """What the joiner must compute for the next frame. Only the first rows are in use."""

    items: np.ndarray  # [rows]
    contexts: np.ndarray  # [rows, context]


def empty_beams(lengths: np.ndarray, width: int, context: int) -> tuple[Beams, Queries]:
    """Room for a search of utterances with these numbers of frames."""
    batch = len(lengths)
    capacity = int(lengths.max(initial=0)) * width + 1
    beams = Beams(
        lengths=lengths,
        sizes=np.ones(batch, np.int64),
        nodes=np.ones(batch, np.int64),
        tree_fields=np.empty((batch, capacity * FIELDS), np.int32),
        tree_gains=np.empty((batch, capacity)),
        prefixes=np.zeros((batch, width), np.int32),
        steps_in_beam=np.zeros((batch, width), np.int64),
        rows=np.zeros((batch, width), np.int64),
        scores=np.zeros((batch, 3, width)),
        last_emissions=np.empty((batch, capacity), np.int32),
        previous_emissions=np.empty((batch, capacity), np.int32),
    )
    return beams, Queries(np.empty(batch * width, np.int64), np.empty((batch * width, context), np.int64))


@kernel
def begin(beams: Beams, queries: Queries, blank: int, words: WordTree | None) -> int:
    """Put the empty prefix into each beam, and return the number of queries for the first frame."""
    for item in range(len(beams.lengths)):
        for position, value in enumerate(new_tree(1, words).fields):
            beams.tree_fields[item, position] = value
        beams.last_emissions[item, 0] = _NO_EMISSION
    return _write_queries(beams, queries, blank, 0)


@kernel
def advance(
    beams: Beams, queries: Queries, options: Options, words: WordTree | None, log_probs: np.ndarray, time: int
) -> int:
    """Take the frame ``time``, with a row of ``log_probs`` for each query, and return the next number of queries.

    After a score of NaN or +inf, the result and that item's size are `INVALID`.
    """
    classes = log_probs.shape[1]
    candidates, tokens, root_bounds = work_space(options.width, classes, words)
    offsets = np.empty(options.width, np.int64)
    for item in range(len(beams.lengths)):
        if time >= beams.lengths[item]:
            continue
        tree, beam = _tree_and_beam(beams, item)
        state = SearchState(options, tree, beam, candidates, tokens, root_bounds)
        size = beams.sizes[item]
        rows = beams.rows[item]
        for index in range(size):
            offsets[index] = rows[index] * classes
        pruning = carry_over(state, log_probs.ravel(), offsets, size)
        for index in range(size):
            frame = log_probs[rows[index]]
            best_token = best_token_score(frame, options.blank)
            if math.isnan(best_token):
                beams.sizes[item] = INVALID
                return INVALID
            pruning = extend_beam(state, words, frame, (index, index + 1), beam.totals[index], best_token, pruning)
        beams.sizes[item], beams.nodes[item] = replace_beam(state, words, size, beams.nodes[item], pruning)
        _note_emissions(beams, item, time * options.width)
    return _write_queries(beams, queries, options.blank, time + 1)


@kernel
def finish(beams: Beams, words: WordTree | None, results: NBestArrays, frames: np.ndarray) -> None:
    """Write the best hypotheses into ``results``, and the frames of their tokens into ``[batch, nbest, tokens]``."""
    for item in range(len(beams.lengths)):
        tree, beam = _tree_and_beam(beams, item)
        results.counts[item] = write_nbest(tree, beam, beams.sizes[item], words, results, item)
        for rank in range(results.counts[item]):
            emission = beams.last_emissions[item, results.prefixes[item, rank]]
            for position in range(results.sizes[item, rank] - 1, -1, -1):
                frames[item, rank, position] = emission // len(beam.prefixes)
                emission = beams.previous_emissions[item, emission]


@helper
def _tree_and_beam(beams: Beams, item: int) -> tuple[PrefixTree, Beam]:
    scores = beams.scores[item]
    beam = Beam(beams.prefixes[item], scores[0], scores[1], scores[2], beams.steps_in_beam[item])
    return PrefixTree(beams.tree_fields[item], beams.tree_gains[item]), beam


@helper
def _note_emissions(beams: Beams, item: int, first_emission: int) -> None:
    """Give a new emission to each prefix that was more likely entered at this frame than before it."""
    tree, beam = _tree_and_beam(beams, item)
    last = beams.last_emissions[item]
    for index in range(beams.sizes[item]):
        if beam.p_non_blank[index] > beam.p_blank[index]:
            beams.previous_emissions[item, first_emission + index] = last[field(tree, beam.prefixes[index], PARENT)]
    for index in range(beams.sizes[item]):  # only now, since a parent in the beam must hand on its earlier one
        if beam.p_non_blank[index] > beam.p_blank[index]:
            last[beam.prefixes[index]] = first_emission + index


@helper
def _write_queries(beams: Beams, queries: Queries, blank: int, time: int) -> int:
    count = 0
    for item in range(len(beams.lengths)):
        tree, beam = _tree_and_beam(beams, item)
        first = count
        for index in range(beams.sizes[item] if time < beams.lengths[item] else 0):
            node = beam.prefixes[index]
            for position in range(queries.contexts.shape[1] - 1, -1, -1):
                queries.contexts[count, position] = field(tree, node, TOKEN) if node else blank
                node = max(field(tree, node, PARENT), 0)
            queries.items[count] = item
            row = first
            while _differ(queries.contexts, row, count):
                row += 1
            beams.rows[item, index] = row
            count += row == count
    return count


@inlined
def _differ(contexts: np.ndarray, first: int, second: int) -> bool:
    differ = False
    for position in range(contexts.shape[1]):
        differ |= contexts[first, position] != contexts[second, position]
    return differ
