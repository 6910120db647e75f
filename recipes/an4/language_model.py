"""What a lexicon and a bigram model do to the quality of AN4's pseudo-labels."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import click
import kaldialign
from prepare import CONFIG, corpus_options, split
from tabulate import tabulate

from gtc_k2.cli.common import Command, exp_dir_option, settings_options
from gtc_k2.data.manifests import supervision_of
from gtc_k2.data.stored import alternatives_of, reference_text
from gtc_k2.data.texts import texts_of
from gtc_k2.decoding.bigram import bigram_arpa
from gtc_k2.files import write_json, write_text
from gtc_k2.graphs.confusion import confusion_network
from gtc_k2.graphs.formats.lexicon import read_words
from gtc_k2.training.config import Config, load_config
from gtc_k2.training.pseudo_labels import PseudoLabeller
from gtc_k2.training.trainer import train


def error_rates(labelled: Sequence, config: Config) -> list[float]:
    """In percent: of the best entry, of each list's oracle, and of its word network's oracle."""
    errors, words = [0, 0, 0], 0
    for supervision in map(supervision_of, labelled):
        entries, truth = alternatives_of(supervision), (reference_text(supervision) or "").split()
        heard = [entry["text"].split() for entry in entries]
        each = [kaldialign.edit_distance(truth, own)["total"] for own in heard]
        scores = [entry["score"] for entry in entries]
        network = confusion_network(heard, scores, scale=config.labels.scale, prune=config.labels.prune)
        errors = [sum(pair) for pair in zip(errors, [each[0], min(each), network.oracle_errors(truth)], strict=True)]
        words += len(truth)
    return [round(100 * count / words, 2) for count in errors]


@click.command(cls=Command)
@corpus_options
@exp_dir_option
@settings_options
def main(corpus_dir: Path, held_out: bool, exp_dir: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Train a seed model, and label the untranscribed part (or the held-out speakers) with each search."""
    config = load_config([CONFIG, *config_files], overrides)
    transcribed, untranscribed, rest = split(corpus_dir, held_out)
    steps = replace(config.training, steps=config.self_training.seed_steps)
    seed = train(replace(config, training=steps), transcribed, exp_dir / "seed")
    words, lm = corpus_dir / "etc" / "an4.dic", exp_dir / "bigram.arpa"
    write_text(lm, bigram_arpa(texts_of(transcribed).values(), read_words(words)))
    searches = {
        "plain": config.search,
        "lexicon": replace(config.search, words=str(words), word_bonus=0.0),
        "lexicon and bigram": replace(config.search, words=str(words), lm=str(lm)),
    }
    results = {}
    for name, search in searches.items():
        labeller = PseudoLabeller([seed], replace(config, search=search, labels=replace(config.labels, optimize=False)))
        results[name] = error_rates(labeller(rest if held_out else untranscribed), config)
    write_json(exp_dir / "results.json", results)
    rows = [[name, *rates] for name, rates in results.items()]
    click.echo(tabulate(rows, ["search", "1-best WER %", "N-best oracle", "network oracle"], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
