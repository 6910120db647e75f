"""A `GraphBatch` as part of a training loop's batch."""

import numpy as np
import pytest
import torch
from torch.utils.data._utils.pin_memory import pin_memory

import gtc_k2 as gtc

LABELS = [[1, 2], gtc.ConfusionNetwork([{1: 0.6, 3: 0.4}, {1: 0.5, None: 0.5}]), [], [3, 3]]


@pytest.mark.parametrize(
    ("index", "items"),
    [
        (1, [1]),
        (-1, [3]),
        (slice(1, None, 2), [1, 3]),
        ([3, 0, 0], [3, 0, 0]),
        ([], []),
        (torch.tensor([2]), [2]),
        (torch.tensor([True, True, False, False]), [0, 1]),
    ],
)
def test_indexing_gives_the_graphs_of_those_items(index, items):
    part = gtc.GraphBatch.build(LABELS, blank=4)[index]
    expected = gtc.GraphBatch.build([LABELS[item] for item in items], blank=4)
    assert (part.rows(), len(part), part.blank) == (expected.rows(), len(items), 4)
    assert np.array_equal(part.origins >= 0, expected.origins >= 0)


def test_iteration_and_the_end_of_a_batch():
    batch = gtc.GraphBatch.build(LABELS)
    assert gtc.GraphBatch.join(list(batch)).rows() == batch.rows()
    with pytest.raises(IndexError):
        batch[4]


def test_indexing_and_moving_keep_the_weights_gradient():
    trust = torch.zeros(2, requires_grad=True)
    batch = gtc.GraphBatch.build([[1], gtc.LabelGraph.from_nbest([[1], [2]], trust)])
    gtc.gtc_loss(torch.randn(1, 3, 3), batch.to("cpu", non_blocking=True)[1]).backward()
    assert trust.grad.abs().sum() > 0
    assert batch.to("meta").scores.is_meta
    assert batch.scores.is_cpu


def test_a_loader_pins_the_weights(monkeypatch):
    batch = gtc.GraphBatch.build(LABELS)
    pinned = batch.scores.clone()
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda *_: pinned)  # the real one needs a GPU
    assert pin_memory({"graphs": batch})["graphs"].scores is pinned
