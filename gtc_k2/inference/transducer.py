"""A transducer as a `Recognizer`: its searches, and the exact scores of given labels."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.decoding.rescoring import with_scores
from gtc_k2.decoding.transducer.scorer import Joiner
from gtc_k2.decoding.transducer.search import transducer_search
from gtc_k2.experiment.checkpoints import OBJECTIVE_VERSION
from gtc_k2.graphs.batch import Label
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.loss.transducer.graphs import TransducerGraphs
from gtc_k2.loss.transducer.losses import transducer_loss
from gtc_k2.models.gaps import GAP, gap_logits, outside_gaps
from gtc_k2.models.transducer import Transducer

MAX_LOGITS = 2**28  # of one utterance's labels
_BLOCK = 2**22  # values that are computed at once


@dataclass(eq=False)
class TransducerRecognizer(Recognizer):
    """A recognizer whose `frame_outputs` are those of its encoder, and get their classes only in a search."""

    model: Transducer
    is_ctc: ClassVar[bool] = False

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"version": OBJECTIVE_VERSION, "transducer": asdict(self.model.config)}

    def _normalized(self, logits: torch.Tensor) -> torch.Tensor:
        return logits

    def _blank_frame(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.new_full(outputs.shape[-1:], GAP)  # no output of the encoder is a blank in every context

    def joiner_for(self, encoded: torch.Tensor) -> Joiner:
        """The model's joiner, which gives a certain blank in any muted pauses of these `frame_outputs`."""
        return self.model.join if outside_gaps(encoded).all() else self._join_with_gaps

    def _join_with_gaps(self, encoded: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
        logits = self.model.join(encoded, predicted)
        return torch.where(outside_gaps(encoded)[..., None], logits, gap_logits(logits))

    def search(
        self,
        encoded: torch.Tensor,
        lengths: torch.Tensor,
        *,
        beam: int = 1,
        nbest: int = 1,
        grammar: Grammar | None = None,
        margin: float = math.inf,
        exact: bool = False,
    ) -> list[list[Hypothesis]]:
        """`transducer_search` of `frame_outputs`, by default greedy. ``exact`` is as in `beam_search`."""
        model = self.model
        lists = transducer_search(
            encoded,
            lengths,
            predictor=model.predictor,
            joiner=self.joiner_for(encoded),
            context=model.config.context,
            beam=beam,
            nbest=nbest,
            grammar=grammar,
            margin=margin,
        )
        if not exact:
            return lists
        return [
            with_scores(hypotheses, self.label_scores(frames[:length], [entry.tokens for entry in hypotheses]))
            for hypotheses, frames, length in zip(lists, encoded, lengths.tolist(), strict=True)
        ]

    @torch.no_grad()
    def label_scores(self, encoded: torch.Tensor, labels: Sequence[Label]) -> np.ndarray:
        """The log weight of each label, over all its alignments to one utterance's ``[frames, width]``."""
        if not labels:
            return np.zeros(0)
        model = self.model
        graphs = TransducerGraphs.build(labels, context=model.config.context)
        contexts, states = map(torch.from_numpy, _distinct(graphs.contexts.numpy()))
        size = len(encoded) * model.output.out_features  # of one state's logits
        if size * max(len(contexts), states.shape[1]) > MAX_LOGITS:
            raise ValueError(
                f"{len(encoded):,} frames are too many for a transducer's exact scores; cut the audio into "
                "utterances, or set search.exact=false and search.merge=vote"
            )
        # The labels of one utterance are alike, so the joiner runs once for each context that any of them has.
        predicted = model.predictor(contexts.to(self.device))
        blocks = encoded[:, None].split(max(1, _BLOCK // predicted.numel()))
        join = self.joiner_for(encoded)
        log_probs = torch.cat([join(block, predicted).log_softmax(2) for block in blocks])
        count = max(1, _BLOCK // max(size * states.shape[1], 1))
        losses = []
        for first in range(0, len(labels), count):
            if count < len(labels):
                graphs = TransducerGraphs.build(labels[first : first + count], context=model.config.context)
            scores = log_probs[:, states[first : first + count, : graphs.contexts.shape[1]]].transpose(0, 1)
            losses.append(transducer_loss(scores, graphs, topology="monotonic", reduction="none", from_logits=False))
        return -torch.cat(losses).double().numpy(force=True)

    @torch.no_grad()
    def log_probs_along(self, encoded: torch.Tensor, hypothesis: Hypothesis) -> torch.Tensor:
        """The joiner's ``[frames, classes]`` log probabilities, each after the tokens that the search had by then."""
        if hypothesis.frames is None:
            raise ValueError("the hypothesis is not from a transducer's search, so its tokens have no frames")
        context = self.model.config.context
        contexts = torch.tensor([self.tokenizer.blank] * context + hypothesis.tokens).unfold(0, context, 1)
        emitted = torch.from_numpy(np.searchsorted(hypothesis.frames, np.arange(len(encoded))))
        predicted = self.model.predictor(contexts[emitted].to(self.device))
        return self.joiner_for(encoded)(encoded, predicted).log_softmax(1)


def _distinct(contexts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of ``[labels, states, context]``, and the ``[labels, states]`` indexes into them."""
    rows, indexes = np.unique(contexts.reshape(-1, contexts.shape[2]), axis=0, return_inverse=True)
    return rows, indexes.reshape(contexts.shape[:2])
