"""The `Lexicon` of a model: from its tokenizer, a file of pronunciations, or a list of words."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial

from gtc_k2.graphs.builders.lexicon import Lexicon
from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.builders.word_graph import WordGraph
from gtc_k2.graphs.formats.lexicon import read_lexicon
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.tokenizers.base import Tokenizer

logger = logging.getLogger(__name__)


class OpenLexicon(Lexicon):
    """A lexicon of every word that a tokenizer can spell, in up to ``segmentations`` ways."""

    def __init__(self, tokenizer: Tokenizer, segmentations: int = 1) -> None:
        super().__init__(partial(tokenizer.spellings, limit=segmentations), tokenizer.separator)
        self._tokenizer = tokenizer
        self._segmentations = segmentations

    def spell(self, words: Sequence[str]) -> list[int] | LabelGraph:
        """A plain sentence's tokens or, if it has several segmentations, their graph."""
        return super().spell(words) if self._segmentations > 1 else self._tokenizer.encode(" ".join(words))

    def word_spans(self, words: WordGraph | None, tokens: Sequence[int]) -> list[WordSpan]:
        """The words of ``tokens``, with their positions. Without a graph, the tokens show where words begin."""
        return self._tokenizer.word_spans(tokens) if words is None else super().word_spans(words, tokens)


def pronunciation_lexicon(path: str, tokenizer: Tokenizer) -> Lexicon:
    """The lexicon in the file ``path``, whose units are the tokenizer's symbols."""
    return Lexicon(read_lexicon(path, tokenizer.symbols), tokenizer.separator, name=path)


def word_list_lexicon(words: Iterable[str], path: str, tokenizer: Tokenizer) -> Lexicon:
    """The lexicon of those ``words``, from the file ``path``, that the tokenizer can spell."""
    spellable = OpenLexicon(tokenizer)
    spellings = {}
    unspellable = []
    for word in words:
        if word in spellable:
            spellings[word] = [*spellable.spellings(word)]
        else:
            unspellable.append(word)
    if not spellings:
        raise ValueError(
            f"{path}: the model can spell none of the search's words, such as {unspellable[:1]}; check the letter case"
        )
    total = len(spellings) + len(unspellable)
    miscased = [
        word
        for word in unspellable
        if any(twin not in spellings and twin in spellable for twin in (word.lower(), word.upper()))
    ]
    if len(miscased) > sum(word.lower() != word.upper() for word in spellings):
        raise ValueError(
            f"{path}: the model can spell {len(miscased):,} of its {total:,} words only in another letter "
            f"case, such as {miscased[0]!r}; convert the file"
        )
    if unspellable:
        logger.warning(
            "the search leaves out %d words that the model cannot spell (%.1f%% of %s), such as %s",
            *(len(unspellable), 100 * len(unspellable) / total, path, unspellable[0]),
        )
    return Lexicon(spellings, tokenizer.separator, name=path)
