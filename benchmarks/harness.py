"""Timing beside a peer, and the report. gpu.py must load this without Matplotlib and tabulate."""

import ctypes
import json
import os
import platform
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import torch

Work = Callable[[], Any]

_ROUNDS = 3


@dataclass
class Row:
    """One comparison with a peer. The times are quartiles, in milliseconds."""

    work: str
    peer: str
    ours: list[float]
    theirs: list[float]

    @property
    def ratio(self) -> float:
        """How many times faster gtc-k2's median is."""
        return self.theirs[1] / self.ours[1]


def quartiles(*works: Work, seconds: float = 0.9) -> list[list[float]]:
    """Time the works in alternating rounds, after a warm-up, so that drift in the machine hits all alike."""
    samples: list[list[float]] = [[] for _ in works]
    for work in works:
        work()
    for _ in range(_ROUNDS):
        for work, times in zip(works, samples, strict=True):
            end = time.perf_counter() + seconds / _ROUNDS
            while (start := time.perf_counter()) < end:
                work()
                times.append(1e3 * (time.perf_counter() - start))
    return [np.percentile(times, [25, 50, 75]).tolist() for times in samples]


def peak_megabytes(work: Work) -> tuple[float, float]:
    """How far one run lifts the resident memory, and its seconds. Linux only."""

    def megabytes(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be used again unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    baseline = megabytes("VmRSS")
    start = time.perf_counter()
    work()
    return megabytes("VmHWM") - baseline, time.perf_counter() - start


def in_other_python(python: str, script: str, *arguments: object) -> Any:
    """Run a script that prints JSON on its last line."""
    process = subprocess.run([python, script, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(process.stdout.splitlines()[-1])


def machine(*packages: str) -> str:
    """The processor, the threads, and the versions of Python, torch, Numba and ``packages``."""
    cpu_info = Path("/proc/cpuinfo")
    names = [line for line in cpu_info.read_text().splitlines() if "model name" in line] if cpu_info.exists() else []
    processor = names[0].partition(": ")[2] if names else platform.machine()
    versions = [f"Python {platform.python_version()}"]
    for package in ("torch", "numba", *packages):
        try:
            versions.append(f"{package} {version(package)}")
        except PackageNotFoundError:
            continue
    return f"{processor}, {os.cpu_count()} cores, {torch.get_num_threads()} threads; {', '.join(versions)}"


def shown(times: list[float]) -> str:
    """The median, with the other quartiles in parentheses."""
    low, middle, high = (np.format_float_positional(t, 3, False, False, "-") for t in times)
    return f"{middle} ({low}-{high})"


def table(rows: Sequence[Row]) -> str:
    """The rows as a Markdown table."""
    from tabulate import tabulate

    cells = [[row.work, shown(row.ours), row.peer, shown(row.theirs), f"{row.ratio:.1f}x"] for row in rows]
    return tabulate(cells, ["work", "gtc-k2, ms", "peer", "peer, ms", "faster by"], "github", disable_numparse=True)


def chart(rows: Sequence[Row], path: Path, note: str) -> None:
    """Draw the rows' ratios as bars, with ``note`` below them."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.2 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    positions = range(len(rows))
    peers = list(dict.fromkeys(row.peer for row in rows))
    for peer in peers:
        peer_positions = [position for position in positions if rows[position].peer == peer]
        bars = axes.barh(
            peer_positions, [rows[position].ratio - 1 for position in peer_positions], left=1, label=f"against {peer}"
        )
        axes.bar_label(bars, [f"{rows[position].ratio:.1f}x" for position in peer_positions], padding=3, size=8)
    axes.set(xscale="log", xlabel="times faster than the peer", ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlim(right=2 * max(row.ratio for row in rows))
    axes.set_yticks(positions, [row.work for row in rows], size=8)
    axes.legend(fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel(note, size=7)
    figure.savefig(path, dpi=110)
