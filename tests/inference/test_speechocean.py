"""The speechocean762 recipe, with tiny random models on tones in that corpus's layout."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from tiny_models import numbered, write_model, write_seq2seq
from tones import sung

import gtc_k2 as gtc

pytestmark = pytest.mark.pretrained

RECIPE = Path(__file__).parents[2] / "recipes" / "speechocean" / "run.py"
TEXTS = ["do re mi", "mi do fa"]
SYSTEMS = ["seed", "best_teacher", "agreement", "consensus", "gtc", "supervised"]


def write_corpus(folder):
    """The corpus, and two teachers: one that is always right, and one that hears "re" for "fa"."""
    for part, speakers in [("train", range(5)), ("test", range(5, 7))]:
        rows = []
        for speaker in speakers:
            wave = folder / "WAVE" / f"SPEAKER{speaker}"
            wave.mkdir(parents=True)
            for take, text in enumerate(TEXTS):
                name = sung(wave, f"0{speaker}{take}", text).id
                rows.append((name, f"WAVE/SPEAKER{speaker}/{name}.wav", text.upper(), speaker))
        (folder / part).mkdir()
        for column, file in enumerate(["wav.scp", "text", "utt2spk"], 1):
            (folder / part / file).write_text("".join(f"{row[0]}\t{row[column]}\n" for row in rows))
    symbols = ["<blk>", "do", "re", "mi", "fa"]
    for teacher, texts in [("wrong", [text.replace("fa", "re") for text in TEXTS]), ("right", TEXTS)]:
        (folder / teacher).mkdir()
        (folder / teacher / "tokens.txt").write_text("".join(f"{name} {i}\n" for i, name in enumerate(symbols)))
        (folder / teacher / "log_probs.json").write_text('{"frame_seconds": 0.33}')
        scores = [9.0 * np.eye(5)[[*map(symbols.index, text.split())]] for text in texts]
        np.savez(folder / teacher / "all.npz", **{f"0{s}{take}": scores[take] for s in range(5) for take in range(2)})


def run(folder, exp, *arguments):
    arguments = ["--corpus-dir", folder, "--exp-dir", folder / exp, f"model.pretrained={folder / 'seed'}", *arguments]
    arguments += ["model.train_layers=1", "training.steps=2", "workers=0", "threads=1", "device=cpu"]
    result = CliRunner().invoke(runpy.run_path(str(RECIPE))["main"], [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads((folder / exp / "results.json").read_text())


@pytest.fixture
def folder(tmp_path):
    write_corpus(tmp_path)
    write_model(tmp_path / "seed", vocabulary=numbered("|ADEFIMOR"))
    return tmp_path


def test_every_student_is_trained_once_and_compared(folder):
    teachers = ["--teacher", folder / "wrong", "--teacher", folder / "right"]
    results = run(folder, "exp", *teachers)
    assert list(results)[:6] == SYSTEMS
    labels = results["labels"]
    assert (labels["best teacher"], labels["agreed utterances"]) == (str(folder / "right"), 5)
    assert labels["WER"][str(folder / "wrong")] == pytest.approx(100 / 6, abs=0.01)
    assert results["details"]["seed"]["minus gtc"] == pytest.approx(results["seed"] - results["gtc"], abs=0.02)
    assert results["details"]["seed"]["length"] == 12
    logs = {name: folder / "exp" / name / "training.json" for name in SYSTEMS[1:]}
    losses = {name: json.loads(log.read_text())["losses"] for name, log in logs.items()}
    assert losses["best_teacher"] == losses["supervised"] != losses["gtc"]
    written = [log.stat().st_mtime_ns for log in logs.values()]
    again = run(folder, "exp", *teachers, "--with-seed")
    assert [log.stat().st_mtime_ns for log in logs.values()] == written
    assert again["gtc"] == results["gtc"]
    assert "gtc_with_seed" in again


def test_tuning_with_whisper_reads_no_test_data(folder, monkeypatch):
    monkeypatch.setattr("gtc_k2.inference.seq2seq.recognizer._MIN_TOKEN_SCORE", -99)  # a random model only guesses
    shutil.rmtree(folder / "test")
    teachers = [
        "--teacher",
        folder / "right",
        "--teacher",
        write_seq2seq(folder / "whisper", begin_suppress_tokens=[6, 7, 8]),
    ]
    results = run(folder, "exp", *teachers, "--held-out", "--subset", 4, "search.nbest=20")
    assert (results["labels"]["utterances"], results["details"]["gtc"]["length"]) == (4, 6)
    scored = {line[:2] for line in (folder / "exp" / "hypotheses" / "gtc.txt").read_text().splitlines()}
    trained = {cut.id[:2] for cut in gtc.stream_utterances(folder / "exp" / "labels" / "teachers.jsonl.gz")}
    assert (len(scored), len(trained), scored & trained) == (1, 4, set())
