"""The EMA teacher's weights, against the recurrence in plain numbers."""

import math

import pytest
import torch
from tones import TINY

import gtc_k2 as gtc
from gtc_k2.data.dataset import GtcDataset
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.training.ema_teacher import EmaTeacher


def test_the_average_is_a_mean_and_then_decays_and_keeps_infinite_masks(teacher):
    config = gtc.load_config([], [*TINY, "moving_teacher={decay: 0.75, start_share: 0.06}"])
    student = gtc.load_recognizer(teacher)
    student.model.register_buffer("mask", torch.tensor([0, -math.inf]))
    student.model.register_buffer("counter", torch.tensor(0))
    dataset = GtcDataset(student.front_end, Labeller(student.tokenizer, config.labels))
    ema_teacher = EmaTeacher(student, dataset, Corpus([]), config)
    averages = []
    for step in range(8):
        next(student.model.parameters()).data.fill_(step)
        student.model.counter.fill_(step)
        ema_teacher.update(step)
        averages.append(next(ema_teacher.recognizer.model.parameters()).mean().item())
    assert averages[2:] == pytest.approx([2, 2.5, 3, 3.5, 0.75 * 3.5 + 6 / 4, 0.75 * 4.125 + 7 / 4])
    assert ema_teacher.recognizer.model.mask.tolist() == [0, -math.inf]
    assert ema_teacher.recognizer.model.counter == 7
