import inspect
import json
import math
import pickle
from itertools import product
from pathlib import Path

import pytest
import torch
from oracles import assert_close, with_gradient
from torch.autograd.functional import jacobian

import gtc_k2 as gtc
from gtc_k2 import tf_ctc

TENSORFLOW = json.loads(Path(__file__).with_name("tensorflow.json").read_text())
PADDED = torch.tensor([[1, 3, 3, 4], [4, 1, -1, 99], [-7, 0, 0, 0], [1, 1, 1, 1]])
FLAT = torch.tensor([1, 3, 3, 4, 4, 1, 1, 1, 1, 1])


def assert_like_torch(engine, logits, *arguments, **options):
    ours = gtc.ctc_loss(logits.log_softmax(-1), *arguments, engine=engine, **options)
    theirs = torch.nn.functional.ctc_loss(logits.log_softmax(-1), *arguments, **options)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for actual, expected in zip(with_gradient(ours, logits), with_gradient(theirs, logits), strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("blank", [0, 2, 5])
def test_batches_like_torch(engine, sized, reduction, blank):
    forms = [*product([PADDED, FLAT, FLAT.int()], [tuple, torch.tensor])]
    for targets, container in sized(forms, forms[:1]):
        lengths = container([9, 12, 4, 5]), container([4, 2, 0, 4])
        logits = torch.randn(12, 4, 6, requires_grad=True)
        assert_like_torch(engine, logits, targets, *lengths, blank, reduction, zero_infinity=True)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("lengths", [(torch.tensor(7), torch.tensor(3)), ((7,), (3,))])
def test_one_utterance_like_torch(engine, reduction, lengths):
    assert_like_torch(
        engine, torch.randn(9, 5, requires_grad=True), torch.tensor([1, 4, 4]), *lengths, reduction=reduction
    )


def test_signatures_and_the_module_like_torch():
    for ours, theirs in [(gtc.ctc_loss, torch.nn.functional.ctc_loss), (gtc.CTCLoss, torch.nn.CTCLoss)]:
        actual, expected = (
            [(p.name, p.default) for p in inspect.signature(f).parameters.values()] for f in (ours, theirs)
        )
        assert actual[: len(expected)] == expected
    arguments = torch.randn(12, 4, 6).log_softmax(2), FLAT, [9, 12, 4, 5], [4, 2, 0, 4]
    assert_close(gtc.CTCLoss(2, "sum", True)(*arguments), torch.nn.CTCLoss(2, "sum", True)(*arguments))


@pytest.mark.parametrize(
    ("targets", "counts", "message"),
    [
        ([[1], [3]], [1, 1], "item 1 has label 3"),
        ([1, -1], [1, 1], "item 1 has label -1"),
        ([1, 0], [0, 2], "item 1 has label 0"),
        ([1.0, 1.5], [1, 1], "whole numbers, not 1.5"),
        ([[1], [2]], [1, 2], "item 1 has length 2 in target_lengths"),
        ([1, 2, 1], [1, 1], "targets must be"),
        ([1, 2], [1, -1], "negative length"),
    ],
)
def test_bad_targets_are_named(targets, counts, message):
    with pytest.raises(ValueError, match=message) as caught:
        gtc.ctc_loss(torch.zeros(4, 2, 3), torch.tensor(targets), [4, 4], counts)
    assert isinstance(caught.value, RuntimeError)


@pytest.mark.parametrize(
    "change",
    [
        {"input_lengths": [4, 5]},
        {"input_lengths": [4]},
        {"input_lengths": torch.tensor([4.0, 3.0])},
        {"target_lengths": [1, 2]},
        {"targets": torch.tensor([1, 2, 1])},
        {"blank": 3},
        {"log_probs": torch.zeros(4, 2, 3, dtype=torch.int64)},
        {"log_probs": torch.zeros(4, 2, 3, 1)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_torch_raises_as_a_runtime_error_is_one_here_too(change):
    arguments = {"log_probs": torch.zeros(4, 2, 3), "targets": torch.tensor([[1], [2]])}
    arguments |= {"input_lengths": [4, 4], "target_lengths": [1, 1]} | change
    for name in ("input_lengths", "target_lengths"):
        arguments[name] = torch.as_tensor(arguments[name])
    for ctc_loss in (torch.nn.functional.ctc_loss, gtc.ctc_loss):
        with pytest.raises(RuntimeError) as caught:
            ctc_loss(**arguments)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), ValueError)  # as it comes back from a worker


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("reduction", ["none", "mean"])
def test_a_vectorised_jacobian_is_torchs(engine, reduction, create_graph):
    logits = torch.randn(5, 3, 4)
    arguments = torch.tensor([[1, 2], [3, 3], [2, 0]]), [5, 4, 2], [2, 2, 1], 0, reduction
    expected = jacobian(lambda x: torch.nn.functional.ctc_loss(x.log_softmax(2), *arguments), logits, vectorize=True)
    for loss in [
        lambda x: gtc.ctc_loss(x.log_softmax(2), *arguments, engine=engine),
        lambda x: gtc.ctc_loss(x, *arguments, engine=engine, from_logits=True),
    ]:
        assert_close(jacobian(loss, logits, create_graph, vectorize=True), expected)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_a_vectorised_jacobian_reaches_the_arcs(engine, reduction):
    def losses(log_probs, weights):
        graphs = [gtc.LabelGraph.from_nbest([[1, 2], [3]], weights), gtc.LabelGraph.from_nbest([[2], []], weights)]
        return gtc.gtc_loss(log_probs, graphs, [3, 2], reduction=reduction, engine=engine)

    inputs = torch.randn(2, 3, 4), torch.randn(2)
    for vectorised, looped in zip(jacobian(losses, inputs, vectorize=True), jacobian(losses, inputs), strict=True):
        assert_close(vectorised, looped)


@pytest.mark.parametrize("case", TENSORFLOW["loss_cases"])
def test_losses_computed_by_tensorflow(engine, case):
    inputs = torch.tensor(case["inputs"], requires_grad=True)
    losses = tf_ctc.ctc_loss(case["labels"], inputs, case["sequence_length"], **case["options"], engine=engine)
    losses, gradient = with_gradient(losses, inputs)
    assert_close(losses, case["loss"])
    assert_close(gradient, case["grad"], 3e-5)


def test_output_delay_skips_leading_frames(engine):
    inputs = torch.randn(7, 2, 4, requires_grad=True)
    actual = tf_ctc.ctc_loss([[0, 1], [2]], inputs, [7, 4], output_delay=2, engine=engine)
    expected = torch.nn.functional.ctc_loss(
        inputs[2:].log_softmax(2), torch.tensor([0, 1, 2]), [5, 2], [2, 1], 3, "none"
    )
    for ours, theirs in zip(with_gradient(actual, inputs), with_gradient(expected, inputs), strict=True):
        assert_close(ours, theirs)


def test_tensorflows_rules_for_labels():
    inputs = torch.randn(2, 1, 3, requires_grad=True)
    assert_close(tf_ctc.ctc_loss([[]], logits=inputs, sequence_length=[2]), -inputs.log_softmax(2)[:, :, 2].sum(0))
    loss, gradient = with_gradient(tf_ctc.ctc_loss([[1, 1]], inputs, [2]), inputs)
    assert loss == math.inf
    assert not gradient.any()
    for labels, message in [
        ([2, 0], "after the end mark 2"),
        ([-1], "label -1"),
        ([0, 0, 0], "3 labels but only 2 frames"),
    ]:
        with pytest.raises(ValueError, match=message):
            tf_ctc.ctc_loss([labels], inputs, [2], preprocess_collapse_repeated=True)


@pytest.mark.parametrize("case", TENSORFLOW["beam_cases"])
def test_lists_computed_by_tensorflow(case):
    inputs = torch.tensor(case["logits"])[:, None]
    decoded, scores = tf_ctc.ctc_beam_search_decoder(inputs, [len(inputs)], beam_width=2000, top_paths=5)
    assert [tokens for (tokens,) in decoded] == case["paths"]
    assert_close(scores[0], case["scores"], 1e-4)


def test_the_decoders_options():
    inputs = 3 * torch.eye(3)[torch.tensor([[0, 0, 2, 0, 1], [1, 2, 2, 0, 0]]).T]
    decoded, costs = tf_ctc.ctc_greedy_decoder(inputs, [5, 3])
    assert (decoded, costs.tolist()) == ([[[0, 0, 1], [1]]], [[-15], [-9]])
    assert tf_ctc.ctc_greedy_decoder(inputs, [5, 3], merge_repeated=False, blank_index=0)[0] == [[[2, 1], [1, 2, 2]]]
    decoded, scores = tf_ctc.ctc_beam_search_decoder(inputs, [5, 0], top_paths=2, merge_repeated=True)
    assert (decoded[0], scores[1].tolist()) == ([[0, 1], []], [0, -math.inf])
