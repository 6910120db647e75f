"""JSON lists of audio and transcripts: NeMo's and Hugging Face's lines, and SpeechBrain's object of utterances."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from gtc_k2.data.importing.lists.columns import Listing, Row, check_columns, columns_of, keys_of
from gtc_k2.files import is_json_lines, json_lines, parse_json, read_text

_LHOTSE_KEYS = {"supervisions", "sources", "tracks", "recording_id"}


def json_roles(path: Path) -> set[str | None]:
    """The roles of the keys in a list's first entry. Any other file, such as a Lhotse manifest, has none."""
    try:
        _, entry = next(_entries(path), ("", None))
    except (ValueError, OSError):
        return set()
    if not isinstance(entry, dict) or ("id" in entry and _LHOTSE_KEYS & entry.keys() and "audio_filepath" not in entry):
        return set()
    return {column.role for column in columns_of(list(entry))}


def json_listing(path: Path) -> Listing:
    """Read a JSON list as a table, in which each key is a column."""
    entries = [(location, _flat(location, entry)) for location, entry in _entries(path)]
    names = keys_of(entries)
    columns = columns_of(names)
    check_columns(columns, str(path))
    for location, entry in entries:
        for name, role, _ in columns:
            if role and isinstance(entry.get(name), list | dict | bool):
                raise ValueError(f"{location}: {name} must be a single string or number")
    rows = [Row(location, [_cell(entry.get(name)) for name in names]) for location, entry in entries]
    if "audio_filepath" in names:
        return Listing("a NeMo manifest", columns, rows, cuts_at_duration=True)
    if {"ID", "wav"} <= set(names):
        return Listing(
            "a SpeechBrain manifest", columns, rows, counts_samples=bool({"stop", "stop_samples"} & {*names})
        )
    return Listing("a JSON list", columns, rows)


def _entries(path: Path) -> Iterator[tuple[str, object]]:
    """The entries as ``(location, entry)``."""
    if is_json_lines(path):
        yield from json_lines(path)
        return
    content = parse_json(read_text(path), path)
    if isinstance(content, dict) and all(isinstance(entry, dict) for entry in content.values()):
        for name, entry in content.items():
            has_id = any(column.role == "id" for column in columns_of(list(entry)))
            yield f"{path}, entry {name}", entry if has_id else {"ID": name} | entry
    else:
        entries = content if isinstance(content, list) else [content]
        yield from ((f"{path}, entry {number}", entry) for number, entry in enumerate(entries, 1))


def _flat(location: str, entry: object) -> dict[str, object]:
    """Flatten SpeechBrain's ``wav: {file, start, stop}``, in samples, and Hugging Face's ``audio: {path}``."""
    if not isinstance(entry, dict):
        raise ValueError(f"{location}: expected a JSON object")
    name = next((name for name in ("wav", "audio") if isinstance(entry.get(name), dict)), None)
    if name is None:
        return entry
    names = {"file": name, "path": name, "start": "start_samples", "stop": "stop_samples"}
    inner = entry[name]
    if inner.get("stop") == inner.get("start", 0):  # SpeechBrain then reads to the end
        inner = {key: value for key, value in inner.items() if key != "stop"}
    return dict(chain(entry.items(), ((names.get(key, key), value) for key, value in inner.items())))


def _cell(value: object) -> str:
    if isinstance(value, str):
        return value.strip()
    return "" if value is None else json.dumps(value)
