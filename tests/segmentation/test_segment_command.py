"""`gtc-k2 segment` on tones, and the files that it reads."""

import json
import random
import shutil

import numpy as np
import pytest
import soundfile
from lhotse import CutSet, Fbank, FbankConfig, Recording, validate
from lhotse.dataset import K2SpeechRecognitionDataset, OnTheFlyFeatures
from tones import PITCHES, TINY, command, sung

import gtc_k2 as gtc
from gtc_k2.data.importing.folder import loudness_of
from gtc_k2.segmentation.pairs import find_pairs, read_loose_text

_generator = random.Random(0)
SENTENCES = [" ".join(_generator.sample(list(PITCHES), 4) + _generator.sample(list(PITCHES), 4)) for _ in range(16)]
TYPED = [f"{sentence.capitalize()}." for sentence in SENTENCES]


@pytest.fixture(scope="module")
def song(tmp_path_factory):
    """A stereo recording of the sentences, long enough for the model to run in windows."""
    folder = tmp_path_factory.mktemp("song")
    parts = [sung(folder, f"part{index}", text, channels=2).load_audio().T for index, text in enumerate(SENTENCES)]
    pause = np.random.default_rng(0).normal(0, 0.02, (2400, 2))
    soundfile.write(folder / "song.wav", np.concatenate([block for part in parts for block in (part, pause)]), 8000)
    return folder / "song.wav"


def test_cuts_of_subtitles_with_wrong_times_go_into_training(teacher, song, tmp_path):
    lines = [*TYPED[:5], "Subtitles by Anna.", *TYPED[5:10], *TYPED[12:]]
    cues = [f"{n + 1}\n00:00:{40 - n},000 --> 00:00:{41 - n},000\n<i>{line}</i>\n" for n, line in enumerate(lines)]
    (tmp_path / "song.srt").write_text("\n".join(cues), newline="\r\n", encoding="utf-8-sig")
    output = tmp_path / "cuts.jsonl.gz"
    command("segment", "--model", teacher, song, tmp_path / "song.srt", "--output", output, "threads=1")
    cuts = CutSet.from_file(output).to_eager()
    validate(cuts, read_data=True)
    dataset = K2SpeechRecognitionDataset(input_strategy=OnTheFlyFeatures(Fbank(FbankConfig(sampling_rate=8000))))
    assert dataset[cuts]["inputs"].shape[::2] == (len(cuts), 80)
    assert cuts[0].recording.load_audio()[0] == pytest.approx(soundfile.read(song)[0].mean(1), abs=1e-4)
    kept = [*range(10), *range(12, 16)]
    assert [cut.supervisions[0].text for cut in cuts] == [SENTENCES[index] for index in kept]
    for cut, index in zip(cuts, kept, strict=True):
        (supervision,) = cut.supervisions
        assert supervision.custom["written"] == TYPED[index]
        assert 0.5 < supervision.custom["score"] <= 1
        # A sentence starts every 2.8 s, with tones from 0.1 s to 2.4 s.
        assert -0.4 <= cut.start - 2.8 * index <= 0.1
        assert 2.4 <= cut.end - 2.8 * index <= 2.9
        assert [item.symbol for item in supervision.alignment["word"]] == TYPED[index].split()
        assert all(cut.start <= item.start < item.end <= cut.end for item in supervision.alignment["word"])
    command("train", "--cuts", output, "--exp-dir", tmp_path / "exp", *TINY, "training.steps=2")


def test_a_folder_names_the_recordings_that_it_leaves_out(teacher, song, tmp_path):
    (tmp_path / "in" / "a").mkdir(parents=True)
    for name in "a/good.wav", "lonely.wav":
        shutil.copy(song, tmp_path / "in" / name)
    soundfile.write(tmp_path / "in" / "packed.ogg", *soundfile.read(song))
    sung(tmp_path / "in", "other", "do re do re do re do re")
    for name in "a/good.txt", "packed.en.txt":
        (tmp_path / "in" / name).write_text("\n".join(TYPED))
    (tmp_path / "in" / "other.txt").write_text("Mi fa mi fa mi fa.")
    output = tmp_path / "cuts.jsonl"
    command("segment", "--model", teacher, tmp_path / "in", "--output", output)
    assert {cut.recording_id for cut in gtc.stream_utterances(output)} == {"a/good", "packed"}
    skipped = json.loads((tmp_path / "cuts.jsonl.skipped.json").read_text())
    assert "has no text" in skipped.pop("lonely")["message"]
    assert "was not found in" in skipped.pop("other")["message"]
    assert not skipped


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.txt", b"[Music]\n", "t.txt has no words"),
        ("t.txt", b"Call me Ishmael, do.", "cannot spell 3 of its 4 words, such as 'Call'"),
        ("t.txt", "do re\nmi f\u00e4".encode("latin-1"), "t.txt, line 2: this is not UTF-8"),
        ("t.srt", b"1\n00:00:01,000 --> soon\ndo re", "t.srt, line 2: expected times"),
        ("t.json", b'{"text": "do re"}', "t.json is JSON"),
        ("t.txt", b"<!DOCTYPE html>\n<p>do re</p>", "t.txt is HTML"),
        ("t.wav", b"", "give the audio first"),
    ],
)
def test_the_text_is_checked_before_the_model_runs(name, content, message, teacher, song, tmp_path):
    recognizer = gtc.load_recognizer(teacher)
    recognizer.model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        list(gtc.segment(recognizer, song, tmp_path / name))


def test_another_text_is_an_error_and_writes_nothing(teacher, tmp_path):
    sung(tmp_path, "other", "do re do re do re do re")
    (tmp_path / "other.txt").write_text("Mi fa mi fa mi fa.")
    error = command("segment", "--model", teacher, tmp_path / "other.wav", "--output", tmp_path / "c.jsonl", fails=True)
    assert "other.txt was not found in" in error
    assert not (tmp_path / "c.jsonl").exists()


def test_texts_are_paired_by_name(tmp_path):
    names = "a.wav a.txt a.srt b.wav b.de.vtt b.en.vtt c.1.mp3 c.1.txt c.mp3 c.mp3.txt notes.txt"
    for name in names.split():
        (tmp_path / name).touch()
    pairs = {pair.name: [path.name for path in pair.texts] for pair in find_pairs(tmp_path, None, tmp_path / "x")}
    assert pairs == {"a": ["a.srt"], "b": ["b.de.vtt", "b.en.vtt"], "c.1": ["c.1.txt"], "c": ["c.mp3.txt"]}
    (tmp_path / "a.flac").touch()
    with pytest.raises(ValueError, match="would share a text"):
        find_pairs(tmp_path, None, tmp_path / "x")


def test_utterance_ids_are_not_read_as_words(tmp_path):
    (tmp_path / "t.txt").write_text("84-12-0000 DO RE\n84-12-0001 MI\n")
    assert read_loose_text(tmp_path / "t.txt").split() == ["DO", "RE", "MI"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.txt", "JOHN: Do re.\nNote: mi at 10:30\nMARY: Fa."),
        ("t.txt", "Dr. Ann Lee: Do re.\nNote: mi at 10:30\nDr. Ann Lee (01:05): Fa."),
        ("t.txt", "Speaker 1  0:00\nDo re.\nNote: mi at 10:30\n\nSpeaker 2  1:00:05\nFa."),
        ("t.sbv", "0:00:00.000,0:00:02.000\nDo re.\n0:02\nNote: mi at 10:30\nFa."),
        ("t.srt", "00:01,0 --> 00:02,0\nAnn: Do re.\nNote: mi at 10:30\n\n00:02,0 --> 00:03,0\nAnn: Fa."),
    ],
)
def test_speakers_and_time_stamps_are_not_read_as_words(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    assert " ".join(read_loose_text(tmp_path / name).split()) == "Do re. Note: mi at 10:30 Fa."


def test_loudness_does_not_drift_at_a_rate_that_100_does_not_divide(tmp_path):
    samples = np.zeros(22050 * 30)
    samples[22050 * 29 + 100] = 1
    soundfile.write(tmp_path / "click.wav", samples, 22050)
    assert abs(loudness_of(Recording.from_file(tmp_path / "click.wav"), 1).argmax() - 2900) <= 1
