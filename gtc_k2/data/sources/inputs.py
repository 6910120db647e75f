"""What the user gives as sources, read and given their names, weights and models."""

import math
import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, cast

from gtc_k2.data.transcripts.contents import Transcripts, file_id, joined
from gtc_k2.data.transcripts.files import read_sources
from gtc_k2.data.transcripts.ids import bare_id
from gtc_k2.data.transcripts.readers.lists import of_mapping
from gtc_k2.files import AnyPath, ending
from gtc_k2.graphs.formats.nbest import NBest

if TYPE_CHECKING:
    from lhotse.cut import Cut

SourceInput = AnyPath | Iterable["Cut"] | Mapping[str, str | NBest]
_Input = SourceInput | Transcripts

_NAMED_AFTER_RECORDING = ".srt", ".vtt", ".json"


def load_sources(
    inputs: Sequence[SourceInput | Transcripts] | Mapping[str, SourceInput],
    weights: Sequence[float] | Mapping[str, float] | None = None,
    models: Mapping[str, str] | None = None,
    recordings: Iterable[str] = (),
) -> list[Transcripts]:
    """The sources of all inputs, each with a name. One that weighs 0 is left out.

    Args:
        inputs: Files, folders, cuts, or texts by id. A mapping gives them their names.
        weights: One for each input, or some by the name of an input or of a source within it.
        models: The model that wrote a source, by the same names.
        recordings: The ids of the cuts. A file that is named after one is taken to be about it.
    """
    values: list[_Input] = list(inputs.values()) if isinstance(inputs, Mapping) else list(inputs)
    if not values:
        raise ValueError("there are no sources")
    known = set(map(bare_id, recordings))
    if not isinstance(inputs, Mapping) and (weights is None or isinstance(weights, Mapping)):
        values = _with_globs_joined(values, known)
    names = list(inputs) if isinstance(inputs, Mapping) else _default_names(values)
    if not (weights is None or isinstance(weights, Mapping) or len(weights) == len(values)):
        raise ValueError(f"there are {len(values)} sources and {len(weights)} weights")
    paths = [value for value in values if isinstance(value, str | os.PathLike)]
    stems = {bare_id(file_id(path)) for path in paths if ending(path) in _NAMED_AFTER_RECORDING}
    stems |= known
    sources = []
    used_names = set(names)
    for number, (name, value) in enumerate(zip(names, values, strict=True)):
        members = _read(name, value, stems)
        for rank, member in enumerate(members, 1):
            source = member.source.copy()
            if len(members) == 1 and isinstance(inputs, Mapping):
                source["name"] = name
            source.setdefault("name", name if len(members) == 1 else f"{name}-{rank}")
            used_names.add(source["name"])
            if isinstance(weights, Mapping):
                source["weight"] = weights.get(source["name"], weights.get(name, 1.0) * source.get("weight", 1.0))
            elif weights is not None:
                source["weight"] = weights[number] * source.get("weight", 1.0)
            if model := (models or {}).get(source["name"], (models or {}).get(name)):
                source["model"] = model
            sources.append(replace(member, source=source))
    for name in (*(weights if isinstance(weights, Mapping) else ()), *(models or ())):
        if name not in used_names:
            listed = ", ".join(source.source["name"] for source in sources[:10])
            raise ValueError(f"no source is called {name}; there are {listed}{' and more' if sources[10:] else ''}")
    given = [source.source.get("weight", 1.0) for source in sources]
    if not (any(given) and all(0 <= weight < math.inf for weight in given)):
        raise ValueError("each weight must be a finite number, 0 or more, and one must be above 0")
    return [source for source, weight in zip(sources, given, strict=True) if weight]


def _with_globs_joined(values: Sequence[_Input], recordings: Container[str]) -> list[_Input]:
    """The inputs, in which neighbours such as ``whisper/*.json`` that are named after recordings are one source."""

    def glob_of(value: _Input) -> tuple[Path, str] | None:
        is_member = isinstance(value, str | os.PathLike) and ending(value) in (*_NAMED_AFTER_RECORDING, ".txt")
        path = Path(str(value)) if is_member else None
        return (path.parent, ending(path)) if path and bare_id(file_id(path)) in recordings else None

    inputs: list[_Input] = []
    for glob, group in groupby(values, glob_of):
        members = list(group)
        if glob is None or len(set(map(str, members))) == 1:
            inputs += members
            continue
        parts = [part for path in map(str, members) for part in read_sources(path, file_id(path))]
        ids = [name for part in parts if not part.is_timed for name in part.texts]
        # Lists such as 1.txt and 2.txt that share an utterance have the names of recordings only by chance.
        inputs += members if len(set(ids)) < len(ids) else [joined(glob[0] / f"*{glob[1]}", parts)]
    return inputs


def _default_names(values: Sequence[_Input]) -> list[str]:
    """A file's name without its ending, or a folder's. Where two are the same, the whole paths."""
    paths = [value.path if isinstance(value, Transcripts) else value for value in values]
    names = [
        _name_of(Path(path)) if isinstance(path, str | os.PathLike) else f"source{number}"
        for number, path in enumerate(paths, 1)
    ]
    counts = Counter(names)
    return [
        str(path) if counts[name] > 1 and isinstance(path, str | os.PathLike) else name
        for name, path in zip(names, paths, strict=True)
    ]


def _name_of(path: Path) -> str:
    if path.name.startswith("*"):
        return path.parent.resolve().name
    return path.resolve().name if path.is_dir() else file_id(path)


def _read(name: str, value: _Input, recordings: Container[str]) -> list[Transcripts]:
    if isinstance(value, Transcripts):
        return [value]
    if isinstance(value, str | os.PathLike):
        is_recording = ending(value) == ".txt" and bare_id(file_id(value)) in recordings
        return read_sources(value, file_id(value) if is_recording else None)
    if isinstance(value, Mapping):
        return [of_mapping(name, value)]
    from gtc_k2.data.transcripts.readers.manifests import manifest_sources  # which loads Lhotse

    return manifest_sources(name, ((f"{name}, cut {cut.id}", cut) for cut in cast("Iterable[Cut]", value)))
