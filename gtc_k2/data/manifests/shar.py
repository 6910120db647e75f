"""Lhotse Shar folders. A cut points at its bytes in the tar file, so it can be read in any order and stored."""

import io
import json
import re
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gtc_k2.files import json_lines

if TYPE_CHECKING:
    from lhotse.cut import Cut

SHAR_TYPE = "shar"  # Lhotse's name for this type of audio source or feature storage

_FIELDS = "recording", "features"
_SHARD = re.compile(r"cuts(.*)\.jsonl(?:\.gz)?")
_ORIGIN = "shar_cut"  # a custom field, since trimming a cut changes its id


class SharPointer(NamedTuple):
    """Where a cut's audio or features lie in a tar file. A manifest holds it as ``path:offset:size:ending``."""

    path: str
    offset: int
    size: int
    ending: str  # of the tar member's name, which gives the format

    @classmethod
    def parse(cls, text: str) -> "SharPointer":
        """The pointer that `str` wrote."""
        path, offset, size, ending = text.rsplit(":", 3)
        return cls(path, int(offset), int(size), ending)

    def __str__(self) -> str:
        return ":".join(map(str, self))


def is_shar(folder: Path) -> bool:
    """Whether ``folder`` has numbered shards of cuts, or cuts beside their tar files."""
    return any(map(is_shard, folder.glob("cuts*")))


def is_shard(path: Path) -> bool:
    """Whether a manifest of this name is a part of its folder's Shar data."""
    match = _SHARD.fullmatch(path.name)
    return bool(match and (re.fullmatch(r"\.\d+", match[1]) or archives_of(path)))


def shards(folder: Path) -> list[Path]:
    """The manifests of a Shar folder, in order."""
    if not is_shar(folder):
        raise ValueError(
            f"{folder} is not a Lhotse Shar folder: it has no cuts.000000.jsonl.gz, and no cuts.jsonl.gz beside a "
            "recording.tar; `gtc-k2 prepare` makes a manifest of other folders"
        )
    return sorted(filter(is_shard, folder.glob("cuts*")))


def archives_of(shard: Path) -> dict[str, Path]:
    """The tar files that hold a shard's audio and features."""
    suffix = _SHARD.sub(r"\1", shard.name)
    return {field: path for field in _FIELDS if (path := shard.with_name(f"{field}{suffix}.tar")).exists()}


def shar_origin(cut: "Cut") -> tuple[str, float] | None:
    """The id under which a Shar cut's times are written, and the time that they count from; None for other cuts.

    Shar does not keep a cut's offset in its recording.
    """
    recording = getattr(cut, "recording", None)
    features = getattr(cut, "features", None)
    custom = getattr(cut, "custom", None) or {}
    if _ORIGIN in custom:
        return custom[_ORIGIN], 0.0
    kinds = recording and recording.sources[0].type, features and features.storage_type
    is_from_shar = SHAR_TYPE in kinds or "shard_origin" in custom  # Lhotse's reader sets that field
    return (cut.id, cut.start) if is_from_shar else None


def shar_entries(folder: Path) -> Iterator[tuple[str, Any]]:
    """The cuts as JSON with pointers to their data, as ``(location, entry)``."""
    for shard in shards(folder):
        archives = archives_of(shard)
        members = {field: _members(path) for field, path in archives.items()}
        for location, entry in json_lines(shard):
            for field, remaining in members.items():
                name, pointer, manifest = next(remaining, (None, "", None))
                if not isinstance(entry, dict) or name != entry.get("id"):
                    raise ValueError(f"{location}: {archives[field]} has {name or 'nothing'} where this cut should be")
                if manifest is None:
                    continue
                entry[field] = manifest
                entry["custom"] = (entry.get("custom") or {}) | {_ORIGIN: name}
                if field == "recording":
                    manifest["sources"][0]["source"] = pointer
                else:
                    manifest["storage_path"] = pointer
            yield location, entry


def _members(path: Path) -> Iterator[tuple[str, str, Any]]:
    """Each cut's id, the pointer to its data, and the data's manifest."""
    try:
        with tarfile.open(path, "r:") as archive:
            while (data := archive.next()) and (described := archive.next()):
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                name, _, ending = data.name.rpartition(".")
                text = (archive.extractfile(described) or io.BytesIO()).read()
                pointer = str(SharPointer(str(path.resolve()), data.offset_data, data.size, ending))
                yield name, pointer, json.loads(text) if text else None
    except (tarfile.TarError, json.JSONDecodeError) as error:
        raise ValueError(f"{path}: {error}") from None


def with_shar_data(cut: "Cut") -> "Cut":
    """A copy that holds the audio, or else the features, to which ``cut`` points."""
    from lhotse.shar.utils import fill_shar_placeholder  # telling what a folder is needs no Lhotse

    recording = getattr(cut, "recording", None)
    features = getattr(cut, "features", None)
    if recording is not None and recording.sources[0].type == SHAR_TYPE and recording.sources[0].source:
        pointer = recording.sources[0].source
        manifest = replace(recording, sources=[replace(recording.sources[0])])
        cut = replace(cut, recording=manifest)
    elif features is not None and features.storage_type == SHAR_TYPE:
        pointer = features.storage_path
        manifest = replace(features)
        cut = replace(cut, recording=None, features=manifest)
    else:
        return cut
    path, offset, size, ending = SharPointer.parse(pointer)
    with open(path, "rb") as archive:
        archive.seek(offset)
        fill_shar_placeholder(manifest, archive.read(size), f"data.{ending}")
    return cut
