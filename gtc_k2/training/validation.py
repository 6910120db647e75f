"""Validation of the labels before training, so that a fault does not wait for its step."""

import logging
from array import array
from collections.abc import Collection

import numpy as np

from gtc_k2.config import Config
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import alternatives_of, confidence_of, is_pseudo
from gtc_k2.errors import Unusable
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import Skipped

logger = logging.getLogger(__name__)

_FEWEST_ALIKE = 20


def validate_labels(corpus: Corpus, labeller: Labeller, config: Config) -> tuple[np.ndarray, Skipped]:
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
