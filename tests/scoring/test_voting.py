"""The graph command's votes, against rover and enumeration."""

import itertools
import json
import random
import subprocess
import unicodedata

import kaldialign
import pytest
from lhotse import SupervisionSegment, SupervisionSet
from test_scoring import needs_sctk
from tones import command

import gtc_k2 as gtc
from gtc_k2.data.transcripts.files import read_texts
from gtc_k2.scoring.network_quality import quality


def run_graph(folder, sources, *options, output="vote.txt", fails=False):
    """The file that `graph` writes for sources with these contents, or its error."""
    paths = [folder / f"source{number}" for number in range(len(sources))]
    for path, text in zip(paths, sources, strict=True):
        path.write_text(text, encoding="utf-8")
    message = command("graph", *paths, "--output", folder / output, *options, fails=fails)
    return message if fails else (folder / output).read_text("utf-8")


@pytest.mark.parametrize(
    ("texts", "consensus"),
    [
        (["tieng viet", "tiếng việt", unicodedata.normalize("NFD", "tiếng việt")], "tiếng việt"),
        (["金天天气很好", "今天天器很好", "今天天气很号"], "今天天气很好"),
        (["金天 天气 很好", "今天天器很好", "今天 天气 很号"], "今天 天气 很好"),
        (["金天 天气 很好", "今天天器很好", "今天天气很号"], "今天天气很好"),
        (["我用iPhone打 call me", "我用iPhone大 call me", "你用 iPhone 打 call"], "我用iPhone打 call me"),
        (["啊 今天 很好", "今天 很好", "今天 好"], "今天 很好"),
        (["five * three {background noise}"] * 2, "five * three {background noise}"),
    ],
)
def test_the_consensus(tmp_path, texts, consensus):
    assert run_graph(tmp_path, [f"u1 {text}\n" for text in texts]) == f"u1 {consensus}\n"


def test_a_star_is_a_wildcard_only_beside_other_markup(tmp_path):
    assert "<wildcard>" not in run_graph(tmp_path, ["u1 five * three\n"], output="u.fst.txt")
    assert "<wildcard>" in run_graph(tmp_path, ["u1 <any> * three\n"], output="u.fst.txt")


@needs_sctk
def test_ctm_sources_give_the_consensus_of_rover(tmp_path):
    rng = random.Random(0)
    sources = ["", "", ""]
    for recording, channel, position in itertools.product(range(8), "AB", range(12)):
        wrong_source = rng.randrange(3)
        for index in range(3):
            word = f"w{position}" if index != wrong_source or position % 2 else rng.choice(["", "x", "y"])
            sources[index] += f"r{recording} {channel} {position * 0.3:.2f} 0.25 {word} 1.0\n" * bool(word)
    run_graph(tmp_path, sources)
    inputs = [part for index in range(3) for part in ("-h", tmp_path / f"source{index}", "ctm")]
    subprocess.run(["sctk", "rover", *inputs, "-o", tmp_path / "rover", "-m", "meth1"], capture_output=True, check=True)
    expected = {}
    for recording, channel, _, _, word, *_ in map(str.split, (tmp_path / "rover").read_text().splitlines()):
        expected.setdefault(f"{recording}-{channel.upper()}", []).append(word)
    assert {name: text.split() for name, text in read_texts(tmp_path / "vote.txt").items()} == expected


def test_stm_ctm_and_kaldi_text_meet_by_recording(tmp_path):
    sources = [
        "rec A ann 1.0 2.0 sat\nrec A ann 0.0 1.0 a hat\n",
        "rec 1 0.1 0.2 a\nrec 1 0.5 0.2 cat\nrec 1 1.5 0.2 sit\n",
        "rec the cat sat",
    ]
    assert run_graph(tmp_path, sources) == "rec a cat sat\n"


def test_the_oracle_of_a_reference_with_alternations_is_that_of_enumeration():
    rng = random.Random(0)
    for _ in range(60):
        network = gtc.confusion_network([rng.choices("abc", k=rng.randrange(5)) for _ in range(2)])
        groups = [[rng.choices("abcd", k=rng.randrange(3)) for _ in range(2)] for _ in range(3)]
        reference = "a " + " ".join("{ " + " / ".join(" ".join(way) or "@" for way in ways) + " }" for ways in groups)
        least = min(
            kaldialign.edit_distance(["a", *itertools.chain(*ways)], [word for word in path if word])["total"]
            for ways in itertools.product(*groups)
            for path in itertools.product(*network.slots)
        )
        report = quality({"u": network}, {"u": reference})
        words = sum(word is not None for slot in network.slots for word in slot)
        assert report["oracle WER"] * words == pytest.approx(100 * least * report["density"])


def test_a_bad_utterance_is_named_and_many_end_the_command(tmp_path):
    bad = "{ a / b"

    def source(bad_ones):
        return "".join(f"u{number} {bad if number < bad_ones else 'a'}\n" for number in range(40))

    assert len(run_graph(tmp_path, [source(2), source(0)]).splitlines()) == 38
    assert json.loads((tmp_path / "vote.txt.skipped.json").read_text()).keys() == {"u0", "u1"}
    assert "3 of 40 utterances" in run_graph(tmp_path, [source(3), source(0)], fails=True)


def test_a_word_that_sausages_cannot_hold_costs_only_its_utterance(tmp_path):
    assert run_graph(tmp_path, ["u1 [ noise ]\nu2 [noise]\n"], output="all.sau") == "u2 [ [noise] 1 ]\n"


def test_an_utterance_without_a_transcript(tmp_path):
    path = tmp_path / "supervisions.jsonl"
    texts = {"u1": "a", "u2": None}
    SupervisionSet.from_segments(SupervisionSegment(name, name, 0, 1, text=texts[name]) for name in texts).to_file(path)
    command("graph", path, "--output", tmp_path / "vote.txt")
    assert (tmp_path / "vote.txt").read_text() == "u1 a\n"
    assert "u2" in (tmp_path / "vote.txt.skipped.json").read_text()
    assert "u2 has no transcript" in command(
        "score", "--reference", path, "--hypothesis", tmp_path / "vote.txt", fails=True
    )


def test_faults_of_the_whole_command(tmp_path):
    assert "share no id" in run_graph(tmp_path, ["u1 a\n", "u1 b\n", "U1 a\n"], fails=True)
    assert "Error: prune must be" in run_graph(tmp_path, ["u1 a\nu2 b\n"], "--prune", 2, fails=True)
    (tmp_path / "u.syms").write_text("u1 a\n")
    options = "--reference", tmp_path / "u.syms"
    assert "u.syms is also an input" in run_graph(tmp_path, ["u1 a\n"], *options, output="u.fst.txt", fails=True)
