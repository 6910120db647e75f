"""Runs the engines' shared suite on the GPU, and then times CTC, the transducer and LF-MMI there.

From the repository's root, with nothing installed: PYTHONPATH=. python benchmarks/gpu.py
"""

# This file cannot be cuda.py, which would hide the package `cuda` that torch imports.

import argparse
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from harness import Row, machine, quartiles, shown
from workloads import CHARACTERS, DESIGN, PIECES, Shape, Workload, nbest_lists, network_graphs, workload

import gtc_k2 as gtc
from gtc_k2.engines.choice import why_unavailable

SHAPES = [*DESIGN, PIECES._replace(batch=128), CHARACTERS._replace(batch=128)]
NETWORKS = [(PIECES, False), (CHARACTERS, False), (PIECES, True)]
TRANSDUCERS = [Shape(8, 250, 32, 90), Shape(16, 300, 500, 60)]
DENOMINATORS = [(Shape(16, 400, 71, 100), 2), (Shape(16, 200, 30, 50), 3)]  # with the n-gram's order
PLANNED = [PIECES._replace(batch=128), CHARACTERS._replace(batch=128)]
PRUNE_RANGE = 5

Loss = Callable[..., torch.Tensor]


@dataclass
class Case:
    """A loss beside its peers. ``ours`` takes the scores and an engine, and may have a ``target`` for its speed-up."""

    name: str
    scores: torch.Tensor
    ours: Loss
    peers: dict[str, Loss]
    target: float | None
    same_loss: bool = True
    prunes: bool = False  # then rounding can decide a near tie between states, and with it the gradient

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
        if self.prunes:
            torch.testing.assert_close(actual[0], expected[0], rtol=1e-3, atol=0)
        else:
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


def ctc_cases(device: torch.device, shapes: Sequence[Shape], networks: Sequence[tuple[Shape, bool]]) -> Iterator[Case]:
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


def torch_rnnt(logits: torch.Tensor, work: Workload) -> torch.Tensor:
    """RNN-T in torch's own operations, one token position at a time, with a cumulative sum over the frames."""
    log_probs = logits.log_softmax(3)
    targets, lengths, counts = (part.to(logits.device) for part in (work.targets, work.lengths, work.target_lengths))
    blanks = log_probs[..., 0]
    tokens = log_probs[:, :, :-1].gather(3, targets[:, None, :, None].expand(-1, logits.shape[1], -1, -1))[..., 0]
    waits = (blanks.cumsum(1) - blanks).unbind(2)
    alphas = [waits[0]]
    for wait, token in zip(waits[1:], tokens.unbind(2), strict=True):
        alphas.append(wait + (alphas[-1] + token - wait).logcumsumexp(1))
    return -(torch.stack(alphas, 2) + blanks)[torch.arange(len(logits)), lengths - 1, counts].sum()


def transducer_cases(device: torch.device, shapes: Sequence[Shape]) -> Iterator[Case]:
    """`rnnt_loss`, and the pruned losses of a joiner that adds beside the same joiner unpruned."""
    for shape in shapes:
        work = workload(shape, False)
        peers: dict[str, Loss] = {"torch": partial(torch_rnnt, work=work)}
        with suppress(ImportError, OSError, AttributeError):
            on_device = (part.to(device, torch.int32) for part in (work.targets, work.lengths, work.target_lengths))
            peers["torchaudio"] = _summed(import_module("torchaudio.functional").rnnt_loss, *on_device, 0)
        logits = torch.randn(shape.batch, shape.frames, shape.tokens + 1, shape.classes, device=device)
        ours = _summed(gtc.rnnt_loss, work.targets, work.lengths, work.target_lengths, 0)
        yield Case(f"RNN-T, {shape}", logits, ours, peers, 2)

        lm = logits[:, 0].clone()
        ours = partial(_pruned, lm=lm, graphs=gtc.TransducerGraphs.build(work.transcripts()), lengths=work.lengths)
        full: dict[str, Loss] = {name: partial(_on_full_joiner, loss=peer, lm=lm) for name, peer in peers.items()}
        yield Case(f"pruned RNN-T, {shape}", work.logits.to(device), ours, full, None, same_loss=False, prunes=True)


def _pruned(
    am: torch.Tensor, lm: torch.Tensor, graphs: gtc.TransducerGraphs, lengths: torch.Tensor, engine: str
) -> torch.Tensor:
    simple, ranges = gtc.simple_transducer_loss(am, lm, graphs, lengths, prune_range=PRUNE_RANGE, engine=engine)
    logits = torch.add(*gtc.prune_joiner_inputs(am, lm, ranges))
    return simple + gtc.transducer_loss(logits, graphs, lengths, ranges=ranges, engine=engine)


def _on_full_joiner(am: torch.Tensor, loss: Loss, lm: torch.Tensor) -> torch.Tensor:
    return loss(am[:, :, None] + lm[:, None])


def mmi_cases(device: torch.device, denominators: Sequence[tuple[Shape, int]]) -> Iterator[Case]:
    """`mmi_loss` beside the CPU engine, and beside a copy of the denominator for each utterance."""
    for shape, order in denominators:
        work = workload(shape, False)
        transcripts = torch.randint(1, shape.classes, (1000, 100))
        denominator = gtc.Denominator.from_transcripts(transcripts, shape.classes, order=order)
        numerators = denominator.numerators(work.transcripts())
        ours = _summed(gtc.mmi_loss, numerators, denominator, work.lengths)
        both = [
            _summed(gtc.gtc_loss, part, work.lengths) for part in (numerators, denominator.graph[[0] * shape.batch])
        ]
        peers: dict[str, Loss] = {
            "copies": lambda scores, both=both: both[0](scores, engine="cuda") - both[1](scores, engine="cuda"),
            "CPU engine": partial(ours, engine="fused"),
        }
        yield Case(f"MMI, {order}-gram, {shape}", work.logits.to(device).log_softmax(2), ours, peers, None)


def report(case: Case, seconds: float = 0.9) -> str:
    """A line of the table. The speed-up is over the fastest peer."""
    case.check()
    losses: list[Loss] = [partial(case.ours, engine="cuda"), *case.peers.values()]
    ours, *theirs = quartiles(*(partial(case.step, loss) for loss in losses), seconds=seconds)
    rows = [Row(case.name, peer, ours, times) for peer, times in zip(case.peers, theirs, strict=True)]
    ratio = min(row.ratio for row in rows)
    peers = "; ".join(f"{row.peer} {shown(row.theirs)}" for row in rows)
    verdict = f"{case.target}x, {'met' if ratio >= case.target else 'missed'}" if case.target else "-"
    return f"| {' | '.join([case.name, shown(ours), peers, f'{ratio:.1f}x', verdict])} |"


def host_report(device: torch.device, shape: Shape, seconds: float = 0.9) -> str:
    """A line of the table of the host's work before the first launch: the checks, the tables and their upload."""
    from gtc_k2.engines.cuda import engine

    work = workload(shape, False)
    scores = work.logits.to(device)
    calls = [partial(gtc.ctc_loss, scores.transpose(0, 1), work.targets, work.lengths, work.target_lengths)]
    for graphs in gtc.GraphBatch.build(work.transcripts()), network_graphs(nbest_lists(work)):
        calls += [partial(gtc.gtc_loss, scores, batch, work.lengths) for batch in (graphs, gtc.plan_for_cuda(graphs))]
    wait = torch.cuda.synchronize if scores.is_cuda else lambda: None  # or pinned blocks would pile up
    with patch.object(engine._Losses, "apply", lambda *_: wait() or scores.new_empty(())):
        times = quartiles(*(partial(call, engine="cuda") for call in calls), seconds=seconds)
    return f"| {' | '.join([str(shape), *map(shown, times)])} |"


def profile(case: Case, calls: int = 20) -> str:
    """Where the time goes. `_Losses` is the host's launching."""
    with torch.profiler.profile() as profiler:
        for _ in range(calls):
            case.step(partial(case.ours, engine="cuda"))
    return profiler.key_averages().table(sort_by="self_device_time_total", row_limit=16)


def main() -> None:
    """Run the tests, and print the table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--profile", action="store_true", help="also print each case's time by kernel")
    parser.add_argument("--host", action="store_true", help="time only the host's work, which needs no GPU")
    options = parser.parse_args()
    device = torch.device("cpu" if options.host and not torch.cuda.is_available() else "cuda")
    if device.type == "cpu":
        os.environ["TRITON_INTERPRET"] = "1"  # lets the engine take CPU tensors
    if reason := why_unavailable(device)["cuda"]:
        sys.exit(f"The CUDA engine cannot run: {reason}")
    suite = [sys.executable, "-m", "pytest", "-q", "--cuda-files", "-m", "cuda and not k2"]
    if not (options.skip_tests or options.host) and subprocess.run(suite, cwd=Path(__file__).parents[1]).returncode:
        sys.exit("Tests failed, so nothing was timed")
    card = f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}; " if device.type == "cuda" else ""
    print(f"{card}{machine('triton', 'torchaudio')}\n")
    print(f"| host's work, ms | ctc_loss | GraphBatch | planned | 20-best | planned |\n{'|---' * 6}|")
    for shape in PLANNED:
        print(host_report(device, shape), flush=True)
    if options.host:
        return

    def cases() -> Iterator[Case]:
        return chain(
            ctc_cases(device, SHAPES, NETWORKS), transducer_cases(device, TRANSDUCERS), mmi_cases(device, DENOMINATORS)
        )

    print(f"\n| work | gtc-k2, ms | peers, ms | faster by | target |\n{'|---' * 5}|")
    for case in cases():
        print(report(case), flush=True)
    # The profiler slows launches for the rest of the process, so it comes last.
    for case in cases() if options.profile else []:
        print(f"\n{case.name}\n{profile(case)}", flush=True)


if __name__ == "__main__":
    main()
