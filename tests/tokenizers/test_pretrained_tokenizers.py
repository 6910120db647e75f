"""Words, delimiters and Unicode forms in the vocabularies of Hugging Face models."""
# ruff: noqa: RUF001

import json
import unicodedata

import pytest
from tiny_models import numbered

from gtc_k2.errors import UnknownWord
from gtc_k2.tokenizers.choice import tokenizer_from_json
from gtc_k2.tokenizers.pretrained import adapt_tokenizer

pytestmark = pytest.mark.pretrained

PHONES = ["tʃ", "aɪ", "t", "a"]
PHONEME = {"kind": "Wav2Vec2PhonemeCTCTokenizer", "do_phonemize": False}


def unit_tokenizer(folder, units, kind="Wav2Vec2CTCTokenizer", added_columns=0, **options):
    """As a model file stores it. The first unit has id 2."""
    import transformers

    (folder / "vocab.json").write_text(json.dumps(numbered(units)), encoding="utf-8")
    hf_tokenizer = getattr(transformers, kind)(str(folder / "vocab.json"), **options)
    tokenizer = adapt_tokenizer(hf_tokenizer, len(units) + 2 + added_columns, 0)
    stored = tokenizer_from_json(tokenizer.to_json())
    assert stored.symbols == tokenizer.symbols
    return stored


@pytest.mark.parametrize(
    ("units", "options", "text", "tokens", "decoded"),
    [
        ([*PHONES, "|"], {}, "tʃaɪ ta", [2, 3, 6, 4, 5], None),
        ([*PHONES, "|"], {}, "ta\u00a0 tʃaɪ", [4, 5, 6, 2, 3], "ta tʃaɪ"),
        ([*PHONES, "|"], PHONEME | {"word_delimiter_token": "|"}, "tʃaɪ ta", [2, 3, 6, 4, 5], None),
        ([*PHONES, "|"], PHONEME | {"word_delimiter_token": "|"}, "tʃ aɪ | t a |", [2, 3, 6, 4, 5], "tʃaɪ ta"),
        (PHONES, PHONEME, "tʃaɪ t a", [2, 3, 4, 5], "tʃ aɪ t a"),
        ([*PHONES, " "], {}, "tʃaɪ ta", [2, 3, 6, 4, 5], None),
        ([*PHONES, " "], {"added_columns": 3}, "tʃaɪ ta", [2, 3, 6, 4, 5], None),
        ([*PHONES, " "], {"word_delimiter_token": " "}, "tʃaɪ ta", [2, 3, 6, 4, 5], None),
        ([*PHONES, "_"], {"word_delimiter_token": "_"}, "tʃaɪ ta", [2, 3, 6, 4, 5], None),
        ("你好", {}, "你 好", [2, 3], "你好"),
        ("你好", {"word_delimiter_token": None}, "你好", [2, 3], None),
        (["▁t", "a", "▁"], {}, "ta a", [2, 3, 4, 3], None),
        (["ab", "bc", "a"], {}, "abc", [4, 3], None),
        ("|e\u0301", {}, "é e", [3, 4, 2, 3], None),
        ("|é", {}, "e\u0301", [3], "é"),
        (["é", "u\u0308"], {}, "éü", [2, 3], None),
        ("ê\u0301", {}, "ế", [2, 3], None),
        (unicodedata.normalize("NFD", "한"), {}, "한", [2, 3, 4], None),
        ("|AB", {"do_lower_case": True}, "a b", [3, 2, 4], None),
    ],
)
def test_units_spell_and_give_back_the_words(tmp_path, units, options, text, tokens, decoded):
    tokenizer = unit_tokenizer(tmp_path, units, **options)
    assert tokenizer.encode(text) == tokens
    assert tokenizer.decode([0, *tokens, 1]) == (decoded or text)
    if "你" not in text:
        assert [word for word, _, _ in tokenizer.word_spans(tokens)] == (decoded or text).split()


@pytest.mark.parametrize("word", ["tx", "<unk>", "<pad>"])
def test_the_word_that_cannot_be_spelled_is_named(tmp_path, word):
    with pytest.raises(UnknownWord, match=f"'{word}' cannot"):
        unit_tokenizer(tmp_path, [*PHONES, "|"]).encode(f"ta {word} a")


def test_symbols_are_those_that_stored_fingerprints_were_taken_from(tmp_path):
    tokenizer = unit_tokenizer(tmp_path, "a|", added_columns=3)
    assert tokenizer.symbols == ["<blk>", "<unk>", "a", " ", "<s>", "</s>", "<6>"]


def test_only_ordinary_spelling_goes_to_the_phonemizer(tmp_path, monkeypatch):
    import transformers

    tokenizer = unit_tokenizer(tmp_path, PHONES, "Wav2Vec2PhonemeCTCTokenizer")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: name == "phonemizer")
    monkeypatch.setattr(transformers.Wav2Vec2PhonemeCTCTokenizer, "phonemize", lambda _, text: {"chai": "tʃ aɪ"}[text])
    assert [tokenizer.encode(text) for text in ("Chai", "tʃaɪ", "t a")] == [[2, 3], [2, 3], [4, 5]]


@pytest.mark.parametrize("unknown", ["<unk>", None])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_pieces_in_either_form_spell_text_in_either_form(form, unknown):
    import tokenizers
    import transformers

    pieces = numbered(["▁", "t", "e", unicodedata.normalize(form, "é")[-1]])
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(pieces, [], unk_token=unknown))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    backend.decoder = tokenizers.decoders.Metaspace()
    hf_tokenizer = transformers.ParakeetTokenizer(tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>")
    tokenizer = adapt_tokenizer(hf_tokenizer, len(pieces), 0)
    for text in ("té te", "te\u0301 te"):
        assert tokenizer.decode(tokenizer.encode(text)) == "té te"
