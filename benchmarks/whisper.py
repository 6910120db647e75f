"""Whisper as a teacher, beside transformers' generate: the time and the WER on English speech of up to 30 seconds.

python benchmarks/whisper.py speechocean762/train
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click
import torch
import transformers
from harness import machine
from lhotse.cut import Cut
from tabulate import tabulate

import gtc_k2 as gtc

BEAM = 5
BATCH = 8


def generated(model: Any, beam: int, cuts: Sequence[Cut]) -> dict[str, str]:
    """The texts of transformers alone."""
    processor = transformers.AutoProcessor.from_pretrained(model.name_or_path)
    texts = []
    for start in range(0, len(cuts), BATCH):
        audio = [cut.resample(16000).load_audio()[0] for cut in cuts[start : start + BATCH]]
        inputs = processor(audio, sampling_rate=16000, return_tensors="pt")
        limit = max(map(len, audio)) // 800 + 8  # gtc-k2's limit, so that a loop costs the peer no more
        tokens = model.generate(inputs.input_features, language="en", num_beams=beam, max_new_tokens=min(limit, 440))
        texts += processor.batch_decode(tokens, skip_special_tokens=True)
    return {cut.supervisions[0].id: text for cut, text in zip(cuts, texts, strict=True)}


@click.command()
@click.argument("source", type=click.Path(exists=True))
@click.option("--model", "name", default="openai/whisper-base", show_default=True)
@click.option("--utterances", default=8, show_default=True, help="Evenly spaced ones of SOURCE.")
def main(source: str, name: str, utterances: int) -> None:
    """SOURCE is transcribed speech in any form that `gtc-k2 prepare` reads."""
    transformers.logging.set_verbosity_error()
    teacher = gtc.load_teacher(f"hf:{name}", gtc.load_config([], ["device=cpu", "model.language=en"]))
    peer = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=torch.float32)
    systems: dict[str, Callable[[Sequence[Cut]], dict[str, str]]] = {
        f"gtc-k2, beam {BEAM}": lambda cuts: gtc.transcribe(teacher, cuts, gtc.SearchConfig(beam=BEAM)),
        "the same, search.exact": lambda cuts: gtc.transcribe(teacher, cuts, gtc.SearchConfig(beam=BEAM, exact=True)),
        "generate, greedy": partial(generated, peer, 1),
        f"generate, beam {BEAM}": partial(generated, peer, BEAM),
    }
    rows = []
    with tempfile.TemporaryDirectory() as converted:
        cuts = list(gtc.Corpus(gtc.import_cuts(source, converted)).sample(utterances))
        seconds = sum(cut.duration for cut in cuts)
        for system, decode in systems.items():
            start = time.perf_counter()
            texts = decode(cuts)
            elapsed = time.perf_counter() - start
            errors = gtc.count_errors(gtc.reference_texts(cuts), texts, normalize=True)
            rows.append(
                [
                    system,
                    f"{elapsed / seconds:.3f}",
                    f"{errors.rate:.1f}",
                    "{:.1f} to {:.1f}".format(*errors.interval()),
                ]
            )
    print(f"{name}, {len(cuts)} utterances, {seconds:.0f} s; {machine('transformers')}")
    print(tabulate(rows, ["system", "seconds per second of audio", "WER %", "95% interval"], "github"))


if __name__ == "__main__":
    main()
