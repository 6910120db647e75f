"""Checks on what the engines and the searches are given, made before any native code runs."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

MAX_FRAMES = 2**29

Lengths = torch.Tensor | np.ndarray | Sequence[int] | int  # one for each item; a bare number is for a batch of one


def whole_numbers(lengths: Lengths, name: str, count: int, most: int) -> np.ndarray:
    """Lengths from 0 to ``most``, given as a tensor, an array or a sequence, as a new array."""
    values: Any = lengths
    if isinstance(values, (torch.Tensor, np.ndarray)):
        values = (values if values.ndim == 1 else values.reshape(-1)).tolist()
    try:
        numbers = [*map(operator.index, [values] if isinstance(values, (int, np.integer)) else values)]
    except TypeError:
        raise ValueError(f"{name} must be integers, not {values!r:.60}") from None
    if len(numbers) != count:
        raise ValueError(f"{name} has {len(numbers)} entries for a batch of {count}")
    if count and min(numbers) < 0:
        raise ValueError(f"item {numbers.index(min(numbers))} has the negative length {min(numbers)} in {name}")
    if count and max(numbers) > most:
        raise ValueError(
            f"item {numbers.index(max(numbers))} has length {max(numbers)} in {name}, but there is room for {most}"
        )
    return np.array(numbers, np.int64)


def frame_counts(scores: torch.Tensor, input_lengths: Lengths | None, time_major: bool = False) -> np.ndarray:
    """Check ``[batch, frames, classes]`` scores, or time-major ones, and return each item's frames."""
    if not isinstance(scores, torch.Tensor) or not scores.is_floating_point():
        raise ValueError(f"the scores must be a floating-point tensor, not {getattr(scores, 'dtype', type(scores))}")
    shape = scores.shape
    if len(shape) != 3 or shape[2] == 0:
        axes = "frames, batch" if time_major else "batch, frames"
        raise ValueError(f"the scores must be [{axes}, classes], not {list(shape)}")
    batch, frames = (shape[1], shape[0]) if time_major else (shape[0], shape[1])
    if frames > MAX_FRAMES:
        raise ValueError(f"{frames:,} frames are more than the limit of {MAX_FRAMES:,}")
    if input_lengths is None:
        return np.full(batch, frames, np.int64)
    return whole_numbers(input_lengths, "input_lengths", batch, frames)


def check_blank(blank: int | None, classes: int) -> None:
    """Refuse a blank that is not one of the classes."""
    if blank is not None and not 0 <= blank < classes:
        raise ValueError(f"blank is {blank}, but the classes go from 0 to {classes - 1}")


def without_padding(scores: torch.Tensor, lengths: np.ndarray) -> torch.Tensor:
    """Zero the padding, which may hold NaN, before operations that would read it."""
    padding = np.arange(scores.shape[1]) >= lengths[:, None]
    return scores.masked_fill(to_device_of(scores, padding)[:, :, None], 0.0) if padding.any() else scores


def to_device_of(scores: torch.Tensor, array: np.ndarray) -> torch.Tensor:
    """``array`` on the scores' device, without waiting for the work that is queued on a GPU."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(scores.device, non_blocking=True) if scores.is_cuda else tensor.to(scores.device)
