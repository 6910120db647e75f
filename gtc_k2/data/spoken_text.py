"""Decides which transcripts a model needs in their spoken forms, and maps spoken words back to the written ones."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import cast

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.errors import UnknownWord
from gtc_k2.graphs.builders.lexicon import Lexicon
from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.builders.word_graph import written_spans
from gtc_k2.text.markup import Mark
from gtc_k2.text.spoken.forms import Piece, SpokenForm, SpokenWord, as_alternations, likeliest_words
from gtc_k2.text.spoken.languages import ENGLISH, find_language, language_code
from gtc_k2.text.spoken.verbalizer import spoken_forms
from gtc_k2.text.spoken.vocabulary import Vocabulary
from gtc_k2.tokenizers.base import Tokenizer

logger = logging.getLogger(__name__)

_DIGITS = re.compile(r"\d+")
_ENGLISH_WORD = re.compile(r"\b(?:the|and|that|with|this|you|it|they|have|were|from|which|what)\b", re.IGNORECASE)


class TranscriptVerbalizer:
    """Turns the transcripts that a model's lexicon cannot spell as they stand into spoken forms that it can."""

    def __init__(self, tokenizer: Tokenizer, lexicon: Lexicon, config: LabelConfig) -> None:
        self._config = config
        self._language = config.language and language_code(config.language)
        self._lexicon = lexicon
        self._words = _SpelledWords(lexicon)
        if config.lexicon:
            self._vocabulary = Vocabulary(self._words, lexicon.words)
        else:
            self._vocabulary = Vocabulary(self._words, tokenizer.symbols, spells_letters=tokenizer.kind != "word")
        self._has_logged = False

    def __call__(self, transcripts: Sequence[list[str | Mark]], language: str | None) -> Sequence[Sequence[Piece]]:
        """The transcripts of one utterance, whose supervision names ``language``: all as they are, or all spoken."""
        words = [piece for transcript in transcripts for piece in transcript if isinstance(piece, str)]
        if not self._is_needed(words):
            return transcripts
        code = self._language or (find_language(language) if language else self._presumed_language(words))
        spoken = [self._fitted(spoken_forms(transcript, code), code) for transcript in transcripts]
        said = [word for forms in spoken for word in likeliest_words(forms)]
        unspelled = [word for word in said if word not in self._words]
        numeral = next(filter(_DIGITS.search, said if self._config.verbalize else unspelled), None)
        if numeral and code is None:
            reason = f"numbers cannot be read in {language}" if language else "labels.language is not set"
            raise UnknownWord(f"{numeral!r} has to be read aloud, but {reason}")
        if not unspelled and not self._has_logged:
            self._log(words, code)
        return spoken

    def forms_of(self, words: Sequence[str]) -> list[SpokenForm]:
        """The readings of a text without markup. A word that cannot be spelled keeps its form, and is no error."""
        if not self._is_needed(words):
            return [(word, {word: 1.0}) for word in words]
        code = self._language or self._presumed_language(words)
        forms = cast(list[SpokenForm], spoken_forms(words, code))
        keys = [(written, *readings.items()) for written, readings in forms]
        distinct = dict(zip(keys, forms, strict=True))  # a book has each word many times
        fitted = dict(zip(distinct, self._fitted([*distinct.values()], code), strict=True))
        return [cast(SpokenForm, fitted[key]) for key in keys]

    def _is_needed(self, words: Sequence[str]) -> bool:
        if self._config.verbalize is not None:
            return self._config.verbalize
        return not all(map(self._stands, dict.fromkeys(words)))  # alternatives share most of their words

    def _fitted(self, forms: Sequence[SpokenForm | Mark], language: str | None) -> list[SpokenForm | Mark]:
        fit = self._vocabulary.fitted if self._config.verbalize else self._vocabulary.with_written
        return fit(forms, language == ENGLISH)

    def _stands(self, word: str) -> bool:
        """Whether ``word`` needs no other form. Any fault but a missing token is for the lexicon to report."""
        if word in self._words:
            return True
        try:
            self._lexicon.spellings(word)
        except UnknownWord:
            return False
        except ValueError:
            pass
        return not _DIGITS.search(word)

    def _presumed_language(self, words: Sequence[str]) -> str | None:
        """English, unless the vocabulary has other letters and the text shows no sign of being English."""
        return ENGLISH if self._vocabulary.has_english_alphabet or _ENGLISH_WORD.search(" ".join(words)) else None

    def _log(self, words: Sequence[str], language: str | None) -> None:
        self._has_logged = True
        example = next((word for word in words if not self._stands(word)), None)
        logger.info(
            "written text becomes a graph of its spoken forms, %s, since %s",
            f"with labels.language={language}" if language else "without its case and punctuation",
            "labels.verbalize=true" if self._config.verbalize else f"the model cannot spell words such as {example!r}",
        )


class _SpelledWords:
    """The words of a lexicon, but not those whose digits a tokenizer without ``<unk>`` drops."""

    def __init__(self, lexicon: Lexicon) -> None:
        self._lexicon = lexicon

    def __contains__(self, word: object) -> bool:
        lexicon = self._lexicon
        if not isinstance(word, str) or word not in lexicon:
            return False
        if word.isalpha() or not _DIGITS.search(word):
            return True
        rest = _DIGITS.sub("", word)
        return rest not in lexicon or lexicon.spellings(rest) != lexicon.spellings(word)


def on_written_words(spans: Sequence[WordSpan], transcripts: Sequence[Sequence[Piece]]) -> list[WordSpan]:
    """The spans of a path through merged ``transcripts``, with a written word wherever one of its readings was said.

    The first transcript that has such a word there supplies it.
    """
    from gtc_k2.scoring.nearest_path import nearest_path  # which loads Numba

    said = [str(span.word) for span in spans]
    words = [span.word if isinstance(span.word, int) else str(span.word) for span in spans]
    offset = 0
    for transcript in transcripts:
        path = nearest_path(as_alternations(transcript, offset), said)
        offset += len(transcript)
        blocks = SequenceMatcher(None, path, said, autojunk=False).get_matching_blocks()
        matches = {block.a + step: block.b + step for block in blocks for step in range(block.size)}
        readings = defaultdict(list)
        for index, word in enumerate(path):
            if isinstance(word, SpokenWord):
                readings[word.position].append(index)
        for indexes in readings.values():
            targets = [matches[index] for index in indexes if index in matches]
            is_whole = len(targets) == len(indexes) and targets[-1] - targets[0] == len(targets) - 1
            if is_whole and not any(isinstance(words[target], SpokenWord) for target in targets):
                words[targets[0] : targets[-1] + 1] = path[indexes[0] : indexes[-1] + 1]
    return written_spans(span._replace(word=word) for span, word in zip(spans, words, strict=True))
