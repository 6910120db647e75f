"""Long audio in overlapping windows, whose outputs are joined where they agree."""

import io
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
import soundfile
import torch
from lhotse import AudioSource, Recording
from lhotse.cut import Cut
from lhotse.utils import fastcopy
from scipy.ndimage import binary_erosion, uniform_filter1d

from gtc_k2.data.features.audio import samples_of
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.sampling import by_duration
from gtc_k2.errors import UnreadableAudio
from gtc_k2.inference.seq2seq.guards import is_steady

LONGEST_WHOLE_SECONDS = 40.0  # so that the utterances of common corpora, LibriSpeech's among them, stay whole
WINDOW_SECONDS = 20.0
_OVERLAP_SECONDS = 4.0
_SEAM_SECONDS = 0.4  # two windows may place one token this far apart
_MAX_LEVEL_RISE = 4.0  # of a tenth of a second over its second's median, in power; steady noise stays far below
_HAS_LONG_PAUSE = "gtc_has_long_pause"


def is_long(utterance: Cut) -> bool:
    """Whether the utterance is given to a model in windows."""
    return utterance.duration > LONGEST_WHOLE_SECONDS or _HAS_LONG_PAUSE in (getattr(utterance, "custom", None) or ())


def utterance_batches(utterances: Sequence[Cut], batch_seconds: float) -> Iterator[list[int]]:
    """Each index once: every long utterance alone and in order, and then the others in batches of similar durations."""
    indexes = []
    durations = []
    for index, utterance in enumerate(utterances):
        if is_long(utterance):
            yield [index]
        else:
            indexes.append(index)
            durations.append(utterance.duration)
    for positions in by_duration(durations, batch_seconds):
        yield [indexes[position] for position in positions]


def window_frames(seconds: float, frame_seconds: float) -> list[range]:
    """The frames of equally long windows that cover ``seconds``. They start on whole frames, so times cannot drift."""
    total = math.ceil(seconds / frame_seconds)
    overlap = math.ceil(_OVERLAP_SECONDS / frame_seconds)
    count = max(1, math.ceil((seconds - _OVERLAP_SECONDS) / (WINDOW_SECONDS - _OVERLAP_SECONDS)))
    starts = np.linspace(0, total - overlap, count + 1).round().astype(int).tolist()
    return [range(start, following + overlap) for start, following in pairwise(starts)]


def part_of(utterance: Cut, start: float, end: float) -> Cut:
    """The cut between two times of ``utterance``, under its name, so that an error in the part names the whole."""
    part = utterance.truncate(offset=start, duration=min(end, utterance.duration) - start, preserve_id=True)
    return part.drop_supervisions().with_id(name_of(utterance))


def with_pauses_muted(window: Cut, sample_rate: int) -> tuple[Cut, np.ndarray]:
    """The window with digital silence in its long pauses, and for each of its seconds whether that is muted.

    Front ends normalise over the window and leave digital silence out of that. They would otherwise lift the noise of
    a long pause to the level of speech, and the model would hear words in it.
    """
    samples = None
    with suppress(UnreadableAudio):  # the front end says so, or uses the stored features
        samples = samples_of(window, sample_rate) if window.has_recording else None
    if samples is None:
        return window, np.zeros(1, bool)
    muted = _long_pauses(samples, sample_rate)
    samples[muted.repeat(sample_rate)[: len(samples)]] = 0.0
    wav = io.BytesIO()
    soundfile.write(wav, samples, sample_rate, "FLOAT", format="WAV")
    source = AudioSource("memory", [0], wav.getvalue())
    recording = Recording(window.id, [source], sample_rate, len(samples), len(samples) / sample_rate)
    return recording.to_cut().with_id(window.id), muted


def windowed_if_paused(recording: Cut, sample_rate: int) -> Cut:
    """A whole file, marked to go in windows however short it is, if it has a long pause or is nothing else.

    The second or two of silence around an ordinary utterance stay as they are, as they do in training.
    """
    with suppress(UnreadableAudio):  # the front end says so
        if not is_long(recording):
            muted = _long_pauses(samples_of(recording, sample_rate), sample_rate)
            if muted.all() or muted[1:-1].any():
                return fastcopy(recording, custom={_HAS_LONG_PAUSE: True})
    return recording


def _long_pauses(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """For each second, whether it and both its neighbours hold only silence, hum or steady noise."""
    if len(samples) < sample_rate:
        return np.array([is_steady(samples, sample_rate)])
    starts = np.arange(0, len(samples), sample_rate).clip(max=len(samples) - sample_rate)
    seconds = np.stack([samples[start : start + sample_rate] for start in starts])
    highs = np.diff(seconds)
    levels = np.square(highs[:, : highs.shape[1] // 10 * 10]).reshape(len(seconds), 10, -1).mean(2)
    steady = levels.max(1) <= _MAX_LEVEL_RISE * np.median(levels, 1)  # cheap, and rules out most speech
    if binary_erosion(steady, border_value=True).any():
        steady[steady] = [is_steady(second, sample_rate) for second in seconds[steady]]
    return binary_erosion(steady, border_value=True)


def with_blanks(outputs: torch.Tensor, blank: torch.Tensor, muted: np.ndarray, frame_seconds: float) -> torch.Tensor:
    """A window's ``[frames, size]`` outputs, with the frame ``blank`` in its ``muted`` seconds."""
    if not muted.any():
        return outputs
    in_pause = muted.take((np.arange(len(outputs)) * frame_seconds).astype(int), mode="clip")
    return torch.where(torch.from_numpy(in_pause[:, None]).to(outputs.device), blank, outputs)


def stitched(windows: Iterable[tuple[int, torch.Tensor]], frame_seconds: float) -> Iterator[torch.Tensor]:
    """Consecutive blocks of frames, from each window's first frame and its ``[frames, size]`` outputs."""
    pending: torch.Tensor | None = None  # the frames of the last window after its seam
    position = 0  # of the first of them
    for start, outputs in windows:
        if pending is not None:
            shared = pending[start - position :]
            if not len(shared):
                raise ValueError(f"the model gives fewer frames than one for each {frame_seconds:g} seconds")
            seam = _seam(shared, outputs[: len(shared)], frame_seconds)
            yield pending[: start - position + seam]
            outputs = outputs[seam:]
            position = start + seam
        pending = outputs
    if pending is not None:
        yield pending


def _seam(earlier: torch.Tensor, later: torch.Tensor, frame_seconds: float) -> int:
    """The frame in the middle half of an overlap around which two windows differ least.

    A fixed seam would lose or double a token that the windows place on different sides of it.
    """
    differences = (earlier.float().softmax(1) - later.float().softmax(1)).abs().sum(1).cpu().numpy()
    nearby = uniform_filter1d(differences, 2 * math.ceil(_SEAM_SECONDS / frame_seconds / 2))
    margin = len(nearby) // 4
    return margin + int(nearby[margin : len(nearby) - margin].argmin())
