"""The table of an experiment's ``results.json``."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

from tabulate import tabulate

from gtc_k2.files import AnyPath, write_json

RESULTS_FILE = "results.json"
_TITLES = {"seed": "seed model", "before": "before", "one_best": "1-best student", "gtc": "GTC student"}


def write_results(exp_dir: AnyPath, results: Mapping[str, object]) -> None:
    """Write ``results.json``, with each system's WER under its name, and more about each under ``details``."""
    write_json(Path(exp_dir, RESULTS_FILE), dict(results))


def result_rows(results: Mapping[str, object]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows of the table, which has a row for each system."""
    details = cast(Mapping[str, Mapping[str, object]], results.get("details", {}))
    columns = list(dict.fromkeys(column for system in details.values() for column in system))
    names = [name for name, value in results.items() if isinstance(value, (int, float))]
    titles = _TITLES if names and names[-1] in _TITLES else {}  # a recipe with other systems keeps its names
    rows = [
        [titles.get(name, name), _cell(results[name])]
        + [_cell(details.get(name, {}).get(column, "")) for column in columns]
        for name in names
    ]
    return ["model", "WER %", *("words" if column == "length" else column for column in columns)], rows


def results_table(results: Mapping[str, object]) -> str:
    """The results of `self_train`, or any in that form, as a Markdown table."""
    header, rows = result_rows(results)
    return tabulate(rows, header, tablefmt="github", disable_numparse=True)


def _cell(value: object) -> str:
    if isinstance(value, dict):
        return f"{value['low']:.1f} to {value['high']:.1f}"
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    return f"{value:.1f}" if isinstance(value, float) else str(value)
