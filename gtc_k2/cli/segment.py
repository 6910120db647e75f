"""The command that turns long recordings and their loose texts into cuts."""

from pathlib import Path

import click

from gtc_k2.cli.common import NEW_FILE, Command, check_files, config_option, model_option, say, split_settings


@click.command(cls=Command)
@model_option
@click.argument("arguments", nargs=-1, required=True, metavar="AUDIO [TEXT] [KEY=VALUE]...")
@click.option("--output", required=True, type=NEW_FILE, help="The manifest to write: .jsonl or .jsonl.gz.")
@click.option("--max-seconds", default=15.0, show_default=True, help="The longest cut.")
@config_option
def segment(model: str, arguments: list[str], output: Path, max_seconds: float, config_files: list[Path]) -> None:
    """Cut a long recording into utterances to train on, with the words of its text that were said in each.

    TEXT is plain text, SRT or WebVTT. It may skip what was said and add what was not. If AUDIO is a folder, each
    recording's text has its name, and lies beside it or in the folder TEXT.

    \b
    gtc-k2 segment --model exp/gtc book.mp3 book.txt --output cuts.jsonl.gz
    gtc-k2 segment --model hf:facebook/wav2vec2-base-960h talks --output cuts.jsonl.gz
    """
    paths, overrides = split_settings(arguments)
    if len(paths) not in (1, 2):
        raise click.UsageError("give one recording and its text, or a folder of recordings")

    from gtc_k2.config import load_config
    from gtc_k2.data.manifests.io import check_manifest_name, write_cuts
    from gtc_k2.inference.loading import load_recognizer
    from gtc_k2.segmentation import cuts
    from gtc_k2.skipping import Skipped

    check_manifest_name(output)
    config = load_config(config_files, overrides)
    check_files([output], [*paths, model, *config_files], config)
    recognizer = load_recognizer(model, config)
    text = paths[1] if paths[1:] else None
    skipped = Skipped()
    found = cuts.segment(
        recognizer, paths[0], text, config, max_seconds=max_seconds, converted=f"{output}.audio", skipped=skipped
    )
    write_cuts(output, found)
    skipped.report(output)
    say(output)
