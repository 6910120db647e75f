"""Training on corrupted AN4 transcripts: plain CTC against wildcards, and voting against networks by objective."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np
from lhotse.cut import Cut
from prepare import CONFIG, corpus_options, split

import gtc_k2 as gtc

ERROR_RATE = 0.3

# For each system: how many corrupted transcripts an utterance has (0 for the true one), and its settings.
SYSTEMS = {
    "ctc": (1, []),
    "wildcards": (1, ["labels.flaws=errors"]),
    "consensus": (3, ["labels.kind=consensus"]),
    "network": (3, ["labels.kind=network"]),
    "clean": (0, []),
}
OBJECTIVES = {
    "transducer": ["objective=transducer", "transducer.prune_range=0"],
    "pruned": ["objective=transducer", "transducer.prune_range=3"],  # AN4's graphs are too small for the default
    "mmi": ["objective=mmi"],
}
SYSTEMS |= {
    f"{name}_{kind}": (3, [*settings, f"labels.kind={kind}"])
    for name, settings in OBJECTIVES.items()
    for kind in ("consensus", "network")
}
# Each system with its baseline.
COMPARISONS = [
    ("network", "consensus"),
    *((f"{name}_network", f"{name}_consensus") for name in OBJECTIVES),
    ("pruned_network", "transducer_consensus"),
    ("pruned_network", "transducer_network"),
]


def corrupted(text: str, vocabulary: Sequence[str], rng: random.Random) -> str:
    """Each word is substituted, dropped, or followed by an insertion, with a third of `ERROR_RATE` each."""
    words = []
    for word in text.split():
        other = rng.choice([candidate for candidate in vocabulary if candidate != word])
        words += rng.choice([[other], [], [word, other]]) if rng.random() < ERROR_RATE else [word]
    return " ".join(words)


def corrupted_cuts(cuts: Sequence[Cut], copies: int, seed: int) -> Iterator[Cut]:
    """The cuts with so many corrupted transcripts each. With one seed, all systems get the same ones."""
    vocabulary = sorted({word for text in gtc.reference_texts(cuts).values() for word in text.split()})
    for cut in cuts:
        (supervision,) = cut.supervisions
        rng = random.Random(f"{seed} {cut.id}")
        texts = [corrupted(supervision.text, vocabulary, rng) for _ in range(copies)] or [supervision.text]
        supervision = replace(supervision, text=texts[0])
        yield replace(cut, supervisions=[gtc.with_alternatives(supervision, texts) if copies > 1 else supervision])


def summary(runs: dict[str, list[gtc.ErrorCounts]]) -> dict[str, Any]:
    """The results. Intervals resample the utterances, with each one's errors summed over the runs."""
    errors = {name: gtc.ErrorCounts(np.sum([run.by_utterance for run in each], 0), []) for name, each in runs.items()}
    details: dict[str, dict[str, Any]] = {
        name: {"each run": [round(run.rate, 2) for run in each]} for name, each in runs.items()
    }
    for name, baseline in COMPARISONS:
        if {name, baseline} <= errors.keys():
            low, high = gtc.compare_systems(errors[baseline], errors[name]).interval
            details[name][f"this minus {baseline}, 95% interval"] = {"low": round(low, 2), "high": round(high, 2)}
    return {name: round(counts.rate, 2) for name, counts in errors.items()} | {"details": details}


@gtc.recipe_command
@click.option("--system", "systems", multiple=True, type=click.Choice(list(SYSTEMS)), help="By default, all.")
@click.option("--runs", default=1, type=click.IntRange(1), help="Each has other corruptions and another random seed.")
@corpus_options
def main(
    systems: list[str],
    runs: int,
    corpus_dir: Path,
    held_out: bool,
    exp_dir: Path,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Corrupt 30% of the words of AN4's training transcripts, and train on them in several ways."""
    first, second, test = split(corpus_dir, held_out)
    errors: dict[str, list[gtc.ErrorCounts]] = {name: [] for name in systems or SYSTEMS}
    for run, name in product(range(runs), errors):
        copies, settings = SYSTEMS[name]
        config = gtc.load_config([CONFIG, *config_files], [*settings, *overrides])
        config.seed += run
        cuts = corrupted_cuts(first + second, copies, config.seed)
        model = gtc.train(config, cuts, exp_dir / (f"{name}-run-{run}" if run else name))
        errors[name].append(gtc.count_errors(gtc.reference_texts(test), gtc.transcribe(model, test, config.search)))
    results = summary(errors)
    gtc.write_results(exp_dir, results)
    click.echo(gtc.results_table(results))


if __name__ == "__main__":
    main()
