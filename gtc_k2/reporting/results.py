"""The table of an experiment's ``results.json``."""

from pathlib import Path
from typing import Any

from tabulate import tabulate

from gtc_k2.files import AnyPath, write_json

RESULTS_FILE = "results.json"
_TITLES = {"seed": "seed model", "before": "before", "one_best": "1-best student", "gtc": "GTC student"}


def write_results(exp_dir: AnyPath, results: dict[str, Any]) -> None:
    """Write ``results.json``, with each system's WER under its name, and more about each under ``details``."""
    write_json(Path(exp_dir, RESULTS_FILE), results)


def result_rows(results: dict[str, Any]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. A system's WER is under its name, and more about it under ``details``."""
    details = results.get("details", {})
    columns = list(dict.fromkeys(column for own in details.values() for column in own))
    names = [name for name, value in results.items() if isinstance(value, (int, float))]
    rows = [
        [_TITLES.get(name, name) if names[-1] in _TITLES else name, _shown(results[name])]
        + [_shown(details.get(name, {}).get(column, "")) for column in columns]
        for name in names
    ]
    return ["model", "WER %", *("words" if column == "length" else column for column in columns)], rows


def results_table(results: dict[str, Any]) -> str:
    """The results of `self_train`, or any in that form, as a Markdown table."""
    header, rows = result_rows(results)
    return tabulate(rows, header, tablefmt="github", disable_numparse=True)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return f"{value['low']:.1f} to {value['high']:.1f}"
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return f"{value:.1f}" if isinstance(value, float) else str(value)
