"""The choice among the engines."""

from types import ModuleType

import numpy as np
import torch

from gtc_k2.engines import first_use, k2_engine
from gtc_k2.engines.cpu import engine as fused_engine
from gtc_k2.engines.cpu.shared import engine as shared_engine
from gtc_k2.engines.cuda import support as cuda_support
from gtc_k2.engines.job import Engine, Job, PathFinder
from gtc_k2.engines.shared_graph import SharedGraph
from gtc_k2.graphs.core.ragged import RaggedArcs


def _fused_losses(scores: torch.Tensor, job: Job) -> torch.Tensor:
    return (shared_engine if isinstance(job.graphs, SharedGraph) else fused_engine).losses(scores, job)


# The CUDA engine is not among these because importing it imports Triton.
ENGINES: dict[str, Engine] = {"fused": _fused_losses, "k2": k2_engine.losses}


def why_unavailable(device: torch.device | str) -> dict[str, str | None]:
    """For each engine's name, why it cannot take tensors on ``device``, or None if it can."""
    device = torch.device(device)
    return {"fused": None, "cuda": cuda_support.why_unavailable(device), "k2": k2_engine.why_unavailable(device)}


def fastest_engine(device: torch.device) -> str:
    """The name of the engine that ``"auto"`` stands for on ``device``."""
    if not _is_gpu(device):
        return "fused"
    if cuda_support.why_unavailable(device) is None and first_use.failure_on(device) is None:
        return "cuda"
    return "k2" if k2_engine.why_unavailable(device) is None else "fused"


def choose_engine(name: str, scores: torch.Tensor) -> Engine:
    """The engine of this name, or for ``"auto"`` the fastest one for the scores' device."""
    if name == "auto":
        name = fastest_engine(scores.device)
        if name == "cuda":
            return _checked_losses
        if name == "k2":
            return _k2_unless_shared
    if name in ENGINES:
        return ENGINES[name]
    if name != "cuda":
        raise ValueError(f"engine must be 'auto', 'fused', 'cuda' or 'k2', not {name!r}")
    return _cuda_engine(scores.device).losses


def choose_path_finder(name: str, scores: torch.Tensor) -> tuple[PathFinder, torch.Tensor]:
    """An engine's best paths, and the scores on the device where it reads them."""
    if name not in ("auto", "fused", "cuda"):
        raise ValueError(f"engine must be 'auto', 'fused' or 'cuda', not {name!r}")
    if name == "cuda":
        return _cuda_engine(scores.device).best_paths, scores
    if name == "auto" and fastest_engine(scores.device) == "cuda":
        return _checked_best_paths, scores
    return fused_engine.best_paths, scores.cpu()


def _checked_losses(scores: torch.Tensor, job: Job) -> torch.Tensor:
    """The CUDA engine, unless it fails its check."""
    try:
        return first_use.cuda_engine(scores.device).losses(scores, job, first_use.check)
    except first_use.FailedCheck:
        return choose_engine("auto", scores)(scores, job)


def _k2_unless_shared(scores: torch.Tensor, job: Job) -> torch.Tensor:
    """k2's lattices hold a shared graph once for each item and frame, which for a denominator can fill any card."""
    return ENGINES["fused" if isinstance(job.graphs, SharedGraph) else "k2"](scores, job)


def _checked_best_paths(scores: torch.Tensor, graphs: RaggedArcs, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        return first_use.cuda_engine(scores.device).best_paths(scores, graphs, lengths, first_use.check)
    except first_use.FailedCheck:
        return fused_engine.best_paths(scores.cpu(), graphs, lengths)


def _is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def _cuda_engine(device: torch.device) -> ModuleType:
    if reason := cuda_support.why_unavailable(device):
        raise ValueError(f"engine='cuda' cannot be used: {reason}")
    from gtc_k2.engines.cuda import engine

    return engine
