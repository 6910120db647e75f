"""Checksums of the audio that utterances read, which do not depend on where it lies or when it was copied."""

import json
import os
import zlib
from array import array
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from lhotse.cut import Cut, MixedCut

from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.shar import SHAR_TYPE, SharPointer

MISSING = 0  # the checksum of an utterance whose file is not there

_WHOLE_BYTES = 2**30  # shared equally by a corpus's utterances; a file that is larger than a share is sampled
_BLOCK = 4096  # bytes in each sampled block
_MIN_BLOCKS = 3
_BYTES_PER_BLOCK = 2**20  # a file gets one more block for each stretch of this size


def audio_digests(utterances: Collection[Cut]) -> np.ndarray:
    """A 32-bit checksum for each utterance, of its files' content and of its times, channels and transforms."""
    # A running budget would let one missing file change how a later one is read, and so its checksum.
    checksummer = _Checksummer(_WHOLE_BYTES // max(len(utterances), 1))
    digests = array("I")
    for utterance in utterances:
        try:
            digests.append(zlib.crc32(json.dumps(checksummer.describe(utterance)).encode()) or 1)
        except OSError:
            digests.append(MISSING)
    return np.asarray(digests, np.uint32)


def sharing_audio(utterances: Iterable[Cut], others: Iterable[Cut]) -> list[str]:
    """The names of the ``utterances`` that overlap one of ``others`` in the same file, or in a copy of it."""
    checksummer = _Checksummer(0)
    spans: dict[str, list[tuple[float, float, str]]] = {}
    for utterance in utterances:
        for content, start, end in checksummer.spans(utterance):
            spans.setdefault(content, []).append((start, end, name_of(utterance)))
    shared = {
        name: None
        for other in (others if spans else [])
        for content, other_start, other_end in checksummer.spans(other)
        for start, end, name in spans.get(content, ())
        if min(end, other_end) - max(start, other_start) > min(end - start, other_end - other_start) / 2
    }
    return list(shared)


class _Checksummer:
    """Makes checksums of files: of all of a file of up to ``whole_bytes``, and else of evenly spaced blocks."""

    def __init__(self, whole_bytes: int) -> None:
        self._whole_bytes = whole_bytes
        self._checksum = lru_cache(4096)(self._read)  # the segments of a recording usually stand together

    def describe(self, cut: Cut) -> list[Any]:
        """Everything that decides the cut's samples, as JSON."""
        if isinstance(cut, MixedCut):
            return [[round(track.offset, 5), track.snr, self.describe(track.cut)] for track in cut.tracks]
        transforms = getattr(getattr(cut, "recording", None), "transforms", None) or []
        return [round(cut.start, 5), round(cut.duration, 5), self._content(cut), [*map(_settings, transforms)]]

    def spans(self, cut: Cut) -> Iterator[tuple[str, float, float]]:
        """The content that ``cut`` reads, with a start and an end in it."""
        for part in [track.cut for track in cut.tracks] if isinstance(cut, MixedCut) else [cut]:
            try:
                if content := self._content(part):
                    yield json.dumps(content), part.start, part.start + part.duration
            except OSError:
                continue  # whatever reads the audio will name it

    def _content(self, cut: Cut) -> list[Any]:
        """The cut's channels and the checksums of what it reads. The list is empty for padding."""
        recording = getattr(cut, "recording", None)
        features = getattr(cut, "features", None)
        if recording is not None:
            return [
                np.ravel(cut.channel).tolist(),
                *(self._source(part.type, part.source) for part in recording.sources),
            ]
        if features is None:
            return []
        if not features.storage_path:
            return [self._source("memory", features.storage_key)]
        if Path(features.storage_path).is_dir():
            return [self._checksum(str(Path(features.storage_path, features.storage_key)))]
        kind = SHAR_TYPE if features.storage_type == SHAR_TYPE else "file"
        return [self._source(kind, features.storage_path), features.storage_key]

    def _source(self, kind: str, source: str | bytes) -> Any:
        if isinstance(source, bytes):
            return zlib.crc32(source)
        if kind == SHAR_TYPE and source:
            pointer = SharPointer.parse(source)
            return self._checksum(pointer.path, pointer.offset, pointer.size)
        return self._checksum(source) if kind == "file" else source  # a command or an address stands for itself

    def _read(self, path: str, offset: int = 0, size: int | None = None) -> tuple[int, int]:
        """The size and the checksum of a file, or of a stretch of it."""
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size if size is None else size
            if size <= self._whole_bytes:
                blocks = [(start, min(_BYTES_PER_BLOCK, size - start)) for start in range(0, size, _BYTES_PER_BLOCK)]
            else:
                count = max(_MIN_BLOCKS + size // _BYTES_PER_BLOCK, self._whole_bytes // _BLOCK)
                length = min(_BLOCK, size)
                blocks = [((size - length) * index // (count - 1), length) for index in range(count)]
            checksum = 0
            for start, length in blocks:
                file.seek(offset + start)
                checksum = zlib.crc32(file.read(length), checksum)
        return size, checksum


def _settings(transform: Any) -> list[Any]:
    """A transform's name and plain arguments, whether Lhotse holds it as an object or as a dictionary."""
    described = transform if isinstance(transform, dict) else transform.to_dict()
    arguments = described.get("kwargs", {}).items()
    return [described.get("name"), sorted(item for item in arguments if isinstance(item[1], int | float | str))]
