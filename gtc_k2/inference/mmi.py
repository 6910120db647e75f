"""A model that was trained with LF-MMI, as a `Recognizer`.

Training weighs every token sequence by the denominator's n-gram, so the frames' scores do not learn what that n-gram
knows. It is therefore part of the model:

    log P(tokens | audio) = log P_ngram(tokens) + log sum of their alignments - log sum of the denominator's paths
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from gtc_k2.decoding.beam.search import beam_search
from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.experiment.checkpoints import OBJECTIVE_VERSION
from gtc_k2.graphs.batch import Label
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.lm.arpa import parse_arpa
from gtc_k2.lm.back_off import UNIGRAM_STATE
from gtc_k2.lm.ngram import NGramModel
from gtc_k2.loss.denominator import Denominator
from gtc_k2.loss.gtc import gtc_loss

_GREEDY_BEAM = 8  # a single prefix would drop tokens, and the best class of each frame would insert some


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

    def search(
        self,
        log_probs: torch.Tensor,
        lengths: torch.Tensor,
        *,
        beam: int = _GREEDY_BEAM,
        nbest: int = 1,
        grammar: Grammar | None = None,
        margin: float = math.inf,
        exact: bool = False,
    ) -> list[list[Hypothesis]]:
        """`beam_search` with the n-gram, whose defaults stand in for greedy search.

        A search has room for one language model. So under a grammar it takes the unigrams, and the n-gram then replaces
        them in the whole last beam.
        """
        search = partial(
            beam_search, log_probs, lengths, beam=beam, margin=margin, exact=exact, merge_repeated=self.merge_repeated
        )
        if grammar is None:
            lists = [
                [Hypothesis(entry.tokens, entry.score) for entry in hypotheses]
                for hypotheses in search(nbest=nbest, grammar=self.token_grammar)
            ]
            return self.normalized(lists, log_probs, lengths)
        unigrams = np.zeros(log_probs.shape[2])
        tokens = [token for token in range(1, len(unigrams)) if token != grammar.separator]  # which may go unspoken
        numbers = np.array([self.ngram.number(str(token)) for token in tokens])
        unigrams[tokens] = self.ngram.next_scores(np.array(UNIGRAM_STATE), numbers)
        lists = [
            self.with_ngram([_with_gain(entry, -unigrams[entry.tokens].sum()) for entry in hypotheses])[:nbest]
            for hypotheses in search(nbest=beam, grammar=_with_token_scores(grammar, unigrams))
        ]
        return self.normalized(lists, log_probs, lengths)

    def with_ngram(self, hypotheses: Sequence[Hypothesis]) -> list[Hypothesis]:
        """The hypotheses of a search without `token_grammar`, with the n-gram's scores added, best first."""
        scored = (_with_gain(entry, self.ngram.score([*map(str, entry.tokens)])) for entry in hypotheses)
        return sorted(scored, key=lambda entry: -entry.score)

    def normalized(
        self, lists: Sequence[Sequence[Hypothesis]], log_probs: torch.Tensor, lengths: torch.Tensor
    ) -> list[list[Hypothesis]]:
        """Each utterance's hypotheses, less the denominator's total."""
        totals = self._denominator.totals(log_probs, lengths).tolist()
        return [
            [replace(entry, score=entry.score - total) for entry in hypotheses]
            for hypotheses, total in zip(lists, totals, strict=True)
        ]

    def label_scores(self, log_probs: torch.Tensor, labels: Sequence[Label]) -> np.ndarray:
        """The log probability of each label, for one utterance's ``[frames, classes]``."""
        shared = log_probs.expand(len(labels), -1, -1)
        losses = gtc_loss(shared, self._denominator.numerators(labels), reduction="none")
        return -losses.double().numpy(force=True) - self._denominator.totals(log_probs[None]).item()


def _with_gain(hypothesis: Hypothesis, gain: float) -> Hypothesis:
    return replace(
        hypothesis, score=hypothesis.score + float(gain), grammar_score=hypothesis.grammar_score + float(gain)
    )


def _with_token_scores(grammar: Grammar, scores: np.ndarray) -> Grammar:
    """A copy for `beam_search`, in which each token also gains its entry of ``scores``."""
    tree = grammar.tree
    bounds = tree.bounds + scores[tree.tokens]
    changed = copy.copy(grammar)
    changed.tree = tree._replace(
        scores=tree.scores + scores[tree.tokens],
        bounds=bounds,
        look_ahead=np.maximum.reduceat(bounds, tree.splits[:-1]),
    )
    return changed
