"""The model, features and schedule that are derived from the corpus and the device."""

import json
import logging

import pytest
import torch
from lhotse import AudioSource, Recording, SupervisionSegment
from tones import command

import gtc_k2 as gtc
from gtc_k2.experiment import derived, model_size
from gtc_k2.experiment.folder import claim_folder
from gtc_k2.models.choice import make_model


def corpus_of(hours, is_open, transcripts=200):
    """Cuts whose audio is never read. In an open vocabulary, every transcript has a new word."""
    seconds = 3600 * hours / transcripts

    def cut(name):
        recording = Recording(name, [AudioSource("file", [0], "none.wav")], 16000, round(16000 * seconds), seconds)
        utterance = recording.to_cut()
        utterance.supervisions = [SupervisionSegment(name, name, 0, seconds, text=f"go {name if is_open else 'on'}")]
        return utterance

    return gtc.Corpus(cut(f"w{number}") for number in range(transcripts))


def sized(monkeypatch, folder, corpora, device, *overrides):
    monkeypatch.setattr(model_size, "choose_device", lambda _: torch.device(device))
    return model_size.with_model_size(gtc.load_config([], overrides), corpora, folder)


@pytest.mark.parametrize(
    ("hours", "is_open", "device", "kind", "millions"),
    [
        (3, False, "cpu", "conv", (0.1, 0.3)),
        (0.1, True, "cpu", "conv", (0.1, 0.3)),
        (3, True, "cpu", "depthwise", (0.5, 3)),
        (3, True, "cuda", "depthwise", (0.5, 3)),
        (100, True, "cpu", "depthwise", (0.5, 3)),
        (100, True, "cuda", "conformer", (15, 30)),
    ],
)
def test_the_model_follows_the_corpus_and_the_device(monkeypatch, tmp_path, hours, is_open, device, kind, millions):
    config = sized(monkeypatch, tmp_path, [corpus_of(hours, is_open)], device)
    assert config.model.kind == kind
    model = make_model(config.model, config.features.filters, 30)
    assert millions[0] < sum(weight.numel() for weight in model.parameters()) / 1e6 < millions[1]
    assert (config.tokens.kind == "sentencepiece") == (kind == "conformer")


def test_a_conformer_on_a_hundred_hours_gets_dozens_of_epochs_on_any_batch(monkeypatch, tmp_path):
    tokenizer = gtc.make_tokenizer(gtc.TokenConfig("char"), ["go on"])
    for overrides in [], ["training.batch_seconds=50", "training.accumulate=3"]:
        config = sized(monkeypatch, tmp_path, [corpus_of(100, True)], "cuda", *overrides)
        training = derived.with_schedule(config, tokenizer, 360_000, tmp_path).training
        assert 50 < training.steps * training.batch_seconds * training.accumulate / 360_000 < 100


def test_untranscribed_audio_counts_and_settings_that_are_given_stay(monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    corpora = [corpus_of(0.2, True), corpus_of(3, False)]
    config = sized(monkeypatch, tmp_path, corpora, "cpu", "model.width=64", "training.weight_decay=0")
    assert (config.model.kind, config.model.width, config.training.weight_decay) == ("depthwise", 64, 0)
    assert "features.filters=40" in caplog.text
    assert "model.width" not in caplog.text


def test_a_run_keeps_its_model_on_another_device(monkeypatch, tmp_path):
    corpora = [corpus_of(100, True)]
    config = sized(monkeypatch, tmp_path, corpora, "cuda")
    claim_folder(tmp_path, config, {})
    assert sized(monkeypatch, tmp_path, corpora, "cpu") == config


@pytest.mark.parametrize("halvings", [1, 4])
def test_the_depthwise_model_gives_as_many_frames_as_it_says(halvings):
    model = make_model(gtc.load_config([], ["model.kind=depthwise", f"model.halvings={halvings}"]).model, 23, 4)
    logits, lengths = model.eval()(torch.randn(2, 67, 23), torch.tensor([67, 1]))
    assert lengths.tolist() == [logits.shape[1], 1] == [-(-67 // 2**halvings), 1]


def test_the_depthwise_model_learns_and_a_student_takes_its_shape(corpus, tmp_path):
    small = ["model={kind: depthwise, width: 24, layers: 1}", "features.filters=16", "augment.warp=0.02"]
    schedule = ["training={steps: 120, batch_seconds: 8, learning_rate: 0.02}", "workers=0", "threads=1"]
    cuts = corpus / "transcribed.jsonl.gz"
    command("train", "--cuts", cuts, "--dev", corpus / "test.jsonl.gz", "--exp-dir", tmp_path / "a", *small, *schedule)
    assert json.loads((tmp_path / "a" / "training.json").read_text())["chosen"]["wer"] < 15
    teacher = gtc.load_recognizer(tmp_path / "a")
    config = gtc.load_config([], ["training.steps=1", "workers=0"])
    student = gtc.train(config, gtc.stream_utterances(cuts), tmp_path / "b", start_from=teacher)
    assert (student.config.kind, student.config.width, student.front_end.size) == ("depthwise", 24, 16)
