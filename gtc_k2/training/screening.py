"""Validation of the labels and the test set before training, so that a fault does not wait for its step."""

import logging
from array import array
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from gtc_k2.data.audio_digests import sharing_audio
from gtc_k2.data.corpus import Corpus
from gtc_k2.data.faults import Skipped
from gtc_k2.data.labels import Labeller, vocabulary_texts
from gtc_k2.data.manifests import supervision_of
from gtc_k2.data.stored import alternatives_of, confidence_of, is_pseudo, reference_text
from gtc_k2.data.tokenizers import Tokenizer
from gtc_k2.errors import Unusable
from gtc_k2.progress import progress_bar
from gtc_k2.training.config import Config
from gtc_k2.words import split_words

logger = logging.getLogger(__name__)

_FEWEST_ALIKE = 20
_SAMPLE = 1000
_MOST_RECASED_SHARE = 0.1  # of the known words; a capital on each sentence is about as many


def screened(corpus: Corpus, labeller: Labeller, config: Config) -> tuple[np.ndarray, Skipped]:
    """The indexes of the utterances to train on, and those that have words outside the vocabulary."""
    chosen, heard, skipped, doubtful = array("q"), array("q"), Skipped(), 0
    for index, supervision in enumerate(map(supervision_of, progress_bar("checking the labels", corpus))):
        try:
            labeller.check(supervision)
        except Unusable as fault:
            skipped.add([(supervision.id, fault)])
            continue
        if is_pseudo(supervision):
            entries = alternatives_of(supervision)
            heard.append(hash(entries[0]["text"]))
            if confidence_of(entries) < config.labels.min_confidence:
                doubtful += 1
                continue
        chosen.append(index)
    skipped.check(len(corpus), config.max_skipped_share)
    check_collapse(heard, config)
    if not chosen:
        raise ValueError("no utterance is left to train on; lower labels.min_confidence or check the vocabulary")
    if doubtful:
        logger.info("labels.min_confidence leaves out %d of %d pseudo-labels", doubtful, len(heard))
    return np.asarray(chosen), skipped


def check_collapse(heard: Collection[int], config: Config) -> None:
    """``heard`` has the hash of each utterance's best hypothesis."""
    if not heard:
        return
    texts, counts = np.unique(list(heard), return_counts=True)
    is_empty = texts[counts.argmax()] == hash("")
    if counts.max() > config.max_collapsed_share * len(heard) and (is_empty or len(heard) >= _FEWEST_ALIKE):
        raise ValueError(
            f"the pseudo-labels have collapsed: the teacher heard {'nothing' if is_empty else 'the same words'} in "
            f"{counts.max()} of {len(heard)} utterances; train it for longer, in a new folder"
        )


def check_test_set(
    name: str, test: Corpus, training: Mapping[str, Corpus], tokenizer: Tokenizer, config: Config, is_begun: bool
) -> None:
    """Name audio that ``test`` shares with training, and refuse another letter case unless the run ``is_begun``."""
    for part, corpus in training.items():
        if shared := sharing_audio(test, corpus):
            logger.warning(
                "%d of the %d utterances of %s, such as %s, are also in the %s data, so its WER is not that of new "
                "speech",
                *(len(shared), len(test), name, shared[0], part),
            )
    texts = (reference_text(supervision_of(utterance)) or "" for utterance in test.sample(_SAMPLE))
    words = Counter(word for text in texts for word in split_words(text))
    transcripts = map(supervision_of, training["transcribed"].sample(_SAMPLE))
    known = {
        word for text in vocabulary_texts(transcripts, replace(config.labels, lexicon=None)) for word in text.split()
    }

    def is_known(word: str) -> bool:
        return word in known if known and not config.model.pretrained else tokenizer.writes(word)

    usual = sum(count for word, count in words.items() if is_known(word))
    recased = {
        word: other
        for word in words
        if not is_known(word) and (other := next(filter(is_known, (word.lower(), word.upper())), None))
    }
    if sum(map(words.__getitem__, recased)) > _MOST_RECASED_SHARE * usual:
        word, other = next(iter(recased.items()))
        message = f"{name} is in another letter case than the model: it has {word!r} where the model writes {other!r}"
        if not is_begun:
            raise ValueError(f"{message}; give both the same case")
        logger.warning("%s, which counts as an error", message)
