"""What the kernels share: how they are declared, how they read a plan, and their sums in log space."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl

from gtc_k2.engines.cuda import tables
from gtc_k2.engines.job import rounding_per_step

# Triton reads no other kind of global, and it keys its cache on these.
INF = tl.constexpr(float("inf"))
ROUNDING_32 = tl.constexpr(rounding_per_step(torch.float32))
ROUNDING_64 = tl.constexpr(rounding_per_step(torch.float64))
WIDTH, HEADER = tl.constexpr(tables.WIDTH), tl.constexpr(tables.HEADER)
LENGTH, FACTOR, ROWS = map(tl.constexpr, (tables.LENGTH, tables.FACTOR, tables.ROWS))
FIRST_ROW, ROUNDS, FINAL_ROW = map(tl.constexpr, (tables.FIRST_ROW, tables.ROUNDS, tables.FINAL_ROW))
TABLE, CLASSES, COLUMNS = map(tl.constexpr, (tables.TABLE, tables.CLASSES, tables.COLUMNS))
POSTERIORS, FIRST_ARC, END_ARC = map(tl.constexpr, (tables.POSTERIORS, tables.FIRST_ARC, tables.END_ARC))
SOURCES, LABELS, FOLLOWING = map(tl.constexpr, (tables.SOURCES, tables.LABELS, tables.FOLLOWING))
PARTNERS, ROW_COLUMNS, ARCS = map(tl.constexpr, (tables.PARTNERS, tables.ROW_COLUMNS, tables.ARCS))

FRAMES = tl.constexpr(8)  # for each program of the kernels that take frames in parallel

# Triton evaluates annotations, and takes only its own types.
Tensor: TypeAlias = tl.tensor
MaybeTensor: TypeAlias = tl.tensor  # or None, which compiles the code for it away
Tuple: TypeAlias = tl.tuple


def kernel(function: Callable[..., None]) -> Any:
    """``triton.jit`` that does not compile again when a size, a stride or an address changes."""
    names = [name for name, own in inspect.signature(function).parameters.items() if own.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=names, do_not_specialize_on_alignment=names)


@triton.jit
def words(plan: Tensor, header: Tensor, FIELD: tl.constexpr) -> Tensor:
    """The int32 array whose place is in a field of the header."""
    return plan.to(tl.pointer_type(tl.int32)) + tl.load(header + FIELD)


@triton.jit
def factor_of(header: Tensor) -> Tensor:
    return tl.load(header + FACTOR).to(tl.float64, bitcast=True)


@triton.jit
def own_frames(count: Tensor) -> Tuple:
    """This program's item and the first of its `FRAMES`, where each item has ``count``."""
    program, tiles = tl.program_id(0).to(tl.int64), (count + FRAMES - 1) // FRAMES
    return program // tiles, program % tiles * FRAMES


@triton.jit
def flat(tile: Tensor) -> Tensor:
    """For scattered loads and stores. Given a tile of them, Triton before 3.7 spreads threads along its first
    axis, which splits their memory accesses and moves the tile through shared memory at each use."""
    return tl.reshape(tile, [tile.numel])


@triton.jit
def load_scattered(places: Tensor, present: Tensor, other: tl.constexpr) -> Tensor:
    return tl.reshape(tl.load(flat(places), flat(tl.broadcast_to(present, places.shape)), other), places.shape)


@triton.jit
def read_cells(
    table: Tensor, rows: Tensor, direction: Tensor, row: Tensor, present: Tensor, weights: MaybeTensor
) -> Tuple:
    """``[WIDTH, len(row)]``: the rows that these rows' cells read, and their arcs and weights if there are any."""
    cells = table + (tl.arange(0, WIDTH) + direction * WIDTH)[:, None] * rows + row[None, :]
    sources = tl.load(cells + SOURCES * rows, present[None, :], 0)
    if weights is None:
        arcs, arc_weights = 0, 0.0
    else:
        arcs = tl.load(cells + ARCS * rows, present[None, :], 0)
        arc_weights = load_scattered(weights + arcs, sources > 0, 0.0)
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
