"""Written text on its way to a graph of tokens, and back to the written words."""

import itertools
import logging
import math
from collections import Counter
from dataclasses import replace
from string import ascii_lowercase, ascii_uppercase

import pytest
import torch
from lhotse import CutSet, SupervisionSegment
from tones import command, run, sung

import gtc_k2 as gtc
from gtc_k2.data.labeller import vocabulary_texts
from gtc_k2.data.manifests.stored_labels import with_hypotheses
from gtc_k2.tokenizers.table import TableTokenizer

LOWER = TableTokenizer("char", " '" + ascii_lowercase)
UPPER = TableTokenizer("char", " '" + ascii_uppercase)


def supervision(text, language=None):
    return SupervisionSegment("u", "u", 0, 1, text=text, language=language)


def texts_of(label, tokenizer):
    """The probability of each text, by walking every path."""
    if isinstance(label, list):
        return {tokenizer.decode(label): 1.0}
    arcs, finals = label.without_epsilons().to_arcs()
    weights = Counter()
    paths = [(0, [], 0.0)]
    while paths:
        state, tokens, weight = paths.pop()
        if state in finals:
            weights[tokenizer.decode(tokens)] += math.exp(weight + finals[state])
        paths += [(end, [*tokens, token], weight + score) for start, end, token, score in arcs if start == state]
    return dict(weights)


def labelled(text, tokenizer, language=None, **settings):
    return texts_of(gtc.Labeller(tokenizer, gtc.LabelConfig(**settings))(supervision(text, language)), tokenizer)


def saying(tokens, classes):
    """Log probabilities with one frame for each token, and a blank after it."""
    frames = torch.tensor([frame for token in tokens for frame in (token, 0)])
    return (20 * torch.nn.functional.one_hot(frames, classes).float()).log_softmax(1)[None]


def test_the_graph_is_the_product_of_the_readings():
    text = "Pay $1.25 \u2014 and/or 105."
    expected = Counter()
    for choice in itertools.product(*(readings.items() for _, readings in gtc.verbalize(text))):
        expected[" ".join(" ".join(words for words, _ in choice).split())] += math.prod(share for _, share in choice)
    spelled = gtc.spell(gtc.verbalize(text), LOWER.encode, separator=LOWER.separator)
    assert texts_of(spelled, LOWER) == pytest.approx(dict(expected))
    assert labelled(text, UPPER) == pytest.approx({words.upper(): share for words, share in expected.items()})


def test_the_graph_grows_with_the_sum_of_the_readings():
    def arcs(count):
        return len(gtc.spell(gtc.verbalize("2981 " * count), LOWER.encode, separator=1).to_arcs()[0])

    assert arcs(200) < 101 * arcs(2)


def test_readings_that_the_vocabulary_lacks_are_dropped(tmp_path):
    words = TableTokenizer("word", ["ONE", "OH", "FIVE", "HUNDRED"])
    ((_, readings),) = gtc.verbalize("105")
    kept = {reading.upper(): share for reading, share in readings.items() if words.writes(reading.upper())}
    expected = {reading: share / sum(kept.values()) for reading, share in kept.items()}
    assert 1 < len(kept) < len(readings)
    assert labelled("105", words) == pytest.approx(expected)
    ids = {word: token for token, word in enumerate(words.symbols)}
    assert texts_of(gtc.spell(gtc.verbalize("105"), ids), words) == pytest.approx(expected)
    (tmp_path / "lexicon").write_text("".join(f"{word.lower()} {word}\n" for word in words.symbols[1:]))
    assert labelled("105.", words, lexicon=str(tmp_path / "lexicon")) == pytest.approx(expected)
    with pytest.raises(ValueError, match="utterance u: '7,' is not in the vocabulary"):
        labelled("One 7, oh", words)


@pytest.mark.parametrize(
    ("units", "text", "expected"),
    [
        (ascii_uppercase + "'", "It\u2019s a CAF\u00c9!", ["IT'S A CAFE"]),
        (ascii_lowercase, "It's well-known.", ["its well known"]),
        (ascii_uppercase + "<>noise", "no 1", ["NO ONE"]),
        (ascii_lowercase + ascii_uppercase + ",.", "Well, Ann has 5.", ["Well, Ann has five."]),
        (ascii_lowercase + ascii_uppercase, "Well, Ann!", ["Well Ann"]),
        (ascii_lowercase + "0123456789", "Ann has 5.", ["ann has 5", "ann has five"]),
        (ascii_lowercase + "0123456789", "ann has 5", ["ann has 5"]),
        (ascii_uppercase, "THE GDP", ["THE GDP"]),
        (ascii_uppercase, "The GDP", ["THE GDP", "THE G D P"]),
        (ascii_lowercase, "I { Saw / 8 / @ } it.", ["i saw it", "i eight it", "i it"]),
        (ascii_lowercase, "[Music]", [""]),
    ],
)
def test_text_changes_only_as_far_as_the_vocabulary_needs(units, text, expected):
    assert {*labelled(text, TableTokenizer("char", " " + units))} == {*expected}


def test_it_can_be_turned_off_and_is_logged_once(caplog):
    with pytest.raises(ValueError, match="'H' is not in the vocabulary"):
        labelled("Hi", LOWER, verbalize=False)
    labeller = gtc.Labeller(LOWER, gtc.LabelConfig())
    with caplog.at_level(logging.INFO):
        assert labeller(supervision("mr gdp")) == LOWER.encode("mr gdp")
        assert not caplog.records
        assert labeller(supervision("Take 5.")) == labeller(supervision("Take five")) == LOWER.encode("take five")
    assert ["'Take'" in record.message for record in caplog.records] == [True]


def test_a_tokenizer_that_drops_digits_does_not_lose_the_number():
    class Dropping(TableTokenizer):
        def encode(self, text):
            return super().encode("".join(letter for letter in text if not letter.isdigit()))

    assert [*labelled("a 5th of 8", Dropping("char", LOWER.symbols[1:]))] == ["a fifth of eight"]


def test_the_language_is_the_settings_or_the_supervisions():
    german = TableTokenizer("char", " äöüß" + ascii_lowercase)
    assert [*labelled("Nur 5.5", german, "German")] == ["nur fünf komma fünf"]
    assert gtc.Labeller(german, gtc.LabelConfig(language="de"))(supervision("5", "en")) == german.encode("fünf")
    assert [*labelled("Schön, Dr. Ott!", german)] == ["schön dr ott"]
    assert [*labelled("The 5", german)] == ["the five"]
    with pytest.raises(ValueError, match=r"'5' has to be read aloud, but labels\.language is not set"):
        labelled("Nur 5", german)
    with pytest.raises(ValueError, match="'5' has to be read aloud"):
        labelled("nur 5", TableTokenizer("char", [*german.symbols[1:], "5"]), verbalize=True)
    assert [*labelled("5.", TableTokenizer("word", ["five", "café", "long" * 99]))] == ["five"]
    with pytest.raises(ValueError, match="numbers cannot be read in Swahili"):
        labelled("Watu 5", LOWER, "Swahili")


@pytest.mark.parametrize(
    ("texts", "verbalize", "units"),
    [(["Ab 1."], None, " .1Ab"), (["Ab 1."], True, " abeno"), (["AB 1", "A BE"], True, " ABENO")],
)
def test_tokens_are_learned_from_spoken_forms_on_request(texts, verbalize, units):
    learned_from = vocabulary_texts(map(supervision, texts), gtc.LabelConfig(verbalize=verbalize))
    assert "".join(gtc.make_tokenizer(gtc.TokenConfig("char"), learned_from).symbols[1:]) == units


def test_a_recognisers_text_teaches_spoken_tokens_in_the_case_of_the_transcripts():
    written = gtc.with_source(supervision(None), "Take 5.", model="whisper")
    assert [*vocabulary_texts([written], gtc.LabelConfig())] == ["take five"]
    assert [*vocabulary_texts([written, supervision("GO ON")], gtc.LabelConfig())] == ["GO ON", "TAKE FIVE"]


def test_labels_of_another_tokenizer_are_spelled_again():
    labels = with_hypotheses(supervision(None), [[gtc.Hypothesis(LOWER.encode("go on"), 0.0)]], LOWER)
    words = TableTokenizer("word", ["ON", "GO"])
    assert texts_of(gtc.Labeller(words, gtc.LabelConfig())(labels), words) == {"GO ON": 1.0}


def test_the_audio_chooses_and_spans_have_the_written_words():
    forms = gtc.verbalize("It\u2019s 20 20 \u2014 $1.5 million, 2981.")
    said = "IT'S TWENTY TWENTY ONE AND A HALF MILLION DOLLARS TWO NINE EIGHT ONE"
    graph = gtc.spell(forms, UPPER.encode, separator=UPPER.separator)
    (alignment,) = gtc.align(saying(UPPER.encode(said), len(UPPER.symbols)), [graph])
    spans = alignment.words(forms, UPPER.encode, separator=UPPER.separator)
    assert [(span.label, said[span.start // 2 : (span.end + 1) // 2]) for span in spans] == [
        ("It\u2019s", "IT'S"),
        ("20", "TWENTY"),
        ("20", "TWENTY"),
        ("$1.5", "ONE AND A HALF"),
        ("million,", "MILLION DOLLARS"),
        ("2981.", "TWO NINE EIGHT ONE"),
    ]


@pytest.mark.parametrize("kind", ["network", "nbest"])
def test_merged_sources_align_on_their_written_words(kind):
    merged = gtc.with_alternatives(supervision(None), ["Enter 2981, Ann.", "Center 2981 Anne"])
    labeller = gtc.Labeller(LOWER, gtc.LabelConfig(kind))
    said = "enter two nine eight one " + ("anne" if kind == "network" else "ann")
    assert said in texts_of(labeller(merged), LOWER)
    spans = labeller.word_spans(merged, LOWER.encode(said))
    assert [span.word for span in spans] == ["Enter", "2981,", "Anne" if kind == "network" else "Ann."]
    assert said[spans[1].start : spans[1].end] == "two nine eight one"


@pytest.mark.parametrize("flaws", ["ends", "missing", "bypass", "errors"])
def test_flawed_written_transcripts(flaws):
    labeller = gtc.Labeller(LOWER, gtc.LabelConfig(flaws=flaws))
    log_probs = saying(LOWER.encode("in nineteen ninety"), len(LOWER.symbols))
    (alignment,) = gtc.align(log_probs, [labeller(supervision("In 1990."))])
    spans = labeller.word_spans(supervision("In 1990."), [span.label for span in alignment.tokens])
    assert [span.word for span in spans] == ["In", "1990."]


@pytest.mark.parametrize(
    ("forms", "message"),
    [
        ([("5", {})], "'5' needs readings"),
        ([("5", {"five": 0.0})], "above 0"),
        ([("5", {"five": 1.0}), "six"], "piece 1 is 'six'"),
        ([("}", {"}": 1.0})], "outside an alternation"),
        ([("{", {"{": 1.0})], "never closed"),
    ],
)
def test_faulty_spoken_forms(forms, message):
    with pytest.raises(ValueError, match=message):
        gtc.spell(forms, LOWER.encode)


def test_the_commands_take_written_text(teacher, tmp_path):
    cut = sung(tmp_path, "a", "do re mi fa")
    cut.supervisions = [replace(cut.supervisions[0], text="\u201cDo, re-mi \u2014 Fa!\u201d")]
    CutSet.from_cuts([cut]).to_file(tmp_path / "cuts.jsonl")
    command("align", "--model", teacher, "--cuts", tmp_path / "cuts.jsonl", "--ctm", tmp_path / "ctm")
    rows = [line.split() for line in (tmp_path / "ctm").read_text("utf-8").splitlines()]
    assert [row[4] for row in rows] == ["\u201cDo,", "re-mi", "Fa!\u201d"]
    assert float(rows[1][3]) > 0.15  # it spans two tones
    assert not run([cut], tmp_path / "exp", "training.steps=1", "labels.verbalize=true")[1]["skipped"]
    assert gtc.load_recognizer(tmp_path / "exp").tokenizer.symbols[1:] == ["do", "fa", "mi", "re"]
