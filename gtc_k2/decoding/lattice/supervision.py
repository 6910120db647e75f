"""Lattices as supervision: as label graphs, as confusion networks, or frame by frame."""

import logging
import math
from contextlib import suppress

import numpy as np
import torch

from gtc_k2.decoding.lattice.labelling import Units, label_lattices
from gtc_k2.decoding.lattice.slots import arc_slots
from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.fsa import Fsa, outside_inference_mode, read_fsa
from gtc_k2.graphs.core.symbol_table import AnySymbols, Side, SymbolTable, Token
from gtc_k2.graphs.label_graph import LabelGraph

logger = logging.getLogger(__name__)

_NARROWER_BEAMS = 8.0, 6.0, 4.0, 3.0, 2.0, 1.0, 0.5
_ROUNDING_ERROR = 1e-12  # a slot whose tokens leave less than this has no skip


def lattice_graphs(
    lattices: Fsa,
    *,
    units: Units = "tokens",
    symbols: "AnySymbols | None" = None,
    scale: float = 1.0,
    beam: float | None = None,
    blank: int | None = None,
    merge_repeated: bool = True,
) -> list[LabelGraph]:
    """A label graph for each lattice, free of frames. A sequence weighs its posterior: the sum over its alignments.

    A lattice without a path gives a graph without one. One that is too dense is pruned further, with a warning.

    Args:
        lattices: An Fsa or FsaVec from `LatticeDecoder`, or from icefall or ``k2.intersect_dense_pruned``.
        units: Whether the graphs accept the lattices' tokens or their words.
        symbols: The names of those tokens or words. The lattices of `LatticeDecoder` know their words.
        scale: Multiplies the paths' scores, so a value below 1 flattens the posteriors.
        beam: First drops the arcs that are on no path within this many nats of the best, after scaling.
        blank: The blank class, if the lattices do not record it and it is not 0.
        merge_repeated: If false, each label but the blank is a token, as in a transducer's lattice.
    """
    graphs = _scaled_graphs(lattices, units, symbols, scale, blank, merge_repeated)
    if beam is not None:
        graphs = [graph.prune(beam) for graph in graphs]
    return [_without_frames(graph, item) if graph.arcs.num_arcs else graph for item, graph in enumerate(graphs)]


def lattice_networks(
    lattices: Fsa,
    *,
    units: Units = "tokens",
    symbols: "AnySymbols | None" = None,
    scale: float = 1.0,
    prune: float = 0.001,
    blank: int | None = None,
    merge_repeated: bool = True,
) -> list[ConfusionNetwork]:
    """A confusion network for each lattice, whose entries are posteriors over all its paths.

    The entries are names where those are known, and otherwise ids. ``prune`` drops the entries below that probability,
    as in `confusion_network`; at 0 the network accepts every path. `lattice_graphs` explains the other arguments.
    """
    networks = []
    for item, graph in enumerate(_scaled_graphs(lattices, units, symbols, scale, blank, merge_repeated)):
        if graph.arcs.num_arcs == 0:
            raise ValueError(f"lattice {item} has no path, so it has no confusion network; search with a wider beam")
        networks.append(ConfusionNetwork(_slots(graph)).prune(prune))
    return networks


@outside_inference_mode
def lattice_supervision(lattices: Fsa, *, scale: float = 1.0) -> Fsa:
    """Frame graphs for `gtc_loss` in which a lattice's paths weigh ``softmax(scale * their scores)``.

    A lattice fixes each token's frames, so the student needs the teacher's number of frames. `lattice_graphs` does not.
    """
    arcs = read_fsa(lattices, "frame")
    graphs = lattices.clone()
    graphs.scores = scale * lattices.scores.detach()
    totals = graphs.get_tot_scores(log_semiring=True, use_double_scores=True).cpu()
    ends = torch.from_numpy(arcs.labels == -1)
    graphs.scores = graphs.scores - (ends * totals[torch.from_numpy(arcs.arc_graphs())]).to(graphs.scores)
    return graphs


def _scaled_graphs(
    lattices: Fsa, units: Units, symbols: "AnySymbols | None", scale: float, blank: int | None, merge_repeated: bool
) -> list[LabelGraph]:
    if not 0 <= scale < math.inf:
        raise ValueError(f"scale must be a finite number, 0 or more, not {scale}")
    table = SymbolTable.of(symbols)
    words = None
    if table is None and units == "words":
        words = getattr(lattices, "word_symbols", getattr(lattices, "aux_labels_sym", None))
    graphs = []
    for arcs in label_lattices(lattices, units, blank, merge_repeated):
        labels = Side(arcs.labels, table).checked()
        graph = LabelGraph(arcs, symbols=table).scale(scale)
        # Names without ids keep a word's number from passing for a token's.
        graphs.append(graph if words is None else graph.relabel({label: words[label] for label in labels.used()}))
    return graphs


def _without_frames(graph: LabelGraph, item: int) -> LabelGraph:
    """The normalised graph without its epsilons, which stand for frames, at the widest beam at which they can go."""
    with suppress(ValueError):
        return graph.normalize().optimize()
    for beam in _NARROWER_BEAMS:
        with suppress(ValueError):
            pruned = graph.prune(beam).normalize().optimize()
            logger.warning("lattice %d is too dense for a label graph, so it was pruned to a beam of %g", item, beam)
            return pruned
    raise ValueError(f"lattice {item} has too many equally good paths for a label graph; use lattice_networks")


def _slots(graph: LabelGraph) -> list[dict[Token | None, float]]:
    posteriors = graph.arc_posteriors().numpy()
    arcs, slot_numbers = arc_slots(graph.arcs, posteriors)
    keys, entries = np.unique(slot_numbers << 32 | graph.arcs.labels[arcs], return_inverse=True)
    tokens = Side(keys % 2**32, graph.symbols).tokens()
    slots: list[dict[Token | None, float]] = [{} for _ in range(slot_numbers.max(initial=-1) + 1)]
    for slot, token, posterior in zip(keys >> 32, tokens, np.bincount(entries, posteriors[arcs]).tolist(), strict=True):
        slots[slot][token] = slots[slot].get(token, 0.0) + posterior
    for slot in slots:
        if (skip := 1 - sum(slot.values())) > _ROUNDING_ERROR:
            slot[None] = skip
    return slots
