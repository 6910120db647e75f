"""What only a real GPU can show: streams, waits, other devices, and the public calls on its own tensors."""

import random
from dataclasses import replace

import pytest
import torch
from oracles import assert_close, scores, torch_ctc, with_gradient

import gtc_k2 as gtc
from gtc_k2.engines import choice

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


@pytest.fixture(autouse=True)
def _auto_has_no_other_engine(device, monkeypatch):
    monkeypatch.setattr(choice, "ENGINES", {})
    monkeypatch.setattr(choice, "fused_engine", None)


def results(log_probs, labels, lengths=None, **options):
    leaf = log_probs.detach().requires_grad_()
    return with_gradient(gtc.gtc_loss(leaf, labels, lengths, reduction="none", **options), leaf)


def assert_like_torch(actual, log_probs, labels, lengths, tolerance=1e-5):
    for ours, theirs in zip(actual, torch_ctc(log_probs.cpu(), labels, lengths), strict=True):
        assert_close(ours.cpu(), theirs, tolerance)


@pytest.mark.parametrize("index", range(min(torch.cuda.device_count(), 2)))
def test_results_stay_on_the_scores_device(index):
    log_probs, labels = scores(2, 30, 5).to(f"cuda:{index}"), [[1, 2, 2], [4]]
    actual = results(log_probs, labels, [30, 11])
    assert {part.device for part in actual} == {log_probs.device}
    assert torch.cuda.current_device() == 0
    assert_like_torch(actual, log_probs, labels, [30, 11])


def test_nothing_waits_for_the_device(device):
    logits = torch.randn(40, 2, 5, device=device, requires_grad=True)
    graphs = gtc.GraphBatch.build([gtc.confusion_network([[1, 2], [1, 3]]), [4]])

    def step():
        gtc.ctc_loss(logits.log_softmax(2), torch.tensor([[1, 2], [3, 0]]), [40, 9], [2, 1]).backward()
        gtc.gtc_loss(logits.transpose(0, 1), graphs, [40, 9], from_logits=True, zero_infinity=True).backward()

    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
        with pytest.raises(RuntimeError, match="synchroniz"):
            logits.sum().item()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_calls_queued_on_a_busy_stream_keep_their_own_graphs(device):
    """The scores exist only once the stream gets to them, and every plan is written before the first is copied."""
    batches = [torch.randint(1, 9, (3, 6)).tolist() for _ in range(20)]
    log_probs, stream = scores(3, 25, 9).detach().to(device), torch.cuda.Stream()
    results(log_probs, batches[0])
    late = torch.zeros_like(log_probs)
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**9)
        late += log_probs
        actual = [results(late, labels) for labels in batches]
    stream.synchronize()
    for result, labels in zip(actual, batches, strict=True):
        assert_like_torch(result, log_probs, labels, [25] * 3)


@pytest.mark.parametrize("tokens", [40, 200, 900, 2500])
def test_a_full_card_gives_the_same_bits_every_time(device, tokens):
    rng = random.Random(0)
    texts = [[t % 30 + 1 if rng.random() < 0.97 else rng.randrange(1, 31) for t in range(tokens)] for _ in range(8)]
    graphs = gtc.GraphBatch.join([gtc.GraphBatch.build([gtc.confusion_network(texts)])] * (30_000 // tokens))
    log_probs = scores(len(graphs), 2 * tokens, 31).detach().to(device).requires_grad_()
    leaves = [log_probs, graphs.scores.requires_grad_()]
    first, *others = (torch.autograd.grad(gtc.gtc_loss(log_probs, graphs), leaves) for _ in range(20))
    assert_close(first[0].sum(2).cpu(), -torch.ones(log_probs.shape[:2]))
    assert all(torch.equal(ours, theirs) for other in others for ours, theirs in zip(first, other, strict=True))


def test_arc_weights_and_targets_may_be_on_the_device(device):
    log_probs, graphs = (
        scores(1, 9, 4).detach().to(device),
        gtc.GraphBatch.build([gtc.confusion_network([[1], [2, 3]])]),
    )
    gradients = []
    for weights in [graphs.scores.clone().requires_grad_(), graphs.scores.to(device, torch.float32).requires_grad_()]:
        gtc.gtc_loss(log_probs, replace(graphs, scores=weights)).backward()
        gradients.append(weights.grad.cpu())
    assert_close(*gradients)
    on_device = (torch.tensor(values, device=device) for values in ([[2, 3]], [9], [2]))
    actual = gtc.ctc_loss(log_probs.transpose(0, 1), *on_device, reduction="none")
    assert_close(actual.cpu(), torch_ctc(log_probs.cpu(), [[2, 3]], [9])[0])


def test_wildcards_posteriors_and_alignments(device):
    log_probs = (9 * torch.eye(4)[[1, 2, 3]]).log_softmax(1)[None].to(device)
    labels = [gtc.concat(1, gtc.any_stretch(), 3)]
    (actual,) = gtc.align(log_probs, labels)
    assert (actual.frames, actual.tokens[1].covered) == ([1, 2, 3], (2,))
    assert_close(gtc.frame_posteriors(log_probs, labels).cpu(), log_probs.exp().cpu(), 1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_inside_torch_compile(device, dtype):
    layer, features = torch.nn.Linear(4, 5, device=device), torch.randn(2, 9, 4, device=device)

    def step():
        logits = layer(features)
        return logits, gtc.gtc_loss(logits, [[1, 2], [3]], from_logits=True)

    with torch.autocast(device.type, dtype=dtype):
        logits, loss = torch.compile(step, backend="aot_eager")()
    loss.backward()
    assert (logits.dtype, loss.dtype) == (dtype, torch.float32)
    assert_close(loss.cpu(), torch_ctc(logits.double().log_softmax(2).cpu(), [[1, 2], [3]], [9, 9])[0].sum())
    assert layer.weight.grad.abs().sum() > 0
