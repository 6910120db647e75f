"""The report's section on pseudo-labels: their statistics, and pictures of a few."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lhotse.cut import Cut
from matplotlib.figure import Figure

from gtc_k2.config import Config
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.io import name_of, stream_utterances, supervision_of
from gtc_k2.data.manifests.stored_labels import alternatives_of
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.inference.loading import load_recognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.plotting import plot_network, plot_posteriors
from gtc_k2.reporting.label_statistics import LabelStatistics
from gtc_k2.reporting.pictures import data_url


def label_section(
    cuts: Path | Iterable[Cut], folder: Path, settings: Mapping[str, Any], config: Config
) -> dict[str, object]:
    """What the template shows of the cuts, or their manifest, of the run in ``folder`` with these ``settings``."""
    labels = LabelConfig(**{key: settings[f"labels.{key}"] for key in ("kind", "scale", "prune", "weighted")})
    utterances = stream_utterances(cuts, config.features.allow_commands) if isinstance(cuts, Path) else cuts
    statistics = LabelStatistics.of(utterances, labels)
    return {
        "statistics": statistics.rows(),
        "confidences": data_url(_confidences(statistics)) if statistics.confidences else None,
        "samples": list(_samples(statistics, folder, config, labels)),
    }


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
        sample = {"title": title, "name": name_of(utterance), "best": best, "network": data_url(plot_network(network))}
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
    return data_url(plot_posteriors(log_probs[0, : lengths[0]], graph, recognizer.tokenizer.symbols))
