"""Launches the sweeps of a batch, in memory that grows with the root of its length."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton.language as tl

from gtc_k2.engines.cuda import support
from gtc_k2.engines.cuda.logs import PAIRS_TILE, write_pairs
from gtc_k2.engines.cuda.plan import DevicePlan
from gtc_k2.engines.cuda.sweeps import sweep
from gtc_k2.engines.job import result_type

# The nodes that a program can hold, and its warps. A thread with few nodes finishes a step soonest.
BLOCKS = {128: 4, 256: 8, 512: 16, 1024: 16, 2048: 16}
TILE = 1024  # for more nodes than that
TILE_WARPS = 16
MAX_WHOLE = 2**27  # a trellis of up to this many values is kept whole


class Strides(NamedTuple):
    """How to read scores as ``[batch, frames, classes]``. The fields are named as the kernels' arguments are."""

    item_stride: int
    frame_stride: int
    class_stride: int


def real_type(dtype: torch.dtype) -> tl.dtype:
    """The type in which the kernels take ``exp`` and ``log``, for scores of type ``dtype``."""
    return tl.float64 if dtype == torch.float64 else tl.float32


def block_for(nodes: int) -> int | None:
    """The smallest block that holds so many nodes, if any does."""
    return next((size for size in BLOCKS if nodes <= size), None)


def variant_nodes(plan: DevicePlan) -> int:
    """`Variant.nodes` for a batch."""
    return block_for(plan.most_nodes) or 3 * TILE


def _as_pairs(weights: torch.Tensor) -> torch.Tensor:
    pairs = torch.empty_like(weights, dtype=torch.int64)
    write_pairs[(-(-len(weights) // PAIRS_TILE.value),)](values=weights, count=len(weights), pairs=pairs)
    return pairs


class Sweeps:
    """The buffers and the launches for sweeping one batch.

    ``directions`` is how many the trellis keeps: 2 for posteriors, 1 for best paths, and 0 for totals alone.
    """

    def __init__(
        self,
        plan: DevicePlan,
        scores: torch.Tensor,
        strides: Strides,
        directions: int,
        normalisers: torch.Tensor | None = None,
        zero_infinity: bool = False,
    ) -> None:
        fitting = MAX_WHOLE // (directions * plan.nodes) if directions * plan.nodes else plan.steps
        self.span = min(plan.steps, max(fitting, math.isqrt(plan.steps)))
        self.windows = -(-plan.steps // self.span)
        # Best paths stay in float64, in which their ties fall as on the CPU.
        in_pairs = directions != 1 and scores.dtype != torch.float64 and not support.has_fast_float64(scores.device)
        log_type = torch.int64 if in_pairs else torch.float64
        self.weights = _as_pairs(plan.weights) if in_pairs and plan.weights is not None else plan.weights
        self.trellis = scores.new_empty(directions * self.span * plan.nodes, dtype=log_type)
        self.checkpoints = self.trellis.new_empty((self.windows + 1) * 2 * plan.nodes)
        self.totals = scores.new_empty(plan.batch, dtype=torch.float64)
        self.losses = scores.new_empty(plan.batch, dtype=result_type(scores.dtype))
        self._directions = directions
        holding = block_for(plan.most_nodes)
        block = holding or TILE
        self._arguments = {
            "plan": plan.buffer,
            "weights": self.weights,
            "scores": scores,
            **strides._asdict(),
            "normalisers": normalisers,
            "steps": plan.steps,
            "all_nodes": plan.nodes,
            "span": self.span,
            "checkpoints": self.checkpoints,
            "trellis": self.trellis,
            "scratch": None if holding else self.trellis.new_empty(4 * plan.nodes),
            "totals": self.totals,
            "losses": self.losses,
            "zero_infinity": 1 if zero_infinity else 0,
            "BLOCK": block,
            "REAL": real_type(scores.dtype),
            "BEST": directions == 1,
            "num_warps": BLOCKS[holding] if holding else TILE_WARPS,
            # Left to itself, the assembler spills from the large blocks to fit two on a multiprocessor.
            "maxnreg": 128 if block > 512 else None,
        }

    def __iter__(self) -> Iterator[int]:
        """Fill the trellis with each window, from the last to the first. An item's results come with its last."""
        for window in range(self.windows - 1):
            self.launch(window, 0)
        for window in reversed(range(self.windows)):
            self.launch(window, self._directions)
            yield window

    def launch(self, window: int, directions: int) -> None:
        """Sweep one window, keeping this many directions of it."""
        sweep[len(self.totals), max(directions, 1)](window=window, keeps=directions, **self._arguments)
