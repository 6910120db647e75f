"""A long cut made ready for reading in many pieces.

Lhotse opens a source anew for each piece. It would scan or decode compressed audio from its start every time, and run a
command or read a Shar member whole. So such a source is decoded once, block by block, into a temporary FLAC file.
"""

import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from lhotse import AudioSource, Recording
from lhotse.augmentation import Resample
from lhotse.cut import Cut, MixedCut
from lhotse.serialization import open_best

from gtc_k2.data.features.audio import check_source, header_of, naming, source_rate
from gtc_k2.data.importing.recordings import copy_name, recording_of
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.shar import SHAR_TYPE, SharPointer

_SEEKABLE_FORMATS = "WAV", "WAVEX", "RF64", "W64", "FLAC", "AIFF", "AU", "NIST"
_SHORT_SECONDS = 40.0  # a track of a mixture that is in so few pieces that a copy would not pay
_CODEC_PADDING_SECONDS = 0.5
_BLOCK_BYTES = 2**20


@contextmanager
def seekable(utterance: Cut) -> Iterator[Cut]:
    """Yield a cut with the same audio, any piece of which is read in a time that depends only on its length."""
    copies: list[_Copy] = []  # a copy lasts as long as something refers to it
    with naming(utterance):
        cut = _with_copies(utterance, name_of(utterance), copies)
    yield cut


class _Copy:
    """A source's audio as a temporary FLAC file, which is deleted with this object."""

    def __init__(self, kind: str, source: str | bytes) -> None:
        folder = Path(tempfile.mkdtemp(prefix="gtc-k2-"))
        weakref.finalize(self, _remove, folder, os.getpid())
        path = Path(str(source)) if kind == "file" else _written(kind, source, folder / "audio")
        self.recording = recording_of(path, "copy", folder)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked loader worker inherits the object, but not the file
        shutil.rmtree(folder, ignore_errors=True)


@lru_cache(maxsize=2)  # for the next cuts of the same recording, which may have a source for each of two channels
def _copy_of(kind: str, source: str | bytes, version: str | None) -> _Copy:
    return _Copy(kind, source)


def _with_copies(cut: Cut, name: str, copies: list[_Copy]) -> Cut:
    if isinstance(cut, MixedCut):
        return replace(cut, tracks=[replace(track, cut=_with_copies(track.cut, name, copies)) for track in cut.tracks])
    recording: Recording | None = getattr(cut, "recording", None)
    if recording is None or cut.duration <= _SHORT_SECONDS or not any(map(_needs_copy, recording.sources)):
        return cut
    check_source(cut, name)
    sources = []
    for source in recording.sources:
        version = copy_name(Path(source.source)) if source.type == "file" else None
        copies.append(_copy_of(source.type, source.source, version))
        sources.append(replace(copies[-1].recording.sources[0], channels=source.channels))
    transforms = list(recording.transforms or [])
    rate = copies[-1].recording.sampling_rate
    if rate != source_rate(recording):  # FFmpeg decodes all Opus at 48 kHz
        transforms.insert(0, Resample(rate, source_rate(recording)))
    # Decoders differ in how much of a codec's padding they keep, so the copy may be a few frames shorter.
    duration = cut.duration if transforms else min(cut.duration, copies[-1].recording.duration - cut.start)
    duration = duration if cut.duration - duration < _CODEC_PADDING_SECONDS else cut.duration
    return replace(cut, duration=duration, recording=replace(recording, sources=sources, transforms=transforms or None))


def _needs_copy(source: AudioSource) -> bool:
    if source.type != "file":
        return bool(source.source)
    if not os.path.isfile(source.source):  # reading will say so, or will use the stored features
        return False
    header = header_of(source.source)
    return header is None or header.format not in _SEEKABLE_FORMATS


def _written(kind: str, source: str | bytes, path: Path) -> Path:
    """Write the bytes of a source that is no file to ``path``."""
    with path.open("wb") as file:
        if isinstance(source, bytes):
            file.write(source)
        elif kind == "command":
            subprocess.run(source, shell=True, stdout=file, check=True)  # as Lhotse runs it
        elif kind == SHAR_TYPE:
            pointer = SharPointer.parse(source)
            with open(pointer.path, "rb") as archive:
                archive.seek(pointer.offset)
                for done in range(0, pointer.size, _BLOCK_BYTES):
                    file.write(archive.read(min(_BLOCK_BYTES, pointer.size - done)))
        else:
            with open_best(source, "rb") as stream:
                shutil.copyfileobj(stream, file)
    return path
