"""Ties an experiment folder to one run at a time, and to the settings and data that it was started with."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gtc_k2.config import Config
from gtc_k2.data.manifests.audio_digests import MISSING
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import name_of
from gtc_k2.experiment.checkpoints import CHECKPOINT_FILE, load_tensors, save_tensors
from gtc_k2.experiment.locks import locked
from gtc_k2.experiment.process_group import process_group
from gtc_k2.experiment.record import EXPERIMENT_FILE, VERSION, read_settings
from gtc_k2.files import file_digest, remove_unfinished, write_json
from gtc_k2.icefall.lang import lang_files
from gtc_k2.models.choice import source_file
from gtc_k2.models.hub import pretrained_digest

AUDIO_FILE = "audio_digests.safetensors"
DEV_INPUT = "the dev data"
TRANSFORMS_INPUT = "the cut transforms"

# What a run depends on: corpora, or values that JSON stores as they are.
RunInput = Corpus | list[Corpus] | str | float | list[str] | Mapping[str, object] | None

# These settings may change between attempts, since they do not change what a run computes.
_FREE_SETTINGS = (
    "device",
    "inference_precision",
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
# These settings name files, which are compared by their content and not by their path.
_FILE_SETTINGS = "tokens.model", "labels.lexicon", "augment.noise", "search.words", "search.lexicon", "search.lm"
# These settings follow from the data and the device while they are null or auto; see model_size.py.
SIZE_SETTINGS = (
    "features.filters",
    "tokens.kind",
    *(f"model.{name}" for name in ("kind", "width", "layers", "kernel", "dropout")),
    *(f"augment.{name}" for name in ("warp", "frequency_mask_filters", "time_masks", "time_mask_share")),
    "training.batch_seconds",
    "training.weight_decay",
)
# With these values, the choice that the folder has recorded holds.
_LEFT_OPEN = [*product((*SIZE_SETTINGS, "labels.markup", "labels.kind", "labels.scale"), (None, "auto"))]
_MIGRATED = "search.merge", "labels.verbalize"
_RESULTS = "model.safetensors", "model", "results.json"


@contextmanager
def hold_folder(
    folder: Path, config: Config, inputs: Mapping[str, RunInput], unused: tuple[str, ...] = ()
) -> Iterator[None]:
    """Lock ``folder`` against other runs, and refuse it if it holds a run with other settings or inputs.

    Args:
        folder: Gets ``experiment.json``.
        config: The settings.
        inputs: Whatever else the run depends on, by names for messages: corpora, lists of them, or JSON values.
        unused: Prefixes of the settings that this run does not read.
    """
    with ExitStack() as stack:

        def lock_and_claim() -> None:
            stack.enter_context(locked(folder / ".lock", f"{folder} is in use by another run"))
            claim_folder(folder, config, inputs, unused)
            remove_unfinished(folder)

        process_group().on_rank_zero(lock_and_claim)
        yield


def claim_folder(folder: Path, config: Config, inputs: Mapping[str, RunInput], unused: tuple[str, ...] = ()) -> None:
    """Record the run in a new folder; in a used one, refuse any run but the recorded one.

    What an earlier release did not record is taken on trust once, and recorded. `hold_folder` explains the arguments.
    """
    requested = {
        key: value for key, value in flattened(asdict(config)).items() if not key.startswith(_FREE_SETTINGS + unused)
    }
    requested |= {
        key: f"a file with digest {file_digest(requested[key])}" for key in _FILE_SETTINGS if requested.get(key)
    }
    if requested.get("search.lang"):
        requested["search.lang"] = (
            f"files with digests {' '.join(map(file_digest, lang_files(requested['search.lang'])))}"
        )
    digests = {name: _label_digests(value) for name, value in inputs.items()}
    digests |= {} if "model." in unused else model_digests(config)
    if (folder / EXPERIMENT_FILE).exists():
        stored = read_settings(folder)
        _check_settings(folder, stored, requested | digests)
    else:
        stored = {}
        for name in (*_RESULTS, CHECKPOINT_FILE, "report.html"):
            if (folder / name).exists():
                raise ValueError(f"{folder} holds {name} from something else; use a new folder")
    _claim_audio(folder, dict(_corpora(inputs)), is_used=bool(stored))
    if not stored or digests.keys() - stored.keys():
        write_json(folder / EXPERIMENT_FILE, {"version": VERSION, "settings": (stored or requested) | digests})


def recorded_settings(folder: Path) -> dict[str, Any]:
    """The recorded settings, which are empty for a new folder. All ranks must call this, and get rank 0's answer."""
    return process_group().on_rank_zero(lambda: read_settings(folder) if (folder / EXPERIMENT_FILE).exists() else {})


def model_digests(config: Config) -> dict[str, str]:
    """Digests of what ``model.module`` and ``model.pretrained`` name."""
    if config.model.pretrained:
        return {"the pretrained model": pretrained_digest(config.model.pretrained, config.model.language)}
    return {"the code of model.module": file_digest(source_file(config.model.module))} if config.model.module else {}


def input_files(config: Config) -> list[Path]:
    """The files that the settings name."""
    settings = flattened(asdict(config))
    lang = config.search.lang
    module = (config.model.module or "").rpartition(":")[0]
    paths = [*(settings[key] for key in _FILE_SETTINGS), module, *(lang_files(lang) if lang else [])]
    return [Path(path) for path in paths if path and Path(path).is_file()]


def flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Sections of settings as one dictionary, with keys such as ``training.steps``."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_section = isinstance(value, dict) and not prefix
        flat |= flattened(value, f"{key}.") if is_section else {prefix + key: value}
    return flat


def _label_digests(value: RunInput) -> object:
    if isinstance(value, list):
        return [_label_digests(part) for part in value]
    return value.digest if isinstance(value, Corpus) else value


def _corpora(inputs: Mapping[str, RunInput]) -> Iterator[tuple[str, Corpus]]:
    for name, value in inputs.items():
        values = value if isinstance(value, list) else [value]
        for number, corpus in enumerate(values, 1):
            if isinstance(corpus, Corpus) and corpus:
                yield (f"{name}, part {number}" if len(values) > 1 else name), corpus


def _check_settings(folder: Path, stored: Mapping[str, Any], requested: Mapping[str, Any]) -> None:
    # A setting that is newer than the folder had its default there; migration.py has the exceptions.
    stored = (
        flattened(asdict(Config()))
        | {key: requested.get(key) for key in _MIGRATED}
        | dict.fromkeys([DEV_INPUT, TRANSFORMS_INPUT])
        | dict(stored)
    )
    changes = [
        f"{key} was {stored[key]} and is now {value}"
        for key, value in requested.items()
        if stored.get(key, value) != value and (key, value) not in _LEFT_OPEN
    ]
    if changes:
        raise ValueError(f"{folder} holds another experiment ({'; '.join(changes)}); use a new folder")


def _claim_audio(folder: Path, corpora: Mapping[str, Corpus], is_used: bool) -> None:
    """Record the audio digests, or compare them with the recorded ones.

    A file that has gone changes no result, and one that was missing may be supplied until the run has finished.
    """
    path = folder / AUDIO_FILE
    is_finished = any((folder / name).exists() for name in _RESULTS)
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
