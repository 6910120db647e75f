"""Lhotse manifests as utterances: cuts that have exactly one supervision, which spans them."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from lhotse import Recording, SupervisionSegment
from lhotse.cut import Cut
from lhotse.serialization import deserialize_item

from gtc_k2.data.manifests.shar import shar_entries, shards
from gtc_k2.data.manifests.stored_labels import field_of
from gtc_k2.data.manifests.utterances import Trimmer
from gtc_k2.data.manifests.utterances import as_utterances as as_utterances
from gtc_k2.data.manifests.utterances import iter_utterances as iter_utterances
from gtc_k2.files import MANIFEST_ENDINGS, AnyPath, ending, file_digest, is_manifest, json_lines, read_text, write_lines

_OTHER_FORMS = "`gtc-k2 prepare` converts the manifests of NeMo, SpeechBrain and Hugging Face"


def read_items(
    path: AnyPath, allow_commands: bool = False
) -> Iterator[tuple[str, Cut | Recording | SupervisionSegment]]:
    """A manifest's cuts, recordings or supervisions, as ``(location, item)``."""
    for location, entry in _entries(path):
        if not allow_commands and _runs_command(entry):
            raise ValueError(
                f"{location}: reading this audio would run a shell command; if you trust the manifest, set "
                "features.allow_commands=true"
            )
        try:
            item = deserialize_item(entry)
        except Exception as error:  # Lhotse reports bad entries with exceptions of every type
            raise ValueError(
                f"{location}: not a Lhotse cut, recording or supervision ({error!r}); {_OTHER_FORMS}"
            ) from None
        yield location, item


def read_utterances(path: AnyPath, allow_commands: bool = False) -> list[Cut]:
    """`stream_utterances` as a list."""
    return list(stream_utterances(path, allow_commands))


def stream_utterances(path: AnyPath, allow_commands: bool = False) -> Iterator[Cut]:
    """The utterances of a manifest of cuts or of recordings, or of a Shar folder, one at a time."""
    location = None
    trimmer = Trimmer()
    for location, item in read_items(path, allow_commands):
        if not isinstance(item, (Cut, Recording)):
            raise ValueError(f"{location}: expected a cut or a recording; make cuts with `lhotse cut simple`")
        try:
            utterances = trimmer.utterances(item.to_cut() if isinstance(item, Recording) else item)
            for utterance in utterances:
                _check_fields(utterance)
        except ValueError as error:
            raise ValueError(f"{location}: {error}") from None
        except (TypeError, ArithmeticError, AssertionError, AttributeError) as error:  # Lhotse checks no types
            raise ValueError(f"{location}: a field has a wrong type or value ({error!r})") from None
        yield from utterances
    if location is None:
        raise ValueError(f"{path} is empty")
    try:
        trimmer.report()
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def manifest_digest(path: AnyPath) -> str:
    """A digest of a manifest's bytes, or of those of a Shar folder's cuts."""
    return " ".join(map(file_digest, shards(Path(path)) if Path(path).is_dir() else [Path(path)]))


def supervision_of(utterance: Cut) -> SupervisionSegment:
    """An utterance's one supervision."""
    (supervision,) = utterance.supervisions
    return supervision


def with_supervision(utterance: Cut, supervision: SupervisionSegment) -> Cut:
    """Copy an utterance with this supervision's labels. Its times stay, since a mixed cut's are shifted copies."""
    labels = {"text": supervision.text, "custom": supervision.custom, "alignment": supervision.alignment}
    return utterance.map_supervisions(lambda original: replace(original, **labels))


def name_of(utterance: Cut) -> str:
    """An utterance's id, which is its supervision's. A front end may also get any other cut, which has its own."""
    supervisions = utterance.supervisions
    return supervisions[0].id if len(supervisions) == 1 else utterance.id


def check_manifest_name(path: AnyPath) -> None:
    """Refuse a name that `write_cuts` cannot write to."""
    if not Path(path).name.endswith((".jsonl", ".jsonl.gz")):
        raise ValueError(f"{path}: the name of a manifest to write must end in .jsonl or .jsonl.gz")


def write_cuts(path: AnyPath, cuts: Iterable[Cut]) -> None:
    """Write a manifest in UTF-8, whole or not at all."""
    check_manifest_name(path)
    write_lines(path, map(_json_line, cuts))  # Lhotse's writer uses the locale's encoding


def _json_line(cut: Cut) -> str:
    if cut.is_in_memory:
        raise ValueError(f"cut {cut.id} holds its audio in memory; read Shar folders with stream_utterances")
    return json.dumps(cut.to_dict(), ensure_ascii=False) + "\n"


def _check_fields(utterance: Cut) -> None:
    supervision = supervision_of(utterance)
    if not (isinstance(supervision.id, str) and isinstance(supervision.text, str | None)):
        raise ValueError("a supervision's id and text must be strings")
    rate = utterance.sampling_rate
    if not (0 < float(utterance.duration) < math.inf and (rate is None or 0 < rate < math.inf)):
        raise ValueError(f"utterance {supervision.id} needs a duration and a sample rate above 0")
    if not 0 <= utterance.start < math.inf:
        raise ValueError(f"utterance {supervision.id} cannot start at {utterance.start} seconds")
    field_of(supervision)


def _entries(path: AnyPath) -> Iterator[tuple[str, Any]]:
    if Path(path).is_dir():
        yield from shar_entries(Path(path))
        return
    if not is_manifest(path):
        raise ValueError(f"{path}: a manifest's name ends in one of {', '.join(MANIFEST_ENDINGS)}, and perhaps .gz")
    if ending(path) == ".jsonl":
        yield from json_lines(path)
        return
    text = read_text(path)
    try:
        entries = (json.loads if ending(path) == ".json" else yaml.safe_load)(text)
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"{path}: not a Lhotse manifest ({error}); {_OTHER_FORMS}") from None
    if not isinstance(entries, list):
        raise ValueError(f"{path}: a Lhotse manifest is a list of entries; {_OTHER_FORMS}")
    yield from ((f"{path}, entry {number}", entry) for number, entry in enumerate(entries, 1))


def _runs_command(entry: Any) -> bool:
    """Whether Lhotse would start a process to load audio or features that ``entry`` refers to."""
    if isinstance(entry, list):
        return any(map(_runs_command, entry))
    if not isinstance(entry, dict):
        return False
    sources = [str(entry[key]).strip() for key in ("source", "storage_path", "storage_key") if key in entry]
    piped = any(source.startswith("pipe:") or source.endswith("|") for source in sources)
    return piped or entry.get("type") == "command" or any(map(_runs_command, entry.values()))
