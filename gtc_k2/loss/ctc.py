"""Plain CTC with torch's signatures."""

import numpy as np
import torch

from gtc_k2.engines.choice import choose_engine
from gtc_k2.engines.inputs import Lengths, check_blank, frame_counts, whole_numbers
from gtc_k2.engines.job import Job
from gtc_k2.engines.transcripts import ctc_graphs
from gtc_k2.graphs.core.ragged import RaggedArcs, chains, check_batch_size
from gtc_k2.graphs.core.ragged_tensor import is_ragged_tensor, ragged_transcripts
from gtc_k2.loss.eager import eager
from gtc_k2.loss.gtc import check_reduction
from gtc_k2.native.openmp import fork_safe


class CTCArgumentError(ValueError, RuntimeError):
    """A bad argument to `ctc_loss`. Torch's raises ``RuntimeError``, so code that catches that keeps working."""


@eager
@fork_safe
def ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths | None,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    engine: str = "auto",
    from_logits: bool = False,
) -> torch.Tensor:
    """A drop-in for ``torch.nn.functional.ctc_loss``; docs/migrating.md lists the deliberate differences.

    Args:
        log_probs: ``[frames, batch, classes]``, or ``[frames, classes]`` for one utterance.
        targets: ``[batch, longest]`` padded, or ``[sum(target_lengths)]`` end to end, or a ``k2.RaggedTensor``.
        input_lengths: ``[batch]``, as a tensor or a sequence.
        target_lengths: ``[batch]``, likewise. With a ``RaggedTensor`` it may be None.
        blank: The blank class.
        reduction: ``"mean"`` divides each loss by its target length and then averages; ``"sum"``; ``"none"``.
        zero_infinity: As in `gtc_loss`, like ``engine`` and ``from_logits``.
    """
    try:
        check_reduction(reduction)
        batched = log_probs.ndim != 2
        scores = log_probs if batched else log_probs[:, None]
        lengths = frame_counts(scores, input_lengths, time_major=True)
        check_blank(blank, scores.shape[2])
        transcripts, counts = checked_transcripts(targets, target_lengths, len(lengths), batched, scores.shape[2])
        graphs = ctc_graphs(transcripts, int(blank))
        factors = -1.0 / (np.maximum(counts, 1) * len(counts)) if reduction == "mean" else np.full(len(counts), -1.0)
        summed = reduction != "none" or not batched
        job = Job(graphs, lengths, factors, summed, zero_infinity, bool(from_logits), time_major=True)
        return choose_engine(engine, scores)(scores, job)
    except ValueError as error:
        raise CTCArgumentError(*error.args).with_traceback(error.__traceback__) from None


class CTCLoss(torch.nn.Module):
    """A drop-in for ``torch.nn.CTCLoss``: `ctc_loss` as a module."""

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        engine: str = "auto",
        from_logits: bool = False,
    ) -> None:
        super().__init__()
        self.blank = blank
        self.reduction = reduction
        self.zero_infinity = zero_infinity
        self.engine = engine
        self.from_logits = from_logits

    def forward(
        self, log_probs: torch.Tensor, targets: torch.Tensor, input_lengths: Lengths, target_lengths: Lengths | None
    ) -> torch.Tensor:
        """`ctc_loss` with the module's options."""
        return ctc_loss(
            log_probs,
            targets,
            input_lengths,
            target_lengths,
            self.blank,
            self.reduction,
            self.zero_infinity,
            engine=self.engine,
            from_logits=self.from_logits,
        )


def checked_transcripts(
    targets: torch.Tensor, target_lengths: Lengths | None, batch: int, batched: bool, classes: int
) -> tuple[RaggedArcs, np.ndarray]:
    """The targets as label graphs, and their lengths. Padding may hold anything."""
    if is_ragged_tensor(targets):
        tokens, counts = ragged_transcripts(targets)
        if len(counts) != batch:
            raise ValueError(f"there are {len(counts)} targets for {batch} utterances")
        given = (
            counts if target_lengths is None else whole_numbers(target_lengths, "target_lengths", batch, len(tokens))
        )
        if (given != counts).any():
            item = (given != counts).argmax()
            raise ValueError(f"item {item} has length {given[item]} in target_lengths, but {counts[item]} tokens")
        return chains(tokens, counts, 0, classes), counts
    if target_lengths is None:
        raise ValueError("target_lengths is needed, unless the targets are a k2.RaggedTensor")
    target_ids = targets if isinstance(targets, torch.Tensor) else torch.as_tensor(targets)
    if target_ids.is_floating_point():
        if (target_ids.frac().abs() > 0).any():
            raise ValueError(f"targets must be whole numbers, not {target_ids[target_ids.frac().abs() > 0][0].item()}")
        target_ids = target_ids.long()
    tokens = np.ascontiguousarray((target_ids if target_ids.is_cpu else target_ids.cpu()).numpy(), np.int64)
    padded = not batched or (tokens.ndim == 2 and len(tokens) == batch)
    counts = whole_numbers(target_lengths, "target_lengths", batch, tokens.shape[-1] if padded else tokens.size)
    if not padded and tokens.shape != (counts.sum(),):
        raise ValueError(
            f"targets must be [{batch}, longest] or, end to end, [{counts.sum()}], not {list(tokens.shape)}"
        )
    check_batch_size(tokens.size)
    return chains(tokens.reshape(-1), counts, tokens.shape[-1] if padded else 0, classes), counts
