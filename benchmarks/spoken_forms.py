"""How often `verbalize` has the reading of a number that was said in Earnings-21, and its speed beside wetext's.

The data is the ``earnings21`` folder of github.com/revdotcom/speech-datasets (Del Rio et al., 2021; CC BY-SA 4.0), of
which only the transcripts and outputs are read. Its references write numbers in digits. What was said is taken from
the outputs of Rev's Kaldi and ESPnet models, which write words: a number counts if both have the reference's words on
either side of it, and the same words in between. An error that both make counts as a miss.

Some references have lost the last digit of each number before a full stop ("in 202."), so the figures are given both
for all numbers and for those that do not end a sentence.
"""

import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from harness import machine
from tabulate import tabulate

import gtc_k2 as gtc

RECOGNISERS = "output/rev/kaldi/nlp", "output/rev/espnet/nlp"
SCALES = "hundred", "thousand", "million", "billion", "trillion"
SPLITS = {"dev": slice(0, None, 2), "test": slice(1, None, 2)}  # of the calls, in the order of their ids


class Number(NamedTuple):
    """The written words from ``start`` up to ``end`` of a call, and what was said for them."""

    start: int
    end: int
    said: str


def rows_of(path: Path) -> list[list[str]]:
    """The rows of an nlp file, whose columns 0, 4 and 6 are the token, its punctuation and its tags."""
    return [line.split("|") for line in path.read_text("utf-8").splitlines()[1:]]


def matching_positions(words: list[str], output: list[str]) -> Iterator[tuple[int, int]]:
    """Pairs of positions with the same word. The quick first pass ignores frequent words, so its gaps get a second."""
    for _, start, end, first, last in SequenceMatcher(None, words, output).get_opcodes():
        for block in SequenceMatcher(None, words[start:end], output[first:last], autojunk=False).get_matching_blocks():
            yield from ((start + block.a + step, first + block.b + step) for step in range(block.size))


def said_numbers(folder: Path, call: str, tokens: list[str]) -> tuple[list[Number], int]:
    """The numbers on which both recognisers agree, and the count of all numbers."""
    text = "".join("n" if re.search(r"\d", token) else "s" if token in SCALES else "w" for token in tokens)
    spans = [match.span() for match in re.finditer("(?:n+s*)+", text)]
    words = [token.lower() if kind == "w" else "" for token, kind in zip(tokens, text, strict=True)]
    outputs = []
    for recogniser in RECOGNISERS:
        output = " ".join(row[0] for row in rows_of(folder / recogniser / f"{call}.nlp")).lower().split()
        matches = dict(matching_positions(words, output))
        outputs.append(
            {
                (start, end): " ".join(output[matches[start - 1] + 1 : matches[end]]).replace("-", " ")
                for start, end in spans
                if start - 1 in matches and end in matches
            }
        )
    agreed = outputs[0].items() & outputs[1].items()
    # The recognisers write a few terms, such as "q3", with digits, which does not show how they were said.
    return sorted(Number(*span, said) for span, said in agreed if said and not re.search(r"\d", said)), len(spans)


def probability(readings: list[dict[str, float]], said: str) -> float:
    """The probability of ``said`` as one reading of each word in turn."""
    rests = defaultdict(float, {f"{said} ": 1.0})
    for choices in readings:
        following: defaultdict[str, float] = defaultdict(float)
        for rest, weight in rests.items():
            for words, share in choices.items():
                if rest.startswith(prefix := f"{words} ".lstrip()):
                    following[rest.removeprefix(prefix)] += weight * share
        rests = following
    return rests[""]


def candidates_of(rows: list[list[str]], normalisations: dict) -> Iterator[dict[str, float]]:
    """The corpus's own candidates for each of these tokens, or for each run of them that has one tag."""
    previous = None
    for row in rows:
        tag = re.search(r"\d+", row[6])
        entry = normalisations.get(tag[0]) if tag else None
        if entry is None:
            yield {row[0].lower(): 1.0}
        elif entry is not previous:
            readings = (" ".join(candidate["verbalization"]) for candidate in entry["candidates"])
            yield {reading.lower().replace("-", " "): 1.0 for reading in readings}
        previous = entry


def share_with_interval(counts: np.ndarray, totals: np.ndarray) -> str:
    """A percentage, with its 95% interval from resampling the calls."""
    draws = np.random.default_rng(0).integers(len(totals), size=(2000, len(totals)))
    low, high = np.percentile(100 * counts[draws].sum(1) / totals[draws].sum(1), [2.5, 97.5])
    return f"{100 * counts.sum() / totals.sum():.1f} ({low:.1f} to {high:.1f})"


def words_per_second(normalise: Callable[[str], object], sentences: list[str]) -> float:
    """The speed of one pass over sentences that ``normalise`` has not seen, in CPU time."""
    normalise("It loads 1 time.")
    start = time.process_time()
    for sentence in sentences:
        normalise(sentence)
    return sum(len(sentence.split()) for sentence in sentences) / (time.process_time() - start)


def print_speeds(texts: list[str], count: int) -> None:
    """Time the first ``count`` sentences that have a digit."""
    from wetext import Normalizer

    sentences = [sentence for text in texts for sentence in re.split(r"(?<=[.?]) ", text) if re.search(r"\d", sentence)]
    ours = words_per_second(gtc.verbalize, sentences[:count])
    theirs = words_per_second(Normalizer(lang="en", operator="tn").normalize, sentences[:count])
    print(f"Words a second: {ours:,.0f} with all readings, and {theirs:,.0f} for wetext's one ({ours / theirs:.0f}x)")
    print(machine("num2words", "wetext"))


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--split", type=click.Choice([*SPLITS]), default="test", help="The rules were developed on dev.")
@click.option("--sentences", default=300, help="How many to time beside wetext; 0 for none.")
@click.option("--misses", is_flag=True, help="List the numbers whose reading is missing.")
def main(folder: Path, split: str, sentences: int, misses: bool) -> None:
    paths = sorted((folder / "transcripts/nlp_references").glob("*.nlp"))[SPLITS[split]]
    texts = [" ".join(row[0] + row[4] for row in rows_of(path)) for path in paths]
    if sentences:
        print_speeds(texts, sentences)
    counts = np.zeros((2, len(paths), 5), int)  # for all numbers, and for those inside a sentence
    total = 0
    for call, (path, text) in enumerate(zip(paths, texts, strict=True)):
        rows = rows_of(path)
        normalisations = json.loads((folder / f"transcripts/normalizations/{path.stem}.norm.json").read_text("utf-8"))
        forms = gtc.verbalize(text.replace("*", r"\*"))  # a key of the telephone, not a wildcard
        if len(forms) != len(rows):
            raise click.ClickException(f"{path}: its {len(rows)} tokens make {len(forms)} words")
        numbers, count = said_numbers(folder, path.stem, [row[0] for row in rows])
        total += count
        for start, end, said in numbers:
            readings = [choices for _, choices in forms[start:end]]
            is_covered = probability(readings, said) > 0
            is_first = " ".join(next(iter(choices)) for choices in readings).split() == said.split()
            is_candidate = probability([*candidates_of(rows[start:end], normalisations)], said) > 0
            is_inside = not re.search(r"\d\.$", forms[end - 1][0])
            counts[: 1 + is_inside, call] += [1, is_covered, is_first, is_candidate, sum(map(len, readings))]
            if misses and is_inside and not is_covered:
                print(" ".join(written for written, _ in forms[start - 1 : end + 1]), "->", said)
    agreed, *_, sizes = counts[0].sum(0)
    print(f"{len(paths)} calls with {total:,} numbers; {sizes / agreed:.1f} readings a number")
    table = [["numbers on which the recognisers agree", *counts[:, :, 0].sum(1)]]
    for column, name in enumerate(["among our readings", "our likeliest reading", "among the corpus's candidates"], 1):
        table.append([f"% that are {name}", *(share_with_interval(part[:, column], part[:, 0]) for part in counts)])
    print(tabulate(table, ["", "all", "not before a full stop"], "github"))


if __name__ == "__main__":
    main()
