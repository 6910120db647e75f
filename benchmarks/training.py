"""Where the time of a training step goes, on the pseudo-labels of a finished AN4 run."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any
from unittest import mock

import click
import numpy as np
from harness import machine
from tabulate import tabulate

import gtc_k2 as gtc
from gtc_k2.data.dataset import GtcDataset
from gtc_k2.engines.cpu.engine import _Losses
from gtc_k2.experiment.record import PSEUDO_LABELS_FILE
from gtc_k2.training import step as train_step
from gtc_k2.training.loader import TrainingBatches
from gtc_k2.training.objectives import losses as objectives

_WARM_UP = 100  # steps, which take in the first epoch


@click.command()
@click.option("--exp-dir", required=True, type=Path, help="From recipes/an4/run.py.")
@click.option("--steps", default=500, show_default=True)
def main(exp_dir: Path, steps: int) -> None:
    """All runs on one thread of one process, so that no part hides behind another."""
    seconds: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(_WARM_UP + steps + 1))
    starts: list[float] = []

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **options: Any) -> Any:
            start = time.perf_counter()
            if name == "batch":
                starts.append(start)
            try:
                return function(*arguments, **options)
            finally:
                seconds[name][len(starts)] += time.perf_counter() - start

        return run

    parts = {
        "batch": (TrainingBatches, "__getitem__"),
        "first reading": (GtcDataset, "example"),
        "building the frame graphs": (gtc.GraphBatch, "join"),
        "augmentation": (gtc.Augmenter, "__call__"),
        "the model, forward": (objectives.Objective, "_encode"),
        "the loss, forward": (objectives, "gtc_loss"),
        "the loss, backward": (_Losses, "backward"),
        "both passes": (train_step.TrainStep, "_backward"),
        "clipping and AdamW": (train_step.TrainStep, "_update"),
    }
    config = gtc.load_config([], ["workers=0", "threads=1", f"training.steps={_WARM_UP + steps}"])
    manifests = exp_dir / "manifests" / "transcribed.jsonl.gz", exp_dir / PSEUDO_LABELS_FILE
    with ExitStack() as patches, tempfile.TemporaryDirectory() as folder:
        for name, (owner, attribute) in parts.items():
            patches.enter_context(mock.patch.object(owner, attribute, timed(name, getattr(owner, attribute))))
        gtc.train(config, chain(*map(gtc.stream_utterances, manifests)), folder, gtc.load_tokenizer(exp_dir / "seed"))
    step = 1e3 * np.diff(starts[_WARM_UP:]).mean()
    each = {name: 1e3 * seconds[name][_WARM_UP + 1 : -1].mean() for name in parts}
    loss = each["the loss, forward"] + each["the loss, backward"]
    rows = {name: each[name] for name in ("building the frame graphs", "augmentation", "clipping and AdamW")}
    rows |= {"the loss, forward and backward": loss, "the model, forward and backward": each["both passes"] - loss}
    rows |= {"the rest": step - sum(rows.values()), "a step": step}
    table = [[name, milliseconds, 100 * milliseconds / step] for name, milliseconds in rows.items()]
    click.echo(tabulate(table, ["part", "ms", "%"], "github", floatfmt=("", ".2f", ".1f")))
    click.echo(f"Reading audio and labels, once in a run: {seconds['first reading'].sum():.1f} s\n{machine()}")


if __name__ == "__main__":
    main()
