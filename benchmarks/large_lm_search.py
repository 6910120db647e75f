"""Beam search under a large trigram model and its lexicon, beside flashlight-text with KenLM, on one thread each.

The acoustic scores are synthetic: noise, with a peak of random height at each frame's true label. The peer tries only a
frame's ten best tokens, and gtc-k2 every token that could enter the beam, so compare the rows by their WER too.
"""

import math
import random
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import torch
from harness import Row, machine, quartiles, table
from search import flashlight_search, our_search, read_kenlm, word_error_rate
from trained_models import Task
from zipf_trigrams import write_trigrams, zipf_text

import gtc_k2 as gtc

UTTERANCES = 100
PEER = "flashlight-text"
WER_TOLERANCE = 0.5  # by which ours may be the worse one


def synthetic_task(name: str, classes: int, separator: int | None, words: list[str], lm: Path) -> Task:
    """Random spellings, of which frequent words have the short ones, and the scores of unseen sentences."""
    rng = random.Random(0)
    lexicon = {
        word: rng.choices(range(2, classes), k=math.ceil(math.log(rank, classes / 4)) + rng.randrange(2))
        for rank, word in enumerate(words, 2)
    }
    sentences = [[words[number] for number in row] for row in zipf_text(len(words), UTTERANCES, seed=1)]
    joint = [] if separator is None else [separator]
    log_probs = []
    for sentence in sentences:
        tokens = [token for word in sentence for token in joint + lexicon[word]][len(joint) :]
        labels = torch.tensor([label for token in tokens for label in (token, 0)])
        # The noise's highest value grows with the classes, so the peaks do too.
        peaks = 6 + 2.4 * math.log(classes) ** 0.5 + 3 * torch.randn(len(labels), 1)
        noise = 2 * torch.randn(len(labels), classes)
        log_probs.append((noise + peaks * torch.nn.functional.one_hot(labels, classes)).log_softmax(1))
    tokenizer: Any = SimpleNamespace(encode=lexicon.get, separator=separator, symbols=range(classes))
    return Task(name, tokenizer, log_probs, [*map(" ".join, sentences)], words, lm)


def search_row(task: Task, beam: int, lm: gtc.NGramModel, kenlm: Any) -> Row:
    """The times of decoding all utterances, after a check that ours finds hypotheses as good as the peer's."""
    decoders = our_search(task, beam, lm), flashlight_search(task, beam, kenlm)
    ours, theirs = (word_error_rate(task, decode()) for decode in decoders)
    if ours > theirs + WER_TOLERANCE:
        raise click.ClickException(f"{task.name}, beam {beam}: our WER is {ours:.1f}, and the peer's {theirs:.1f}")
    frames = sum(map(len, task.log_probs))
    work = f"{task.name}, {frames:,} frames, beam {beam} (WER {ours:.1f}, the peer's {theirs:.1f})"
    return Row(work, PEER, *quartiles(*decoders))


@click.command()
@click.option("--ngrams", default=3_000_000, show_default=True, type=click.IntRange(10**5, 5 * 10**7))
@click.option("--beam", "beams", multiple=True, default=[20, 100], show_default=True)
def main(ngrams: int, beams: list[int]) -> None:
    """Print the times of building the `Grammar` or the peer's trie, and of searching. arpa.py times the reading."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "lm.arpa")
        words = write_trigrams(path, ngrams)
        tasks = [synthetic_task("characters", 29, 1, words, path), synthetic_task("500 pieces", 500, None, words, path)]
        lm = gtc.read_arpa(path)
        kenlm = read_kenlm(tasks[0])
    rows = []
    for task in tasks:
        builders = partial(our_search, task, 1, lm), partial(flashlight_search, task, 1, kenlm)
        rows.append(Row(f"{task.name}, building the `Grammar` or the trie", PEER, *quartiles(*builders)))
        rows += [search_row(task, beam, lm, kenlm) for beam in beams]
    click.echo(f"{len(lm.arrays.words):,} n-grams, {len(words):,} words, {UTTERANCES} utterances")
    click.echo(table(rows))
    click.echo(machine(PEER))


if __name__ == "__main__":
    main()
