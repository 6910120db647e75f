"""Fixtures and options for all tests: engines, devices, the tone corpus and a model trained on it."""

import logging
import os
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch

ON_GPU = torch.cuda.is_available()
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # which Triton reads when it is imported

logging.getLogger("gtc_k2.native.jit").disabled = True  # or a test's log would depend on what was compiled before

# The files that also run on the CUDA engine. Without a GPU it is too slow for the others.
SHARED_SUITE = ["alignment", "drop_ins", "edge_cases", "engines", "properties", "supervision"]
SHARED_SUITE += ["transducer_loss", "transducer_pruning"]
CUDA, K2 = pytest.param("cuda", marks=pytest.mark.cuda), pytest.param("k2", marks=pytest.mark.k2)

if find_spec("hypothesis"):
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "seeded",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=60,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("seeded")
else:
    collect_ignore = ["loss/test_properties.py"]


def pytest_addoption(parser):
    parser.addoption("--full-size", action="store_true", help="do not shrink the cases for Triton's interpreter")
    parser.addoption("--pairs", action="store_true", help="run the CUDA engine as on a card that is slow at float64")
    parser.addoption("--cuda-files", action="store_true", help="collect only the files that test the CUDA engine")


def pytest_ignore_collect(collection_path, config):
    """The other files need packages that a machine with a GPU may lack."""
    name = collection_path.stem.removeprefix("test_")
    if config.getoption("--cuda-files") and collection_path.suffix == ".py":
        return None if name in SHARED_SUITE or name.startswith("cuda_") else True


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: runs the CUDA engine, on a GPU or else interpreted; needs Triton")


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        shared = metafunc.module.__name__.removeprefix("test_") in SHARED_SUITE
        others = [CUDA] if "align" in metafunc.fixturenames else [CUDA, K2] if shared else [K2]
        metafunc.parametrize("engine", ["fused", *others], indirect=True)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def engine(request, monkeypatch):
    """Each engine's name. The other engines are taken away, so a test cannot pass on the wrong one."""
    from gtc_k2.engines import choice

    monkeypatch.setattr(
        choice, "ENGINES", {name: entry for name, entry in choice.ENGINES.items() if name == request.param}
    )
    if request.param == "cuda":
        device = request.getfixturevalue("device")
        monkeypatch.setattr(choice, "fused_engine", None)
        monkeypatch.setattr(choice, "_cuda_engine", partial(_sending_to, device, choice._cuda_engine(device)))
    return request.param


def _sending_to(device, engine, _):
    """The CUDA engine for the shared suite, whose tensors are on the CPU."""
    return SimpleNamespace(
        losses=lambda scores, job: engine.losses(scores.to(device), job).cpu(),
        best_paths=lambda scores, *rest: engine.best_paths(scores.to(device), *rest),
    )


@pytest.fixture
def align(engine):
    """`align` on each engine that has it."""
    import gtc_k2 as gtc

    return partial(gtc.align, engine=engine)


@pytest.fixture
def device(request, monkeypatch):
    """Where the CUDA engine runs: on the GPU, or on the CPU in Triton's interpreter."""
    pytest.importorskip("triton")
    if request.config.getoption("--pairs"):
        monkeypatch.setattr("gtc_k2.engines.cuda.support.has_fast_float64", lambda _: False)
    if ON_GPU:
        yield torch.device("cuda")
        return
    from interpreter import watched

    with watched(logs=not request.config.getoption("--full-size")):
        yield torch.device("cpu")


@pytest.fixture
def sized(request):
    """``sized(full, small)`` is ``small`` in Triton's interpreter, which takes milliseconds for each frame."""
    shrinks = request.node.get_closest_marker("cuda") and not ON_GPU and not request.config.getoption("--full-size")
    return lambda full, small: small if shrinks else full


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """A folder with transcribed.jsonl.gz, untranscribed.jsonl.gz and test.jsonl.gz."""
    from tones import write_corpus

    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture(scope="session")
def teacher(corpus, tmp_path_factory):
    """The folder of a model that knows the corpus's four words."""
    from tones import TINY, command

    folder = tmp_path_factory.mktemp("seed")
    command("train", "--cuts", corpus / "transcribed.jsonl.gz", "--exp-dir", folder, *TINY, "training.steps=200")
    return folder
