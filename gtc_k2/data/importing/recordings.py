"""Audio files of any common format as Lhotse recordings."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

import av
import numpy as np
import soundfile
from lhotse import AudioSource, Recording

from gtc_k2.data.importing.truncation import ends_early, lacks_bytes, lacks_last_sample
from gtc_k2.errors import UnreadableAudio, Unusable
from gtc_k2.files import atomic

_UNCOMPRESSED = ".aif", ".aifc", ".aiff", ".au", ".w64", ".wave"
_UNKNOWN_LENGTH = 2**63 - 1
_PATHS_TRIED = 200
_UNRECOGNISED_FORMAT = 1  # libsndfile's error code


class TruncatedAudio(Unusable):
    """The end of the file is missing, so a transcript would say more than the audio does."""

    cause = "audio that is cut short"
    advice = "copy or download the files again"


def base_folder(paths: Iterable[str], candidates: Sequence[Path]) -> Path:
    """The first candidate under which the most relative paths exist.

    One folder serves a whole list, so that a missing file is never replaced by its namesake elsewhere.
    """
    sample = list(islice((path for path in paths if not os.path.isabs(path)), _PATHS_TRIED))
    return max(candidates, key=lambda folder: sum(os.path.isfile(folder / path) for path in sample))


def recording_of(path: Path, name: str, converted: Path, mono: bool = False) -> Recording:
    """The recording of an audio file.

    Compressed formats are slow or inexact to seek in, so they get a FLAC copy in the folder ``converted``.
    With ``mono``, so does a file with several channels, and the copy has their mean.
    """
    with _reading(path):
        is_usable = _is_seekable(path) and not (mono and soundfile.info(path).channels > 1)
        stored = path.resolve() if is_usable else _as_flac(path, converted, mono)
        header = soundfile.info(stored)
    if not 0 < header.frames < _UNKNOWN_LENGTH:
        raise UnreadableAudio(f"{path} holds no audio")
    source = AudioSource("file", list(range(header.channels)), str(stored))
    return Recording(name, [source], header.samplerate, header.frames, header.duration)


def archived_recording(archive: Path, offset: int, name: str, converted: Path) -> Recording:
    """The WAV file at ``offset`` in a Kaldi archive. Lhotse cannot point there, so it is copied to ``converted``."""
    with _reading(archive), open(archive, "rb") as file:
        size = archive.stat().st_size
        file.seek(min(offset, size))
        head = file.read(8)
        if not head.startswith(b"RIFF"):
            raise UnreadableAudio(f"{archive} holds no WAV data at byte {offset}")
        length = int.from_bytes(head[4:], "little")
        if offset + len(head) + length > size:
            raise TruncatedAudio(f"{archive} is cut short within the audio at byte {offset}")
        target = (converted / copy_name(archive)).with_suffix(f".{offset}.wav")
        content = head + file.read(length)
    if not target.exists():
        with atomic(target) as temporary:
            temporary.write_bytes(content)
    return recording_of(target, name, converted)


def copy_name(path: Path) -> str:
    """The name of a file's FLAC copy, which changes when the file does."""
    status = path.stat()
    key = hashlib.sha256(os.fsencode(f"{path.resolve()} {status.st_size} {status.st_mtime_ns}")).hexdigest()[:16]
    return f"{path.stem[:60]}.{key}.flac"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not os.path.isfile(path):
        raise UnreadableAudio(f"{path} cannot be read: there is no such file")
    try:
        yield
    except (av.FFmpegError, soundfile.LibsndfileError, OSError, UnicodeError) as error:
        raise UnreadableAudio(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


def _is_seekable(path: Path) -> bool:
    """Whether the file is WAV or FLAC of a known length. Raises if its header shows that it is cut short."""
    if path.suffix.lower() in _UNCOMPRESSED:
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(path) as sound:  # FFmpeg knows more codecs
            _check_whole(path, lacks_bytes(sound))
    if path.suffix.lower() not in (".wav", ".flac"):
        return False
    try:
        sound = soundfile.SoundFile(path)
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED_FORMAT:  # browsers and phones record WebM and MP4 under such names
            return False
        raise
    with sound:
        _check_whole(path, lacks_bytes(sound))
        if not 0 < sound.frames < _UNKNOWN_LENGTH:  # written to a pipe
            return False
        _check_whole(path, sound.format == "FLAC" and lacks_last_sample(sound))
    return True


def _check_whole(path: Path, is_cut_short: bool) -> None:
    if is_cut_short:
        raise TruncatedAudio(f"{path} is cut short: it ends before its audio does")


def _as_flac(path: Path, folder: Path, mono: bool) -> Path:
    target = (folder.resolve() / copy_name(path)).with_suffix(".mono.flac" if mono else ".flac")
    # Given a name, FFmpeg would also follow a playlist in the file to other files and hosts.
    options = {"protocol_whitelist": "none"}
    if not target.exists():
        with open(path, "rb") as file, av.open(file, "r", options=options) as container:
            if not container.streams.audio:
                raise UnreadableAudio(f"{path} holds no audio")
            codec = container.streams.audio[0].codec_context
            if codec is None or not (codec.sample_rate and codec.layout.nb_channels):
                raise UnreadableAudio(f"{path} cannot be read: its codec is unknown, or its header is damaged")
            channels = codec.layout.nb_channels
            kept = 1 if mono else channels
            with atomic(target) as part, soundfile.SoundFile(part, "w", codec.sample_rate, kept, "PCM_16") as flac:
                for block in _blocks(container, av.AudioResampler("s16", codec.layout, codec.sample_rate)):
                    samples = block.reshape(-1, channels)
                    flac.write(samples if kept == channels else samples.mean(1).round().astype(np.int16))
                if not flac.frames:
                    raise UnreadableAudio(f"{path} holds no audio")
    with open(path, "rb") as file, av.open(file, "r", options=options) as container:
        _check_whole(path, ends_early(container, file, soundfile.info(target).duration))
    return target


def _blocks(container: av.container.InputContainer, resampler: av.AudioResampler) -> Iterator[np.ndarray]:
    for frame in chain(container.decode(audio=0), [None]):
        yield from (block.to_ndarray() for block in resampler.resample(frame))
