"""Reads the arrays that ``torch.save(fsa.as_dict())`` wrote, without running anything that the file names.

``torch.load`` cannot be used: with ``weights_only`` it refuses k2's ragged tensors, and without it runs any code.
Here each of the few names that such a file has stands for a record that only keeps its arguments, and any other name
is refused. The records are then read as NumPy arrays, so neither torch nor k2 sees unchecked data.
"""

import io
import math
import pickle
import pickletools
import zipfile
from typing import Any, NamedTuple

import numpy as np

from gtc_k2.files import AnyPath

_TENSOR = "torch._utils._rebuild_tensor_v2"
_RAGGED_TENSOR = "_k2.ragged.RaggedTensor"
_SYMBOL_TABLE = "k2.symbol_table.SymbolTable"
_STORAGES = {
    "torch.IntStorage": "<i4",
    "torch.LongStorage": "<i8",
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
}
_ALLOWED_NAMES = {_TENSOR, _RAGGED_TENSOR, _SYMBOL_TABLE, "collections.OrderedDict", *_STORAGES}
_MAX_TUPLES = 5000  # a tensor takes five


class Ragged(NamedTuple):
    """A list of integers for each arc, as a ``k2.RaggedTensor`` with two axes has."""

    splits: np.ndarray
    values: np.ndarray


Attribute = np.ndarray | Ragged | dict[int, str] | str | float | None  # a dictionary is a symbol table


class _Record(dict):
    """What the file would have called or built: a name, with its arguments and its state."""

    name = ""
    arguments: tuple = ()
    state: Any = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    """Turns the allowed names into records, and leaves a storage as the tuple that describes it."""

    def find_class(self, module: str, name: str) -> type:
        if f"{module}.{name}" not in _ALLOWED_NAMES:
            raise ValueError(f"it names {f'{module}.{name}'!r:.80}, which is not loaded, since that could run code")
        return type(name, (_Record,), {"name": f"{module}.{name}"})  # a new class, since a pickle can alter it

    def persistent_load(self, storage: object) -> object:
        return storage


def read_archive(path: AnyPath) -> dict[str, Attribute]:
    """The entries of a dictionary that ``torch.save`` wrote, if they are of the kinds that an FSA has."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                    raise ValueError("it is compressed")
                folder = archive.namelist()[0].partition("/")[0]
                entries = _unpickled(archive.read(f"{folder}/data.pkl"))
                return {str(name): _attribute(value, archive, folder) for name, value in entries.items()}
        except Exception as error:  # a damaged pickle can raise nearly anything
            cause = str(error) if type(error) is ValueError else "it is damaged, or is another kind of file"
            raise ValueError(f"{path} is not an FSA that torch.save(fsa.as_dict()) wrote: {cause}") from None


def _unpickled(data: bytes) -> Any:
    """The unpickler allocates for any memo index, and hashes nested tuples by recursion in C, so both are bounded."""
    tuples = 0
    for opcode, argument, _ in pickletools.genops(data):
        tuples += opcode.name.startswith("TUPLE")
        is_extension = opcode.name.startswith("EXT")  # may give a cached object without asking find_class
        if tuples > _MAX_TUPLES or is_extension or (opcode.name.endswith("PUT") and int(argument or 0) > len(data)):
            raise pickle.UnpicklingError
    return _Unpickler(io.BytesIO(data)).load()


def _attribute(value: object, archive: zipfile.ZipFile, folder: str) -> Attribute:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, _Record) and value.name == _SYMBOL_TABLE:
        value = value.state["_id2sym"]
    if type(value) is dict:
        is_table = all(isinstance(label, int) and label >= 0 and isinstance(name, str) for label, name in value.items())
        if not is_table:
            raise ValueError("it holds a dictionary that is no symbol table")
        return value
    if isinstance(value, _Record) and value.name == _RAGGED_TENSOR:
        splits, _, values = value.state
        ragged = Ragged(_array(splits, archive, folder), _array(values, archive, folder))
        if not all(array.dtype == np.int32 and array.ndim == 1 for array in ragged):
            raise ValueError("it has a ragged tensor that is not of int32")
        falls = (ragged.splits[1:] < ragged.splits[:-1]).any()  # differences could overflow
        if ragged.splits[0] != 0 or ragged.splits[-1] != len(ragged.values) or falls:
            raise ValueError("it has a damaged ragged tensor")
        return ragged
    return _array(value, archive, folder)


def _array(tensor: object, archive: zipfile.ZipFile, folder: str) -> np.ndarray:
    if not (isinstance(tensor, _Record) and tensor.name == _TENSOR):
        raise ValueError(f"it holds a {type(tensor).__name__}")
    (_, storage, key, _, _), offset, shape, strides = tensor.arguments[:4]
    dtype = np.dtype(_STORAGES[storage.name])
    data = archive.read(f"{folder}/data/{key}")
    if math.prod(shape) == 0:
        return np.zeros(shape, dtype)
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min(offset, *shape, *strides) < 0 or max(last + 1, math.prod(shape)) * dtype.itemsize > len(data):
        raise ValueError("it has a tensor that is larger than its data")
    return np.ndarray(shape, dtype, data, offset * dtype.itemsize, [s * dtype.itemsize for s in strides]).copy()
