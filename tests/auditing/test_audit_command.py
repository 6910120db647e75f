"""The audit of real audio files: its JSON, its page and its mended manifest."""

import base64
import io
import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner
from lhotse import CutSet, SupervisionSegment
from lhotse.supervision import AlignmentItem
from tones import PITCHES, TINY, command, sung

import gtc_k2 as gtc
from gtc_k2.auditing import page
from gtc_k2.data.manifests.io import read_utterances

ROOT = Path(__file__).parents[2]
NAME = '<script>alert("x")</script>'


@pytest.fixture
def cuts(tmp_path):
    """A cut with a right and a wrong supervision, one with stored labels, and one without a supervision."""
    long = sung(tmp_path, "long", "do re mi fa mi re do fa")
    alignment = {"word": [AlignmentItem("do", 0.1, 0.2)]}
    long.supervisions = [
        SupervisionSegment("right", "long", 0, 1.25, text="Do re, mi fa.", speaker="ann", alignment=alignment),
        SupervisionSegment(NAME, "long", 1.25, 1.25, text="Mi <> fa do fa!", language="English", custom={"age": 3}),
    ]
    long.custom = {"room": "hall"}
    labelled = sung(tmp_path, "labelled", "do re mi")
    labelled.supervisions = [gtc.with_alternatives(labelled.supervisions[0], ["do mi", "do fa"], [0, -1])]
    return [long, labelled, sung(tmp_path, "bare", "do").drop_supervisions()]


def clips_of(html):
    return [soundfile.read(io.BytesIO(base64.b64decode(data))) for data in re.findall(r"mpeg;base64,([^\"]+)", html)]


def test_the_command_writes_the_ranking_the_page_and_the_manifest(teacher, cuts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gtc.write_cuts("cuts.jsonl", cuts)
    outputs = "--output", "audit.json", "--page", "audit.html", "--mended", "mended.jsonl"
    assert "2 of 3 utterances" in command("audit", "--model", teacher, "--cuts", "cuts.jsonl", *outputs)

    report = json.loads(Path("audit.json").read_text("utf-8"))
    assert (report["version"], list(report["skipped"]), report["utterances"][-1]["id"]) == (1, ["bare"], "right")
    (suspect,) = next(entry for entry in report["utterances"] if entry["id"] == NAME)["suspects"]
    assert (suspect["kind"], suspect["written"], suspect["heard"]) == ("substituted", "fa", "re")
    assert 1.5 < suspect["start"] < suspect["end"] < 1.95  # the tone is from 1.6 to 1.8 seconds of the recording

    html = Path("audit.html").read_text("utf-8")
    assert "<script" not in html
    assert "&lt;script&gt;" in html
    assert "Mi &lt;&gt; <del>fa</del><ins>re</ins> do fa!" in html
    assert len(clips_of(html)) == 2

    before, after = ([*map(json.loads, Path(name).read_text().splitlines())] for name in ("cuts.jsonl", "mended.jsonl"))
    stored = after[0]["supervisions"][1]["custom"].pop("gtc")
    assert after == before
    assert [entry["text"] for entry in stored["alternatives"]] == ["Mi <> re do fa!", "Mi <> fa do fa!"]
    assert np.exp(stored["alternatives"][0]["score"]) == pytest.approx(suspect["probability"], abs=1e-3)


def test_training_takes_the_mended_cuts(teacher, tmp_path):
    recognizer = gtc.load_recognizer(teacher)
    cut = sung(tmp_path, "wrong", "do re mi")
    cut.supervisions[0].text = "do mi"
    (mended,) = gtc.audit(recognizer, [cut]).mend([cut])
    label = gtc.Labeller(recognizer.tokenizer, gtc.LabelConfig())(mended.supervisions[0])
    assert [recognizer.tokenizer.decode(tokens) for tokens, _ in label.nbest(5)] == ["do re mi", "do mi"]
    assert cut.supervisions[0].custom is None


def test_the_page_is_bounded_and_plays_the_suspect(teacher, tmp_path, monkeypatch):
    cut = sung(tmp_path, "long", "do re " * 8 + "fa " + "do re " * 8)
    cut.supervisions[0].text = "do re " * 16
    CutSet.from_cuts([cut.with_id(name) for name in "abc"]).to_shar(tmp_path, {"recording": "flac"})
    result = gtc.audit(gtc.load_recognizer(teacher), read_utterances(tmp_path))
    monkeypatch.setattr(page, "_MAX_SUSPECTS", 2)
    result.write_page(tmp_path / "audit.html")
    html = (tmp_path / "audit.html").read_text("utf-8")
    assert "This page shows 2 of them" in html
    (samples, rate), _ = clips_of(html)
    assert len(samples) / rate == pytest.approx(4.1, abs=0.2)
    middle = samples[int(1.85 * rate) : int(2.15 * rate)]
    assert np.abs(np.fft.rfft(middle)).argmax() * rate / len(middle) == pytest.approx(PITCHES["fa"], abs=20)

    next(tmp_path.glob("*.tar")).unlink()
    result.write_page(tmp_path / "audit.html")
    assert "cannot be read" in (tmp_path / "audit.html").read_text("utf-8")


def test_the_command_refuses_bad_outputs(teacher, cuts, tmp_path):
    gtc.write_cuts(tmp_path / "cuts.jsonl", cuts)
    start = "audit", "--model", teacher, "--cuts", tmp_path / "cuts.jsonl"
    assert "at least one of" in command(*start, fails=True)
    assert "also an input" in command(*start, "--mended", tmp_path / "cuts.jsonl", fails=True)
    assert "must end in .jsonl" in command(*start, "--mended", tmp_path / "cuts.txt", fails=True)


def test_the_manuals_examples(teacher, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(teacher, "exp/first")
    cuts = read_utterances(corpus / "test.jsonl.gz")
    cuts[0].supervisions[0].text += " mi"
    gtc.write_cuts("train.jsonl.gz", cuts)
    manual = (ROOT / "docs" / "auditing.md").read_text("utf-8")
    _, auditing, training = map(str.split, re.findall("(?m)^gtc-k2 (.*)", manual)[:3])
    assert "1 of 12 utterances" in command(*auditing)
    command(*training, *TINY, "training.steps=2", "max_collapsed_share=1")
    assert json.loads(Path("exp/mended/training.json").read_text())["skipped"] == {}
    example = {}
    exec(re.findall("```python trained\n(.*?)```", manual, re.DOTALL)[0], example)
    assert example["result"][0].corrected + " mi" == cuts[0].supervisions[0].text


@pytest.fixture
def recipe(monkeypatch):
    folder = ROOT / "recipes" / "an4"
    monkeypatch.syspath_prepend(folder)
    return runpy.run_path(str(folder / "audit.py"))


def test_the_recipes_measures(recipe):
    scores, is_wrong = np.array([4.0, 3, 2, 2, 1]), np.array([1, 0, 1, 0, 0], bool)
    (figures,) = recipe["ranking_quality"](scores, is_wrong, np.ones((1, 5)), np.array([3]))
    assert figures == pytest.approx([100 * 1.5 / 3, 100 * 1.5 / 2, 100 * (1 + 2 / 4) / 2])


def test_the_recipe_finds_what_it_plants(recipe, teacher, corpus, tmp_path):
    arguments = ["--model", teacher, "--cuts", corpus / "test.jsonl.gz", "--exp-dir", tmp_path, "--share", 0.5, *TINY]
    output = CliRunner().invoke(recipe["main"], [*map(str, arguments)], catch_exceptions=False).output
    assert re.search(r"\| audit +\| 100.0 .* \| 100.0 .* \| 100.0 ", output)
    assert "6 planted errors" in output
