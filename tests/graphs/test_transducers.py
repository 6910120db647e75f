"""Arc maps, output labels and the lexicon transducer, against enumeration."""

import math
import random
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from oracles import acceptor_weights, graph_weights, sequences

import gtc_k2 as gtc
from gtc_k2.graphs.algorithms.epsilon import remove_epsilons_with_arc_map
from gtc_k2.graphs.algorithms.trimming import trim_with_arc_map
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import concatenate

SPACE = 9
SPELLINGS = {
    "a": {(1,): 1.0},
    "b": {(2,): 0.5, (2, 1): 0.25},
    "ab": {(1, 2): 1.0},
    "mute": {(): 0.5, (3,): 0.5},
    "你": {(4,): 1.0},
    "好": {(5, 4): 1.0},
}


def random_arcs(rng):
    """``(arcs, finals)`` with cycles, dead states and impossible arcs. Its epsilon cycles converge."""
    arcs = [
        (rng.randrange(5), rng.randrange(5), rng.choice([None, None, 1, 2]), rng.uniform(-3, -2.4)) for _ in range(10)
    ]
    return [(0, 1, None, -3.0), (0, 2, 1, -math.inf), *arcs], {rng.randrange(5): -0.5, rng.randrange(5): 0.0}


def paths(graph):
    """``{(tokens, outputs): weight}`` for a graph without cycles."""
    weights = defaultdict(float)
    rows = list(zip(graph.arcs.rows(), graph.outputs().tolist(), strict=True))

    def walk(state, tokens, outputs, total):
        for (source, destination, label, score), output in rows:
            if source == state and label == FINAL:
                weights[tokens, outputs] += math.exp(total + score)
            elif source == state:
                walk(
                    destination,
                    tokens + (label,) * (label != EPSILON),
                    outputs + (output,) * (output != 0),
                    total + score,
                )

    walk(0, (), (), 0.0)
    return dict(weights)


def spelled_by_hand(words, separator):
    """Each ``(tokens, spans, weight)`` of a sentence. ``<any>`` is one of the tokens 1 and 2."""
    choices = [(SPELLINGS.get(word) or {(1,): 1.0, (2,): 1.0}).items() for word in words]
    joints = [[()] if separator is None else [(separator,)] + [()] * (word in "你好") for word in words[:-1]]
    for spellings, gaps in product(product(*choices), product(*joints)):
        tokens = ()
        spans = []
        for word, (spelling, _), gap in zip(words, spellings, [*gaps, ()], strict=False):
            spans += [(word, len(tokens), len(tokens) + len(spelling))] * bool(spelling)
            tokens += spelling + gap
        yield tokens, spans, math.prod(probability for _, probability in spellings)


@pytest.mark.parametrize("operation", [trim_with_arc_map, remove_epsilons_with_arc_map])
@pytest.mark.parametrize("seed", range(15))
def test_an_arc_map_names_the_arc_that_was_copied(operation, seed):
    rng = random.Random(seed)
    acceptors = [random_arcs(rng) for _ in range(3)]
    batch = concatenate([gtc.LabelGraph.from_arcs(*acceptor).arcs for acceptor in acceptors])
    result, arc_map = operation(batch)
    assert np.array_equal(result.labels, batch.labels[arc_map])
    assert np.array_equal(result.arc_graphs(), batch.arc_graphs()[arc_map])
    for item, acceptor in enumerate(acceptors):
        weight, expected = graph_weights(gtc.LabelGraph(result.select(np.array([item])))), acceptor_weights(*acceptor)
        for tokens in sequences([1, 2], 3):
            assert weight(tokens) == pytest.approx(expected(tokens), rel=1e-9, abs=1e-30)
    # When every arc has a different label, the labels show which arc was copied.
    unique_labels = np.where(batch.labels < 0, batch.labels, np.arange(batch.num_arcs)).astype(np.int32)
    assert np.array_equal(operation(replace(batch, labels=unique_labels))[0].labels, unique_labels[arc_map])


@pytest.mark.parametrize("seed", range(6))
def test_gradients_pass_through_epsilon_removal(seed):
    arcs, finals = random_arcs(random.Random(seed))
    arcs = [*arcs[2:], (0, 1, None, -3.0), (1, 0, None, -3.0), (1, next(iter(finals)), 1, -1.0)]
    values = np.array([arc[3] for arc in arcs])

    def weighted(weights):
        return [(*arc[:3], weight) for arc, weight in zip(arcs, weights, strict=True)]

    def loss_by_hand(weights):
        return -math.log(acceptor_weights(weighted(weights), finals)([1]))

    weights = torch.tensor(values, requires_grad=True)
    graph = gtc.LabelGraph.from_arcs(weighted(weights), finals).without_epsilons()
    assert EPSILON not in graph.arcs.labels
    gtc.gtc_loss(torch.eye(3, dtype=torch.float64)[None, [1]].log(), [graph]).backward()
    slopes = [(loss_by_hand(values + step) - loss_by_hand(values - step)) / 2e-5 for step in 1e-5 * np.eye(len(arcs))]
    assert weights.grad.tolist() == pytest.approx(slopes, abs=1e-6)


@pytest.mark.parametrize("separator", [None, SPACE])
@pytest.mark.parametrize("seed", range(15))
def test_a_sentence_has_every_spelling(seed, separator):
    rng = random.Random(seed)
    words = rng.choices(list(SPELLINGS), k=seed % 5)
    expected = defaultdict(float)
    for tokens, _, weight in spelled_by_hand(words, separator):
        expected[tokens] += weight
    label = gtc.Lexicon(SPELLINGS, separator).spell(words)
    weights = defaultdict(float)
    for (tokens, _), weight in paths(gtc.concat(label)).items():
        weights[tokens] += weight
    assert weights == pytest.approx(expected)


@pytest.mark.parametrize("separator", [None, SPACE])
@pytest.mark.parametrize("seed", range(20))
def test_composition_outputs_the_words_and_their_spans(seed, separator):
    rng = random.Random(seed)
    vocabulary = [*SPELLINGS, "<any>"]
    slots = [[rng.choices(vocabulary, k=rng.randrange(3)) for _ in range(2)] for _ in range(2)]
    text = " ".join("{ " + " / ".join(" ".join(words) or "@" for words in slot) + " }" for slot in slots)
    readings = [reading for first, second in product(*slots) for reading in spelled_by_hand(first + second, separator)]
    lexicon = gtc.Lexicon(SPELLINGS, separator)
    word_graph = gtc.WordGraph.of(text)
    expected = defaultdict(float)
    for tokens, spans, weight in readings:
        expected[tokens, tuple(word_graph.words.index(word) + 1 for word, _, _ in spans)] += weight
    graph = lexicon.compose(word_graph, classes=3)
    for form in graph, graph.without_epsilons(), graph.trimmed():
        assert paths(form) == pytest.approx(expected)
    if "<any>" not in text:  # `word_spans` lets it stand for any token at all
        for tokens in {tokens for tokens, _, _ in readings}:
            assert lexicon.word_spans(word_graph, tokens) in [spans for other, spans, _ in readings if other == tokens]


@pytest.mark.parametrize("text", ["{ a b / ab }", "{ ab / a b }"])
def test_the_separator_tells_one_word_from_two(text):
    lexicon = gtc.Lexicon({"a": 1, "b": 2, "ab": [1, 2]}, SPACE)
    assert lexicon.word_spans(gtc.WordGraph.of(text), [1, 2]) == [("ab", 0, 2)]
    assert lexicon.word_spans(gtc.WordGraph.of(text), [1, SPACE, 2]) == [("a", 0, 1), ("b", 2, 3)]


def test_spans_allow_extra_separators_and_wildcards_between_words():
    lexicon = gtc.Lexicon({"a b": [1, SPACE, 2], "c": [3, SPACE]}, SPACE)
    tokens = [gtc.WILDCARD, SPACE, 1, SPACE, 2, gtc.WILDCARD, SPACE, SPACE, 7, SPACE, 3, SPACE]
    assert lexicon.word_spans(gtc.WordGraph.of(["a b", "<any>", "c"]), tokens) == [
        (gtc.WILDCARD, 0, 1),
        ("a b", 2, 5),
        (gtc.WILDCARD, 5, 6),
        ("<any>", 8, 9),
        ("c", 10, 11),
    ]


def test_a_token_that_is_missing_inside_a_word_belongs_to_it():
    lexicon = gtc.Lexicon({"ab": [1, 2], "c": 3})
    log_probs = torch.eye(5)[None, [1, 4, 2, 4, 3]].log()
    (alignment,) = gtc.align(log_probs, [gtc.missing_tokens(lexicon.spell(["ab", "c"]))])
    spans = alignment.words("ab c", lexicon)
    assert [(span.start, span.end, span.covered) for span in spans] == [(0, 3, (4,)), (3, 4, (4,)), (4, 5, ())]
    assert (spans[0].label, spans[2].label) == ("ab", "c")
