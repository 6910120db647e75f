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
from gtc_k2.training.objectives.requirements import check_label

logger = logging.getLogger(__name__)

_MIN_UTTERANCES = 20  # fewer utterances than this may have the same words by chance


def validate_labels(corpus: Corpus, labeller: Labeller, config: Config) -> tuple[np.ndarray, Skipped]:
    """Check every label. Returns the indexes of the utterances to train on, and the skipped utterances."""
    indexes = array("q")
    text_hashes = array("q")
    skipped = Skipped()
    low_confidence = 0
    for index, supervision in enumerate(map(supervision_of, progress_bar("checking the labels", corpus))):
        try:
            labeller.check(supervision)
            check_label(supervision, labeller, config)
        except Unusable as fault:
            skipped.add([(supervision.id, fault)])
            continue
        if is_pseudo(supervision):
            entries = alternatives_of(supervision)
            text_hashes.append(hash(entries[0]["text"]))
            if confidence_of(entries) < config.labels.min_confidence:
                low_confidence += 1
                continue
        indexes.append(index)
    skipped.check(len(corpus), config.max_skipped_share)
    check_collapse(text_hashes, config)
    if not indexes:
        raise ValueError("no utterance is left to train on; lower labels.min_confidence or check the vocabulary")
    if low_confidence:
        logger.info("labels.min_confidence leaves out %d of %d pseudo-labels", low_confidence, len(text_hashes))
    return np.asarray(indexes), skipped


def check_collapse(text_hashes: Collection[int], config: Config) -> None:
    """Raise if nearly all pseudo-labels are the same text. ``text_hashes`` has one hash for each best hypothesis."""
    if not text_hashes:
        return
    texts, counts = np.unique(list(text_hashes), return_counts=True)
    is_empty = texts[counts.argmax()] == hash("")
    is_dominant = counts.max() > config.max_collapsed_share * len(text_hashes)
    if is_dominant and (is_empty or len(text_hashes) >= _MIN_UTTERANCES):
        raise ValueError(
            f"the pseudo-labels have collapsed: the teacher emitted {'nothing' if is_empty else 'the same words'} in "
            f"{counts.max()} of {len(text_hashes)} utterances; train it for longer, in a new folder"
        )
