"""A folder of untranscribed audio as utterances, with long recordings cut at pauses."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile
from lhotse import Recording
from lhotse.cut import Cut

from gtc_k2.data.importing.recordings import copy_name, recording_of
from gtc_k2.data.importing.walk import AUDIO_ENDINGS
from gtc_k2.errors import UnreadableAudio, Unusable
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import Skipped

logger = logging.getLogger(__name__)

_PAUSE_FRAMES = 25
_SILENT = 10 ** (-40 / 10)  # the power of a piece without speech, against that of the recording's loud frames


def folder_cuts(
    folder: Path, files: list[Path], converted: Path, max_seconds: float, max_skipped_share: float
) -> Iterator[Cut]:
    """The cuts of the audio among ``files``. A recording's id is its path within ``folder``."""
    if not max_seconds >= 1:
        raise ValueError(f"the longest utterance must be at least 1 second, not {max_seconds}")
    paths = [path for path in files if path.suffix.lower() in AUDIO_ENDINGS]
    copies = {copy_name(path) for path in paths if path.exists()}
    paths = [path for path in paths if path.name not in copies]
    if not paths:
        raise ValueError(f"{folder} holds no audio files, which end in {' '.join(sorted(AUDIO_ENDINGS))}")
    skipped = Skipped()
    count = 0
    for path in progress_bar("reading audio", paths, "file"):
        name = path.relative_to(folder).as_posix()
        try:
            recording = recording_of(path, name, converted)
            cuts = [recording.to_cut()] if recording.duration <= max_seconds else _pieces(recording, max_seconds)
        except Unusable as error:
            skipped.add([(name, error)])
            continue
        count += len(cuts)
        yield from cuts
    if skipped.by_name:
        logger.warning("%d of %d files were skipped", len(skipped.by_name), len(paths))
    skipped.check(len(paths), max_skipped_share)
    if not count:
        raise ValueError(f"{folder} holds no audio that is readable and not silent")
    others = [path.relative_to(folder) for path in files if path.suffix.lower() not in AUDIO_ENDINGS]
    ignored = f"; ignored {len(others)} other files, such as {others[0]}" if others else ""
    logger.info("read %s as %d files of untranscribed audio%s: %d utterances", folder, len(paths), ignored, count)


def _pieces(recording: Recording, max_seconds: float) -> list[Cut]:
    """Cut a long recording at its quietest moments, and drop the pieces that are silent."""
    from scipy.ndimage import uniform_filter1d  # slow to import

    rate = recording.sampling_rate
    whole = recording.to_cut()
    hop = rate // 100
    power = _power(recording, hop)
    loudness = uniform_filter1d(power, _PAUSE_FRAMES)
    longest = int(max_seconds * rate / hop)
    bounds = [0]
    while len(power) - bounds[-1] > longest:
        # No piece, the last one included, is shorter than a quarter of the longest.
        first = bounds[-1] + longest // 4
        last = min(bounds[-1] + longest, len(power) - longest // 4)
        bounds.append(last - int(loudness[first : last + 1][::-1].argmin()))
    floor = _SILENT * np.quantile(loudness, 0.99)
    pieces = []
    for number, (start, end) in enumerate(pairwise([*bounds, len(power)])):
        if loudness[start:end].max() > floor:
            seconds = (min(end * hop, recording.num_samples) - start * hop) / rate
            pieces.append(
                whole.truncate(offset=start * hop / rate, duration=seconds).with_id(f"{whole.id}-{number:04}")
            )
    return pieces


def loudness_of(recording: Recording, frames: int) -> np.ndarray:
    """The power at each 10 ms of a WAV or FLAC recording, as a mean over so many ``frames`` of that length."""
    from scipy.ndimage import uniform_filter1d

    hop = recording.sampling_rate // 100
    loudness = uniform_filter1d(_power(recording, hop), frames)
    # At a rate such as 22,050 Hz, a hop is a little less than 10 ms.
    return loudness[np.arange(int(100 * recording.duration)) * recording.sampling_rate // (100 * hop)]


def _power(recording: Recording, hop: int) -> np.ndarray:
    """The variance of each frame, read in blocks so that hours take little memory."""
    path = recording.sources[0].source
    frames = []
    try:
        for block in soundfile.blocks(path, 1000 * hop, dtype="float32", always_2d=True):
            frames.append(np.pad(block.mean(1), (0, -len(block) % hop), "edge").reshape(-1, hop).var(1))
    except soundfile.LibsndfileError as error:
        raise UnreadableAudio(f"{path} cannot be read: {error}") from None
    return np.nan_to_num(np.concatenate(frames).astype(np.float64))
