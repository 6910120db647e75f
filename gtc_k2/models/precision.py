"""Inference in bfloat16, on the processors and for the models where that is faster."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

_MIN_WEIGHTS = 10_000_000  # in a smaller model, the casts take much of the time that the products save


def inference_dtype(model: nn.Module, setting: str) -> torch.dtype:
    """The type of the matrix products, for the setting ``inference_precision``."""
    if setting != "auto":
        return getattr(torch, setting)
    weights = list(model.parameters())
    is_large = sum(weight.numel() for weight in weights) >= _MIN_WEIGHTS
    return torch.bfloat16 if is_large and weights[0].is_cpu and _has_bfloat16_products() else torch.float32


@contextmanager
def computing_in(dtype: torch.dtype, device: torch.device, exact: Iterable[nn.Module] = ()) -> Iterator[None]:
    """Autocast to ``dtype``, except in the ``exact`` modules.

    An output layer belongs there: bfloat16 would round a logit of 20 to a multiple of 1/8.
    """

    def in_float32(module: nn.Module, inputs: tuple[torch.Tensor, ...], _output: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device.type, enabled=False):
            return module.forward(inputs[0].float())

    with ExitStack() as stack:
        if dtype != torch.float32:
            stack.enter_context(torch.autocast(device.type, dtype))
            for module in exact:
                stack.enter_context(module.register_forward_hook(in_float32))
        yield


def _has_bfloat16_products() -> bool:
    """Whether the processor has instructions for them. Others emulate them, more slowly than float32."""
    checks = (getattr(torch.cpu, name, bool) for name in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"))
    return any(check() for check in checks)
