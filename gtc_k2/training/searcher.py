"""The search that a configuration asks for, ready for one recogniser."""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from gtc_k2.data.tokenizers import Tokenizer
from gtc_k2.decoding.arpa import read_arpa
from gtc_k2.decoding.beam import beam_search
from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.greedy import greedy_search
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.decoding.lattice import LatticeDecoder
from gtc_k2.decoding.ngram import UNKNOWN
from gtc_k2.decoding.rescoring import label_scores
from gtc_k2.graphs.batch import Label
from gtc_k2.graphs.formats.lexicon import read_lexicon, read_words
from gtc_k2.training.config import SearchConfig
from gtc_k2.training.recognizer import Recognizer

logger = logging.getLogger(__name__)

_WIDE_BEAM = 1000


class Searcher:
    def __init__(self, recognizer: Recognizer, config: SearchConfig, nbest: int) -> None:
        self.tokenizer, self._merge = recognizer.tokenizer, recognizer.merge_repeated
        self._grammar = make_grammar(self.tokenizer, config)
        self._greedy = partial(greedy_search, merge_repeated=self._merge)
        self._search: Callable[..., list[list[Hypothesis]]] = self._greedy
        # For an utterance that ends while every prefix of the beam is inside a word.
        self._wider_beam = max(config.beam, _WIDE_BEAM) if config.method == "beam" else None
        if config.method == "greedy" and self._grammar is not None:
            raise ValueError("search.method=greedy cannot use words, a lexicon or a language model")
        if config.method == "beam":
            self._search = partial(
                beam_search,
                beam=config.beam,
                nbest=min(nbest, config.beam),
                grammar=self._grammar,
                margin=config.margin or math.inf,
                exact=config.exact,
                merge_repeated=self._merge,
            )
        elif config.method == "lattice":
            decoder = LatticeDecoder(
                self._grammar or Grammar({str(token): token for token in range(1, len(self.tokenizer.symbols))}),
                cache_dir=config.cache_dir,
                search_beam=config.search_beam,
                output_beam=config.lattice_beam,
                merge_repeated=self._merge,
            )
            self._search = partial(decoder.search, nbest=nbest)

    def __call__(self, log_probs: torch.Tensor, lengths: torch.Tensor) -> list[list[Hypothesis]]:
        """Where a grammar leaves an utterance without any hypothesis, the greedy one stands in, with a warning."""
        lists = self._search(log_probs, lengths)
        if self._wider_beam and (lost := [item for item, found in enumerate(lists) if not found]):
            again = self._search(log_probs[lost], lengths[lost], beam=self._wider_beam)
            for item, found in zip(lost, again, strict=True):
                lists[item] = found
        if self._grammar is None:
            lists = [[Hypothesis(own.tokens, own.score) for own in found] for found in lists]
        if all(lists):
            return lists
        logger.warning("%d utterances have no hypothesis under the grammar; a wider beam may help", lists.count([]))
        return [found or fallback for found, fallback in zip(lists, self._greedy(log_probs, lengths), strict=True)]

    def scores(self, log_probs: torch.Tensor, texts: Sequence[str]) -> np.ndarray:
        """The exact score of each text for ``[frames, classes]``, or -inf for one that this search cannot find."""
        spelled = {index: found for index, text in enumerate(texts) if (found := self._spelled(text))}
        scores = np.full(len(texts), -np.inf)
        if spelled:
            labels, gains = zip(*spelled.values(), strict=True)
            scores[list(spelled)] = label_scores(log_probs, labels, merge_repeated=self._merge) + gains
        return scores

    def _spelled(self, text: str) -> tuple[Label, float] | None:
        try:
            return self._grammar.spelled(text.split()) if self._grammar else (self.tokenizer.encode(text), 0.0)
        except ValueError:
            return None


def make_grammar(tokenizer: Tokenizer, config: SearchConfig) -> Grammar | None:
    """The words come from the lexicon, or else from the word list, or else from the language model."""
    lm = None if config.lm is None else read_arpa(config.lm)
    lexicon: dict[str, Any]
    if config.lexicon is not None:
        lexicon = read_lexicon(config.lexicon, tokenizer.symbols)
    elif config.words is not None:
        lexicon = _spelled(read_words(config.words), tokenizer)
    elif lm is not None:
        lexicon = _spelled((word for word in lm.words[1:] if word not in UNKNOWN), tokenizer)
    else:
        return None
    return Grammar(lexicon, lm, separator=tokenizer.separator, lm_weight=config.lm_weight, word_bonus=config.word_bonus)


def _spelled(words: Iterable[str], tokenizer: Tokenizer) -> dict[str, list[int]]:
    lexicon, unspellable = {}, []
    for word in words:
        try:
            lexicon[word] = tokenizer.encode(word)
        except ValueError:
            unspellable.append(word)
    if not lexicon:
        raise ValueError(
            f"the model can spell none of the search's words, such as {unspellable[:1]}; check the letter case"
        )
    if unspellable:
        logger.warning(
            "the search leaves out %d words that the model cannot spell, such as %s", len(unspellable), unspellable[0]
        )
    return lexicon
