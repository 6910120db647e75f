"""The samples of an utterance."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import soundfile
from lhotse.cut import Cut

from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.shar import with_shar_data
from gtc_k2.errors import UnreadableAudio, Unusable, WrongSampleRate

_SHORTEST_SECONDS = 0.05
_MISSING_SECONDS = 0.05  # more than a manifest's rounding explains


@contextmanager
def reading(utterance: Cut) -> Iterator[Cut]:
    """Yields the utterance ready to load, and names it if loading fails."""
    try:
        yield with_shar_data(utterance)
    except Unusable:
        raise
    except Exception as error:  # Lhotse's back ends raise exceptions of every type
        reason = " ".join(str(error).split("[extra info]")[0].split())[:300]
        raise UnreadableAudio(f"utterance {name_of(utterance)} cannot be read: {reason}") from None


def samples_of(utterance: Cut, sample_rate: int) -> np.ndarray:
    """The mean of the channels at ``sample_rate``, padded if it is too short for a frame."""
    with reading(utterance) as cut:
        _check_source(cut)
        if cut.sampling_rate != sample_rate:
            cut = (cut.drop_features() if cut.has_features else cut).resample(sample_rate)
        audio = cut.load_audio()
        if not np.isfinite(audio).all():
            raise ValueError("it has samples that are not finite")
    samples = audio[0] if len(audio) == 1 else audio.mean(0)
    missing = int(_SHORTEST_SECONDS * sample_rate) - len(samples)
    return np.pad(samples, (0, missing)) if missing > 0 else samples


def _check_source(cut: Cut) -> None:
    """Lhotse trusts the manifest's rate, and pads or cuts up to half a second to make the audio fit it."""
    recording = getattr(cut, "recording", None)
    if recording is None:
        return
    resampled = [own.get("kwargs", {}) if isinstance(own, dict) else vars(own) for own in recording.transforms or []]
    stated = next(
        (own["source_sampling_rate"] for own in resampled if "source_sampling_rate" in own), recording.sampling_rate
    )
    for path in (source.source for source in recording.sources if source.type == "file"):
        header = _header_of(path)
        if header is None:
            continue
        if header.samplerate != stated:
            raise WrongSampleRate(
                f"utterance {name_of(cut)} has the sample rate {stated} in its manifest, but {header.samplerate} in "
                f"{path}"
            )
        is_exact = header.format in ("WAV", "WAVEX", "FLAC") and not recording.transforms
        if is_exact and cut.end > header.duration + _MISSING_SECONDS:
            raise ValueError(f"it ends at {cut.end:g} seconds, but {path} is cut short at {header.duration:g}")


def _header_of(path: str) -> "soundfile._SoundFileInfo | None":
    """None for what libsndfile does not read, and for Opus, which Lhotse decodes at the rate that it wants."""
    with open(path, "rb"):  # a missing file is best explained by the system
        try:
            header = soundfile.info(path)
        except soundfile.LibsndfileError:
            return None
    return None if header.subtype == "OPUS" else header
