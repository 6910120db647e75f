"""Subtitles, recognisers' JSON, tables and folders give the words that were said, each once."""

import json

import pytest
from tones import command

from gtc_k2.data.sources.timed_words import word_times, words_of
from gtc_k2.data.transcripts.files import read_sources, read_transcripts
from gtc_k2.data.transcripts.ids import matched_ids

SRT = "1\n00:00:01,000 --> 00:00:02,500\nEnter\n2981\n\n2\n01:00:03,000 --> 01:00:04,000\n7\n"
VTT = (
    "WEBVTT - a talk\nKind: captions\n\nSTYLE\n::cue { color: red }\n\nintro\n00:01.000 --> 00:02.500 align:start\n"
    "<v Ann>Enter <c.loud>2981</c></v>\n\nNOTE checked\ntwice\n\nnext cue\n01:00:03.000 --> 01:00:04.000\n7\n"
)
CUES = [(1, 2.5, "Enter 2981"), (3603, 3604, "7")]
TABLE = 'id,source,text\nu1,ann,"yes, please"\nu1,bob,yes\nu2,ann,no\n'


def written(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def segments_of(folder, name, content):
    ((recording, _), segments), *others = read_transcripts(written(folder, name, content)).channels.items()
    assert (recording, others) == ("talk", [])
    return segments


def cues_of(folder, name, content):
    return [(segment.start, round(segment.end, 3), segment.text) for segment in segments_of(folder, name, content)]


def subtitles(*texts):
    """Cues of a second each, with no time between them."""
    return "".join(f"{n + 1}\n00:00:{n:02},000 --> 00:00:{n + 1:02},000\n{text}\n\n" for n, text in enumerate(texts))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("talk.srt", SRT),
        ("talk.SRT", "\ufeff" + SRT.replace("\n", "\r\n")),
        ("talk.srt", SRT.replace("\n", "\r\r\n")),
        ("talk.srt", SRT.replace("\n\n", "\n")),
        ("talk.txt", SRT),
        ("talk.vtt", VTT),
        ("talk.vtt", "WEBVTT\n\n00:01.000 --> 00:02.500\nEnter\n2981\n\n01:00:03.000 --> 01:00:04.000\n7\n\n"),
        ("talk.log", "[00:01.000 --> 00:02.500]  Enter 2981\n[01:00:03.000 --> 01:00:04.000]  7\n"),
        ("talk.tsv", "start\tend\ttext\n1000\t2500\tEnter 2981\n3603000\t3604000\t7\n"),
        ("talk.csv", "Start;End;Text\n1;2,5;Enter 2981\n1:00:03;1:00:04;7\n"),
    ],
)
def test_timed_text_in_each_form(tmp_path, name, text):
    assert cues_of(tmp_path, name, text) == CUES


@pytest.mark.parametrize(
    ("cues", "speech"),
    [
        (["{\\an8}<i>Tom &amp; <unk></i>", "[door\nslams]", "(sighs)", "♪ la ♪"], "Tom & <unk> la"),
        (["- JOHN: Yes.\n- No (really).", ">> [SPEAKER_00]: -5 now"], "Yes. No (really). -5 now"),
        (
            ["Ann Lee: Hi.", "Bo (he/him): Rule: go.", "Ann Lee: Bye.", "Cy: Yes.", "Ann Lee:"],
            "Hi. Rule: go. Bye. Yes.",
        ),
        (["Question: why?", "So.", "Question: how?", "Thus."], "Question: why? So. Question: how? Thus."),
        (["NOTE: ALL CAPITALS"], "NOTE: ALL CAPITALS"),
        (["今天天气\n很好"], "今天天气很好"),
        (["{ a / b } c"], "{ a / b } c"),
        (["<u>no</u> no", "no no", "no <u>no</u>", "<u>no</u> no", "no <u>no</u>"], "no no no no"),
        (
            [" \nwe<00:00:00.500><c> go</c>", "we go\n ", "we go\nhome now", "home now\n ", "home now\nok"],
            "we go home now ok",
        ),
        (["Run!", "Run!", "Run!"], "Run! Run! Run!"),
    ],
)
def test_only_the_speech_of_subtitles_is_read(tmp_path, cues, speech):
    assert " ".join(text for _, _, text in cues_of(tmp_path, "talk.srt", subtitles(*cues))) == speech


def offsets(start, end, text):
    return {"offsets": {"from": start, "to": end}, "text": text}


WORDS = [{"word": " Enter", "start": 1, "end": 1.5}, {"word": " 2981.", "start": 2, "end": 2.5}]
SEGMENT = {"id": 0, "start": 1, "end": 2.5, "text": " Enter 2981.", "tokens": [5, 6], "words": WORDS}
TOKENS = [(0, 0, "[_BEG_]"), (1000, 1500, " Enter"), (2000, 2200, " 29"), (2200, 2500, "81"), (2500, 2600, ".")]
LETTERS = [("E", 1, 1.1), ("nter", 1.1, 1.5), (" ", 1.5, 2), ("2981.", 2, 2.5)]


@pytest.mark.parametrize(
    "content",
    [
        {"text": " Enter 2981.", "segments": [SEGMENT], "language": "en"},
        [SEGMENT],
        json.dumps(SEGMENT) + "\n" + json.dumps({"id": 1, "start": 3, "end": 4, "text": " [BLANK_AUDIO]"}),
        {"text": "Enter 2981.", "words": [word | {"word": word["word"].strip(" .")} for word in WORDS]},
        {"transcription": [offsets(1000, 2500, " Enter 2981.") | {"tokens": [offsets(*token) for token in TOKENS]}]},
        {"text": "Enter 2981.", "chunks": [{"text": text, "timestamp": times} for text, *times in LETTERS]},
    ],
    ids=["openai-whisper", "faster-whisper", "lines", "api", "whisper.cpp", "transformers"],
)
def test_each_recognisers_json_gives_the_times_of_words(tmp_path, content):
    (segment,) = segments_of(tmp_path, "talk.json", content)
    assert segment[:3] == (1, 1.5, "Enter 2981.")
    assert word_times(segment, words_of(segment.text)) == {0: (1, 1.5), 1: (2, 2.5)}


def test_json_with_missing_times(tmp_path):
    (segment,) = segments_of(tmp_path, "talk.json", {"segments": [SEGMENT | {"words": [WORDS[0], {"word": "2981."}]}]})
    assert word_times(segment, words_of(segment.text)) == {0: (1, 1.5)}
    chunks = [{"text": " a b", "timestamp": [20, None]}, {"text": " c d", "timestamp": [25, None]}]
    assert cues_of(tmp_path, "talk.json", {"chunks": chunks}) == [(20, 25, "a b"), (25, 25.28, "c d")]
    chunks.append({"text": " e", "timestamp": [0, 2]})
    assert read_transcripts(written(tmp_path, "talk.json", {"chunks": chunks})).texts == {"talk": "a b c d e"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", TABLE),
        ("a.csv", TABLE.replace("u1,bob", "u1.wav,bob").replace("u2,ann", "u2,Ann")),
        ("a.tsv", 'id\tsource\ttext\nu1\tann\t"yes,\nplease"\nu1\tbob\tyes\nu2\tann\tno\n'),
        ("a.csv", "\ufeffsep=;\r\nText;Worker ID;Task\r\nyes, please;ann;u1\r\n;;\r\nyes;bob;u1\r\nno;ann;u2\r\n"),
        (
            "a.txt",
            "INPUT:audio\tOUTPUT:transcription\tASSIGNMENT:worker_id\nu1\tyes, please\tann\nu1\tyes\tbob\nu2\tno\tann",
        ),
        ("a.csv", ',id,source,text\n0,u1,ann,"yes,\nplease"\n1,u1,bob,yes\n2,u2,ann,no\n'),
        (
            "a.jsonl",
            "".join(
                json.dumps(dict(zip(["id", "source", "text"], row, strict=True))) + "\n"
                for row in [("u1", "ann", "yes, please"), ("u1", "bob", "yes"), ("u2", "ann", "no")]
            ),
        ),
    ],
)
def test_a_long_table_holds_several_sources(tmp_path, name, text):
    sources = {source.source["name"]: source.texts for source in read_sources(written(tmp_path, name, text))}
    assert sources == {"ann": {"u1": "yes, please", "u2": "no"}, "bob": {"u1": "yes"}}


def test_a_table_gives_weights_models_and_scored_lists(tmp_path):
    (source,) = read_sources(written(tmp_path, "a.csv", "id,model,text,score,weight\nu,base,a,-2,3\nu,base,b,-1,3\n"))
    assert (source.source, source.texts) == ({"name": "base", "model": "base", "weight": 3}, {"u": "b"})
    assert source.lists == {"u": [{"text": "a", "score": -2}, {"text": "b", "score": -1}]}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.srt", SRT.replace("01:00:03,000 -->", "01:00:03,000 ->"), "line 7: expected times"),
        ("a.srt", SRT.replace("00:00:02,500", "00:00:00,500"), "line 2: the cue ends before"),
        ("a.srt", SRT.replace("01:00:03,000 --> 01:00:04,000\n", ""), "line 6: cue 2 has no line of times"),
        ("a.srt", SRT[: SRT.index(":03,")], "line 6: cue 2 has no line of times"),
        ("a.srt", "u1 yes\n", "no line of times"),
        ("a.json", {"params": {"translate": True}, "transcription": []}, "a translation"),
        ("a.json", {"segments": [SEGMENT | {"start": "soon"}]}, "entry 1 of segments: expected a time"),
        ("a.json", '{"text": "a", "segm', "not valid JSON"),
        ("a.json", "", "a.json: not valid JSON .it is empty"),
        pytest.param("a.json", "[" + "9" * 5000 + "]", "a.json: .* too many digits", id="long number"),
        ("a.json", [{"id": "u", "text": "a", str(n): 1} for n in range(999)], "entry 999: .* different keys"),
        ("a.jsonl", {"id": "u", "alternatives": [{"text": "a", "score": -(10**400)}]}, "line 1: the list needs"),
        ("a.jsonl", {"id": "u", "alternatives": [{"text": "a", "tokens": [[1]]}]}, "line 1: the list needs"),
        ("a.jsonl", {"id": "u", "alternatives": [{"text": "a", "score": -float("inf")}]}, "jsonl, utterance u: every"),
        ("a.jsonl", {"id": "u", "recording_id": "r", "start": float("nan"), "duration": 1}, "line 1: .* be finite"),
        ("a.tsv", "start_ms\tend_ms\ttext\n0\t2,500\ta\n", "line 2: the comma in '2,500' may mark"),
        ("a.csv", TABLE + "u2,bob,no, thanks\n", "line 5: there are more cells"),
        ("a.csv", TABLE + "u2,,no\n", "line 5: the source is empty"),
        ("a.csv", "id,who,text\nu1,ann,a\nu1,bob,b\n", "line 3: utterance u1 appears twice"),
        ("a.csv", "u1,ann,a\nu1,bob,b\n", "needs a header"),
        ("a.csv", TABLE, "holds 2 sources"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_transcripts(written(tmp_path, name, content))


def test_lists_may_be_one_json_array(tmp_path):
    lists = [{"id": "u", "alternatives": [{"text": "a", "score": -2}, {"text": "b", "score": -1}]}]
    assert read_transcripts(written(tmp_path, "a.json", json.dumps(lists, indent=2))).texts == {"u": "b"}


def test_a_folder_gives_each_recording_once(tmp_path):
    files = {
        "a.json": {"segments": [SEGMENT]},
        "a.srt": SRT,
        "a.txt": "Enter",
        "in/b.txt": "It is\n2 now.\n",
        "b.wav": "",
    }
    files |= {"19-198.trans.txt": "19-198-0000 ONE\n19-198-0001 TWO\n", "._a.srt": "\0"}
    for name, content in files.items():
        written(tmp_path, name, content)
    folder = read_transcripts(tmp_path)
    assert folder.texts == {"19-198-0000": "ONE", "19-198-0001": "TWO", "in/b": "It is 2 now."}
    assert [segment.text for segments in folder.channels.values() for segment in segments] == ["Enter 2981."]
    written(tmp_path, "again.txt", "19-198-0000 WON\n19-198-0001 TOO\n")
    with pytest.raises(ValueError, match="19-198-0000 appears also in"):
        read_transcripts(tmp_path)


def test_ids_match_across_extensions_and_leading_folders():
    names = ["a", "b.WAV", "/data/x/c.flac", "train/d", "e.1", "my%20talk", "f.wav", "f.mp3"]
    known = ["a.mp3", "in/b", "x/c.wav", "y/c.wav", "test/d", "e", "my talk.wav", "f.wav"]
    expected = {
        "a": "a.mp3",
        "b.WAV": "in/b",
        "/data/x/c.flac": "x/c.wav",
        "my%20talk": "my talk.wav",
        "f.wav": "f.wav",
    }
    assert matched_ids(names, known, "file") == expected
    with pytest.raises(ValueError, match=r"c could be x/c\.wav or y/c\.wav"):
        matched_ids(["c"], known, "file")
    with pytest.raises(ValueError, match=r"both e\.wav and e\.mp3"):
        matched_ids(["e.wav", "e.mp3"], known, "file")


def test_score_reads_subtitles_as_their_words(tmp_path):
    reference = written(tmp_path, "text", "talk.wav Enter 2981 8 more\n")
    assert "WER 50.00%" in command(
        "score", "--reference", reference, "--hypothesis", written(tmp_path, "talk.srt", SRT)
    )
