"""How well word confidences are calibrated: the posterior against rival words, beside the mean frame probability.

Each corpus's speakers are split once. The scale of the scores is chosen on the first part, and the confidences of
``gtc-k2 transcribe`` are scored on the second.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch
from lhotse.cut import Cut
from scipy.stats import rankdata
from tabulate import tabulate

import gtc_k2 as gtc
from gtc_k2.inference.transcription.words import SCALE, WordDecoder
from gtc_k2.scoring.error_rates import word_alignments

SCALES = 0.4, 0.6, 0.8, 1.0, 1.2, 1.4
TUNING_EVERY = 3  # every third speaker, in the order of their names
BINS = 10
RESAMPLES = 1000
CLIP = 1e-4  # confidences are written with four decimals

Measure = Callable[[np.ndarray, np.ndarray], float]


class Utterance(NamedTuple):
    """A reference, and the model's scores for its audio."""

    text: str
    log_probs: torch.Tensor  # [1, frames, classes]


def ece(correct: np.ndarray, confidences: np.ndarray) -> float:
    """Expected calibration error: the mean gap between confidence and accuracy over bins of equal width."""
    bins = (confidences * BINS).astype(int).clip(max=BINS - 1)
    return float(np.abs(np.bincount(bins, confidences - correct)).sum() / len(correct))


def nce(correct: np.ndarray, confidences: np.ndarray) -> float:
    """NIST's normalised cross entropy: 1 is perfect, and 0 is what the accuracy would get as every confidence."""

    def entropy(probabilities: np.ndarray) -> float:
        return float(-np.log(np.where(correct, probabilities, 1 - probabilities).clip(CLIP)).sum())

    return 1 - entropy(confidences) / entropy(correct.mean())


def auc(correct: np.ndarray, confidences: np.ndarray) -> float:
    """The probability that a right word has a higher confidence than a wrong one."""
    right = correct.sum()
    return float((rankdata(confidences)[correct == 1].sum() - right * (right + 1) / 2) / right / (len(correct) - right))


def rated(model: gtc.Recognizer, utterances: Sequence[Utterance], scale: float) -> list[np.ndarray]:
    """For each utterance, ``[words, 3]``: whether a word is right, its posterior and its mean frame probability."""
    decoder = WordDecoder(model, gtc.SearchConfig(), scale)
    tables = []
    for text, log_probs in utterances:
        lengths = torch.tensor([log_probs.shape[1]])
        best = decoder.decoder(log_probs, lengths)[0][0]
        (words,) = decoder.words_of(log_probs, lengths, [best])
        (path,) = gtc.align(log_probs, [best.tokens])
        means = [span.confidence for span in path.grouped(model.tokenizer.word_spans(best.tokens))]
        pairs = word_alignments({"": text}, {"": " ".join(word.text for word in words)})[""]
        correct = [reference == hypothesis for reference, hypothesis in pairs if hypothesis]
        tables.append(np.array([correct, [word.confidence for word in words], means], float).T)
    return tables


def with_intervals(measure: Measure, tables: Sequence[np.ndarray]) -> list[str]:
    """The measure of both confidences and its difference, each with the 95% interval from resampling utterances."""
    draws = np.random.default_rng(0).integers(len(tables), size=(RESAMPLES, len(tables)))
    values = []
    for draw in [range(len(tables)), *draws]:
        correct, posteriors, means = np.concatenate([tables[index] for index in draw]).T
        ours, theirs = measure(correct, posteriors), measure(correct, means)
        values.append([ours, theirs, ours - theirs])
    lows, highs = np.percentile(values[1:], [2.5, 97.5], axis=0)
    return [f"{value:.3f} ({low:.3f} to {high:.3f})" for value, low, high in zip(values[0], lows, highs, strict=True)]


def scored(model: gtc.Recognizer, cuts: Sequence[Cut], most: int) -> list[Utterance]:
    """At most ``most`` of the cuts, evenly spaced, with the model's scores."""
    chosen = cuts[:: -(-len(cuts) // most)]
    return [Utterance(cut.supervisions[0].text, model.log_probs_of(cut)[None]) for cut in chosen]


@click.command()
@click.option("--corpus", "corpora", required=True, multiple=True, type=(str, Path), help="A model and test cuts.")
@click.option("--utterances", default=200, show_default=True, help="The most to score; half as many choose the scale.")
def main(corpora: list[tuple[str, Path]], utterances: int) -> None:
    """Print the NCE of each scale on the tuning speakers, and all measures on the others."""
    tuning_rows = []
    rows = []
    for source, manifest in corpora:
        model = gtc.load_recognizer(source)
        cuts = list(gtc.stream_utterances(manifest))
        tuning_speakers = sorted({cut.supervisions[0].speaker for cut in cuts})[::TUNING_EVERY]
        tuning = scored(model, [cut for cut in cuts if cut.supervisions[0].speaker in tuning_speakers], utterances // 2)
        test = scored(model, [cut for cut in cuts if cut.supervisions[0].speaker not in tuning_speakers], utterances)
        tuning_rows.append([nce(*np.concatenate(rated(model, tuning, scale)).T[:2]) for scale in SCALES])
        tables = rated(model, test, SCALE)
        correct = np.concatenate(tables)[:, 0]
        name = f"{manifest.name}: {len(test)} utterances, {len(correct)} words, {100 * correct.mean():.1f}% right"
        for measure in (ece, nce, auc):
            rows.append([name if measure is ece else "", measure.__name__.upper(), *with_intervals(measure, tables)])
    names = [*(manifest.name for _, manifest in corpora), "mean"]
    cells = [[name, *row] for name, row in zip(names, [*tuning_rows, np.mean(tuning_rows, 0)], strict=True)]
    click.echo(tabulate(cells, ["NCE on the tuning speakers, by scale", *map(str, SCALES)], "github", floatfmt=".3f"))
    click.echo()
    click.echo(
        tabulate(rows, ["other speakers", "", f"posterior, scale {SCALE}", "mean frame", "difference"], "github")
    )


if __name__ == "__main__":
    main()
