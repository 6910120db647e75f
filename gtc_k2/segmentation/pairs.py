"""Finds each recording's text, and reads it."""

import os
from pathlib import Path
from typing import NamedTuple

from gtc_k2.data.importing.walk import AUDIO_ENDINGS, files_within
from gtc_k2.data.transcripts.contents import file_id
from gtc_k2.data.transcripts.formats import HEAD_LINES, signed_format
from gtc_k2.data.transcripts.readers.captions import is_time_stamp, speaker_labels, without_descriptions
from gtc_k2.data.transcripts.readers.folders import PLAIN_ENDINGS, starts_with_ids
from gtc_k2.data.transcripts.readers.subtitles import spoken_cues
from gtc_k2.files import ending, read_text, split_key

_SUBTITLE_ENDINGS = ".vtt", ".srt"
_TEXT_ENDINGS = *_SUBTITLE_ENDINGS, *PLAIN_ENDINGS
_LONGEST_NAME = 300  # in a message


class Pair(NamedTuple):
    """A recording's id, its audio, and the files that may be its text. It can be used if there is exactly one."""

    name: str
    audio: Path
    texts: list[Path]


def find_pairs(audio: Path, text: Path | None, converted: Path) -> list[Pair]:
    """The audio file, or each in a folder, with the text of the same name, beside it or in the folder ``text``."""
    for path in audio, text or audio:
        if not os.path.exists(path):  # Path.exists raises if a whole text is given in place of its file
            cut_off = "...; give the text's file, not the text" * (len(str(path)) > _LONGEST_NAME)
            raise ValueError(f"there is no file or folder {str(path)[:_LONGEST_NAME]}{cut_off}")
    if text is not None and not text.is_dir():
        if audio.is_dir():
            raise ValueError(f"{audio} is a folder, so its texts must be in a folder too, one for each recording")
        if text.suffix.lower() in AUDIO_ENDINGS:
            raise ValueError(f"{text} is audio; give the audio first and then its text, or give a folder")
        return [Pair(audio.stem, audio, [text])]
    folder = audio if audio.is_dir() else audio.parent
    files = files_within(folder, converted) if audio.is_dir() else sorted(filter(Path.is_file, folder.iterdir()))
    paths = [path for path in files if path.suffix.lower() in AUDIO_ENDINGS] if audio.is_dir() else [audio]
    if not paths:
        raise ValueError(f"{audio} holds no audio files, which end in {' '.join(sorted(AUDIO_ENDINGS))}")
    recordings: dict[str, Path] = {}
    for path in paths:
        if recordings.setdefault(_name(path, folder), path) != path:
            raise ValueError(f"{recordings[_name(path, folder)]} and {path} would share a text; keep one of them")
    texts: dict[str, list[Path]] = {name: [] for name in recordings}
    for path in files if text is None else files_within(text, converted):
        name = _name(path, text or folder)
        name = name if name in texts else name.rpartition(".")[0]  # as in talk.en.vtt and talk.mp3.txt
        if name in texts and ending(path) in _TEXT_ENDINGS:
            texts[name].append(path)
    return [Pair(name, path, _in_one_format(texts[name])) for name, path in recordings.items()]


def _name(path: Path, folder: Path) -> str:
    return (path.parent.relative_to(folder) / file_id(path)).as_posix()


def _in_one_format(paths: list[Path]) -> list[Path]:
    """One of the files that differ only in their endings, as Whisper's do. Others may be translations."""
    by_rank = sorted(paths, key=lambda path: _TEXT_ENDINGS.index(ending(path)), reverse=True)
    return sorted({file_id(path): path for path in by_rank}.values())


def read_loose_text(path: Path) -> str:
    """Plain text, or a line for each subtitle. The order is the file's, since times may be wrong."""
    lines = read_text(path).splitlines()
    filled = [line.strip() for line in lines if line.strip()]
    kind = signed_format(path, filled[:HEAD_LINES])
    if kind == "json":
        raise ValueError(f"{path} is JSON; give plain text, SRT or WebVTT")
    if filled and filled[0].lower().startswith(("<!doctype html", "<html")):
        raise ValueError(f"{path} is HTML; save it as plain text")
    if kind == "subtitles" or ending(path) in _SUBTITLE_ENDINGS:
        return _without_labels([cue.text or "" for cue in spoken_cues(path, sort=False)])
    if starts_with_ids(path, filled):
        return "\n\n".join(split_key(line)[1] for line in filled)
    return _without_labels([without_descriptions(line) for line in lines if not is_time_stamp(line.strip())])


def _without_labels(lines: list[str]) -> str:
    """The text without speakers' names, which would each leave a wildcard. A new turn starts a paragraph."""
    labels = speaker_labels(lines)
    return "\n".join(f"\n{line[len(label) :]}" if label else line for line, label in zip(lines, labels, strict=True))
