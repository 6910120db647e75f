"""Which texts of different transcript files belong together: by utterance id, by recording or by time."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from ctypes import c_float
from dataclasses import replace
from itertools import groupby

from gtc_k2.data.transcripts.contents import Transcripts
from gtc_k2.data.transcripts.files import by_name
from gtc_k2.data.transcripts.ids import matched_ids
from gtc_k2.data.transcripts.time_marks import NO_CHANNEL, Channel, Segment
from gtc_k2.text.words import join_units

logger = logging.getLogger(__name__)

FIRST_CHANNELS = "A", "0", NO_CHANNEL, "<NA>"


def by_shared_names(files: Sequence[Transcripts]) -> list[Mapping[str, str | None]]:
    """Each file's texts. Timed files give one for each recording, named ``recording-A`` where it has several channels.

    Beside those, a manifest is also joined by recording, unless its utterances have the recordings' names.
    """
    return [
        {
            name: text if text is None or isinstance(text, str) else joined_text(text, file)
            for name, text in texts.items()
        }
        for file, texts in zip(files, contents_by_name(files), strict=True)
    ]


def contents_by_name(files: Sequence[Transcripts]) -> list[Mapping[str, str | Sequence[Segment] | None]]:
    """What `by_shared_names` gives, but with the segments of each recording apart."""
    files = _with_one_name_for_mono(files)
    recordings = {recording for file in files if file.is_timed for recording, _ in file.channels}
    joined = [file.is_timed or _is_joined_manifest(file, files, recordings) for file in files]
    channel_names = defaultdict(set)
    for file, is_joined in zip(files, joined, strict=True):
        for recording, name in file.channels if is_joined else []:
            channel_names[recording].add(name)

    def by_recording(file: Transcripts) -> dict[str, str | Sequence[Segment] | None]:
        segments = {
            "-".join(channel) if len(channel_names[channel[0]]) > 1 else channel[0]: segments
            for channel, segments in file.channels.items()
        }
        return {**(file.texts if file.is_timed else {}), **segments}

    return [by_recording(file) if is_joined else file.texts for file, is_joined in zip(files, joined, strict=True)]


def with_common_ids(files: Sequence[Transcripts]) -> list[Transcripts]:
    """The files with each id as the first file that has it spells it; see `matched_ids`.

    The sources of one table or manifest are not compared with each other.
    """
    utterances: dict[str, None] = {}
    recordings: dict[str, None] = {}
    renamed = []
    for path, group in groupby(files, lambda file: file.path):
        sources = list(group)
        names = dict.fromkeys(name for file in sources for name in file.texts)
        timed_names = dict.fromkeys(name for file in sources for name, _ in file.channels)
        is_manifest = sources[0].format == "manifest"
        ids = _matched_in_turn(timed_names, [recordings] if is_manifest else [recordings, utterances], path)
        ids |= _matched_in_turn(names, [utterances, recordings], path)
        renamed += [_renamed(file, ids) for file in sources]
        utterances |= dict.fromkeys(ids.get(name, name) for name in names)
        recordings |= dict.fromkeys(ids.get(name, name) for name in timed_names)
    return renamed


def joined_text(segments: Sequence[Segment], file: Transcripts) -> str | None:
    """The segments' texts as one. An ignored STM segment is left out, but a manifest without a text gives None."""
    texts = [segment.text for segment in segments if segment.text is not None]
    if not (file.is_timed or len(texts) == len(segments)):
        return None
    return join_units(texts) if file.format in ("subtitles", "json") else " ".join(texts)


def paired(reference: Transcripts, hypothesis: Transcripts) -> tuple[dict[str, str], dict[str, str]]:
    """The references and the hypotheses to score, under the same names."""
    reference, hypothesis = with_common_ids([reference, hypothesis])
    recordings = {recording for recording, _ in hypothesis.channels}
    if reference.format == "manifest":
        _transcribed(reference, reference.texts)
    is_segmented = reference.format == "stm" or (reference.format == "manifest" and _has_any(reference, recordings))
    if hypothesis.format == "ctm" and is_segmented:
        return _by_time(*_with_one_name_for_mono([reference, hypothesis]))
    check_ignored_segments(reference, [hypothesis])
    references, texts = by_shared_names([reference, hypothesis])
    hypotheses = {name: text for name, text in texts.items() if text is not None}
    if texts and not hypotheses:
        raise ValueError(f"{hypothesis.path} has no transcripts")
    if hypotheses and references and hypotheses.keys().isdisjoint(references):
        raise ValueError(no_shared_names([reference, hypothesis], [references, hypotheses]))
    return _transcribed(reference, references), hypotheses


def check_ignored_segments(reference: Transcripts, others: Sequence[Transcripts]) -> None:
    """Refuse to compare whole recordings where the reference leaves out times that the others may transcribe."""
    ignored = _ignored_times(reference)
    if ignored and not (others and all(_ignored_times(other) == ignored for other in others)):
        raise ValueError(
            f"{reference.path} has segments marked ignore_time_segment_in_scoring, and the words in them can be "
            "left out only by `gtc-k2 score` with a CTM hypothesis"
        )


def no_shared_names(files: Sequence[Transcripts], texts: Sequence[Iterable[str]]) -> str:
    """The message for files that have no utterance in common."""
    examples = [f"{file.path} has {next(iter(names), 'none')}" for file, names in zip(files, texts, strict=True)]
    cause = ""
    if any(file.format in ("stm", "ctm") for file in files):
        cause = ". STM and CTM name recordings, so the other files' ids must too"
    elif any(file.is_timed for file in files):
        cause = ". Subtitles and Whisper's JSON take the recording's id from the file's name"
    return f"the files share no id: {', '.join(examples)}{cause}"


def _by_time(reference: Transcripts, hypothesis: Transcripts) -> tuple[dict[str, str], dict[str, str]]:
    """Deal a CTM's words to the reference's segments, as sclite does.

    Each segment in turn takes the words whose midpoints lie before its end, and the last takes the rest.
    """
    unreferenced = [channel for channel in hypothesis.channels if channel not in reference.channels]
    if unreferenced:
        recording, name = unreferenced[0]
        raise ValueError(f"{hypothesis.path} has channel {name} of recording {recording}, which {reference.path} lacks")
    references = {}
    hypotheses = {}
    ignored_words = 0
    for channel, segments in reference.channels.items():
        words = hypothesis.channels.get(channel, [])
        end = 0
        for segment in segments:
            start = end
            while end < len(words) and (segment is segments[-1] or _is_before(words[end], segment.end)):
                end += 1
            if segment.text is None:
                ignored_words += end - start
                continue
            references[segment.name] = segment.text
            if channel in hypothesis.channels:
                hypotheses[segment.name] = " ".join(str(word.text) for word in words[start:end])
    if ignored_words:
        logger.info("%d words of %s lie in segments that the reference says to ignore", ignored_words, hypothesis.path)
    return references, hypotheses


def _is_before(word: Segment, seconds: float) -> bool:
    # sclite rounds a segment's end to single precision, which decides where a word exactly on it goes.
    return word.start + word.duration / 2 < c_float(seconds).value


def _with_one_name_for_mono(files: Sequence[Transcripts]) -> Sequence[Transcripts]:
    """Call the only channel A, where tools call it 0 or NA. If any file has a second channel, nothing changes."""
    names = [{name for _, name in file.channels} for file in files]
    if any(len(used) > 1 or not used <= set(FIRST_CHANNELS) for used in names):
        return files
    return [
        replace(file, channels={(recording, "A"): segments for (recording, _), segments in file.channels.items()})
        for file in files
    ]


def _has_any(file: Transcripts, recordings: set[str]) -> bool:
    return any(recording in recordings for recording, _ in file.channels)


def _is_joined_manifest(file: Transcripts, files: Sequence[Transcripts], timed_recordings: set[str]) -> bool:
    """Whether a manifest meets the other files by recording: they are timed, or manifests with other utterances."""
    if not file.channels:
        return False
    if _has_any(file, timed_recordings):
        return timed_recordings.isdisjoint(file.texts)
    others = [other for other in files if other.path != file.path]
    if any(not other.texts.keys().isdisjoint(file.texts) for other in others):
        return False
    return any(not other.channels.keys().isdisjoint(file.channels) for other in others)


def _matched_in_turn(names: Iterable[str], known_ids: Sequence[Iterable[str]], owner: object) -> dict[str, str]:
    matches: dict[str, str] = {}
    for known in known_ids:
        taken = set(matches.values())
        free = (other for other in known if other not in taken)
        matches |= matched_ids((name for name in names if name not in matches), free, owner)
    return matches


def _renamed(file: Transcripts, ids: Mapping[str, str]) -> Transcripts:
    return replace(
        file,
        texts={ids.get(name, name): text for name, text in file.texts.items()},
        lists={ids.get(name, name): nbest for name, nbest in file.lists.items()},
        channels={(ids.get(name, name), channel): segments for (name, channel), segments in file.channels.items()},
    )


def _ignored_times(file: Transcripts) -> set[tuple[Channel, float, float]]:
    channels = file.channels.items() if file.format == "stm" else []
    return {
        (channel, segment.start, segment.end)
        for channel, segments in channels
        for segment in segments
        if segment.text is None
    }


def _transcribed(file: Transcripts, texts: Mapping[str, str | None]) -> dict[str, str]:
    return by_name((str(file.path), name, text) for name, text in texts.items())
