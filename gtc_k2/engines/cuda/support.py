"""Whether the CUDA engine can run, and what tells its builds apart. This does not need Triton."""

import os
import re
from functools import cache
from typing import NamedTuple

import torch

OLDEST_TRITON = 3, 4
OLDEST_CARD = 8, 0
# These add in float64 at half the rate of float32. Other cards do so at a 32nd or a 64th of it.
_FAST_FLOAT64_CARDS = (8, 0), (9, 0), (10, 0)


class Variant(NamedTuple):
    """All that decides which compiled code a call runs."""

    device: torch.device
    dtype: torch.dtype
    nodes: int  # a size of graph that the same sweep takes
    weighted: bool = True
    learns_arcs: bool = False
    from_logits: bool = False
    best_paths: bool = False


@cache
def has_fast_float64(device: torch.device) -> bool:
    """Whether an addition in float64 costs less on ``device`` than the several in float32 that can stand for it."""
    return device.type != "cuda" or torch.cuda.get_device_capability(device) in _FAST_FLOAT64_CARDS


@cache
def why_unavailable(device: torch.device) -> str | None:
    """Why the kernels cannot run on ``device``, or None if they can."""
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if device.type != "cuda" and not (interpreted and device.type == "cpu"):
        return f"it takes CUDA tensors, not {device.type} ones"
    if device.type == "cuda":
        if torch.version.hip or not torch.cuda.is_available():
            return "torch sees no NVIDIA GPU"
        capability = torch.cuda.get_device_capability(device)
        if capability < OLDEST_CARD:
            return f"the card has compute capability {_dotted(capability)}, and Triton needs {_dotted(OLDEST_CARD)}"
    try:
        import triton
    except (ImportError, OSError) as error:
        return f"Triton did not load ({error}); it comes with the CUDA builds of torch for Linux"
    if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < OLDEST_TRITON:
        return f"Triton {triton.__version__} is older than {_dotted(OLDEST_TRITON)}; a newer torch brings a newer one"
    if not interpreted:
        try:
            triton.runtime.driver.active.get_current_target()  # builds Triton's launcher, on first use
        except Exception as error:  # it raises several kinds
            return f"Triton could not start ({' '.join(str(error).split())}); it needs a C compiler and Python.h"
    return None


def _dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
