"""Lexicons and word lists in the forms that they come in."""

import unicodedata

import pytest

import gtc_k2 as gtc
from gtc_k2.graphs.formats.lexicon import read_words

CAT, DOG = ("k", "a", "t"), ("d", "o", "g")


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "words").write_text(text, encoding="utf-8")
        return tmp_path / "words"

    return save


def decomposed(text):
    return unicodedata.normalize("NFD", text)


LEXICONS = {
    "Kaldi": ("cat k a t\ndog d o g\n", 1, 1),
    "Kaldi with tabs": ("cat\tk\ta\tt\t\ndog\td o g\n", 1, 1),
    "lexicon_disambig": ("cat k a t #1\ndog d o g\n", 1, 1),
    "lexiconp": ("cat 0.5 k a t\ndog 1 d o g\n", 0.5, 1),
    "lexiconp of ones": ("cat 1 k a t\ndog 1 d o g\n", 1, 1),
    "lexiconp with a tab after the number": ("cat 0.5\tk a t\ndog 1.0\td o g\n", 0.5, 1),
    "lexiconp_silprob": ("cat 1 0.2 1.03 0.98 k a t\ndog 5e-1 0.1 1 1 d o g\n", 1, 0.5),
    "MFA": ("cat\t0.99\t0.05\t1.2\t0.9\tk a t\ndog\t1\t0.0\t1.0\t1.0\td o g\n", 0.99, 1),
    "MFA in part": ("cat 0.99 0.05 1.2 0.9 k a t\ndog d o g\n", 0.99, 1),
    "MFA with and without silence": ("cat\t0.99\t0.05\t1.2\t0.9\tk a t\ndog\t0.3\td o g\n", 0.99, 0.3),
    "CMU": (";;; about\ncat  k a t # an animal\ndog(2)  d o g\n", 1, 1),
}


@pytest.mark.parametrize(("text", "cat", "dog"), LEXICONS.values(), ids=LEXICONS)
def test_each_form_of_lexicon_gives_its_pronunciations_and_its_words(saved, text, cat, dog):
    assert gtc.read_lexicon(saved(text)) == {"cat": {CAT: cat}, "dog": {DOG: dog}}
    assert read_words(saved(text)) == ["cat", "dog"]


def test_units_may_be_digits(saved):
    assert gtc.read_lexicon(saved("a 1 2\nb 1 3 4")) == {"a": {("1", "2"): 1}, "b": {("1", "3", "4"): 1}}
    assert gtc.read_lexicon(saved("a 1 2 3 4 5 6\nb 1 7 8 9 1 2"))["a"] == {(*"123456",): 1}
    assert gtc.read_lexicon(saved("a 0.5 1 2 3 4\nb 1 3")) == {"a": {(*"1234",): 0.5}, "b": {("3",): 1}}
    assert gtc.read_lexicon(saved("a 0.5 0.1 1.0 1 7\nb 0.5 2 3 4 5\nc 9 a\nd 0.2 m a 3")) == {
        "a": {("7",): 0.5},
        "b": {(*"2345",): 0.5},
        "c": {("9", "a"): 1},
        "d": {("m", "a", "3"): 0.2},
    }


def test_the_word_boundary_of_wav2letter(saved):
    path = saved("CAT\tC A T |\nA CAT\tA | C A T |\n")
    assert gtc.read_lexicon(path, ["-", " ", "A", "C", "T"]) == {"CAT": {(3, 2, 4): 1}, "A CAT": {(2, 1, 3, 2, 4): 1}}
    symbols = ["-", "|", "A", "C", "T"]
    assert gtc.read_lexicon(path, symbols)["CAT"] == {(3, 2, 4, 1): 1}
    assert gtc.Grammar(gtc.read_lexicon(path, symbols), separator=1).spelled(["CAT", "CAT"])[0] == [3, 2, 4, 1, 3, 2, 4]
    assert gtc.read_lexicon(saved("CAT\tC A T |\n"), ["-", "A", "C", "T"]) == {"CAT": {(2, 1, 3): 1}}


def test_a_word_may_hold_spaces(saved):
    path = saved("new york\tn u j\nroute 66\t0.5\tr u\ncat k a t\n")
    assert gtc.read_lexicon(path) == {"new york": {(*"nuj",): 1}, "route 66": {(*"ru",): 0.5}, "cat": {CAT: 1}}
    assert read_words(path) == ["new", "york", "route", "66", "cat"]
    assert gtc.read_lexicon(saved("10\xa0000 d i\n你\u3000n i")) == {"10\xa0000": {(*"di",): 1}, "你": {(*"ni",): 1}}


def test_unicode_forms_of_words_and_units_are_equal(saved):
    assert gtc.read_lexicon(saved("vé v é\n" + decomposed("vé é\n"))) == {"vé": {("v", "é"): 1, ("é",): 1}}
    for text in ["vé v é", decomposed("vé v é")]:
        for unit in ["é", decomposed("é")]:
            assert gtc.read_lexicon(saved(text), ["-", "v", unit]) == {"vé": {(1, 2): 1}}
        assert gtc.read_lexicon(saved(text), ["-", "v", *decomposed("é")]) == {"vé": {(1, 2, 3): 1}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a a\nb 0.5", "no pronunciation"),
        ("a a\nb |", "no pronunciation"),
        ("a 0.5 a\nb 0,5 a", "expected a probability"),
        ("a 0.5 a\nb -1.2 a", "expected a probability"),
        ("a 0.5 a\nb 12 a", "expected a probability"),
        ("a 0.5 2\nb 1 2\nc 2", "may be a unit or a probability"),
        ("a a\nb A", "no unit 'A'; check the letter case"),
    ],
)
def test_a_faulty_line_of_a_lexicon_is_named(saved, text, message):
    with pytest.raises(ValueError, match=f"words, line 2: .*{message}"):
        gtc.read_lexicon(saved(text), ["-", "a", "2"])


@pytest.mark.parametrize(
    "text",
    [
        "do\nre\nmi\nfa\ndo\n",
        "# notes\ndo\nre\nmi\nfa",
        "do re mi fa",
        "do re mi do fa\n",
        "do\tre\tmi\tfa",
        "do re\nmi fa\n",
        "do re mi\nfa\n",
        "do\nre mi\nfa\n",
        "do,re,mi,fa",
        "do, re,\nmi, fa\n",
        "do;re;mi;fa",
        '"do","re","mi","fa"',
        "do,\nre,\nmi,\nfa\n",
        "do 12\nre 7\nmi 7\nfa 1\n",
        "do\t0.5\nre\t0.25\nmi\t1e-3\nfa\t0.1\n",
        "do re\t12\nmi\t7\nfa\t1\n",
        "     12 do\n      7 re\n      7 mi\n      1 fa\n",
        "word,count\ndo,12\nre,7\nmi,7\nfa,1\n",
        "word\tcount\ndo\t12\nre\t7\nmi\t7\nfa\t1\n",
        'word,count\ndo re,"1,200"\nmi,7\nfa,1\n',
        "do re 12\nmi\nfa 1\n",
        "1,do,12\n2,re,7\n3,mi,7\n4,fa,1\n",
        "<eps> 0\ndo 1\nre 2\nmi 3\nfa 4\n#0 5\n<s> 6\n</s> 7\n",
        "do D OW1\nre R EY1\nmi M IY1\nfa F AA1\n",
        "do\td o |\nre\tr e |\nmi\tm i |\nfa\tf a |\n",
        "do ▁do\nre ▁r e\nmi ▁mi\nfa ▁fa\n",
        "do 4 9\nre 2 3 1\nmi 1\nfa 1 1\n",
        "do\t/dou/\nre\t/rei/\nmi\t/mii/\nfa\t/faa/\n",
        "do,d o\nre,r e\nmi,m i\nfa,f a\n",
    ],
)
def test_each_form_of_word_list_gives_all_its_words(saved, text):
    assert read_words(saved(text)) == ["do", "re", "mi", "fa"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("你好 世界 再见", ["你好", "世界", "再见"]),
        ("你好\uff0c世界\u3001再见", ["你好", "世界", "再见"]),
        ("你好 ni3 hao3\n你们 ni3 men5\n", ["你好", "你们"]),
        ("你好 你 好\n你们 你 们\n", ["你好", "你们"]),
        ("1,000\n7\nit's\n", ["1,000", "7", "it's"]),
        ("1984 25\nyear 3\n", ["1984", "year"]),
        ("yes no 1 2", ["yes", "no", "1", "2"]),
        ("a b c d e", [*"abcde"]),
        ("go a b c stop", ["go", *"abc", "stop"]),
        ("vé\n" + decomposed("vé\n"), ["vé"]),
    ],
)
def test_words_that_could_pass_for_units_or_counts(saved, text, words):
    assert read_words(saved(text)) == words


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("the cat sat\nthe dog ran\n", "line 1: .* a lexicon or running text"),
        ('["do", "re"]', "is JSON"),
        ("<eps> 0\n", "has no word"),
        ("\n", "is empty"),
    ],
)
def test_a_word_list_that_cannot_be_told_is_refused(saved, text, message):
    with pytest.raises(ValueError, match=f"words.*{message}"):
        read_words(saved(text))
