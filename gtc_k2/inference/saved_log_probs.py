"""A folder of saved log probabilities as a `Recognizer`. docs/own-models.md describes the files."""

import hashlib
import math
import re
import zipfile
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from lhotse import Features, MonoCut, SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.config import Config
from gtc_k2.data.features.config import AugmentConfig
from gtc_k2.data.manifests.io import name_of, stream_utterances
from gtc_k2.errors import Unusable
from gtc_k2.experiment.process_group import choose_device
from gtc_k2.files import AnyPath, check_version, file_digest, keyed_lines, read_json
from gtc_k2.graphs.core.labels import swap_blank
from gtc_k2.graphs.formats.fst_text import read_symbols
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.tokenizers.base import BLANK_SYMBOL, WORD_START, Tokenizer
from gtc_k2.tokenizers.choice import make_tokenizer
from gtc_k2.tokenizers.config import TokenConfig
from gtc_k2.tokenizers.table import TableTokenizer
from gtc_k2.tokenizers.units import UnitTokenizer, text_units

VERSION = 1
SETTINGS_FILE = "log_probs.json"
TOKENS_FILE = "tokens.txt"
_PIECES_FILE = "bpe.model"
_TEXT_FILE = "text"
_ARRAY_FILES = "[!.]*.np[yz]"
_BLANK_NAMES = (BLANK_SYMBOL, "<blank>", "<ctc_blank>", "<b>", "<pad>", "[PAD]", "<eps>")
_DISAMBIGUATION = re.compile(r"#\d+")
_SLACK_SECONDS = 0.25  # what convolutions lose at the ends, or padding adds
_SLACK_SHARE = 0.05
_NOMINAL_SAMPLE_RATE = 16000  # Lhotse needs one even where there is no audio
_MAX_OPEN_ARCHIVES = 64


class BadLogProbs(Unusable):
    """An utterance's saved scores are missing, broken or of another length than it."""

    cause = "missing or faulty log probabilities"
    advice = f"check the ids, {TOKENS_FILE} and {SETTINGS_FILE}"


def holds_log_probs(path: AnyPath) -> bool:
    """Whether ``path`` is a folder that is meant as saved log probabilities, be it complete or not."""
    folder = Path(path)
    return (folder / SETTINGS_FILE).is_file() or ((folder / TOKENS_FILE).is_file() and any(folder.glob(_ARRAY_FILES)))


def saved_files(path: AnyPath) -> list[Path]:
    """The files that are read from ``path``, if it holds log probabilities."""
    folder = Path(path)
    if not holds_log_probs(folder):
        return []
    return [*(folder / name for name in (SETTINGS_FILE, TOKENS_FILE, _TEXT_FILE)), *folder.rglob(_ARRAY_FILES)]


class SavedLogProbs:
    """A `FrontEnd` that looks up an utterance's ``[frames, classes]`` by its id, and moves the blank to column 0."""

    runs_in_workers = False
    sample_rate = _NOMINAL_SAMPLE_RATE

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not ((folder / SETTINGS_FILE).is_file() and (folder / TOKENS_FILE).is_file()):
            raise ValueError(f'{folder} needs {TOKENS_FILE}, and {SETTINGS_FILE} with, say, {{"frame_seconds": 0.02}}')
        settings = _read_settings(folder / SETTINGS_FILE)
        self.frame_seconds: float = settings[0]
        symbols = _read_tokens(folder / TOKENS_FILE)
        blank = _blank(symbols, settings[1], folder / SETTINGS_FILE)
        self.size = len(symbols)
        self._columns = [swap_blank(token, blank) for token in range(self.size)]
        self.tokenizer = _tokenizer([symbols[column] for column in self._columns[1:]], folder / _PIECES_FILE)
        self._archives: dict[Path, np.lib.npyio.NpzFile] = {}
        self._files = self._index()
        self.identity: Hashable = self.digest

    def __call__(self, utterance: Cut) -> torch.Tensor:
        name = name_of(utterance)
        scores = self._scores(name)
        seconds = len(scores) * self.frame_seconds
        if abs(seconds - utterance.duration) > _SLACK_SECONDS + _SLACK_SHARE * utterance.duration:
            raise BadLogProbs(
                f"utterance {name} lasts {utterance.duration:g} s, but its {len(scores)} frames of "
                f"{self.frame_seconds:g} s in {self._files[name]} last {seconds:g} s"
            )
        return torch.from_numpy(scores[:, self._columns])

    def augmentation(self, config: AugmentConfig) -> AugmentConfig:
        """``config`` as it is, since nothing is trained on these scores."""
        return config

    @cached_property
    def digest(self) -> str:
        """A short hash of the files and the ids."""
        paths = [self.folder / SETTINGS_FILE, self.folder / TOKENS_FILE, *dict.fromkeys(self._files.values())]
        return hashlib.sha256(ascii([*self._files, *map(file_digest, paths)]).encode()).hexdigest()[:16]

    def cuts(self) -> Iterator[Cut]:
        """A cut without audio for each array, with its transcript if the folder has a Kaldi ``text`` file."""
        texts = keyed_lines(self.folder / _TEXT_FILE) if (self.folder / _TEXT_FILE).is_file() else {}
        for name, path in self._files.items():
            try:
                frames = len(self._scores(name))
            except BadLogProbs:
                frames = 1  # the command will name it
            seconds = frames * self.frame_seconds
            storage = "numpy_files", str(path.parent.resolve()), path.name
            shape = frames, self.size, self.frame_seconds
            features = Features("log_probs", *shape, self.sample_rate, 0, seconds, *storage, name, 0)
            supervision = SupervisionSegment(name, name, 0, seconds, text=texts[name][1] if name in texts else None)
            yield MonoCut(name, 0, seconds, 0, [supervision], features)

    def _index(self) -> dict[str, Path]:
        """The file of each id."""
        files: dict[str, Path] = {}
        for path in sorted(self.folder.rglob(_ARRAY_FILES)):
            names = [path.relative_to(self.folder).as_posix().removesuffix(".npy")]
            if path.suffix == ".npz":
                if not zipfile.is_zipfile(path):
                    raise ValueError(f"{path} is not an archive that numpy.savez wrote")
                with np.load(path, allow_pickle=False) as archive:
                    names = archive.files
            for name in names:
                if files.setdefault(name, path) != path:
                    raise ValueError(f"utterance {name} is in both {files[name]} and {path}")
        if not files:
            raise ValueError(f"{self.folder} holds no .npy or .npz file of log probabilities")
        return files

    def _scores(self, name: str) -> np.ndarray:
        if name not in self._files:
            raise BadLogProbs(f"utterance {name} is not in {self.folder}, whose first id is {next(iter(self._files))}")
        path = self._files[name]
        try:
            return _checked(self._archive(path)[name] if path.suffix == ".npz" else _read_array(path), self.size)
        except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
            raise BadLogProbs(f"utterance {name} in {path}: {error}") from None

    def _archive(self, path: Path) -> np.lib.npyio.NpzFile:
        """An open archive, since opening one reads its whole table of contents."""
        if path not in self._archives:
            if len(self._archives) == _MAX_OPEN_ARCHIVES:
                self._archives.pop(next(iter(self._archives))).close()
            self._archives[path] = np.load(path, allow_pickle=False)
        return self._archives[path]


class _Unchanged(torch.nn.Module):
    """The acoustic model of scores that are already there. Its one weight only tells the device."""

    subsampling = 1

    def __init__(self) -> None:
        super().__init__()
        self.placeholder = torch.nn.Parameter(torch.empty(0), requires_grad=False)

    def forward(self, scores: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return scores, lengths


@dataclass(eq=False)
class SavedRecognizer(Recognizer):
    """A recogniser that knows only the utterances whose scores were saved."""

    front_end: SavedLogProbs

    def digest(self) -> str:
        """A short hash of the saved scores."""
        return self.front_end.digest

    def _long_windows(self, utterance: Cut, batch_seconds: float) -> Iterator[tuple[int, torch.Tensor]]:
        return self._whole(utterance)

    def save(self, path: AnyPath) -> None:
        """Refuse, since there is no model."""
        raise ValueError(f"{self.front_end.folder} holds log probabilities, and no model to save; copy the folder")


def load_saved_log_probs(folder: Path, config: Config) -> SavedRecognizer:
    """The recogniser that gives the scores in ``folder``."""
    saved = SavedLogProbs(folder)
    return SavedRecognizer(config.model, saved, _Unchanged().to(choose_device(config.device)), saved.tokenizer, True)


def utterances_in(path: AnyPath, allow_commands: bool = False) -> Iterator[Cut]:
    """The utterances of a manifest or a Shar folder, or those whose log probabilities a folder holds."""
    return SavedLogProbs(Path(path)).cuts() if holds_log_probs(path) else stream_utterances(path, allow_commands)


def _read_array(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _checked(scores: np.ndarray, classes: int) -> np.ndarray:
    """``[frames, classes]`` in single precision. Logits pass too, since the recogniser normalises them."""
    if scores.ndim == 3 and 1 in scores.shape[:2]:  # a batch of one
        scores = scores.reshape(-1, scores.shape[2])
    if scores.ndim != 2 or scores.shape[1] != classes or not len(scores) or scores.dtype.kind != "f":
        raise ValueError(
            f"expected floats of [frames, {classes}], as {TOKENS_FILE} has, not {scores.dtype} of {[*scores.shape]}"
        )
    scores = scores.astype(np.float32)
    if not np.isfinite(scores.max(1)).all():
        raise ValueError("a frame has NaN or +inf, or no finite score")
    if scores.min() >= 0 and np.allclose(scores.sum(1), 1, atol=0.02):
        raise ValueError("these are probabilities; save their logarithms")
    return scores


def _read_settings(path: Path) -> tuple[float, object]:
    """The frame shift, and the blank if it is named."""
    settings = read_json(path)
    check_version(settings.get("version", VERSION), VERSION, str(path))
    if unknown := settings.keys() - {"version", "frame_seconds", "blank"}:
        raise ValueError(f'{path} has "{min(unknown)}", but its keys are "frame_seconds" and "blank"')
    seconds = settings.get("frame_seconds")
    if not (isinstance(seconds, int | float) and 0 < seconds < math.inf):
        raise ValueError(f'{path} needs "frame_seconds", a number above 0')
    return seconds, settings.get("blank")


def _read_tokens(path: Path) -> list[str]:
    """The symbol of each column."""
    symbols = {column: name for name, column in read_symbols(path).items() if not _DISAMBIGUATION.fullmatch(name)}
    if missing := set(range(max(len(symbols), 2))) - symbols.keys():
        raise ValueError(f"{path} has no symbol for the column {min(missing)}")
    return [symbols[column] for column in range(len(symbols))]


def _blank(symbols: list[str], named: object, path: Path) -> int:
    if isinstance(named, int) and 0 <= named < len(symbols):
        return named
    for name in _BLANK_NAMES if named is None else [named]:
        if isinstance(name, str) and name in symbols:
            return symbols.index(name)
    raise ValueError(f'{path} needs "blank", with the symbol or the id that the blank has in {TOKENS_FILE}')


def _tokenizer(names: list[str], pieces_file: Path) -> Tokenizer:
    """The tokenizer of the columns after the blank, which are pieces, letters, or else whole words or phones."""
    symbols = [BLANK_SYMBOL, *names]
    if pieces_file.is_file():
        tokenizer = make_tokenizer(TokenConfig(model=str(pieces_file)), [])
        if tokenizer.symbols != symbols:
            raise ValueError(f"{pieces_file} has other pieces than {TOKENS_FILE}, or has them in another order")
        return tokenizer
    if any(name.startswith(WORD_START) and name != WORD_START for name in names):
        return UnitTokenizer(symbols)
    if separator := next((name for name in ("<space>", WORD_START, "|") if name in names), None):
        return UnitTokenizer([" " if symbol == separator else symbol for symbol in symbols])
    are_letters = all(len(unit) == 1 for unit in text_units(symbols))
    return UnitTokenizer(symbols) if are_letters else TableTokenizer("word", names)
