"""Times each graph builder, with its topology, on 50 tokens and on ten times as many."""

import random
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
from harness import machine, quartiles
from tabulate import tabulate

import gtc_k2 as gtc

CLASSES = 500


def jobs(size: int, folder: Path) -> dict[str, Callable[[], Any]]:
    """Calls by their titles. Each returns a label of about ``size`` tokens, or its frame graph."""
    rng = random.Random(0)
    tokens = [rng.randrange(1, CLASSES) for _ in range(size)]
    rivals = {at: rng.choice([[], [rng.randrange(1, CLASSES)]]) for at in rng.sample(range(size), size // 5)}
    texts = [
        [k for at, t in enumerate(tokens) for k in (rivals.get(at, [t]) if rng.random() < 0.3 else [t])]
        for _ in range(20)
    ]
    words = [[str(token) for token in text] for text in texts[:3]]
    lexicon = {str(token): [[token, 1], [2, token, 3]] for token in range(CLASSES)}
    typed = " ".join(
        f"{{ {t} / 7 / @ }}" if at % 5 == 0 else "*" if at % 25 == 2 else str(t) for at, t in enumerate(tokens)
    )
    network = gtc.confusion_network(texts)
    nbest = gtc.LabelGraph.from_nbest(texts)
    arcs = [arc for at, t in enumerate(tokens) for arc in [(at, at + 1, t, 0.0), (at, at, None, -1.0)]]
    edges = [(node, to, 0.0) for node in range(size + 1) for to in (node, node + 1) if to]
    gtc.write_openfst(folder / f"{size}.txt", network)
    gtc.write_sausages(folder / f"{size}.sau", {"a": network})
    builders: dict[str, Callable[[], Any]] = {
        "a transcript": lambda: tokens,
        "repeats from 2 to 4": lambda: gtc.GraphBatch.build([tokens], min_repeats=2, max_repeats=4),
        "`confusion_network`, 20-best": lambda: gtc.confusion_network(texts),
        "`from_nbest`, 20-best": lambda: gtc.LabelGraph.from_nbest(texts),
        "`from_arcs`, with epsilon cycles": lambda: gtc.LabelGraph.from_arcs(arcs, {size: 0.0}),
        "`from_nodes`": lambda: gtc.GraphBatch.from_nodes(tokens, edges),
        "`spell`, three sources": lambda: gtc.spell(gtc.confusion_network(words), lexicon, separator=4),
        "`spell`, typed with marks": lambda: gtc.spell(typed, lexicon),
        "`concat` of `one_of`": lambda: gtc.concat(*(gtc.one_of([t, 7]) for t in tokens)),
        "`concat` of `optional`": lambda: gtc.concat(
            *(gtc.optional(t) if at % 5 else t for at, t in enumerate(tokens))
        ),
        "`any_token` at every tenth": lambda: gtc.concat(
            *(t if at % 10 else gtc.any_token(CLASSES) for at, t in enumerate(tokens))
        ),
        "`closure`": lambda: gtc.closure(network),
        "`unknown_ends`": lambda: gtc.unknown_ends(tokens),
        "`missing_tokens`": lambda: gtc.missing_tokens(tokens),
        "`flawed`": lambda: gtc.flawed(tokens, bypass=2.0, insertion=1.0),
        "`optimize` a confusion network": network.to_label_graph().optimize,
        "`optimize` a 20-best graph": nbest.optimize,
        "`read_openfst`": lambda: gtc.read_openfst(folder / f"{size}.txt"),
        "`read_sausages`": lambda: gtc.read_sausages(folder / f"{size}.sau")["a"],
    }
    if find_spec("k2"):
        builders["`compose`"] = partial(gtc.compose, network, gtc.closure(gtc.any_token(CLASSES)))
    return builders


@click.command()
def main() -> None:
    """Print the table of the builders' times."""

    def build(job: Callable[[], Any]) -> gtc.GraphBatch:
        return gtc.GraphBatch.join([job()])

    with tempfile.TemporaryDirectory() as folder:
        usual = jobs(50, Path(folder))
        tenfold = jobs(500, Path(folder))
        rows = [
            [name, *(t[1] for t in quartiles(partial(build, usual[name]), partial(build, tenfold[name]), seconds=0.15))]
            for name in usual
        ]
    click.echo(tabulate(rows, ["builder", "50 tokens, ms", "500 tokens, ms"], "github", floatfmt=".2f"))
    click.echo(machine("k2"))


if __name__ == "__main__":
    main()
