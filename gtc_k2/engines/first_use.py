"""Compares the CUDA kernels with the CPU engine on a tiny batch, before ``auto`` trusts them on a device.

Triton compiles other code for each `Variant`, so each is tried when a call first needs it. That compiles nothing
which the call would not, and it meets a compiler's error before the call has begun.
"""

import warnings
from dataclasses import replace
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch

from gtc_k2.engines.comparison import Result, difference, loss_and_gradients
from gtc_k2.engines.cpu import engine as fused_engine
from gtc_k2.engines.cuda.support import Variant
from gtc_k2.engines.job import Job
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, concatenate, from_arc_list

_LENGTHS = 6, 9
_CLASSES = 30
_TOLERANCE = 1e-4
_MAX_REASON = 300  # characters; a compiler's error can hold a whole kernel

_passed: set[Variant] = set()
_failures: dict[torch.device, str] = {}


class FailedCheck(Exception):
    """The CUDA engine must not take this call."""


def failure_on(device: torch.device) -> str | None:
    """Why a check failed on ``device``, if one has."""
    return _failures.get(device)


def check(variant: Variant) -> None:
    """Try ``variant`` unless it has passed. If it fails, note that for its device, warn, and raise `FailedCheck`."""
    if variant in _passed:
        return
    # The caller may be in inference mode, or in a checkpointed block, whose hooks count the tensors that are saved.
    own_hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, torch.Tensor.detach)
    with torch.inference_mode(False), torch.enable_grad(), own_hooks:
        reason = _why_failed(variant)
    if reason is not None:
        _fail(variant.device, reason)
    _passed.add(variant)


def cuda_engine(device: torch.device) -> ModuleType:
    """The CUDA engine's module. A Triton that cannot even declare its kernels fails the check."""
    try:
        from gtc_k2.engines.cuda import engine
    except Exception as error:
        _fail(device, _described(error))
    return engine


def _fail(device: torch.device, reason: str) -> NoReturn:
    _failures[device] = reason
    warnings.warn(
        f"gtc-k2's CUDA engine failed its check on {device}: {reason}. A slower engine takes its place in this "
        "process. Please report this, with the output of `gtc-k2 doctor`.",
        RuntimeWarning,
        stacklevel=3,
    )
    raise FailedCheck


def _described(error: Exception) -> str:
    return f"it raised {type(error).__name__} ({' '.join(str(error).split())[-_MAX_REASON:]})"


def _why_failed(variant: Variant) -> str | None:
    scores, graphs = tiny_batch(variant)
    expected = _result(fused_engine, variant, scores, graphs)
    engine = cuda_engine(variant.device)
    try:
        found = difference(_result(engine, variant, scores.to(variant.device), graphs), expected)
    except torch.cuda.OutOfMemoryError:  # which says nothing of the kernels
        raise
    except Exception as error:  # a compiler or a driver can raise anything
        return _described(error)
    # A gradient in half precision may be rounded the other way.
    is_close = found < _TOLERANCE + torch.finfo(variant.dtype).eps
    return None if is_close else f"it differs from the CPU engine by {found:.0e}"


def _result(engine: Any, variant: Variant, scores: torch.Tensor, graphs: RaggedArcs) -> Result:
    lengths = np.array(_LENGTHS, np.int64)
    if variant.best_paths:
        return [*map(torch.from_numpy, engine.best_paths(scores, graphs, lengths))]

    def loss(values: torch.Tensor, weights: torch.Tensor = graphs.scores) -> torch.Tensor:
        job = Job(replace(graphs, scores=weights), lengths, -np.ones(len(lengths)), from_logits=variant.from_logits)
        return engine.losses(values, job)

    return loss_and_gradients(loss, scores, *[graphs.scores] * variant.learns_arcs)


def tiny_batch(variant: Variant) -> tuple[torch.Tensor, RaggedArcs]:
    """Scores and two graphs that run ``variant``: a transcript, and a wheel that fills most of its nodes.

    The wheel's hub has arcs to and from every state of the rim, so that a few frames reach all nodes, through merging.
    """
    rng = np.random.default_rng(0)
    size = variant.nodes * 7 // 10  # the hub takes a quarter as many nodes again
    rim = np.arange(1, size + 1)
    sources = np.concatenate([0 * rim, rim, rim, rim, [0]])
    destinations = np.concatenate([rim, rim, np.roll(rim, 1), 0 * rim, [size + 1]])
    state_labels = np.concatenate([[0], rng.integers(1, _CLASSES, size), [FINAL]])
    weights = torch.from_numpy(rng.normal(size=len(sources)) * variant.weighted)
    wheel = from_arc_list(size + 1, sources, destinations, state_labels[destinations], weights)
    scores = rng.normal(-8, 2, (len(_LENGTHS), max(_LENGTHS), _CLASSES))
    scores[:, 1::2, -1] = -np.inf  # as in a transducer's scores
    return torch.from_numpy(scores).to(variant.dtype), concatenate([GraphBatch.build([[1, 2, 2]]), wheel])
