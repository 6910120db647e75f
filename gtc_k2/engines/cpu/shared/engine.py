"""Launches the sweeps over a shared graph, and hands what they cannot vouch for to the ordinary fused engine."""

from typing import Any

import numpy as np
import torch

from gtc_k2.engines.autograd import Gradients, is_plain_backward, special_backward
from gtc_k2.engines.cpu import engine as fused_engine
from gtc_k2.engines.cpu.batch import flat_scores
from gtc_k2.engines.cpu.shared.layout import lay_out
from gtc_k2.engines.cpu.shared.sweeps import Limits, Utterances, score_shared
from gtc_k2.engines.job import Job, result_type
from gtc_k2.engines.shared_graph import SharedGraph
from gtc_k2.native.simd import LANES
from gtc_k2.native.threads import share_tasks

# Far enough above the smallest normal float that a product with an arc's weight is seldom subnormal, which is slow.
_TINY_EXPONENTS = {torch.float32: -90.0, torch.float64: -800.0}
_LOSSES_PER_STEP = 8  # how many times a step can lose ``tiny``, rounded up
_MAX_WHOLE = 2**23
_MAX_COPIES = 8  # of the graph, for the ordinary engine


def losses(scores: torch.Tensor, job: Job) -> torch.Tensor:
    """The fused `Engine` for a job with a `SharedGraph`."""
    values = scores.to("cpu", result_type(scores.dtype))
    backward = torch.is_grad_enabled() and scores.requires_grad
    totals = _Totals.apply(values if values.stride(2) == 1 else values.contiguous(), job.graphs, job.lengths, backward)
    return job.losses(totals).to(scores.device, values.dtype)


class _Totals(torch.autograd.Function):
    """Each item's total in float64. Its gradient is the posteriors."""

    @staticmethod
    def forward(
        ctx: Any, scores: torch.Tensor, graph: SharedGraph, lengths: np.ndarray, backward: bool
    ) -> torch.Tensor:
        totals, posteriors = _scaled(scores.detach(), graph, lengths, backward)
        retries = [_scaled, _exact] if scores.dtype == torch.float32 else [_exact]
        for retry in retries:
            unsure = np.flatnonzero(np.isnan(totals))
            size = _MAX_COPIES if retry is _exact else max(len(unsure), 1)
            for first in range(0, len(unsure), size):
                items = unsure[first : first + size]
                totals[items], precise = retry(scores.detach()[items].double(), graph, lengths[items], backward)
                if backward:
                    posteriors[items] = precise
        ctx.save_for_backward(torch.from_numpy(posteriors))
        return torch.from_numpy(totals)

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        if not is_plain_backward(upstream):
            return special_backward(_Totals.backward, ctx, upstream, False, None)
        (posteriors,) = ctx.saved_tensors
        return posteriors * upstream.to(posteriors.dtype)[:, None, None], None, None, None


def _scaled(
    scores: torch.Tensor, graph: SharedGraph, lengths: np.ndarray, backward: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The totals and the posteriors. A total is NaN where one scale for each frame may not have been enough."""
    flat = flat_scores(scores, False)
    dtype = flat.values.dtype
    layout = graph.layout(dtype, lambda: lay_out(graph, dtype))
    exponent = _TINY_EXPONENTS[scores.dtype]
    limits = Limits(exponent, _LOSSES_PER_STEP * 2**exponent / float(np.finfo(dtype).epsneg), _MAX_WHOLE)
    posteriors = np.zeros(scores.shape if backward else (0, 0, 0), dtype)
    batch = Utterances(flat, lengths, np.full(len(lengths), np.nan), posteriors)
    share_tasks(score_shared, -(-len(lengths) // LANES), np.argsort(-lengths), layout, batch, limits)
    return batch.totals, posteriors


def _exact(
    scores: torch.Tensor, graph: SharedGraph, lengths: np.ndarray, backward: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`_scaled` by the ordinary engine, in which each node has its own scale."""
    with torch.set_grad_enabled(backward):
        job = Job(graph.copies(len(lengths)), lengths, np.full(len(lengths), -1.0))
        totals = -fused_engine.losses(scores.requires_grad_(backward), job)
    posteriors = torch.autograd.grad(totals, scores, torch.ones_like(totals))[0].numpy() if backward else np.empty(0)
    return totals.detach().numpy(), posteriors
