"""The record of an experiment's settings, and the names of the files that other commands read."""

from pathlib import Path
from typing import Any

from gtc_k2.files import check_version, read_json

VERSION = 1
EXPERIMENT_FILE = "experiment.json"
PSEUDO_LABELS_FILE = "pseudo_labels.jsonl.gz"  # in the folder of a self-training run


def read_settings(folder: Path) -> dict[str, Any]:
    """Read what ``experiment.json`` records, by keys such as ``training.steps``."""
    stored = read_json(folder / EXPERIMENT_FILE)
    check_version(stored.get("version"), VERSION, str(folder / EXPERIMENT_FILE))
    return stored["settings"]
