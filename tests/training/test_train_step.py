"""One train step: batches without a usable utterance, and clipping."""

import math
from pathlib import Path

import pytest
import torch
from oracles import assert_close
from tones import TINY, finished, launch, uncertain_cuts

from gtc_k2.config import load_config
from gtc_k2.data.dataset import GtcDataset
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.io import read_utterances
from gtc_k2.errors import UnreadableAudio
from gtc_k2.inference.loading import load_tokenizer, new_recognizer
from gtc_k2.loss.denominator import Denominator
from gtc_k2.training.objectives.losses import make_objective
from gtc_k2.training.step import TrainStep


class Recurrent(torch.nn.Module):
    """A GRU behind batch norm. Like cuDNN's, it refuses the backward pass of a forward pass in eval mode."""

    def __init__(self, filters, classes):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(filters)
        self.gru = torch.nn.GRU(filters, classes, batch_first=True)

    def forward(self, features, lengths):
        logits, _ = self.gru(self.norm(features.transpose(1, 2)).transpose(1, 2))
        if logits.requires_grad and torch.backends.cudnn.enabled and not self.gru.training:
            logits.register_hook(lambda _: pytest.fail("cudnn RNN backward can only be called in training mode"))
        return logits, lengths


def step_and_batches(cuts, teacher, *settings):
    """A train step for `Recurrent`, its model, a batch, and one whose only utterance has no audio."""
    config = load_config([], [*TINY, f"model.module={__file__}:Recurrent", *settings])
    recognizer = new_recognizer(config, load_tokenizer(teacher))
    dataset = GtcDataset(recognizer.front_end, Labeller(recognizer.tokenizer, config.labels))
    empty = dataset.collated([], [("gone", UnreadableAudio("utterance gone cannot be read"))])
    return TrainStep(recognizer, config), recognizer.model.train(), dataset[cuts[:2]], empty


def changed_by(train_step, model, batch):
    before = {name: value.clone() for name, value in model.state_dict().items()}
    outcome = train_step.step([(0, batch)], 0.01)
    assert model.gru.training
    assert torch.backends.cudnn.enabled
    return outcome, {name for name, value in model.state_dict().items() if not value.equal(before[name])}


def test_a_step_with_no_usable_utterance_is_skipped(corpus, teacher):
    train_step, model, _, empty = step_and_batches(uncertain_cuts(corpus), teacher)
    outcome, changed = changed_by(train_step, model, empty)
    assert (outcome.loss, outcome.seen, len(outcome.faults), changed) == (None, 1, 1, set())


def test_a_rank_with_no_usable_utterance_adds_nothing(corpus, teacher):
    assert finished(launch(__file__, corpus, teacher, processes=2)).count("rank is done") == 2


@pytest.mark.parametrize("limit", [0, 0.01])
def test_the_mean_gradient_is_clipped(corpus, teacher, limit):
    train_step, model, batch, _ = step_and_batches(uncertain_cuts(corpus), teacher, f"training.clip_norm={limit}")
    outcome = train_step.step([(0, batch)], 0.0)
    norm = math.hypot(*(weight.grad.norm().item() for weight in model.parameters()))
    assert outcome.gradient_norm > 0.1
    assert norm == pytest.approx(limit or outcome.gradient_norm, rel=1e-4)


def run_rank(corpus, teacher):
    """Neither rank has an utterance, and then only rank 1 has any."""
    train_step, model, batch, empty = step_and_batches(read_utterances(f"{corpus}/transcribed.jsonl.gz"), teacher)
    outcome, changed = changed_by(train_step, model, empty)
    assert (outcome.loss, outcome.seen, changed) == (None, 2, set())
    has_data = torch.distributed.get_rank() == 1
    outcome, changed = changed_by(train_step, model, batch if has_data else empty)
    assert math.isfinite(outcome.loss)
    assert "gru.weight_hh_l0" in changed
    assert ("norm.running_mean" in changed) == has_data
    for settings in (["objective=mmi"], *(["objective=transducer", f"transducer.prune_range={n}"] for n in (0, 2))):
        check_gradient(uncertain_cuts(Path(corpus))[6:10], load_tokenizer(teacher), settings, has_data)
    print("rank is done")


def check_gradient(cuts, tokenizer, settings, has_data):
    """Both ranks must get the gradient of the one batch that there is, in a second step too."""
    config = load_config([], [*TINY, *settings, "model.dropout=0", "training.clip_norm=0"])
    arpa = Denominator.from_transcripts([[1, 2]], len(tokenizer.symbols)).arpa if config.objective == "mmi" else None
    recognizer = new_recognizer(config, tokenizer, arpa)
    dataset = GtcDataset(recognizer.front_end, Labeller(tokenizer, config.labels), context=2)
    train_step = TrainStep(recognizer, config)
    for _ in range(2):
        train_step.step([(0, dataset[cuts if has_data else []])], 0.0)
    weights = list(recognizer.model.parameters())
    expected = torch.autograd.grad(make_objective(recognizer, config)(dataset[cuts]).total.mean(), weights)
    for weight, gradient in zip(weights, expected, strict=True):
        assert_close(weight.grad, gradient, 1e-4)


if __name__ == "__main__":
    import sys

    run_rank(*sys.argv[1:])
