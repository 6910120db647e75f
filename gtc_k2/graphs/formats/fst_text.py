"""Label graphs in OpenFst's and k2's text formats. As in a label-level FSA, 0 is epsilon."""

import math
from collections.abc import Mapping

import numpy as np

from gtc_k2.files import AnyPath, numbered_lines, write_text
from gtc_k2.graphs.algorithms.trimming import trim
from gtc_k2.graphs.builders.writer import Part, as_arcs
from gtc_k2.graphs.core.fsa import to_k2_labels
from gtc_k2.graphs.core.labels import EPSILON, FINAL
from gtc_k2.graphs.core.symbols import EPSILON_NAME, Symbols, label_name
from gtc_k2.graphs.formats.fields import field, index, is_index, number, split_columns
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.text.words import normalize

_TRANSDUCER = "its input and output labels differ, and a label graph is an acceptor; project it first"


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
    """Write the table of ``symbols`` and of the graph's wildcards, and return its names by id."""
    known = symbols.keys() if isinstance(symbols, Mapping) else range(len(symbols or ()))
    used = np.unique(as_arcs(graph, "the graph").labels).tolist()
    labels = [label for label in dict.fromkeys([*known, *used]) if label not in (blank, EPSILON, FINAL)]
    ids = to_k2_labels(np.array(labels, np.int32), blank).tolist()
    names = {0: EPSILON_NAME} | {
        k2_label: field(label_name(label, symbols)) for k2_label, label in zip(ids, labels, strict=True)
    }
    if len(set(names.values())) < len(names):
        raise ValueError(f"the symbols must differ from each other and from {EPSILON_NAME}")
    write_text(path, "".join(f"{names[k2_label]}\t{k2_label}\n" for k2_label in sorted(names)))
    return names


def read_openfst(
    path: AnyPath, *, symbol_table: AnyPath | None = None, acceptor: bool | None = None, blank: int | None = 0
) -> LabelGraph:
    """Read what ``fstprint`` writes, with costs as negative log weights.

    Args:
        path: The text file.
        symbol_table: If given, the labels are names in this table.
        acceptor: Whether arcs have one label column or two. Needed only where the file does not show it.
        blank: The model's blank, whose id stands for token 0 in the file.
    """
    ids = None if symbol_table is None else read_symbols(symbol_table)
    lines = [(location, split_columns(line)) for location, line in numbered_lines(path)]
    if ids is not None:
        lines = [
            (location, [text if text in ids else normalize(text) for text in columns]) for location, columns in lines
        ]
    width = 3 if (_is_acceptor(lines, ids) if acceptor is None else acceptor) else 4
    states: dict[int, int] = {}  # the first state named is the start
    arcs = []
    finals = {}
    for location, columns in lines:
        if len(columns) not in (1, 2, width, width + 1):
            raise ValueError(
                f"{location}: expected {width} or {width + 1} columns for an arc, or 1 or 2 for a final state"
            )
        is_arc = len(columns) > 2
        ends = [states.setdefault(index(text, location, "a state"), len(states)) for text in columns[: 1 + is_arc]]
        weight = -number(columns[-1], location, "a cost") if len(columns) in (2, width + 1) else 0.0
        if weight == math.inf:
            raise ValueError(f"{location}: a cost cannot be -inf")
        if not is_arc:
            finals[ends[0]] = weight
            continue
        if columns[2] != columns[width - 1]:
            raise ValueError(f"{location}: {_TRANSDUCER}")
        if ids is not None and columns[2] not in ids:
            raise ValueError(f"{location}: {columns[2]!r} is not in {symbol_table}")
        label = (
            index(columns[2], location, "a label id, as there is no symbol table") if ids is None else ids[columns[2]]
        )
        arcs.append((ends[0], ends[1], label, weight))
    return LabelGraph.from_k2_labels(LabelGraph.from_arcs(arcs, finals).arcs, blank)


def write_openfst(
    path: AnyPath,
    graph: Part,
    *,
    symbols: Symbols | None = None,
    symbol_table: AnyPath | None = None,
    blank: int | None = 0,
) -> None:
    """Write text that ``fstcompile`` reads; with ``symbol_table``, that file too, naming ids by ``symbols``."""
    if symbols is not None and symbol_table is None:
        raise ValueError("labels written as symbols need their table: pass symbol_table=")
    arcs = trim(as_arcs(graph, "the graph"))
    names = {label: str(label) for label in to_k2_labels(arcs.labels, blank).tolist()}
    if symbol_table is not None:
        names = write_symbols(symbol_table, graph, symbols, blank=blank)
    rows = zip(arcs.rows(), to_k2_labels(arcs.labels, blank).tolist(), strict=True)
    lines = [
        f"{source}\t{destination}\t{names[label]}\t{names[label]}\t{0.0 - weight!r}\n"
        for (source, destination, _, weight), label in rows
        if label != FINAL
    ]
    endings = [f"{state}\t{0.0 - weight!r}\n" for state, weight in LabelGraph(arcs).to_arcs()[1].items()]
    write_text(path, "".join(lines + endings))


def read_k2_text(path: AnyPath, *, blank: int | None = 0) -> LabelGraph:
    """Read what ``k2.to_str`` writes for an acceptor: ``source destination label score``, then the final state."""
    arcs = []
    finals = []
    lines = [(location, line.split()) for location, line in numbered_lines(path)]
    if lines and len(lines[-1][1]) != 1:
        raise ValueError(f"{lines[-1][0]}: the last line must hold the final state alone")
    final = index(lines[-1][1][0], lines[-1][0], "the final state") if lines else 0
    for location, columns in lines[:-1]:
        if len(columns) not in (3, 4, 5) or (len(columns) == 5 and columns[2] != columns[3]):
            raise ValueError(
                f"{location}: " + (_TRANSDUCER if len(columns) == 5 else "expected `source destination label score`")
            )
        source, destination = (index(text, location, "a state") for text in columns[:2])
        score = number(columns[-1], location, "a score") if len(columns) > 3 else 0.0
        if (columns[2] == "-1") != (destination == final) or source == final or score == math.inf:
            raise ValueError(
                f"{location}: exactly the arcs labelled -1 enter the final state, none leaves it, and no score is inf"
            )
        if destination == final:
            finals.append((source, score))
        else:
            arcs.append((source, destination, index(columns[2], location, "a label"), score))
    return LabelGraph.from_k2_labels(LabelGraph.from_arcs(arcs, finals).arcs, blank)


def write_k2_text(path: AnyPath, graph: Part, *, blank: int | None = 0) -> None:
    """Write text that ``k2.Fsa.from_str`` reads."""
    arcs = trim(as_arcs(graph, "the graph"))
    rows = zip(arcs.rows(), to_k2_labels(arcs.labels, blank).tolist(), strict=True)
    lines = [f"{source} {destination} {label} {score!r}\n" for (source, destination, _, score), label in rows]
    write_text(path, "".join(lines) + f"{arcs.state_splits[1] - 1}\n" if lines else "")


def _typed_symbols(path: AnyPath) -> dict[str, int]:
    ids: dict[str, int] = {}
    for location, line in numbered_lines(path):
        name, *rest = split_columns(line)
        if len(rest) != 1 or name in ids:
            raise ValueError(f"{location}: " + (f"{name} appears twice" if len(rest) == 1 else "expected `name id`"))
        ids[name] = index(rest[0], location, "an id")
    return ids


def _is_acceptor(lines: list[tuple[str, list[str]]], ids: dict[str, int] | None) -> bool:
    """Four columns can be an acceptor's arc with a cost, or a transducer's without."""
    for _, columns in lines:
        if len(columns) in (3, 5):
            return len(columns) == 3
    fourth_columns = [(location, columns[3]) for location, columns in lines if len(columns) == 4]
    if not all(is_index(last) if ids is None else last in ids for _, last in fourth_columns):
        return True
    if fourth_columns and all(is_index(last) for _, last in fourth_columns):
        raise ValueError(
            f"{fourth_columns[0][0]}: the fourth column may be a cost or an output label; pass acceptor=True or False"
        )
    return False
