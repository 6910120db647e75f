"""The edit distance from a reference to the nearest sequence of one trimmed graph.

``errors[s, i]`` is the fewest errors with which a path to state ``s`` covers the first ``i`` tokens of the reference:

    errors[d, i + 1] <= errors[s, i] + (label != reference[i])   for each arc (s, d, label)
    errors[d, i]     <= errors[s, i] + (label is no epsilon)     an insertion
    errors[s, i + 1] <= errors[s, i] + 1                         a deletion

The cells are visited in order of their errors, which allows cycles and skips the cells that are worse than the answer.
"""

import numpy as np

from gtc_k2.graphs.core.labels import ANY_FRAME, ANY_FRAME_EXCEPT, EPSILON, FINAL, GARBAGE, PAUSE, WILDCARD
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.native.jit import kernel

MAX_CELLS = 2**32  # one bit each


def oracle_errors(graph: RaggedArcs, reference: np.ndarray) -> int:
    """The fewest errors. A wildcard matches any number of tokens, and a garbage token or ``<frame>`` any one."""
    states = int(graph.state_splits[1])
    if (states + np.count_nonzero(graph.labels == WILDCARD)) * (len(reference) + 1) > MAX_CELLS:
        raise ValueError(
            f"{states:,} states by {len(reference):,} tokens are more than {MAX_CELLS:,} cells; split the reference"
        )
    # A wildcard becomes a state of its own, with a loop that reads any token.
    stretches = np.flatnonzero(graph.labels == WILDCARD)
    inner = states + np.arange(len(stretches))
    splits = np.append(graph.arc_splits, graph.num_arcs + 2 * np.arange(1, len(inner) + 1))
    destinations = np.append(graph.destinations, np.stack([inner, graph.destinations[stretches]], 1))
    destinations[stretches] = inner
    labels = np.append(graph.labels, np.tile(np.array([ANY_FRAME, EPSILON]), len(inner)))
    labels[(labels == WILDCARD) | (labels == PAUSE) | (labels == FINAL)] = EPSILON
    labels[labels == GARBAGE] = ANY_FRAME
    return _fewest_errors(splits, destinations, labels, states - 1, reference.astype(np.int64))


@kernel
def _fewest_errors(
    splits: np.ndarray, destinations: np.ndarray, labels: np.ndarray, end: int, reference: np.ndarray
) -> int:
    width = len(reference) + 1
    visited = np.zeros((len(splits) - 1) * width // 8 + 1, np.uint8)
    level = [0]  # the cells with this many errors
    previous = level[:0]
    visited[0] = 1
    errors = 0
    while True:
        # Follow the edits from the level before, and then the free moves from this level, which grows meanwhile.
        index = 0
        while index < len(previous) + len(level):
            is_edit = index < len(previous)
            state, position = divmod(previous[index] if is_edit else level[index - len(previous)], width)
            index += 1
            has_token = position < len(reference)
            if state == end and not has_token:
                return errors
            token = reference[position] if has_token else FINAL
            # The arc before the first stands for a deletion, and each arc may read a token or not.
            for arc in range(splits[state] - is_edit, splits[state + 1]):
                is_deletion = arc < splits[state]
                label = ANY_FRAME if is_deletion else labels[arc]
                matches = label == token or (label >= ANY_FRAME and label != ANY_FRAME_EXCEPT + token)
                fewest = 1 if is_deletion or not (is_edit or label == EPSILON) else 0
                most = 1 if has_token and label != EPSILON and (is_edit or matches) else 0
                for read in range(fewest, most + 1):
                    cell = (state if is_deletion else destinations[arc]) * width + position + read
                    if not visited[cell >> 3] >> (cell & 7) & 1:
                        visited[cell >> 3] |= 1 << (cell & 7)
                        level.append(cell)
        previous = level
        level = level[:0]
        errors += 1
