"""The backward passes that the engines' kernels cannot take as they come: recorded ones and vectorised ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

Gradients = tuple[torch.Tensor | None, ...]
Backward = Callable[[Any, torch.Tensor], Gradients]


def is_plain_backward(upstream: torch.Tensor) -> bool:
    """Whether a kernel can read ``upstream``, and autograd is not recording the backward pass."""
    return not torch.is_grad_enabled() and _has_memory(upstream)


def special_backward(
    backward: Backward, ctx: Any, upstream: torch.Tensor, time_major: bool, graph_sizes: np.ndarray | None
) -> Gradients:
    """``backward(ctx, upstream)`` where that is not a plain backward pass.

    ``backward`` returns the gradients of the scores and of the arcs first. ``graph_sizes`` has each item's arcs.
    """
    if _has_memory(upstream):
        # For create_graph=True the gradient is marked, so that differentiating it is an error and not zero.
        marked = torch.autograd.function.once_differentiable(lambda ctx, gradient: backward(ctx, gradient.detach()))
        return marked(ctx, upstream.detach().requires_grad_())
    # jacobian(vectorize=True) hides a batch of upstream gradients in one tensor, which only torch's operations
    # can read. An item's gradient is proportional to its upstream, so the kernels run once, for 1.
    ones = torch.ones(upstream.shape, dtype=upstream.dtype, device=upstream.device)
    gradient, arc_gradient, *rest = backward(ctx, ones)
    if gradient is not None:
        gradient = gradient * upstream.reshape((1, -1, 1) if time_major else (-1, 1, 1))
    if arc_gradient is not None and graph_sizes is not None:
        by_item = upstream.to(arc_gradient.device).expand(len(graph_sizes))
        arc_items = torch.from_numpy(np.arange(len(graph_sizes)).repeat(graph_sizes)).to(arc_gradient.device)
        arc_gradient = arc_gradient * by_item.index_select(0, arc_items)
    return gradient, arc_gradient, *rest


_has_memory = torch._C._has_storage  # torch has no public test for a tensor that vmap has batched
