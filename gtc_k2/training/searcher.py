"""The search that a configuration asks for, ready for one recogniser."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial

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
from gtc_k2.words import split_units, split_words

logger = logging.getLogger(__name__)

_WIDE_BEAM = 1000
_MOST_UNITS_IN_WORD = 32


class Searcher:
    """A decoder: the greedy, beam or lattice search that the settings choose, with their grammar."""

    def __init__(self, recognizer: Recognizer, config: SearchConfig, nbest: int) -> None:
        self.tokenizer = recognizer.tokenizer
        self._merge = recognizer.merge_repeated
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
        """Each utterance's hypotheses. Where a grammar leaves none, the greedy one stands in, with a warning."""
        lists = self._search(log_probs, lengths)
        if self._wider_beam and (lost := [item for item, hypotheses in enumerate(lists) if not hypotheses]):
            again = self._search(log_probs[lost], lengths[lost], beam=self._wider_beam)
            for item, hypotheses in zip(lost, again, strict=True):
                lists[item] = hypotheses
        if self._grammar is None:
            lists = [[Hypothesis(h.tokens, h.score) for h in hypotheses] for hypotheses in lists]
        if all(lists):
            return lists
        logger.warning("%d utterances have no hypothesis under the grammar; a wider beam may help", lists.count([]))
        return [
            hypotheses or fallback for hypotheses, fallback in zip(lists, self._greedy(log_probs, lengths), strict=True)
        ]

    def scores(self, log_probs: torch.Tensor, texts: Sequence[str]) -> np.ndarray:
        """The exact score of each text for ``[frames, classes]``, or -inf for one that this search cannot find."""
        spelled = {index: label for index, text in enumerate(texts) if (label := self._spelled(text))}
        scores = np.full(len(texts), -np.inf)
        if spelled:
            labels, gains = zip(*spelled.values(), strict=True)
            scores[list(spelled)] = label_scores(log_probs, labels, merge_repeated=self._merge) + gains
        return scores

    def _spelled(self, text: str) -> tuple[Label, float] | None:
        try:
            return self._grammar.spelled(self._words(text)) if self._grammar else (self.tokenizer.encode(text), 0.0)
        except ValueError:
            return None

    @cached_property
    def _words_by_units(self) -> dict[tuple[str, ...], str]:
        return {tuple(split_units(word)): word for word in (self._grammar.words if self._grammar else [])}

    def _words(self, text: str) -> list[str]:
        """The grammar's words in ``text``.

        Spaces do not mark them where a word holds one or the script has none. Then they are the fewest that fit.
        """
        words = split_words(text)
        if all(self._words_by_units.get(tuple(split_units(word))) == word for word in words):
            return words
        units = split_units(text)
        fewest: dict[int, list[str]] = {0: []}  # by the number of units that they cover
        for end in range(1, len(units) + 1):
            for start in range(max(end - _MOST_UNITS_IN_WORD, 0), end):
                word = self._words_by_units.get(tuple(units[start:end]))
                if word and start in fewest and (end not in fewest or len(fewest[start]) + 1 < len(fewest[end])):
                    fewest[end] = [*fewest[start], word]
        return fewest.get(len(units), words)


def make_grammar(tokenizer: Tokenizer, config: SearchConfig) -> Grammar | None:
    """The grammar of the settings, if any. Its words are the lexicon's, the word list's or the language model's."""
    lm = None if config.lm is None else read_arpa(config.lm)
    lexicon: Mapping[str, Sequence[int] | Mapping[tuple[int, ...], float]]
    if config.lexicon is not None:
        lexicon = read_lexicon(config.lexicon, tokenizer.symbols)
    elif config.words is not None:
        lexicon = _spelled(read_words(config.words), tokenizer, config.words)
    elif lm is not None:
        lexicon = _spelled((word for word in lm.words[1:] if word not in UNKNOWN), tokenizer, str(config.lm))
    else:
        return None
    try:
        return Grammar(
            lexicon, lm, separator=tokenizer.separator, lm_weight=config.lm_weight, word_bonus=config.word_bonus
        )
    except ValueError as error:
        files = " with ".join(str(path) for path in (config.lexicon or config.words, config.lm) if path)
        raise ValueError(f"{files}: {error}") from None


def _spelled(words: Iterable[str], tokenizer: Tokenizer, path: str) -> dict[str, list[int]]:
    """The tokens of those words of the file ``path`` that the model can spell."""
    spellings = {word: _tokens(word, tokenizer) for word in words}
    lexicon = {word: tokens for word, tokens in spellings.items() if tokens}
    unspellable = [word for word in spellings if word not in lexicon]
    if not lexicon:
        raise ValueError(
            f"{path}: the model can spell none of the search's words, such as {unspellable[:1]}; check the letter case"
        )
    miscased = [
        word
        for word in unspellable
        if any(twin not in lexicon and _tokens(twin, tokenizer) for twin in (word.lower(), word.upper()))
    ]
    if len(miscased) > sum(word.lower() != word.upper() for word in lexicon):
        raise ValueError(
            f"{path}: the model can spell {len(miscased):,} of its {len(spellings):,} words only in another letter "
            f"case, such as {miscased[0]!r}; convert the file"
        )
    if unspellable:
        logger.warning(
            "the search leaves out %d words that the model cannot spell (%.1f%% of %s), such as %s",
            len(unspellable),
            100 * len(unspellable) / len(spellings),
            path,
            unspellable[0],
        )
    return lexicon


def _tokens(word: str, tokenizer: Tokenizer) -> list[int]:
    """The word's tokens, or none if the model cannot spell it."""
    try:
        tokens = tokenizer.encode(word)
    except ValueError:
        return []
    return tokens if any(token != tokenizer.separator for token in tokens) else []
