"""Everything that the kernels need to know of a batch, sent to the device in one copy."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch

from gtc_k2.engines.cpu.batch import plan_batch
from gtc_k2.engines.cuda import tables
from gtc_k2.engines.inputs import to_device_of
from gtc_k2.engines.shared_graph import SharedGraph
from gtc_k2.graphs.core.ragged import RaggedArcs
from gtc_k2.native.threads import share_tasks

MAX_NODES = 2**26
_ARCS_PER_THREAD = 4000  # the device idles while the tables are written, so they are worth a few threads


@dataclass
class DevicePlan:
    """A batch on the device.

    Attributes:
        buffer: int64. The items' headers, the arcs' weights if they are on the host, and the items' tables.
        weights: float64, by arc; None if all are 0 and no kernel needs to tell the arcs apart.
        nodes: The nodes of all items, and ``most_nodes`` those of the largest.
        steps: One for each frame of the longest item, and one for the final arcs.
        posteriors: The items' frames times their columns, summed.
    """

    buffer: torch.Tensor
    weights: torch.Tensor | None
    batch: int
    nodes: int
    most_nodes: int
    steps: int
    posteriors: int


def upload(
    graphs: RaggedArcs, lengths: np.ndarray, factors: np.ndarray, scores: torch.Tensor, names_arcs: bool
) -> DevicePlan:
    """Send a batch to the device of ``scores``, without waiting for it.

    ``names_arcs`` asks for tables that tell the arcs apart even if none has a weight.
    """
    if isinstance(graphs, SharedGraph):
        return _upload_shared(graphs, lengths, factors, scores)
    batch = len(lengths)
    classes = scores.shape[2]
    structure = graphs.structure()
    headers = np.empty((batch, tables.HEADER), np.int64)
    threads = min(batch, graphs.num_arcs // _ARCS_PER_THREAD)
    numbering = tables.empty_numbering(len(graphs.arc_splits), graphs.num_arcs)
    share_tasks(tables.number_nodes, threads, structure, numbering, headers)
    item_nodes = headers[:, tables.NODES].tolist()
    *first_nodes, nodes = accumulate(item_nodes, initial=0)
    _check_nodes(nodes)
    plan, _, _ = plan_batch(graphs, lengths, classes)
    headers[:, tables.LENGTH] = lengths
    headers[:, tables.POSTERIORS] = plan.posterior_splits[:-1]
    headers[:, tables.FIRST_NODE] = first_nodes
    headers[:, tables.FACTOR] = factors.view(np.int64)

    on_host = graphs.scores.is_cpu
    weights = graphs.weights() if on_host else np.empty(0)
    weighted = names_arcs or not on_host or bool(weights.any())
    planes = tables.PLANES if weighted else tables.ARCS
    start = headers.size + weighted * len(weights)
    size = start + (planes * nodes + int(plan.class_splits[-1]) + 1) // 2
    # Torch keeps a pinned block out of use until the copies that read it are done, so none is held here.
    staging = torch.empty(size, dtype=torch.int64, device="cpu", pin_memory=scores.is_cuda)
    host = staging.numpy()
    target = tables.Tables(host.view(np.int32), 2 * start, planes, classes)
    share_tasks(tables.write_tables, threads, structure, numbering, headers, plan, target)
    host[: headers.size] = headers.ravel()
    if weighted:
        host[headers.size : start] = weights.view(np.int64)
    buffer = staging.to(scores.device, non_blocking=True)

    on_device = buffer[headers.size : start].view(torch.float64) if weighted else None
    if not on_host:
        on_device = graphs.scores.detach().to(scores.device, torch.float64).contiguous()
    steps = int(lengths.max(initial=0)) + 1
    posteriors = int(plan.posterior_splits[-1])
    return DevicePlan(buffer, on_device, batch, nodes, max(item_nodes, default=0), steps, posteriors)


def _upload_shared(graph: SharedGraph, lengths: np.ndarray, factors: np.ndarray, scores: torch.Tensor) -> DevicePlan:
    """Send only the headers, which all point to one table. That is made once, and stays on the device."""

    def lay_out() -> tuple[DevicePlan, np.ndarray]:
        plan = upload(graph.copies(1), np.zeros(1, np.int64), np.ones(1), scores, False)
        return plan, plan.buffer[: tables.HEADER].cpu().numpy()

    single, header = graph.layout(("cuda", scores.device), lay_out)
    batch = len(lengths)
    _check_nodes(batch * single.nodes)
    posteriors = lengths * header[tables.COLUMNS]
    headers = np.tile(header, (batch, 1))
    headers[:, [tables.TABLE, tables.CLASSES]] += 2 * headers.size
    headers[:, tables.LENGTH] = lengths
    headers[:, tables.POSTERIORS] = posteriors.cumsum() - posteriors
    headers[:, tables.FIRST_NODE] = np.arange(batch) * single.nodes
    headers[:, tables.FACTOR] = factors.view(np.int64)
    buffer = torch.cat([to_device_of(scores, headers.ravel()), single.buffer])
    steps = int(lengths.max(initial=0)) + 1
    return DevicePlan(buffer, single.weights, batch, batch * single.nodes, single.nodes, steps, int(posteriors.sum()))


def _check_nodes(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise ValueError(
            f"the graphs need {nodes:,} nodes on the GPU, and the limit is {MAX_NODES:,}; "
            "use smaller batches or engine='fused'"
        )
