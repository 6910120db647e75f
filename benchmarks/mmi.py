"""Times LF-MMI and the delay penalty, forward and backward, beside a denominator copied for each utterance and k2."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import click
import torch
from harness import Row, Work, machine, peak_megabytes, quartiles, table
from loss import compared, step
from tabulate import tabulate
from workloads import PIECES, Shape, Workload, nbest_lists, network_graphs, workload

import gtc_k2 as gtc

PHONES = Shape(16, 400, 71, 100)
CASES = [(PHONES, 2), (Shape(1, 400, 71, 100), 2), (Shape(16, 200, 30, 50), 3), (Shape(8, 100, 500, 20), 2)]
LARGE_CASES = [(Shape(160, 400, 71, 100), 2), (Shape(16, 4000, 71, 1000), 2), (PHONES, 3), (PIECES, 2)]
K2_SHAPE = Shape(4, 100, 71, 25)


def denominator_for(shape: Shape, order: int) -> gtc.Denominator:
    """The n-gram model of random transcripts, which hold every history."""
    torch.manual_seed(1)
    return gtc.Denominator.from_transcripts(torch.randint(1, shape.classes, (1000, 100)), shape.classes, order=order)


def shared(work: Workload, numerators: object, denominator: object) -> Work:
    """One step of `mmi_loss`."""
    return step(lambda leaf: gtc.mmi_loss(leaf, numerators, denominator, work.lengths), work.logits.log_softmax(2))


def copied(work: Workload, numerators: gtc.GraphBatch, denominator: gtc.Denominator) -> Work:
    """The same step as a difference of two `gtc_loss` calls. The copies are made beforehand."""
    copies = denominator.graph[[0] * len(numerators)]
    losses = partial(gtc.gtc_loss, input_lengths=work.lengths, reduction="none")
    return step(lambda leaf: (losses(leaf, numerators) - losses(leaf, copies)).sum(), work.logits.log_softmax(2))


def against_copies(cases: list[tuple[Shape, int]]) -> Iterator[Row]:
    """The first case is also timed on a confident model, and with the numerators built within the step."""
    for shape, order in cases:
        denominator = denominator_for(shape, order)
        work = workload(shape, False)
        numerators = denominator.numerators(work.transcripts())
        kinds: dict[str, tuple[Workload, list | gtc.GraphBatch, gtc.GraphBatch]] = {"": (work, numerators, numerators)}
        if (shape, order) == cases[0]:
            networks = denominator.numerators([gtc.confusion_network(*scored) for scored in nbest_lists(work)])
            kinds[", confident"] = workload(shape, True), numerators, numerators
            kinds[", ours from token lists"] = work, work.transcripts(), numerators
            kinds[", 20-best networks"] = work, networks, networks
        for kind, (batch, ours, theirs) in kinds.items():
            name = f"MMI, {order}-gram, {shape}{kind}"
            yield compared(name, "copies", shared(batch, ours, denominator), copied(batch, theirs, denominator))


def against_k2() -> Iterator[Row]:
    """Both sides get the same FSAs, as in icefall. k2 prunes with its recipes' beams, so the losses differ a little."""
    import k2

    def k2_loss(work: Workload, graphs: k2.Fsa, leaf: torch.Tensor, **options: float) -> torch.Tensor:
        order = work.lengths.argsort(descending=True)
        segments = torch.stack([order, 0 * order, work.lengths[order]], 1).int()
        return k2.ctc_loss(k2.index_fsa(graphs, order.int()), k2.DenseFsaVec(leaf, segments), **options)

    def k2_mmi(work: Workload, numerators: k2.Fsa, leaf: torch.Tensor) -> torch.Tensor:
        return k2_loss(work, numerators, leaf, output_beam=8.0) - k2_loss(work, copies, leaf, output_beam=8.0)

    denominator = denominator_for(K2_SHAPE, 2)
    copies = denominator.graph[[0] * K2_SHAPE.batch].to_fsa()
    for kind, confident in {"untrained": False, "confident": True}.items():
        work = workload(K2_SHAPE, confident)
        numerators = denominator.numerators(work.transcripts()).to_fsa()
        theirs = step(partial(k2_mmi, work, numerators), work.logits.log_softmax(2))
        yield Row(f"MMI, 2-gram, {K2_SHAPE}, {kind}", "k2", *quartiles(shared(work, numerators, copies), theirs))
    for shape, kind in (PHONES, "transcripts"), (PIECES, "transcripts"), (PHONES, "20-best networks"):
        work = workload(shape, True)
        graphs = (
            k2.ctc_graph(work.transcripts()) if kind == "transcripts" else network_graphs(nbest_lists(work)).to_fsa()
        )
        ours = partial(gtc.gtc_loss, graphs=graphs, input_lengths=work.lengths, delay_penalty=0.01)
        theirs = partial(k2_loss, work, graphs, delay_penalty=0.01)
        steps = (step(loss, work.logits.log_softmax(2)) for loss in (ours, theirs))
        yield Row(f"delay penalty, {shape}, confident, {kind}", "k2", *quartiles(*steps))


def memory() -> str:
    """What one step adds to the resident memory, with the copies, and the seconds to make and lay out the graph."""

    def make_and_run(make: Callable[..., Work], arguments: tuple) -> None:
        make(*arguments)()

    shape = Shape(1, 20, 500, 5)
    start = time.perf_counter()
    denominator = denominator_for(shape, 2)
    denominator.totals(torch.zeros(shape[:3]))
    seconds = time.perf_counter() - start
    rows = []
    for batch in 2, 8, 32:
        work = workload(shape._replace(batch=batch), False)
        arguments = work, denominator.numerators(work.transcripts()), denominator
        megabytes = [peak_megabytes(partial(make_and_run, make, arguments))[0] for make in (shared, copied)]
        rows.append([f"{denominator}, {batch}x{shape.frames} frames", *megabytes])
    listing = tabulate(rows, ["work", "shared, MB", "copies, MB"], "github", floatfmt=".1f")
    return f"{listing}\nThat denominator took {seconds:.2f} s to estimate, build and lay out."


@click.command()
@click.option("--large", is_flag=True, help="Time batches of ten times the size, and larger denominators, for minutes.")
def main(large: bool) -> None:
    """The rows against k2 need a Python that has it."""
    rows = [*against_copies(LARGE_CASES if large else CASES)]
    if find_spec("k2") and not large:
        rows += against_k2()
    click.echo(f"{table(rows)}\n\n{memory()}\n{machine('k2')}")


if __name__ == "__main__":
    main()
