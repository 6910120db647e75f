"""The recipes, on miniature corpora in the real ones' layouts."""

import json
import re
from pathlib import Path

import pytest
import soundfile
from lhotse import CutSet
from tones import TINY, finished, launch, sung

RECIPES = Path(__file__).parents[1] / "recipes"
TEXTS = ["do re", "mi do"]


def write_an4(folder):
    (folder / "etc").mkdir()
    (folder / "etc" / "an4.dic").write_text("do D OW\nre R EY\nmi M IY\n")
    for part, speakers, marks in [("train", 10, "<s> {} </s> ({})"), ("test", 2, "{} ({})")]:
        texts = {
            f"{part}/s{speaker}/an{take}-{part}{speaker}-b": TEXTS[take]
            for speaker in range(speakers)
            for take in range(2)
        }
        for path, text in texts.items():
            (folder / "wav" / path).parent.mkdir(parents=True, exist_ok=True)
            sung((folder / "wav" / path).parent, Path(path).name, text)
        (folder / "etc" / f"an4_{part}.fileids").write_text("\n".join(texts))
        lines = [marks.format(text, Path(path).name) for path, text in texts.items()]
        (folder / "etc" / f"an4_{part}.transcription").write_text("\n".join(lines))
    return ["--corpus-dir", folder, "--exp-dir", folder / "exp", *TINY, "training.steps=60"]


def test_an4(tmp_path):
    finished(launch(RECIPES / "an4" / "run.py", *write_an4(tmp_path)))
    assert json.loads((tmp_path / "exp" / "results.json").read_text())["gtc"] == 0
    manifests = tmp_path / "exp" / "manifests"
    known, unknown = (list(CutSet.from_file(manifests / f"{n}.jsonl.gz")) for n in ["transcribed", "untranscribed"])
    assert (len(known), len(unknown)) == (6, 14)
    assert {cut.supervisions[0].text for cut in unknown} == {None}
    assert not {cut.supervisions[0].speaker for cut in known} & {cut.supervisions[0].speaker for cut in unknown}


def test_the_an4_comparison(tmp_path):
    arguments = [word for word in write_an4(tmp_path) if "other_teachers" not in str(word)]
    students = ["plain_one_best", "one_best", "one_best_relabelled", "gtc_uncalibrated", "gtc", "supervised"]
    arguments += [f"--system={system}" for system in ["seed", *students]]
    arguments += ["--folds", 2, "--jobs", 2, "training.steps=40", "self_training={seed_steps: 60, relabellings: 1}"]
    assert "95% interval" in finished(launch(RECIPES / "an4" / "compare.py", *arguments))
    results = json.loads((tmp_path / "exp" / "results.json").read_text())
    assert list(results) == ["seed", *students, "details"]
    assert results["supervised"] == results["gtc"] == 0
    assert results["details"]["gtc"]["length"] == 7 * 4  # each speaker without transcripts is held out once
    logs = {name: json.loads((tmp_path / "exp" / "run-0" / name / "training.json").read_text()) for name in students}
    assert len({log["seen"] for name, log in logs.items() if name != "supervised"}) == 1
    assert len(logs["supervised"]["losses"]) == 60 + 40
    assert len({tuple(logs[name]["losses"]) for name in ["one_best", "gtc", "supervised"]}) == 3


@pytest.mark.k2
def test_the_loop_in_k2s_idiom(tmp_path):
    output = finished(launch(RECIPES / "an4" / "k2_loop.py", *write_an4(tmp_path)[:2], "--epochs", 4))
    losses = [*map(float, re.findall(r"epoch \d+: loss (\S+)", output))]
    assert losses[-1] < losses[0] / 1.5
    assert "WER: " in output
    assert "k2 and the fused engine agree" in output


def test_librispeech_on_two_processes(tmp_path):
    parts = [
        "train-clean-100",
        "train-clean-360",
        "train-other-500",
        "dev-clean",
        "dev-other",
        "test-clean",
        "test-other",
    ]
    for speaker, part in enumerate(parts):
        chapter = tmp_path / "LibriSpeech" / part / str(speaker) / "7"
        chapter.mkdir(parents=True)
        texts = {f"{speaker}-7-{take:04}": TEXTS[take % 2] for take in range(8 if part.startswith("train") else 2)}
        for name, text in texts.items():
            soundfile.write(chapter / f"{name}.flac", sung(tmp_path, name, text, rate=16000).load_audio()[0], 16000)
        (chapter / f"{speaker}-7.trans.txt").write_text("".join(f"{n} {text.upper()}\n" for n, text in texts.items()))
    small = ["model={width: 16, layers: 1, heads: 2, kernel: 3}", "features.filters=16", "workers=0", "search.chunk=8"]
    small += [
        "training={steps: 3, batch_seconds: 3, learning_rate: 0.01}",
        "self_training.seed_steps=100",
        "self_training.relabellings=2",
    ]
    small += ["augment={frequency_masks: 0, time_masks: 0}"]
    arguments = ["--corpus-dir", tmp_path / "LibriSpeech", "--exp-dir", tmp_path / "exp", *small]
    assert finished(launch(RECIPES / "librispeech" / "run.py", *arguments, processes=2)).count("test-other") == 1
    results = json.loads((tmp_path / "exp" / "results.json").read_text())
    assert list(results["details"]["gtc"]) == parts[3:]
    assert results["seed"] < 50
    assert len(list(CutSet.from_file(tmp_path / "exp" / "gtc" / "labels-02.jsonl.gz"))) == 16
    assert len(list(CutSet.from_file(tmp_path / "exp" / "pseudo_labels.jsonl.gz"))) == 16
    labelled = CutSet.from_file(tmp_path / "exp" / "pseudo_labels.jsonl.gz")
    assert {cut.supervisions[0].gtc["original_text"] for cut in labelled} == {None}
