"""Bounds and choices for the fields of configuration dataclasses."""

import math
from collections.abc import Iterable
from dataclasses import field, fields, is_dataclass
from typing import Any, TypeVar

T = TypeVar("T")


def bounded(default: T, low: float, high: float = math.inf) -> T:
    """A dataclass field for a number from ``low`` to ``high``."""
    return field(default=default, metadata={"bounds": (low, high)})


def one_of(*choices: str) -> str:
    """A field that is one of ``choices``, by default the first."""
    return field(default=choices[0], metadata={"choices": choices})


def values_set(config: object, names: Iterable[str]) -> dict[str, Any]:
    """The values of those of the named fields that are not null."""
    return {name: getattr(config, name) for name in names if getattr(config, name) is not None}


def check_fields(config: Any, prefix: str = "") -> None:
    """Check a settings dataclass and its sections against their bounds, and put choices in lower case."""
    for entry in fields(config):
        name = prefix + entry.name
        value = getattr(config, entry.name)
        if is_dataclass(value):
            check_fields(value, name + ".")
        elif "choices" in entry.metadata:
            if str(value).lower() not in entry.metadata["choices"]:
                raise ValueError(f"{name} must be one of {', '.join(entry.metadata['choices'])}, not {value!r}")
            setattr(config, entry.name, value.lower())
        elif "bounds" in entry.metadata and value is not None:
            low, high = entry.metadata["bounds"]
            if not (low <= value <= high and math.isfinite(value)):
                allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise ValueError(f"{name} must be {allowed}, not {value}")
