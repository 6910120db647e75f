"""The transducer loss on label graphs."""

import math

import numpy as np
import torch

from gtc_k2.engines.choice import choose_engine
from gtc_k2.engines.inputs import Lengths, check_blank, frame_counts, to_device_of
from gtc_k2.engines.job import Job
from gtc_k2.loss.eager import eager
from gtc_k2.loss.gtc import check_reduction
from gtc_k2.loss.transducer.graphs import TransducerGraphs, weighted_frame_graphs
from gtc_k2.loss.transducer.pruning import checked_ranges
from gtc_k2.loss.transducer.scores import Gathering, column_scores
from gtc_k2.loss.transducer.topology import Columns
from gtc_k2.native.openmp import fork_safe


@eager
@fork_safe
def transducer_loss(
    logits: torch.Tensor,
    graphs: TransducerGraphs,
    input_lengths: Lengths | None = None,
    *,
    topology: str = "rnnt",
    ranges: torch.Tensor | None = None,
    reduction: str = "sum",
    zero_infinity: bool = False,
    engine: str = "auto",
    from_logits: bool = True,
    delay_penalty: float = 0.0,
) -> torch.Tensor:
    """Minus the log of the summed weight of all alignments of all the paths of each graph, under a transducer.

    Args:
        logits: ``[batch, frames, states, classes]``, the joiner's output for each state of ``graphs.contexts``.
        graphs: The labels, from `TransducerGraphs.build`.
        input_lengths: ``[batch]``, in any order. By default all frames count.
        topology: ``"rnnt"``; ``"monotonic"``, with one symbol per frame (k2's ``modified``); or ``"ctc"`` (GTC-T).
        ranges: ``[batch, frames, prune_range]``, from `simple_transducer_loss`. ``logits`` then has only these states.
        reduction: As in `gtc_loss`, like ``zero_infinity`` and ``engine``.
        from_logits: Applies ``log_softmax`` over the classes, with no copy. If false, the scores count as they are.
        delay_penalty: As in k2, a token at frame ``t`` gains this times ``(frames - 1) / 2 - t``.
    """
    lengths = joiner_frame_counts(logits, input_lengths)
    check_graphs(graphs, len(logits), logits.shape[3])
    states = graphs.contexts.shape[1]
    if ranges is not None:
        ranges = to_device_of(logits, checked_ranges(ranges, len(logits), logits.shape[1], states))
    rows = states if ranges is None else ranges.shape[2]
    if logits.shape[2] != rows:
        owner = "the graphs have" if ranges is None else "ranges has"
        raise ValueError(f"the logits have {logits.shape[2]} states for each frame, but {owner} {rows}")
    job, columns = plan_job(graphs, lengths, topology, rows, reduction, zero_infinity)
    gathering = Gathering(columns, lengths, engine, ranges, bool(from_logits))
    scores = with_delay_penalty(column_scores(logits, gathering), gathering, delay_penalty)
    return choose_engine(engine, scores)(scores, job)


def joiner_frame_counts(logits: torch.Tensor, input_lengths: Lengths | None) -> np.ndarray:
    """Check a joiner's output, and return each item's frames."""
    shape = list(getattr(logits, "shape", []))
    if len(shape) != 4 or 0 in shape[2:]:
        raise ValueError(f"the logits must be a tensor of [batch, frames, states, classes], not {shape}")
    return frame_counts(logits[:, :, 0], input_lengths)


def check_graphs(graphs: TransducerGraphs, batch: int, classes: int) -> None:
    """Refuse graphs that do not suit a joiner's output."""
    if not isinstance(graphs, TransducerGraphs):
        raise ValueError(f"expected the result of TransducerGraphs.build, not a {type(graphs).__name__}")
    if len(graphs) != batch:
        raise ValueError(f"there are {len(graphs)} graphs for {batch} utterances")
    check_blank(graphs.blank, classes)
    arcs = graphs.arcs
    is_unknown = (arcs.labels >= classes) | (arcs.labels < -1)
    if is_unknown.any():
        arc = is_unknown.argmax()
        raise ValueError(
            f"item {arcs.arc_graphs()[arc]} has label {arcs.labels[arc]}, but the classes go from 0 to {classes - 1}"
        )


def plan_job(
    graphs: TransducerGraphs, lengths: np.ndarray, topology: str, rows: int, reduction: str, zero_infinity: bool
) -> tuple[Job, Columns]:
    """What an engine needs beside the scores, and the columns of those for a joiner with ``rows`` states."""
    check_reduction(reduction)
    arcs, columns = weighted_frame_graphs(graphs, topology, rows)
    factors = np.full(len(lengths), -1 / max(len(lengths), 1) if reduction == "mean" else -1.0)
    return Job(arcs, lengths + columns.extra_steps, factors, reduction != "none", zero_infinity), columns


def with_delay_penalty(scores: torch.Tensor, gathering: Gathering, penalty: float) -> torch.Tensor:
    """Add ``penalty * ((frames - 1) / 2 - frame)`` to the columns that start a token, in place."""
    if not 0 <= penalty < math.inf:
        raise ValueError(f"delay_penalty must be 0 or more, not {penalty}")
    if not penalty:
        return scores
    columns = gathering.columns
    middles = (gathering.lengths[:, None] - 1) / 2 + np.take_along_axis(columns.skews, columns.states, 1)
    middle_steps, rates = (
        to_device_of(scores, array).to(scores.dtype)[:, None] for array in (middles, penalty * columns.starts_token)
    )
    steps = torch.arange(scores.shape[1], device=scores.device)[:, None]
    return scores.addcmul_(middle_steps - steps, rates)
