"""Muon against the singular value decomposition, and the model that is trained with it."""

import pytest
import torch
from tones import assert_identical, run

from gtc_k2.data.manifests.io import read_utterances
from gtc_k2.training.optimizers.muon import Muon, orthogonalized
from gtc_k2.training.step import TrainStep


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_the_update_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    result = left.T @ orthogonalized(left * torch.tensor([300.0, 100, 50, 20, 10, 5]) @ right) @ right.T
    torch.testing.assert_close(result, result.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < result.diag().min() < result.diag().max() < 1.25


def test_muon_solves_a_badly_conditioned_regression():
    torch.manual_seed(0)
    inputs, truth = torch.randn(200, 8) * torch.logspace(0, -1, 8), torch.randn(4, 8)
    weight = torch.zeros(4, 8, requires_grad=True)
    optimizer = Muon([weight], weight_decay=0)
    for step in range(200):
        optimizer.zero_grad()
        (inputs @ (weight - truth).T).square().mean().backward()
        optimizer.param_groups[0]["lr"] = 0.3 * (1 - step / 200)
        optimizer.step()
    torch.testing.assert_close(weight.detach(), truth, atol=0.02, rtol=0)


def test_a_depthwise_model_resumes_to_the_same_weights(corpus, tmp_path, monkeypatch):
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    settings = ["model={kind: depthwise, layers: 2}", "training={steps: 6, save_every: 2}"]
    step, calls = TrainStep.step, iter(range(3))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):  # noqa: PT012
        patch.setattr(TrainStep, "step", lambda *arguments: (next(calls), step(*arguments))[1])
        run(cuts, tmp_path / "resumed", *settings)
    assert_identical(run(cuts, tmp_path / "resumed", *settings)[0], run(cuts, tmp_path / "whole", *settings)[0])
