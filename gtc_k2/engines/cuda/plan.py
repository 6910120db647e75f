"""Everything that the kernels need to know of a batch, sent to the device in one copy."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from gtc_k2.engines.cuda import tables
from gtc_k2.engines.cuda.transcripts import write_sparse_tables, write_transcripts
from gtc_k2.engines.inputs import to_device_of
from gtc_k2.engines.shared_graph import SharedGraph
from gtc_k2.engines.transcripts import Transcripts
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.labels import FINAL, RESERVED
from gtc_k2.graphs.core.ragged import RaggedArcs, Structure, sizes_of
from gtc_k2.native.threads import share_tasks

MAX_NODES = 2**26
_ARCS_PER_THREAD = 4000  # the device may idle while the tables are written, so they are worth a few threads


@dataclass
class DevicePlan:
    """A batch on the device.

    Attributes:
        buffer: int64. The items' headers, their tables, and the arcs' weights if those are on the host.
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


@dataclass(eq=False)
class HostPlan:
    """The headers and tables that a `GraphBatch` carries. They follow from its structure alone."""

    structure: Structure
    buffer: torch.Tensor  # which leaves a worker in shared memory, where an array would go through a pipe
    classes: int  # one more than the highest label
    names_arcs: bool

    def serves(self, graphs: RaggedArcs, classes: int, names_arcs: bool) -> bool:
        """Whether it has all that a call needs, and none of the graphs' arrays has been replaced since."""
        is_current = all(map(operator.is_, self.structure, graphs.structure()))
        return is_current and self.classes <= classes and self.names_arcs >= names_arcs


def plan_for_cuda(graphs: GraphBatch) -> GraphBatch:
    """The batch with the CUDA engine's tables, which each loss on it then only copies. Call it in a loader's worker.

    It needs neither a GPU nor Triton. The weights may change afterwards, but the arrays of arcs must not be edited in
    place. Graphs with wildcards are returned as they are, since their tables depend on the number of classes.
    """
    if not isinstance(graphs, GraphBatch):
        raise ValueError(f"expected the result of GraphBatch.build, not a {type(graphs).__name__}")
    graphs.check_layout()
    classes = int(graphs.labels.max(initial=0)) + 1
    if classes > RESERVED or graphs.labels.min(initial=0) < FINAL:  # the loss names a label that is invalid
        return graphs
    names_arcs = graphs.scores.requires_grad or _has_weights(graphs)
    buffer = _lay_out(graphs, classes, names_arcs, lambda size: torch.empty(size, dtype=torch.int64, device="cpu"))
    return replace(graphs, plan=HostPlan(graphs.structure(), buffer, classes, names_arcs))


def upload(
    graphs: RaggedArcs, lengths: np.ndarray, factors: np.ndarray, scores: torch.Tensor, names_arcs: bool
) -> DevicePlan:
    """Send a batch to the device of ``scores``, without waiting for it.

    ``names_arcs`` asks for tables that tell the arcs apart even if none has a weight.
    """
    if isinstance(graphs, SharedGraph):
        return _upload_shared(graphs, lengths, factors, scores)
    weighted = names_arcs or _has_weights(graphs)
    sent_weights = graphs.weights() if weighted and graphs.scores.is_cpu else np.empty(0)

    def allocate(size: int) -> torch.Tensor:
        # Torch keeps a pinned block out of use until the copies that read it are done, so none is held here.
        return torch.empty(size + len(sent_weights), dtype=torch.int64, device="cpu", pin_memory=scores.is_cuda)

    carried = graphs.plan if isinstance(graphs, GraphBatch) else None
    if isinstance(carried, HostPlan) and carried.serves(graphs, scores.shape[2], weighted):
        staging = allocate(len(carried.buffer))
        staging.numpy()[: len(carried.buffer)] = carried.buffer.numpy()
    else:
        staging = _lay_out(graphs, scores.shape[2], weighted, allocate)
    host = staging.numpy()
    first_weight = len(host) - len(sent_weights)
    host[first_weight:] = sent_weights.view(np.int64)
    sizes = _complete_headers(host[: len(lengths) * tables.HEADER].reshape(-1, tables.HEADER), lengths, factors)
    buffer = staging.to(scores.device, non_blocking=True)

    weights = buffer[first_weight:].view(torch.float64) if weighted else None
    if not graphs.scores.is_cpu:
        weights = graphs.scores.detach().to(scores.device, torch.float64).contiguous()
    return DevicePlan(buffer, weights, *sizes)


def _has_weights(graphs: RaggedArcs) -> bool:
    """Weights on a device are taken to be there, since looking would wait for it."""
    return not graphs.scores.is_cpu or bool(graphs.weights().any())


def _lay_out(
    graphs: RaggedArcs, classes: int, names_arcs: bool, allocate: Callable[[int], torch.Tensor]
) -> torch.Tensor:
    """The headers and the tables, at the start of what ``allocate`` returns for their size in int64."""
    headers = np.zeros((len(graphs), tables.HEADER), np.int64)
    structure = graphs.structure()

    def make_room() -> tuple[torch.Tensor, np.ndarray]:
        nodes, size = tables.place_tables(headers, tables.PLANES if names_arcs else tables.ARCS, classes)
        _check_nodes(nodes)
        buffer = allocate(size)
        return buffer, buffer.numpy().view(np.int32)

    is_written = False
    if isinstance(graphs, Transcripts):
        headers[:, tables.NODES] = graphs.node_counts()
        buffer, words = make_room()
        write_transcripts(graphs.labels, graphs.blank, headers, words, classes)
        is_written = True
    elif sizes_of(graphs.arc_splits).max(initial=0) <= tables.WIDTH:
        headers[:, tables.NODES] = sizes_of(graphs.state_splits) + 1
        buffer, words = make_room()
        is_written = write_sparse_tables(structure, headers, words, classes)
    if not is_written:
        threads = min(len(graphs), graphs.num_arcs // _ARCS_PER_THREAD)
        numbering = tables.empty_numbering(len(graphs.arc_splits), graphs.num_arcs)
        share_tasks(tables.number_nodes, threads, structure, numbering, headers)
        buffer, words = make_room()
        share_tasks(tables.write_tables, threads, structure, numbering, headers, words, classes)
    words[: 2 * headers.size] = headers.ravel().view(np.int32)
    return buffer


def _complete_headers(headers: np.ndarray, lengths: np.ndarray, factors: np.ndarray) -> tuple[int, int, int, int, int]:
    """Fill in the fields that differ from call to call, and return the numbers of a `DevicePlan`."""
    nodes = headers[:, tables.NODES]
    posteriors = lengths * headers[:, tables.COLUMNS]
    headers[:, tables.LENGTH] = lengths
    headers[:, tables.FACTOR] = factors.view(np.int64)
    headers[:, tables.FIRST_NODE] = nodes.cumsum() - nodes
    headers[:, tables.POSTERIORS] = posteriors.cumsum() - posteriors
    steps = int(lengths.max(initial=0)) + 1
    return len(headers), int(nodes.sum()), int(nodes.max(initial=0)), steps, int(posteriors.sum())


def _upload_shared(graph: SharedGraph, lengths: np.ndarray, factors: np.ndarray, scores: torch.Tensor) -> DevicePlan:
    """Send only the headers, which all point to one table. That is made once, and stays on the device."""

    def lay_out() -> tuple[DevicePlan, np.ndarray]:
        plan = upload(graph.copies(1), np.zeros(1, np.int64), np.ones(1), scores, False)
        return plan, plan.buffer[: tables.HEADER].cpu().numpy()

    single, header = graph.layout(("cuda", scores.device), lay_out)
    _check_nodes(len(lengths) * single.nodes)
    headers = np.tile(header, (len(lengths), 1))
    headers[:, [tables.TABLE, tables.CLASSES]] += 2 * headers.size
    sizes = _complete_headers(headers, lengths, factors)
    return DevicePlan(torch.cat([to_device_of(scores, headers.ravel()), single.buffer]), single.weights, *sizes)


def _check_nodes(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise ValueError(
            f"the graphs need {nodes:,} nodes on the GPU, and the limit is {MAX_NODES:,}; "
            "use smaller batches or engine='fused'"
        )
