"""Torch's OpenMP runtime, and how to keep out of it in a forked child.

A child inherits its parent's record of the thread pool but none of the threads. GNU OpenMP then waits for them
forever in the child's first parallel region, whether that is ours or torch's.
"""

import ctypes
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

import torch

import gtc_k2

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_PF_FORKNOEXEC = 0x40  # Linux's flag on a process that was forked and has not called exec since


def _linux_process_flags() -> int:
    """The ninth field of ``/proc/self/stat``, or 0 on a system without it."""
    stat = Path("/proc/self/stat")
    return int(stat.read_bytes().rpartition(b")")[2].split()[6]) if stat.exists() else 0


_RUNTIME = ctypes.CDLL(torch._C.__file__)
_PARALLEL = ctypes.cast(getattr(_RUNTIME, "GOMP_parallel", 0), ctypes.c_void_p).value or 0
_ACTIVE_LEVELS = _RUNTIME.omp_get_max_active_levels() if _PARALLEL else 0
_LOADED_AFTER_FORK = bool(_linux_process_flags() & _PF_FORKNOEXEC)


def _is_forked() -> bool:
    return _LOADED_AFTER_FORK or os.getpid() != gtc_k2._IMPORTING_PROCESS


def parallel_address() -> int:
    """The address of ``GOMP_parallel``, or 0 in a forked child and where torch has no OpenMP."""
    return 0 if _is_forked() else _PARALLEL


def fork_safe(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A decorator under which, in a forked child, torch's own operations run on the calling thread alone."""

    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        if not (_PARALLEL and _is_forked() and _RUNTIME.omp_get_max_active_levels()):
            return function(*arguments, **options)
        # torch.set_num_threads would also rebuild torch's other pools, and would not leave our kernels their threads.
        _RUNTIME.omp_set_max_active_levels(0)
        try:
            return function(*arguments, **options)
        finally:
            _RUNTIME.omp_set_max_active_levels(_ACTIVE_LEVELS)

    return call
