"""The command that turns transcript files into networks, FSAs and pictures."""

import json
from pathlib import Path
from typing import Any

import click

from gtc_k2.cli.common import EXISTING_FILE, NEW_FILE, Command, check_distinct, json_option
from gtc_k2.progress import progress_bar


@click.command(cls=Command)
@click.argument("files", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("--output", required=True, type=NEW_FILE, help="Its ending chooses the format; see above.")
@click.option("--utterance", help="The one utterance to write; an FSA or a picture holds only one.")
@click.option("--nbest", is_flag=True, help="FILE holds N-best lists, as JSON Lines or Kaldi-style text.")
@click.option("--scores", type=EXISTING_FILE, help="The log scores of Kaldi-style lists.")
@click.option("--costs", type=EXISTING_FILE, help="Their costs, which are negative log scores.")
@click.option("--weight", "weights", multiple=True, type=float, help="One for each FILE, in order.")
@click.option("--scale", default=1.0, show_default=True, help="Multiplies the scores of N-best lists.")
@click.option("--prune", default=0.0, show_default=True, help="Drops entries below this probability.")
@click.option("--unweighted", is_flag=True, help="Give every entry the weight 1.")
@click.option("--reference", type=EXISTING_FILE, help="Print error rates and density against this text.")
@json_option
def graph(
    files: list[Path],
    output: Path,
    utterance: str | None,
    nbest: bool,
    scores: Path | None,
    costs: Path | None,
    weights: list[float],
    reference: Path | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Align the transcripts of several FILES, each Kaldi text or a manifest, word by word.

    \b
    .sau             Kaldi sausages
    .txt             the consensus, as Kaldi text
    .fst.txt .k2.txt an OpenFst or k2 acceptor, with its words in .syms beside it
    .png .pdf .svg   a plot of the slots
    .dot             a Graphviz drawing

    A single FILE may hold alternations, { a / b }, which go to an acceptor or a drawing.

    \b
    gtc-k2 graph ann.txt bob.txt asr.txt --weight 2 --weight 2 --weight 1 --output all.sau
    """
    from gtc_k2.data import voting
    from gtc_k2.data.texts import read_texts
    from gtc_k2.graphs.formats.nbest import read_nbest

    check_distinct(output, *files, *filter(None, [scores, costs, reference]))
    if (scores or costs) and (not nbest or (scores and costs)):
        raise ValueError("give either --scores or --costs, and only with --nbest")
    if nbest and (len(files) > 1 or weights):
        raise ValueError("--nbest takes one file and no --weight")
    if nbest:
        sources = voting.from_lists(read_nbest(files[0], scores or costs, costs=bool(costs)))
    else:
        sources = voting.from_texts([*map(read_texts, files)], weights or [1.0] * len(files))
    if not sources or (utterance is not None and utterance not in sources):
        raise ValueError(f"{', '.join(map(str, files))}: there is no utterance {utterance or 'at all'}")
    names = progress_bar("aligning", sources if utterance is None else [utterance])
    labels = {name: sources[name].label(name, **options) for name in names}
    report = {} if reference is None else voting.quality(labels, read_texts(reference))
    _write(output, labels)
    if as_json:
        click.echo(json.dumps({"utterances": len(labels)} | report))
    elif report:
        click.echo(", ".join(f"{name} {value:.2f}" for name, value in report.items()))


def _write(output: Path, labels: dict[str, Any]) -> None:
    from gtc_k2.data.texts import write_texts
    from gtc_k2.data.voting import only_networks
    from gtc_k2.files import atomic, write_text
    from gtc_k2.graphs.formats import fst_text, sausages
    from gtc_k2.graphs.spelling import WordGraph

    endings = [".fst.txt", ".k2.txt", ".txt", ".sau", ".png", ".pdf", ".svg", ".dot"]
    ending = next((ending for ending in endings if output.name.lower().endswith(ending)), None)
    if ending is None:
        raise ValueError(f"{output} must end in one of {', '.join(endings)}")
    if ending == ".sau":
        return sausages.write_sausages(output, only_networks(labels))
    if ending == ".txt":
        return write_texts(output, {name: " ".join(own.consensus()) for name, own in only_networks(labels).items()})
    if len(labels) != 1:
        raise ValueError(f"a {ending} file holds one utterance, and there are {len(labels)}; choose with --utterance")
    ((name, label),) = labels.items()
    if ending in (".png", ".pdf", ".svg"):
        from gtc_k2.plotting import plot_network

        with atomic(output) as temporary:
            return plot_network(only_networks(labels)[name], title=name).savefig(temporary, dpi=150)
    words = label if isinstance(label, WordGraph) else WordGraph.of(label)
    if ending == ".dot":
        return write_text(output, words.graph.draw(words.words).source)
    # Word 0 trades its id with a blank behind the last word, which leaves 0 to epsilon.
    table, blank = output.with_name(output.name[: -len(ending)] + ".syms"), len(words.words)
    if ending == ".fst.txt":
        return fst_text.write_openfst(output, words.graph, symbols=words.words, symbol_table=table, blank=blank)
    fst_text.write_symbols(table, words.graph, words.words, blank=blank)
    fst_text.write_k2_text(output, words.graph, blank=blank)
