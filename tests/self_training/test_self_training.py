"""Teachers, derived settings, custom models, and the report."""

import base64
import json
import math
import re
from dataclasses import replace

import pytest
import torch
from lhotse import CutSet
from tones import TINY, command, run, sung

import gtc_k2 as gtc
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import read_utterances, with_supervision
from gtc_k2.data.manifests.stored_labels import alternatives_of, with_hypotheses
from gtc_k2.experiment import derived
from gtc_k2.lm.bigram import bigram_arpa
from gtc_k2.self_training.pipeline import SelfTraining


@pytest.fixture(scope="module")
def experiment(corpus, tmp_path_factory):
    """A run with two teachers and a bigram model. One word and every name would be markup in a page."""
    folder = tmp_path_factory.mktemp("experiment")

    def marked(cut):
        supervision = cut.supervisions[0]
        text = supervision.text and supervision.text.replace("do", "<b>$do$")
        return replace(cut, supervisions=[replace(supervision, id=f"<script>{supervision.id}", text=text)])

    parts = [map(marked, read_utterances(corpus / f"{p}.jsonl.gz")) for p in ["transcribed", "untranscribed", "test"]]
    teacher = "{tokens: {kind: sentencepiece}, model: {halvings: 1}, training: {steps: 200}}"
    settings = [f"self_training={{bigram: true, other_teachers: [{teacher}]}}", "search.merge=vote"]
    return folder, gtc.self_train(gtc.load_config([], [*TINY, *settings]), *parts, folder)


def test_teachers_with_other_tokens_are_merged(experiment):
    folder, results = experiment
    assert results["gtc"] < 15
    words = gtc.load_tokenizer(folder / "seed")
    assert (words.kind, gtc.load_tokenizer(folder / "teacher-2").kind) == ("word", "sentencepiece")
    lists = [alternatives_of(cut.supervisions[0]) for cut in read_utterances(folder / "pseudo_labels.jsonl.gz")]
    assert all(entry["tokens"] == words.encode(entry["text"]) for entries in lists for entry in entries)
    seed, other = (
        [[entry for entry in entries if entry.get("source", 0) == source] for entries in lists] for source in (0, 1)
    )
    assert sum(first[0]["text"] == second[0]["text"] for first, second in zip(seed, other, strict=True)) > 12


def test_the_report_is_self_contained_and_shows_text_as_text(experiment):
    folder, results = experiment
    page = (folder / "report.html").read_text()
    assert f"<td>GTC student</td><td>{results['gtc']:.1f}</td>" in page
    assert "<script" not in page
    assert "&lt;script&gt;untranscribed" in page
    addresses = re.findall(r'(?:src|href)="(.*?)"', page)
    pictures = [
        base64.b64decode(address.removeprefix("data:image/svg+xml;base64,"), validate=True) for address in addresses
    ]
    assert len(pictures) == 2 + 3 * 2
    assert any(b"&lt;b&gt;$do$" in picture for picture in pictures[2:])
    (folder / "report.html").unlink()
    command("report", "--exp-dir", folder)
    assert (folder / "report.html").read_text() == page


@pytest.mark.parametrize(("other_steps", "always_joins"), [(200, True), (1, False)])
def test_relabelling_drops_other_teachers_that_disagree(corpus, tmp_path, other_steps, always_joins):
    parts = [read_utterances(corpus / f"{part}.jsonl.gz") for part in ["transcribed", "untranscribed"]]
    settings = f"self_training={{relabellings: 4, other_teachers: [{{training: {{steps: {other_steps}}}}}]}}"
    gtc.self_train(
        gtc.load_config([], [*TINY, settings, "search.merge=vote", "training.steps=20"]), *parts, [], tmp_path
    )
    assert sorted(path.name for path in (tmp_path / "gtc").glob("labels*")) == [
        "labels-00.jsonl.gz",
        "labels-04.jsonl.gz",
    ]
    first, last = (
        alternatives_of(read_utterances(tmp_path / "gtc" / f"labels-{number}.jsonl.gz")[0].supervisions[0])
        for number in ("00", "04")
    )
    assert ["source" in entries[-1] for entries in (first, last)] == [True, always_joins]
    assert first[0]["score"] != last[0]["score"]


@pytest.mark.parametrize("tokens", ["char", "sentencepiece"])
def test_calibrated_relabelling_teaches_characters_and_pieces(corpus, tmp_path, tokens):
    parts = [read_utterances(corpus / f"{part}.jsonl.gz") for part in ["transcribed", "untranscribed", "test"]]
    settings = [f"tokens.kind={tokens}", "self_training={seed_steps: 200, relabellings: 3}", "training.steps=60"]
    stages = SelfTraining(gtc.load_config([], [*TINY, *settings]), *map(Corpus, parts[:2]), tmp_path)
    assert stages.scored("gtc", stages.students()["gtc"], Corpus(parts[2]), gtc.SearchConfig()).rate < 30
    plain, calibrated = (
        alternatives_of(read_utterances(tmp_path / name)[0].supervisions[0])
        for name in ("pseudo_labels.jsonl.gz", "gtc/labels-00.jsonl.gz")
    )
    assert {entry["text"] for entry in plain} == {entry["text"] for entry in calibrated}
    assert [entry["score"] for entry in plain] != [entry["score"] for entry in calibrated]


@pytest.mark.parametrize(("text", "differs"), [("do re mi fa", False), ("fa fa fa fa fa fa fa fa", True)])
def test_default_teachers_are_left_out_where_the_text_differs(corpus, tmp_path, text, differs):
    transcribed = read_utterances(corpus / "transcribed.jsonl.gz")
    untranscribed = [sung(tmp_path, f"u{number}", text) for number in range(20)]
    config = gtc.load_config([], [*TINY, "self_training={other_teachers: null, bigram: null}"])
    stages = SelfTraining(config, Corpus(transcribed), Corpus(untranscribed), tmp_path / "exp")
    assert len(list(stages.pseudo_labels())) == 20
    assert bool(list(stages.folder.glob("bigram-*"))) == (stages.folder / "teacher-2").exists() == (not differs)


def test_doubtful_pseudo_labels_can_be_left_out(corpus, teacher, tmp_path):
    cuts, tokenizer = read_utterances(corpus / "transcribed.jsonl.gz")[:4], gtc.load_tokenizer(teacher)
    lists = [[gtc.Hypothesis([1, 2], 2 * math.log(confidence))] for confidence in (0.9, 0.69, 0.71)]
    pseudo = [
        with_supervision(cut, with_hypotheses(cut.supervisions[0], [nbest], tokenizer))
        for cut, nbest in zip(cuts[1:], lists, strict=True)
    ]
    log = run([cuts[0], *pseudo], tmp_path, "training.steps=1", "labels.min_confidence=0.7", tokenizer=tokenizer)[1]
    assert log["seen"] == 3


def test_a_bigram_model_is_a_distribution_over_all_words(tmp_path):
    (tmp_path / "lm").write_text(bigram_arpa(["a b", "<s> a </s>", "b b a"], ["c"]))
    lines = [line.split() for line in (tmp_path / "lm").read_text().splitlines() if line.startswith("-")]
    unigrams = {fields[1]: (10 ** float(fields[0]), 10 ** float(fields[2])) for fields in lines[:5]}
    bigrams = {(fields[1], fields[2]): 10 ** float(fields[0]) for fields in lines[5:]}
    for before in ["<s>", "a", "b", "c"]:
        following = [bigrams.get((before, w), unigrams[before][1] * unigrams[w][0]) for w in ["a", "b", "c", "</s>"]]
        assert sum(following) == pytest.approx(1, abs=1e-5)
    assert gtc.read_arpa(tmp_path / "lm").score(["a", "b"]) > gtc.read_arpa(tmp_path / "lm").score(["c", "c"])


def test_settings_follow_the_data(corpus, tmp_path):
    def settled(transcribed, untranscribed):
        stages = SelfTraining(gtc.load_config(), Corpus(transcribed), Corpus(untranscribed), tmp_path)
        kinds = [tokenizer.kind for _, tokenizer in stages.teachers]
        return kinds, stages.config.model.halvings, stages.config.features.sample_rate

    narrow, wide = read_utterances(corpus / "transcribed.jsonl.gz"), [sung(tmp_path, "w", "do re", rate=22050)] * 40
    new_words = [
        cut.map_supervisions(lambda supervision: replace(supervision, text=f"{supervision.id} {supervision.text}"))
        for cut in narrow
    ]
    assert settled(wide, narrow) == (["word", "char"], 3, 8000)
    assert settled(wide, [*wide, narrow[0]])[2] == 22050
    assert settled(new_words, wide) == (["char"], 1, 8000)
    config, tokenizer = gtc.load_config(), gtc.make_tokenizer(gtc.TokenConfig(), ["do"])
    steps = [
        derived.with_schedule(config, tokenizer, hours * 3600, tmp_path).training.steps for hours in (0.01, 1, 100)
    ]
    assert steps == sorted(set(steps))


def test_a_teacher_keeps_the_steps_that_it_began_with(corpus, tmp_path):
    cuts = Corpus(read_utterances(corpus / "transcribed.jsonl.gz"))

    def teacher(steps):
        settings = [*TINY, "self_training.other_teachers=[{}]", f"training.steps={steps}"]
        return SelfTraining(gtc.load_config([], settings), cuts, cuts, tmp_path).seed(1).digest()

    assert teacher(3) == teacher("null")


CUSTOM_MODEL = """
import torch

class Stacked(torch.nn.Module):
    def __init__(self, filters, classes, width):
        super().__init__()
        self.inner, self.unused = torch.nn.Conv1d(filters, width, 16, 4, 6), torch.nn.Linear(1, 1)
        self.output = torch.nn.Linear(width, classes)

    def forward(self, features, lengths):
        return self.output(self.inner(features.mT).relu().mT), lengths // 4
"""


def test_a_custom_model_trains_and_is_only_run_when_named(corpus, tmp_path):
    (tmp_path / "custom.py").write_text(CUSTOM_MODEL)
    named, test = f"model.module={tmp_path / 'custom.py'}:Stacked", corpus / "test.jsonl.gz"
    training = ["train", "--cuts", corpus / "transcribed.jsonl.gz", "--exp-dir", tmp_path / "exp", *TINY]
    assert "must take (filters, classes" in command(*training, named, fails=True)
    assert "not a subclass of torch.nn.Module" in command(*training, "model.module=os:getpid", fails=True)
    command(*training, named, "model.arguments.width=32", "training.steps=200")
    aligning = ["align", "--model", tmp_path / "exp", "--cuts", test, "--output", tmp_path / "aligned.jsonl"]
    assert "pass that setting to run its code" in command(*aligning, fails=True)
    command(*aligning, named)
    words = next(iter(CutSet.from_file(tmp_path / "aligned.jsonl"))).supervisions[0].alignment["word"]
    assert [word.start for word in words] == pytest.approx([0.2 + 0.3 * i for i in range(len(words))], abs=0.2)
    losses = json.loads((tmp_path / "exp" / "training.json").read_text())["losses"]
    assert torch.tensor(losses[-20:]).mean() < 0.2 * losses[0]
