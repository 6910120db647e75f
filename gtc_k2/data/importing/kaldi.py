"""A Kaldi data folder. Lhotse's importer gives all audio one rate and one channel, and its errors name no line."""

import io
import logging
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import soundfile
from lhotse import AudioSource, Recording, SupervisionSegment
from lhotse.cut import Cut
from lhotse.utils import add_durations

from gtc_k2.data.importing.recordings import archived_recording, base_folder, recording_of
from gtc_k2.data.importing.segments import channel_index, read_recordings, segment_cut, usable_cuts
from gtc_k2.errors import UnreadableAudio
from gtc_k2.files import keyed_lines
from gtc_k2.skipping import MAX_SKIPPED_SHARE

logger = logging.getLogger(__name__)

KALDI_FILES = "wav.scp", "segments", "text", "utt2spk", "spk2gender", "utt2lang", "reco2file_and_channel"

_LONGEST_SECONDS = 1e8
_IN_ARCHIVE = re.compile(r"(.+):(\d{1,18})")

Lines = dict[str, tuple[str, str]]  # by the first word of a line: its location, and the rest


class _Segment(NamedTuple):
    """A line of ``segments``, or a whole recording."""

    name: str
    recording: str
    start: float = 0.0
    end: float = -1.0  # Kaldi's way to say "to the end"
    channel: int | None = None


def kaldi_cuts(
    folder: Path, converted: Path, allow_commands: bool, max_skipped_share: float = MAX_SKIPPED_SHARE
) -> Iterator[Cut]:
    """One cut for each line of ``segments``, or else of ``wav.scp``."""
    files = {name: keyed_lines(folder / name) if (folder / name).exists() else {} for name in KALDI_FILES}
    segments = _segments(folder, files)
    sides = _sides(files["reco2file_and_channel"])
    used = {segment.recording for _, segment in segments}
    sources = {name: line for name, line in files["wav.scp"].items() if name in used}
    recordings, base = _recordings(sources, folder, converted, allow_commands, max_skipped_share)
    rate = max(recording.sampling_rate for recording in recordings.values())

    def value(file: str, key: str) -> str | None:
        return files[file][key][1] if key in files[file] else None

    def cut_of(segment: _Segment) -> Cut:
        recording = recordings[segment.recording]
        end = recording.duration if segment.end == -1 else segment.end
        speaker = value("utt2spk", segment.name) or segment.name  # Kaldi's way to say "unknown"
        supervision = SupervisionSegment(
            segment.name,
            recording.id,
            segment.start,
            add_durations(end, -segment.start, sampling_rate=rate),  # rounded as Lhotse's importer does
            text=value("text", segment.name),
            language=value("utt2lang", segment.name) or None,
            speaker=speaker,
            gender=value("spk2gender", speaker) or None,
        )
        side = sides.get(recording.id) if recording.num_channels > 1 else None  # or wav.scp has picked it already
        return segment_cut(recording, supervision, side if segment.channel is None else segment.channel)

    count = 0
    readable = [(location, segment) for location, segment in segments if segment.recording in recordings]
    for cut in usable_cuts(readable, cut_of, max_skipped_share):
        count += 1
        yield cut
    names = ", ".join(name for name in KALDI_FILES if files[name])
    logger.info("read %s as a Kaldi data folder (%s), with paths from %s: %d utterances", folder, names, base, count)


def _segments(folder: Path, files: dict[str, Lines]) -> list[tuple[str, _Segment]]:
    if not files["wav.scp"]:
        raise ValueError(f"{folder / 'wav.scp'} is empty")
    listing = "segments" if files["segments"] else "wav.scp"
    for name, (location, _) in files["text"].items():
        if name not in files[listing]:
            raise ValueError(f"{location}: utterance {name} is not in {listing}")
    if not files["segments"]:
        return [(location, _Segment(name, name)) for name, (location, _) in files["wav.scp"].items()]
    segments = [(location, _segment(location, name, rest)) for name, (location, rest) in files["segments"].items()]
    for location, segment in segments:
        if segment.recording not in files["wav.scp"]:
            raise ValueError(f"{location}: recording {segment.recording} is not in wav.scp")
    return segments


def _segment(location: str, name: str, rest: str) -> _Segment:
    try:
        recording, start, end, *labels = rest.split()
        channels = [channel_index(label, 0) for label in labels]
        if not abs(float(start)) + abs(float(end)) < _LONGEST_SECONDS or len(channels) > 1 or None in channels:
            raise ValueError
    except ValueError:
        raise ValueError(
            f"{location}: expected `utterance recording start end`, with times like 1.25, and perhaps a channel like 0"
        ) from None
    return _Segment(name, recording, float(start), float(end), *channels)


def _sides(lines: Lines) -> dict[str, int]:
    """Each recording's channel. Numbers count from 1, as in the CTM files that this file is for, unless one is 0."""
    first = 0 if any(rest.split()[-1:] == ["0"] for _, rest in lines.values()) else 1
    sides = {}
    for name, (location, rest) in lines.items():
        fields = rest.split()
        side = channel_index(fields[1], first) if len(fields) == 2 else None
        if side is None:
            raise ValueError(f"{location}: expected `recording file channel`, with a channel like A or B")
        sides[name] = side
    return sides


def _recordings(
    sources: Lines, folder: Path, converted: Path, allow_commands: bool, max_skipped_share: float
) -> tuple[dict[str, Recording], Path]:
    """The readable recordings, and the folder that their relative paths start from."""
    for location, source in sources.values():
        if source.endswith("|") and not allow_commands:
            raise ValueError(
                f"{location}: this would run a shell command; if you trust the file, set features.allow_commands=true"
            )
    absolute = Path(os.path.abspath(folder))
    paths = (match[1] if (match := _IN_ARCHIVE.fullmatch(source)) else source for _, source in sources.values())
    base = base_folder(paths, [Path.cwd(), folder, absolute.parent, absolute.parent.parent])

    def read(name: str) -> Recording:
        source = sources[name][1]
        if source.endswith("|"):
            return _piped_recording(name, source[:-1])
        if archived := _IN_ARCHIVE.fullmatch(source):
            return archived_recording(base / archived[1], int(archived[2]), name, converted)
        return recording_of(base / source, name, converted)

    hint = f" (relative paths start from the working folder, from {folder}, or from one of the two folders above it)"
    locations = {name: location for name, (location, _) in sources.items()}
    return read_recordings(locations, read, max_skipped_share, hint), base


def _piped_recording(name: str, command: str) -> Recording:
    try:
        output = subprocess.run(command, shell=True, check=True, capture_output=True).stdout
        samples, rate = soundfile.read(io.BytesIO(output), dtype="float32", always_2d=True)
    except (ValueError, subprocess.CalledProcessError, soundfile.LibsndfileError) as error:
        raise UnreadableAudio(f"the audio of {name} cannot be read: {error}") from None
    source = AudioSource("command", list(range(samples.shape[1])), command)
    return Recording(name, [source], rate, len(samples), len(samples) / rate)
