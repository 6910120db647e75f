"""A recording's transcription, and its forms as text, JSON, SRT and CTM."""

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lhotse.supervision import AlignmentItem

from gtc_k2.data.transcripts.time_marks import ctm_id
from gtc_k2.data.transcripts.timings import ctm_line
from gtc_k2.inference.transcription.words import Word
from gtc_k2.text.words import join_units

VERSION = 1

_LINE_CHARACTERS = 42  # subtitles usually have up to two such lines, for up to seven seconds
_MAX_CUE_SECONDS = 7.0
_PAUSE_SECONDS = 1.0
_LINGER_SECONDS = 0.5  # a CTC model marks a word's last token before the word is over


class Segment(NamedTuple):
    """A stretch of speech with its times in seconds, which is one subtitle."""

    start: float
    end: float
    text: str
    words: list[Word]


@dataclass
class Transcription:
    """What `transcribe_audio` gives for one file. ``id`` is its name without the ending, and ``audio`` its path."""

    id: str
    audio: str
    duration: float
    segments: list[Segment]

    @property
    def text(self) -> str:
        """The text of all segments, on one line."""
        return join_units(segment.text for segment in self.segments)

    @property
    def words(self) -> list[Word]:
        """The words of all segments."""
        return [word for segment in self.segments for word in segment.words]

    def formatted(self, form: str) -> str:
        """The content of a file in the format ``"text"``, ``"json"``, ``"srt"`` or ``"ctm"``. JSON takes one line."""
        writers = {"text": lambda: f"{self.text}\n", "json": self._json, "srt": self._srt, "ctm": self._ctm}
        if form not in writers:
            raise ValueError(f"the formats are {', '.join(writers)}, not {form!r}")
        return writers[form]()

    def _json(self) -> str:
        segments = [segment._asdict() | {"words": [*map(_word_json, segment.words)]} for segment in self.segments]
        result = {"version": VERSION, "id": self.id, "audio": self.audio, "duration": self.duration, "text": self.text}
        return json.dumps(result | {"segments": segments}, ensure_ascii=False) + "\n"

    def _srt(self) -> str:
        following = [*(segment.start for segment in self.segments[1:]), self.duration]
        cues = []
        for number, (segment, limit) in enumerate(zip(self.segments, following, strict=False), 1):
            end = min(segment.end + _LINGER_SECONDS, limit)
            cues.append(f"{number}\n{_srt_time(segment.start)} --> {_srt_time(end)}\n{_wrapped(segment.text)}\n\n")
        return "".join(cues)

    def _ctm(self) -> str:
        lines = []
        for word in self.words:
            if word.start is None or word.end is None:
                raise ValueError("CTM needs the times of words, which a sequence-to-sequence model does not give")
            item = AlignmentItem(word.text.replace(" ", "_"), word.start, word.end - word.start, word.confidence)
            lines.append(ctm_line(ctm_id(self.id), 1, item))
        return "".join(lines)


def segments_of(words: Sequence[Word]) -> list[Segment]:
    """Timed words as segments, which end at long pauses, and at shorter ones where a subtitle would be too long."""
    starts = [word.start or 0.0 for word in words]
    ends = [word.end or 0.0 for word in words]
    segments = []
    first = 0
    while first < len(words):
        end = first + 1
        characters = len(words[first].text)
        while end < len(words) and starts[end] - ends[end - 1] < _PAUSE_SECONDS:
            characters += 1 + len(words[end].text)
            if characters > 2 * _LINE_CHARACTERS or ends[end] - starts[first] > _MAX_CUE_SECONDS:
                end = max(range(end, first + (end - first) // 3, -1), key=lambda after: starts[after] - ends[after - 1])
                break
            end += 1
        part = list(words[first:end])
        segments.append(Segment(starts[first], ends[end - 1], join_units(word.text for word in part), part))
        first = end
    return segments


def _word_json(word: Word) -> dict[str, object]:
    times = {} if word.start is None else {"start": word.start, "end": word.end}
    rivals = {text: round(share, 4) for text, share in word.rivals.items()}
    return {"word": word.text, **times, "confidence": round(word.confidence, 4), "rivals": rivals}


def _wrapped(text: str) -> str:
    return textwrap.fill(text, _LINE_CHARACTERS, break_long_words=False, break_on_hyphens=False)


def _srt_time(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"
