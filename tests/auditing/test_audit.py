"""Audits of made-up log probabilities, in which it is known what was said and when."""

import json
import math
import re
from dataclasses import replace
from itertools import chain, product
from string import ascii_lowercase

import numpy as np
import pytest
import torch

import gtc_k2 as gtc
from gtc_k2.auditing import odds
from gtc_k2.auditing.results import MAX_ALTERNATIVES, alternatives
from gtc_k2.inference.saved_log_probs import utterances_in

FRAME_SECONDS = 0.04
WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "rug", "two", "nine", "eight", "one", "five"]
PIECES = ["▁" + letter for letter in ascii_lowercase] + list(ascii_lowercase)
SYMBOLS = {"words": WORDS, "letters": ["|", *ascii_lowercase], "pieces": PIECES}
SENTENCE = "the cat sat on the mat"


def tokens_of(kind, text):
    if kind == "words":
        return text.split()
    if kind == "letters":
        return list(text.replace(" ", "|") + "|")  # as wav2vec2 ends an utterance
    return [piece for word in text.split() for piece in ("▁" + word[0], *word[1:])]


def saved(folder, symbols, pairs):
    """A recogniser and its cuts for ``(tokens said, text)``. Token ``i`` is in frame ``3 * i + 2``."""
    symbols = ["<blk>", *symbols]
    folder.mkdir(exist_ok=True)
    (folder / "tokens.txt").write_text("".join(f"{name} {at}\n" for at, name in enumerate(symbols)), "utf-8")
    (folder / "log_probs.json").write_text(json.dumps({"frame_seconds": FRAME_SECONDS}))
    (folder / "text").write_text("".join(f"u{at} {text}\n" for at, (_, text) in enumerate(pairs)), "utf-8")
    arrays = {}
    for at, (tokens, _) in enumerate(pairs):
        scores = np.random.default_rng(at).normal(0, 0.3, (3 * len(tokens) + 4, len(symbols)))
        path = [0, 0, *(column for token in tokens for column in (symbols.index(token), 0, 0)), 0, 0]
        scores[np.arange(len(path)), path] += 10
        arrays[f"u{at}"] = scores
    np.savez(folder / "scores.npz", **arrays)
    return gtc.load_recognizer(folder), list(utterances_in(folder))


def audited(folder, pairs, kind="letters", config=None):
    """The findings for ``(what was said, text)``, in that order."""
    result = gtc.audit(*saved(folder, SYMBOLS[kind], [(tokens_of(kind, said), text) for said, text in pairs]), config)
    return sorted(result, key=lambda finding: int(finding.id[1:]))


def named(finding):
    return [(suspect.kind, suspect.written, suspect.heard) for suspect in finding.suspects]


@pytest.mark.parametrize("kind", SYMBOLS)
def test_each_kind_of_error_is_named_and_ranked_first(tmp_path, kind):
    cases = {
        SENTENCE: [],
        "the dog sat on the mat": [("substituted", "dog", "cat")],
        "the cat sat the mat": [("missing", "", "on")],
        "the cat sat on the mat rug": [("extra", "rug", "")],
        "cat sat on the rug": [("missing", "", "the"), ("substituted", "rug", "mat")],
        "": [("missing", "", SENTENCE)],
    }
    findings = audited(tmp_path, [(SENTENCE, text) for text in cases], kind)
    assert [*map(named, findings)] == list(cases.values())
    assert {finding.corrected for finding in findings} == {SENTENCE}
    assert findings[0].probability < 0.1 < 0.9 < min(finding.probability for finding in findings[1:])


def test_times_are_those_of_the_heard_words_in_the_recording(tmp_path):
    recognizer, (cut, other) = saved(
        tmp_path,
        SYMBOLS["letters"],
        [(tokens_of("letters", SENTENCE), text) for text in ("the a on the mat", SENTENCE)],
    )
    finding = gtc.audit(recognizer, [other, replace(cut, start=60.0)])[0]
    (suspect,) = finding.suspects
    assert (finding.start, suspect.heard) == (60, "cat sat")
    assert [suspect.start, suspect.end] == pytest.approx([60 + 14 * FRAME_SECONDS, 60 + 33 * FRAME_SECONDS])


def test_the_probability_follows_the_ratio_of_ctc_likelihoods(tmp_path):
    recognizer, cuts = saved(tmp_path, WORDS, [(["the", "cat", "sat"], "the dog sat")])
    scores = np.load(tmp_path / "scores.npz")["u0"]
    scores[5, 1 + WORDS.index("dog")] += 6  # or the probability would round to 1
    np.savez(tmp_path / "scores.npz", u0=scores)
    (finding,) = gtc.audit(gtc.load_recognizer(tmp_path), cuts)
    log_probs = torch.from_numpy(scores).log_softmax(1)
    written, heard = (
        torch.nn.functional.ctc_loss(log_probs, torch.tensor(recognizer.tokenizer.encode(text)), [13], [3], 0, "sum")
        for text in ("the dog sat", "the cat sat")
    )
    best = log_probs.amax(1)
    evidence = ((best - log_probs[:, 0]).sum() + odds._PRIOR_EVIDENCE) / 4
    expected = torch.sigmoid(2.2 + 8 * (written - heard) / evidence - 3.8 - 2 * (-best.sum() / 3).sqrt()).item()
    assert 0.3 < expected < 0.95
    assert [finding.probability, finding.suspects[0].probability] == pytest.approx([expected] * 2, abs=1e-3)


def test_written_text_is_read_aloud_and_keeps_its_style(tmp_path):
    cases = [
        ("the cat ran two nine eight one", "The cat ran \u2014 2981!", None),
        ("the cat ran twenty nine eighty one", "The cat ran \u2014 2981!", None),
        ("the cat ran two nine eight five", "The cat ran \u2014 2981!", "The cat ran \u2014 two nine eight five!"),
        ("the cat ran five nine eight five", "The cat ran 2981", "The cat ran five nine eight five"),
        ("the cat sat on anna", "The cat sat on Anna, [noise]", None),
        ("the dog saw anna and ran", 'The dog saw "Bob", and ran.', 'The dog saw "Anna", and ran.'),
        ("dogs ran", "Five ran.", "Dogs ran."),
        ("any one ran", "Anyone ran.", None),
    ]
    findings = audited(tmp_path, [case[:2] for case in cases])
    assert [finding.corrected if finding.suspects else None for finding in findings] == [case[2] for case in cases]
    assert all(f.text[slice(*suspect.span)] == suspect.written for f in findings for suspect in f.suspects)


def test_a_model_that_writes_capitals_and_digits_disputes_neither(tmp_path):
    pairs = [("Dogs,|5|ran.", "dogs five ran"), ("Dogs,|9|ran.", "dogs five ran")]
    result = gtc.audit(*saved(tmp_path, ["|", *ascii_lowercase, *"D,.59"], pairs), min_probability=0.01)
    assert {finding.id: bool(finding.suspects) for finding in result} == {"u0": False, "u1": True}


def test_markup_is_neither_disputed_nor_lost(tmp_path):
    cases = {
        "the { dog / cat } sat <*> mat": None,
        "the { cat / dog } sat on { the / @ } <any>": None,
        "the { dog / rug } sat * the mat": "the cat sat * the mat",
        "* sat on {the/a} rug": "* sat on {the/a} mat",
        "<*>": None,
    }
    findings = audited(tmp_path, [(SENTENCE, text) for text in cases], "words")
    assert [finding.corrected if finding.suspects else None for finding in findings] == list(cases.values())


def test_a_script_without_spaces_is_audited_by_characters(tmp_path):
    pairs = [("我们去学校", text) for text in ("我们去学校。", "我们来学校。", "我去学校。")]
    findings = sorted(gtc.audit(*saved(tmp_path, list("我们去来学校"), pairs)), key=lambda finding: finding.id)
    assert [*map(named, findings)] == [[], [("substituted", "来", "去")], [("missing", "", "们")]]
    assert {finding.corrected for finding in findings} == {"我们去学校。"}


def test_a_model_of_phones_is_audited_through_its_lexicon(tmp_path):
    (tmp_path / "lexicon.txt").write_text("the DH AH\nthe DH IY\ncat K AE T\ntwo T UW\ntoo T UW\n")
    pairs = [(["DH", "IY", "K", "AE", "T", "T", "UW"], text) for text in ("the cat too", "the the two")]
    config = gtc.load_config([], [f"labels.lexicon={tmp_path / 'lexicon.txt'}"])
    result = gtc.audit(*saved(tmp_path / "model", ["DH", "AH", "IY", "K", "AE", "T", "UW"], pairs), config)
    assert [(finding.id, named(finding)) for finding in result] == [("u1", [("substituted", "the", "cat")]), ("u0", [])]


@pytest.mark.parametrize("kind", ["words", "letters"])
def test_every_error_of_a_long_utterance_is_found_once(tmp_path, kind):
    rng = np.random.default_rng(0)
    said = rng.choice(WORDS[2:], 300).tolist()
    said[100:106] = ["one"] * 6
    written = [[word] for word in said]
    for position in range(3, 300, 20):
        written[position] = [[], ["the"], [said[position], "the"]][position % 3]
    (finding,) = audited(tmp_path, [(" ".join(said), " ".join(chain(*written)))], kind)
    assert len(finding.suspects) == 15
    assert finding.corrected.split() == said


def test_a_text_that_cannot_fit_is_wrong_and_not_skipped(tmp_path):
    findings = audited(tmp_path, [("a", " ".join([SENTENCE] * 3)), (SENTENCE, SENTENCE)])
    assert (findings[0].probability, findings[0].corrected) == (1, "a")


def test_the_text_is_checked_before_the_model_runs(tmp_path, monkeypatch):
    recognizer, cuts = saved(tmp_path, WORDS, [(["cat"], text) for text in ("cat", "cat", "zebra", "the { cat / dog")])
    result = gtc.audit(recognizer, cuts[:3])
    assert (len(result), list(result.skipped.by_name)) == (2, ["u2"])
    monkeypatch.setattr(recognizer, "scored_batches", None)
    with pytest.raises(ValueError, match=r"2 of 4 utterances are unusable.*u2: 'zebra'"):
        gtc.audit(recognizer, cuts)
    long = replace(cuts[0], duration=1300.0, supervisions=[replace(cuts[0].supervisions[0], duration=1300.0)])
    with pytest.raises(ValueError, match=re.escape("more than 20 minutes")):
        gtc.audit(recognizer, [long])
    with pytest.raises(ValueError, match="no utterance"):
        gtc.audit(recognizer, [])


@pytest.mark.parametrize("count", [3, 6])
def test_alternatives_are_the_likeliest_combinations_and_the_written_text(count):
    probabilities = [0.9, 0.3, 0.6, 0.99, 0.95, 0.8][:count]
    text = " ".join("a" * count)
    suspects = [gtc.Suspect("substituted", "a", "b", p, 0, 1, (2 * i, 2 * i + 1)) for i, p in enumerate(probabilities)]
    every = {
        " ".join(words): math.prod(p if word == "b" else 1 - p for word, p in zip(words, probabilities, strict=True))
        for words in product("ab", repeat=count)
    }
    kept = [*sorted(every, key=every.get, reverse=True)[:MAX_ALTERNATIVES], text]
    assert alternatives(text, suspects) == pytest.approx({words: math.log(every[words]) for words in kept}, abs=1e-4)


def test_heard_words_take_the_case_of_most_transcripts(tmp_path):
    pairs = [("dog sat", "CAT SAT"), ("a rug", "A RUG"), ("the mat", "The mat")]
    assert audited(tmp_path, pairs, "words")[0].corrected == "DOG SAT"


def test_the_model_may_be_a_path_but_the_cuts_may_not(tmp_path):
    _, cuts = saved(tmp_path, WORDS, [(["the", "cat"], "the dog")])
    assert gtc.audit(tmp_path, cuts)[0].corrected == "the cat"
    with pytest.raises(TypeError, match="stream_utterances"):
        gtc.audit(tmp_path, "cuts.jsonl")
