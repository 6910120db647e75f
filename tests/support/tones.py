"""A corpus in which each word is a tone, which a tiny model learns in seconds."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
from click.testing import CliRunner
from lhotse import CutSet, Recording, SupervisionSegment

from gtc_k2.cli import main
from gtc_k2.config import load_config
from gtc_k2.data.manifests.io import read_utterances
from gtc_k2.data.manifests.stored_labels import with_alternatives
from gtc_k2.inference.loading import load_recognizer
from gtc_k2.training.trainer import train

PITCHES = {"do": 400, "re": 900, "mi": 1600, "fa": 2600}
TINY = [
    "model.width=24",
    "model.layers=1",
    "model.halvings=2",
    "features.filters=16",
    "tokens.kind=word",
    "workers=0",
    "threads=1",
]
TINY += [
    "training.batch_seconds=8",
    "training.learning_rate=0.02",
    "training.steps=100",
    "self_training={seed_steps: 100, other_teachers: [], bigram: false}",
]
TINY += [
    "augment.frequency_masks=0",
    "augment.time_masks=0",
    "augment.warp=0.02",
    "augment.stretch=0.2",
    "model.dropout=0.1",
]


def command(*arguments, fails=False):
    """Run gtc-k2, and return its output or its error."""
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.stderr if fails else result.stdout


def sung(folder, name, text, rate=8000, channels=1):
    """Write a WAV file with one tone for each word of ``text``, and return its cut."""
    random = np.random.default_rng(list(name.encode()))
    pause, times = np.zeros(rate // 10), np.arange(rate // 5) / rate
    parts = [part for word in text.split() for part in (0.5 * np.sin(2 * np.pi * PITCHES[word] * times), pause)]
    samples = np.concatenate([pause, *parts])
    soundfile.write(folder / f"{name}.wav", samples[:, None] + random.normal(0, 0.02, (len(samples), channels)), rate)
    cut = Recording.from_file(folder / f"{name}.wav").to_cut()
    cut.supervisions = [SupervisionSegment(name, name, 0, cut.duration, channel=cut.channel, text=text)]
    return cut


def write_corpus(folder):
    """Write the transcribed, untranscribed and test manifests, with their audio."""
    random = np.random.default_rng(0)
    for part, size in {"transcribed": 40, "untranscribed": 24, "test": 12}.items():
        texts = [" ".join(random.permutation(list(PITCHES))[: random.integers(2, 5)]) for _ in range(size)]
        cuts = CutSet.from_cuts([sung(folder, f"{part}-{index}", text) for index, text in enumerate(texts)])
        (cuts.drop_supervisions() if part == "untranscribed" else cuts).to_file(folder / f"{part}.jsonl.gz")
    return folder


def uncertain_cuts(corpus):
    """Plain transcripts, and lists of alternatives in which the likeliest is right."""

    def uncertain(supervision):
        words = supervision.text.split()
        texts = [" ".join(variant) for variant in (words, words[1:], words[::-1])]
        return with_alternatives(replace(supervision, text=None), texts, [0, -2, -3])

    cuts = read_utterances(corpus / "transcribed.jsonl.gz")
    return cuts[:8] + [cut.map_supervisions(uncertain) for cut in cuts[8:]]


def run(cuts, folder, *overrides, tokenizer=None):
    """Train, and return the weights and the log."""
    model = train(load_config([], [*TINY, *overrides]), cuts, folder, tokenizer).model
    return model.state_dict(), json.loads((folder / "training.json").read_text())


def stored_weights(folder):
    return load_recognizer(folder).model.state_dict()


def assert_identical(weights, others):
    assert weights.keys() == others.keys()
    assert [name for name in weights if not weights[name].equal(others[name])] == []


def launch(*arguments, processes=1):
    """Start gtc-k2, or a script, in processes of its own. They meet on loopback."""
    program = [] if str(arguments[0]).endswith(".py") else ["-m", "gtc_k2"]
    if processes > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            meeting = ["--master_addr=127.0.0.1", f"--master_port={free.getsockname()[1]}"]
        meeting += ["--redirects=9:1", "--tee=9:1"]  # docs/training.md explains these
        program = ["-m", "torch.distributed.run", f"--nproc_per_node={processes}", *meeting, *program]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "OMP_NUM_THREADS": "1"}
    search_path = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]  # a script may import these helpers
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    words = [sys.executable, *program, *map(str, arguments)]
    return subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finished(process):
    """The output of a launch that must succeed."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.terminate()
    assert process.returncode == 0, errors
    return output
