"""The reference engine: ``k2.intersect_dense`` and ``get_tot_scores``, kept from ever pruning."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gtc_k2.engines.autograd import Gradients, is_plain_backward, special_backward
from gtc_k2.engines.inputs import without_padding
from gtc_k2.engines.job import Job, result_type, rounding_per_step
from gtc_k2.engines.shared_graph import SharedGraph
from gtc_k2.engines.transcripts import Transcripts
from gtc_k2.graphs.core.fsa import import_k2, outside_inference_mode, to_fsa_vec
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, sizes_of
from gtc_k2.graphs.core.semiring import log_sum_by

if TYPE_CHECKING:
    import k2

# k2 narrows its beam when a call passes its limits, so calls are kept within them.
MAX_STATES = 15_000_000
MAX_ARCS = 100_000_000
MAX_SCORES = 2**30  # k2 indexes the dense scores with 32 bits
_BEAM = 1e37  # an infinite beam can hang k2


@cache
def why_unavailable(device: torch.device) -> str | None:
    """Why k2 cannot run on ``device``, or None if it can."""
    try:
        k2 = import_k2()
    except ImportError as error:
        return str(error)
    if device.type == "cpu" or (device.type == "cuda" and k2.with_cuda):
        return None
    return f"this build of k2 takes no {device.type} tensors"


@outside_inference_mode
def losses(scores: torch.Tensor, job: Job) -> torch.Tensor:
    """The k2 `Engine`. It computes in float32."""
    import_k2()
    if isinstance(job.graphs, SharedGraph):  # k2's lattices hold the graph for each item and frame anyway
        job = replace(job, graphs=job.graphs.copies(len(job.lengths)))
    if isinstance(job.graphs, Transcripts):
        job = replace(job, graphs=job.graphs.frame_graphs())
    if torch.is_grad_enabled() and (scores.requires_grad or job.graphs.scores.requires_grad):
        return _Losses.apply(scores, job.graphs.scores, job)
    return _losses(scores, job)


class _Losses(torch.autograd.Function):
    """`_losses` as one autograd node, which keeps from k2 the backward passes that its kernels cannot take."""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, arc_scores: torch.Tensor, job: Job) -> torch.Tensor:
        leaves = [
            tensor.detach().requires_grad_() if tensor.requires_grad else tensor for tensor in (scores, arc_scores)
        ]
        with torch.enable_grad():
            result = _losses(leaves[0], replace(job, graphs=replace(job.graphs, scores=leaves[1])))
        ctx.save_for_backward(result, *(leaf for leaf in leaves if leaf.requires_grad))
        ctx.time_major = job.time_major
        ctx.graph_sizes = job.graphs.arc_counts()
        return result.detach().clone()

    @staticmethod
    def backward(ctx: Any, upstream: torch.Tensor) -> Gradients:
        if not is_plain_backward(upstream):
            return special_backward(_Losses.backward, ctx, upstream, ctx.time_major, ctx.graph_sizes)
        result, *leaves = ctx.saved_tensors
        gradients = iter(torch.autograd.grad(result, leaves, upstream, retain_graph=True, allow_unused=True))
        return tuple(next(gradients) if needed else None for needed in ctx.needs_input_grad)


def _losses(scores: torch.Tensor, job: Job) -> torch.Tensor:
    values = without_padding(scores.transpose(0, 1) if job.time_major else scores, job.lengths).float()
    result = job.losses(_totals(values.log_softmax(2) if job.from_logits else values, job.graphs, job.lengths))
    return result.to(result_type(scores.dtype))


def _totals(scores: torch.Tensor, graphs: RaggedArcs, lengths: np.ndarray) -> torch.Tensor:
    """Each item's total, as `Job` defines it."""
    device = scores.device
    arc_items = graphs.arc_graphs()
    scores, graphs, nan_or_zero = _without_invalid(scores, graphs)

    # k2 takes no utterance of length 0; its only paths are final arcs that leave the start.
    ends_at_once = np.flatnonzero((graphs.labels == FINAL) & (graphs.sources() == 0))
    at_once = log_sum_by(graphs.scores[ends_at_once].double(), arc_items[ends_at_once], len(graphs))
    totals = at_once.to(device).masked_fill(torch.from_numpy(lengths > 0).to(device), -np.inf)
    has_end = np.bincount(arc_items[graphs.labels == FINAL], minlength=len(graphs)) > 0
    for items in _calls(graphs, lengths, scores.shape[2], np.flatnonzero((lengths > 0) & has_end)):
        lattices = _intersect(to_fsa_vec(graphs.select(items)), scores, items, lengths)
        values = lattices.get_tot_scores(log_semiring=True, use_double_scores=True)
        totals = totals.index_put((torch.from_numpy(items).to(device),), values)
    rounding = torch.from_numpy((lengths + 1) * rounding_per_step(scores.dtype)).to(device)
    excess = totals.detach().masked_fill(~((totals > 0) & (totals <= rounding)), 0.0)
    return nan_or_zero + (totals - excess).masked_fill(totals == -np.inf, -np.inf)


def lattices(scores: torch.Tensor, fsas: "k2.Fsa", graphs: RaggedArcs, lengths: np.ndarray) -> "k2.Fsa":
    """The lattices of ``fsas``, whose arcs are ``graphs``, in the caller's order."""
    k2 = import_k2()
    if len(lengths) == 0 or not lengths.all():
        which = f"item {lengths.argmin()} has length 0" if len(lengths) else "the batch is empty"
        raise ValueError(f"{which}, and k2 has no lattice for that; gtc_loss takes it")
    scores, _, nan_or_zero = _without_invalid(without_padding(scores, lengths).float(), graphs)
    if nan_or_zero.isnan().any():
        item = int(nan_or_zero.isnan().nonzero()[0])
        raise ValueError(f"item {item} has a score of NaN or +inf, which k2 would drop")
    fsas = k2.arc_sort(fsas if len(fsas.shape) == 3 else k2.create_fsa_vec([fsas]))
    calls = list(_calls(graphs, lengths, scores.shape[2], np.arange(len(lengths))))
    parts = [_intersect(reordered(fsas, items), scores, items, lengths) for items in calls]
    return reordered(parts[0] if len(parts) == 1 else k2.cat(parts), np.argsort(np.concatenate(calls)))


def reordered(fsas: "k2.Fsa", order: np.ndarray) -> "k2.Fsa":
    """The FSAs that ``order`` lists, as an FsaVec."""
    return import_k2().index_fsa(fsas, torch.from_numpy(order).to(fsas.device, torch.int32))


def dense_scores(scores: torch.Tensor, items: np.ndarray, lengths: np.ndarray) -> "k2.DenseFsaVec":
    """A ``k2.DenseFsaVec`` of ``items``, which must be sorted longest first."""
    segments = torch.from_numpy(np.stack([items, np.zeros_like(items), lengths[items]], axis=1)).int()
    return import_k2().DenseFsaVec(scores, segments)


def _intersect(fsas: "k2.Fsa", scores: torch.Tensor, items: np.ndarray, lengths: np.ndarray) -> "k2.Fsa":
    dense = dense_scores(scores, items, lengths)
    return import_k2().intersect_dense(fsas.to(scores.device), dense, _BEAM, max_states=2 * MAX_STATES)


def _calls(graphs: RaggedArcs, lengths: np.ndarray, classes: int, items: np.ndarray) -> Iterator[np.ndarray]:
    """Split ``items`` into runs within the limits, longest first as k2 demands."""
    widths = np.stack([sizes_of(graphs.state_splits), graphs.arc_counts()], axis=1)
    sizes = np.column_stack([widths, np.full(len(lengths), classes + 1)]) * (lengths[:, None] + 2)
    limits = np.array([MAX_STATES, MAX_ARCS, MAX_SCORES])
    too_large = (sizes > limits).any(axis=1)
    if too_large.any():
        item = too_large.argmax()
        raise ValueError(
            f"item {item} is too large for k2 to take unpruned: {sizes[item, 0]:,} lattice states, "
            f"{sizes[item, 1]:,} arcs and {sizes[item, 2]:,} scores, against limits of {MAX_STATES:,}, "
            f"{MAX_ARCS:,} and {MAX_SCORES:,}; use gtc_loss with engine='fused'"
        )
    items = items[np.argsort(-lengths[items], kind="stable")]
    while len(items):
        fitting = np.count_nonzero((sizes[items].cumsum(axis=0) <= limits).all(axis=1))
        yield items[:fitting]
        items = items[fitting:]


def _without_invalid(scores: torch.Tensor, graphs: RaggedArcs) -> tuple[torch.Tensor, RaggedArcs, torch.Tensor]:
    """Hide NaN and +inf from k2, which would read NaN as -inf.

    The third result is NaN for each item that uses one, and 0 for the others. Adding it to the totals also
    gives those items a NaN gradient, and ties items without a path into autograd.
    """
    valid = scores < np.inf
    valid_arcs = graphs.scores < np.inf
    nan_or_zero = scores[:, :0].sum((1, 2)).double()
    if bool(valid.all()) and bool(valid_arcs.all()):
        return scores, graphs, nan_or_zero
    labels = graphs.labels
    arc_items = graphs.arc_graphs()
    uses = np.zeros((len(graphs), scores.shape[2]), bool)
    uses[arc_items[labels != FINAL], labels[labels != FINAL]] = True
    used = torch.from_numpy(uses).to(scores.device)[:, None, :]
    invalid_items = (used & ~valid).flatten(1).any(1)
    invalid_items[arc_items[~valid_arcs.cpu().numpy()]] = True
    poison = torch.where(invalid_items, np.nan, 0.0)
    nan_or_zero = nan_or_zero + scores.masked_fill(~(used & invalid_items[:, None, None]), 0.0).sum((1, 2)) * poison
    cleaned = replace(graphs, scores=graphs.scores.masked_fill(~valid_arcs, 0.0))
    return scores.masked_fill(~valid, 0.0), cleaned, nan_or_zero
