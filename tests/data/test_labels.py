"""Tokenizers, manifests and the labels stored on supervisions."""

import json
import math
from dataclasses import replace

import pytest
import sentencepiece
import torch
from lhotse import CutSet, SupervisionSegment, validate
from tones import sung

import gtc_k2 as gtc
from gtc_k2.data.features.filterbanks import Filterbanks
from gtc_k2.data.labeller import LabelConfig, Labeller
from gtc_k2.data.manifests.io import as_utterances, name_of, read_utterances, write_cuts
from gtc_k2.data.manifests.stored_labels import with_alternatives, with_hypotheses
from gtc_k2.data.transcripts.files import read_texts, write_texts
from gtc_k2.files import atomic
from gtc_k2.tokenizers.choice import make_tokenizer, tokenizer_from_json
from gtc_k2.tokenizers.config import TokenConfig

WORDS = make_tokenizer(TokenConfig("word"), ["do re"])


@pytest.mark.parametrize("kind", ["word", "char", "sentencepiece"])
def test_tokenizers_spell_text_and_survive_storage(kind):
    texts = ["the  ﬁrst line", "Über the second line", ""]
    tokenizer = make_tokenizer(TokenConfig(kind, 30), texts)
    stored = tokenizer_from_json(json.loads(json.dumps(tokenizer.to_json())))
    assert stored.fingerprint == tokenizer.fingerprint != WORDS.fingerprint
    for text in texts:
        assert tokenizer.blank not in tokenizer.encode(text)
        assert stored.decode(tokenizer.encode(text)) == " ".join(text.split())
    with pytest.raises(ValueError, match="'z' is not in the vocabulary"):
        tokenizer.encode("the z")


@pytest.mark.parametrize(("kind", "probability"), [("network", 0.44), ("nbest", 0.44), ("one_best", 0.5)])
def test_alternatives_survive_a_manifest_that_lhotse_still_reads(tmp_path, engine, kind, probability):
    cut = sung(tmp_path, "a", "mi")
    cut.supervisions[0].custom = {"room": 3}
    cut = cut.map_supervisions(lambda s: with_alternatives(s, ["re", "do"], [math.log(0.3), math.log(0.7)]))
    write_cuts(tmp_path / "cuts.jsonl.gz", [cut])
    cuts = CutSet.from_file(tmp_path / "cuts.jsonl.gz").to_eager()
    validate(cuts, read_data=True)
    (supervision,) = next(iter(cuts.perturb_speed(1.1))).supervisions
    assert (supervision.text, supervision.room) == ("mi", 3)
    label = Labeller(WORDS, LabelConfig(kind, scale=1.0))(supervision)
    loss = gtc.gtc_loss(torch.tensor([[[0.2, 0.5, 0.3]]]).log(), [label], engine=engine)
    assert loss.item() == pytest.approx(-math.log(probability))


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        (None, "no transcript"),
        ({"version": 3, "alternatives": [{"text": "do"}]}, "format version 3"),
        ({"version": 1, "alternatives": []}, 'needs "alternatives"'),
        ({"version": 1, "alternatives": [{"text": "do", "score": "high"}]}, 'needs "alternatives"'),
        ({"version": 1, "alternatives": [{"text": "do", "score": 1}, {"text": "re"}]}, "only some"),
        ({"version": 1, "alternatives": [{"text": "la"}]}, "'la' is not in the vocabulary"),
        ({"version": 1, "tokenizer": "0", "graph": {"level": "label"}}, "another tokenizer"),
    ],
)
def test_bad_labels_name_their_utterance(tmp_path, stored, message):
    supervision = replace(sung(tmp_path, "odd", "do").supervisions[0], text=None, custom={"gtc": stored})
    with pytest.raises(ValueError, match=f"utterance odd.*{message}"):
        Labeller(WORDS, LabelConfig())(supervision)


def test_the_stored_form_of_pseudo_labels(tmp_path):
    supervision = with_hypotheses(sung(tmp_path, "a", "do").supervisions[0], [[gtc.Hypothesis([2, 1], -0.5)]], WORDS)
    alternatives = [{"text": "re do", "tokens": [2, 1], "score": -0.5}]
    stored = {"version": 1, "tokenizer": WORDS.fingerprint, "alternatives": alternatives, "original_text": "do"}
    assert (supervision.text, supervision.custom) == ("re do", {"gtc": stored})


def test_cuts_of_any_shape_become_utterances(tmp_path):
    a, b = sung(tmp_path, "a", "do re"), sung(tmp_path, "b", "mi")
    stereo, fast = sung(tmp_path, "stereo", "do re", channels=2), sung(tmp_path, "fast", "do re", rate=22050)
    utterances = as_utterances([a.append(b), a.pad(2.0), stereo, fast, b.drop_supervisions().with_id("bare")])
    assert [*map(name_of, utterances)] == ["a", "b", "a", "stereo", "fast", "bare"]
    assert [len(Filterbanks(16, 8000)(utterance)) for utterance in utterances] == [70, 40, 70, 70, 70, 40]
    with pytest.raises(ValueError, match="supervision a reaches outside"):
        as_utterances([a.truncate(duration=0.3)])


@pytest.mark.parametrize("name", ["cuts.jsonl", "cuts.jsonl.gz", "cuts.json", "cuts.yaml"])
def test_every_manifest_format(tmp_path, name):
    CutSet.from_cuts([sung(tmp_path, "a", "do re")]).to_file(tmp_path / name)
    assert [*map(name_of, read_utterances(tmp_path / name))] == ["a"]
    assert read_texts(tmp_path / name) == {"a": "do re"}


def test_manifest_faults_name_their_line(tmp_path):
    path, good = tmp_path / "cuts.jsonl", sung(tmp_path, "a", "do").to_dict()
    piped = json.loads(json.dumps(good))
    piped["recording"]["sources"][0] |= {"type": "command", "source": f"cat {tmp_path / 'a.wav'}"}
    faults = {
        b"{": "not valid JSON",
        b"{}": "not a Lhotse",
        b"\xff": "not UTF-8",
        json.dumps(good | {"start": -1}).encode(): "cannot start at -1",
        json.dumps(good | {"start": None}).encode(): "wrong type",
        json.dumps(piped).encode(): "shell command",
    }
    for line, message in faults.items():
        path.write_bytes(json.dumps(good).encode() + b"\n\n" + line)
        with pytest.raises(ValueError, match=f"cuts.jsonl, line 3: .*{message}"):
            read_utterances(path)
    assert len(read_utterances(path, allow_commands=True)) == 2


def test_kaldi_text_as_people_save_it(tmp_path):
    path = tmp_path / "text"
    path.write_bytes("\ufeffa  x y \r\n\r\nb\r\nc\tz\r".encode())
    assert read_texts(path) == {"a": "x y", "b": "", "c": "z"}
    path.write_text("a x\na y\n")
    with pytest.raises(ValueError, match="line 2: utterance a appears twice"):
        read_texts(path)
    write_texts(path, {"my recording": "x y", "silent one": ""})
    assert read_texts(path) == {"my recording": "x y", "silent one": ""}


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def write_half():
        with atomic(tmp_path / "file") as temporary:
            temporary.write_text("half")
            raise OSError("disk full")

    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_stored_graph_is_used_until_its_list_or_settings_change(tmp_path, monkeypatch):
    hypotheses = [gtc.Hypothesis([1], math.log(0.7)), gtc.Hypothesis([2], math.log(0.3))]
    labeller, log_probs = Labeller(WORDS, LabelConfig(scale=1)), torch.tensor([[[0.2, 0.5, 0.3]]]).log()
    supervision = labeller.with_optimized_graph(
        with_hypotheses(sung(tmp_path, "a", "do").supervisions[0], [hypotheses], WORDS)
    )[0]
    supervision = type(supervision).from_dict(json.loads(json.dumps(supervision.to_dict())))

    def probability(labeller):
        return math.exp(-gtc.gtc_loss(log_probs, [labeller(supervision)]))

    with monkeypatch.context() as patch:
        patch.delattr("gtc_k2.data.labeller.merge_alternatives")
        assert probability(labeller) == pytest.approx(0.44)
    assert probability(Labeller(WORDS, LabelConfig(weighted=False))) == pytest.approx(0.8)
    supervision.custom["gtc"]["alternatives"][1]["score"] = math.log(0.7)
    assert probability(labeller) == pytest.approx(0.4)


def test_marks_can_be_turned_off_and_penalties_follow_the_step(tmp_path):
    supervision = replace(sung(tmp_path, "a", "do").supervisions[0], text="* {")
    assert Labeller(make_tokenizer(TokenConfig("word"), ["* {"]), LabelConfig(markup=False))(supervision) == [1, 2]
    labeller = Labeller(WORDS, LabelConfig(flaws="bypass", penalty=gtc.Schedule(4, 0, 10)))
    weights = [
        sorted(arc[3] for arc in labeller(replace(supervision, text="do"), step).to_arcs()[0]) for step in (0, 10)
    ]
    assert (labeller.follows_steps, weights) == (True, [[-4, 0], [-2, 0]])


def test_a_sentencepiece_model_with_its_own_blank_keeps_its_ids(tmp_path):
    options = {"vocab_size": 9, "unk_id": 2, "bos_id": -1, "eos_id": -1, "minloglevel": 2, "hard_vocab_limit": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["do re do"]),
        model_prefix=tmp_path / "bpe",
        user_defined_symbols=["<blk>", "<sos/eos>"],
        **options,
    )
    tokenizer = make_tokenizer(TokenConfig(model=str(tmp_path / "bpe.model")), [])
    assert tokenizer.encode("re do") == sentencepiece.SentencePieceProcessor(str(tmp_path / "bpe.model")).encode(
        "re do"
    )
    assert tokenizer.decode(tokenizer.encode("re do")) == "re do"


def test_a_graph_with_a_symbol_table_is_stored_by_its_names():
    tokenizer = gtc.make_tokenizer(gtc.TokenConfig("word"), ["do re mi"])
    supervision = SupervisionSegment("a", "a", 0, 1)
    graph = gtc.LabelGraph.from_nbest([[1, 2]], symbols=["<eps>", "re", "do"])
    label = gtc.Labeller(tokenizer, gtc.LabelConfig())(gtc.with_graph(supervision, graph, tokenizer))
    assert label.nbest(2)[0][0] == tokenizer.encode("re do")
    with pytest.raises(ValueError, match="sol"):
        gtc.with_graph(supervision, gtc.LabelGraph.from_nbest([[1]], symbols=["<eps>", "sol"]), tokenizer)
