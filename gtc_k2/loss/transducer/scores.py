"""Gathers the joiner's output into the ``[batch, steps, columns]`` scores of topology.py, differentiably.

The only tensor of the joiner's size that either pass makes is the gradient. On the CPU, kernels do the work. Torch's
operations do it a few frames at a time on other devices, in half precision, and for the other engines.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gtc_k2.engines.autograd import Gradients
from gtc_k2.engines.cpu.batch import flat_scores
from gtc_k2.engines.inputs import to_device_of
from gtc_k2.engines.job import result_type
from gtc_k2.loss.transducer.kernels import Reads, Rows, write_row_gradients, write_scores
from gtc_k2.loss.transducer.topology import FREE, Columns
from gtc_k2.native.threads import share_tasks

_ELEMENTS_PER_THREAD = 10_000
_CHUNK_ELEMENTS = {"cpu": 2**20}  # what fits the cache; other devices take enough to hide the cost of a launch
_DEVICE_CHUNK_ELEMENTS = 2**24


@dataclass
class Gathering:
    """How `column_scores` reads the joiner's output."""

    columns: Columns
    lengths: np.ndarray
    engine: str
    ranges: torch.Tensor | None = None  # checked; each row's state
    from_logits: bool = False
    clamp: float = 0.0  # if positive, the limit on each element of an utterance's own gradient

    def steps(self) -> np.ndarray:
        """The length of each item's paths."""
        return self.lengths + self.columns.extra_steps


def column_scores(values: torch.Tensor, gathering: Gathering, offsets: torch.Tensor | None = None) -> torch.Tensor:
    """The scores for ``[batch, frames, rows, classes]`` values.

    With ``offsets`` of ``[batch, frames, states]``, a frame has one row, which each state reads less its offset.
    """
    return _ColumnScores.apply(values, offsets, gathering)


class _ColumnScores(torch.autograd.Function):
    """`column_scores`."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, offsets: torch.Tensor | None, gathering: Gathering) -> torch.Tensor:
        ctx.gathering = gathering
        ctx.rows = (values if offsets is None else offsets).shape[2]
        ctx.has_offsets = offsets is not None
        shape = len(values), int(gathering.steps().max(initial=1)), gathering.columns.classes.shape[1]
        is_native = values.is_cpu and values.dtype == result_type(values.dtype) and values.stride(3) == 1
        normalisers = None
        if is_native and values.numel() and gathering.engine in ("auto", "fused"):
            normalisers = torch.from_numpy(np.empty(values.shape[:3].numel() * gathering.from_logits))
            rows, reads = _kernel_inputs(values, ctx.rows, gathering, normalisers)
            array = np.full(shape, -np.inf, rows.values.dtype)
            flat_offsets = np.empty(0, array.dtype) if offsets is None else offsets.numpy(force=True).ravel()
            share_tasks(write_scores, _threads(values, array.size), tuple(rows), tuple(reads), flat_offsets, array)
            scores = torch.from_numpy(array)
        else:
            scores = _scores_in_torch(values, offsets, ctx.rows, gathering, shape)
        scores[:, :, FREE] = 0.0
        ctx.save_for_backward(values, normalisers)
        return scores

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        values, normalisers = ctx.saved_tensors
        gathering = ctx.gathering
        if normalisers is not None and torch._C._has_storage(upstream):  # jacobian(vectorize=True) gives it none
            rows, reads = _kernel_inputs(values, ctx.rows, gathering, normalisers)
            # NumPy asks for huge pages, which makes a large gradient several times faster to fill than torch's.
            dense = np.empty(values.shape, rows.values.dtype)
            by_row = np.empty((*values.shape[:2], ctx.rows * ctx.has_offsets), dense.dtype)
            arrays = np.ascontiguousarray(upstream.numpy(force=True)), dense.ravel(), by_row.ravel()
            share_tasks(write_row_gradients, _threads(values, upstream.numel()), tuple(rows), tuple(reads), *arrays)
            gradient, offset_gradient = torch.from_numpy(dense), torch.from_numpy(by_row)
        else:
            gradient, offset_gradient = _gradients_in_torch(values, ctx.rows, ctx.has_offsets, gathering, upstream)
        if gathering.clamp > 0:
            # A step's posteriors sum to 1, so the first step's gradients sum to the factor on the item's own gradient.
            limits = (gathering.clamp * upstream[:, 0].sum(1).abs()).to(gradient.dtype)[:, None, None, None]
            gradient.clamp_(-limits, limits)
        return gradient, offset_gradient if ctx.has_offsets else None, None


def _threads(values: torch.Tensor, cells: int) -> int:
    return (values.numel() + cells) // _ELEMENTS_PER_THREAD


def _kernel_inputs(
    values: torch.Tensor, rows: int, gathering: Gathering, normalisers: torch.Tensor
) -> tuple[Rows, Reads]:
    _, frames, stored_rows, classes = values.shape
    flat = flat_scores(values, False)
    stride = values.stride(2) if stored_rows == rows else 0
    ranges = np.empty(0, np.int64) if gathering.ranges is None else gathering.ranges.numpy().ravel()
    columns = gathering.columns
    return (
        Rows(flat.values, flat.item_stride, flat.frame_stride, stride, classes, frames, rows),
        Reads(columns.splits, columns.skews, columns.classes, gathering.lengths, ranges, normalisers.numpy()),
    )


def _chunks(
    values: torch.Tensor, rows: int, gathering: Gathering
) -> Iterator[tuple[slice, torch.Tensor, torch.Tensor]]:
    """Runs of frames, with the class and the flat cell of each row's columns as ``[batch, frames, rows, widest]``.

    Padding has cell 0, which is in the free column.
    """
    batch, frames, stored_rows, class_count = values.shape
    splits, skews, column_classes = gathering.columns[:3]
    width = column_classes.shape[1]
    by_state = splits[:, :-1, None] + np.arange(np.diff(splits).max(initial=1))
    by_state *= by_state < splits[:, 1:, None]
    classes = to_device_of(values, column_classes[np.arange(batch)[:, None, None], by_state])
    first_cells = to_device_of(values, (skews[:, :, None] * width + by_state) * (by_state != FREE))
    lengths = to_device_of(values, gathering.lengths)[:, None, None, None]
    items = torch.arange(batch, device=values.device)[:, None, None]
    frame_elements = batch * max(stored_rows * class_count, 4 * rows * by_state.shape[2])
    run = max(_CHUNK_ELEMENTS.get(values.device.type, _DEVICE_CHUNK_ELEMENTS) // max(frame_elements, 1), 1)
    for first in range(0, frames * bool(batch), run):
        chunk = slice(first, min(first + run, frames))
        times = torch.arange(chunk.start, chunk.stop, device=values.device)[:, None, None]
        if gathering.ranges is None:
            cells, chunk_classes = first_cells[:, None], classes[:, None].expand(-1, len(times), -1, -1)
        else:
            states = gathering.ranges[:, chunk]
            cells, chunk_classes = first_cells[items, states], classes[items, states]
        yield chunk, chunk_classes, (cells + times * width) * ((cells != FREE) & (times < lengths))


def _scores_in_torch(
    values: torch.Tensor, offsets: torch.Tensor | None, rows: int, gathering: Gathering, shape: tuple[int, int, int]
) -> torch.Tensor:
    """What `write_scores` computes."""
    scores = values.new_full(shape, -math.inf, dtype=result_type(values.dtype))
    for chunk, classes, cells in _chunks(values, rows, gathering):
        part = values[:, chunk].to(scores.dtype)
        read = (part.log_softmax(3) if gathering.from_logits else part).expand(-1, -1, rows, -1).gather(3, classes)
        if offsets is not None:
            read -= offsets[:, chunk, :, None]
        scores.flatten(1).scatter_(1, cells.flatten(1), read.flatten(1))
    return scores


def _gradients_in_torch(
    values: torch.Tensor, rows: int, has_offsets: bool, gathering: Gathering, upstream: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """What `write_row_gradients` computes."""
    gradient = upstream.new_empty(values.shape, dtype=values.dtype)
    offset_gradient = upstream.new_empty((*values.shape[:2], rows * has_offsets))
    by_cell = upstream.reshape(len(values), upstream.shape[1] * upstream.shape[2])
    for chunk, classes, cells in _chunks(values, rows, gathering):
        run = chunk.start, chunk.stop - chunk.start
        part = values[:, chunk]
        terms = by_cell.gather(1, cells.flatten(1)).view(cells.shape).masked_fill(cells == FREE, 0.0)
        totals = -terms.sum(3, keepdim=True)
        if gathering.from_logits:
            dense = (part.to(upstream.dtype).softmax(3) * totals).masked_fill_(totals == 0, 0.0)  # padding may be NaN
        else:
            dense = upstream.new_zeros(part.shape)
        by_stored_row = *part.shape[:3], -1
        dense.scatter_add_(3, classes.reshape(by_stored_row), terms.view(by_stored_row))
        gradient.narrow(1, *run).copy_(dense)
        if has_offsets:
            offset_gradient.narrow(1, *run).copy_(totals.squeeze(3))
    return gradient, offset_gradient
