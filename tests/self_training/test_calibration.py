"""Calibration of N-best lists, against its objective in plain arithmetic and on teachers with known faults."""

import json

import numpy as np
import pytest
from scipy.special import softmax
from tones import command

from gtc_k2.self_training.calibration import CalibrationTarget, ScoredList, calibrate

UNIFORM = CalibrationTarget(np.array([0.0, *[500] * 4]))


def one_token_lists(truth, bias, speaker=None, margin=3.0, seed=0):
    """Each list has all four tokens. The true one leads by ``margin``, but for noise and the teacher's ``bias``."""
    noise = np.random.default_rng(seed).normal(0, 0.5, (len(truth), 4))
    scores = margin * np.eye(4)[np.asarray(truth) - 1] + noise + bias
    return [ScoredList([[1], [2], [3], [4]], row.tolist(), speaker) for row in scores]


def accuracy(lists, truth, gains=0.0):
    scores = np.array([nbest.scores for nbest in lists]) + np.reshape(gains, (-1, 4) if np.ndim(gains) else ())
    return np.mean(scores.argmax(1) + 1 == truth)


def test_the_biases_are_a_minimum_of_the_objective():
    random = np.random.default_rng(0)
    lists = [
        ScoredList(
            [random.integers(1, 5, random.integers(0, 6)).tolist() for _ in range(size)], random.normal(0, 1, size)
        )
        for size in random.integers(1, 6, 60)
    ]
    transcripts = np.array([0.0, 50, 20, 20, 10])
    result = calibrate(lists, CalibrationTarget(transcripts))
    counts = [np.array([np.bincount(tokens, minlength=5) for tokens in nbest.tokens]) for nbest in lists]
    differences = np.concatenate([matrix - matrix[0] for matrix in counts])
    biases = np.linalg.lstsq(differences, result.gains, rcond=None)[0]
    assert differences @ biases == pytest.approx(result.gains, abs=1e-9)

    def expected(biases):
        return sum(
            softmax(nbest.scores + matrix @ biases) @ matrix for nbest, matrix in zip(lists, counts, strict=True)
        )

    target = transcripts / 100 * expected(0 * biases).sum()
    sigma = np.sqrt(target + target**2 / (1 + transcripts) + 1)
    assert np.abs(expected(0 * biases) - target).max() > 10
    assert expected(biases) - target + 1.2 / result.trust * sigma * biases == pytest.approx(np.zeros(5), abs=0.02)


def test_opposite_accents_are_mended_only_with_speaker_ids():
    truth = np.tile([1, 2, 3, 4], 200)
    accents = {"ann": [3.5, 0, 0, 0], "bob": [0, 3.5, 0, 0], "cy": [0, 0, 3.5, 0], "di": [0, 0, 0, 3.5]}
    lists = [
        nbest
        for seed, name in enumerate(accents)
        for nbest in one_token_lists(truth[:200], accents[name], name, seed=seed)
    ]
    anonymous = [nbest._replace(speaker=None) for nbest in lists]
    assert accuracy(lists, truth) < 0.5
    assert accuracy(lists, truth, calibrate(anonymous, UNIFORM).gains) < 0.5
    assert accuracy(lists, truth, calibrate(lists, UNIFORM).gains) > 0.9


def test_speakers_of_two_utterances_get_the_common_biases():
    truth = np.tile([1, 2, 3, 4], 100)
    lists = one_token_lists(truth, [3.5, 0, 0, 0])
    paired = calibrate([nbest._replace(speaker=str(index // 2)) for index, nbest in enumerate(lists)], UNIFORM)
    assert (paired.speakers, paired.gains.tolist()) == (0, calibrate(lists, UNIFORM).gains.tolist())
    assert accuracy(lists, truth) < 0.5 < 0.9 < accuracy(lists, truth, paired.gains)


def test_speech_with_other_words_than_the_transcripts_is_left_alone():
    """Every utterance is 1 1 1 1, and its list doubts only the last token."""
    lists = [ScoredList([[1, 1, 1, 1], [1, 1, 1, 2], [1, 1, 1, 3]], [0.0, -1.0, -1.5], str(n % 4)) for n in range(200)]
    result = calibrate(lists, UNIFORM)
    assert result.trust < 0.01
    assert np.abs(result.gains).max() < 0.1


def test_an_adapted_teacher_that_is_never_sure_of_a_token_is_not_made_to_write_it():
    """Only 1 and 2 are said. Earlier calibration has left the teacher in doubt between them and 3 and 4."""
    truth = np.tile([1, 2], 200)
    forced = [
        nbest
        for said, bias in ((1, [0, 0, 5.5, 0]), (2, [0, 0, 0, 5.5]))
        for nbest in one_token_lists([said] * 100, bias, margin=6)
    ]
    lists = one_token_lists(truth[:200], 0, margin=6) + forced
    truth = np.concatenate([truth[:200], [1] * 100, [2] * 100])
    result = calibrate(lists, UNIFORM._replace(is_teacher_adapted=True))
    assert result.transcript_weight < 0.01
    assert accuracy(lists, truth, result.gains) == pytest.approx(accuracy(lists, truth), abs=0.01)
    assert accuracy(lists, truth, calibrate(lists, UNIFORM).gains) < accuracy(lists, truth) - 0.1
    balanced = one_token_lists(np.tile([1, 2, 3, 4], 100), [1, 0, 0, 0], margin=6)
    assert calibrate(balanced, UNIFORM._replace(is_teacher_adapted=True)).transcript_weight > 0.99


@pytest.mark.parametrize("lists", [[], [ScoredList([[]], [0.0])], one_token_lists([1, 2], 0)])
def test_too_few_tokens_change_nothing(lists):
    assert calibrate(lists, UNIFORM).gains.tolist() == [0] * sum(len(nbest.tokens) for nbest in lists)


def test_pseudo_label_calibrates_towards_the_transcripts(corpus, teacher, tmp_path):
    """The transcripts have twice as much "fa" as the speech, so the more of it a hypothesis has, the more it gains."""
    cuts = [json.loads(line) for line in command_lines(corpus, teacher, tmp_path / "plain.jsonl")]
    for cut in cuts:
        cut["supervisions"][0] |= {"text": "do re mi fa fa", "custom": None}
    (tmp_path / "text.jsonl").write_text("\n".join(map(json.dumps, cuts)))
    calibrated = command_lines(corpus, teacher, tmp_path / "out.jsonl", "--calibrate", tmp_path / "text.jsonl")
    plain = (tmp_path / "plain.jsonl").read_text().splitlines()
    gains, extra = [], []
    for before, after in zip(plain, calibrated, strict=True):
        old, new = (json.loads(line)["supervisions"][0]["custom"]["gtc"]["alternatives"] for line in (before, after))
        scores = {entry["text"]: entry["score"] for entry in new}
        assert list(scores.values()) == sorted(scores.values(), reverse=True)
        gains += [scores[entry["text"]] - entry["score"] for entry in old]
        extra += [entry["text"].count("fa") - old[0]["text"].count("fa") for entry in old]
    assert np.corrcoef(gains, extra)[0, 1] > 0.7
    arguments = ["--model", teacher, "--cuts", corpus / "test.jsonl.gz", "--output", tmp_path / "none.jsonl"]
    assert "no transcript" in command(
        "pseudo-label", *arguments, "--calibrate", corpus / "untranscribed.jsonl.gz", fails=True
    )


def command_lines(corpus, teacher, output, *more):
    command(
        "pseudo-label",
        "--model",
        teacher,
        "--cuts",
        corpus / "untranscribed.jsonl.gz",
        "--output",
        output,
        "search.chunk=10",
        *more,
    )
    return output.read_text().splitlines()
