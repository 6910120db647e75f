"""The commands that use a trained model: searches, pseudo-labels and alignments."""

import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from lhotse import CutSet, Fbank, FbankConfig, Recording, SupervisionSegment
from oracles import assert_close
from praatio import textgrid
from tones import TINY, command, sung

import gtc_k2 as gtc
from gtc_k2.data.features.filterbanks import Filterbanks
from gtc_k2.data.labeller import LabelConfig, Labeller
from gtc_k2.data.manifests.stored_labels import with_hypotheses
from gtc_k2.data.transcripts.files import read_texts
from gtc_k2.scoring.error_rates import count_errors
from gtc_k2.self_training.pseudo_labels import PseudoLabeller
from gtc_k2.tokenizers.choice import make_tokenizer
from gtc_k2.tokenizers.config import TokenConfig

NO_FA = "\\data\\\nngram 1=5\n\n\\1-grams:\n-99 <s>\n-0.6 </s>\n-0.6 do\n-0.6 re\n-0.6 mi\n\n\\end\\\n"


def alternatives(path):
    return [cut.supervisions[0].gtc["alternatives"] for cut in CutSet.from_file(path)]


@pytest.fixture(scope="module", params=["char", "sentencepiece", "phones"])
def speller(request, corpus, tmp_path_factory):
    """A model whose tokens are smaller than words, and the settings that it needs later."""
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "lexicon").write_text("do D OW\nre R EY\nmi M IY\nfa F AA\n")
    token_settings = (
        [f"labels.lexicon={folder / 'lexicon'}"] if request.param == "phones" else [f"tokens.kind={request.param}"]
    )
    settings = [*TINY, *token_settings, "tokens.vocabulary_size=12", "model.layers=2", "training.steps=250"]
    command("train", "--cuts", corpus / "transcribed.jsonl.gz", "--exp-dir", folder, *settings)
    return folder, token_settings


@pytest.mark.parametrize("method", ["beam", pytest.param("lattice", marks=pytest.mark.k2)])
def test_a_language_model_decides_the_words(corpus, speller, tmp_path, method):
    (tmp_path / "lm").write_text(NO_FA)
    test, output = corpus / "test.jsonl.gz", tmp_path / "output"
    settings = [*speller[1], f"search.method={method}", f"search.cache_dir={tmp_path}", f"search.lm={tmp_path / 'lm'}"]
    command("decode", "--model", speller[0], "--cuts", test, "--output", output, *settings)
    truth, hypotheses = read_texts(test), read_texts(output)
    assert {word for text in hypotheses.values() for word in text.split()} == {"do", "re", "mi"}
    spoken = sum(text.split().count("fa") for text in truth.values())
    command("decode", "--model", speller[0], "--cuts", test, "--output", output, *speller[1])
    constrained, free = (
        count_errors(truth, texts).by_utterance[:, 1:].sum() for texts in (hypotheses, read_texts(output))
    )
    assert spoken <= constrained <= spoken + free


@pytest.mark.parametrize(
    "setting",
    ["search.method=greedy", "search.exact=true", pytest.param("search.method=lattice", marks=pytest.mark.k2)],
)
def test_every_search_makes_pseudo_labels(corpus, teacher, tmp_path, setting):
    test, output = corpus / "test.jsonl.gz", tmp_path / "pseudo.jsonl"
    command(
        "pseudo-label", "--model", teacher, "--cuts", test, "--output", output, setting, f"search.cache_dir={tmp_path}"
    )
    assert all(("graph" in cut.supervisions[0].gtc) == ("greedy" not in setting) for cut in CutSet.from_file(output))
    assert [entries[0]["text"] for entries in alternatives(output)] == list(read_texts(test).values())


def test_teachers_give_one_list_each_which_names_its_model(corpus, teacher, tmp_path):
    other = gtc.load_recognizer(teacher)
    other.model.output.bias.data += 1
    other.save(tmp_path / "other")
    arguments = ["--cuts", corpus / "test.jsonl.gz", "--output", tmp_path / "pseudo.jsonl", "search.nbest=2"]
    command("pseudo-label", "--model", teacher, "--model", tmp_path / "other", *arguments, "search.merge=vote")
    entries = alternatives(tmp_path / "pseudo.jsonl")[0]
    assert [entry.get("source", 0) for entry in entries] == [0, 0, 1, 1]
    assert [entry["model"] for entry in entries[::2]] == [str(teacher), str(tmp_path / "other")]
    assert entries[2]["model_digest"] == other.digest() != entries[0]["model_digest"]


def test_each_source_has_the_same_say():
    tokenizer = make_tokenizer(TokenConfig("word"), ["do re"])
    lists = [[gtc.Hypothesis([1], -50.0)], [gtc.Hypothesis([2], -1.0)]]
    label = Labeller(tokenizer, LabelConfig())(with_hypotheses(SupervisionSegment("a", "a", 0, 1), lists, tokenizer))
    assert_close(gtc.gtc_loss(torch.tensor([[[0.2, 0.5, 0.3]]]).log(), [label]).neg().exp(), 0.5 * 0.5 + 0.5 * 0.3)


def test_parts_and_a_restart_give_the_same_manifest(corpus, teacher, tmp_path, monkeypatch):
    def label(name, *more, **options):
        arguments = ["--model", teacher, "--cuts", corpus / "untranscribed.jsonl.gz", "--output", tmp_path / name]
        return command("pseudo-label", *arguments, "search.chunk=5", *more, **options)

    def content(name):
        return gzip.decompress((tmp_path / name).read_bytes())

    label("whole.jsonl.gz")
    assert "when all parts are" in label("shared.jsonl.gz", "--part", "2/2")
    assert "search.nbest was 20" in label("shared.jsonl.gz", "search.nbest=3", fails=True)
    label("shared.jsonl.gz", "--part", "1/2")
    chunks, call = [], PseudoLabeller.__call__

    def dying_once(labeller, cuts, chunk):
        chunks.append(chunk)
        if len(chunks) == 3:
            raise KeyboardInterrupt
        return call(labeller, cuts, chunk)

    monkeypatch.setattr(PseudoLabeller, "__call__", dying_once)
    label("broken.jsonl.gz", fails=True)
    label("broken.jsonl.gz")
    assert chunks == [0, 1, 2, 2, 3, 4]
    assert content("whole.jsonl.gz") == content("shared.jsonl.gz") == content("broken.jsonl.gz")
    assert len(alternatives(tmp_path / "whole.jsonl.gz")) == 24
    assert not list(tmp_path.glob("*.parts"))


def test_alignments_in_every_format(speller, tmp_path, caplog):
    """Word i is sung from 0.1 + 0.3 i to 0.3 + 0.3 i seconds."""
    cut = sung(tmp_path, "take", "do re mi fa re do")
    cut.supervisions = [
        SupervisionSegment("first", "take", 0, 0.95, text="do { fa / re } mi"),
        SupervisionSegment("second", "take", 0.92, 0.98, text="fa re do"),
        SupervisionSegment("hopeless", "take", 0.1, 0.2, text="do re mi fa " * 5),
    ]
    CutSet.from_cuts([cut]).to_file(tmp_path / "cuts.jsonl")
    outputs = ["--output", tmp_path / "out.jsonl", "--ctm", tmp_path / "out.ctm", "--textgrids", tmp_path]
    command("align", "--model", speller[0], "--cuts", tmp_path / "cuts.jsonl", *outputs, *speller[1])
    assert "utterance hopeless has too few frames" in caplog.text
    items = [
        item
        for aligned in CutSet.from_file(tmp_path / "out.jsonl")
        for item in (aligned.supervisions[0].alignment or {}).get("word", [])
    ]
    assert [item.symbol for item in items] == ["do", "re", "mi", "fa", "re", "do"]
    assert [(item.start + item.end) / 2 for item in items] == pytest.approx([0.2 + 0.3 * i for i in range(6)], abs=0.2)
    lines = [line.split() for line in (tmp_path / "out.ctm").read_text().splitlines()]
    assert [(line[0], float(line[2]), line[4], float(line[5])) for line in lines] == [
        ("take", i.start, i.symbol, i.score) for i in items
    ]
    grid = textgrid.openTextgrid(str(tmp_path / "take.TextGrid"), includeEmptyIntervals=False)
    intervals = sorted(entry for tier in grid.tiers if tier.name.startswith("words") for entry in tier.entries)
    assert [(entry.start, entry.label) for entry in intervals] == [(item.start, item.symbol) for item in items]


def test_a_wildcard_is_written_with_what_it_covered(teacher, tmp_path):
    cut = sung(tmp_path, "take", "do re mi fa").map_supervisions(
        lambda supervision: replace(supervision, text="do * fa")
    )
    CutSet.from_cuts([cut]).to_file(tmp_path / "cuts.jsonl")
    command("align", "--model", teacher, "--cuts", tmp_path / "cuts.jsonl", "--output", tmp_path / "out.jsonl")
    words = json.loads((tmp_path / "out.jsonl").read_text())["supervisions"][0]["alignment"]["word"]
    assert [word[0] for word in words][::2] == ["do", "fa"]
    assert words[1][0].startswith("<*") and "re_mi" in words[1][0]  # noqa: PT018


@pytest.mark.parametrize("rate", [8000, 22050])
def test_long_audio_gets_the_features_it_would_in_one_piece(tmp_path, rate):
    soundfile.write(tmp_path / "long.wav", np.random.default_rng(0).normal(0, 0.1, 125 * rate + 7), rate)
    cut = Recording.from_file(tmp_path / "long.wav").to_cut()
    whole = Fbank(FbankConfig(sampling_rate=rate, num_filters=16)).extract(cut.load_audio(), rate)
    assert_close(Filterbanks(16, rate)(cut), (whole - whole.mean(0)) / (whole.std(0) + 1e-3), 1e-4)
