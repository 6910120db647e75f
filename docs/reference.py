"""Writes api.md from the signatures and docstrings of the public names."""

import inspect
import re
from pathlib import Path
from typing import Any

import gtc_k2 as gtc

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Losses": ("loss",),
    "Graphs": ("graphs",),
    "Search, alignment and language models": ("decoding", "lm"),
    "Error rates": ("scoring",),
    "TensorFlow's calls, in `gtc_k2.tf_ctc`": ("tf_ctc",),
    "Data and tokens": ("data", "tokenizers", "skipping"),
    "Training and recognition": ("config", "training", "self_training", "inference"),
    "Recipes and reports": ("cli", "experiment", "reporting", "plotting"),
}


def reference() -> str:
    named = {name: getattr(gtc, name) for name in gtc.__all__ if callable(getattr(gtc, name))}
    named |= {
        f"tf_ctc.{name}": own
        for name, own in vars(gtc.tf_ctc).items()
        if name.startswith("ctc_") and own.__module__ == "gtc_k2.tf_ctc"
    }
    parts = [
        "# API reference",
        "Each name is in `gtc_k2`. `python docs/reference.py` writes this page from the source.",
    ]
    for title, layers in SECTIONS.items():
        parts.append(f"## {title}")
        for name in sorted(named, key=str.lower):
            if named[name].__module__.split(".")[1] in layers:
                parts += entry(name, named[name])
    return "\n\n".join(parts) + "\n"


def entry(name: str, value: Any) -> list[str]:
    parts = [f"### `{name}`", f"`{name}{signature(value)}`", *prose(value)]
    members = []
    for member, own in vars(value).items() if inspect.isclass(value) else []:
        found = getattr(own, "fget", None) or getattr(own, "func", None) or getattr(value, member)
        if not member.startswith("_") and member != "forward" and inspect.isroutine(found):
            call = signature(found) if callable(getattr(value, member)) else ""
            members.append(f"- `.{member}{call}` {' '.join(' '.join(prose(found)).split())}".rstrip())
    return parts + ["\n".join(members)] * bool(members)


def signature(value: Any) -> str:
    found = inspect.signature(value)
    parameters = [own.replace(annotation=own.empty) for own in found.parameters.values() if own.name != "self"]
    return str(found.replace(parameters=parameters, return_annotation=found.empty))


def prose(value: Any) -> list[str]:
    text = inspect.cleandoc(value.__doc__ or "").replace("``", "`")
    if text.startswith(f"{value.__name__}("):  # what Python writes for a class without a docstring
        return []
    text = re.sub(r"(?m)^    (\*?\w+): ", r"- `\1`: ", re.sub(r"(?m)^Args:\n", "", text))
    return [re.sub(r"(?m)^ {8}", "  ", text).replace("Returns:\n    ", "Returns: ")] if text else []


if __name__ == "__main__":
    PAGE.write_text(reference())
