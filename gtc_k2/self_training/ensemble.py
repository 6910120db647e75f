"""What several teachers hear, as N-best lists in the first one's tokens."""

import logging
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.config import Config, SearchConfig
from gtc_k2.data.manifests.stored_labels import text_of
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.inference.decoder import Decoder
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.tokenizers.lexicons import OpenLexicon

logger = logging.getLogger(__name__)

_FAIR_WORDS = 20

Features = dict[Hashable, torch.Tensor]  # by the front end's identity, so that teachers share them


class _Hearing(NamedTuple):
    """One pass of one teacher over one utterance."""

    searcher: Decoder
    log_probs: torch.Tensor
    found: list[Hypothesis]

    def texts(self) -> list[str]:
        return [text_of(hypothesis, self.searcher.tokenizer) for hypothesis in self.found]


class TeacherEnsemble:
    """Words that the first teacher cannot spell are left out of the lists."""

    def __init__(self, teachers: Sequence[Recognizer], searches: Sequence[SearchConfig], config: Config) -> None:
        self._teachers, self._tokenizer, self._config = teachers, teachers[0].tokenizer, config
        self._searchers = [Decoder(teacher, own, own.nbest) for teacher, own in zip(teachers, searches, strict=True)]
        # A student makes the errors of a model of its own tokens anyway, so it learns more from the other kinds.
        first = config.search.first_weight or (1 if all(map(self._has_our_tokens, self._searchers)) else 1 / 3)
        if len(teachers) > 1 and config.search.first_weight is None and config.search.merge == "rescore":
            logger.info(
                "search.first_weight=%.2f, since the teachers' tokens %s", first, "agree" if first == 1 else "differ"
            )
        self._weights = np.repeat([first] + [1] * (len(teachers) - 1), config.search.passes)
        self._lexicon = OpenLexicon(self._tokenizer)

    def __call__(self, batch: Sequence[Features], merge: str | None = None) -> Iterator[list[list[Hypothesis]]]:
        """The lists of each utterance: one for each hearing, or one for all if they are rescored."""
        for hearings in zip(*self._hearings(batch), strict=True):
            pooled = (
                self._pooled(hearings)
                if len(hearings) > 1 and (merge or self._config.search.merge) == "rescore"
                else []
            )
            yield [pooled] if pooled else [*map(self._listed, hearings)]

    def _hearings(self, batch: Sequence[Features]) -> Iterator[list[_Hearing]]:
        settings = self._config.search
        for teacher, searcher in zip(self._teachers, self._searchers, strict=True) if batch else []:
            plain, augment = [own[teacher.front_end.identity] for own in batch], teacher.augmenter(self._config.augment)
            for number in range(settings.passes):
                heard = [augment(own, 0) for own in plain] if number and settings.noise != "dropout" else plain
                log_probs, lengths = teacher.log_probs(heard, dropout=number > 0 and settings.noise != "augment")
                items = zip(log_probs, lengths.tolist(), searcher(log_probs, lengths), strict=True)
                hearings = [_Hearing(searcher, scores[:length], found) for scores, length, found in items]
                if not self._has_our_tokens(searcher):
                    best = (text_of(own.found[0], searcher.tokenizer) for own in hearings)
                    self._check_spelling([word for text in best for word in text.split()])
                yield hearings

    def _pooled(self, hearings: Sequence[_Hearing]) -> list[Hypothesis]:
        """All texts by their mean score, so that one teacher can veto another's sure error, which a vote keeps."""
        heard: dict[str, Hypothesis | None] = {}  # in our tokens, which may be phones that no text can give
        for own in hearings:
            for text, hypothesis in zip(own.texts(), own.found, strict=True):
                heard[text] = heard.get(text) or (hypothesis if self._has_our_tokens(own.searcher) else None)
        texts = list(heard)
        scores = np.array([own.searcher.scores(own.log_probs, texts) for own in hearings])
        allowed = np.isfinite(scores)
        # What a teacher cannot spell gets its lowest score.
        scores = np.where(allowed, scores, scores.min(1, initial=0, where=allowed, keepdims=True))
        means = np.average(scores, 0, self._weights)
        order = [index for index in np.argsort(-means, kind="stable").tolist() if allowed[:, index].any()]
        best = ((texts[index], float(means[index])) for index in order[: self._config.search.nbest])
        return [replace(heard[text] or self._in_our_tokens(text), score=score) for text, score in best]

    def _listed(self, hearing: _Hearing) -> list[Hypothesis]:
        if self._has_our_tokens(hearing.searcher):
            return hearing.found
        return [self._in_our_tokens(text, own.score) for text, own in zip(hearing.texts(), hearing.found, strict=True)]

    def _has_our_tokens(self, searcher: Decoder) -> bool:
        return searcher.tokenizer.fingerprint == self._tokenizer.fingerprint

    def _in_our_tokens(self, text: str, score: float = 0.0) -> Hypothesis:
        words = [word for word in text.split() if word in self._lexicon]
        return Hypothesis(self._tokenizer.encode(" ".join(words)), score, words)

    def _check_spelling(self, heard: list[str]) -> None:
        if len(heard) >= _FAIR_WORDS and sum(word in self._lexicon for word in heard) < len(heard) / 2:
            raise ValueError(
                "the first teacher cannot spell most of what another hears, such as "
                f"{next(word for word in heard if word not in self._lexicon)!r}; check the letter case, or set "
                "search.words"
            )
