"""Unicode form, scripts without spaces, and what counts as markup, on the way from a transcript to its label."""

import logging
import unicodedata
from dataclasses import replace

import pytest
import torch
from lhotse import SupervisionSegment
from tones import run, sung

import gtc_k2 as gtc
from gtc_k2.data.labeller import vocabulary_texts
from gtc_k2.text.markup import Mark, pieces
from gtc_k2.text.words import join_units, split_units, split_words
from gtc_k2.tokenizers.choice import learn_tokenizer
from gtc_k2.tokenizers.table import TableTokenizer

NFC = "tiếng việt"
NFD = unicodedata.normalize("NFD", NFC)
KINDS = ["word", "char", "sentencepiece"]


def supervision(text):
    return SupervisionSegment("u", "u", 0, 1, text=text)


def learned(texts, kind="word", **settings):
    config = gtc.LabelConfig(**settings)
    tokenizer = gtc.make_tokenizer(gtc.TokenConfig(kind, 40), vocabulary_texts(map(supervision, texts), config))
    return gtc.Labeller(tokenizer, config)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (NFD, NFC.split()),
        ("a\u00a0b\u3000c\u200bd", ["a", "b", "c", "d"]),
        ("\ufeffhy\u00adphen \u200fםשכ\u200e", ["hyphen", "םשכ"]),
        ("می\u200cروم", ["می\u200cروم"]),
    ],
)
def test_words(text, words):
    assert split_words(text) == words


@pytest.mark.parametrize(
    ("text", "units"),
    [
        ("我用 iPhone 打 [噪音]", ["我", "用", "iPhone", "打", "[噪音]"]),
        ("ที่นี่", ["ที่", "นี่"]),
        ("がっこう", ["が", "っ", "こ", "う"]),
        ("안녕 하세요", ["안녕", "하세요"]),
    ],
)
def test_units(text, units):
    assert split_units(text) == split_units(unicodedata.normalize("NFD", text)) == units
    assert join_units(units) == text


@pytest.mark.parametrize("kind", KINDS)
def test_both_unicode_forms_are_the_same_tokens(kind):
    tokenizer = gtc.make_tokenizer(gtc.TokenConfig(kind, 40), [NFC, NFD])
    assert tokenizer.fingerprint == gtc.make_tokenizer(gtc.TokenConfig(kind, 40), [NFC, NFC]).fingerprint
    assert tokenizer.encode(NFD) == tokenizer.encode(NFC)
    assert tokenizer.decode(tokenizer.encode(NFD)) == NFC


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_vocabulary_of_decomposed_text_still_spells(kind):
    tokenizer = learn_tokenizer(gtc.TokenConfig(kind, 40), [NFD.split()])
    assert "\u0302" in "".join(tokenizer.symbols)
    assert tokenizer.decode(gtc.Labeller(tokenizer, gtc.LabelConfig())(supervision(NFC))) == NFC


def test_a_stored_vocabulary_with_loose_tone_marks_still_spells():
    tokenizer = TableTokenizer("char", "tivng \u00ea\u0301\u0323")
    assert tokenizer.decode(tokenizer.encode(NFC)) == NFC


def test_a_decomposed_lexicon_spells_composed_text():
    assert gtc.spell(NFC, dict(zip(NFD.split(), [1, 2], strict=True))).to_arcs() == gtc.spell("1 2", int).to_arcs()


def test_alternatives_in_two_forms_do_not_split_their_vote():
    labeller = learned([NFC, "tiếng anh"], kind="word")
    voted = gtc.with_alternatives(supervision(None), ["tiếng anh", NFC, NFD], [0.5, 0, 0])
    label = gtc.Labeller(labeller.tokenizer, gtc.LabelConfig("one_best"))(voted)
    assert [labeller.tokenizer.symbols[arc[2]] for arc in label.to_arcs()[0]] == NFC.split()


@pytest.mark.parametrize("prompts", [["打开空调", "关闭空调"], ["เปิดไฟ", "ปิดไฟ"], ["打开 空调", "关闭 空调"]])
def test_prompts_without_spaces_get_characters(prompts):
    tokenizer = gtc.make_tokenizer(gtc.TokenConfig(), prompts * 50)
    assert set(tokenizer.symbols[1:]) == set("".join(prompts))


@pytest.mark.parametrize("extra", ["", "ok go"])
def test_chinese_alternatives_are_voted_on_by_characters(extra):
    sources = ["今天天汽很好", "今夭天气很好", "今天天气狠好"]
    tokenizer = learned([*sources, extra], "char").tokenizer
    label = gtc.Labeller(tokenizer, gtc.LabelConfig("consensus"))(gtc.with_alternatives(supervision(None), sources))
    tokens = label if isinstance(label, list) else [arc[2] for arc in label.to_arcs()[0]]
    assert tokenizer.decode(tokens) == "今天天气很好"


def test_each_chinese_character_is_a_word_of_an_alignment():
    tokenizer = TableTokenizer("char", "好你ok")
    assert tokenizer.word_spans(tokenizer.encode("你 好ok")) == [("你", 0, 1), ("好", 1, 2), ("ok", 2, 4)]


@pytest.mark.parametrize(
    "text",
    ["well {background noise} yes", "f * * *", "five * three", "and/or {laugh} @", "a { b", "x} 1/2", "2*3 *sigh*"],
)
def test_what_only_looks_like_markup_is_text(text):
    labeller = learned([text, "other words"])
    assert labeller.tokenizer.decode(labeller(supervision(text))) == text


def test_escapes():
    assert pieces(r"\* \{ a \/ b \} \<any> \<*> \n") == ["*", "{", "a", "/", "b", "}", "<any>", "<*>", r"\n"]
    assert pieces(r"{ 1\/2 / \@ / @ }") == [Mark.OPEN, "1/2", Mark.OR, "@", Mark.OR, Mark.NOTHING, Mark.CLOSE]


@pytest.mark.parametrize(
    ("vocabulary", "markup", "text", "is_wild"),
    [
        ("a b *", None, "a * b", False),
        ("a b *", None, "a <*> b", True),
        ("a b *", None, "{ a / b } *", True),
        ("a b *", True, "a * b", True),
        ("a b *", True, r"a \* b", False),
        ("a b *", True, "a * * b", False),
        ("a b", None, "a * b", True),
        ("a b <*>", False, "a <*> b", False),
    ],
)
def test_when_a_star_is_a_wildcard(vocabulary, markup, text, is_wild):
    labeller = gtc.Labeller(TableTokenizer("word", vocabulary.split()), gtc.LabelConfig(markup=markup))
    assert (gtc.WILDCARD in gtc.GraphBatch.join([labeller(supervision(text))]).labels) == is_wild


@pytest.mark.parametrize(
    ("other", "has_token", "logged"),
    [("do mi", True, "a lone * is text"), ("{ do / re } mi", False, "1 with { a / b } (such as b)")],
)
def test_the_corpus_decides_on_stars_and_the_counts_are_logged(tmp_path, caplog, other, has_token, logged):
    caplog.set_level(logging.INFO, "gtc_k2")
    texts = {"a": "do * re", "b": other}
    cuts = [sung(tmp_path, name, "do re mi").map_supervisions(lambda s: replace(s, text=texts[s.id])) for name in texts]
    run(cuts, tmp_path / "exp", "training.steps=1")
    assert ("*" in gtc.load_tokenizer(tmp_path / "exp").symbols) == has_token
    assert "1 with a lone * (such as a)" in caplog.text
    assert logged in caplog.text


@pytest.mark.parametrize("workers", [0, 2])
def test_a_penalty_schedule_advances_in_a_users_loop(tmp_path, workers):
    labeller = learned(["do"], flaws="bypass", penalty=gtc.Schedule(4, 0, 1))
    dataset, cuts = gtc.GtcDataset(gtc.Filterbanks(8, 8000), labeller), [sung(tmp_path, "a", "do")]
    loader = torch.utils.data.DataLoader(dataset, sampler=[cuts], batch_size=None, num_workers=workers)
    assert [float(batch.graphs.scores.min()) for _epoch in range(3) for batch in loader] == [-4, -2, -1]
    dataset.set_step(1)
    assert float(dataset[cuts].graphs.scores.min()) == -2
