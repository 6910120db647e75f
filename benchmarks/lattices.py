"""The time and the peak memory of decoding graphs, language model graphs and lattices, at three sizes."""

import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import click
import k2
import torch
from harness import machine, peak_megabytes
from icefall_hlg import icefall_compiler
from tabulate import tabulate

import gtc_k2 as gtc

PHONES = 40
USUAL_NGRAMS, USUAL_WORDS = 3000, 15


def language(ngrams: int, folder: Path) -> tuple[dict[str, list[int]], gtc.NGramModel, Callable[[int], list[str]]]:
    """A synthetic lexicon, a trigram model of text that follows Zipf's law, and a function that draws such text."""
    rng = random.Random(0)
    lexicon = {f"w{n}": rng.choices(range(1, PHONES), k=rng.randint(2, 9)) for n in range(ngrams // 15)}
    weights = [*accumulate(1 / rank for rank in range(1, len(lexicon) + 1))]
    draw = partial(rng.choices, list(lexicon), cum_weights=weights)
    orders: list[set[tuple[str, ...]]] = [{(word,) for word in ["<s>", "</s>", *lexicon]}, set(), set()]
    while sum(map(len, orders)) < ngrams:
        sentence = ["<s>", *draw(k=10), "</s>"]
        for order in (2, 3):
            orders[order - 1].update(tuple(sentence[at : at + order]) for at in range(len(sentence) - order + 1))
    lines = ["\\data\\", *(f"ngram {order}={len(grams)}" for order, grams in enumerate(orders, 1))]
    for order, grams in enumerate(orders, 1):
        lines.append(f"\\{order}-grams:")
        for gram in sorted(grams):
            fields = [f"{-rng.uniform(0.3, 5 - order):.4f}", *gram, f"{-rng.random():.4f}"]
            lines.append(" ".join(fields if order < len(orders) else fields[:-1]))  # a trigram never backs off
    (folder / "lm.arpa").write_text("\n".join([*lines, "\\end\\", ""]))
    return lexicon, gtc.read_arpa(folder / "lm.arpa"), lambda count: draw(k=count)


def model_jobs(scale: int, folder: Path, icefall: Path | None) -> dict[str, Callable[[], Any]]:
    """Calls on a model of `USUAL_NGRAMS` times ``scale`` n-grams."""
    lexicon, lm, draw = language(USUAL_NGRAMS * scale, folder)
    grammar = gtc.Grammar(lexicon, lm)
    network = gtc.ConfusionNetwork([dict.fromkeys([*draw(4), None], 0.2) for _ in range(USUAL_WORDS)])
    model = lm.to_label_graph()
    peer = {"icefall's `compile_HLG`": icefall_compiler(icefall, lexicon, folder / "lm.arpa")} if icefall else {}
    return {
        "`LatticeDecoder`, compiling HLG": partial(gtc.LatticeDecoder, grammar),
        **peer,
        "`compose` a confusion network with the model": partial(gtc.compose, network, model),
        "the model's whole graph": lambda: lm.to_label_graph().arcs,
    }


def lattice_jobs(scale: int, folder: Path) -> dict[str, Callable[[], Any]]:
    """Calls on one utterance of `USUAL_WORDS` times ``scale`` words, with five frames for each phone."""
    lexicon, lm, draw = language(USUAL_NGRAMS, folder)
    decoder = gtc.LatticeDecoder(gtc.Grammar(lexicon, lm, lm_weight=0.5))
    phones = [phone for word in draw(USUAL_WORDS * scale) for phone in lexicon[word]]
    frames = torch.tensor([[label for phone in phones for label in (0, phone, phone, 0, 0)]])
    noise = 1.5 * torch.randn(*frames.shape, PHONES, generator=torch.Generator().manual_seed(0))
    scores = (noise + 8 * torch.nn.functional.one_hot(frames, PHONES)).log_softmax(2)
    lattices = decoder.lattices(scores)
    dense = k2.DenseFsaVec(scores, torch.tensor([[0, 0, frames.shape[1]]], dtype=torch.int32))
    return {
        "`k2.intersect_dense_pruned` alone": partial(k2.intersect_dense_pruned, decoder.graph, dense, 20, 8, 30, 10000),
        "`LatticeDecoder.lattices`": partial(decoder.lattices, scores),
        "`LatticeDecoder.search`, 20-best": partial(decoder.search, scores, nbest=20),
        "`lattice_graphs` of tokens": partial(gtc.lattice_graphs, lattices),
        "`lattice_graphs` of words": partial(gtc.lattice_graphs, lattices, units="words"),
        "`lattice_networks` of tokens": partial(gtc.lattice_networks, lattices),
        "`lattice_networks` of words": partial(gtc.lattice_networks, lattices, units="words"),
    }


def measured(work: Callable[[], Any], repeats: int) -> tuple[float, float]:
    """The least processor time of the runs, in milliseconds, and the most memory, in megabytes."""
    runs = []
    for _ in range(repeats):
        start = time.process_time()
        megabytes, _ = peak_megabytes(work)
        runs.append((1e3 * (time.process_time() - start), megabytes))
    return min(run[0] for run in runs), max(run[1] for run in runs)


@click.command()
@click.option("--repeats", default=2, help="Runs of each call at each size.")
@click.option(
    "--icefall", type=click.Path(exists=True, path_type=Path), help="A checkout of icefall. This needs kaldilm."
)
def main(repeats: int, icefall: Path | None) -> None:
    """Print the table. The usual model has 3,000 n-grams, and the usual utterance 15 words. This needs k2."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for make_jobs in (partial(model_jobs, icefall=icefall), lattice_jobs):
            sizes = [make_jobs(scale, Path(folder)) for scale in (1, 10, 100)]
            for name, usual in sizes[0].items():
                usual()
                results = [measured(jobs[name], repeats) for jobs in sizes]
                rows.append([name, *(milliseconds for milliseconds, _ in results), results[-1][1]])
    print(machine("k2"), end="\n\n")
    print(
        tabulate(
            rows, ["call", "usual, ms", "10 times, ms", "100 times, ms", "100 times, MB"], "github", floatfmt=".1f"
        )
    )


if __name__ == "__main__":
    main()
