"""The cuts of stretches and channels of recordings, leaving out those that cannot be used."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from lhotse import MonoCut, Recording, SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.errors import Unusable
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import Skipped

logger = logging.getLogger(__name__)

Entry = TypeVar("Entry")

SLACK_SECONDS = 0.5  # Kaldi lets a segment overshoot its recording by this much
SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}


class OutsideRecording(Unusable):
    """The recording does not have the segment's times or channel."""

    cause = "times or a channel that their audio does not have"
    advice = "check the unit of the times, and that the list belongs to this audio"


def read_recordings(
    locations: Mapping[str, str], read: Callable[[str], Recording], max_skipped_share: float, hint: str
) -> dict[str, Recording]:
    """Read the recordings, leaving out those that are unusable.

    ``locations`` has the file and line that name each one, and ``hint`` says where the audio was looked for.
    """
    recordings = {}
    skipped = Skipped()
    for name, location in progress_bar("reading audio", locations.items(), "file"):
        try:
            recordings[name] = read(name)
        except Unusable as error:
            skipped.add([(name, type(error)(f"{location}: {error}"))])
    if skipped.by_name:
        logger.warning("%d of %d files were skipped", len(skipped.by_name), len(locations))
    try:
        skipped.check(len(locations), max_skipped_share if recordings else 0)
    except ValueError as error:
        raise ValueError(f"{error}{hint if 'no such file' in str(error) else ''}") from None
    return recordings


def usable_cuts(
    entries: Sequence[tuple[str, Entry]], cut_of: Callable[[Entry], Cut], max_skipped_share: float
) -> Iterator[Cut]:
    """Make a cut of each ``(location, entry)``, leaving out those that are unusable. Errors name the location."""
    skipped = Skipped()
    for location, entry in entries:
        try:
            yield cut_of(entry)
        except Unusable as error:
            skipped.add([(location, type(error)(f"{location}: {error}"))])
        except ValueError as error:
            raise ValueError(f"{location}: {error}") from None
    if skipped.by_name:
        logger.warning("%d of %d utterances were skipped", len(skipped.by_name), len(entries))
    skipped.check(len(entries), max_skipped_share if len(skipped.by_name) < len(entries) else 0)


def channel_index(label: str, first: int) -> int | None:
    """The index of a side such as ``B``, or of a number that counts from ``first``."""
    return int(label) - first if label.isdecimal() and len(label) < 4 else SIDES.get(label.lower())


def segment_cut(recording: Recording, supervision: SupervisionSegment, channel: int | None = None) -> Cut:
    """A cut of one channel, or else of all, which has ``supervision``'s times and id."""
    start = supervision.start
    end = start + supervision.duration
    if not (0 <= start < min(end, recording.duration) and end <= recording.duration + SLACK_SECONDS):
        raise OutsideRecording(
            f"{start:g} to {end:g} seconds is not within {recording.id}, which lasts {recording.duration:g}"
        )
    if channel is not None and channel not in recording.channel_ids:
        raise OutsideRecording(f"{recording.id} has {recording.num_channels} channel(s), and this is not one of them")
    duration = min(end, recording.duration) - start
    if channel is None:
        cut = replace(recording.to_cut(), id=supervision.id, start=start, duration=duration)
    else:
        cut = MonoCut(supervision.id, start, duration, channel, recording=recording)
    cut.supervisions = [replace(supervision, start=0, duration=duration, channel=cut.channel)]
    return cut
