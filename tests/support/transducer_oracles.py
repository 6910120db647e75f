"""Transducer losses by enumeration of every alignment, and a joiner that is a table of contexts."""

import math
from itertools import combinations_with_replacement, product

import torch
from oracles import spell

CLASSES = 4


class TableJoiner:
    """Random logits for each frame and each context of ``context`` tokens, padded with the blank."""

    def __init__(self, batch, frames, context=2, blank=0, sharpness=1.0):
        self.context = context
        self.blank = blank
        self.table = (sharpness * torch.randn(batch, frames, CLASSES**context, CLASSES).double()).requires_grad_()

    def row(self, history):
        tokens = ([self.blank] * self.context + list(history))[-self.context :]
        return sum(token * CLASSES**place for place, token in enumerate(tokens))

    def logits(self, contexts):
        rows = torch.tensor([[self.row(context) for context in item] for item in contexts.tolist()])
        return torch.stack([table[:, item_rows] for table, item_rows in zip(self.table, rows, strict=True)])


def alignments(tokens, frames, topology, blank=0):
    """Each alignment, as a list of ``(frame, tokens emitted so far, class)``."""
    if topology == "rnnt":
        for times in combinations_with_replacement(range(frames), len(tokens)):
            blanks = [(frame, sum(time <= frame for time in times), blank) for frame in range(frames)]
            yield [*zip(times, range(len(tokens)), tokens, strict=True), *blanks]
        return
    merges = topology == "ctc"
    for labels in product({blank, *tokens}, repeat=frames):
        if spell(labels, blank, merge_repeated=merges) == tuple(tokens):
            yield [(t, len(spell(labels[:t], blank, merge_repeated=merges)), labels[t]) for t in range(frames)]


def enumerated_loss(joiner, item, frames, weights, topology, is_kept=None):
    """The loss for ``{tokens: weight}``, over the alignments whose every ``(frame, tokens so far)`` is kept."""
    log_probs = joiner.table[item].log_softmax(2)
    scores = []
    for tokens, weight in weights.items():
        for path in alignments(tokens, frames, topology, joiner.blank):
            if is_kept is None or all(is_kept(frame, tokens[:count]) for frame, count, _ in path):
                cells = torch.tensor([(t, joiner.row(tokens[:count]), label) for t, count, label in path]).long()
                scores.append(math.log(weight) + log_probs[tuple(cells.reshape(-1, 3).T)].sum())
    return -torch.stack(scores).logsumexp(0) if scores else torch.tensor(math.inf).double()
