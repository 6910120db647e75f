"""Training on corrupted AN4 transcripts: plain CTC against wildcards, and voting against networks."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click
from prepare import CONFIG, corpus_options, split
from tabulate import tabulate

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


def corrupted(text: str, vocabulary: Sequence[str], rng: random.Random) -> str:
    """Each word is substituted, dropped, or followed by an insertion, with a third of `ERROR_RATE` each."""
    words = []
    for word in text.split():
        other = rng.choice([candidate for candidate in vocabulary if candidate != word])
        words += rng.choice([[other], [], [word, other]]) if rng.random() < ERROR_RATE else [word]
    return " ".join(words)


@gtc.recipe_command
@click.option("--system", "systems", multiple=True, type=click.Choice(list(SYSTEMS)), help="By default, all.")
@corpus_options
def main(
    systems: list[str], corpus_dir: Path, held_out: bool, exp_dir: Path, config_files: list[Path], overrides: list[str]
) -> None:
    """Corrupt 30% of the words of AN4's training transcripts, and train on them in several ways."""
    first, second, test = split(corpus_dir, held_out)
    vocabulary = sorted({word for text in gtc.reference_texts(first + second).values() for word in text.split()})
    results = {}
    for name in systems or SYSTEMS:
        copies, settings = SYSTEMS[name]
        config = gtc.load_config([CONFIG, *config_files], [*settings, *overrides])
        cuts = []
        for cut in first + second:
            (supervision,) = cut.supervisions
            rng = random.Random(f"{config.seed} {cut.id}")
            texts = [corrupted(supervision.text, vocabulary, rng) for _ in range(copies)] or [supervision.text]
            supervision = replace(supervision, text=texts[0])
            supervision = gtc.with_alternatives(supervision, texts) if copies > 1 else supervision
            cuts.append(replace(cut, supervisions=[supervision]))
        hypotheses = gtc.transcribe(gtc.train(config, cuts, exp_dir / name), test, config.search)
        results[name] = round(gtc.count_errors(gtc.reference_texts(test), hypotheses).rate, 2)
    gtc.write_results(exp_dir, results)
    click.echo(tabulate(results.items(), ["supervision", "WER %"], tablefmt="github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
