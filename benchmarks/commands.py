"""The time and the peak memory of each command, on a corpus and on ten times as much."""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import numpy as np
import soundfile
from harness import machine
from tabulate import tabulate

LETTERS = "abcdefghijklmnop"
WORDS = ["".join(random.Random(number).choices(LETTERS, k=4)) for number in range(200)]
FILES = 100
RATE, FRAME_SECONDS = 16000, 0.02
# Without the cache, whose size is a setting, and with everything in the process that is measured.
TRAINING = "training.steps=30 model.kind=conv workers=0 features.cache_megabytes=0 max_collapsed_share=1"
COMMANDS = {
    "--help": "--help",
    "prepare": "prepare table.tsv --output cuts.jsonl.gz",
    "train, 30 steps": f"train --cuts cuts.jsonl.gz --exp-dir seed {TRAINING}",
    "decode": "decode --model seed --cuts cuts.jsonl.gz --output hypotheses.txt",
    "align": "align --model seed --cuts cuts.jsonl.gz --ctm all.ctm",
    "transcribe, a folder": "transcribe --model seed files --format json --output-dir transcripts",
    "segment, saved scores": "segment --model scores long.wav long.txt --output segments.jsonl.gz",
    "audit, saved scores": "audit --model scores --cuts cuts.jsonl.gz --output audit.json --mended mended.jsonl.gz",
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


def write_corpus(folder: Path, size: int, needed: set[str]) -> None:
    """Utterances of about two seconds of noise, each with four words, and three versions of their texts.

    The folders ``files`` and ``scores`` are large, and are written only if they are ``needed``.
    """
    rng = random.Random(0)
    for number in range(FILES):
        noise = np.random.default_rng(number).normal(0, 0.1, 3 * RATE)
        soundfile.write(folder / f"{number}.wav", noise, RATE)
    if "files" in needed:
        (folder / "files").mkdir()
        # Steady noise would be muted as a pause, so the files to transcribe swell four times a second.
        swelling = noise[: 2 * RATE] * np.sin(np.linspace(0, 8 * np.pi, 2 * RATE)) ** 4
        for number in range(size):
            soundfile.write(folder / "files" / f"{number}.wav", swelling, RATE)
    texts = [rng.choices(WORDS, k=4) for _ in range(size)]
    rows = (
        f"u{n}\t{n % FILES}.wav\t{n / size:.7f}\t2.5\ts{n // 20}\t{' '.join(text)}\n" for n, text in enumerate(texts)
    )
    (folder / "table.tsv").write_text("id\taudio\tstart\tend\tspeaker\ttext\n" + "".join(rows))
    for source in range(3):
        noisy = ([word if rng.random() < 0.8 else rng.choice(WORDS) for word in text] for text in texts)
        (folder / f"{source}.txt").write_text("".join(f"u{n} {' '.join(text)}\n" for n, text in enumerate(noisy)))
    if "scores" in needed:
        write_scores(folder, texts, [2.5 - n / size for n in range(size)])


def write_scores(folder: Path, texts: list[list[str]], durations: list[float]) -> None:
    """Log probabilities that spell the texts but for one word in 50, since a model of noise can confirm no text.

    They are saved for each utterance, and for all as one recording, whose audio and text are written too.
    """
    rng = np.random.default_rng(0)
    symbols = ["<blk>", "|", *LETTERS]
    arrays: dict[str, Any] = {}
    for number, (text, seconds) in enumerate(zip(texts, durations, strict=True)):
        said = "".join(f"{word if rng.random() < 0.98 else WORDS[rng.integers(len(WORDS))]}|" for word in text)
        path = np.zeros(round(seconds / FRAME_SECONDS), int)
        path[5 : 5 + 3 * len(said) : 3] = [*map(symbols.index, said)]
        arrays[f"u{number}"] = np.float32(10 * np.eye(len(symbols))[path] + rng.normal(size=(len(path), len(symbols))))
    arrays["long"] = np.concatenate([*arrays.values()])
    (folder / "scores").mkdir()
    np.savez(folder / "scores" / "all.npz", **arrays)
    (folder / "scores" / "tokens.txt").write_text("".join(f"{name} {label}\n" for label, name in enumerate(symbols)))
    (folder / "scores" / "log_probs.json").write_text(json.dumps({"frame_seconds": FRAME_SECONDS}))
    samples = round(len(arrays["long"]) * FRAME_SECONDS * RATE)
    soundfile.write(folder / "long.wav", np.resize(soundfile.read(folder / "0.wav", dtype="int16")[0], samples), RATE)
    (folder / "long.txt").write_text("".join(f"{' '.join(text)}.\n" for text in texts))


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
            write_corpus(Path(folder), size, {word for name in rows for word in COMMANDS[name].split()})
            for name, row in rows.items():
                row += measured(COMMANDS[name], Path(folder))
    click.echo(
        tabulate([[name, *row] for name, row in rows.items()], header, "github", floatfmt=["", *[".2f", ".0f"] * 2])
    )
    click.echo(machine())


if __name__ == "__main__":
    main()
