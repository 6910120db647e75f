"""Tensors with a JSON description, in one versioned safetensors file. Nothing is pickled."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import safetensors
import safetensors.numpy

from gtc_k2.files import atomic, check_version

if TYPE_CHECKING:
    import torch

VERSION = 1
OBJECTIVE_VERSION = 2  # of a model that is not plain CTC, which a release that reads only version 1 must refuse
CHECKPOINT_FILE = "checkpoint.safetensors"
TRAINING_FILE = "training.json"
_KEY = "gtc_k2"


class DevScore(TypedDict):
    """The error rates, in percent, of the average of the weights after ``steps``, which is usually a single step."""

    steps: list[int]
    wer: float
    cer: float


def described(score: DevScore) -> str:
    """Which weights a score is of, in words."""
    steps = ", ".join(map(str, score["steps"]))
    return f"the weights of step {steps}" if len(score["steps"]) == 1 else f"the average of steps {steps}"


def save_tensors(path: Path, tensors: "dict[str, torch.Tensor]", description: dict[str, Any]) -> None:
    """Write tensors and their JSON description to ``path``, atomically."""
    arrays = {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
    content = safetensors.numpy.save(arrays, {_KEY: json.dumps({"version": VERSION, **description})})
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def load_tensors(path: Path) -> "tuple[dict[str, torch.Tensor], dict[str, Any]]":
    """Read the tensors, onto the CPU, and the description that `save_tensors` wrote."""
    import torch  # which a report of the descriptions does without

    description = load_description(path)
    return {name: torch.tensor(array) for name, array in safetensors.numpy.load_file(path).items()}, description


def load_description(path: Path) -> dict[str, Any]:
    """Read a file's description without its tensors."""
    try:
        with safetensors.safe_open(path, "numpy") as stored:
            description = json.loads((stored.metadata() or {})[_KEY])
    except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is not a gtc-k2 checkpoint ({error})") from None
    if description.get("version") != VERSION:
        check_version(description.get("version"), OBJECTIVE_VERSION, str(path))
    return description


def save_progress(
    path: Path,
    models: "dict[str, torch.nn.Module]",
    optimizers: "dict[str, torch.optim.Optimizer]",
    progress: dict[str, Any],
) -> None:
    """Write a checkpoint: each module's weights and each optimizer's state under its name, and ``progress``."""
    tensors = {
        f"{prefix}/{name}": tensor for prefix, model in models.items() for name, tensor in model.state_dict().items()
    }
    for prefix, optimizer in optimizers.items():
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{prefix}/{index}/{name}": tensor for name, tensor in state.items()}
    save_tensors(path, tensors, {"progress": progress})


def load_progress(
    path: Path, models: "dict[str, torch.nn.Module]", optimizers: "dict[str, torch.optim.Optimizer]"
) -> dict[str, Any]:
    """Restore the modules and the optimizers from a checkpoint, and return its ``progress``."""
    tensors, description = load_tensors(path)
    weights: dict[str, dict[str, torch.Tensor]] = {prefix: {} for prefix in models}
    states = {prefix: optimizer.state_dict() for prefix, optimizer in optimizers.items()}
    for key, tensor in tensors.items():
        prefix, *names = key.split("/")
        if prefix in optimizers:
            states[prefix]["state"].setdefault(int(names[0]), {})[names[1]] = tensor
        elif prefix in models:  # up to 0.2.0, a run could have a teacher and its counts without relabelling
            weights[prefix][names[0]] = tensor
    for prefix, model in models.items():
        load_weights(model, weights[prefix], path)
    for prefix, optimizer in optimizers.items():
        optimizer.load_state_dict(states[prefix])
    return description["progress"]


def load_weights(model: "torch.nn.Module", weights: "dict[str, torch.Tensor]", source: Path | str) -> None:
    """Load weights that came from ``source``, which the error names if they do not fit."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"{source} does not fit the model: {str(error)[:300]}") from None
