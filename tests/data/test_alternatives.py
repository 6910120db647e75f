"""What the graph of several sources offers the student, and what it does not."""

import json
import math
import random
from dataclasses import replace

import pytest
import torch
from accepted import accepted_weights
from lhotse import CutSet, SupervisionSegment
from tones import TINY

import gtc_k2 as gtc
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.stored_labels import joined_sources, source_entries, with_field, with_hypotheses
from gtc_k2.data.merging import merge_corpus
from gtc_k2.tokenizers.choice import make_tokenizer
from gtc_k2.tokenizers.config import TokenConfig
from gtc_k2.training.student_sources import with_student_sources

LETTERS = make_tokenizer(TokenConfig("char"), ["ABCDEFGHIJKLM NOPQRSTUVWXYZ"])
BARE = SupervisionSegment("u", "u", 0, 1)


def offered(supervision, **settings):
    """The weight of each text that the supervision's label accepts."""
    label = Labeller(LETTERS, LabelConfig(**settings))(supervision)
    weights = {tuple(label): 1.0} if isinstance(label, list) else accepted_weights(label)
    return {LETTERS.decode(tokens): weight for tokens, weight in weights.items()}


def named(**texts):
    return joined_sources(source_entries(text, name=name) for name, text in texts.items())


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["THE CAP SAT", "THE CAT SAT", "THE CAT SIT"], {"THE CAT SAT": 1}),
        (["THE CAP", "THE CAT"], {"THE CAP": 0.5, "THE CAT": 0.5}),
        (["CAP", "CAT", "CAN"], {"CAP": 1 / 3, "CAT": 1 / 3, "CAN": 1 / 3}),
        (["THE CAT", "THE BIG CAT", "THE CAT"], {"THE CAT": 1}),
        (["THE", "THE CAT", "THE CAT"], {"THE CAT": 1}),
        (["THE", "THE CAT"], {"THE CAT": 0.5, "THE": 0.5 * math.exp(-10)}),
        (["Enter 2981.", "ENTER TWO NINE EIGHT ONE"], {"ENTER TWO NINE EIGHT ONE": 1}),
        (["I { SAW / SORE } IT", "I SORE IT"], {"I SORE IT": 1}),
    ],
)
def test_only_ties_are_offered(texts, expected):
    assert offered(gtc.with_alternatives(BARE, texts)) == pytest.approx(expected, rel=1e-4)
    assert offered(with_field(BARE, alternatives=joined_sources(map(source_entries, texts)))) == pytest.approx(
        expected, rel=1e-4
    )


def test_a_compound_is_no_omission():
    weights = offered(gtc.with_alternatives(BARE, ["IS ANYONE IN", "IS ANY ONE IN"]))
    assert weights["IS ANYONE IN"] == pytest.approx(weights["IS ANY ONE IN"])


def test_an_omission_costs_without_weights_too():
    assert offered(gtc.with_alternatives(BARE, ["A", "A B"]), weighted=False)["A"] == pytest.approx(math.exp(-10))


@pytest.mark.parametrize("kind", ["network", "consensus", "one_best", "nbest"])
def test_unsettled_readings_are_left_to_the_audio(kind):
    readings = {words.upper(): p for words, p in gtc.verbalize("2981")[0][1].items()}
    assert offered(gtc.with_alternatives(BARE, ["2981", "2981."]), kind=kind) == pytest.approx(readings, rel=1e-4)


def test_one_models_list_keeps_its_minorities():
    hypotheses = [gtc.Hypothesis(LETTERS.encode(text), score) for text, score in [("AB", -1), ("AC", -7), ("A", -8)]]
    label = Labeller(LETTERS, LabelConfig(optimize=False))(with_hypotheses(BARE, [hypotheses], LETTERS))
    network = gtc.confusion_network([h.tokens for h in hypotheses], [-1, -7, -8], scale=0.3)
    assert accepted_weights(label) == pytest.approx(accepted_weights(network.to_label_graph()))


def test_token_lists_of_several_models_keep_only_ties():
    lists = [[gtc.Hypothesis(LETTERS.encode(text), -1.0)] for text in ["AB", "AC", "AC"]]
    assert offered(with_hypotheses(BARE, lists, LETTERS)) == pytest.approx({"AC": 1})


def test_sources_aligned_by_characters():
    entries = named(a="HEILO WORLD", b="HELLO WARLD", c="HELLOWORLT")
    assert offered(with_field(BARE, alternatives=entries, unit="character")) == pytest.approx({"HELLO WORLD": 1})


def test_what_an_unreliable_source_alone_proposes_is_removed():
    rng = random.Random(0)
    words = [a + b for a in "bdkmst" for b in ["an", "ent", "ill", "ot", "ug"]]

    def heard(text, rate):
        return " ".join(rng.choice(words) if rng.random() < rate else word for word in text)

    texts = [rng.choices(words, k=8) for _ in range(60)]
    corpus = {str(n): named(x=heard(text, 0.5), y=heard(text, 0.1), z=heard(text, 0.1)) for n, text in enumerate(texts)}
    entries = corpus["u"] = named(x="Gate 12 cap", y="gate 12 cat", z="gate 12 can")
    merged = merge_corpus(corpus, language="en")
    network = json.loads(json.dumps(merged.stored_network("u")))
    rated = [entry | {"reliability": merged.reliability[entry["name"]]} for entry in entries]

    def last_words(**stored):
        return {text.split()[-1] for text in offered(with_field(BARE, **stored))}

    assert last_words(alternatives=entries) == {"CAP", "CAT", "CAN"}
    assert last_words(alternatives=entries, network=network) == last_words(alternatives=rated) == {"CAT", "CAN"}
    assert last_words(alternatives=named(x="gate 12 cap", y="gate 12 cat"), network=network) == {"CAP", "CAT"}
    with pytest.raises(ValueError, match='utterance u: its stored "network" is damaged'):
        last_words(alternatives=entries, network=network | {"slots": [3]})


def test_a_source_that_is_the_student_has_no_vote():
    assert offered(with_field(BARE, alternatives=named(a="CAP", b="CAT")), student_sources=["a"]) == {"CAT": 1}
    assert offered(gtc.with_alternatives(BARE, ["CAT", "CAP", "CAP"]), student_sources=["2", "3"]) == {"CAT": 1}
    assert offered(with_field(BARE, alternatives=named(a="CAP")), student_sources=["a"]) == {"CAP": 1}


def test_the_student_finds_its_own_hypotheses_but_not_the_truth(corpus, teacher, tmp_path, caplog):
    cuts = list(CutSet.from_file(corpus / "transcribed.jsonl.gz"))
    config = gtc.load_config([], [*TINY, "search.method=greedy"])

    def with_second_source(text_of):
        return [cut.map_supervisions(lambda s: gtc.with_alternatives(s, [s.text, text_of(s)])) for cut in cuts]

    student = gtc.load_recognizer(teacher)
    noisy = Corpus.of(with_second_source(lambda s: s.text.replace("do", "fa")))
    assert with_student_sources(config.labels.resolved(), student, noisy).student_sources == []
    with torch.no_grad():
        for parameter in student.model.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    hypotheses = gtc.transcribe(student, cuts, config.search)
    config = replace(config, training=replace(config.training, steps=1))
    gtc.train(config, with_second_source(lambda s: hypotheses[s.id]), tmp_path, start_from=student)
    assert "source 2 is left out" in caplog.text
    assert "source 1" not in caplog.text


def test_a_hypothesis_that_cannot_be_spelled_does_not_cost_the_utterance():
    tokenizer = gtc.make_tokenizer(gtc.TokenConfig("char"), ["do re"])
    labeller = gtc.Labeller(tokenizer, gtc.LabelConfig())
    foreign = gtc.with_source(SupervisionSegment("a", "a", 0, 1), "do 大", name="whisper", model="whisper")
    with pytest.raises(ValueError, match="大"):
        labeller.check(foreign)
    both = gtc.with_source(foreign, "do re", name="parakeet", model="parakeet")
    labeller.check(both)
    assert [tokens for tokens, _ in labeller(both).nbest(5)] == [tokenizer.encode("do re")]
