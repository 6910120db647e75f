"""The alternatives of each utterance of a manifest: by its id, or from its recording by time."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from gtc_k2.data.manifests.stored_labels import Alternative, joined_sources
from gtc_k2.data.sources.by_id import Grouped, entries_of_source, warn_of_missing
from gtc_k2.data.sources.cut_index import CutIndex, Target
from gtc_k2.data.sources.resegmentation import deal
from gtc_k2.data.transcripts.contents import Transcripts
from gtc_k2.data.transcripts.pairing import FIRST_CHANNELS, joined_text
from gtc_k2.data.transcripts.time_marks import NO_CHANNEL, Segment
from gtc_k2.progress import progress_bar

logger = logging.getLogger(__name__)

_SAME_SECONDS = 0.5  # by which two manifests may disagree on the times of one utterance

_Place = tuple[str, str | None]  # a recording and one of its channels, or None for all


@dataclass
class _Assigned:
    """One source's alternatives by utterance, and what it has for whole recordings, which is yet to be dealt."""

    file: Transcripts
    lists: dict[str, list[Alternative]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    recordings: dict[_Place, Sequence[Segment] | str] = field(default_factory=dict)
    unmatched: list[str] = field(default_factory=list)
    outside: Counter[str] = field(default_factory=Counter)  # words, by recording
    estimated: Counter[str] = field(default_factory=Counter)  # segments, by recording
    unplaced: list[str] = field(default_factory=list)

    def add(self, utterance: str, text: str | None, name: str | None = None) -> None:
        """Take the source's text for an utterance. ``name`` is the source's own id for it, if it has one."""
        if text is not None:
            self.texts[utterance] = text
            self.lists[utterance] = entries_of_source(self.file, text, name)


def group_by_cut(sources: Sequence[Transcripts], cuts: CutIndex, reference: Transcripts | None = None) -> Grouped:
    """Bring together what the sources have for each utterance. A file that has nothing for any is an error."""
    assigned, silences = _assigned(sources, cuts)
    voters: dict[str, list[_Assigned]] = {name: [] for name in cuts.spans}
    for source in assigned:
        for name in source.lists:
            voters[name].append(source)
    grouped = Grouped()
    for name, members in voters.items():
        # Where most sources have no word, the others have probably invented theirs.
        is_transcribed = members and len(members) >= silences[name]
        grouped.parts[name] = [joined_sources(member.lists[name] for member in members)] if is_transcribed else []
    warn_of_missing({name: [member.file for member in members] for name, members in voters.items()}, sources)
    if reference is not None:
        grouped.references = _assigned([reference], cuts)[0][0].texts
    return grouped


def _assigned(sources: Sequence[Transcripts], cuts: CutIndex) -> tuple[list[_Assigned], Counter[str]]:
    """Each source's alternatives, and for each utterance the number of timed sources that have no word in it."""
    files = []
    for path, group in groupby(sources, lambda file: file.path):
        members = list(group)
        ids = cuts.resolved(dict.fromkeys(name for file in members for name in file.texts), False, path)
        timed_ids = cuts.resolved(dict.fromkeys(name for file in members for name, _ in file.channels), True, path)
        assign = _from_manifest if members[0].format == "manifest" else _from_file
        files.append([assign(file, ids, timed_ids, cuts) for file in members])
    assigned = [source for members in files for source in members]
    silences = _deal_recordings(assigned, cuts)
    for file_sources in files:
        _report(file_sources, cuts)
    return assigned, silences


def _from_file(file: Transcripts, ids: dict[str, Target], timed_ids: dict[str, Target], cuts: CutIndex) -> _Assigned:
    assigned = _Assigned(file)
    for name, text in file.texts.items():
        if name not in ids:
            assigned.unmatched.append(name)
        elif ids[name].is_recording:
            assigned.recordings[ids[name].name, None] = text or ""
        else:
            assigned.add(ids[name].name, text, name)
    names = {name for _, name in file.channels}
    if "0" in names and len(names) > 1:
        raise ValueError(f"{file.path} counts its channels from 0; call the first 1 or A, and the second 2 or B")
    is_mono = len(names) == 1 and names <= set(FIRST_CHANNELS)
    counts = Counter(name for name, _ in file.channels)
    for (name, channel), segments in file.channels.items():
        is_recording, target = timed_ids.get(name, (True, None))
        if target is None:
            assigned.unmatched.append(name)
        elif is_recording:
            used = cuts.channels_of(target)
            if channel == NO_CHANNEL or used == {channel} or (is_mono and len(used) == 1):
                assigned.recordings[target, None] = segments
            elif channel in used or (is_mono and "A" in used):
                assigned.recordings[target, "A" if is_mono else channel] = segments
            else:
                assigned.unmatched.append(f"{name}, channel {channel}")
        elif counts[name] == 1 or channel == cuts.channels[target][1]:
            assigned.add(target, joined_text(segments, file))
        else:
            assigned.unmatched.append(f"{name}, channel {channel}")
    return assigned


def _from_manifest(
    file: Transcripts, ids: dict[str, Target], timed_ids: dict[str, Target], cuts: CutIndex
) -> _Assigned:
    """A manifest's utterances go by id, except in a recording that it divides differently from the cuts."""
    assigned = _Assigned(file)
    by_time: set[str] = set()
    for (name, channel), segments in file.channels.items():
        if name not in timed_ids or all(segment.text is None for segment in segments):
            continue
        is_recording, target = timed_ids[name]
        recording = target if is_recording else cuts.channels[target][0]
        twins = [(segment, ids[segment.name]) for segment in segments if segment.name in ids]
        if not twins or not all(_has_times(segment, twin, cuts) for segment, twin in twins):
            used = cuts.channels_of(recording)
            if channel in used:
                assigned.recordings[recording, None if len(used) == 1 else channel] = segments
                by_time.update(segment.name for segment in segments)
    for name, text in file.texts.items():
        if name in by_time or text is None:
            continue
        if name in ids and not ids[name].is_recording:
            assigned.add(ids[name].name, text, name)
        else:
            assigned.unmatched.append(name)
    return assigned


def _has_times(segment: Segment, twin: Target, cuts: CutIndex) -> bool:
    """Whether a manifest's segment lies where the utterance of the same id does."""
    if twin.is_recording:
        return False
    span = cuts.spans[twin.name]
    return max(abs(segment.start - span.start), abs(segment.end - span.end)) <= _SAME_SECONDS


def _deal_recordings(assigned: Sequence[_Assigned], cuts: CutIndex) -> Counter[str]:
    places: dict[_Place, list[_Assigned]] = defaultdict(list)
    for source in assigned:
        for place in source.recordings:
            places[place].append(source)
    known: dict[str, list[tuple[int, str]]] = defaultdict(list)  # what was given by id, and by which source
    for number, source in enumerate(assigned if places else []):
        for name, text in source.texts.items():
            known[name].append((number, text))
    silences: Counter[str] = Counter()
    for place, members in progress_bar("dealing words", places.items(), "recording"):
        recording, channel = place
        names = [name for name in cuts.by_recording[recording] if channel in (None, cuts.channels[name][1])]
        guides: dict[int, dict[int, str]] = defaultdict(dict)
        for index, name in enumerate(names):
            for number, text in known[name]:
                guides[number][index] = text
        contents = [source.recordings[place] for source in members]
        try:
            results = deal(contents, [cuts.spans[name] for name in names], list(guides.values()))
        except ValueError as error:
            raise ValueError(f"recording {recording}: {error}") from None
        for source, content, dealt in zip(members, contents, results, strict=True):
            for index, text in dealt.texts.items():
                if names[index] not in source.lists:
                    source.add(names[index], text, dealt.names.get(index))
            if source.file.covers_recordings and not isinstance(content, str):
                silences.update(name for name in names if name not in source.lists)
            source.outside[recording] += dealt.outside
            source.estimated[recording] += dealt.estimated
            source.unplaced += [recording] * dealt.is_unplaced
    return silences


def _report(members: Sequence[_Assigned], cuts: CutIndex) -> None:
    """Say what of one file was not used or was placed by a guess, and refuse a file of which nothing was used."""
    path = members[0].file.path
    unmatched = list(dict.fromkeys(name for source in members for name in source.unmatched))
    unplaced = [name for source in members for name in source.unplaced]
    outside: Counter[str] = Counter()
    estimated: Counter[str] = Counter()
    for source in members:
        outside.update(source.outside)
        estimated.update(source.estimated)
    if unplaced:
        message = (
            f"{path} has no times for {len(unplaced)} recordings that the cuts divide, such as {unplaced[0]}, and no "
            "other source shows where its words belong; give it as JSON, SRT or CTM"
        )
        if not any(source.lists for source in members):
            raise ValueError(message)
        logger.warning("%s", message)
    if not any(source.lists for source in members):
        if outside.total():
            raise ValueError(f"{path}: no word lies within the times of an utterance; are its times in seconds?")
        if not unmatched:
            raise ValueError(f"{path} has no transcripts")
        example = next(iter(cuts.by_recording if members[0].file.is_timed else cuts.spans))
        raise ValueError(f"{path} and the cuts share no id: it has {unmatched[0]}, and they have {example}")
    if unmatched:
        logger.warning("%s: ids that are not in the cuts: %d, such as %s", path, len(unmatched), unmatched[0])
    if outside.total():
        message = "%s: words that lie outside every utterance and are left out: %d, most in %s"
        logger.warning(message, path, outside.total(), outside.most_common(1)[0][0])
    if estimated.total():
        message = (
            "%s: segments that reach beyond one utterance and were divided by estimated times: %d, most in %s; "
            "word times, or a source with the cuts' utterances, would make that exact"
        )
        logger.warning(message, path, estimated.total(), estimated.most_common(1)[0][0])
