"""From audio files and their loose texts to Lhotse cuts."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from lhotse import Recording, SupervisionSegment
from lhotse.cut import Cut
from lhotse.supervision import AlignmentItem
from lhotse.utils import fastcopy

from gtc_k2.config import Config
from gtc_k2.data.importing.folder import loudness_of
from gtc_k2.data.importing.recordings import recording_of
from gtc_k2.data.importing.source import MAX_SECONDS
from gtc_k2.errors import BadTranscript, UnknownWord, Unusable
from gtc_k2.files import AnyPath
from gtc_k2.inference.loading import load_recognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.windows import windowed_if_paused
from gtc_k2.progress import progress_bar
from gtc_k2.segmentation.pairs import Pair, find_pairs, read_loose_text
from gtc_k2.segmentation.segmenter import Segmenter
from gtc_k2.segmentation.segments import Segment
from gtc_k2.segmentation.text import SpelledText, Speller
from gtc_k2.skipping import Skipped

logger = logging.getLogger(__name__)

PAUSE_FRAMES = 10  # of 10 ms; longer than the closure of a stop consonant


class WrongText(Unusable):
    """No passage of the text was found in the recording."""

    cause = "a text that was not found in the audio"
    advice = "check that the files belong together, and that the model knows their language"
    is_expected = True  # it shows only after the model has run, and the other recordings' cuts are still good


def segment(
    recognizer: Recognizer | AnyPath,
    audio: AnyPath,
    text: AnyPath | None = None,
    config: Config | None = None,
    *,
    max_seconds: float = MAX_SECONDS,
    converted: AnyPath = "converted",
    skipped: Skipped | None = None,
) -> Iterator[Cut]:
    """Cut long recordings into utterances to train on, each with the words of a loose text that were said in it.

    All texts and files are checked by this call, and the model runs as the cuts are taken. A supervision's ``text``
    is what was spoken, its ``custom`` has ``written`` and ``score``, and its ``word`` alignment has the written words.

    Args:
        recognizer: A CTC model that `load_recognizer` takes or gives.
        audio: An audio file, or a folder of them.
        text: A plain, SRT or WebVTT file, or a folder of those, named like the audio. By default they lie beside it.
        config: Gives ``labels.language``, ``labels.lexicon`` and ``max_skipped_share``.
        max_seconds: The longest cut.
        converted: The folder for mono FLAC copies of compressed and stereo audio, to which the cuts then refer.
        skipped: Notes the recordings that are left out.
    """
    recognizer = load_recognizer(recognizer, config) if isinstance(recognizer, str | os.PathLike) else recognizer
    recognizer.require_ctc("segmenting")
    config = config or Config()
    skipped = skipped or Skipped()
    segmenter = Segmenter(
        recognizer.tokenizer,
        recognizer.frame_seconds,
        config.labels,
        max_seconds=max_seconds,
        merge_repeated=recognizer.merge_repeated,
    )
    pairs = find_pairs(Path(audio), None if text is None else Path(text), Path(converted))
    usable = []
    for pair in progress_bar("checking", pairs, "file"):
        with _catching(skipped, pair, len(pairs)):
            _warn_of_unspelled(_spelled_text(pair, segmenter.speller), pair, config)
            usable.append((pair, recording_of(pair.audio, pair.name, Path(converted), mono=True)))
    skipped.check(len(pairs), config.max_skipped_share)

    def cuts() -> Iterator[Cut]:
        for pair, recording in progress_bar("segmenting", usable, "file"):
            with _catching(skipped, pair, len(pairs)):
                spelled = _spelled_text(pair, segmenter.speller)  # again, so that memory does not grow with the folder
                whole = windowed_if_paused(recording.to_cut(), recognizer.front_end.sample_rate)
                log_probs = recognizer.log_probs_of(whole, config.search.batch_seconds)
                frames = math.ceil(recording.duration / recognizer.frame_seconds)  # saved ones may include padding
                segments = segmenter(log_probs[:frames], spelled, loudness_of(recording, PAUSE_FRAMES))
                if not segments:
                    raise WrongText(f"{pair.texts[0]} was not found in {pair.audio}; {WrongText.advice}")
                _log_yield(segments, spelled, recording)
                yield from _cuts(segments, recording, config.labels.language)
            skipped.check(len(pairs), config.max_skipped_share)
        if all(pair.name in skipped.by_name for pair in pairs):
            raise ValueError(f"no recording in {audio} could be segmented: {skipped.summary()}")

    return cuts()


def _catching(skipped: Skipped, pair: Pair, count: int) -> AbstractContextManager[None]:
    """One recording's error ends the run only if there is no other recording."""
    return skipped.catching(pair.name) if count > 1 else nullcontext()


def _spelled_text(pair: Pair, speller: Speller) -> SpelledText:
    if not pair.texts:
        raise BadTranscript(f"{pair.audio} has no text; name a .txt, .srt or .vtt file like it")
    if len(pair.texts) > 1:
        raise BadTranscript(f"{pair.audio} has several texts, {' and '.join(map(str, pair.texts))}; keep one")
    try:
        text = speller(read_loose_text(pair.texts[0]))
    except (ValueError, OSError) as error:
        raise BadTranscript(str(error)) from None
    unspelled = text.unspelled()
    if 2 * len(unspelled) > len(text.written):
        raise UnknownWord(
            f"{pair.texts[0]}: the model cannot spell {len(unspelled):,} of its {len(text.written):,} words, such as "
            f"{unspelled[0]!r}; use a model of this language"
        )
    if not any(reading.tokens for readings in text.readings for reading in readings):
        raise BadTranscript(f"{pair.texts[0]} has no words")
    return text


def _warn_of_unspelled(text: SpelledText, pair: Pair, config: Config) -> None:
    if unspelled := text.unspelled():
        has_numbers = config.labels.language is None and any(map(str.isdigit, "".join(unspelled)))
        logger.warning(
            "%s: %d words that the model cannot spell are left out, such as %s%s",
            *(pair.texts[0], len(unspelled), ", ".join(map(repr, list(dict.fromkeys(unspelled))[:3]))),
            "; to have numbers read, set labels.language" if has_numbers else "",
        )


def _log_yield(segments: list[Segment], text: SpelledText, recording: Recording) -> None:
    logger.info(
        "%s: %d cuts hold %.1f of its %.1f minutes, and %d of the text's %d words",
        *(recording.id, len(segments), sum(part.end - part.start for part in segments) / 60, recording.duration / 60),
        *(sum(len(part.words) for part in segments), len(text.written)),
    )


def _cuts(segments: list[Segment], recording: Recording, language: str | None) -> Iterator[Cut]:
    whole = recording.to_cut()
    rate = recording.sampling_rate
    for number, part in enumerate(segments):
        name = f"{recording.id}-{number:05}"
        first = round(part.start * rate)
        duration = (min(round(part.end * rate), recording.num_samples) - first) / rate
        words = [
            AlignmentItem(
                word.written.replace(" ", ""),  # as in "10 000"; in a CTM file it would start a column
                round(word.start, 4),
                round(min(word.end, recording.duration) - word.start, 4),
                round(word.score, 4),
            )
            for word in part.words
        ]
        custom = {"written": part.written, "score": round(part.score, 4)}
        labels = {"text": part.spoken, "language": language, "custom": custom, "alignment": {"word": words}}
        supervision = SupervisionSegment(name, recording.id, 0, duration, whole.channel, **labels)
        yield fastcopy(whole, id=name, start=first / rate, duration=duration, supervisions=[supervision])
