"""Label graphs whose states each have one input for a transducer's predictor."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from gtc_k2.engines.cuda.plan import plan_for_cuda
from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.algorithms.trimming import trim
from gtc_k2.graphs.batch import GraphBatch, Labels, label_arcs
from gtc_k2.graphs.core.arc_maps import take_or_zero
from gtc_k2.graphs.core.drawing import draw
from gtc_k2.graphs.core.labels import RESERVED
from gtc_k2.graphs.core.ragged import RaggedArcs, Structure, concatenate, sizes_of
from gtc_k2.graphs.core.symbols import Symbols
from gtc_k2.graphs.core.traversal import UNREACHED
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.loss.transducer.contexts import as_trees, depths_of, last_tokens, leaf_sequences, state_items, with_contexts
from gtc_k2.loss.transducer.topology import Columns, FrameGraphs, frame_graphs, tokens_per_frame, with_blank_loops

if TYPE_CHECKING:
    import graphviz


@dataclass(eq=False)
class TransducerGraphs:
    """A batch of label graphs for `transducer_loss`, in a form that can be pickled and that needs no k2.

    Attributes:
        arcs: The graphs, without epsilons. Each one's last state is k2's final state, which the joiner never sees.
        contexts: ``[batch, states, context]``, each state's last tokens, oldest first and padded with the blank:
            the input of a stateless predictor. A prefix tree has only the last token here.
        blank: The blank class.
        sequences: ``[leaves, length]`` for prefix trees, else None: the blank and then the tokens up to each leaf.
        positions: ``[batch, states]`` for prefix trees, else None: each state's index in the flattened ``sequences``.
    """

    arcs: RaggedArcs
    contexts: torch.Tensor
    blank: int
    sequences: torch.Tensor | None = None
    positions: torch.Tensor | None = None
    _frame_graphs: dict[tuple[str, int], FrameGraphs] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.arcs)

    def __repr__(self) -> str:
        kind = f"context={self.contexts.shape[2]}" if self.sequences is None else "prefix trees"
        return f"TransducerGraphs({len(self)} graphs of up to {self.contexts.shape[1]} states, {kind})"

    @classmethod
    def build(cls, labels: Labels, *, context: int | None = 2, blank: int = 0) -> "TransducerGraphs":
        """Expand acyclic label graphs until each state knows its last ``context`` tokens.

        In a plain transcript, state ``u`` is the one after ``u`` tokens.

        Args:
            labels: A label-level FsaVec, or a list of token lists, confusion networks, label graphs and FSAs.
            context: The tokens that a stateless predictor reads. None makes prefix trees, for a recurrent one.
            blank: The blank class.
        """
        if context is not None and operator.index(context) < 1:
            raise ValueError(f"context must be 1 or more, or None for a recurrent predictor, not {context}")
        if not 0 <= operator.index(blank) < RESERVED:
            raise ValueError(f"blank must be a class id, 0 or more, not {blank}")
        return cls.from_label_arcs(trim(remove_epsilons(_with_both_ends(label_arcs(labels, blank)))), context, blank)

    @classmethod
    def from_label_arcs(cls, arcs: RaggedArcs, context: int | None, blank: int) -> "TransducerGraphs":
        """`build` for the arcs of trimmed label graphs without epsilons."""
        for is_refused, reason in (
            (arcs.labels == blank, f"label {blank}, which is the blank"),
            (arcs.labels >= RESERVED, "a wildcard, which a predictor cannot read"),
        ):
            if is_refused.any():
                raise ValueError(f"item {arcs.arc_graphs()[is_refused.argmax()]} has {reason}")
        depths_of(arcs)
        arcs = as_trees(arcs) if context is None else with_contexts(arcs, context)
        contexts = _by_item(arcs, last_tokens(arcs, context or 1, blank), blank)
        if context is not None:
            return cls(arcs, contexts, int(blank))
        sequences, positions = leaf_sequences(arcs, blank)
        return cls(arcs, contexts, int(blank), torch.from_numpy(sequences), _by_item(arcs, positions, 0))

    @property
    def state_counts(self) -> torch.Tensor:
        """``[batch]``, each graph's number of states. The rest of its row in ``contexts`` is padding."""
        return torch.from_numpy(sizes_of(self.arcs.state_splits) - 1).long()

    def to(self, device: torch.device | str) -> "TransducerGraphs":
        """The graphs with the predictor's inputs on ``device``. The arcs stay on the host."""
        sequences, positions = (None if part is None else part.to(device) for part in (self.sequences, self.positions))
        return replace(self, contexts=self.contexts.to(device), sequences=sequences, positions=positions)

    def predict(self, predictor: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """``[batch, states, dim]``, the output of a causal predictor in each state.

        ``predictor`` takes tokens as ``[n, length]`` and returns ``[n, length, dim]``. A stateless one gets the
        contexts, and may return only the last position. For prefix trees it gets ``sequences``.
        """
        if self.sequences is None or self.positions is None:
            outputs = _checked_outputs(predictor(self.contexts.flatten(0, 1)))
            return outputs[:, -1].unflatten(0, self.contexts.shape[:2])
        outputs = _checked_outputs(predictor(self.sequences))
        if outputs.shape[:2] != self.sequences.shape:
            raise ValueError(f"the predictor returned {list(outputs.shape)} for {list(self.sequences.shape)} tokens")
        return outputs.flatten(0, 1).index_select(0, self.positions.flatten()).unflatten(0, self.positions.shape)

    def draw(self, symbols: Symbols | None = None, item: int = 0) -> "graphviz.Digraph":
        """One item's graph as a ``graphviz.Digraph``, with the states' numbers in the joiner's output."""
        return draw(self.arcs.select(np.array([range(len(self))[item]])), symbols)

    def min_frames(self, topology: str = "rnnt", prune_range: int | None = None) -> torch.Tensor:
        """``[batch]``, the fewest frames that give a finite loss; 2 ** 30 for a graph that has no path."""
        most = tokens_per_frame(topology, UNREACHED if prune_range is None else prune_range)
        structure = one_symbol_per_arc(self, topology)
        steps = GraphBatch.from_frame_arcs(RaggedArcs(*structure, torch.zeros(len(structure[3]))), []).min_frames
        return torch.where(steps == UNREACHED, steps, (steps + most - 1) // most)


def weighted_frame_graphs(graphs: TransducerGraphs, topology: str, rows: int = 0) -> tuple[GraphBatch, Columns]:
    """What an engine sweeps for a joiner with ``rows`` states, with the graphs' present weights, and its columns."""
    structure, origins, columns, plan = _frame_graphs_of(graphs, topology, rows)
    return GraphBatch(*structure, take_or_zero(graphs.arcs.scores, origins), origins, None, plan=plan), columns


def keep_cuda_plan(graphs: TransducerGraphs, topology: str) -> None:
    """`plan_for_cuda` for the losses of this topology. The graphs keep the plan, also when they are pickled."""
    plan = plan_for_cuda(weighted_frame_graphs(graphs, topology)[0]).plan
    graphs._frame_graphs[topology, graphs.contexts.shape[1]] = _frame_graphs_of(graphs, topology)._replace(plan=plan)


def _frame_graphs_of(graphs: TransducerGraphs, topology: str, rows: int = 0) -> FrameGraphs:
    """They are kept, since a pruned step has two losses."""
    key = topology, max(rows, graphs.contexts.shape[1])
    if key not in graphs._frame_graphs:
        graphs._frame_graphs[key] = frame_graphs(graphs.arcs, graphs.blank, *key)
    return graphs._frame_graphs[key]


def one_symbol_per_arc(graphs: TransducerGraphs, topology: str) -> Structure:
    """The topology's moves, without skew. Frame state ``f`` is in state ``f % states``; its first arc is a blank."""
    if topology == "ctc":
        return _frame_graphs_of(graphs, topology).structure
    return with_blank_loops(graphs.arcs, graphs.blank)


def _checked_outputs(outputs: torch.Tensor) -> torch.Tensor:
    if not torch.is_tensor(outputs) or outputs.ndim < 3:
        found = list(outputs.shape) if torch.is_tensor(outputs) else f"a {type(outputs).__name__}"
        raise ValueError(f"the predictor must return one tensor of [n, length, dim], not {found}")
    return outputs


def _with_both_ends(arcs: RaggedArcs) -> RaggedArcs:
    """Give a start and a final state to k2's empty FSAs, which have no states."""
    is_empty = sizes_of(arcs.state_splits) < 2
    if not is_empty.any():
        return arcs
    padded = concatenate([arcs, LabelGraph.from_arcs([], {}).arcs])
    return padded.select(np.where(is_empty, len(arcs), np.arange(len(arcs))))


def _by_item(arcs: RaggedArcs, values: np.ndarray, padding: int) -> torch.Tensor:
    """Values by state as ``[batch, states, ...]``, without the final states."""
    padded = np.full((len(arcs), sizes_of(arcs.state_splits).max(initial=2), *values.shape[1:]), padding, np.int64)
    padded[state_items(arcs)] = values
    return torch.from_numpy(np.ascontiguousarray(padded[:, :-1]))
