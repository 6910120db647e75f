"""`transducer_loss` and `rnnt_loss` against enumeration, finite differences and k2, and their edge cases."""

import math
import pickle

import pytest
import torch
from oracles import assert_close, with_gradient
from random_graphs import random_acceptor, sequence_weights
from transducer_oracles import CLASSES, TableJoiner, enumerated_loss

import gtc_k2 as gtc
from gtc_k2.graphs.core.labels import WILDCARD
from gtc_k2.loss.transducer import scores as gathering

TOPOLOGIES = ["rnnt", "monotonic", "ctc"]
NBEST = [[1, 2, 3], [1, 1], [2], [1, 2, 2, 3], []]


def random_graphs(seeds, tokens=(1, 2, 3)):
    return [gtc.LabelGraph.from_arcs(*random_acceptor(seed, tokens=tokens)) for seed in seeds]


def random_logits(graphs, frames, dtype=torch.float32):
    return torch.randn(len(graphs), frames, graphs.contexts.shape[1], CLASSES, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize(("topology", "context", "blank"), [("rnnt", 2, 0), ("monotonic", 3, 3), ("ctc", 1, 0)])
def test_graphs_with_epsilons_match_enumeration(engine, topology, context, blank, sized):
    labels = random_graphs(range(sized(5, 2)), [token for token in range(CLASSES) if token != blank])
    lengths = [3, 2, 4, 1, 4][: len(labels)]
    graphs = gtc.TransducerGraphs.build(labels, context=context, blank=blank)
    joiner = TableJoiner(len(labels), 4, context, blank)
    losses = gtc.transducer_loss(
        joiner.logits(graphs.contexts), graphs, lengths, topology=topology, reduction="none", engine=engine
    )
    expected = torch.stack(
        [enumerated_loss(joiner, item, lengths[item], sequence_weights(g), topology) for item, g in enumerate(labels)]
    )
    assert expected.isfinite().sum() >= 2
    for actual, wanted in zip(with_gradient(losses, joiner.table), with_gradient(expected, joiner.table), strict=True):
        assert_close(actual, wanted, 1e-5 if engine == "k2" else 1e-10)


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_a_recurrent_predictor_gives_the_weighted_sum_over_transcripts(topology):
    embedding, lstm = torch.nn.Embedding(CLASSES, 3).double(), torch.nn.LSTM(3, CLASSES, batch_first=True).double()
    am = torch.randn(1, 6, 1, CLASSES).double()

    def loss_of(label):
        graphs = gtc.TransducerGraphs.build([label], context=None)
        lm = graphs.predict(lambda tokens: lstm(embedding(tokens))[0])
        return gtc.transducer_loss(am + 3 * lm[:, None], graphs, topology=topology)

    def plain_loss(tokens):
        lm = lstm(embedding(torch.tensor([[0, *tokens]])))[0]
        return gtc.transducer_loss(am + 3 * lm[:, None], gtc.TransducerGraphs.build([tokens]), topology=topology)

    for graph in [gtc.LabelGraph.from_nbest(NBEST, [0.0, -1.0, -2.0, 0.5, -1.0]), *random_graphs([1])]:
        terms = [math.log(weight) - plain_loss(list(tokens)) for tokens, weight in sequence_weights(graph).items()]
        assert_close(loss_of(graph), -torch.stack(terms).logsumexp(0), 1e-10)


def test_gtc_t_with_a_joiner_that_ignores_the_state_is_gtc():
    labels = [gtc.confusion_network(NBEST), *random_graphs([3])]
    graphs = gtc.TransducerGraphs.build(labels)
    am = torch.randn(2, 40, CLASSES, requires_grad=True)
    logits = am[:, :, None].expand(-1, -1, graphs.contexts.shape[1], -1)
    actual = with_gradient(gtc.transducer_loss(logits, graphs, [40, 25], topology="ctc"), am)
    expected = with_gradient(gtc.gtc_loss(am, labels, [40, 25], from_logits=True), am)
    assert_close(actual[0], expected[0])
    assert_close(actual[1], expected[1])


@pytest.mark.parametrize("topology", TOPOLOGIES)
@pytest.mark.parametrize("from_logits", [True, False])
def test_gradients_to_logits_and_graph_weights_match_finite_differences(topology, from_logits):
    arcs, finals = random_acceptor(2, tokens=(1, 2))

    def build(weights):
        weighted = [(*arc[:3], weight) for arc, weight in zip(arcs, weights, strict=True)]
        return gtc.TransducerGraphs.build([gtc.LabelGraph.from_arcs(weighted, finals), [3]])

    def losses(logits, weights):
        options = {"topology": topology, "from_logits": from_logits, "delay_penalty": 0.1, "reduction": "none"}
        return gtc.transducer_loss(logits, build(weights), [4, 3], **options)

    weights = torch.randn(len(arcs), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(losses, (random_logits(build(weights), 4, torch.float64), weights), fast_mode=True)


def test_the_gradient_of_a_hypothesis_is_its_posterior(engine):
    joiner = TableJoiner(1, 2)
    scores = torch.tensor([0.3, -0.2], dtype=torch.float64, requires_grad=True)
    graphs = gtc.TransducerGraphs.build([gtc.LabelGraph.from_nbest([[1, 2, 3], [2]], scores)])
    gtc.transducer_loss(joiner.logits(graphs.contexts).detach(), graphs, engine=engine).backward()
    losses = torch.stack([enumerated_loss(joiner, 0, 2, {tokens: 1.0}, "rnnt") for tokens in [(1, 2, 3), (2,)]])
    assert_close(scores.grad, scores.softmax(0) - (scores - losses).softmax(0))


@pytest.mark.k2
@pytest.mark.parametrize(("topology", "rnnt_type"), [("rnnt", "regular"), ("monotonic", "modified")])
def test_a_network_is_the_sum_of_k2s_losses(topology, rnnt_type):
    import k2

    network = gtc.confusion_network([[1, 2, 3, 1, 2], [1, 3, 1, 1, 2], [2, 2, 3, 2], [1, 2, 2, 3, 1, 2]])
    joiner = TableJoiner(1, 30)
    terms = []
    for tokens, weight in sequence_weights(network.to_label_graph()).items():
        logits = joiner.table[:, :, [joiner.row(tokens[:count]) for count in range(len(tokens) + 1)]]
        boundary = torch.tensor([[0, 0, len(tokens), 30]])
        loss = k2.rnnt_loss(logits, torch.tensor([tokens]), 0, boundary, rnnt_type, delay_penalty=0.02)
        terms.append(math.log(weight) - loss)
    expected = with_gradient(-torch.stack(terms).logsumexp(0), joiner.table)
    for labels in [network], k2.create_fsa_vec([network.to_label_graph().to_fsa()]):
        graphs = gtc.TransducerGraphs.build(labels)
        loss = gtc.transducer_loss(joiner.logits(graphs.contexts), graphs, topology=topology, delay_penalty=0.02)
        for actual, wanted in zip(with_gradient(loss, joiner.table), expected, strict=True):
            assert_close(actual, wanted, 1e-5)


@pytest.mark.k2
def test_an_empty_fsa_has_no_path():
    import k2

    nothing = k2.connect(k2.Fsa.from_str("0 1 1 0\n2 3 -1 0\n3"))
    graphs = gtc.TransducerGraphs.build(k2.create_fsa_vec([nothing, k2.linear_fsa([2])]))
    assert graphs.min_frames().tolist() == [2**30, 1]
    assert gtc.transducer_loss(random_logits(graphs, 2), graphs, reduction="none").isinf().tolist() == [True, False]


def test_float32_stays_accurate_on_a_long_utterance():
    graphs = gtc.TransducerGraphs.build([torch.randint(1, CLASSES, (120,)).tolist()])
    logits = random_logits(graphs, 1000)
    precise = logits.detach().double().requires_grad_()
    (loss, gradient), expected = (with_gradient(gtc.transducer_loss(x, graphs), x) for x in (logits, precise))
    assert_close(loss, expected[0], 1e-6)
    assert_close(gradient, expected[1], 2e-5)


# The exactness table of docs/loss.md


def test_no_path_padding_and_empty_utterances(engine):
    graphs = gtc.TransducerGraphs.build([[1, 2], gtc.LabelGraph.from_arcs([], {}), [], [1], [3]])
    lengths = [3, 3, 0, 0, 2]
    clean = random_logits(graphs, 3)
    is_real = torch.arange(3)[:, None] < torch.tensor(lengths)[:, None, None]
    is_real = (is_real & (torch.arange(3) < graphs.state_counts[:, None, None]))[..., None]
    logits = clean.detach().masked_fill(~is_real, math.nan).requires_grad_()
    losses, gradient = with_gradient(
        gtc.transducer_loss(logits, graphs, lengths, reduction="none", engine=engine), logits
    )
    assert losses[1:4].tolist() == [math.inf, 0, math.inf]
    assert not gradient[1:4].any()
    assert not gradient.masked_fill(is_real, 0).any()
    total, expected = with_gradient(
        gtc.transducer_loss(clean, graphs, lengths, zero_infinity=True, engine=engine), clean
    )
    assert_close(losses[0] + losses[4], total)
    assert_close(gradient, expected)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_nan_stays_in_its_utterance(engine, bad):
    graphs = gtc.TransducerGraphs.build([[1], [2], [3]])
    graphs.arcs.scores[-1] = bad
    logits = random_logits(graphs, 2)
    logits.data[0, 1, 0, 3] = bad
    losses = gtc.transducer_loss(logits, graphs, reduction="none", zero_infinity=True, engine=engine)
    losses, gradient = with_gradient(losses, logits)
    assert losses.isnan().tolist() == [True, False, True]
    assert gradient.isfinite().flatten(1).all(1).tolist() == [False, True, False]


def test_minus_infinity_is_a_probability_of_zero(engine):
    graphs = gtc.TransducerGraphs.build([gtc.LabelGraph.from_nbest([[1], [2]])])
    joiner = TableJoiner(1, 2)
    joiner.table.data[..., 2] = -math.inf
    loss, gradient = with_gradient(
        gtc.transducer_loss(joiner.logits(graphs.contexts), graphs, engine=engine), joiner.table
    )
    assert_close(loss, enumerated_loss(joiner, 0, 2, {(1,): 0.5}, "rnnt"))
    assert gradient.isfinite().all()
    assert not gradient[..., 2].any()


def test_a_sure_model_never_has_a_negative_loss():
    logits = torch.zeros(50, 8, 2, CLASSES)
    logits[:, :, 0, :2] = 30 + torch.randn(50, 8, 2)
    logits[:, -1, 0, 1] = logits[:, :, 1, 0] = 70
    losses = gtc.transducer_loss(logits, gtc.TransducerGraphs.build([[1]] * 50), reduction="none")
    assert 0 <= losses.min() <= losses.max() < 1e-5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype, monkeypatch):
    monkeypatch.setitem(gathering._CHUNK_ELEMENTS, "cpu", 500)
    graphs = gtc.TransducerGraphs.build(random_graphs([0, 1]))
    half = random_logits(graphs, 9).detach().to(dtype).requires_grad_()
    single = half.detach().float().requires_grad_()
    with torch.autocast("cpu"):
        (loss, gradient), expected = (with_gradient(gtc.transducer_loss(x, graphs, [9, 6]), x) for x in (half, single))
    assert (loss.dtype, gradient.dtype) == (torch.float32, dtype)
    assert_close(loss, expected[0])
    assert_close(gradient, expected[1], 4e-3)


def test_any_strides_threads_and_backward_passes_agree():
    graphs = pickle.loads(pickle.dumps(gtc.TransducerGraphs.build(random_graphs(range(4))))).to("cpu")
    logits = random_logits(graphs, 200)

    def losses(values):
        return gtc.transducer_loss(values, graphs, [200, 90, 7, 150], reduction="none")

    expected = with_gradient(losses(logits), logits)[1]
    for order in (2, 1, 0, 3), (0, 1, 3, 2):
        assert_close(with_gradient(losses(logits.permute(order).contiguous().permute(order)), logits)[1], expected)
    assert_close(torch.autograd.functional.jacobian(losses, logits, vectorize=True).sum(0), expected)
    threads = torch.get_num_threads()
    torch.set_num_threads(3 if threads == 1 else 1)
    try:
        assert with_gradient(losses(logits), logits)[1].equal(expected)
    finally:
        torch.set_num_threads(threads)
    (recorded,) = torch.autograd.grad(losses(logits).sum(), logits, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        recorded.sum().backward()


@pytest.mark.parametrize("shape", [(0, 3, 1, CLASSES), (1, 0, 1, CLASSES)])
def test_an_empty_batch_or_no_frames(shape):
    logits = torch.zeros(shape, requires_grad=True)
    loss, gradient = with_gradient(gtc.transducer_loss(logits, gtc.TransducerGraphs.build([[]] * shape[0])), logits)
    assert loss == 0
    assert gradient.shape == shape


def test_bad_graphs_are_refused():
    dense = gtc.concat(*[gtc.union([1], [2], [3])] * 30)
    for label, options, message in [
        (gtc.union([1, 2]).star(), {}, "item 1 has a cycle"),
        ([1, 0], {}, "item 1 has label 0, which is the blank"),
        (gtc.LabelGraph.from_arcs([(0, 1, WILDCARD, 0.0)], {1: 0.0}), {}, "item 1 has a wildcard"),
        (dense, {"context": None}, "item 1 needs more than 200,000 arcs for a prefix tree"),
        ([1], {"context": 0}, "context must be 1 or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            gtc.TransducerGraphs.build([[1], label], **options)


def test_bad_arguments_are_refused():
    graphs = gtc.TransducerGraphs.build([[1], [1, 3]])
    logits = random_logits(graphs, 5)
    for arguments, options, message in [
        ((logits[0], graphs), {}, r"must be a tensor of \[batch, frames, states, classes\]"),
        ((logits[:1], graphs), {}, "2 graphs for 1 utterances"),
        ((logits[:, :, :2], graphs), {}, "2 states for each frame, but the graphs have 3"),
        ((logits[..., :3], graphs), {}, "item 1 has label 3"),
        ((logits, graphs, [5, 6]), {}, "item 1 has length 6"),
        ((logits, [[1], [1, 3]]), {}, "TransducerGraphs.build"),
        ((logits, graphs), {"topology": "modified"}, "topology must be"),
        ((logits, graphs), {"ranges": torch.tensor([0, 1, 1]).expand(2, 5, 3)}, "item 0 has the range"),
        ((logits, graphs), {"ranges": torch.tensor([1, 2, 3]).expand(2, 5, 3)}, "go from 0 to 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            gtc.transducer_loss(*arguments, **options)


# torchaudio's signature


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_rnnt_loss_matches_enumeration(reduction):
    joiner = TableJoiner(2, 4, blank=CLASSES - 1)
    transcripts = [(0, 2, 2), (1,)]
    rows = [[joiner.row(tokens[:count]) for count in range(5)] for tokens in transcripts]
    logits = torch.stack([table[:, item_rows] for table, item_rows in zip(joiner.table, rows, strict=True)])
    arguments = torch.tensor([[0, 2, 2], [1, -7, 99]]).int(), torch.tensor([2, 4]).int(), torch.tensor([3, 1]).int()
    expected = torch.stack([enumerated_loss(joiner, i, [2, 4][i], {transcripts[i]: 1.0}, "rnnt") for i in range(2)])
    expected = expected if reduction == "none" else getattr(expected, reduction)()
    assert_close(gtc.rnnt_loss(logits, *arguments, reduction=reduction), expected, 1e-10)
    unfused = gtc.RNNTLoss(3, -1, reduction, False)(logits.log_softmax(3) - 1, *arguments)
    steps = torch.tensor([5.0, 5.0])
    assert_close(unfused, expected + (steps if reduction == "none" else getattr(steps, reduction)()), 1e-10)
    with pytest.raises(ValueError, match="item 0 has 3 tokens, but the logits have room for 2"):
        gtc.rnnt_loss(logits[:, :, :3], *arguments)


def test_clamp_limits_each_gradient_before_it_is_scaled():
    logits = torch.randn(2, 5, 3, CLASSES, requires_grad=True)
    arguments = logits, torch.tensor([[0, 1], [2, 2]]), [5, 4], [2, 2]
    free = with_gradient(gtc.rnnt_loss(*arguments, reduction="sum"), logits)[1]
    factors = torch.tensor([0.5, -3.0])
    clamped = with_gradient(gtc.rnnt_loss(*arguments, clamp=0.1, reduction="none") @ factors, logits)[1]
    assert free.abs().max() > 0.2
    assert_close(clamped, free.clamp(-0.1, 0.1) * factors[:, None, None, None])


@pytest.mark.parametrize("context", [2, None])
@pytest.mark.parametrize("predictor", [lambda tokens: torch.ones(len(tokens), 4), lambda tokens: (tokens, None)])
def test_a_predictor_must_keep_its_axis_of_positions(context, predictor):
    with pytest.raises(ValueError, match=r"must return one tensor of \[n, length, dim\]"):
        gtc.TransducerGraphs.build([[1, 2, 3]], context=context).predict(predictor)
