"""The steps of ``gtc-k2 demo``: synthesise a corpus, self-train on it, draw a network, and compare with k2."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from gtc_k2.config import Config, load_config
from gtc_k2.data.manifests.io import name_of, stream_utterances
from gtc_k2.demo.k2_check import compare_with_k2
from gtc_k2.experiment.record import PSEUDO_LABELS_FILE
from gtc_k2.files import atomic
from gtc_k2.plotting import plot_network
from gtc_k2.reporting.label_statistics import LabelStatistics
from gtc_k2.reporting.report import REPORT_FILE
from gtc_k2.reporting.results import results_table
from gtc_k2.self_training.pipeline import self_train


def run_demo(folder: Path, config_files: Sequence[Path], overrides: Sequence[str]) -> str:
    """Run the demo in ``folder``, and return the summary to print."""
    if not find_spec("espeakng_loader"):
        raise ImportError("the demo needs its extra: pip install '.[demo]' in the gtc-k2 checkout")
    from gtc_k2.demo.corpus import PARTS, make_part

    config = load_config([Path(__file__).with_name("demo.yaml"), *config_files], overrides)
    transcribed, untranscribed, test = (make_part(folder / "corpus", part) for part in PARTS)
    results = self_train(config, transcribed, untranscribed, test, folder)
    files = f"A confusion network: {_draw_a_network(folder, config)}\nThe report: {folder / REPORT_FILE}"
    paragraphs = [
        "On synthetic speech in unseen voices:",
        results_table(results),
        compare_with_k2(folder, config),
        files,
    ]
    return "\n" + "\n\n".join(filter(None, paragraphs))


def _draw_a_network(folder: Path, config: Config) -> Path:
    """Draw the confusion network of one of the more uncertain pseudo-labels."""
    path = folder / "network.png"
    samples = LabelStatistics.of(stream_utterances(folder / PSEUDO_LABELS_FILE), config.labels).samples()
    if samples:
        utterance, network = list(samples.values())[-1]
        figure = plot_network(network, title=f"The seed model's hypotheses for {name_of(utterance)}")
        with atomic(path) as temporary:
            figure.savefig(temporary, dpi=150)
    return path
