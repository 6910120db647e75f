"""The CTC prefix beam search of one utterance, compiled.

``p_blank`` and ``p_non_blank`` sum the alignments of a prefix that end in a blank and in a token. For a prefix ``l``
that extends ``k`` by the token ``c``, with the frame's probabilities ``y`` and the grammar's weight ``g`` of that step:

    total(l)        = p_blank(l) + p_non_blank(l)
    p_blank'(l)     = y[blank] * total(l)
    p_non_blank'(l) = y[c] * (p_non_blank(l) + g * (p_blank(k) if k also ends in c else total(k)))

Without ``merge_repeated``, the last line is ``y[c] * g * total(k)``. A prefix outside the beam counts as 0, and the
code holds logarithms. After every frame exactly the best prefixes remain: a step is passed over only where a bound
shows that it could not enter the beam.
"""

import math
from typing import NamedTuple

import numpy as np

from gtc_k2.decoding.beam.branches import branch_range, first_tokens, next_step, root_bounds
from gtc_k2.decoding.beam.prefix_tree import (
    BEAM_INDEX,
    LM_STATE,
    PARENT,
    STEP,
    TOKEN,
    WORD_NODE,
    PrefixTree,
    add_child,
    branch_gain,
    field,
    find_child,
    new_tree,
    set_field,
)
from gtc_k2.decoding.beam.selection import (
    Candidates,
    best_token_score,
    empty_candidates,
    keep_best,
    put,
    tokens_between,
)
from gtc_k2.decoding.word_tree import WordTree
from gtc_k2.graphs.core.traversal import full
from gtc_k2.native.jit import helper, inlined, wide
from gtc_k2.native.log_add import log_add

INVALID = -1  # the size of the beam after a score of NaN or +inf
_LEADING_NATS = 2.0  # tokens this close to the best go first, to raise the threshold for the rest
_CANDIDATES_PER_PREFIX = 3  # how many gather before the worst are dropped


class Options(NamedTuple):
    """The arguments of `beam_search` that kernels need."""

    width: int
    margin: float
    blank: int
    merge_repeated: bool


class Beam(NamedTuple):
    """The prefixes that are alive and their log scores, by beam index."""

    prefixes: np.ndarray
    p_blank: np.ndarray
    p_non_blank: np.ndarray
    totals: np.ndarray
    steps_in_beam: np.ndarray  # bit `step % 64` is set if that step may lead to another prefix of the beam


class SearchState(NamedTuple):
    """What lasts from frame to frame. The grammar is passed beside it, since Numba prunes on arguments alone."""

    options: Options
    tree: PrefixTree
    beam: Beam
    candidates: Candidates
    tokens: np.ndarray  # those that are worth trying in this frame
    root_bounds: np.ndarray


class _Pruning(NamedTuple):
    """How far a frame's choice of candidates has come."""

    size: int
    threshold: float  # what a further candidate must beat
    best: float


@helper
def search(scores: np.ndarray, options: Options, words: WordTree | None) -> tuple[PrefixTree, Beam, int]:
    """Search ``[frames, classes]``. Returns the tree, the last beam, and that beam's size or `INVALID`."""
    width = options.width
    tree = new_tree(len(scores) * width + 1, words)
    beam = Beam(full(width, 0), np.zeros(width), np.zeros(width), np.zeros(width), np.zeros(width, np.int64))
    beam.p_non_blank[0] = -np.inf
    state = SearchState(options, tree, beam, *work_space(width, scores.shape[1], words))
    return tree, beam, _search_frames(state, words, scores)


@helper
def work_space(width: int, classes: int, words: WordTree | None) -> tuple[Candidates, np.ndarray, np.ndarray]:
    """The last three fields of a `SearchState`, which belong to no utterance."""
    return empty_candidates(_CANDIDATES_PER_PREFIX * width), full(classes + 1, 0), root_bounds(words, classes)


@inlined
def _search_frames(state: SearchState, words: WordTree | None, scores: np.ndarray) -> int:
    size = nodes = 1
    best = 0.0
    for time in range(len(scores)):
        frame = scores[time]
        best_token = best_token_score(frame, state.options.blank)
        if math.isnan(best_token):
            return INVALID
        pruning = carry_over(state, frame, None, size)
        pruning = extend_beam(state, words, frame, (0, size), best, best_token, pruning)
        size, nodes = replace_beam(state, words, size, nodes, pruning)
        best = pruning.best
    return size


@inlined
def carry_over(state: SearchState, frame: np.ndarray, offsets: np.ndarray | None, size: int) -> _Pruning:
    """Make each prefix of the beam a candidate, by the whole recurrence.

    If each prefix has scores of its own, ``offsets`` says where in ``frame`` they begin, by beam index.
    """
    options, tree, beam, candidates, _, _ = state
    count = 0
    lowest, best = np.inf, -np.inf
    for index in range(size):
        node = beam.prefixes[index]
        p_non_blank = -np.inf
        if node > 0:
            token = field(tree, node, TOKEN)
            parent = field(tree, node, PARENT)
            parent_index = field(tree, parent, BEAM_INDEX)
            if options.merge_repeated:
                p_non_blank = beam.p_non_blank[index]
            if parent_index >= 0:
                beam.steps_in_beam[parent_index] |= 1 << (field(tree, node, STEP) & 63)
                repeats = options.merge_repeated & (field(tree, parent, TOKEN) == token)
                before = beam.p_blank[parent_index] if repeats else beam.totals[parent_index]
                p_non_blank = log_add(p_non_blank, before + tree.gains[node])
            p_non_blank += frame[token if offsets is None else offsets[max(parent_index, 0)] + token]
        p_blank = beam.totals[index] + frame[options.blank if offsets is None else offsets[index] + options.blank]
        total = log_add(p_blank, p_non_blank)
        put(candidates, count, node, -1, p_blank, p_non_blank, total)
        if total > -np.inf:
            lowest, best = min(lowest, total), max(best, total)
            count += 1
    return _Pruning(count, max(lowest if count == options.width else -np.inf, best - options.margin), best)


@inlined
def extend_beam(
    state: SearchState,
    words: WordTree | None,
    frame: np.ndarray,
    indexes: tuple[int, int],
    best: float,
    best_token: float,
    pruning: _Pruning,
) -> _Pruning:
    """Add the extensions that are not in the beam, for the prefixes in a range of beam ``indexes``.

    ``best`` is their highest total, and ``best_token`` is the frame's highest score of a token.
    """
    options, tree, beam, candidates, tokens, _ = state
    look_ahead = 0.0
    if words is not None:
        look_ahead = words.look_ahead[0]
    boundary = best_token - _LEADING_NATS
    for leading in (True, False):  # the tokens above the boundary, and then those below it
        # Where a word begins, any token may follow, so only the frame's promising ones are tried.
        low, high = pruning.threshold - best - look_ahead, boundary
        if leading:
            low, high = max(low, boundary), best_token
        promising = tokens_between(frame, low, high, options.blank, tokens) if low < high else 0
        if words is not None:
            promising = first_tokens(state.root_bounds, frame, best, pruning.threshold, tokens, promising)
        for index in range(indexes[0], indexes[1] if promising or (leading and words is not None) else 0):
            word_node = 0
            upper_bound = beam.totals[index] + high
            if words is not None:
                word_node = field(tree, beam.prefixes[index], WORD_NODE)
                upper_bound += words.look_ahead[word_node]
            if upper_bound <= pruning.threshold:
                continue
            for choice in range(int(leading) if word_node else promising):  # inside a word, all its branches at once
                first = wide(tokens[choice])
                end = first + 1
                if words is not None:
                    first, end = branch_range(words, word_node, first)
                step = next_step(words, frame, beam.totals[index], pruning.threshold, first, end)
                while step < end:
                    pruning = _try_step(state, words, frame, index, step, pruning)
                    step = next_step(words, frame, beam.totals[index], pruning.threshold, step + 1, end)
        count, threshold, _ = pruning
        if count > options.width:
            threshold = keep_best(candidates, count, options.width)
        pruning = _Pruning(min(count, options.width), max(threshold, pruning.best - options.margin), pruning.best)
    return pruning


@inlined
def _try_step(
    state: SearchState, words: WordTree | None, frame: np.ndarray, index: int, step: int, pruning: _Pruning
) -> _Pruning:
    """Make one extension of the prefix at ``index`` a candidate, if it beats the threshold."""
    options, tree, beam, candidates, _, _ = state
    node = beam.prefixes[index]
    token = step
    if words is not None:
        token = wide(words.tokens[np.uint64(step)])
    repeats = options.merge_repeated & (token == field(tree, node, TOKEN))
    score = frame[np.uint64(token)] + (beam.p_blank[index] if repeats else beam.totals[index])
    if words is not None:
        score += branch_gain(words, field(tree, node, LM_STATE), step)[0]
    if score <= pruning.threshold:
        return pruning
    if beam.steps_in_beam[index] >> (step & 63) & 1:
        child = find_child(tree, node, step)
        if child >= 0 and field(tree, child, BEAM_INDEX) >= 0:
            return pruning  # carry_over has counted this step
    put(candidates, pruning.size, node, step, -np.inf, score, score)
    best = max(pruning.best, score)
    if pruning.size + 1 < len(candidates.totals):
        return _Pruning(pruning.size + 1, pruning.threshold, best)
    lowest = keep_best(candidates, pruning.size + 1, options.width)
    return _Pruning(options.width, max(lowest, best - options.margin), best)


@inlined
def replace_beam(
    state: SearchState, words: WordTree | None, size: int, nodes: int, pruning: _Pruning
) -> tuple[int, int]:
    """Make the candidates the next beam, and return its size and the tree's."""
    options, tree, beam, candidates, _, _ = state
    for index in range(size):
        set_field(tree, beam.prefixes[index], BEAM_INDEX, -1)
        beam.steps_in_beam[index] = 0
    size = 0
    for index in range(pruning.size):
        total = candidates.totals[index]
        if total <= pruning.best - options.margin and total < pruning.best:
            continue
        node = wide(candidates.prefixes[index])
        step = wide(candidates.steps[index])
        if step >= 0:
            parent = node
            node = find_child(tree, parent, step)
            if node < 0:
                node = nodes
                nodes += 1
                add_child(tree, parent, step, node, words)
        set_field(tree, node, BEAM_INDEX, size)
        beam.prefixes[size] = node
        beam.p_blank[size] = candidates.p_blank[index]
        beam.p_non_blank[size] = candidates.p_non_blank[index]
        beam.totals[size] = total
        size += 1
    return size, nodes
