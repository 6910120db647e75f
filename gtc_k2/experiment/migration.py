"""Resuming a folder of 0.1.0 or 0.2.0 with the choices that those releases made."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gtc_k2.config import Config
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import typed_texts
from gtc_k2.experiment.folder import recorded_settings
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.choice import is_closed, learn_tokenizer

logger = logging.getLogger(__name__)

_MARKS = frozenset(["{", "}", "*", "<any>"])
_PIECE = re.compile(r"\{[^\s{}/]+\}|[{}]|[^\s{}]+")


def is_of_earlier_release(folder: Path) -> bool:
    """Whether 0.1.0 or 0.2.0 began the run in ``folder``."""
    settings = recorded_settings(folder)
    return bool(settings) and "labels.verbalize" not in settings


def begun_tokenizer(folder: Path, config: Config, corpus: Corpus, tokenizer: Tokenizer) -> Tokenizer:
    """The tokenizer to resume with: ``tokenizer``, or the one that 0.1.0 or 0.2.0 learned from the same text.

    Those releases did not normalise text. They took sentences without spaces for words, and all braces and stars
    for markup.
    """
    fingerprint = recorded_settings(folder).get("the tokenizer", tokenizer.fingerprint)
    if fingerprint == tokenizer.fingerprint or config.model.pretrained or config.tokens.model or config.labels.lexicon:
        return tokenizer
    texts = (text for utterance in corpus for text in typed_texts(supervision_of(utterance)))
    transcripts = [text.split() if config.labels.markup is False else [*_unmarked(text)] for text in texts]
    kind = config.tokens.kind
    if kind == "auto":
        kind = "word" if is_closed(Counter(chain.from_iterable(transcripts))) else "char"
    earlier = learn_tokenizer(replace(config.tokens, kind=kind), transcripts)
    if earlier.fingerprint != fingerprint:
        return tokenizer
    logger.info("%s keeps the %d tokens that an earlier release learned for it", folder, len(earlier.symbols) - 1)
    return earlier


def with_begun_merge(folder: Path, config: Config) -> Config:
    """Set ``search.merge=vote`` for chunks that 0.1.0 began, since that release always voted."""
    settings = recorded_settings(folder)
    if not settings or "search.merge" in settings or config.search.merge == "vote":
        return config
    logger.info("search.merge=vote, since %s was begun that way", folder)
    return replace(config, search=replace(config.search, merge="vote"))


def with_begun_method(folder: Path, config: Config) -> Config:
    """Keep fixed, uncalibrated labels for self-training that 0.1.0 or 0.2.0 began."""
    settings = recorded_settings(folder)
    if not settings or "self_training.relabellings" in settings:
        return config
    logger.info("self_training.relabellings=0 and self_training.calibrate=false, since %s was begun that way", folder)
    return replace(config, self_training=replace(config.self_training, relabellings=0, calibrate=False))


def with_begun_text(folder: Path, config: Config) -> Config:
    """Keep written text as it stands in a run that 0.1.0 or 0.2.0 began, which skipped what it could not spell."""
    if not is_of_earlier_release(folder) or config.labels.verbalize is not None:
        return config
    return replace(config, labels=replace(config.labels, verbalize=False))


def _unmarked(text: str) -> Iterator[str]:
    """The words of a transcript without its markup, as 0.1.0 and 0.2.0 read it."""
    pieces = _PIECE.findall(text)
    depth = 0
    for piece in pieces if _MARKS.intersection(pieces) else text.split():
        depth += (piece == "{") - (piece == "}")
        words = [word for word in piece.split("/") if word not in ("", "@")] if depth else [piece]
        yield from (word for word in words if word not in _MARKS)
