"""The forward and backward sweeps over the nodes of a `Layout`.

A value of ``alpha`` is a mantissa in [1, 2) times a power of two. Each node has an exponent to itself, because states
that matter can lie further below a frame's best than any one scale can hold. Zero has the exponent -inf.

There is no ``beta``: the backward sweep carries the posterior ``gamma = alpha * beta / total``. That is at most 1,
so it is a plain float, and blocks in which it has underflowed cost nothing.

A block is skipped at steps from which it cannot reach the end in time. What it holds then is stale, but it only
ever flows into nodes that cannot reach the end either, or meets a weight of zero.
"""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gtc_k2.engines.cpu.batch import Frames
from gtc_k2.engines.cpu.checkpoints import Alphas, Utterance
from gtc_k2.engines.cpu.layout import MIXED, Layout
from gtc_k2.graphs.core.traversal import full
from gtc_k2.native.full_width import (
    LANES,
    PERMUTED,
    add_lanes,
    aligned_empty,
    aligned_zeros,
    filled,
    gather,
    gather_pairs,
    load,
    store,
    store_pairs,
)
from gtc_k2.native.jit import helper, inlined, wide
from gtc_k2.native.simd import (
    Lanes,
    any_above,
    lane_maximum,
    lane_sum,
    lanes_above,
    lowest_power,
    maximum,
    multiply_add,
    prefetch,
    split_exp,
    split_exponent,
    times_power_of_two,
    where_above,
)

LN2 = math.log(2)
CHUNK = 16  # frames whose scores are fetched together, so that their cache misses overlap


class Posteriors(NamedTuple):
    """What the backward sweep writes."""

    nodes: np.ndarray  # [2, nodes], flat; gamma[t] is number t & 1
    columns: np.ndarray  # [frames, columns], flat
    in_arc_counts: np.ndarray  # each in-arc's expected number of uses; empty if they are not wanted


@helper
def split_weights(layout: Layout, arc_weights: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Each in-arc's weight as a mantissa and a power of two, in the precision of ``like``.

    A group has `LANES` mantissas and then its exponents. An in-arc with no edge has the exponent -inf.
    """
    in_arcs = layout.in_arcs
    weights = aligned_empty(2 * LANES * len(layout.group_sources), like)
    for group in range(len(layout.group_sources)):
        store(weights, 2 * group * LANES, 1.0)
        store(weights, (2 * group + 1) * LANES, -np.inf)
    for edge in range(len(in_arcs)):
        at = 2 * in_arcs[edge] - in_arcs[edge] % LANES
        score = arc_weights[edge] if edge < len(arc_weights) else 0.0
        if score == 0.0:
            weights[at + LANES] = 0.0
        elif score > -np.inf:
            exponent = np.floor(score / LN2)
            weights[at], weights[at + LANES] = math.exp(min(max(score - exponent * LN2, 0.0), 1.0)), exponent
    return weights


@inlined
def _sum_groups(
    alphas: Alphas,
    offset: int,
    sources: np.ndarray,
    weights: np.ndarray,
    first: int,
    count: int,
    shares: np.ndarray | None,
) -> tuple[Lanes, Lanes]:
    """The sum of ``weight * alpha[source]`` over ``count`` groups, as a mantissa that may exceed 2 and an exponent.

    The step's ``alpha`` starts at ``offset``. Each in-arc's part of the mantissa goes into ``shares``, if given.
    """
    mantissas, exponents = alphas.parts
    peak = filled(weights, -np.inf)
    total = filled(weights, 0.0)
    floor = lowest_power(peak)
    for group in range(first, first + count):
        power = load(exponents, offset + sources[np.uint64(group)]) + load(weights, (2 * group + 1) * LANES)
        peak = maximum(power, peak)
    for group in range(first, first + count):
        source = offset + sources[np.uint64(group)]
        # An in-arc that lies half the float range below the largest cannot count, so the floor changes nothing.
        gap = load(exponents, source) + load(weights, (2 * group + 1) * LANES) - peak
        weight = times_power_of_two(load(weights, 2 * group * LANES), maximum(gap, floor))
        total = multiply_add(weight, load(mantissas, source), total)
        if shares is not None:
            store(shares, group * LANES, where_above(gap, floor, weight * load(mantissas, source)))
    return total, peak


@inlined
def _incoming(
    alphas: Alphas,
    offset: int,
    sources: np.ndarray,
    weights: np.ndarray,
    first: int,
    count: int,
    shares: np.ndarray | None,
) -> tuple[Lanes, Lanes]:
    """`_sum_groups`. Naming the counts that transcripts have lets the compiler unroll its loops."""
    if count == 2:
        return _sum_groups(alphas, offset, sources, weights, first, 2, shares)
    if count == 3:
        return _sum_groups(alphas, offset, sources, weights, first, 3, shares)
    return _sum_groups(alphas, offset, sources, weights, first, count, shares)


@inlined
def prefetch_frame(frames: Frames, cache_lines: np.ndarray, frame: int) -> None:
    """Ask for the graph's classes of a coming frame to be brought into the cache."""
    if frame < frames.length:
        for line in range(len(cache_lines)):
            prefetch(frames.scores, frames.first + frame * frames.stride + cache_lines[line])


@inlined
def _load_emissions(
    frames: Frames, classes: np.ndarray, last_class: int, start: int, stop: int, emissions: np.ndarray
) -> float:
    """Fill ``emissions`` with mantissa and exponent pairs. Returns the highest score, or NaN if there is one."""
    scores = frames.scores
    width = 2 * len(classes) + LANES
    highest = filled(scores, 0.0)
    invalid = False
    # Each frame may lie in a page of its own. Asked for together, their addresses are translated in parallel.
    for frame in range(start + CHUNK, min(stop + CHUNK, frames.length)):
        prefetch(scores, frames.first + frame * frames.stride)
        prefetch(scores, frames.first + frame * frames.stride + last_class)
    for frame in range(start, min(stop, frames.length)):
        for column in range(0, len(classes), LANES):
            values = gather(scores, frames.first + frame * frames.stride, classes, column)
            store(emissions, (frame - start) * width + 2 * column, values)
    for frame in range(start, min(stop, frames.length)):
        for column in range(0, len(classes), LANES):
            values = load(emissions, (frame - start) * width + 2 * column)
            highest = maximum(values, highest)
            invalid |= any_above(values, np.inf)
            mantissa, exponent = split_exp(values)
            store_pairs(emissions, (frame - start) * width + 2 * column, mantissa, exponent)
    return np.nan if invalid else lane_maximum(highest)


@helper
def sweep_forward(utterance: Utterance, alphas: Alphas, start: int, stop: int, last_steps: np.ndarray) -> float:
    """The `Sweep` of the forward algorithm. It returns the highest score that it met, or 0 if that is higher.

    With scores ``y`` and edge weights ``w``, for a node ``n`` and a junction ``j``::

        alpha[t, n] = exp(y[t - 1, label(n)]) * sum over edges m -> n of w * alpha[t - 1, m]
        alpha[t, j] = sum over edges n -> j of alpha[t, n]
    """
    layout, weights, frames = utterance
    mantissas, exponents = alphas.parts
    group_splits = layout.group_splits
    sources = layout.group_sources
    first_steps = layout.first_steps
    node_columns = layout.node_columns
    block_columns = layout.block_columns
    nodes = len(node_columns)
    width = 2 * layout.no_label + LANES
    emissions = aligned_zeros(CHUNK * width + PERMUTED, weights)
    for frame in range(CHUNK):
        emissions[frame * width + 2 * layout.no_label] = 1.0
    last_class = wide(layout.cache_lines[-1]) if layout.no_label else 0
    highest = 0.0
    for chunk in range(start, stop, CHUNK):
        chunk_highest = _load_emissions(frames, layout.classes, last_class, chunk, min(chunk + CHUNK, stop), emissions)
        if not chunk_highest < np.inf:
            return np.nan
        highest = max(highest, chunk_highest)
        for step in range(chunk + 1, min(chunk + CHUNK, stop) + 1):
            previous = ((step - 1 - alphas.origin) & alphas.ring) * nodes
            current = ((step - alphas.origin) & alphas.ring) * nodes
            emitted = (step - 1 - chunk) * width
            prefetch_frame(frames, layout.cache_lines, step - 1 + CHUNK)
            for block in range(1, nodes // LANES - 1):
                at = block * LANES
                index = np.uint64(block)
                if step > last_steps[index]:
                    continue
                if step < first_steps[index]:
                    store(exponents, current + at, -np.inf)
                    continue
                offset = current if block > layout.final_block else previous
                first, end = wide(group_splits[index]), wide(group_splits[np.uint64(block + 1)])
                total, peak = _incoming(alphas, offset, sources, weights, first, end - first, None)
                column = block_columns[index]
                if column == MIXED:
                    factor, power = gather_pairs(emissions, emitted, layout.no_label, node_columns, at)
                else:
                    factor = filled(emissions, emissions[np.uint64(emitted + 2 * column)])
                    power = filled(emissions, emissions[np.uint64(emitted + 2 * column + 1)])
                mantissa, carry = split_exponent(total * factor)
                store(mantissas, current + at, mantissa)
                store(exponents, current + at, peak + power + carry)
    return highest


@helper
def sweep_backward(
    utterance: Utterance, alphas: Alphas, start: int, stop: int, last_steps: np.ndarray, posteriors: Posteriors
) -> None:
    """Carry the nodes' posteriors from step ``stop`` back to step ``start``, and write those of the frames between.

    Each node hands its posterior to its in-arcs in proportion to what they contributed to its ``alpha``::

        flow[t, m -> n] = gamma[t, n] * w * alpha[t - 1, m] / (the sum of w * alpha[t - 1, m] over the edges into n)
        gamma[t - 1, m] = sum over edges m -> n of flow[t, m -> n]
        posterior[t - 1, k] = sum over nodes n with label k of gamma[t, n]

    A junction does the same within its step. An in-arc's expected count is the sum of its flows.
    """
    layout = utterance.layout
    weights = utterance.weights
    gamma, frame_posteriors, in_arc_counts = posteriors
    group_splits = layout.group_splits
    sources = layout.group_sources
    node_columns = layout.node_columns
    block_columns = layout.block_columns
    nodes = len(node_columns)
    columns = layout.no_label
    one = filled(weights, 1.0)
    negligible = times_power_of_two(one, lowest_power(one))
    by_column = aligned_zeros(columns + LANES, weights)
    flows = aligned_empty(len(sources) * LANES, weights)
    # A load that partly overlaps a recent store stalls, so unaligned flows wait in a linked list for each alignment.
    first_waiting = full(LANES, -1)
    next_waiting = np.empty(len(sources), np.int32)
    correction = 1.0
    for step in range(stop, start, -1):
        current = (step & 1) * nodes
        mass = filled(weights, 0.0)
        commonest_mass = filled(weights, 0.0)
        waiting_alignments = 0  # a bit for each
        for block in range(nodes // LANES - 2, 0, -1):
            at = block * LANES
            index = np.uint64(block)
            if step > last_steps[index]:
                continue
            posterior = load(gamma, current + at)
            if not any_above(posterior, 0.0):
                continue
            occupied = lanes_above(posterior, negligible)
            if not occupied:
                store(gamma, current + at, 0.0)
                continue
            source_step = step
            if block <= layout.final_block:
                source_step -= 1
                mass = mass + posterior
                if block_columns[index] == MIXED:
                    add_lanes(gamma, current + at, occupied, 1.0, node_columns, at, by_column, 0)
                else:
                    commonest_mass = commonest_mass + posterior
                posterior = posterior * correction
            store(gamma, current + at, 0.0)
            alpha_offset = (source_step - alphas.origin) * nodes
            gamma_offset = (source_step & 1) * nodes
            first, end = wide(group_splits[index]), wide(group_splits[np.uint64(block + 1)])
            total, _ = _incoming(alphas, alpha_offset, sources, weights, first, end - first, flows)
            ratio = where_above(posterior, negligible, posterior * (one / total))  # so the division waits for no flow
            for group in range(first, end):
                source = sources[np.uint64(group)]
                flow = load(flows, group * LANES) * ratio
                alignment = np.uint64(source & (LANES - 1))
                if alignment == 0 or block > layout.final_block:
                    store(gamma, gamma_offset + source, load(gamma, gamma_offset + source) + flow)
                else:
                    store(flows, group * LANES, flow)
                    next_waiting[np.uint64(group)] = first_waiting[alignment]
                    first_waiting[alignment] = group
                    waiting_alignments |= 1 << wide(alignment)
                if len(in_arc_counts):
                    store(in_arc_counts, group * LANES, load(in_arc_counts, group * LANES) + flow)
        while waiting_alignments:
            alignment = np.uint64(trailing_zeros(waiting_alignments))
            waiting_alignments &= waiting_alignments - 1
            group = wide(first_waiting[alignment])
            first_waiting[alignment] = -1
            while group >= 0:
                at = nodes - current + sources[np.uint64(group)]
                store(gamma, at, load(gamma, at) + load(flows, group * LANES))
                group = wide(next_waiting[np.uint64(group)])
        # Every step's posteriors sum to 1; holding them to that keeps rounding from building up.
        correction = 1.0 / lane_sum(mass)
        if (step - 1) * columns < len(frame_posteriors):
            by_column[node_columns[LANES]] += lane_sum(commonest_mass)
            for column in range(0, columns, LANES):
                store(frame_posteriors, (step - 1) * columns + column, load(by_column, column) * correction)
                store(by_column, column, 0.0)
