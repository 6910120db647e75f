"""Damages samples of files at random, for the readers' tests."""

import os
import re

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
PIECES = [
    "",
    " ",
    "\t",
    "\n",
    "\r",
    "-1",
    "0",
    "1e999",
    "nan",
    "-inf",
    "9" * 30,
    "1.5",
    "é",
    "\u2028",
    "null",
    "[]",
    "{}",
    "true",
]
PIECES += [*"[]{}(),:;\"'/@*|#$", "<eps>", '""', "[[", "${a}"]


def damaged(text, rng):
    """``text`` with one to three of its words or signs replaced, or with others put in."""
    parts = re.findall(r"[\w.-]+|\W", text)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(parts) + 1)
        parts[start : start + rng.choice([0, 1, 1, 1, 3])] = [rng.choice(rng.choice([PIECES, PIECES, parts or PIECES]))]
    return "".join(parts)
