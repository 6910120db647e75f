"""Ranges: the few states of each frame for which the full joiner is evaluated."""

import numpy as np
import torch

from gtc_k2.engines.inputs import to_device_of
from gtc_k2.loss.transducer.graphs import TransducerGraphs, one_symbol_per_arc
from gtc_k2.loss.transducer.scores import Gathering
from gtc_k2.loss.transducer.selection import Occupancy, select_states
from gtc_k2.loss.transducer.topology import tokens_per_frame
from gtc_k2.native.threads import share_tasks

_FRAMES_PER_THREAD = 500


def prune_joiner_inputs(am: torch.Tensor, lm: torch.Tensor, ranges: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The joiner's two inputs for the states in ``ranges``, as ``[batch, frames, prune_range, dim]`` each.

    It stands for ``k2.do_rnnt_pruning``.

    Args:
        am: ``[batch, frames, dim]``, from the encoder.
        lm: ``[batch, states, dim]``, from the predictor.
        ranges: ``[batch, frames, prune_range]``, from `simple_transducer_loss`.
    """
    if am.ndim != 3 or lm.ndim != 3 or len(am) != len(lm):
        raise ValueError(f"am and lm must be [batch, frames or states, dim], not {list(am.shape)} and {list(lm.shape)}")
    batch, states, _ = lm.shape
    rows = checked_ranges(ranges, batch, am.shape[1], states) + states * np.arange(batch)[:, None, None]
    lm_pruned = lm.flatten(0, 1).index_select(0, to_device_of(lm, rows.ravel())).view(*rows.shape, lm.shape[2])
    return am[:, :, None].expand(-1, -1, ranges.shape[2], -1), lm_pruned


def checked_ranges(ranges: torch.Tensor, batch: int, frames: int, states: int) -> np.ndarray:
    """A copy of ``ranges`` in int64, if each frame has ascending states."""
    shape = list(getattr(ranges, "shape", []))
    if not torch.is_tensor(ranges) or ranges.is_floating_point() or shape[:-1] != [batch, frames] or not shape[2]:
        raise ValueError(f"ranges must be an integer tensor of [{batch}, {frames}, prune_range], not {shape}")
    copy = np.array(ranges.numpy(force=True), np.int64, order="C")
    flat = copy.ravel()  # NumPy is slow along a short axis
    is_invalid = (flat < 0) | (flat >= states)
    is_descending = flat[1:] <= flat[:-1]
    is_descending[shape[2] - 1 :: shape[2]] = False
    is_invalid[1:] |= is_descending
    if is_invalid.any():
        item, frame, _ = np.unravel_index(is_invalid.argmax(), shape)
        raise ValueError(
            f"item {item} has the range {copy[item, frame].tolist()} at frame {frame}; "
            f"states must ascend, and go from 0 to {states - 1}"
        )
    return copy


def best_ranges(
    posteriors: torch.Tensor, graphs: TransducerGraphs, gathering: Gathering, topology: str, shape: tuple[int, int, int]
) -> torch.Tensor:
    """Ranges of this shape, from the ``[batch, steps, columns]`` posteriors. They are chosen on the host."""
    batch, frames, prune_range = shape
    ranges = np.empty(shape, np.int64)
    ranges[:] = np.arange(prune_range)
    if prune_range < graphs.contexts.shape[1]:
        columns = gathering.columns
        values = np.ascontiguousarray(posteriors.numpy(force=True), np.float32)
        occupancy = Occupancy(values, columns.splits, columns.skews, gathering.lengths)
        share_tasks(
            select_states,
            min(batch, batch * frames // _FRAMES_PER_THREAD),
            tuple(occupancy),
            one_symbol_per_arc(graphs, topology)[:3],
            graphs.state_counts.numpy(),
            tokens_per_frame(topology, prune_range),
            topology == "rnnt",
            ranges,
        )
    return to_device_of(posteriors, ranges)
