"""The samples of an utterance."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import soundfile
from lhotse import Recording
from lhotse.cut import Cut, MixedCut

from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.shar import with_shar_data
from gtc_k2.errors import UnreadableAudio, Unusable, WrongSampleRate

_SHORTEST_SECONDS = 0.05
_MISSING_SECONDS = 0.05  # more than a manifest's rounding explains


@contextmanager
def reading(utterance: Cut) -> Iterator[Cut]:
    """Yield the utterance ready to load, and name it if loading fails."""
    with naming(utterance):
        yield _loadable(utterance)


@contextmanager
def naming(utterance: Cut) -> Iterator[None]:
    """Turn an error of the block into `UnreadableAudio` that names the utterance."""
    try:
        yield
    except Unusable:
        raise
    except Exception as error:  # Lhotse's back ends raise exceptions of every type
        reason = " ".join(str(error).split("[extra info]")[0].split())[:300]
        raise UnreadableAudio(f"utterance {name_of(utterance)} cannot be read: {reason}") from None


def samples_of(utterance: Cut, sample_rate: int) -> np.ndarray:
    """The mean of the channels at ``sample_rate``, padded if it is too short for a frame."""
    with reading(utterance) as cut:
        check_source(cut, name_of(cut))
        if cut.sampling_rate != sample_rate:
            cut = (cut.drop_features() if cut.has_features else cut).resample(sample_rate)
        audio = cut.load_audio()
        if not np.isfinite(audio).all():
            raise ValueError("it has samples that are not finite")
    samples = audio[0] if len(audio) == 1 else audio.mean(0)
    missing = int(_SHORTEST_SECONDS * sample_rate) - len(samples)
    return np.pad(samples, (0, missing)) if missing > 0 else samples


def why_unreadable(utterance: Cut) -> str | None:
    """Why the utterance's audio cannot be loaded, or None if it can."""
    if not utterance.has_recording:
        return f"utterance {name_of(utterance)} has no audio"
    try:
        samples_of(utterance, utterance.sampling_rate)
    except Unusable as error:
        return str(error)
    return None


def _loadable(cut: Cut) -> Cut:
    """The cut with its Shar data, in each track if it is a mixture."""
    if isinstance(cut, MixedCut):
        return replace(cut, tracks=[replace(track, cut=_loadable(track.cut)) for track in cut.tracks])
    return with_shar_data(cut)


def check_source(cut: Cut, name: str) -> None:
    """Compare the files with the manifest, whose rate Lhotse trusts and whose length it pads or cuts to fit."""
    for track in cut.tracks if isinstance(cut, MixedCut) else []:
        check_source(track.cut, name)
    recording = getattr(cut, "recording", None)
    if recording is None:
        return
    stated = source_rate(recording)
    for path in (source.source for source in recording.sources if source.type == "file"):
        header = header_of(path)
        if header is None:
            continue
        if header.samplerate != stated:
            raise WrongSampleRate(
                f"utterance {name} has the sample rate {stated} in its manifest, but {header.samplerate} in {path}"
            )
        is_exact = header.format in ("WAV", "WAVEX", "FLAC") and not recording.transforms
        if is_exact and cut.end > header.duration + _MISSING_SECONDS:
            raise ValueError(f"it ends at {cut.end:g} seconds, but {path} is cut short at {header.duration:g}")


def source_rate(recording: Recording) -> int:
    """The sample rate that the manifest states for the files, before any resampling."""
    for transform in recording.transforms or []:
        arguments = transform.get("kwargs", {}) if isinstance(transform, dict) else vars(transform)
        if "source_sampling_rate" in arguments:
            return arguments["source_sampling_rate"]
    return recording.sampling_rate


def header_of(path: str) -> "soundfile._SoundFileInfo | None":
    """A file's header, or None if libsndfile cannot read it or it is Opus, which Lhotse decodes at any rate."""
    with open(path, "rb"):  # a missing file is best explained by the system
        try:
            header = soundfile.info(path)
        except soundfile.LibsndfileError:
            return None
    return None if header.subtype == "OPUS" else header
