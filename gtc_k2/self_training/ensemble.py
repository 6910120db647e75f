"""The teacher ensemble, which decodes with several teachers and merges their N-best lists."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from lhotse.cut import Cut

from gtc_k2.config import Config, SearchConfig
from gtc_k2.data.manifests.stored_labels import text_of
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.inference.decoder import Decoder
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.tokenizers.lexicons import OpenLexicon
from gtc_k2.tokenizers.units import text_units

logger = logging.getLogger(__name__)

_MIN_CHECKED_WORDS = 20

Features = dict[Hashable, torch.Tensor]  # by the front end's identity, so that teachers share them
_Outputs = tuple[torch.Tensor, torch.Tensor]  # a teacher's for one batch, and their lengths


def can_join(teachers: Sequence[Recognizer], searches: Sequence[SearchConfig]) -> bool:
    """Whether the first teacher has most of each other one's letters, in the same case, and so can spell its words."""
    # The symbols of a teacher with a lexicon are phones, which say nothing of its words.
    alphabets = [
        None
        if search.lexicon or search.lang
        else {*filter(str.isalpha, "".join(text_units(teacher.tokenizer.symbols)))}
        for teacher, search in zip(teachers, searches, strict=True)
    ]
    first, *others = alphabets
    return not first or all(2 * len(first & letters) >= len(letters) for letters in others if letters)


class _DecodingPass(NamedTuple):
    """One teacher's pass over one utterance."""

    decoder: Decoder
    outputs: torch.Tensor
    hypotheses: list[Hypothesis]

    def texts(self) -> list[str]:
        """The text of each hypothesis."""
        return [text_of(hypothesis, self.decoder.tokenizer) for hypothesis in self.hypotheses]


class TeacherEnsemble:
    """Teachers that decode the same utterances. Their N-best lists are given in the first teacher's tokens.

    Words that the first teacher cannot spell are left out.
    """

    def __init__(self, teachers: Sequence[Recognizer], searches: Sequence[SearchConfig], config: Config) -> None:
        self._teachers = teachers
        self._tokenizer = teachers[0].tokenizer
        self._config = config
        self._decoders = [
            Decoder(teacher, search, search.nbest) for teacher, search in zip(teachers, searches, strict=True)
        ]
        # A student tends to repeat the errors of a teacher with the same tokens, so it learns more from the others.
        first_weight = config.search.first_weight or (1 if all(map(self._shares_tokens, self._decoders)) else 1 / 3)
        if len(teachers) > 1 and config.search.first_weight is None and config.search.merge == "rescore":
            reason = "agree" if first_weight == 1 else "differ"
            logger.info("search.first_weight=%.2f, since the teachers' tokens %s", first_weight, reason)
        self._weights = [first_weight] + [1] * (len(teachers) - 1)
        self._lexicon = OpenLexicon(self._tokenizer)

    def __call__(self, batch: Sequence[Features], merge: str | None = None) -> Iterator[list[list[Hypothesis]]]:
        """The N-best lists of each utterance: one for each teacher, or a single one if they are rescored."""
        inputs = ((teacher, [features[teacher.front_end.identity] for features in batch]) for teacher in self._teachers)
        return (
            self._merged((teacher.frame_outputs(features) for teacher, features in inputs), merge)
            if batch
            else iter(())
        )

    def of_long(self, utterance: Cut) -> list[list[Hypothesis]]:
        """The same for one utterance that the teachers must take in windows."""
        seconds = self._config.search.batch_seconds
        outputs = (torch.cat(list(teacher.output_blocks(utterance, seconds))) for teacher in self._teachers)
        return next(self._merged(((frames[None], torch.tensor([len(frames)])) for frames in outputs), None))

    def _merged(self, outputs: Iterable[_Outputs], merge: str | None) -> Iterator[list[list[Hypothesis]]]:
        rescores = (merge or self._config.search.merge) == "rescore"
        for passes in zip(*self._decode(outputs), strict=True):
            rescored = self._rescored(passes) if rescores and len(passes) > 1 else []
            yield [rescored] if rescored else [*map(self._nbest, passes)]

    def _decode(self, outputs: Iterable[_Outputs]) -> Iterator[list[_DecodingPass]]:
        """The batch's results for each teacher."""
        for (frames, lengths), decoder in zip(outputs, self._decoders, strict=True):
            items = zip(frames, lengths.tolist(), decoder(frames, lengths), strict=True)
            passes = [_DecodingPass(decoder, scores[:length], nbest) for scores, length, nbest in items]
            if not self._shares_tokens(decoder):
                best_texts = (text_of(decoding.hypotheses[0], decoder.tokenizer) for decoding in passes)
                self._check_spelling([word for text in best_texts for word in text.split()])
            yield passes

    def _rescored(self, passes: Sequence[_DecodingPass]) -> list[Hypothesis]:
        """One list of all texts, ranked by their mean score. Unlike a vote, this can overrule a confident error."""
        # The first teacher's hypothesis is used where there is one, since a text does not determine its phones.
        by_text: dict[str, Hypothesis | None] = {}
        for decoding in passes:
            for text, hypothesis in zip(decoding.texts(), decoding.hypotheses, strict=True):
                by_text[text] = by_text.get(text) or (hypothesis if self._shares_tokens(decoding.decoder) else None)
        texts = list(by_text)
        scores = np.array([decoding.decoder.scores(decoding.outputs, texts) for decoding in passes])
        allowed = np.isfinite(scores)
        # A text that a teacher cannot spell gets that teacher's lowest score.
        scores = np.where(allowed, scores, scores.min(1, initial=0, where=allowed, keepdims=True))
        means = np.average(scores, 0, self._weights)
        order = [index for index in np.argsort(-means, kind="stable").tolist() if allowed[:, index].any()]
        best = ((texts[index], float(means[index])) for index in order[: self._config.search.nbest])
        return [replace(by_text[text] or self._retokenized(text), score=score) for text, score in best]

    def _nbest(self, decoding: _DecodingPass) -> list[Hypothesis]:
        if self._shares_tokens(decoding.decoder):
            return decoding.hypotheses
        pairs = zip(decoding.texts(), decoding.hypotheses, strict=True)
        return [self._retokenized(text, hypothesis.score) for text, hypothesis in pairs]

    def _shares_tokens(self, decoder: Decoder) -> bool:
        return decoder.tokenizer.fingerprint == self._tokenizer.fingerprint

    def _retokenized(self, text: str, score: float = 0.0) -> Hypothesis:
        words = [word for word in text.split() if word in self._lexicon]
        return Hypothesis(self._tokenizer.encode(" ".join(words)), score, words)

    def _check_spelling(self, words: list[str]) -> None:
        unknown = [word for word in words if word not in self._lexicon]
        if len(words) >= _MIN_CHECKED_WORDS and len(unknown) > len(words) / 2:
            raise ValueError(
                f"the first teacher cannot spell most of another teacher's words, such as {unknown[0]!r}; check the "
                "letter case, or set search.words"
            )
