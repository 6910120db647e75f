"""A test or dev set: how it is scored, and its validation, so that a fault does not wait for the end of training."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from lhotse.cut import Cut

from gtc_k2.config import Config
from gtc_k2.data.labeller import vocabulary_texts
from gtc_k2.data.manifests.audio_digests import sharing_audio
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import reference_text
from gtc_k2.data.transcripts.files import reference_texts
from gtc_k2.scoring.error_rates import ErrorCounts, count_errors
from gtc_k2.text.spoken.languages import find_language
from gtc_k2.text.words import split_words
from gtc_k2.tokenizers.base import Tokenizer

logger = logging.getLogger(__name__)

_SAMPLE = 1000  # utterances
_MAX_RECASED_SHARE = 0.1  # of the known words; a capital on each sentence is about as many
_WRITTEN_MARKS = re.compile(r'[\d.,?!:;%$"]')


def scorable_corpus(cuts: Iterable[Cut]) -> Corpus:
    """The cuts as a corpus. It is an error if it has no references to score against."""
    corpus = Corpus.of(cuts)
    if corpus:
        count_errors(reference_texts(corpus), {})
    return corpus


def errors_on(
    test: Corpus, hypotheses: Mapping[str, str], tokenizer: Tokenizer, config: Config, characters: bool = False
) -> ErrorCounts:
    """A model's errors. Spoken forms are compared if the references have digits or punctuation that it cannot write."""
    language = config.labels.language or find_language(supervision_of(test[0]).language or "") or "en"
    normalize = _needs_spoken_forms(test, tokenizer, config)
    return count_errors(
        reference_texts(test), hypotheses, characters=characters, normalize=normalize, language=language
    )


def _needs_spoken_forms(test: Corpus, tokenizer: Tokenizer, config: Config) -> bool:
    if config.labels.verbalize is not None or config.labels.lexicon:
        return bool(config.labels.verbalize)
    return not set(_WRITTEN_MARKS.findall(" ".join(_sampled_texts(test)))) <= set("".join(tokenizer.symbols))


def _sampled_texts(test: Corpus) -> Iterator[str]:
    return (reference_text(supervision_of(utterance)) or "" for utterance in test.sample(_SAMPLE))


def check_test_set(
    name: str, test: Corpus, training: Mapping[str, Corpus], tokenizer: Tokenizer, config: Config, is_resumed: bool
) -> None:
    """Warn of audio that ``test`` shares with training, and refuse another letter case in a new run.

    ``training`` has the parts of the training data by name, the transcribed one first.
    """
    for part, corpus in training.items():
        if shared := sharing_audio(test, corpus):
            logger.warning(
                "%d of the %d utterances of %s, such as %s, are also in the %s data, so its WER is not that of new "
                "speech",
                *(len(shared), len(test), name, shared[0], part),
            )
    if _needs_spoken_forms(test, tokenizer, config):
        logger.info("%s is scored in spoken forms, since the model does not write its digits or punctuation", name)
        return
    words = Counter(word for text in _sampled_texts(test) for word in split_words(text))
    transcripts = (supervision_of(utterance) for utterance in next(iter(training.values())).sample(_SAMPLE))
    vocabulary = {
        word for text in vocabulary_texts(transcripts, replace(config.labels, lexicon=None)) for word in text.split()
    }

    def is_known(word: str) -> bool:
        return word in vocabulary if vocabulary and not config.model.pretrained else tokenizer.writes(word)

    known_count = sum(count for word, count in words.items() if is_known(word))
    recased = {
        word: other
        for word in words
        if not is_known(word) and (other := next(filter(is_known, (word.lower(), word.upper())), None))
    }
    if sum(map(words.__getitem__, recased)) > _MAX_RECASED_SHARE * known_count:
        word, other = next(iter(recased.items()))
        message = f"{name} is in another letter case than the model: it has {word!r} where the model writes {other!r}"
        if not is_resumed:
            raise ValueError(f"{message}; give both the same case")
        logger.warning("%s, which counts as an error", message)
