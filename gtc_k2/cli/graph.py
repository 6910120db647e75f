"""The command that merges transcripts into a manifest, confusion networks, FSAs and pictures."""

import json
from pathlib import Path

import click
from click.core import ParameterSource

from gtc_k2.cli.common import EXISTING_FILE, NEW_FILE, SOURCE, Command, json_option, lasting_objects
from gtc_k2.cli.graph_outputs import Output

_TRAINING_SETTINGS = {"scale": "labels.scale", "prune": "labels.prune", "unweighted": "labels.weighted=false"}


@click.command(cls=Command)
@click.argument("sources", nargs=-1, required=True, type=SOURCE)
@click.option("--output", required=True, type=NEW_FILE, help="Its ending chooses the format; see above.")
@click.option("--cuts", type=SOURCE, help="A manifest of the utterances to label.")
@click.option(
    "--weight", "weights", multiple=True, metavar="[NAME=]NUMBER", help="For each SOURCE in order, or by name."
)
@click.option("--model", "models", multiple=True, metavar="NAME=MODEL", help="Records which model wrote a source.")
@click.option("--characters", is_flag=True, help="Align characters and not words, as for OCR.")
@click.option("--spoken/--as-written", default=None, help="Compare spoken forms. Default: where that is needed.")
@click.option("--language", help="In which numbers are read. Default: that of the cuts, or else English.")
@click.option("--utterance", help="The one utterance to write; an FSA or a picture holds only one.")
@click.option("--nbest", is_flag=True, help="The first SOURCE, or one for each file of scores, is Kaldi N-best text.")
@click.option("--scores", multiple=True, type=EXISTING_FILE, help="The log scores of Kaldi-style lists.")
@click.option("--costs", multiple=True, type=EXISTING_FILE, help="Their costs, which are negative log scores.")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the scores of N-best lists.")
@click.option("--prune", default=0.0, show_default=True, help="Drops entries below this probability.")
@click.option("--unweighted", is_flag=True, help="Give every entry the weight 1.")
@click.option("--reference", type=SOURCE, help="Print error rates and density against this text.")
@json_option
def graph(
    sources: list[Path],
    output: Path,
    cuts: Path | None,
    weights: list[str],
    models: list[str],
    characters: bool,
    spoken: bool | None,
    language: str | None,
    utterance: str | None,
    nbest: bool,
    scores: list[Path],
    costs: list[Path],
    scale: float,
    prune: float,
    unweighted: bool,
    reference: Path | None,
    as_json: bool,
) -> None:
    """Merge the transcripts of several SOURCES into a confusion network for each utterance.

    A source is Whisper's JSON, SRT, WebVTT, CTM, STM, Kaldi text, trn, N-best lists, a manifest, a table of id, source
    and text, or a folder with a file for each recording.

    \b
    .jsonl .jsonl.gz a manifest for `gtc-k2 train`, which needs --cuts
    .sau             Kaldi sausages
    .txt             the consensus, as Kaldi text
    .fst.txt .k2.txt an OpenFst or k2 acceptor, with its words in .syms beside it
    .png .pdf .svg   a plot of the slots
    .dot             a Graphviz drawing

    \b
    gtc-k2 graph whisper/ subtitles/ pseudo.jsonl.gz --cuts cuts.jsonl.gz --output merged.jsonl.gz
    gtc-k2 graph ann.txt bob.txt asr.txt --weight 2 --weight 2 --weight 1 --output all.sau
    """
    target = Output(output)
    target.check([*sources, *scores, *costs, cuts, reference])
    if target.is_manifest:
        _check_manifest_options(cuts)
    if (scores or costs) and (not nbest or (scores and costs) or len(scores or costs) > len(sources)):
        raise ValueError("give either --scores or --costs, only with --nbest, and at most once for each source")

    with lasting_objects():
        from gtc_k2.data.sources.by_id import group_by_id
        from gtc_k2.data.sources.inputs import load_sources
        from gtc_k2.data.sources.merged import Merged, MergeOptions
        from gtc_k2.data.transcripts.files import read_transcripts
        from gtc_k2.data.transcripts.readers.lists import read_lists

    utterances = []
    names: list[str] = []
    if cuts is not None:  # only cuts need Lhotse, and so torch
        with lasting_objects():
            from gtc_k2.data.sources.by_cut import group_by_cut
            from gtc_k2.data.sources.cut_index import CutIndex
            from gtc_k2.data.sources.merge import read_cuts

        utterances = read_cuts(cuts)
        index = CutIndex(utterances)
        names = index.names()
    score_files: list[Path | None] = [*scores, *costs] or [None] * nbest
    lists = [read_lists(path, file, bool(costs)) for path, file in zip(sources, score_files, strict=False)]
    inputs = load_sources([*lists, *sources[len(lists) :]], _weights(weights), _by_name(models, "--model"), names)
    references = None if reference is None else read_transcripts(reference)
    grouped = group_by_id(inputs, references) if cuts is None else group_by_cut(inputs, index, references)
    if not grouped.parts or (utterance is not None and utterance not in grouped.parts):
        raise ValueError(f"{cuts or ', '.join(map(str, sources))}: there is no utterance {utterance or 'at all'}")
    target.check_count(len(grouped.parts) if utterance is None else 1)

    options = MergeOptions(characters, spoken, language, scale, prune, target.reserved_words, utterance)
    merged = Merged(grouped, options, utterances, for_training=target.is_manifest)
    report = {} if reference is None else merged.quality(grouped.references)
    target.write(merged, utterances, unweighted)
    merged.skipped.report(output)
    if as_json:
        estimates = {"estimated error rates": merged.error_rates} if merged.error_rates else {}
        click.echo(json.dumps({"utterances": len(merged.names), **report, **estimates}))
    elif report:
        click.echo(", ".join(f"{name} {value:.2f}" for name, value in report.items()))


def _check_manifest_options(cuts: Path | None) -> None:
    if cuts is None:
        raise ValueError("a manifest needs the audio: give --cuts, which `gtc-k2 prepare` makes from a folder of audio")
    for option, setting in _TRAINING_SETTINGS.items():
        if click.get_current_context().get_parameter_source(option) is not ParameterSource.DEFAULT:
            raise ValueError(f"a manifest keeps every alternative, so leave out --{option} and train with {setting}")


def _weights(typed: list[str]) -> list[float] | dict[str, float] | None:
    named = _by_name(typed, "--weight") if any("=" in weight for weight in typed) else None
    try:
        return {name: float(weight) for name, weight in named.items()} if named else [*map(float, typed)] or None
    except ValueError:
        raise ValueError(f"each --weight must be a number or NAME=NUMBER, not {' '.join(typed)}") from None


def _by_name(typed: list[str], option: str) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in typed]
    for name, _, value in pairs:
        if not (name and value):
            raise ValueError(f"{option} {name}: expected NAME=VALUE, with the name of a source")
    return {name: value for name, _, value in pairs}
