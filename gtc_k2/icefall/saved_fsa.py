"""FSAs that were saved with ``torch.save(fsa.as_dict())``. They are checked before k2 sees them."""

from dataclasses import dataclass

import numpy as np
import torch

from gtc_k2.files import AnyPath
from gtc_k2.graphs.core.fsa import Fsa, import_k2, outside_inference_mode
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import RaggedArcs, sizes_of, splits_of
from gtc_k2.graphs.core.symbols import EPSILON_NAME
from gtc_k2.icefall.archive import Attribute, Ragged, read_archive

_MAX_STATES_WITHOUT_ARCS = 2**24  # so that a damaged state number cannot ask for gigabytes
_BOOKKEEPING = "arcs", "labels_version", "properties", "scores"  # k2 sets these itself


def load_fsa(path: AnyPath) -> Fsa:
    """Load an Fsa or FsaVec that ``torch.save(fsa.as_dict(), path)`` wrote, without running code from the file."""
    import_k2()
    return SavedFsa.read(path).to_fsa()


@dataclass
class SavedFsa:
    """The content of a saved Fsa or FsaVec, held without k2.

    Attributes:
        tensor: The arcs as k2 stores them, for which ``rows`` is a view.
        rows: ``[arcs, 4]`` int32: source, destination, label, and the bits of a float32 score.
        attributes: Such as ``aux_labels``.
    """

    tensor: np.ndarray
    rows: np.ndarray
    attributes: dict[str, Attribute]

    @classmethod
    def read(cls, path: AnyPath) -> "SavedFsa":
        """Read and check a file."""
        entries = read_archive(path)
        tensor = entries.get("arcs")
        try:
            if not (isinstance(tensor, np.ndarray) and tensor.dtype == np.int32):
                raise ValueError("it has no arcs")
            rows = _checked_rows(tensor)
            attributes = {name: value for name, value in entries.items() if name not in _BOOKKEEPING}
            for name, value in attributes.items():
                per_arc = sizes_of(value.splits) if isinstance(value, Ragged) else value
                if isinstance(per_arc, np.ndarray) and per_arc.shape[:1] != (len(rows),):
                    raise ValueError(f"its {name} do not fit its {len(rows):,} arcs")
                if isinstance(value, dict) and name.endswith("_sym") and len(set(value.values())) < len(value):
                    raise ValueError(f"its {name} has a symbol twice")
        except ValueError as error:
            raise ValueError(f"{path} is not a valid FSA: {error}") from None
        return cls(tensor, rows, attributes)

    @property
    def labels(self) -> np.ndarray:
        """A view of the arcs' labels."""
        return self.rows[:, 2]

    @property
    def scores(self) -> np.ndarray:
        """A view of the arcs' scores."""
        return self.rows.view(np.float32)[:, 3]

    @outside_inference_mode
    def to_fsa(self) -> Fsa:
        """The ``k2.Fsa``, which shares these arrays."""
        k2 = import_k2()
        fsa = k2.Fsa(torch.from_numpy(self.tensor))
        for name, value in self.attributes.items():
            if name.startswith("_") or hasattr(fsa, name):
                continue
            if isinstance(value, Ragged):
                shape = k2.ragged.create_ragged_shape2(torch.from_numpy(value.splits), None, len(value.values))
                setattr(fsa, name, k2.RaggedTensor(shape, torch.from_numpy(value.values)))
            elif isinstance(value, dict) and name.endswith("_sym"):
                ids = {word: label for label, word in value.items()}
                setattr(fsa, name, k2.SymbolTable(value, ids, eps=value.get(0, EPSILON_NAME)))  # it may be <blk>
            else:
                setattr(fsa, name, torch.from_numpy(value) if isinstance(value, np.ndarray) else value)
        return fsa


def _checked_rows(tensor: np.ndarray) -> np.ndarray:
    """The arcs of an Fsa's ``[arcs, 4]`` tensor, or of an FsaVec's flat one, if they are a valid layout.

    The flat one holds the number of FSAs, a 0, where each FSA's states begin, where its arcs begin, and the arcs.
    """
    if tensor.ndim == 2 and tensor.shape[1] == 4:
        rows = tensor
        state_splits = np.array([0, rows[:, 1].max(initial=-1) + 1], np.int32)
        arc_splits = np.array([0, len(rows)], np.int32)
    elif tensor.ndim == 1 and len(tensor) > 1 and 0 < tensor[0] <= len(tensor) // 2 - 2 and tensor[1] == 0:
        state_splits, arc_splits = tensor[2 : 2 * tensor[0] + 4].reshape(2, -1)
        rows = tensor[2 * tensor[0] + 4 :].reshape(-1, 4)
    else:
        raise ValueError(f"its arcs have the shape {tensor.shape}")
    if not _is_valid(rows, state_splits, arc_splits):
        raise ValueError("its states and arcs do not fit together")
    if not (rows.view(np.float32)[:, 3] < np.inf).all():
        raise ValueError("it has a score of NaN or +inf")
    return rows


def _is_valid(rows: np.ndarray, state_splits: np.ndarray, arc_splits: np.ndarray) -> bool:
    state_counts = sizes_of(state_splits.astype(np.int64))
    arc_counts = sizes_of(arc_splits.astype(np.int64))
    if state_splits[0] or arc_splits[0] or arc_splits[-1] != len(rows) or min(*state_counts, *arc_counts) < 0:
        return False
    if state_splits[-1] > 2 * len(rows) + _MAX_STATES_WITHOUT_ARCS or (state_counts == 1).any():
        return False
    if rows[:, 2].min(initial=0) < FINAL or ((rows[:, 0] < 0) | (rows[:, 0] >= state_counts.repeat(arc_counts))).any():
        return False
    sources = rows[:, 0] + state_splits[:-1].repeat(arc_counts)
    if (sources[1:] < sources[:-1]).any():
        return False
    splits = splits_of(np.bincount(sources, minlength=state_splits[-1]))
    try:
        RaggedArcs(
            state_splits.copy(), splits, rows[:, 1].copy(), rows[:, 2].copy(), torch.empty(len(rows))
        ).check_layout()
    except ValueError:
        return False
    return True
