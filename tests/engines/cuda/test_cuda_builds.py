"""The CUDA kernels as compiled code, for which no GPU is needed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cuda
pytest.importorskip("triton")

from gtc_k2.engines.cuda import engine, windows  # noqa: E402


@pytest.fixture(scope="module")
def builds():
    script, environment = (
        Path(__file__).parents[2] / "support" / "ahead_of_time.py",
        os.environ | {"TRITON_INTERPRET": "0"},
    )
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("card", [86, 90])
def test_every_kernel_compiles(builds, card):
    launched = {
        name for module in (engine, windows) for name, value in vars(module).items() if hasattr(value, "arg_names")
    }
    unused = {"write_pairs"} if card == 90 else set()
    assert {build["kernel"] for build in builds if build["card"] == card} == launched - unused


def test_a_card_that_is_slow_at_float64_uses_it_only_for_the_totals(builds):
    counts = {
        (build["kernel"], build["nodes"]): build["float64"]
        for build in builds
        if build["card"] == 86 and build["dtype"] == "torch.float32" and build["kernel"] in ("sweep", "add_posteriors")
    }
    small, large = sorted({nodes for _, nodes in counts})
    assert counts["add_posteriors", small] == counts["add_posteriors", large] == 0
    assert counts["sweep", small] == counts["sweep", large] <= 12  # the same whatever the loop does


def test_the_builds_fit_in_registers(builds):
    assert [build for build in builds if build["spilled"] > 32] == []  # bytes; a few come and go with Triton's version
    assert max(build["threads"] * build["registers"] for build in builds) <= 2**16


def test_only_the_vector_goes_through_shared_memory(builds):
    """More means that Triton is moving tiles between threads, at the cost of barriers in the inner loops."""
    for build in builds:
        gathers = build["kernel"] == "sweep" and build["nodes"] in windows.BLOCKS
        assert build["shared"] <= (8 * build["nodes"] if gathers else 256), build


def test_the_only_atomics_are_on_integers(builds):
    assert {kind for build in builds for kind in build["atomics"]} == {"u64"}


def test_other_shapes_strides_and_addresses_compile_nothing(builds):
    assert [build for build in builds if build["again"]] == []
