"""The command that makes manifests."""

from pathlib import Path

import click

from gtc_k2.cli.common import NEW_FILE, SOURCE, Command, lasting_objects, settings_options


@click.command(cls=Command)
@click.argument("source", type=SOURCE)
@click.option("--output", required=True, type=NEW_FILE, help="The manifest to write: .jsonl or .jsonl.gz.")
@click.option(
    "--max-seconds", default=15.0, show_default=True, help="In a folder of audio, cut longer files at pauses."
)
@settings_options
def prepare(source: Path, output: Path, max_seconds: float, config_files: list[Path], overrides: list[str]) -> None:
    """Make cuts from a Kaldi data folder, a list of audio paths and transcripts, or a folder of audio.

    The list may be a table, or come from LJSpeech, Common Voice, NeMo, SpeechBrain or Hugging Face.

    \b
    gtc-k2 prepare transcripts.csv --output cuts.jsonl.gz
    """
    with lasting_objects():
        from gtc_k2.config import load_config
        from gtc_k2.data.importing.source import check_output, import_cuts
        from gtc_k2.data.manifests.io import write_cuts

    check_output(output, source, config_files)
    config = load_config(config_files, overrides)
    converted = Path(f"{output}.audio")
    write_cuts(
        output, import_cuts(source, converted, config.features.allow_commands, config.max_skipped_share, max_seconds)
    )
    click.echo(output)
