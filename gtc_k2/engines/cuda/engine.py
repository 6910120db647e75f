"""Launches the CUDA kernels and ties them into autograd."""

from typing import Any

import numpy as np
import torch

from gtc_k2.engines.autograd import is_plain_backward, special_backward
from gtc_k2.engines.cuda.gradient import write_arc_gradient, write_gradient
from gtc_k2.engines.cuda.language import FRAMES
from gtc_k2.engines.cuda.plan import upload
from gtc_k2.engines.cuda.posteriors import add_posteriors
from gtc_k2.engines.cuda.softmax import write_normalisers
from gtc_k2.engines.cuda.trace import trace_back
from gtc_k2.engines.cuda.windows import Sweeps, real_type
from gtc_k2.engines.job import Job
from gtc_k2.graphs.ragged import RaggedArcs

_TYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64


def losses(scores: torch.Tensor, job: Job) -> torch.Tensor:
    """An `Engine`. It works on the current stream of the scores' device, and never waits for it."""
    recording = torch.is_grad_enabled()
    to_arcs = recording and job.graphs.scores.requires_grad
    backward = to_arcs or (recording and scores.requires_grad)
    values = scores if scores.dtype in _TYPES else scores.float()
    return _Losses.apply(values, job.graphs.scores if to_arcs else None, job, backward)


def best_paths(scores: torch.Tensor, graphs: RaggedArcs, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A `PathFinder`."""
    with torch.cuda.device_of(scores):
        plan = upload(graphs, lengths, np.ones(len(lengths)), scores, True)
        sweeps = Sweeps(plan, scores, scores.stride(), 1)
        paths = scores.new_zeros((plan.batch, plan.steps), dtype=torch.int32)
        edge_rows = paths.new_empty(sweeps.windows * plan.batch)
        inputs = plan.buffer, plan.weights, scores, *scores.stride(), plan.steps, plan.rows
        for window in sweeps:
            outputs = sweeps.totals, paths, edge_rows
            trace_back[(plan.batch,)](*inputs, window, sweeps.span, sweeps.trellis, *outputs, num_warps=1)
    return sweeps.totals.cpu().numpy(), paths.cpu().numpy()[np.arange(plan.steps) < lengths[:, None]]


def _by_frames(batch: int, frames: int) -> tuple[int]:
    """The grid that `own_frames` reads. Only a grid's first axis may exceed 65,535."""
    return (batch * -(-frames // FRAMES.value),)


def _batch_first(sizes: Any, time_major: bool) -> tuple[int, int, int]:
    return sizes[time_major], sizes[not time_major], sizes[2]


class _Losses(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: torch.Tensor, arc_scores: torch.Tensor | None, job: Job, backward: bool
    ) -> torch.Tensor:
        strides, real = _batch_first(scores.stride(), job.time_major), real_type(scores.dtype)
        with torch.cuda.device_of(scores):
            plan = upload(job.graphs, job.lengths, job.factors, scores, arc_scores is not None)
            normalisers = None
            if job.from_logits:
                normalisers = scores.new_empty(plan.batch * plan.steps, dtype=torch.float64)
                write_normalisers[_by_frames(plan.batch, plan.steps)](
                    plan.buffer, scores, *strides, scores.shape[2], normalisers, plan.steps, real
                )
            sweeps = Sweeps(plan, scores, strides, 2 if backward else 0, normalisers, job.zero_infinity)
            if not backward:
                sweeps.launch(0, 0)
                return sweeps.losses.sum() if job.summed else sweeps.losses
            posteriors, shift = plan.buffer.new_zeros(plan.posteriors), plan.steps.bit_length()
            arc_counts = None if arc_scores is None else plan.buffer.new_zeros(len(arc_scores))
            for window in sweeps:
                add_posteriors[_by_frames(plan.batch, sweeps.span)](
                    plan.buffer,
                    plan.weights,
                    plan.rows,
                    window,
                    sweeps.span,
                    sweeps.trellis,
                    posteriors,
                    arc_counts,
                    shift,
                    real,
                )
            # Saved tensors are freed by the backward pass, while attributes live as long as the loss does.
            logits = scores if job.from_logits else None
            ctx.save_for_backward(plan.buffer, sweeps.totals, posteriors, logits, normalisers, arc_counts)
            ctx.layout = scores.shape, scores.dtype, scores.stride(0) < scores.stride(1), job.time_major
            ctx.graph_sizes = None if arc_scores is None else job.graphs.arc_counts()
            ctx.steps, ctx.shift, ctx.arc_device = plan.steps, shift, job.graphs.scores.device
            return sweeps.losses.sum() if job.summed else sweeps.losses

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        if not is_plain_backward(upstream):
            return special_backward(_Losses.backward, ctx, upstream, ctx.layout[3], ctx.graph_sizes)
        buffer, totals, posteriors, logits, normalisers, arc_counts = ctx.saved_tensors
        shape, dtype, swapped, time_major = ctx.layout
        scales = buffer, totals, upstream, upstream.stride(0) if upstream.ndim else 0
        gradient = arc_gradient = None
        with torch.cuda.device_of(buffer):
            if ctx.needs_input_grad[0]:
                # The gradient takes the scores' order in memory, or autograd would copy it into that.
                strides = (shape[2], shape[0] * shape[2], 1) if swapped else (shape[1] * shape[2], shape[2], 1)
                gradient = buffer.new_empty_strided(shape, strides, dtype=dtype)
                batch, frames, classes = _batch_first(shape, time_major)
                source = logits, *((0, 0, 0) if logits is None else _batch_first(logits.stride(), time_major))
                target = gradient, *_batch_first(strides, time_major)[:2], frames, classes
                write_gradient[_by_frames(batch, frames)](
                    *scales, posteriors, *source, normalisers, ctx.steps, *target, real_type(dtype)
                )
            if arc_counts is not None:
                arc_gradient = totals.new_empty(len(arc_counts))
                write_arc_gradient[(len(totals),)](*scales, arc_counts, ctx.shift, arc_gradient)
                arc_gradient = arc_gradient.to(ctx.arc_device)
        return gradient, arc_gradient, None, None
