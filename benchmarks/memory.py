"""Peak memory of one loss and gradient above the process's baseline, and start-up time. Linux only."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import click
import torch
from harness import Work, in_other_python, machine, peak_megabytes
from loss import after_softmax, ctc_step, k2_route, step
from tabulate import tabulate
from workloads import CHARACTERS, LONG, PIECES, WIDE, Shape, nbest_lists, network_graphs, workload

import gtc_k2 as gtc

CASES = [
    *[("CTC", shape, "torch") for shape in [CHARACTERS, PIECES, WIDE, LONG, Shape(1, 1000, 32, 200)]],
    ("CTC from logits", WIDE, "torch"),
    ("20-best", PIECES, "k2"),
    ("20-best", CHARACTERS, "k2"),
    ("CTC", Shape(1, 30_000, 32, 8000), None),
]

START_UP = """
import time, torch
start = time.perf_counter()
import gtc_k2 as gtc
gtc.ctc_loss(torch.zeros(9, 1, 3, requires_grad=True), torch.tensor([[1, 2]]), [9], [2]).backward()
print(time.perf_counter() - start)
"""


def prepared(kind: str, shape: Shape, library: str) -> Work:
    """A call that runs one loss and gradient in ``library``."""
    work = workload(shape, False)
    if kind == "20-best":
        graphs = network_graphs(nbest_lists(work)).to_fsa()
        ours = partial(gtc.gtc_loss, graphs=graphs, input_lengths=work.lengths)
        return k2_route(work, graphs, 1e10) if library == "k2" else step(ours, work.logits.log_softmax(2))
    if kind == "CTC":
        return ctc_step(torch.nn.functional.ctc_loss if library == "torch" else gtc.ctc_loss, work)
    theirs = after_softmax(torch.nn.functional.ctc_loss)
    return ctc_step(theirs if library == "torch" else partial(gtc.ctc_loss, from_logits=True), work, logits=True)


def peak(kind: str, shape: Shape, library: str) -> float:
    """The megabytes that one call adds to the resident memory."""
    prepared(kind, Shape(4, 200, 8, 20), library)()  # the baseline holds the loaded code and the threads
    return peak_megabytes(prepared(kind, shape, library))[0]


@click.command()
@click.option("--k2-python", help="A Python that has k2 and gtc-k2.")
@click.option("--case", type=(int, str), hidden=True)
def main(k2_python: str | None, case: tuple[int, str] | None) -> None:
    """Each figure comes from a process of its own."""
    if case:
        return click.echo(peak(*CASES[case[0]][:2], case[1]))
    rows = []
    for index, (kind, shape, peer) in enumerate(CASES):
        python = k2_python if peer == "k2" else sys.executable
        if python:
            ours, theirs = (
                library and in_other_python(python, __file__, "--case", index, library) for library in ("gtc-k2", peer)
            )
            rows.append([f"{kind}, {shape}", ours, peer, theirs])
    click.echo(tabulate(rows, ["work", "gtc-k2, MB", "peer", "peer, MB"], "github", floatfmt=".1f"))
    with tempfile.TemporaryDirectory() as cache:
        start_up = partial(subprocess.check_output, env=os.environ | {"NUMBA_CACHE_DIR": cache})
        first, *later = (float(start_up([sys.executable, "-c", START_UP])) for _ in range(4))
    click.echo(f"From importing torch to the first loss and gradient: {first:.1f} s, then {sorted(later)[1]:.2f} s")
    click.echo(machine())


if __name__ == "__main__":
    main()
