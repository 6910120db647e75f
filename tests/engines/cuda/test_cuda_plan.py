"""The tables that the host makes: straight from transcripts, and ahead of time in a loader's worker."""

import copy
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from oracles import scores

import gtc_k2 as gtc
from gtc_k2.engines.cuda import plan, tables
from gtc_k2.engines.transcripts import Transcripts
from gtc_k2.graphs.batch import label_arcs
from gtc_k2.graphs.core.ragged import from_arc_list

LABELS = [gtc.confusion_network([[1, 2, 3], [2, 2], [4]]), [3, 3], []]


def contents(graphs, classes=5, names_arcs=False):
    """Each item's header, table and classes, and the weights."""
    count = len(graphs)
    sent = plan.upload(graphs, np.arange(count) + 4, -np.ones(count), torch.zeros(count, 9, classes), names_arcs)
    words = sent.buffer.numpy().view(np.int32)
    items = []
    for header in sent.buffer[: count * tables.HEADER].view(count, tables.HEADER).tolist():
        table = words[header[tables.TABLE] : header[tables.CLASSES]].reshape(-1, header[tables.NODES])
        item_classes = words[header[tables.CLASSES] :][: header[tables.COLUMNS]]
        items.append((header[: tables.TABLE], table.tolist(), item_classes.tolist()))
    return items, None if sent.weights is None else sent.weights.tolist()


def frame_graph(arcs):
    """States 0 to 4, of which the last ends the graph, with these sources, destinations and labels."""
    columns = np.array([*arcs, (4, 5, -1)]).T
    return gtc.GraphBatch.from_frame_arcs(from_arc_list(5, *columns, torch.zeros(len(arcs) + 1).double()), [0])


@pytest.fixture
def layouts(monkeypatch):
    counted = Mock(wraps=plan._lay_out)
    monkeypatch.setattr(plan, "_lay_out", counted)
    return counted


@pytest.mark.parametrize("blank", [0, 4])
def test_transcripts_get_the_tables_of_their_frame_graphs(blank):
    labels = [torch.randint(1, 4, (count,)).tolist() for count in (0, 1, 2, 3, 40, 0, 7)]
    direct, _ = contents(Transcripts(**vars(label_arcs(labels, blank)), blank=blank))
    general, _ = contents(gtc.GraphBatch.build(labels, blank=blank))
    for items in direct, general:
        for _, table, _ in items:  # a node's in-arcs may come in any order
            table[: tables.LABELS] = np.sort(np.reshape(table[: tables.LABELS], (2, tables.WIDTH, -1)), 1).tolist()
    assert direct == general


@pytest.mark.parametrize("names_arcs", [False, True])
@pytest.mark.parametrize(
    ("last", "is_sparse"),
    [
        (gtc.GraphBatch.build([[1, 2, 2]], min_repeats=2), True),
        (gtc.GraphBatch.build([gtc.LabelGraph.from_arcs([], {})]), True),
        (frame_graph([(state, 4, 1) for state in range(4)]), True),
        (frame_graph([(state, 4, 1) for state in range(5)]), False),  # a fifth in-arc
        (frame_graph([(0, 4, 1), (3, 4, 2)]), False),  # a second label
        (frame_graph([(0, state, 1) for state in range(5)]), False),  # a fifth leaving arc
    ],
)
def test_sparse_graphs_get_the_same_tables_without_numbering(monkeypatch, last, is_sparse, names_arcs):
    graphs = gtc.GraphBatch.join([[3, 3, 1], [], last])
    numberings = Mock(wraps=tables.empty_numbering)
    monkeypatch.setattr(tables, "empty_numbering", numberings)
    actual = contents(graphs, names_arcs=names_arcs)
    assert numberings.called != is_sparse
    monkeypatch.setattr(plan, "write_sparse_tables", lambda *_: False)
    assert actual == contents(graphs, names_arcs=names_arcs)


def test_a_plan_comes_from_a_worker_and_nothing_is_laid_out_again(layouts):
    def collate(items):
        return gtc.plan_for_cuda(gtc.GraphBatch.build(items))

    expected = contents(gtc.GraphBatch.build(LABELS))
    (planned,) = torch.utils.data.DataLoader(LABELS, batch_size=3, collate_fn=collate, num_workers=1)
    for batch in planned, planned.to("cpu"), copy.deepcopy(planned):
        assert contents(batch) == expected
    assert contents(replace(planned, scores=planned.scores + 1)) == (expected[0], (planned.scores + 1).tolist())
    assert layouts.call_count == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda graphs: graphs[::-1],
        lambda graphs: replace(graphs, labels=np.minimum(graphs.labels, 1)),
        lambda graphs: replace(graphs, scores=graphs.scores - 1),
    ],
)
def test_a_plan_that_no_longer_fits_is_not_used(change):
    graphs = gtc.GraphBatch.build([[1, 2], [3]])
    assert contents(change(gtc.plan_for_cuda(graphs))) == contents(change(graphs))


def test_a_plan_never_reads_classes_that_the_scores_lack():
    planned = gtc.plan_for_cuda(gtc.GraphBatch.build([[1, 900]]))
    planned.labels[planned.labels == 900] = 2
    assert contents(planned, 3)[0][0][2] == [0, 1, 2]


def test_what_cannot_be_planned():
    assert gtc.plan_for_cuda(gtc.GraphBatch.build([gtc.any_stretch()])).plan is None
    assert contents(gtc.plan_for_cuda(gtc.GraphBatch.build([]))) == ([], None)
    with pytest.raises(ValueError, match=r"GraphBatch\.build, not a list"):
        gtc.plan_for_cuda([[1]])


@pytest.mark.cuda
def test_a_planned_batch_gives_the_same_loss(device):
    graphs, log_probs = gtc.GraphBatch.build(LABELS), scores(3, 3, 5).detach().to(device)
    losses = (gtc.gtc_loss(log_probs, batch, engine="cuda") for batch in (graphs, gtc.plan_for_cuda(graphs)))
    assert torch.equal(*losses)
