"""One suite that holds every engine to independent references."""

import math
import random

import numpy as np
import pytest
import torch
from calls import item_losses
from oracles import assert_close, enumerate_loss, scores, table_weights, torch_ctc, with_gradient

import gtc_k2 as gtc


def noisy_network(rng, length, classes):
    truth = [rng.randrange(1, classes) for _ in range(length)]
    texts = [
        [t if rng.random() < 0.8 else rng.randrange(1, classes) for t in truth if rng.random() < 0.93] for _ in range(6)
    ]
    return gtc.confusion_network(texts, [rng.random() for _ in texts])


@pytest.mark.parametrize(("frames", "classes", "tokens"), [(30, 5, 9), (120, 32, 40), (150, 700, 33)])
@pytest.mark.parametrize("sharpness", [1, 10])
def test_transcripts_agree_with_torch(engine, sized, frames, classes, tokens, sharpness):
    frames, tokens = sized((frames, tokens), (frames // 16 + 6, tokens // 32 + 3))
    lengths = [frames * 3 // 4, frames, frames * 2 // 3, frames - 1]
    targets = [torch.randint(0, classes - 1, (tokens - item,)).tolist() for item in range(4)]
    log_probs = scores(4, frames, classes, sharpness)
    actual = item_losses(log_probs, targets, lengths, engine=engine, blank=classes - 1)
    for ours, theirs in zip(actual, torch_ctc(log_probs, targets, lengths, classes - 1), strict=True):
        assert_close(ours, theirs)


def test_an_nbest_graph_is_the_weighted_sum_of_its_transcripts(engine):
    texts, weights = [[1, 2, 2, 3], [1, 2], [], [1, 2], [3, 1]], torch.tensor([-1.0, -0.5, -3.0, -2.0, 0.3])
    log_probs = scores(1, 12, 4)
    each, _ = torch_ctc(log_probs.expand(5, -1, -1), texts, [12] * 5)
    actual = gtc.gtc_loss(log_probs, [gtc.LabelGraph.from_nbest(texts, weights, scale=0.7)], engine=engine)
    assert_close(actual, -((0.7 * weights).log_softmax(0) - each).logsumexp(0))


def test_gradients_agree_with_finite_differences(engine, sized):
    values, weights = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 6, 4), 3])

    def loss(values, weights):
        network = gtc.confusion_network([[1, 2, 3], [1, 3], [2, 2, 3]], weights, scale=0.8, prune=0.01)
        return gtc.gtc_loss(values, [network, [2, 2]], [6, 4], engine=engine, reduction="none")

    steps = {"eps": 1e-2, "atol": 1e-3} if engine == "k2" else {"atol": 1e-8, "rtol": 1e-6}
    assert torch.autograd.gradcheck(loss, (values, weights), **steps, fast_mode=sized(False, True))


def test_gradients_reach_weights_through_epsilons_and_the_topology(engine, sized):
    def loss(w):
        arcs = [
            (0, 1, None, w[0]),
            (0, 1, None, w[1]),
            (1, 2, None, w[2]),
            (0, 2, None, w[3]),
            (2, 0, 1, w[4]),
            (1, 2, 2, w[5]),
        ]
        graphs = gtc.GraphBatch.build([gtc.LabelGraph.from_arcs(arcs, {2: w[6]})], max_repeats=2)
        return gtc.gtc_loss(scores(1, 6, 3, dtype=torch.float64).detach(), graphs, engine=engine)

    weights = torch.randn(7, dtype=torch.float64, requires_grad=True)
    steps = {"eps": 1e-2, "atol": 1e-3} if engine == "k2" else {}
    assert torch.autograd.gradcheck(loss, weights, **steps, fast_mode=sized(False, True))


@pytest.mark.parametrize("classes", [3, 8, 37, 1100])
def test_logits_give_what_their_log_softmax_gives(engine, sized, classes):
    logits = (torch.randn(3, 20, classes) * 6 + 50).requires_grad_()
    labels, lengths = [[1, 2, 1], [2, 2], [1] * 9], sized([20, 11, 9], [9, 4, 2])
    upstream = torch.tensor([0.5, -2.0, 1.0])
    precise = logits.detach().double().requires_grad_()
    expected = gtc.gtc_loss(precise.log_softmax(2), labels, lengths, reduction="none", engine=engine)
    actual = gtc.gtc_loss(logits, labels, lengths, reduction="none", engine=engine, from_logits=True)
    assert_close(actual, expected)
    assert_close(
        *torch.autograd.grad(actual, logits, upstream), *torch.autograd.grad(expected, precise, upstream.double())
    )


def test_posteriors_are_minus_the_gradient(engine):
    log_probs = scores(2, 5, 3)
    with torch.inference_mode():
        actual = gtc.frame_posteriors(log_probs * 1, [[1, 2], [1, 1]], [5, 2], engine=engine)
    assert_close(actual[0], -enumerate_loss(log_probs[0], table_weights({(1, 2): 1}))[1])
    assert not actual[1].any()


def test_reductions_and_the_module(engine):
    log_probs, labels = scores(3, 7, 4), [[1], [2, 3], []]
    each, _ = torch_ctc(log_probs, labels, [7] * 3)
    assert_close(gtc.GtcLoss(engine=engine)(log_probs, labels), each.sum())
    assert_close(gtc.GtcLoss(engine=engine, reduction="mean")(log_probs, labels), each.mean())


@pytest.mark.k2
@pytest.mark.parametrize(("frames", "tokens", "sharpness"), [(60, 20, 1), (900, 150, 1), (900, 150, 8)])
def test_the_engines_agree_on_long_networks(frames, tokens, sharpness):
    rng = random.Random(0)
    graphs = gtc.gtc_graph([noisy_network(rng, tokens - item, 12) for item in range(3)])
    graphs.scores = graphs.scores.clone().requires_grad_()
    log_probs, lengths, results = scores(3, frames, 12, sharpness), [frames - 9, frames // 2, frames], []
    for engine in ["fused", "k2"]:
        losses = gtc.gtc_loss(log_probs, graphs, lengths, reduction="none", engine=engine)
        results.append([losses, *torch.autograd.grad(losses.sum(), [log_probs, graphs.scores])])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs, 1e-4)
    graphs.scores = graphs.scores.detach()  # which lets the fused engine work in float32
    assert_close(item_losses(log_probs, graphs, lengths, engine="fused")[1], results[1][1], 1e-4)


@pytest.mark.k2
def test_graphs_made_by_k2_are_taken_at_their_word(engine):
    import k2

    log_probs, labels = scores(2, 9, 4), [[1, 1, 3], [2]]
    assert_close(
        item_losses(log_probs, k2.ctc_graph(labels), [7, 9], engine=engine)[0], torch_ctc(log_probs, labels, [7, 9])[0]
    )
    everything = k2.create_fsa_vec([k2.ctc_topo(3), k2.ctc_topo(3)])
    assert_close(item_losses(log_probs, everything, engine=engine)[0], [0, 0])
    nothing = k2.connect(k2.create_fsa_vec([k2.Fsa.from_str("0 1 1 0\n2 3 -1 0\n3")] * 2))
    losses, gradient = item_losses(log_probs, nothing, engine=engine)
    assert losses.tolist() == [math.inf] * 2
    assert not gradient.any()


@pytest.mark.k2
@pytest.mark.parametrize("most_states", [15_000_000, 100])
def test_lattices_come_in_the_callers_order(monkeypatch, most_states):
    import k2

    monkeypatch.setattr("gtc_k2.engines.k2_engine.MAX_STATES", most_states)
    log_probs, labels, lengths = scores(3, 9, 4, 5), [[1, 1], [2], [3, 1, 2]], [5, 9, 7]
    lattices = gtc.intersect(log_probs, gtc.gtc_graph(labels), lengths)
    expected = torch_ctc(log_probs, labels, lengths)
    for actual in [
        with_gradient(-lattices.get_tot_scores(True, True), log_probs),
        item_losses(log_probs, labels, lengths, engine="k2"),
    ]:
        assert_close(actual[0], expected[0])
        assert_close(actual[1], expected[1])
    best = k2.shortest_path(lattices, use_double_scores=True)
    assert [[token for token in best[item].aux_labels.tolist() if token > 0] for item in range(3)] == labels


@pytest.mark.k2
def test_k2_refuses_what_it_would_prune_or_drop():
    with pytest.raises(ValueError, match=r"item 1 is too large for k2.*engine='fused'"):
        gtc.gtc_loss(torch.zeros(2, 9000, 3), [[1], [1, 2] * 1000], engine="k2")
    with pytest.raises(ValueError, match="item 0 has a score of NaN"):
        gtc.intersect(torch.full((1, 2, 3), np.nan), [[1]])
    with pytest.raises(ValueError, match="item 1 has length 0"):
        gtc.intersect(torch.zeros(2, 2, 3), [[1], []], [2, 0])
