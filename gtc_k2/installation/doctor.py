"""What is installed, what works, and whether the engines agree."""

import platform
import shutil
import sys
import warnings
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version

from gtc_k2.installation.k2_builds import k2_failure

_PACKAGES = "gtc-k2", "torch", "numpy", "numba", "lhotse", "k2", "triton", "transformers"
_TOLERANCE = 1e-3


@dataclass
class Findings:
    """The doctor's report. Its fields are the keys of ``gtc-k2 doctor --json``."""

    versions: dict[str, str | None]
    device: str | None = None
    engines: dict[str, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # each with its fix
    notes: list[str] = field(default_factory=list)  # optional parts that are missing


def examine(device: str) -> Findings:
    """Check the installed packages, and the engines on ``device``."""
    findings = Findings({"python": platform.python_version()} | {name: _version(name) for name in _PACKAGES})
    for package in ("torch", "numba", "soundfile", "lhotse"):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                import_module(package)
        except Exception as error:  # a broken package can raise anything
            findings.problems.append(f"{package} does not load ({error}): pip install --force-reinstall {package}")
    if findings.versions["k2"] and (failure := k2_failure()):
        findings.problems.append(f"k2 does not load ({failure}): gtc-k2 install-k2")
        sys.modules["k2"] = None  # type: ignore[assignment]  # importing it could crash this process
    elif not findings.versions["k2"]:
        findings.notes.append("k2 is missing, and FSAs, lattices and engine=k2 need it: gtc-k2 install-k2")
    if not findings.versions["transformers"]:
        findings.notes.append("pretrained models need transformers, and torch 2.6 or newer: pip install transformers")
    if not shutil.which("dot"):
        findings.notes.append("drawing a graph's arcs needs Graphviz's dot program: install your system's graphviz")
    if not any(problem.startswith(("torch", "numba")) for problem in findings.problems):
        _examine_engines(findings, device)
    return findings


def _examine_engines(findings: Findings, device_name: str) -> None:
    import torch

    try:
        torch.zeros(1).numpy()
    except RuntimeError:
        findings.problems.append(f"torch {torch.__version__} cannot use this NumPy: pip install 'numpy<2'")
        return
    from gtc_k2.engines.choice import fastest_engine, why_unavailable
    from gtc_k2.experiment.process_group import choose_device
    from gtc_k2.installation.agreement import disagreement

    device = choose_device(device_name)
    findings.device = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
    for engine, reason in why_unavailable(device).items():
        if reason:
            findings.engines[engine] = f"not usable: {reason.split(' (')[0]}"
            continue
        try:
            difference = disagreement(engine, device)
        except Exception as error:  # a compiler or a driver can raise anything
            findings.engines[engine] = f"fails: {error}"
            findings.problems.append(f"the {engine} engine fails: choose another with engine=, and report this output")
            continue
        chosen = "; chosen by auto" if engine == fastest_engine(device) else ""
        findings.engines[engine] = f"usable, differs by {difference:.0e}{chosen}"
        if not difference < _TOLERANCE:
            findings.problems.append(
                f"the {engine} engine is wrong: choose another with engine=, and report this output"
            )


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
