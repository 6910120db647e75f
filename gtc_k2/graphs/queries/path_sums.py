"""Sums over the paths of one trimmed graph, in the log semiring and in float64, with their gradients.

k2's forward and backward scores refuse cycles, and converting a graph for them takes longer than the sums here.

In probabilities, the backward scores solve ``v[s] = initial[s] + sum over arcs (s, d, w) of w * v[d]``, and the forward
scores do so on the reversed arcs. Without cycles that takes one sweep. In a component with cycles, let ``d`` be the
result of the first sweep, and ``G`` a further sweep, which adds one more arc that closes a cycle:

    v = d + G d + G G d + ...

If ``low * d <= G d <= high * d`` in every state, this lies between ``d / (1 - low)`` and ``d / (1 - high)``. So terms
are added until the two bounds on the rest meet, and ``low >= 1`` proves that the sum diverges. A graph in which
that takes too many sweeps, such as a long ring of loops, is solved by a sparse LU factorization instead.
"""

import math
from typing import Any

import numpy as np
import torch

from gtc_k2.graphs.core.ragged import RaggedArcs, sizes_of, take
from gtc_k2.graphs.queries.components import Components, components_of
from gtc_k2.native.jit import helper, inlined, kernel

MAX_SWEEPS = 1000  # of one component
MAX_FACTORED_ARCS = 500_000

_SOLVED, _TOO_SLOW, _DIVERGES = range(3)
_ALMOST_ONE = -1e-10  # cycles this close to weight 1 weigh 1, but for rounding
_LOG_PRECISION = math.log(1e-13)
_LOG_HALF = math.log(0.5)


def backward_scores(graph: RaggedArcs) -> torch.Tensor:
    """``[states]``, the log of the summed weight of the paths from each state to the end."""
    states = int(graph.state_splits[1])
    return _path_sums(graph.scores, graph.sources(), graph.destinations, states, states - 1)


def forward_scores(graph: RaggedArcs) -> torch.Tensor:
    """``[states]``, the log of the summed weight of the paths from the start to each state."""
    return _path_sums(graph.scores, graph.destinations, graph.sources(), int(graph.state_splits[1]), 0)


def total_weight(graph: RaggedArcs) -> torch.Tensor:
    """The log of the summed weight of all paths. Without a path it is -inf, with a gradient of 0."""
    return backward_scores(graph)[0] if graph.num_arcs else graph.scores.sum() - math.inf


def pushed_scores(graph: RaggedArcs) -> tuple[torch.Tensor, torch.Tensor]:
    """``[arcs]`` twice: the log probability of each arc given its source, and the log posterior of that source."""
    backward = backward_scores(graph)
    sources = graph.sources()
    occupancy = forward_scores(graph) + backward - backward[0]
    return _pushed(graph, backward, sources), take(occupancy, sources)


def normalized_scores(graph: RaggedArcs) -> torch.Tensor:
    """``[arcs]``, the log probability of each arc given its source."""
    return _pushed(graph, backward_scores(graph), graph.sources())


def arc_posteriors(graph: RaggedArcs) -> torch.Tensor:
    """``[arcs]``, how often a path that is drawn by its weight takes each arc, on average."""
    given_source, source = pushed_scores(graph)
    return (given_source + source).exp()


def entropy(graph: RaggedArcs) -> torch.Tensor:
    """The entropy of the paths: that of the choice in each state, times the expected visits to it."""
    given_source, source = pushed_scores(graph)
    return 0.0 - ((given_source + source).exp() * given_source).sum()


def _pushed(graph: RaggedArcs, backward: torch.Tensor, sources: np.ndarray) -> torch.Tensor:
    return graph.scores + take(backward, graph.destinations) - take(backward, sources)


def _path_sums(scores: torch.Tensor, sources: np.ndarray, targets: np.ndarray, states: int, end: int) -> torch.Tensor:
    """The log sums over the paths from each state to ``end``."""
    initial = np.full(states, -np.inf)
    initial[end] = 0.0
    if scores.requires_grad:
        return _PathSums.apply(scores, sources, targets, initial)
    return torch.from_numpy(_solved(components_of(states, sources, targets, _values(scores)), initial))


def _values(tensor: torch.Tensor) -> np.ndarray:
    return np.array(tensor.numpy(force=True), np.float64)


class _PathSums(torch.autograd.Function):
    """The sums ``v``, whose gradient is another sum over paths, on the reversed arcs:

    a[d] = gradient[d] / v[d] + sum over arcs (s, d, w) of a[s] * w,   and an arc's gradient is a[s] * w * v[d].
    """

    @staticmethod
    def forward(
        context: Any, scores: torch.Tensor, sources: np.ndarray, targets: np.ndarray, initial: np.ndarray
    ) -> torch.Tensor:
        weights = _values(scores)
        sums = _solved(components_of(len(initial), sources, targets, weights), initial)
        context.graph = sources, targets, weights, sums
        return torch.from_numpy(sums.copy())

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        sources, targets, weights, sums = context.graph
        reversed_arcs = components_of(len(sums), targets, sources, weights)
        arc_gradient = np.zeros(len(weights))
        for sign in 1, -1:  # logs hold one sign at a time
            part = np.maximum(sign * _values(gradient), 0.0)
            if not np.isfinite(part).all():
                arc_gradient += np.nan
            elif part.any():
                with np.errstate(divide="ignore"):
                    adjoint = _solved(reversed_arcs, np.log(part) - sums)
                arc_gradient += sign * np.exp(adjoint[sources] + weights + sums[targets])
        return torch.from_numpy(arc_gradient), None, None, None


def _solved(graph: Components, initial: np.ndarray) -> np.ndarray:
    sums, outcome = _solve(graph, initial)
    if outcome == _TOO_SLOW:
        sums, outcome = _factored(graph, initial, sums)
    if outcome != _SOLVED:
        problem = "diverges" if outcome == _DIVERGES else f"does not settle within {MAX_SWEEPS:,} sweeps"
        raise ValueError(
            f"the sum over the graph's paths {problem}: going round its cycles must weigh less than 1 in all"
        )
    return sums


def _factored(graph: Components, initial: np.ndarray, estimates: np.ndarray) -> tuple[np.ndarray, int]:
    """`_solve` by LU factorization, for the ratios of the sums to their ``estimates``, which fit in a float."""
    from scipy.sparse import csc_matrix, identity  # SciPy is slow to import
    from scipy.sparse.linalg import splu

    states = len(initial)
    sources = np.arange(states).repeat(sizes_of(graph.arc_splits))
    is_reached = estimates > -np.inf
    if len(sources) > MAX_FACTORED_ARCS or (is_reached[graph.targets] & ~is_reached[sources]).any():
        return estimates, _TOO_SLOW
    scales = np.where(is_reached, estimates, 0.0)
    with np.errstate(all="ignore"):
        steps = np.exp(graph.weights + estimates[graph.targets] - scales[sources])
        matrix = identity(states, format="csc") - csc_matrix((steps, (sources, graph.targets)), (states, states))
        try:
            factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0)  # pivoting would lose the small ratios
        except RuntimeError:  # it is singular
            return estimates, _DIVERGES
        ratios = factors.solve(np.exp(initial - scales))
        lengths = (factors.solve(ratios) / ratios)[is_reached]  # of the average path from each state
        if not np.isfinite(lengths).all():
            return estimates, _TOO_SLOW
        converges = (ratios[is_reached] > 0).all() and np.abs(lengths).max() < -1 / _ALMOST_ONE
        return np.where(is_reached, estimates + np.log(ratios), -np.inf), _SOLVED if converges else _DIVERGES


@inlined
def _swept(graph: Components, state: int, values: np.ndarray, initial: float) -> float:
    """One state's new value, with its self-loops summed in closed form. It is +inf if they diverge."""
    peak = initial
    loops = 0.0
    for arc in range(graph.arc_splits[state], graph.arc_splits[state + 1]):
        if graph.targets[arc] == state:
            loops += math.exp(graph.weights[arc])
        else:
            peak = max(peak, graph.weights[arc] + values[graph.targets[arc]])
    if loops > 1 + _ALMOST_ONE:
        return math.inf
    if math.isinf(peak):
        return peak
    total = 0.0 if initial == -math.inf else math.exp(initial - peak)
    for arc in range(graph.arc_splits[state], graph.arc_splits[state + 1]):
        if graph.targets[arc] != state:
            total += math.exp(graph.weights[arc] + values[graph.targets[arc]] - peak)
    return peak + math.log(total / (1 - loops))


@kernel
def _solve(graph: Components, initial: np.ndarray) -> tuple[np.ndarray, int]:
    """The sums, and whether they were found. After `_TOO_SLOW` they are lower bounds."""
    sums = np.full(len(initial), -np.inf)
    term = sums.copy()
    outcome = _SOLVED
    for component in range(len(graph.splits) - 1):
        first, end = graph.splits[component], graph.splits[component + 1]
        for position in range(first, end):
            state = graph.order[position]
            sums[state] = _swept(graph, state, sums, initial[state])
            if sums[state] == np.inf:
                return sums, _DIVERGES
        if end - first > 1:
            outcome = max(outcome, _add_cycles(graph, graph.order[first:end], sums, term))
            if outcome == _DIVERGES:
                break
    return sums, outcome


@helper
def _add_cycles(graph: Components, members: np.ndarray, sums: np.ndarray, term: np.ndarray) -> int:
    """Turn a component's first term, in ``sums``, into its series. ``term`` is -inf everywhere before and after."""
    previous = np.empty(len(members))
    for state in members:
        term[state] = sums[state]
        sums[state] = -np.inf
    for sweep in range(MAX_SWEEPS):
        low = np.inf
        high = share = -np.inf
        magnitude = 1.0
        for index, state in enumerate(members):
            previous[index] = term[state]
            term[state] = _swept(graph, state, term, -np.inf)
            if max(previous[index], term[state]) > -np.inf:
                low = min(low, term[state] - previous[index])
                high = max(high, term[state] - previous[index])
            if previous[index] > -np.inf:
                share = max(share, min(previous[index] - sums[state], 0.0))
                magnitude = max(magnitude, abs(previous[index]))
        is_exact = high - low < 2e-15 * magnitude  # the ratios agree, but for rounding
        if low < np.inf and (high if is_exact else low) > _ALMOST_ONE:
            return _DIVERGES
        if high < _ALMOST_ONE and (
            is_exact or share + np.log(1 / np.expm1(min(low, high)) - 1 / np.expm1(high)) < _LOG_PRECISION
        ):
            for index, state in enumerate(members):
                sums[state] = np.logaddexp(sums[state], previous[index] - np.log(-np.expm1(high)))
                term[state] = -np.inf
            return _SOLVED
        for index, state in enumerate(members):
            if sweep % 3 == 2:  # half a step, or the ratios of a periodic graph would never meet
                previous[index] += _LOG_HALF
                term[state] = np.logaddexp(previous[index], term[state] + _LOG_HALF)
            sums[state] = np.logaddexp(sums[state], previous[index])
    for state in members:
        term[state] = -np.inf
    return _TOO_SLOW
