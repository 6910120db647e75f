"""A language model as a graph gives each sentence exactly its probability, by every route."""

import math
import random

import pytest
from lang_folder import NGRAMS, WORDS
from language_models import arpa_text, backed_off, fst_text, random_ngrams
from oracles import assert_close, enumerate_loss, graph_weights, scores, sequences, slot_weights

import gtc_k2 as gtc
from gtc_k2.lm import expansion, graph

SYMBOLS = ["<blk>", "a", "b", "c"]


@pytest.fixture
def read(tmp_path):
    def read(ngrams):
        (tmp_path / "model.arpa").write_text(arpa_text(ngrams))
        return gtc.read_arpa(tmp_path / "model.arpa")

    return read


@pytest.fixture(params=["deterministic", "tree"])
def form(request, monkeypatch):
    """Makes small models take the form that large ones do."""
    if request.param == "tree":
        monkeypatch.setattr(expansion, "MAX_DETERMINISTIC_ARCS", 0)
        monkeypatch.setattr(graph, "_MAX_CYCLIC_PRODUCT_ARCS", 0)


def probability(ngrams, tokens, symbols=SYMBOLS):
    return math.exp(backed_off(ngrams, [symbols[token] for token in tokens]))


@pytest.mark.parametrize("seed", range(12))
def test_the_whole_graph_has_the_models_probabilities(read, form, seed):
    symbols = ["<blk>", *("abcdefg" if seed % 5 < 3 else "abc")]
    ngrams = random_ngrams(seed, symbols[1:])
    weight_of = graph_weights(read(ngrams).to_label_graph(symbols))
    for tokens in sequences(range(1, len(symbols)), 3 if len(symbols) > 4 else 4):
        assert weight_of(tokens) == pytest.approx(probability(ngrams, tokens, symbols), rel=1e-4)


def test_the_loss_and_the_queries_see_those_probabilities(read, form):
    ngrams = random_ngrams(2)
    model = read(ngrams).to_label_graph(SYMBOLS, weight=0.5)
    log_probs = scores(1, 4, 4)
    expected = enumerate_loss(log_probs[0], lambda tokens: probability(ngrams, tokens) ** 0.5)[0]
    assert_close(gtc.gtc_loss(log_probs, [model]), expected)
    assert model.weight_of("a c a").item() == pytest.approx(0.5 * backed_off(ngrams, "aca"), abs=1e-5)
    assert model.weight_of([1, 3]).item() == pytest.approx(0.5 * backed_off(ngrams, "ac"), abs=1e-5)


@pytest.mark.k2
@pytest.mark.parametrize("seed", range(1, 4))
def test_composition_multiplies_by_the_probability(read, form, seed):
    ngrams = random_ngrams(seed)
    model = read(ngrams).to_label_graph(SYMBOLS)
    slots = [{1: 0.5, 2: 0.3, None: 0.2}, {1: 0.4, 3: 0.3, None: 0.3}, {2: 0.6, 1: 0.4}]
    network = gtc.ConfusionNetwork(slots)
    table = slot_weights(slots)
    loop = gtc.closure(gtc.one_of([[1, 2], [3]]))
    routes = [
        (gtc.compose(network, model), lambda tokens: table.get(tokens, 0)),
        (gtc.compose(model, network), lambda tokens: table.get(tokens, 0)),
        (gtc.LabelGraph.from_fsa(gtc.compose(network.to_fsa(), model)), lambda tokens: table.get(tokens, 0)),
        (gtc.LabelGraph.from_fsa(gtc.compose(network, model.to_fsa())), lambda tokens: table.get(tokens, 0)),
        (loop @ model, graph_weights(loop)),
    ]
    for composed, other in routes:
        weight_of = graph_weights(composed)
        for tokens in sequences([1, 2, 3], 3):
            assert weight_of(tokens) == pytest.approx(other(tokens) * probability(ngrams, tokens), rel=1e-4)


@pytest.mark.parametrize("ids", [None, SYMBOLS])
def test_words_are_matched_by_name_and_through_a_lexicon(read, form, ids):
    ngrams = random_ngrams(2)
    model = read(ngrams).to_label_graph(ids)
    listed = gtc.LabelGraph.from_nbest(["c a", "b", "a unheard"]) @ model
    expected = {("c", "a"): backed_off(ngrams, "ca") - math.log(3), ("b",): backed_off(ngrams, "b") - math.log(3)}
    assert {tuple(words): weight for words, weight in listed.nbest(5)} == pytest.approx(expected, abs=1e-5)
    spelled = gtc.Lexicon({"a": [1], "b": [1, 1], "c": [2]}).to_label_graph() @ model
    both = math.exp(backed_off(ngrams, "aac")) + math.exp(backed_off(ngrams, "bc"))
    assert spelled.weight_of([1, 1, 2]).item() == pytest.approx(math.log(both), abs=1e-5)


def test_words_that_the_model_lacks_are_its_unknown_word(read, form):
    lm = read(random_ngrams(1, ["a", "<unk>"]))
    model = lm.to_label_graph(["-", "a", "x", "y", "<sos/eos>"])
    weight_of = graph_weights(model)
    assert weight_of([2, 1, 3]) == pytest.approx(math.exp(lm.score(["x", "a", "y"])), rel=1e-5)
    assert weight_of([0]) == weight_of([4]) == 0
    with pytest.raises(ValueError, match="letter case"):
        lm.to_label_graph(["-", "A"])
    with pytest.raises(ValueError, match="bare ids"):
        lm.to_label_graph().restricted_to(gtc.LabelGraph.from_nbest([[1]]))


def test_a_large_model_does_not_list_every_word_after_every_history(read):
    rng = random.Random(0)
    words = [f"w{number}" for number in range(2000)]
    trigrams = [tuple(rng.choices(words, k=3)) for _ in range(5000)]
    grams = [*zip(["<s>", "</s>", *words]), *(gram[:2] for gram in trigrams), *trigrams]
    ngrams = {gram: (round(-rng.random(), 4), -0.25) for gram in grams}
    model = read(ngrams).to_label_graph(words)
    sentence = [*trigrams[0], *trigrams[1][:2], "w7"]
    assert model.weight_of(sentence).item() == pytest.approx(backed_off(ngrams, sentence), abs=1e-4)
    assert "arcs" not in vars(model)  # so far nothing but the sentence's arcs was built
    assert model.arcs.num_arcs < 15 * len(ngrams)
    assert model.scale(1).weight_of(sentence).item() == pytest.approx(backed_off(ngrams, sentence), abs=1e-4)


@pytest.fixture
def g_text():
    return fst_text(NGRAMS, {word: label for label, word in enumerate(WORDS)})


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_the_transducer_g_is_read_as_a_back_off_model(tmp_path, g_text, form, end):
    (tmp_path / "G.fst.txt").write_bytes(g_text.replace("\n", end).encode())
    lm = gtc.read_fst_lm(tmp_path / "G.fst.txt", WORDS)
    weight_of = graph_weights(lm.to_label_graph(WORDS))
    for tokens in sequences(range(1, 5), 4):
        assert lm.score([WORDS[token] for token in tokens]) == pytest.approx(math.log(weight_of(tokens)), abs=1e-5)
        assert weight_of(tokens) == pytest.approx(probability(NGRAMS, tokens, WORDS), rel=1e-4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 4 9 9 0.5", "line 2: this arc has neither one word nor #0"),
        ("3 4 2 3", "line 2: this arc has neither one word nor #0"),
        ("4 3 0 0 0.5", "line 2: this arc is an epsilon"),
        ("3 4 TIE TIE", "line 2: expected a number, as G has words as ids, not 'TIE'"),
        ("3 4 2", "line 2: expected `source destination"),
        ("3 -4 2 2", "line 2: expected `source destination"),
        ("3 4 2 2 nan", "line 2: expected `source destination"),
        ("4 3 5 0", "line 1: backing off from here never ends"),
        ("3 4 5 0", "line 2: the state has this label twice"),
    ],
)
def test_a_faulty_g_is_refused_by_its_line(tmp_path, g_text, line, message):
    (tmp_path / "G.fst.txt").write_text(g_text.replace("\n", f"\n{line}\n", 1))
    with pytest.raises(ValueError, match=message):
        gtc.read_fst_lm(tmp_path / "G.fst.txt", WORDS)
