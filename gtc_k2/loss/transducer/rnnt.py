"""The plain RNN-T loss with torchaudio's signatures."""

import torch

from gtc_k2.engines.choice import choose_engine
from gtc_k2.engines.inputs import Lengths, check_blank
from gtc_k2.loss.ctc import checked_transcripts
from gtc_k2.loss.eager import eager
from gtc_k2.loss.transducer.graphs import TransducerGraphs
from gtc_k2.loss.transducer.losses import joiner_frame_counts, plan_job
from gtc_k2.loss.transducer.scores import Gathering, column_scores
from gtc_k2.native.openmp import fork_safe


@eager
@fork_safe
def rnnt_loss(
    logits: torch.Tensor,
    targets: torch.Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    *,
    engine: str = "auto",
) -> torch.Tensor:
    """A drop-in for ``torchaudio.functional.rnnt_loss``; docs/transducers.md lists the deliberate differences.

    Args:
        logits: ``[batch, frames, longest target + 1, classes]``, the joiner's output.
        targets: ``[batch, longest target]``, padded with anything.
        logit_lengths: ``[batch]``, as a tensor or a sequence.
        target_lengths: ``[batch]``, likewise.
        blank: The blank class. A negative one counts from the end.
        clamp: If positive, the limit on each element of an utterance's gradient, before the reduction scales it.
        reduction: ``"mean"`` over utterances, ``"sum"`` or ``"none"``.
        fused_log_softmax: False if ``logits`` are log probabilities already.
        engine: As in `gtc_loss`.
    """
    lengths = joiner_frame_counts(logits, logit_lengths)
    batch, _, rows, classes = logits.shape
    blank = blank + classes if -classes <= blank < 0 else blank
    check_blank(blank, classes)
    transcripts, counts = checked_transcripts(targets, target_lengths, batch, True, classes)
    if counts.max(initial=0) >= rows:
        raise ValueError(f"item {counts.argmax()} has {counts.max()} tokens, but the logits have room for {rows - 1}")
    graphs = TransducerGraphs.from_label_arcs(transcripts, 1, blank)
    job, columns = plan_job(graphs, lengths, "rnnt", rows, reduction, False)
    scores = column_scores(logits, Gathering(columns, lengths, engine, None, bool(fused_log_softmax), clamp))
    return choose_engine(engine, scores)(scores, job)


class RNNTLoss(torch.nn.Module):
    """A drop-in for ``torchaudio.transforms.RNNTLoss``: `rnnt_loss` as a module."""

    def __init__(
        self,
        blank: int = -1,
        clamp: float = -1.0,
        reduction: str = "mean",
        fused_log_softmax: bool = True,
        *,
        engine: str = "auto",
    ) -> None:
        super().__init__()
        self.blank = blank
        self.clamp = clamp
        self.reduction = reduction
        self.fused_log_softmax = fused_log_softmax
        self.engine = engine

    def forward(
        self, logits: torch.Tensor, targets: torch.Tensor, logit_lengths: Lengths, target_lengths: Lengths
    ) -> torch.Tensor:
        """`rnnt_loss` with the module's options."""
        options = self.blank, self.clamp, self.reduction, self.fused_log_softmax
        return rnnt_loss(logits, targets, logit_lengths, target_lengths, *options, engine=self.engine)
