"""The transcripts of one source, in the form in which every reader gives them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeVar, cast

from gtc_k2.data.transcripts.formats import TextFormat
from gtc_k2.data.transcripts.time_marks import NO_CHANNEL, Channel, Segment, channel_of, in_time_order
from gtc_k2.files import AnyPath

if TYPE_CHECKING:
    from gtc_k2.data.manifests.stored_labels import Alternative, Source

UNKNOWN_MODEL = "unknown"  # marks text from a model whose name is not known

Format = TextFormat | Literal["manifest", "folder"]
_Text = TypeVar("_Text")


@dataclass(frozen=True)
class Transcripts:
    """One source's transcripts: by utterance id, or by recording and time. A manifest gives each in both ways."""

    path: AnyPath
    format: Format
    texts: Mapping[str, str | None] = field(default_factory=dict)  # by utterance id; None if it has no transcript
    channels: Mapping[Channel, Sequence[Segment]] = field(default_factory=dict)
    lists: Mapping[str, Sequence["Alternative"]] = field(default_factory=dict)  # where there is more than one text
    source: "Source" = field(default_factory=lambda: cast("Source", {}))  # what the file says of who wrote it

    @property
    def is_timed(self) -> bool:
        """Whether its text is known only by recording and time."""
        return self.format in ("stm", "ctm") or (self.format != "manifest" and bool(self.channels))

    @property
    def covers_recordings(self) -> bool:
        """Whether a time without words means silence. A table or a manifest may hold any part of a recording."""
        return self.format not in ("table", "manifest")


def file_id(path: AnyPath) -> str:
    """The id of the recording in a file that names none: the file's name without its ending."""
    name = Path(path).name
    return Path(name[:-3] if name.lower().endswith(".gz") else name).stem


def of_recording(path: AnyPath, kind: Format, recording: str, content: Sequence[Segment] | str) -> Transcripts:
    """The transcript of one recording, given as timed segments or as one text."""
    if isinstance(content, str):
        return Transcripts(path, kind, {recording: content})
    return Transcripts(path, kind, channels={channel_of(recording, NO_CHANNEL): content})


def joined(path: AnyPath, parts: Sequence[Transcripts]) -> Transcripts:
    """The parts of one source as one, such as the files of a folder. An id may be in only one of them."""
    owners: dict[str | Channel, AnyPath] = {}
    for part in parts:
        for key in (*part.texts, *(part.channels if part.is_timed else ())):
            if key in owners:
                name = key if isinstance(key, str) else key[0]
                where = "twice" if owners[key] == part.path else f"also in {owners[key]}; give each as a source"
                raise ValueError(f"{part.path}: {name} appears {where}")
            owners[key] = part.path
    channels: dict[Channel, list[Segment]] = {}
    for part in parts:
        for channel, segments in part.channels.items():
            channels.setdefault(channel, []).extend(segments)
    formats = {part.format for part in parts}
    return Transcripts(
        path,
        formats.pop() if len(formats) == 1 else "folder",
        {name: text for part in parts for name, text in part.texts.items()},
        in_time_order(channels) if parts[0].format == "manifest" else channels,
        {name: nbest for part in parts for name, nbest in part.lists.items()},
        parts[0].source if all(part.source == parts[0].source for part in parts) else {},
    )


def unique(entries: Iterable[tuple[str, str, _Text]]) -> dict[str, _Text]:
    """The texts by id of ``(location, utterance id, text)``. A repeated id is an error."""
    texts = {}
    for location, name, text in entries:
        if name in texts:
            raise ValueError(f"{location}: utterance {name} appears twice")
        texts[name] = text
    return texts
