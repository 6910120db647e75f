"""The sweeps over a graph that a batch shares, against the ordinary fused engine in float64."""

from functools import partial

import numpy as np
import pytest
import torch
from oracles import assert_close, scores, with_gradient

import gtc_k2 as gtc
from gtc_k2.engines.cpu.shared import engine as shared_engine
from gtc_k2.graphs.core.ragged import from_arc_list


@pytest.fixture
def passes(monkeypatch):
    """The kind of each pass that the engine made, and its number of items."""
    made = []

    def record(real, values, *rest):
        made.append(("exact" if real.__name__ == "_exact" else values.dtype, len(values)))
        return real(values, *rest)

    for name in "_scaled", "_exact":
        monkeypatch.setattr(shared_engine, name, partial(record, getattr(shared_engine, name)))
    return made


def ngram(classes, order):
    return gtc.Denominator.from_transcripts(torch.randint(1, classes, (12, 9)), classes, order=order)


def check(denominator, log_probs, lengths, tolerance):
    precise = log_probs.detach().double().requires_grad_()
    copies = denominator.graph[[0] * len(lengths)]
    expected = with_gradient(-gtc.gtc_loss(precise, copies, lengths, reduction="none"), precise)
    for actual, wanted in zip(with_gradient(denominator.totals(log_probs, lengths), log_probs), expected, strict=True):
        assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-12)])
@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("sharpness", [1, 40])
def test_an_ngram_takes_one_pass(passes, dtype, tolerance, order, sharpness):
    log_probs = scores(40, 11, 15, sharpness, dtype).transpose(0, 1)
    check(ngram(13, order), log_probs, [40, 1, 2, *range(25, 33)], tolerance)
    assert passes == [(dtype, 11)]


@pytest.mark.parametrize("seed", range(12))
def test_any_frame_graph(seed):
    random = np.random.default_rng(seed)
    arcs = 20 + 5 * seed
    sources, destinations = random.integers(0, 9, (2, arcs))
    graph = from_arc_list(9, sources, destinations, random.integers(-1, 4, arcs), 3 * torch.randn(arcs).double())
    denominator = gtc.Denominator(gtc.GraphBatch.from_frame_arcs(graph, [0]))
    check(denominator, scores(4, 12, 4, seed=seed), [12, 0, 1, 7], 1e-5)


def test_a_path_far_below_the_best_is_not_lost(passes):
    # Token 1 leads for 10 frames, by up to 3,000 nats, but only token 2 can go on to the token 3 that follows.
    denominator = gtc.Denominator(gtc.LabelGraph.from_nbest([[1], [2, 3]]))
    leads = torch.tensor([0.5, 12.0, 300.0])[:, None, None]
    log_probs = -leads * (1 - torch.eye(4)[[1] * 10 + [3] * 15])
    check(denominator, log_probs.requires_grad_(), [25] * 3, 1e-5)
    assert passes == [(torch.float32, 3), (torch.float64, 2), ("exact", 1)]
    with torch.inference_mode():
        assert_close(
            denominator.totals(log_probs), -gtc.gtc_loss(log_probs, denominator.graph[[0] * 3], reduction="none")
        )


def test_a_long_utterance_keeps_its_precision(passes):
    check(ngram(6, 2), scores(1, 20_000, 6, 5), [20_000], 2e-6)
    assert passes == [(torch.float32, 1)]


def test_checkpoints_threads_and_neighbours_change_no_bit(monkeypatch):
    denominator, log_probs, lengths = ngram(6, 3), scores(19, 50, 6), list(range(32, 51))
    expected = with_gradient(denominator.totals(log_probs, lengths), log_probs)
    alone = with_gradient(denominator.totals(log_probs[3:4], lengths[3:4]), log_probs)
    assert alone[0] == expected[0][3]
    assert torch.equal(alone[1][3], expected[1][3])
    monkeypatch.setattr(shared_engine, "_MAX_WHOLE", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert all(map(torch.equal, with_gradient(denominator.totals(log_probs, lengths), log_probs), expected))


def test_jacobians_and_second_derivatives():
    denominator, log_probs = ngram(4, 2), scores(2, 3, 4)
    jacobians = [torch.autograd.functional.jacobian(denominator.totals, log_probs, vectorize=v) for v in (False, True)]
    assert_close(*jacobians)
    (gradient,) = torch.autograd.grad(denominator.totals(log_probs).sum(), log_probs, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.sum().backward()
