"""`vote` on CrowdSpeech, beside crowd-kit's ROVER and the outputs that the corpus's authors released.

CrowdSpeech (Pavlichenko, Stelmakh and Ustalov, 2021; CC BY 4.0) has seven people's transcripts of each development and
test utterance of LibriSpeech. The metric is theirs: the mean of the utterances' WERs, after their normalisation.
"""

import csv
import random
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import click
import kaldialign
import numpy as np
from scipy.optimize import minimize
from tabulate import tabulate

import gtc_k2 as gtc
from gtc_k2.scoring.reliability import COEFFICIENTS, estimate
from gtc_k2.scoring.voting import AlignedUtterance, Voter, vote_table

Texts = dict[str, str]  # by utterance
Sources = dict[str, Texts]  # by worker

RESAMPLES = 2000
BIN_EDGES = [0, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 1]


def normalized(text: str) -> str:
    """The authors' normalisation of English. It deletes each run of several blanks, and so joins two words."""
    return re.sub(r"[^\w' ]", "", re.sub(r"\s\s+", "", text.lower()).strip())


def read_rows(path: Path) -> list[list[str]]:
    """The rows of a file with tabs that are not empty."""
    with path.open(encoding="utf-8", newline="") as file:
        return [row for row in csv.reader(file, delimiter="\t") if any(row)]


def read_part(folder: Path, part: str) -> tuple[Texts, Sources]:
    """The normalised references, and the workers' transcripts as they typed them."""
    references = {name: normalized(text) for name, text in read_rows(folder / f"crowdspeech-{part}-gt.txt")}
    sources: Sources = defaultdict(dict)
    for name, text, worker in read_rows(folder / f"crowdspeech-{part}-crowd.tsv")[1:]:
        sources[worker][name] = text
    return references, sources


def converted(sources: Sources, convert: Callable) -> dict:
    """The sources with each transcript converted."""
    return {worker: {name: convert(text) for name, text in texts.items()} for worker, texts in sources.items()}


def by_utterance(sources: Sources) -> dict[str, Texts]:
    """Each utterance's transcripts, by worker."""
    utterances: dict[str, Texts] = defaultdict(dict)
    for worker, texts in sources.items():
        for name, text in texts.items():
            utterances[name][worker] = text
    return utterances


def consensus(networks: Mapping[str, gtc.ConfusionNetwork]) -> Texts:
    """The text of each network's consensus."""
    return {name: " ".join(network.consensus()) for name, network in networks.items()}


def rover(sources: Sources) -> Callable[[], Texts]:
    """crowd-kit's ROVER, ready to be timed without its import and its table."""
    import pandas as pd
    from crowdkit.aggregation import ROVER

    rows = [(name, worker, text) for worker, texts in sources.items() for name, text in texts.items()]
    table = pd.DataFrame(rows, columns=["task", "worker", "text"])
    return lambda: ROVER(str.split, " ".join).fit_predict(table).to_dict()


def error_rates(references: Texts, hypotheses: Texts) -> np.ndarray:
    """Each utterance's WER in percent."""
    pairs = ((text.split(), normalized(hypotheses[name]).split()) for name, text in references.items())
    return np.array([100 * kaldialign.edit_distance(truth, words)["total"] / len(truth) for truth, words in pairs])


def with_interval(differences: np.ndarray) -> str:
    """The mean of the utterances' differences, and its 95% bootstrap interval."""
    draws = np.random.default_rng(0).choice(differences, (RESAMPLES, len(differences))).mean(1)
    low, high = np.percentile(draws, [2.5, 97.5])
    return f"{differences.mean():+.2f} ({low:+.2f} to {high:+.2f})"


def true_entries(slots: Sequence[Collection[str | None]], reference: Sequence[str]) -> list[str | None]:
    """For each slot, the reference's word on the path with the fewest edits, or None where the path skips it."""
    columns = np.arange(len(reference) + 1)
    costs = [columns]
    mismatches = [np.array([word not in slot for word in reference]) for slot in slots]
    for slot, mismatch in zip(slots, mismatches, strict=True):
        row = costs[-1] + (None not in slot)
        row[1:] = np.minimum(row[1:], costs[-1][:-1] + mismatch)
        costs.append(np.minimum.accumulate(row - columns) + columns)
    truth: list[str | None] = [None] * len(slots)
    index = len(slots)
    column = len(reference)
    while index and column:
        if costs[index][column] == costs[index - 1][column - 1] + mismatches[index - 1][column - 1]:
            index -= 1
            column -= 1
            truth[index] = reference[column]
        elif costs[index][column] == costs[index][column - 1] + 1:
            column -= 1
        else:
            index -= 1
    return truth


def calibration(networks: Mapping[str, gtc.ConfusionNetwork], references: Texts) -> list[str]:
    """Each bin's mean probability and share of true entries, over the disputed slots that hold the truth.

    The last two figures are the expected calibration error, and that error over all disputed slots.
    """
    rows = []
    for name, network in networks.items():
        slots = network.slots
        for slot, truth in zip(slots, true_entries(slots, references[name].split()), strict=True):
            rows += [(p, word == truth, truth in slot) for word, p in slot.items() if len(slot) > 1]
    probabilities, is_true, holds_truth = np.array(rows).T
    bins = np.digitize(probabilities, BIN_EDGES[1:-1])
    cells = []
    for index in range(len(BIN_EDGES) - 1):
        members = (bins == index) & (holds_truth > 0)
        cells.append(f"{probabilities[members].mean():.2f}: {is_true[members].mean():.2f}" if members.any() else "")
    for counted in (holds_truth, np.ones(len(bins))):
        cells.append(f"{np.abs(np.bincount(bins, (probabilities - is_true) * counted)).sum() / counted.sum():.3f}")
    return cells


def compare(folder: Path, part: str, with_peer: bool) -> None:
    """Print the WERs, the times and the calibration on one part."""
    references, typed = read_part(folder, part)
    sources = converted(typed, normalized)
    header, *released = read_rows(folder / f"crowdspeech-{part}-baselines.tsv")
    outputs = {
        title: {row[0]: row[header.index(column)] for row in released}
        for title, column in [("The authors' ROVER", "rover_result"), ("The authors' T5, supervised", "t5_result")]
    }
    baselines = [error_rates(references, texts) for texts in outputs.values()]
    networks: dict[str, Mapping[str, gtc.ConfusionNetwork]] = {}

    def merged(title: str, merge: Callable[[], Mapping[str, gtc.ConfusionNetwork]]) -> Callable[[], Texts]:
        return lambda: consensus(networks.setdefault(title, merge()))

    merges = {
        "`confusion_network`": lambda: {
            name: gtc.confusion_network([*texts.values()]) for name, texts in by_utterance(sources).items()
        },
        "`vote`": lambda: gtc.vote(sources).networks,
        "`vote` on spoken forms": lambda: gtc.vote(converted(typed, gtc.verbalize)).networks,
    }
    systems = {"crowd-kit's ROVER": rover(sources)} if with_peer else {}
    systems |= {title: merged(title, merge) for title, merge in merges.items()}
    gtc.vote({"a": {"warm-up": "{ a / b }"}, "b": {"warm-up": "a"}})
    seconds = {}
    for title, system in systems.items():
        start = time.process_time()
        outputs[title] = system()
        seconds[title] = time.process_time() - start
    rows = []
    for title, texts in outputs.items():
        rates = error_rates(references, texts)
        rows.append([title, rates.mean(), *(with_interval(rates - other) for other in baselines), seconds.get(title)])
    headers = [part, "WER %", "against their ROVER", "against their T5", "CPU s"]
    click.echo(tabulate(rows, headers, "github", floatfmt=".2f") + "\n")
    rows = [[title, *calibration(networks[title], references)] for title in ("`confusion_network`", "`vote`")]
    headers = ["probability: share true", *(f"to {edge}" for edge in BIN_EDGES[1:]), "ECE", "ECE, all slots"]
    click.echo(tabulate(rows, headers, "github", disable_numparse=True) + "\n")


def fit(folder: Path, rounds: int = 4) -> dict[str, float]:
    """The coefficients that make the true entries likeliest on the development sets, with 7, 4 and 3 workers."""
    rng = random.Random(0)
    sets = []
    for part, workers in [("dev-clean", 7), ("dev-other", 7), ("dev-clean", 3), ("dev-other", 4)]:
        references, typed = read_part(folder, part)
        utterances = []
        is_true = []
        for name, texts in by_utterance(converted(typed, normalized)).items():
            chosen = rng.sample(sorted(texts), min(workers, len(texts)))
            utterance = AlignedUtterance.of([Voter(worker, texts[worker].split()) for worker in chosen])
            symbols = [*utterance.symbols, None]
            slots = [{symbols[code] for code in utterance.entry_codes[row]} for row in utterance.vote_entries]
            truth = true_entries(slots, references[name].split())
            is_true += [
                symbols[c] == truth[s] for s, c in zip(utterance.entry_slots, utterance.entry_codes, strict=True)
            ]
            utterances.append(utterance)
        sets.append((vote_table(utterances)[0], np.array(is_true)))

    def loss(values: np.ndarray, features: Sequence[np.ndarray]) -> tuple[float, np.ndarray]:
        total = 0.0
        gradient = np.zeros(len(values))
        for (table, is_true), matrix in zip(sets, features, strict=True):
            probabilities = table.softmax(values @ matrix)
            holds_truth = np.bincount(table.entry_slots, is_true)[table.entry_slots]
            total -= np.log(probabilities[is_true]).sum()
            gradient += matrix @ (probabilities * holds_truth - is_true)
        return total, gradient

    # The features depend on the coefficients, so the two are computed in turn.
    coefficients = dict.fromkeys(COEFFICIENTS, 0.0) | {"votes": 2.0}
    for _ in range(rounds):
        estimates = [estimate(table, coefficients).features for table, _ in sets]
        features = [np.stack([by_name[name] for name in coefficients]) for by_name in estimates]
        values = minimize(loss, [*coefficients.values()], (features,), "L-BFGS-B", jac=True).x
        coefficients = dict(zip(coefficients, values.round(2).tolist(), strict=True))
    return coefficients


@click.command()
@click.option("--data-dir", required=True, type=Path, help="The data folder of the CrowdSpeech repository.")
@click.option("--part", "parts", multiple=True, default=["test-clean", "test-other"], show_default=True)
@click.option("--peer/--no-peer", default=True, help="Run crowd-kit's ROVER, which must be installed.")
@click.option("--fit", "fits", is_flag=True, help="Only print the coefficients of gtc_k2/scoring/reliability.py.")
def main(data_dir: Path, parts: list[str], peer: bool, fits: bool) -> None:
    """Print each system's WER with paired intervals, its time, and the calibration of the slots."""
    if fits:
        click.echo(fit(data_dir))
    for part in [] if fits else parts:
        compare(data_dir, part, peer)


if __name__ == "__main__":
    main()
