"""Sums in the log semiring whose gradients stay finite where every term is -inf."""

from typing import TYPE_CHECKING, overload

import numpy as np

from gtc_k2.graphs.core.weights import Numbers

if TYPE_CHECKING:
    import torch


@overload
def log_sum_by(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray: ...
@overload
def log_sum_by(values: "torch.Tensor", groups: np.ndarray, count: int) -> "torch.Tensor": ...
def log_sum_by(values: Numbers, groups: np.ndarray, count: int) -> Numbers:
    """``logsumexp`` of float64 values within numbered groups."""
    if isinstance(values, np.ndarray):
        sums = np.full(count, -np.inf)
        with np.errstate(invalid="ignore"):
            np.logaddexp.at(sums, groups, values)
        return sums
    import torch

    if not values.requires_grad and values.is_cpu:  # at a tenth of torch's overhead
        return torch.from_numpy(log_sum_by(values.numpy(), groups, count))
    peaks = np.full(count, -np.inf)
    with np.errstate(invalid="ignore"):
        np.maximum.at(peaks, groups, values.numpy(force=True))
    empty = torch.from_numpy(peaks == -np.inf).to(values.device)
    shift = torch.from_numpy(peaks).to(values).masked_fill(empty, 0.0)
    index = torch.from_numpy(groups.astype(np.int64)).to(values.device)
    totals = empty.to(values.dtype).index_add(0, index, (values - shift[index]).exp())
    return (totals.log() + shift).masked_fill(empty, -np.inf)


def log_sum(values: "torch.Tensor") -> "torch.Tensor":
    """``logsumexp`` over the last dimension."""
    empty = values.detach().amax(-1) == -np.inf
    if not empty.any():
        return values.logsumexp(-1)
    return values.masked_fill(empty[..., None], 0.0).logsumexp(-1).masked_fill(empty, -np.inf)


def log_add(left: "torch.Tensor", right: "torch.Tensor") -> "torch.Tensor":
    """``logaddexp`` of two tensors."""
    empty = (left == -np.inf) & (right == -np.inf)
    return left.masked_fill(empty, 0.0).logaddexp(right).masked_fill(empty, -np.inf)
