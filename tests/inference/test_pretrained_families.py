"""What differs between the families of Hugging Face CTC models: blank, input, layers and languages."""

import copy
import json
import logging
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
import torch
from lhotse import Recording
from oracles import assert_close
from tiny_models import FAIRSEQ_VOCABULARY, numbered, reference_log_probs, write_model
from tones import sung

import gtc_k2 as gtc
from gtc_k2.data.features.config import AugmentConfig
from gtc_k2.data.features.filterbanks import padded
from gtc_k2.models import pretrained
from gtc_k2.models.hub import pretrained_digest
from gtc_k2.tokenizers.choice import tokenizer_from_json

pytestmark = pytest.mark.pretrained

FRAME_SECONDS = {"granite_speech5_ctc": 0.04, "lasr_ctc": 0.04, "parakeet_ctc": 0.08, "wav2vec2-bert": 0.02}
FRAME_SECONDS |= dict.fromkeys(["data2vec-audio", "hubert", "omniasr_ctc", "sew", "sew-d", "unispeech"], 0.04)
FRAME_SECONDS |= dict.fromkeys(["unispeech-sat", "wav2vec2", "wav2vec2-conformer", "wavlm"], 0.04)


def configured(*settings):
    return gtc.load_config([], ["device=cpu", *settings])


def cut_of(path, samples, rate):
    soundfile.write(path, samples, rate, "FLOAT")
    return Recording.from_file(path).to_cut()


def log_probs_of(recognizer, cut):
    return recognizer.log_probs([recognizer.front_end(cut)])[0][0]


@pytest.fixture(scope="module", params=sorted(FRAME_SECONDS))
def family(request, tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("family") / request.param, request.param)


def test_every_family_scores_as_transformers_does(family, tmp_path):
    recognizer = gtc.load_recognizer(family)
    cut = sung(tmp_path, "a", "do re")
    assert recognizer.frame_seconds == pytest.approx(FRAME_SECONDS[family.name])
    assert_close(log_probs_of(recognizer, cut)[:, [12, *range(1, 12), 0]], reference_log_probs(family, cut), 1e-4)
    padded_scores, lengths = recognizer.log_probs([*map(recognizer.front_end, [cut, sung(tmp_path, "b", "mi fa do")])])
    assert_close(padded_scores[0, : lengths[0]], log_probs_of(recognizer, cut), 1e-4)


LAYER_NORM = {"feat_extract_norm": "layer"}


@pytest.mark.filterwarnings("ignore:.*mismatched key_padding_mask", "ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, {}) for kind in sorted(pretrained._MASKED)),
        *((kind, LAYER_NORM) for kind in sorted(pretrained._MASKED_WITH_LAYER_NORM)),
        ("wav2vec2", LAYER_NORM | {"do_stable_layer_norm": True}),
        ("wav2vec2", {}),
        ("wav2vec2", LAYER_NORM | {"add_adapter": True, "num_adapter_layers": 1}),
        ("hubert", LAYER_NORM | {"conv_pos_batch_norm": True}),
        ("wav2vec2-conformer", LAYER_NORM),
    ],
)
def test_a_gpu_takes_batches_just_where_they_change_no_score(tmp_path, monkeypatch, kind, options):
    recognizer = gtc.load_recognizer(write_model(tmp_path / "hf", kind, **options), configured())
    model = recognizer.model
    for weight in model.parameters():  # biases of 0 would hide what padding does
        weight.data += 0.1 * torch.randn_like(weight)
    hop = model.subsampling
    frames = [140 * hop, 9 * hop + 1, 20 * hop - 1, 33 * hop + hop // 2]  # Granite attends in blocks of 128
    features = [torch.randn(count, recognizer.front_end.size) for count in frames]
    alone = [pretrained.utterance_logits(recognizer.network, model._layout, item).detach() for item in features]
    batched = pretrained.batch_logits(recognizer.network, model._layout, features)
    is_exact = all(torch.allclose(ours, theirs, atol=1e-4) for ours, theirs in zip(batched, alone, strict=True))
    assert pretrained.masks_padding(recognizer.network.config) == is_exact

    passes = Mock(wraps=pretrained.batch_logits)
    monkeypatch.setattr(pretrained, "batch_logits", passes)
    monkeypatch.setattr(pretrained, "_GPU_BATCH_FRAMES", 300)
    monkeypatch.setattr(model, "_batch_frames", lambda _: type(model)._batch_frames(model, on_cpu=False))
    for logits, length, expected in zip(*model(*padded(features)), alone, strict=True):
        assert_close(logits[:length], expected[:, model.columns], 1e-4)
    assert passes.call_count == 2 * is_exact
    model.train()(*padded(features))[0].sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None)
    has_batch_norm = any("running_mean" in name for name in model.state_dict())
    assert passes.call_count == is_exact * (2 if has_batch_norm else 4)


@pytest.mark.parametrize("layers", ["null", "1"])
def test_every_family_takes_the_shortest_audio(family, tmp_path, layers):
    recognizer = gtc.load_recognizer(family, configured(f"model.train_layers={layers}", "features.cache_dir=null"))
    rate = recognizer.front_end.sample_rate
    noise = np.random.default_rng(0).normal(0, 0.1, rate)
    cuts = [cut_of(tmp_path / f"{count}.wav", noise[:count], rate) for count in (1, rate // 50, rate * 12 // 100)]
    features = [*map(recognizer.front_end, cuts)]
    features.append(features[-1][:1])  # as time stretch may leave it
    for training in (False, True):
        logits, lengths = recognizer.model.train(training)(*padded(features))
        assert logits.isfinite().all()
        assert lengths.min() >= 1
        assert lengths.max() * recognizer.frame_seconds <= 0.25
    logits.sum().backward()


def test_frozen_layers_keep_their_statistics_and_have_no_dropout(family, tmp_path):
    recognizer = gtc.load_recognizer(family, configured("model.train_layers=1", "features.cache_dir=null"))
    network = recognizer.network
    trained = [name for name, weight in network.named_parameters() if weight.requires_grad]
    assert any(".1." in name for name in trained)
    assert not any("layers.0." in name or "layer.0." in name for name in trained)
    before = copy.deepcopy(network.state_dict())
    features = recognizer.front_end(sung(tmp_path, "a", "do re mi"))
    recognizer.model.train()(*padded([features]))
    changed = {name for name, value in network.state_dict().items() if not value.equal(before[name])}
    assert changed == {name for name in before if ".layers.1." in name and ("running_" in name or "tracked" in name)}
    assert {module.training for name, module in network.named_modules() if name.endswith("s.0")} <= {False}
    for model in (recognizer.model, copy.deepcopy(recognizer.model).eval().train()):
        attention = [module for name, module in model.named_modules() if name.endswith(("attention", "self_attn"))]
        assert [module.training for module in attention] in ([True], [False, True])


def test_the_waveform_encoder_of_omniasr_is_frozen_by_default(tmp_path):
    network = gtc.load_recognizer(write_model(tmp_path / "hf", "omniasr_ctc")).network
    assert all(weight.requires_grad != ("conv_layers" in name) for name, weight in network.named_parameters())


@pytest.mark.parametrize(
    ("options", "settings", "blank"),
    [
        ({"kind": "omniasr_ctc", "blank_token_id": 0}, [], 0),
        ({"emits": 0}, [], 0),
        ({"emits": 1}, [], 1),
        ({"emits": 1, "pad_token_id": 0}, [], 1),
        ({"emits": 13, "vocab_size": 14}, [], 13),
        ({}, [], 1),
        ({"emits": 3}, [], 1),
        ({"emits": 4}, [], 1),
        ({}, ["model.blank=0"], 0),
        ({"emits": 0}, ["model.blank=<pad>"], 1),
    ],
)
def test_the_blank_is_the_models_own_and_survives_saving(tmp_path, options, settings, blank):
    folder = write_model(tmp_path / "hf", vocabulary=FAIRSEQ_VOCABULARY, **options)
    recognizer = gtc.load_recognizer(folder, configured(*settings))
    cut = sung(tmp_path, "a", "do")
    assert_close(log_probs_of(recognizer, cut)[:, 0], reference_log_probs(folder, cut)[:, blank], 1e-5)
    assert recognizer.tokenizer.columns[0] == blank
    assert recognizer.tokenizer.decode([*recognizer.tokenizer.encode("do re"), 1, 0]) == "do re"
    recognizer.save(tmp_path / "saved")
    others = [
        gtc.load_tokenizer(folder, configured(*settings)),
        gtc.load_tokenizer(tmp_path / "saved"),
        gtc.load_recognizer(tmp_path / "saved").tokenizer,
        tokenizer_from_json(recognizer.tokenizer.to_json()),
    ]
    assert {other.fingerprint for other in others} == {recognizer.tokenizer.fingerprint}


def test_a_new_output_layer_or_none_leaves_the_declared_blank(tmp_path):
    from safetensors.torch import load_file, save_file

    file = write_model(tmp_path / "hf", vocabulary=FAIRSEQ_VOCABULARY, emits=0) / "model.safetensors"
    save_file({name: value.clone() for name, value in load_file(file).items() if name != "lm_head.weight"}, file)
    assert gtc.load_recognizer(file.parent).tokenizer.columns[0] == 1
    file.unlink()
    assert gtc.load_tokenizer(file.parent).columns[0] == 1


def test_the_choices_and_a_doubtful_blank_are_logged(tmp_path, caplog):
    folder = write_model(tmp_path / "hf", vocabulary=numbered("|a_"), emits=4)
    with caplog.at_level(logging.INFO, "gtc_k2"):
        gtc.load_recognizer(folder)
    assert caplog.messages[0] == f"{folder}: blank '<pad>' (id 0), word delimiter '|' (id 2), 8000 Hz, frames of 40 ms"
    assert "set model.blank=4" in caplog.messages[1]
    for blank in ("5", "-1", "<nothing>"):
        with pytest.raises(ValueError, match="neither a token of the model nor an id below 5"):
            gtc.load_recognizer(folder, configured(f"model.blank={blank}"))
    with pytest.raises(ValueError, match="has one vocabulary"):
        gtc.load_recognizer(folder, configured("model.language=fra"))


@pytest.fixture
def mms(tmp_path):
    """English by default, and French with another vocabulary, another padding id and an adapter."""
    import transformers
    from safetensors.torch import save_file

    tables = {"eng": numbered(["<s>", "</s>", *"|do", "th"]), "fra": {}, "deu": numbered("|ä")}
    tables["fra"] = {name: number for number, name in enumerate(["th", *"é|rdo", "<unk>", "<s>", "</s>", "<pad>"])}
    (tmp_path / "vocab.json").write_text(json.dumps(tables), encoding="utf-8")
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(tmp_path / "vocab.json"), target_lang="eng")
    shape = {"adapter_attn_dim": 4, "do_stable_layer_norm": True}
    folder = write_model(tmp_path / "mms", vocabulary=tables["eng"], tokenizer=tokenizer, **shape)
    french = transformers.AutoModelForCTC.from_pretrained(
        write_model(tmp_path / "french", vocabulary=tables["fra"], **shape)
    )
    adapter = {name: weight for name, weight in french.state_dict().items() if "adapter" in name or "lm_head" in name}
    save_file(adapter, folder / "adapter.fra.safetensors")
    return folder


@pytest.mark.parametrize("layers", ["null", "1"])
def test_mms_takes_a_language_and_keeps_it(mms, tmp_path, layers):
    config = configured("model.language=fra", f"model.train_layers={layers}", "features.cache_dir=null")
    recognizer = gtc.load_recognizer(mms, config)
    cut = sung(tmp_path, "a", "do")
    expected = reference_log_probs(mms, cut, target_lang="fra", ignore_mismatched_sizes=True)[:, [9, *range(1, 9), 0]]
    assert_close(log_probs_of(recognizer, cut), expected, 1e-3)
    assert recognizer.tokenizer.encode("ré thé") == [3, 1, 2, 9, 1]
    recognizer.network.lm_head.bias.data[1] += 1  # as training would
    trained = log_probs_of(recognizer, cut)
    recognizer.save(tmp_path / "saved")
    for again in (gtc.load_recognizer(tmp_path / "saved"), gtc.load_recognizer(tmp_path / "saved", config)):
        assert_close(log_probs_of(again, cut), trained, 1e-3)
        assert again.tokenizer.symbols == recognizer.tokenizer.symbols
    for tokenizer in (gtc.load_tokenizer(mms, config), tokenizer_from_json(recognizer.tokenizer.to_json())):
        assert tokenizer.fingerprint == recognizer.tokenizer.fingerprint
    assert gtc.load_tokenizer(mms).encode("do th") == [5, 6, 4, 7]


@pytest.mark.parametrize(("language", "message"), [("fr", "such as fra, deu, eng"), ("deu", "has no adapter.deu")])
def test_a_language_that_mms_lacks_is_named(mms, language, message):
    with pytest.raises(ValueError, match=message):
        gtc.load_recognizer(mms, configured(f"model.language={language}"))


def test_the_digest_follows_the_content_and_not_the_place(mms, tmp_path):
    digest = pretrained_digest(str(mms))
    moved = shutil.copytree(mms, tmp_path / "moved")
    assert pretrained_digest(f"hf:{moved}") == digest
    digests = [digest, pretrained_digest(str(moved), "fra")]
    for name, old, new in [
        ("model.safetensors", bytes(16), bytes(15) + b"\1"),
        ("config.json", b'"gelu"', b'"relu"'),
        ("preprocessor_config.json", b"8000", b"4000"),
    ]:
        (moved / name).write_bytes((moved / name).read_bytes().replace(old, new, 1))
        digests.append(pretrained_digest(str(moved)))
    assert len(set(digests)) == 5


def test_the_digest_covers_every_shard(tmp_path):
    network = gtc.load_recognizer(write_model(tmp_path / "hf")).network
    digests = set()
    for name in ("first", "second"):
        network.save_pretrained(tmp_path / name, max_shard_size="20KB")
        digests.add(pretrained_digest(str(tmp_path / name)))
        network.lm_head.bias.data += 1
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("kind", "layers"), [("wav2vec2", "null"), ("wav2vec2", "1"), ("parakeet_ctc", "1"), ("wav2vec2-bert", "null")]
)
def test_digital_silence_is_blank_and_changes_neither_the_speech_nor_its_times(tmp_path, kind, layers):
    config = configured(f"model.train_layers={layers}", f"features.cache_dir={tmp_path / 'cache'}")
    recognizer = gtc.load_recognizer(write_model(tmp_path / "hf", kind), config)
    rate = recognizer.front_end.sample_rate
    speech = sung(tmp_path, "a", "do re mi fa", rate).load_audio()[0]
    alone = log_probs_of(recognizer, cut_of(tmp_path / "alone.wav", speech, rate))
    for start, seconds in [(0, 0.243), (0.64, 1.0), (len(speech) / rate, 5.0)]:
        samples = np.insert(speech, round(start * rate), np.zeros(round(seconds * rate)))
        cut = cut_of(tmp_path / f"{seconds}.wav", samples, rate)
        log_probs = log_probs_of(recognizer, cut)
        is_silent = log_probs[:, 0] > -1e-6
        assert_close(log_probs[~is_silent], alone, 1e-3)
        times = is_silent.nonzero()[[0, -1], 0] + torch.tensor([0, 1])
        expected = pytest.approx([start, start + seconds], abs=1.5 * recognizer.frame_seconds)
        assert (times * recognizer.frame_seconds).tolist() == expected
    nothing = recognizer.front_end(cut_of(tmp_path / "nothing.wav", np.zeros(rate), rate))
    stretched = recognizer.augmenter(AugmentConfig(time_masks=0))(recognizer.front_end(cut), 1)
    logits, lengths = recognizer.model.train()(*padded([nothing, stretched]))
    logits.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in recognizer.model.parameters() if weight.grad is not None)
    blank_shares = [(row[:length, 1] < -20).float().mean() for row, length in zip(logits, lengths, strict=True)]
    assert blank_shares == pytest.approx([1, 5 / 6.3], abs=0.03)


def test_a_short_silence_between_sounds_stays(tmp_path):
    folder = write_model(tmp_path / "hf")
    samples = sung(tmp_path, "a", "do re").load_audio()[0]
    samples[2400:3200] = 0
    cut = cut_of(tmp_path / "closure.wav", samples, 8000)
    log_probs = log_probs_of(gtc.load_recognizer(folder), cut)
    assert_close(log_probs[:, [12, *range(1, 12), 0]], reference_log_probs(folder, cut), 1e-4)
