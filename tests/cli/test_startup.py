"""Which slow packages each command must not import, and the line that explains a compilation."""

import json
import os
import subprocess
import sys

import pytest

# SciPy itself is not among these, since Numba imports scipy.linalg.
SLOW = {"torch", "lhotse", "numba", "matplotlib", "scipy.ndimage", "scipy.signal", "scipy.optimize", "transformers"}
RUN_COMMANDS = """
import json, sys
from gtc_k2.cli import main
for words in json.loads(sys.argv[1]):
    main(words, standalone_mode=False)
print(json.dumps(list(sys.modules)))
"""
COMPILE = """
import numba, numpy as np
from gtc_k2.graphs.core.traversal import longest_runs
from gtc_k2.native.jit import logger

numba.njit(lambda: 1)()
logger.warning("another program's kernel is done")
for dtype in np.int32, np.int64:
    longest_runs(np.zeros(2, dtype), np.zeros(0, dtype))
"""


def python(*arguments, **options):
    done = subprocess.run([sys.executable, "-c", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def slow_imports(folder, *commands):
    """The slow packages that a new process has after these commands."""
    done = python(RUN_COMMANDS, json.dumps([command.split() for command in commands]), cwd=folder)
    return SLOW & set(json.loads(done.stdout.splitlines()[-1]))


@pytest.fixture
def texts(tmp_path):
    """Three sources that disagree often enough for their reliability to be estimated."""
    for source in "abc":
        lines = [f"u{number} it is {source} {number % 7} or {source * 2} more\n" for number in range(30)]
        (tmp_path / f"{source}.txt").write_text("".join(lines))
        (tmp_path / source).mkdir()
        (tmp_path / source / "talk.srt").write_text(f"1\n00:00:00,000 --> 00:00:02,000\nIt is $5, {source}.\n")
    return tmp_path


def test_help_needs_no_slow_package(tmp_path):
    assert not slow_imports(tmp_path, "--help", "train --help")


def test_score_of_texts_needs_at_most_numba(texts):
    commands = ["score --reference a.txt --hypothesis b.txt", "score --reference a --hypothesis b"]
    assert slow_imports(texts, *commands) <= {"numba"}


def test_graph_of_texts_needs_only_numba(texts):
    commands = [
        "graph a.txt b.txt c.txt --output all.sau --prune 0.1 --reference a.txt",
        "graph a.txt b.txt --weight 2 --weight 1 --output all.txt",
        "graph a b c --spoken --unweighted --output talk.sau",
    ]
    assert slow_imports(texts, *commands) == {"numba"}


def test_prepare_needs_only_lhotse(corpus, tmp_path):
    audio = next(corpus.rglob("*.wav"))
    (tmp_path / "table.tsv").write_text(f"id\taudio\ttext\nu\t{audio}\tdo re\n")
    assert slow_imports(tmp_path, "prepare table.tsv --output cuts.jsonl.gz") == {"torch", "lhotse"}


def test_report_of_a_training_run_needs_only_matplotlib(tmp_path):
    (tmp_path / "experiment.json").write_text(json.dumps({"version": 1, "settings": {"seed": 0}}))
    (tmp_path / "training.json").write_text(json.dumps({"losses": [3.0, 2.0, 1.0], "skipped": {}}))
    assert slow_imports(tmp_path, "report --exp-dir .") == {"matplotlib"}


def test_loading_a_model_needs_neither_signal_processing_nor_transformers():
    done = python("import sys, gtc_k2; gtc_k2.load_recognizer; print(*sys.modules)")
    assert not {"scipy.signal", "transformers", "matplotlib"} & set(done.stdout.split())


def test_one_line_explains_a_compilation_and_a_cached_kernel_has_none(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (python(COMPILE, env=environment) for _ in range(2))
    other, notice = first.stderr.splitlines()
    assert "another program" in other
    assert "compiling kernels" in notice
    assert second.stderr.splitlines() == [other]
    assert not first.stdout
