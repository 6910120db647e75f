"""The time and the peak memory of each command, on a corpus and on ten times as much."""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import soundfile
from harness import machine
from tabulate import tabulate

WORDS = ["".join(random.Random(number).choices("abcdefghijklmnop", k=4)) for number in range(200)]
FILES = 100
# Without the cache, whose size is a setting, and with everything in the process that is measured.
TRAINING = "training.steps=30 model.kind=conv workers=0 features.cache_megabytes=0 max_collapsed_share=1"
COMMANDS = {
    "--help": "--help",
    "prepare": "prepare table.tsv --output cuts.jsonl.gz",
    "train, 30 steps": f"train --cuts cuts.jsonl.gz --exp-dir seed {TRAINING}",
    "decode": "decode --model seed --cuts cuts.jsonl.gz --output hypotheses.txt",
    "align": "align --model seed --cuts cuts.jsonl.gz --ctm all.ctm",
    "pseudo-label": "pseudo-label --model seed --cuts cuts.jsonl.gz --output pseudo.jsonl.gz",
    "pseudo-label --calibrate": "pseudo-label --model seed --cuts cuts.jsonl.gz --output calibrated.jsonl.gz "
    "--calibrate cuts.jsonl.gz",
    "train on them, 30 steps": f"train --cuts pseudo.jsonl.gz --tokens-from seed --exp-dir student {TRAINING}",
    "report": "report --exp-dir student",
    "score": "score --reference 0.txt --hypothesis 1.txt",
    "graph, three sources": "graph 0.txt 1.txt 2.txt --output all.sau",
    "graph --cuts, three sources": "graph 0.txt 1.txt 2.txt --cuts cuts.jsonl.gz --output merged.jsonl.gz",
    "self-train, one relabelling": "self-train --transcribed cuts.jsonl.gz --untranscribed cuts.jsonl.gz "
    f"--exp-dir all {TRAINING} self_training.seed_steps=30 self_training.relabellings=1 "
    "self_training.other_teachers=[] self_training.bigram=false",
}


def write_corpus(folder: Path, size: int) -> None:
    """Utterances of about two seconds of noise, each with four words, and three versions of their texts."""
    rng = random.Random(0)
    for number in range(FILES):
        soundfile.write(folder / f"{number}.wav", np.random.default_rng(number).normal(0, 0.1, 3 * 16000), 16000)
    texts = [rng.choices(WORDS, k=4) for _ in range(size)]
    rows = (
        f"u{n}\t{n % FILES}.wav\t{n / size:.7f}\t2.5\ts{n // 20}\t{' '.join(text)}\n" for n, text in enumerate(texts)
    )
    (folder / "table.tsv").write_text("id\taudio\tstart\tend\tspeaker\ttext\n" + "".join(rows))
    for source in range(3):
        noisy = ([word if rng.random() < 0.8 else rng.choice(WORDS) for word in text] for text in texts)
        (folder / f"{source}.txt").write_text("".join(f"u{n} {' '.join(text)}\n" for n, text in enumerate(noisy)))


def measured(words: str, folder: Path) -> list[float]:
    """Seconds and megabytes. A child's peak starts at its parent's, so a small process stands between."""
    code = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=s.DEVNULL);"
    code += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", code, sys.executable, "-m", "gtc_k2", *words.split()]
    start = time.perf_counter()
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if process.returncode:
        raise click.ClickException(process.stderr)
    return [time.perf_counter() - start, json.loads(process.stdout) * 1024 / 1e6]


@click.command()
@click.option("--utterances", default=300, show_default=True, help="The smaller corpus.")
@click.option("--only", multiple=True, type=click.Choice(list(COMMANDS)), help="With those that it needs first.")
def main(utterances: int, only: list[str]) -> None:
    """Run the commands on a corpus of noise, and print their times and peak memory."""
    rows: dict[str, list[float]] = {name: [] for name in COMMANDS if name in (only or COMMANDS)}
    header = ["command"]
    for size in (utterances, 10 * utterances):
        header += [f"{size:,}: s", "MB"]
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(Path(folder), size)
            for name, row in rows.items():
                row += measured(COMMANDS[name], Path(folder))
    click.echo(
        tabulate([[name, *row] for name, row in rows.items()], header, "github", floatfmt=["", *[".2f", ".0f"] * 2])
    )
    click.echo(machine())


if __name__ == "__main__":
    main()
