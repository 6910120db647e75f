"""Self-training on AN4, from audio to a table of error rates."""

from pathlib import Path

import click
from prepare import CONFIG, corpus_options, split, without_text

import gtc_k2 as gtc


@gtc.recipe_command
@corpus_options
def main(corpus_dir: Path, held_out: bool, exp_dir: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Train a seed model on 30% of AN4's speakers, and a 1-best and a GTC student on all of them."""
    config = gtc.load_config([CONFIG, *config_files], overrides)
    transcribed, untranscribed, test = split(corpus_dir, held_out)
    untranscribed = without_text(untranscribed)
    results = gtc.self_train(config, transcribed, untranscribed, test, exp_dir)
    for name, cuts in {"transcribed": transcribed, "untranscribed": untranscribed, "test": test}.items():
        gtc.write_cuts(exp_dir / "manifests" / f"{name}.jsonl.gz", cuts)
    click.echo(gtc.results_table(results))


if __name__ == "__main__":
    main()
