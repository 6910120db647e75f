"""Commands that use a trained model."""

import re
from pathlib import Path

import click

from gtc_k2.cli.common import (
    FOLDER,
    NEW_FILE,
    SOURCE,
    Command,
    check_files,
    cuts_option,
    model_option,
    say,
    settings_options,
)


@click.command("pseudo-label", cls=Command)
@click.option("--model", "models", required=True, multiple=True, help="A teacher, as for decode; repeatable.")
@cuts_option
@click.option("--output", required=True, type=NEW_FILE, help="The manifest to write: .jsonl or .jsonl.gz.")
@click.option("--part", default="1/1", metavar="I/N", help="Do share I of N; the last to finish writes the output.")
@click.option("--calibrate", "transcribed", type=SOURCE, help="Move the token counts towards these cuts' transcripts.")
@settings_options
def pseudo_label(
    models: list[str],
    cuts: Path,
    output: Path,
    part: str,
    transcribed: Path | None,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Store scored N-best lists on each supervision. After a kill, the same command goes on.

    \b
    gtc-k2 pseudo-label --model exp/seed --cuts audio.jsonl.gz \\
        --output pseudo.jsonl.gz search.nbest=20
    gtc-k2 pseudo-label --model hf:openai/whisper-base --cuts audio.jsonl.gz \\
        --output pseudo.jsonl.gz model.language=en
    """
    from gtc_k2.config import load_config
    from gtc_k2.self_training import labelling

    part_index, num_parts = _parse_part(part)
    config = load_config(config_files, overrides)
    check_files([output], [cuts, transcribed, *models, *config_files], config)
    complete = labelling.pseudo_label(
        config, models, cuts, output, part=part_index, parts=num_parts, transcribed=transcribed
    )
    say(output if complete else f"part {part} is done; {output} is written when all parts are")


def _parse_part(part: str) -> tuple[int, int]:
    """The index, counted from 0, and the number of parts in ``I/N``."""
    match = re.fullmatch(r"(\d+)/(\d+)", part)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"--part must be like 2/4, counted from 1, not {part}")
    return int(match[1]) - 1, int(match[2])


@click.command(cls=Command)
@model_option
@cuts_option
@click.option("--output", required=True, type=NEW_FILE, help="The Kaldi text file to write.")
@settings_options
def decode(model: str, cuts: Path, output: Path, config_files: list[Path], overrides: list[str]) -> None:
    """Transcribe each supervision, or each cut that has none.

    \b
    gtc-k2 decode --model exp/gtc --cuts test.jsonl.gz --output test.txt
    """
    from gtc_k2.config import load_config
    from gtc_k2.data.manifests.corpus import Corpus
    from gtc_k2.data.transcripts.files import write_texts
    from gtc_k2.inference.loading import load_teacher
    from gtc_k2.inference.saved_log_probs import utterances_in
    from gtc_k2.inference.transcribe import transcribe
    from gtc_k2.skipping import Skipped

    config = load_config(config_files, overrides)
    skipped = Skipped()
    check_files([output], [cuts, model, *config_files], config)
    utterances = Corpus(utterances_in(cuts, config.features.allow_commands))
    recognizer = load_teacher(model, config)
    write_texts(output, transcribe(recognizer, utterances, config.search, config.max_skipped_share, skipped))
    skipped.report(output)


@click.command(cls=Command)
@model_option
@cuts_option
@click.option("--output", type=NEW_FILE, help="A manifest with Lhotse alignments: .jsonl or .jsonl.gz.")
@click.option("--ctm", type=NEW_FILE, help="A CTM file of the words.")
@click.option("--textgrids", type=FOLDER, help="A folder for one Praat TextGrid per recording.")
@settings_options
def align(
    model: str,
    cuts: Path,
    output: Path | None,
    ctm: Path | None,
    textgrids: Path | None,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Find the times and confidences of each supervision's words and tokens.

    \b
    gtc-k2 align --model exp/gtc --cuts test.jsonl.gz --ctm test.ctm --textgrids grids
    """
    from gtc_k2.config import load_config
    from gtc_k2.data.manifests.corpus import Corpus
    from gtc_k2.data.manifests.io import check_manifest_name, write_cuts
    from gtc_k2.data.transcripts.timings import write_ctm, write_textgrids
    from gtc_k2.inference.aligner import align_utterances
    from gtc_k2.inference.loading import load_recognizer
    from gtc_k2.inference.saved_log_probs import utterances_in
    from gtc_k2.skipping import Skipped

    first_output = output or ctm or textgrids
    if first_output is None:
        raise ValueError("give at least one of --output, --ctm and --textgrids")
    if output:
        check_manifest_name(output)
    config = load_config(config_files, overrides)
    skipped = Skipped()
    check_files([output, ctm, textgrids], [cuts, model, *config_files], config)
    utterances = Corpus(utterances_in(cuts, config.features.allow_commands))
    aligned = align_utterances(load_recognizer(model, config), utterances, config, skipped)
    if output:
        write_cuts(output, aligned)
    if ctm:
        write_ctm(ctm, aligned)
    if textgrids:
        write_textgrids(textgrids, aligned)
    # The list goes beside the first output, and a folder such as "." has its name only when it is resolved.
    skipped.report(first_output.resolve() if first_output is textgrids else first_output)
