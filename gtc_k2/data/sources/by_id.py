"""The alternatives of each utterance when there are no cuts, so that the sources' own ids decide."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

from gtc_k2.data.manifests.stored_labels import Alternative, joined_sources
from gtc_k2.data.sources.resegmentation import deal
from gtc_k2.data.sources.timeline import common_spans
from gtc_k2.data.transcripts.contents import Transcripts
from gtc_k2.data.transcripts.pairing import (
    check_ignored_segments,
    contents_by_name,
    joined_text,
    no_shared_names,
    with_common_ids,
)
from gtc_k2.data.transcripts.time_marks import Segment

logger = logging.getLogger(__name__)

_Content = str | Sequence[Segment]


@dataclass
class Grouped:
    """The alternatives of each utterance. A long recording has several parts, which are aligned one by one."""

    parts: dict[str, list[list[Alternative]]] = field(default_factory=dict)  # none if it has no transcript
    references: dict[str, str] = field(default_factory=dict)


def group_by_id(sources: Sequence[Transcripts], reference: Transcripts | None = None) -> Grouped:
    """Bring together what the sources have under each id. A file that shares no id with any other is an error."""
    files = with_common_ids([*sources] if reference is None else [*sources, reference])
    contents = contents_by_name(files)
    grouped = Grouped()
    if reference is not None:
        check_ignored_segments(files[-1], files[:-1])
        texts = {name: _text(content, reference) for name, content in contents.pop().items() if content is not None}
        grouped.references = {name: text for name, text in texts.items() if text is not None}
        files.pop()
    _check_shared_names(files, contents)
    voters: dict[str, list[tuple[Transcripts, _Content]]] = defaultdict(list)
    for file, by_name in zip(files, contents, strict=True):
        for name, content in by_name.items():
            voters[name] += [] if content is None or _text(content, file) is None else [(file, content)]
    grouped.parts = {name: _parts(name, members) for name, members in voters.items()}
    warn_of_missing({name: [file for file, _ in members] for name, members in voters.items()}, files)
    return grouped


def entries_of_source(file: Transcripts, text: str, name: str | None = None) -> list[Alternative]:
    """A source's whole list for its utterance ``name``, or else ``text``, without any earlier ``reliability``."""
    nbest = file.lists.get(name or "") or [{"text": text}]
    entries = [cast(Alternative, {**entry, **file.source}) for entry in nbest]
    for entry in entries:
        entry.pop("reliability", None)
    return entries


def warn_of_missing(voters: Mapping[str, Sequence[Transcripts]], files: Sequence[Transcripts]) -> None:
    """Log the utterances that some file lacks. The sources within one table usually do, so they do not count."""
    count = len({file.path for file in files})
    incomplete = [name for name, members in voters.items() if 0 < len({file.path for file in members}) < count]
    if incomplete:
        logger.warning("%d utterances are missing from some source, such as %s", len(incomplete), incomplete[0])


def _text(content: _Content, file: Transcripts) -> str | None:
    return content if isinstance(content, str) else joined_text(content, file)


def _parts(name: str, members: Sequence[tuple[Transcripts, _Content]]) -> list[list[Alternative]]:
    timed = [content for _, content in members if not isinstance(content, str)]
    if len(timed) < len(members):  # a text without times can only be aligned to the whole recording
        lists = (
            entries_of_source(file, _text(content, file) or "", name if isinstance(content, str) else None)
            for file, content in members
        )
        return [joined_sources(lists)]
    if not members:
        return []
    spans = common_spans(timed)
    dealt = [(file, result) for (file, _), result in zip(members, deal(timed, spans), strict=True)]
    parts = []
    for index in range(len(spans)):
        voters = [(file, result) for file, result in dealt if index in result.texts or file.covers_recordings] or dealt
        parts.append(joined_sources(entries_of_source(file, result.texts.get(index, "")) for file, result in voters))
    return parts


def _check_shared_names(files: Sequence[Transcripts], contents: Sequence[Mapping[str, object]]) -> None:
    names: dict[object, dict[str, None]] = defaultdict(dict)
    for file, by_name in zip(files, contents, strict=True):
        names[file.path] |= dict.fromkeys(by_name)
    counts = Counter(name for by_name in names.values() for name in by_name)
    examples = list({file.path: file for file in files}.values())
    for index, file in enumerate(examples if len(examples) > 1 else []):
        if all(counts[name] == 1 for name in names[file.path]):
            pair = [file, examples[0 if index else 1]]
            raise ValueError(no_shared_names(pair, [names[member.path] for member in pair]))
