"""The search that the settings ask for, with the word lists and language models that users have."""

import math
from types import SimpleNamespace

import pytest
import torch

from gtc_k2.config import SearchConfig
from gtc_k2.inference.decoder import Decoder, make_grammar
from gtc_k2.tokenizers.table import TableTokenizer

METHODS = ["beam", pytest.param("lattice", marks=pytest.mark.k2)]
LETTERS = TableTokenizer("char", " 17DEIMORdeimor")


def unigrams(*words):
    lines = [f"-1\t{word}" for word in ["<s>", "</s>", *words]]
    return "\n".join(["\\data\\", f"ngram 1={len(lines)}", "\\1-grams:", *lines, "\\end\\"])


@pytest.fixture
def settings(tmp_path):
    def write(method="beam", **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text, encoding="utf-8")
        paths = {name: str(tmp_path / name) for name in files}
        return SearchConfig(method=method, cache_dir=str(tmp_path), exact=True, **paths)

    return write


def best_words(tokenizer, config, letters):
    """The words of clearly spoken letters. Rescoring their text must give the search's own score."""
    path = [label for letter in letters for label in (tokenizer.symbols.index(letter), 0)]
    log_probs = (12 * torch.eye(len(tokenizer.symbols))[None, path]).log_softmax(2)
    decoder = Decoder(SimpleNamespace(tokenizer=tokenizer, merge_repeated=True), config, 1)
    ((best,),) = decoder(log_probs, torch.tensor([len(path)]))
    assert decoder.scores(log_probs[0], [" ".join(best.words), letters]) == pytest.approx(best.score, abs=1e-3)
    return best.words


@pytest.mark.parametrize(
    ("listed", "modelled"), [("DO RE MI", "do re mi"), ("do re mi", "DO RE MI"), ("DO RE mi 1 7", "do re mi 1 7")]
)
@pytest.mark.parametrize("unknown", [[], ["<unk>"]])
def test_words_in_another_case_than_the_language_models_are_refused(settings, listed, modelled, unknown):
    config = settings(words=listed.replace(" ", "\n"), lm=unigrams(*modelled.split(), *unknown))
    with pytest.raises(ValueError, match=r"words with .*lm: the letter case .* such as '(DO' and 'do|do' and 'DO)'"):
        make_grammar(LETTERS, config)


def test_the_share_of_unknown_words_is_logged(settings, caplog):
    grammar = make_grammar(LETTERS, settings(words="do\nDo\nDO\nre\nmi", lm=unigrams("do", "re", "<unk>")))
    assert grammar.words == ["do", "Do", "DO", "re", "mi"]
    assert "3 words of the lexicon are not in the language model (60.0%, such as 'Do'), and score as" in caplog.text


def test_words_in_another_case_than_the_acoustic_models_are_refused(settings):
    with pytest.raises(ValueError, match="words: the model can spell 2 of its 4 words only in another letter case"):
        make_grammar(TableTokenizer("char", " 17deimor"), settings(words="DO\nRE\nmi\n17"))


@pytest.mark.parametrize("method", METHODS)
def test_a_word_that_holds_the_separator_is_searched_for(settings, method):
    config = settings(method, lm=unigrams("do\xa0re", "\xa0", "\u200e", "mi\xa0", "?"))
    assert best_words(LETTERS, config, "mi do re") == ["mi\xa0", "do\xa0re"]
    config = settings(method, lexicon="do re\td o | r e |\nmi\tm i |\n")
    assert best_words(LETTERS, config, "do re mi") == ["do re", "mi"]


def test_a_sentence_does_not_end_inside_a_word_that_holds_the_separator(settings):
    decoder = Decoder(SimpleNamespace(tokenizer=LETTERS, merge_repeated=True), settings(words="do\xa0re\nmi"), 20)
    log_probs = (9 * torch.eye(len(LETTERS.symbols))[None, LETTERS.encode("do")]).log_softmax(2)
    (hypotheses,) = decoder(log_probs, torch.tensor([2]))
    assert {LETTERS.decode(hypothesis.tokens) for hypothesis in hypotheses} == {"", "mi"}
    assert decoder.scores(log_probs[0], ["do"]) == [-math.inf]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("units", ["你好世界", " 你好世界"])
@pytest.mark.parametrize("files", [{"words": "你好\n世界\n再见"}, {"lm": unigrams("你好", "世界", "再见")}])
def test_a_script_without_spaces_needs_no_separator(settings, method, units, files):
    tokenizer = TableTokenizer("char", units)
    for letters in ["你好世界", *["你好 世界"] * (" " in units)]:
        assert best_words(tokenizer, settings(method, **files), letters) == ["你好", "世界"]
