"""Everything that the kernels need to know of a batch, sent to the device in one copy."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch

from gtc_k2.engines.cpu.batch import plan_batch
from gtc_k2.engines.cuda import tables
from gtc_k2.graphs.ragged import RaggedArcs
from gtc_k2.native.threads import share_tasks

MAX_ROWS = 2**26
_ARCS_PER_THREAD = 4000  # the device idles while the tables are written, so they are worth a few threads


@dataclass
class Plan:
    """A batch on the device.

    Attributes:
        buffer: int64. The items' headers, the arcs' weights if they are on the host, and the items' tables.
        weights: float64, by arc; None if all are 0 and no kernel needs to tell the arcs apart.
        rows: The rows of all items, and ``most_rows`` those of the largest.
        steps: One for each frame of the longest item, and one for the final arcs.
        posteriors: The items' frames times their columns, summed.
    """

    buffer: torch.Tensor
    weights: torch.Tensor | None
    batch: int
    rows: int
    most_rows: int
    steps: int
    posteriors: int


def upload(
    graphs: RaggedArcs, lengths: np.ndarray, factors: np.ndarray, scores: torch.Tensor, names_arcs: bool
) -> Plan:
    """The plan for the device and the classes of ``scores``. Nothing here waits for the device."""
    batch, classes, structure = len(lengths), scores.shape[2], graphs.structure()
    headers, threads = np.empty((batch, tables.HEADER), np.int64), min(batch, graphs.num_arcs // _ARCS_PER_THREAD)
    numbering = tables.empty_numbering(len(graphs.arc_splits), graphs.num_arcs)
    share_tasks(tables.number_rows, threads, structure, numbering, headers)
    own_rows = headers[:, tables.ROWS].tolist()
    *first_rows, rows = accumulate(own_rows, initial=0)
    if rows > MAX_ROWS:
        raise ValueError(
            f"the graphs need {rows:,} rows on the GPU, and the limit is {MAX_ROWS:,}; "
            "use smaller batches or engine='fused'"
        )
    (_, used, used_splits, posterior_splits), _, _ = plan_batch(graphs, lengths, classes)
    headers[:, tables.LENGTH], headers[:, tables.POSTERIORS] = lengths, posterior_splits[:-1]
    headers[:, tables.FIRST_ROW], headers[:, tables.FACTOR] = first_rows, factors.view(np.int64)

    on_host = graphs.scores.is_cpu
    weights = graphs.weights() if on_host else np.empty(0)
    weighted = names_arcs or not on_host or bool(weights.any())
    planes, start = tables.PLANES if weighted else tables.ARCS, headers.size + weighted * len(weights)
    size = start + (planes * rows + int(used_splits[-1]) + 1) // 2
    # Torch keeps a pinned block out of use until the copies that read it are done, so none is held here.
    staging = torch.empty(size, dtype=torch.int64, device="cpu", pin_memory=scores.is_cuda)
    host = staging.numpy()
    inputs = structure, numbering, headers, used, used_splits, classes, planes
    share_tasks(tables.write_tables, threads, *inputs, host.view(np.int32), 2 * start)
    host[: headers.size] = headers.ravel()
    if weighted:
        host[headers.size : start] = weights.view(np.int64)
    buffer = staging.to(scores.device, non_blocking=True)

    on_device = buffer[headers.size : start].view(torch.float64) if weighted else None
    if not on_host:
        on_device = graphs.scores.detach().to(scores.device, torch.float64).contiguous()
    steps = int(lengths.max(initial=0)) + 1
    return Plan(buffer, on_device, batch, rows, max(own_rows, default=0), steps, int(posterior_splits[-1]))
