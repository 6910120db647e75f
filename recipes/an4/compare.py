"""GTC self-training against its 1-best rivals on AN4, scored on folds of held-out training speakers."""

import json
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from prepare import CONFIG, fold, read_part, without_text
from tqdm import tqdm

import gtc_k2 as gtc

# Each system's settings. All students have the same model and steps, and start from the seed model.
SYSTEMS = {
    "seed": [],
    "plain_one_best": ["self_training={other_teachers: [], bigram: false}"],  # the seed model's best hypotheses
    "one_best": [],  # those of both teachers under the bigram model: the baseline of self-train
    "one_best_relabelled": [],  # the default method, but for the graphs
    "gtc_uncalibrated": ["self_training.calibrate=false"],
    "gtc": [],  # the default of self-train
    "supervised": [],  # the true transcripts
}
USUAL_SYSTEMS = "seed", "plain_one_best", "one_best", "gtc", "supervised"


@dataclass(frozen=True)
class Run:
    """One fold with one random seed."""

    corpus_dir: Path
    split: str
    fold: int
    folds: int
    folder: Path
    files: tuple[Path, ...]
    overrides: tuple[str, ...]

    def errors(self, systems: list[str]) -> dict[str, gtc.ErrorCounts]:
        """Each system's errors on the held-out speakers, after whatever training it still needs."""
        transcribed, truth, held_out = fold(self.corpus_dir, self.split, self.fold, self.folds)
        parts = gtc.Corpus(transcribed), gtc.Corpus(without_text(truth))
        errors = {}
        for system in systems:
            config = gtc.load_config([CONFIG, *self.files], [*self.overrides, *SYSTEMS[system], "workers=0"])
            stages = gtc.SelfTraining(config, *parts, self.folder)
            model = partial(_model, system, stages, gtc.Corpus(truth))
            errors[system] = stages.scored(f"{system}/test", model, gtc.Corpus(held_out), gtc.SearchConfig())
        return errors


def _model(system: str, stages: gtc.SelfTraining, truth: gtc.Corpus) -> gtc.Recognizer:
    if system == "seed":
        return stages.seed()
    if system == "one_best":
        return stages.students()["one_best"]()
    if system == "plain_one_best":
        labels = replace(stages.config.labels, kind="one_best")
        return stages.student(system, labels, stages.pseudo_labels("plain_labels.jsonl.gz"))
    if system == "one_best_relabelled":
        return stages.student(system, replace(stages.config.labels.resolved("nbest"), kind="one_best"))
    if system == "supervised":
        # It also learns the words that the transcribed part lacks, so it starts afresh, with the steps of both stages.
        stages.students()["one_best"]()
        logs = (json.loads((stages.folder / name / "training.json").read_bytes()) for name in ("seed", "one_best"))
        training = replace(stages.config.training, steps=sum(len(log["losses"]) for log in logs))
        config = replace(stages.config, training=training)
        return gtc.train(config, chain(stages.transcribed, truth), stages.folder / system)
    return stages.student(system, stages.config.labels)


def _start_worker() -> None:
    """Use one thread, which is fastest, and end with the parent, or a killed run's folders would stay locked."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    torch.set_num_threads(1)
    os.environ["RANK"] = "1"  # shows no progress bars of its own
    threading.Thread(target=watch, daemon=True).start()


def summary(runs: list[dict[str, gtc.ErrorCounts]], folds: int) -> dict[str, Any]:
    """The results. Intervals resample the utterances, with each one's errors summed over the runs of its fold."""

    def pooled(system: str) -> gtc.ErrorCounts:
        by_fold = (runs[number::folds] for number in range(min(folds, len(runs))))
        return gtc.ErrorCounts(np.concatenate([sum(run[system].by_utterance for run in same) for same in by_fold]), [])

    errors = {system: pooled(system) for system in runs[0]}
    results: dict[str, Any] = {system: round(counts.rate, 2) for system, counts in errors.items()}
    gap = results.get("seed", 0) - results.get("supervised", np.inf)
    details: dict[str, dict[str, Any]] = {}
    for system, counts in errors.items():
        details[system] = {"length": counts.length, "each run": [round(run[system].rate, 2) for run in runs]}
        if gap > 0:
            details[system]["gap recovered, %"] = round(100 * (results["seed"] - results[system]) / gap)
        if "gtc" in errors and system != "gtc":
            low, high = gtc.compare_systems(counts, errors["gtc"]).interval
            details[system]["gtc minus this, 95% interval"] = {"low": round(low, 2), "high": round(high, 2)}
    return results | {"details": details}


@gtc.recipe_command
@click.option("--corpus-dir", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", default="speakers", type=click.Choice(["speakers", "sex", "text"]), help="See prepare.fold.")
@click.option("--folds", default=4, show_default=True, type=click.IntRange(2), help="Groups of held-out speakers.")
@click.option("--runs", type=click.IntRange(1), help="By default one for each fold. Each has another random seed.")
@click.option("--system", "systems", multiple=True, type=click.Choice(list(SYSTEMS)), default=USUAL_SYSTEMS)
@click.option("--jobs", default=os.cpu_count(), type=click.IntRange(1), help="Processes; by default one per core.")
def main(
    corpus_dir: Path,
    split: str,
    folds: int,
    runs: int | None,
    systems: list[str],
    jobs: int,
    exp_dir: Path,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Train each system with 30% of AN4's training speakers transcribed, and print its WER on held-out ones."""
    config = gtc.load_config([CONFIG, *config_files], overrides)
    plan = [
        Run(
            corpus_dir,
            split,
            number % folds,
            folds,
            exp_dir / f"run-{number}",
            tuple(config_files),
            (*overrides, f"seed={config.seed + number}"),
        )
        for number in range(runs or folds)
    ]
    corpus = gtc.Corpus(read_part(corpus_dir, "train"))
    with gtc.hold_folder(
        exp_dir, config, {"the data": corpus, "the split": f"{split}, {folds} folds", "the systems": SYSTEMS}
    ):
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker)
        try:
            futures = [pool.submit(run.errors, systems) for run in plan]
            results = summary([future.result() for future in tqdm(futures, unit="run", disable=None)], folds)
        except BaseException:  # or the queued runs would all be trained first
            for worker in multiprocessing.active_children():
                worker.kill()
            raise
        finally:
            pool.shutdown()
        gtc.write_results(exp_dir, results)
        gtc.write_report(exp_dir, config)
    click.echo(gtc.results_table(results))


if __name__ == "__main__":
    main()
