"""Inputs on which other CTC tools fail, on every engine."""

import math
from dataclasses import replace

import pytest
import torch
from oracles import assert_close, scores, torch_ctc, with_gradient

import gtc_k2 as gtc


@pytest.fixture
def run(engine):
    def run(log_probs, graphs, lengths=None, **options):
        leaf = log_probs.detach().requires_grad_()
        return with_gradient(gtc.gtc_loss(leaf, graphs, lengths, reduction="none", engine=engine, **options), leaf)

    return run


@pytest.mark.parametrize("level", [math.log(1 / 3), 7.0])
def test_the_gradient_is_the_true_one_without_a_softmax(run, level):
    losses, gradient = run(torch.full((1, 1, 3), level), [[1]])
    assert_close(losses, [-level])
    assert_close(gradient, [[[0, -1, 0]]])


@pytest.mark.parametrize("zero_infinity", [False, True])
@pytest.mark.parametrize("from_logits", [False, True])
def test_an_impossible_item_spoils_nothing(engine, zero_infinity, from_logits):
    logits = torch.randn(3, 2, 3, requires_grad=True)
    options = {"zero_infinity": zero_infinity, "from_logits": from_logits, "engine": engine, "reduction": "none"}
    losses = gtc.gtc_loss(logits if from_logits else logits.log_softmax(2), [[1], [1, 1], [2, 1]], **options)
    losses, gradient = with_gradient(losses, logits)
    assert losses[1] == (0 if zero_infinity else math.inf)
    assert_close(losses[::2], torch_ctc(logits.log_softmax(2)[::2], [[1], [2, 1]], [2, 2])[0])
    assert gradient.isfinite().all()
    assert gradient.flatten(1).any(1).tolist() == [True, False, True]


def test_minus_infinity_is_probability_zero(run):
    log_probs = torch.tensor([[[0.5, 0.5, 0], [0.5, 0.5, 0]], [[1, 0, 0], [0.5, 0.5, 0]], [[0.5, 0.5, 0]] * 2]).log()
    losses, gradient = run(log_probs, [[1], [1], [2]])
    assert_close(losses, [-math.log(0.75), math.log(2), math.inf])
    assert (gradient[log_probs == -math.inf] == 0).all()
    assert_close(gradient.sum(2), [[-1, -1], [-1, -1], [0, 0]])


@pytest.mark.parametrize("mask", [-1e4, -1e9, -1e30, torch.finfo(torch.float32).min])
def test_huge_negative_masks_act_as_minus_infinity(run, sized, mask):
    frames = sized(30, 8)
    log_probs, masked = scores(2, frames, 5), torch.rand(2, frames, 5) < 0.15
    masked[:, :, 0] = False
    labels = [[1, 2, 3, 3], [4, 1]]
    actual, expected = (run(log_probs.masked_fill(masked, value), labels) for value in (mask, -math.inf))
    assert expected[0].isfinite().all()
    assert_close(actual[0], expected[0])
    assert_close(actual[1], expected[1])


@pytest.mark.parametrize("mask", [-1e5, -1e8, -1e30])
def test_a_path_forced_through_a_huge_score_is_not_clamped(run, mask):
    log_probs = scores(2, 6, 3).detach().index_fill(2, torch.tensor(2), mask)
    losses, gradient = run(log_probs, [[1, 2], [1]])
    expected = torch_ctc(log_probs, [[1, 2], [1]], [6, 6])
    assert_close(losses, expected[0])
    assert_close(gradient[1], expected[1][1])
    assert gradient.isfinite().all()
    if mask > -1e9:  # beyond that, float64 cannot hold the other scores beside it either
        assert_close(gradient, expected[1])


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_empty_targets(engine, reduction):
    log_probs = scores(2, 4, 3)
    blanks = -log_probs[:, :, 0].sum(1)
    expected = {"none": blanks, "sum": blanks.sum(), "mean": blanks.mean()}[reduction]
    assert_close(gtc.gtc_loss(log_probs, [[], []], reduction=reduction, engine=engine), expected)
    empty = torch.zeros(2, 0, dtype=torch.long)
    assert_close(
        gtc.ctc_loss(log_probs.transpose(0, 1), empty, [4, 4], [0, 0], reduction=reduction, engine=engine), expected
    )
    assert_close(gtc.gtc_loss(log_probs, [[], [1]], reduction="none", engine=engine)[0], blanks[0])


def test_no_frames_and_no_utterances(run, engine):
    losses, gradient = run(scores(3, 2, 3), [[], [1], [1]], [0, 0, 2])
    assert losses[:2].tolist() == [0, math.inf]
    assert not gradient[:2].any()
    assert run(torch.zeros(2, 0, 3), [[], [1]])[0].tolist() == [0, math.inf]
    assert gtc.gtc_loss(torch.zeros(0, 4, 3), [], reduction="mean", engine=engine) == 0


@pytest.mark.parametrize(
    ("labels", "lengths", "message"),
    [
        ([[1], [3]], None, "item 1 has label 3"),
        ([[1], [2**31 - 1]], None, "item 1 has label 2147483647"),
        ([[1], [2**70]], None, f"item 1 has label {2**70}"),
        ([[1], [-1]], None, "item 1 has label -1"),
        ([[1], [0]], None, "item 1 has label 0"),
        ([[1], [1.5]], None, "item 1 has the token 1.5"),
        ([[1], "ab"], None, "item 1 must be a list"),
        ([[1], [1]], [2, -1], "item 1 has the negative length -1"),
        ([[1], [1]], [2, 5], "item 1 has length 5"),
        ([[1], [1]], [2], "1 entries for a batch of 2"),
        ([[1], [1]], [2.0, 1.5], "must be integers"),
        ([[1], [1], [1]], None, "3 graphs for 2 utterances"),
        ([[1]], None, "1 graphs for 2 utterances"),
    ],
)
def test_bad_input_is_named(run, labels, lengths, message):
    with pytest.raises(ValueError, match=message):
        run(scores(2, 4, 3), labels, lengths)


@pytest.mark.parametrize("name", ["state_splits", "arc_splits", "destinations", "labels", "scores"])
def test_a_damaged_batch_never_reaches_native_code(run, name):
    graphs = gtc.GraphBatch.build([[1, 2], [2]])
    whole = getattr(graphs, name)
    for damaged in [whole[:-1], *([] if name == "scores" else [whole + 1000, whole - 1000, whole.astype(int)])]:
        with pytest.raises(ValueError, match="graphs"):
            run(scores(2, 4, 3), replace(graphs, **{name: damaged}))


@pytest.mark.parametrize("from_logits", [False, True])
def test_padding_is_never_read(run, from_logits):
    log_probs = scores(2, 4, 3).detach()
    log_probs[1, 2:] = math.nan
    losses, gradient = run(log_probs, [[1, 2], [2]], [4, 2], from_logits=from_logits)
    alone = run(log_probs[1:, :2], [[2]], from_logits=from_logits)
    assert_close(losses[1], alone[0][0])
    assert_close(gradient[1, :2], alone[1][0])
    assert (gradient[1, 2:] == 0).all()


@pytest.mark.parametrize("value", [math.nan, math.inf])
@pytest.mark.parametrize(("frame", "label"), [(0, 0), (20, 1), (39, 2), (0, 2)])
def test_nan_shows_in_its_own_item_only(run, sized, value, frame, label):
    frames, frame = sized((40, frame), (3, frame // 14))
    log_probs, labels = scores(3, frames, 4).detach(), [[1, 2]] * 3
    clean = run(log_probs, labels)
    log_probs[1, frame, label] = log_probs[2, frame, 3] = value  # no graph uses class 3
    losses, gradient = run(log_probs, labels, zero_infinity=True)
    assert losses[1].isnan()
    assert gradient[1].isnan().any()
    assert torch.equal(losses[::2], clean[0][::2])
    assert torch.equal(gradient[::2], clean[1][::2])
    assert run(log_probs, labels, from_logits=True)[0].isnan().tolist() == [False, True, True]


def test_a_nan_arc_score_shows(run):
    graphs = gtc.GraphBatch.build([[1], [2]])
    graphs.scores[-1] = math.nan
    assert run(scores(2, 3, 3), graphs)[0].isnan().tolist() == [False, True]


def test_lengths_in_any_order(run):
    labels, lengths = [[1], [2], [3], [4]], [3, 9, 1, 6]
    log_probs = (20 * torch.eye(5)[1:, None, :].expand(4, 9, 5)).log_softmax(2)
    assert_close(run(log_probs, labels, lengths)[0], [0] * 4)


@pytest.mark.parametrize(("sharpness", "offset"), [(1, 0), (8, 0), (100, 0), (1, -300), (3, 40)])
def test_thousands_of_frames_agree_with_float64(run, sized, sharpness, offset):
    frames = sized(3000, 30)
    log_probs, labels = scores(1, frames, 32, sharpness) + offset, [torch.randint(1, 32, (frames // 10,)).tolist()]
    losses, gradient = run(log_probs, labels)
    expected = torch_ctc(log_probs - max(offset, 0) * torch.ones(1).double(), labels, [frames])
    assert_close(losses, expected[0] - frames * max(offset, 0))
    assert_close(gradient, expected[1], 2e-5)
    assert_close(gradient.sum(2), -torch.ones(1, frames))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_every_precision(run, dtype):
    log_probs, labels = scores(2, 9, 4, dtype=dtype), [[1, 2], [3]]
    losses, gradient = run(log_probs, labels)
    expected = torch_ctc(log_probs, labels, [9, 9])
    assert (gradient.dtype, losses.dtype) == (dtype, torch.promote_types(dtype, torch.float32))
    assert_close(losses, expected[0])
    assert_close(gradient, expected[1], max(1e-5, torch.finfo(dtype).eps))


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(0, 1),
        lambda x: x.transpose(1, 2),
        lambda x: x[1::2, 2:, 1:],
        lambda x: x[:, ::2, ::2],
        lambda x: x[:1].expand(3, -1, -1),
        lambda x: x[:, :1].expand(-1, 5, -1),
    ],
)
def test_views(run, sized, view, from_logits):
    strided = view(torch.randn(sized((6, 8, 7), (2, 4, 5))))
    labels = [[1, 2]] * len(strided)
    for actual, expected in zip(
        *(run(x, labels, from_logits=from_logits) for x in (strided, strided.contiguous())), strict=True
    ):
        assert_close(actual, expected, 1e-6)


def test_autocast(engine):
    layer, features = torch.nn.Linear(4, 5), torch.randn(2, 9, 4)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        logits = layer(features)
        loss = gtc.gtc_loss(logits, [[1, 2], [3]], engine=engine, from_logits=True)
    loss.backward()
    assert_close(loss, torch_ctc(logits.double().log_softmax(2), [[1, 2], [3]], [9, 9])[0].sum())
    assert layer.weight.grad.abs().sum() > 0


def test_gradients_are_bit_identical_from_call_to_call(run, sized):
    batch, frames, tokens = sized((8, 150, 40), (1, 3, 2))
    log_probs, labels = scores(batch, frames, 20), torch.randint(1, 20, (batch, tokens)).tolist()
    first = run(log_probs, labels)[1]
    assert all(torch.equal(run(log_probs, labels)[1], first) for _ in range(19))


def test_token_zero_is_a_token_when_the_blank_is_another_class(run):
    log_probs = scores(1, 5, 3)
    assert_close(run(log_probs, [[0, 1]], blank=2)[0], torch_ctc(log_probs, [[0, 1]], [5], blank=2)[0])
    with pytest.raises(ValueError, match="made for blank=2"):
        run(log_probs, gtc.GraphBatch.build([[0, 1]], blank=2), blank=1)


def test_weighted_alternatives(run):
    log_probs, weights = torch.tensor([[[0.2, 0.5, 0.3]]]).log(), [math.log(0.7), math.log(0.3)]
    for build in [gtc.confusion_network, gtc.LabelGraph.from_nbest]:
        assert_close(run(log_probs, [build([[1], [2]], weights)])[0], [-math.log(0.44)])
        assert_close(run(log_probs, [build([[1], [1]])])[0], [-math.log(0.5)])
        assert_close(run(log_probs, [build([[1], [1], [2]])])[0], [-math.log(0.5 * 2 / 3 + 0.3 / 3)])


def confident_logits(margins, frames, dtype):
    """For each margin, logits whose best path leads by that much in every frame, and the transcript of that path."""
    path = torch.tensor([1, 1, 0, 2, 2, 0, 2, 0] * (frames // 8))
    logits = torch.randn(len(margins), frames, 3, dtype=dtype) + margins[:, None, None] * torch.eye(3)[path]
    return logits.requires_grad_(), [[1, 2, 2] * (frames // 8)] * len(margins)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("from_logits", [True, False])
def test_a_certain_transcript_never_has_a_loss_below_zero(engine, sized, from_logits, dtype):
    margins = torch.linspace(17, 29 if dtype == torch.float32 else 50, sized(200, 12))
    for frames in sized([8, 400], [8]):
        logits, transcripts = confident_logits(margins, frames, dtype)
        inputs = logits if from_logits else logits.log_softmax(2)
        losses = gtc.gtc_loss(inputs, transcripts, reduction="none", engine=engine, from_logits=from_logits)
        assert losses.min() >= 0
        assert losses[-1] < 1e-4


@pytest.mark.parametrize("gain", [1e-7, 1e-4])
def test_only_a_loss_within_rounding_of_zero_becomes_zero_and_it_keeps_its_gradient(engine, gain):
    log_probs = torch.tensor([[[-math.inf, gain]], [[-math.inf, 0.0]]], requires_grad=True)
    graphs = [[1], gtc.LabelGraph.from_arcs([(0, 1, 1, gain)], {1: 0.0})]
    losses, gradient = with_gradient(gtc.gtc_loss(log_probs, graphs, reduction="none", engine=engine), log_probs)
    assert losses.tolist() == pytest.approx([-gain if gain > 1e-6 else 0] * 2, rel=1e-2, abs=0)
    assert_close(gradient, [[[0, -1]]] * 2)


@pytest.mark.parametrize("inside", [True, False])
def test_tensors_made_in_inference_mode(engine, inside):
    """Outside the mode, a teacher's scores can still train a graph's weights."""
    logits = torch.randn(2, 4, 3, dtype=torch.float64)
    weights = torch.randn(2, requires_grad=True)

    def loss(values, plain):
        graphs = gtc.GraphBatch.join([gtc.LabelGraph.from_nbest([[1, 2], [2]], weights), plain])
        return gtc.gtc_loss(values, graphs, [4, 3], engine=engine, from_logits=True)

    expected = loss(logits, [1])
    with torch.inference_mode():
        arguments = logits.clone(), gtc.GraphBatch.build([[1]])
        posteriors = gtc.frame_posteriors(*arguments[:1], [[1], [2]], engine=engine)
    assert_close(posteriors, gtc.frame_posteriors(logits, [[1], [2]], engine=engine))
    with torch.inference_mode(inside):
        result = loss(*arguments)
    assert_close(result, expected)
    assert result.requires_grad != inside
    if not inside:
        assert_close(*(torch.autograd.grad(value, weights)[0] for value in (result, expected)))
