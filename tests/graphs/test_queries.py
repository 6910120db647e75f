"""What can be asked of a graph, against enumeration, linear algebra, finite differences, k2 and OpenFst."""

import math
import random
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
import torch
from oracles import acceptor_weights, assert_close, edit_distance, graph_weights, sequences, slot_weights
from random_graphs import path_list, random_acceptor, sequence_weights

import gtc_k2 as gtc
from gtc_k2.graphs.queries import best_sequences

SEEDS = range(25)
NOTHING = gtc.LabelGraph.from_arcs([(0, 0, 1, 5.0)], {})


def by_linear_algebra(arcs, finals, weights):
    """The log total, which autograd can follow. ``weights`` are the arcs', and then the final states'."""
    states = 1 + max(*finals, *(state for arc in arcs for state in arc[:2]))
    cells = [source * (states + 1) + destination for source, destination, *_ in arcs]
    cells += [state * (states + 1) + states for state in finals]
    steps = torch.zeros((states + 1) ** 2).double().index_add(0, torch.tensor(cells), weights.exp())
    return torch.linalg.inv(torch.eye(states + 1) - steps.view(states + 1, -1))[0, states].log()


def weights_of(arcs, finals):
    return torch.tensor([*(arc[3] for arc in arcs), *finals.values()], dtype=torch.float64, requires_grad=True)


def with_weights(arcs, finals, weights):
    weighted = [(*arc[:3], weight) for arc, weight in zip(arcs, weights, strict=False)]
    return gtc.LabelGraph.from_arcs(weighted, dict(zip(finals, weights[len(arcs) :], strict=True)))


@pytest.mark.parametrize("radius", [0.5, 0.99999])
def test_totals_posteriors_and_entropy_with_cycles(radius):
    for seed in SEEDS:
        arcs, finals = random_acceptor(seed, radius=radius)
        weights = weights_of(arcs, finals)
        total = by_linear_algebra(arcs, finals, weights)
        (counts,) = torch.autograd.grad(total, weights)
        graph = with_weights(arcs, finals, weights)
        assert_close(graph.total_weight(), total, 1e-8)
        assert_close(torch.autograd.grad(graph.total_weight(), weights, retain_graph=True)[0], counts, 1e-7)
        assert_close(torch.autograd.grad(graph.arcs.scores, weights, graph.arc_posteriors())[0], counts, 1e-7)
        assert_close(graph.entropy(), total - (counts * weights)[counts > 1e-9].sum(), 1e-6)


@pytest.mark.parametrize(
    "query",
    [
        lambda graph: graph.arc_posteriors(),
        lambda graph: graph.entropy(),
        lambda graph: graph.normalize().arcs.scores,
        lambda graph: graph.scale(1.5).reverse().weight_of([1]).exp(),
        lambda graph: (graph - [1]).total_weight(),
        lambda graph: graph.prune(4.0).total_weight(),
    ],
)
def test_gradients_are_the_finite_differences(query):
    for seed in range(3):
        arcs, finals = random_acceptor(seed, radius=0.6)
        assert torch.autograd.gradcheck(
            lambda weights, arcs=arcs, finals=finals: query(with_weights(arcs, finals, weights)),
            weights_of(arcs, finals),
            fast_mode=True,
        )


def test_sums_that_diverge_are_refused():
    graphs = [gtc.closure(gtc.LabelGraph.from_nbest([[1, 2], [3]], [0.3, -1.0])), gtc.missing_tokens([1])]
    graphs += [gtc.LabelGraph.from_arcs([(s, (s + 1) % 7, 1, 1e-7) for s in range(7)], {3: 0.0})]
    for graph in graphs:
        for query in graph.total_weight, graph.arc_posteriors, graph.entropy, graph.normalize:
            with pytest.raises(ValueError, match="diverges"):
                query()
    assert graphs[0].weight_of([3, 3]).item() == pytest.approx(2 * graphs[0].weight_of([3]).item())
    off_every_path = gtc.LabelGraph.from_arcs([(0, 1, 1, -1.0), (0, 2, 1, 0.0), (2, 2, 1, 9.0)], {1: 0.0})
    assert off_every_path.total_weight() == -1
    for query in graphs[2].nbest, graphs[2].prune:
        with pytest.raises(ValueError, match="keeps gaining weight"):
            query(1)


def test_long_cycles_with_weights_beyond_floating_point():
    once = gtc.concat(*[gtc.one_of([1, 2], [-700.0, -700.0])] * 500, *[gtc.one_of([1], [700.0 - math.log(2)])] * 500)
    assert gtc.closure(gtc.one_of([once], [math.log(0.75)])).total_weight().item() == pytest.approx(math.log(4))


def test_a_long_ring_of_loops():
    weight = torch.tensor(math.log(0.9), dtype=torch.float64, requires_grad=True)
    loops = gtc.concat(*[gtc.one_of([1, 2], [-0.9, -0.9]).star()] * 100).normalize()
    total = gtc.one_of([loops], [weight]).star().total_weight()
    assert (total.item(), torch.autograd.grad(total, weight)[0].item()) == pytest.approx((math.log(10), 9))
    for excess in 0.0, 0.1:
        with pytest.raises(ValueError, match="diverges"):
            gtc.one_of([loops], [excess]).star().total_weight()


def test_a_graph_that_accepts_nothing():
    assert NOTHING.total_weight() == NOTHING.weight_of([1]) == -math.inf
    assert (NOTHING.nbest(3), NOTHING.arc_posteriors().tolist(), NOTHING.prune(1).num_arcs) == ([], [0.0], 0)
    for query in NOTHING.entropy, NOTHING.normalize, lambda: NOTHING.sample(1), lambda: NOTHING.oracle_errors([1]):
        with pytest.raises(ValueError, match="accepts nothing"):
            query()
    weight = torch.zeros((), requires_grad=True)
    gtc.one_of([1], [weight]).weight_of([2]).backward()
    assert weight.grad == 0


def test_weights_and_best_sequences_with_cycles():
    for seed in SEEDS:
        acceptor = random_acceptor(seed, radius=0.4)
        graph = gtc.LabelGraph.from_arcs(*acceptor)
        weight_of = acceptor_weights(*acceptor)
        for tokens in sequences([0, 1], 2):
            assert graph.weight_of(tokens).exp().item() == pytest.approx(weight_of(tokens), rel=1e-9)
        best = graph.nbest(6)
        assert len({tuple(tokens) for tokens, _ in best}) == len(best)
        assert [math.exp(weight) for _, weight in best] == pytest.approx([weight_of(tokens) for tokens, _ in best])
        rivals = [weight_of(tokens) for tokens in sequences([0, 1], 6) if list(tokens) not in [t for t, _ in best]]
        assert max(rivals) <= (math.exp(best[-1][1]) * (1 + 1e-9) if len(best) == 6 else 0)


def test_queries_are_those_of_the_listed_paths():
    for seed in SEEDS:
        graph = gtc.LabelGraph.from_arcs(*random_acceptor(seed))
        paths = path_list(graph)
        sums = sequence_weights(graph)
        assert {tuple(tokens): math.exp(weight) for tokens, weight in graph.nbest(10_000)} == pytest.approx(sums)
        assert [math.exp(w) for _, w in graph.nbest(3)] == pytest.approx(sorted(sums.values(), reverse=True)[:3])
        best_paths = {path.tokens: path.score for path in sorted(paths, key=lambda path: path.score)}
        assert {tuple(t): w for t, w in graph.nbest(10_000, best_path=True)} == pytest.approx(best_paths, abs=1e-9)
        assert sequence_weights(graph.normalize()) == pytest.approx(
            {s: w / sum(sums.values()) for s, w in sums.items()}
        )
        assert [path.score for path in path_list(graph.scale(0.3))] == pytest.approx([0.3 * p.score for p in paths])
        for beam in 0, 1.5:
            kept = {arc for path in paths if path.score >= max(best_paths.values()) - beam for arc in path.arcs}
            assert sorted(graph.prune(beam).arcs.weights()) == sorted(graph.arcs.weights()[list(kept)])
        for reference in [], [0, 1, 1], [2, 1, 0, 0, 1, 1, 0]:
            assert graph.oracle_errors(reference) == min(edit_distance(reference, tokens) for tokens in sums)


def test_best_sequences_where_epsilons_cannot_be_removed():
    """A bigram whose 1,500 histories all back off to its 1,500 words."""
    rng = random.Random(0)
    words = range(1, 1501)
    arcs = [(0, word, word, rng.gauss(-10, 2)) for word in words] + [(word, 0, None, -1.0) for word in words]
    arcs += [(word, following := rng.choice(words), following, -2.0) for word in words]
    graph = gtc.LabelGraph.from_arcs(arcs, {0: -1.0})
    with pytest.raises(ValueError, match="would gain"):
        graph.without_epsilons()
    best = graph.nbest(20)
    pruned = graph.prune(best[0][1] - best[-1][1] + 1).nbest(20)  # whose epsilons can be removed
    assert [weight for _, weight in best] == pytest.approx([graph.weight_of(tokens).item() for tokens, _ in best])
    assert all(weight >= rival - 1e-9 for (_, weight), (_, rival) in zip(best, pruned, strict=True))


def test_the_best_sequence_is_not_that_of_the_best_path():
    graph = gtc.one_of([[1], [2], [2]], np.log([0.4, 0.3, 0.3]))
    assert graph.nbest(1) == [([2], pytest.approx(math.log(0.6)))]
    assert graph.nbest(1, best_path=True) == [([1], pytest.approx(math.log(0.4)))]
    assert gtc.one_of([[1], [2], [2]], [0, -69.9, -70.1]).nbest(2)[1][1] == pytest.approx(np.logaddexp(-69.9, -70.1))
    assert gtc.one_of([1, 2], [0, -500]).nbest(2) == [([1], 0), ([2], -500)]
    assert gtc.closure([1]).nbest(3) == [([], 0), ([1], 0), ([1, 1], 0)]  # although the total diverges


def test_best_sequences_of_a_long_network_and_the_budget(monkeypatch):
    rng = random.Random(0)
    blocks = [
        [{1: rng.random(), 2: rng.random(), None: rng.random()} for _ in range(3)] + [{3: 1.0}] for _ in range(300)
    ]
    graph = gtc.ConfusionNetwork([slot for block in blocks for slot in block]).to_label_graph()
    ranked = [np.log(sorted(slot_weights(block).values(), reverse=True)) for block in blocks]
    best = sum(weights[0] for weights in ranked)
    second = best - min(weights[0] - weights[1] for weights in ranked)
    assert [weight for _, weight in graph.nbest(2)] == pytest.approx([best, second], abs=1e-7)
    monkeypatch.setattr(best_sequences, "MAX_STEPS", 0)
    with pytest.raises(ValueError, match="ask for fewer"):
        graph.nbest(1000)


def test_samples_follow_the_weights():
    acceptor = random_acceptor(3, radius=0.6)
    graph = gtc.LabelGraph.from_arcs(*acceptor)
    samples = graph.sample(20_000, generator=torch.Generator().manual_seed(0))
    assert samples[:50] == graph.sample(50, generator=torch.Generator().manual_seed(0))
    counts = Counter(map(tuple, samples))
    weight_of = graph_weights(graph.normalize())
    assert len(counts) > 10
    for tokens in sequences([0, 1], 3):
        expected = len(samples) * weight_of(tokens)
        assert abs(counts[tokens] - expected) <= 4 * math.sqrt(expected)


def test_oracle_errors_with_cycles_and_wildcards():
    for seed in range(10):
        acceptor = random_acceptor(seed, radius=0.5)
        weight_of = acceptor_weights(*acceptor)
        nearest = min(edit_distance([1, 2, 0], tokens) for tokens in sequences([0, 1], 7) if weight_of(tokens))
        assert gtc.LabelGraph.from_arcs(*acceptor).oracle_errors([1, 2, 0]) == nearest
    stretch = gtc.concat(1, gtc.any_stretch(), 2)
    assert [stretch.oracle_errors(tokens) for tokens in ([1, 2], [1, 7, 8, 2], [7, 8, 2], [])] == [0, 0, 1, 2]
    assert [gtc.missing_tokens([1, 2]).oracle_errors(tokens) for tokens in ([5, 1, 1, 2, 2], [2, 5])] == [0, 1]
    assert gtc.flawed([1, 2], bypass=1.0).oracle_error_rate([5, 6, 7, 8]) == 0.5
    assert gtc.unknown_ends([1]).oracle_errors([4, 1, 5]) == 0
    for query in lambda: stretch.weight_of([1, 2]), lambda: stretch - [1, 2]:
        with pytest.raises(ValueError, match="not defined with wildcards"):
            query()
    assert [tokens for tokens, _ in gtc.any_stretch(penalty=1.0).nbest(5)] == [[], [gtc.WILDCARD]]


@pytest.mark.k2
def test_k2s_queries_work_on_our_fsas_and_agree():
    import k2

    for seed in range(8):
        graph = gtc.LabelGraph.from_arcs(*random_acceptor(seed))
        twice = gtc.concat(graph.reverse(), gtc.one_of([graph, [1]]))
        anything = gtc.closure(gtc.any_token(2, blank=None))
        for fsa in twice.to_fsa(blank=5), gtc.compose(twice.to_fsa(blank=5), anything):
            fsas = k2.create_fsa_vec([fsa])
            assert_close(fsas.get_tot_scores(True, True)[0], twice.total_weight())
            assert_close(fsas.get_arc_post(True, True).exp(), gtc.LabelGraph.from_fsa(fsa, 5).arc_posteriors())
            assert k2.shortest_path(fsas, True).num_arcs > 0


@pytest.mark.skipif(not shutil.which("fstcompile"), reason="needs OpenFst")
@pytest.mark.parametrize("seed", range(3))
def test_openfst_agrees(tmp_path, seed):
    def openfst(graph, arc_type, commands):
        gtc.write_openfst(tmp_path / "in.txt", graph, blank=5)
        line = f"fstcompile --arc_type={arc_type} in.txt | {commands} > out.txt"
        subprocess.run(line, shell=True, cwd=tmp_path, check=True)
        return tmp_path / "out.txt"

    def result(graph, arc_type, commands):
        return gtc.read_openfst(openfst(graph, arc_type, f"{commands} | fstprint"), acceptor=False, blank=5)

    cyclic = gtc.LabelGraph.from_arcs(*random_acceptor(seed, radius=0.5))
    distance = openfst(cyclic, "log64", "fstshortestdistance --reverse --delta=1e-12").read_text().split()[1]
    assert_close(cyclic.total_weight(), -float(distance))
    short = sequences([0, 1], 3)
    for ours, theirs in [
        (cyclic.reverse(), result(cyclic, "log64", "fstreverse")),
        (cyclic.prune(3.0), result(cyclic, "standard", "fstprune --weight=3")),
        (cyclic.normalize(), result(cyclic, "log64", "fstpush --push_weights --remove_total_weight --delta=1e-12")),
    ]:
        assert [*map(graph_weights(ours), short)] == pytest.approx([*map(graph_weights(theirs), short)], rel=1e-4)
    acyclic = gtc.LabelGraph.from_arcs(*random_acceptor(seed))
    commands = "fstrmepsilon | fstdeterminize --delta=1e-7 | fstmap --map_type=to_std | fstshortestpath --nshortest=4"
    expected = sequence_weights(result(acyclic, "log", commands))
    assert {tuple(tokens): math.exp(weight) for tokens, weight in acyclic.nbest(4)} == pytest.approx(expected, rel=1e-4)
