"""The commands on one long recording, made by joining a test set again and again: time, memory, WER and drift."""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import click
import numpy as np
import soundfile
from harness import machine, peak_megabytes
from lhotse import Recording, SupervisionSegment
from lhotse.cut import Cut
from tabulate import tabulate

import gtc_k2 as gtc
from gtc_k2.cli import main as gtc_k2

RATE = 16000
WARM_UP_MINUTES = 0.75
PEER = "transformers' pipeline"
COMMANDS = {
    "transcribe": "transcribe {0}/long.wav --format json --format srt --output-dir {0}/transcribe",
    "transcribe, MP3": "transcribe {0}/long.mp3 --format json --format srt --output-dir {0}/transcribe,MP3",
    "decode, MP3": "decode --cuts {0}/mp3.jsonl --output {0}/decoded.txt",
    "pseudo-label": "pseudo-label --cuts {0}/wav.jsonl --output {0}/pseudo.jsonl",
    "align": "align --cuts {0}/wav.jsonl --ctm {0}/aligned.ctm",
}


def write_recording(folder: Path, cuts: Sequence[Cut], minutes: float, endings: Iterable[str]) -> dict[float, str]:
    """Write the audio and its manifest in each format. Returns each utterance's text by its start."""
    samples = [cut.resample(RATE).load_audio()[0] for cut in cuts]
    for ending in endings:
        texts = {}
        with soundfile.SoundFile(folder / f"long.{ending}", "w", RATE, 1) as file:
            for cut, part in cycle(zip(cuts, samples, strict=True)):
                if file.frames >= 60 * minutes * RATE:
                    break
                texts[file.frames / RATE] = cut.supervisions[0].text
                file.write(part)
        whole = Recording.from_file(folder / f"long.{ending}").to_cut()
        whole.supervisions = [SupervisionSegment("long", "long", 0, whole.duration, text=" ".join(texts.values()))]
        gtc.write_cuts(folder / f"{ending}.jsonl", [whole])
    return texts


def timed_wer(texts: dict[float, str], words: Iterable[tuple[float, str]]) -> float:
    """The WER if a word counts only in the utterance where it starts, so that drift is an error too."""
    starts = np.array(list(texts))
    hypotheses = defaultdict(list)
    for start, word in words:
        hypotheses[starts[starts.searchsorted(start, "right") - 1]].append(word)
    references = {str(start): text for start, text in texts.items()}
    return gtc.count_errors(references, {str(start): " ".join(hypotheses[start]) for start in texts}).rate


def timed_words(name: str, folder: Path) -> list[tuple[float, str]]:
    """The starts and the words that a command wrote, if it writes times."""
    if name == "align":
        return [(float(row[2]), row[4]) for row in map(str.split, (folder / "aligned.ctm").read_text().splitlines())]
    if name == PEER:
        return json.loads((folder / "peer.json").read_text())
    path = folder / name.replace(" ", "") / "long.json"
    segments = json.loads(path.read_text())["segments"] if path.exists() else []
    return [(word["start"], word["word"]) for segment in segments for word in segment["words"]]


def run(name: str, model: str, folder: Path) -> None:
    """Run a command or the peer, which gets windows of the same length and overlap. Both load their model."""
    if name != PEER:
        gtc_k2([*(word.format(folder) for word in COMMANDS[name].split()), "--model", model], standalone_mode=False)
        return
    from transformers import pipeline

    recognize: Any = pipeline("automatic-speech-recognition", model.removeprefix("hf:"), device="cpu")
    samples = soundfile.read(folder / "long.wav", dtype="float32")[0]
    chunks = recognize(samples, chunk_length_s=20, stride_length_s=2, return_timestamps="word")["chunks"]
    (folder / "peer.json").write_text(json.dumps([(chunk["timestamp"][0], chunk["text"]) for chunk in chunks]))


@click.command()
@click.option("--model", required=True, help="A CTC model.")
@click.option("--cuts", required=True, type=Path, help="Transcribed utterances to join.")
@click.option("--minutes", "lengths", multiple=True, default=[10.0, 60.0], show_default=True)
@click.option("--only", multiple=True, type=click.Choice([*COMMANDS, PEER]), help="The peer needs an hf: model.")
def main(model: str, cuts: Path, lengths: list[float], only: list[str]) -> None:
    """Print each command's time and the memory that it adds, in a process that has imported and compiled everything."""
    recognizer = gtc.load_recognizer(model)
    utterances = [  # without those that could not be aligned
        cut
        for cut in gtc.stream_utterances(cuts)
        if all(map(recognizer.tokenizer.writes, cut.supervisions[0].text.split()))
    ]
    names = only or list(COMMANDS)
    endings = ["wav", "mp3"] if any("MP3" in name for name in names) else ["wav"]
    rows = []
    for minutes in (WARM_UP_MINUTES, *lengths):
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            texts = write_recording(folder, utterances, minutes, endings)
            for name in names:
                start = time.process_time()
                megabytes, seconds = peak_megabytes(partial(run, name, model, folder))
                cpu_seconds = time.process_time() - start
                words = timed_words(name, folder)
                rows.append(
                    [name, minutes, seconds, cpu_seconds, megabytes, timed_wer(texts, words) if words else None]
                )
    header = ["command", "minutes", "s", "CPU s", "MB", "WER %, by time"]
    click.echo(tabulate(rows[len(names) :], header, "github", floatfmt=["", ".0f", ".2f", ".2f", ".0f", ".1f"]))
    rate = gtc.count_errors(
        gtc.reference_texts(utterances), gtc.transcribe(recognizer, utterances, gtc.SearchConfig())
    ).rate
    click.echo(f"The {len(utterances)} utterances one by one: WER {rate:.1f}%")
    click.echo(machine())


if __name__ == "__main__":
    main()
