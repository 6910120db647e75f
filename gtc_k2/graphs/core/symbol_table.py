"""Symbol tables, which let a graph's labels be given and read as words or characters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, reduce
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from gtc_k2.graphs.core.checks import Tokens, as_list, token_id, token_ids
from gtc_k2.graphs.core.fsa import import_k2
from gtc_k2.graphs.core.labels import EPSILON, RESERVED, swap_blank
from gtc_k2.graphs.core.symbols import EPSILON_NAME, Symbols
from gtc_k2.text.words import split_words, unicode_forms

if TYPE_CHECKING:
    import k2

Token = int | str  # an id or a name
Transcript = Tokens | Sequence[Token] | str  # a string is split into words
AnySymbols: TypeAlias = "Symbols | Mapping[str, int] | k2.SymbolTable"


class SymbolTable(Mapping[int, str]):
    """The names of a graph's labels, as a mapping from id to name.

    Args:
        symbols: The names in the order of their ids, ``{id: name}``, ``{name: id}`` or a ``k2.SymbolTable``.
            ``<eps>`` is left out, since an epsilon is no token.

    Attributes:
        is_inferred: Whether the ids were made up, for a graph that was given names alone. Operations match such
            graphs by name and renumber them, and the loss refuses them.
    """

    is_inferred = False

    def __init__(self, symbols: AnySymbols) -> None:
        if isinstance(symbols, Mapping):
            is_by_name = isinstance(next(iter(symbols), None), str)
            labels, names = ([*symbols.values()], [*symbols]) if is_by_name else ([*symbols], [*symbols.values()])
        elif hasattr(symbols, "ids"):  # k2's table, whose id 0 is the epsilon under any name
            labels = [label for label in symbols.ids if label]
            names = [symbols[label] for label in labels]
        else:
            names = [*as_list(symbols, "a symbol table")]
            labels = [*range(len(names))]
        entries = zip(token_ids(labels, "the symbol table").tolist(), map(str, names), strict=True)
        self._names = {label: name for label, name in entries if name != EPSILON_NAME and label < RESERVED}

    @classmethod
    def of(cls, symbols: "AnySymbols | None") -> "SymbolTable | None":
        """``symbols`` as a `SymbolTable`, unless it is one or None."""
        return symbols if symbols is None or isinstance(symbols, SymbolTable) else cls(symbols)

    @classmethod
    def inferred(cls, names: Sequence[str]) -> "SymbolTable":
        """A table that numbers ``names`` from 1, and whose ids mean nothing outside its graph."""
        table = cls.__new__(cls)
        table._names = dict(enumerate(map(str, names), 1))
        table.is_inferred = True
        return table

    def __getitem__(self, label: int) -> str:
        return self._names[label]

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __eq__(self, other: object) -> bool:
        return self is other or self._names == (other._names if isinstance(other, SymbolTable) else other)

    def __repr__(self) -> str:
        return f"SymbolTable({len(self)} {'inferred ' if self.is_inferred else ''}symbols)"

    @cached_property
    def ids(self) -> dict[str, int]:
        """Each name's id, or the first of them if it has several."""
        return {name: label for label, name in reversed(self._names.items())}

    def find(self, name: str) -> int | None:
        """The id of ``name`` in either Unicode form, or None."""
        if name in self.ids:
            return self.ids[name]
        return next((self.ids[form] for form in unicode_forms(name) if form in self.ids), None)


class Side(NamedTuple):
    """The input or the output labels of a graph's arcs, with `EPSILON` for none, and their table."""

    labels: np.ndarray
    symbols: SymbolTable | None

    def used(self) -> list[int]:
        """The distinct labels that are tokens, and so neither epsilons, final arcs nor wildcards."""
        return np.unique(self.labels[is_token(self.labels)]).tolist()

    def mapped(self, new_label: Callable[[int], int]) -> np.ndarray:
        """The labels, with each token replaced by ``new_label(token)``."""
        arcs = is_token(self.labels)
        used, positions = np.unique(self.labels[arcs], return_inverse=True)
        labels = self.labels.copy()
        labels[arcs] = np.array([*map(new_label, used.tolist())], np.int64)[positions]
        return labels

    def tokens(self) -> list[Token]:
        """The labels as names where there is a table. A wildcard stays its label."""
        labels = self.labels.tolist()
        if self.symbols is None:
            return labels
        name_of = self.symbols._names.get
        return [name_of(label, label) for label in labels]

    def unnamed(self) -> int | None:
        """A token that the table lacks, if there is one."""
        names = self.symbols
        return None if names is None else next((label for label in self.used() if label not in names), None)

    def checked(self) -> "Side":
        """This side, if its table names every token."""
        if self.unnamed() is not None:
            raise ValueError(f"label {self.unnamed()} is not in the symbol table")
        return self


def is_token(labels: np.ndarray) -> np.ndarray:
    """Which labels are neither epsilons, final arcs nor wildcards."""
    return (labels >= 0) & (labels < RESERVED)


def as_tokens(transcript: Transcript, owner: str) -> Sequence[Token]:
    """A transcript as a list. A string is split into words, but for a lone space, which is a character."""
    if isinstance(transcript, str):
        return [transcript] if transcript == " " else split_words(transcript)
    tokens = as_list(transcript, owner)
    if None in tokens:
        raise ValueError(f"{owner} has the token None; graphs need integer token ids or names")
    return tokens


def encode(tokens: Sequence[Token | None], symbols: SymbolTable | None, owner: str | Callable[[int], str]) -> Side:
    """Ids, names and None as labels. Without ``symbols``, names get an inferred table.

    ``owner`` is what errors call the list, or gives that for a position.
    """
    with suppress(ValueError):  # the slow route below reads names, and says which token is wrong
        return Side(token_ids(tokens, ""), symbols).checked()
    inferred: dict[str, int] = {}

    def label_of(token: Token | None, name: str) -> int:
        if token is None or token == EPSILON_NAME:
            return EPSILON
        if not isinstance(token, str):
            return token_id(token, name)
        label = inferred.setdefault(token, len(inferred) + 1) if symbols is None else symbols.find(token)
        if label is None:
            raise ValueError(f"{name} has the token {token!r}, which is not in the symbol table")
        return label

    owners = [owner] * len(tokens) if isinstance(owner, str) else map(owner, range(len(tokens)))
    labels = np.fromiter(map(label_of, tokens, owners), np.int64, len(tokens))
    if not inferred:
        return Side(labels, symbols).checked()
    for position in np.flatnonzero(is_token(labels)).tolist():
        if not isinstance(tokens[position], str):
            name = owner if isinstance(owner, str) else owner(position)
            raise ValueError(f"{name} has the id {tokens[position]} among names; pass their table as symbols=")
    return Side(labels, SymbolTable.inferred(list(inferred)))


def renumbered(side: Side, symbols: SymbolTable, *, allow_missing: bool = False) -> np.ndarray:
    """The labels of a side that has a table, as the ids that their names have in ``symbols``.

    With ``allow_missing``, a name that ``symbols`` lacks gets an id that it does not use.
    """
    names: Mapping[int, str] = side.symbols or {}

    def new_label(label: int) -> int:
        new = symbols.find(names[label])
        if new is None and not allow_missing:
            raise ValueError(f"{names[label]!r} is not in the symbol table")
        return RESERVED - 1 if new is None else new

    return side.mapped(new_label)


def unify(sides: Sequence[Side], *, allow_missing: bool = False) -> list[Side]:
    """The sides under one table. Given tables must agree, inferred ones follow them, and bare ids stay as they are."""
    tables = list({id(side.symbols): side.symbols for side in sides if side.symbols is not None}.values())
    if not tables:
        return list(sides)
    given = [table for table in tables if not table.is_inferred]
    if given:
        shared = reduce(_merged, given)
    elif any(side.symbols is None and is_token(side.labels).any() for side in sides):
        raise ValueError("one graph has names and another has bare ids; give either their table, with with_symbols()")
    elif len(tables) == 1:
        shared = tables[0]
    else:
        shared = SymbolTable.inferred(list(dict.fromkeys(name for table in tables for name in table._names.values())))
    unified = []
    for side in sides:
        if side.symbols is not None and side.symbols.is_inferred and side.symbols is not shared:
            unified.append(Side(renumbered(side, shared, allow_missing=allow_missing), shared))
        elif side.symbols is None and not allow_missing:
            unified.append(Side(side.labels, shared).checked())
        else:
            unified.append(Side(side.labels, shared))
    return unified


def _merged(first: SymbolTable, second: SymbolTable) -> SymbolTable:
    """One table with the entries of both, which must agree where they overlap."""
    if first == second:
        return first
    advice = "renumber one graph with with_symbols(), or check which sides meet"
    for label, name in second._names.items():
        if first.get(label, name) != name:
            raise ValueError(f"the symbol tables differ: id {label} is {first[label]!r} and {name!r}; {advice}")
        if label not in first and name in first.ids:
            raise ValueError(f"the symbol tables differ: {name!r} has the ids {first.ids[name]} and {label}; {advice}")
    return SymbolTable(first._names | second._names)


def to_k2_table(symbols: SymbolTable, blank: int | None) -> "k2.SymbolTable":
    """The table for the labels of a label-level FSA, in which ids 0 and ``blank`` have traded places."""
    table = import_k2().SymbolTable()
    for label, name in symbols._names.items():
        if label != blank:
            table.add(name, swap_blank(label, blank))
    table.is_inferred = symbols.is_inferred
    return table


def from_k2_table(table: "k2.SymbolTable | None", labels: np.ndarray, blank: int | None) -> SymbolTable | None:
    """The inverse of `to_k2_table`. A table that lacks some ``labels`` was left over by k2, and is dropped."""
    if table is None:
        return None
    symbols = SymbolTable({swap_blank(label, blank): str(table[label]) for label in table.ids if label})
    symbols.is_inferred = getattr(table, "is_inferred", False)
    return symbols if Side(labels, symbols).unnamed() is None else None
