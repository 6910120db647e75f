"""A sequence-to-sequence model as a teacher: from utterances of any length to N-best lists of text."""

import heapq
import logging
import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from lhotse.cut import Cut
from scipy.ndimage import uniform_filter1d

from gtc_k2.config import Config, SearchConfig
from gtc_k2.data.features.audio import samples_of
from gtc_k2.data.manifests.io import name_of, supervision_of
from gtc_k2.data.manifests.stored_labels import Source
from gtc_k2.data.sampling import by_duration
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.experiment.process_group import choose_device
from gtc_k2.inference.seq2seq.families import FAMILIES, Family, Whisper
from gtc_k2.inference.seq2seq.guards import is_steady, max_tokens
from gtc_k2.inference.seq2seq.search import AttentionDecoder, attention_search
from gtc_k2.models.hub import from_pretrained, json_file, load_model, pretrained_digest
from gtc_k2.models.precision import computing_in, inference_dtype
from gtc_k2.skipping import Skipped
from gtc_k2.text.words import split_words

logger = logging.getLogger(__name__)

_WINDOW_SECONDS = 30
_SHORTEST_SECONDS = 0.2  # what the convolutions of every family span
_PAUSE_SECONDS = 0.2
_BATCH_WINDOWS = 24  # each holds the encoder's keys and values for every layer of the decoder
_MIN_BEAM = 5
_MARGIN = 8.0
_MAX_NO_SPEECH = 0.6  # as in OpenAI's decoder
_SURE_TOKEN_SCORE = -0.5  # OpenAI's -1 lets "Thank you." pass for the tone of a room
_MIN_TOKEN_SCORE = -2.5  # a decoder that understands nothing stops after a word, since each one costs so much


class Transcripts(NamedTuple):
    """An utterance's texts and their log probabilities, best first.

    If the model's output for some of the audio was rejected, the texts lack that part and ``is_whole`` is false.
    """

    texts: list[str]
    scores: list[float]
    is_whole: bool = True


_SILENCE = Transcripts([""], [0.0])
_REJECTED = Transcripts([""], [0.0], is_whole=False)


@dataclass(eq=False)
class Seq2SeqRecognizer:
    """Whisper, Moonshine or Speech2Text, as `load_teacher` returns it. It writes text, and cannot align or be trained.

    ``origin`` names the model, as its pseudo-labels record it.
    """

    _family: Family
    _digest: str
    _encoder_dtype: torch.dtype
    origin: Source = field(default_factory=Source)

    def digest(self) -> str:
        """A short hash of the weights, the settings and the language."""
        return self._digest

    def transcripts(
        self, config: SearchConfig, utterances: Sequence[Cut], skipped: Skipped
    ) -> Iterator[tuple[int, Transcripts]]:
        """The index and the N-best list of each utterance. One that cannot be read is noted in ``skipped``."""
        rate = self._family.extractor.sampling_rate
        seconds = getattr(self._family.extractor, "chunk_length", _WINDOW_SECONDS)
        for indexes in by_duration([utterance.duration for utterance in utterances], config.batch_seconds):
            windows = {}
            for index in indexes:
                with skipped.catching(name_of(utterances[index])):
                    windows[index] = split_at_pauses(samples_of(utterances[index], rate), rate, seconds)
            flat = [window for parts in windows.values() for window in parts]
            languages = [supervision_of(utterances[index]).language for index in windows for _ in windows[index]]
            batches = (slice(start, start + _BATCH_WINDOWS) for start in range(0, len(flat), _BATCH_WINDOWS))
            decoded = (nbest for batch in batches for nbest in self._decode(flat[batch], languages[batch], config))
            for index, parts in windows.items():
                yield index, concatenated([next(decoded) for _ in parts], config.nbest)

    @torch.no_grad()
    def _decode(
        self, windows: Sequence[np.ndarray], languages: Sequence[str | None], config: SearchConfig
    ) -> list[Transcripts]:
        family = self._family
        rate = family.extractor.sampling_rate
        results = [_SILENCE] * len(windows)
        sounding = [index for index, window in enumerate(windows) if not is_steady(window, rate)]
        if not sounding:
            return results
        shortest = int(_SHORTEST_SECONDS * rate)
        inputs = [np.pad(windows[index], (0, max(shortest - len(windows[index]), 0))) for index in sounding]
        with computing_in(self._encoder_dtype, family.hf_model.device):
            encodings = [family.encode(samples, config.exact) for samples in inputs]
        decoder = AttentionDecoder(family.hf_model, encodings)
        logits, no_speech = family.prompt(decoder, [languages[index] for index in sounding])
        limits = [min(max_tokens(len(samples) / rate), family.max_tokens) for samples in inputs]
        beam = 1 if config.method == "greedy" else min(config.beam, max(config.nbest, _MIN_BEAM))
        lists = attention_search(decoder, logits, family.vocabulary, limits, beam, config.margin or _MARGIN)
        for index, hypotheses, probability in zip(sounding, lists, no_speech, strict=True):
            results[index] = _REJECTED if _is_invented(hypotheses, probability) else self._distinct(hypotheses)
        return results

    def _distinct(self, hypotheses: Sequence[Hypothesis]) -> Transcripts:
        """Hypotheses that differ only in case and punctuation become the best of them, with their summed weight."""
        groups: dict[tuple[str, ...], tuple[str, float]] = {}
        for hypothesis in hypotheses:
            words = split_words(self._family.hf_tokenizer.decode(hypothesis.tokens, clean_up_tokenization_spaces=False))
            key = tuple(filter(None, (_bare(word) for word in words)))
            text, score = groups.get(key, (" ".join(words) if key else "", -math.inf))
            groups[key] = text, float(np.logaddexp(score, hypothesis.score))
        texts, scores = zip(*sorted(groups.values(), key=lambda group: -group[1]), strict=True)
        return Transcripts(list(texts), list(scores))


def load_seq2seq(name: str, config: Config) -> Seq2SeqRecognizer:
    """The model of a hub name or a folder, on its device."""
    kind = json_file(name, "config.json").get("model_type")
    if kind not in FAMILIES:
        raise ValueError(
            f"{name} is a {kind} model, and the sequence-to-sequence models that run here are {', '.join(FAMILIES)}; "
            "merge its transcripts with `gtc-k2 graph`"
        )
    hf_model, missing_weights = load_model("AutoModelForSpeechSeq2Seq", name)
    if missing_weights:
        raise ValueError(f"{name} lacks {len(missing_weights)} weights, such as {missing_weights[0]}")
    extractor = from_pretrained("AutoFeatureExtractor", name)
    hf_tokenizer = from_pretrained("AutoTokenizer", name)
    family = FAMILIES[kind](
        name, hf_model.to(choose_device(config.device)), extractor, hf_tokenizer, config.model.language
    )
    is_multilingual = isinstance(family, Whisper) and getattr(hf_model.generation_config, "is_multilingual", False)
    if is_multilingual and config.model.language is None:
        message = "%s guesses the language where a supervision states none; set model.language if it is known"
        logger.warning(message, name)
    digest = f"{pretrained_digest(name)} {family.language_token}"
    return Seq2SeqRecognizer(family, digest, inference_dtype(hf_model, config.inference_precision))


def split_at_pauses(samples: np.ndarray, sample_rate: int, seconds: int) -> list[np.ndarray]:
    """Windows of at most ``seconds``. Each ends at the quietest moment of its second half."""
    size = seconds * sample_rate
    windows = []
    while len(samples) > size:
        power = uniform_filter1d(samples[:size].astype(np.float64) ** 2, int(_PAUSE_SECONDS * sample_rate))
        end = size // 2 + int(power[size // 2 :].argmin())
        windows.append(samples[:end])
        samples = samples[end:]
    return [*windows, samples]


def _is_invented(hypotheses: Sequence[Hypothesis], no_speech: float) -> bool:
    """Whether no hypothesis came to an end, or the best is a guess. The bar is higher if no speech is heard."""
    if not hypotheses:
        return True
    token_score = hypotheses[0].score / (len(hypotheses[0].tokens) + 1)
    return token_score < (_SURE_TOKEN_SCORE if no_speech > _MAX_NO_SPEECH else _MIN_TOKEN_SCORE)


def _bare(word: str) -> str:
    """A word in lower case, without the punctuation around it. That of "5%" is spoken, and stays."""
    marks = "".join(mark for mark in word if unicodedata.category(mark)[0] == "P" and mark not in "%&#@")
    return word.strip(marks).casefold()


def concatenated(parts: Sequence[Transcripts], nbest: int) -> Transcripts:
    """The ``nbest`` best ways to take one text from each window."""
    best: list[tuple[float, tuple[str, ...]]] = [(0.0, ())]
    for part in parts:
        pairs = product(best, zip(part.scores, part.texts, strict=True))
        best = heapq.nlargest(nbest, ((total + score, (*texts, text)) for (total, texts), (score, text) in pairs))
    texts = [" ".join(filter(None, texts)) for _, texts in best]
    return Transcripts(texts, [score for score, _ in best], all(part.is_whole for part in parts))
