"""Times the loss, forward and backward through the public calls, beside torch, TensorFlow and k2."""

import json
import statistics
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch
from harness import Row, Work, chart, in_other_python, machine, quartiles, table
from workloads import (
    CHARACTERS,
    DESIGN,
    LONG,
    PIECES,
    TINY,
    WIDE,
    Shape,
    Workload,
    nbest_lists,
    network_graphs,
    workload,
)

import gtc_k2 as gtc

SMALL = Shape(6, 90, 32, 20)
MIDDLE = [Shape(64, 200, 100, 40), CHARACTERS, PIECES, Shape(8, 1500, 256, 250), LONG]
KINDS = {"untrained": False, "confident": True}


def step(loss: Callable[[torch.Tensor], torch.Tensor], scores: torch.Tensor) -> Work:
    """A call that runs ``loss`` forward and backward, and returns its value."""
    leaf = scores.detach().requires_grad_()

    def run() -> torch.Tensor:
        leaf.grad = None
        value = loss(leaf)
        value.backward()
        return value.detach()

    return run


def ctc_step(function: Callable[..., torch.Tensor], work: Workload, logits: bool = False) -> Work:
    """`step` for a function with the signature of torch's ``ctc_loss``."""
    scores = (work.logits if logits else work.logits.log_softmax(2)).transpose(0, 1).contiguous()
    return step(lambda leaf: function(leaf, work.targets, work.lengths, work.target_lengths), scores)


def compared(work: str, peer: str, ours: Work, theirs: Work) -> Row:
    """A row for two ways to one loss, which must agree."""
    torch.testing.assert_close(ours(), theirs(), rtol=1e-4, atol=1e-4, check_dtype=False)
    return Row(work, peer, *quartiles(ours, theirs))


def after_softmax(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """``function`` with a separate ``log_softmax`` before it."""
    return lambda logits, *rest: function(logits.log_softmax(2), *rest)


def loss_of_lists(log_probs: torch.Tensor, lists: list[Any], lengths: torch.Tensor) -> torch.Tensor:
    """The loss of N-best lists whose graphs are not built yet."""
    return gtc.gtc_loss(log_probs, network_graphs(lists), lengths)


def against_torch() -> Iterator[Row]:
    """The rows that compare with torch's CTC."""
    theirs = torch.nn.functional.ctc_loss
    ratios = {}
    for shape in [SMALL, TINY, *MIDDLE, WIDE]:
        for kind, confident in KINDS.items():
            work = workload(shape, confident)
            row = compared(f"CTC, {shape}, {kind}", "torch", ctc_step(gtc.ctc_loss, work), ctc_step(theirs, work))
            ratios[shape, kind] = row.ratio
            yield row
    for name, shapes in {"200 to 3,000 frames and up to 500 classes": MIDDLE, "the five main shapes": DESIGN}.items():
        mean = statistics.geometric_mean(ratio for (shape, _), ratio in ratios.items() if shape in shapes)
        click.echo(f"Geometric mean over {name}: {mean:.1f}x")
    for shape in [CHARACTERS, PIECES, WIDE]:
        work = workload(shape, False)
        ours = ctc_step(partial(gtc.ctc_loss, from_logits=True), work, logits=True)
        yield compared(f"CTC from logits, {shape}", "torch", ours, ctc_step(after_softmax(theirs), work, logits=True))
        yield compared(
            f"CTC from logits, {shape}",
            "gtc-k2 after log_softmax",
            ours,
            ctc_step(after_softmax(gtc.ctc_loss), work, logits=True),
        )
    for shape, scattered in [(PIECES, False), (CHARACTERS, False), (PIECES, True)]:
        name = "scattered 20-best" if scattered else "20-best"
        for kind, confident in KINDS.items():
            work = workload(shape, confident)
            lists = nbest_lists(work, scattered)
            ours = step(
                partial(gtc.gtc_loss, graphs=network_graphs(lists), input_lengths=work.lengths),
                work.logits.log_softmax(2),
            )
            yield Row(f"{name}, {shape}, {kind}", "torch, one transcript", *quartiles(ours, ctc_step(theirs, work)))
            if scattered:
                ours = step(partial(loss_of_lists, lists=lists, lengths=work.lengths), work.logits.log_softmax(2))
                times = quartiles(ours, ctc_step(theirs, work))
                yield Row(f"{name} with building, {shape}, {kind}", "torch, one transcript", *times)
        work = workload(shape, False)
        yield Row(
            f"building {name}, {shape}",
            "torch, one transcript",
            *quartiles(partial(network_graphs, lists), ctc_step(theirs, work)),
        )


def k2_loss(log_probs: torch.Tensor, graphs: Any, segments: torch.Tensor, beam: float) -> torch.Tensor:
    """The summed loss through k2's ``intersect_dense``."""
    import k2

    lattices = k2.intersect_dense(graphs, k2.DenseFsaVec(log_probs, segments), beam)
    return -lattices.get_tot_scores(log_semiring=True, use_double_scores=True).sum()


def k2_route(work: Workload, graphs: Any, beam: float) -> Work:
    """k2's own loss. Sorting the batch by length, which it needs, is not timed."""
    import k2

    order = work.lengths.argsort(descending=True)
    segments = torch.stack([order, torch.zeros_like(order), work.lengths[order]], 1).int()
    return step(
        partial(k2_loss, graphs=k2.index_fsa(graphs, order.int()), segments=segments, beam=beam),
        work.logits.log_softmax(2),
    )


def against_k2() -> Iterator[Row]:
    """The rows that compare with k2, on confusion networks."""
    for shape in [PIECES, CHARACTERS]:
        for kind, confident in KINDS.items():
            work = workload(shape, confident)
            graphs = network_graphs(nbest_lists(work)).to_fsa()
            name = f"20-best FsaVec, {shape}, {kind}"
            ours = step(partial(gtc.gtc_loss, graphs=graphs, input_lengths=work.lengths), work.logits.log_softmax(2))
            yield compared(name, "k2, unpruned", ours, k2_route(work, graphs, 1e10))
            yield Row(name, "k2, beam 10", *quartiles(ours, k2_route(work, graphs, 10)))


def tensorflow_step(work: Workload) -> Work:
    """TensorFlow's CTC, whose kernel takes logits, has the blank last, and returns the gradient with the loss."""
    import tensorflow as tf

    logits = tf.constant(work.logits.roll(-1, 2).transpose(0, 1).numpy())
    labels = tf.ragged.constant([[token - 1 for token in tokens] for tokens in work.transcripts()]).to_sparse()
    lengths = tf.constant(work.lengths.int().numpy())
    weights = 1 / work.target_lengths.numpy() / len(work.lengths)

    def run() -> torch.Tensor:
        losses, _ = tf.raw_ops.CTCLoss(
            inputs=logits, labels_indices=labels.indices, labels_values=labels.values, sequence_length=lengths
        )
        return torch.tensor(losses.numpy() @ weights)

    return run


def against_tensorflow() -> Iterator[Row]:
    """The rows that compare with TensorFlow's CTC."""
    for shape in DESIGN:
        work = workload(shape, False)
        ours = ctc_step(partial(gtc.ctc_loss, from_logits=True), work, logits=True)
        yield compared(f"CTC from logits, {shape}", "TensorFlow", ours, tensorflow_step(work))


PEERS = {"torch": against_torch, "k2": against_k2, "tensorflow": against_tensorflow}


@click.command()
@click.option("--k2-python", help="A Python that has k2 and gtc-k2.")
@click.option("--tensorflow-python", help="A Python that has TensorFlow and gtc-k2.")
@click.option("--chart", "picture", default="docs/images/loss.png", show_default=True, type=Path)
@click.option("--only", type=click.Choice(list(PEERS)), hidden=True)
def main(k2_python: str | None, tensorflow_python: str | None, picture: Path, only: str | None) -> None:
    """Each peer is timed in one process with gtc-k2, in the environment that can hold it."""
    if only:
        return click.echo(json.dumps([machine("k2", "tensorflow-cpu"), [*map(asdict, PEERS[only]())]]))
    rows = list(against_torch())
    machines = [machine()]
    for peer, python in {"k2": k2_python, "tensorflow": tensorflow_python}.items():
        if python:
            described, peer_rows = in_other_python(python, __file__, "--only", peer)
            rows += [Row(**row) for row in peer_rows]
            machines.append(described)
    click.echo("\n".join([table(rows), *machines]))
    charted = [row for row in rows if "confident" not in row.work and not row.peer.startswith("gtc-k2")]
    chart(charted, picture, "\n".join(machines))


if __name__ == "__main__":
    main()
