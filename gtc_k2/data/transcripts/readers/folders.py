"""Which files of a folder hold its transcripts, and which text files are plain text."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

from gtc_k2.data.importing.walk import files_within
from gtc_k2.data.transcripts.contents import file_id
from gtc_k2.files import ending

logger = logging.getLogger(__name__)

PLAIN_ENDINGS = ".txt", ".lab"

# Whisper writes each transcript in several formats. The one with the finest times comes first.
_ENDINGS = ".json", ".jsonl", ".ctm", ".stm", ".vtt", ".srt", ".tsv", ".csv", ".trn", *PLAIN_ENDINGS
_UTTERANCE_ID = re.compile(r"(?=.*\d)(?=.*(?:[^\W\d]|\d-\d))\w[\w.-]*\w")


def transcript_files(folder: Path) -> dict[str, Path]:
    """One file for each recording, whose id is the file's path within the folder, without its ending."""
    candidates = [
        path
        for path in files_within(folder, folder)
        if ending(path) in _ENDINGS and not path.name.endswith(".skipped.json")
    ]
    if not candidates:
        raise ValueError(f"{folder} holds no transcripts, whose names end in {' '.join(_ENDINGS)}")
    files: dict[str, Path] = {}
    for path in sorted(candidates, key=lambda path: _ENDINGS.index(ending(path))):
        files.setdefault((path.parent.relative_to(folder) / file_id(path)).as_posix(), path)
    if len(files) < len(candidates):
        example = min(set(candidates) - set(files.values()))
        logger.info(
            "%s: %d files are not read, since their recordings are there in a format with finer times, such as %s",
            folder,
            len(candidates) - len(files),
            example.name,
        )
    return dict(sorted(files.items()))


def starts_with_ids(path: Path, lines: Sequence[str]) -> bool:
    """Whether a text file among one for each recording is Kaldi text, as LibriSpeech's are, and not plain text."""
    fields = [line.split(None, 1)[0] for line in lines]
    if len(fields) == 1:
        return bool(_UTTERANCE_ID.fullmatch(fields[0])) and fields[0].startswith(file_id(path).partition(".")[0])
    return bool(fields) and len(set(fields)) == len(fields) and all(map(_UTTERANCE_ID.fullmatch, fields))
