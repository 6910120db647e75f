"""Long audio in windows: the words and their times, every kind of source, and what is checked first."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from lhotse import AudioSource, CutSet, Recording
from lhotse.shar import SharWriter
from tones import PITCHES, command, sung

import gtc_k2 as gtc
from gtc_k2.data.features import seekable
from gtc_k2.inference.pauses import split_scores
from gtc_k2.inference.windows import stitched

WORDS = [list(PITCHES)[step % 4] for step in np.random.default_rng(0).integers(1, 4, 220).cumsum()]
TEXT = " ".join(WORDS)  # 66 seconds, with word i from 0.1 + 0.3 i to 0.3 + 0.3 i


@pytest.fixture(scope="module")
def model(teacher):
    return gtc.load_recognizer(teacher)


@pytest.fixture(scope="module")
def take(tmp_path_factory):
    return sung(tmp_path_factory.mktemp("long"), "take", TEXT)


def decoded(model, cut):
    (text,) = gtc.transcribe(model, [cut], gtc.SearchConfig()).values()
    return text


def test_a_short_utterance_stays_whole(model, take):
    cut = take.truncate(duration=40)
    assert model.log_probs_of(cut).equal(model.log_probs([model.front_end(cut)])[0][0])


@pytest.mark.parametrize("rate", [8000, 22050])
def test_windows_put_each_word_where_one_pass_does(model, tmp_path, monkeypatch, rate):
    cut = sung(tmp_path, "take", TEXT, rate).truncate(offset=0.33)
    whole = model.log_probs([model.front_end(cut)])[0][0]
    seen = []
    hook = model.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[:2]))
    windowed = model.log_probs_of(cut, batch_seconds=40)
    hook.remove()
    assert [batch for batch, _ in seen] == [2, 2]
    assert max(frames for _, frames in seen) <= 2000
    assert windowed.shape == whole.shape
    assert (windowed.argmax(1) == whole.argmax(1)).float().mean() > 0.98
    assert (windowed[1:].argmax(1) == whole[:-1].argmax(1)).float().mean() < 0.9  # so one frame of drift would show


def test_a_seam_neither_doubles_nor_loses_a_token():
    """Two windows place a token on different sides of their overlap's middle."""
    for in_earlier, in_later in [(79, 81), (81, 79)]:
        earlier, later = torch.zeros(2, 100, 2)
        earlier[:, 0] = later[:, 0] = 5
        earlier[in_earlier, 1] = later[in_later - 60, 1] = 10
        joined = torch.cat(list(stitched([(0, earlier), (60, later)], 0.1)))
        assert (len(joined), joined.argmax(1).sum()) == (160, 1)


def test_a_long_pause_holds_no_words(model, tmp_path):
    samples = sung(tmp_path, "part", "do re mi fa do re").load_audio()[0]
    pause = np.random.default_rng(0).normal(0, 0.02, 50 * 8000)
    soundfile.write(tmp_path / "paused.wav", np.concatenate([samples, pause, samples]), 8000)
    assert decoded(model, Recording.from_file(tmp_path / "paused.wav").to_cut()) == " ".join(["do re mi fa do re"] * 2)


@pytest.mark.parametrize("kind", ["mp3", "opus", "command", "shar"])
def test_a_source_without_cheap_seeking_is_decoded_once(model, take, tmp_path, monkeypatch, kind):
    if kind == "command":
        source = AudioSource("command", [0], f"cat {take.recording.sources[0].source}")
        cut = replace(take, recording=replace(take.recording, sources=[source]))
    elif kind == "shar":
        with SharWriter(tmp_path, {"recording": "flac"}) as writer:
            writer.write(take)
        (cut,) = gtc.stream_utterances(tmp_path)
    else:
        options = {"format": "OGG", "subtype": "OPUS"} if kind == "opus" else {}
        soundfile.write(tmp_path / f"take.{kind}", take.load_audio()[0], 8000, **options)
        cut = Recording.from_file(tmp_path / f"take.{kind}").to_cut()
    copies = []
    recording_of = seekable.recording_of
    monkeypatch.setattr(seekable, "recording_of", lambda *given: copies.append(given[2]) or recording_of(*given))
    log_probs = model.log_probs_of(cut)
    later = model.log_probs_of(cut.truncate(offset=12))
    assert len(copies) == 1
    expected = model.log_probs_of(take).argmax(1)
    assert (log_probs.argmax(1)[:1650] == expected[:1650]).float().mean() > 0.93
    assert (later.argmax(1)[:1300] == expected[300:1600]).float().mean() > 0.93
    seekable._copy_of.cache_clear()
    assert not copies[0].exists()


def test_a_mixture_and_stored_features_run_in_windows(model, take, tmp_path):
    from lhotse import Fbank, FbankConfig, NumpyFilesWriter

    assert decoded(model, take.pad(duration=70)) == TEXT
    with NumpyFilesWriter(tmp_path) as storage:
        cut = take.compute_and_store_features(Fbank(FbankConfig(sampling_rate=8000, num_filters=16)), storage)
    assert decoded(model, cut.drop_recording()) == TEXT


def test_pieces_end_between_words(tmp_path):
    """The longest run of blanks is inside a word."""
    (tmp_path / "tokens.txt").write_text("<blk> 0\n| 1\na 2\nb 3\n")
    (tmp_path / "log_probs.json").write_text('{"frame_seconds": 1}')
    scores = 9.0 * torch.eye(4)[[2, 0, 0, 0, 0, 3, 0, 1, 0] * 9]
    np.save(tmp_path / "take.npy", scores.numpy())
    saved = gtc.load_recognizer(tmp_path)
    pieces = list(split_scores(scores.split(7), saved))
    assert [(first, len(frames)) for first, frames in pieces] == [(0, 16), (16, 18), (34, 18), (52, 29)]
    command("decode", "--model", tmp_path, "--cuts", tmp_path, "--output", tmp_path / "out")
    assert gtc.read_texts(tmp_path / "out") == {"take": " ".join(["ab"] * 9)}


def test_the_commands_take_long_and_short_audio_together(teacher, take, tmp_path, monkeypatch):
    CutSet.from_cuts([sung(tmp_path, "short", "do re"), take]).to_file(tmp_path / "cuts.jsonl")
    frame_outputs = gtc.Recognizer.frame_outputs

    def only_windows(recognizer, features):
        assert max(map(len, features)) <= 2000
        return frame_outputs(recognizer, features)

    monkeypatch.setattr(gtc.Recognizer, "frame_outputs", only_windows)
    inputs = ["--model", teacher, "--cuts", tmp_path / "cuts.jsonl"]
    command("decode", *inputs, "--output", tmp_path / "out.txt")
    command("pseudo-label", *inputs, "--output", tmp_path / "pseudo.jsonl", "search.nbest=2")
    for name in ("out.txt", "pseudo.jsonl"):
        assert gtc.read_texts(tmp_path / name) == {"short": "do re", "take": TEXT}
    command("align", *inputs, "--ctm", tmp_path / "out.ctm")
    rows = [line.split() for line in (tmp_path / "out.ctm").read_text().splitlines()[2:]]
    assert [float(row[2]) for row in rows] == pytest.approx(0.15 + 0.3 * np.arange(len(WORDS)), abs=0.15)


@pytest.mark.parametrize(
    ("text", "cause"), [(f"{TEXT} sol", "'sol'"), (f"{TEXT} " * 9, "too few frames")], ids=["word", "length"]
)
def test_the_text_is_checked_before_the_model_runs(teacher, take, tmp_path, monkeypatch, text, cause):
    monkeypatch.setattr(gtc.Recognizer, "frame_outputs", None)
    cut = take.map_supervisions(lambda supervision: replace(supervision, text=text))
    CutSet.from_cuts([cut]).to_file(tmp_path / "cuts.jsonl")
    arguments = ["--model", teacher, "--cuts", tmp_path / "cuts.jsonl", "--ctm", tmp_path / "out.ctm"]
    assert cause in command("align", *arguments, fails=True)


def test_a_file_that_breaks_midway_is_skipped_under_its_name(model, take, tmp_path):
    samples = take.load_audio()[0]
    samples[50 * 8000] = np.nan
    soundfile.write(tmp_path / "broken.wav", samples, 8000, "FLOAT")
    cuts = [Recording.from_file(tmp_path / "broken.wav").to_cut().with_id("broken"), sung(tmp_path, "short", "do re")]
    skipped = gtc.Skipped()
    assert gtc.transcribe(model, cuts, gtc.SearchConfig(), skipped=skipped) == {"short": "do re"}
    assert "utterance broken cannot be read" in skipped.by_name["broken"]["message"]
