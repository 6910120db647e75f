"""Builds the CUDA kernels for cards that are not there, and reads what the builds use.

The engine makes its own launches, on CPU tensors, and Triton takes each as far as it can without a driver.
As a script, it prints a line of JSON for each build. ``--all`` builds every variant, which takes minutes.
"""

import json
import re
import subprocess
import sys
import tempfile
from itertools import product
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

import gtc_k2 as gtc
from gtc_k2.engines.cuda import engine, support, windows
from gtc_k2.engines.job import Job

CARDS = 86, 90  # the first is slow at float64
LARGEST = max(windows.BLOCKS)
SIZES = [*windows.BLOCKS, LARGEST + 2]
TYPES = torch.float32, torch.float64, torch.float16, torch.bfloat16
KINDS = "plain", "weighted", "plain logits", "weighted logits", "learned", "learned logits", "best"
# Between them, these take every branch that is decided at compile time, and ask for the most registers.
SOME = [
    (128, torch.float32, "plain"),
    (LARGEST, torch.bfloat16, "learned logits"),
    (LARGEST + 2, torch.float64, "best"),
    (LARGEST + 2, torch.float32, "weighted"),
]


def launch(nodes, dtype, kind, batch=2, frames=5, classes=3, offset=0):
    graphs = gtc.GraphBatch.build([[1] * ((nodes - 3) // 2)] * batch)
    graphs.scores = (graphs.scores + ("weighted" in kind)).requires_grad_("learned" in kind)
    scores = torch.zeros(batch, frames, offset + classes, dtype=dtype)[:, :, offset:]
    lengths = np.full(batch, frames)
    if kind == "best":
        engine.best_paths(scores, graphs, lengths)
    else:
        job = Job(graphs, lengths, -np.ones(batch), summed=batch > 2, from_logits="logits" in kind)
        engine.losses(scores.requires_grad_(), job).sum().backward()


def resources(build):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(build.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return {
        "kernel": build.name,
        "card": build.metadata.target.arch,
        "threads": 32 * build.metadata.num_warps,
        "registers": registers,
        "spilled": stack,
        "shared": build.metadata.shared,
        "float64": len(re.findall(r"\b(?:add|sub|mul|fma|max|setp|cvt)[\w.]*\.f64\b", build.asm["ptx"])),
        "atomics": sorted(set(re.findall(r"\b(?:atom|red)\.[\w.]*\.(\w+)\s", build.asm["ptx"]))),
    }


def main(variants):
    run = triton.JITFunction.run
    built = set()
    current = {}

    def build_only(function, *arguments, warmup, **options):
        build = run(function, *arguments, warmup=True, **options)
        if build not in built:
            built.add(build)
            print(json.dumps(resources(build) | current), flush=True)

    triton.JITFunction.run = build_only
    for card in CARDS:
        driver = SimpleNamespace(get_current_stream=lambda _: 0, get_current_device=lambda card=card: card)
        driver.get_current_target = lambda card=card: GPUTarget("cuda", card, 32)
        triton.runtime.driver.set_active(driver)
        support.has_fast_float64 = lambda _, card=card: card == 90
        for nodes, dtype, kind in variants:
            current.update(nodes=nodes, dtype=str(dtype), kind=kind, again=False)
            launch(nodes, dtype, kind)
            current.update(again=True)
            # Triton would otherwise build anew for numbers that are 1 or multiples of 16, and for alignments.
            launch(nodes, dtype, kind, batch=1, frames=1, classes=16)
            launch(nodes, dtype, kind, batch=16, frames=15, classes=31, offset=1)


if __name__ == "__main__":
    main([*product(SIZES, TYPES, KINDS)] if "--all" in sys.argv else SOME)
