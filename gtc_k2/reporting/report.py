"""One self-contained HTML page about an experiment, finished or not."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from gtc_k2.config import Config
from gtc_k2.experiment.checkpoints import CHECKPOINT_FILE, TRAINING_FILE, DevScore, described, load_description
from gtc_k2.experiment.record import EXPERIMENT_FILE, PSEUDO_LABELS_FILE, read_settings
from gtc_k2.files import AnyPath, read_json
from gtc_k2.reporting.pages import MAX_SKIPPED, write_page
from gtc_k2.reporting.pictures import data_url
from gtc_k2.reporting.results import RESULTS_FILE, result_rows
from gtc_k2.skipping import Skipped

if TYPE_CHECKING:
    from lhotse.cut import Cut

REPORT_FILE = "report.html"
_CURVE_POINTS = 150
_MAX_CURVES = 14


@dataclass
class _Stage:
    """The training of one of the experiment's acoustic models."""

    name: str
    finished: bool
    losses: np.ndarray
    skipped: Skipped
    dev: list[DevScore]
    chosen: DevScore | None


def write_report(exp_dir: AnyPath, config: Config | None = None, cuts: "Iterable[Cut] | None" = None) -> Path:
    """Write an experiment's ``report.html``, and return its path.

    Args:
        exp_dir: The folder of a training or self-training run.
        config: As for `load_recognizer`.
        cuts: The cuts that were trained on, if the folder holds no pseudo-labels.
    """
    folder = Path(exp_dir)
    config = config or Config(device="cpu")
    if not (folder / EXPERIMENT_FILE).exists():
        raise ValueError(f"{folder} is not an experiment folder: it has no {EXPERIMENT_FILE}")
    settings = read_settings(folder)
    stages = list(_stages(folder))
    scored = [stage for stage in stages if stage.dev]
    # A folder of several runs shows the labels of its first.
    label_files = [*folder.glob(PSEUDO_LABELS_FILE), *sorted(folder.glob(f"*/{PSEUDO_LABELS_FILE}"))]
    run_folder = label_files[0].parent if label_files else folder
    labelled = label_files[0] if cuts is None and label_files else cuts
    results = read_json(folder / RESULTS_FILE) if (folder / RESULTS_FILE).exists() else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        content: dict[str, object] = {
            "name": folder.resolve().name,
            "results": result_rows(results),
            "curves": data_url(_loss_curves(stages[:_MAX_CURVES])) if stages else None,
            "stages": stages,
            "dev_curves": data_url(_dev_curves(scored[:_MAX_CURVES])) if scored else None,
            "scored": scored,
            "described": described,
            "max_skipped": MAX_SKIPPED,
            "settings": settings,
        }
        if labelled is not None:
            from gtc_k2.reporting.label_section import label_section  # which loads Lhotse, torch and the model

            content |= label_section(labelled, run_folder, settings, config)
    write_page(folder / REPORT_FILE, "report.html.jinja", content)
    return folder / REPORT_FILE


def _stages(folder: Path) -> Iterator[_Stage]:
    records = (path for depth in ("", "*/", "*/*/") for path in folder.glob(depth + EXPERIMENT_FILE))
    for run in sorted(path.parent for path in records):
        finished = (run / TRAINING_FILE).exists()
        if finished or (run / CHECKPOINT_FILE).exists():
            log = read_json(run / TRAINING_FILE) if finished else load_description(run / CHECKPOINT_FILE)["progress"]
            name = run.resolve().name if run == folder else run.relative_to(folder).as_posix()
            yield _Stage(
                name,
                finished,
                np.array(log["losses"], float),
                Skipped(log["skipped"]),
                log.get("dev", []),
                log.get("chosen"),
            )


def _loss_curves(stages: list[_Stage]) -> Figure:
    curves = {}
    for stage in stages:
        steps = np.flatnonzero(np.isfinite(stage.losses))
        spans = np.array_split(steps, max(1, min(_CURVE_POINTS, len(steps) // 10))) if len(steps) else []
        curves[stage.name] = [span.mean() + 1 for span in spans], [stage.losses[span].mean() for span in spans]
    figure = _curves(curves, "loss per utterance")
    figure.axes[0].set_yscale("symlog", linthresh=1)  # wildcards can make a loss negative
    figure.axes[0].yaxis.set_major_formatter("{x:g}")
    return figure


def _dev_curves(stages: list[_Stage]) -> Figure:
    curves = {
        stage.name: ([score["steps"][0] for score in stage.dev], [score["wer"] for score in stage.dev])
        for stage in stages
    }
    return _curves(curves, "dev WER, %")


def _curves(curves: Mapping[str, tuple[Sequence[float], Sequence[float]]], quantity: str) -> Figure:
    """A plot with a line for each model. ``curves`` has its steps and values under its name."""
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    axes = figure.subplots()
    lines = []
    for index, (steps, values) in enumerate(curves.values()):
        style = "--" if index >= 10 else "-"  # Matplotlib has ten colours
        lines += axes.plot(steps, values, style, marker="o" if len(steps) == 1 else "")
    axes.set(xlabel="step", ylabel=quantity)
    for text in figure.legend(lines, [f" {name}" for name in curves], loc="outside right upper").get_texts():
        text.set_parse_math(False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
