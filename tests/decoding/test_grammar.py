"""Search under a lexicon and a language model, by beam and by lattice."""

import gzip
import math
import random
from collections import defaultdict
from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_close, graph_weights, scores, sequences, spell, torch_ctc
from strategies import seeds

import gtc_k2 as gtc
from gtc_k2.decoding.lattice import hlg
from gtc_k2.lm.bigram import bigram_arpa

# n-gram: (log10 probability, log10 back-off). No back-off route beats a listed n-gram.
NGRAMS = {
    "<s>": (-99, -0.6), "</s>": (-0.9, 0), "a": (-0.5, -0.5), "ab": (-0.7, -0.4), "b": (-0.8, 0),
    "bee": (-1.4, -0.2),
    "<s> a": (-0.3, -0.1), "<s> b": (-0.6, 0), "a b": (-0.2, -0.3), "a a": (-0.8, 0), "ab </s>": (-0.3, 0),
    "bee a": (-0.4, 0), "<s> a b": (-0.1, 0), "a b </s>": (-0.2, 0), "a b ab": (-0.5, 0),
}  # fmt: skip
LEXICON = {"a": {(1,): 1.0}, "ab": {(1, 2): 0.6, (1, 1): 0.4}, "b": {(2,): 1.0}, "bee": {(2,): 1.0}}


def arpa_text():
    lines = ["A free-text header, as CMU's tools write.", "", "\\data\\"]
    orders = [[gram for gram in NGRAMS if len(gram.split()) == order] for order in (1, 2, 3)]
    lines += [f"ngram {order}={len(grams)}" for order, grams in enumerate(orders, 1)]
    for order, grams in enumerate(orders, 1):
        lines += ["", f"\\{order}-grams:", *(f"{NGRAMS[g][0]}\t{g}\t{NGRAMS[g][1] or ''}" for g in grams)]
    return "\n".join([*lines, "", "\\end\\", ""])


def sentence_score(words):
    def after(history, word):
        gram = " ".join([*history, word])
        return (
            NGRAMS[gram][0] if gram in NGRAMS else NGRAMS.get(" ".join(history), (0, 0))[1] + after(history[1:], word)
        )

    padded = ["<s>", *words, "</s>"]
    return math.log(10) * sum(after(padded[max(0, i - 2) : i], padded[i]) for i in range(1, len(padded)))


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    path = tmp_path_factory.mktemp("lm") / "model.arpa.gz"
    path.write_bytes(gzip.compress(("\ufeff" + arpa_text().replace("\n", "\r\n")).encode()))
    return gtc.read_arpa(path)


def readings(tokens, separator):
    """Every way to read tokens as words, with the spellings' log probability."""
    if not tokens:
        yield (), 0.0
    elif tokens[0] == separator:
        yield from readings(tokens[1:], separator)
    for word, ways in LEXICON.items():
        for way, probability in ways.items():
            rest = tokens[len(way) :]
            if tokens[: len(way)] == way and (separator is None or rest[:1] in [(), (separator,)]):
                yield from (
                    ((word, *words), math.log(probability) + score) for words, score in readings(rest, separator)
                )


def enumerated(log_probs, separator, weight, bonus):
    acoustic, probabilities = defaultdict(float), log_probs.double().exp().tolist()
    for path in product(range(4), repeat=len(log_probs)):
        acoustic[spell(path)] += math.prod(frame[label] for frame, label in zip(probabilities, path, strict=True))
    return {
        (tokens, words): math.log(p) + score + weight * sentence_score(words) + bonus * len(words)
        for tokens, p in acoustic.items()
        for words, score in readings(tokens, separator)
    }


def table(hypotheses):
    actual = {(tuple(h.tokens), tuple(h.words)): h.score for h in hypotheses}
    assert len(actual) == len(hypotheses)
    assert list(actual.values()) == sorted(actual.values(), reverse=True)
    return actual


def test_the_model_backs_off_as_the_file_says(lm):
    for words in sequences(list(LEXICON), 4):
        assert lm.score(words) == pytest.approx(sentence_score(words), abs=1e-4)
    assert lm.score(["unheard"]) == -math.inf
    assert graph_weights(lm.to_label_graph({"bee": 1}, weight=0.5))([1]) == pytest.approx(
        math.exp(0.5 * sentence_score(["bee"])), rel=1e-4
    )


@settings(max_examples=30)
@given(st.integers(0, 5), st.sampled_from([None, 3]), st.sampled_from([(0, 0), (0.7, 1.5), (2, -1)]), seeds)
def test_a_wide_beam_equals_enumeration(lm, frames, separator, weights, seed):
    log_probs = scores(1, frames, 4, 2, seed=seed)
    grammar = gtc.Grammar(LEXICON, lm, separator=separator, lm_weight=weights[0], word_bonus=weights[1])
    expected = enumerated(log_probs[0], separator, *weights)
    for exact in [False, True]:
        (actual,) = gtc.beam_search(log_probs, beam=2000, nbest=2000, grammar=grammar, exact=exact)
        assert table(actual) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("separator", [None, 3])
def test_spelled_words_weigh_all_their_readings(lm, separator):
    log_probs = scores(1, 5, 4, 2)
    grammar = gtc.Grammar(LEXICON, lm, separator=separator, lm_weight=0.7, word_bonus=1.5)
    expected = defaultdict(float)
    for (tokens, words), score in enumerated(log_probs[0], separator, 0.7, 1.5).items():
        if tokens.count(3) == (max(len(words) - 1, 0) if separator else 0):  # only between words
            expected[words] += math.exp(score)
    for words in [(), ("a",), ("ab",), ("ab", "bee"), ("a", "ab")]:
        label, gain = grammar.spelled(words)
        assert gain - gtc.gtc_loss(log_probs, [label]).item() == pytest.approx(math.log(expected[words]), abs=2e-4)


@pytest.mark.parametrize("separator", [None, 3])
def test_a_narrow_beam_finds_a_clear_sentence_and_rescoring_is_exact(lm, separator):
    tokens = [1, 3, 2, 3, 1, 2] if separator else [1, 2, 1, 2]
    path = torch.tensor([label for token in tokens for label in (token, token, 0)])
    log_probs = (torch.randn(2, len(path), 4) * 0.3 + 4 * torch.eye(4)[path]).log_softmax(2)
    grammar = gtc.Grammar(LEXICON, lm, separator=separator, lm_weight=0.5, word_bonus=0.0)
    (rough, *_), _ = gtc.beam_search(log_probs, beam=4, grammar=grammar)
    (best, *_), _ = gtc.beam_search(log_probs, beam=4, grammar=grammar, exact=True)
    words, _ = max(readings(tuple(tokens), separator), key=lambda way: way[1] + 0.5 * sentence_score(way[0]))
    assert (best.tokens, best.words) == (tokens, list(words))
    assert_close(best.score - best.grammar_score, -torch_ctc(log_probs[:1], [tokens], [len(path)])[0][0])
    assert rough.score < best.score


@pytest.mark.parametrize("separator", [None, 11])
@pytest.mark.parametrize("beam", [1, 3, 10])
def test_the_bounds_of_branches_pass_over_nothing_that_a_narrow_beam_would_keep(tmp_path, separator, beam):
    rng = random.Random(beam)
    spellings = {tuple(rng.choices(range(1, 11), k=rng.randint(1, 3))) for _ in range(200)}
    lexicon = {f"w{number}": {tokens: rng.uniform(0.5, 1)} for number, tokens in enumerate(sorted(spellings))}
    texts = [" ".join(rng.choices(list(lexicon), k=5)) for _ in range(60)]
    (tmp_path / "lm.arpa").write_text(bigram_arpa(texts, list(lexicon)))
    grammar = gtc.Grammar(lexicon, gtc.read_arpa(tmp_path / "lm.arpa"), separator=separator, word_bonus=2.0)
    log_probs = scores(20, 15, 12, 3, seed=beam).detach().float()
    bounded = gtc.beam_search(log_probs, beam=beam, nbest=beam, grammar=grammar)
    grammar.tree = grammar.tree._replace(bounds=grammar.tree.bounds + 1e3, look_ahead=grammar.tree.look_ahead + 1e3)
    assert any(bounded)
    assert bounded == gtc.beam_search(log_probs, beam=beam, nbest=beam, grammar=grammar)


def test_words_that_the_model_lacks(lm, tmp_path, caplog):
    assert gtc.Grammar({**LEXICON, "c": [3]}, lm).words == ["a", "ab", "ab", "b", "bee"]
    assert "1 words of the lexicon are not in the language model" in caplog.text
    (tmp_path / "open").write_text(arpa_text().replace("bee", "<unk>"))
    ((best,),) = gtc.beam_search(
        torch.eye(4)[None, 3:].log(), beam=4, grammar=gtc.Grammar({"c": [3]}, gtc.read_arpa(tmp_path / "open"))
    )
    assert (best.words, best.score) == (["c"], pytest.approx(sentence_score(["bee"]), abs=1e-4))
    with pytest.raises(ValueError, match="'ab' is spelled"):
        gtc.beam_search(scores(1, 3, 2), beam=2, grammar=gtc.Grammar(LEXICON))


@pytest.mark.k2
@pytest.mark.parametrize("separator", [None, 3])
@pytest.mark.parametrize("seed", range(4))
def test_lattices_agree_with_enumeration(lm, separator, seed):
    log_probs, lengths = scores(3, 5, 4, 3, seed=seed).detach(), [3, 5, 4]
    decoder = gtc.LatticeDecoder(
        gtc.Grammar(LEXICON, lm, separator=separator, lm_weight=0.7, word_bonus=0.5), search_beam=90, output_beam=90
    )
    lists, bests = decoder.search(log_probs, lengths, nbest=30), decoder.search(log_probs, lengths)
    totals = decoder.lattices(log_probs, lengths).get_tot_scores(log_semiring=False, use_double_scores=True)
    for item, length in enumerate(lengths):
        expected, actual = enumerated(log_probs[item, :length], separator, 0.7, 0.5), table(lists[item])
        assert actual == pytest.approx({key: expected[key] for key in actual}, abs=2e-4)
        assert list(actual.values()) == pytest.approx(sorted(expected.values(), reverse=True)[:30], abs=2e-4)
        paths = [
            (
                log_probs[item, range(length), list(path)].sum().item()
                + score
                + 0.7 * sentence_score(words)
                + 0.5 * len(words),
                list(words),
            )
            for path in product(range(4), repeat=length)
            for words, score in readings(spell(path), separator)
        ]
        assert (totals[item].item(), bests[item][0].words) == (pytest.approx(max(paths)[0], abs=2e-4), max(paths)[1])


@pytest.mark.k2
def test_the_compiled_graph_is_cached_by_its_content(lm, tmp_path, monkeypatch):
    def search(weight):
        grammar = gtc.Grammar({"a": [0], "b": [2, 0]}, lm, lm_weight=weight)
        return gtc.LatticeDecoder(grammar, blank=1, cache_dir=tmp_path).search(log_probs, nbest=3)

    log_probs = (5 * torch.eye(3)[None, [0, 1, 2, 0]]).log_softmax(2)
    expected = search(1.0)
    assert (expected[0][0].tokens, expected[0][0].words) == ([0, 2, 0], ["a", "b"])
    assert search(2.0) != expected
    monkeypatch.delattr("gtc_k2.decoding.lattice.hlg._compiled")
    assert search(1.0) == expected


@pytest.mark.k2
def test_a_pruned_lattice_serves_as_supervision(engine):
    teacher, student = scores(2, 4, 3, 2, seed=1).detach(), scores(2, 4, 3)
    lattices = gtc.LatticeDecoder(gtc.Grammar({"a": 1, "b": 2}), output_beam=90, search_beam=90).lattices(teacher)
    losses = gtc.gtc_loss(student, gtc.lattice_supervision(lattices, scale=0.5), reduction="none", engine=engine)
    assert_close(losses, -((0.5 * teacher).log_softmax(2) + student).logsumexp(2).sum(1))
    lattices = gtc.LatticeDecoder(gtc.Grammar({"a": 1, "b": 2}), output_beam=1e-3).lattices(teacher)
    losses = gtc.gtc_loss(student, gtc.lattice_supervision(lattices), reduction="none", engine=engine)
    assert_close(losses, -student.gather(2, teacher.argmax(2, keepdim=True)).sum((1, 2)))


@pytest.mark.k2
def test_a_lattice_without_a_path_gives_no_hypothesis():
    log_probs = torch.eye(4)[torch.tensor([[3, 3], [1, 0]])].log()
    decoder = gtc.LatticeDecoder(gtc.Grammar({"a": [1]}))
    for nbest in [1, 3]:
        assert [[h.words for h in actual] for actual in decoder.search(log_probs, nbest=nbest)] == [[], [["a"]]]
        assert decoder.search(log_probs[:1], nbest=nbest) == [[]]


@pytest.mark.k2
def test_lattices_work_in_inference_mode(lm):
    def decode():
        log_probs = scores(2, 5, 4, 3).detach() + 0
        decoder = gtc.LatticeDecoder(gtc.Grammar(LEXICON, lm, separator=3))
        supervision = gtc.lattice_supervision(decoder.lattices(log_probs))
        assert decoder.search(log_probs, nbest=3)[0]
        return decoder.search(log_probs), gtc.gtc_loss(log_probs, supervision).item()

    with torch.inference_mode():
        result = decode()
    assert result == decode()


@pytest.mark.k2
def test_an_ngram_of_probability_zero_is_never_returned(tmp_path):
    (tmp_path / "lm").write_text(arpa_text().replace("-0.6\t<s> b", "-inf\t<s> b").replace("-1.4", "-inf"))
    grammar = gtc.Grammar(LEXICON, gtc.read_arpa(tmp_path / "lm"))
    log_probs = (3 * torch.eye(3)[None, [2, 0]]).log_softmax(2)
    (searched,) = gtc.beam_search(log_probs, beam=50, nbest=50, grammar=grammar)
    (listed,) = gtc.LatticeDecoder(grammar).search(log_probs, nbest=50)
    assert listed
    assert table(listed).keys() <= table(searched).keys()
    assert not any(h.words[:1] in (["b"], ["bee"]) for h in searched)


@pytest.mark.k2
@pytest.mark.parametrize("separator", [None, 27])
def test_a_graph_past_the_limit_is_refused_before_it_is_built(tmp_path, monkeypatch, separator):
    rng = random.Random(0)
    lexicon = {f"w{number}": rng.choices(range(1, 27), k=rng.randint(1, 7)) for number in range(300)}
    texts = [" ".join(rng.choices(list(lexicon), k=8)) for _ in range(200)]
    (tmp_path / "lm").write_text(bigram_arpa(texts, []))
    lm = gtc.read_arpa(tmp_path / "lm")
    grammar = gtc.Grammar(lexicon, lm, separator=separator)
    arcs = gtc.LatticeDecoder(grammar).graph.num_arcs

    monkeypatch.setattr(hlg, "MAX_GRAPH_ARCS", 1.25 * arcs)
    gtc.LatticeDecoder(grammar)
    monkeypatch.setattr(hlg, "MAX_GRAPH_ARCS", arcs // 2)
    gtc.LatticeDecoder(gtc.Grammar({"w0": [1], "w1": [2]}, lm))  # few words, few histories
    monkeypatch.delattr(hlg, "compile_lg")
    with pytest.raises(ValueError, match=f"the limit is {arcs // 2:,}; use the beam search"):
        gtc.LatticeDecoder(grammar)


@pytest.mark.parametrize("search", ["beam", pytest.param("lattice", marks=pytest.mark.k2)])
@pytest.mark.parametrize("separator", [None, 3])
def test_optional_silence_weighs_what_it_does_in_supervision(lm, search, separator):
    log_probs = scores(1, 5, 5, 2).detach()
    lexicon = gtc.Lexicon(LEXICON, separator, silence=4, silence_probability=0.3)
    grammar = gtc.Grammar(lexicon, lm, lm_weight=0.7, word_bonus=0.5)
    if search == "beam":
        (hypotheses,) = gtc.beam_search(log_probs, beam=5000, nbest=5000, grammar=grammar)
    else:
        (hypotheses,) = gtc.LatticeDecoder(grammar, search_beam=90, output_beam=90).search(log_probs, nbest=5000)
    for words in [[], ["a"], ["ab"], ["bee", "a"]]:
        spellings = gtc.spell(words, lexicon).nbest(100)
        losses = torch_ctc(log_probs.expand(len(spellings), -1, -1), [t for t, _ in spellings], [5] * len(spellings))[0]
        gain = 0.7 * sentence_score(words) + 0.5 * len(words)
        pairs = zip(spellings, losses.tolist(), strict=True)
        expected = {tuple(tokens): weight + gain - loss for (tokens, weight), loss in pairs if loss < math.inf}
        actual = {tuple(h.tokens): h.score for h in hypotheses if h.words == words}
        if separator:  # a search also takes extra separators
            actual = {tokens: actual[tokens] for tokens in expected}
        assert actual == pytest.approx(expected, abs=2e-4)
