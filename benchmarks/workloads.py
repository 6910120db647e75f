"""Seeded inputs for the loss benchmarks."""

import random
from dataclasses import dataclass
from typing import NamedTuple

import torch

import gtc_k2 as gtc


class Shape(NamedTuple):
    """The size of a batch. ``frames`` and ``tokens`` are those of its longest utterance."""

    batch: int
    frames: int
    classes: int
    tokens: int

    def __str__(self) -> str:
        return f"{self.batch}x{self.frames} frames, {self.classes} classes, {self.tokens} tokens"


TINY = Shape(8, 100, 32, 20)
WIDE = Shape(16, 400, 5000, 60)
CHARACTERS = Shape(32, 400, 32, 150)
PIECES = Shape(32, 400, 500, 80)
LONG = Shape(4, 3000, 32, 1000)
DESIGN = [TINY, CHARACTERS, PIECES, WIDE, LONG]


@dataclass
class Workload:
    """A batch for CTC. Lengths are spread evenly from 60% to 100%, in shuffled order. ``logits`` are batch first."""

    logits: torch.Tensor
    lengths: torch.Tensor
    targets: torch.Tensor
    target_lengths: torch.Tensor

    def transcripts(self) -> list[list[int]]:
        """The targets without their padding."""
        return [row[:count].tolist() for row, count in zip(self.targets, self.target_lengths, strict=True)]


def workload(shape: Shape, confident: bool) -> Workload:
    """A random batch. Untrained logits are standard normal, and confident ones add 12 along one alignment."""
    torch.manual_seed(0)
    shares = torch.linspace(1, 0.6, shape.batch)[torch.randperm(shape.batch)]
    lengths = (shares * shape.frames).long()
    counts = (shares * shape.tokens).long()
    targets = torch.randint(1, shape.classes, (shape.batch, shape.tokens))
    logits = torch.randn(shape[:3])
    for item in range(shape.batch if confident else 0):
        path = torch.zeros(shape.frames, dtype=torch.long)
        path[2 * torch.randperm(int(lengths[item]) // 2)[: counts[item]].sort().values] = targets[item, : counts[item]]
        logits[item, range(shape.frames), path] += 12
    return Workload(logits, lengths, targets, counts)


def nbest_lists(work: Workload, scattered: bool = False) -> list[tuple[list[list[int]], list[float]]]:
    """Scored 20-best lists that differ at a fifth of their positions.

    Each such position has three rivals, of which one may be a deletion or an insertion, and an entry takes a
    rival at a third of them. If ``scattered``, each entry has errors of its own at a fifth of its positions.
    """
    rng = random.Random(0)
    classes = work.logits.shape[2]
    lists = []

    def rival(token: int) -> list[int]:
        other = rng.randrange(1, classes)
        return rng.choices([[other], [], [token, other]], [0.8, 0.1, 0.1])[0]

    for truth in work.transcripts():
        unsure = {at: [rival(truth[at]) for _ in range(3)] for at in rng.sample(range(len(truth)), len(truth) // 5)}
        entries = [truth]
        for _ in range(19):
            if scattered:
                pieces = [rival(token) if rng.random() < 0.2 else [token] for token in truth]
            else:
                pieces = [
                    rng.choice(unsure[at]) if at in unsure and rng.random() < 1 / 3 else [t]
                    for at, t in enumerate(truth)
                ]
            entries.append([token for piece in pieces for token in piece])
        lists.append((entries, sorted((-3 * rng.random() for _ in entries), reverse=True)))
    return lists


def network_graphs(lists: list[tuple[list[list[int]], list[float]]]) -> gtc.GraphBatch:
    """The frame graphs of the lists' confusion networks."""
    return gtc.GraphBatch.build([gtc.confusion_network(*scored) for scored in lists])
