"""Ragged arcs to and from ``k2.Fsa``. k2 is imported only when a call needs it."""

import platform
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeAlias, TypeGuard, TypeVar

import numpy as np
import torch

from gtc_k2.graphs.core.labels import EPSILON, FINAL, blank_id, swap_blank
from gtc_k2.graphs.core.ragged import RaggedArcs, from_arc_list, splits_of

if TYPE_CHECKING:
    import k2

Fsa: TypeAlias = "k2.Fsa"
Level = Literal["label", "frame"]
Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def import_k2() -> ModuleType:
    """The k2 module, or an error that says how to install it."""
    try:
        import k2
    except (ImportError, OSError) as error:
        raise ImportError(
            f"this call needs k2, which did not load ({' '.join(str(error).split())}). Run `gtc-k2 install-k2` to get "
            f"the build for torch {torch.__version__} and Python {platform.python_version()}, or work without it: "
            "GraphBatch.build and engine='fused' need no k2."
        ) from error
    return k2


def outside_inference_mode(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A decorator for calls that make a ``k2.Fsa``: under ``torch.inference_mode`` they run as under ``no_grad``.

    An FSA reads its labels' version counter, which a tensor made in inference mode lacks. Arguments that are such
    tensors are copied, since k2 may save them for the backward pass.
    """

    @wraps(function)
    def call(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        recording = torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        with torch.inference_mode(False), torch.set_grad_enabled(recording):
            return function(
                *map(_without_inference_mode, arguments),
                **{name: _without_inference_mode(value) for name, value in options.items()},
            )

    return call


def _without_inference_mode(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) and value.is_inference() else value


def is_fsa(value: object) -> TypeGuard[Fsa]:
    """Whether ``value`` is a ``k2.Fsa``. Asking does not import k2."""
    fsa_class = getattr(sys.modules.get("k2"), "Fsa", None)
    return fsa_class is not None and isinstance(value, fsa_class)


def to_k2_labels(labels: np.ndarray, blank: int | None) -> np.ndarray:
    """A label graph's labels as a label-level FSA has them: epsilon becomes 0, and token 0 takes the blank's id."""
    if (labels == blank_id(blank)).any():
        raise ValueError(f"the graph has label {blank}, which is the blank; pass the model's id as blank=")
    return np.where(labels == EPSILON, np.int32(0), swap_blank(labels, blank))


def from_k2_labels(labels: np.ndarray, blank: int | None) -> np.ndarray:
    """The inverse of `to_k2_labels`."""
    return np.where(labels == 0, np.int32(EPSILON), swap_blank(labels, blank))


@outside_inference_mode
def to_fsa_vec(graphs: RaggedArcs, **attributes: object) -> Fsa:
    """An arc-sorted FsaVec with these attributes. Gradients of its scores reach ``graphs.scores``."""
    k2 = import_k2()
    if len(graphs) == 0:
        raise ValueError("k2 cannot hold a batch of no graphs")
    graphs.check_layout()
    state_splits, arc_splits, destinations, labels = graphs.structure()
    table = np.stack([graphs.sources(), destinations, labels, np.zeros_like(labels)], axis=1)
    flat = np.concatenate([[len(graphs), 0], state_splits, arc_splits[state_splits], table.ravel()])
    fsa = k2.Fsa(torch.from_numpy(flat.astype(np.int32)))
    fsa.scores = graphs.scores.to("cpu", torch.float32, copy=True)
    for name, value in attributes.items():
        setattr(fsa, name, value)
    return k2.arc_sort(fsa)


def read_fsa(fsa: Fsa, level: Level) -> RaggedArcs:
    """The arcs of an Fsa or FsaVec, unless it is marked as being of the other level."""
    if not is_fsa(fsa):
        import_k2()
        raise TypeError(f"expected a k2.Fsa, not {type(fsa).__name__}")
    if getattr(fsa, "level", level) != level:
        raise ValueError(_WRONG_LEVEL[level])
    shape, arcs = fsa.arcs.shape(), fsa.arcs.values().cpu().numpy()
    arc_splits = shape.row_splits(shape.num_axes - 1).cpu().numpy().copy()
    state_splits = shape.row_splits(1).cpu().numpy().copy() if shape.num_axes == 3 else splits_of([shape.dim0])
    return RaggedArcs(state_splits, arc_splits, arcs[:, 1].copy(), arcs[:, 2].copy(), fsa.scores)


_WRONG_LEVEL = {
    "frame": "this FSA is a label graph, and a frame graph is needed: pass it through gtc_graph(). If you "
    "gave it a topology yourself, say so with fsa.level = 'frame'",
    "label": "this FSA is a frame graph, and a label graph is needed: it already has a topology, so give it "
    "to the loss as it is",
}


def read_label_fsa(fsa: Fsa, blank: int | None) -> RaggedArcs:
    """The arcs of a label-level Fsa or FsaVec, with the model's token ids."""
    graphs = read_fsa(fsa, "label")
    if getattr(fsa, "blank", blank) != blank:
        raise ValueError(f"this FSA was made for blank={fsa.blank}, but blank={blank} was asked for")
    labels = graphs.labels
    if labels.min(initial=0) < FINAL:
        raise ValueError(f"item {graphs.arc_graphs()[labels.argmin()]} has the negative label {labels.min()}")
    return replace(graphs, labels=from_k2_labels(labels, blank), scores=graphs.scores.to("cpu", torch.float64))


@outside_inference_mode
def read_label_transducer(fsa: Fsa, blank: int | None) -> tuple[RaggedArcs, np.ndarray | None]:
    """`read_label_fsa` for one FSA, and its ``aux_labels`` if it has any: one on each arc, and -1 on final arcs."""
    if is_fsa(fsa) and hasattr(fsa, "aux_labels") and not isinstance(fsa.aux_labels, torch.Tensor) and fsa.num_arcs:
        fsa = import_k2().expand_ragged_attributes(fsa.to("cpu"))
    graph = read_label_fsa(fsa, blank)
    if len(graph) != 1:
        raise ValueError(f"expected one FSA, not an FsaVec of {len(graph)}; index it first")
    if graph.num_arcs == 0:
        graph = from_arc_list(1, graph.labels, graph.destinations, graph.labels, graph.scores)
        return graph, graph.labels if hasattr(fsa, "aux_labels") else None
    if not hasattr(fsa, "aux_labels"):
        return graph, None
    outputs = fsa.aux_labels.cpu().numpy().clip(0).astype(np.int32)
    if outputs[graph.labels == FINAL].any():  # the final state becomes an ordinary one, which epsilons enter
        last = int(graph.state_splits[1]) - 1
        labels = np.append(np.where(graph.labels == FINAL, EPSILON, graph.labels), FINAL)
        scores = torch.nn.functional.pad(graph.scores, (0, 1))
        graph = from_arc_list(
            last + 1, np.append(graph.sources(), last), np.append(graph.destinations, 0), labels, scores
        )
        outputs = np.append(outputs, np.int32(0))
    return graph, np.where(graph.labels == FINAL, np.int32(FINAL), outputs)
