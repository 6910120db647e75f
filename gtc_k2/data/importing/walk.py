"""The files under a folder, and the endings of those that are audio."""

import os
from collections import deque
from pathlib import Path

_ENDINGS = "aac aif aifc aiff amr au caf flac m4a m4b mka mp2 mp3 oga ogg opus sph w64 wav wave wma"
_VIDEO_ENDINGS = "3gp avi flv m4v mkv mov mp4 mpeg mpg webm wmv"
AUDIO_ENDINGS = {f".{ending}" for ending in f"{_ENDINGS} {_VIDEO_ENDINGS}".split()}

_CONVERTED_ENDINGS = ".jsonl.audio", ".jsonl.gz.audio"


def files_within(folder: Path, converted: Path) -> list[Path]:
    """Each file under ``folder`` once, following links. Hidden files and folders of converted audio are left out."""
    root = folder.resolve()
    visited = {converted.resolve()} - {root}
    files = []
    pending = deque([folder])
    while pending:
        path = pending.popleft()
        target = Path(os.path.realpath(path))
        if target in visited or target in root.parents:
            continue
        visited.add(target)
        if not path.is_dir():
            files.append(path)
            continue
        for child in sorted(path.iterdir()):
            if not (child.name.startswith(".") or child.name.endswith(_CONVERTED_ENDINGS)):
                # Links wait, so that a file goes by its real name where it has one here.
                if child.is_symlink():
                    pending.append(child)
                else:
                    pending.appendleft(child)
    return sorted(files)
