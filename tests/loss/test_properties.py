"""The engines on generated graphs. This is the part of their shared suite that needs Hypothesis."""

import math
import random
from itertools import product

import pytest
import torch
from calls import as_frame_graph, item_losses
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import (
    acceptor_weights,
    assert_close,
    enumerate_frames,
    enumerate_loss,
    log_space_loss,
    scores,
    slot_weights,
    spell,
    table_weights,
    with_gradient,
)
from strategies import acceptors, scored_lists, seeds, topologies, transcripts

import gtc_k2 as gtc


def assert_enumerated(engine, log_probs, graphs, expected):
    losses, gradient = item_losses(log_probs, graphs, engine=engine)
    assert_close(losses[0], expected[0])
    assert_close(gradient[0], expected[1])


@given(st.data(), st.integers(0, 2), topologies, st.integers(0, 6), seeds)
def test_any_label_graph_agrees_with_enumeration(engine, data, blank, topology, frames, seed):
    arcs, finals = data.draw(acceptors([label for label in range(3) if label != blank]))
    log_probs = scores(1, frames, 3, seed=seed)
    graphs = gtc.GraphBatch.build([gtc.LabelGraph.from_arcs(arcs, finals)], blank=blank, **topology)
    expected = enumerate_loss(log_probs[0], acceptor_weights(arcs, finals), blank=blank, **topology)
    assert_enumerated(engine, log_probs, graphs, expected)


@given(scored_lists([1, 2, 3], 3), st.sampled_from([0.0, 0.3]), st.integers(1, 5), seeds)
def test_networks_agree_with_enumeration(engine, scored, prune, frames, seed):
    network, log_probs = gtc.confusion_network(*scored, prune=prune), scores(1, frames, 4, seed=seed)
    assert_enumerated(
        engine, log_probs, [network], enumerate_loss(log_probs[0], table_weights(slot_weights(network.slots)))
    )


@given(acceptors([0, 1, 2], epsilons=False), st.integers(0, 5), seeds)
def test_any_frame_graph_agrees_with_enumeration(engine, acceptor, frames, seed):
    log_probs = scores(1, frames, 3, seed=seed)
    expected = enumerate_frames(log_probs[0], acceptor_weights(*acceptor))
    assert_enumerated(engine, log_probs, as_frame_graph(*acceptor), expected)


@settings(max_examples=12)
@given(st.integers(9, 70), st.sampled_from([3, 40]), seeds)
def test_large_tangled_graphs_agree_with_the_plain_recursion(engine, sized, states, classes, seed):
    rng = random.Random(seed)
    arcs = [
        (rng.randrange(states), rng.randrange(states), rng.randrange(classes), rng.gauss(0, 2))
        for _ in range(4 * states)
    ]
    arcs += [(state, (state + 1) % states, 0, 0.0) for state in range(states)]
    weights = torch.tensor([arc[3] for arc in arcs], dtype=torch.float64, requires_grad=True)
    graph = as_frame_graph(
        [(*arc[:3], w) for arc, w in zip(arcs, weights, strict=True)], dict.fromkeys(range(states), -1.0)
    )
    log_probs = scores(1, sized(25, 6), classes, 3, seed=seed)
    actual, expected = gtc.gtc_loss(log_probs, graph, engine=engine), log_space_loss(log_probs[0], graph)
    assert_close(actual, expected)
    gradients = [torch.autograd.grad(loss, [log_probs, weights], retain_graph=True) for loss in (actual, expected)]
    for ours, theirs in zip(*gradients, strict=True):
        assert_close(ours, theirs)


@pytest.mark.k2
@given(scored_lists([1, 2, 3, 4], 6), seeds)
def test_networks_agree_with_composition_in_k2(engine, scored, seed):
    import k2

    network, log_probs = gtc.confusion_network(*scored), scores(1, 14, 5, seed=seed)
    labels = k2.arc_sort(k2.add_epsilon_self_loops(network.to_fsa()))
    composed = k2.arc_sort(k2.connect(k2.compose(k2.ctc_topo(4), labels, treat_epsilons_specially=False)))
    dense = k2.DenseFsaVec(log_probs, torch.tensor([[0, 0, 14]], dtype=torch.int32))
    lattice = k2.intersect_dense(k2.create_fsa_vec([composed]), dense, 1e10)
    expected = with_gradient(-lattice.get_tot_scores(True, True), log_probs)
    composed.level = "frame"
    for graphs in [gtc.gtc_graph([network]), composed]:
        for ours, theirs in zip(item_losses(log_probs, graphs, engine=engine), expected, strict=True):
            assert_close(ours, theirs)


@settings(max_examples=25)
@given(transcripts([0, 1, 3], 3), st.integers(1, 5), st.sampled_from([1, 30]), seeds)
def test_missing_tokens_count_each_labelling_once(engine, tokens, frames, sharpness, seed):
    def weight(spoken):
        rest = iter(spoken)
        return math.exp(-0.4 * (len(spoken) - len(tokens))) * all(token in rest for token in tokens)

    log_probs = scores(1, frames, 4, sharpness, seed=seed)
    graphs = gtc.GraphBatch.build([gtc.missing_tokens(tokens, penalty=0.4)], blank=2, merge_repeated=False)
    assert_enumerated(engine, log_probs, graphs, enumerate_loss(log_probs[0], weight, blank=2, merge_repeated=False))


@given(st.lists(transcripts([1, 2]), min_size=1, max_size=3, unique_by=tuple), topologies, st.integers(0, 6), seeds)
def test_the_best_path_equals_enumeration(align, texts, topology, frames, seed):
    log_probs, weights = scores(1, frames, 3, seed=seed), -torch.arange(len(texts)).double()
    table = dict(zip(map(tuple, texts), weights.log_softmax(0).tolist(), strict=True))
    paths = [
        (log_probs[0, range(frames), list(path)].sum().item() + table[spell(path, **topology)], list(path))
        for path in product(range(3), repeat=frames)
        if spell(path, **topology) in table
    ]
    (actual,) = align(log_probs, gtc.GraphBatch.build([gtc.LabelGraph.from_nbest(texts, weights)], **topology))
    score, path = max(paths, default=(-math.inf, []))
    assert (actual.score, actual.frames) == (pytest.approx(score, abs=1e-5), path)
    assert tuple(span.label for span in actual.tokens) == (spell(path, **topology) or ())


@given(acceptors([0, 1, 2], epsilons=False), st.integers(0, 60), seeds)
def test_the_best_path_of_any_frame_graph(align, sized, acceptor, frames, seed):
    frames = sized(frames, frames % 5)
    (arcs, finals), log_probs, best = acceptor, scores(1, frames, 3, seed=seed), {0: 0.0}
    for frame in log_probs[0].tolist():
        moves = sorted(
            (best[source] + weight + frame[label], to) for source, to, label, weight in arcs if source in best
        )
        best = {state: score for score, state in moves}
    (actual,) = align(log_probs, gtc.GraphBatch.from_frame_arcs(gtc.LabelGraph.from_arcs(arcs, finals).arcs, [0]))
    assert actual.score == pytest.approx(max((best[s] + w for s, w in finals.items() if s in best), default=-math.inf))
    assert actual.score == -math.inf or acceptor_weights(arcs, finals)(actual.frames) > 0
