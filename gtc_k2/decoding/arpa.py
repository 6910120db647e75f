"""ARPA files, which kaldilm parses."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from gtc_k2.decoding.ngram import END, NGramModel, NGrams
from gtc_k2.files import AnyPath, all_lines
from gtc_k2.graphs.formats.fst_text import read_symbols
from gtc_k2.graphs.ragged import splits_of

_BACK_OFF = "#back-off"
# kaldilm aborts its process on a faulty file, so it gets a process of its own.
_CONVERT = f"""
import sys, kaldilm
sys.stdout.write(kaldilm.arpa2fst(sys.argv[1], disambig_symbol="{_BACK_OFF}", write_symbol_table=sys.argv[2]))
"""


def read_arpa(path: AnyPath) -> NGramModel:
    """Read an ARPA file, gzipped or not, with any text before its ``\\data\\`` line."""
    with tempfile.TemporaryDirectory() as folder:
        plain, table = Path(folder, "model.arpa"), Path(folder, "words.txt")
        with plain.open("w", encoding="utf-8", newline="\n") as copy:
            copy.writelines(line.strip() + "\n" for _, line in all_lines(path))
        done = subprocess.run([sys.executable, "-c", _CONVERT, plain, table], capture_output=True, cwd=folder)
        if done.returncode != 0:
            report = done.stderr.decode(errors="replace").strip()
            cause = report.rpartition("[E] ")[2].splitlines()[0] if "[E] " in report else report[-200:]
            raise ValueError(f"{path}, {cause}" if cause.startswith("line") else f"{path}: {cause}")
        ids = read_symbols(table)
    # Lines are `source target word word cost` and `state cost`, where a cost of 0 is left out.
    arcs = _columns(done.stdout, 4, rb"(?m)^(\d+\t\d+\t\d+)\t\d+(?:\t(\S+))?$")
    finals = _columns(done.stdout, 2, rb"(?m)^(\d+)(?:\t(\S+))?$")
    if len(finals) == 0:
        raise ValueError(f"{path} never ends a sentence: it has no n-gram with </s>")
    words = ["</s>", *(word for word in ids if word not in ("<eps>", "<s>", "</s>", _BACK_OFF))]
    numbers = np.full(len(ids), END)
    numbers[[ids[word] for word in words]] = range(len(words))
    states = int(max(arcs[:, :2].max(initial=0), finals[:, 0].max())) + 1
    shorter, back_off_scores = np.full(states, -1, np.int32), np.zeros(states)
    backing = arcs[:, 2] == ids[_BACK_OFF]
    shorter[arcs[backing, 0].astype(int)], back_off_scores[arcs[backing, 0].astype(int)] = (
        arcs[backing, 1],
        -arcs[backing, 3],
    )
    endings = np.column_stack([finals[:, 0], finals[:, 0], np.full(len(finals), ids["</s>"]), finals[:, 1]])
    rows = np.concatenate([arcs[~backing], endings])
    sources, targets, labels = rows[:, :3].astype(np.int32).T
    order = np.lexsort((numbers[labels], sources))
    ordered = numbers[labels][order].astype(np.int32), targets[order], -rows[order, 3]
    start, splits = int(done.stdout.split(None, 1)[0]), splits_of(np.bincount(sources, minlength=states))
    return NGramModel(words, NGrams(start, splits, *ordered, shorter, back_off_scores))


def _columns(text: bytes, width: int, line: bytes) -> np.ndarray:
    kept = b" ".join(b"%s %s" % (match[1], match[2] or b"0") for match in re.finditer(line, text))
    return np.fromstring(kept, sep=" ").reshape(-1, width)
