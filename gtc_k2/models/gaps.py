"""Gaps: frames of digital silence, which a pretrained network never sees and which keep their place in time."""

import torch

# Every value of a gap's frame. It survives time stretch exactly, and is not the 0 of padding and of time masks.
GAP = 2.0**-100
_GAP_LOGIT = -30.0  # of each token, beside 0 for the blank; finite, so that any transcript still aligns


def outside_gaps(features: torch.Tensor) -> torch.Tensor:
    """For each frame of ``[..., frames, size]``, whether it is no gap."""
    return (features != GAP).any(-1)


def gap_logits(logits: torch.Tensor) -> torch.Tensor:
    """``[classes]``: a certain blank, with the type and device of ``logits``."""
    row = logits.new_full(logits.shape[-1:], _GAP_LOGIT)
    row[0] = 0.0
    return row


def with_gaps(frames: torch.Tensor, kept: torch.Tensor, hop: int, filler: torch.Tensor | float = GAP) -> torch.Tensor:
    """Put frames back at their times, with ``filler`` between them.

    Args:
        frames: ``[frames, size]``, computed from the kept inputs alone.
        kept: ``[inputs]``, whether each input was kept.
        hop: Inputs for each frame.
        filler: A number, or ``[size]``.
    """
    if kept.all():
        return frames
    delays = ((~kept).cumsum(0) + hop // 2) // hop  # in frames, at each input
    kept_delays = delays[kept]
    frames = frames if len(kept_delays) else frames[:0]  # they came from padding alone
    indexes = torch.arange(len(frames), device=frames.device)
    positions = indexes + kept_delays[(indexes * hop).clamp(max=len(kept_delays) - 1)]
    spread = frames.new_zeros(max(1, len(frames) + int(delays[-1])), frames.shape[1]) + filler
    return spread.index_copy(0, positions, frames)
