"""Whether the CUDA engine can run. Nothing else in this folder can be imported without Triton."""

import os
import re
from functools import cache

import torch

OLDEST_TRITON = 3, 4
OLDEST_CARD = 8, 0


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
