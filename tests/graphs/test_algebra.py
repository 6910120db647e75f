"""Optimization, concatenation, closure and composition keep every sequence's weight."""

import math
import random

import pytest
import torch
from hypothesis import given, settings
from oracles import acceptor_weights, assert_close, graph_weights, scores, sequences
from strategies import acceptors, scored_lists

import gtc_k2 as gtc

WORDS = sequences([1, 2], 4)


def assert_weights(graph, expected, words=WORDS):
    actual = graph_weights(graph if isinstance(graph, gtc.LabelGraph) else gtc.LabelGraph.from_fsa(graph))
    assert [*map(actual, words)] == pytest.approx([*map(expected, words)], rel=1e-5)


def is_deterministic(graph):
    arcs, _ = graph.to_arcs()
    return len({(source, token) for source, _, token, _ in arcs}) == len(arcs)


@settings(max_examples=150)
@given(acceptors([1, 2]))
def test_optimize_keeps_weights_and_never_grows(acceptor):
    graph = gtc.LabelGraph.from_arcs(*acceptor)
    optimized = graph.optimize()
    assert_weights(optimized, acceptor_weights(*acceptor))
    assert optimized.num_arcs <= graph.num_arcs
    assert optimized.num_states <= graph.num_states
    assert all(token is not None for _, _, token, _ in optimized.to_arcs()[0])


@given(scored_lists([1, 2]))
def test_optimize_on_lists_and_networks(scored):
    for graph in [gtc.LabelGraph.from_nbest(*scored), gtc.confusion_network(*scored).to_label_graph()]:
        assert_weights(graph.optimize(), graph_weights(graph))


def test_optimize_finds_the_minimal_graph():
    texts = [[a, 3, b, 4] for a in (1, 2) for b in (5, 6)]
    union = gtc.one_of(texts, [-1.0, -3.0, -1.5, -3.5])  # the two choices are independent
    assert (union.optimize().num_states, union.optimize().num_arcs) == (6, 7)
    assert is_deterministic(union.optimize())
    assert not is_deterministic(union.optimize(max_states=1))
    ring = gtc.LabelGraph.from_arcs(
        [(s, (s + 1) % 4, 1, w) for s, w in enumerate([1, -2, 0, -1])], {0: 0, 1: -1.5, 2: 0, 3: -0.5}
    )
    assert ring.optimize().num_arcs == 2


def test_optimize_stays_exact_on_a_long_list_and_gives_up_on_an_explosion():
    rng = random.Random(0)
    texts = [
        [rng.choice([1, 2]) if position % 40 == 0 else 3 + position % 2 for position in range(1000)] for _ in range(6)
    ]
    graph = gtc.concat(
        *(gtc.one_of(candidates, [rng.uniform(-9, 0) for _ in candidates]) for candidates in zip(*texts, strict=True))
    )
    sure = torch.eye(5, dtype=torch.float64)[texts[0]].log()[None]
    assert_close(gtc.gtc_loss(sure, [graph.optimize()]), gtc.gtc_loss(sure, [graph]), 1e-10)
    skippable = gtc.ConfusionNetwork(
        [{1: rng.random(), 2: rng.random(), None: 0.3} for _ in range(30)]
    ).to_label_graph()
    assert skippable.optimize().num_arcs <= skippable.num_arcs
    assert_weights(skippable.optimize(), graph_weights(skippable))


def test_optimize_refuses_to_drop_a_gradient():
    with pytest.raises(ValueError, match="require a gradient"):
        gtc.LabelGraph.from_nbest([[1], [2]], torch.zeros(2, requires_grad=True)).optimize()


@given(acceptors([1, 2]), acceptors([1, 2]))
def test_concat(a, b):
    left, right = acceptor_weights(*a), acceptor_weights(*b)
    joined = gtc.concat(gtc.LabelGraph.from_arcs(*a), gtc.LabelGraph.from_arcs(*b))
    assert_weights(joined, lambda s: sum(left(s[:cut]) * right(s[cut:]) for cut in range(len(s) + 1)))


@given(acceptors([1, 2]))
def test_closure(acceptor):
    def repeated(s):
        return sum(once(s[:cut]) * repeated(s[cut:]) for cut in range(1, len(s) + 1)) if s else 1

    part = gtc.concat(gtc.LabelGraph.from_arcs(*acceptor), 2)
    once = graph_weights(part)
    assert_weights(gtc.closure(part), repeated)


@given(acceptors([0, 2]), acceptors([0, 2]))
def test_compose_counts_each_pair_of_paths_once(a, b):
    left, right = acceptor_weights(*a), acceptor_weights(*b)
    product = gtc.compose(gtc.LabelGraph.from_arcs(*a), gtc.LabelGraph.from_arcs(*b))
    assert_weights(product, lambda s: left(s) * right(s), sequences([0, 2], 4))


@pytest.mark.k2
@pytest.mark.parametrize("ragged", [False, True])
def test_a_lexicon_transducer_with_a_back_off_model(ragged):
    import k2

    # Word 7 is 1 2, and word 8 is 1 or 2 with an epsilon behind it.
    lexicon = k2.Fsa.from_str("0 1 1 7 0\n0 2 1 8 -1\n0 2 2 8 -2\n1 3 2 0 0\n2 3 0 0 0\n3 4 -1 -1 0\n4", acceptor=False)
    lexicon = k2.remove_epsilon(lexicon) if ragged else lexicon
    arcs, finals = [(0, 1, 7, -0.5), (0, 0, 8, -1.0), (1, 0, None, -0.7), (1, 1, 7, -2.0)], {0: -0.1}
    grammar = acceptor_weights(arcs, finals)

    def weight(tokens, words=()):
        ways = [(7, (1, 2), 0), (8, (1,), -1), (8, (2,), -2)]
        onward = sum(
            math.exp(w) * weight(tokens[len(spelling) :], (*words, word))
            for word, spelling, w in ways
            if tokens[: len(spelling)] == spelling
        )
        return onward if tokens else grammar(words)

    composed = gtc.compose(gtc.closure(lexicon), gtc.LabelGraph.from_arcs(arcs, finals))
    assert_weights(composed, weight)
    assert set(composed.aux_labels.tolist()) == {-1, 0, 7, 8}
    assert_weights(gtc.concat(composed, [1]), lambda s: weight(s[:-1]) if s[-1:] == (1,) else 0)


@pytest.mark.k2
def test_k2s_own_operations_give_the_loss_they_should():
    import k2

    first, second = (
        gtc.confusion_network([[1, 2], [2], [1, 1]]),
        gtc.LabelGraph.from_arcs([(0, 0, 1, -1), (0, 1, 2, 0)], {1: 0}),
    )
    a, b, log_probs = first.to_fsa(), second.to_fsa(), scores(1, 7, 3)
    for theirs, ours in [
        (k2.union(k2.create_fsa_vec([a, b])), gtc.one_of([first, second])),
        (k2.closure(b), gtc.closure(second)),
        (k2.connect(k2.intersect(a, b)), gtc.compose(first, second)),
    ]:
        assert_close(gtc.gtc_loss(log_probs, gtc.gtc_graph([theirs])), gtc.gtc_loss(log_probs, [ours]))


@pytest.mark.k2
@pytest.mark.parametrize("own_compose", [True, False])
def test_gradients_flow_back_to_the_pieces(engine, own_compose):
    import k2

    def loss(weights):
        network = gtc.confusion_network([[1, 2], [2], [1, 1]], weights[:3]).to_fsa()
        words = gtc.one_of([1, 2], weights[3:]).to_fsa()
        if own_compose:
            product = gtc.compose(gtc.concat(network, [2]), gtc.closure(words))
        else:
            product = k2.connect(k2.intersect(network, k2.arc_sort(k2.closure(words))))
        return gtc.gtc_loss(scores(1, 6, 3, dtype=torch.float64).detach(), gtc.gtc_graph([product]), engine=engine)

    assert torch.autograd.gradcheck(loss, torch.randn(5, dtype=torch.float64, requires_grad=True), eps=1e-2, atol=1e-3)


def test_the_closure_of_a_large_lexicon_stays_linear():
    words = gtc.one_of([[1 + word % 40, 1 + word // 40] for word in range(1600)])
    assert gtc.closure(words).num_arcs < 2 * 3200
