"""Supervision segments, as ``k2.DenseFsaVec`` takes them: stretches of a batch's scores that each have a graph."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from gtc_k2.engines.inputs import Lengths, frame_counts, to_device_of

SupervisionSegments = torch.Tensor | np.ndarray | Sequence[Sequence[int]]


class Segments(NamedTuple):
    """Scores with one row for each segment, in which the segment starts at frame 0."""

    scores: torch.Tensor
    lengths: np.ndarray  # by row
    rows: np.ndarray | None  # by segment, if they are in another order

    def in_order(self, by_row: torch.Tensor) -> torch.Tensor:
        """Results in the order of the segments. A reduced one stays as it is."""
        return by_row if self.rows is None or by_row.ndim == 0 else by_row[to_device_of(by_row, self.rows)]


def cut_segments(
    scores: torch.Tensor, input_lengths: Lengths | None, segments: SupervisionSegments | None, allow_truncate: int
) -> Segments:
    """Check the arguments of a loss, and cut its scores. Segments that only reorder the batch copy nothing."""
    lengths = frame_counts(scores, input_lengths)
    if segments is None:
        if allow_truncate:
            raise ValueError("allow_truncate applies to supervision_segments, and none were given")
        return Segments(scores, lengths, None)
    if input_lengths is not None:
        raise ValueError("give input_lengths or supervision_segments, not both")
    batch, frames, classes = scores.shape
    items, starts, durations = _checked(segments, batch, frames, allow_truncate)
    if not starts.any() and np.array_equal(np.sort(items), np.arange(batch)):
        lengths[items] = durations
        return Segments(scores, lengths, items)
    longest = int(durations.max(initial=0))
    positions = items[:, None] * frames + np.minimum(starts[:, None] + np.arange(longest), frames - 1)
    cut = scores.reshape(batch * frames, classes).index_select(0, to_device_of(scores, positions.ravel()))
    return Segments(cut.view(len(items), longest, classes), durations, None)


def _checked(
    segments: SupervisionSegments, batch: int, frames: int, allow_truncate: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each segment's item, its start, and its duration after truncation."""
    if operator.index(allow_truncate) < 0:
        raise ValueError(f"allow_truncate must be 0 or more, not {allow_truncate}")
    table = segments.numpy(force=True) if isinstance(segments, torch.Tensor) else np.asarray(segments)
    if table.shape[1:] != (3,) or table.dtype.kind not in "iu":
        raise ValueError(
            "supervision_segments must be [segments, 3] integers (sequence index, start frame, duration), "
            f"not {list(table.shape)} of {table.dtype}"
        )
    for segment, (item, start, duration) in enumerate(table.tolist()):
        if not 0 <= item < batch:
            raise ValueError(f"segment {segment} is in sequence {item}, but the batch has {batch}")
        if not 0 <= start <= frames or duration < 0:
            raise ValueError(f"segment {segment} has start {start} and duration {duration}, for {frames} frames")
        if start + duration > frames + allow_truncate:
            raise ValueError(
                f"segment {segment} ends at frame {start + duration}, but the scores have {frames} and allow_truncate "
                f"is {allow_truncate}; are its times divided by the model's subsampling?"
            )
    items, starts, durations = np.ascontiguousarray(table.T, np.int64)
    return items, starts, np.minimum(durations, frames - starts)
