"""The N best distinct sequences of a graph, each with the sum of its paths. k2 can only sample paths.

This is Mohri and Riley's search of a graph that is determinized on demand, but in the log semiring. No sequence from
state ``s`` to the end weighs more than

    bound[s] = max over labels of  logsumexp over the arcs (s, d, label, w) of  w + bound[d]

A prefix leads to a subset of states with forward scores ``alpha``, and is ranked by ``logsumexp(alpha + bound)``. That
never rises as the prefix grows, and at the end it is the sequence's weight. So sequences are found best first, and only
the N best prefixes that lead to the same subset need to be continued.

Epsilon arcs add their terms to the bound whatever the label. That loosens it, so they are removed first if possible.
"""

import heapq
from contextlib import suppress
from functools import partial

import numpy as np

from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.algorithms.optimization import LABEL_SHIFT, STATE_BITS
from gtc_k2.graphs.algorithms.trimming import trim
from gtc_k2.graphs.algorithms.weighted_sets import fingerprint, rising_order, summed
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.graphs.queries.best_paths import best_scores
from gtc_k2.native.jit import kernel

MAX_STEPS = 10_000_000  # a step follows one arc or one prefix, and takes up to 100 bytes
_STEPS_PER_ARC = 10  # a large graph gets this many more
_FIRST_BEAM = 70.0  # nats below a prefix's rank, past which its paths are at first left out
_NEGLIGIBLE = 40.0  # nats below a sum, past which a term does not change it in float64
_SHARPNESS = 2.0**40  # logsumexp(k * x) / k exceeds max(x) by at most log(len(x)) / k


def best_sequences(graph: RaggedArcs, count: int, best_path: bool) -> list[tuple[np.ndarray, float]]:
    """The labels and the log weight of up to ``count`` sequences, best first, by all their paths or by their best."""
    scale = _SHARPNESS if best_path else 1.0
    graph = trim(RaggedArcs(*graph.structure(), graph.scores.detach() * scale))
    with suppress(ValueError):  # a large back-off model would gain too many arcs, and keeps its epsilons
        graph = remove_epsilons(graph)
    if graph.num_arcs == 0 or count == 0:
        return []
    states = int(graph.state_splits[1])
    sources = graph.sources()
    arcs = np.argsort((sources << LABEL_SHIFT) + graph.labels, kind="stable")
    labels = graph.labels[arcs].astype(np.int64)
    destinations = graph.destinations[arcs]
    weights = graph.weights()[arcs]
    bounds = best_scores(states, sources, destinations, weights, states - 1, labels)
    budget = MAX_STEPS + _STEPS_PER_ARC * len(arcs)
    keys = labels << LABEL_SHIFT | destinations
    search = partial(_search, graph.arc_splits, keys, weights, bounds, min(count, budget), budget)
    # A beam keeps the subsets small where any position can be skipped. Its result stands if it lost nothing.
    beam = _FIRST_BEAM * scale
    tokens, ends, scores, is_complete = search(beam)
    if is_complete and (len(scores) < count or scores[-1] < bounds[0] - beam + _NEGLIGIBLE):
        tokens, ends, scores, is_complete = search(np.inf)
    if not is_complete:
        raise ValueError(
            f"only {len(scores):,} of the {count:,} best sequences were found in {budget:,} steps; ask for fewer, or "
            "prune the graph first if many of its paths spell the same sequences"
        )
    sequences = [backwards[::-1] for backwards in np.split(tokens, ends)[:-1]]
    entries = zip(sequences, (scores / scale).tolist(), strict=True)
    return sorted(entries, key=lambda entry: -entry[1])  # against rounding


@kernel
def _search(
    splits: np.ndarray, keys: np.ndarray, weights: np.ndarray, bounds: np.ndarray, count: int, steps: int, beam: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool]:
    """The sequences backwards and end to end, where each ends, their weights, and whether the steps sufficed."""
    # Subsets, whose residuals are scaled so that logsumexp(residuals + bounds) is 0.
    numbers = {fingerprint(np.zeros(1, np.int64), -bounds[:1], 0): 0}
    member_splits = [0, 1]
    members = [0]
    residuals = [-bounds[0]]
    first_arcs = [0]
    visits = [0]
    # The arcs between subsets, each subset's best first. Arc 0 enters the start.
    labels = [0]
    targets = [0]
    gains = [bounds[0]]
    is_last = [True]
    # Prefixes, each by its last arc and the prefix before it. Only the best of the untried siblings is in the queue.
    parents = [-1]
    last_arcs = [0]
    parent_scores = [0.0]
    queue = [(-bounds[0], 0)]
    tokens = [0][:0]
    ends = [0][:0]
    scores = [0.0][:0]
    while len(queue) > 0 and len(scores) < count and steps > 0:
        cost, prefix = heapq.heappop(queue)
        arc = last_arcs[prefix]
        subset = targets[arc]
        steps -= 1
        if not is_last[arc]:
            heapq.heappush(queue, (-parent_scores[prefix] - gains[arc + 1], len(parents)))
            parents.append(parents[prefix])
            last_arcs.append(arc + 1)
            parent_scores.append(parent_scores[prefix])
        if labels[arc] == FINAL:
            prefix = parents[prefix]
            while prefix > 0:
                tokens.append(labels[last_arcs[prefix]])
                prefix = parents[prefix]
                steps -= 1
            ends.append(len(tokens))
            scores.append(-cost)
            continue
        visits[subset] += 1
        if visits[subset] > count:
            continue
        if visits[subset] == 1:
            leaving = [0][:0]
            totals = [0.0][:0]
            pending = [(members[k], residuals[k]) for k in range(member_splits[subset], member_splits[subset + 1])]
            while len(pending) > 0 and steps > 0:
                state, residual = pending.pop()
                steps -= (splits[state + 1] - splits[state]) // 32  # looking at an arc costs less than following it
                for old_arc in range(splits[state], splits[state + 1]):
                    total = residual + weights[old_arc]
                    if total + bounds[keys[old_arc] & STATE_BITS] > -beam:
                        steps -= 1
                        if keys[old_arc] >> LABEL_SHIFT == EPSILON:
                            pending.append((keys[old_arc] & STATE_BITS, total))
                        else:
                            leaving.append(keys[old_arc])
                            totals.append(total)
            if steps <= 0:
                break
            reached, sums = summed(np.array(leaving), np.array(totals))
            new_labels = np.empty(len(reached), np.int64)
            new_targets = np.empty(len(reached), np.int64)
            new_costs = np.empty(len(reached))
            first = added = 0
            while first < len(reached):
                label = reached[first] >> LABEL_SHIFT
                end = first
                gain = -np.inf
                while end < len(reached) and reached[end] >> LABEL_SHIFT == label:
                    reached[end] &= STATE_BITS
                    gain = np.logaddexp(gain, sums[end] + bounds[reached[end]])
                    end = end + 1
                for entry in range(first, end):
                    sums[entry] -= gain
                target = numbers.setdefault(fingerprint(reached[first:end], sums[first:end], 0), len(numbers))
                if target == len(visits):
                    for entry in range(first, end):
                        members.append(reached[entry])
                        residuals.append(sums[entry])
                    member_splits.append(len(members))
                    first_arcs.append(0)
                    visits.append(0)
                new_labels[added] = label
                new_targets[added] = target
                new_costs[added] = -gain
                added += 1
                first = end
            if added == 0:  # only rounding errors can put every arc outside the beam
                visits[subset] = count
                continue
            first_arcs[subset] = len(labels)
            for index in rising_order(new_costs[:added]):
                labels.append(int(new_labels[index]))
                targets.append(int(new_targets[index]))
                gains.append(-new_costs[index])
                is_last.append(False)
            is_last[-1] = True
        heapq.heappush(queue, (cost - gains[first_arcs[subset]], len(parents)))
        parents.append(prefix)
        last_arcs.append(first_arcs[subset])
        parent_scores.append(-cost)
    return np.array(tokens), np.array(ends), np.array(scores), len(scores) == count or steps > 0
