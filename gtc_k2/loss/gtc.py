"""The GTC loss, its posteriors and its lattices."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from gtc_k2.engines.choice import choose_engine
from gtc_k2.engines.delay_penalty import with_delay_penalty
from gtc_k2.engines.inputs import Lengths, frame_counts
from gtc_k2.engines.job import Job
from gtc_k2.engines.k2_engine import lattices
from gtc_k2.engines.preparation import Graphs, frame_graphs
from gtc_k2.engines.wildcards import has_wildcards, with_derived_columns
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.fsa import import_k2, outside_inference_mode, read_fsa
from gtc_k2.loss.eager import eager
from gtc_k2.loss.segments import Segments, SupervisionSegments, cut_segments
from gtc_k2.native.openmp import fork_safe

if TYPE_CHECKING:
    import k2


@eager
@fork_safe
def gtc_loss(
    log_probs: torch.Tensor,
    graphs: Graphs,
    input_lengths: Lengths | None = None,
    *,
    reduction: str = "sum",
    zero_infinity: bool = False,
    engine: str = "auto",
    blank: int | None = 0,
    from_logits: bool = False,
    delay_penalty: float = 0.0,
    supervision_segments: SupervisionSegments | None = None,
    allow_truncate: int = 0,
) -> torch.Tensor:
    """The GTC loss: minus the log of the summed weight of all paths that take one arc of the graph per frame.

    Args:
        log_probs: ``[batch, frames, classes]``. They need not be normalised.
        graphs: A frame-level FsaVec or a `GraphBatch`; or a ``k2.RaggedTensor`` of tokens or a list of token lists,
            confusion networks and label graphs, which gets the CTC topology.
        input_lengths: ``[batch]``, in any order. By default all frames count.
        reduction: ``"sum"``, ``"mean"`` over utterances, or ``"none"``.
        zero_infinity: Gives 0, not inf, where a graph has no path. The gradient is 0 there either way.
        engine: ``"fused"`` (on the CPU), ``"cuda"``, ``"k2"``, or ``"auto"`` for the fastest at hand.
        blank: The blank class of a list of labels. Frame graphs know their own.
        from_logits: Applies ``log_softmax`` over the classes first, faster and in less memory.
        delay_penalty: As in ``k2.ctc_loss``: a token that starts at frame ``t`` of ``T`` adds
            ``delay_penalty * (T // 2 - t)`` to its path's score, which teaches a streaming model to emit early.
        supervision_segments: ``[graphs, 3]``, in place of ``input_lengths``: each graph's sequence in the batch, its
            start frame and its duration, as for ``k2.DenseFsaVec`` but in any order.
        allow_truncate: A segment that ends up to this many frames past the last one is shortened.
    """
    check_reduction(reduction)
    if not 0 <= delay_penalty < math.inf:
        raise ValueError(f"delay_penalty must be a finite number, 0 or more, not {delay_penalty}")
    segments = cut_segments(log_probs, input_lengths, supervision_segments, allow_truncate)
    losses = segment_losses(
        segments,
        graphs,
        blank,
        engine,
        reduction=reduction,
        zero_infinity=zero_infinity,
        from_logits=from_logits,
        delay_penalty=delay_penalty,
    )
    return segments.in_order(losses)


def segment_losses(
    segments: Segments,
    graphs: Graphs,
    blank: int | None,
    engine: str,
    *,
    reduction: str = "none",
    zero_infinity: bool = False,
    from_logits: bool = False,
    delay_penalty: float = 0.0,
) -> torch.Tensor:
    """`gtc_loss` with checked options. The graphs are in the segments' order, and the losses in that of the rows."""
    log_probs, lengths, rows = segments
    arcs, blank = frame_graphs(graphs, blank, log_probs)
    if delay_penalty and not isinstance(arcs, GraphBatch):
        arcs = GraphBatch.from_fsa(graphs)
    if rows is not None:
        arcs = arcs.select(np.argsort(rows))
    if has_wildcards(arcs):
        log_probs, labels = with_derived_columns(log_probs, arcs, lengths, blank, from_logits)
        arcs = replace(arcs, labels=labels)
        from_logits = False
    factors = np.full(len(lengths), -1 / max(len(lengths), 1) if reduction == "mean" else -1.0)
    job = Job(arcs, lengths, factors, reduction != "none", zero_infinity, bool(from_logits))
    if delay_penalty and isinstance(arcs, GraphBatch):
        starts = (arcs.origins >= 0) & (arcs.labels != blank)
        log_probs, job = with_delay_penalty(log_probs, job, starts, delay_penalty)
    return choose_engine(engine, log_probs)(log_probs, job)


class GtcLoss(torch.nn.Module):
    """`gtc_loss` as a module."""

    def __init__(
        self,
        *,
        reduction: str = "sum",
        zero_infinity: bool = False,
        engine: str = "auto",
        blank: int | None = 0,
        from_logits: bool = False,
        delay_penalty: float = 0.0,
        allow_truncate: int = 0,
    ) -> None:
        super().__init__()
        check_reduction(reduction)
        self.reduction = reduction
        self.zero_infinity = zero_infinity
        self.engine = engine
        self.blank = blank
        self.from_logits = from_logits
        self.delay_penalty = delay_penalty
        self.allow_truncate = allow_truncate

    def forward(
        self,
        log_probs: torch.Tensor,
        graphs: Graphs,
        input_lengths: Lengths | None = None,
        *,
        supervision_segments: SupervisionSegments | None = None,
    ) -> torch.Tensor:
        """`gtc_loss` with the module's options."""
        return gtc_loss(
            log_probs,
            graphs,
            input_lengths,
            reduction=self.reduction,
            zero_infinity=self.zero_infinity,
            engine=self.engine,
            blank=self.blank,
            from_logits=self.from_logits,
            delay_penalty=self.delay_penalty,
            supervision_segments=supervision_segments,
            allow_truncate=self.allow_truncate,
        )


@eager
@fork_safe
def frame_posteriors(
    log_probs: torch.Tensor,
    graphs: Graphs,
    input_lengths: Lengths | None = None,
    *,
    engine: str = "auto",
    blank: int | None = 0,
) -> torch.Tensor:
    """The probability that each frame carries each class, given the graph, as ``[batch, frames, classes]``.

    The arguments are those of `gtc_loss`. Padding, and utterances without a path, are 0. The result carries
    no gradient.
    """
    with torch.inference_mode(False), torch.enable_grad():
        frame_counts(log_probs, input_lengths)
        scores = (log_probs.clone() if log_probs.is_inference() else log_probs).detach().requires_grad_()
        losses = gtc_loss(scores, graphs, input_lengths, reduction="none", engine=engine, blank=blank)
        return torch.autograd.grad(-losses.sum(), scores)[0]  # given grad_outputs, torch 2 would import SymPy


@eager
@fork_safe
@outside_inference_mode
def intersect(
    log_probs: torch.Tensor, graphs: Graphs, input_lengths: Lengths | None = None, *, blank: int | None = 0
) -> "k2.Fsa":
    """The unpruned k2 lattices, differentiable and in the caller's order. The arguments are `gtc_loss`'s."""
    import_k2()
    lengths = frame_counts(log_probs, input_lengths)
    arcs, blank = frame_graphs(graphs, blank, log_probs)
    fsas: k2.Fsa = arcs.to_fsa() if isinstance(arcs, GraphBatch) else graphs
    if has_wildcards(arcs):
        arcs = read_fsa(fsas, "frame")
        log_probs, labels = with_derived_columns(log_probs, arcs, lengths, blank, False)
        arcs = replace(arcs, labels=labels)
        fsas = fsas.clone()
        fsas.labels = torch.from_numpy(labels).to(fsas.device)
    return lattices(log_probs, fsas, arcs, lengths)


def check_reduction(reduction: str) -> None:
    """Refuse a reduction that is not one of torch's three."""
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be 'none', 'sum' or 'mean', not {reduction!r}")
