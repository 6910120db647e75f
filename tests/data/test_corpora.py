"""Lists, Kaldi folders and audio files in the forms that speech corpora come in."""

import json
import logging
import shutil

import av
import numpy as np
import pytest
import soundfile
from tones import command

from gtc_k2.data.features.audio import samples_of
from gtc_k2.data.importing.source import import_cuts
from gtc_k2.data.manifests.io import read_utterances
from gtc_k2.data.manifests.stored_labels import alternatives_of
from gtc_k2.errors import UnreadableAudio

RATE = 8000
TIMES = np.arange(2 * RATE) / RATE


@pytest.fixture
def corpus(tmp_path):
    """Two seconds each. A sample is a quarter of its time, and negative in the second channel of call.wav."""
    folder = tmp_path / "corpus"
    folder.mkdir()
    for name in "abc":
        soundfile.write(folder / f"{name}.wav", TIMES / 4, RATE)
    soundfile.write(folder / "call.wav", np.stack([TIMES, -TIMES], 1) / 4, RATE)
    return folder


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder / next(iter(files))


def read(source):
    return list(import_cuts(source, source.parent / ".converted", False, 0.05))


def contents(cuts):
    """Each utterance's start and end as its samples show them, and its transcripts."""
    rows = []
    for cut in cuts:
        samples = 4 * samples_of(cut, RATE)
        texts = [entry["text"] for entry in alternatives_of(cut.supervisions[0])] or [cut.supervisions[0].text]
        rows.append((round(float(samples[0]), 2), round(float(samples[-1]), 2), *texts))
    return rows


def lines(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries)


SEGMENTS = {
    "offset.csv": "audio,offset,duration,text\na.wav,0,0.5,do\na.wav,0.5,1.5,re",
    "begin.csv": "audio,begin_time,stop_time,text\na.wav,0,0.5,do\na.wav,0.5,2,re",
    "ms.csv": "audio,Start (ms),endMs,text\na.wav,0,500,do\na.wav,500,2000,re",
    "samples.csv": "audio,start_sample,length_samples,text\na.wav,0,4000,do\na.wav,4000,12000,re",
    "clock.csv": "audio;start;end;text\na.wav;0:00:00;00:00:00,500;do\na.wav;0:00.5;0:02;re",
    "commas.csv": "audio;start;end;text\na.wav;0;0,500;do\na.wav;0,500;2,000;re",
    "backwards.csv": "audio,end,duration,text\na.wav,0.5,0.5,do\nb.wav,2,1.5,re",
    "clip.csv": "clip,start,end,text\na.wav,0,0.5,do\na.wav,0.5,2,re",
    "speechbrain.csv": "ID,duration,wav,start,stop,wrd\nu,0.5,$data_root/a.wav,0,4000,do\nv,1.5,a.wav,4000,16000,re",
    "seconds.csv": "ID,duration,wav,start,stop,wrd\nu,0.5,a.wav,0,0.5,do\nv,1.5,a.wav,0.5,2,re",
    "speechbrain.json": json.dumps(
        {
            "u": {"wav": {"file": "{data_root}/a.wav", "start": 0, "stop": 4000}, "length": 0.5, "words": "do"},
            "v": {"wav": {"file": "{data_root}/a.wav", "start": 4000}, "length": 1.5, "words": "re"},
        },
        indent=2,
    ),
    **dict.fromkeys(
        ["nemo.json", "nemo.jsonl"],
        lines(
            {"audio_filepath": "a.wav", "duration": 0.5, "text": "do", "pred_text": "mi"},
            {"audio_filepath": "b.wav", "offset": 0.5, "duration": 1.5, "text": "re", "lang": "en"},
        ),
    ),
}


@pytest.mark.parametrize("name", SEGMENTS)
def test_times_in_every_form(corpus, name):
    assert contents(read(write(corpus, {name: SEGMENTS[name]}))) == [(0, 0.5, "do"), (0.5, 2, "re")]


def test_a_nemo_segment_without_an_offset_starts_its_file(corpus):
    first = {"audio_filepath": "a.wav", "duration": 0.5, "text": "do"}
    source = write(corpus, {"nemo.json": lines(first, first | {"offset": 0.5, "text": "re"})})
    assert contents(read(source)) == [(0, 0.5, "do"), (0.5, 1, "re")]


@pytest.mark.parametrize("sides", [("0", "1"), ("1", "2"), ("0.0", "1.0"), ("A", "B"), ("left", "right")])
def test_each_side_of_a_call_is_an_utterance(corpus, sides):
    table = "id,audio,channel,speaker,text\nu,call.wav,{},ann,do\nv,call.wav,{},bob,re".format(*sides)
    command("prepare", write(corpus, {"t.csv": table}), "--output", corpus / "out.jsonl")
    assert contents(read_utterances(corpus / "out.jsonl")) == [(0, 2, "do"), (0, -2, "re")]


@pytest.mark.parametrize("column", ["id", "speaker", "annotator"])
def test_rows_that_differ_are_not_merged(corpus, column):
    cuts = read(write(corpus, {"t.csv": f"audio,{column},text\na.wav,x,do\na.wav,y,re\na.wav,x,mi"}))
    assert contents(cuts) == [(0, 2, "do", "mi"), (0, 2, "re")]
    assert len({cut.id for cut in cuts}) == 2


@pytest.mark.parametrize(
    ("table", "texts"),
    [
        ("a.wav|7|good morning", [["good morning"]]),
        ("a.wav|7\nb.wav|12", [["7"], ["12"]]),
        ("a.wav|open\nb.wav|file", [["open"], ["file"]]),
        ("a.wav|yes|yeah\nb.wav|all right|alright", [["yes", "yeah"], ["all right", "alright"]]),
        ('a.wav|"We leave\nb.wav|at dawn\nc.wav|for the coast."', [['"We leave'], ["at dawn"], ['for the coast."']]),
        ('audio\ttext\na.wav\t"Go."\nb.wav\t"Go," he said', [['"Go."'], ['"Go," he said']]),
        ('audio\ttext\na.wav\t"""Go,"" he said"\nb.wav\t"at\ndawn"', [['"Go," he said'], ["at dawn"]]),
        ('"a.wav"|"go"', [["go"]]),
        ('"a"|"Go!"|"go"', [["go"]]),
        (
            "audio,duration,text\na.wav,2.04,do\nb.wav,2000,re\naudio,duration,text\nc.wav,2,mi",
            [["do"], ["re"], ["mi"]],
        ),
        ("wav_filename,wav_filesize,transcript,timestamp\na.wav,32044,do,1700000000", [["do"]]),
    ],
)
def test_transcripts_are_kept_as_typed(corpus, table, texts):
    assert contents(read(write(corpus, {"t.txt": table}))) == [(0, 2, *row) for row in texts]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a.wav\t0.5\t1.5\tdo re", "line 1: '0.5' in column 2 may be"),
        ("a.wav|0|do re\na.wav|1|mi fa", "add a header"),
        ("a.wav|p225|good morning", "'p225' in column 2"),
        ("a.wav|good morning|0", "'0' in column 3"),
        ("a.wav|Ann Lee|go\nb.wav|Ann Lee|stop", "'Ann Lee' in column 2"),
        ("corpus\na.wav\t16000", "line 2: '16000'"),
        ("a.wav,well, no", "a comma may be part"),
        ('a.wav,"We leave\nb.wav,at dawn\nc.wav,for the coast."', "line 1: a quotation runs on"),
        ("audio,from,to,text\na.wav,0,1,do", "from and to may say where"),
        ("audio,start_frame,text\na.wav,50,do", "start_frame may say where"),
        ("audio,Anfang,Schluss,text\na.wav,0.5,1.5,do", "Anfang and Schluss may say where"),
        ("id,audio,part,text\nu,a.wav,1,do\nv,a.wav,2,re", "line 3: the audio is that of line 2, but part differs"),
        ("audio,side,text\ncall.wav,A,do\ncall.wav,B,re", "side differs"),
        ("audio,track,start,end,text\ncall.wav,1,0,1,do", "track may pick a channel"),
        ('a|"good\nday"|good day', "line 2: expected id"),
        ("audio,start,text\na.wav,0,do\na.wav,1,re", "start differs"),
        ("audio,onset,offset,text\na.wav,0.5,1,do", "several columns could be the start"),
        ("audio,start,end,text\na.wav,0,1,do\na.wav,500,1500,re", "as in start_ms"),
        ("audio,start,end,duration,text\na.wav,0,1,0.5,do", "does not fit the duration"),
        ("audio,duration,text\na.wav,0.5,do", "give its start too"),
        ("audio,channel,text\ncall.wav,1,do", "could count from 0 or from 1"),
        ("audio,channel,text\ncall.wav,agent,do", "'agent' is not a channel"),
        ("audio,transcript\na.wav,a.txt", "transcript holds file names"),
        ("audio,words\na.wav,12", "words holds numbers"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(corpus, table, message):
    with pytest.raises(ValueError, match=message):
        read(write(corpus, {"t.txt": table}))


@pytest.mark.parametrize(
    ("audio", "name", "text", "form"),
    [
        ("wavs", "metadata.csv", 'a|"Dr. No|"doctor no\nb|re|', "an LJSpeech list"),
        ("data", "metadata.csv", 'file_name,transcription\ndata/a.wav,"""doctor no"\ndata/b.wav,re', "a table"),
        (
            "data",
            "metadata.jsonl",
            lines({"file_name": "data/a.wav", "text": '"doctor no'}, {"file_name": "data/b.wav", "text": "re"}),
            "a JSON list",
        ),
        (
            "clips",
            "train.tsv",
            "client_id\tpath\tsentence_id\tsentence\tsentence_domain\tup_votes\tdown_votes\tsegment\n"
            'x\ta.wav\t0f\t"doctor no\t\t2\t0\t\ny\tb.wav\t1e\tre\t\t3\t1\t\n',
            "a Common Voice table (client_id=speaker, path=audio, sentence=text; ignored: sentence_id,",
        ),
    ],
)
def test_released_corpora(corpus, caplog, audio, name, text, form):
    caplog.set_level(logging.INFO, "gtc_k2")
    release = corpus.parent / "release"
    shutil.copytree(corpus, release / audio)
    expected = [(0, 2, '"doctor no'), (0, 2, "re")]
    assert contents(read(write(release, {name: text}))) == expected
    (logged,) = caplog.messages
    assert f"as {form}" in logged
    assert logged.endswith(": 2 utterances")
    if name.startswith("metadata"):
        assert contents(read(release)) == expected
    else:
        with pytest.raises(ValueError, match=r"holds transcripts: \S+train.tsv"):
            read(release)


def test_notes_in_a_folder_are_not_taken_for_a_list(corpus):
    write(corpus, {"README.txt": "Start with a.wav, which is short.", "files.txt": "a.wav\nb.wav", "a.json": "{}"})
    assert len(read(corpus)) == 4


@pytest.mark.parametrize(
    "files",
    [
        {"t.csv": "audio,start,end,text\ngone.wav,0,1,mi\ngone.wav,1,2,fa\na.wav,0,1,do\na.wav,3,4.5,re"},
        {"d/wav.scp": "r gone.wav\ns a.wav", "d/segments": "t r 0 1\nu r 1 2\nv s 0 1\nw s 3 4.5", "d/text": "v do"},
    ],
)
def test_a_missing_file_and_a_stray_segment_are_named_and_skipped(corpus, caplog, files):
    source = write(corpus, files)
    assert contents(read(source if len(files) == 1 else source.parent)) == [(0, 1, "do")]
    assert "gone.wav cannot be read" in caplog.text
    assert "3 to 4.5 seconds is not within" in caplog.text


@pytest.mark.parametrize(
    "files",
    [
        {"wav.scp": "u call.wav\nv call.wav", "reco2file_and_channel": "u call A\nv call B"},
        {"wav.scp": "u call.wav\nv call.wav", "reco2file_and_channel": "u call 1\nv call 2"},
        {"wav.scp": "r call.wav", "segments": "u r 0 2 0\nv r 0 -1 1"},
        {"wav.scp": "u a.wav\nv second.wav", "reco2file_and_channel": "u call A\nv call B"},
        {"wav.scp": "u wav.ark:2\nv wav.ark:32048"},
    ],
)
def test_kaldi_channels_and_archives_with_paths_from_the_corpus_folder(corpus, files):
    soundfile.write(corpus / "second.wav", -TIMES / 4, RATE)
    (corpus / "wav.ark").write_bytes(b"u %bv %b" % tuple((corpus / n).read_bytes() for n in ("a.wav", "second.wav")))
    write(corpus / "train", files | {"text": "u do\nv re"})
    assert contents(read(corpus / "train")) == [(0, 2, "do"), (0, -2, "re")]


def test_kaldi_features_alone_are_refused(corpus):
    with pytest.raises(ValueError, match=r"has feats\.scp and no wav\.scp"):
        read(write(corpus, {"feats.scp": "u feats.ark:2"}).parent)


def test_each_file_of_a_folder_is_read_once(corpus):
    elsewhere = corpus.parent / "elsewhere"
    elsewhere.mkdir()
    soundfile.write(elsewhere / "d.ogg", TIMES / 4, RATE)
    links = {"linked": elsewhere, "more": elsewhere, "loop": corpus, "up": corpus.parent, "0.wav": corpus / "a.wav"}
    for name, target in links.items():
        (corpus / name).symlink_to(target)
    list(import_cuts(corpus, corpus / "exp", False, 0.05))
    for name in ["first.jsonl", "second.jsonl.gz"]:
        command("prepare", corpus, "--output", corpus / name)
        names = [cut.id for cut in read_utterances(corpus / name)]
        assert names == ["a.wav", "b.wav", "c.wav", "call.wav", "linked/d.ogg"]


def write_noise(path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 4 * 16000).astype("f")
    codec = {".m4a": "aac", ".opus": "libopus", ".webm": "libopus", ".mp3": "libmp3lame"}.get(path.suffix)
    if codec is None:
        return soundfile.write(path, noise, 16000, format="NIST" if path.suffix == ".sph" else None)
    options = {"a.m4a": {"movflags": "faststart"}, "untagged.mp3": {"write_xing": "0"}}.get(path.name, {})
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 16000)
        frame = av.AudioFrame.from_ndarray(noise[None], "flt", "mono")
        frame.rate = 16000
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.mark.parametrize("ending", ["wav", "flac", "mp3", "ogg", "opus", "m4a", "webm", "aiff", "sph"])
def test_a_file_that_is_cut_short_is_named_and_left_out(corpus, caplog, ending):
    write_noise(corpus / f"a.{ending}")
    content = (corpus / f"a.{ending}").read_bytes()
    (corpus / f"b.{ending}").write_bytes(content[: len(content) * 4 // 5])
    table = write(corpus, {"t.txt": f"a.{ending}|do\nb.{ending}|re"})
    for _ in range(2):  # the second time with the converted copies
        caplog.clear()
        assert [cut.duration for cut in read(table)] == [pytest.approx(4, abs=0.1)]
        assert f"b.{ending}" in caplog.text


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_streamed_wav_is_whole(corpus, size):
    content = bytearray((corpus / "a.wav").read_bytes())
    content[4:8] = content[40:44] = size.to_bytes(4, "little")
    (corpus / "a.wav").write_bytes(content)
    assert contents(read(write(corpus, {"t.txt": "a.wav|do"}))) == [(0, 2, "do")]


def test_an_mp3_that_states_no_length_is_whole(corpus):
    write_noise(corpus / "untagged.mp3")
    with open(corpus / "untagged.mp3", "ab") as file:
        file.write(b"TAG" + bytes(125))
    assert read(write(corpus, {"t.txt": "untagged.mp3|do"}))[0].duration == pytest.approx(4, abs=0.2)


def test_audio_that_is_cut_short_after_its_manifest_was_made_is_not_padded(corpus):
    (cut,) = read(write(corpus, {"t.txt": "a.wav|do"}))
    (corpus / "a.wav").write_bytes((corpus / "a.wav").read_bytes()[:-4000])
    with pytest.raises(UnreadableAudio, match=r"cut short at 1\.75"):
        samples_of(cut, RATE)


def test_prepare_writes_over_none_of_its_inputs(corpus):
    listing = lines({"file_name": "a.wav", "text": "do"})
    write(corpus, {"metadata.jsonl": listing, "settings.jsonl": "{}"})
    for source, output in [(corpus, "metadata"), (corpus / "metadata.jsonl", "metadata"), (corpus, "settings")]:
        arguments = [source, "--output", corpus / f"{output}.jsonl", "--config", corpus / "settings.jsonl"]
        assert "is also an input" in command("prepare", *arguments, fails=True)
    assert (corpus / "metadata.jsonl").read_text() == listing


@pytest.mark.parametrize("speakers", [("7", "12"), ("ann", "bob")])
def test_a_speaker_before_empty_texts_is_not_the_transcript(corpus, speakers):
    rows = "a.wav|{}|\nb.wav|{}|\n".format(*speakers)
    with pytest.raises(ValueError, match=r"line 1: .* a speaker before an empty one; add a header"):
        read(write(corpus, {"list.txt": rows}))
    cuts = read(write(corpus, {"list.txt": "audio|speaker|text\n" + rows}))
    assert [(cut.supervisions[0].speaker, cut.supervisions[0].text) for cut in cuts] == [
        (name, None) for name in speakers
    ]
    assert contents(read(write(corpus, {"list.txt": "a.wav|do re|\nb.wav|mi|\n"}))) == [(0, 2, "do re"), (0, 2, "mi")]
