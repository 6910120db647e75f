"""Searching long utterances in pieces that end at pauses, so that time stays linear and memory flat."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic, TypeVar

import numpy as np
import torch
from lhotse.cut import Cut

from gtc_k2.config import SearchConfig
from gtc_k2.data.features.audio import samples_of
from gtc_k2.data.features.filterbanks import padded
from gtc_k2.data.features.seekable import seekable
from gtc_k2.data.manifests.io import name_of, supervision_of
from gtc_k2.inference.decoder import Decoder
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.seq2seq.recognizer import Seq2SeqRecognizer, Transcripts, split_at_pauses
from gtc_k2.inference.windows import is_long, part_of, utterance_batches
from gtc_k2.progress import seconds_bar
from gtc_k2.skipping import Skipped

PIECE_SECONDS = 30
_PAUSE_SAMPLE_RATE = 16000

Result = TypeVar("Result")
Item = TypeVar("Item")


@dataclass
class Piece(Generic[Result]):
    """What a search found between two times of an utterance."""

    start: float
    end: float
    result: Result


def searched_pieces(
    recognizer: Recognizer,
    decoder: Decoder,
    search: Callable[[torch.Tensor, torch.Tensor], Sequence[Result]],
    batch_seconds: float,
    utterances: Sequence[Cut],
    skipped: Skipped,
) -> Iterator[tuple[int, list[Piece[Result]]]]:
    """The index of each readable utterance, and what ``search`` gives for its pieces. A short one is a single piece."""
    for indexes in utterance_batches(utterances, batch_seconds):
        cuts = [utterances[index] for index in indexes]
        if not is_long(cuts[0]):
            for positions, outputs, lengths in recognizer.scored_batches(cuts, batch_seconds, skipped):
                for position, result in zip(positions, search(outputs, lengths), strict=True):
                    yield indexes[position], [Piece(0.0, cuts[position].duration, result)]
            continue
        with skipped.catching(name_of(cuts[0])):
            pieces = []
            step = recognizer.frame_seconds
            parts = split_scores(recognizer.output_blocks(cuts[0], batch_seconds), recognizer, decoder)
            for batch in _batches(parts, batch_seconds):
                outputs, lengths = padded([frames for _, frames in batch])
                for (first, frames), result in zip(batch, search(outputs, lengths), strict=True):
                    pieces.append(Piece(first * step, (first + len(frames)) * step, result))
            yield indexes[0], pieces


def split_scores(
    blocks: Iterable[torch.Tensor], recognizer: Recognizer, decoder: Decoder | None = None
) -> Iterator[tuple[int, torch.Tensor]]:
    """Pieces of at most 30 seconds with their first frames, from consecutive ``[frames, size]`` blocks of outputs.

    Each ends in the longest pause between words in its second half. Only a transducer needs its ``decoder`` for that.
    """
    size = max(2, int(PIECE_SECONDS / recognizer.frame_seconds))
    first = 0
    pending = None
    for block in blocks:
        pending = block if pending is None else torch.cat([pending, block])
        while len(pending) > size:
            scores = pending[:size]
            if decoder is not None and not recognizer.is_ctc:
                scores = decoder.log_probs_along(scores, decoder(scores[None], torch.tensor([size]))[0][0])
            end = _longest_pause(scores.cpu().numpy().argmax(1), recognizer)
            yield first, pending[:end]
            first += end
            pending = pending[end:]
    if pending is not None:
        yield first, pending


def _longest_pause(classes: np.ndarray, recognizer: Recognizer) -> int:
    """The middle of the longest pause between words in the second half of the frames' likeliest ``classes``."""
    frames = np.flatnonzero(classes)
    words = recognizer.tokenizer.word_spans(classes[frames].tolist())
    starts = np.array([0, *(frames[word.end - 1] + 1 for word in words)]).clip(len(classes) // 2)
    ends = np.array([*(frames[word.start] for word in words), len(classes)])
    longest = (ends - starts).argmax()
    return int(starts[longest] + ends[longest]) // 2


def decoded_pieces(
    recognizer: Seq2SeqRecognizer, config: SearchConfig, utterances: Sequence[Cut], skipped: Skipped
) -> Iterator[tuple[int, list[Piece[Transcripts]]]]:
    """`searched_pieces` for a model without frames, whose long audio is cut at its quietest moments."""
    for indexes in utterance_batches(utterances, config.batch_seconds):
        cuts = [utterances[index] for index in indexes]
        if not is_long(cuts[0]):
            for position, nbest in recognizer.transcripts(config, cuts, skipped):
                yield indexes[position], [Piece(0.0, cuts[position].duration, nbest)]
            continue
        name = name_of(cuts[0])
        with skipped.catching(name), seconds_bar(name, cuts[0].duration) as bar, seekable(cuts[0]) as cut:
            pieces = []
            for batch in _batches(_split_audio(cut), config.batch_seconds):
                decoded = dict(recognizer.transcripts(config, [part for _, part in batch], skipped))
                if len(decoded) < len(batch):  # `skipped` has the cause
                    break
                pieces += [Piece(start, start + part.duration, decoded[n]) for n, (start, part) in enumerate(batch)]
                bar.update(min(int(pieces[-1].end), bar.total) - bar.n)
            else:
                yield indexes[0], pieces


def _split_audio(utterance: Cut) -> Iterator[tuple[float, Cut]]:
    """The start of each piece, and its cut, whose supervision states the utterance's language."""
    rate = _PAUSE_SAMPLE_RATE
    language = supervision_of(utterance).language
    position = 0
    is_last = False
    while not is_last:
        start = position / rate
        ahead = samples_of(part_of(utterance, start, start + PIECE_SECONDS + 1), rate)
        samples, *rest = split_at_pauses(ahead, rate, PIECE_SECONDS)
        position += len(samples)
        is_last = not rest
        part = part_of(utterance, start, position / rate).fill_supervision(add_empty=True)
        yield start, part.map_supervisions(lambda supervision: replace(supervision, language=language))


def _batches(pieces: Iterator[Item], batch_seconds: float) -> Iterator[list[Item]]:
    while batch := list(islice(pieces, max(1, int(batch_seconds / PIECE_SECONDS)))):
        yield batch
