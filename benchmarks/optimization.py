"""What `optimize` does to the graphs of stored pseudo-labels, and to the time of their loss."""

from functools import partial
from pathlib import Path

import click
import torch
from harness import machine, quartiles
from loss import step
from tabulate import tabulate

import gtc_k2 as gtc
from gtc_k2.data.labeller import LabelConfig, Labeller
from gtc_k2.data.manifests.io import read_utterances, supervision_of
from gtc_k2.experiment.record import PSEUDO_LABELS_FILE
from gtc_k2.graphs.algorithms.optimization import optimize
from gtc_k2.inference.loading import load_recognizer


@click.command()
@click.option("--exp-dir", required=True, type=Path, help="A finished self-training run.")
def main(exp_dir: Path) -> None:
    """Print the arcs and the loss's time before and after `optimize`."""
    seed = load_recognizer(exp_dir / "seed")
    utterances = read_utterances(exp_dir / PSEUDO_LABELS_FILE)
    rows = []
    lengths = torch.tensor([round(cut.duration / seed.frame_seconds) for cut in utterances])
    log_probs = torch.randn(len(lengths), int(lengths.max()), len(seed.tokenizer.symbols)).log_softmax(2)
    settings = {
        "confusion networks": LabelConfig(optimize=False),
        "unpruned confusion networks": LabelConfig(prune=0, optimize=False),
        "N-best graphs": LabelConfig("nbest", optimize=False),
    }
    for name, config in settings.items():
        before = [gtc.concat(Labeller(seed.tokenizer, config)(supervision_of(cut))) for cut in utterances]
        after, within_budget = zip(*(optimize(graph.arcs) for graph in before), strict=True)
        batches = [gtc.GraphBatch.build(graphs) for graphs in (before, [*map(gtc.LabelGraph, after)])]
        times = quartiles(
            *(step(partial(gtc.gtc_loss, graphs=batch, input_lengths=lengths), log_probs) for batch in batches)
        )
        arcs = sum(graph.num_arcs for graph in before), sum(graph.num_arcs for graph in after)
        pairs = ["{:,} to {:,}".format(*counts) for counts in (arcs, [batch.num_arcs for batch in batches])]
        rows.append(
            [name, *pairs, f"{times[0][1]:.1f} to {times[1][1]:.1f}", f"{within_budget.count(False)} of {len(after)}"]
        )
    click.echo(tabulate(rows, ["graphs", "label arcs", "frame arcs", "loss, ms", "over budget"], "github"))
    click.echo(machine())


if __name__ == "__main__":
    main()
