"""Frame graphs: which label each frame of an utterance may carry."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import torch

from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.algorithms.topology import MaxRepeats, MinRepeats, topology
from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.checks import Tokens, checked_weights, token_ids
from gtc_k2.graphs.core.drawing import draw
from gtc_k2.graphs.core.fsa import Fsa, import_k2, is_fsa, read_fsa, read_label_fsa, to_fsa_vec
from gtc_k2.graphs.core.labels import FINAL, swap_blank
from gtc_k2.graphs.core.ragged import RaggedArcs, chains, concatenate, from_arc_list, spread
from gtc_k2.graphs.core.ragged_tensor import is_ragged_tensor, ragged_transcripts
from gtc_k2.graphs.core.symbols import Symbols
from gtc_k2.graphs.core.traversal import UNREACHED, distances, full, one_graph
from gtc_k2.graphs.label_graph import NEEDS_IDS, LabelGraph, Weight, token_arcs
from gtc_k2.native.jit import kernel

if TYPE_CHECKING:
    import graphviz
    import k2

Label = Tokens | ConfusionNetwork | LabelGraph
Labels: TypeAlias = "Sequence[Label | Fsa] | torch.Tensor | Fsa | k2.RaggedTensor"  # with an item for each utterance


@dataclass(eq=False)
class GraphBatch(RaggedArcs):
    """One frame graph per utterance, in a form that can be pickled and that needs no k2.

    Indexing by a number, a slice, a list or a mask gives another `GraphBatch`, and iterating gives batches of one.

    Attributes:
        origins: ``[arcs]``. An arc that starts a token or ends the graph has the number of the arc that it
            came from in the batch's epsilon-free label graphs; the others have -1.
        blank: The blank class.
        weighed_by: The checksum of the `Denominator` whose ``numerators`` these are, or None.
        plan: What `plan_for_cuda` has prepared, or None.
    """

    origins: np.ndarray
    blank: int | None
    weighed_by: int | None = None
    plan: object = None

    def __repr__(self) -> str:
        return f"GraphBatch({len(self)} graphs, {self.num_arcs} arcs, blank={self.blank})"

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray | torch.Tensor) -> "GraphBatch":
        key: Any = index.numpy(force=True) if isinstance(index, torch.Tensor) else index
        return self.select(np.arange(len(self))[key].reshape(-1))

    def __iter__(self) -> Iterator["GraphBatch"]:
        return map(self.__getitem__, range(len(self)))

    def select(self, graphs: np.ndarray) -> "GraphBatch":
        """The listed graphs, in that order."""
        _, arcs = spread(self.arc_splits[self.state_splits[graphs]], self.arc_counts()[graphs])
        return replace(self, **vars(super().select(graphs)), origins=self.origins[arcs], plan=None)

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> "GraphBatch":
        """The batch with its weights on ``device``, for loops that move every part of a batch.

        The losses take graphs from any device. The arcs stay on the CPU, where each engine lays them out.
        """
        dtype = torch.float32 if torch.device(device).type == "mps" else self.scores.dtype  # it has no float64
        return replace(self, scores=self.scores.to(device, dtype, non_blocking))

    def pin_memory(self) -> "GraphBatch":
        """The batch with its weights in page-locked memory. A ``DataLoader`` with ``pin_memory=True`` calls this."""
        return replace(self, scores=self.scores.pin_memory())

    @classmethod
    def build(
        cls,
        labels: Labels,
        *,
        blank: int | None = 0,
        min_repeats: MinRepeats = 1,
        max_repeats: MaxRepeats = None,
        merge_repeated: bool = True,
    ) -> "GraphBatch":
        """Give label graphs the CTC topology. Every alignment of every label path is one path.

        Args:
            labels: A label-level FsaVec, a ``k2.RaggedTensor`` of tokens, or a list of token lists, confusion
                networks, label graphs and FSAs.
            blank: The blank class, or None for a model without one. Equal neighbours then need none.
            min_repeats: The fewest consecutive frames that one token takes, or ``{token: fewest}``.
            max_repeats: The most, if there is a limit, or ``{token: most}``.
            merge_repeated: If false, each token takes one frame and equal neighbours need no blank.
        """
        token_topology = topology(blank, min_repeats, max_repeats, merge_repeated)
        arcs, origins = token_topology.expand(remove_epsilons(label_arcs(labels, blank)))
        return cls(**vars(arcs), origins=origins, blank=token_topology.blank)

    @classmethod
    def join(
        cls,
        items: "Sequence[Label | Fsa | GraphBatch]",
        *,
        blank: int | None = 0,
        min_repeats: MinRepeats = 1,
        max_repeats: MaxRepeats = None,
        merge_repeated: bool = True,
    ) -> "GraphBatch":
        """`build` for a list in which some items are batches of frame graphs, which are taken as they are."""
        build = partial(
            cls.build, blank=blank, min_repeats=min_repeats, max_repeats=max_repeats, merge_repeated=merge_repeated
        )
        if not any(isinstance(item, GraphBatch) for item in items):
            return build(items)
        parts = [item if isinstance(item, GraphBatch) else build([item]) for item in items]
        for part in parts:
            part.check_layout()
        if len({part.blank for part in parts}) > 1:
            raise ValueError(f"the graphs have different blanks: {[part.blank for part in parts]}")
        if len({part.weighed_by for part in parts}) > 1:
            raise ValueError("only some of the graphs are numerators of the same denominator, and have its weights")
        offsets = np.cumsum([0, *(part.origins.max(initial=-1) + 1 for part in parts[:-1])])
        origins = [
            np.where(part.origins < 0, -1, part.origins + offset) for part, offset in zip(parts, offsets, strict=True)
        ]
        arcs = concatenate(parts)
        joined_origins = np.concatenate(origins).astype(np.int32)
        return cls(*arcs.structure(), arcs.scores, joined_origins, parts[0].blank, parts[0].weighed_by)

    @classmethod
    def from_nodes(
        cls, labels: Sequence[int], edges: Iterable[tuple[int, int, Weight]], *, blanks: Sequence[int] = (0,)
    ) -> "GraphBatch":
        """A batch of one frame graph with labels on its nodes, as Moritz, Hori and Le Roux define them.

        A path visits one labelled node per frame, so a node that may repeat needs an edge to itself.

        Args:
            labels: The classes of nodes 1 to ``G``. Node 0 is the start and node ``G + 1`` the end.
            edges: ``(from, to, log weight)``.
            blanks: The classes that are not tokens.
        """
        classes = token_ids(labels, "labels").tolist()
        arcs = []
        end = len(classes) + 1
        for index, (source, destination, weight) in enumerate(edges):
            if not (0 <= source < end and 0 < destination <= end):
                raise ValueError(
                    f"edge {index} goes from node {source} to {destination}; the start is 0 and the end {end}"
                )
            arcs.append((source, destination, FINAL if destination == end else classes[destination - 1], weight))
        sources, destinations, arc_labels = np.array([arc[:3] for arc in arcs], np.int64).reshape(-1, 3).T
        graph = from_arc_list(
            end, sources, destinations, arc_labels, checked_weights([arc[3] for arc in arcs], "edge {}".format)
        )
        return cls.from_frame_arcs(graph, blanks)

    @classmethod
    def from_frame_arcs(cls, arcs: RaggedArcs, blanks: Sequence[int]) -> "GraphBatch":
        """A batch from the arcs of frame graphs, in which every arc but blanks and self-loops starts a token."""
        starts = ~np.isin(arcs.labels, blanks) & (arcs.sources() != arcs.destinations)
        return cls._with_token_starts(arcs, starts, blanks[0] if blanks else None)

    @classmethod
    def _with_token_starts(cls, arcs: RaggedArcs, starts: np.ndarray, blank: int | None) -> "GraphBatch":
        origins = np.where(starts, np.arange(arcs.num_arcs, dtype=np.int32), np.int32(-1))
        return cls(**vars(arcs), origins=origins, blank=blank)

    @classmethod
    def from_fsa(cls, fsa: Fsa) -> "GraphBatch":
        """Read a frame-level Fsa or FsaVec.

        Which arcs start a token is read from icefall's ``_is_repeat_token_``, or else from the ``aux_labels``.
        Without either, all arcs do but blanks and self-loops.
        """
        arcs = read_fsa(fsa, "frame")
        blank = getattr(fsa, "blank", 0)
        is_repeat = getattr(fsa, "_is_repeat_token_", None)
        if isinstance(is_repeat, torch.Tensor):
            return cls._with_token_starts(arcs, (is_repeat.cpu().numpy() == 0) & (arcs.labels != blank), blank)
        outputs = getattr(fsa, "aux_labels", None)
        if isinstance(outputs, torch.Tensor):
            return cls._with_token_starts(arcs, outputs.cpu().numpy() != 0, blank)
        return cls.from_frame_arcs(arcs, [] if blank is None else [blank])

    def to_fsa(self, **arc_attributes: torch.Tensor) -> Fsa:
        """An arc-sorted FsaVec whose ``aux_labels`` are label-level ids where a token starts, else 0."""
        starts = (self.origins >= 0) | (self.labels == FINAL)
        outputs = torch.from_numpy(swap_blank(self.labels, self.blank) * starts)
        return to_fsa_vec(self, aux_labels=outputs, level="frame", blank=self.blank, **arc_attributes)

    def draw(self, symbols: Symbols | None = None, item: int = 0) -> "graphviz.Digraph":
        """One item's graph as a ``graphviz.Digraph``."""
        return draw(self[item], symbols)

    @property
    def min_frames(self) -> torch.Tensor:
        """``[graphs]``, the length of each graph's shortest path; 2 ** 30 for a graph that has none."""
        self.check_layout()
        return torch.from_numpy(_min_frames(*self.structure()[:3]))


def gtc_graph(
    labels: Labels,
    *,
    blank: int | None = 0,
    min_repeats: MinRepeats = 1,
    max_repeats: MaxRepeats = None,
    merge_repeated: bool = True,
) -> Fsa:
    """Frame graphs as a k2 FsaVec. The arguments are those of `GraphBatch.build`."""
    import_k2()
    return GraphBatch.build(
        labels, blank=blank, min_repeats=min_repeats, max_repeats=max_repeats, merge_repeated=merge_repeated
    ).to_fsa()


def label_arcs(labels: Labels, blank: int | None) -> RaggedArcs:
    """The label graphs of a batch in any of its forms, with their epsilons."""
    if is_fsa(labels):
        return _fsa_arcs(labels, blank)
    if is_ragged_tensor(labels):
        return chains(*ragged_transcripts(labels))
    if isinstance(labels, GraphBatch):
        raise ValueError("a GraphBatch already has a topology; give it to the loss as it is")
    if isinstance(labels, (ConfusionNetwork, LabelGraph)):
        raise ValueError(f"expected a list with one item per utterance; put the {type(labels).__name__} in a list")
    if isinstance(labels, (list, tuple)) and all(type(item) is list for item in labels):
        with suppress(ValueError):  # the route below names the item
            return chains(
                token_ids([*chain.from_iterable(labels)], "the batch"), np.array([*map(len, labels)], np.int64)
            )
    items = [_item_arcs(item, f"item {index}", blank) for index, item in enumerate(labels)]
    batches: list[RaggedArcs] = []
    for are_graphs, run in groupby(items, lambda item: isinstance(item, RaggedArcs)):
        members: list[Any] = list(run)
        batches += members if are_graphs else [chains(np.concatenate(members), np.array([*map(len, members)]))]
    return concatenate(batches)


def _item_arcs(item: "Label | Fsa", owner: str, blank: int | None) -> RaggedArcs | np.ndarray:
    """A graph's arcs, or the ids of a plain transcript."""
    try:
        if isinstance(item, ConfusionNetwork):
            return token_arcs(item.to_label_graph())
        if is_fsa(item):
            return _one_fsa(item, blank)
        if isinstance(item, LabelGraph):
            return token_arcs(item)
    except ValueError as error:
        raise ValueError(f"{owner}: {error}") from None
    return token_ids(item, owner)


def _one_fsa(fsa: Fsa, blank: int | None) -> RaggedArcs:
    arcs = _fsa_arcs(fsa, blank)
    if len(arcs) != 1:
        raise ValueError(f"expected one FSA, not an FsaVec of {len(arcs)}; index it first")
    return arcs if arcs.num_arcs else LabelGraph.from_arcs([], {}).arcs


def _fsa_arcs(fsa: Fsa, blank: int | None) -> RaggedArcs:
    """The inputs of an Fsa or FsaVec. Reading its outputs and tables too would only cost time."""
    if getattr(getattr(fsa, "labels_sym", None), "is_inferred", False):
        raise ValueError(NEEDS_IDS)
    return read_label_fsa(fsa, blank)


@kernel
def _min_frames(state_splits: np.ndarray, arc_splits: np.ndarray, destinations: np.ndarray) -> np.ndarray:
    frames = np.empty(len(state_splits) - 1, np.int64)
    for graph in range(len(frames)):
        splits, first, end = one_graph(state_splits, arc_splits, graph)
        arcs = distances(splits, destinations[first:end], full(1, 0), UNREACHED)[-1] if end > first else UNREACHED
        frames[graph] = UNREACHED if arcs == UNREACHED else arcs - 1
    return frames
