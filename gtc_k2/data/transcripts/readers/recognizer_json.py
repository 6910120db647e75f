"""The JSON in which Whisper and its kind give the transcript of one recording.

openai-whisper, WhisperX and OpenAI's API write ``segments``, and faster-whisper's are a bare list of the same form.
whisper.cpp writes a ``transcription`` in milliseconds, and the transformers pipeline writes ``chunks``.
"""

import logging
import math
from collections.abc import Mapping
from itertools import pairwise

from gtc_k2.data.transcripts.readers.captions import without_descriptions
from gtc_k2.data.transcripts.time_marks import Segment, TimedText
from gtc_k2.text.words import join_units

logger = logging.getLogger(__name__)

RESULT_KEYS = "segments", "transcription", "chunks"

_BACKWARD_SECONDS = 5.0  # a step back in time that no overlap of windows explains
_SECONDS_PER_CHARACTER = 0.07  # of ordinary speech, for a last chunk that has no end


def read_result(result: Mapping[str, object], location: str) -> list[Segment] | str:
    """The timed segments of a recogniser's result, or its text if it has no times that can be used."""
    settings = result.get("params")
    if result.get("task") == "translate" or (isinstance(settings, dict) and settings.get("translate")):
        raise ValueError(f"{location} is a translation, not a transcript")
    key = next((key for key in RESULT_KEYS if result.get(key)), None)
    text = result.get("text")
    if key is None:
        return _without_segments(result, location)
    if isinstance(result[key], str):
        return without_descriptions(str(result[key]))
    items = _objects(result[key], f"{location}: {key}")
    timed = [_timed(item, f"{location}, entry {number} of {key}") for number, item in enumerate(items, 1)]
    if key == "chunks" and isinstance(text, str) and _are_words(timed, text):
        segments = [_spanning(text, timed)]
    else:
        segments = [
            _segment(piece, _words(item, location), following.start)
            for item, piece, following in zip(items, timed, [*timed[1:], TimedText(math.nan, 0, "")], strict=True)
        ]
    segments = [segment for segment in segments if segment.text]
    goes_back = any(later.start < earlier.start - _BACKWARD_SECONDS for earlier, later in pairwise(timed))
    if goes_back or any(math.isnan(segment.end) for segment in segments):
        logger.warning("%s: its times are missing or start again, so only its text is used", location)
        return join_units(str(segment.text) for segment in segments)
    return segments


def _without_segments(result: Mapping[str, object], location: str) -> list[Segment] | str:
    text = result.get("text")
    if isinstance(text, str):
        words = _words(result, location)
        return [_spanning(text, list(words))] if words else without_descriptions(text)
    if not any(key in result for key in RESULT_KEYS):
        raise ValueError(
            f'{location}: this JSON is no Lhotse manifest, and has no "text", "segments", "transcription" or "chunks"'
        )
    return []


def _are_words(chunks: list[TimedText], text: str) -> bool:
    """Whether the pipeline's chunks are words or characters, and not phrases. Only ``text`` has their spaces."""
    return len(chunks) > 1 and " " in text.strip() and all(len(chunk.text.split()) <= 1 for chunk in chunks)


def _spanning(text: str, words: list[TimedText]) -> Segment:
    times = [time for word in words for time in (word.start, word.end) if not math.isnan(time)] or [math.nan]
    return _segment(TimedText(min(times), max(times), text), tuple(words), math.nan)


def _segment(piece: TimedText, words: tuple[TimedText, ...], next_start: float) -> Segment:
    ends = piece.end, next_start, piece.start + _SECONDS_PER_CHARACTER * len(piece.text)
    end = next((end for end in ends if end >= piece.start), math.nan)
    return Segment(piece.start, end - piece.start, without_descriptions(piece.text), words=words)


def _words(item: Mapping[str, object], location: str) -> tuple[TimedText, ...]:
    """The words of a segment, or whisper.cpp's tokens without those such as ``[_BEG_]``."""
    tokens = item.get("tokens") if "offsets" in item else None
    words = (_timed(word, location) for word in _objects(item.get("words") or tokens or [], f"{location}: words"))
    return tuple(word for word in words if not word.text.startswith("[_"))


def _objects(value: object, location: str) -> list[dict[str, object]]:
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        raise ValueError(f"{location} must be a list of objects")
    return value


def _timed(item: Mapping[str, object], location: str) -> TimedText:
    text = item.get("text", item.get("word"))
    if not isinstance(text, str):
        raise ValueError(f'{location}: "text" must be a string')
    offsets = item.get("offsets")
    if isinstance(offsets, dict):
        return TimedText(_time(offsets.get("from"), location) / 1000, _time(offsets.get("to"), location) / 1000, text)
    times = item.get("timestamp") or [item.get("start"), item.get("end")]
    if not (isinstance(times, list) and len(times) == 2):
        raise ValueError(f'{location}: "timestamp" must be [start, end]')
    return TimedText(_time(times[0], location), _time(times[1], location), text)


def _time(value: object, location: str) -> float:
    if value is None:
        return math.nan
    if not isinstance(value, int | float) or abs(value) > 1e12:
        raise ValueError(f"{location}: expected a time as a number, not {value!r}")
    return float(value)
