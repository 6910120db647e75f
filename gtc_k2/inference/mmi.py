"""A model that was trained with LF-MMI, as a `Recognizer`.

Training weighs every token sequence by the denominator's n-gram, so the frames' scores do not learn what that n-gram
knows. It is therefore part of the model:

    log P(tokens | audio) = log P_ngram(tokens) + log sum of their alignments - log sum of the denominator's paths
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.experiment.checkpoints import OBJECTIVE_VERSION
from gtc_k2.graphs.batch import Label
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.lm.arpa import parse_arpa
from gtc_k2.lm.ngram import NGramModel
from gtc_k2.loss.denominator import Denominator
from gtc_k2.loss.gtc import gtc_loss


@dataclass(eq=False)
class MmiRecognizer(Recognizer):
    """A recognizer with the n-gram of its denominator, as ARPA text whose words are token ids."""

    arpa: str

    def _description(self) -> dict[str, Any]:
        return super()._description() | {"version": OBJECTIVE_VERSION, "denominator": self.arpa}

    @cached_property
    def ngram(self) -> NGramModel:
        """The n-gram of the denominator."""
        return parse_arpa(self.arpa)

    @cached_property
    def token_grammar(self) -> Grammar:
        """The n-gram as the grammar of a search that has no words."""
        return Grammar({word: int(word) for word in self.ngram.words[1:]}, self.ngram)

    @cached_property
    def _denominator(self) -> Denominator:
        return Denominator.from_ngram(self.ngram, merge_repeated=self.merge_repeated)

    def with_ngram(self, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
        """The hypotheses of a search without `token_grammar`, with the n-gram's scores added, best first."""
        scored = (
            replace(entry, score=entry.score + self.ngram.score([*map(str, entry.tokens)])) for entry in hypotheses
        )
        return sorted(scored, key=lambda entry: -entry.score)

    def log_totals(self, log_probs: torch.Tensor, lengths: torch.Tensor | None = None) -> np.ndarray:
        """The last term above, for each of ``[batch, frames, classes]``."""
        return self._denominator.totals(log_probs, lengths).double().numpy(force=True)

    def label_scores(self, log_probs: torch.Tensor, labels: Sequence[Label]) -> np.ndarray:
        """The log probability of each label, for one utterance's ``[frames, classes]``."""
        shared = log_probs.expand(len(labels), -1, -1)
        losses = gtc_loss(shared, self._denominator.numerators(labels), reduction="none")
        return -losses.double().numpy(force=True) - self.log_totals(log_probs[None])
