"""Commands that train."""

import json
from pathlib import Path

import click

from gtc_k2.cli.common import (
    FOLDER,
    SOURCE,
    Command,
    check_files,
    exp_dir_option,
    json_option,
    matching_files,
    say,
    settings_options,
)

# What a run writes into its folder. A finished model is never replaced, so it may well be an input.
_RUN_FILES = "experiment.json", "report.html", "audio_digests.safetensors"
_TRAINING_FILES = *_RUN_FILES, "training.json", "checkpoint.safetensors"
_STAGE_FOLDERS = "seed", "teacher-*", "gtc", "one_best"
_SELF_TRAINING_FILES = (
    *_RUN_FILES,
    "results.json",
    "pseudo_labels.jsonl.gz",
    *(f"{stage}/{name}" for stage in _STAGE_FOLDERS for name in (*_TRAINING_FILES, "test.txt")),
)

_dev_option = click.option("--dev", type=SOURCE, help="Held-out cuts with text, which choose the final weights.")


@click.command(cls=Command)
@click.option("--cuts", required=True, multiple=True, type=SOURCE, help="A manifest or a Shar folder; repeatable.")
@_dev_option
@click.option("--tokens-from", metavar="MODEL", help="Use this model's tokenizer, as a student of it should.")
@exp_dir_option
@settings_options
def train(
    cuts: list[Path],
    dev: Path | None,
    tokens_from: str | None,
    exp_dir: Path,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Train a model on transcribed and pseudo-labelled cuts.

    \b
    gtc-k2 train --cuts train.jsonl.gz --exp-dir exp/seed tokens.kind=word
    """
    from gtc_k2.config import load_config
    from gtc_k2.data.manifests.corpus import Corpus
    from gtc_k2.data.manifests.io import stream_utterances
    from gtc_k2.experiment.process_group import process_group
    from gtc_k2.inference.loading import load_tokenizer, model_path
    from gtc_k2.reporting.report import write_report
    from gtc_k2.training import trainer

    config = load_config(config_files, overrides)
    check_files(matching_files(exp_dir, _TRAINING_FILES), [*cuts, dev, *config_files], config)
    corpus = Corpus(cut for path in cuts for cut in stream_utterances(path, config.features.allow_commands))
    dev_cuts = stream_utterances(dev, config.features.allow_commands) if dev else []
    trainer.train(config, corpus, exp_dir, load_tokenizer(tokens_from, config) if tokens_from else None, dev=dev_cuts)
    process_group().on_rank_zero(lambda: write_report(exp_dir, config, corpus))
    say(model_path(exp_dir, config))


@click.command("self-train", cls=Command)
@click.option("--transcribed", type=SOURCE, help="Cuts with text. A pretrained model can do without.")
@click.option("--untranscribed", required=True, type=SOURCE, help="Cuts or recordings; text is ignored.")
@_dev_option
@click.option("--test", type=SOURCE, help="Cuts with text, on which to compare with the seed and a 1-best student.")
@exp_dir_option
@json_option
@settings_options
def self_train(
    transcribed: Path | None,
    untranscribed: Path,
    dev: Path | None,
    test: Path | None,
    exp_dir: Path,
    as_json: bool,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Train a seed model, pseudo-label, and train a GTC student in EXP_DIR/gtc.

    \b
    gtc-k2 self-train --transcribed a.jsonl.gz --untranscribed b.jsonl.gz \\
        --test c.jsonl.gz --exp-dir exp/mine
    """
    from gtc_k2.config import load_config
    from gtc_k2.data.manifests.io import stream_utterances
    from gtc_k2.reporting.results import results_table
    from gtc_k2.self_training import pipeline as self_training

    config = load_config(config_files, overrides)
    manifests = transcribed, untranscribed, dev, test
    check_files(matching_files(exp_dir, _SELF_TRAINING_FILES), [*manifests, *config_files], config)
    transcribed_cuts, untranscribed_cuts, dev_cuts, test_cuts = (
        stream_utterances(path, config.features.allow_commands) if path else [] for path in manifests
    )
    results = self_training.self_train(config, transcribed_cuts, untranscribed_cuts, test_cuts, exp_dir, dev=dev_cuts)
    if as_json:
        say(json.dumps(results))
    else:
        say(results_table(results) if test else exp_dir / "gtc")


@click.command(cls=Command)
@exp_dir_option
@settings_options
def report(exp_dir: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Write an experiment's report.html, also while it runs.

    \b
    gtc-k2 report --exp-dir exp/mine
    """
    from gtc_k2.config import load_config
    from gtc_k2.reporting.report import write_report

    say(write_report(exp_dir, load_config(config_files, overrides)))


@click.command(cls=Command)
@click.option("--exp-dir", default="exp/demo", show_default=True, type=FOLDER, help="The experiment folder.")
@settings_options
def demo(exp_dir: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Self-train on a small corpus of synthetic speech, and draw a confusion network.

    \b
    gtc-k2 demo
    """
    from gtc_k2.demo.run import run_demo

    click.echo(run_demo(exp_dir, config_files, overrides))
