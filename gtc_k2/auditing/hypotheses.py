"""What the acoustic model hears in stretches of frames."""

from collections.abc import Callable, Sequence
from functools import partial

import torch

from gtc_k2.auditing.edits import Phrase
from gtc_k2.auditing.speller import Speller
from gtc_k2.data.features.filterbanks import padded
from gtc_k2.data.manifests.stored_labels import text_of
from gtc_k2.data.sampling import by_duration
from gtc_k2.decoding.beam.search import beam_search
from gtc_k2.decoding.config import SearchConfig
from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.greedy import greedy_search
from gtc_k2.decoding.hypothesis import Hypothesis

_Search = Callable[..., list[list[Hypothesis]]]

_MAX_FRAMES = 10_000  # of all stretches in a batch, and of all hypotheses of one stretch


class HypothesisSearch:
    """An N-best search among the words of ``grammar``, and for letters or pieces a greedy one that finds any word."""

    def __init__(self, speller: Speller, grammar: Grammar | None, config: SearchConfig) -> None:
        self._speller = speller
        beam = partial(beam_search, beam=config.beam, nbest=min(config.nbest, config.beam), grammar=grammar)
        self._searches: list[_Search] = [greedy_search, beam] if speller.spells_letters else [beam]

    def __call__(self, log_probs: Sequence[torch.Tensor]) -> list[list[Phrase]]:
        """The hypotheses for each ``[frames, classes]``, the best first. There is always one, which may be empty."""
        speller = self._speller
        found: list[list[Phrase]] = [[] for _ in log_probs]
        for items in by_duration([*map(len, log_probs)], _MAX_FRAMES):
            batch = padded([log_probs[item] for item in items])
            for search in self._searches:
                for item, nbest in zip(items, search(*batch, merge_repeated=speller.merge_repeated), strict=True):
                    kept = nbest[: max(1, _MAX_FRAMES // len(log_probs[item]))]
                    found[item] += [speller.units(text_of(hypothesis, speller.tokenizer)) for hypothesis in kept]
        return [phrases or [()] for phrases in found]
