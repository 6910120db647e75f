"""Each transcript file is read in its own format, whatever its name, or is refused."""

import random

import pytest
from fuzzing import ROUNDS, damaged

from gtc_k2.data.transcripts.files import read_texts, read_transcripts, read_written_texts, write_texts
from gtc_k2.data.transcripts.pairing import paired
from gtc_k2.scoring.error_rates import count_errors


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u1 yes (laughs)\nu2 no (coughs)\n", {"u1": "yes (laughs)", "u2": "no (coughs)"}),
        ("ann yes (laughs)\nbob no (laughs)\n", {"ann": "yes (laughs)", "bob": "no (laughs)"}),
        ("ann\tyes (laughs)\n", {"ann": "yes (laughs)"}),
        ("7 born (in 1999)\n", {"7": "born (in 1999)"}),
        ("yes (laughs) (u1)\n2 more (u2)\n", {"u1": "yes (laughs)", "u2": "2 more"}),
        ("u1\ta b\nu2\tc\td\t\n", {"u1": "a b", "u2": "c\td"}),
        ("u1\ta\tb\nu2\tc\td\n", {"u1": "a\tb", "u2": "c\td"}),
        ("u1 a b\t\nu2 c\t\n", {"u1": "a b", "u2": "c"}),
        ("u1 a\tb\nu2 c\n", {"u1": "a\tb", "u2": "c"}),
        ("take 1\ta b\nu2 c\n", {"take 1": "a b", "u2": "c"}),
        ("u1 1 2 3 4\nu2 1 5 6 7 8\n", {"u1": "1 2 3 4", "u2": "1 5 6 7 8"}),
        ("u1 from 3.50 4.20 dollars\n", {"u1": "from 3.50 4.20 dollars"}),
        ("u1 text\nu2 yes, text, no\n", {"u1": "text", "u2": "yes, text, no"}),
        ("Lee,Ann-1 yes\nLee,Ann-2 no\n", {"Lee,Ann-1": "yes", "Lee,Ann-2": "no"}),
        ("id,text\nu1,yes please\n", {"u1": "yes please"}),
        ("utt_id\ttranscript\nu1\tyes please\n", {"u1": "yes please"}),
        ("Results\nclient_id\tpath\tsentence\nc1\ta.mp3\tyes please\n", {"a.mp3": "yes please"}),
    ],
)
def test_texts_that_resemble_another_format(tmp_path, text, expected):
    (tmp_path / "text").write_text(text)
    assert read_texts(tmp_path / "text") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("rec 1 0.1 0.2 a 0.9\n", "CTM"),
        ("rec A 0 1 a\n", "CTM"),
        ("one mono 0.1 0.2 a\ntwo mono 0.1 0.2 b\n", "CTM"),
        ("one 1 1001 0.0 1.5 a b\ntwo 1 1002 0.0 1.5 c\n", "STM"),
        ("rec A ann 0 2 <o,f0,male> a b\n", "STM"),
        ("rec 1 0.1 0.2 a\nrec 1 0,5 0.2 b\n", "line 2: expected a time"),
        ("rec 1 0.1 0.2 a\nrec 1 0.5 0.2 new york\n", "line 2: a CTM line"),
        ("a b (u1)\nc d\ne (u3)\n", "line 2: a trn line"),
        ("ann yes (laughs)\n", "may be ann or laughs"),
        ("1\n00:00:01,000 --> 00:00:02,000\nyes\n", "subtitles"),
        ("WEBVTT\n\n00:01.000 --> 00:02.000\nyes\n", "subtitles"),
        ('File type = "ooTextFile"\nObject class = "TextGrid"\n', "TextGrid"),
        ('{"segments": [{"start": 0, "end": 1, "text": " yes"}]}', "has times"),
        ('{"audio_filepath": "a.wav", "text": "yes"}\n', "NeMo"),
        ("ID TEXT\nu1 yes please\n", "table"),
        ("name of clip\twhat was said\nu1\tyes please\nu2\tno\n", "table"),
        ("u1\tann\tyes please\nu2\tbob\tno\n", "table"),
        ("0.0\t1.5\tyes\n1.5\t2.0\tno\n", "table"),
        ("u1|yes please\nu2|no\n", "table"),
    ],
)
def test_other_formats_are_never_read_as_kaldi_text(tmp_path, text, cause):
    (tmp_path / "text").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_texts(tmp_path / "text")


@pytest.mark.parametrize(
    ("text", "cause"), [('{"size": 3}', "neither a recogniser's result"), ('{"audio_filepath": "a"}', "NeMo")]
)
def test_other_json_is_not_taken_for_a_manifest(tmp_path, text, cause):
    (tmp_path / "text.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_texts(tmp_path / "text.json")


@pytest.mark.parametrize(
    "texts", [{"a": "yes (u1)"}, {"id": "text"}, {"01 intro": "", "02 end": ""}, {"u": "1 0.5 0.5 a"}]
)
def test_written_texts_are_read_back_whatever_they_resemble(tmp_path, texts):
    write_texts(tmp_path / "text", texts)
    assert read_written_texts(tmp_path / "text") == texts


SAMPLES = [
    ";; about\n{ a / b { c / @ } } (uh) d (u1)\ne (u2 -30)\n",
    "u1\ta b\nu2 { c / d }\n",
    "r A ann 0.0 1.5 <o,f0,male> a { b / c }\nr A gap 1.5 2.0 ignore_time_segment_in_scoring\nr B bob 0.5 1.0 d\n",
    "r 1 0.1 0.2 a 0.9\nr 1 * * <ALT_BEGIN>\nr 1 0.5 0.2 b\nr 1 * * <ALT>\nr 1 * * <ALT_END>\nr 2 0.6 0.1 d\n",
]


@pytest.mark.parametrize("sample", SAMPLES, ids=["trn", "kaldi", "stm", "ctm"])
def test_a_damaged_reference_is_scored_or_refused(tmp_path, sample):
    rng = random.Random(0)
    (tmp_path / "hyp").write_text("u1 a d\n" if "u1" in sample else "r A 0.1 0.2 a\nr B 0.6 0.1 d\n")
    hypothesis = read_transcripts(tmp_path / "hyp")
    outcomes = []
    for text in [sample, *(damaged(sample, rng) for _ in range(ROUNDS))]:
        (tmp_path / "ref").write_text(text, encoding="utf-8")
        try:
            count_errors(*paired(read_transcripts(tmp_path / "ref"), hypothesis), optional_words=True)
            outcomes.append("scored")
        except ValueError as error:
            named = any(part in str(error) for part in (str(tmp_path), "reference"))
            outcomes.append("refused" if named else str(error))
    assert outcomes[0] == "scored"
    assert set(outcomes) == {"scored", "refused"}
