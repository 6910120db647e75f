"""Every command names a bad utterance, goes on, stops past a share, and leaves its inputs alone."""

import json
import shutil
from dataclasses import replace

import pytest
from lhotse import CutSet, Fbank, FbankConfig
from lhotse.dataset import K2SpeechRecognitionDataset, OnTheFlyFeatures
from tones import TINY, command, run, sung

from gtc_k2.data.manifests.io import read_utterances, write_cuts
from gtc_k2.data.transcripts.files import read_texts


def manifest(folder, **texts):
    """Each utterance sings "do re", whatever its text."""
    cuts = [sung(folder, name, "do re").map_supervisions(lambda s: replace(s, text=texts[s.id])) for name in texts]
    write_cuts(folder / "cuts.jsonl", cuts)
    return folder / "cuts.jsonl"


def test_decode_goes_on_without_a_missing_file(teacher, tmp_path, caplog):
    cuts, output = manifest(tmp_path, a=None, b=None, c=None), tmp_path / "out.txt"
    (tmp_path / "b.wav").unlink()
    command("decode", "--model", teacher, "--cuts", cuts, "--output", output)
    assert read_texts(output) == {"a": "do re", "c": "do re"}
    assert "skipping utterance b" in caplog.text
    assert list(json.loads((tmp_path / "out.txt.skipped.json").read_text())) == ["b"]
    arguments = ["decode", "--model", teacher, "--cuts", cuts, "--output", output]
    assert "1 of 3 utterances are unusable" in command(*arguments, "max_skipped_share=0", fails=True)
    (tmp_path / "c.wav").unlink()
    assert "2 of 3 utterances are unusable" in command(*arguments, fails=True)
    sung(tmp_path, "b", "mi fa"), sung(tmp_path, "c", "mi fa")
    command(*arguments)
    assert not (tmp_path / "out.txt.skipped.json").exists()


@pytest.mark.parametrize("text", ["do 2", "do, la", "do { re / mi", None, "missing audio"])
def test_align_goes_on_without_a_bad_utterance(teacher, tmp_path, caplog, text):
    cuts = manifest(tmp_path, a="do re", b="do re" if text == "missing audio" else text, c="do re")
    if text == "missing audio":
        (tmp_path / "b.wav").unlink()
    command("align", "--model", teacher, "--cuts", cuts, "--ctm", tmp_path / "ctm", "--output", tmp_path / "out.jsonl")
    assert [line.split()[0] for line in (tmp_path / "ctm").read_text().splitlines()] == ["a", "a", "c", "c"]
    assert [bool(cut.supervisions[0].alignment) for cut in read_utterances(tmp_path / "out.jsonl")] == [
        True,
        False,
        True,
    ]
    assert "skipping utterance b" in caplog.text


def test_align_stops_past_the_share(teacher, tmp_path):
    cuts = manifest(tmp_path, a="so la", b="so la", c="do re")
    message = command("align", "--model", teacher, "--cuts", cuts, "--ctm", tmp_path / "ctm", fails=True)
    assert "2 of 3 utterances are unusable (2 with words outside the vocabulary)" in message


@pytest.mark.parametrize("text", [None, "do { re / mi"])
def test_training_goes_on_without_a_faulty_transcript(tmp_path, text):
    cuts = read_utterances(manifest(tmp_path, a="do re", b=text, c="do re"))
    assert list(run(cuts, tmp_path / "exp", "training.steps=1")[1]["skipped"]) == ["b"]


def test_pseudo_labels_are_text_for_lhotse_and_keep_the_original(teacher, tmp_path):
    cuts, first, second = manifest(tmp_path, a="fa fa", b=None), tmp_path / "1.jsonl", tmp_path / "2.jsonl"
    command("pseudo-label", "--model", teacher, "--cuts", cuts, "--output", first)
    command("pseudo-label", "--model", teacher, "--cuts", first, "--output", second)
    labelled = CutSet.from_file(second).to_eager()
    dataset = K2SpeechRecognitionDataset(input_strategy=OnTheFlyFeatures(Fbank(FbankConfig(8000, num_filters=16))))
    assert dataset[labelled]["supervisions"]["text"] == ["do re", "do re"]
    assert [cut.supervisions[0].gtc["original_text"] for cut in labelled] == ["fa fa", None]


@pytest.mark.parametrize(
    "arguments",
    [
        "decode --output words.txt search.words=words.txt",
        "decode --output link.txt search.lexicon=words.txt",
        "decode --output settings.yaml --config settings.yaml",
        "decode --output model/model.safetensors",
        "decode --output a.wav",
        "align --ctm words.txt labels.lexicon=words.txt",
        "align --ctm out.jsonl --output ./out.jsonl",
        "pseudo-label --output cuts.jsonl",
    ],
)
def test_no_command_writes_over_an_input_or_twice_to_one_file(teacher, tmp_path, monkeypatch, arguments):
    monkeypatch.chdir(tmp_path)
    manifest(tmp_path, a="do re"), shutil.copytree(teacher, "model")
    (tmp_path / "words.txt").write_text("do\nre\n"), (tmp_path / "settings.yaml").write_text("seed: 1\n")
    (tmp_path / "link.txt").symlink_to("words.txt")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    message = command(*arguments.split(), "--model", "model", "--cuts", "cuts.jsonl", fails=True)
    assert "is also an input" in message or "two outputs" in message
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("train --cuts cuts.jsonl --config {}", "training.json"),
        ("train --cuts {}", "training.json"),
        ("train --cuts cuts.jsonl labels.lexicon={}", "report.html"),
        ("self-train --transcribed {} --untranscribed cuts.jsonl", "seed/training.json"),
        ("self-train --transcribed cuts.jsonl --untranscribed cuts.jsonl --config {}", "gtc/training.json"),
        ("self-train --transcribed cuts.jsonl --untranscribed cuts.jsonl --test {}", "results.json"),
    ],
)
def test_training_does_not_write_over_an_input_in_its_folder(tmp_path, monkeypatch, arguments, name):
    monkeypatch.chdir(tmp_path)
    cuts = CutSet.from_file(manifest(tmp_path, a="do re"))
    path = tmp_path / "exp" / name
    path.parent.mkdir(parents=True)
    content = json.dumps({"seed": 1} if "--config" in arguments else list(cuts.to_dicts()))
    path.write_text(content)
    assert "is also an input" in command(*arguments.format(path).split(), "--exp-dir", "exp", *TINY, fails=True)
    assert path.read_text() == content


def test_an_experiment_folder_may_hold_the_users_other_files(tmp_path):
    """A config.json does not make it a Hugging Face model, nor does a name like cuts.* make a file a shard."""
    cuts = manifest(tmp_path, a="do re")
    (tmp_path / "config.json").write_text('{"seed": 1}')
    settings = ["--config", tmp_path / "config.json", *TINY, "training.steps=1"]
    command("train", "--cuts", cuts, "--exp-dir", tmp_path, *settings)
    (tmp_path / "cuts.txt").write_text("earlier do\n")
    command("decode", "--model", tmp_path, "--cuts", cuts, "--output", tmp_path / "cuts.txt")
    assert list(read_texts(tmp_path / "cuts.txt")) == ["a"]
