"""Lattices as label graphs and confusion networks, against the enumeration of their paths."""

import math
from collections import Counter, defaultdict
from itertools import product

import pytest
import torch
from lang_folder import WORDS, enumerated, write_lang
from lhotse import SupervisionSegment
from oracles import assert_close, enumerate_loss, graph_weights, scores, slot_weights, spell

import gtc_k2 as gtc
from gtc_k2.data.manifests.stored_graphs import graph_from_json
from gtc_k2.data.manifests.stored_labels import field_of
from gtc_k2.tokenizers.table import TableTokenizer

pytestmark = pytest.mark.k2

WIDE = {"search_beam": 90, "output_beam": 90}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return write_lang(root / "plain"), write_lang(root / "compiled", has_hlg=True)


def searched(graph, log_probs, beam=90):
    import k2

    segments = torch.tensor([[item, 0, log_probs.shape[1]] for item in range(len(log_probs))]).int()
    return k2.intersect_dense_pruned(graph, k2.DenseFsaVec(log_probs, segments), 90, beam, 30, 10_000)


def posteriors(lattice, units, scale=1.0):
    """Each sequence's share of the paths of one lattice."""
    outputs = lattice.aux_labels.tolist()
    leaving = defaultdict(list)
    for (source, *row), words, score in zip(lattice.arcs.values().tolist(), outputs, lattice.scores, strict=True):
        words = [word for word in (words if isinstance(words, list) else [words]) if word > 0]
        leaving[source].append((*row[:2], words, score.item()))
    totals = Counter()

    def walk(state, labels, words, total):
        for destination, label, more, score in leaving[state]:
            if label == -1:
                totals[spell(labels) if units == "tokens" else (*words, *more)] += math.exp(scale * (total + score))
            else:
                walk(destination, (*labels, label), (*words, *more), total + score)

    walk(0, (), (), 0.0)
    return {sequence: weight / totals.total() for sequence, weight in totals.items()}


def listed(graph):
    return {tuple(tokens): math.exp(weight) for tokens, weight in graph.nbest(10_000)}


@pytest.mark.parametrize("units", ["tokens", "words"])
def test_our_lattices_have_the_exact_posteriors_of_their_grammar(folders, units):
    log_probs = scores(3, 5, 5, 2).detach()
    lengths = [3, 5, 4]
    lattices = gtc.LatticeDecoder(gtc.read_lang(folders[0]), **WIDE).lattices(log_probs, lengths)
    totals = lattices.get_tot_scores(log_semiring=True, use_double_scores=True)
    for item, graph in enumerate(gtc.lattice_graphs(lattices, units=units)):
        expected = Counter()
        for key, score in enumerated(log_probs[item, : lengths[item]]).items():
            expected[key[units == "words"]] += math.exp(score - totals[item].item())
        assert expected.total() == pytest.approx(1, abs=1e-4)
        assert listed(graph) == pytest.approx(dict(expected), rel=1e-3)


def other_lattices(kind, folders, log_probs):
    import k2

    if kind == "topology":
        return searched(k2.ctc_topo(4), log_probs, beam=5)
    if kind == "states without a memory":
        loops = "".join(f"0 0 {label} {label} 0\n" for label in range(5))
        return searched(k2.Fsa.from_str(loops + "0 1 -1 -1 0\n1", acceptor=False), log_probs, beam=5)
    lattices = searched(k2.Fsa.from_dict(torch.load(folders[1] / "HLG.pt", weights_only=False)), log_probs, beam=6)
    if kind == "several words on an arc":
        del lattices.tokens
        pairs = zip(lattices.aux_labels.tolist(), lattices.labels.tolist(), strict=True)
        lattices.aux_labels = k2.RaggedTensor([[*words, *words, 0] if label >= 0 else [2, 3] for words, label in pairs])
    return lattices


@pytest.mark.parametrize("units", ["tokens", "words"])
@pytest.mark.parametrize("kind", ["topology", "states without a memory", "HLG", "several words on an arc"])
def test_lattices_from_k2_give_graphs_and_networks_of_their_paths(folders, kind, units):
    lattices = other_lattices(kind, folders, scores(2, 5, 5, 2, seed=3).detach())
    graphs = gtc.lattice_graphs(lattices, units=units, scale=0.7)
    networks = gtc.lattice_networks(lattices, units=units, scale=0.7, prune=0)
    for item, (graph, network) in enumerate(zip(graphs, networks, strict=True)):
        expected = posteriors(lattices[item], units, 0.7)
        assert listed(graph) == pytest.approx(expected, rel=1e-4)
        assert [sum(slot.values()) for slot in network.slots] == pytest.approx([1] * len(network))
        assert all(network.oracle_errors(sequence) == 0 for sequence in expected)
        for label in range(1, 5):
            count = sum(share * sequence.count(label) for sequence, share in expected.items())
            assert sum(slot.get(label, 0) for slot in network.slots) == pytest.approx(count, abs=1e-5)
    assert listed(gtc.lattice_graphs(lattices[1], units=units, scale=0.7)[0]) == pytest.approx(listed(graphs[1]))


def test_a_token_that_starts_on_different_frames_has_one_slot():
    import k2

    frames = [[0.5, 0.5, 0, 0], [0, 1, 0, 0], [1, 0, 0, 0], [0.8, 0, 0, 0.2], [1, 0, 0, 0], [0, 0, 0.7, 0.3]]
    lattices = searched(k2.ctc_topo(3), torch.tensor([frames]).log())
    (network,) = gtc.lattice_networks(lattices, symbols=list("-abc"))
    expected = [{"a": 1}, {None: 0.8, "c": 0.2}, {"b": 0.7, "c": 0.3}]
    assert network.slots == [pytest.approx(slot, abs=1e-6) for slot in expected]
    (network,) = gtc.lattice_networks(lattices, prune=0.25)
    assert slot_weights(network.slots)[1, 3] == pytest.approx(0.3)
    assert listed(gtc.lattice_graphs(lattices, beam=1.0)[0]) == pytest.approx({(1, 2): 0.7, (1, 3): 0.3})
    assert (1, 1, 2) in listed(gtc.lattice_graphs(lattices, merge_repeated=False)[0])


def test_a_stored_graph_trains_a_student_at_another_frame_rate(folders):
    lattices = gtc.LatticeDecoder(gtc.read_lang(folders[1]), output_beam=5).lattices(scores(1, 6, 5, 3).detach())
    (graph,) = gtc.lattice_graphs(lattices)
    tokenizer = TableTokenizer("word", ["AY", "SIL", "T", "UW"])
    supervision = gtc.with_graph(SupervisionSegment("a", "a", 0, 1), graph, tokenizer)
    stored = graph_from_json(field_of(supervision)["graph"])
    student = scores(1, 4, 5, seed=5)
    shares = posteriors(lattices[0], "tokens")
    assert_close(gtc.gtc_loss(student, [stored]), enumerate_loss(student[0], lambda t: shares.get(t, 0))[0])


def test_a_graph_of_words_is_spelled_before_it_is_trained_on(folders):
    lattices = gtc.LatticeDecoder(gtc.read_lang(folders[1]), output_beam=5).lattices(scores(1, 5, 5, 3).detach())
    (words,) = gtc.lattice_graphs(lattices, units="words")
    with pytest.raises(ValueError, match="spell"):
        gtc.gtc_loss(scores(1, 9, 5), [words])
    weight_of = graph_weights(gtc.spell(words, {word: [5 - label] for label, word in enumerate(WORDS[:5])}))
    for sentence, share in posteriors(lattices[0], "words").items():
        assert weight_of([5 - label for label in sentence]) == pytest.approx(share, rel=1e-4)


def test_another_blank_and_lattices_without_a_path():
    decoder = gtc.LatticeDecoder(gtc.Grammar({"a": [0], "b": [1, 0]}), blank=2)
    lattices = decoder.lattices(torch.eye(4)[torch.tensor([[0, 2, 0, 1, 0], [3] * 5])].log())
    assert [graph.nbest(2) for graph in gtc.lattice_graphs(lattices)] == [[([0, 0, 1, 0], 0)], []]
    assert [graph.nbest(2) for graph in gtc.lattice_graphs(lattices, units="words")] == [[(["a", "a", "b"], 0)], []]
    with pytest.raises(ValueError, match="lattice 1 has no path"):
        gtc.lattice_networks(lattices)
    with pytest.raises(ValueError, match="made for blank=2"):
        gtc.lattice_graphs(lattices, blank=0)
    with pytest.raises(ValueError, match="lattice 0 has a cycle"):
        gtc.lattice_graphs(decoder.graph)


def test_a_lattice_too_flat_for_sums_is_ranked_by_its_best_paths(monkeypatch, caplog):
    log_probs = scores(1, 5, 3, 1).detach()
    best = defaultdict(lambda: -math.inf)
    for path in product(range(3), repeat=5):
        best[spell(path)] = max(best[spell(path)], log_probs[0, range(5), list(path)].sum().item())
    decoder = gtc.LatticeDecoder(gtc.Grammar({"a": 1, "b": 2}), **WIDE)
    nbest = gtc.LabelGraph.nbest

    def without_sums(graph, n, best_path=False):
        if n > 1 and not best_path:
            raise ValueError("past the budget")
        return nbest(graph, n, best_path=best_path)

    monkeypatch.setattr(gtc.LabelGraph, "nbest", without_sums)
    (found,) = decoder.search(log_probs, nbest=7)
    assert {tuple(h.tokens) for h in found} == set(sorted(best, key=best.get)[-7:])
    assert "too flat" in caplog.text


def test_a_lattice_too_dense_for_a_graph_is_pruned(caplog):
    import k2

    spoken = (torch.arange(150) % 3 == 0) * (torch.arange(150) % 29)
    log_probs = (
        torch.randn(1, 150, 30, generator=torch.Generator().manual_seed(0)) + 5 * torch.eye(30)[spoken]
    ).log_softmax(2)
    (graph,) = gtc.lattice_graphs(searched(k2.ctc_topo(29), log_probs, beam=12))
    assert "lattice 0 is too dense for a label graph, so it was pruned" in caplog.text
    assert graph.total_weight().item() == pytest.approx(0, abs=1e-6)
    assert graph.weight_of(list(spell(log_probs[0].argmax(1).tolist()))) > -math.inf
