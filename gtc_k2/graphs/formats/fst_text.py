"""Acceptors and transducers in OpenFst's and k2's text formats. As in a label-level FSA, 0 is epsilon."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import torch

from gtc_k2.files import AnyPath, numbered_lines, write_text
from gtc_k2.graphs.builders.writer import Part, as_graph
from gtc_k2.graphs.core.fsa import from_k2_labels, to_k2_labels
from gtc_k2.graphs.core.labels import EPSILON, FINAL, swap_blank
from gtc_k2.graphs.core.symbol_table import Side, SymbolTable
from gtc_k2.graphs.core.symbols import EPSILON_NAME, SPACE_NAME, Symbols, label_name
from gtc_k2.graphs.formats.fields import field, index, is_index, number, split_columns
from gtc_k2.graphs.label_graph import LabelGraph, final_weights, from_columns, side_of, token_arcs
from gtc_k2.text.words import normalize

_Arc = tuple[int, int, int, int, float]  # source, destination, input, output and log weight, with the file's ids


def read_symbols(path: AnyPath) -> dict[str, int]:
    """An OpenFst symbol table: lines of ``name id``. Names come in NFC, unless the table tells two forms apart."""
    typed_ids = _typed_symbols(path)
    ids = {}
    for name, label in typed_ids.items():
        normalized = normalize(name)
        is_free = normalized.split() == [normalized] and normalized not in typed_ids and normalized not in ids
        ids[normalized if is_free else name] = label
    return ids


def write_symbols(path: AnyPath, graph: Part, symbols: Symbols | None, *, blank: int | None = 0) -> dict[int, str]:
    """Write the table of ``symbols``, or else the graph's own, with its wildcards, and return its names by id."""
    names = _names(side_of(as_graph(graph, "the graph")), symbols, blank)
    _write_names(path, names)
    return names


def read_openfst(
    path: AnyPath,
    *,
    symbol_table: AnyPath | None = None,
    aux_symbol_table: AnyPath | None = None,
    acceptor: bool | None = None,
    blank: int | None = 0,
) -> LabelGraph:
    """Read what ``fstprint`` writes, with costs as negative log weights. The graph keeps the tables.

    It is a transducer if the outputs have their own table, or differ from the inputs.

    Args:
        path: The text file.
        symbol_table: If given, the labels are names in this table.
        aux_symbol_table: If given, the outputs are names in this table instead.
        acceptor: Whether arcs have one label column or two. Needed only where the file does not show it.
        blank: The model's blank, whose id stands for token 0 among the file's inputs.
    """
    inputs = _Column(symbol_table)
    outputs = inputs if aux_symbol_table is None else _Column(aux_symbol_table)
    lines = [(location, split_columns(line)) for location, line in numbered_lines(path)]
    if acceptor is None:
        acceptor = outputs is inputs and _is_acceptor(lines, inputs)
    width = 3 if acceptor else 4
    states: dict[int, int] = {}  # the first state named is the start
    numbers: dict[str, int] = {}

    def state(text: str, location: str) -> int:
        if text not in numbers:
            numbers[text] = states.setdefault(index(text, location, "a state"), len(states))
        return numbers[text]

    arcs: list[_Arc] = []
    finals = {}
    for location, columns in lines:
        if len(columns) not in (1, 2, width, width + 1):
            raise ValueError(
                f"{location}: expected {width} or {width + 1} columns for an arc, or 1 or 2 for a final state"
            )
        source = state(columns[0], location)
        weight = -number(columns[-1], location, "a cost") if len(columns) in (2, width + 1) else 0.0
        if weight == math.inf:
            raise ValueError(f"{location}: a cost cannot be -inf")
        if len(columns) <= 2:
            finals[source] = weight
            continue
        destination = state(columns[1], location)
        label = inputs.label(columns[2], location)
        arcs.append((source, destination, label, outputs.label(columns[width - 1], location), weight))
    return _graph(arcs, list(finals.items()), blank, inputs, outputs)


def write_openfst(
    path: AnyPath,
    graph: Part,
    *,
    symbols: Symbols | None = None,
    symbol_table: AnyPath | None = None,
    aux_symbol_table: AnyPath | None = None,
    blank: int | None = 0,
) -> None:
    """Write text that ``fstcompile`` reads. A side is written in names if its table is given a file, and else in ids.

    Args:
        path: The text file.
        graph: An acceptor or a transducer.
        symbols: The names of the inputs, if they are not the graph's own.
        symbol_table: The file for the table of the inputs.
        aux_symbol_table: The file for the table of the outputs. A transducer needs both files or neither.
        blank: The model's blank, whose id stands for token 0 among the file's inputs.
    """
    if symbols is not None and symbol_table is None:
        raise ValueError("labels written as symbols need their table: pass symbol_table=")
    whole = as_graph(graph, "the graph")
    is_transducer = whole.aux_labels is not None
    if aux_symbol_table is not None and not is_transducer:
        raise ValueError("an acceptor has no outputs, so it takes no aux_symbol_table")
    if is_transducer and (symbol_table is None) != (aux_symbol_table is None):
        raise ValueError("a transducer needs both symbol_table= and aux_symbol_table=, or neither; or project() it")
    if symbol_table is None and whole.symbols is not None and whole.symbols.is_inferred:
        raise ValueError("the graph has names and no ids of its own: pass symbol_table=")
    trimmed = whole.trimmed()
    inputs, outputs = _k2_columns(trimmed, blank)
    input_names = {} if symbol_table is None else _names(side_of(whole), symbols, blank)
    output_names = input_names if aux_symbol_table is None else _names(side_of(whole, "output"), None, None)
    columns = map(input_names.get, inputs, inputs), map(output_names.get, outputs, outputs)
    lines = [
        f"{source}\t{destination}\t{read}\t{written}\t{0.0 - weight!r}\n"
        for (source, destination, label, weight), read, written in zip(trimmed.arcs.rows(), *columns, strict=True)
        if label != FINAL
    ]
    endings = [f"{state}\t{0.0 - weight!r}\n" for state, weight in final_weights(trimmed.arcs).items()]
    for table, names in (symbol_table, input_names), (aux_symbol_table, output_names):
        if table is not None:
            _write_names(table, names)
    write_text(path, "".join(lines + endings))


def read_k2_text(path: AnyPath, *, acceptor: bool | None = None, blank: int | None = 0) -> LabelGraph:
    """Read what ``k2.to_str`` writes: ``source destination label [output] score``, then the final state.

    With ``acceptor=False``, a fourth and last column is an output, and not a score.
    """
    arcs: list[_Arc] = []
    finals = []
    labels = _Column(None)
    lines = [(location, line.split()) for location, line in numbered_lines(path)]
    if lines and len(lines[-1][1]) != 1:
        raise ValueError(f"{lines[-1][0]}: the last line must hold the final state alone")
    final = index(lines[-1][1][0], lines[-1][0], "the final state") if lines else 0
    for location, columns in lines[:-1]:
        width = 4 if acceptor is False or (acceptor is None and len(columns) == 5) else 3
        if len(columns) not in (width, width + 1):
            raise ValueError(f"{location}: expected `source destination label {'output ' * (width == 4)}score`")
        source, destination = (index(text, location, "a state") for text in columns[:2])
        score = number(columns[-1], location, "a score") if len(columns) > width else 0.0
        if (columns[2] == "-1") != (destination == final) or source == final or score == math.inf:
            raise ValueError(
                f"{location}: exactly the arcs labelled -1 enter the final state, none leaves it, and no score is inf"
            )
        if destination != final:
            arcs.append(
                (
                    source,
                    destination,
                    labels.label(columns[2], location),
                    labels.label(columns[width - 1], location),
                    score,
                )
            )
        elif columns[width - 1] in ("-1", "0"):
            finals.append((source, score))
        else:
            raise ValueError(f"{location}: a final arc cannot have an output; move it to an epsilon arc in front")
    return _graph(arcs, finals, blank, labels, labels)


def write_k2_text(path: AnyPath, graph: Part, *, blank: int | None = 0) -> None:
    """Write text that ``k2.Fsa.from_str`` reads, with ``acceptor=False`` for a transducer."""
    trimmed = as_graph(graph, "the graph").trimmed()
    arcs = token_arcs(trimmed)
    inputs, outputs = _k2_columns(trimmed, blank)
    labels = inputs if trimmed.aux_labels is None else [*map("{} {}".format, inputs, outputs)]
    rows = zip(arcs.rows(), labels, strict=True)
    lines = [f"{source} {destination} {label} {score!r}\n" for (source, destination, _, score), label in rows]
    write_text(path, "".join(lines) + f"{arcs.state_splits[1] - 1}\n" if lines else "")


class _Column:
    """A file's column of labels, which are names in the table at ``path``, or else ids."""

    def __init__(self, path: AnyPath | None) -> None:
        self.path = path
        self.ids = {} if path is None else read_symbols(path)

    def has(self, text: str) -> bool:
        """Whether ``text`` can be a label."""
        return text in self.ids or (is_index(text) if self.path is None else normalize(text) in self.ids)

    def label(self, text: str, location: str) -> int:
        """The file's id for ``text``."""
        if text in self.ids:
            return self.ids[text]
        if self.path is None:
            return self.ids.setdefault(text, index(text, location, "a label id, as there is no symbol table"))
        if not self.has(text):
            raise ValueError(f"{location}: {text!r} is not in {self.path}")
        return self.ids[normalize(text)]

    def side(self, labels: np.ndarray, blank: int | None) -> Side:
        """The file's ids as a graph's labels, with their table."""
        names = {swap_blank(label, blank): name for name, label in self.ids.items() if label and self.path}
        table = SymbolTable({label: " " if name == SPACE_NAME else name for label, name in names.items()})
        return Side(from_k2_labels(labels, blank), None if self.path is None else table)


def _graph(
    arcs: list[_Arc], finals: list[tuple[int, float]], blank: int | None, inputs: _Column, outputs: _Column
) -> LabelGraph:
    """The graph of a file's arcs and final states."""
    table = np.array([*arcs, *((state, 0, FINAL, FINAL, weight) for state, weight in finals)]).reshape(-1, 5)
    ends, labels = np.hsplit(table[:, :4].astype(np.int64), 2)
    used, numbers = np.unique(np.append(ends, 0), return_inverse=True)  # gaps cost nothing
    sides = [inputs.side(labels[:, 0], blank)]
    if outputs is not inputs or (labels[:, 0] != labels[:, 1]).any():
        shares_table = outputs is inputs and inputs.path is not None
        sides.append(outputs.side(labels[:, 1], blank if shares_table else None))
    sources, destinations = numbers[:-1].reshape(-1, 2).T
    return from_columns(len(used), sources, destinations, torch.from_numpy(table[:, 4].copy()), *sides)


def _k2_columns(graph: LabelGraph, blank: int | None) -> tuple[list[int], list[int]]:
    """The ids of the inputs and of the outputs in a file."""
    inputs = to_k2_labels(graph.arcs.labels, blank).tolist()
    return inputs, inputs if graph.aux_labels is None else to_k2_labels(side_of(graph, "output").labels, None).tolist()


def _names(side: Side, symbols: Symbols | None, blank: int | None) -> dict[int, str]:
    """The names by their ids in a file: those of ``symbols``, or else of the side's table, and of its wildcards."""
    symbols = side.symbols if symbols is None else symbols
    known: Iterable[int] = symbols.keys() if isinstance(symbols, Mapping) else range(len(symbols or ()))
    if isinstance(symbols, SymbolTable) and symbols.is_inferred:
        known = symbols.ids.values()  # each word once
    used = np.unique(side.labels).tolist()
    labels = [label for label in dict.fromkeys([*known, *used]) if label not in (blank, EPSILON, FINAL)]
    ids = to_k2_labels(np.array(labels, np.int32), blank).tolist()
    names = {0: EPSILON_NAME} | {
        k2_label: field(label_name(label, symbols)) for k2_label, label in zip(ids, labels, strict=True)
    }
    if len(set(names.values())) < len(names):
        raise ValueError(f"the symbols must differ from each other and from {EPSILON_NAME}")
    return names


def _write_names(path: AnyPath, names: dict[int, str]) -> None:
    write_text(path, "".join(f"{names[k2_label]}\t{k2_label}\n" for k2_label in sorted(names)))


def _typed_symbols(path: AnyPath) -> dict[str, int]:
    ids: dict[str, int] = {}
    for location, line in numbered_lines(path):
        name, *rest = split_columns(line)
        if len(rest) != 1 or name in ids:
            raise ValueError(f"{location}: " + (f"{name} appears twice" if len(rest) == 1 else "expected `name id`"))
        ids[name] = index(rest[0], location, "an id")
    return ids


def _is_acceptor(lines: list[tuple[str, list[str]]], labels: _Column) -> bool:
    """Four columns can be an acceptor's arc with a cost, or a transducer's without."""
    for _, columns in lines:
        if len(columns) in (3, 5):
            return len(columns) == 3
    fourth_columns = [(location, columns[3]) for location, columns in lines if len(columns) == 4]
    if not all(labels.has(last) for _, last in fourth_columns):
        return True
    if fourth_columns and all(is_index(last) for _, last in fourth_columns):
        raise ValueError(
            f"{fourth_columns[0][0]}: the fourth column may be a cost or an output label; pass acceptor=True or False"
        )
    return False
