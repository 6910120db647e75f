"""Reads a language model from the transducer G, as Kaldi's ``arpa2fst`` and kaldilm write it in text."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path

import numpy as np

from gtc_k2.files import AnyPath, ending, numbered_lines
from gtc_k2.graphs.core.labels import MAX_LABEL
from gtc_k2.graphs.core.ragged import splits_of
from gtc_k2.graphs.core.symbol_table import AnySymbols, SymbolTable
from gtc_k2.graphs.formats.fields import number
from gtc_k2.graphs.formats.fst_text import read_symbols
from gtc_k2.lm.back_off import END, UNIGRAM_STATE, NGrams
from gtc_k2.lm.intersection import NO_WORD
from gtc_k2.lm.ngram import NGramModel
from gtc_k2.text.words import normalize

BACK_OFF_SYMBOL = "#0"

_BLOCK_LINES = 2**14
_MAX_ORDER = 100
_NOT_A_WORD = re.compile(r"</?s>|#\d+")
_FORM = "expected `source destination word word cost` or `state cost`, with the words as ids"
_FINAL_LINE = -1  # stands for both labels on the line of a final state
_UNKNOWN_LABEL = -2


def is_fst_text(path: AnyPath) -> bool:
    """Whether a language model's name says that it is a transducer, and no ARPA file."""
    return ".fst" in Path(path).name.lower() and ending(path) != ".arpa"


def read_fst_lm(path: AnyPath, words: "AnyPath | AnySymbols") -> NGramModel:
    """Read a language model from a ``G.fst.txt``, whose ``#0`` arcs back off. They are taken as failure transitions.

    Args:
        path: The text file, which may be gzipped.
        words: The ``words.txt`` that it was compiled with, or that table.
    """
    table = SymbolTable(read_symbols(words) if isinstance(words, (str, PathLike)) else words)
    vocabulary = {label: word for label, word in table.items() if label and not _NOT_A_WORD.fullmatch(word)}
    numbers = {label: index for index, label in enumerate(vocabulary, 1)} | {0: NO_WORD, _FINAL_LINE: END}
    if BACK_OFF_SYMBOL in table.ids:
        numbers[table.ids[BACK_OFF_SYMBOL]] = NO_WORD
    blocks = list(_blocks(path))
    if not blocks:
        raise ValueError(f"{path} is empty")
    sources, targets, inputs, outputs = np.concatenate([columns for columns, _ in blocks]).T
    scores = np.concatenate([scores for _, scores in blocks])
    del blocks

    labels, positions = np.unique(inputs, return_inverse=True)
    arc_words = np.array([numbers.get(label, _UNKNOWN_LABEL) for label in labels.tolist()], np.int32)[positions]
    _refuse(
        path,
        (arc_words == _UNKNOWN_LABEL) | ((outputs != inputs) & ((arc_words != NO_WORD) | (outputs != 0))),
        "this arc has neither one word nor #0; G must be compiled with this words.txt and --disambig-symbol='#0'",
    )
    _, states = np.unique(np.append(sources, targets), return_inverse=True)
    sources, targets = states.reshape(2, -1)
    # Kaldi turns the #0 of a state that has no other arc into an epsilon.
    _refuse(
        path,
        (inputs == 0) & (np.bincount(sources)[sources] > 1),
        "this arc is an epsilon; G must be compiled with --disambig-symbol='#0'",
    )
    if not (arc_words == END).any():
        raise ValueError(f"{path} never ends a sentence: it has no final state")
    return NGramModel(["</s>", *map(normalize, vocabulary.values())], _model(path, sources, targets, arc_words, scores))


def _blocks(path: AnyPath) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of lines, as ``[lines, 4]`` states and labels, and their scores.

    `read_openfst` keeps several Python objects for each line, and G has millions of lines.
    """
    lines = numbered_lines(path)
    while block := list(islice(lines, _BLOCK_LINES)):
        rows = [line.split() for _, line in block]
        widths = np.fromiter(map(len, rows), np.int64, len(rows))
        try:
            values = np.array([*chain.from_iterable(rows), 0], np.float64)
        except ValueError:  # the slow route names the line
            fields = ((text, location) for (location, _), row in zip(block, rows, strict=True) for text in row)
            values = np.array([*(number(*field, "a number, as G has words as ids") for field in fields), 0])
        starts = splits_of(widths)[:-1]
        columns = values[starts[:, None] + np.arange(4) * (widths[:, None] > 3)]
        scores = -np.where(np.isin(widths, (2, 5)), values[starts + widths - 1], 0.0)
        are_ids = ((columns >= 0) & (columns <= MAX_LABEL) & (columns == np.floor(columns))).all(1)
        is_valid = np.isin(widths, (1, 2, 4, 5)) & are_ids & (scores < 1e30)
        if not is_valid.all():
            raise ValueError(f"{block[is_valid.argmin()][0]}: {_FORM}")
        columns[widths < 3, 2:] = _FINAL_LINE
        yield columns.astype(np.int32), np.where(scores < -1e30, -np.inf, scores).astype(np.float32)


def _model(path: AnyPath, sources: np.ndarray, targets: np.ndarray, words: np.ndarray, scores: np.ndarray) -> NGrams:
    """The arrays for the lines of G. Its first line leaves the start."""
    count = max(sources.max(), targets.max()) + 1
    is_back_off = words == NO_WORD
    shorter = np.full(count + 1, -1)  # the extra state is what -1 indexes
    shorter[sources[is_back_off]] = targets[is_back_off]
    roots = np.arange(count)
    for _ in range(_MAX_ORDER):
        is_root = shorter[roots] < 0
        if is_root.all():
            break
        roots = np.where(is_root, roots, shorter[roots])
    _refuse(path, is_back_off & ~is_root[sources], "backing off from here never ends")

    # The state that the start backs off to in the end trades numbers with the unigram state.
    numbers = np.arange(count, dtype=np.int32)
    numbers[[UNIGRAM_STATE, roots[sources[0]]]] = roots[sources[0]], UNIGRAM_STATE
    sources = numbers[sources]
    targets = numbers[targets]
    order = np.lexsort((words, sources))
    is_repeated = np.zeros(len(order), bool)
    is_repeated[order[1:]] = (np.diff(sources[order]) == 0) & (np.diff(words[order]) == 0)
    _refuse(path, is_repeated, "the state has this label twice, so G is no n-gram model; read it with read_openfst")

    back_off_states = np.full(count, UNIGRAM_STATE, np.int32)
    back_off_scores = np.full(count, -np.inf, np.float32)
    back_off_states[sources[is_back_off]] = targets[is_back_off]
    back_off_scores[sources[is_back_off]] = scores[is_back_off]
    back_off_states[UNIGRAM_STATE] = -1
    back_off_scores[UNIGRAM_STATE] = 0
    arcs = order[~is_back_off[order]]
    splits = splits_of(np.bincount(sources[arcs], minlength=count))
    return NGrams(int(sources[0]), splits, words[arcs], targets[arcs], scores[arcs], back_off_states, back_off_scores)


def _refuse(path: AnyPath, is_faulty: np.ndarray, cause: str) -> None:
    """Raise an error that names the first faulty line, if there is one."""
    if is_faulty.any():
        location, _ = next(islice(numbered_lines(path), int(is_faulty.argmax()), None))
        raise ValueError(f"{location}: {cause}")
