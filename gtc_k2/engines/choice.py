"""The choice among the engines."""

from types import ModuleType

import torch

from gtc_k2.engines import k2_engine
from gtc_k2.engines.cpu import engine as fused_engine
from gtc_k2.engines.cpu.shared import engine as shared_engine
from gtc_k2.engines.cuda import support as cuda_support
from gtc_k2.engines.job import Engine, Job, PathFinder
from gtc_k2.engines.shared_graph import SharedGraph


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
    if device.type != "cuda":
        return "fused"
    if cuda_support.why_unavailable(device) is None:
        return "cuda"
    return "k2" if k2_engine.why_unavailable(device) is None else "fused"


def choose_engine(name: str, scores: torch.Tensor) -> Engine:
    """The engine of this name, or for ``"auto"`` the fastest one for the scores' device."""
    if name == "auto":
        name = fastest_engine(scores.device) if scores.is_cuda else "fused"
    if name in ENGINES:
        return ENGINES[name]
    if name != "cuda":
        raise ValueError(f"engine must be 'auto', 'fused', 'cuda' or 'k2', not {name!r}")
    return _cuda_engine(scores.device).losses


def choose_path_finder(name: str, scores: torch.Tensor) -> tuple[PathFinder, torch.Tensor]:
    """An engine's best paths, and the scores on the device where it reads them."""
    if name not in ("auto", "fused", "cuda"):
        raise ValueError(f"engine must be 'auto', 'fused' or 'cuda', not {name!r}")
    if name == "cuda" or (name == "auto" and fastest_engine(scores.device) == "cuda"):
        return _cuda_engine(scores.device).best_paths, scores
    return fused_engine.best_paths, scores.cpu()


def _cuda_engine(device: torch.device) -> ModuleType:
    if reason := cuda_support.why_unavailable(device):
        raise ValueError(f"engine='cuda' cannot be used: {reason}")
    from gtc_k2.engines.cuda import engine

    return engine
