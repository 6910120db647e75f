"""Reading text by line, and writing files whole or not at all."""

import gzip
import hashlib
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

AnyPath = str | os.PathLike[str]

MANIFEST_ENDINGS = ".jsonl", ".json", ".yaml", ".yml"

_UNFINISHED = ".unfinished-"
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # how undecodable bytes are read


def ending(path: AnyPath) -> str:
    """A file's suffix in lower case, leaving out ``.gz``."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def is_manifest(path: AnyPath) -> bool:
    """Whether the file's name has one of the endings of Lhotse's manifests."""
    return ending(path) in MANIFEST_ENDINGS


def read_text(path: AnyPath) -> str:
    """The whole of a UTF-8 file, which may be gzipped."""
    return "".join(line for _, line in all_lines(path))


def numbered_lines(path: AnyPath) -> Iterator[tuple[str, str]]:
    """Each line that is not empty, as ``(location, line)``. A location is ``file, line n``. Trailing tabs stay."""
    return ((location, line.lstrip().rstrip(" \n")) for location, line in all_lines(path) if line.strip())


def keyed_lines(path: AnyPath) -> dict[str, tuple[str, str]]:
    """Kaldi's lines of ``key rest``, as ``{key: (location, rest)}``. A key may stand on one line only."""
    lines: dict[str, tuple[str, str]] = {}
    for location, line in numbered_lines(path):
        key, rest = split_key(line)
        if key in lines:
            raise ValueError(f"{location}: {key} appears twice")
        lines[key] = location, rest
    return lines


def split_key(line: str, separator: str | None = None) -> tuple[str, str]:
    """The first field of a line, which by default ends at any whitespace, and the rest, which may be empty."""
    key, *rest = line.split(separator, 1)
    return key.strip(), "".join(rest).strip()


def json_lines(path: AnyPath) -> Iterator[tuple[str, Any]]:
    """Each value of a JSON Lines file, as ``(location, value)``."""
    return ((location, parse_json(line, location)) for location, line in numbered_lines(path))


def is_json_lines(path: AnyPath) -> bool:
    """Whether a JSON file has a value on each line. NeMo names such files ``.json``, so the content counts too."""
    if ending(path) == ".jsonl":
        return True
    starts = [line.rstrip() for _, line in islice(numbered_lines(path), 2)]
    return len(starts) == 2 and starts[0].startswith("{") and starts[0].endswith("}")


def parse_json(text: str, location: AnyPath) -> Any:
    """The value of a file's or a line's JSON. Errors name ``location``."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        cause = f"{error.msg}: {line}column {error.colno}" if text.strip() else "it is empty"
    except RecursionError:
        cause = "it is nested too deeply"
    except ValueError:
        cause = "a number has too many digits"
    raise ValueError(f"{location}: not valid JSON ({cause})")


def all_lines(path: AnyPath) -> Iterator[tuple[str, str]]:
    """Every line of a UTF-8 file, which may be gzipped, as ``(location, line)``, with its line end."""
    opener: Any = gzip.open if Path(path).suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as lines:
        try:
            for number, line in enumerate(lines, 1):
                if _NOT_TEXT.search(line):
                    raise ValueError(f"{path}, line {number}: this is not UTF-8 text; save the file as UTF-8")
                yield f"{path}, line {number}", line
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path}: {error}") from None


def read_json(path: AnyPath) -> dict[str, Any]:
    """The object in a JSON file."""
    value = parse_json(read_text(path), path)
    if not isinstance(value, dict):
        raise ValueError(f"{path}: expected a JSON object")
    return value


@contextmanager
def atomic(path: AnyPath) -> Iterator[Path]:
    """Yield a temporary path with the same ending, which becomes ``path`` if the block succeeds.

    The block may also make a folder of files there, if ``path`` is new.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f"{_UNFINISHED}{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield temporary
        for file in temporary.iterdir() if temporary.is_dir() else [temporary]:
            with open(file, "rb+") as written:
                os.fsync(written.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write names no file
            error.filename = str(target)
        raise
    finally:
        remove(temporary)


def check_outputs(outputs: Iterable[AnyPath | None], inputs: Iterable[AnyPath | None]) -> None:
    """Refuse to write over an input, or to write two outputs to one file. None stands for an option not given."""
    read = [Path(path) for path in inputs if path is not None and Path(path).exists()]
    written: set[Path] = set()
    for output in (Path(path) for path in outputs if path is not None):
        if output.exists() and any(map(output.samefile, read)):
            raise ValueError(f"{output} is also an input; write to another file")
        if output.resolve() in written:
            raise ValueError(f"two outputs would be written to {output}; give each its own file")
        written.add(output.resolve())


def remove_unfinished(folder: Path) -> None:
    """Delete what `atomic` was writing when its process was killed."""
    for path in folder.glob(f"{_UNFINISHED}*"):
        remove(path)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: AnyPath, text: str) -> None:
    """Write UTF-8 text atomically, gzipped if the name ends in ``.gz``."""
    with atomic(path) as temporary:
        temporary.write_bytes(gzip.compress(text.encode()) if temporary.suffix.lower() == ".gz" else text.encode())


def write_lines(path: AnyPath, lines: Iterable[str]) -> None:
    """`write_text` for a stream of lines with their ends. A file name that is not text is escaped as JSON would."""
    opener: Any = gzip.open if Path(path).suffix.lower() == ".gz" else open
    with atomic(path) as temporary, opener(temporary, "wt", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(lines)


def write_json(path: AnyPath, value: object) -> None:
    """Write indented JSON atomically."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def file_digest(path: AnyPath) -> str:
    """The beginning of `sha256_of`, which is what experiment folders record."""
    return sha256_of(path)[:16]


def sha256_of(path: AnyPath) -> str:
    """The SHA-256 of a file's content."""
    digest = hashlib.sha256()
    with open(path, "rb") as content:
        while block := content.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def check_version(version: object, supported: int, location: str) -> None:
    """Refuse stored data whose format version this release does not read."""
    if version != supported:
        raise ValueError(
            f"{location} has format version {version}, and this release of gtc-k2 reads version {supported}"
        )
