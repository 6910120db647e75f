"""What 0.3.0 stored still opens and resumes. The files in version_2/ never change.

The folders are what `COMMANDS_0_3` had written at step ``training.save_every``, and ``NAME_model.safetensors`` is what
they ended with. ``merged.jsonl`` is the beginning of a longer manifest from ``graph``. The Hugging Face folders hold a
tiny random wav2vec 2.0 after two steps. The expected numbers are those that 0.3.0 gave.
"""

import gzip
import json
import math
import re
import shutil
from pathlib import Path

import pytest
import torch
from stored_corpus import COMMANDS_0_3, TEXTS, write_corpus
from tones import command, stored_weights

import gtc_k2 as gtc
from gtc_k2.experiment.checkpoints import load_description, load_tensors, save_tensors

STORED = Path(__file__).with_name("version_2") / "0.3.0"


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    write_corpus(tmp_path)
    monkeypatch.chdir(tmp_path)


def trained_on(manifest, kind="network"):
    """Each utterance's transcripts in its training graph, with their probabilities."""
    tokenizer = gtc.make_tokenizer(gtc.TokenConfig("char"), ["do re mi a"])
    labeller = gtc.Labeller(tokenizer, gtc.LabelConfig(kind=kind))
    graphs = (gtc.concat(labeller(cut.supervisions[0])) for cut in gtc.stream_utterances(manifest))
    return [{tokenizer.decode(tokens): math.exp(weight) for tokens, weight in graph.nbest(9)} for graph in graphs]


def test_merged_labels_keep_their_estimated_networks():
    expected = [{text: 1} for text in TEXTS]
    expected[3] = {"do mi": 0.5, "do re": 0.5}
    expected[5] = {"mi re": 0.6276 / 0.949, "do re": 0.3214 / 0.949}  # the stored probabilities of the two that tie
    assert trained_on("merged.jsonl") == [pytest.approx(texts) for texts in expected]
    assert gtc.alternatives_of(next(gtc.stream_utterances("merged.jsonl")).supervisions[0])[2] == {
        "text": "do mi",
        "name": "asr",
        "model": "tones",
        "source": 2,
        "reliability": {"error_rate": 0.281},
    }


def test_labels_keep_their_weights_and_are_aligned_by_characters():
    weights = {"da ri": 2 / 3.1, "do re": 1 / 3.1, "dore": 0.1 / 3.1}
    assert trained_on("characters.jsonl", "nbest") == [pytest.approx(weights)]
    assert trained_on("characters.jsonl")[0].keys() == {"da ri", "da re", "do ri", "do re"}


@pytest.mark.parametrize(
    ("folder", "begun", "last_losses"),
    [
        ("transducer", 90, [1.14754, 1.10671]),
        ("mmi", 90, [1.25876, 1.20036]),
        ("depthwise", 3, [3.28466, 3.18981]),
        ("self/gtc", 9, [0.97427, 1.01351]),
    ],
)
def test_a_checkpoint_resumes_to_the_same_end(folder, begun, last_losses):
    stored = load_description(Path(folder, "checkpoint.safetensors"))["progress"]["losses"]
    labels = {path: path.read_bytes() for path in Path("self").rglob("*.jsonl.gz")}
    command(*COMMANDS_0_3[folder])
    log = json.loads(Path(folder, "training.json").read_text())
    assert (len(stored), log["losses"][:begun], log["skipped"]) == (begun, stored, {})
    assert log["losses"][-2:] == pytest.approx(last_losses, abs=1e-3)
    assert {path: path.read_bytes() for path in labels} == labels
    if Path(f"{folder}_model.safetensors").exists():  # that of LF-MMI is an average that includes its best_weights
        finished = stored_weights(f"{folder}_model.safetensors")
        torch.testing.assert_close(stored_weights(folder), finished, atol=1e-4, rtol=0)


def test_a_folder_still_knows_its_audio():
    shutil.copy("u0.wav", "u1.wav")
    assert "such as u1, now have other audio" in command(*COMMANDS_0_3["transducer"], fails=True)


def test_both_objectives_give_their_stored_scores_and_join_a_waiting_chunk(monkeypatch):
    def lists(lines):
        return [json.loads(line)["supervisions"][0]["custom"]["gtc"]["alternatives"] for line in lines.splitlines()]

    begun = lists(gzip.decompress(Path("labels.jsonl.parts/000000.jsonl.gz").read_bytes()))
    labelled = []  # the numbers of the chunks
    label = gtc.PseudoLabeller.__call__
    monkeypatch.setattr(gtc.PseudoLabeller, "__call__", lambda *args: labelled.append(args[2]) or label(*args))
    command(*COMMANDS_0_3["labels"])
    joined = lists(Path("labels.jsonl").read_text())
    assert (labelled, joined[:3], len(joined)) == ([1], begun, 6)
    command(*COMMANDS_0_3["labels"], "--output", "afresh.jsonl")
    for entries, stored in zip(lists(Path("afresh.jsonl").read_text()), begun, strict=False):
        assert {entry["text"]: entry["score"] for entry in entries} == pytest.approx(
            {entry["text"]: entry["score"] for entry in stored}, abs=1e-3
        )


def test_a_transcription_is_still_scored():
    Path("reference.txt").write_text("u2 re mi re\n")
    output = command("score", "--reference", "reference.txt", "--hypothesis", "u2.json", "--json")
    (report,) = json.loads(output)["systems"]
    assert (report["wer"]["substitutions"], report["wer"]["rate"]) == (1, pytest.approx(100 / 3))


@pytest.mark.pretrained
@pytest.mark.parametrize(
    ("folder", "symbols", "means"),
    [
        ("other_blank", ["<blk>", "d", "e", "f"], [-2.8178, -1.3144, -4.2562, -3.7352]),
        ("new_vocabulary", ["<blk>", "do", "mi", "re"], [-0.5436, -1.9693, -1.9661, -1.9693]),
    ],
)
def test_a_tuned_hugging_face_model_keeps_its_blank_and_its_tokens(folder, symbols, means):
    recognizer = gtc.load_recognizer(folder)
    assert recognizer.tokenizer.symbols[:4] == symbols
    log_probs = recognizer.log_probs_of(next(gtc.stream_utterances("cuts.jsonl")))
    assert log_probs.mean(0)[:4].tolist() == pytest.approx(means, abs=1e-3)


@pytest.mark.pretrained
def test_a_vocabulary_without_a_version_opens_and_a_later_one_is_refused():
    path = Path("new_vocabulary/gtc_k2_tokenizer.json")
    stored = json.loads(path.read_text())
    symbols = gtc.load_recognizer("new_vocabulary").tokenizer.symbols
    path.write_text(json.dumps({key: value for key, value in stored.items() if key != "version"}))
    assert gtc.load_recognizer("new_vocabulary").tokenizer.symbols == symbols
    path.write_text(json.dumps(stored | {"version": 99}))
    with pytest.raises(ValueError, match=r"gtc_k2_tokenizer\.json has format version 99"):
        gtc.load_recognizer("new_vocabulary")


@pytest.mark.parametrize(
    ("file", "run"),
    [
        ("transducer/experiment.json", "transducer"),
        ("transducer/checkpoint.safetensors", "transducer"),
        ("transducer/audio_digests.safetensors", "transducer"),
        ("merged.jsonl", "transducer"),
        ("mmi_model.safetensors", "labels"),
        ("labels.jsonl.parts/experiment.json", "labels"),
    ],
)
def test_a_later_version_is_refused(file, run):
    path = Path(file)
    if path.suffix == ".safetensors":
        tensors, description = load_tensors(path)
        save_tensors(path, tensors, description | {"version": 99})
    else:
        path.write_text(re.sub(r'"version": \d', '"version": 99', path.read_text()))
    error = command(*COMMANDS_0_3[run], fails=True)
    assert "has format version 99, and this release of gtc-k2 reads version" in error
    assert file in error or "custom.gtc of utterance u0" in error
