import math
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import edit_distance, graph_weights, slot_weights
from strategies import scored_lists, transcripts

import gtc_k2 as gtc


def assert_slots(network, expected):
    assert network.slots == [pytest.approx(slot) for slot in expected]


def test_a_substitution_and_a_deletion():
    a, b, c = (0.6 * torch.tensor([-1.2, -1.9, -3.0])).softmax(0).tolist()
    network = gtc.confusion_network([[5, 9, 2], [5, 7, 2], [5, 2]], [-1.2, -1.9, -3.0], scale=0.6)
    assert_slots(network, [{5: 1}, {9: a, 7: b, None: c}, {2: 1}])


def test_words_duplicates_and_insertions():
    network = gtc.confusion_network([["a", "b"], ["a", "b"], ["x", "a", "b", "y"], []])
    assert_slots(
        network, [{None: 0.75, "x": 0.25}, {"a": 0.75, None: 0.25}, {"b": 0.75, None: 0.25}, {None: 0.75, "y": 0.25}]
    )
    with pytest.raises(ValueError, match=r"item 0: .*integer token ids"):
        gtc.GraphBatch.build([network])


@given(scored_lists([1, 2, 3], 5))
def test_every_transcript_keeps_a_path_and_the_graph_keeps_the_weights(scored):
    network = gtc.confusion_network(*scored)
    table, weight_of = slot_weights(network.slots), graph_weights(network.to_label_graph())
    assert all(sum(slot.values()) == pytest.approx(1) for slot in network.slots)
    assert all(table[tuple(transcript)] > 0 for transcript in scored[0])
    assert all(weight_of(tokens) == pytest.approx(weight) for tokens, weight in table.items())


@given(transcripts([1, 2, 3], 40), transcripts([1, 2, 3], 40))
def test_two_transcripts_differ_in_as_many_slots_as_their_edit_distance(a, b):
    assert sum(len(slot) == 2 for slot in gtc.confusion_network([a, b]).slots) == edit_distance(a, b)


@given(st.lists(transcripts([1, 2, 3, 4], 6), min_size=2, max_size=4))
def test_a_transcript_adds_as_few_entries_as_can_be(texts):
    before, after = gtc.confusion_network(texts[:-1]).slots, gtc.confusion_network(texts).slots
    added = sum(map(len, after)) - sum(map(len, before)) - (len(after) - len(before))
    assert added == min(edit_distance(path, texts[-1]) for path in slot_weights(before))


def test_long_transcripts():
    rng = random.Random(0)
    truth = [rng.randrange(1, 1000) for _ in range(50_000)]
    other = [token for position, token in enumerate(truth) if position % 500 != 7]
    assert sum(len(slot) == 2 for slot in gtc.confusion_network([truth, other]).slots) == 100


def test_pruning_renormalises_and_keeps_each_slots_best():
    texts, weights = [[1, 2], [1, 3], [1, 4, 5]], torch.tensor([0.6, 0.3, 0.1], dtype=torch.float64).log()
    assert_slots(gtc.confusion_network(texts, weights, prune=0.3), [{1: 1}, {2: 2 / 3, 3: 1 / 3}])
    assert_slots(gtc.confusion_network(texts, weights, prune=1.0), [{1: 1}, {2: 1}])
    assert_slots(gtc.confusion_network([[], [], [1]], prune=0.5), [])


def test_a_transcript_far_behind_is_still_accepted():
    network = gtc.confusion_network([[1], [2], [3]], [0, -5000, -math.inf])
    only = torch.eye(4)[2:, None].log()
    assert gtc.gtc_loss(only, [network] * 2, reduction="none").tolist() == [pytest.approx(5000), math.inf]


def test_a_network_from_its_slots():
    slots = [{1: 0.25, None: 0.75}, {2: 1.0}]
    assert_slots(gtc.ConfusionNetwork(slots), slots)
    with pytest.raises(ValueError, match="slot 1"):
        gtc.ConfusionNetwork([{1: 1.0}, {}])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([[]], {}, "at least one transcript"),
        (["a b"], {}, "a list of transcripts"),
        ([[1, 2]], {}, "transcript 0 must be a list"),
        ([[[1], [None]]], {}, "transcript 1 has the token None"),
        ([[[1], [2]], [0.0]], {}, "2 transcripts"),
        ([[[1], [2]], [0.0, math.nan]], {}, "transcript 1 has the score nan"),
        ([[[1]], [-math.inf]], {}, "every transcript"),
        ([[[1]]], {"scale": -1}, "scale"),
        ([[[1]]], {"prune": 2}, "prune"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        gtc.confusion_network(*arguments, **options)


@given(scored_lists([1, 2, 3], 4), transcripts([1, 2, 3, 4], 6))
def test_the_oracle_is_the_nearest_accepted_sequence(scored, reference):
    network = gtc.confusion_network(*scored)
    assert network.oracle_errors(reference) == min(
        edit_distance(path, reference) for path in slot_weights(network.slots)
    )


def test_sources_with_weights():
    texts = [text.split() for text in ["i saw it", "i sore it", "eye sore"]]
    assert gtc.confusion_network(texts).consensus() == ["i", "sore", "it"]
    network = gtc.confusion_network(texts, weights=[3, 1, 1])
    assert network.consensus() == texts[0]
    assert (network.oracle_error_rate(["eye", "saw", "that", "it"]), network.density(["a", "b"])) == (0.25, 2.5)
    assert_slots(network.unweighted(), [{"i": 1, "eye": 1}, {"saw": 1, "sore": 1}, {"it": 1, None: 1}])


def test_of_equally_near_alignments_the_one_that_agrees_most_wins():
    assert_slots(gtc.confusion_network([[1, 2], [2, 3]]), [{1: 0.5, None: 0.5}, {2: 1}, {None: 0.5, 3: 0.5}])


def test_tokens_may_come_as_tensors():
    rows = torch.tensor([[1, 2], [1, 3]])
    for texts in [rows, list(rows), [list(row) for row in rows], rows.numpy()]:
        assert_slots(gtc.confusion_network(texts), [{1: 1}, {2: 0.5, 3: 0.5}])
