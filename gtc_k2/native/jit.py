"""The decorators that compile kernels with Numba."""

import hashlib
import logging
import multiprocessing
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from gtc_k2.native.compiler import HELPER_COMPILER, KERNEL_COMPILER

logger = logging.getLogger(__name__)

if numba.config.DISABLE_JIT:
    raise ImportError("gtc-k2's kernels use vector instructions that Python cannot run; unset NUMBA_DISABLE_JIT")

Function = TypeVar("Function", bound=Callable[..., Any])

# Widens an index inside a kernel, so that helpers compile once and loops need no sign extension.
wide: Callable[[Any], Any] = np.int64

_HELPER_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "pipeline_class": HELPER_COMPILER}
_IMPORT = re.compile(rb"^from (gtc_k2[\w.]*) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # Numba's cache notices changes to the defining file alone, so a kernel would keep running the old
    # code of helpers in other files. The cache's file names follow __qualname__.
    function.__qualname__ += "_" + _source_digest(function.__module__)
    compiled = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, pipeline_class=KERNEL_COMPILER
    )
    with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
        compiled.enable_caching()
    return compiled


def helper(function: Function) -> Function:
    """Compile a function that only other compiled functions call."""
    # Unlike njit, this does not compile again for each literal argument.
    return register_jitable(**_HELPER_OPTIONS)(function)


def inlined(function: Function) -> Function:
    """A helper for inner loops, which cannot allocate and so needs no atomic reference counts."""
    return register_jitable(forceinline=True, _nrt=False, **_HELPER_OPTIONS)(function)


class _CompilationNotice(event.Listener):
    """Says once why the program pauses. Numba sends this event only for a kernel that is not in its cache."""

    def __init__(self) -> None:
        self._has_said = False

    def on_start(self, compilation: event.Event) -> None:
        """Log the line at the first kernel of this package. A loader's workers leave that to their parent."""
        dispatcher = compilation.data["dispatcher"]
        is_ours = str(dispatcher.__module__).startswith("gtc_k2.")
        if self._has_said or not is_ours or multiprocessing.current_process().daemon:
            return
        self._has_said = True
        if dispatcher.stats.cache_path is None:
            afterwards = "set NUMBA_CACHE_DIR to a writable folder, or every run will do so"
        else:
            afterwards = "later runs load them from a cache"
        logger.warning("gtc-k2 is compiling kernels for this processor, which can take a minute; %s", afterwards)

    def on_end(self, compilation: event.Event) -> None:
        """Nothing; a listener must have this."""


event.register("numba:compile", _CompilationNotice())


@cache
def _source_digest(module: str) -> str:
    """Digest a module's source and that of every module of this package it imports from."""
    source = Path(__file__).parents[2].joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    imported = "".join(_source_digest(name.decode()) for name in _IMPORT.findall(source))
    return hashlib.sha256(source + imported.encode()).hexdigest()[:12]
