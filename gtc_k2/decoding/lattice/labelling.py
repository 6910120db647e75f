"""Reads frame-level lattices, ours or icefall's, as label graphs in which blanks and repeats are epsilons."""

from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from gtc_k2.graphs.algorithms.trimming import trim
from gtc_k2.graphs.core.fsa import Fsa, read_fsa
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, sizes_of, splits_of, spread, take
from gtc_k2.graphs.core.traversal import longest_runs
from gtc_k2.icefall.archive import Ragged

Units = Literal["tokens", "words"]


def label_lattices(lattices: Fsa, units: Units, blank: int | None, merge_repeated: bool) -> list[RaggedArcs]:
    """One trimmed graph of token ids or word ids for each lattice, with the same paths and scores."""
    if units not in ("tokens", "words"):
        raise ValueError(f"units must be 'tokens' or 'words', not {units!r}")
    batch = lattice_arcs(lattices)
    if units == "words":
        words = words_on_arcs(lattices)
        return [trim(with_outputs(graph, words, arcs)[0]) for graph, arcs in each_lattice(batch)]
    if getattr(lattices, "blank", blank) != blank and blank is not None:
        raise ValueError(f"these lattices were made for blank={lattices.blank}, but blank={blank} was asked for")
    blank = getattr(lattices, "blank", blank or 0)
    starts = _token_starts(lattices)
    if starts is None and merge_repeated:
        return [trim(_collapsed(graph, blank)) for graph, _ in each_lattice(batch)]
    is_kept = (batch.labels != blank) if starts is None else starts | (batch.labels == FINAL)
    batch = replace(batch, labels=np.where(is_kept, batch.labels, np.int32(EPSILON)))
    return [trim(graph) for graph, _ in each_lattice(batch)]


def token_labels(lattices: Fsa) -> np.ndarray:
    """For the lattices of our own decoding graphs, each arc's label if it starts a token or ends, else an epsilon."""
    return np.where(lattices.aux_labels.cpu().numpy() != 0, lattices.labels.cpu().numpy(), np.int32(EPSILON))


def lattice_arcs(lattices: Fsa) -> RaggedArcs:
    """The checked arcs of an Fsa or FsaVec of lattices, with their scores detached and in float64."""
    batch = read_fsa(lattices, "frame")
    scores = batch.scores.detach().to("cpu", torch.float64)
    is_valid = (scores.numpy() < np.inf) & (batch.labels >= FINAL)
    if not is_valid.all():
        raise ValueError(
            f"lattice {batch.arc_graphs()[is_valid.argmin()]} has a negative label, or a NaN or +inf score"
        )
    return replace(batch, scores=scores)


def each_lattice(batch: RaggedArcs) -> list[tuple[RaggedArcs, np.ndarray]]:
    """Each graph, and the indexes of its arcs in the batch. A lattice without a path gets a start and a final state."""
    bounds = batch.arc_splits[batch.state_splits]
    graphs = []
    for item in range(len(batch)):
        arcs = np.arange(bounds[item], bounds[item + 1])
        graph = batch.select(np.array([item])) if len(arcs) else from_arc_list(1, arcs, arcs, arcs, batch.scores[:0])
        if longest_runs(graph.arc_splits, graph.destinations)[1]:
            raise ValueError(f"lattice {item} has a cycle; pass the result of a search, and not the decoding graph")
        graphs.append((graph, arcs))
    return graphs


def words_on_arcs(lattices: Fsa) -> Ragged:
    """Each arc's word ids: from ``words`` in our lattices, and otherwise from ``aux_labels``, ragged or plain."""
    is_ours = getattr(lattices, "level", None) == "frame"  # its aux_labels are tokens
    words = getattr(lattices, "words" if is_ours else "aux_labels", None)
    if words is None:
        raise ValueError("these lattices have no words; search with a lexicon, or use units='tokens'")
    if isinstance(words, torch.Tensor):
        values = words.cpu().numpy()
        return Ragged(splits_of(values > 0), values[values > 0])
    values = words.values.cpu().numpy()
    return Ragged(splits_of(values > 0)[words.shape.row_splits(1).cpu().numpy()], values[values > 0])


def with_outputs(graph: RaggedArcs, outputs: Ragged, arcs: np.ndarray) -> tuple[RaggedArcs, np.ndarray]:
    """The acceptor of the outputs of ``graph``, whose arcs are rows ``arcs``. An arc with several becomes a chain.

    Also returns the arc of ``graph`` that each new arc begins, or -1.
    """
    counts = sizes_of(outputs.splits)[arcs]
    is_final = graph.labels == FINAL
    lengths = np.maximum(counts + is_final, 1)
    origins, positions = spread(np.zeros(len(arcs), np.int64), lengths)
    labels = np.where(is_final[origins], FINAL, EPSILON)
    labels[positions < counts[origins]] = outputs.values[spread(outputs.splits[arcs], counts)[1]]
    states = int(graph.state_splits[1]) - 1
    is_inner = positions > 0
    sources = np.where(is_inner, states - 1 + np.cumsum(is_inner), graph.sources()[origins])
    destinations = np.where(np.roll(is_inner, -1), np.roll(sources, -1), graph.destinations[origins])
    order = np.argsort(sources, kind="stable")
    arc_map = np.where(is_inner, -1, origins)[order]
    scores = take(torch.nn.functional.pad(graph.scores, (0, 1)), arc_map)
    return from_arc_list(states + is_inner.sum(), sources[order], destinations[order], labels[order], scores), arc_map


def _token_starts(lattices: Fsa) -> np.ndarray | None:
    """Which arcs start a token, if the lattices say: ours do in ``aux_labels``, and icefall's HLG in ``tokens``."""
    is_ours = getattr(lattices, "level", None) == "frame"
    starts = getattr(lattices, "aux_labels" if is_ours else "tokens", None)
    return starts.cpu().numpy() > 0 if isinstance(starts, torch.Tensor) else None


def _collapsed(graph: RaggedArcs, blank: int) -> RaggedArcs:
    """The CTC rule: a blank, or a label equal to the one before, is an epsilon.

    Each state is copied for each label that enters it, so that an arc knows the label before.
    """
    is_final = graph.labels == FINAL
    entering = np.where(is_final, blank, graph.destinations.astype(np.int64) << 32 | graph.labels)
    copies, destinations = np.unique(np.append(entering, blank), return_inverse=True)
    states, previous_labels = np.divmod(copies, 2**32)
    sources, arcs = spread(graph.arc_splits[states], sizes_of(graph.arc_splits)[states])
    labels = graph.labels[arcs]
    labels = np.where((labels == blank) | (labels == previous_labels[sources]), EPSILON, labels)
    return from_arc_list(len(copies), sources, destinations[arcs], labels, take(graph.scores, arcs))
