"""Which engine takes which tensors, on cards and installs that are made up."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import gtc_k2 as gtc
from gtc_k2.engines import choice, k2_engine
from gtc_k2.engines.cuda import support
from gtc_k2.engines.shared_graph import SharedGraph

GPU = torch.device("cuda", 0)


def triton(version="3.6.0", fault=None):
    def target():
        if fault:
            raise fault

    driver = SimpleNamespace(active=SimpleNamespace(get_current_target=target))
    return SimpleNamespace(__version__=version, runtime=SimpleNamespace(driver=driver))


@pytest.fixture
def machine(monkeypatch):
    def machine(triton, k2=None, card=(8, 6), hip=None):
        monkeypatch.delenv("TRITON_INTERPRET", raising=False)
        monkeypatch.setitem(sys.modules, "triton", triton)
        monkeypatch.setitem(sys.modules, "k2", k2)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: card is not None)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
        for module in (support, k2_engine):
            monkeypatch.setattr(module, "why_unavailable", module.why_unavailable.__wrapped__)  # without its cache

    return machine


def test_auto_keeps_cuda_tensors_on_the_cuda_engine(machine, monkeypatch):
    machine(triton(), SimpleNamespace(with_cuda=True))
    kernels, scores = SimpleNamespace(losses=object(), best_paths=object()), SimpleNamespace(is_cuda=True, device=GPU)
    monkeypatch.setattr("gtc_k2.engines.cuda.engine", kernels, raising=False)
    assert choice.why_unavailable("cuda") == {"fused": None, "cuda": None, "k2": None}
    assert choice.choose_engine("auto", scores) is choice._checked_losses
    assert choice.choose_engine("cuda", scores) is kernels.losses
    assert choice.choose_path_finder("auto", scores) == (choice._checked_best_paths, scores)
    assert choice.choose_engine("auto", torch.zeros(1)) is choice.ENGINES["fused"]


@pytest.mark.parametrize(("k2_has_cuda", "instead"), [(True, "k2"), (False, "fused"), (None, "fused")])
@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ({"triton": None}, "Triton did not load"),
        ({"triton": triton("3.1.0+git1234")}, "is older than"),
        ({"triton": triton(fault=RuntimeError("no gcc"))}, "no gcc.*needs a C compiler"),
        ({"triton": triton(), "card": (7, 5)}, "compute capability 7.5"),
        ({"triton": triton(), "hip": "6.2"}, "no NVIDIA GPU"),
    ],
)
def test_without_triton_cuda_tensors_go_to_k2(machine, monkeypatch, setup, reason, k2_has_cuda, instead):
    machine(**setup, k2=None if k2_has_cuda is None else SimpleNamespace(with_cuda=k2_has_cuda))
    scores = SimpleNamespace(is_cuda=True, device=GPU, cpu=lambda: "on the CPU")
    monkeypatch.setattr(choice, "ENGINES", {name: lambda *_, name=name: name for name in choice.ENGINES})
    graphs = gtc.GraphBatch.build([[1]])
    shared = SharedGraph(*graphs.structure(), graphs.scores, 0)
    engine = choice.choose_engine("auto", scores)
    assert [engine(scores, SimpleNamespace(graphs=part)) for part in (graphs, shared)] == [instead, "fused"]
    assert choice.choose_path_finder("auto", scores) == (choice.fused_engine.best_paths, "on the CPU")
    assert (choice.why_unavailable(GPU)["k2"] is None) == bool(k2_has_cuda)
    with pytest.raises(ValueError, match=f"engine='cuda' cannot be used: .*{reason}"):
        choice.choose_engine("cuda", scores)


@pytest.mark.parametrize("call", [gtc.gtc_loss, gtc.align])
def test_a_wrong_engine_is_named(machine, call):
    machine(triton())
    with pytest.raises(ValueError, match="takes CUDA tensors, not cpu ones"):
        call(torch.zeros(1, 1, 2), [[1]], engine="cuda")
    with pytest.raises(ValueError, match=r"engine must be .*'cuda'.* not 'gpu'"):
        call(torch.zeros(1, 1, 2), [[1]], engine="gpu")


def test_the_cpu_never_imports_triton():
    code = """
import sys, torch, gtc_k2 as gtc
scores = torch.zeros(2, 1, 2, requires_grad=True)
gtc.ctc_loss(scores, torch.tensor([[1]]), [2], [1]).backward()
gtc.align(scores, [[1], [1]])
sys.exit('triton' in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
