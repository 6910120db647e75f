"""What a lexicon and a bigram model do to the quality of AN4's pseudo-labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click
import kaldialign
import numpy as np
from lhotse.cut import Cut
from prepare import CONFIG, corpus_options, split
from tabulate import tabulate

import gtc_k2 as gtc


def error_rates(labelled: Sequence[Cut], config: gtc.Config) -> list[float]:
    """The WERs in percent of the best hypothesis, of each list's oracle, and of its confusion network's oracle."""
    errors = np.zeros(3)
    words = 0
    references = gtc.reference_texts(labelled)
    for (supervision,) in (cut.supervisions for cut in labelled):
        reference = references[supervision.id].split()
        entries = gtc.alternatives_of(supervision)
        hypotheses = [entry["text"].split() for entry in entries]
        distances = [kaldialign.edit_distance(reference, hypothesis)["total"] for hypothesis in hypotheses]
        scores = [entry["score"] for entry in entries]
        network = gtc.confusion_network(hypotheses, scores, scale=config.labels.score_scale, prune=config.labels.prune)
        errors += distances[0], min(distances), network.oracle_errors(reference)
        words += len(reference)
    return (100 * errors / words).round(2).tolist()


@gtc.recipe_command
@corpus_options
def main(corpus_dir: Path, held_out: bool, exp_dir: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Train a seed model, and label the untranscribed part (or the held-out speakers) with each search."""
    config = gtc.load_config([CONFIG, *config_files], overrides)
    transcribed, untranscribed, rest = split(corpus_dir, held_out)
    steps = replace(config.training, steps=config.self_training.seed_steps)
    seed = gtc.train(replace(config, training=steps), transcribed, exp_dir / "seed")
    words = corpus_dir / "etc" / "an4.dic"
    lm = exp_dir / "bigram.arpa"
    lm.write_text(gtc.bigram_arpa(gtc.reference_texts(transcribed).values(), gtc.read_words(words)), encoding="utf-8")
    searches = {
        "plain": config.search,
        "lexicon": replace(config.search, words=str(words), word_bonus=0.0),
        "lexicon and bigram": replace(config.search, words=str(words), lm=str(lm)),
    }
    results = {}
    for name, search in searches.items():
        labeller = gtc.PseudoLabeller(
            [seed], replace(config, search=search, labels=replace(config.labels, optimize=False))
        )
        results[name] = error_rates(labeller(rest if held_out else untranscribed), config)
    gtc.write_results(exp_dir, results)
    rows = [[name, *rates] for name, rates in results.items()]
    click.echo(tabulate(rows, ["search", "1-best WER %", "N-best oracle", "network oracle"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
