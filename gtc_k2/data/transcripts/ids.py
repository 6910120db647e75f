"""Ids that name the same thing in different files, although they differ by an extension or by leading folders."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from gtc_k2.data.importing.walk import AUDIO_ENDINGS
from gtc_k2.data.transcripts.time_marks import ctm_id

_OTHER_ENDINGS = {".txt", ".json", ".srt", ".vtt", ".lab", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"}
_MAX_FOLDERS = 64  # that are compared, counting from the end of an id


def matched_ids(names: Iterable[str], known: Iterable[str], owner: object) -> dict[str, str]:
    """The known id of each name that has one. ``owner`` is the file of the names, for messages.

    An equal id comes first. Among the rest, ``a`` matches ``a.wav`` and ``talks/a.mp3``, but ``train/a`` does not
    match ``test/a``. It is an error if that leaves a choice.
    """
    names = list(names)
    known = dict.fromkeys(known if names else ())
    matches = {name: name for name in names if name in known}
    if len(matches) in (len(names), len(known)):
        return matches
    by_path = defaultdict(list)
    by_tail = defaultdict(list)
    for other in known:
        if other not in matches:
            path, *tails = _tails(other)
            by_path[path].append(other)
            for tail in tails:
                by_tail[tail].append(other)
    unmatched = {name: _tails(name) for name in names if name not in matches}
    claimed: dict[str, str] = {}
    for is_same_path in True, False:
        taken = set(claimed)
        for name, (path, *tails) in unmatched.items():
            groups = [by_path.get(path)] if is_same_path else [by_tail.get(path), *map(by_path.get, tails)]
            candidates = [other for other in next(filter(None, groups), []) if other not in taken]
            if name in matches or not candidates:
                continue
            if len(candidates) > 1:
                raise ValueError(f"{owner}: {name} could be {candidates[0]} or {candidates[1]}; give it that whole id")
            if claimed.setdefault(candidates[0], name) != name:
                raise ValueError(f"{owner}: both {claimed[candidates[0]]} and {name} could be {candidates[0]}")
            matches[name] = candidates[0]
    return matches


def _tails(name: str) -> list[str]:
    """An id without its extension, and then without more and more of its leading folders."""
    # macOS decomposes the accents in the names of files.
    parts = [
        part for part in re.split(r"[/\\]", ctm_id(unicodedata.normalize("NFC", name))) if part not in ("", ".")
    ] or [name]
    suffix = PurePosixPath(parts[-1]).suffix
    if suffix.lower() in AUDIO_ENDINGS or suffix.lower() in _OTHER_ENDINGS:
        parts[-1] = parts[-1].removesuffix(suffix)
    return ["/".join(parts[first:]) for first in (0, *range(1, len(parts))[-_MAX_FOLDERS:])]


def without_extension(name: str) -> str:
    """An id without its extension, if that is one of audio, a transcript or an image."""
    return _tails(name)[0]


def bare_id(name: str) -> str:
    """An id without its extension and its folders."""
    return _tails(name)[-1]
