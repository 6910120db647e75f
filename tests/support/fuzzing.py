"""Damages samples of files at random, for the readers' tests."""

import json
import os
import re

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 100))

_NUMBERS = ["-1", "0", "1.5", "1e300", "1e999", "nan", "-inf", "9" * 30, "9" * 400, "9" * 5000, "\u0663", "\u00b2"]
_SPACES = ["", " ", "\t", "\n", "\r", "\x0c", "\x1f", "\x85", "\xa0", "\u2028", "\u200b", "\ufeff"]
_WORDS = ["é", "\u0301", "\u0130", "語", "\0", "null", "[]", "{}", "true", "<eps>", '""', "[[", "[" * 2000, "${a}"]
PIECES = [*_NUMBERS, *_SPACES, *_WORDS, *"[]{}(),:;\"'/@*|#$%-.<>\\"]
JSON_VALUES = [None, True, -1, 0, 1.5, 2**31, 10**400, -(10**400), 1e300, -1e300, "", " ", "a", [], {}, [[]], [None]]
JSON_VALUES += [float("nan"), float("inf"), -float("inf"), {"a": None}]


def damaged(text, rng):
    """``text`` with one to three faults in its words and signs, in its lines, or in its values if it is JSON."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        is_json = text.startswith(('{"', '[{"')) and rng.random() < 0.7
        text = (_with_other_value if is_json else rng.choice(_FAULTS))(text, rng)
    return text


def _with_other_words(text, rng):
    parts = re.findall(r"[\w.-]+|\W", text)
    start = rng.randrange(len(parts) + 1)
    parts[start : start + rng.choice([0, 1, 1, 1, 3])] = [rng.choice(rng.choice([PIECES, PIECES, parts or PIECES]))]
    return "".join(parts)


def _with_other_number(text, rng):
    numbers = list(re.finditer(r"\d+(\.\d+)?", text))
    if not numbers:
        return text
    number = rng.choice(numbers)
    return text[: number.start()] + rng.choice([*_NUMBERS, *"0123"]) + text[number.end() :]


def _with_other_lines(text, rng):
    """Leaves out a line, repeats one, or swaps two."""
    lines = text.splitlines(keepends=True) or [""]
    first, second = rng.randrange(len(lines)), rng.randrange(len(lines))
    lines[first], lines[second] = rng.choice(
        [("", lines[second]), (lines[first], lines[first] + lines[second]), (lines[second], lines[first])]
    )
    return "".join(lines)


def _cut_short(text, rng):
    return text[: rng.randrange(len(text) + 1)]


def _with_other_value(text, rng):
    """Replaces or leaves out one value of JSON Lines, at any depth."""
    try:
        values = [json.loads(line) for line in text.splitlines()]
    except (ValueError, RecursionError):
        return text
    places = [(values, index) for index in range(len(values))]
    for parent, key in places:
        if isinstance(child := parent[key], list | dict):
            places += [(child, inner) for inner in (child if isinstance(child, dict) else range(len(child)))]
    parent, key = rng.choice(places)
    parent[key] = rng.choice(JSON_VALUES)
    if rng.random() < 0.15:
        del parent[key]
    return "".join(json.dumps(value) + "\n" for value in values)


_FAULTS = [_with_other_words] * 4 + [_with_other_number] * 2 + [_with_other_lines] * 2 + [_cut_short]
