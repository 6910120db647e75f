import math
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import acceptor_weights, assert_close, graph_weights, scores, sequences
from strategies import acceptors

import gtc_k2 as gtc


def test_min_frames():
    labels = [[1, 1, 2], [], gtc.confusion_network([[1, 2, 3], [1]]), gtc.LabelGraph.from_arcs([(0, 1, 1, 0)], {})]
    assert gtc.GraphBatch.build(labels).min_frames.tolist() == [4, 0, 1, 2**30]
    assert gtc.GraphBatch.build(labels[:1], min_repeats=3).min_frames.tolist() == [10]
    assert gtc.GraphBatch.build(labels[:1], merge_repeated=False).min_frames.tolist() == [3]


def test_size_does_not_depend_on_the_classes():
    assert gtc.GraphBatch.build([[1, 4999]], blank=5000).num_arcs == gtc.GraphBatch.build([[1, 2]]).num_arcs == 12


def test_arcs_know_their_origin():
    graphs = gtc.GraphBatch.build([[7, 7], [8]])
    pairs = {pair for pair in zip(graphs.origins.tolist(), graphs.labels.tolist(), strict=True) if pair[0] >= 0}
    assert pairs == {(0, 7), (1, 7), (2, -1), (3, 8), (4, -1)}


def test_pickling_keeps_the_graphs_but_refuses_to_drop_a_gradient():
    log_probs, weights = scores(1, 5, 3), torch.tensor([0.0, -1.0], requires_grad=True)
    for wrap in [lambda n: [n], lambda n: [n.to_label_graph()], lambda n: gtc.GraphBatch.build([n])]:
        graphs = wrap(gtc.confusion_network([[1, 2], [2]], weights.detach()))
        assert gtc.gtc_loss(log_probs, pickle.loads(pickle.dumps(graphs))) == gtc.gtc_loss(log_probs, graphs)
        with pytest.raises(ValueError, match="require a gradient"):
            pickle.dumps(wrap(gtc.confusion_network([[1, 2], [2]], weights)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gtc.GraphBatch.build([[1]], min_repeats=0), "min_repeats"),
        (lambda: gtc.GraphBatch.build([[1]], min_repeats=3, max_repeats=2), "max_repeats"),
        (lambda: gtc.GraphBatch.build([[1]], max_repeats=2, merge_repeated=False), "repeats cannot be set"),
        (lambda: gtc.GraphBatch.build([[1]], blank=-1), "blank"),
        (lambda: gtc.GraphBatch.build([[1, 2] * 500], max_repeats=10**6), "item 0 needs a frame graph of"),
        (lambda: gtc.GraphBatch.build([gtc.confusion_network([[1, 2] * 1000, []])]), "can all be skipped"),
        (lambda: gtc.GraphBatch.build(gtc.GraphBatch.build([[1]])), "already has a topology"),
        (lambda: gtc.GraphBatch.build(gtc.confusion_network([[1]])), "one item per utterance"),
        (lambda: gtc.LabelGraph.from_arcs([(0, 1, 1)], {1: 0}), "arc 0 must be"),
        (lambda: gtc.LabelGraph.from_arcs([(0, -1, 1, 0)], {1: 0}), "arc 0 has state -1"),
        (lambda: gtc.LabelGraph.from_arcs([(0, 1, 1, math.nan)], {1: 0}), "arc 0 has the log weight nan"),
        (lambda: gtc.LabelGraph.from_arcs([(0, 1, 1, 0)], {1: math.inf}), "final state 1 has the log weight inf"),
    ],
)
def test_bad_graphs_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.k2
@given(st.data(), st.integers(0, 2))
def test_label_graphs_go_to_k2_and_back(data, blank):
    import k2

    tokens = [label for label in range(3) if label != blank]
    arcs, finals = data.draw(acceptors(tokens))
    fsa = gtc.LabelGraph.from_arcs(arcs, finals).to_fsa(blank)
    assert fsa.properties & k2.fsa_properties.ARC_SORTED
    assert 0 not in fsa.labels
    assert 0 not in fsa.arcs.values()[:, 1]
    expected, actual = acceptor_weights(arcs, finals), graph_weights(gtc.LabelGraph.from_fsa(fsa, blank))
    assert all(actual(s) == pytest.approx(expected(s), rel=1e-5) for s in sequences(tokens, 3))


@pytest.mark.k2
@pytest.mark.parametrize("blank", [0, 3])
def test_every_route_to_a_frame_graph_gives_the_same_loss(blank):
    import k2

    a = 3 - blank
    labels = [gtc.confusion_network([[a, 1, 2], [a, 2], [1, 1]], [0, -1, -2]), gtc.LabelGraph.from_nbest([[2], [a, a]])]
    fsas, log_probs = [label.to_fsa(blank) for label in labels], scores(2, 8, 4)
    expected = gtc.gtc_loss(log_probs, labels, blank=blank, reduction="none")
    for source in [labels, fsas, k2.create_fsa_vec(fsas)]:
        graphs = gtc.gtc_graph(source, blank=blank)
        again = gtc.GraphBatch.from_fsa(graphs)
        assert torch.equal(again.to_fsa().aux_labels, graphs.aux_labels)
        assert_close(gtc.gtc_loss(log_probs, graphs, reduction="none"), expected)
        assert_close(gtc.gtc_loss(log_probs, again, reduction="none"), expected)


@pytest.mark.k2
def test_mixing_up_the_levels_is_an_error():
    import k2

    label, frame = gtc.confusion_network([[1], [2]]).to_fsa(), gtc.gtc_graph([[1]])
    for fsa in [label, k2.create_fsa_vec([k2.connect(k2.closure(label))])]:
        for call in [gtc.gtc_loss, gtc.intersect]:
            with pytest.raises(ValueError, match="is a label graph"):
                call(scores(1, 1, 3), fsa)
    for labels in [frame, [frame[0]]]:
        with pytest.raises(ValueError, match="is a frame graph"):
            gtc.gtc_graph(labels)
    with pytest.raises(ValueError, match="made for blank=0"):
        gtc.gtc_graph([label], blank=3)


@pytest.mark.k2
def test_arc_weights_can_be_learned_through_fsa_scores(engine):
    fsa = gtc.confusion_network([[1], [2]]).to_fsa()
    fsa.scores = weights = fsa.scores.clone().requires_grad_()
    gtc.gtc_loss(torch.tensor([[[0.2, 0.5, 0.3]]]).log(), gtc.gtc_graph([fsa]), engine=engine).backward()
    assert_close(weights.grad, [-5 / 8, -3 / 8, -1])
