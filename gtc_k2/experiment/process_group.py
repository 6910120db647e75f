"""The process group of a run, and each rank's device."""

import atexit
import gc
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from importlib import import_module
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")

_TIMEOUT = timedelta(days=7)  # a process may wait for another's share of a whole stage


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that ``torchrun`` started, or this one alone. Every rank must make the same calls on it."""

    rank: int = 0
    world_size: int = 1
    group: "dist.ProcessGroup | None" = None  # on gloo, for small values on the CPU

    def on_rank_zero(self, work: Callable[[], T]) -> T:
        """Run ``work`` on rank 0. All ranks wait for it, and get its result or its error."""
        if self.world_size == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work()
            except (ValueError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, 0, self.group)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def all_gather(self, value: T) -> list[T]:
        """Every rank's ``value``, in the order of the ranks."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def all_reduce(self, numbers: list[float]) -> list[float]:
        """The sums of ``numbers`` over all ranks."""
        if self.world_size == 1:
            return numbers
        totals = torch.tensor(numbers, dtype=torch.float64)
        dist.all_reduce(totals, group=self.group)
        return totals.tolist()


@cache
def process_group() -> ProcessGroup:
    """This run's process group. The first call initializes it, unless the program has done so."""
    if not (dist.is_available() and dist.is_initialized()):
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return ProcessGroup()
        # If the optimizer imported this later, its default arguments would hold on to the group for good.
        import_module("torch.distributed.nn")
        dist.init_process_group("gloo", timeout=_TIMEOUT)
        atexit.register(_destroy_group)
    group = None if dist.get_backend() == "gloo" else dist.new_group(backend="gloo", timeout=_TIMEOUT)
    return ProcessGroup(dist.get_rank(), dist.get_world_size(), group)


def _destroy_group() -> None:
    """Gloo's threads abort the process if they outlive Python, and they only end once nothing holds their group."""
    gc.collect()
    dist.destroy_process_group()


@cache
def gradient_group(device_type: str) -> "dist.ProcessGroup | None":
    """The group for tensors of the model: NCCL on a GPU, and gloo on the CPU."""
    return dist.new_group(backend="nccl") if device_type == "cuda" else process_group().group


def choose_device(name: str) -> torch.device:
    """The device that the setting ``device`` names. ``auto`` and ``cuda`` give each rank a different GPU."""
    if name == "cuda" or (name == "auto" and torch.cuda.is_available()):
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        device = torch.empty(0, device="cpu" if name == "auto" else name).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"device={name} cannot be used: {str(error).splitlines()[0]}") from None
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device
