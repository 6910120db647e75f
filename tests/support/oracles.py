"""Slow and plain references, which share no code with the package."""

import math
from collections import defaultdict
from itertools import groupby, product

import numpy as np
import torch


def scores(batch, frames, classes, sharpness=1.0, dtype=torch.float32, seed=0):
    logits = torch.randn(batch, frames, classes, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    return (logits * sharpness).log_softmax(2).to(dtype).requires_grad_()


def with_gradient(losses, leaf):
    return losses.detach(), torch.autograd.grad(losses, leaf, torch.ones_like(losses))[0]


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = (torch.as_tensor(value, dtype=torch.float64).detach() for value in (actual, expected))
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)


def spell(frames, blank=0, min_repeats=1, max_repeats=None, merge_repeated=True):
    """The tokens that frame labels stand for, or None if they break the limits on repeats."""
    if not merge_repeated:
        return tuple(label for label in frames if label != blank)
    runs = [(label, len(list(run))) for label, run in groupby(frames) if label != blank]
    if all(min_repeats <= count <= (max_repeats or count) for _, count in runs):
        return tuple(label for label, _ in runs)
    return None


def enumerate_frames(log_probs, weight_of_frames):
    """The loss and its gradient for ``[frames, classes]``, summing over every labelling of the frames."""
    probabilities = log_probs.detach().double().exp().numpy()
    frames, classes = probabilities.shape
    total, occupancy = 0.0, np.zeros_like(probabilities)
    for path in product(range(classes), repeat=frames):
        weight = weight_of_frames(path)
        if weight:
            weight *= math.prod(probabilities[frame, label] for frame, label in enumerate(path))
            total += weight
            occupancy[range(frames), list(path)] += weight
    return (-math.log(total), -occupancy / total) if total else (math.inf, occupancy)


def enumerate_loss(log_probs, weight_of_tokens, **topology):
    def weight_of_frames(frames):
        tokens = spell(frames, **topology)
        return 0.0 if tokens is None else weight_of_tokens(tokens)

    return enumerate_frames(log_probs, weight_of_frames)


def table_weights(table):
    return lambda tokens: table.get(tuple(tokens), 0.0)


def slot_weights(slots):
    """Every sequence of a confusion network, with its summed weight."""
    table = defaultdict(float)
    for entries in product(*(slot.items() for slot in slots)):
        table[tuple(token for token, _ in entries if token is not None)] += math.prod(p for _, p in entries)
    return dict(table)


def acceptor_weights(arcs, finals):
    """A function from a sequence to its weight, by dense linear algebra. Epsilon cycles must converge."""
    states = 1 + max([0, *finals, *(state for arc in arcs for state in arc[:2])])
    moves = defaultdict(lambda: np.zeros((states, states)))
    for source, destination, token, weight in arcs:
        moves[token][source, destination] += math.exp(weight)
    closure = np.linalg.inv(np.eye(states) - moves[None])
    closure[np.linalg.matrix_power(np.eye(states) + moves[None] > 0, states) == 0] = 0
    ends = np.array([math.exp(finals.get(state, -math.inf)) for state in range(states)])

    def weight_of(tokens):
        vector = closure[0]
        for token in tokens:
            vector = vector @ moves[token] @ closure
        return float(vector @ ends)

    return weight_of


def graph_weights(graph):
    """`acceptor_weights` of a LabelGraph's stored arcs."""
    rows = graph.arcs.rows()
    finals = defaultdict(lambda: -math.inf)
    for source, _, label, weight in rows:
        if label == -1:
            finals[source] = np.logaddexp(finals[source], weight)
    return acceptor_weights([(s, d, None if k == -2 else k, w) for s, d, k, w in rows if k != -1], dict(finals))


def sequences(tokens, longest):
    return [sequence for length in range(longest + 1) for sequence in product(tokens, repeat=length)]


def torch_ctc(log_probs, targets, lengths, blank=0):
    """Torch's CTC in float64 on ``[batch, frames, classes]``, with its gradient made the true one."""
    leaf = log_probs.detach().double().requires_grad_()
    flat = torch.tensor([token for target in targets for token in target], dtype=torch.long)
    losses = torch.nn.functional.ctc_loss(leaf.transpose(0, 1), flat, lengths, [*map(len, targets)], blank, "none")
    losses, gradient = with_gradient(losses, leaf)
    in_use = torch.arange(leaf.shape[1]) < torch.tensor(lengths)[:, None]
    return losses, gradient - leaf.detach().exp() * in_use[:, :, None]


def log_space_loss(log_probs, graphs):
    """The forward recursion, arc by arc in float64, for a batch of one frame graph. Autograd can follow it."""
    sources, destinations, labels = (
        torch.tensor(array).long() for array in (graphs.sources(), graphs.destinations, graphs.labels)
    )
    states, very_low = int(graphs.state_splits[1]), -1e200
    entering = torch.nn.functional.one_hot(destinations, states).T.bool()
    forward = torch.full((states,), very_low, dtype=torch.float64).index_fill(0, torch.tensor(0), 0.0)
    for frame in [*log_probs.double(), None]:
        emitted = (
            torch.where(labels == -1, 0.0, very_low * torch.ones(1).double())
            if frame is None
            else frame[labels].masked_fill(labels == -1, very_low)
        )
        forward = (forward[sources] + graphs.scores + emitted).masked_fill(~entering, very_low).logsumexp(1)
    return -forward[-1]


def edit_distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        previous, row = row, [i]
        for j, y in enumerate(b, 1):
            row.append(min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (x != y)))
    return row[-1]


def plain_loss(log_probs, graphs):
    """`log_space_loss` in probabilities, which suits graphs of any size over a few frames."""
    sources, destinations, labels = (
        torch.tensor(array).long() for array in (graphs.sources(), graphs.destinations, graphs.labels)
    )
    forward = torch.eye(1, int(graphs.state_splits[1]), dtype=torch.float64)[0]
    for frame in [*log_probs.double().exp(), None]:
        emitted = labels == -1 if frame is None else frame[labels] * (labels != -1)
        forward = torch.zeros_like(forward).index_add(0, destinations, forward[sources] * graphs.scores.exp() * emitted)
    return -forward[-1].log()
