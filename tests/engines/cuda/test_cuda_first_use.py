"""The check that ``auto`` makes of the CUDA kernels, and what it does when they are wrong or do not compile."""

import sys
import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from oracles import assert_close, scores, with_gradient
from torch.utils.checkpoint import checkpoint

import gtc_k2 as gtc
from gtc_k2.engines import choice, first_use

pytestmark = pytest.mark.cuda
triton = pytest.importorskip("triton")

from gtc_k2.engines.cuda import engine, plan, support, windows  # noqa: E402

LABELS = [[1, 2], [2]]
TARGETS = torch.tensor([[1, 2], [2, 0]])


def joined(values):
    return values[:, :, None].expand(-1, -1, 3, -1)


CALLS = {
    "ctc": lambda values, **options: gtc.ctc_loss(values.transpose(0, 1), TARGETS, [3, 3], [2, 1], **options),
    "gtc": lambda values, **options: gtc.gtc_loss(values, LABELS, **options),
    "rnnt": lambda values, **options: gtc.rnnt_loss(joined(values), TARGETS, [3, 3], [2, 1], 0, **options),
    "mmi": lambda values, **options: gtc.mmi_loss(
        values, LABELS, gtc.Denominator.from_transcripts(LABELS, 3), **options
    ),
}


@pytest.fixture(autouse=True)
def _auto_takes_the_device_for_a_new_card(device, monkeypatch):
    monkeypatch.setattr(first_use, "_passed", set())
    monkeypatch.setattr(first_use, "_failures", {})
    if device.type == "cpu":
        monkeypatch.setattr(choice, "_is_gpu", lambda _: True)


def refuse_to_compile(monkeypatch, name):
    launcher = Mock(side_effect=triton.OutOfResources(2**20, 2**16, "shared memory"))
    monkeypatch.setattr(engine, name, {(size,): launcher for size in range(9)})
    return launcher


@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_that_does_not_compile_gives_one_warning_and_the_right_loss(device, monkeypatch, name):
    monkeypatch.setattr(first_use, "_LENGTHS", (4, 2))
    launcher = refuse_to_compile(monkeypatch, "write_gradient")  # which the call itself would meet only in backward
    log_probs = scores(2, 3, 3)
    with pytest.warns(RuntimeWarning, match="failed its check on .*OutOfResources.*shared memory") as warned:
        results = [with_gradient(CALLS[name](log_probs.to(device)).cpu(), log_probs) for _ in range(2)]
    assert (len(warned), launcher.call_count) == (1, 1)
    for actual, expected in zip(
        results[0], with_gradient(CALLS[name](log_probs, engine="fused"), log_probs), strict=True
    ):
        assert_close(actual, expected)


def test_kernels_that_cannot_be_imported_give_the_right_loss(device, monkeypatch):
    monkeypatch.delattr("gtc_k2.engines.cuda.engine")
    monkeypatch.setitem(sys.modules, "gtc_k2.engines.cuda.engine", None)
    log_probs = scores(2, 3, 3)
    with pytest.warns(RuntimeWarning, match="failed its check on .*ModuleNotFoundError"):
        loss = CALLS["ctc"](log_probs.to(device))
    assert_close(loss.cpu(), CALLS["ctc"](log_probs, engine="fused"))


def test_wrong_numbers_are_noticed(device, monkeypatch):
    upload = plan.upload

    def with_some_arcs_too_heavy(*arguments):
        result = upload(*arguments)
        result.weights[::32] += 0.1
        return result

    monkeypatch.setattr(engine, "upload", with_some_arcs_too_heavy)
    graphs, log_probs = gtc.GraphBatch.build([gtc.confusion_network([[1], [2]])]), scores(1, 2, 3)
    with pytest.warns(RuntimeWarning, match="differs from the CPU engine by"):
        loss = gtc.gtc_loss(log_probs.to(device), graphs)
    assert_close(loss.cpu(), gtc.gtc_loss(log_probs, graphs, engine="fused"))
    assert choice.fastest_engine(loss.device) != "cuda"


def test_alignment_falls_back_too(device, monkeypatch):
    refuse_to_compile(monkeypatch, "trace_back")
    log_probs = scores(2, 3, 3)
    with pytest.warns(RuntimeWarning, match="failed its check"):
        paths = gtc.align(log_probs.to(device), LABELS)
    assert [path.frames for path in paths] == [path.frames for path in gtc.align(log_probs, LABELS, engine="fused")]


def test_each_variant_is_checked_once_and_the_caller_notices_nothing(device, monkeypatch):
    batches = Mock(wraps=first_use.tiny_batch)
    monkeypatch.setattr(first_use, "tiny_batch", batches)
    monkeypatch.setattr(choice, "ENGINES", {})
    log_probs = scores(1, 2, 3).to(device)
    learned = gtc.GraphBatch.build([[1]])
    learned.scores.requires_grad_()
    random_state = torch.get_rng_state()
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        with torch.inference_mode():
            gtc.gtc_loss(log_probs, [[1]])
            gtc.align(log_probs, [[1]])
        gtc.gtc_loss(log_probs, [[2, 1]])
        checkpoint(gtc.gtc_loss, log_probs.half(), learned, from_logits=True, use_reentrant=False).backward()
    assert batches.call_count == len(first_use._passed) == 3
    assert torch.get_rng_state().equal(random_state)


def test_running_out_of_memory_is_not_held_against_the_kernels(device, monkeypatch):
    monkeypatch.setattr(engine, "Sweeps", Mock(side_effect=torch.cuda.OutOfMemoryError))
    log_probs = scores(1, 2, 3).to(device)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        gtc.gtc_loss(log_probs, [[1]])
    assert choice.fastest_engine(log_probs.device) == "cuda"


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("nodes", [*windows.BLOCKS, 3 * windows.TILE])
def test_the_tiny_batch_runs_the_code_that_it_stands_for(device, nodes, weighted):
    values, graphs = first_use.tiny_batch(support.Variant(device, torch.float32, nodes, weighted))
    uploaded = plan.upload(graphs, np.ones(2, np.int64), np.ones(2), values, False)
    assert (windows.variant_nodes(uploaded), uploaded.weights is not None) == (nodes, weighted)
