"""Files are UTF-8 under any locale, and a terminal that lacks a character does not stop a command."""

import gzip
import json
import os
import subprocess
import sys
from dataclasses import replace

from tones import TINY

from gtc_k2.data.manifests.io import read_utterances, write_cuts

RUN_ALL = """
import json, locale, sys
from gtc_k2.cli import main
assert locale.getpreferredencoding().lower() != "utf-8"
for words in json.loads(sys.argv[1]):
    main(words, standalone_mode=False)
"""


def respelled(supervision):
    text = supervision.text.replace("re", "ré").replace("mi", "ми")
    return replace(supervision, id=f"№{supervision.id}", text=text)


def test_the_commands_in_an_ascii_locale_with_a_latin_1_terminal(corpus, tmp_path):
    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    write_cuts(tmp_path / "cuts.jsonl", [cut.map_supervisions(respelled) for cut in cuts])
    (tmp_path / "reference.txt").write_text("№1 ré ми\n№2 do\n", encoding="utf-8")
    (tmp_path / "wrong.txt").write_text("№1 ré do\n", encoding="utf-8")
    commands = [
        ["train", "--cuts", "cuts.jsonl", "--exp-dir", "exp", *TINY],
        ["decode", "--model", "exp", "--cuts", "cuts.jsonl", "--output", "out.txt"],
        [
            "align",
            "--model",
            "exp",
            "--cuts",
            "cuts.jsonl",
            "--ctm",
            "out.ctm",
            "--textgrids",
            "grids",
            "--output",
            "aligned.jsonl",
        ],
        ["pseudo-label", "--model", "exp", "--cuts", "cuts.jsonl", "--output", "pseudo.jsonl.gz"],
        ["score", "--reference", "cuts.jsonl", "--hypothesis", "out.txt", "--alignments", "alignments.txt"],
        ["score", "--reference", "reference.txt", "--hypothesis", "wrong.txt"],
    ]
    locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "latin-1"}
    arguments = [sys.executable, "-c", RUN_ALL, json.dumps(commands)]
    process = subprocess.run(arguments, cwd=tmp_path, env=os.environ | locale, capture_output=True)
    assert process.returncode == 0, process.stderr.decode("latin-1")
    assert rb"\u21162" in process.stdout  # №2, which has no hypothesis
    names = "out.txt", "out.ctm", "aligned.jsonl", "alignments.txt"
    contents = [(tmp_path / name).read_bytes() for name in names]
    contents.append(gzip.decompress((tmp_path / "pseudo.jsonl.gz").read_bytes()))
    contents.append(b"".join(path.read_bytes() for path in (tmp_path / "grids").iterdir()))
    for content in contents:
        assert "ré" in content.decode()
        assert "ми" in content.decode()
