"""Every kind of pseudo-label on AN4, over several random seeds."""

import json
import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

import click
import kaldialign
import numpy as np
import torch
from lhotse.cut import Cut
from prepare import CONFIG, corpus_options, split, without_text
from tqdm import tqdm

import gtc_k2 as gtc

# The seed model hardly gains past its steps. Students of half as many steps are a point worse.
STEPS = ["self_training.seed_steps=12000", "training.steps=9000"]
# One teacher, one round, and nothing but the acoustic model in the search.
PLAIN = ["self_training={other_teachers: [], bigram: false}"]
# A second teacher, of phones, with AN4's lexicon. Both search under a bigram model of the transcribed part.
PHONES = "{labels: {lexicon: LEXICON}, training: {steps: 6000}, search: {lm_weight: 0.5, word_bonus: 0.5}}"
BEST = [f"self_training.other_teachers=[{PHONES}]"]

# Each was chosen on the split of --held-out.
SYSTEMS = {
    "seed": PLAIN,
    "one_best": [*PLAIN, "labels.kind=one_best"],
    "one_best_filtered": [*PLAIN, "labels.kind=one_best", "labels.min_confidence=0.79"],  # drops a quarter
    "nbest": [*PLAIN, "labels={kind: nbest, scale: 0.6}"],
    "gtc_unweighted": [*PLAIN, "labels={weighted: false, scale: 0.6, prune: 0.15}"],
    "gtc": [*PLAIN, "labels={scale: 0.15, prune: 0}"],
    "nbest_oracle": PLAIN,
    "supervised": PLAIN,
    "one_best_best": [*BEST, "labels.kind=one_best"],
    "gtc_best": [*BEST, "labels.scale=0.55"],
}
RIVALS = {"gtc": "one_best_filtered", "gtc_best": "one_best_best"}


@dataclass(frozen=True)
class Run:
    """All that a process needs for the systems of one random seed."""

    corpus_dir: Path
    held_out: bool
    folder: Path
    files: tuple[Path, ...]
    overrides: tuple[str, ...]

    def config(self, settings: list[str]) -> gtc.Config:
        """The configuration of a system with these settings."""
        lexicon = json.dumps(str(self.corpus_dir.resolve() / "etc" / "an4.dic"))
        resolved = [setting.replace("LEXICON", lexicon) for setting in settings]
        return gtc.load_config([CONFIG, *self.files], [*STEPS, *resolved, *self.overrides, "workers=0"])

    def stages(self, settings: list[str]) -> gtc.SelfTraining:
        """The stages of self-training with these settings."""
        transcribed, _, untranscribed, _ = _parts(self.corpus_dir, self.held_out)
        return gtc.SelfTraining(self.config(settings), transcribed, untranscribed, self.folder)

    def train_teacher(self, index: int) -> None:
        """Train the seed model, at index 0, or a further teacher."""
        self.stages(BEST if index else PLAIN).seed(index)

    def pseudo_labels(self, system: str) -> Iterator[Cut]:
        """The pseudo-labels that a system trains on."""
        if system in ("one_best_best", "gtc_best"):
            return self.stages(BEST).pseudo_labels("pseudo_labels_best.jsonl.gz")
        return self.stages(PLAIN).pseudo_labels()

    def label(self, system: str) -> None:
        """Write those pseudo-labels, without sending them back from a worker."""
        self.pseudo_labels(system)

    def errors(self, system: str) -> gtc.ErrorCounts:
        """A system's errors on the test set, after whatever training it still needs."""
        test = _parts(self.corpus_dir, self.held_out)[3]
        return self.stages(PLAIN).scored(f"{system}/test", partial(self._model, system), test, gtc.SearchConfig())

    def _model(self, system: str) -> gtc.Recognizer:
        stages = self.stages(SYSTEMS[system])
        transcribed, truth, _, _ = _parts(self.corpus_dir, self.held_out)
        if system == "seed":
            return stages.seed()
        if system == "supervised":  # it also learns the words that the transcribed part lacks
            return gtc.train(stages.config, chain(transcribed, truth), self.folder / system)
        pseudo = self.pseudo_labels(system)
        if system == "nbest_oracle":
            pseudo = map(partial(_oracle_entry, gtc.reference_texts(truth)), pseudo)
        return stages.student(system, stages.config.labels, pseudo)


@cache
def _parts(corpus_dir: Path, held_out: bool) -> tuple[gtc.Corpus, gtc.Corpus, gtc.Corpus, gtc.Corpus]:
    """The transcribed part, the other with and without its text, and the test set."""
    transcribed, truth, test = split(corpus_dir, held_out)
    return gtc.Corpus(transcribed), gtc.Corpus(truth), gtc.Corpus(without_text(truth)), gtc.Corpus(test)


def _oracle_entry(references: dict[str, str], utterance: Cut) -> Cut:
    """The utterance with only that hypothesis of its list which is nearest to the true transcript."""
    (supervision,) = utterance.supervisions
    words = references[supervision.id].split()
    entries = gtc.alternatives_of(supervision)
    best = min(entries, key=lambda entry: kaldialign.edit_distance(words, entry["text"].split())["total"])
    labels = {"version": 1, "tokenizer": supervision.gtc["tokenizer"], "alternatives": [best]}  # see docs/formats.md
    return replace(utterance, supervisions=[replace(supervision, custom={"gtc": labels})])


def _start_worker() -> None:
    """Use one thread, which is fastest, and end with the parent, or a killed run's folders would stay locked."""

    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    torch.set_num_threads(1)
    os.environ["RANK"] = "1"  # shows no progress bars of its own
    threading.Thread(target=watch, daemon=True).start()


def summary(errors: dict[str, list[gtc.ErrorCounts]]) -> dict[str, Any]:
    """The results. Intervals resample the test utterances, with each one's errors summed over the random seeds."""
    pooled = {name: gtc.ErrorCounts(np.sum([run.by_utterance for run in runs], 0), []) for name, runs in errors.items()}
    results: dict[str, Any] = {name: round(counts.rate, 2) for name, counts in pooled.items()}
    gap = results["seed"] - results["supervised"]
    details = {}
    for name, counts in pooled.items():
        details[name] = {
            "95% interval": _span(counts.interval()),
            "each seed": [round(run.rate, 2) for run in errors[name]],
            "gap recovered, %": round(100 * (results["seed"] - results[name]) / gap) if gap > 0 else "",
        }
        if name in RIVALS:
            details[name]["against its rival"] = _span(gtc.compare_systems(pooled[RIVALS[name]], counts).interval)
    return results | {"details": details}


def _span(interval: tuple[float, float]) -> dict[str, float]:
    return {"low": round(interval[0], 2), "high": round(interval[1], 2)}


@gtc.recipe_command
@click.option("--seeds", default=3, show_default=True, type=click.IntRange(1), help="How many random seeds.")
@click.option("--jobs", default=os.cpu_count(), type=click.IntRange(1), help="Processes; by default one per core.")
@corpus_options
def main(
    seeds: int,
    jobs: int,
    corpus_dir: Path,
    held_out: bool,
    exp_dir: Path,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Train each system on AN4 with 30% of the speakers transcribed, and print their mean WERs."""
    config = gtc.load_config([CONFIG, *config_files], overrides)
    numbers = range(config.seed, config.seed + seeds)
    runs = [
        Run(corpus_dir, held_out, exp_dir / f"run-{n}", tuple(config_files), (*overrides, f"seed={n}")) for n in numbers
    ]
    teachers = range(len(runs[0].stages(BEST).teachers))
    phases: dict[str, list[Callable[[], Any]]] = {
        "teachers": [partial(run.train_teacher, index) for index in teachers for run in runs],
        "pseudo-labels": [partial(run.label, system) for system in ("gtc_best", "gtc") for run in runs],
        "students": [partial(run.errors, system) for system in reversed(SYSTEMS) for run in runs],  # the slow first
    }
    with gtc.hold_folder(exp_dir, config, {"the data": list(_parts(corpus_dir, held_out)), "the systems": SYSTEMS}):
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start_worker)
        try:
            for title, tasks in phases.items():
                for future in tqdm([*map(pool.submit, tasks)], title, unit="model", disable=None):
                    future.result()
        except BaseException:  # or the queued models would all be trained first
            for worker in multiprocessing.active_children():
                worker.kill()
            raise
        finally:
            pool.shutdown()
        results = summary({system: [run.errors(system) for run in runs] for system in SYSTEMS})
        gtc.write_results(exp_dir, results)
        gtc.write_report(exp_dir, config)
    click.echo(gtc.results_table(results))


if __name__ == "__main__":
    main()
