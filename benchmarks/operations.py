"""Times each query and operation on graphs of the usual size and of 10 and 100 times that, beside OpenFst and k2.

The usual graph is the confusion network of a 20-best list of 50 tokens. OpenFst is called through pynini's
``pywrapfst``, in the log semiring with 64 bits wherever it has the operation there. A peer gets its graph ready-made
and sorted, and is left out if it is not installed.
"""

import math
import random
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click
import numpy as np
from harness import machine
from tabulate import tabulate

import gtc_k2 as gtc

CLASSES = 500
USUAL_TOKENS = 50
BEAM = 3.0

Jobs = dict[str, Callable[[], Any]]


class Inputs:
    """A confusion network of ``size`` tokens, a bigram with back-off of ``size`` histories, and other operands."""

    def __init__(self, size: int) -> None:
        rng = random.Random(0)
        self.tokens = [rng.randrange(1, CLASSES) for _ in range(size)]
        rivals = {at: rng.choice([[], [rng.randrange(1, CLASSES)]]) for at in rng.sample(range(size), size // 3)}
        self.texts = [
            [k for at, t in enumerate(self.tokens) for k in (rivals.get(at, [t]) if rng.random() < 0.3 else [t])]
            for _ in range(20)
        ]
        self.network = gtc.confusion_network(self.texts, [rng.gauss(0, 1) for _ in self.texts]).to_label_graph()
        self.excluded = gtc.LabelGraph.from_nbest(self.texts[:3]).scale(0)
        self.transducer = self.network.relabel({token: token + 1 for token in range(1, CLASSES)}, "output")
        self.mapping: dict[int | str, int] = {token: CLASSES - token for token in range(1, CLASSES)}
        # State 0 is the unigram state, and each history lists 20 tokens.
        arcs: list[Any] = [(0, 1 + token % size, token, -math.log(CLASSES)) for token in range(1, CLASSES)]
        for state in range(1, size + 1):
            arcs += [(state, rng.randint(1, size), t, math.log(0.6 / 20)) for t in rng.sample(range(1, CLASSES), 20)]
            arcs.append((state, 0, None, math.log(0.35)))
        self.lm = gtc.LabelGraph.from_arcs(arcs, dict.fromkeys(range(size + 1), math.log(0.05)))
        self.sentence = gtc.confusion_network([text[:USUAL_TOKENS] for text in self.texts]).to_label_graph()


def our_jobs(inputs: Inputs, path: Path) -> Jobs:
    """gtc-k2's calls by their titles."""
    network = inputs.network
    gtc.write_openfst(path, network)
    jobs: Jobs = {
        "total weight": network.total_weight,
        "total weight, with cycles": inputs.lm.total_weight,
        "a sequence's weight": lambda: network.weight_of(inputs.texts[0]),
        "10 best sequences": lambda: network.nbest(10),
        "arc posteriors": network.arc_posteriors,
        "entropy": network.entropy,
        "100 samples": lambda: network.sample(100),
        "oracle errors": lambda: network.oracle_errors(inputs.tokens[::-1][:5] + inputs.tokens[5:]),
        "prune": lambda: network.prune(BEAM),
        "normalize": network.normalize,
        "scale": lambda: network.scale(0.5),
        "union": lambda: network | network,
        "concatenation": lambda: network + network,
        "closure": network.star,
        "difference": lambda: network - inputs.excluded,
        "reverse": network.reverse,
        "relabel": lambda: network.relabel(inputs.mapping),
        "project": lambda: inputs.transducer.project("output"),
        "invert": inputs.transducer.invert,
        "remove epsilons": network.without_epsilons,
        "read text": lambda: gtc.read_openfst(path),
        "intersect two networks": lambda: network @ network,
        "compose 50 tokens with the bigram": lambda: inputs.sentence @ inputs.lm,
    }
    if find_spec("k2"):
        jobs["`to_fsa`"] = network.to_fsa
    return jobs


def openfst_jobs(inputs: Inputs, path: Path) -> Jobs:
    """The same work in OpenFst."""
    fst = import_module("pywrapfst")

    def compiled(text: str, arc_type: str = "log64") -> Any:
        compiler = fst.Compiler(arc_type=arc_type)
        compiler.write(text)
        return compiler.compile()

    def converted(graph: Any, arc_type: str = "log64") -> Any:
        gtc.write_openfst(path, graph)
        return compiled(path.read_text(), arc_type).arcsort()

    def nbest() -> Any:
        determinized = fst.determinize(network.copy().rmepsilon())
        return fst.shortestpath(fst.arcmap(determinized, map_type="to_std"), nshortest=10)

    def distances(graph: Any) -> Any:
        return fst.shortestdistance(graph, delta=1e-12, reverse=True)

    operands = inputs.lm, inputs.sentence, inputs.excluded, inputs.transducer, inputs.texts[0], inputs.network
    lm, sentence, excluded, transducer, chain, network = map(converted, operands)
    tropical = converted(inputs.network, "standard")
    pairs = list(inputs.mapping.items())
    return {
        "total weight": lambda: distances(network),
        "total weight, with cycles": lambda: distances(lm),
        "a sequence's weight": lambda: distances(fst.compose(network, chain)),
        "10 best sequences": nbest,
        "arc posteriors": lambda: (distances(network), fst.shortestdistance(network)),
        "100 samples": lambda: fst.randgen(network, npath=100, select="log_prob"),
        "prune": lambda: fst.prune(tropical, weight=BEAM),
        "normalize": lambda: fst.push(network, push_weights=True, remove_total_weight=True),
        "scale": lambda: fst.arcmap(network, map_type="power", power=0.5),
        "union": lambda: network.copy().union(network),
        "concatenation": lambda: network.copy().concat(network),
        "closure": lambda: network.copy().closure(),
        "difference": lambda: fst.difference(network, excluded),
        "reverse": lambda: fst.reverse(network),
        "relabel": lambda: network.copy().relabel_pairs(pairs, pairs),
        "project": lambda: transducer.copy().project("output"),
        "invert": lambda: transducer.copy().invert(),
        "remove epsilons": lambda: network.copy().rmepsilon(),
        "read text": lambda: compiled(path.read_text()),
        "intersect two networks": lambda: fst.compose(network, network),
        "compose 50 tokens with the bigram": lambda: fst.compose(sentence, lm),
    }


def k2_jobs(inputs: Inputs) -> Jobs:
    """The work that k2 does right, on FSAs without epsilons. Each call gets a copy, since an FSA keeps its results."""
    k2 = import_module("k2")
    fsas = k2.create_fsa_vec([inputs.network.to_fsa()])
    chain = k2.create_fsa_vec([gtc.concat(inputs.texts[0]).to_fsa()])
    transducer = inputs.transducer.to_fsa()

    def fresh() -> Any:
        return k2.Fsa(fsas.arcs, properties=fsas.properties)

    return {
        "total weight": lambda: fresh().get_tot_scores(True, True),
        "a sequence's weight": lambda: k2.top_sort(k2.connect(k2.intersect(fsas, chain))).get_tot_scores(True, True),
        "arc posteriors": lambda: fresh().get_arc_post(True, True),
        "100 samples": lambda: k2.random_paths(fresh(), True, 100),
        "union": lambda: k2.union(k2.create_fsa_vec([fsas[0], fsas[0]])),
        "closure": lambda: k2.closure(fsas[0]),
        "reverse": lambda: k2.reverse(fsas),
        "invert": lambda: k2.invert(transducer),
        "intersect two networks": lambda: k2.connect(k2.intersect(fsas, fsas, treat_epsilons_specially=False)),
    }


def milliseconds(work: Callable[[], Any] | None, seconds: float) -> str:
    """The median CPU time of ``work``, which has run before."""
    if work is None:
        return ""
    times: list[float] = []
    while sum(times) < seconds:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return np.format_float_positional(1e3 * np.median(times), 2, False, False, "-")


@click.command()
@click.option("--seconds", default=0.1, help="How long to repeat each call.")
@click.option("--only", default="", help="Time only the operations whose title has this text.")
def main(seconds: float, only: str) -> None:
    """Print a table of the median CPU times."""
    rows: dict[str, list[str]] = {}
    headers = ["operation, ms"]
    with tempfile.TemporaryDirectory() as folder:
        for factor in 1, 10, 100:
            inputs = Inputs(factor * USUAL_TOKENS)
            tools = {"gtc-k2": our_jobs(inputs, Path(folder, "ours.txt"))}
            if find_spec("pywrapfst"):
                tools["OpenFst"] = openfst_jobs(inputs, Path(folder, "theirs.txt"))
            if find_spec("k2"):
                tools["k2"] = k2_jobs(inputs)
            headers += [f"{name}, {factor}x" for name in tools]
            for title in filter(lambda title: only in title, tools["gtc-k2"]):
                works = [jobs.get(title) for jobs in tools.values()]
                for work in filter(None, works if factor == 1 else []):
                    work()  # which may compile
                rows.setdefault(title, [title]).extend(milliseconds(work, seconds) for work in works)
    print(machine("k2", "pynini"))
    print(tabulate(rows.values(), headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
