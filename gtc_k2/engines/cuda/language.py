"""What the kernels share: how they are declared, how they read a plan, and their sums in log space."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch
import triton
import triton.language as tl

from gtc_k2.engines.cuda import tables
from gtc_k2.engines.job import rounding_per_step

# Triton reads no other kind of global, and it keys its cache on these.
INF = tl.constexpr(float("inf"))
ROUNDING_32 = tl.constexpr(rounding_per_step(torch.float32))
ROUNDING_64 = tl.constexpr(rounding_per_step(torch.float64))
WIDTH = tl.constexpr(tables.WIDTH)
HEADER = tl.constexpr(tables.HEADER)
LENGTH = tl.constexpr(tables.LENGTH)
FACTOR = tl.constexpr(tables.FACTOR)
NODES = tl.constexpr(tables.NODES)
FIRST_NODE = tl.constexpr(tables.FIRST_NODE)
ROUNDS = tl.constexpr(tables.ROUNDS)
FINAL_NODE = tl.constexpr(tables.FINAL_NODE)
TABLE = tl.constexpr(tables.TABLE)
CLASSES = tl.constexpr(tables.CLASSES)
COLUMNS = tl.constexpr(tables.COLUMNS)
POSTERIORS = tl.constexpr(tables.POSTERIORS)
FIRST_ARC = tl.constexpr(tables.FIRST_ARC)
END_ARC = tl.constexpr(tables.END_ARC)
SOURCES = tl.constexpr(tables.SOURCES)
LABELS = tl.constexpr(tables.LABELS)
FOLLOWING = tl.constexpr(tables.FOLLOWING)
PARTNERS = tl.constexpr(tables.PARTNERS)
NODE_COLUMNS = tl.constexpr(tables.NODE_COLUMNS)
ARCS = tl.constexpr(tables.ARCS)

FRAMES = tl.constexpr(8)  # for each program of the kernels that take frames in parallel

# Triton evaluates annotations, and takes only its own types.
Tensor: TypeAlias = tl.tensor
MaybeTensor: TypeAlias = tl.tensor  # or None, which compiles the code for it away
Tuple: TypeAlias = tl.tuple


class Graph(NamedTuple):
    """One item's graph, as `tables` arranges it."""

    table: Tensor
    nodes: Tensor  # their number, which is also the stride between the table's planes


class Frames(NamedTuple):
    """One item's scores."""

    scores: Tensor
    frame_stride: Tensor
    class_stride: Tensor
    length: Tensor


def kernel(function: Callable[..., None]) -> Any:
    """``triton.jit`` that does not compile again when a size, a stride or an address changes.

    Triton always compiles again for the members of a tuple, so a kernel's own arguments are flat and are passed by
    name. The functions that it calls take named tuples.
    """
    parameters = inspect.signature(function).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@triton.jit
def words(plan: Tensor, header: Tensor, FIELD: tl.constexpr) -> Tensor:
    """The int32 array whose offset in the plan is in a field of the header."""
    return plan.to(tl.pointer_type(tl.int32)) + tl.load(header + FIELD)


@triton.jit
def factor_of(header: Tensor) -> Tensor:
    """The item's entry in `Job.factors`."""
    return tl.load(header + FACTOR).to(tl.float64, bitcast=True)


@triton.jit
def program_frames(count: Tensor) -> Tuple:
    """This program's item and the first of its `FRAMES`, where each item has ``count``."""
    program = tl.program_id(0).to(tl.int64)
    tiles = (count + FRAMES - 1) // FRAMES
    return program // tiles, program % tiles * FRAMES


@triton.jit
def flat(tile: Tensor) -> Tensor:
    """A tile as one axis, for scattered loads and stores.

    Given a tile of them, Triton before 3.7 spreads threads along its first axis, which splits their memory accesses
    and moves the tile through shared memory at each use.
    """
    return tl.reshape(tile, [tile.numel])


@triton.jit
def load_scattered(addresses: Tensor, present: Tensor, other: tl.constexpr) -> Tensor:
    """``tl.load`` for a tile of unrelated addresses; see `flat`."""
    return tl.reshape(tl.load(flat(addresses), flat(tl.broadcast_to(present, addresses.shape)), other), addresses.shape)


@triton.jit
def read_in_arcs(graph: Graph, direction: Tensor, node: Tensor, present: Tensor, weights: MaybeTensor) -> Tuple:
    """The sources of these nodes' in-arcs as ``[WIDTH, len(node)]``, and with ``weights`` their arcs and weights."""
    table, nodes = graph
    in_arcs = table + (tl.arange(0, WIDTH) + direction * WIDTH)[:, None] * nodes + node[None, :]
    sources = tl.load(in_arcs + SOURCES * nodes, present[None, :], 0)
    if weights is None:
        arcs, arc_weights = 0, 0.0
    else:
        arcs = tl.load(in_arcs + ARCS * nodes, present[None, :], 0)
        arc_weights = load_scattered(weights + arcs, sources > 0, 0)
    return sources, arcs, arc_weights


@triton.jit
def exp(power: Tensor) -> Tensor:
    """``tl.exp`` without the three instructions that it spends on results below 1e-38."""
    return tl.exp2(power * 1.4426950408889634)


@triton.jit
def finite_or_zero(peak: Tensor) -> Tensor:
    """What to subtract from terms whose largest is ``peak``, since -inf less -inf is NaN."""
    return tl.where(peak == -INF, 0.0, peak)


@triton.jit
def add_terms(peak: Tensor, total: Tensor, terms: Tensor) -> Tuple:
    """Add ``exp(terms)``, summed over axis 1, to running sums that stand for ``total * exp(peak)``."""
    higher = tl.maximum(peak, tl.max(terms, 1))
    shift = finite_or_zero(higher)
    added = tl.sum(exp((terms - shift[:, None, :]).to(total.dtype)), 1)
    return higher, total * exp((peak - shift).to(total.dtype)) + added


@triton.jit
def join_sums(peak: Tensor, total: Tensor) -> Tuple:
    """The running sums of `add_terms`, summed over axis 1. The first result is never -inf."""
    shift = finite_or_zero(tl.max(peak, 1))
    return shift, tl.sum(total * exp((peak - shift[:, None]).to(total.dtype)), 1)
