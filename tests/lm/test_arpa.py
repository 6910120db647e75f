"""The ARPA reader, against the back-off rule written as a plain recursion."""

import gzip
import math
import random
import unicodedata

import pytest
from language_models import arpa_text, backed_off, random_ngrams
from oracles import graph_weights, sequences

import gtc_k2 as gtc
from gtc_k2.lm import ngram_trie

SMALL = {("<s>",): (-99, -0.5), ("</s>",): (-0.7, 0), ("a",): (-0.4, -0.2), ("b",): (-0.6, 0), ("a", "b"): (-0.1, 0)}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "model.arpa").write_bytes(text.encode(errors="surrogateescape"))
        return gtc.read_arpa(tmp_path / "model.arpa")

    return read


@pytest.mark.parametrize("seed", range(25))
def test_any_set_of_ngrams_in_any_order_follows_the_back_off_rule(read, seed):
    ngrams = random_ngrams(seed)
    lm = read(arpa_text(ngrams))
    for words in sequences(["a", "b", "c"], 5):
        assert lm.score(words) == pytest.approx(backed_off(ngrams, words), abs=2e-5)


def test_a_file_of_many_blocks_whose_contexts_are_all_missing(read, monkeypatch):
    monkeypatch.setattr(ngram_trie, "_LARGEST_FIRST_SIZE", 100)  # so that the trie has to grow
    rng = random.Random(0)
    words = [f"w{number}" for number in range(40_000)]
    trigrams = [tuple(rng.sample(words, 3)) for _ in range(30_000)]
    ngrams = {gram: (round(-rng.random(), 4), -0.25) for gram in [*zip(["<s>", "</s>", *words]), *trigrams]}
    lm = read(arpa_text(ngrams))
    assert lm.words == ["</s>", *words]
    for sentence in trigrams[::1000]:
        assert lm.score(sentence) == pytest.approx(backed_off(ngrams, sentence), abs=1e-5)
    with pytest.raises(ValueError, match="line 70012: expected a log probability"):
        read(arpa_text(ngrams).replace("\n\n\\end", " x\n\n\\end"))


@pytest.mark.parametrize("word", ["10\xa0000", "\u3000", "a\u2028b", "a\x85b", "a\x0cb", "\\x", "-1.5", "#0", "<eps>"])
def test_only_ascii_spaces_and_tabs_separate_fields(read, word):
    ngrams = SMALL | {(word,): (-1.5, -0.3), ("a", word): (-0.2, 0), (word, "b"): (-0.3, 0)}
    assert read(arpa_text(ngrams)).score(["a", word, "b"]) == pytest.approx(backed_off(ngrams, ["a", word, "b"]))


@pytest.mark.parametrize("zero", ["-inf", "-Infinity", "-1e999"])
def test_a_probability_or_a_back_off_weight_may_be_zero(read, zero):
    ngrams = SMALL | {("<s>",): (-math.inf, -0.5), ("c",): (-math.inf, 0), ("a", "c"): (-0.3, 0)}
    ngrams |= {("d",): (-1, -math.inf), ("d", "a"): (-0.1, 0), ("b", "b"): (-math.inf, 0)}
    lm = read(arpa_text(ngrams).replace("-inf", zero))
    for words in sequences(["a", "b", "c", "d"], 3):
        assert lm.score(words) == pytest.approx(backed_off(ngrams, words), abs=1e-5)
    assert [graph_weights(lm.to_label_graph({"c": 1, "b": 2}, weight=0))([token]) for token in (1, 2)] == [0, 1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("\n", " \n\n\t"),
        ("\t", "  "),
        ("\\data", "\ufeff\\data"),
        ("\\data", "Made by a tool.\nngram 1=9\n\\data"),
        ("ngram 1=", "ngram  1=     "),
        ("ngram 2=1", "ngram 2=1\nngram 3=0"),
        ("\\end\\\n", "\\end\\"),
        ("-0.4", "-4E-1"),
        ("-0.4", "-.04e+01"),
        ("-0.4", "-0.4000000000000000000000000000001"),
    ],
)
def test_the_layout_of_a_file_changes_nothing(read, old, new):
    lm = read(arpa_text(SMALL).replace(old, new))
    assert lm.score(["a", "b", "a"]) == pytest.approx(backed_off(SMALL, ["a", "b", "a"]))


def test_unicode_forms_are_one_word_and_the_likelier_twin_counts(read):
    composed, decomposed = (unicodedata.normalize(form, "việt") for form in ("NFC", "NFD"))
    merged = SMALL | {(composed,): (-1, -0.3), ("a", composed): (-0.2, 0), (composed, "b"): (-0.1, 0)}
    twins = SMALL | {(composed,): (-3, -0.9), (decomposed,): (-1, -0.3), (decomposed, "b"): (-0.1, 0)}
    lm = read(arpa_text(twins | {("a", composed): (-0.2, 0), ("a", decomposed): (-2, 0)}))
    assert lm.words == ["</s>", "a", "b", composed]
    for words in sequences(["a", "b", composed], 3):
        spoken = [unicodedata.normalize("NFD", word) for word in words]
        assert lm.score(spoken) == lm.score(words) == pytest.approx(backed_off(merged, words))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.4", "x", ", line 8: expected a log probability, 1 word"),
        ("-0.4", "-0,4", ", line 8: expected"),
        ("-0.4", "nan", ", line 8: expected"),
        ("-0.2", "inf", ", line 8: expected"),
        ("\ta\t", "\tnew york\t", ", line 8: expected"),
        ("\ta\t", "\tcaf\udce9\t", ", line 8: this is not UTF-8"),
        ("a b\t", "a", ", line 12: expected a log probability, 2 word"),
        ("a b\t", "a\t-0.3", ", line 12: expected 2 words"),
        ("ngram 1=4", "ngram 1=3", ", line 11: the header says ngram 1=3, but 4"),
        ("ngram 2=1", "ngram 2=400000000", ", line 14: the header says ngram 2=400000000, but 1"),
        ("ngram 2=1", "ngram 2=4000000000", ", line 3: a model is limited to"),
        ("ngram 2=1\n", "", r", line 10: expected \\end"),
        ("\\2-grams", "\\3-grams", r", line 11: expected \\2-grams"),
        ("\\data\\", "mmap lm\0", r" has no \\data"),
        ("</s>", "c", " never ends a sentence"),
    ],
)
def test_a_fault_is_named_with_its_file_and_line(read, old, new, message):
    with pytest.raises(ValueError, match=f"model.arpa{message}"):
        read(arpa_text(SMALL).replace(old, new))


def test_a_file_that_is_cut_short_anywhere_is_refused(read, tmp_path):
    text = arpa_text(SMALL)
    for length in range(len(text) - 1):
        with pytest.raises(ValueError, match=r"model\.arpa"):
            read(text[:length])
    with pytest.raises(ValueError, match="line 8: the file is cut short, after 3 of its 4 1-grams"):
        read(text[: text.index("-0.6")])
    (tmp_path / "model.gz").write_bytes(gzip.compress(text.encode())[:-20])
    with pytest.raises(ValueError, match=r"model\.gz"):
        gtc.read_arpa(tmp_path / "model.gz")
