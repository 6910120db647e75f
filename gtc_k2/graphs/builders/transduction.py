"""Reads the words off a transducer from tokens to words, along the best path that spells given tokens."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gtc_k2.graphs.core.labels import FINAL, RESERVED
from gtc_k2.graphs.label_graph import NO_OUTPUT, LabelGraph

_STRAY_WILDCARD_COST = 1e3  # so that a wildcard in the graph is preferred to one around it


class WordSpan(NamedTuple):
    """A word, or a wildcard's label, and the positions of its tokens from ``start`` up to ``end``."""

    word: str | int
    start: int
    end: int


class _Path(NamedTuple):
    """A path by its last step, whose output is None for a token that neither starts nor ends a span."""

    score: float
    output: int | None
    previous: "_Path | None"


def best_word_spans(
    transducer: LabelGraph, words: Sequence[str], tokens: Sequence[int], separator: int | None
) -> list[WordSpan]:
    """The outputs of an epsilon-free ``transducer`` for ``tokens``, where output ``k`` is ``words[k - 1]``.

    The tokens may also have extra separators between words, and wildcards that were added to the graph later, as
    `missing_tokens` adds them. Such a wildcard has a span if it is between words, and is otherwise part of its word.
    """
    spans: list[WordSpan] = []
    for position, output in enumerate(_best_outputs(transducer, tokens, separator)):
        if output == NO_OUTPUT:
            spans[-1] = spans[-1]._replace(end=position + 1)
        elif output is not None:
            spans.append(WordSpan(output if output >= RESERVED else words[output - 1], position, position + 1))
    return spans


def _best_outputs(transducer: LabelGraph, tokens: Sequence[int], separator: int | None) -> list[int | None]:
    """Viterbi: best[i + 1, d] = max over arcs (s, d, tokens[i]) of best[i, s] + the arc's score."""
    leaving = defaultdict(list)
    between_words = set()
    separator_arcs = []
    for (source, destination, label, score), output in zip(
        transducer.arcs.rows(), transducer.outputs().tolist(), strict=True
    ):
        is_separator = label == separator and output == NO_OUTPUT
        leaving[source, label].append((destination, None if is_separator else output, score))
        if is_separator:
            separator_arcs.append((source, destination))
        elif output != NO_OUTPUT:
            between_words.add(source)
    between_words |= {source for source, destination in separator_arcs if destination in between_words}
    best = {0: _Path(0.0, None, None)}
    for token in [*tokens, FINAL]:
        extended: dict[int, _Path] = {}
        for state, path in best.items():
            steps: list[tuple[int, int | None, float]] = []
            if token >= RESERVED:
                steps.append((state, token if state in between_words else None, -_STRAY_WILDCARD_COST))
            elif token == separator and state in between_words:
                steps.append((state, None, 0.0))
            for destination, step_output, score in steps + leaving.get((state, token), []):
                if path.score + score > (extended[destination].score if destination in extended else -math.inf):
                    extended[destination] = _Path(path.score + score, step_output, path)
        best = extended
    if not best:
        raise ValueError("these words cannot spell the tokens; pass the arguments that the graph was made from")
    (path,) = best.values()
    outputs = []
    while path.previous is not None:
        outputs.append(path.output)
        path = path.previous
    return outputs[:0:-1]  # without the final arc's
