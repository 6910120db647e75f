"""The command that transcribes audio files."""

from collections.abc import Iterable
from pathlib import Path

import click

from gtc_k2.cli.common import FOLDER, Command, check_files, config_option, model_option, split_settings

_ENDINGS = {"text": "txt", "json": "json", "srt": "srt", "ctm": "ctm"}


@click.command(cls=Command)
@model_option
@click.option(
    "--format",
    "forms",
    multiple=True,
    default=["text"],
    type=click.Choice(list(_ENDINGS)),
    help="By default text; repeatable.",
)
@click.option("--output-dir", type=FOLDER, help="Write a file for each recording and format, and print nothing.")
@config_option
@click.argument("arguments", nargs=-1, metavar="AUDIO... [KEY=VALUE]...")
def transcribe(
    model: str, forms: list[str], output_dir: Path | None, config_files: list[Path], arguments: list[str]
) -> None:
    """Transcribe audio files or folders, of any length, with times and confidences.

    \b
    gtc-k2 transcribe --model exp/gtc talk.mp3
    gtc-k2 transcribe --model hf:facebook/wav2vec2-base-960h recordings \\
        --format srt --format json --output-dir transcripts
    """
    sources, overrides = split_settings(arguments)
    if not sources:
        raise click.UsageError("give at least one audio file or folder")
    if output_dir is None and len(forms) > 1:
        raise click.UsageError("several formats need --output-dir")

    from tqdm import tqdm

    from gtc_k2.config import load_config
    from gtc_k2.data.importing.walk import AUDIO_ENDINGS
    from gtc_k2.files import write_text
    from gtc_k2.inference.loading import load_teacher
    from gtc_k2.inference.seq2seq.recognizer import Seq2SeqRecognizer
    from gtc_k2.inference.transcription.audio_files import audio_files, transcribe_audio
    from gtc_k2.skipping import Skipped

    config = load_config(config_files, overrides)
    files = audio_files(sources)
    if output_dir is None and "srt" in forms and len(files) > 1:
        raise ValueError("an SRT file is about one recording, so several need --output-dir")
    outputs = {}
    if output_dir is not None:
        outputs = {name: {form: output_dir / f"{name}.{_ENDINGS[form]}" for form in forms} for name in files}
        written = [path for paths in outputs.values() for path in paths.values()]
        others = [path for path in files.values() if path.suffix.lower() not in AUDIO_ENDINGS]  # no output ends so
        check_files([*written], [*others, model, *config_files], config)
        for name, paths in outputs.items():
            _check_beside(files[name], paths.values())
    recognizer = load_teacher(model, config)
    if "ctm" in forms and isinstance(recognizer, Seq2SeqRecognizer):
        raise ValueError(f"CTM needs the times of words, which {model} does not give; it can write text, JSON and SRT")
    if output_dir is not None:
        output_dir.mkdir(parents=True, exist_ok=True)  # if that fails, then before the model has run for hours
    has_ids = forms[0] == "text" and (len(sources) > 1 or sources[0].is_dir())
    skipped = Skipped()
    for result in transcribe_audio(recognizer, files.values(), config, skipped=skipped):
        if output_dir is None:
            with tqdm.external_write_mode():
                click.echo((f"{result.id}\t" if has_ids else "") + result.formatted(forms[0]), nl=False)
        for form, path in outputs.get(result.id, {}).items():
            write_text(path, result.formatted(form))
    if skipped.by_name:
        example = next(iter(skipped.by_name.values()))["message"]
        count = f"{len(skipped.by_name)} of {len(files)} files were not transcribed. For example, "
        raise ValueError(count + example if len(files) > 1 else example)


def _check_beside(audio: Path, outputs: Iterable[Path]) -> None:
    """A text beside its recording may be a person's work, so it is never replaced."""
    for path in outputs:
        if path.exists() and path.parent.samefile(audio.parent):
            raise ValueError(f"{path} lies beside its recording and would be replaced; move it, or write elsewhere")
