"""The loss of an additive joiner, which is cheap enough for every state and shows where the full joiner is needed.

Its logits are ``am[t] + lm[s]``, and are never formed: their normalisers are one matrix product. With the scales
``l`` and ``a`` of k2's smoothing, and ``u`` the log of the predictor's mean output over the batch, class ``k`` scores::

    (1 - l - a) * log_softmax(am[t] + lm[s])[k]  +  l * log_softmax(lm[s])[k]  +  a * log_softmax(am[t] + u)[k]

That is a term of ``(t, k)``, plus a term of ``(s, k)``, minus an offset of ``(t, s)``.
"""

from contextlib import nullcontext

import numpy as np
import torch

from gtc_k2.engines.choice import choose_engine
from gtc_k2.engines.inputs import Lengths, frame_counts, to_device_of, without_padding
from gtc_k2.engines.job import Job, result_type
from gtc_k2.loss.eager import eager
from gtc_k2.loss.transducer.graphs import TransducerGraphs
from gtc_k2.loss.transducer.losses import check_graphs, plan_job, with_delay_penalty
from gtc_k2.loss.transducer.pruning import best_ranges
from gtc_k2.loss.transducer.scores import Gathering, column_scores
from gtc_k2.loss.transducer.topology import FREE, tokens_per_frame
from gtc_k2.native.openmp import fork_safe


@eager
@fork_safe
def simple_transducer_loss(
    am: torch.Tensor,
    lm: torch.Tensor,
    graphs: TransducerGraphs,
    input_lengths: Lengths | None = None,
    *,
    prune_range: int = 5,
    topology: str = "rnnt",
    lm_only_scale: float = 0.0,
    am_only_scale: float = 0.0,
    reduction: str = "sum",
    zero_infinity: bool = False,
    engine: str = "auto",
    delay_penalty: float = 0.0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`transducer_loss` for the joiner ``am + lm``, and the ranges of states that are worth a full joiner.

    It stands for ``k2.rnnt_loss_smoothed`` and ``k2.get_rnnt_prune_ranges``. The ranges are
    ``[batch, frames, min(prune_range, states)]``, and hold a complete path unless the frames are too few for one.

    Args:
        am: ``[batch, frames, classes]``, logits from the encoder.
        lm: ``[batch, states, classes]``, logits from the predictor.
        graphs: As in `transducer_loss`, like the arguments that are not listed.
        prune_range: How many states each frame keeps.
        lm_only_scale: The share of the scores that comes from ``lm`` alone.
        am_only_scale: The share that comes from ``am`` and the batch's unigram.
    """
    lengths = frame_counts(am, input_lengths)
    batch, frames, classes = am.shape
    check_graphs(graphs, batch, classes)
    states = graphs.contexts.shape[1]
    if not torch.is_tensor(lm) or lm.shape != (batch, states, classes):
        raise ValueError(f"lm must be a tensor of {[batch, states, classes]}, not {list(getattr(lm, 'shape', []))}")
    if not (lm_only_scale >= 0 and am_only_scale >= 0 and lm_only_scale + am_only_scale < 1):
        raise ValueError(f"the scales must be 0 or more and sum to under 1, not {lm_only_scale} and {am_only_scale}")
    job, columns = plan_job(graphs, lengths, topology, states, reduction, zero_infinity)
    tokens_per_frame(topology, prune_range)
    gathering = Gathering(columns, lengths, engine)
    dtype = result_type(torch.promote_types(am.dtype, lm.dtype))
    with torch.autocast(am.device.type, enabled=False) if am.is_cpu or am.is_cuda else nullcontext():
        scores = _additive_scores(
            am.to(dtype), lm.to(dtype), graphs.state_counts.numpy(), gathering, lm_only_scale, am_only_scale
        )
    loss, posteriors = _loss_and_posteriors(with_delay_penalty(scores, gathering, delay_penalty), job, engine)
    return loss, best_ranges(posteriors, graphs, gathering, topology, (batch, frames, min(prune_range, states)))


def _additive_scores(
    am: torch.Tensor, lm: torch.Tensor, state_counts: np.ndarray, gathering: Gathering, lm_only: float, am_only: float
) -> torch.Tensor:
    """The ``[batch, steps, columns]`` scores of the formula above."""
    columns = gathering.columns
    am = without_padding(am, gathering.lengths).log_softmax(2)
    lm = without_padding(lm, state_counts).log_softmax(2)
    am_probs, lm_probs = am.exp(), lm.exp()
    tiny = torch.finfo(am.dtype).tiny  # keeps the log finite where the two sides agree on no class
    offsets = torch.bmm(am_probs, lm_probs.transpose(1, 2)).add_(tiny).log()
    by_column = lm.flatten(1).gather(1, to_device_of(am, columns.states * am.shape[2] + columns.classes))
    if lm_only or am_only:
        am, offsets = am * (1 - lm_only), offsets.mul_(1 - lm_only - am_only)
    if am_only:
        unigram = lm_probs[to_device_of(am, np.arange(lm.shape[1]) < state_counts[:, None])].mean(0) + tiny
        offsets = offsets + am_only * (am_probs @ unigram).log()[:, :, None]
        by_column = (1 - am_only) * by_column + am_only * unigram.log()[to_device_of(am, columns.classes)]
    by_column = by_column.index_fill(1, to_device_of(am, np.array([FREE])), 0.0)
    return column_scores(am[:, :, None], gathering, offsets).add_(by_column[:, None])


def _loss_and_posteriors(scores: torch.Tensor, job: Job, engine: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The job's losses, and its posteriors times a positive factor, from one forward-backward."""
    is_recorded = torch.is_grad_enabled() and (scores.requires_grad or job.graphs.scores.requires_grad)
    with torch.inference_mode(False), torch.enable_grad():
        if not scores.requires_grad:
            scores = (scores.clone() if scores.is_inference() else scores).requires_grad_()
        loss = choose_engine(engine, scores)(scores, job)
        (posteriors,) = torch.autograd.grad(loss, scores, -torch.ones_like(loss), retain_graph=is_recorded)
    return loss if is_recorded else loss.detach(), posteriors
