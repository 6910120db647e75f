"""Gaps: frames of digital silence, which a pretrained model or a joiner is spared but which still count as time."""

import torch

# Every value in a gap's frame is this. It survives time stretch exactly, and is not the 0 of padding and of time masks.
GAP = 2.0**-100
_GAP_LOGIT = -30.0  # of each token, beside 0 for the blank; finite, so that any transcript still aligns


def outside_gaps(features: torch.Tensor) -> torch.Tensor:
    """For each frame of ``[..., frames, size]``, whether it is no gap."""
    return (features != GAP).any(-1)


def gap_logits(logits: torch.Tensor) -> torch.Tensor:
    """``[classes]``: a certain blank, with the type and device of ``logits``."""
    blank_logits = logits.new_full(logits.shape[-1:], _GAP_LOGIT)
    blank_logits[0] = 0.0
    return blank_logits


def with_gaps(
    frames: torch.Tensor, visible: torch.Tensor, hop: int, filler: torch.Tensor | float = GAP
) -> torch.Tensor:
    """Put frames back at their times, with ``filler`` between them.

    Args:
        frames: ``[frames, size]``, computed from the visible inputs alone.
        visible: ``[inputs]``, whether the model saw each input.
        hop: The number of inputs for each frame.
        filler: A number, or ``[size]``.
    """
    if visible.all():
        return frames
    delays = ((~visible).cumsum(0) + hop // 2) // hop  # in frames, at each input
    visible_delays = delays[visible]
    frames = frames if len(visible_delays) else frames[:0]  # they came from padding alone
    indexes = torch.arange(len(frames), device=frames.device)
    positions = indexes + visible_delays[(indexes * hop).clamp(max=len(visible_delays) - 1)]
    spread = frames.new_zeros(max(1, len(frames) + int(delays[-1])), frames.shape[1]) + filler
    return spread.index_copy(0, positions, frames)
