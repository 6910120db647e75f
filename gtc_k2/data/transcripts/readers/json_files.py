"""JSON that is no Lhotse manifest: a recogniser's results, N-best lists, or the rows of a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gtc_k2.data.transcripts.contents import UNKNOWN_MODEL, Transcripts, joined, of_recording
from gtc_k2.data.transcripts.readers.recognizer_json import RESULT_KEYS, read_result
from gtc_k2.files import AnyPath, is_json_lines, json_lines, parse_json, read_text

_NAMES = "id", "audio", "path", "file"  # of the key that names the recording, where a file holds several results

_Records = list[tuple[str, dict[str, object]]]  # pairs of a location and an object


def read_json_sources(path: AnyPath, recording: str) -> list[Transcripts]:
    """Each source of a JSON file. A result that names no recording is about ``recording``."""
    records, is_one_object = _records(path)
    if not records:
        return [_result(path, recording, {"segments": []}, str(path))]
    location, first = records[0]
    if "alternatives" in first:
        # These are slow to import, and Whisper's JSON does without them.
        from gtc_k2.data.transcripts.readers.lists import of_mapping
        from gtc_k2.graphs.formats.nbest import from_json_lists

        return [of_mapping(path, from_json_lists(records))]
    if is_one_object and first and not {"text", *RESULT_KEYS} & first.keys():
        return [joined(path, [_keyed_result(path, name, value) for name, value in first.items()])]
    if any(isinstance(first.get(key), list) for key in RESULT_KEYS) or (is_one_object and _name(first) is None):
        if len(records) == 1 and (is_one_object or _name(first) is None):
            return [_result(path, recording, first, location)]
        return [joined(path, [_result(path, _needed_name(*record), record[1], record[0]) for record in records])]
    if _name(first) is None and {"start", "timestamp", "offsets"} & first.keys():
        return [_result(path, recording, {"segments": [record for _, record in records]}, str(path))]
    from gtc_k2.data.transcripts.readers.tables import read_records

    return read_records(path, records)


def _records(path: AnyPath) -> tuple[_Records, bool]:
    """The objects of JSON Lines or of a list, or the file's one object; and whether it is that."""
    is_one_object = False
    if is_json_lines(path):
        values = list(json_lines(path))
    else:
        content = parse_json(read_text(path), path)
        is_one_object = not isinstance(content, list)
        entries = enumerate([] if is_one_object else content, 1)
        values = [(str(path), content)] if is_one_object else [(f"{path}, entry {n}", entry) for n, entry in entries]
    for location, value in values:
        if not isinstance(value, dict):
            raise ValueError(f"{location}: expected a JSON object")
    return values, is_one_object


def _name(record: Mapping[str, object], keys: Sequence[str] = _NAMES) -> str | None:
    """The id of the recording. The numbers that Whisper gives its segments as ``id`` are none."""
    return next((name for key in keys if isinstance(name := record.get(key), str)), None)


def _needed_name(location: str, record: Mapping[str, object]) -> str:
    name = _name(record)
    if name is None:
        raise ValueError(f'{location}: a file of several results needs an "id" string in each')
    return name


def _keyed_result(path: AnyPath, name: str, value: object) -> Transcripts:
    """One entry of an object that maps ids to texts or to results."""
    if isinstance(value, str):
        return of_recording(path, "json", name, value)
    if not isinstance(value, dict):
        raise ValueError(f"{path} is JSON, but neither a recogniser's result, a table nor a Lhotse manifest")
    return _result(path, name, value, f"{path}, entry {name}")


def _result(path: AnyPath, recording: str, result: Mapping[str, object], location: str) -> Transcripts:
    settings = result.get("params")  # whisper.cpp's
    model = (_name(settings, ["model"]) if isinstance(settings, dict) else None) or UNKNOWN_MODEL
    return replace(of_recording(path, "json", recording, read_result(result, location)), source={"model": model})
