"""Ties an experiment folder to one run at a time, and to the settings and data that it was started with."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gtc_k2.config import Config
from gtc_k2.data.manifests.audio_digests import MISSING
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import name_of
from gtc_k2.experiment.checkpoints import load_tensors, save_tensors
from gtc_k2.experiment.locks import locked
from gtc_k2.experiment.process_group import process_group
from gtc_k2.files import check_version, file_digest, read_json, remove_unfinished, write_json
from gtc_k2.models.choice import source_file
from gtc_k2.models.hub import pretrained_digest

VERSION = 1
EXPERIMENT_FILE, AUDIO_FILE = "experiment.json", "audio_digests.safetensors"
PSEUDO_LABELS_FILE = "pseudo_labels.jsonl.gz"  # in the folder of a self-training run

# These change where and how fast a run goes, and not what it computes.
_FREE = (
    "device",
    "workers",
    "threads",
    "max_skipped_share",
    "max_collapsed_share",
    "features.cache_megabytes",
    "features.cache_dir",
    "features.allow_commands",
    "training.save_every",
    "search.cache_dir",
)
# What counts of these files is their content, and not where they lie.
_FILES = "tokens.model", "labels.lexicon", "search.words", "search.lexicon", "search.lm"
_RESULTS = "model.safetensors", "model", "results.json"


@contextmanager
def hold_folder(
    folder: Path, config: Config, inputs: Mapping[str, Any], unused: tuple[str, ...] = ()
) -> Iterator[None]:
    """Hold ``folder`` for this run. `claim_folder` explains the arguments."""
    with ExitStack() as held:

        def take() -> None:
            held.enter_context(locked(folder / ".lock", f"{folder} is in use by another run"))
            claim_folder(folder, config, inputs, unused)
            remove_unfinished(folder)

        process_group().on_rank_zero(take)
        yield


def claim_folder(folder: Path, config: Config, inputs: Mapping[str, Any], unused: tuple[str, ...] = ()) -> None:
    """Record the run in a new folder; in a used one, refuse any run but the recorded one.

    What an earlier release did not record is taken on trust once, and recorded.

    Args:
        folder: Gets ``experiment.json``.
        config: The settings.
        inputs: Whatever else the run depends on, by names that suit a message: corpora, lists of them, or digests.
        unused: The beginnings of the keys of settings that this run does not read.
    """
    wanted = {key: value for key, value in flattened(asdict(config)).items() if not key.startswith(_FREE + unused)}
    wanted |= {key: f"a file with digest {file_digest(wanted[key])}" for key in _FILES if wanted.get(key)}
    digests = {name: _label_digests(value) for name, value in inputs.items()}
    digests |= {} if "model." in unused else model_digests(config)
    if (folder / EXPERIMENT_FILE).exists():
        stored = read_settings(folder)
        _check_settings(folder, stored, wanted | digests)
    else:
        stored = {}
        for name in (*_RESULTS, "checkpoint.safetensors", "report.html"):
            if (folder / name).exists():
                raise ValueError(f"{folder} holds {name} from something else; use a new folder")
    _claim_audio(folder, dict(_corpora(inputs)), is_used=bool(stored))
    if not stored or digests.keys() - stored.keys():
        write_json(folder / EXPERIMENT_FILE, {"version": VERSION, "settings": (stored or wanted) | digests})


def read_settings(folder: Path) -> dict[str, Any]:
    """What ``experiment.json`` records, by keys such as ``training.steps``."""
    stored = read_json(folder / EXPERIMENT_FILE)
    check_version(stored.get("version"), VERSION, str(folder / EXPERIMENT_FILE))
    return stored["settings"]


def recorded_settings(folder: Path) -> dict[str, Any]:
    """`read_settings`, or nothing for a new folder. All processes get the same answer."""
    return process_group().on_rank_zero(lambda: read_settings(folder) if (folder / EXPERIMENT_FILE).exists() else {})


def model_digests(config: Config) -> dict[str, str]:
    """Digests of what ``model.module`` and ``model.pretrained`` name."""
    if config.model.pretrained:
        return {"the pretrained model": pretrained_digest(config.model.pretrained, config.model.language)}
    return {"the code of model.module": file_digest(source_file(config.model.module))} if config.model.module else {}


def input_files(config: Config) -> list[Path]:
    """The files that the settings name."""
    settings = flattened(asdict(config))
    module = (config.model.module or "").rpartition(":")[0]
    return [Path(path) for path in [*(settings[key] for key in _FILES), module] if path and Path(path).is_file()]


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Sections of settings as one dictionary, with keys such as ``training.steps``."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and not prefix
        flat |= flattened(value, f"{key}.") if is_section else {prefix + key: value}
    return flat


def _label_digests(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_label_digests, value)]
    return value.digest if isinstance(value, Corpus) else value


def _corpora(inputs: Mapping[str, Any]) -> Iterator[tuple[str, Corpus]]:
    for name, value in inputs.items():
        values: Sequence[Any] = value if isinstance(value, list) else [value]
        for number, corpus in enumerate(values, 1):
            if isinstance(corpus, Corpus) and corpus:
                yield (f"{name}, part {number}" if len(values) > 1 else name), corpus


def _check_settings(folder: Path, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    # A setting that is newer than the folder had its default there; migration.py has the one exception.
    stored = flattened(asdict(Config())) | {"search.merge": wanted.get("search.merge")} | dict(stored)
    changes = [
        f"{key} was {stored[key]} and is now {value}"
        for key, value in wanted.items()
        if stored.get(key, value) != value
        and (key, value) != ("labels.markup", None)  # left open, it follows the folder
    ]
    if changes:
        raise ValueError(f"{folder} holds another experiment ({'; '.join(changes)}); use a new folder")


def _claim_audio(folder: Path, corpora: Mapping[str, Corpus], is_used: bool) -> None:
    """A file that has gone changes no result, and one that was missing may be supplied until the run has finished."""
    path, is_finished = folder / AUDIO_FILE, any((folder / name).exists() for name in _RESULTS)
    stored = load_tensors(path)[0] if is_used and path.exists() else {}
    digests = {}
    for name, corpus in corpora.items():
        now = corpus.audio_digests.astype(np.int64)
        before = stored[name].numpy() if name in stored else now
        changed = np.flatnonzero((now != before) & (now != MISSING) & ((before != MISSING) | is_finished))
        if len(changed):
            raise ValueError(
                f"{folder} holds another experiment ({len(changed)} utterances of {name}, such as "
                f"{name_of(corpus[int(changed[0])])}, now have other audio, or another start or channel); "
                "use a new folder"
            )
        digests[name] = torch.from_numpy(np.where(now == MISSING, before, now))
    if any(name not in stored or not stored[name].equal(values) for name, values in digests.items()):
        save_tensors(path, digests, {})
