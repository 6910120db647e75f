"""Timed words and tokens as Lhotse alignments, CTM and Praat TextGrid."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from lhotse.cut import Cut, MixedCut
from lhotse.supervision import AlignmentItem
from praatio import textgrid

from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.shar import shar_origin
from gtc_k2.data.transcripts.time_marks import ctm_id
from gtc_k2.files import AnyPath, atomic, write_text

logger = logging.getLogger(__name__)

LEVELS = "word", "token"

_LONGEST_NAME = 200  # file systems take 255 bytes, and a name grows while its file is written


def recording_offset(utterance: Cut) -> float:
    """Where the utterance starts in its recording, which is what Lhotse's alignments count from."""
    if isinstance(utterance, MixedCut):
        track = next(track for track in utterance.tracks if track.cut.supervisions)
        return track.cut.start - track.offset
    return utterance.start


def write_ctm(path: AnyPath, utterances: Iterable[Cut], level: str = "word") -> None:
    """Write lines of ``recording channel start duration symbol confidence``, sorted as sclite wants them.

    Channels count from 1, and a space in an id is written as ``%20``.
    """
    rows = []
    escaped = None
    for utterance in utterances:
        name, origin = timeline_of(utterance)
        column = ctm_id(name)
        if column != name:
            escaped = name, column
        channel = supervision_of(utterance).channel
        number = 1 + (channel[0] if isinstance(channel, list) else channel)
        rows += [(column, number, item) for item in _items(utterance, level, origin)]
    if escaped:
        logger.warning("spaces separate the columns of a CTM file, so ids such as %r are written as %s", *escaped)
    rows.sort(key=lambda row: (*row[:2], row[2].start))
    write_text(path, "".join(ctm_line(*row) for row in rows))


def ctm_line(name: str, channel: int, item: AlignmentItem) -> str:
    """One line of a CTM file, with its line end."""
    return f"{name} {channel} {item.start:.3f} {item.duration:.3f} {item.symbol} {item.score:.4f}\n"


def write_textgrids(folder: AnyPath, utterances: Iterable[Cut]) -> None:
    """Write a file per recording, or per cut of a Shar folder. Utterances that overlap go to further tiers."""
    timelines = defaultdict(list)
    for utterance in utterances:
        if supervision_of(utterance).alignment:
            name, origin = timeline_of(utterance)
            timelines[name].append((utterance, origin))
    for name, cuts in timelines.items():
        grid = textgrid.Textgrid()
        tiers = {level: _tiers([_items(cut, level, origin) for cut, origin in cuts]) for level in LEVELS}
        ends = [recording_offset(cut) + cut.duration - origin for cut, origin in cuts]
        ends += [cut.recording.duration - origin for cut, origin in cuts if getattr(cut, "recording", None)]
        ends += [tier[-1][1] for level_tiers in tiers.values() for tier in level_tiers if tier]
        end = max(*ends, 0.001)
        for level, level_tiers in tiers.items():
            for number, intervals in enumerate(level_tiers, 1):
                grid.addTier(
                    textgrid.IntervalTier(f"{level}s" + (f" {number}" if number > 1 else ""), intervals, 0, end)
                )
        with atomic(Path(folder, f"{_file_name(name)}.TextGrid")) as temporary:
            grid.save(str(temporary), "long_textgrid", includeBlankSpaces=True)


def timeline_of(utterance: Cut) -> tuple[str, float]:
    """The id of what the written times count from, and where that starts on the clock of the alignments."""
    if isinstance(utterance, MixedCut):
        return timeline_of(next(track.cut for track in utterance.tracks if track.cut.supervisions))
    return shar_origin(utterance) or (supervision_of(utterance).recording_id, 0.0)


def _items(utterance: Cut, level: str, origin: float) -> list[AlignmentItem]:
    items = (supervision_of(utterance).alignment or {}).get(level, [])
    return [item._replace(start=max(item.start - origin, 0)) for item in items] if origin else items


def _file_name(name: str) -> str:
    quoted = quote(name, safe=" ")
    if len(quoted) <= _LONGEST_NAME:
        return quoted
    return f"{hashlib.sha256(quoted.encode()).hexdigest()[:16]}-{quoted[17 - _LONGEST_NAME :]}"


def _tiers(utterances: Sequence[Sequence[AlignmentItem]]) -> list[list[tuple[float, float, str]]]:
    """Deal the utterances' intervals to tiers, so that none overlap within a tier."""
    tiers: list[list[tuple[float, float, str]]] = [[]]
    for items in sorted(filter(None, utterances), key=lambda items: items[0].start):
        intervals = [(round(item.start, 4), round(item.end, 4), item.symbol) for item in items]
        if all(tier and tier[-1][1] > intervals[0][0] for tier in tiers):
            tiers.append([])
        free_tier = next(tier for tier in tiers if not tier or tier[-1][1] <= intervals[0][0])
        free_tier.extend((start, end, symbol) for start, end, symbol in intervals if start < end)
    return tiers
