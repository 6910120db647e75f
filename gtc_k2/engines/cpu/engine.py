"""Launches the CPU kernels and ties them into autograd."""

from typing import Any

import numpy as np
import torch

from gtc_k2.engines.autograd import Gradients, is_plain_backward, special_backward
from gtc_k2.engines.cpu.batch import Scores, flat_scores, graph_arrays, plan_batch, unnamed
from gtc_k2.engines.cpu.forward_backward import Options, Results, score_batch
from gtc_k2.engines.cpu.gradient import Gradient, Saved, write_gradient
from gtc_k2.engines.cpu.viterbi import Paths, align_batch
from gtc_k2.engines.job import Job, result_type, rounding_per_step
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.native.threads import share_tasks

# Below these amounts of work per thread, waking another one costs more than it saves.
_ARC_FRAMES_PER_THREAD = 10_000
_ELEMENTS_PER_THREAD = 10_000
# A thread keeps alpha whole up to this many nodes times steps; fewer in a small batch, or it would equal torch's
# memory. The choice moves the last bits of a gradient, so it must not depend on the number of threads.
_MAX_WHOLE = 2**19
_SMALL_BATCH = 4
# Allocations this large come straight from the system, already zeroed.
_FRESH_BYTES = 2**25

_NOTHING = np.empty(0)


def losses(scores: torch.Tensor, job: Job) -> torch.Tensor:
    """The fused `Engine`. Scores on another device are copied to the CPU and back."""
    recording = torch.is_grad_enabled()
    learns_arcs = recording and job.graphs.scores.requires_grad
    dtype = result_type(scores.dtype)
    # An arc's expected count is a sum over all frames, which float32 cannot hold to full accuracy.
    values = _on_cpu(scores, torch.float64 if learns_arcs else dtype)
    if values.stride(2) != 1:
        values = values.contiguous()
    backward = learns_arcs or (recording and scores.requires_grad)
    max_whole = _MAX_WHOLE if len(job.lengths) >= _SMALL_BATCH else _MAX_WHOLE // 16
    arc_scores = _on_cpu(job.graphs.scores, torch.float64) if learns_arcs else None
    result = _Losses.apply(values, arc_scores, job, Options(backward, max_whole, rounding_per_step(dtype)))
    return result if values is scores else result.to(scores.device, dtype)


def best_paths(scores: torch.Tensor, graphs: RaggedArcs, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fused `PathFinder`."""
    arrays = graph_arrays(graphs)
    plan, order, cost = plan_batch(arrays, lengths, scores.shape[2])
    frame_splits = np.append(0, lengths.cumsum())
    paths = Paths(np.empty(len(lengths)), np.empty(frame_splits[-1], np.int32), frame_splits)
    flat = flat_scores(scores if scores.stride(2) == 1 else scores.contiguous(), False)
    threads = min(len(lengths), cost // _ARC_FRAMES_PER_THREAD)
    share_tasks(align_batch, threads, order, *unnamed(flat, arrays, plan, paths))
    return paths.scores, paths.arcs


def _on_cpu(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return tensor if tensor.dtype == dtype and tensor.is_cpu else tensor.to("cpu", dtype)


class _Losses(torch.autograd.Function):
    """`Job.losses`, differentiable to the scores, and to the arcs' scores if those are given."""

    @staticmethod
    def forward(
        ctx: Any, scores: torch.Tensor, arc_scores: torch.Tensor | None, job: Job, options: Options
    ) -> torch.Tensor:
        shape = scores.shape
        graphs = graph_arrays(job.graphs)
        plan, order, cost = plan_batch(graphs, job.lengths, shape[2], job.from_logits)
        totals = np.empty(len(order))
        needs_float64 = np.zeros(len(order), bool)
        arc_counts = _NOTHING if arc_scores is None else np.zeros(len(graphs.weights))
        normalisers = np.empty(shape[0] * shape[1]) if job.from_logits else _NOTHING

        def run(values: torch.Tensor, items: np.ndarray) -> np.ndarray:
            """Fill the arrays above for ``items``, and return the posteriors."""
            flat = flat_scores(values, job.time_major)
            posteriors = np.empty(plan.posterior_splits[-1] if options.backward else 0, flat.values.dtype)
            results = Results(totals, needs_float64, posteriors, arc_counts, normalisers)
            threads = min(len(items), cost // _ARC_FRAMES_PER_THREAD)
            share_tasks(score_batch, threads, items, *unnamed(flat, graphs, plan, results, options))
            return posteriors

        posteriors = run(scores, order)
        if posteriors.dtype == np.float32 and np.count_nonzero(needs_float64):
            items = np.flatnonzero(needs_float64)
            precise = run(scores.double(), items)
            for item in items[np.isfinite(totals[items])]:
                extent = slice(*plan.posterior_splits[item : item + 2])
                posteriors[extent] = precise[extent]
        if options.backward:
            # Saved tensors are freed by the backward pass, while attributes live as long as the loss does.
            logits = scores if job.from_logits and ctx.needs_input_grad[0] else None
            ctx.save_for_backward(torch.from_numpy(posteriors), logits)
            ctx.results = plan, Saved(totals, job.factors, normalisers)
            ctx.layout = shape, job.time_major, scores.stride(0) < scores.stride(1)
            ctx.arcs = None if arc_scores is None else (arc_counts, job.graphs.arc_counts())
        return torch.from_numpy(np.asarray(job.losses(totals), posteriors.dtype))

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        plan, saved = ctx.results
        shape, time_major, swapped = ctx.layout
        if not is_plain_backward(upstream):
            graph_sizes = None if ctx.arcs is None else ctx.arcs[1]
            return special_backward(_Losses.backward, ctx, upstream, time_major, graph_sizes)
        saved_posteriors, logits = ctx.saved_tensors
        posteriors = saved_posteriors.numpy()
        scales = np.ascontiguousarray(upstream.numpy())
        gradient = arc_gradient = None
        if ctx.needs_input_grad[0]:
            # The gradient takes the scores' order in memory. NumPy asks for huge pages, which makes a
            # large one several times faster to fill than torch's.
            size = shape.numel()
            fresh = size * posteriors.itemsize >= _FRESH_BYTES
            dense = (np.zeros if fresh else np.empty)((shape[swapped], shape[not swapped], shape[2]), posteriors.dtype)
            target = Gradient(dense, time_major != swapped, fresh)
            # Without logits, any array of the right type keeps the kernel from being compiled a second time.
            flat = Scores(posteriors, 0, 0, 0) if logits is None else flat_scores(logits, time_major)
            threads = size // _ELEMENTS_PER_THREAD
            share_tasks(write_gradient, threads, scales, posteriors, *unnamed(plan, saved, flat, target))
            gradient = torch.from_numpy(dense.swapaxes(0, 1) if swapped else dense)
        if ctx.arcs is not None:
            arc_counts, graph_sizes = ctx.arcs
            scales = np.where(saved.totals == -np.inf, 0.0, scales * saved.factors)
            scales[np.isnan(saved.totals)] = np.nan
            arc_gradient = torch.from_numpy(arc_counts * np.repeat(scales, graph_sizes))
        return gradient, arc_gradient, None, None
