"""A Lhotse manifest as one text for each utterance, or as the sources that it stores."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from lhotse import MonoCut, MultiCut, Recording, SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.data.manifests.stored_labels import (
    Alternative,
    Source,
    alternatives_of,
    best_text,
    by_source,
    hypothesis_text,
    reference_text,
    source_of,
    without_tokens,
)
from gtc_k2.data.transcripts.contents import Transcripts, unique
from gtc_k2.data.transcripts.time_marks import Channel, Segment, channel_of, in_time_order
from gtc_k2.files import AnyPath

_NO_SUPERVISION = "", ""  # in place of the channel of a cut that has no supervision

Items = Iterable[tuple[str, Cut | Recording | SupervisionSegment]]  # a manifest's entries, with their locations


class _Utterance(NamedTuple):
    """A supervision of a manifest. Its channel is None if it has no place in a recording, as in a mixed cut."""

    location: str
    segment: Segment
    channel: Channel | None
    entries: list[Alternative]


def manifest_transcripts(path: AnyPath, items: Items, hypotheses: bool) -> Transcripts:
    """One text for each supervision: its best hypothesis, or else its reference."""
    return _transcripts(path, list(_utterances(items, hypotheses)))


def manifest_sources(path: AnyPath, items: Items) -> list[Transcripts]:
    """Each source that a manifest stores, with its whole lists. A supervision without any gives its text."""
    utterances: dict[str | int, list[_Utterance]] = defaultdict(list)
    for utterance in _utterances(items, hypotheses=True):
        if not utterance.entries:
            utterances[0].append(utterance)
        names = set()
        for nbest in by_source(without_tokens(utterance.entries)):
            name = nbest[0].get("name")
            key = nbest[0].get("source", 0) if name is None or name in names else name
            names.add(name)
            segment = utterance.segment._replace(text=best_text(nbest, utterance.location))
            utterances[key].append(utterance._replace(segment=segment, entries=nbest))
    sources = []
    for key, members in utterances.items():
        described = [source_of(member.entries[0]) if member.entries else Source() for member in members]
        source = described[0] if all(other == described[0] for other in described) else Source()
        if isinstance(key, str):
            source["name"] = key
        sources.append(replace(_transcripts(path, members), source=source))
    return sources or [Transcripts(path, "manifest")]


def _utterances(items: Items, hypotheses: bool) -> Iterator[_Utterance]:
    seen = set()
    for location, item in items:
        supervisions = [item] if isinstance(item, SupervisionSegment) else getattr(item, "supervisions", [])
        if not supervisions:
            yield _Utterance(location, Segment(0.0, 0.0, None, item.id), _NO_SUPERVISION, [])
        for supervision in supervisions:
            try:
                text = hypothesis_text(supervision) if hypotheses else reference_text(supervision)
                if not (isinstance(supervision.id, str) and isinstance(text, str | None)):
                    raise ValueError("a supervision's id and text must be strings")
                start = supervision.start + (0 if item is supervision else item.start)
                segment = Segment(start, float(supervision.duration), text, supervision.id)
                if not -math.inf < segment.start <= segment.end < math.inf:
                    raise ValueError("a supervision's times must be finite, and it cannot end before it starts")
                channel = supervision_channel(supervision)
            except (ValueError, TypeError, IndexError, OverflowError) as error:  # Lhotse checks no types
                raise ValueError(f"{location}: {error}") from None
            # Cuts of overlapping speech list a supervision in each cut that it reaches into.
            identity = supervision.id, text, channel, round(start, 2)
            if identity not in seen:
                seen.add(identity)
                has_times = isinstance(item, (SupervisionSegment, MonoCut, MultiCut))
                yield _Utterance(location, segment, channel if has_times else None, alternatives_of(supervision))


def supervision_channel(supervision: SupervisionSegment) -> Channel:
    """A supervision's recording and its first channel, under the names that STM and CTM would give them."""
    number = supervision.channel[0] if isinstance(supervision.channel, list) else supervision.channel
    return channel_of(str(supervision.recording_id), str(number + 1))


def _transcripts(path: AnyPath, utterances: list[_Utterance]) -> Transcripts:
    texts = unique((location, segment.name, segment.text) for location, segment, _, _ in utterances)
    channels = defaultdict(list)
    if all(utterance.channel for utterance in utterances):
        for _, segment, channel, _ in utterances:
            if channel and channel != _NO_SUPERVISION:
                channels[channel].append(segment)
    lists = {segment.name: entries for _, segment, _, entries in utterances if entries}
    return Transcripts(path, "manifest", texts, in_time_order(channels), lists)
