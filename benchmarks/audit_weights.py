"""Fits the five weights of gtc_k2/auditing/odds.py, by a logistic regression on planted errors.

An utterance's log odds are those of its best edit. Each pair of a model and a corpus counts the same.
"""

import math
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from lhotse.cut import Cut
from scipy.optimize import minimize
from tabulate import tabulate

import gtc_k2 as gtc
from gtc_k2.auditing.disputes import DisputeSearch
from gtc_k2.auditing.edits import Edit, Phrase, edited
from gtc_k2.auditing.hypotheses import HypothesisSearch
from gtc_k2.auditing.odds import WEIGHTS, ErrorOdds, word_evidence
from gtc_k2.auditing.speller import Speller
from gtc_k2.auditing.transcript import letters_of
from gtc_k2.auditing.vocabulary import CorpusVocabulary

sys.path.append(str(Path(__file__).parents[1] / "recipes" / "an4"))
recipe: Any = import_module("audit")

PENALTY = 1e-4  # on the squared weights
Example = tuple[np.ndarray, bool]  # the ``[edits, weights]`` terms of an utterance, and whether its text is wrong


class NotingOdds(ErrorOdds):
    """Notes the terms that the weights multiply, for each edit that changes more than spaces."""

    terms: list[list[float]]

    def __call__(self, words: Sequence[Phrase], gains: Mapping[Edit, float], doubt: float) -> dict[Edit, float]:
        for edit, gain in gains.items():
            if gain > -math.inf and letters_of(*edited(words, [edit])) != letters_of(*edited(words, [])):
                changed, unknown_letters = self.size_of(words, edit)
                self.terms.append([1, gain / self._evidence, -changed, -unknown_letters, -math.sqrt(doubt)])
        return super().__call__(words, gains, doubt)


def examples(
    recognizer: gtc.Recognizer, truth: Sequence[Cut], draws: Sequence[Sequence[Cut]], chosen: Sequence[int]
) -> Iterator[Example]:
    """The ``chosen`` utterances of each corrupted copy of a corpus, whose other utterances only add rival words."""
    scores: dict[int, torch.Tensor] = {}
    for positions, log_probs, lengths in recognizer.scored_batches([truth[index] for index in chosen], 60):
        scores |= {chosen[at]: row[:length] for at, row, length in zip(positions, log_probs, lengths, strict=True)}
    speller = Speller(gtc.Labeller(recognizer.tokenizer, gtc.LabelConfig()), recognizer.merge_repeated)
    for cuts in draws:
        transcripts = [speller.transcript(cut.supervisions[0]) for cut in cuts]
        vocabulary = CorpusVocabulary(speller)
        for transcript in transcripts:
            vocabulary.add(transcript)
        hypotheses = HypothesisSearch(speller, vocabulary.grammar(), gtc.SearchConfig())
        heard_words = sum(len(nbest[0]) for nbest in hypotheses([*scores.values()]))
        odds = NotingOdds(word_evidence([*scores.values()], heard_words), vocabulary.spoken)
        search = DisputeSearch(speller, hypotheses, odds, min_log_odds=math.inf)  # so that no edit follows another
        for index, log_probs in scores.items():
            odds.terms = []
            search([transcripts[index]], [log_probs])
            if odds.terms:
                yield np.array(odds.terms), recipe.text_of(cuts[index]) != recipe.text_of(truth[index])


class Trials:
    """The examples of one model and corpus, end to end."""

    def __init__(self, found: Iterator[Example]) -> None:
        terms, is_wrong = zip(*found, strict=True)
        self._terms = np.concatenate(terms)
        self._starts = np.cumsum([0, *map(len, terms[:-1])])
        self.is_wrong = np.array(is_wrong)

    def loss(self, weights: np.ndarray) -> float:
        """The mean negative log probability of the truth."""
        log_odds = np.maximum.reduceat(self._terms @ weights, self._starts)
        return np.logaddexp(0, np.where(self.is_wrong, -log_odds, log_odds)).mean()


@click.command()
@click.option("--an4", required=True, type=Path, help="The corpus.")
@click.option("--an4-model", required=True, help="The draw-0/corrupted of recipes/an4/audit.py with its defaults.")
@click.option("--speechocean", required=True, type=Path, help="Its training set, in any form that prepare takes.")
@click.option("--model", default="hf:facebook/wav2vec2-base-960h", show_default=True, help="A pretrained model.")
def main(an4: Path, an4_model: str, speechocean: Path, model: str) -> None:
    """Print the fitted weights beside those in use, with the loss of both on each corpus."""
    truth = recipe.read_part(an4, "train")
    speakers = recipe.shuffled_speakers(truth)[: recipe.TUNING_SPEAKERS]
    tuning = [index for index, cut in enumerate(truth) if cut.supervisions[0].speaker in speakers]
    own = examples(gtc.load_recognizer(an4_model), truth, [recipe.corrupted(truth, 0.1, 0)], tuning)
    trials = {"AN4, own model": Trials(own)}
    learners = sorted(gtc.import_cuts(speechocean, "converted"), key=lambda cut: cut.supervisions[0].id)
    pretrained = gtc.load_recognizer(model)
    for name, cuts in {
        "AN4": [cut for cut in truth if cut.supervisions[0].speaker in speakers[:10]],
        "speechocean762": random.Random(0).sample(learners, 100),
    }.items():
        draws = [recipe.corrupted(cuts, 0.2, seed) for seed in (1, 2, 3)]
        trials[name] = Trials(examples(pretrained, cuts, draws, range(len(cuts))))
    fit = minimize(lambda w: sum(part.loss(w) for part in trials.values()) + PENALTY * w @ w, np.ones(len(WEIGHTS)))
    rows = [
        [name, *weights, *(part.loss(weights) for part in trials.values())]
        for name, weights in {"fitted": fit.x, "in use": np.array(WEIGHTS)}.items()
    ]
    click.echo(tabulate(rows, ["", *WEIGHTS._fields, *(f"loss: {name}" for name in trials)], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
