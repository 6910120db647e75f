"""Writes api.md from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path

import gtc_k2 as gtc

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Losses": ("loss", "engines"),
    "Graphs": ("graphs",),
    "Search, alignment and language models": ("decoding", "lm"),
    "Error rates": ("scoring",),
    "TensorFlow's calls, in `gtc_k2.tf_ctc`": ("tf_ctc",),
    "Data and tokens": ("data", "tokenizers", "skipping"),
    "Training and recognition": ("config", "training", "self_training", "inference", "segmentation", "auditing"),
    "icefall and Hugging Face": ("icefall", "integrations"),
    "Recipes and reports": ("cli", "experiment", "reporting", "plotting"),
}


def reference() -> str:
    """The whole page, with each public name in the section of its package."""
    public = {name: getattr(gtc, name) for name in gtc.__all__ if callable(getattr(gtc, name))}
    public |= {
        f"tf_ctc.{name}": function
        for name, function in vars(gtc.tf_ctc).items()
        if name.startswith("ctc_") and function.__module__ == "gtc_k2.tf_ctc"
    }
    parts = [
        "# API reference",
        "Each name is in `gtc_k2`. `python docs/reference.py` writes this page from the source.",
    ]
    for title, packages in SECTIONS.items():
        parts.append(f"## {title}")
        for name in sorted(public, key=str.lower):
            if public[name].__module__.split(".")[1] in packages:
                parts += entry(name, public[name])
    return "\n\n".join(parts) + "\n"


def entry(name: str, value: Callable[..., object]) -> list[str]:
    """The paragraphs about a function, or about a class and its public members."""
    parts = [f"### `{name}`", f"`{name}{signature(value)}`", *prose(value)]
    members = []
    for member, attribute in vars(value).items() if inspect.isclass(value) else []:
        # A property and a cached property hold their functions as `fget` and `func`.
        function = getattr(attribute, "fget", None) or getattr(attribute, "func", None) or getattr(value, member)
        if not member.startswith("_") and member != "forward" and inspect.isroutine(function):
            call = signature(function) if callable(getattr(value, member)) else ""
            members.append(f"- `.{member}{call}` {as_item(''.join(prose(function)))}".rstrip())
    return [*parts, "\n".join(members)] if members else parts


def as_item(text: str) -> str:
    """A method's prose on one line, with its arguments as a nested list."""
    return "\n  - ".join(" ".join(part.split()) for part in text.split("\n- "))


def signature(function: Callable[..., object]) -> str:
    """The parameters with their defaults, and without types."""
    typed = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty) for name, parameter in typed.parameters.items() if name != "self"
    ]
    return str(typed.replace(parameters=parameters, return_annotation=typed.empty))


def prose(value: Callable[..., object]) -> list[str]:
    """The docstring as Markdown, in a list that is empty if there is none."""
    text = inspect.cleandoc(value.__doc__ or "").replace("``", "`")
    if text.startswith(f"{value.__name__}("):  # what Python writes for a class without a docstring
        return []
    text = re.sub(r"(?m)^    (\*?\w+): ", r"- `\1`: ", re.sub(r"(?m)^Args:\n", "", text))
    return [re.sub(r"(?m)^ {8}", "  ", text).replace("Returns:\n    ", "Returns: ")] if text else []


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
