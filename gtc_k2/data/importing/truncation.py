"""Whether an audio file shows that its end is missing, as after a broken download or a full disk."""

import os
import re
from typing import BinaryIO

import av
import soundfile

# How libsndfile logs a header that gives more bytes than there are: for WAV, AIFF, AU, RF64 and W64.
_WRONG_SIZE = re.compile(r"^ *(?:data|SSND|Data Size|Riff size|riff) *: (\d+) \(should be (\d+)\)", re.M)
_HEADER_BYTES = 128  # some writers count the header as audio
_SLACK_SECONDS = 0.15  # for a codec's delay and padding
_LONGEST_OGG_PAGE = 27 + 255 + 255 * 255
_LONGEST_MP3_FRAME = 2881
_MP3_LENGTH_TAG = re.compile(rb"(Xing|Info)\0\0\0|VBRI\0\1")
_FORMATS_WITH_LENGTHS = {"aiff", "caf", "flac", "matroska", "mov", "nistsphere"}


def lacks_bytes(sound: soundfile.SoundFile) -> bool:
    """Whether the header of uncompressed audio gives more bytes than the file has."""
    sizes = [(int(stated), int(present)) for stated, present in _WRONG_SIZE.findall(sound.extra_info)]
    return any(stated > present + _HEADER_BYTES and not _is_placeholder(stated) for stated, present in sizes)


def lacks_last_sample(sound: soundfile.SoundFile) -> bool:
    """Whether the last sample that a header promises cannot be read."""
    try:
        sound.seek(sound.frames - 1)
        return not len(sound.read(1))
    except soundfile.LibsndfileError:
        return True


def ends_early(container: av.container.InputContainer, file: BinaryIO, decoded_seconds: float) -> bool:
    """Whether a newly opened container holds less than it states. Lengths that FFmpeg only estimates do not count."""
    kind = container.format.name.split(",")[0]
    stream = container.streams.audio[0]
    if kind == "ogg":
        return _lacks_last_page(file, stream.codec_context.codec.canonical_name)
    if stream.duration and stream.time_base:
        stated = float(stream.duration * stream.time_base)
    else:
        stated = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
    if decoded_seconds >= stated - _SLACK_SECONDS:
        return False
    if kind == "mp3":
        first_frame = next(container.demux(stream)).pos or 0
        before = os.pread(file.fileno(), min(first_frame, _LONGEST_MP3_FRAME), max(first_frame - _LONGEST_MP3_FRAME, 0))
        return _MP3_LENGTH_TAG.search(before) is not None
    # A recorder that paused leaves a gap between packets, but its last packet still reaches the end.
    ends = (packet.pts + (packet.duration or 0) for packet in container.demux(stream) if packet.pts is not None)
    return kind in _FORMATS_WITH_LENGTHS and max(ends, default=0) * (stream.time_base or 0) < stated - _SLACK_SECONDS


def _is_placeholder(size: int) -> bool:
    """A program that writes to a pipe cannot know the size, and gives about the largest that fits."""
    return any(abs(size - 2**bits) <= 2**24 for bits in (31, 32, 63, 64))


def _lacks_last_page(file: BinaryIO, codec: str) -> bool:
    size = os.fstat(file.fileno()).st_size
    tail = os.pread(file.fileno(), _LONGEST_OGG_PAGE, max(size - _LONGEST_OGG_PAGE, 0))
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        return True
    ends_stream = page[5] & 4
    return not ends_stream and codec != "opus"  # live Opus recorders often stop without that mark
