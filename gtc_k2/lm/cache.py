"""Keeps language models as they are in memory, under names that follow from the content of their files."""

import logging
import os
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from gtc_k2.files import AnyPath, atomic, sha256_of
from gtc_k2.lm.back_off import NGrams
from gtc_k2.lm.ngram import NGramModel

logger = logging.getLogger(__name__)

MIN_FILE_BYTES = 2**20  # a smaller file is parsed in milliseconds
MAX_CACHE_BYTES = 4 * 10**9

# Part of a cached file's name. Raise it whenever the same file would give other arrays.
_VERSION = 1
_CACHED = re.compile(r"ngrams-\d+-[0-9a-f]{64}\.safetensors$")  # also the end of an unfinished file's name


def cached_model(path: AnyPath, read: Callable[[AnyPath], NGramModel], cache_dir: AnyPath) -> NGramModel:
    """What ``read(path)`` gives, from the cache if it is there. A damaged entry is replaced."""
    if not Path(path).is_file() or Path(path).stat().st_size < MIN_FILE_BYTES:  # a pipe can be read only once
        return read(path)
    digest = sha256_of(path)
    entry = Path(cache_dir, f"ngrams-{_VERSION}-{digest}.safetensors")
    model = _load(entry)
    if model is not None:
        return model
    model = read(path)
    if sha256_of(path) == digest:  # or else the file changed while it was read
        try:
            _save(entry, model)
            _evict(entry)
        except (OSError, SafetensorError) as error:
            logger.warning("%s cannot be cached in %s: %s", path, cache_dir, error)
    return model


def _load(entry: Path) -> NGramModel | None:
    """The stored model, or None if it is missing or damaged. Kernels check no bounds, so every byte must be right."""
    arrays = {}
    try:
        for name in *NGrams._fields, "vocabulary":  # an open file keeps what was read in memory, beside the copy
            with safetensors.safe_open(entry, "numpy") as stored:
                arrays[name] = stored.get_tensor(name)
                metadata = stored.metadata()
        if metadata != _checksum(entry, arrays):
            return None
    except (OSError, SafetensorError, TypeError, ValueError):
        return None
    with suppress(OSError):
        os.utime(entry)  # which makes it the last to be evicted
    words = arrays.pop("vocabulary").tobytes().decode().split("\n")
    return NGramModel(words, NGrams(arrays.pop("start").item(), **arrays))


def _save(entry: Path, model: NGramModel) -> None:
    arrays = {name: np.atleast_1d(values) for name, values in model.arrays._asdict().items()}
    arrays["vocabulary"] = np.frombuffer("\n".join(model.words).encode(), np.uint8)
    with atomic(entry) as temporary:
        safetensors.numpy.save_file(arrays, temporary, _checksum(entry, arrays))


def _checksum(entry: Path, arrays: Mapping[str, np.ndarray]) -> dict[str, str]:
    checksum = zlib.crc32(entry.name.encode())
    for name, values in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {values.dtype} {values.shape}".encode(), checksum)
        checksum = zlib.crc32(values.data, checksum)
    return {"crc32": str(checksum)}


def _evict(newest: Path) -> None:
    """Delete the models that were used longest ago, until the rest fit the limit. The newest always stays."""
    total = newest.stat().st_size
    with suppress(FileNotFoundError):  # another process is doing the same
        others = {path: path.stat() for path in newest.parent.iterdir() if _CACHED.search(path.name) and path != newest}
        for path in sorted(others, key=lambda path: -others[path].st_mtime):
            total += others[path].st_size
            if total > MAX_CACHE_BYTES:
                path.unlink()
