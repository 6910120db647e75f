"""How far one computation of a loss or of best paths lies from another."""

from collections.abc import Callable, Sequence

import torch

Result = list[torch.Tensor]


def loss_and_gradients(loss: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> Result:
    """The summed loss and its gradient to each input, in float64 on the CPU."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    value = loss(*leaves).sum()
    return [tensor.detach().cpu().double() for tensor in (value, *torch.autograd.grad(value, leaves))]


def difference(actual: Result, expected: Result) -> float:
    """The largest one. The first tensors, which hold losses or paths' scores, are compared by their ratio."""
    others = [ours - theirs for ours, theirs in zip(actual[1:], expected[1:], strict=True)]
    return largest([part.abs().max().item() for part in (actual[0] / expected[0] - 1, *others)])


def largest(differences: Sequence[float]) -> float:
    """Their maximum, which unlike Python's is NaN if any of them is."""
    return torch.tensor(differences, dtype=torch.float64, device="cpu").max().item()
