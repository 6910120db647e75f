"""Runs the engines' shared suite on the GPU, and then times the loss there beside torch's and cuDNN's CTC.

From the repository's root, with nothing installed: PYTHONPATH=. python benchmarks/gpu.py
"""

# This file cannot be cuda.py, which would hide the package `cuda` that torch imports.

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from harness import Row, machine, quartiles, shown
from workloads import CHARACTERS, DESIGN, PIECES, Shape, Workload, nbest_lists, network_graphs, workload

import gtc_k2 as gtc
from gtc_k2.engines.choice import why_unavailable

SHAPES = [*DESIGN, PIECES._replace(batch=128), CHARACTERS._replace(batch=128)]
NETWORKS = [(PIECES, False), (CHARACTERS, False), (PIECES, True)]

Loss = Callable[..., torch.Tensor]


@dataclass
class Case:
    """A loss beside its peers. ``ours`` takes the scores and an engine, and should be ``target`` times as fast."""

    name: str
    scores: torch.Tensor
    ours: Loss
    peers: dict[str, Loss]
    target: float
    same_loss: bool = True

    def step(self, loss: Loss) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss and its gradient, once the device has them. The host's share of the work counts too."""
        leaf = self.scores.detach().requires_grad_()
        value = loss(leaf)
        (gradient,) = torch.autograd.grad(value, leaf)
        if leaf.is_cuda:
            torch.cuda.synchronize()
        return value.detach(), gradient

    def check(self) -> None:
        """Raise unless the CUDA engine agrees with the CPU engine and with the peers."""
        actual, expected = (self.step(partial(self.ours, engine=name)) for name in ("cuda", "fused"))
        torch.testing.assert_close(actual, expected, rtol=2e-5, atol=2e-5)
        for peer in self.peers.values() if self.same_loss else []:
            torch.testing.assert_close(actual[0], self.step(peer)[0], rtol=1e-3, atol=0)


def _summed(loss: Loss, *arguments: object) -> Loss:
    return lambda scores, **options: loss(scores, *arguments, reduction="sum", **options)


def torch_peers(work: Workload, scores: torch.Tensor) -> dict[str, Loss]:
    """torch's and cuDNN's CTC, each with the arguments that suit it. cuDNN is left out where torch avoids it."""
    lengths = work.lengths.tolist(), work.target_lengths.tolist()
    flat = torch.tensor([token for tokens in work.transcripts() for token in tokens], dtype=torch.int32)
    forms = {"torch": work.targets.to(scores.device), "cuDNN": flat}
    return {
        name: _summed(torch.nn.functional.ctc_loss, targets, *lengths)
        for name, targets in forms.items()
        if (scores.is_cuda and torch._use_cudnn_ctc_loss(scores, targets, *lengths, 0)) == (name == "cuDNN")
    }


def cases(device: torch.device, shapes: Sequence[Shape], networks: Sequence[tuple[Shape, bool]]) -> Iterator[Case]:
    """Plain CTC at each of ``shapes``, and then the confusion networks of 20-best lists."""

    def time_major(work: Workload) -> torch.Tensor:
        return work.logits.to(device).log_softmax(2).transpose(0, 1).contiguous()

    def batch_first(scores: torch.Tensor, *arguments: Any, **options: Any) -> torch.Tensor:
        return gtc.gtc_loss(scores.transpose(0, 1), *arguments, **options)

    for shape in shapes:
        uneven = workload(shape, False)
        even = replace(uneven, lengths=torch.full_like(uneven.lengths, shape.frames))  # cuDNN takes no others
        for kind, work in {"uneven": uneven, "even": even}.items():
            ours = _summed(gtc.ctc_loss, work.targets, work.lengths, work.target_lengths)
            scores = time_major(work)
            yield Case(f"CTC, {shape}, {kind} lengths", scores, ours, torch_peers(work, scores), 2)
    for shape, scattered in networks:
        work = workload(shape, False)
        ours = _summed(batch_first, network_graphs(nbest_lists(work, scattered)), work.lengths)
        name = f"{'scattered ' * scattered}20-best, {shape}"
        scores = time_major(work)
        yield Case(name, scores, ours, torch_peers(work, scores), 1, same_loss=False)


def report(case: Case, seconds: float = 0.9) -> str:
    """A line of the table."""
    case.check()
    losses: list[Loss] = [partial(case.ours, engine="cuda"), *case.peers.values()]
    ours, *theirs = quartiles(*(partial(case.step, loss) for loss in losses), seconds=seconds)
    rows = {peer: Row(case.name, peer, ours, times) for peer, times in zip(case.peers, theirs, strict=True)}
    ratio = min(row.ratio for row in rows.values())
    peers = [shown(rows[peer].theirs) if peer in rows else "-" for peer in ("torch", "cuDNN")]
    verdict = f"{case.target}x, {'met' if ratio >= case.target else 'missed'}"
    return f"| {' | '.join([case.name, shown(ours), *peers, f'{ratio:.1f}x', verdict])} |"


def profile(case: Case, calls: int = 20) -> str:
    """Where the time goes. `_Losses` is the host's planning and launching."""
    with torch.profiler.profile() as profiler:
        for _ in range(calls):
            case.step(partial(case.ours, engine="cuda"))
    return profiler.key_averages().table(sort_by="self_device_time_total", row_limit=16)


def main() -> None:
    """Run the tests, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--profile", action="store_true", help="also print each case's time by kernel")
    options = parser.parse_args()
    if reason := why_unavailable("cuda")["cuda"]:
        sys.exit(f"The CUDA engine cannot run: {reason}")
    suite = [sys.executable, "-m", "pytest", "-q", "--cuda-files", "-m", "cuda and not k2"]
    if not options.skip_tests and subprocess.run(suite, cwd=Path(__file__).parents[1]).returncode:
        sys.exit("Tests failed, so nothing was timed")
    print(f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}; {machine('triton')}\n")
    print("| work | gtc-k2, ms | torch, ms | cuDNN, ms | faster by | target |\n|---|---|---|---|---|---|")
    for case in cases(torch.device("cuda"), SHAPES, NETWORKS):
        print(report(case), flush=True)
    # The profiler slows launches for the rest of the process, so it comes last.
    for case in cases(torch.device("cuda"), SHAPES, NETWORKS) if options.profile else []:
        print(f"\n{case.name}\n{profile(case)}", flush=True)


if __name__ == "__main__":
    main()
