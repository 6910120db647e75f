"""Graph-based Temporal Classification: CTC whose target is a weighted graph."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Any

# Names load on first use, so that the command line starts without torch. __init__.pyi lists them. The lazy_loader
# package does the same, but the loss and benchmarks/gpu.py must run where only torch, Numba and NumPy are installed.
_STUB = Path(__file__).with_suffix(".pyi").read_text("utf-8")
_MODULES = {name: module for module, name in re.findall(r"from (\S+) import (\w+)", _STUB)}
__all__ = sorted(_MODULES)
_IMPORTING_PROCESS = os.getpid()  # any other process that sees this is a forked child


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULES[name] == ".":
        return import_module(f".{name}", __name__)
    return globals().setdefault(name, getattr(import_module(_MODULES[name], __name__), name))


def __dir__() -> list[str]:
    return __all__
