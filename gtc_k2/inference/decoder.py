"""The decoder that the ``search`` settings describe, for one recogniser."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import torch

from gtc_k2.config import SearchConfig
from gtc_k2.decoding.beam.search import beam_search
from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.greedy import greedy_search
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.decoding.lattice.decoder import LatticeDecoder
from gtc_k2.decoding.rescoring import label_scores
from gtc_k2.graphs.batch import Label
from gtc_k2.graphs.formats.lexicon import read_words
from gtc_k2.icefall.lang import Lang, read_lang
from gtc_k2.inference.mmi import MmiRecognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.transducer import TransducerRecognizer
from gtc_k2.lm.arpa import read_arpa
from gtc_k2.lm.fst import is_fst_text
from gtc_k2.lm.ngram import UNKNOWN
from gtc_k2.text.words import split_units, split_words
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.lexicons import OpenLexicon, pronunciation_lexicon, word_list_lexicon

logger = logging.getLogger(__name__)

_MIN_RETRY_BEAM = 1000
_MAX_UNITS_PER_WORD = 32

_Search = Callable[..., list[list[Hypothesis]]]
_LabelScores = Callable[[torch.Tensor, Sequence[Label]], np.ndarray]


class Decoder:
    """The greedy, beam or lattice search that the settings choose, with its lexicon and language model."""

    def __init__(self, recognizer: Recognizer, config: SearchConfig, nbest: int) -> None:
        self.tokenizer = recognizer.tokenizer
        self._merge_repeated = recognizer.merge_repeated
        self._transducer = recognizer if isinstance(recognizer, TransducerRecognizer) else None
        self._config = config
        self._has_words = _has_words(config)
        self._open_lexicon = OpenLexicon(self.tokenizer)
        self._greedy: _Search = partial(greedy_search, merge_repeated=self._merge_repeated)
        search: _Search = partial(beam_search, merge_repeated=self._merge_repeated)
        self._label_scores: _LabelScores = partial(label_scores, merge_repeated=self._merge_repeated)
        if isinstance(recognizer, TransducerRecognizer | MmiRecognizer):
            check_search(config, "transducer" if self._transducer else "mmi")
            self._greedy = search = recognizer.search
            self._label_scores = recognizer.label_scores
        self._search: _Search = self._greedy
        # An utterance that ends while every prefix of the beam is inside a word is searched again.
        self._retry_beam = max(config.beam, _MIN_RETRY_BEAM) if config.method == "beam" else None
        if config.method == "greedy" and self._has_words:
            raise ValueError("search.method=greedy cannot use words, a lexicon or a language model")
        if config.method == "beam":
            self._search = partial(
                search,
                beam=config.beam,
                nbest=min(nbest, config.beam),
                grammar=self.grammar,
                margin=config.margin or math.inf,
                exact=config.exact,
            )
        elif config.method == "lattice" and isinstance(recognizer, MmiRecognizer):
            search = partial(self._lattice_decoder(recognizer.token_grammar).search, nbest=nbest)
            self._search = lambda log_probs, lengths: recognizer.normalized(
                search(log_probs, lengths), log_probs, lengths
            )
        elif config.method == "lattice":
            self._search = partial(self._lattice_decoder().search, nbest=nbest)

    @cached_property
    def grammar(self) -> Grammar | None:
        """The grammar, which a search over ``HLG.pt`` reads only to score texts."""
        return make_grammar(self.tokenizer, self._config)

    def _lattice_decoder(self, token_grammar: Grammar | None = None) -> LatticeDecoder:
        config = self._config
        decoder = partial(
            LatticeDecoder,
            cache_dir=config.cache_dir,
            search_beam=config.search_beam,
            output_beam=config.lattice_beam,
            merge_repeated=self._merge_repeated,
        )
        lang = _lang(self.tokenizer, config)
        if lang is not None and lang.has_hlg:
            return decoder(lang, lm_weight=config.lm_weight, word_bonus=config.word_bonus)
        tokens = {str(token): token for token in range(1, len(self.tokenizer.symbols))}
        return decoder(self.grammar or token_grammar or Grammar(tokens))

    def __call__(self, log_probs: torch.Tensor, lengths: torch.Tensor) -> list[list[Hypothesis]]:
        """The hypotheses for `frame_outputs`. Where a grammar leaves none, the greedy one stands in, with a warning."""
        nbest_lists = self._search(log_probs, lengths)
        failed = [item for item, hypotheses in enumerate(nbest_lists) if not hypotheses]
        if failed and self._retry_beam:
            retried = self._search(log_probs[failed], lengths[failed], beam=self._retry_beam)
            for item, hypotheses in zip(failed, retried, strict=True):
                nbest_lists[item] = hypotheses
        if not self._has_words:  # any "words" are then only token ids
            nbest_lists = [
                [Hypothesis(entry.tokens, entry.score, frames=entry.frames) for entry in nbest] for nbest in nbest_lists
            ]
        if all(nbest_lists):
            return nbest_lists
        message = "%d utterances have no hypothesis under the grammar; a wider beam may help"
        logger.warning(message, nbest_lists.count([]))
        fallbacks = self._greedy(log_probs, lengths)
        return [hypotheses or fallback for hypotheses, fallback in zip(nbest_lists, fallbacks, strict=True)]

    def log_probs_along(self, outputs: torch.Tensor, hypothesis: Hypothesis) -> torch.Tensor:
        """One utterance's ``[frames, classes]`` log probabilities. A transducer's depend on the hypothesis."""
        return self._transducer.log_probs_along(outputs, hypothesis) if self._transducer else outputs

    def scores(self, log_probs: torch.Tensor, texts: Sequence[str]) -> np.ndarray:
        """The exact score of each text for one utterance's outputs, or -inf if this decoder cannot produce it."""
        spelled: dict[int, tuple[Label, float]] = {}  # each text's tokens, and its score in the grammar
        grammar = self.grammar  # a faulty file is an error, unlike a text that cannot be spelled
        for index, text in enumerate(texts):
            with suppress(ValueError):
                if grammar is None:
                    spelled[index] = self._open_lexicon.spell(split_words(text)), 0.0
                else:
                    spelled[index] = grammar.spelled(self._split_into_words(text))
        scores = np.full(len(texts), -np.inf)
        if spelled:
            labels, grammar_scores = zip(*spelled.values(), strict=True)
            scores[list(spelled)] = self._label_scores(log_probs, labels) + grammar_scores
        return scores

    @cached_property
    def _words_by_units(self) -> dict[tuple[str, ...], str]:
        return {tuple(split_units(word)): word for word in (self.grammar.words if self.grammar else []) if word}

    def _split_into_words(self, text: str) -> list[str]:
        """The grammar's words in ``text``.

        Spaces do not mark the words where a word holds a space or the script has none. The text is then split into
        the fewest words that cover it::

            fewest[end] = the shortest of fewest[start] + [word], over the words that equal units[start:end]
        """
        words = split_words(text)
        if all(self._words_by_units.get(tuple(split_units(word))) == word for word in words):
            return words
        units = split_units(text)
        fewest: dict[int, list[str]] = {0: []}
        for end in range(1, len(units) + 1):
            for start in range(max(end - _MAX_UNITS_PER_WORD, 0), end):
                word = self._words_by_units.get(tuple(units[start:end]))
                if word and start in fewest and (end not in fewest or len(fewest[start]) + 1 < len(fewest[end])):
                    fewest[end] = [*fewest[start], word]
        return fewest.get(len(units), words)


def check_search(config: SearchConfig, objective: str) -> None:
    """Refuse a search that a model of this objective cannot do."""
    if config.method == "lattice" and objective == "transducer":
        raise ValueError("search.method=lattice needs a CTC model; a transducer takes beam or greedy")
    if config.method == "lattice" and objective == "mmi" and _has_words(config):
        raise ValueError("a lattice search with words would lack an LF-MMI model's own bigram; set search.method=beam")


def _has_words(config: SearchConfig) -> bool:
    return any((config.lang, config.lexicon, config.words, config.lm))


def make_grammar(tokenizer: Tokenizer, config: SearchConfig) -> Grammar | None:
    """The grammar of the settings, if any. Its words are from the lang folder, lexicon, word list or ARPA file."""
    lang = _lang(tokenizer, config)
    if lang is None and config.lm is not None and is_fst_text(config.lm):
        raise ValueError(f"{config.lm} has words as ids, so it needs search.lang, the folder of its words.txt")
    lm = lang.lm if lang else None if config.lm is None else read_arpa(config.lm, cache_dir=config.cache_dir)
    if lang is not None:
        if lm is None and lang.has_hlg and config.method != "lattice" and config.lm_weight > 0:
            raise ValueError(
                f"{config.lang} has a language model only inside its HLG.pt: set search.method=lattice, or give "
                "its G.fst.txt or ARPA file as search.lm"
            )
        lexicon = lang.lexicon
    elif config.lexicon is not None:
        lexicon = pronunciation_lexicon(config.lexicon, tokenizer)
    elif config.words is not None:
        lexicon = word_list_lexicon(read_words(config.words), config.words, tokenizer)
    elif lm is not None:
        lexicon = word_list_lexicon((word for word in lm.words[1:] if word not in UNKNOWN), str(config.lm), tokenizer)
    else:
        return None
    try:
        return Grammar(lexicon, lm, lm_weight=config.lm_weight, word_bonus=config.word_bonus)
    except ValueError as error:
        files = " with ".join(str(path) for path in (config.lang or config.lexicon or config.words, config.lm) if path)
        raise ValueError(f"{files}: {error}") from None


def _lang(tokenizer: Tokenizer, config: SearchConfig) -> Lang | None:
    """The folder ``search.lang``, in the tokenizer's ids."""
    if config.lang is None:
        return None
    if config.words is not None:
        raise ValueError("search.lang has its own words, so search.words cannot be set too")
    return read_lang(config.lang, lm=config.lm, symbols=tokenizer.symbols, cache_dir=config.cache_dir)
