"""Hugging Face models on a CPU, beside transformers alone: the time and the WER on English speech of up to 30 seconds.

python benchmarks/pretrained.py speechocean762/train
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click
import numpy as np
import torch
import transformers
from harness import machine
from lhotse.cut import Cut
from tabulate import tabulate

import gtc_k2 as gtc

BEAM = 5
BATCH = 8
RATE = 16000

Texts = dict[str, str]
Systems = dict[str, Callable[[Sequence[Cut]], Texts]]


def samples(cut: Cut) -> np.ndarray:
    """The cut's first channel."""
    return cut.resample(RATE).load_audio()[0]


def generated(model: Any, processor: Any, beam: int, cuts: Sequence[Cut]) -> Texts:
    """The texts of transformers' generate."""
    texts = []
    for start in range(0, len(cuts), BATCH):
        audio = [*map(samples, cuts[start : start + BATCH])]
        inputs = processor(audio, sampling_rate=RATE, return_tensors="pt")
        limit = max(map(len, audio)) // 800 + 8  # gtc-k2's limit, so that a loop costs the peer no more
        tokens = model.generate(inputs.input_features, language="en", num_beams=beam, max_new_tokens=min(limit, 440))
        texts += processor.batch_decode(tokens, skip_special_tokens=True)
    return {cut.supervisions[0].id: text for cut, text in zip(cuts, texts, strict=True)}


def ours(name: str, search: gtc.SearchConfig, *settings: str) -> Callable[[Sequence[Cut]], Texts]:
    """`transcribe` with that model."""
    teacher = gtc.load_teacher(f"hf:{name}", gtc.load_config([], ["device=cpu", *settings]))
    return lambda cuts: gtc.transcribe(teacher, cuts, search)


def whisper_systems(name: str) -> Systems:
    """The default, the same without its approximations, and generate."""
    peer = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(name)
    exact = gtc.SearchConfig(beam=BEAM, exact=True)
    return {
        f"gtc-k2, beam {BEAM}": ours(name, gtc.SearchConfig(beam=BEAM), "model.language=en"),
        "in float32, with search.exact": ours(name, exact, "model.language=en", "inference_precision=float32"),
        "generate, greedy": partial(generated, peer, processor, 1),
    }


def ctc_systems(name: str) -> Systems:
    """Greedy search, by gtc-k2 and by transformers' pipeline."""
    peer: Any = transformers.pipeline("automatic-speech-recognition", name, dtype=torch.float32, device="cpu")
    return {
        "gtc-k2, greedy": ours(name, gtc.SearchConfig("greedy")),
        "pipeline, greedy": lambda cuts: {cut.supervisions[0].id: peer(samples(cut))["text"] for cut in cuts},
    }


@click.command()
@click.argument("source", type=click.Path(exists=True))
@click.option(
    "--model", "names", multiple=True, default=["facebook/wav2vec2-base-960h", "openai/whisper-base"], show_default=True
)
@click.option("--utterances", default=50, show_default=True, help="Evenly spaced ones of SOURCE.")
def main(source: str, names: Sequence[str], utterances: int) -> None:
    """SOURCE is transcribed speech in any form that `gtc-k2 prepare` reads."""
    transformers.logging.set_verbosity_error()
    rows = []
    with tempfile.TemporaryDirectory() as converted:
        cuts = list(gtc.Corpus(gtc.import_cuts(source, converted)).sample(utterances))
        seconds = sum(cut.duration for cut in cuts)
        for name in names:
            is_whisper = transformers.AutoConfig.from_pretrained(name).model_type == "whisper"
            errors = []
            for system, decode in (whisper_systems if is_whisper else ctc_systems)(name).items():
                decode(cuts[:1])
                start = time.perf_counter()
                texts = decode(cuts)
                elapsed = time.perf_counter() - start
                errors.append(gtc.count_errors(gtc.reference_texts(cuts), texts, normalize=True))
                interval = "{:+.1f} to {:+.1f}".format(*gtc.compare_systems(errors[0], errors[-1]).interval)
                rows.append([name, system, f"{elapsed / seconds:.3f}", f"{errors[-1].rate:.1f}", interval])
    print(f"{len(cuts)} utterances, {seconds:.0f} s, {errors[0].length} words; {machine('transformers')}")
    headers = ["model", "system", "seconds per second of audio", "WER %", "minus the default, 95% interval"]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
