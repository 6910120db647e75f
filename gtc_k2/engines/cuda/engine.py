"""Launches the CUDA kernels and ties them into autograd."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gtc_k2.engines.autograd import Gradients, is_plain_backward, special_backward
from gtc_k2.engines.cuda.gradient import write_arc_gradient, write_gradient
from gtc_k2.engines.cuda.language import FRAMES
from gtc_k2.engines.cuda.plan import DevicePlan, upload
from gtc_k2.engines.cuda.posteriors import add_posteriors
from gtc_k2.engines.cuda.softmax import write_normalisers
from gtc_k2.engines.cuda.support import Variant
from gtc_k2.engines.cuda.trace import trace_back
from gtc_k2.engines.cuda.windows import Strides, Sweeps, real_type, variant_nodes
from gtc_k2.engines.job import Job
from gtc_k2.graphs.core.ragged import RaggedArcs

_TYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64

Check = Callable[[Variant], None]


def losses(scores: torch.Tensor, job: Job, check: Check | None = None) -> torch.Tensor:
    """The CUDA `Engine`. It works on the current stream of the scores' device, and never waits for it.

    ``check`` is called before any launch, and stops the call by raising.
    """
    recording = torch.is_grad_enabled()
    learns_arcs = recording and job.graphs.scores.requires_grad
    backward = learns_arcs or (recording and scores.requires_grad)
    values = scores if scores.dtype in _TYPES else scores.float()
    with torch.cuda.device_of(scores):
        plan = upload(job.graphs, job.lengths, job.factors, values, learns_arcs)
        if check is not None:
            weighted = plan.weights is not None
            check(Variant(scores.device, values.dtype, variant_nodes(plan), weighted, learns_arcs, job.from_logits))
        return _Losses.apply(values, job.graphs.scores if learns_arcs else None, job, plan, backward)


def best_paths(
    scores: torch.Tensor, graphs: RaggedArcs, lengths: np.ndarray, check: Check | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The CUDA `PathFinder`. See `losses` for ``check``."""
    strides = Strides(*scores.stride())
    with torch.cuda.device_of(scores):
        plan = upload(graphs, lengths, np.ones(len(lengths)), scores, True)
        if check is not None:
            check(Variant(scores.device, scores.dtype, variant_nodes(plan), best_paths=True))
        sweeps = Sweeps(plan, scores, strides, 1)
        paths = scores.new_zeros((plan.batch, plan.steps), dtype=torch.int32)
        entry_nodes = paths.new_empty(sweeps.windows * plan.batch)
        for window in sweeps:
            trace_back[(plan.batch,)](
                plan=plan.buffer,
                weights=plan.weights,
                scores=scores,
                **strides._asdict(),
                steps=plan.steps,
                all_nodes=plan.nodes,
                window=window,
                span=sweeps.span,
                trellis=sweeps.trellis,
                totals=sweeps.totals,
                paths=paths,
                entry_nodes=entry_nodes,
                num_warps=1,
            )
    return sweeps.totals.cpu().numpy(), paths.cpu().numpy()[np.arange(plan.steps) < lengths[:, None]]


def _by_frames(batch: int, frames: int) -> tuple[int]:
    """The grid that `program_frames` reads. Only a grid's first axis may exceed 65,535."""
    return (batch * -(-frames // FRAMES.value),)


def _batch_first(sizes: Sequence[int], time_major: bool) -> tuple[int, int, int]:
    return sizes[time_major], sizes[not time_major], sizes[2]


class _Losses(torch.autograd.Function):
    """`Job.losses`, differentiable to the scores, and to the arcs' scores if those are given."""

    @staticmethod
    def forward(
        ctx: Any, scores: torch.Tensor, arc_scores: torch.Tensor | None, job: Job, plan: DevicePlan, backward: bool
    ) -> torch.Tensor:
        strides = Strides(*_batch_first(scores.stride(), job.time_major))
        real = real_type(scores.dtype)
        normalisers = None
        if job.from_logits:
            normalisers = scores.new_empty(plan.batch * plan.steps, dtype=torch.float64)
            write_normalisers[_by_frames(plan.batch, plan.steps)](
                plan=plan.buffer,
                scores=scores,
                **strides._asdict(),
                classes=scores.shape[2],
                normalisers=normalisers,
                steps=plan.steps,
                REAL=real,
            )
        sweeps = Sweeps(plan, scores, strides, 2 if backward else 0, normalisers, job.zero_infinity)
        if not backward:
            sweeps.launch(0, 0)
            return sweeps.losses.sum() if job.summed else sweeps.losses
        posteriors = plan.buffer.new_zeros(plan.posteriors)
        arc_counts = None if arc_scores is None else plan.buffer.new_zeros(len(arc_scores))
        for window in sweeps:
            add_posteriors[_by_frames(plan.batch, sweeps.span)](
                plan=plan.buffer,
                weights=sweeps.weights,
                all_nodes=plan.nodes,
                window=window,
                span=sweeps.span,
                checkpoints=sweeps.checkpoints,
                trellis=sweeps.trellis,
                posteriors=posteriors,
                arc_counts=arc_counts,
                count_shift=plan.steps.bit_length(),
                REAL=real,
            )
        # Saved tensors are freed by the backward pass, while attributes live as long as the loss does.
        logits = scores if job.from_logits and ctx.needs_input_grad[0] else None
        ctx.save_for_backward(plan.buffer, sweeps.totals, posteriors, logits, normalisers, arc_counts)
        ctx.layout = scores.shape, scores.dtype, scores.stride(0) < scores.stride(1), job.time_major
        ctx.steps = plan.steps
        ctx.graph_sizes = None if arc_scores is None else job.graphs.arc_counts()
        ctx.arc_device = job.graphs.scores.device
        return sweeps.losses.sum() if job.summed else sweeps.losses

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        shape, dtype, swapped, time_major = ctx.layout
        if not is_plain_backward(upstream):
            return special_backward(_Losses.backward, ctx, upstream, time_major, ctx.graph_sizes)
        buffer, totals, posteriors, logits, normalisers, arc_counts = ctx.saved_tensors
        upstream_stride = upstream.stride(0) if upstream.ndim else 0
        scales = {"plan": buffer, "totals": totals, "upstream": upstream, "upstream_stride": upstream_stride}
        gradient = arc_gradient = None
        with torch.cuda.device_of(buffer):
            if ctx.needs_input_grad[0]:
                # The gradient takes the scores' order in memory, or autograd would copy it into that.
                strides = (shape[2], shape[0] * shape[2], 1) if swapped else (shape[1] * shape[2], shape[2], 1)
                gradient = buffer.new_empty_strided(shape, strides, dtype=dtype)
                batch, frames, classes = _batch_first(shape, time_major)
                logit_strides = Strides(*_batch_first((0, 0, 0) if logits is None else logits.stride(), time_major))
                item_stride, frame_stride, _ = _batch_first(strides, time_major)
                write_gradient[_by_frames(batch, frames)](
                    **scales,
                    posteriors=posteriors,
                    logits=logits,
                    **logit_strides._asdict(),
                    normalisers=normalisers,
                    steps=ctx.steps,
                    gradient=gradient,
                    gradient_item_stride=item_stride,
                    gradient_frame_stride=frame_stride,
                    frames=frames,
                    classes=classes,
                    REAL=real_type(dtype),
                )
            if arc_counts is not None:
                arc_gradient = totals.new_empty(len(arc_counts))
                write_arc_gradient[(len(totals),)](
                    **scales, arc_counts=arc_counts, count_shift=ctx.steps.bit_length(), gradient=arc_gradient
                )
                arc_gradient = arc_gradient.to(ctx.arc_device)
        return gradient, arc_gradient, None, None, None
