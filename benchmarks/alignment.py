"""Times forced alignment beside torchaudio or k2, whichever this Python has, on one thread each."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import click
import torch
from harness import Row, Work, machine, peak_megabytes, quartiles, table
from trained_models import TASKS, Task

import gtc_k2 as gtc
from gtc_k2.data.features.filterbanks import padded


def with_torchaudio(scores: list[torch.Tensor], targets: list[list[int]]) -> Work:
    """A call that gives each utterance's frame labels from torchaudio's ``forced_align``."""
    from torchaudio.functional import forced_align

    pairs = [
        (item[None], torch.tensor([tokens], dtype=torch.int32)) for item, tokens in zip(scores, targets, strict=True)
    ]
    return lambda: [forced_align(*pair)[0][0] for pair in pairs]


def with_k2(scores: list[torch.Tensor], targets: list[list[int]]) -> Work:
    """A call that gives each utterance's frame labels from k2's ``shortest_path``."""
    import k2

    batch, lengths = padded(scores)
    segments = torch.tensor([[item, 0, length] for item, length in enumerate(lengths)], dtype=torch.int32)

    def run() -> list[torch.Tensor]:
        lattices = k2.intersect_dense(k2.ctc_graph(targets), k2.DenseFsaVec(batch, segments), 10.0)
        return [path[:-1] for path in k2.shortest_path(lattices, True).labels.split((lengths + 1).tolist())]

    return run


def rows_of(task: Task, joined: int) -> Iterator[Row]:
    """Aligns the references, with ``joined`` utterances end to end in each item."""
    starts = range(0, len(task.log_probs), joined)
    items = [
        (torch.cat(task.log_probs[i : i + joined]), task.tokenizer.encode(" ".join(task.references[i : i + joined])))
        for i in starts
    ]
    items = [item for item in items if gtc.GraphBatch.build([item[1]]).min_frames <= len(item[0])]
    scores, targets = map(list, zip(*sorted(items, key=lambda item: -len(item[0])), strict=True))
    batch, lengths = padded(scores)
    for peer, make in {"torchaudio": with_torchaudio, "k2": with_k2}.items():
        if find_spec(peer):
            theirs = make(scores, targets)
            pairs = zip(scores, theirs(), strict=True)
            peer_scores = [item[range(len(item)), path.long()].sum().item() for item, path in pairs]
            torch.testing.assert_close(
                [path.score for path in gtc.align(batch, targets, lengths)], peer_scores, rtol=1e-4, atol=1e-3
            )
            work = f"{task.name}, {len(scores)} x {lengths.sum() // len(scores)} frames"
            yield Row(work, peer, *quartiles(lambda: gtc.align(batch, targets, lengths), theirs))


@click.command()
@click.option("--exp-dir", required=True, type=Path, help="From trained_models.py.")
def main(exp_dir: Path) -> None:
    """Time the alignment of the trained models' outputs, and of an hour of random scores."""
    torch.set_num_threads(1)
    tasks = [Task.load(exp_dir, name) for name in TASKS]
    click.echo(table([row for task in tasks for joined in (1, 8, 50) for row in rows_of(task, joined)]))
    hour = torch.randn(1, 180_000, 32).log_softmax(2)
    tokens = torch.randint(1, 32, (1, 55_000))
    megabytes, seconds = peak_megabytes(lambda: gtc.align(hour, tokens)[0].tokens)
    click.echo(f"An hour at 50 frames a second, with 55,000 tokens: {seconds:.1f} s and {megabytes:.0f} MB")
    click.echo(machine("torchaudio", "k2"))


if __name__ == "__main__":
    main()
