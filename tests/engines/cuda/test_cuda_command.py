"""The command that tests and times the CUDA engine, as far as it goes on any machine."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[3]
UNNEEDED = ["click", "hypothesis", "k2", "kaldialign", "lhotse", "matplotlib", "scipy", "tabulate", "yaml"]


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import gpu

    return gpu


@pytest.mark.cuda
def test_the_benchmark_compares_what_it_times(device, gpu):
    shape = gpu.Shape(1, 3, 5, 1)
    cases = list(gpu.ctc_cases(device, [shape], [(shape, True)]))
    assert list(cases[1].peers) == (["torch", "cuDNN"] if device.type == "cuda" else ["torch"])
    for case in cases:
        assert gpu.report(case, seconds=0.01).startswith(f"| {case.name} | ")
    with pytest.raises(AssertionError, match="not close"):
        replace(cases[0], peers={"torch": lambda scores: 2 * cases[0].peers["torch"](scores)}).check()


@pytest.mark.cuda
def test_the_benchmark_covers_the_transducer_mmi_and_the_host(device, gpu):
    shape = gpu.Shape(2, 4, 3, 2)
    for case in [*gpu.transducer_cases(device, [shape]), *gpu.mmi_cases(device, [(shape, 2)])]:
        case.check()
    assert gpu.host_report(device, shape, seconds=0.01).count("|") == 7


@pytest.mark.skipif(torch.cuda.is_available(), reason="the command would run this suite again")
def test_the_command_and_its_suite_load_without_other_packages():
    code = f"""
import runpy, sys, pytest
sys.modules.update(dict.fromkeys({UNNEEDED}))
assert pytest.main(["-q", "--collect-only", "--cuda-files", "-m", "cuda and not k2"]) == 0
sys.path.insert(0, "benchmarks")
runpy.run_path("benchmarks/gpu.py", run_name="__main__")"""
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.stderr.strip() == "The CUDA engine cannot run: torch sees no NVIDIA GPU", done.stdout
    assert "test_edge_cases.py::test_views[cuda" in done.stdout
