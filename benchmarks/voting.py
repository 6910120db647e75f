"""The consensus of three corrupted AN4 transcripts, beside that of NIST's rover (from SCTK)."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from tabulate import tabulate

import gtc_k2 as gtc
from gtc_k2.data.transcripts.files import reference_texts
from gtc_k2.scoring.error_rates import count_errors


def rover(sources: list[dict[str, list[str]]]) -> dict[str, str]:
    """Majority voting on a word alignment that ignores times."""
    with tempfile.TemporaryDirectory() as folder:
        arguments = []
        for index, texts in enumerate(sources):
            # rover needs every utterance in every file, so a closing word keeps the empty ones.
            lines = (
                f"{name} 1 {at / 1000} 0.001 {word} 1\n"
                for name in sorted(texts)
                for at, word in enumerate([*texts[name], "_"])
            )
            Path(folder, f"{index}.ctm").write_text("".join(lines))
            arguments += ["-h", f"{index}.ctm", "ctm"]
        subprocess.run(
            ["sctk", "rover", *arguments, "-o", "out.ctm", "-m", "meth1", "-s"],
            cwd=folder,
            check=True,
            capture_output=True,
        )
        rows = [line.split() for line in Path(folder, "out.ctm").read_text().splitlines()]
    voted = dict.fromkeys(sources[0], "")
    for row in rows:
        voted[row[0]] += "" if row[4] == "_" else f" {row[4]}"
    return voted


def consensus(sources: list[dict[str, list[str]]]) -> dict[str, str]:
    """The consensus of each utterance's confusion network."""
    return {
        name: " ".join(gtc.confusion_network([texts[name] for texts in sources]).consensus()) for name in sources[0]
    }


@click.command()
@click.option("--corpus-dir", required=True, type=Path, help="AN4.")
def main(corpus_dir: Path) -> None:
    """Print the WER and the time of both votes, for three and for five sources."""
    sys.path.append(str(Path(__file__).parents[1] / "recipes" / "an4"))
    from noisy import corrupted
    from prepare import read_part

    truth = reference_texts(read_part(corpus_dir, "train"))
    rng = random.Random(0)
    rows = []
    words = sorted({word for text in truth.values() for word in text.split()})
    consensus([{"warm-up": ["a"]}])
    for count in (3, 5):
        sources = [{name: corrupted(text, words, rng).split() for name, text in truth.items()} for _ in range(count)]
        row = [count, count_errors(truth, {name: " ".join(text) for name, text in sources[0].items()}).rate]
        votes = []
        for vote in (consensus, rover):
            start = time.perf_counter()
            votes.append(vote(sources))
            row += [time.perf_counter() - start, count_errors(truth, votes[-1]).rate]
        rows.append([*row, 100 * sum(votes[0][name].split() == votes[1][name].split() for name in truth) / len(truth)])
    headers = ["sources", "one source, WER %", "gtc-k2, s", "gtc-k2, WER %", "rover, s", "rover, WER %", "same text, %"]
    click.echo(tabulate(rows, headers, "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
