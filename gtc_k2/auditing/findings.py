"""What an audit says of one utterance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lhotse.cut import Cut

from gtc_k2.auditing.disputes import Dispute
from gtc_k2.auditing.edits import Edit
from gtc_k2.auditing.transcript import Transcript, ends_sentence
from gtc_k2.auditing.vocabulary import CorpusVocabulary
from gtc_k2.data.transcripts.timings import recording_offset, timeline_of
from gtc_k2.text.spoken.punctuation import split_edges
from gtc_k2.text.words import is_unspaced

_MARKUP = "{}<>[]\\"


@dataclass(frozen=True)
class Suspect:
    """Words of a transcript that may be wrong.

    Attributes:
        kind: ``"substituted"``, ``"missing"`` from the transcript, or ``"extra"`` in it.
        written: What the transcript has, which is nothing for missing words.
        heard: What was probably said, in the corpus's letter case. It is nothing for extra words.
        probability: That the transcript is wrong here.
        start: Where the heard words begin, in seconds of the recording. Extra words are where they fit best.
        end: Where they end.
        span: The characters of `Finding.text`, from and up to, that ``heard`` would replace.
    """

    kind: Literal["substituted", "missing", "extra"]
    written: str
    heard: str
    probability: float
    start: float
    end: float
    span: tuple[int, int]


@dataclass(frozen=True)
class Finding:
    """The audit of one utterance.

    Attributes:
        id: The supervision's id.
        probability: That the transcript has an error.
        text: The transcript, in Unicode's composed form.
        recording: The id of the recording that the times count from.
        start: Where the utterance begins there, in seconds.
        end: Where it ends.
        suspects: In the order of the text.
    """

    id: str
    probability: float
    text: str
    recording: str
    start: float
    end: float
    suspects: tuple[Suspect, ...]

    @property
    def corrected(self) -> str:
        """The text with what was heard in place of each suspect."""
        return corrected(self.text, self.suspects)


def corrected(text: str, suspects: Sequence[Suspect]) -> str:
    """``text`` with what was heard in place of each suspect."""
    space = "" if is_unspaced(text) and " " not in text else " "
    parts = []
    position = 0
    for suspect in suspects:
        first, end = suspect.span
        parts += [text[position:first], suspect.heard if suspect.written else f"{space}{suspect.heard}{space}"]
        position = end
    return " ".join("".join([*parts, text[position:]]).split()) if suspects else text


def seconds_in_recording(utterance: Cut, seconds: float) -> float:
    """A time of the utterance on the clock that CTM files use too."""
    return round(recording_offset(utterance) - timeline_of(utterance)[1] + min(seconds, utterance.duration), 3)


def suspect_of(
    dispute: Dispute, transcript: Transcript, utterance: Cut, vocabulary: CorpusVocabulary, frame_seconds: float
) -> Suspect:
    """A dispute in the transcript's characters and the recording's seconds."""
    edit = dispute.edit
    first, end = _span(transcript, edit)
    written = transcript.text[first:end]
    heard = vocabulary.as_written(edit.heard)
    if written.istitle() and ends_sentence(transcript.text[:first]):
        heard = heard[:1].upper() + heard[1:]
    return Suspect(
        kind="missing" if not written else "substituted" if heard else "extra",
        written=written,
        heard=heard,
        probability=round(0.5 + 0.5 * math.tanh(dispute.log_odds / 2), 4),
        start=seconds_in_recording(utterance, dispute.start * frame_seconds),
        end=seconds_in_recording(utterance, dispute.end * frame_seconds),
        span=(first, end),
    )


def _span(transcript: Transcript, edit: Edit) -> tuple[int, int]:
    """The characters that an edit replaces. Substituted words leave the punctuation around them."""
    if edit.first == edit.end:
        position = transcript.spans[edit.first][0] if edit.first < len(transcript.words) else len(transcript.text)
        return position, position
    first = transcript.spans[edit.first][0]
    end = transcript.spans[edit.end - 1][1]
    written = transcript.text[first:end]
    bare, ending = split_edges(written)
    if not (edit.heard and bare) or any(character in _MARKUP for character in written):
        return first, end
    return end - len(ending) - len(bare), end - len(ending)
