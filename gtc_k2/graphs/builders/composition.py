"""Concatenation, closure and composition that count every path once, on acceptors and transducers.

Each takes token lists, confusion networks, label graphs and label-level FSAs. The result is an FSA if an operand is
one, and otherwise a `LabelGraph`. Gradients flow back to the operands' scores.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from gtc_k2.graphs.builders.writer import GraphWriter, Part, as_arcs
from gtc_k2.graphs.core.fsa import Fsa, import_k2, is_fsa, outside_inference_mode, read_fsa, to_fsa_vec, to_k2_labels
from gtc_k2.graphs.core.labels import EPSILON, FINAL, MAX_LABEL
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, take
from gtc_k2.graphs.label_graph import LabelGraph

# While composing, these mark a move of one side alone.
_LEFT_MOVES, _RIGHT_MOVES = MAX_LABEL - 1, MAX_LABEL - 2


def concat(*parts: Part) -> "LabelGraph | Fsa":
    """Concatenation: accepts a sequence of each part in turn, at the product of their weights."""

    def join(parts: Sequence[Part]) -> LabelGraph:
        writer = GraphWriter()
        state = 0
        for index, part in enumerate(parts):
            writer.part(state, state := writer.state(), part, f"part {index}")
        writer.final(state)
        return writer.graph()

    return _on_pairs(join, parts)


def closure(part: Part) -> "LabelGraph | Fsa":
    """Kleene closure: accepts ``part`` zero or more times. Unlike in ``k2.closure``, arcs may enter its start."""

    def repeat(parts: Sequence[Part]) -> LabelGraph:
        writer = GraphWriter()
        writer.part(0, 0, parts[0], "the part")
        writer.final(0)
        return writer.graph()

    return _on_pairs(repeat, [part])


@outside_inference_mode
def compose(left: Part, right: Part) -> "LabelGraph | Fsa":
    """Composition: match ``left``'s outputs with ``right``'s inputs, or intersect two acceptors. It needs k2.

    Both sides may have epsilons. They are not removed, so a back-off language model stays small.
    """
    k2 = import_k2()
    # Without an FSA no id has to be kept free for epsilon, so token 0 can take part.
    blank = _shared_blank([left, right]) if is_fsa(left) or is_fsa(right) else None
    first = _as_transducer(left, blank, "the left side")
    second = _as_transducer(right, blank, "the right side")
    outputs, inputs = first.outputs, second.arcs.labels
    left_labels = np.where(outputs == 0, _LEFT_MOVES, outputs)
    right_labels = np.where(inputs == 0, _RIGHT_MOVES, inputs)
    left_fsa = _with_epsilon_filter(first.arcs, left_labels, _RIGHT_MOVES, (inputs == 0).any(), "left")
    right_fsa = _with_epsilon_filter(second.arcs, right_labels, _LEFT_MOVES, (outputs == 0).any(), "right")
    product = k2.connect(k2.intersect(left_fsa, right_fsa, treat_epsilons_specially=False))
    arcs = read_fsa(product, "label")
    left_arcs = product.left.numpy()
    right_arcs = product.right.numpy()
    pad = torch.nn.functional.pad
    scores = take(pad(first.arcs.scores, (0, 1)), left_arcs) + take(pad(second.arcs.scores, (0, 1)), right_arcs)
    arcs = replace(arcs, labels=np.append(first.arcs.labels, np.int32(0))[left_arcs], scores=scores)
    result = _Transducer(
        arcs, np.append(second.outputs, np.int32(0))[right_arcs], first.has_outputs or second.has_outputs
    )
    return result.to_fsa(blank) if is_fsa(left) or is_fsa(right) else LabelGraph.from_k2_labels(arcs, None)


@dataclass
class _Transducer:
    """One graph with k2's labels, in which 0 is epsilon."""

    arcs: RaggedArcs
    outputs: np.ndarray
    has_outputs: bool

    def to_fsa(self, blank: int | None) -> Fsa:
        outputs = {"aux_labels": torch.from_numpy(self.outputs.astype(np.int32))} if self.has_outputs else {}
        return to_fsa_vec(self.arcs, level="label", blank=blank, **outputs)[0]


def _shared_blank(parts: Sequence[Part]) -> int | None:
    blanks = {part.blank for part in parts if is_fsa(part) and hasattr(part, "blank")}
    if len(blanks) > 1:
        raise ValueError(f"the FSAs were made for different blanks: {blanks}")
    return blanks.pop() if blanks else 0


def _as_transducer(part: Part, blank: int | None, owner: str) -> _Transducer:
    if not is_fsa(part):
        arcs = as_arcs(part, owner)
        labels = to_k2_labels(arcs.labels, blank)
        return _Transducer(replace(arcs, labels=labels), labels, False)
    fsa = part.to("cpu")
    outputs = getattr(part, "aux_labels", None)
    if outputs is not None and not isinstance(outputs, torch.Tensor):
        fsa = import_k2().expand_ragged_attributes(fsa)
    arcs = read_fsa(fsa, "label")
    if len(arcs) != 1:
        raise ValueError(f"{owner} must be one FSA, not an FsaVec of {len(arcs)}")
    if arcs.num_arcs == 0:
        return _as_transducer(LabelGraph.from_arcs([], {}), blank, owner)
    arcs = replace(arcs, scores=arcs.scores.double())
    if outputs is None:
        return _Transducer(arcs, arcs.labels, False)
    if fsa.aux_labels.numpy()[arcs.labels == FINAL].max(initial=0) > 0:
        raise ValueError(f"{owner} has an output on a final arc; move it to an epsilon arc in front")
    return _Transducer(arcs, np.where(arcs.labels == FINAL, FINAL, fsa.aux_labels.numpy()), True)


@outside_inference_mode
def _on_pairs(operation: Callable[[Sequence[Part]], LabelGraph], parts: Sequence[Part]) -> "LabelGraph | Fsa":
    """Apply an operation on acceptors; for FSAs, with each pair of input and output as one token."""
    if not any(map(is_fsa, parts)):
        return operation(parts)
    blank = _shared_blank(parts)
    transducers = [_as_transducer(part, blank, f"part {index}") for index, part in enumerate(parts)]
    rows = np.concatenate([np.stack([transducer.arcs.labels, transducer.outputs], 1) for transducer in transducers])
    pairs, codes = np.unique(rows, axis=0, return_inverse=True)
    codes = np.where(rows[:, 0] == FINAL, FINAL, codes.reshape(-1))
    part_labels = np.split(
        codes, np.cumsum([transducer.arcs.num_arcs for transducer in transducers[:-1]], dtype=np.int64)
    )
    arcs = operation(
        [
            LabelGraph(replace(transducer.arcs, labels=labels))
            for transducer, labels in zip(transducers, part_labels, strict=True)
        ]
    ).arcs
    table = np.concatenate([pairs, np.zeros((2, 2))]).astype(np.int32)
    table[EPSILON], table[FINAL] = 0, FINAL
    inputs, outputs = table[arcs.labels].T.copy()
    return _Transducer(
        replace(arcs, labels=inputs), outputs, any(transducer.has_outputs for transducer in transducers)
    ).to_fsa(blank)


def _with_epsilon_filter(
    graph: RaggedArcs, labels: np.ndarray, other_moves: int, other_can_move: bool | np.bool_, name: str
) -> Fsa:
    """One side of a composition, with self-loops that match the other side's epsilons.

    Its attribute ``name`` is the arc map to ``graph``, with -1 for the self-loops.

    Moves that either side makes alone could interleave in many ways. The left side's must come first, which a
    second copy of its states enforces: it is entered when the right side moves, and cannot move alone.
    """
    count = int(graph.state_splits[1]) - 1
    arc_indexes = np.arange(graph.num_arcs)
    states = np.arange(count if other_can_move else 0)
    sources = graph.sources()
    copy_offset = count if other_can_move and (labels == _LEFT_MOVES).any() else 0
    loop_columns = np.full(len(states), other_moves), np.full(len(states), -1)
    parts = [(sources, graph.destinations, labels, arc_indexes), (states, states + copy_offset, *loop_columns)]
    if copy_offset:
        shared = arc_indexes[labels != _LEFT_MOVES]
        parts.append((sources[shared] + copy_offset, graph.destinations[shared], labels[shared], shared))
        parts.append((states + copy_offset, states + copy_offset, *loop_columns))
    columns = np.concatenate([np.stack(part) for part in parts], axis=1)
    sources, destinations, labels, arc_map = columns[:, np.argsort(columns[0], kind="stable")]
    arcs = from_arc_list(count + copy_offset, sources, destinations, labels, torch.zeros(len(labels)))
    return to_fsa_vec(arcs, **{name: torch.from_numpy(arc_map.astype(np.int32))})
