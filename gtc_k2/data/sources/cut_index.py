"""Finds the utterances and recordings of a manifest by the names that sources give them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from lhotse.cut import Cut

from gtc_k2.data.manifests.io import name_of, supervision_of
from gtc_k2.data.sources.timeline import Span
from gtc_k2.data.transcripts.ids import matched_ids
from gtc_k2.data.transcripts.readers.manifests import supervision_channel
from gtc_k2.data.transcripts.time_marks import Channel, ctm_id
from gtc_k2.data.transcripts.timings import recording_offset, timeline_of

_WHOLE_SECONDS = 0.1  # by which an utterance may be shorter than its recording and still be all of it


class Target(NamedTuple):
    """What a source's id stands for: an utterance, or a recording whose words have to be dealt to its utterances."""

    is_recording: bool
    name: str


class CutIndex:
    """The utterances of a manifest, by each name that a source may use for them or for their recordings."""

    def __init__(self, utterances: Iterable[Cut]) -> None:
        self.spans: dict[str, Span] = {}
        self.channels: dict[str, Channel] = {}
        self.by_recording: dict[str, list[str]] = defaultdict(list)
        self._whole_recordings: dict[str, str] = {}  # those that are one utterance, and its id
        self._cut_ids: dict[str, str] = {}
        self._audio_paths: dict[str, str] = {}
        for utterance in utterances:
            self._add(utterance)

    def _add(self, utterance: Cut) -> None:
        name = name_of(utterance)
        timeline, origin = timeline_of(utterance)
        recording = ctm_id(timeline)
        start = recording_offset(utterance) - origin
        span = Span(start, start + utterance.duration)
        if name in self.spans:
            if (self.channels[name][0], self.spans[name]) != (recording, span):
                raise ValueError(f"the cuts have two different utterances with the id {name}")
            return
        self.spans[name] = span
        self.channels[name] = recording, supervision_channel(supervision_of(utterance))[1]
        self.by_recording[recording].append(name)
        self._cut_ids[utterance.id] = name
        audio = getattr(utterance, "recording", None)
        if audio is not None and audio.sources[0].type == "file":
            self._audio_paths[str(audio.sources[0].source)] = recording
        if audio is not None and utterance.duration >= audio.duration - _WHOLE_SECONDS:
            self._whole_recordings[recording] = name

    def names(self) -> list[str]:
        """Every name of an utterance or a recording."""
        return [*self.spans, *self.by_recording, *self._audio_paths]

    def resolved(self, names: Iterable[str], is_timed: bool, owner: object) -> dict[str, Target]:
        """What each name stands for, if the cuts have it. A timed source means a recording rather than an utterance."""
        utterances = {name: Target(False, name) for name in self.spans}
        recordings = {name: self._recording(name) for name in self.by_recording}
        tables = [
            *([recordings, utterances] if is_timed else [utterances, recordings]),
            {alias: Target(False, name) for alias, name in self._cut_ids.items()},
            {alias: recordings[name] for alias, name in self._audio_paths.items()},
        ]
        names = list(names)
        targets = {name: table[name] for table in reversed(tables) for name in names if name in table}
        for table in tables:
            taken = set(targets.values())
            free = (alias for alias, target in table.items() if target not in taken)
            matches = matched_ids((name for name in names if name not in targets), free, owner)
            targets |= {name: table[alias] for name, alias in matches.items()}
        return targets

    def channels_of(self, recording: str) -> set[str]:
        """The names of the channels on which a recording has utterances."""
        return {self.channels[name][1] for name in self.by_recording[recording]}

    def _recording(self, name: str) -> Target:
        """A recording that is one utterance stands for that utterance, since then its times do not matter."""
        if name in self._whole_recordings and len(self.by_recording[name]) == 1:
            return Target(False, self._whole_recordings[name])
        return Target(True, name)
