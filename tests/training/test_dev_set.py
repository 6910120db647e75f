"""The dev set: its scores during training, and the weights that it chooses."""

import json
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tones import TINY, assert_identical, command, finished, launch, stored_weights

import gtc_k2 as gtc
from gtc_k2.data.manifests.io import read_utterances
from gtc_k2.training.dev_set import DevSet
from gtc_k2.training.held_out import errors_on
from gtc_k2.training.step import TrainStep

SHORT = [*TINY, "training.steps=40", "training.save_every=7"]


def trained(corpus, folder, dev=True):
    dev_cuts = read_utterances(corpus / "test.jsonl.gz") if dev else []
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    recognizer = gtc.train(gtc.load_config([], SHORT), cuts, folder, dev=dev_cuts)
    return recognizer.model.state_dict(), json.loads((folder / "training.json").read_text())


def test_the_saved_model_has_the_best_score_and_the_logs_show_all(corpus, tmp_path):
    test = corpus / "test.jsonl.gz"
    command("train", "--cuts", corpus / "transcribed.jsonl.gz", "--dev", test, "--exp-dir", tmp_path, *SHORT)
    log = json.loads((tmp_path / "training.json").read_text())
    assert [score["steps"] for score in log["dev"]] == [[10], [20], [30], [40]]
    cuts = read_utterances(test)
    texts = gtc.transcribe(gtc.load_recognizer(tmp_path), cuts, gtc.SearchConfig())
    wer = gtc.count_errors(gtc.reference_texts(cuts), texts).rate
    assert wer == log["chosen"]["wer"] <= min(score["wer"] for score in log["dev"]) < log["dev"][0]["wer"]
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("dev_wer")
    assert [event.value for event in events] == pytest.approx([score["wer"] for score in log["dev"]])
    assert f"<td>{wer:.2f}</td>" in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "best_weights").exists()


@pytest.mark.parametrize("best", [[20], [20, 30], [10, 20, 30, 40]])
def test_the_weights_are_those_of_the_best_step_or_average(corpus, tmp_path, monkeypatch, best):
    seen = {}

    def score(dev_set, steps):
        seen[tuple(steps)] = {name: value.clone() for name, value in dev_set._recognizer.model.state_dict().items()}
        return {"steps": steps, "wer": 0.0 if steps == best else abs(steps[0] - 22), "cer": 0.0}

    monkeypatch.setattr(DevSet, "_score", score)
    weights, log = trained(corpus, tmp_path)
    assert log["chosen"]["steps"] == best
    for name in ("output.weight", "stem.0.1.running_var"):
        torch.testing.assert_close(weights[name], torch.stack([seen[step,][name] for step in best]).mean(0))
    assert_identical(weights, stored_weights(tmp_path))


def test_scoring_changes_no_step_and_survives_interruptions(corpus, tmp_path, monkeypatch):
    weights, log = trained(corpus, tmp_path / "whole")
    assert log["losses"] == trained(corpus, tmp_path / "plain", dev=False)[1]["losses"]
    step = TrainStep.step
    for steps in (11, 25):
        calls = iter(range(steps))
        with monkeypatch.context() as patch, pytest.raises(StopIteration):  # noqa: PT012
            patch.setattr(TrainStep, "step", lambda *arguments, calls=calls: (next(calls), step(*arguments))[1])
            trained(corpus, tmp_path / "resumed")
    resumed_weights, resumed_log = trained(corpus, tmp_path / "resumed")
    assert_identical(weights, resumed_weights)
    assert log == resumed_log
    for folder, dev in ("whole", False), ("plain", True):
        with pytest.raises(ValueError, match="the dev data was"):
            trained(corpus, tmp_path / folder, dev)


def test_a_dev_set_without_text_or_in_another_case_is_refused_before_training(corpus, tmp_path):
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    upper = [cut.map_supervisions(lambda segment: replace(segment, text=segment.text.upper())) for cut in cuts]
    for dev, message in (read_utterances(corpus / "untranscribed.jsonl.gz"), "transcript"), (upper, "letter case"):
        with pytest.raises(ValueError, match=message):
            gtc.train(gtc.load_config([], SHORT), cuts, tmp_path, dev=dev)
    assert not list(tmp_path.iterdir())


def test_self_training_scores_every_model_under_torchrun(corpus, tmp_path):
    parts = [(f"--{part}", corpus / f"{part}.jsonl.gz") for part in ("transcribed", "untranscribed")]
    arguments = [*parts[0], *parts[1], "--dev", corpus / "test.jsonl.gz", "--exp-dir", tmp_path]
    settings = [*TINY, "training.steps=8", "self_training={seed_steps: 60, relabellings: 1}"]
    finished(launch("self-train", *arguments, *settings, processes=2))
    for stage in "seed", "gtc":
        assert json.loads((tmp_path / stage / "training.json").read_text())["chosen"]["wer"] < 50


def test_written_references_are_scored_by_their_spoken_forms(corpus, teacher):
    cuts = read_utterances(corpus / "test.jsonl.gz")
    texts = gtc.reference_texts(cuts)
    written = [cut.map_supervisions(lambda s: replace(s, text=f"{s.text.capitalize()}.")) for cut in cuts]
    tokenizer = gtc.load_tokenizer(teacher)
    assert errors_on(gtc.Corpus(written), texts, tokenizer, gtc.load_config()).rate == 0
    assert errors_on(gtc.Corpus(written), texts, tokenizer, gtc.load_config([], ["labels.verbalize=false"])).rate > 40
