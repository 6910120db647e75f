"""Decoding utterances to text, with any kind of model."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from lhotse.cut import Cut

from gtc_k2.config import SearchConfig
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.stored_labels import text_of
from gtc_k2.data.transcripts.files import by_name
from gtc_k2.inference.decoder import Decoder
from gtc_k2.inference.loading import Teacher
from gtc_k2.inference.pauses import decoded_pieces, searched_pieces
from gtc_k2.inference.seq2seq.recognizer import Seq2SeqRecognizer, Transcripts, concatenated
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import MAX_SKIPPED_SHARE, Skipped

logger = logging.getLogger(__name__)

TextDecoder = Callable[[Sequence[Cut], Skipped], Iterator[tuple[int, Transcripts]]]


def text_decoder(teacher: Teacher, config: SearchConfig) -> TextDecoder:
    """A function that gives the index and the N-best texts of each utterance, and notes those that it cannot read."""
    if isinstance(teacher, Seq2SeqRecognizer):
        warn_of_unused_settings(config)
        pieces_of = partial(decoded_pieces, teacher, config)
    else:
        decoder = Decoder(teacher, config, config.nbest)
        pieces_of = partial(searched_pieces, teacher, decoder, partial(_texts, decoder), config.batch_seconds)

    def decode(utterances: Sequence[Cut], skipped: Skipped) -> Iterator[tuple[int, Transcripts]]:
        for index, pieces in pieces_of(utterances, skipped):
            lists = [piece.result for piece in pieces]
            yield index, lists[0] if len(lists) == 1 else concatenated(lists, config.nbest)

    return decode


def _texts(decoder: Decoder, outputs: torch.Tensor, lengths: torch.Tensor) -> list[Transcripts]:
    return [
        Transcripts([text_of(entry, decoder.tokenizer) for entry in nbest], [entry.score for entry in nbest])
        for nbest in decoder(outputs, lengths)
    ]


def warn_of_unused_settings(config: SearchConfig) -> None:
    """Warn if ``config`` asks for what the search of a sequence-to-sequence model lacks."""
    if config.lang or config.words or config.lexicon or config.lm or config.method == "lattice":
        logger.warning("a sequence-to-sequence model is searched without the words, lexicon, LM or lattice")


def warn_if_rejected(utterance: Cut, parts: Sequence[Transcripts]) -> None:
    """Warn if the model's output for any part of the utterance was rejected."""
    if not all(part.is_whole for part in parts):
        logger.warning("utterance %s: a loop or invented text is left out", name_of(utterance))


def transcribe(
    recognizer: Teacher,
    utterances: Sequence[Cut],
    config: SearchConfig,
    max_skipped_share: float = MAX_SKIPPED_SHARE,
    skipped: Skipped | None = None,
) -> dict[str, str]:
    """The best hypothesis for each supervision id.

    Utterances that cannot be read are logged, noted in ``skipped`` and left out, up to ``max_skipped_share``.
    """
    # Empty texts first refuse an id that occurs twice, and keep the order of the utterances.
    texts = by_name((f"cut {utterance.id}", name_of(utterance), "") for utterance in utterances)
    skipped = skipped or Skipped()
    with progress_bar("decoding", total=len(utterances)) as bar:
        for index, nbest in text_decoder(recognizer, replace(config, nbest=1))(utterances, skipped):
            skipped.check(len(utterances), max_skipped_share)
            warn_if_rejected(utterances[index], [nbest])
            texts[name_of(utterances[index])] = nbest.texts[0]
            bar.update()
    skipped.check(len(utterances), max_skipped_share)
    return {name: text for name, text in texts.items() if name not in skipped.by_name}
