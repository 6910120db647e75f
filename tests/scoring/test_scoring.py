"""Error rates, against sclite."""

import json
import random
import re
import shutil
import subprocess
import sys
import unicodedata

import pytest
from lhotse import CutSet, SupervisionSegment
from lhotse.supervision import AlignmentItem
from tones import command, sung

from gtc_k2.data.manifests.io import as_utterances
from gtc_k2.data.transcripts.files import read_texts, read_transcripts, reference_texts
from gtc_k2.data.transcripts.pairing import paired
from gtc_k2.data.transcripts.timings import write_ctm
from gtc_k2.scoring.error_rates import compare_systems, count_errors, word_alignments

needs_sctk = pytest.mark.skipif(shutil.which("sctk") is None, reason="NIST's SCTK is not installed")
WORDS = ["a", "b", "ab", "c", "dd"]


def run_score(folder, reference, *hypotheses, options=(), fails=False):
    """The output of `score` on files with these contents, whose names say nothing of their formats."""
    arguments = []
    for number, text in enumerate([reference, *hypotheses]):
        (folder / f"{number}.txt").write_text(text, encoding="utf-8")
        arguments += ["--hypothesis" if number else "--reference", folder / f"{number}.txt"]
    return command("score", *arguments, *options, fails=fails)


def errors_and_length(folder, reference, hypothesis, *options, rate="wer"):
    counts = json.loads(run_score(folder, reference, hypothesis, options=["--json", *options]))["systems"][0][rate]
    return counts["substitutions"] + counts["insertions"] + counts["deletions"], counts["length"]


def random_text(rng, length, depth=0, words=WORDS):
    def alternation():
        choices = [random_text(rng, rng.randrange(3), depth - 1, words) or "@" for _ in range(rng.randint(2, 3))]
        return "{ " + " / ".join(choices) + " }"

    return " ".join(alternation() if depth and rng.random() < 0.25 else rng.choice(words) for _ in range(length))


def sclite(*arguments):
    """Each utterance's length, substitutions, insertions and deletions."""
    run = subprocess.run(
        ["sctk", "sclite", *arguments, "-o", "pra", "stdout"], capture_output=True, text=True, check=True
    )
    rows = [[*map(int, row)] for row in re.findall(r"\(#C #S #D #I\) (\d+) (\d+) (\d+) (\d+)", run.stdout)]
    return [[right + wrong + deleted, wrong, inserted, deleted] for right, wrong, deleted, inserted in rows]


def test_the_report(tmp_path):
    (tmp_path / "ref").write_text("<s> ONE two three </s> (a)\nfour five (b)\nsix (c)\n(d)\n")
    (tmp_path / "hyp").write_text("b four five five\na one too\nd uh\n")
    files = ["--reference", tmp_path / "ref", "--hypothesis", tmp_path / "hyp"]
    report = command("score", *files, "--ignore-case", "--alignments", tmp_path / "aligned")
    assert re.search(r"WER 83.33% \(.*\) of 6 words: 1 substitutions, 2 insertions, 2 deletions", report)
    assert re.search(r"CER 68.18% \(.*\) of 22 characters", report)
    assert "1 utterances have no hypothesis and count as deleted, such as c" in report
    assert "c\nREF six\nHYP *\n    D\n" in (tmp_path / "aligned").read_text()
    both = json.loads(command("score", *files, "--hypothesis", tmp_path / "ref", "--json"))
    assert [system["wer"]["rate"] for system in both["systems"]] == [100, 0]
    assert both["comparison"]["probability_of_improvement"] == 1
    assert "no reference" in command(
        "score", "--reference", tmp_path / "hyp", "--hypothesis", tmp_path / "ref", fails=True
    )


def test_intervals_match_the_binomial():
    references = {str(index): "x" for index in range(2500)}
    worse, better = (
        count_errors(references, {name: "xy"[int(name) < wrong] for name in references}) for wrong in (500, 475)
    )
    assert worse.interval() == pytest.approx((20 - 1.96 * 0.8, 20 + 1.96 * 0.8), abs=0.12)
    paired = compare_systems(worse, better)  # far narrower than either interval, as the systems share their errors
    assert (paired.difference, *paired.interval) == pytest.approx((-1, -1.39, -0.61), abs=0.06)
    assert compare_systems(better, worse).probability_of_improvement == 0


@needs_sctk
@pytest.mark.parametrize(("depth", "flag"), [(0, ""), (0, "-c"), (0, "-c -D"), (3, ""), (3, "-D"), (3, "-c")])
def test_counts_agree_with_sclite(tmp_path, depth, flag):
    rng = random.Random(0)
    words = [*WORDS, "(a)", "(bc)"] if "-D" in flag or not flag else WORDS
    for name, nesting in [("ref", depth), ("hyp", 0)]:
        lines = [f"{random_text(rng, rng.randrange(10), nesting, words)} (s-{number:04})\n" for number in range(700)]
        (tmp_path / name).write_text(";; a comment\n" + "".join(lines))
    expected = sclite("-r", tmp_path / "ref", "trn", "-h", tmp_path / "hyp", "trn", "-i", "spu_id", *flag.split())
    texts = read_texts(tmp_path / "ref"), read_texts(tmp_path / "hyp")
    counts = count_errors(*texts, characters="-c" in flag, optional_words="-D" in flag).by_utterance
    if depth and "-c" in flag:  # sclite reorders the alternatives as it splits them, so only the costs must agree
        assert (counts @ [0, 4, 3, 3]).tolist() == [4 * row[1] + 3 * (row[2] + row[3]) for row in expected]
    else:
        assert counts.tolist() == expected
    if not flag:
        for pairs, hypothesis, row in zip(word_alignments(*texts).values(), texts[1].values(), expected, strict=True):
            assert [word for _, word in pairs if word] == hypothesis.split()
            assert [sum(bool(a) for a, _ in pairs), sum(a != b for a, b in pairs)] == [row[0], sum(row[1:])]


@needs_sctk
def test_words_go_to_segments_as_in_sclite(tmp_path):
    rng = random.Random(0)
    stm = []
    ctm = []
    for recording in range(30):
        for channel in "AB":
            for start in sorted(rng.sample(range(100), 6)):  # with gaps and overlaps
                text = random_text(rng, rng.randrange(5), 1) if rng.random() < 0.8 else "ignore_time_segment_in_scoring"
                times = f"{start / 10} {(start + rng.randint(1, 25)) / 10}"
                stm.append(f"r{recording:02} {channel} ann {times} {rng.choice(['', '<o,f0,male>'])} {text}\n")
            for start in sorted(rng.sample(range(130), 25)):
                ctm.append(f"r{recording:02} {channel} {start / 10} {rng.randint(1, 4) / 10} {rng.choice(WORDS)} 0.5\n")
    (tmp_path / "ref").write_text("".join(stm))
    (tmp_path / "hyp").write_text("".join(ctm))
    expected = sclite("-r", tmp_path / "ref", "stm", "-h", tmp_path / "hyp", "ctm")
    rng.shuffle(ctm)
    (tmp_path / "hyp").write_text("".join(ctm).replace(" A ", " 1 ").replace(" B ", " 2 "))
    texts = paired(read_transcripts(tmp_path / "ref"), read_transcripts(tmp_path / "hyp"))
    assert count_errors(*texts).by_utterance.tolist() == expected


CTM = "rec 1 0.1 0.2 a\nrec 1 0.5 0.2 cat\n"
CTM_ALTERNATION = "r A * * <ALT_BEGIN>\nr A 0 1.0 um\nr A * * <ALT>\nr A * * <ALT_END>\nr A 2 1.0 no\n"


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        (";; about\n{the / a} cat (u1)\n", "a cat (u1)\n", (0, 2)),
        ("a cat (u1)\n", "<s> a cat </s> (u1 -4021)\n", (0, 2)),
        ("u1 well {background noise} five * three\n", "u1 well five three\n", (3, 6)),
        ("u1 " + "{ a / b c / @ } " * 300 + "\n", "u1 " + "b c " * 200, (0, 400)),
        ("u1 tiếng việt\n", unicodedata.normalize("NFD", "u1 tiếng việt\n"), (0, 2)),
        ("u1 我用iPhone打电话\n", "u1 我 用 iPad 打电画\n", (2, 6)),
        ("u1 {这/那}个\n", "u1 那个\n", (0, 2)),
        (CTM, CTM.replace("cat", "hat").replace(" 1 ", " A "), (1, 2)),
        (CTM, CTM.replace(" 1 ", " 0 ") + "rec 0 0.7 0.2 <eps>\n", (0, 2)),
        ("rec a hat\n", CTM, (1, 2)),
        (CTM, "rec a hat\n", (1, 2)),
        ("rec-A a cat\nrec-B no\n", CTM + "rec 2 0.2 0.1 go\n", (1, 3)),
        ("rec 1 ann 0.0 1.0 <unk> cat\n", CTM, (1, 2)),
        ("rec 1 ann 0.0 0.4 a\nrec 1 bob 0.4 1.0 cat\nother 1 bob 0.0 1.0 no\n", CTM, (1, 3)),
        ("rec 1 ann 0.0 1.0 <o, f0, male> a cat\n", CTM, (0, 2)),
        (CTM_ALTERNATION, "r no\n", (0, 1)),
        (CTM_ALTERNATION, "r um no\n", (0, 2)),
    ],
)
def test_pairs_of_files(tmp_path, reference, hypothesis, expected):
    assert errors_and_length(tmp_path, reference, hypothesis) == expected


@pytest.mark.parametrize(
    ("reference", "hypotheses", "message"),
    [
        ("u1 a\n", ["u1 { a / b }\n"], "hypothesis of utterance u1 has alternations"),
        ("u1 a\nu2 { a / b\n", ["u1 a\n"], "reference of utterance u2: .* never closed"),
        ("u1 " + "{ a / " * 60 + "}" * 60, ["u1 a\n"], "nested more than"),
        ("u1 a cat\n", [CTM], "share no id.*name recordings"),
        ("rec B ann 0.0 1.0 a cat\n", [CTM], "channel A of recording rec"),
        ("rec 1 x 0.0 1.0 IGNORE_TIME_SEGMENT_IN_SCORING\nrec 1 x 1.0 2.0 a\n", ["rec a\n"], "CTM hypothesis"),
        ("rec 1 ann 0.0 1.0 a cat\n", [CTM, "rec a cat\n"], "different utterances"),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, reference, hypotheses, message):
    assert re.search(message, run_score(tmp_path, reference, *hypotheses, fails=True))


def test_letter_case_and_unicode_form_together(tmp_path):
    texts = "u1 TIẾNG Việt\n", unicodedata.normalize("NFD", "u1 tiếng việt\n")
    assert errors_and_length(tmp_path, *texts) == (2, 2)
    assert errors_and_length(tmp_path, *texts, "--ignore-case", rate="cer") == (0, 9)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "options", "expected"),
    [
        ("ONE TWO THREE FOUR", "one two three for", [], ["25.00%"]),
        ("ONE TWO THREE FOUR", "one two three for", ["--ignore-case"], []),
        ("One two", "One too", [], []),
        ("One" + " two" * 199, "one" + " two" * 199, [], []),
    ],
    ids=["all words", "ignored", "same case", "one word in 200"],
)
def test_a_large_effect_of_letter_case_is_mentioned(tmp_path, caplog, reference, hypothesis, options, expected):
    run_score(tmp_path, f"u1 {reference}\n", f"u1 {hypothesis}\n", options=options)
    assert [message.split()[-1] for message in caplog.messages if "--ignore-case" in message] == expected


def test_the_report_names_a_mixed_error_rate(tmp_path):
    report = run_score(tmp_path, "u1 打电话 ok\n", "u1 打电 ok\n", options=["--alignments", tmp_path / "aligned"])
    assert "of 4 words and characters" in report
    assert "mixed error rate" in report
    assert (tmp_path / "aligned").read_text("utf-8") == "u1\nREF 打 电 话 ok\nHYP 打 电 *  ok\n          D\n\n"


def test_optional_words(tmp_path):
    texts = "a (uh) b (u1)\n", "a b (u1)\n"
    assert errors_and_length(tmp_path, *texts) == (1, 3)
    assert errors_and_length(tmp_path, *texts, "--optional-words", "--alignments", tmp_path / "aligned") == (0, 3)
    assert (tmp_path / "aligned").read_text() == "u1\nREF a (uh) b\nHYP a *    b\n\n\n"


def test_systems_that_take_paths_of_different_lengths_are_compared():
    references = {str(number): "{ a / b c d } e" for number in range(20)}
    short, long = (count_errors(references, dict.fromkeys(references, text)) for text in ["a x", "b c d x"])
    comparison = compare_systems(short, long)
    assert (comparison.difference, *comparison.interval) == (-25, -25, -25)
    with pytest.raises(ValueError, match="same references"):
        compare_systems(count_errors({"u": "a"}, {}), count_errors({"u": "a b"}, {}))


@pytest.mark.parametrize("layout", ["0.2.0", "current"])
def test_pseudo_labels_are_scored_and_voted_on_in_place_of_the_true_text(tmp_path, layout):
    cut = sung(tmp_path, "u", "do re")
    alternatives = [
        {"text": "do mi", "tokens": [1, 3], "score": -0.1},
        {"text": "do re", "tokens": [1, 2], "score": -3},
    ]
    cut.supervisions[0].custom = {"audio_filepath": "u.wav", "gtc": {"version": 1, "alternatives": alternatives}}
    if layout == "current":
        cut.supervisions[0].custom["gtc"]["original_text"] = "do re"
        cut.supervisions[0].text = "do mi"
    path = tmp_path / "labels.jsonl"
    CutSet.from_cuts([cut]).to_file(path)
    assert "WER 50.00%" in command("score", "--reference", path, "--hypothesis", path)
    assert "consensus WER 50.00" in command("graph", path, "--reference", path, "--output", tmp_path / "vote.txt")
    assert reference_texts([cut]) == read_texts(path) == {"u": "do re"}


def test_our_ctm_is_scored_against_its_manifest(tmp_path):
    cut = sung(tmp_path, "a call", "do re mi fa")
    words = {"u1": [("do", 0.1), ("re", 0.4)], "u2": [("mi", 0.7), ("mi", 1.0)]}
    cut.supervisions = [
        SupervisionSegment(name, "a call", start, 0.6, text=text)
        for name, start, text in [("u1", 0.05, "do re"), ("u2", 0.65, "mi fa")]
    ]
    for supervision in cut.supervisions:
        supervision.alignment = {
            "word": [AlignmentItem(word, start, 0.2, 1.0) for word, start in words[supervision.id]]
        }
    utterances = as_utterances([cut])
    CutSet.from_cuts(utterances).to_file(tmp_path / "cuts.jsonl")
    write_ctm(tmp_path / "words", utterances)
    assert paired(read_transcripts(tmp_path / "cuts.jsonl"), read_transcripts(tmp_path / "words")) == (
        {"u1": "do re", "u2": "mi fa"},
        {"u1": "do re", "u2": "mi mi"},
    )
    assert "WER 25.00%" in command("score", "--reference", tmp_path / "words", "--hypothesis", tmp_path / "cuts.jsonl")


def test_alignments_are_not_written_over_an_input(tmp_path):
    assert "also an input" in run_score(
        tmp_path, "u1 a", "u1 b", options=["--alignments", tmp_path / "1.txt"], fails=True
    )
    assert (tmp_path / "1.txt").read_text() == "u1 b"


def test_plain_files_are_scored_without_the_slow_imports(tmp_path):
    (tmp_path / "ref").write_text("rec 1 ann 0.0 1.0 a hat\n")
    (tmp_path / "hyp").write_text(CTM)
    program = (
        "import sys; from gtc_k2.cli import main;"
        "main(['score', '--reference', 'ref', '--hypothesis', 'hyp'], standalone_mode=False);"
        "print({'torch', 'lhotse', 'numba'} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "WER 50.00%" in run.stdout
    assert run.stdout.endswith("set()\n")
