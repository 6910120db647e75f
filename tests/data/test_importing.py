"""gtc-k2 prepare: tables, Kaldi data folders and folders of audio."""

from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile
from lhotse import CutSet
from tones import PITCHES, command, sung

from gtc_k2.data.features.audio import samples_of
from gtc_k2.data.manifests.io import read_utterances
from gtc_k2.data.manifests.stored_labels import alternatives_of


def prepared(source, *more, fails=False):
    output = source.parent / "out" / "cuts.jsonl"
    message = command("prepare", source, "--output", output, *more, fails=fails)
    assert output.exists() != fails
    return message if fails else list(CutSet.from_file(output))


def texts(cuts):
    supervisions = [cut.supervisions[0] for cut in cuts]
    return {
        supervision.id: [entry["text"] for entry in alternatives_of(supervision)] or [supervision.text]
        for supervision in supervisions
    }


@pytest.fixture
def audio(tmp_path):
    sung(tmp_path, "a", "do re"), sung(tmp_path, "b c", "mi", rate=22050, channels=2)
    return tmp_path


@pytest.mark.parametrize(
    "table",
    [
        'audio,text1,text2\na.wav,"do, re",do\nb c.wav,mi,\n',
        "a.wav\tdo, re\tdo\nb c.wav\tmi\n",
        'audio\ttext1\ttext2\na.wav\t"do,\tre"\tdo\nb c.wav\tmi\n',
        "a.wav|do, re\nb c.wav|mi\na.wav|do",
        "\ufeffMy recordings;;\r\n;;\r\nTranscript;Notes;Audio File\r\ndo, re;x;a.wav\r\n"
        '\r\n"do";;a.wav\r\n mi ;;b c.wav\r\n',
        'sep=,\n"PATH", "Text A", "Text B"\n"a.wav", "do,\nre", "do"\n"b c.wav", "mi"\n',
    ],
)
def test_tables_as_people_save_them(audio, table):
    (audio / "table.csv").write_bytes(table.encode())
    cuts = prepared(audio / "table.csv")
    assert texts(cuts) == {"a.wav": ["do, re", "do"], "b c.wav": ["mi"]}
    assert [len(samples_of(cut, 8000)) for cut in read_utterances(audio / "out" / "cuts.jsonl")] == [5600, 3200]


def test_a_table_of_segments(audio):
    (audio / "t.tsv").write_text('id\tpath\tstart\tend\tspeaker\tsentence\nu1\ta.wav\t0.35\t0.7\tann\t"re" he said\n')
    (cut,) = prepared(audio / "t.tsv")
    assert (cut.start, cut.duration, cut.supervisions[0].speaker) == (0.35, pytest.approx(0.35), "ann")
    assert texts([cut]) == {"u1": ['"re" he said']}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("audio,text\na.wav,do\ngone.wav,re\nlost.wav,mi", "line 3: "),
        ("audio,text\na.wav,do, re", "line 2: there are more cells"),
        ("a.wav,do\nb c.wav,do, re", "line 2: a comma may be part"),
        ("audio,said\na.wav,do", "no column is called text"),
        ("audio,file,text\na.wav,a.wav,do", "several columns could be the audio"),
        ('audio,text\na.wav,"do', "check the quotation marks"),
        ("audio;start;end;text\na.wav;0;1,500;do", "line 2: the comma in '1,500' may mark decimals or thousands"),
        ("audio,start,end,text\na.wav,0,9,do", "line 2: 0 to 9 seconds is not within"),
        ("id,audio,text\nx,a.wav,do\nx,b c.wav,mi", "line 3: the id x"),
        ("", "has no header"),
    ],
)
def test_faults_in_a_table_are_named(audio, table, message):
    (audio / "table.csv").write_text(table)
    assert message in prepared(audio / "table.csv", fails=True)


def kaldi_folder(audio, **files):
    (audio / "data").mkdir(exist_ok=True)
    for name, text in ({"wav.scp": f"\ufeffr1 {audio / 'a.wav'}\r\n\r\nr2 ../b c.wav\r\n"} | files).items():
        (audio / "data" / name).write_bytes(text.encode())
    return audio / "data"


def test_kaldi_folders_with_and_without_segments(audio):
    whole = prepared(kaldi_folder(audio, text="r1 do re\n"))
    assert texts(whole) == {"r1": ["do re"], "r2": [None]}
    assert [(cut.sampling_rate, cut.load_audio().shape) for cut in whole] == [(8000, (1, 5600)), (22050, (2, 8820))]
    files = {"segments": "u1 r1 0 0.35\nu2 r1 0.35 -1\n", "text": "u1 do\nu2\n", "utt2spk": "u1 ann\nu2 bob\n"}
    cuts = prepared(kaldi_folder(audio, **files))
    assert texts(cuts) == {"u1": ["do"], "u2": [""]}
    assert (cuts[1].start, cuts[1].end, cuts[1].supervisions[0].speaker) == (0.35, pytest.approx(0.7), "bob")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"text": "r1 do\nr3 re"}, "text, line 2: utterance r3 is not in wav.scp"),
        ({"segments": "u1 r9 0 1"}, "segments, line 1: recording r9"),
        ({"segments": "u1 r1 0"}, "segments, line 1: expected"),
        ({"segments": "u1 r1 0 nan"}, "segments, line 1: expected"),
        ({"wav.scp": "r1 gone.wav"}, "wav.scp, line 1: "),
        ({"wav.scp": "r1 gone.wav"}, "relative paths start from the working folder"),
        ({"wav.scp": "r1 ../a.wav:12"}, "holds no WAV data at byte 12"),
        ({"segments": "u1 r1 0 0.3 1"}, "segments, line 1: r1 has 1 channel"),
        ({"segments": "u1 r1 0 0.3 ann"}, "segments, line 1: expected"),
        ({"reco2file_and_channel": "r2 call"}, "reco2file_and_channel, line 1: expected"),
    ],
)
def test_faults_in_a_kaldi_folder_are_named(audio, files, message):
    assert message in prepared(kaldi_folder(audio, **files), fails=True)


def test_a_time_in_a_files_name_is_no_offset_in_an_archive(audio):
    (audio / "a.wav").rename(audio / "at 10:30.wav")
    (cut,) = prepared(kaldi_folder(audio, **{"wav.scp": "r1 at 10:30.wav"}))
    assert cut.num_samples == 5600


def test_audio_in_an_unknown_codec_is_unreadable(audio):
    content = bytearray((audio / "a.wav").read_bytes())
    content[20:22] = b"\x77\x77"  # the format tag
    (audio / "a.avi").write_bytes(content)
    assert "a.avi cannot be read" in prepared(kaldi_folder(audio, **{"wav.scp": "r1 a.avi"}), fails=True)


def test_commands_in_a_kaldi_folder_run_only_when_allowed(audio):
    folder = kaldi_folder(audio, **{"wav.scp": f"r1 touch {audio / 'ran'}; cat {audio / 'a.wav'} |"})
    assert "would run a shell command" in prepared(folder, fails=True)
    assert not (audio / "ran").exists()
    assert prepared(folder, "features.allow_commands=true")[0].load_audio().shape == (1, 5600)


def test_a_folder_of_many_formats(tmp_path, caplog):
    folder, tone = tmp_path / "audio", 0.5 * np.sin(2 * np.pi * 900 * np.arange(48000) / 48000)
    (folder / "deep" / "er").mkdir(parents=True)
    for name in ["a.WAV", "deep/a.mp3", "deep/er/a.ogg", "a.aiff", "a.flac"]:
        soundfile.write(folder / name, np.stack([tone, tone], 1), 48000)
    for name, codec in {"a.m4a": "aac", "a.opus": "libopus"}.items():
        with av.open(str(folder / name), "w") as container:
            stream, frame = (
                container.add_stream(codec, 48000),
                av.AudioFrame.from_ndarray(tone[None].astype("f"), "flt", "mono"),
            )
            frame.rate = 48000
            container.mux([*stream.encode(frame), *stream.encode(None)])
    for name in ["broken.mp3", "._a.wav", "notes.txt"]:
        (folder / name).write_text("no audio")
    prepared(folder)
    cuts = read_utterances(tmp_path / "out" / "cuts.jsonl")
    assert len(cuts) == 7
    for samples in (samples_of(cut, 16000) for cut in cuts):
        assert len(samples) == pytest.approx(16000, rel=0.1)
        assert np.abs(np.fft.rfft(samples, 16000)).argmax() == 900
    assert "broken.mp3 cannot be read" in caplog.text
    assert "1 of 8 files" in caplog.text


def test_long_recordings_are_cut_at_pauses_and_lose_no_sound(tmp_path):
    (tmp_path / "audio").mkdir()
    random, times = np.random.default_rng(0), np.arange(8000 * 3) / 8000
    words = [np.sin(2 * np.pi * PITCHES["re"] * times[: random.integers(8000, 24000)]) for _ in range(20)]
    pauses = [np.zeros(8000 * 20 if index == 7 else 3000) for index in range(20)]
    clean = 0.5 * np.concatenate([part for pair in zip(words, pauses, strict=True) for part in pair])
    soundfile.write(tmp_path / "audio" / "long.wav", clean + random.normal(0, 1e-3, len(clean)), 8000)
    cuts = prepared(tmp_path / "audio", "--max-seconds", 6)
    assert all(1.5 <= cut.duration <= 6 for cut in cuts)
    assert all(first.end <= second.start + 1e-6 for first, second in pairwise(cuts))
    assert not any(clean[round(cut.start * 8000) - 400 :][:800].any() for cut in cuts[1:])
    assert sum(np.square(cut.load_audio()).sum() for cut in cuts) == pytest.approx(np.square(clean).sum(), rel=1e-3)
    assert sum(cut.duration for cut in cuts) < len(clean) / 8000 - 8
