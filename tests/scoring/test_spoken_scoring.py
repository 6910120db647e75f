"""Scoring in spoken forms, against enumeration of both sides' readings."""

import itertools
import json
import random

import kaldialign
import pytest
from tones import command

import gtc_k2 as gtc
from gtc_k2.scoring import nearest_path
from gtc_k2.scoring.error_rates import word_alignments


def sentences(text):
    choices = itertools.product(*(readings for _, readings in gtc.verbalize(text)))
    return [" ".join(words).split() for words in choices]


def cost(counts):
    return 4 * counts["substitutions"] + 3 * (counts["insertions"] + counts["deletions"])


def plain_cost(reference, hypothesis):
    edits = kaldialign.edit_distance(reference, hypothesis, sclite_mode=True)
    return 4 * edits["sub"] + 3 * (edits["ins"] + edits["del"])


def test_the_nearest_pair_of_readings_is_counted():
    rng = random.Random(0)
    words = ["105", "1", "5", "$5", "one", "Five.", "hundred", "and", "oh", "a/a", "dollars"]
    for _ in range(150):
        reference, hypothesis = (" ".join(rng.choices(words, k=rng.randint(least, 3))) for least in (1, 0))
        lowest = min(itertools.starmap(plain_cost, itertools.product(sentences(reference), sentences(hypothesis))))
        assert cost(gtc.count_errors({"u": reference}, {"u": hypothesis}, normalize=True).summary()) == lowest


@pytest.mark.parametrize("characters", [False, True])
@pytest.mark.parametrize(
    ("written", "spoken"),
    [("Enter 2981.", "ENTER TWO NINE EIGHT ONE"), ("Mr. Li\u2019s $5B", "mister li's 5 billion dollars")],
)
def test_either_side_may_be_written(written, spoken, characters):
    for reference, hypothesis in itertools.permutations([written, spoken]):
        assert gtc.count_errors({"u": reference}, {"u": hypothesis}, characters=characters, normalize=True).rate == 0


def test_other_numbers_are_errors_and_markup_still_holds():
    assert word_alignments({"u": "In 1984"}, {"u": "in 1985."}, normalize=True)["u"][-1] == ("four", "five")
    references = {"u": "(Uh) { 2 / to } go"}
    assert gtc.count_errors(references, {"u": "Two, go!"}, normalize=True, optional_words=True).rate == 0
    with pytest.raises(ValueError, match="only a reference may have"):
        gtc.count_errors({"u": "a"}, {"u": "{ a / b }"}, normalize=True)


def test_cutting_a_long_pair_where_it_agrees_changes_no_count(monkeypatch):
    rng = random.Random(0)
    reference = [
        str(rng.randint(90, 3000)) if rng.random() < 0.1 else "".join(rng.sample("aeioulrn", 4)) for _ in range(400)
    ]
    hypothesis = [word for word in reference if rng.random() < 0.9]
    said = [rng.choice([*readings]) for _, readings in gtc.verbalize(" ".join(reference))]
    pair = {"u": " ".join(said)}, {"u": " ".join(hypothesis)}
    exact = gtc.count_errors(*pair, normalize=True).summary()
    monkeypatch.setattr(nearest_path, "_EXACT_CELLS", 0)
    monkeypatch.setattr(nearest_path, "MAX_CELLS", 10**5)
    assert gtc.count_errors(*pair, normalize=True).summary() == exact
    with pytest.raises(ValueError, match="utterance u is too long to normalise"):
        gtc.count_errors({"u": "a " * 999}, pair[1], normalize=True)


def test_the_command(tmp_path, caplog):
    (tmp_path / "ref").write_text("u drei komma fünf prozent\n", "utf-8")
    (tmp_path / "hyp").write_text("u 3,5 %.\n")
    files = "score", "--reference", tmp_path / "ref", "--hypothesis", tmp_path / "hyp", "--json"
    assert json.loads(command(*files))["systems"][0]["wer"]["rate"] == 100
    assert "--normalize" in caplog.text
    assert json.loads(command(*files, "--normalize", "--language", "de"))["systems"][0]["wer"]["rate"] == 0
    assert "give both" in command(*files, "--language", "de", fails=True)
