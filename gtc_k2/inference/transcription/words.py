"""Words with their times, and their posteriors against rival words.

An N-best list of a whole utterance varies only its least certain words. So each word gets a list of its own: the frames
between its two neighbours are searched again, with the neighbours held fixed. For the hypotheses ``h`` of that search,

    confidence(word) = sum of exp(scale * score(h)) over the h that have the word / the same sum over all h
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.config import SearchConfig
from gtc_k2.data.features.filterbanks import padded
from gtc_k2.data.sampling import by_duration
from gtc_k2.decoding.alignment import Span, align
from gtc_k2.decoding.beam.search import beam_search
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.decoding.rescoring import with_scores
from gtc_k2.graphs.algorithms.slot_alignment import GAP
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.builders.word_graph import WordGraph
from gtc_k2.graphs.confusion import slot_table
from gtc_k2.inference.decoder import Decoder
from gtc_k2.inference.mmi import MmiRecognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.seq2seq.recognizer import Transcripts
from gtc_k2.inference.transducer import TransducerRecognizer
from gtc_k2.text.spoken.punctuation import without_punctuation
from gtc_k2.text.words import is_unspaced, join_units, split_units

SCALE = 1.0  # of the scores; benchmarks/confidence.py finds none that is better calibrated

_NBEST = 20
_MARGIN = 10.0  # in scaled scores; a rival further below the best would not show in four decimals
_LM_CONTEXT = 2  # words on each side, as a trigram or a transducer's predictor needs
_BATCH_SCORES = 2**22
_MIN_RIVAL = 0.001


class Word(NamedTuple):
    """A recognised word, its times in seconds, and the probability that it is right.

    ``rivals`` has what else may have been said in its place, likeliest first; the empty text stands for no word.
    A sequence-to-sequence model gives no times.
    """

    text: str
    start: float | None
    end: float | None
    confidence: float
    rivals: dict[str, float]


class _Place(NamedTuple):
    """A word with its neighbours, and the scores in which to search for its rivals."""

    word: str
    start: int  # frames
    end: int
    before: list[str]
    after: list[str]
    scores: torch.Tensor
    outputs: torch.Tensor  # the model's, for the word and its neighbours


class WordDecoder:
    """The search that the settings choose, giving the best hypothesis as `Word`s."""

    def __init__(self, recognizer: Recognizer, config: SearchConfig, scale: float = SCALE) -> None:
        self.decoder = Decoder(recognizer, replace(config, nbest=1), 1)
        self._recognizer = recognizer
        self._grammar = self.decoder.grammar
        self._mmi = recognizer if isinstance(recognizer, MmiRecognizer) else None
        self._rival_grammar = self._grammar or (self._mmi.token_grammar if self._mmi else None)
        self._scale = scale

    def __call__(self, outputs: torch.Tensor, lengths: torch.Tensor) -> list[list[Word]]:
        """The words of each utterance of ``[batch, frames, classes]``."""
        return self.words_of(outputs, lengths, [nbest[0] for nbest in self.decoder(outputs, lengths)])

    def words_of(
        self, outputs: torch.Tensor, lengths: torch.Tensor, hypotheses: Sequence[Hypothesis]
    ) -> list[list[Word]]:
        """The words of one given hypothesis for each utterance, or none where that has no path through the frames."""
        items = zip(outputs, lengths.tolist(), hypotheses, strict=True)
        scores = [self.decoder.log_probs_along(frames[:length], best).cpu() for frames, length, best in items]
        graphs = GraphBatch.build([best.tokens for best in hypotheses], merge_repeated=self._recognizer.merge_repeated)
        log_probs, lengths = padded(scores)
        spans = (path.tokens for path in align(log_probs, graphs, lengths))
        places = [list(self._places(*item)) for item in zip(outputs, scores, hypotheses, spans, strict=True)]
        words = iter(self._rated([place for utterance in places for place in utterance], log_probs.shape[2]))
        return [[next(words) for _ in utterance] for utterance in places]

    def _word_spans(self, hypothesis: Hypothesis) -> list[WordSpan]:
        if hypothesis.words is None or self._grammar is None:
            return self._recognizer.tokenizer.word_spans(hypothesis.tokens)
        if not hypothesis.words:
            return []
        return self._grammar.lexicon.word_spans(WordGraph.of_pieces(hypothesis.words), hypothesis.tokens)

    def _places(
        self, outputs: torch.Tensor, log_probs: torch.Tensor, hypothesis: Hypothesis, tokens: list[Span]
    ) -> Iterator[_Place]:
        if not tokens:
            return
        spans = self._word_spans(hypothesis)
        context = 1 if self._rival_grammar is None and self._recognizer.is_ctc else _LM_CONTEXT
        # Two frames for each token, which allow only that token and then only the blank.
        fixed = log_probs.new_full((2 * len(tokens), log_probs.shape[1]), -math.inf)
        fixed[torch.arange(0, len(fixed), 2), hypothesis.tokens] = 0.0
        fixed[1::2, 0] = 0.0

        def spelling(words: list[WordSpan]) -> torch.Tensor:
            return fixed[2 * words[0].start : 2 * words[-1].end - 1] if words else fixed[:0]

        def frames_around(first_token: int, end_token: int) -> slice:
            first = tokens[first_token - 1].end if first_token else 0
            return slice(first, tokens[end_token].start if end_token < len(tokens) else len(log_probs))

        for number, span in enumerate(spans):
            before = spans[max(number - context, 0) : number]
            after = spans[number + 1 : number + 1 + context]
            between = frames_around(before[-1].end if before else 0, after[0].start if after else len(tokens))
            around = frames_around(before[0].start if before else 0, after[-1].end if after else len(tokens))
            yield _Place(
                word=str(span.word),
                start=tokens[span.start].start,
                end=tokens[span.end - 1].end,
                before=[str(neighbour.word) for neighbour in before],
                after=[str(neighbour.word) for neighbour in after],
                scores=torch.cat([spelling(before), log_probs[between], spelling(after)]),
                outputs=outputs[around],
            )

    def _rated(self, places: Sequence[_Place], classes: int) -> list[Word]:
        step = self._recognizer.frame_seconds
        words = {}
        for indexes in by_duration([len(place.scores) for place in places], _BATCH_SCORES / classes):
            lists = beam_search(
                *padded([places[index].scores for index in indexes]),
                beam=_NBEST,
                nbest=_NBEST,
                grammar=self._rival_grammar,
                # Under a grammar, the prefix that leads may turn out to be no word.
                margin=_MARGIN / self._scale if self._grammar is None else math.inf,
                merge_repeated=self._recognizer.merge_repeated,
            )
            for index, nbest in zip(indexes, lists, strict=True):
                place = places[index]
                nbest = self._rescored(place, nbest)
                texts = (_said_in(place, self._words(hypothesis)) for hypothesis in nbest)
                posteriors = _posteriors(place.word, texts, [self._scale * hypothesis.score for hypothesis in nbest])
                words[index] = Word(place.word, place.start * step, place.end * step, *posteriors)
        return [words[index] for index in range(len(places))]

    def _rescored(self, place: _Place, nbest: list[Hypothesis]) -> list[Hypothesis]:
        """The list with the parts of the model that its search lacked."""
        if isinstance(self._recognizer, TransducerRecognizer):  # the search had the best hypothesis's contexts
            return with_scores(nbest, self._recognizer.label_scores(place.outputs, [entry.tokens for entry in nbest]))
        return self._mmi.with_ngram(nbest) if self._mmi and self._grammar else nbest

    def _words(self, hypothesis: Hypothesis) -> list[str]:
        if hypothesis.words is not None and self._grammar is not None:
            return hypothesis.words
        text = self._recognizer.tokenizer.decode(hypothesis.tokens)
        return [str(span.word) for span in self._word_spans(hypothesis)] if is_unspaced(text) else text.split()


def untimed_words(nbest: Transcripts) -> list[Word]:
    """The words of a list's best text, each against what the other texts have in its slot.

    Letter case and punctuation make no rival.
    """
    texts = [split_units(text) for text in nbest.texts]
    plain = [[without_punctuation(word).casefold() or word for word in text] for text in texts]
    symbols, table = slot_table(plain, lambda rank: f"hypothesis {rank + 1}")
    slots = [["" if code == GAP else symbols[code] for code in slot] for slot in table.tolist() if slot[0] != GAP]
    scores = [SCALE * score for score in nbest.scores]
    return [
        Word(word, None, None, *_posteriors(slot[0], slot, scores)) for word, slot in zip(texts[0], slots, strict=True)
    ]


def _said_in(place: _Place, words: list[str]) -> str:
    """What a hypothesis has between the neighbours. A word that it adds beside the place's own is no rival to that."""
    for neighbour in place.before:
        if words and words[0] == neighbour:
            words = words[1:]
    for neighbour in reversed(place.after):
        if words and words[-1] == neighbour:
            words = words[:-1]
    return place.word if place.word in words else join_units(words)


def _posteriors(word: str, texts: Iterable[str], scores: Sequence[float]) -> tuple[float, dict[str, float]]:
    """The share of ``word`` among the texts with these log scores, and the shares of the others."""
    shares: dict[str, float] = defaultdict(float)
    total = float(np.logaddexp.reduce(scores))
    for text, score in zip(texts, scores, strict=True):
        shares[text] += math.exp(score - total)
    confidence = min(shares.pop(word, 0.0), 1.0)
    return confidence, {
        text: share for text, share in sorted(shares.items(), key=lambda entry: -entry[1]) if share >= _MIN_RIVAL
    }
