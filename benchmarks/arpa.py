"""Reading an ARPA file, and loading it again from the cache, beside the KenLM inside ``flashlight-text``."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from flashlight.lib.text.decoder.kenlm import KenLM
from flashlight.lib.text.dictionary import Dictionary
from harness import Work, machine, peak_megabytes
from tabulate import tabulate
from zipf_trigrams import write_trigrams, zipf_text

import gtc_k2 as gtc

ROUNDS = 3


def kenlm_score(lm: Any, count: int) -> float:
    """The natural log probability of the sentence of the dictionary's first ``count`` words."""
    state = lm.start(False)
    total = 0.0
    for word in range(count):
        state, score = lm.score(state, word)
        total += score
    return (total + lm.finish(state)[1]) * np.log(10)


def measured(ngrams: int, folder: Path) -> list[list[object]]:
    """A row for each way of loading, with the median seconds and peak megabytes of alternating rounds."""
    path = folder / "lm.arpa"
    words = write_trigrams(path, ngrams)
    sentence = [words[number] for number in dict.fromkeys(zipf_text(len(words), 1, seed=0)[0])]
    cached = partial(gtc.read_arpa, path, cache_dir=folder)
    kenlm = partial(KenLM, str(path), Dictionary(sentence))
    count = len(cached().arrays.words)
    if not np.isclose(cached().score(sentence), kenlm_score(kenlm(), len(sentence)), rtol=1e-5):
        raise click.ClickException("the two models give different scores")
    works: dict[str, Work] = {
        "KenLM": kenlm,
        "`read_arpa`": partial(gtc.read_arpa, path),
        "`read_arpa`, from its cache": cached,
    }
    medians = np.median([[peak_megabytes(work) for work in works.values()] for _ in range(ROUNDS)], 0)
    return [
        [f"{count:,}", name, f"{seconds:.3f}", f"{seconds / medians[0, 1]:.2f}", f"{peak:.0f}"]
        for name, (peak, seconds) in zip(works, medians, strict=True)
    ]


@click.command()
@click.option(
    "--ngrams", multiple=True, default=[300_000, 3_000_000], show_default=True, type=click.IntRange(10**5, 5 * 10**7)
)
def main(ngrams: list[int]) -> None:
    """Print the time and the peak memory of loading synthetic trigram models."""
    rows = []
    for size in ngrams:
        with tempfile.TemporaryDirectory() as folder:
            rows += measured(size, Path(folder))
    click.echo(tabulate(rows, ["n-grams", "work", "s", "against KenLM", "peak MB"], "github", disable_numparse=True))
    click.echo(machine("flashlight-text"))


if __name__ == "__main__":
    main()
