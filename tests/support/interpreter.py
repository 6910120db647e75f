"""Triton's interpreter, made quicker and made to notice what only a GPU would punish.

The interpreter runs programs one after another and each operation on all lanes at once, so no race ever shows
in its results. Here every access to memory is logged, and each launch is held to rules that leave none:

- Every address lies in one of the launch's tensors.
- An address that is stored to is touched by one program only, and only once between two barriers.
- An address that is added to atomically is never loaded.
"""

import warnings
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter

LOAD, STORE, ATOMIC = range(3)


class Hazard(AssertionError):
    """An access to memory that could go wrong on a GPU."""


class Launch:
    """The log of one kernel launch's accesses to memory."""

    def __init__(self, name, tensors):
        self.name = name
        self.barriers = 0
        self.log = []
        self.extents = {_extent(tensor) for tensor in tensors if tensor.numel()}

    def note(self, kind, pointers, mask):
        addresses = pointers.data[mask.data.astype(bool)]
        if addresses.size:
            low, high = int(addresses.min()), int(addresses.max())
            if not any(first <= low and high < end for first, end in self.extents):
                raise Hazard(f"{self.name} reaches outside its tensors")
            x, y, _ = interpreter.interpreter_builder.grid_idx
            self.log.append((addresses, (kind, 2 * x + y, self.barriers)))

    def check(self):
        if not self.log:
            return
        addresses, notes = zip(*self.log, strict=True)
        owners = np.repeat(np.arange(len(notes)), [*map(len, addresses)])
        addresses = np.concatenate(addresses)
        order = addresses.argsort(kind="stable")
        addresses = addresses[order]
        kinds, programs, barriers = np.array(notes)[owners[order]].T
        first = np.flatnonzero(np.append(True, addresses[1:] != addresses[:-1]))
        seen = np.bitwise_or.reduceat(1 << kinds, first)
        if (seen > 1 << ATOMIC).any():
            raise Hazard(f"{self.name} mixes atomics with plain accesses")
        shared = np.minimum.reduceat(programs, first) != np.maximum.reduceat(programs, first)
        if (shared & (seen & 1 << STORE > 0)).any():
            raise Hazard(f"{self.name} has a race between programs")
        together = (addresses[1:] == addresses[:-1]) & (barriers[1:] == barriers[:-1])
        if (together & ((kinds[1:] == STORE) | (kinds[:-1] == STORE))).any():
            raise Hazard(f"{self.name} has a race between threads")


def _extent(tensor):
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


_Builder = interpreter.InterpreterBuilder
_run = interpreter.GridExecutor.__call__
_patch_lang = interpreter._patch_lang
_patched = set()
_numpy_type = interpreter._get_np_dtype
_describe_block = tl.block_type.__init__
_launches = []
_blocks = {}


@cache
def _numpy_type_of(name):
    return np.dtype(np.uint64) if name.startswith("pointer") else _numpy_type(tl.dtype(name))


def _describe_once(block, element, shape):
    """Describing the type of an operation's result takes longer than the operation."""
    key = element.name, tuple(map(int, shape))
    if key not in _blocks:
        _describe_block(block, element, shape)
        _blocks[key] = vars(block)
    vars(block).update(_blocks[key])


def _patch_once(function):
    """The interpreter would swap Triton's builtins for its own again at every call of a function."""
    if function.__module__ not in _patched:
        _patched.add(function.__module__)
        _patch_lang(function)
    return SimpleNamespace(restore=lambda: None)


def _launch(executor, *arguments, **options):
    tensors = [value for value in (*arguments, *options.values()) if isinstance(value, torch.Tensor)]
    _launches.append(Launch(executor.fn.__name__, tensors))
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN")
        try:
            _run(executor, *arguments, **options)
            _launches[-1].check()
        finally:
            _launches.pop()


def _noting(method, kind, pointers_at, mask_at):
    def access(builder, *arguments):
        _launches[-1].note(kind, arguments[pointers_at], arguments[mask_at])
        return method(builder, *arguments)

    return access


def _barrier(_):
    _launches[-1].barriers += 1


@contextmanager
def watched(logs=True):
    """Check each launch in the block, unless ``logs`` is off: for thousands of frames they would take gigabytes."""
    builder = interpreter.interpreter_builder
    accesses = {
        "create_masked_load": _noting(_Builder.create_masked_load, LOAD, 0, 1),
        "create_masked_store": _noting(_Builder.create_masked_store, STORE, 0, 2),
        "create_atomic_rmw": _noting(_Builder.create_atomic_rmw, ATOMIC, 1, 3),
    }
    with (
        patch.multiple(_Builder, create_barrier=_barrier, **(accesses if logs else {})),
        patch.object(interpreter.GridExecutor, "__call__", _launch),
        patch.multiple(
            interpreter, _patch_lang=_patch_once, _get_np_dtype=lambda kind: _numpy_type_of(kind.scalar.name)
        ),
        patch.object(tl.block_type, "__init__", _describe_once),
        # These checks are computed and then dropped, unless Triton is in debug mode.
        patch.object(builder, "options", replace(builder.options, sanitize_overflow=False)),
    ):
        yield
