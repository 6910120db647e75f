"""Weights as NumPy arrays, or as tensors.

Merging transcripts needs no torch, which takes a second to import. So weights can stay arrays until a gradient or a
graph needs a tensor.
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeGuard, Union

import numpy as np

if TYPE_CHECKING:
    import torch

Weight = Union[float, "torch.Tensor"]
Numbers = Union[np.ndarray, "torch.Tensor"]
Scores = Sequence[Weight] | Numbers  # one number for each transcript, arc or candidate


def is_tensor(value: object) -> "TypeGuard[torch.Tensor]":
    """Whether ``value`` is a tensor. There can be none before torch is imported."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_weights(weights: Scores) -> "torch.Tensor":
    """Numbers, tensors or a mixture as one float64 tensor, through which gradients flow."""
    import torch

    if isinstance(weights, torch.Tensor):
        return weights.to("cpu", torch.float64)
    if _holds_tensors(weights):
        return torch.stack([torch.as_tensor(w, dtype=torch.float64, device="cpu").reshape(()) for w in weights])
    return torch.from_numpy(np.array(weights, np.float64))


def as_numbers(weights: Scores) -> Numbers:
    """`as_weights` if a gradient flows through them, and otherwise a float64 array."""
    if not (is_tensor(weights) or _holds_tensors(weights)):
        return np.array(weights, np.float64)
    values = as_weights(weights)
    return values if values.requires_grad else values.numpy()


def as_array(numbers: Numbers) -> np.ndarray:
    """The numbers without their gradient."""
    return numbers if isinstance(numbers, np.ndarray) else numbers.numpy(force=True)


def logs(probabilities: Scores) -> Numbers:
    """The logarithms, in which a probability of 0 is -inf."""
    values = as_numbers(probabilities)
    with np.errstate(divide="ignore"):
        return np.log(values) if isinstance(values, np.ndarray) else values.log()


def added(left: Numbers, right: Numbers) -> Numbers:
    """The sum, which is a tensor if either side is."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left + right
    return as_weights(left) + as_weights(right)


def concatenated(parts: Sequence[Numbers]) -> Numbers:
    """The parts end to end, as a tensor if any is one."""
    if not any(map(is_tensor, parts)):
        return np.concatenate(parts)
    import torch

    return torch.cat([*map(as_weights, parts)])


def _holds_tensors(weights: Scores) -> bool:
    return not isinstance(weights, np.ndarray) and any(map(is_tensor, weights))
