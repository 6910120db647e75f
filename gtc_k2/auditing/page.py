"""The page of an audit: each suspect in its context, with a clip of the audio."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import soundfile
from lhotse.cut import Cut

from gtc_k2.auditing.findings import Finding, Suspect
from gtc_k2.data.features.audio import samples_of
from gtc_k2.errors import Unusable
from gtc_k2.files import AnyPath
from gtc_k2.inference.windows import part_of
from gtc_k2.progress import progress_bar
from gtc_k2.reporting.pages import MAX_SKIPPED, write_page
from gtc_k2.skipping import Skipped

MAX_UTTERANCES = 200

_MAX_SUSPECTS = 300
_MAX_SUSPECTS_PER_UTTERANCE = 20
_CONTEXT_CHARACTERS = 80
_CONTEXT_SECONDS = 2.0
_MAX_CLIP_SECONDS = 10.0
_SAMPLE_RATE = 16000


@dataclass
class _Row:
    """A suspect with the text around it, and its audio as a data URL or else the reason why there is none."""

    suspect: Suspect
    before: str
    after: str
    audio: str = ""
    reason: str = ""


def write_audit_page(
    path: AnyPath, shown: Iterable[tuple[Finding, Cut]], audited: int, flagged: int, skipped: Skipped
) -> None:
    """Write the page of these findings and their utterances. The counts are those of the whole corpus."""
    sections = []
    room = _MAX_SUSPECTS
    for finding, utterance in progress_bar("writing the page", shown):
        likeliest = sorted(finding.suspects, key=lambda suspect: -suspect.probability)
        chosen = sorted(likeliest[: min(room, _MAX_SUSPECTS_PER_UTTERANCE)], key=lambda suspect: suspect.span)
        sections.append((finding, [_row(finding, suspect, utterance) for suspect in chosen]))
        room -= len(chosen)
        if not room:
            break
    counts = {"audited": audited, "flagged": flagged, "max_skipped": MAX_SKIPPED}
    write_page(path, "audit.html.jinja", {"sections": sections, "skipped": skipped, **counts})


def _row(finding: Finding, suspect: Suspect, utterance: Cut) -> _Row:
    first, end = suspect.span
    text = finding.text
    before = "…" * (first > _CONTEXT_CHARACTERS) + text[max(first - _CONTEXT_CHARACTERS, 0) : first]
    after = text[end : end + _CONTEXT_CHARACTERS] + "…" * (len(text) - end > _CONTEXT_CHARACTERS)
    if not utterance.has_recording:
        return _Row(suspect, before, after, reason="The cut has no audio.")
    start = max(suspect.start - finding.start - _CONTEXT_SECONDS, 0)
    stop = min(suspect.end - finding.start + _CONTEXT_SECONDS, start + _MAX_CLIP_SECONDS)
    try:
        return _Row(suspect, before, after, _data_url(samples_of(part_of(utterance, start, stop), _SAMPLE_RATE)))
    except Unusable as error:  # stored features or log probabilities may have outlived the audio
        return _Row(suspect, before, after, reason=str(error))


def _data_url(samples: np.ndarray) -> str:
    """The samples at an even loudness, as MP3, which every browser plays."""
    clip = io.BytesIO()
    soundfile.write(clip, 0.8 * samples / max(np.abs(samples).max(), 0.01), _SAMPLE_RATE, format="MP3")
    return f"data:audio/mpeg;base64,{base64.b64encode(clip.getvalue()).decode()}"
