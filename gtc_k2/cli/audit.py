"""The command that finds wrong words in a corpus's transcripts."""

from pathlib import Path

import click

from gtc_k2.cli.common import NEW_FILE, Command, check_files, cuts_option, model_option, say, settings_options

_PROBABILITY = click.FloatRange(0, 1, min_open=True, max_open=True)


@click.command(cls=Command)
@model_option
@cuts_option
@click.option("--output", type=NEW_FILE, help="A JSON file of all utterances, with the likeliest to be wrong first.")
@click.option("--page", type=NEW_FILE, help="An HTML file that plays the audio of the suspect words.")
@click.option("--mended", type=NEW_FILE, help="The manifest with those words as alternatives: .jsonl or .jsonl.gz.")
@click.option("--min-probability", default=0.25, show_default=True, type=_PROBABILITY, help="Of a suspect.")
@settings_options
def audit(
    model: str,
    cuts: Path,
    output: Path | None,
    page: Path | None,
    mended: Path | None,
    min_probability: float,
    config_files: list[Path],
    overrides: list[str],
) -> None:
    """Rank utterances by how likely their transcripts are wrong, and name the suspect words.

    \b
    gtc-k2 audit --model exp/ctc --cuts train.jsonl.gz --output audit.json \\
        --page audit.html --mended mended.jsonl.gz
    """
    from gtc_k2.auditing import auditor
    from gtc_k2.config import load_config
    from gtc_k2.data.manifests.corpus import Corpus
    from gtc_k2.data.manifests.io import check_manifest_name, read_items, write_cuts
    from gtc_k2.inference.loading import load_recognizer
    from gtc_k2.inference.saved_log_probs import holds_log_probs, utterances_in

    first_output = output or page or mended
    if first_output is None:
        raise ValueError("give at least one of --output, --page and --mended")
    if mended:
        check_manifest_name(mended)
    config = load_config(config_files, overrides)
    allow_commands = config.features.allow_commands
    check_files([output, page, mended], [cuts, model, *config_files], config)
    corpus = Corpus(utterances_in(cuts, allow_commands))
    result = auditor.audit(load_recognizer(model, config), corpus, config, min_probability=min_probability)
    if output:
        result.write_json(output)
    if mended:
        # The cuts are read again as they stand, since the corpus has them trimmed to their supervisions.
        as_stored = corpus if holds_log_probs(cuts) else (cut for _, cut in read_items(cuts, allow_commands))
        write_cuts(mended, result.mend(as_stored))
    if page:
        result.write_page(page)
    result.skipped.report(first_output)
    say(f"{result.flagged:,} of {len(result):,} utterances have suspect words")
