"""The additive joiner's loss, the ranges that it chooses, and the loss on those."""

import math
from contextlib import nullcontext

import pytest
import torch
from oracles import assert_close, with_gradient
from random_graphs import random_acceptor, sequence_weights
from transducer_oracles import CLASSES, TableJoiner, enumerated_loss

import gtc_k2 as gtc

TOPOLOGIES = ["rnnt", "monotonic", "ctc"]
NBEST = [[1, 2, 3], [1, 1], [2, 3], [1, 2, 2, 3], [3]]


def joiner_inputs(graphs, frames, classes=CLASSES, sharpness=1.0, dtype=torch.float32):
    sizes = frames, graphs.contexts.shape[1]
    return [(sharpness * torch.randn(len(graphs), size, classes, dtype=dtype)).requires_grad_() for size in sizes]


def assert_same_losses_and_gradients(actual, expected, leaves, tolerance=1e-5):
    assert_close(actual, expected, tolerance)
    gradients = [torch.autograd.grad(losses.sum(), leaves, retain_graph=True) for losses in (actual, expected)]
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs, tolerance)


def pruned_losses(am, lm, graphs, lengths, ranges, topology="rnnt"):
    logits = torch.add(*gtc.prune_joiner_inputs(am, lm, ranges))
    return gtc.transducer_loss(logits, graphs, lengths, ranges=ranges, topology=topology, reduction="none")


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_simple_loss_is_that_of_the_summed_logits(engine, topology):
    scores = torch.randn(len(NBEST), requires_grad=True)
    graphs = gtc.TransducerGraphs.build([gtc.LabelGraph.from_nbest(NBEST, scores), [2]])
    am, lm = joiner_inputs(graphs, 3)
    am.data[1, 2:] = lm.data[1, 2:] = math.nan
    options = {"topology": topology, "reduction": "none", "engine": engine, "delay_penalty": 0.2}
    losses, _ = gtc.simple_transducer_loss(am, lm, graphs, [3, 2], **options)
    expected = gtc.transducer_loss(am[:, :, None] + lm[:, None], graphs, [3, 2], **options)
    assert_same_losses_and_gradients(losses, expected, [am, lm, scores])


def test_smoothing_follows_its_formula():
    graphs = gtc.TransducerGraphs.build([gtc.confusion_network(NBEST), [2]])
    am, lm = joiner_inputs(graphs, 6, dtype=torch.float64)
    unigram = torch.cat([lm[0], lm[1, :2]]).softmax(1).mean(0).log()
    scores = 0.6 * (am[:, :, None] + lm[:, None]).log_softmax(3) + 0.3 * lm[:, None].log_softmax(3)
    scores = scores + 0.1 * (am + unigram).log_softmax(2)[:, :, None]
    loss, _ = gtc.simple_transducer_loss(am, lm, graphs, [6, 4], lm_only_scale=0.3, am_only_scale=0.1)
    expected = gtc.transducer_loss(scores, graphs, [6, 4], from_logits=False)
    assert_same_losses_and_gradients(loss, expected, [am, lm], 1e-10)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_the_pruned_loss_sums_the_alignments_within_the_ranges(engine, topology):
    label = gtc.LabelGraph.from_nbest(NBEST, torch.randn(len(NBEST)))
    graphs = gtc.TransducerGraphs.build([label], context=4)  # so that a context names its state
    joiner = TableJoiner(1, 4, context=4)
    _, ranges = gtc.simple_transducer_loss(
        *joiner_inputs(graphs, 4), graphs, prune_range=3, topology=topology, engine=engine
    )
    kept = [[joiner.row(context) for context in frame] for frame in graphs.contexts[0, ranges[0]].tolist()]
    logits = joiner.logits(graphs.contexts).take_along_dim(ranges[..., None], 2)
    loss = gtc.transducer_loss(logits, graphs, ranges=ranges, topology=topology, engine=engine)
    weights = sequence_weights(label)
    expected = enumerated_loss(joiner, 0, 4, weights, topology, lambda t, tokens: joiner.row(tokens) in kept[t])
    assert enumerated_loss(joiner, 0, 4, weights, topology) < expected < math.inf
    assert_same_losses_and_gradients(loss, expected, [joiner.table])


@pytest.mark.parametrize(
    ("topology", "prune_range"), [("rnnt", 2), ("rnnt", 4), ("monotonic", 1), ("ctc", 1), ("ctc", 3)]
)
def test_ranges_hold_a_path_whenever_the_frames_allow_one(topology, prune_range):
    parts = [gtc.LabelGraph.from_arcs(*random_acceptor(seed, tokens=(1, 2))) for seed in range(20)]
    labels = [gtc.concat([1, 1, 2], part, [2, 2, 1, 3], part, [1]) for part in parts]
    graphs = gtc.TransducerGraphs.build(labels)
    fewest = graphs.min_frames(topology, prune_range)
    lengths = fewest + torch.tensor([-1, 0, 0, 1, 9] * 4)
    am, lm = joiner_inputs(graphs, int(lengths.max()), sharpness=6)
    _, ranges = gtc.simple_transducer_loss(am, lm, graphs, lengths, prune_range=prune_range, topology=topology)
    assert ranges.shape[2] == prune_range
    assert pruned_losses(am, lm, graphs, lengths, ranges, topology).isfinite().equal(lengths >= fewest)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_ranges_follow_the_hypothesis_that_the_frames_speak_for(topology):
    truth = torch.randperm(29).add(1).tolist()[:20]
    rivals = [[30 + shift if (at + shift) % 4 == 0 else token for at, token in enumerate(truth)] for shift in range(5)]
    graphs = gtc.TransducerGraphs.build([gtc.confusion_network([*rivals, truth[:7] + truth[8:], truth])])
    am, lm = joiner_inputs(graphs, 80, classes=35)
    am.data[:, :, 0] += 8
    am.data[0, range(1, 80, 4), truth] += 9 if topology == "rnnt" else 16
    loss, ranges = gtc.simple_transducer_loss(am, lm, graphs, topology=topology)
    assert graphs.state_counts > 100
    assert -1e-4 < pruned_losses(am, lm, graphs, None, ranges, topology) - loss < 0.5


def test_ranges_are_the_same_in_every_mode_of_autograd(engine):
    graphs = gtc.TransducerGraphs.build([gtc.LabelGraph.from_nbest(NBEST)])
    am, lm = joiner_inputs(graphs, 2)
    results = []
    for mode in nullcontext(), torch.no_grad(), torch.inference_mode(), torch.autocast("cpu"):
        with mode:
            results.append(gtc.simple_transducer_loss(am, lm, graphs, prune_range=3, engine=engine))
    assert [loss.requires_grad for loss, _ in results] == [True, False, False, True]
    assert all(loss == results[0][0] and ranges.equal(results[0][1]) for loss, ranges in results)


def test_an_utterance_with_nan_or_no_frames_leaves_the_others_alone():
    graphs = gtc.TransducerGraphs.build([gtc.confusion_network(NBEST)] * 3)
    am, lm = joiner_inputs(graphs, 7)
    am.data[0, 3, 1] = math.nan
    losses, ranges = gtc.simple_transducer_loss(am, lm, graphs, [7, 7, 0], reduction="none")
    for each in losses, pruned_losses(am, lm, graphs, [7, 7, 0], ranges):
        assert each.isnan().tolist() == [True, False, False]
        assert each.isinf().tolist() == [False, False, True]
        assert with_gradient(each, am)[1][1:].isfinite().all()


def test_bad_arguments_of_pruning_are_refused():
    graphs = gtc.TransducerGraphs.build([[1, 2]])
    am, lm = joiner_inputs(graphs, 4)
    for call, message in [
        (lambda: gtc.simple_transducer_loss(am, lm[:, :2], graphs), r"lm must be a tensor of \[1, 3, 4\]"),
        (lambda: gtc.simple_transducer_loss(am, lm, graphs, prune_range=1), "prune_range must be 2 or more"),
        (lambda: gtc.simple_transducer_loss(am, lm, graphs, lm_only_scale=1.5), "sum to under 1"),
        (
            lambda: gtc.prune_joiner_inputs(am, lm, torch.zeros(1, 3, 1).long()),
            r"integer tensor of \[1, 4, prune_range",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.k2
@pytest.mark.parametrize(("topology", "rnnt_type"), [("rnnt", "regular"), ("monotonic", "modified")])
def test_transcripts_give_k2s_smoothed_and_pruned_losses(topology, rnnt_type):
    import k2

    targets = torch.randint(1, 9, (3, 12))
    lengths = [40, 31, 25]
    boundary = torch.tensor([[0, 0, 12, length] for length in lengths])
    graphs = gtc.TransducerGraphs.build(targets)
    am, lm = joiner_inputs(graphs, 40, classes=9, dtype=torch.float64)
    scales = {"lm_only_scale": 0.25, "am_only_scale": 0.1, "reduction": "none"}
    expected, posteriors = k2.rnnt_loss_smoothed(
        lm, am, targets, 0, boundary=boundary, rnnt_type=rnnt_type, return_grad=True, **scales
    )
    losses, _ = gtc.simple_transducer_loss(am, lm, graphs, lengths, topology=topology, **scales)
    assert_same_losses_and_gradients(losses, expected, [am, lm], 1e-8)

    ranges = k2.get_rnnt_prune_ranges(*posteriors, boundary, 4)
    logits = torch.add(*k2.do_rnnt_pruning(am, lm, ranges))
    expected = k2.rnnt_loss_pruned(logits, targets, ranges, 0, boundary, rnnt_type, reduction="none")
    assert_same_losses_and_gradients(pruned_losses(am, lm, graphs, lengths, ranges, topology), expected, [am, lm], 1e-8)
