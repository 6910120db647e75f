"""Confusion networks of words, of transcripts with several readings, of characters, and of other networks."""

import itertools
import pickle
import random

import pytest
import torch
from accepted import accepted_weights
from oracles import edit_distance
from test_confusion import assert_slots

import gtc_k2 as gtc


def sentences(network):
    """The probability of each word sequence, from the network's graph."""
    graph, words = network.to_indexed_graph()
    return {" ".join(words[label] for label in path): weight for path, weight in accepted_weights(graph).items()}


def random_texts(rng, count):
    return [rng.choices(["cat", "cap", "at", "dog", "a"], k=rng.randrange(5)) for _ in range(count)]


def test_words_align_by_their_spelling():
    for texts in (["a large fortune", "a fortun"], ["a fortune teller", "a fortun"]):
        assert pytest.approx({"fortune": 0.5, "fortun": 0.5}) in gtc.confusion_network(texts).slots


def test_a_network_of_words_accepts_each_transcript():
    rng = random.Random(0)
    for _ in range(50):
        texts = random_texts(rng, 4)
        network = gtc.confusion_network(texts)
        assert [network.oracle_errors(text) for text in texts] == [0] * 4


def test_long_transcripts_of_words_align_in_a_narrow_band():
    truth = [f"w{number % 997}" for number in range(100_000)]
    other = [word for position, word in enumerate(truth) if position % 10_000]
    assert sum(len(slot) > 1 for slot in gtc.confusion_network([truth, other, truth]).slots) == 10


@pytest.mark.parametrize(
    ("texts", "agreed"),
    [
        (["Enter 2981.", "ENTER TWO NINE EIGHT ONE"], "enter two nine eight one"),
        (["twenty nine eighty one", "2981", "2981"], "twenty nine eighty one"),
        (["It costs $5.", "it costs 5 dollars", "It costs five dollars"], "it costs five dollars"),
        (["in 1984 or 1985", "in nineteen eighty four or nineteen eighty five"], None),
    ],
)
def test_written_and_spoken_forms_agree(texts, agreed):
    network = gtc.confusion_network([*map(gtc.verbalize, texts)])
    assert_slots(network, [{word: 1} for word in (agreed or texts[1]).split()])


def test_a_near_miss_settles_a_reading():
    network = gtc.confusion_network([gtc.verbalize("2981"), "two nine ate one"])
    assert_slots(network, [{"two": 1}, {"nine": 1}, {"eight": 0.5, "ate": 0.5}, {"one": 1}])


def test_readings_that_no_source_settles_stay_whole():
    forms = gtc.verbalize("Enter 2981")
    network = pickle.loads(pickle.dumps(gtc.confusion_network([forms, forms], prune=0.5)))
    expected = {f"enter {words}": probability for words, probability in forms[1][1].items()}
    assert sentences(network) == pytest.approx(expected)
    assert sentences(gtc.ConfusionNetwork(network.slots)) == pytest.approx(expected)
    assert sentences(network.unweighted()) == pytest.approx(dict.fromkeys(expected, 1))
    assert " ".join(network.consensus()) == max(expected, key=expected.get)
    assert not any(" " in word for slot in network.word_slots() for word in slot if word)


def test_alternations():
    assert_slots(
        gtc.confusion_network(["{ uh / @ } i { saw / sore } it", "i sore it"]), [{"i": 1}, {"sore": 1}, {"it": 1}]
    )
    nested = gtc.confusion_network(["{ a { b / c } / @ } d"])
    assert sentences(nested) == pytest.approx({"a b d": 0.25, "a c d": 0.25, "d": 0.5})
    with pytest.raises(ValueError, match="more than 1,000 readings"):
        gtc.confusion_network(["{ x / " + "{ a / b } " * 40 + "}"])
    assert len(gtc.confusion_network(["{ a / b c } " * 500] * 2)) == 500


def test_the_oracle_with_phrases_is_that_of_enumeration():
    rng = random.Random(0)
    for _ in range(60):
        groups = [[" ".join(words) or "@" for words in random_texts(rng, 2)] for _ in range(3)]
        network = gtc.confusion_network([" ".join("{ " + " / ".join(ways) + " }" for ways in groups)])
        (reference,) = random_texts(rng, 1)
        paths = (" ".join(ways).replace("@", "").split() for ways in itertools.product(*groups))
        assert network.oracle_errors(reference) == min(edit_distance(path, reference) for path in paths)


def test_characters():
    network = gtc.confusion_network(["he1lo world", "hello w0rld", "hellowor1d"], characters=True)
    assert "".join(network.consensus()) == "hello world"
    assert "".join(gtc.confusion_network(["金天好", "今天号", "今天好"]).consensus()) == "今天好"


def test_merged_networks_average_their_slots():
    first = gtc.ConfusionNetwork([{"the": 1}, {"cat": 0.6, "cap": 0.4}, {"sat": 1}])
    second = gtc.ConfusionNetwork([{"cap": 0.8, None: 0.2}, {"sat": 1}])
    expected = [{"the": 0.75, None: 0.25}, {"cat": 0.45, "cap": 0.5, None: 0.05}, {"sat": 1}]
    assert_slots(gtc.merge_networks([first, second], [3, 1]), expected)
    assert_slots(gtc.merge_networks([gtc.ConfusionNetwork([])] * 2), [])


def test_a_merged_network_accepts_what_its_parts_accept():
    rng = random.Random(0)
    for _ in range(30):
        texts = random_texts(rng, 5)
        merged = gtc.merge_networks([gtc.confusion_network(texts[:2]), gtc.confusion_network(texts[2:])])
        assert [merged.oracle_errors(text) for text in texts] == [0] * 5
        assert [sum(slot.values()) for slot in merged.slots] == pytest.approx([1] * len(merged))


def test_gradients_pass_through_merging_and_phrases():
    def weights(scores):
        first = gtc.confusion_network(["{ a b / c } d", "{ a b / c } e"], scores)
        return gtc.merge_networks([first, gtc.confusion_network(["x d"])]).to_indexed_graph()[0].arcs.scores

    assert torch.autograd.gradcheck(weights, torch.tensor([0.3, -0.2], dtype=torch.float64, requires_grad=True))
