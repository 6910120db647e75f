"""Hugging Face models in bfloat16, and changes to their configuration."""

import pytest
import torch
from tiny_models import write_model, write_seq2seq
from tones import sung

import gtc_k2 as gtc
from gtc_k2.models import precision

pytestmark = pytest.mark.pretrained


def load(folder, *settings):
    return gtc.load_teacher(folder, gtc.load_config([], ["device=cpu", *settings]))


@pytest.mark.parametrize(("kind", "layers"), [("wav2vec2", "null"), ("wav2vec2", "1"), ("wav2vec2-bert", "null")])
def test_bfloat16_scores_are_near_those_of_float32(tmp_path, kind, layers):
    folder, cut = write_model(tmp_path / "hf", kind), sung(tmp_path, "a", "do re")
    scores = {}
    for name in ["float32", "bfloat16"]:
        settings = f"inference_precision={name}", f"model.train_layers={layers}", f"features.cache_dir={tmp_path}/cache"
        recognizer = load(folder, *settings)
        logits, _ = recognizer.model(features := recognizer.front_end(cut)[None], torch.tensor([features.shape[1]]))
        assert not torch.equal(logits, logits.bfloat16().float())  # the output layer keeps its precision
        scores[name] = logits.log_softmax(2)
    assert 0 < (scores["bfloat16"] - scores["float32"]).abs().max() < 0.05 * scores["float32"].abs().max()
    assert len(list(tmp_path.glob("cache/*/*"))) == (2 if layers == "1" else 0)


def test_whisper_in_bfloat16_scores_alike(tmp_path, monkeypatch):
    monkeypatch.setattr("gtc_k2.inference.seq2seq.recognizer._MIN_TOKEN_SCORE", -99)  # a random model only guesses
    folder, cut = write_seq2seq(tmp_path / "hf", begin_suppress_tokens=[6, 7, 8]), sung(tmp_path, "a", "do re")
    best = []
    for name in ["float32", "bfloat16"]:
        lists = load(folder, f"inference_precision={name}").transcripts(gtc.SearchConfig(), [cut], gtc.Skipped())
        best.append(next(lists)[1].scores[0])
    assert best[0] != best[1] == pytest.approx(best[0], abs=0.3)


@pytest.mark.parametrize(("width", "is_native", "expected"), [(4000, True, 16), (4000, False, 32), (100, True, 32)])
def test_only_large_models_on_fitting_processors_get_bfloat16(monkeypatch, width, is_native, expected):
    monkeypatch.setattr(precision, "_has_bfloat16_products", lambda: is_native)
    assert torch.finfo(precision.inference_dtype(torch.nn.Linear(width, width), "auto")).bits == expected


def test_arguments_change_the_trained_model_and_not_its_teachers(tmp_path):
    student, teacher = (write_model(tmp_path / name, attention_dropout=0.25) for name in ("student", "teacher"))
    settings = f"model.pretrained={student}", "model.arguments.attention_dropout=0.0"
    assert [load(folder, *settings).network.config.attention_dropout for folder in (student, teacher)] == [0, 0.25]
    with pytest.raises(ValueError, match=r"model\.arguments has dropuot"):
        load(student, settings[0], "model.arguments.dropuot=0")


def test_no_kernels_are_fetched_from_the_hub(tmp_path):
    assert not load(write_model(tmp_path / "hf")).network.use_kernels


def test_frozen_layers_beyond_float16_are_cached(tmp_path):
    settings = "inference_precision=bfloat16", "model.train_layers=1", f"features.cache_dir={tmp_path}/cache"
    recognizer = load(write_model(tmp_path / "hf", do_stable_layer_norm=True), *settings)
    recognizer.network.wav2vec2.feature_projection.projection.bias.data += 1e5
    assert 65504 < recognizer.front_end(sung(tmp_path, "a", "do re")).abs().max() < torch.inf
