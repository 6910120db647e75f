"""The EMA teacher's weights, against the recurrence in plain numbers, and relabelling in the trainer."""

import json
import math
from dataclasses import replace

import pytest
import torch
from tones import TINY, run

import gtc_k2 as gtc
from gtc_k2.data.manifests.io import read_utterances
from gtc_k2.experiment.checkpoints import load_tensors, save_tensors
from gtc_k2.training.ema_teacher import EmaTeacher
from gtc_k2.training.step import TrainStep


def test_the_average_decays_by_the_step_and_keeps_infinite_masks(teacher):
    student = gtc.load_recognizer(teacher)
    student.model.register_buffer("mask", torch.tensor([0, -math.inf]))
    student.model.register_buffer("counter", torch.tensor(0))
    next(student.model.parameters()).data.fill_(1)
    ema_teacher = EmaTeacher(student)
    next(student.model.parameters()).data.fill_(0)
    for step in range(1, 41):
        student.model.counter.fill_(step)
        ema_teacher.update(step)
    assert next(ema_teacher.recognizer.model.parameters()).mean().item() == pytest.approx(0.99**40)
    assert ema_teacher.recognizer.model.mask.tolist() == [0, -math.inf]
    assert ema_teacher.recognizer.model.counter == 40


def test_a_run_starts_from_a_model_and_trains_on_the_renewed_labels(corpus, teacher, tmp_path):
    """The model knows the true labels, so the loss is high only while the labels are reversed."""
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    wrong = [cut.map_supervisions(lambda s: replace(s, text=" ".join(s.text.split()[::-1]))) for cut in cuts]
    relabelling = gtc.Relabelling(2, lambda _teacher, number: {1: wrong, 2: cuts}[number])
    config = gtc.load_config([], [*TINY, "training.steps=9", "training.learning_rate=0"])
    gtc.train(config, cuts, tmp_path, start_from=gtc.load_recognizer(teacher), relabelling=relabelling)
    losses = json.loads((tmp_path / "training.json").read_text())["losses"]
    assert [loss > 3 for loss in losses] == [False] * 3 + [True] * 3 + [False] * 3


def test_a_checkpoint_with_the_moving_teacher_of_earlier_releases_resumes(corpus, tmp_path, monkeypatch):
    cuts, settings = read_utterances(corpus / "transcribed.jsonl.gz"), ["training.steps=4", "training.save_every=2"]
    step, calls = TrainStep.step, iter(range(2))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):  # noqa: PT012
        patch.setattr(TrainStep, "step", lambda *arguments: (next(calls), step(*arguments))[1])
        run(cuts, tmp_path, *settings)
    tensors, description = load_tensors(tmp_path / "checkpoint.safetensors")
    tensors |= {"teacher/output.bias": tensors["model/output.bias"], "balance/heard": torch.ones(5)}
    save_tensors(tmp_path / "checkpoint.safetensors", tensors, description)
    losses = run(cuts, tmp_path, *settings)[1]["losses"]
    assert (losses[:2], len(losses)) == (description["progress"]["losses"], 4)
