"""The transducer losses and their gradients beside k2's and torchaudio's, whichever are installed.

It prints the times, the peak memory, and with k2, what pruning loses.
"""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from typing import Any

import click
import torch
from harness import Row, Work, machine, peak_megabytes, quartiles, table
from tabulate import tabulate
from workloads import TINY, Shape, Workload, nbest_lists, workload

import gtc_k2 as gtc

k2: Any
torchaudio: Any
k2, torchaudio = (find_spec(name) and import_module(name) for name in ("k2", "torchaudio"))

PRUNE_RANGE = 5
LM_SCALE = 0.25  # icefall's default
FULL = [TINY, Shape(8, 250, 32, 90), Shape(4, 200, 500, 40)]
PRUNED = [TINY, Shape(16, 250, 32, 90), Shape(16, 250, 500, 50)]
LARGE_FULL = [Shape(2, 2000, 32, 700), Shape(16, 300, 500, 60)]
LARGE_PRUNED = [Shape(2, 2500, 32, 900), Shape(32, 400, 500, 80)]

Loss = Callable[[], torch.Tensor]
Posteriors = tuple[torch.Tensor, torch.Tensor]


def with_gradients(loss: Loss, *leaves: torch.Tensor) -> Work:
    """One loss and its gradients."""
    return lambda: torch.autograd.grad(loss(), leaves)


def boundary(work: Workload) -> torch.Tensor:
    """The lengths in k2's form."""
    return torch.nn.functional.pad(torch.stack([work.target_lengths, work.lengths], 1), (2, 0))


def full_losses(shape: Shape) -> tuple[Work, dict[str, Work]]:
    """`rnnt_loss` and the installed peers', which must agree with it."""
    work = workload(shape, False)
    logits = torch.randn(shape.batch, shape.frames, shape.tokens + 1, shape.classes, requires_grad=True)
    arguments = logits, work.targets.int(), work.lengths.int(), work.target_lengths.int()
    ours = partial(gtc.rnnt_loss, *arguments, blank=0)
    peers = {}
    if k2:
        peers["k2.rnnt_loss"] = partial(k2.rnnt_loss, logits, work.targets, 0, boundary(work))
    if torchaudio:
        peers["torchaudio"] = partial(torchaudio.functional.rnnt_loss, *arguments, blank=0)
    with torch.no_grad():
        for theirs in peers.values():
            torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=0)
    return with_gradients(ours, logits), {name: with_gradients(theirs, logits) for name, theirs in peers.items()}


def our_pipeline(work: Workload, labels: list) -> Work:
    """Building the graphs, the simple loss, the ranges, a joiner that adds, and the pruned loss."""
    am = work.logits.requires_grad_()
    lm = torch.randn(len(am), gtc.TransducerGraphs.build(labels).contexts.shape[1], am.shape[2], requires_grad=True)

    def loss() -> torch.Tensor:
        graphs = gtc.TransducerGraphs.build(labels)
        simple, ranges = gtc.simple_transducer_loss(
            am, lm, graphs, work.lengths, prune_range=PRUNE_RANGE, lm_only_scale=LM_SCALE
        )
        logits = torch.add(*gtc.prune_joiner_inputs(am, lm, ranges))
        return simple + gtc.transducer_loss(logits, graphs, work.lengths, ranges=ranges)

    return with_gradients(loss, am, lm)


def k2_simple_loss(am: torch.Tensor, lm: torch.Tensor, work: Workload) -> tuple[torch.Tensor, Posteriors]:
    """The simple loss and its posteriors, as icefall's zipformer asks for them."""
    return k2.rnnt_loss_smoothed(
        lm, am, work.targets, 0, LM_SCALE, 0.0, boundary(work), reduction="sum", return_grad=True
    )


def lean_simple_loss(am: torch.Tensor, lm: torch.Tensor, work: Workload) -> tuple[torch.Tensor, Posteriors]:
    """The same with k2's recursion alone, on scores that are gathered with as little work as torch allows."""
    am, lm = am.log_softmax(2).transpose(1, 2), lm.log_softmax(2)
    normalisers = torch.bmm(lm.exp(), am.exp()).log()
    tokens = work.targets[:, :, None]
    by_token = am.gather(1, tokens.expand(-1, -1, am.shape[2])) - normalisers[:, :-1]
    token_scores = torch.nn.functional.pad((1 - LM_SCALE) * by_token + lm.gather(2, tokens), (0, 1))
    token_scores.scatter_(2, work.lengths[:, None, None].expand_as(tokens), -torch.inf)
    blank_scores = (1 - LM_SCALE) * (am[:, :1] - normalisers) + lm[:, :, :1]
    totals, posteriors = k2.mutual_information_recursion(token_scores, blank_scores, boundary(work), return_grad=True)
    return -totals.sum(), posteriors


def k2_pipeline(work: Workload, lean: bool) -> Work:
    """The same steps in k2.

    Two of its gathers have a gradient of [batch, frames, states, classes] in k2 1.23. ``lean`` does without both.
    """
    am = work.logits.requires_grad_()
    lm = torch.randn(len(am), work.targets.shape[1] + 1, am.shape[2], requires_grad=True)
    ends = boundary(work)
    simple_loss, prune = (lean_simple_loss, gtc.prune_joiner_inputs) if lean else (k2_simple_loss, k2.do_rnnt_pruning)

    def loss() -> torch.Tensor:
        simple, posteriors = simple_loss(am, lm, work)
        ranges = k2.get_rnnt_prune_ranges(*posteriors, ends, PRUNE_RANGE)
        logits = torch.add(*prune(am, lm, ranges))
        return simple + k2.rnnt_loss_pruned(logits, work.targets, ranges, 0, ends, reduction="sum")

    return with_gradients(loss, am, lm)


def comparisons(large: bool) -> Iterator[tuple[dict[str, Work], dict[str, Work]]]:
    """Our works and the peers' for each size, by name."""
    for shape in LARGE_FULL if large else FULL:
        ours, peers = full_losses(shape)
        yield {f"rnnt_loss, {shape}": ours}, peers
    for shape in (LARGE_PRUNED if large else PRUNED) if k2 else []:
        work = workload(shape, False)
        networks = [gtc.confusion_network(*scored) for scored in nbest_lists(work)]
        labels: dict[str, list] = {f"pruned, {shape}": work.transcripts(), f"pruned 20-best network, {shape}": networks}
        peers = {"k2, one transcript": k2_pipeline(work, False), "lean k2, one transcript": k2_pipeline(work, True)}
        yield {name: our_pipeline(work, items) for name, items in labels.items()}, peers


def lost_by_pruning(confident: bool) -> list[str]:
    """How far the pruned loss lies above the full one, in nats per token, as a mean and its standard error."""
    work = workload(Shape(64, 150, 100, 30), confident)
    networks = [gtc.confusion_network(*scored) for scored in nbest_lists(work)]
    by_context = torch.randn(100, 100)
    cells = []
    for labels, uses_k2 in (work.transcripts(), True), (work.transcripts(), False), (networks, False):
        graphs = gtc.TransducerGraphs.build(labels)
        am, lm = work.logits, by_context[graphs.contexts[:, :, -1]]
        full, ranges = gtc.simple_transducer_loss(
            am, lm, graphs, work.lengths, prune_range=PRUNE_RANGE, reduction="none"
        )
        if uses_k2:
            _, posteriors = k2.rnnt_loss_simple(lm, am, work.targets, 0, boundary(work), return_grad=True)
            ranges = k2.get_rnnt_prune_ranges(*posteriors, boundary(work), PRUNE_RANGE)
        logits = torch.add(*gtc.prune_joiner_inputs(am, lm, ranges))
        lost = (
            gtc.transducer_loss(logits, graphs, work.lengths, ranges=ranges, reduction="none") - full
        ) / work.target_lengths
        cells.append(f"{lost.mean():.4f} ± {lost.std() / len(lost) ** 0.5:.4f}")
    return cells


@click.command()
@click.option("--large", is_flag=True, help="Larger batches, and utterances ten times as long.")
def main(large: bool) -> None:
    """Each work is a loss and its gradient. The pruned ones include building the graphs and a joiner that adds."""
    rows, memory = [], []
    for ours, peers in comparisons(large):
        works = ours | peers
        times = dict(zip(works, quartiles(*works.values()), strict=True))
        peaks = {name: peak_megabytes(work)[0] for name, work in works.items()}
        for name, peer in product(ours, peers):
            rows.append(Row(name, peer, times[name], times[peer]))
            memory.append([name, peaks[name], peer, peaks[peer]])
    click.echo(table(rows) + "\n")
    click.echo(tabulate(memory, ["work", "gtc-k2, MB", "peer", "peer, MB"], "github", floatfmt=".1f") + "\n")
    if k2:
        lost = [[name, *lost_by_pruning(name == "confident")] for name in ("untrained", "confident")]
        headers = ["nats per token lost", "k2, transcript", "transcript", "20-best network"]
        click.echo(tabulate(lost, headers, "github") + "\n")
    click.echo(machine("k2", "torchaudio"))


if __name__ == "__main__":
    main()
