"""What only the CUDA engine has: blocks, merging, windows and launches. They run on a GPU or interpreted."""

import math
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from calls import as_frame_graph
from oracles import assert_close, plain_loss, scores, torch_ctc, with_gradient

import gtc_k2 as gtc

pytestmark = pytest.mark.cuda
pytest.importorskip("triton")

from gtc_k2.engines.cuda import support, windows  # noqa: E402

BUILDER = "triton.runtime.interpreter.InterpreterBuilder"


@pytest.fixture(autouse=True)
def _fresh_memory_is_poisoned():
    """In this mode, torch fills new tensors with NaN or the largest integer."""
    torch._C._set_deterministic_algorithms(True, warn_only=True)  # the public call imports the whole compiler
    assert torch.empty(1).isnan()
    yield
    torch._C._set_deterministic_algorithms(False)


@pytest.fixture
def launches(monkeypatch):
    """Each launch's kernel and its arguments by name."""
    kind, seen = type(windows.sweep), []
    run = kind.run

    def noted(kernel, *arguments, **options):
        seen.append((kernel.fn.__name__, options))
        return run(kernel, *arguments, **options)

    monkeypatch.setattr(kind, "run", noted)
    return seen


@pytest.fixture(params=["registers", "memory"])
def route(request, monkeypatch):
    """Sends small graphs each way that a vector can be held."""
    if request.param == "memory":
        monkeypatch.setattr(windows, "BLOCKS", {})
        monkeypatch.setattr(windows, "TILE", 16)
    return request.param


@pytest.fixture(params=["float64", "pairs"])
def logs(request, monkeypatch):
    """Holds path scores each way, whatever the card."""
    monkeypatch.setattr(support, "has_fast_float64", lambda _: request.param == "float64")
    return torch.float64 if request.param == "float64" else torch.int64


def assert_exact(device, graph, frames, classes):
    """The loss and both gradients against the plain recursion, and the best path against the CPU's."""
    graph.scores = torch.randn_like(graph.scores).requires_grad_()
    log_probs = scores(1, frames, classes)
    actual, expected = gtc.gtc_loss(log_probs.to(device), graph, engine="cuda").cpu(), plain_loss(log_probs[0], graph)
    assert_close(actual, expected)
    gradients = [torch.autograd.grad(loss, [log_probs, graph.scores]) for loss in (actual, expected)]
    for ours, theirs in zip(*gradients, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-15)  # relative, so that every arc counts
    assert_same_paths(device, log_probs, graph)
    return gradients[0][1]


def assert_same_paths(device, log_probs, graphs, lengths=None):
    actual = gtc.align(log_probs.to(device), graphs, lengths, engine="cuda")
    expected = gtc.align(log_probs, graphs, lengths, engine="fused")
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.score, ours.frames, ours.tokens) == (theirs.score, theirs.frames, theirs.tokens)


@pytest.mark.parametrize("nodes", [*(size + more for size in windows.BLOCKS for more in (0, 1)), 3 * windows.TILE])
def test_both_sides_of_every_block_size(device, sized, launches, nodes):
    """Each state has four arcs in and out, so it takes one node, and any state is a few arcs from any other."""
    states, reach = nodes - 2, math.ceil(math.log2(nodes) / 2)
    arcs = [(arc // 4, arc % states, arc % states % 7, 0.0) for arc in range(4 * states)]
    ends = [3 * states // 4, states - 1]
    arcs = [arc for index, arc in enumerate(arcs) if index not in (4 * end for end in ends)]
    counts = assert_exact(device, as_frame_graph(arcs, dict.fromkeys(ends, 0.0)), sized(4 * reach, reach + 1), 7)
    assert counts[-1] < 0  # the last state's
    fitting = [block for block in windows.BLOCKS if nodes <= block]
    ran = {
        (arguments["all_nodes"], arguments["BLOCK"], arguments["scratch"] is None)
        for name, arguments in launches
        if name == "sweep"
    }
    assert ran == {(nodes, min(fitting, default=windows.TILE), bool(fitting))}


@pytest.mark.parametrize(("fan", "classes"), [(5, 1), (16, 2), (17, 1), (65, 3), (300, 300), (1500, 130)])
def test_states_with_very_many_arcs(device, fan, classes):
    """A hub with spokes both ways, and with loops that have many labels and many twins."""
    arcs = [arc for spoke in range(1, fan // 2) for arc in [(0, spoke, 0, 0.0), (spoke, 0, spoke % classes, 0.0)]]
    arcs += [(0, 0, loop % classes, 0.0) for loop in range(fan - len(arcs) // 2)]
    assert_exact(device, as_frame_graph(arcs, dict.fromkeys(range(fan // 2), 0.0)), 3, classes)


@pytest.mark.parametrize(
    ("frames", "tokens", "sharpness"), [(3000, 1000, 8), (3000, 1400, 1), (20_000, 200, 0), (20_000, 200, 30)]
)
def test_float32_stays_close_to_float64(device, logs, sized, frames, tokens, sharpness):
    frames, tokens = sized((frames, tokens), (20, 1 + tokens // 200))
    log_probs, labels = scores(1, frames, 32, sharpness), [torch.randint(1, 32, (tokens,)).tolist()]
    losses = gtc.gtc_loss(log_probs.to(device), labels, reduction="none", engine="cuda").cpu()
    expected = torch_ctc(log_probs, labels, [frames])
    assert_close(losses, expected[0], 1e-6)
    assert_close(with_gradient(losses, log_probs)[1], expected[1], 2e-5)


def awkward_batch():
    """A network, an early NaN, no path, no frames, a NaN arc, and a path forced through a huge score."""
    network = gtc.confusion_network([[1, 2, 3], [2, 2], [3, 1], [1], [2, 3, 3]])
    graphs = gtc.GraphBatch.build([network, [1], [1, 1], [], [2], [3]])
    graphs.scores[graphs.arc_splits[graphs.state_splits[4]]] = math.nan
    logits = torch.randn(6, 8, 4)
    logits[1, 0, 1], logits[2, 2:], logits[5, :, 3] = math.nan, math.nan, -1e8
    return logits, graphs, [8, 4, 2, 0, 1, 3]


@pytest.mark.parametrize("from_logits", [False, True])
def test_windows_give_what_the_cpu_gives(device, route, logs, launches, monkeypatch, from_logits):
    monkeypatch.setattr(windows, "MAX_WHOLE", 0)
    logits, graphs, lengths = awkward_batch()
    leaves, upstream, results = [logits.requires_grad_(), graphs.scores.requires_grad_()], torch.randn(6), []
    for name, scores_device in [("cuda", device), ("fused", "cpu")]:
        losses = gtc.gtc_loss(
            logits.to(scores_device), graphs, lengths, reduction="none", engine=name, from_logits=from_logits
        )
        results.append([losses.cpu(), *torch.autograd.grad(losses, leaves, upstream.to(scores_device))])
    assert results[0][0].isnan().tolist() == [False, True, False, False, True, False]
    for ours, theirs in zip(*results, strict=True):
        if from_logits and ours.ndim == 3:  # a NaN item's other classes are NaN or not, as the engine finds it
            ours, theirs = ours[[0, 2, 3, 5]], theirs[[0, 2, 3, 5]]
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5, equal_nan=True)
    swept = [(arguments["window"], arguments["scratch"] is None) for name, arguments in launches if name == "sweep"]
    assert swept == [(window, route == "registers") for window in (0, 1, 2, 1, 0)]
    assert {arguments["trellis"].dtype for name, arguments in launches if name == "sweep"} == {logs}


@pytest.mark.parametrize("offset", [-1e3, -1e6, 3e5])
def test_path_scores_keep_their_digits_however_large_they_grow(device, route, logs, offset):
    """One float32 would round these paths' scores by 1e-4 to 0.5."""
    graph = gtc.GraphBatch.build([gtc.confusion_network([[1, 2], [2, 2], [3]])])
    graph.scores = graph.scores + offset / 3
    log_probs = (scores(1, 5, 4).detach() + offset).requires_grad_()
    actual = with_gradient(gtc.gtc_loss(log_probs.to(device), graph, engine="cuda").cpu(), log_probs)
    expected = with_gradient(gtc.gtc_loss(log_probs.double(), graph, engine="fused"), log_probs)
    assert_close(actual[0], expected[0], 1e-7)
    assert_close(actual[1], expected[1], 2e-6)


def test_the_lowest_score_in_every_frame_is_still_a_path(device, logs):
    log_probs = torch.full((1, 4, 2), torch.finfo(torch.float32).min, requires_grad=True)
    _, gradient = with_gradient(gtc.gtc_loss(log_probs.to(device), [[]], engine="cuda"), log_probs)
    assert gradient.tolist() == [[[-1, 0]] * 4]


def test_ties_fall_as_on_the_cpu_across_windows(device, route, sized, monkeypatch):
    monkeypatch.setattr(windows, "MAX_WHOLE", 0)
    rng, graphs = random.Random(0), []
    for item in range(sized(40, 4)):
        count, classes = [(90, 12), (300, 1), (8, 12), (8, 2)][item % 4]
        arcs = [[rng.randrange(size) for size in (3, 3, classes, 2)] for _ in range(count)]
        graph = as_frame_graph([(s, d, 11 - k, -float(w)) for s, d, k, w in arcs], {1: 0.0, 2: 0.0})
        graphs.append(replace(graph, origins=-(torch.rand(graph.num_arcs) < 0.5).int().numpy()))  # tells twins apart
    assert_same_paths(
        device, -torch.randint(2, (len(graphs), 6, 12)).float(), graphs, [6, 5, 2, 3] * (len(graphs) // 4)
    )


@pytest.mark.parametrize("states", [0, 1, 2])
def test_graphs_without_arcs_have_no_path(device, route, states):
    none, arc_scores = np.zeros(0, np.int32), torch.zeros(0, requires_grad=True)
    splits = np.array([0, states], np.int32), np.zeros(states + 1, np.int32)
    graph, log_probs = gtc.GraphBatch(*splits, none, none, arc_scores, none, 0), scores(1, 1, 2)
    loss, gradient = with_gradient(gtc.gtc_loss(log_probs.to(device), graph, engine="cuda"), log_probs)
    assert (loss, gradient.any()) == (math.inf, False)
    assert gtc.align(log_probs.to(device), graph, engine="cuda")[0].score == -math.inf


@pytest.mark.parametrize("axis", range(3))
def test_offsets_past_32_bits(device, axis):
    if device.type == "cuda" and torch.cuda.mem_get_info()[0] < 2**33:
        pytest.skip("needs 8 GiB free")
    torch._C._set_deterministic_algorithms(False)  # or the memory between the scores would be touched
    strides = [2**30 if index == axis else stride for index, stride in enumerate([9, 3, 1])]
    plain = scores(3, 3, 3, dtype=torch.float16).detach()
    spread = torch.empty_strided((3, 3, 3), strides, dtype=torch.float16, device=device).copy_(plain).requires_grad_()
    losses = gtc.gtc_loss(spread, [[2]] * 3, reduction="none", engine="cuda", from_logits=True)
    precise = plain.double().requires_grad_()
    expected = torch.nn.functional.ctc_loss(
        precise.log_softmax(2).transpose(0, 1), torch.full((3, 1), 2), [3] * 3, [1] * 3, reduction="none"
    )
    assert_close(losses.cpu(), expected)
    assert_close(with_gradient(losses, spread)[1].cpu(), with_gradient(expected, precise)[1], 1e-3)


def test_views_are_read_where_they_lie(device, launches):
    leaf = torch.randn(2, 9, 5, device=device, requires_grad=True)
    view = leaf.transpose(1, 2)[:, 1:, ::2]
    losses, gradient = with_gradient(gtc.gtc_loss(view, [[1, 4], [2]], reduction="none", engine="cuda"), view)
    for ours, theirs in zip((losses, gradient), torch_ctc(view.cpu(), [[1, 4], [2]], [4, 4]), strict=True):
        assert_close(ours.cpu(), theirs)
    assert launches[0][1]["scores"].data_ptr() == view.data_ptr()


def test_three_launches_for_a_gradient_and_one_without(device, launches):
    log_probs = torch.randn(3, 1, 3, device=device, requires_grad=True)
    arguments = log_probs, torch.tensor([[1]]), [3], [1]
    with torch.no_grad():
        plain = gtc.ctc_loss(*arguments, engine="cuda")
    loss = gtc.ctc_loss(*arguments, engine="cuda")
    loss.backward()
    assert (loss, loss.device, log_probs.grad.device) == (plain, log_probs.device, log_probs.device)
    assert [name for name, _ in launches] == ["sweep", "sweep", "add_posteriors", "write_gradient"]
    assert launches[0][1]["trellis"].numel() == 0


def test_a_second_derivative_is_an_error_and_not_zero(device):
    log_probs = scores(1, 2, 3)
    loss = gtc.gtc_loss(log_probs.to(device), [[1]], engine="cuda")
    (gradient,) = torch.autograd.grad(loss, log_probs, create_graph=True)
    assert_close(gradient, torch_ctc(log_probs, [[1]], [2])[1])
    with pytest.raises(RuntimeError, match="differentiate twice"):
        (gradient.square().sum() + log_probs.sum()).backward()


def test_too_many_nodes_are_refused(device, monkeypatch):
    monkeypatch.setattr("gtc_k2.engines.cuda.plan.MAX_NODES", 11)
    with pytest.raises(ValueError, match=r"need 12 nodes.*engine='fused'"):
        gtc.gtc_loss(torch.zeros(2, 2, 3, device=device), [[1], [1, 2]], engine="cuda")


@pytest.mark.skipif(torch.cuda.is_available(), reason="tests the interpreter's checks")
@pytest.mark.parametrize(
    ("target", "sabotage", "message"),
    [
        (f"{BUILDER}.create_barrier", lambda _: None, "sweep has a race between threads"),
        (f"{BUILDER}.create_get_program_id", lambda builder, _: builder.get_int32(0), "race between programs"),
        ("torch.Tensor.new_zeros", lambda like, size: like.new_empty(size // 2), "outside its tensors"),
    ],
)
def test_the_interpreters_checks_notice_a_fault(device, monkeypatch, target, sabotage, message):
    with monkeypatch.context() as patches:
        patches.setattr(windows, "BLOCKS", {})
        patches.setattr(target, sabotage)
        with pytest.raises(Exception, match=message):
            gtc.gtc_loss(scores(1, 2, 3), [[1]], engine="cuda")
