"""What earlier releases stored still opens and resumes. The files in version_1/ never change.

Each release's folder there holds what it left when the commands of stored_corpus.py were interrupted, and in
``unbroken`` the model that its first command ends with.
"""

import gzip
import json
import shutil
from pathlib import Path

import pytest
import torch
from lhotse import SupervisionSegment
from stored_corpus import COMMANDS, TEXTS, write_corpus
from tones import command, stored_weights, sung

import gtc_k2 as gtc
from gtc_k2.config import SearchConfig
from gtc_k2.experiment.checkpoints import load_description

STORED = Path(__file__).with_name("version_1")


def test_a_model_still_transcribes_and_its_labels_still_fit(tmp_path):
    recognizer, cut = gtc.load_recognizer(STORED / "model.safetensors"), sung(tmp_path, "a", "mi do fa re")
    assert gtc.transcribe(recognizer, [cut], SearchConfig()) == {"a": "mi do fa re"}
    supervision = SupervisionSegment.from_dict(json.loads((STORED / "supervision.json").read_text()))
    label = gtc.Labeller(recognizer.tokenizer, gtc.LabelConfig())(supervision)
    log_probs, lengths = recognizer.log_probs([recognizer.front_end(cut)])
    (path,) = gtc.align(log_probs, [label], lengths)
    assert recognizer.tokenizer.decode([span.label for span in path.tokens]) == "mi do fa re"


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request, tmp_path, monkeypatch):
    shutil.copytree(STORED / request.param, tmp_path, dirs_exist_ok=True)
    write_corpus(tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param


def assert_resumes(folder, *arguments):
    begun = load_description(Path(folder, "checkpoint.safetensors"))["progress"]["losses"]
    command(*arguments)
    losses = json.loads(Path(folder, "training.json").read_text())["losses"]
    assert (len(begun), losses[:3], len(losses)) == (3, begun, 6)


def test_a_checkpoint_resumes_and_its_folder_then_knows_its_audio(release):
    assert_resumes("train", *COMMANDS["train"])
    if torch.__version__.startswith("1.13"):  # which made the files; another torch may draw other dropout masks
        torch.testing.assert_close(stored_weights("train"), stored_weights("unbroken"), atol=2e-3, rtol=0)
    shutil.copy("u0.wav", "u1.wav")
    assert "such as u1, now have other audio" in command(*COMMANDS["train"], fails=True)


def test_a_checkpoint_resumes_with_tokens_that_today_would_differ(release):
    assert_resumes("prompts", *COMMANDS["prompts"])
    assert gtc.load_tokenizer("prompts").symbols[1:] == ["a", "b", "vie\u0302\u0323t", "\u4f60\u597d", "\u518d\u89c1"]
    assert json.loads(Path("prompts/training.json").read_text())["skipped"] == {}
    command(*COMMANDS["prompts"])


def test_self_training_resumes_and_keeps_its_finished_stages(release):
    finished_files = [
        Path("self", name) for name in ["seed/model.safetensors", "one_best/test.txt", "pseudo_labels.jsonl.gz"]
    ]
    before = [path.read_bytes() for path in finished_files]
    assert_resumes("self/gtc", *COMMANDS["self-train"])
    assert [path.read_bytes() for path in finished_files] == before
    assert json.loads(Path("self/results.json").read_text()).keys() >= {"seed", "one_best", "gtc"}


def test_stored_pseudo_labels_are_scored_and_not_their_true_text(release):
    lines = gzip.decompress(Path("self/pseudo_labels.jsonl.gz").read_bytes()).splitlines()
    supervisions = [json.loads(line)["supervisions"][0] for line in lines]
    assert [supervision["text"] for supervision in supervisions] == TEXTS
    best = [supervision["custom"]["gtc"]["alternatives"][0]["text"] for supervision in supervisions]
    assert best == TEXTS  # the teacher was right, so a true text that it contradicts tells the two apart
    Path("other.jsonl").write_bytes(
        b"\n".join(lines).replace(b'"text": "do re", "custom"', b'"text": "do mi", "custom"')
    )
    (report,) = json.loads(command("score", "--reference", "other.jsonl", "--hypothesis", "other.jsonl", "--json"))[
        "systems"
    ]
    assert (report["wer"]["substitutions"], report["wer"]["length"]) == (1, 14)


def test_waiting_chunks_are_joined_by_more_of_their_method(release):
    chunk = gzip.decompress(Path("labels.jsonl.parts/000000.jsonl.gz").read_bytes())
    begun = [json.loads(line)["supervisions"][0]["custom"]["gtc"]["alternatives"] for line in chunk.splitlines()]
    command(*COMMANDS["pseudo-label"])
    supervisions = [json.loads(line)["supervisions"][0] for line in Path("labels.jsonl").read_text().splitlines()]
    stored = [supervision["custom"]["gtc"] for supervision in supervisions]
    assert [labels["alternatives"] for labels in stored[:3]] == begun
    assert ["source" in labels["alternatives"][-1] for labels in stored] == [release == "0.1.0"] * 6
    assert [labels["original_text"] for labels in stored] == TEXTS
