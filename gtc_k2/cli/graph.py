"""The command that turns transcript files into confusion networks, FSAs and pictures."""

import json
import math
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gtc_k2.cli.common import EXISTING_FILE, NEW_FILE, Command, json_option
from gtc_k2.files import atomic, check_outputs, write_text
from gtc_k2.progress import progress_bar

if TYPE_CHECKING:
    from gtc_k2.graphs.builders.word_graph import WordGraph
    from gtc_k2.graphs.confusion import ConfusionNetwork

_ACCEPTORS = ".fst.txt", ".k2.txt"
_CORPORA = ".txt", ".sau"
_PLOTS = ".png", ".pdf", ".svg"
_DRAWING = ".dot"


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
    scale: float,
    prune: float,
    unweighted: bool,
    reference: Path | None,
    as_json: bool,
) -> None:
    """Align the transcripts of several FILES word by word. Each is a manifest, Kaldi text, trn, STM or CTM.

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
    from gtc_k2.skipping import skipped_file

    endings = [*_ACCEPTORS, *_CORPORA, *_PLOTS, _DRAWING]
    ending = next((ending for ending in endings if output.name.lower().endswith(ending)), None)
    if ending is None:
        raise ValueError(f"{output} must end in one of {', '.join(endings)}")
    symbol_table = output.with_name(output.name[: -len(ending)] + ".syms")
    outputs = [output, skipped_file(output), symbol_table if ending in _ACCEPTORS else None]
    check_outputs(outputs, [*files, scores, costs, reference])
    if (scores or costs) and (not nbest or (scores and costs)):
        raise ValueError("give either --scores or --costs, and only with --nbest")
    if nbest and (len(files) > 1 or weights):
        raise ValueError("--nbest takes one file and no --weight")
    if weights and not (any(weights) and all(0 <= weight < math.inf for weight in weights)):
        raise ValueError("each --weight must be a finite number, 0 or more, and one must be above 0")

    from gtc_k2.data.transcripts.files import write_texts
    from gtc_k2.graphs.confusion import ConfusionNetwork
    from gtc_k2.graphs.formats.nbest import read_nbest
    from gtc_k2.graphs.formats.sausages import RESERVED_WORDS, write_sausages
    from gtc_k2.scoring import voting
    from gtc_k2.scoring.network_quality import quality

    sources, references = _read([] if nbest else files, reference)
    if nbest:
        corpus = voting.from_lists(read_nbest(files[0], scores or costs, costs=bool(costs)))
    else:
        corpus = voting.from_texts(sources, weights or [1.0] * len(files))
    if not corpus or (utterance is not None and utterance not in corpus):
        raise ValueError(f"{', '.join(map(str, files))}: there is no utterance {utterance or 'at all'}")
    names = list(corpus) if utterance is None else [utterance]
    if len(names) > 1 and ending not in _CORPORA:
        raise ValueError(f"a {ending} file holds one utterance, and there are {len(names)}; choose with --utterance")

    needs_slots = reference is not None or ending in _CORPORA + _PLOTS
    reserved_words = RESERVED_WORDS if ending == ".sau" else ()
    labels, skipped = voting.vote(corpus, progress_bar("aligning", names), scale, prune, needs_slots, reserved_words)
    networks = {name: label for name, label in labels.items() if isinstance(label, ConfusionNetwork)}
    if utterance is not None:
        references = {name: text for name, text in references.items() if name == utterance}
    report = {} if reference is None else quality(networks, references)
    if ending == ".txt":
        write_texts(output, {name: corpus[name].consensus_text(network, scale) for name, network in networks.items()})
    else:
        if unweighted:
            networks = {name: network.unweighted() for name, network in networks.items()}
        if ending == ".sau":
            write_sausages(output, networks)
        elif ending in _PLOTS:
            _write_plot(output, networks[names[0]], names[0])
        else:
            _write_graph(output, ending, voting.word_graph((labels | networks)[names[0]]), symbol_table)
    skipped.report(output)
    if as_json:
        click.echo(json.dumps({"utterances": len(labels)} | report))
    elif report:
        click.echo(", ".join(f"{name} {value:.2f}" for name, value in report.items()))


def _read(files: list[Path], reference: Path | None) -> tuple[list[Mapping[str, str | None]], dict[str, str]]:
    """Each source's texts and the references, under the same names."""
    from gtc_k2.data.transcripts.files import read_transcripts
    from gtc_k2.data.transcripts.pairing import by_shared_names, check_ignored_segments, no_shared_names

    transcripts = [read_transcripts(path, hypotheses=True) for path in files]
    if reference is None:
        sources = by_shared_names(transcripts)
        references: Mapping[str, str | None] = {}
    else:
        reference_transcripts = read_transcripts(reference)
        check_ignored_segments(reference_transcripts, transcripts)
        *sources, references = by_shared_names([*transcripts, reference_transcripts])
    voters = Counter(name for texts in sources for name in texts)
    for index, texts in enumerate(sources if len(sources) > 1 else []):
        if all(voters[name] == 1 for name in texts):
            pair = index, 0 if index else 1
            raise ValueError(no_shared_names([transcripts[i] for i in pair], [sources[i] for i in pair]))
    return sources, {name: text for name, text in references.items() if text is not None}


def _write_plot(output: Path, network: "ConfusionNetwork", title: str) -> None:
    from gtc_k2.plotting import plot_network

    with atomic(output) as temporary:
        plot_network(network, title=title).savefig(temporary, dpi=150)


def _write_graph(output: Path, ending: str, label: "WordGraph", symbol_table: Path) -> None:
    from gtc_k2.graphs.formats import fst_text

    # Word 0 trades its id with a blank behind the last word, which leaves 0 to epsilon.
    blank = len(label.words)
    if ending == _DRAWING:
        write_text(output, label.graph.draw(label.words).source)
    elif ending == ".fst.txt":
        fst_text.write_openfst(output, label.graph, symbols=label.words, symbol_table=symbol_table, blank=blank)
    else:
        fst_text.write_symbols(symbol_table, label.graph, label.words, blank=blank)
        fst_text.write_k2_text(output, label.graph, blank=blank)
