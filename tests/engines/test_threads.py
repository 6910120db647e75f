"""Torch's OpenMP threads: forked children, and teams of more threads than the batch has items."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="about GNU OpenMP")

# Each input is large enough for torch to convert or copy it in parallel.
CALLS = """
import numpy as np
values = torch.from_numpy(np.random.default_rng(0).normal(size=(4, 300, 60)).astype(np.float32))
half, strided = values.bfloat16(), values.transpose(0, 1).contiguous().transpose(0, 1)
labels = [[1 + item, 20, 30] * 20 for item in range(4)]

def calls():
    import gtc_k2 as gtc
    leaf = values.detach().requires_grad_()
    gtc.gtc_loss(leaf, labels).backward()
    return [
        float(np.abs(leaf.grad.numpy()).max()),
        gtc.ctc_loss(half.transpose(0, 1), torch.tensor(labels), [300] * 4, [60] * 4).item(),
        round(gtc.gtc_loss(values, [gtc.unknown_ends(tokens) for tokens in labels]).item(), 1),
        gtc.align(strided, labels)[3].score,
        gtc.align(half, [gtc.unknown_ends(tokens) for tokens in labels])[3].frames,
        gtc.beam_search(strided, beam=8, exact=True)[3][0].score,
        gtc.greedy_search(half)[3][0].tokens,
    ]
"""
FORK = """
torch.ones(10**6).add_(1)
assert len(os.listdir("/proc/self/task")) >= 4
if os.fork() == 0:
    print(calls(), torch.get_num_threads(), flush=True)
    os._exit(0)
os.wait()
print(calls(), torch.get_num_threads())
"""


def output_of(code, threads):
    """The lines that a new process prints. It and its children are ended if they hang."""
    start = f"import os, torch\ntorch.set_num_threads({threads})\n"
    with subprocess.Popen(
        [sys.executable, "-c", start + code], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=600)  # long enough to compile
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 0
    return output.splitlines()


@pytest.mark.parametrize("before", ["", "import gtc_k2"], ids=["imported in the child", "imported in the parent"])
def test_the_first_calls_in_a_child_forked_after_a_parallel_operation(before):
    child, parent = output_of(before + CALLS + FORK, threads=4)
    assert child == parent


def test_a_batch_smaller_than_the_team_creates_no_threads():
    code = """
import gtc_k2 as gtc
logits = torch.randn(2, 300, 200, requires_grad=True)
graphs = gtc.GraphBatch.build([[1, 2, 3] * 20] * 2)
seen = set()
for step in range(20):
    gtc.gtc_loss(logits.log_softmax(2), graphs).backward()
    gtc.align(logits, graphs)
    torch.ones(10**6).add_(1)
    threads = set(os.listdir("/proc/self/task"))
    if step:
        print(len(threads - seen))
    seen |= threads
print(len(seen) >= 8)
"""
    assert output_of(code, threads=8) == ["0"] * 19 + ["True"]


def test_importing_the_package_loads_no_torch():
    assert (
        subprocess.run([sys.executable, "-c", "import sys, gtc_k2; sys.exit('torch' in sys.modules)"]).returncode == 0
    )
