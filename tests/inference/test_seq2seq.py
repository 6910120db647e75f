"""Sequence-to-sequence teachers, tiny and with random weights, against transformers alone."""

import json
import re
from itertools import product

import numpy as np
import pytest
import soundfile
import torch
from lhotse import CutSet, Recording
from tiny_models import WHISPER_MARKS, WORDS, write_model, write_seq2seq
from tones import TINY, command, sung

import gtc_k2 as gtc
from gtc_k2.inference.seq2seq import recognizer as seq2seq
from gtc_k2.inference.seq2seq.guards import is_steady, length_before_loop
from gtc_k2.inference.seq2seq.search import _Beam

pytestmark = pytest.mark.pretrained

IDS = {name: number for number, name in enumerate(WORDS + WHISPER_MARKS)}
END = IDS["<|endoftext|>"]


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    torch.manual_seed(0)
    return write_seq2seq(tmp_path_factory.mktemp("whisper"), begin_suppress_tokens=[END, IDS["."], IDS[","]])


@pytest.fixture(autouse=True)
def _trusting(monkeypatch):
    """Loosen the guards, since a random model only guesses."""
    monkeypatch.setattr(seq2seq, "_MIN_TOKEN_SCORE", -99)
    monkeypatch.setattr(seq2seq, "max_tokens", lambda seconds: 3)  # or it would loop
    monkeypatch.setattr(seq2seq, "_MIN_BEAM", 40)  # or no hypothesis might end


def load(folder, *settings):
    return gtc.load_teacher(folder, gtc.load_config([], ["device=cpu", *settings]))


def cut_of(folder, name, samples):
    soundfile.write(folder / f"{name}.wav", samples, 16000)
    return Recording.from_file(folder / f"{name}.wav").to_cut()


def labelled(teacher, cuts, *settings):
    labeller = gtc.PseudoLabeller([teacher], gtc.load_config([], settings))
    return [gtc.alternatives_of(cut.supervisions[0]) for cut in labeller(list(gtc.Corpus(cuts)))]


@torch.no_grad()
def enumerated(folder, cut, prompt):
    """The probability of each sequence of words, summed over all texts of up to two tokens, without any cache."""
    import transformers

    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder).eval()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    inputs = extractor(cut.load_audio()[0], sampling_rate=16000, return_tensors="pt")[model.main_input_name]
    encoded = model.get_encoder()(inputs)
    states = encoded.last_hidden_state
    probabilities = {}
    for length in range(3):
        texts = list(product(range(len(WORDS)), repeat=length))
        sequences = torch.tensor([[*(IDS[name] for name in prompt), *tokens] for tokens in texts])
        encoded.last_hidden_state = states.expand(len(texts), -1, -1)
        batch = model(encoder_outputs=encoded, decoder_input_ids=sequences).logits[:, len(prompt) - 1 :]
        for tokens, logits in zip(texts, batch, strict=True):
            score = logits[:, : END + 1].double().log_softmax(1)[range(length + 1), [*tokens, END]].sum()
            words = bare("".join(WORDS[token] for token in tokens).replace("Ġ", " "))
            probabilities[words] = probabilities.get(words, 0) + score.exp().item()
    return probabilities


def bare(text):
    return tuple(filter(None, (word.strip(".,").lower() for word in text.split())))


@pytest.mark.parametrize("kind", ["whisper", "moonshine", "speech_to_text"])
def test_a_wide_beam_gives_every_text_its_probability(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(seq2seq, "max_tokens", lambda seconds: 2 if seconds > 0.5 else 1)
    folder = write_seq2seq(tmp_path / "model", kind)
    cuts = [sung(tmp_path, name, text, 16000) for name, text in [("a", "do"), ("b", "do re"), ("c", "mi fa re do")]]
    prompt = ["<|startoftranscript|>"] + ["<|de|>", "<|transcribe|>", "<|notimestamps|>"] * (kind == "whisper")
    search = "search={beam: 999, nbest: 999, margin: 99, exact: true}"
    _, entries, _ = labelled(load(folder, "model.language=German"), cuts, search)
    found = {bare(entry["text"]): np.exp(entry["score"]) for entry in entries}
    assert found == pytest.approx(enumerated(folder, cuts[1], prompt), rel=2e-3)
    assert [entry["score"] for entry in entries] == sorted((entry["score"] for entry in entries), reverse=True)


def test_thinning_the_padding_is_exact_where_its_frames_are_equal(whisper, tmp_path):
    teacher = load(whisper, "model.language=en")
    teacher._family.hf_model.get_encoder().embed_positions.weight.data.zero_()
    cuts = [sung(tmp_path, "a", "do re mi", 16000)]
    thinned, exact = (labelled(teacher, cuts, f"search.exact={flag}")[0] for flag in ["false", "true"])
    assert [entry["text"] for entry in thinned[:5]] == [entry["text"] for entry in exact[:5]]
    assert [entry["score"] for entry in thinned[:5]] == pytest.approx([entry["score"] for entry in exact[:5]], abs=0.02)
    assert len(teacher._family.encode(cuts[0].load_audio()[0], exact=False).states) < 300


def test_an_unnamed_language_is_the_likeliest_one(whisper, tmp_path):
    from transformers import AutoFeatureExtractor, AutoModelForSpeechSeq2Seq

    cuts = [sung(tmp_path, "a", "do re mi", 16000)]
    inputs = AutoFeatureExtractor.from_pretrained(whisper)(
        cuts[0].load_audio(), sampling_rate=16000, return_tensors="pt"
    )
    detected = AutoModelForSpeechSeq2Seq.from_pretrained(whisper).detect_language(inputs.input_features).item()

    def score(language):
        return labelled(load(whisper, f"model.language={language}"), cuts, "search.exact=true")[0][0]["score"]

    assert [score(code) == score("null") for code in ["en", "de"]] == [
        detected == IDS["<|en|>"],
        detected == IDS["<|de|>"],
    ]
    for stated, code in [("German", "de"), ("en-GB", "en")]:
        cuts[0].supervisions[0].language = stated
        assert score("null") == score(code)
    with pytest.raises(ValueError, match=r"model.language is fra, but the languages of .* are de, en"):
        score("fra")


def test_long_audio_is_split_at_pauses_and_its_lists_are_joined(whisper, tmp_path):
    times = np.arange(40 * 16000) / 16000
    samples = 0.3 * np.sin(2 * np.pi * 700 * times) * (times % 1 < 0.3) + 0.01 * np.sin(2 * np.pi * 300 * times)
    samples[(times > 22.4) & (times < 22.7)] = 0
    first, second = seq2seq.split_at_pauses(samples, 16000, 30)
    assert 22.4 < len(first) / 16000 < 22.7
    assert np.array_equal(np.concatenate([first, second]), samples)
    whole = cut_of(tmp_path, "whole", samples)
    parts = [
        cut_of(tmp_path, f"part{n}", part)
        for n, part in enumerate(seq2seq.split_at_pauses(whole.load_audio()[0], 16000, 30))
    ]
    joined, *lists = labelled(load(whisper, "model.language=en"), [whole, *parts], "search={nbest: 40, margin: 99}")
    totals = sorted((one["score"] + other["score"] for one, other in product(*lists)), reverse=True)
    assert [entry["score"] for entry in joined[:5]] == pytest.approx(totals[:5], abs=0.01)
    assert joined[0]["text"].split() == [word for entries in lists for word in entries[0]["text"].split()]


def test_silence_and_steady_noise_get_no_words_but_faint_sounds_in_noise_do(whisper, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.05, 30 * 16000)
    hum = 0.2 * np.sin(2 * np.pi * 120 * np.arange(32000) / 16000)
    cuts = [cut_of(tmp_path, *pair) for pair in [("zeros", np.zeros(800)), ("noise", noise), ("hum", hum)]]
    assert [[entry["text"] for entry in entries] for entries in labelled(load(whisper), cuts)] == [[""]] * 3
    tones = sung(tmp_path, "a", "do re mi fa", 16000).load_audio()[0]
    assert not is_steady(noise[: len(tones)] + 0.1 * tones, 16000)


def test_a_loop_is_long_and_has_four_rounds():
    assert length_before_loop([9, *[1] * 16]) == 2
    assert length_before_loop([*range(7)] * 4) == 7
    assert length_before_loop([9, *[1] * 15]) is None
    assert length_before_loop([9] * 7 + [*range(7)] * 3) is None


def test_a_text_that_ends_before_the_loop_is_kept():
    beam = _Beam(size=99, margin=8, end=0, max_tokens=99)
    while beam.extend([[-0.01, -5]] * 99, [[1, 0]] * 99):
        pass
    assert [hypothesis.tokens for hypothesis in beam.finished] == [[], [1]]


@pytest.mark.parametrize("fault", ["loop", "no speech"])
def test_rejected_text_is_no_source(whisper, teacher, tmp_path, caplog, monkeypatch, fault):
    monkeypatch.undo()
    broken = load(whisper)
    bias = torch.zeros(len(IDS))
    bias[IDS["Ġre" if fault == "loop" else "<|nospeech|>"]] = 50
    broken._family.hf_model.proj_out.register_forward_hook(lambda _, inputs, logits: logits / 100 + bias)
    cuts = [sung(tmp_path, "a", "do re mi fa do re")]
    alone = gtc.PseudoLabeller([broken], gtc.Config())
    assert alone(cuts) == []
    assert alone.skipped.summary() == "1 with only loops or invented text"
    (cut,) = gtc.PseudoLabeller([broken, load(teacher)], gtc.Config())(cuts)
    assert {entry["model"] for entry in gtc.alternatives_of(cut.supervisions[0])} == {str(teacher)}
    assert gtc.transcribe(broken, cuts, gtc.SearchConfig()) == {"a": ""}
    assert "utterance a: a loop or invented text is left out" in caplog.text


def test_models_of_different_kinds_are_sources_for_any_student(whisper, teacher, corpus, tmp_path):
    cuts = CutSet.from_file(corpus / "test.jsonl.gz").subset(first=4).to_eager()
    cuts.to_file(tmp_path / "cuts.jsonl")
    models = [whisper, write_model(tmp_path / "ctc"), teacher]
    arguments = ["--cuts", tmp_path / "cuts.jsonl", "model.language=en", "search={nbest: 40, margin: 99}", "--output"]
    command(
        "pseudo-label", *(word for model in models for word in ("--model", model)), *arguments, tmp_path / "p.jsonl"
    )
    command("decode", "--model", whisper, *arguments, tmp_path / "text")
    for cut in CutSet.from_file(tmp_path / "p.jsonl"):
        entries = gtc.alternatives_of(cut.supervisions[0])
        assert [*dict.fromkeys(entry["model"] for entry in entries)] == [*map(str, models)]
        assert cut.supervisions[0].text == cut.supervisions[0].gtc["consensus"]
        assert not any("tokens" in entry for entry in entries)
        assert entries[0]["text"] == gtc.read_texts(tmp_path / "text")[cut.supervisions[0].id]
    settings = [*TINY, "tokens.kind=char", "training.steps=2", "model.halvings=1"]
    command("train", "--cuts", tmp_path / "p.jsonl", "--exp-dir", tmp_path / "student", *settings)
    assert not json.loads((tmp_path / "student" / "training.json").read_text())["skipped"]


def test_what_needs_ctc_refuses(whisper, corpus, tmp_path):
    cuts = ["--cuts", corpus / "test.jsonl.gz"]
    for arguments in [
        ["align", "--model", whisper, "--ctm", tmp_path / "ctm"],
        ["train", "--exp-dir", tmp_path / "exp", f"model.pretrained={whisper}"],
        ["train", "--exp-dir", tmp_path / "exp", "--tokens-from", whisper],
    ]:
        assert re.search("sequence-to-sequence model, and this needs a CTC", command(*arguments, *cuts, fails=True))
    calibrating = ["--model", whisper, "--output", tmp_path / "p.jsonl", "--calibrate", corpus / "test.jsonl.gz"]
    assert "calibration counts tokens" in command("pseudo-label", *cuts, *calibrating, fails=True)
