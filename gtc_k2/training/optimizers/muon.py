"""The Muon optimizer (Jordan et al., 2024), which steps along the orthogonalized momentum of each weight matrix.

Torch has it only from 2.9 on, and computes it in bfloat16, which most CPUs must emulate.
"""

from collections.abc import Iterable

import torch

_MOMENTUM = 0.95
_ITERATIONS = 5
_QUINTIC = 3.4445, -4.775, 2.0315  # takes every singular value to between about 0.7 and 1.2
_UPDATE_RMS = 0.2  # about that of AdamW, so that both can share a learning rate and a weight decay


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov momentum and decoupled weight decay. A convolution's weights are one row for each filter."""

    def __init__(self, weights: Iterable[torch.Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every weight."""
        for group in self.param_groups:
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                update = orthogonalized(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape_as(weight), alpha=-group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5)


def orthogonalized(matrix: torch.Tensor) -> torch.Tensor:
    """The matrix with singular values near 1. Each Newton-Schulz step is ``a X + (b G + c G G) X``, ``G = X X'``."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalized(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
