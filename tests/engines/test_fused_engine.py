"""What only the fused engine promises: accuracy at any length, threads, processes and its cache."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from oracles import assert_close, scores, torch_ctc, with_gradient

import gtc_k2 as gtc


def threaded_job(_=None):
    """Enough work that the engine uses every thread."""
    log_probs = scores(8, 300, 200)
    return with_gradient(gtc.gtc_loss(log_probs, [[1 + item, 20, 30] * 20 for item in range(8)]), log_probs)


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(
    ("frames", "tokens", "sharpness"), [(3000, 1000, 8), (3000, 1400, 1), (20_000, 200, 0), (20_000, 200, 30)]
)
def test_float32_stays_close_to_float64(frames, tokens, sharpness):
    log_probs, labels = scores(1, frames, 32, sharpness), [torch.randint(1, 32, (tokens,)).tolist()]
    losses, gradient = with_gradient(gtc.gtc_loss(log_probs, labels, reduction="none"), log_probs)
    expected = torch_ctc(log_probs, labels, [frames])
    assert_close(losses, expected[0], 1e-6)
    assert_close(gradient, expected[1], 2e-5)


def test_float64_is_exact_when_alpha_is_recomputed():
    log_probs, labels = scores(2, 1200, 9, 4, torch.float64), torch.randint(1, 9, (2, 300)).tolist()
    actual = with_gradient(gtc.gtc_loss(log_probs, labels, [1200, 700], reduction="none"), log_probs)
    for ours, theirs in zip(actual, torch_ctc(log_probs, labels, [1200, 700]), strict=True):
        assert_close(ours, theirs, 1e-10)


def test_a_long_cyclic_graph_with_junctions():
    """One frame per token and any sequence at all: every labelling counts once."""
    anything = gtc.LabelGraph.from_arcs([(0, 0, token, 0.0) for token in range(1, 300)], {0: 0.0}).arcs
    graph = gtc.GraphBatch(**vars(anything), origins=anything.labels, blank=0)
    values = torch.randn(1, 2000, 300, requires_grad=True)
    loss, gradient = with_gradient(gtc.gtc_loss(values, graph), values)
    assert_close(loss, -values[0, :, 1:].double().logsumexp(1).sum())
    assert_close(gradient[0, :, 1:], -values[0, :, 1:].softmax(1), 1e-6)


@pytest.mark.parametrize("distinct", [15, 16, 31, 32, 47, 48, 63, 64, 100])
def test_each_size_of_the_table_of_emissions(distinct):
    """Short tables are read through registers, in steps of 16 classes with the blank."""
    labels = [(torch.randperm(2 * distinct) % distinct + 1).tolist()]
    log_probs = scores(1, 5 * distinct, 101)
    actual = with_gradient(gtc.gtc_loss(log_probs, labels, reduction="none"), log_probs)
    for ours, theirs in zip(actual, torch_ctc(log_probs, labels, [5 * distinct]), strict=True):
        assert_close(ours, theirs)


def test_an_item_does_not_depend_on_the_work_space_that_others_left():
    log_probs, lengths = scores(5, 120, 40, 8), [120, 100, 90, 50, 20]
    labels = [torch.randint(1, 40, (count,)).tolist() for count in (30, 5, 40, 22, 1)]
    together = with_gradient(gtc.gtc_loss(log_probs, labels, lengths), log_probs)[1]
    for item in range(5):
        alone = log_probs[item : item + 1].detach().requires_grad_()
        gradient = with_gradient(gtc.gtc_loss(alone, [labels[item]], [lengths[item]]), alone)[1]
        assert torch.equal(gradient[0], together[item])


def test_a_processor_without_avx512():
    code = """
import gc, torch, gtc_k2 as gtc
from gtc_k2.native.full_width import LANES
torch.manual_seed(0)
logits, targets = torch.randn(700, 2, 45, requires_grad=True), torch.randint(1, 45, (2, 90))
losses = [
    gtc.ctc_loss(logits, targets, [700, 150], [90, 40], reduction="sum", from_logits=True),
    torch.nn.functional.ctc_loss(logits.double().log_softmax(2), targets, [700, 150], [90, 40], reduction="sum"),
]
torch.testing.assert_close(losses[0], losses[1].float())
torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in losses))
print(LANES, gc.isenabled())"""
    assert python(code, NUMBA_CPU_NAME="generic") == "8 True"


def test_logits_pass_gradcheck():
    logits = torch.randn(2, 5, 11, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: gtc.gtc_loss(x, [[1, 9], [3]], [5, 3], from_logits=True), logits, atol=1e-8
    )


def test_a_gradient_too_large_for_the_heap():
    log_probs, labels = scores(2, 900, 5000), [[1, 4999, 7], [5]]
    gradient = with_gradient(gtc.gtc_loss(log_probs, labels, [900, 500]), log_probs)[1]
    assert_close(gradient, torch_ctc(log_probs, labels, [900, 500])[1])


def test_without_a_gradient_no_posteriors_are_computed(monkeypatch):
    from gtc_k2.engines.cpu import engine

    backward, score_batch = [], engine.score_batch
    monkeypatch.setattr(
        engine, "score_batch", lambda *arguments: backward.append(arguments[-1][0]) or score_batch(*arguments)
    )
    log_probs = scores(1, 9, 3)
    with torch.no_grad():
        plain = gtc.gtc_loss(log_probs, [[1, 2]])
    assert gtc.gtc_loss(log_probs.detach(), [[1, 2]]) == plain == gtc.gtc_loss(log_probs, [[1, 2]])
    assert backward == [False, False, True]


@pytest.mark.parametrize("openmp", [True, False])
@pytest.mark.parametrize("threads", [1, 2, 5])
def test_torch_sets_the_number_of_threads_and_the_result_stays(monkeypatch, threads, openmp):
    from gtc_k2.engines.cpu import engine

    expected, calls, score_batch = threaded_job()[1], [], engine.score_batch
    monkeypatch.setattr(
        engine, "score_batch", lambda *arguments: calls.append(max(arguments[0][1], 1)) or score_batch(*arguments)
    )
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    if not openmp:
        monkeypatch.setattr("gtc_k2.native.openmp._PARALLEL", 0)
    assert torch.equal(threaded_job()[1], expected)
    assert sum(calls) == threads


def test_calls_from_several_threads():
    expected = threaded_job()[1]
    with ThreadPoolExecutor(4) as pool:
        assert all(torch.equal(gradient, expected) for _, gradient in pool.map(threaded_job, range(12)))


def test_loader_workers_forked_after_use(engine):
    log_probs = scores(4, 200, 20).detach()

    def loss(_=None):
        return gtc.gtc_loss(log_probs, [[1, 2, 3] * 20] * 4, engine=engine)

    expected = loss()
    loader = torch.utils.data.DataLoader(
        range(3), collate_fn=loss, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    assert list(loader) == [expected] * 3


def test_threads_in_a_plain_fork():
    log_probs, graphs = scores(8, 300, 9).detach(), gtc.GraphBatch.build([[1, 2, 3] * 30] * 8)
    expected = gtc.gtc_loss(log_probs, graphs)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(int(gtc.gtc_loss(log_probs, graphs) != expected)), daemon=True
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(torch, "compile"), reason="torch.compile came with torch 2")
def test_inside_torch_compile():
    def step(logits, targets):
        log_probs = (2 * logits).log_softmax(2)
        return (
            gtc.gtc_loss(log_probs, [[1, 2], [3]])
            + gtc.CTCLoss()(log_probs.transpose(0, 1), targets, [7, 6], [2, 1]) * 3
        )

    compiled = torch.compile(step, backend="aot_eager")
    for frames in [7, 9]:
        logits, targets = torch.randn(2, frames, 4, requires_grad=True), torch.randint(1, 4, (2, 2))
        for actual, expected in zip(
            *(with_gradient(f(logits, targets), logits) for f in (compiled, step)), strict=True
        ):
            assert_close(actual, expected)


def test_a_second_process_compiles_nothing():
    gtc.gtc_loss(scores(1, 3, 3), [[1]]).backward()
    code = """
import torch, gtc_k2 as gtc
from gtc_k2.engines.cpu.engine import score_batch, write_gradient
gtc.gtc_loss(torch.zeros(1, 3, 3, requires_grad=True), [[1]]).backward()
print([(len(k.stats.cache_hits), len(k.stats.cache_misses)) for k in (score_batch, write_gradient)])"""
    assert python(code) == "[(1, 0), (1, 0)]"


def test_the_cache_notices_a_change_in_an_imported_file(tmp_path):
    import shutil
    from pathlib import Path

    package = Path(
        shutil.copytree(Path(gtc.__file__).parent, tmp_path / "gtc_k2", ignore=shutil.ignore_patterns("__pycache__"))
    )
    code = f"""
import sys; sys.path.insert(0, {str(tmp_path)!r})
import numpy as np
from gtc_k2.graphs.batch import _min_frames
print(_min_frames(*(np.array(a, np.int32) for a in ([0, 2], [0, 0, 0], [])))[0], _min_frames.stats.cache_path)"""
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").write_text("")  # nobody can write here now, not even root
    home = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "HOME": str(tmp_path / "cache"), "NUMBA_CACHE_DIR": ""}
    assert python(code, **home).startswith(f"{2**30} {tmp_path / 'cache'}")
    helper = package / "graphs" / "core" / "traversal.py"
    helper.write_text(helper.read_text().replace("UNREACHED = 2**30", "UNREACHED = 2**29"))
    assert python(code, **home).startswith(f"{2**29} ")


def test_everything_but_k2_works_without_it():
    code = """
import sys, torch, gtc_k2 as gtc
loss = gtc.gtc_loss(torch.zeros(1, 1, 3), [gtc.confusion_network([[1], [2]])])
print(abs(loss.item()) < 1e-6, 'k2' in sys.modules, 'lhotse' in sys.modules)
sys.modules['k2'] = None
for call in [lambda: gtc.gtc_graph([[1]]), lambda: gtc.gtc_loss(torch.zeros(1, 1, 3), [[1]], engine='k2')]:
    try:
        call()
    except ImportError as error:
        print('gtc-k2 install-k2' in str(error))"""
    assert python(code).split() == ["True", "False", "False", "True", "True"]


def test_a_second_derivative_is_an_error_and_not_zero():
    log_probs = scores(1, 4, 3)
    (gradient,) = torch.autograd.grad(gtc.gtc_loss(log_probs, [[1]]), log_probs, create_graph=True)
    assert_close(gradient, torch_ctc(log_probs, [[1]], [4])[1])
    with pytest.raises(RuntimeError, match="differentiate twice"):
        (gradient.square().sum() + log_probs.sum()).backward()
