"""Several teachers' lists as one, against torch's CTC in float64."""

import math
from types import SimpleNamespace

import pytest
import torch

import gtc_k2 as gtc
from gtc_k2.config import SearchConfig
from gtc_k2.inference.decoder import Decoder
from gtc_k2.self_training.ensemble import TeacherEnsemble
from gtc_k2.tokenizers.table import TableTokenizer

WORDS, PHONES = TableTokenizer("word", ["do", "re"]), TableTokenizer("word", ["D", "OW", "R"])


def teacher(tokenizer, probabilities):
    """A teacher that gives the same scores for any audio."""
    scores = torch.tensor([probabilities]).log().log_softmax(2)
    return SimpleNamespace(
        tokenizer=tokenizer,
        merge_repeated=True,
        front_end=SimpleNamespace(identity=0),
        frame_outputs=lambda features: (scores, torch.tensor([len(probabilities)])),
    )


def likelihood(model, tokens):
    scores = model.frame_outputs([])[0].double().transpose(0, 1)
    targets = torch.tensor([tokens], dtype=torch.long)
    return math.exp(-torch.nn.functional.ctc_loss(scores, targets, [len(scores)], [len(tokens)], reduction="sum"))


def decoded(teachers, searches, *settings):
    (lists,) = TeacherEnsemble(teachers, searches, gtc.load_config([], settings))([{0: None}])
    return lists


def test_each_text_gets_the_weighted_mean_of_all_teachers_scores(tmp_path):
    (tmp_path / "lexicon").write_text("do 0.75 D OW\ndo 0.25 D\nre 1.0 R\n")
    first = teacher(WORDS, [[0.1, 0.5, 0.4], [0.8, 0.1, 0.1]])
    second = teacher(PHONES, [[0.2, 0.1, 0.1, 0.6], [0.5, 0.1, 0.2, 0.2], [0.7, 0.1, 0.1, 0.1]])
    searches = [SearchConfig(nbest=1), SearchConfig(nbest=1, lexicon=str(tmp_path / "lexicon"), word_bonus=0.5)]
    likelihoods = {
        "do": 0.75 * likelihood(second, [1, 2]) + 0.25 * likelihood(second, [1]),
        "re": likelihood(second, [3]),
    }
    expected = {
        text: 0.25 * math.log(likelihood(first, WORDS.encode(text))) + 0.75 * (math.log(p) + 0.5)
        for text, p in likelihoods.items()
    }
    (rescored,) = decoded([first, second], searches)
    assert [hypothesis.tokens for hypothesis in rescored] == [[2], [1]]
    assert {WORDS.decode(hypothesis.tokens): hypothesis.score for hypothesis in rescored} == pytest.approx(
        expected, abs=1e-5
    )
    votes = decoded([first, second], searches, "search.merge=vote")
    assert [[hypothesis.tokens for hypothesis in nbest] for nbest in votes] == [[[1]], [[2]]]


def test_a_text_that_a_teacher_cannot_spell_does_not_escape_it():
    first = teacher(WORDS, [[0.1, 0.89, 0.01]])
    second = teacher(TableTokenizer("word", ["do", "doh"]), [[0.1, 0.3, 0.6]])
    (rescored,) = decoded([first, second], [SearchConfig()] * 2, "search.first_weight=1")
    assert [(WORDS.decode(hypothesis.tokens), math.exp(2 * hypothesis.score)) for hypothesis in rescored[:3]] == [
        ("do", pytest.approx(0.89 * 0.3)),
        ("", pytest.approx(0.1 * 0.1)),
        ("", pytest.approx(0.01 * 0.6)),
    ]


def test_a_student_of_phones_gets_the_phones_that_were_decoded(tmp_path):
    (tmp_path / "lexicon").write_text("do D OW\nre R\n")
    model = teacher(PHONES, [[0.1, 0.7, 0.1, 0.1], [0.1, 0.1, 0.7, 0.1]])
    (rescored,) = decoded([model, model], [SearchConfig(lexicon=str(tmp_path / "lexicon"))] * 2)
    assert (rescored[0].words, rescored[0].tokens) == (["do"], [1, 2])


def test_teachers_in_another_letter_case_are_refused():
    shouting = teacher(TableTokenizer("word", ["DO", "RE"]), [[0.1, 0.8, 0.1], [0.1, 0.1, 0.8]] * 20)
    with pytest.raises(ValueError, match="such as 'DO'; check the letter case"):
        decoded([teacher(WORDS, [[0.1, 0.5, 0.4]]), shouting], [SearchConfig()] * 2)


def test_an_utterance_that_a_narrow_beam_loses_is_searched_again(tmp_path):
    """The likeliest prefix stops inside a word, and its phones are no words."""
    (tmp_path / "lexicon").write_text("do D OW\nre R\n")
    model = teacher(PHONES, [[0.05, 0.8, 0.05, 0.1]])
    search = Decoder(model, SearchConfig(beam=1, lexicon=str(tmp_path / "lexicon")), 1)
    assert search(*model.frame_outputs([]))[0][0].words == ["re"]
