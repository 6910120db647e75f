"""One self-contained HTML page about an experiment, finished or not."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from lhotse.cut import Cut
from matplotlib.figure import Figure

from gtc_k2.config import Config
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.io import name_of, stream_utterances, supervision_of
from gtc_k2.data.manifests.stored_labels import alternatives_of
from gtc_k2.experiment.checkpoints import CHECKPOINT_FILE, TRAINING_FILE, DevScore, described, load_description
from gtc_k2.experiment.folder import EXPERIMENT_FILE, PSEUDO_LABELS_FILE, read_settings
from gtc_k2.files import AnyPath, read_json
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.inference.loading import load_recognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.plotting import plot_network, plot_posteriors
from gtc_k2.reporting.label_statistics import LabelStatistics
from gtc_k2.reporting.pages import MAX_SKIPPED, write_page
from gtc_k2.reporting.results import RESULTS_FILE, result_rows
from gtc_k2.skipping import Skipped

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


def write_report(exp_dir: AnyPath, config: Config | None = None, cuts: Iterable[Cut] | None = None) -> Path:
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
    labels = LabelConfig(**{key: settings[f"labels.{key}"] for key in ("kind", "scale", "prune", "weighted")})
    # A folder of several runs shows the labels of its first.
    label_files = [*folder.glob(PSEUDO_LABELS_FILE), *sorted(folder.glob(f"*/{PSEUDO_LABELS_FILE}"))]
    run_folder = label_files[0].parent if label_files else folder
    if cuts is None and label_files:
        cuts = stream_utterances(label_files[0], config.features.allow_commands)
    statistics = LabelStatistics.of(cuts or [], labels)
    results = read_json(folder / RESULTS_FILE) if (folder / RESULTS_FILE).exists() else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
        content = {
            "name": folder.resolve().name,
            "results": result_rows(results),
            "curves": _data_url(_loss_curves(stages[:_MAX_CURVES])) if stages else None,
            "stages": stages,
            "dev_curves": _data_url(_dev_curves(scored[:_MAX_CURVES])) if scored else None,
            "scored": scored,
            "described": described,
            "max_skipped": MAX_SKIPPED,
            "statistics": statistics.rows(),
            "confidences": _data_url(_confidences(statistics)) if statistics.confidences else None,
            "samples": list(_samples(statistics, run_folder, config, labels)),
            "settings": settings,
        }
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


def _confidences(statistics: LabelStatistics) -> Figure:
    figure = Figure(figsize=(5, 2.6), layout="constrained")
    axes = figure.subplots()
    axes.hist(statistics.confidences, bins=20, range=(0, 1))
    axes.set(xlabel="probability of the best hypothesis, per token", ylabel="utterances")
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def _samples(
    statistics: LabelStatistics, folder: Path, config: Config, labels: LabelConfig
) -> Iterator[dict[str, str]]:
    """What the template shows of each sample. Where it has no posteriors, ``reason`` says why."""
    samples = statistics.samples()
    if not samples:
        return
    recognizer = None
    reason = ""
    try:
        recognizer = load_recognizer(folder / "gtc" if (folder / "gtc").is_dir() else folder, config)
    except (ValueError, ImportError) as error:
        reason = str(error)
    for title, (utterance, network) in samples.items():
        best = alternatives_of(supervision_of(utterance))[0]["text"]
        sample = {"title": title, "name": name_of(utterance), "best": best, "network": _data_url(plot_network(network))}
        try:
            if recognizer is not None:
                sample["posteriors"] = _posteriors(recognizer, utterance, labels)
        except ValueError as error:
            reason = str(error)
        yield sample | {"reason": reason}


def _posteriors(recognizer: Recognizer, utterance: Cut, labels: LabelConfig) -> str:
    label = Labeller(recognizer.tokenizer, labels)(supervision_of(utterance))
    graph = GraphBatch.join([label], merge_repeated=recognizer.merge_repeated)
    log_probs, lengths = recognizer.log_probs([recognizer.front_end(utterance)])
    return _data_url(plot_posteriors(log_probs[0, : lengths[0]], graph, recognizer.tokenizer.symbols))


def _data_url(figure: Figure) -> str:
    """The figure as a data URL of an SVG picture, which can run no script inside an ``img`` element."""
    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
