import json
import subprocess
import sys
from importlib.util import find_spec

from lhotse import CutSet
from tones import TINY, command


def test_the_stages_one_by_one(corpus, teacher, tmp_path):
    pseudo = tmp_path / "pseudo.jsonl.gz"
    hypotheses = tmp_path / "hypotheses.txt"
    test = corpus / "test.jsonl.gz"
    command(
        "pseudo-label",
        "--model",
        teacher,
        "--cuts",
        corpus / "untranscribed.jsonl.gz",
        "--output",
        pseudo,
        "search.nbest=5",
    )
    for cut in CutSet.from_file(pseudo):
        entries = cut.supervisions[0].gtc["alternatives"]
        assert len({tuple(entry["tokens"]) for entry in entries}) == 5
        assert entries == sorted(entries, key=lambda entry: -entry["score"])
    command(
        "train",
        "--cuts",
        pseudo,
        "--tokens-from",
        teacher,
        "--exp-dir",
        tmp_path / "student",
        *TINY,
        "training.steps=200",
    )
    command("decode", "--model", tmp_path / "student", "--cuts", test, "--output", hypotheses, "search.method=greedy")
    assert (
        json.loads(command("score", "--reference", test, "--hypothesis", hypotheses, "--json"))["systems"][0]["wer"][
            "rate"
        ]
        < 10
    )


def test_self_training(corpus, tmp_path):
    parts = [
        word for part in ["transcribed", "untranscribed", "test"] for word in (f"--{part}", corpus / f"{part}.jsonl.gz")
    ]
    table = command("self-train", *parts, "--exp-dir", tmp_path, *TINY)
    results = json.loads((tmp_path / "results.json").read_text())
    assert max(results["seed"], results["one_best"], results["gtc"]) < 25
    logs = [json.loads((tmp_path / name / "training.json").read_text()) for name in ["one_best", "gtc"]]
    assert logs[0]["seen"] == logs[1]["seen"]
    assert logs[0]["losses"] != logs[1]["losses"]
    written = (tmp_path / "gtc" / "model.safetensors").stat().st_mtime_ns
    assert command("self-train", *parts, "--exp-dir", tmp_path, *TINY) == table
    assert (tmp_path / "gtc" / "model.safetensors").stat().st_mtime_ns == written


def test_bad_input_gives_one_line(corpus, teacher, tmp_path):
    test, out = corpus / "test.jsonl.gz", tmp_path / "out.txt"
    for message, arguments in {
        "no setting bean": ["decode", "--model", teacher, "--cuts", test, "--output", out, "bean=3"],
        "also an input": ["decode", "--model", teacher, "--cuts", test, "--output", test],
        "not a gtc-k2 checkpoint": ["decode", "--model", test, "--cuts", test, "--output", out],
        "must end in .jsonl": ["pseudo-label", "--model", teacher, "--cuts", test, "--output", out],
        "no transcript": ["train", "--cuts", corpus / "untranscribed.jsonl.gz", "--exp-dir", tmp_path / "exp"],
    }.items():
        (line,) = command(*arguments, fails=True).splitlines()
        assert message in line
    assert not any(tmp_path.iterdir())


def test_help_does_not_load_torch():
    code = """
import sys
from gtc_k2.cli import main
main(['train', '--help'], standalone_mode=False)
assert 'torch' not in sys.modules"""
    assert (
        "--exp-dir" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


def test_the_demo_on_a_few_utterances(tmp_path):
    from gtc_k2.demo.corpus import PARTS, make_part

    for part in PARTS:
        make_part(tmp_path / "corpus", part, size=6)
    short = ["training.steps=3", "self_training.seed_steps=3", "max_collapsed_share=1"]
    report = command("demo", "--exp-dir", tmp_path, *short)
    assert all(word in report for word in ["synthetic", "seed", "1-best", "GTC"])
    assert ("k2's intersect_dense gives the same loss" in report) == bool(find_spec("k2"))
    assert (tmp_path / "network.png").read_bytes().startswith(b"\x89PNG")
