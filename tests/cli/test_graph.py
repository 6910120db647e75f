"""The graph command, from the files of several sources to a manifest that trains."""

import json
from dataclasses import replace

import pytest
from lhotse import CutSet, SupervisionSegment
from tones import TINY, command, sung

import gtc_k2 as gtc
from gtc_k2.data.manifests.stored_labels import field_of, is_pseudo, with_field


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")


def srt(*cues):
    return "".join(f"1\n00:00:{start:06.3f} --> 00:00:{end:06.3f}\n{text}\n\n" for start, end, text in cues)


def whisper(*segments):
    return {"segments": [{"start": start, "end": end, "text": text} for start, end, text in segments]}


def segmented(cut, *spans, channel=0):
    supervisions = [
        SupervisionSegment(name, cut.recording_id, start, end - start, channel, text)
        for name, start, end, text in spans
    ]
    return replace(cut, supervisions=supervisions)


@pytest.fixture
def talk(folder):
    """A recording of 6.1 seconds with three utterances, as cuts.jsonl."""
    cut = sung(folder, "talk", "do re mi fa " * 5)
    CutSet([segmented(cut, ("u1", 0, 2, "old"), ("u2", 2, 4, None), ("u3", 4, 6, None))]).to_file("cuts.jsonl")
    return cut


def merged(*arguments):
    command("graph", *arguments, "--cuts", "cuts.jsonl", "--output", "merged.jsonl")
    return {cut.supervisions[0].id: cut.supervisions[0] for cut in CutSet.from_file("merged.jsonl")}


def texts_by_source(supervision):
    return {entry["name"]: entry["text"] for entry in gtc.alternatives_of(supervision)}


def consensus(folder, *arguments):
    command("graph", *arguments, "--output", "vote.txt")
    return (folder / "vote.txt").read_text("utf-8")


def test_differently_segmented_sources_meet_on_the_cuts(folder, talk):
    files = {
        "whisper/talk.wav.json": whisper((0, 3, " Enter 2981. Then"), (3, 6, " go home. Thanks.")),
        "subtitles/talk.srt": srt((0.2, 1, "Enter"), (1, 6, "2981, then go hum. Thanks!")),
        "plain/talk.txt": "Enter 2981.\nThen go home. Thanks.",
        "text": "u1 ENTER TWO NINE EIGHT ONE\nu2.flac THEN GO HOME\nu3 THANKS\n",
    }
    write(folder, files)
    labels = merged("whisper", "subtitles", "plain", "text", "--model", "text=hf:my/model")
    assert [supervision.text for supervision in labels.values()] == [
        "enter two nine eight one",
        "then go home",
        "thanks",
    ]
    expected = {
        "whisper": "Then go home.",
        "subtitles": "then go hum.",
        "plain": "Then go home.",
        "text": "THEN GO HOME",
    }
    assert texts_by_source(labels["u2"]) == expected
    assert [entry.get("model") for entry in gtc.alternatives_of(labels["u2"])] == ["unknown", None, None, "hf:my/model"]
    assert [field_of(supervision)["original_text"] for supervision in labels.values()] == ["old", None, None]
    models = {"text": "hf:my/model"}
    in_python = gtc.merge_transcripts(["whisper", "subtitles", "plain", "text"], "cuts.jsonl", models=models)
    assert [cut.supervisions[0] for cut in in_python] == list(labels.values())


def test_what_is_left_out_is_named(folder, talk, caplog):
    write(folder, {"a/talk.srt": srt((0, 2, "do re"), (8, 9, "mi fa")), "a/other.srt": srt((0, 1, "do"))})
    write(folder, {"b/talk.srt": srt((0, 2, "do re")), "c/talk.json": whisper((0, 2, "do re"), (4, 6, "bye bye"))})
    assert merged("a", "b", "c").keys() == {"u1"}
    assert json.loads((folder / "merged.jsonl.skipped.json").read_text()).keys() == {"u2", "u3"}
    assert "and are left out: 2," in caplog.text
    assert "not in the cuts: 1, such as other" in caplog.text
    assert texts_by_source(merged("b", "c")["u3"]) == {"c": "bye bye"}


def test_pseudo_labels_keep_their_lists_and_are_dealt_by_time_if_their_ids_mislead(folder, talk):
    def labelled(supervision):
        nbest = [{"text": supervision.text, "tokens": [1], "score": -1}, {"text": "fa", "tokens": [4], "score": -3}]
        return with_field(supervision, alternatives=nbest, tokenizer="other")

    cut = segmented(talk, ("u2", 0, 2, "do re"), ("u3", 2, 3, "mi"), ("u4", 3, 4, "mi do"))
    CutSet([cut.map_supervisions(labelled)]).to_file("pseudo.jsonl")
    labels = merged("pseudo.jsonl")
    source = {"model": "unknown", "name": "pseudo"}
    assert gtc.alternatives_of(labels["u1"]) == [
        {"text": "do re", "score": -1} | source,
        {"text": "fa", "score": -3} | source,
    ]
    assert gtc.alternatives_of(labels["u2"]) == [{"text": "mi mi do"} | source]
    assert "tokenizer" not in field_of(labels["u1"])
    assert consensus(folder, "pseudo.jsonl", "pseudo.jsonl") == "u2 do re\nu3 mi\nu4 mi do\n"


def test_the_files_of_a_glob_are_one_source(folder):
    CutSet([sung(folder, name, "do") for name in "ab"]).to_file("cuts.jsonl")
    write(folder, {"base/a.json": whisper((0, 1, "re")), "base/b.json": {"text": "mi"}, "a.txt": "fa"})
    labels = merged("base/a.json", "base/b.json", "a.txt")
    assert [*map(texts_by_source, labels.values())] == [{"base": "re", "a": "fa"}, {"base": "mi"}]


def test_lists_that_only_happen_to_be_named_like_recordings_stay_apart(folder):
    cuts = [segmented(sung(folder, name, "do re"), (f"u{name}", 0, 0.5, None)) for name in "123"]
    write(folder, {f"{name}.txt": f"u1 do {word}\nu2 mi\nu3 fa\n" for name, word in enumerate(["mi", "re", "re"], 1)})
    merged = gtc.merge_transcripts(["1.txt", "2.txt", "3.txt"], cuts)
    assert [cut.supervisions[0].text for cut in merged] == ["do re", "mi", "fa"]


def test_workers_who_transcribe_different_parts_do_not_outvote_each_other(folder, talk):
    write(folder, {"a.csv": "id,source,start,end,text\ntalk,a,0,1,do re\ntalk,b,2.5,3,mi\ntalk,c,4.5,6,fa do\n"})
    assert [supervision.text for supervision in merged("a.csv").values()] == ["do re", "mi", "fa do"]
    assert consensus(folder, "a.csv") == "talk do re mi fa do\n"


def test_each_channel_keeps_its_own_words(folder):
    cut = sung(folder, "call", "do re mi fa", channels=2)
    sides = [segmented(cut, (name, 0, 1, None), channel=channel) for channel, name in enumerate("ab")]
    CutSet([replace(cut, supervisions=sides[0].supervisions + sides[1].supervisions)]).to_file("cuts.jsonl")
    write(folder, {"a.ctm": "call 2 0.1 0.3 re\ncall 1 0.2 0.3 do\n"})
    assert {name: supervision.text for name, supervision in merged("a.ctm").items()} == {"a": "do", "b": "re"}


def test_without_cuts_only_words_near_in_time_are_aligned(folder):
    write(folder, {"a/talk.srt": srt((0, 1, "yes"), (30, 31, "no")), "b/talk.json": whisper((30, 31, "yes"))})
    command("graph", "a", "b", "--weight", "a=3", "--output", "all.sau")
    assert (folder / "all.sau").read_text() == "talk [ yes 0.75 <eps> 0.25 ] [ no 0.75 yes 0.25 ]\n"


def test_a_table_with_alternations_and_weights_by_name(folder):
    write(folder, {"crowd.csv": "id,source,text\nu,ann,i { saw / sore } it\nu,bob,i sore it\nu,eve,i see it\n"})
    assert consensus(folder, "crowd.csv") == "u i sore it\n"
    assert consensus(folder, "crowd.csv", "--weight", "eve=2") == "u i see it\n"
    assert consensus(folder, "crowd.csv", "--weight", "bob=0", "--weight", "eve=0.1") == "u i saw it\n"


def test_characters_are_voted_on_one_by_one(folder):
    write(folder, {"a": "p.png Tota1: 12\n", "b": "p T0tal: 12\n", "c": "p Total:12\n", "truth": "p Total: 13\n"})
    report = command("graph", "a", "b", "c", "--characters", "--output", "vote.txt", "--reference", "truth")
    assert (folder / "vote.txt").read_text() == "p.png Total: 12\n"
    assert report.startswith("consensus CER 11.11")
    command("graph", "a", "b", "c", "--characters", "--output", "all.sau")
    assert "[ <space> 0.666666667 <eps> 0.333333333 ]" in (folder / "all.sau").read_text()


def test_texts_are_read_aloud_only_if_their_styles_differ(folder):
    write(folder, {"a": "u Pay $5.\n", "b": "u PAY FIVE DOLLARS\n", "zh": "u 今天，3号。\n", "plain": "u 今天3号\n"})  # noqa: RUF001
    assert consensus(folder, "a", "a") == "u Pay $5.\n"
    assert consensus(folder, "a", "b") == consensus(folder, "a", "--spoken") == "u pay five dollars\n"
    assert consensus(folder, "zh", "plain") == "u 今天3号\n"
    assert "consensus WER 0.00" in command("graph", "a", "b", "--output", "all.sau", "--reference", "a")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("other.srt --cuts cuts.jsonl", "share no id: it has other, and they have talk"),
        ("talk.txt --cuts cuts.jsonl", "no other source shows where its words belong"),
        ("late/talk.srt --cuts cuts.jsonl", "no word lies within"),
        ("other.srt", "give --cuts"),
        ("text --cuts cuts.jsonl --prune 0.1", "train with labels.prune"),
        ("text --cuts cuts.jsonl --weight bob=2", "no source is called bob; there are text"),
        ("text --cuts cuts.jsonl --weight 1 --weight 2", "1 sources and 2 weights"),
        ("text --cuts cuts.jsonl --weight heavy", "must be a number"),
        (". --cuts cuts.jsonl", "would be read as a part of"),
    ],
)
def test_faults(folder, talk, arguments, cause):
    write(
        folder,
        {"other.srt": srt((0, 1, "do")), "late/talk.srt": srt((50, 51, "do")), "talk.txt": "do re", "text": "u1 do"},
    )
    assert cause in command("graph", *arguments.split(), "--output", "merged.jsonl", fails=True)
    assert not (folder / "merged.jsonl").exists()


def test_a_source_is_added_to_a_supervision():
    plain = gtc.with_source(SupervisionSegment("u", "r", 0, 1, text="old"), "a", name="ann")
    assert field_of(plain) == {"version": 1, "alternatives": [{"text": "a", "name": "ann"}]}
    pseudo = with_field(plain, alternatives=[{"text": "a", "tokens": [1], "score": -1}], tokenizer="other")
    both = gtc.with_source(pseudo, ["b", "c"], [0, -1], weight=2, model="base")
    source = {"weight": 2, "model": "base", "source": 1}
    expected = [
        {"text": "a", "score": -1, "model": "unknown"},
        {"text": "b", "score": 0} | source,
        {"text": "c", "score": -1} | source,
    ]
    assert field_of(both) == {"version": 2, "alternatives": expected}
    assert is_pseudo(both)
    assert not is_pseudo(gtc.with_source(both, "d"))
    with pytest.raises(ValueError, match="already has the source ann"):
        gtc.with_source(plain, "b", name="ann")
    with pytest.raises(ValueError, match="above 0"):
        gtc.with_source(plain, "b", weight=-1)


def test_merged_sources_teach_a_model(corpus, folder):
    """Each of three sources gets a different third of the utterances wrong, and they are written in three styles."""
    cuts = CutSet.from_file(corpus / "transcribed.jsonl.gz").to_eager()
    cuts.drop_supervisions().to_file("cuts.jsonl")
    files = {"text": ""}
    for number, cut in enumerate(cuts):
        name = cut.recording_id
        words = cut.supervisions[0].text.split()
        texts = [" ".join([words[1], *words[1:]] if number % 3 == source else words) for source in range(3)]
        files[f"whisper/{name}.json"] = whisper((0, 30, f" {texts[0].capitalize()}."))
        files[f"subtitles/{name}.srt"] = srt((0, 1, f"<i>{texts[1]}!</i>"))
        files["text"] += f"{name}.wav {texts[2].upper()}\n"
    write(folder, files)
    labels = merged("whisper", "subtitles", "text")
    assert [supervision.text for supervision in labels.values()] == [cut.supervisions[0].text for cut in cuts]
    command("train", "--cuts", "merged.jsonl", "--exp-dir", "exp", *TINY)
    command("decode", "--model", "exp", "--cuts", corpus / "test.jsonl.gz", "--output", "test.txt", "workers=0")
    assert "WER 0.00%" in command("score", "--reference", corpus / "test.jsonl.gz", "--hypothesis", "test.txt")
