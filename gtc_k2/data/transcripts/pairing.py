"""Which texts of different transcript files belong together: by utterance id, by recording or by time."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from ctypes import c_float
from dataclasses import replace

from gtc_k2.data.transcripts.files import Transcripts, by_name
from gtc_k2.data.transcripts.time_marks import Channel, Segment

logger = logging.getLogger(__name__)

_FIRST_CHANNELS = "A", "0", "NA", "<NA>"


def by_shared_names(files: Sequence[Transcripts]) -> list[Mapping[str, str | None]]:
    """Each file's texts. STM and CTM give one for each recording, named ``recording-A`` where it has several channels.

    Beside those, a manifest is also joined by recording, unless its utterances have the recordings' names.
    """
    files = _with_one_name_for_mono(files)
    recordings = {recording for file in files if file.is_timed for recording, _ in file.channels}
    joined = [file.is_timed or (_has_any(file, recordings) and recordings.isdisjoint(file.texts)) for file in files]
    channel_names = defaultdict(set)
    for file, is_joined in zip(files, joined, strict=True):
        for recording, name in file.channels if is_joined else []:
            channel_names[recording].add(name)

    def joined_texts(file: Transcripts) -> dict[str, str | None]:
        return {
            "-".join(channel) if len(channel_names[channel[0]]) > 1 else channel[0]: _joined(segments, file.is_timed)
            for channel, segments in file.channels.items()
        }

    return [joined_texts(file) if is_joined else file.texts for file, is_joined in zip(files, joined, strict=True)]


def paired(reference: Transcripts, hypothesis: Transcripts) -> tuple[dict[str, str], dict[str, str]]:
    """The references and the hypotheses to score, under the same names."""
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


def no_shared_names(files: Sequence[Transcripts], texts: Sequence[Mapping[str, str | None]]) -> str:
    """The message for files that have no utterance in common."""
    examples = [f"{file.path} has {next(iter(names), 'none')}" for file, names in zip(files, texts, strict=True)]
    cause = ". STM and CTM name recordings, so the other files' ids must too" * any(file.is_timed for file in files)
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
    if any(len(used) > 1 or not used <= set(_FIRST_CHANNELS) for used in names):
        return files
    return [
        replace(file, channels={(recording, "A"): segments for (recording, _), segments in file.channels.items()})
        for file in files
    ]


def _has_any(file: Transcripts, recordings: set[str]) -> bool:
    return any(recording in recordings for recording, _ in file.channels)


def _joined(segments: Sequence[Segment], is_timed: bool) -> str | None:
    """The segments' texts as one. An ignored STM segment is left out, but a manifest without a text gives None."""
    texts = [segment.text for segment in segments if segment.text is not None]
    return " ".join(texts) if is_timed or len(texts) == len(segments) else None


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
