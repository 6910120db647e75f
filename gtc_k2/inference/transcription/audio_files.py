"""Transcribing audio files of any length and any common format in one step."""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from lhotse.cut import Cut

from gtc_k2.config import Config, SearchConfig
from gtc_k2.data.importing.recordings import recording_of
from gtc_k2.data.importing.walk import AUDIO_ENDINGS, files_within
from gtc_k2.files import AnyPath, is_manifest
from gtc_k2.inference.loading import Teacher, load_teacher
from gtc_k2.inference.pauses import Piece, decoded_pieces, searched_pieces
from gtc_k2.inference.seq2seq.recognizer import Seq2SeqRecognizer, Transcripts
from gtc_k2.inference.transcribe import warn_if_rejected, warn_of_unused_settings
from gtc_k2.inference.transcription.formats import Segment, Transcription, segments_of
from gtc_k2.inference.transcription.words import Word, WordDecoder, untimed_words
from gtc_k2.inference.windows import windowed_if_paused
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import Skipped

_BATCHES_PER_GROUP = 4  # of files that are opened together, so that those of similar durations can share a batch
_SEQ2SEQ_NBEST = 5  # the beam that it has anyway

_Segmenter = Callable[[Sequence[Cut], Skipped], Iterator[tuple[int, list[Segment]]]]


def transcribe_audio(
    model: Teacher | AnyPath,
    audio: AnyPath | Iterable[AnyPath],
    config: Config | None = None,
    *,
    skipped: Skipped | None = None,
) -> Iterator[Transcription]:
    """Transcribe audio files of any length, with times and confidences. Results come in order, as they are done.

    Args:
        model: What `load_teacher` takes or gives.
        audio: Files, or folders of them. The channels of a file are mixed.
        config: Gives the search and the device, by default the CPU.
        skipped: If given, a file that cannot be read is noted in it and left out. Otherwise that is an error.
    """
    config = config or Config(device="cpu")
    files = audio_files(audio)
    recognizer = load_teacher(model, config) if isinstance(model, str | os.PathLike) else model
    return _transcriptions(files, _segmenter(recognizer, config.search), config.search.batch_seconds, skipped)


def audio_files(audio: AnyPath | Iterable[AnyPath]) -> dict[str, Path]:
    """The files by id, which is the path from the folder that holds them all, without the ending if it can be."""
    sources = [Path(audio)] if isinstance(audio, str | os.PathLike) else [*map(Path, audio)]
    paths = {os.path.abspath(path): path for source in sources for path in _files_of(source)}
    if not paths:
        return {}
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    names = [Path(path).relative_to(root) for path in paths]
    stems = [name.with_suffix("") for name in names]
    counts = Counter([*stems, *(name for name in names if name.suffix)])
    ids = [(stem if counts[stem] == 1 else name).as_posix() for stem, name in zip(stems, names, strict=True)]
    return dict(zip(ids, paths.values(), strict=True))


def _files_of(source: Path) -> list[Path]:
    if source.is_dir():
        if files := [path for path in files_within(source, source) if path.suffix.lower() in AUDIO_ENDINGS]:
            return files
        raise ValueError(f"{source} holds no audio files, which end in {' '.join(sorted(AUDIO_ENDINGS))}")
    if not source.is_file():
        raise ValueError(f"{source}: there is no such file or folder")
    if is_manifest(source):
        raise ValueError(f"{source} is no audio file; `gtc-k2 decode` transcribes a manifest")
    return [source]


def _transcriptions(
    files: dict[str, Path], segmenter: _Segmenter, batch_seconds: float, skipped: Skipped | None
) -> Iterator[Transcription]:
    faults = Skipped() if skipped is None else skipped
    pending = iter(files)
    with progress_bar("transcribing", unit="file", total=len(files)) as bar:
        remaining = len(files)
        while remaining:
            # Only one group's compressed files have their copies on the disk at a time.
            with tempfile.TemporaryDirectory(prefix="gtc-k2-") as converted:
                cuts = []
                seconds = 0.0
                for name in pending:
                    remaining -= 1
                    with faults.catching(name):
                        recording = recording_of(files[name], name, Path(converted))
                        cuts.append(recording.to_cut().with_id(name).fill_supervision(add_empty=True))
                        seconds += recording.duration
                    if seconds >= _BATCHES_PER_GROUP * batch_seconds:
                        break
                segments = {}
                for index, found in segmenter(cuts, faults):
                    segments[index] = found
                    bar.update()
            if skipped is None and faults.by_name:
                raise ValueError(next(iter(faults.by_name.values()))["message"])
            for index, cut in enumerate(cuts):
                if index in segments:
                    yield Transcription(cut.id, str(files[cut.id]), round(cut.duration, 3), segments[index])


def _segmenter(recognizer: Teacher, config: SearchConfig) -> _Segmenter:
    """A function that gives the index and the segments of each cut that it can read."""
    if isinstance(recognizer, Seq2SeqRecognizer):
        warn_of_unused_settings(config)
        decode = partial(decoded_pieces, recognizer, replace(config, nbest=_SEQ2SEQ_NBEST))
        return lambda cuts, skipped: ((n, _untimed(cuts[n], pieces)) for n, pieces in decode(cuts, skipped))
    words = WordDecoder(recognizer, config)
    search = partial(searched_pieces, recognizer, words.decoder, words, config.batch_seconds)

    def timed(cuts: Sequence[Cut], skipped: Skipped) -> Iterator[tuple[int, list[Segment]]]:
        marked = [windowed_if_paused(cut, recognizer.front_end.sample_rate) for cut in cuts]
        return ((index, _timed(cuts[index], pieces)) for index, pieces in search(marked, skipped))

    return timed


def _timed(cut: Cut, pieces: Sequence[Piece[list[Word]]]) -> list[Segment]:
    def in_file(piece: Piece[list[Word]], seconds: float | None) -> float:
        return round(min(piece.start + (seconds or 0.0), cut.duration), 3)

    return segments_of(
        [
            word._replace(start=in_file(piece, word.start), end=in_file(piece, word.end))
            for piece in pieces
            for word in piece.result
        ]
    )


def _untimed(cut: Cut, pieces: Sequence[Piece[Transcripts]]) -> list[Segment]:
    warn_if_rejected(cut, [piece.result for piece in pieces])
    return [
        Segment(round(piece.start, 3), round(piece.end, 3), piece.result.texts[0], untimed_words(piece.result))
        for piece in pieces
        if piece.result.texts[0]
    ]
