"""Each parser, given a damaged file, reads it or raises a ValueError that names it. FUZZ_ROUNDS=5000 tries harder."""

import random

import pytest
from fuzzing import ROUNDS, damaged
from parsers import PARSERS, write_surroundings

import gtc_k2 as gtc


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damaged")
    write_surroundings(folder)
    return folder


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_files(folder, name):
    sample, read = PARSERS[name]
    rng = random.Random(0)
    refusals = {}
    for text in [*(damaged(sample, rng) for _ in range(ROUNDS)), sample]:  # other samples need this one whole
        (folder / name).write_text(text, encoding="utf-8")
        try:
            read(folder / name)
        except ValueError as error:
            refusals[text] = str(error)
    assert sample not in refusals
    assert {text: message for text, message in refusals.items() if str(folder) not in message} == {}


def test_damaged_marks_in_a_transcript():
    rng, outcomes = random.Random(0), set()
    for _ in range(ROUNDS):
        try:
            graph = gtc.spell(damaged("a { b / a { a / @ } / * } <any> b", rng), {"a": [1], "b": [2]}, classes=3)
            outcomes.add(gtc.GraphBatch.build([graph]).num_arcs > 0)
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
