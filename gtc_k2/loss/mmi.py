"""The lattice-free MMI loss."""

import math

import numpy as np
import torch

from gtc_k2.engines.inputs import Lengths, to_device_of, without_padding
from gtc_k2.engines.job import result_type, rounding_per_step
from gtc_k2.engines.preparation import Graphs
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.fsa import Fsa, is_fsa, read_fsa
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.loss.denominator import Denominator, is_label_fsa
from gtc_k2.loss.eager import eager
from gtc_k2.loss.gtc import check_reduction, segment_losses
from gtc_k2.loss.segments import SupervisionSegments, cut_segments
from gtc_k2.native.openmp import fork_safe

# icefall hands over a new FSA in each step. The latest bare graph is kept with its Denominator, to be laid out once.
_latest: list[tuple[list[np.ndarray], Denominator]] = []


@eager
@fork_safe
def mmi_loss(
    log_probs: torch.Tensor,
    numerators: Graphs,
    denominator: "Denominator | GraphBatch | Fsa",
    input_lengths: Lengths | None = None,
    *,
    den_scale: float = 1.0,
    reduction: str = "sum",
    zero_infinity: bool = False,
    engine: str = "auto",
    from_logits: bool = False,
    supervision_segments: SupervisionSegments | None = None,
    allow_truncate: int = 0,
) -> torch.Tensor:
    """The LF-MMI loss: minus the log of the numerator's share of the denominator's paths. Nothing is pruned.

    An utterance that has no path through either graph has the loss inf and a zero gradient.

    Args:
        log_probs: ``[batch, frames, classes]``. They need not be normalised.
        numerators: Whatever `gtc_loss` takes, which `Denominator.numerators` then weighs. Only a frame-level
            FsaVec, such as icefall's, is taken to have the denominator's weights already.
        denominator: A `Denominator`; or its frame graph, alone or with a copy for each utterance.
        input_lengths: ``[batch]``, in any order. By default all frames count.
        den_scale: Multiplies the log of the denominator's summed weight.
        reduction: As in `gtc_loss`, like the remaining options.
    """
    check_reduction(reduction)
    if not 0 <= den_scale < math.inf:
        raise ValueError(f"den_scale must be a finite number, 0 or more, not {den_scale}")
    segments = cut_segments(log_probs, input_lengths, supervision_segments, allow_truncate)
    lengths = segments.lengths
    # The two gradients nearly cancel, so they must meet before either is rounded to half precision.
    scores = segments.scores.to(result_type(log_probs.dtype))
    if from_logits:
        scores = without_padding(scores, lengths).log_softmax(2)
    if not isinstance(denominator, Denominator):
        denominator = _denominator_of(denominator)
    if not is_fsa(numerators) or is_label_fsa(numerators):
        numerators = denominator.numerators(numerators, scores.shape[2])
    numerator_losses = segment_losses(segments._replace(scores=scores), numerators, denominator.blank, engine)
    denominator_losses = -denominator.totals(scores, lengths, engine=engine)
    losses = _difference(numerator_losses, denominator_losses, den_scale, lengths, zero_infinity)
    if reduction == "none":
        return segments.in_order(losses)
    return losses.sum() / max(len(losses), 1) if reduction == "mean" else losses.sum()


def _difference(
    numerator: torch.Tensor, denominator: torch.Tensor, den_scale: float, lengths: np.ndarray, zero_infinity: bool
) -> torch.Tensor:
    """The losses from those of the two graphs. As in `rounding_per_step`, one that only rounding made negative is 0."""
    losses = numerator - den_scale * denominator
    with torch.no_grad():
        has_no_path = torch.maximum(numerator, denominator) == math.inf  # and not NaN
        steps = to_device_of(losses, lengths + 1) + numerator.abs()
        excess = losses.masked_fill(~((losses < 0) & (losses >= -rounding_per_step(losses.dtype) * steps)), 0.0)
    return (losses - excess).masked_fill(has_no_path, 0.0 if zero_infinity else math.inf)


def _denominator_of(graphs: "GraphBatch | Fsa") -> Denominator:
    """The `Denominator` of a frame graph or of its copies, which is the last call's if the graph is the same."""
    if is_label_fsa(graphs) or not (is_fsa(graphs) or isinstance(graphs, GraphBatch)):
        raise ValueError(
            f"the denominator must be a Denominator or a frame graph, and this {type(graphs).__name__} is neither; "
            "make a Denominator from it, once for all steps"
        )
    arcs = graphs if isinstance(graphs, GraphBatch) else read_fsa(graphs, "frame")
    if arcs.scores.requires_grad:
        return Denominator(graphs)
    content = [np.array([getattr(graphs, "blank", 0)]), *_one_copy(arcs)]
    for known, denominator in _latest[:]:
        if all(map(np.array_equal, known, content)):
            return denominator
    denominator = Denominator((graphs if isinstance(graphs, GraphBatch) else GraphBatch.from_fsa(graphs))[0])
    _latest[:] = [([array.copy() for array in content], denominator)]
    return denominator


def _one_copy(graphs: RaggedArcs) -> list[np.ndarray]:
    """The arrays that describe each of the equal ``graphs``."""
    count = len(graphs)
    if count == 0:
        raise ValueError("the denominator has no graph")
    arrays = np.diff(graphs.arc_splits), graphs.destinations, graphs.labels, graphs.scores.cpu().numpy()
    if np.ptp(np.diff(graphs.state_splits)) == 0 and np.ptp(graphs.arc_counts()) == 0:
        tables = [array.reshape(count, len(array) // count) for array in arrays]
        if all((table[1:] == table[0]).all() for table in tables):
            return [table[0] for table in tables]
    raise ValueError(
        f"the {count} denominator graphs differ; for one of each utterance's own, subtract its gtc_loss from the "
        "numerator's"
    )
