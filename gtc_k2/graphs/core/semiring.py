"""Sums in the log semiring whose gradients stay finite where every term is -inf."""

import numpy as np
import torch


def log_sum_by(values: torch.Tensor, groups: np.ndarray, count: int) -> torch.Tensor:
    """``logsumexp`` of float64 values within numbered groups."""
    peaks = np.full(count, -np.inf)
    with np.errstate(invalid="ignore"):
        if not values.requires_grad and values.is_cpu:  # at a tenth of torch's overhead
            np.logaddexp.at(peaks, groups, values.numpy())
            return torch.from_numpy(peaks)
        np.maximum.at(peaks, groups, values.numpy(force=True))
    empty = torch.from_numpy(peaks == -np.inf).to(values.device)
    shift = torch.from_numpy(peaks).to(values).masked_fill(empty, 0.0)
    index = torch.from_numpy(groups.astype(np.int64)).to(values.device)
    sums = empty.to(values.dtype).index_add(0, index, (values - shift[index]).exp())
    return (sums.log() + shift).masked_fill(empty, -np.inf)


def log_sum(values: torch.Tensor) -> torch.Tensor:
    """``logsumexp`` over the last dimension."""
    empty = values.detach().amax(-1) == -np.inf
    if not empty.any():
        return values.logsumexp(-1)
    return values.masked_fill(empty[..., None], 0.0).logsumexp(-1).masked_fill(empty, -np.inf)


def log_add(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """``logaddexp`` of two tensors."""
    empty = (left == -np.inf) & (right == -np.inf)
    return torch.logaddexp(left.masked_fill(empty, 0.0), right).masked_fill(empty, -np.inf)
