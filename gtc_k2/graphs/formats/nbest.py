"""N-best lists as JSON Lines, and as Kaldi-style text with a file of scores."""

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gtc_k2.files import AnyPath, check_outputs, check_version, ending, json_lines, keyed_lines, write_text
from gtc_k2.graphs.formats.fields import field, is_index, number
from gtc_k2.text.words import split_words

VERSION = 1


class NBest(NamedTuple):
    """Transcripts as word lists, and their log scores: the arguments of `confusion_network`."""

    transcripts: Sequence[Sequence[str]]
    scores: Sequence[float] | None = None


def check_alternatives(entries: object, owner: str) -> list[dict[str, Any]]:
    """The ``alternatives`` of a JSON line or of a supervision, once their form has been checked."""
    if not (isinstance(entries, list) and entries and all(map(_is_alternative, entries))):
        raise ValueError(
            f'{owner} needs "alternatives": a list of {{"text": string, "score": number}}, in which any "tokens" and '
            '"source" are integers'
        )
    scored = {(entry.get("source", 0), "score" in entry) for entry in entries}
    if len(scored) > len(dict(scored)):
        raise ValueError(f"{owner} gives a score to only some of its alternatives")
    if not all(map(_has_valid_source, entries)):
        raise ValueError(
            f'{owner}: "weight" must be a finite number above 0, "name" and "model" strings, and "reliability" an '
            "object of numbers"
        )
    return entries


def read_nbest(path: AnyPath, scores: AnyPath | None = None, *, costs: bool = False) -> dict[str, NBest]:
    """Read an N-best list per utterance, from ``.jsonl`` or else from lines of ``id-rank word word ...``.

    Args:
        path: The lists.
        scores: For text, a file with lines of ``id-rank score``.
        costs: Whether those scores are negative log probabilities, as Kaldi's are.
    """
    if _is_json(path):
        if scores is not None:
            raise ValueError(f"{path} holds its own scores")
        return from_json_lists(json_lines(path))
    score_lines = {} if scores is None else keyed_lines(scores)
    ranked: dict[str, list[tuple[int, list[str], float]]] = {}
    for key, (location, text) in keyed_lines(path).items():
        name, _, rank = key.rpartition("-")
        if not name or not is_index(rank):
            raise ValueError(f"{location}: expected an id that ends in its rank, such as {key}-1")
        score = 0.0
        if scores is not None:
            if key not in score_lines:
                raise ValueError(f"{location}: {key} has no score in {scores}")
            score_location, score_text = score_lines.pop(key)
            score = number(score_text, score_location, "one score") * (-1 if costs else 1)
            if score == math.inf:
                raise ValueError(f"{score_location}: the score is infinite")
        ranked.setdefault(name, []).append((int(rank), split_words(text), score))
    if score_lines:
        key, (location, _) = next(iter(score_lines.items()))
        raise ValueError(f"{location}: {key} has no transcript in {path}")
    lists = {name: list(zip(*sorted(entries), strict=True)) for name, entries in ranked.items()}
    return {
        name: NBest(list(texts), None if scores is None else list(values)) for name, (_, texts, values) in lists.items()
    }


def from_json_lists(values: Iterable[tuple[str, Any]]) -> dict[str, NBest]:
    """The N-best lists of JSON objects, given with their locations."""
    lists = {}
    for location, line in values:
        if not isinstance(line, dict) or not isinstance(line.get("id"), str):
            raise ValueError(f'{location}: expected an object with an "id" string')
        check_version(line.get("version", VERSION), VERSION, location)
        if line["id"] in lists:
            raise ValueError(f"{location}: {line['id']} appears twice")
        entries = check_alternatives(line.get("alternatives"), f"{location}: the list")
        if len({"score" in entry for entry in entries}) > 1:
            raise ValueError(f"{location}: the list gives a score to only some of its alternatives")
        scores = [entry["score"] for entry in entries] if "score" in entries[0] else None
        lists[line["id"]] = NBest([split_words(entry["text"]) for entry in entries], scores)
    return lists


def write_nbest(
    path: AnyPath, lists: Mapping[str, NBest], scores: AnyPath | None = None, *, costs: bool = False
) -> None:
    """Write what `read_nbest` reads with the same arguments."""
    check_outputs([path, scores], [])
    lines = []
    score_lines = []
    is_json = _is_json(path)
    for name, (transcripts, list_scores) in lists.items():
        entries: list[dict[str, Any]] = [
            {"text": " ".join(field(str(word)) for word in words)} for words in transcripts
        ]
        if list_scores is not None:
            if scores is None and not is_json:
                raise ValueError("text lists keep their scores in a second file: pass scores=")
            entries = [entry | {"score": float(score)} for entry, score in zip(entries, list_scores, strict=True)]
        if is_json:
            lines.append(json.dumps({"version": VERSION, "id": name, "alternatives": entries}, ensure_ascii=False))
            continue
        for rank, entry in enumerate(entries, 1):
            lines.append(f"{field(name)}-{rank} {entry['text']}")
            score_lines.append(f"{name}-{rank} {entry.get('score', 0.0) * (-1 if costs else 1)!r}")
    write_text(path, "".join(line + "\n" for line in lines))
    if scores is not None and not is_json:
        write_text(scores, "".join(line + "\n" for line in score_lines))


def _is_json(path: AnyPath) -> bool:
    return ending(path) == ".jsonl"


def _is_alternative(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("text"), str)
        and (_is_finite(score := entry.get("score", 0.0)) or score == -math.inf)
        and ("tokens" not in entry or _are_integers(entry["tokens"]))
        and isinstance(entry.get("source", 0), int)
    )


def _is_finite(value: object) -> bool:
    return isinstance(value, (int, float)) and abs(value) <= sys.float_info.max  # JSON's integers have no limit


def _are_integers(tokens: object) -> bool:
    try:
        return isinstance(tokens, list) and isinstance(sum(tokens), int | np.integer)  # quicker than testing each
    except (TypeError, OverflowError):
        return False


def _has_valid_source(entry: Mapping[str, Any]) -> bool:
    weight = entry.get("weight", 1.0)
    reliability = entry.get("reliability", {})
    return (
        _is_finite(weight)
        and weight > 0
        and all(isinstance(entry.get(key, ""), str) for key in ("name", "model", "model_digest"))
        and isinstance(reliability, dict)
        and all(map(_is_finite, reliability.values()))
    )
