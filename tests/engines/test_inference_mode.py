"""The calls that reach k2, under ``torch.inference_mode`` and on what was made there."""

import pytest
import torch
from oracles import assert_close

import gtc_k2 as gtc

pytestmark = pytest.mark.k2

LOG_PROBS = torch.linspace(-3, 1, 20).reshape(1, 5, 4).sin().log_softmax(2)
FRAME_GRAPHS = {
    "gtc_graph": lambda labels: gtc.gtc_graph([labels]),
    "ConfusionNetwork.to_fsa": lambda labels: [labels.to_fsa()],
    "LabelGraph.to_fsa": lambda labels: [labels.to_label_graph().to_fsa()],
    "GraphBatch.to_fsa": lambda labels: gtc.GraphBatch.build([labels]).to_fsa(),
    "GraphBatch.from_fsa": lambda labels: gtc.GraphBatch.from_fsa(gtc.gtc_graph([labels])),
    "compose": lambda labels: [gtc.compose(labels, gtc.closure(gtc.one_of([[1], [2], [3]])))],
    "compose of FSAs": lambda labels: [gtc.compose(labels, transducer())],
    "concat of FSAs": lambda labels: [gtc.concat(labels, transducer())],
    "closure of an FSA": lambda _: [gtc.closure(transducer())],
}


@torch.inference_mode(False)
def transducer():
    """Made outside the mode, since k2 itself cannot make an FSA in it."""
    import k2

    return k2.Fsa.from_str("0 1 1 1 -0.5\n0 1 2 2 -1.5\n1 2 -1 -1 0\n2", acceptor=False)


def network():
    return gtc.confusion_network([[1, 2], [2], [1, 3]], scores=[-1.0, -2.0, -2.5])


@pytest.mark.parametrize("name", FRAME_GRAPHS)
def test_graphs_give_the_same_loss_and_can_train_afterwards(name):
    leaf = LOG_PROBS.clone().requires_grad_()
    expected = gtc.gtc_loss(leaf, FRAME_GRAPHS[name](network()))
    with torch.inference_mode():
        labels = network()
        graphs = FRAME_GRAPHS[name](labels)
        assert_close(gtc.gtc_loss(LOG_PROBS.clone(), graphs, engine="k2"), expected)
        assert gtc.align(LOG_PROBS.clone(), graphs)[0].score <= -expected
    gradient = torch.autograd.grad(expected, leaf)[0]
    for made_there in (graphs, FRAME_GRAPHS[name](labels)):
        assert_close(torch.autograd.grad(gtc.gtc_loss(leaf, made_there, engine="k2"), leaf)[0], gradient)


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize("labels", [network, lambda: gtc.unknown_ends([2])], ids=["network", "wildcards"])
def test_lattices(labels, inside):
    with torch.inference_mode():
        arguments = LOG_PROBS.clone(), gtc.gtc_graph([labels()]), torch.tensor([5])
    with torch.inference_mode(inside):
        total = gtc.intersect(*arguments).get_tot_scores(log_semiring=True, use_double_scores=True)
    assert_close(-total.sum(), gtc.gtc_loss(LOG_PROBS, [labels()]))


def test_no_grad_still_holds():
    with torch.no_grad():
        assert not gtc.gtc_loss(LOG_PROBS.clone().requires_grad_(), [[1]], engine="k2").requires_grad
