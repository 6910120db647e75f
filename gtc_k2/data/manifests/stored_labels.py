"""Labels stored in a supervision's ``custom`` field, as plain JSON. docs/formats.md describes them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypedDict, cast

import torch
from lhotse import SupervisionSegment

from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.files import check_version
from gtc_k2.graphs.algorithms.trimming import trim
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.writer import Part, as_arcs
from gtc_k2.graphs.core.checks import log_weights
from gtc_k2.graphs.formats.nbest import check_alternatives
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.tokenizers.base import Tokenizer

FIELD = "gtc"
VERSION = 1


class _Transcript(TypedDict):
    """The one key that every alternative has."""

    text: str


class Alternative(_Transcript, total=False):
    """One stored transcript of an utterance. Only ``text`` is always there."""

    score: float  # a log score
    tokens: list[int]  # only in a model's hypotheses
    source: int  # the N-best list that it belongs to; 0 if absent


class StoredGraph(TypedDict, total=False):
    """A graph as JSON. Only the optimized graph of a list of alternatives has ``made_from``."""

    level: Literal["label", "frame"]
    arcs: list[tuple[int, int, int | None, float]]  # source, destination, token or None for epsilon, log weight
    finals: list[tuple[int, float]]  # state, log weight
    made_from: str  # a digest of the alternatives and the settings


class StoredLabels(TypedDict, total=False):
    """The content of ``custom.gtc``, which has ``alternatives``, a ``graph`` or both."""

    version: int
    alternatives: list[Alternative]
    graph: StoredGraph
    tokenizer: str  # the fingerprint of the tokenizer that the token ids belong to
    original_text: str | None  # the supervision's text before pseudo-labelling


def with_alternatives(
    supervision: SupervisionSegment, texts: Sequence[str], scores: Sequence[float] | None = None
) -> SupervisionSegment:
    """Copy a supervision so that it is trained on these transcripts, with any log scores, in place of its text."""
    if scores is not None and len(scores) != len(texts):
        raise ValueError(f"there are {len(texts)} transcripts and {len(scores)} scores")
    entries = [{"text": text, "score": 0.0 if scores is None else float(scores[i])} for i, text in enumerate(texts)]
    return with_field(supervision, alternatives=entries)


def text_of(hypothesis: Hypothesis, tokenizer: Tokenizer) -> str:
    """The text of a hypothesis: the words that the search gave, or else its decoded tokens."""
    return tokenizer.decode(hypothesis.tokens) if hypothesis.words is None else " ".join(hypothesis.words)


def with_hypotheses(
    supervision: SupervisionSegment, lists: Sequence[Sequence[Hypothesis]], tokenizer: Tokenizer
) -> SupervisionSegment:
    """Copy a supervision with the N-best lists of one or more sources as its alternatives, token ids included.

    The text becomes the best hypothesis, and a transcript that was there moves to ``original_text``.
    """
    return with_pseudo_labels(supervision, tokenizer=tokenizer.fingerprint, alternatives=entries_of(lists, tokenizer))


def with_pseudo_labels(supervision: SupervisionSegment, **content: object) -> SupervisionSegment:
    """Copy a supervision with a model's alternatives, as `with_field` does, and make the best of them its text."""
    content["original_text"] = original_text(supervision)
    best = best_alternative(cast(StoredLabels, content)["alternatives"])
    return replace(with_field(supervision, **content), text=best["text"])


def best_alternative(entries: Sequence[Alternative]) -> Alternative:
    """The entry whose text has the most probability, where each source's list sums to 1."""
    if len({entry.get("source", 0) for entry in entries}) == 1 and "tokens" in entries[0]:
        return max(entries, key=lambda entry: entry.get("score", 0.0))
    votes: Counter[str] = Counter()
    for entry, share in zip(entries, shares_of(entries, 1.0).exp().tolist(), strict=True):
        votes[entry["text"]] += share
    return max(entries, key=lambda entry: votes[entry["text"]])


def shares_of(entries: Sequence[Alternative], scale: float) -> torch.Tensor:
    """Log weights that sum to 1 within each source, since scores of different sources cannot be compared."""
    sources = [entry.get("source", 0) for entry in entries]
    shares = torch.empty(len(entries), dtype=torch.float64)
    for source in set(sources):
        indexes = [index for index, other in enumerate(sources) if other == source]
        shares[indexes] = log_weights(len(indexes), [entries[index].get("score", 0.0) for index in indexes], scale)
    return shares


def original_text(supervision: SupervisionSegment) -> str | None:
    """The transcript from before pseudo-labelling. Releases up to 0.2.0 left it in ``text``."""
    return field_of(supervision).get("original_text", supervision.text)


def reference_text(supervision: SupervisionSegment) -> str | None:
    """The reference for scoring: the original transcript or, where there is none, `hypothesis_text`."""
    text = original_text(supervision)
    return hypothesis_text(supervision) if text is None else text


def hypothesis_text(supervision: SupervisionSegment) -> str | None:
    """The hypothesis for scoring or voting: the best stored alternative, or else the text."""
    entries = alternatives_of(supervision)
    return best_alternative(entries)["text"] if entries else supervision.text


def entries_of(lists: Sequence[Sequence[Hypothesis]], tokenizer: Tokenizer) -> list[Alternative]:
    """The N-best lists of one or more sources as one list of stored alternatives."""
    entries = []
    for source, hypotheses in enumerate(lists):
        for hypothesis in hypotheses:
            entry = Alternative(text=text_of(hypothesis, tokenizer), tokens=hypothesis.tokens, score=hypothesis.score)
            if source:
                entry["source"] = source
            entries.append(entry)
    return entries


def with_graph(supervision: SupervisionSegment, graph: Part | GraphBatch, tokenizer: Tokenizer) -> SupervisionSegment:
    """Copy a supervision so that it is trained on a label graph or on one frame graph, over ``tokenizer``'s ids."""
    return with_field(supervision, tokenizer=tokenizer.fingerprint, graph=graph_to_json(graph))


def with_field(supervision: SupervisionSegment, **content: object) -> SupervisionSegment:
    """Copy a supervision with these keys of `StoredLabels` in place of its labels. An ``original_text`` stays."""
    custom = supervision.custom or {}
    original = {key: value for key, value in (custom.get(FIELD) or {}).items() if key == "original_text"}
    return replace(supervision, custom={**custom, FIELD: {"version": VERSION, **original, **content}})


def field_of(supervision: SupervisionSegment) -> StoredLabels:
    """The supervision's stored labels, checked, or an empty dictionary if it has none."""
    stored = (supervision.custom or {}).get(FIELD)
    if stored is None:
        return {}
    location = f"custom.{FIELD} of utterance {supervision.id}"
    if not isinstance(stored, dict):
        raise ValueError(f"{location} must be an object")
    check_version(stored.get("version"), VERSION, location)
    if "alternatives" in stored or not isinstance(stored.get("graph"), dict):
        check_alternatives(stored.get("alternatives"), location)
    return cast(StoredLabels, stored)


def alternatives_of(supervision: SupervisionSegment) -> list[Alternative]:
    """The supervision's stored alternatives, or an empty list. Each has ``text`` and may have a log ``score``."""
    return field_of(supervision).get("alternatives", [])


def typed_texts(supervision: SupervisionSegment) -> list[str]:
    """The transcripts that no model wrote: the supervision's written alternatives, or else its text."""
    entries = alternatives_of(supervision) or [{"text": supervision.text or ""}]
    return [entry["text"] for entry in entries if "tokens" not in entry]


def is_pseudo(supervision: SupervisionSegment) -> bool:
    """Whether the supervision's alternatives are pseudo-labels. The field is not checked."""
    stored = (supervision.custom or {}).get(FIELD) or {}
    return "tokens" in stored.get("alternatives", [{}])[0]


def confidence_of(entries: Sequence[Alternative]) -> float:
    """The probability of a model's best hypothesis, per token: a geometric mean, so that length does not count."""
    return math.exp(min(entries[0].get("score", 0.0), 0.0) / max(len(entries[0]["tokens"]), 1))


def graph_to_json(graph: Part | GraphBatch) -> StoredGraph:
    """A label graph, or a batch of one frame graph, in the form in which it is stored."""
    if isinstance(graph, GraphBatch) and (len(graph) != 1 or graph.blank != Tokenizer.blank):
        raise ValueError(f"a supervision takes one frame graph, made for blank={Tokenizer.blank}")
    ragged = graph if isinstance(graph, GraphBatch) else as_arcs(graph, "the graph")
    ragged.check_detached("stored")
    arcs, finals = LabelGraph(trim(ragged)).to_arcs()
    # Rows are lists, as they are when read back from JSON.
    rows = {"arcs": [list(arc) for arc in arcs], "finals": [list(final) for final in finals.items()]}
    return cast(StoredGraph, {"level": "frame" if isinstance(graph, GraphBatch) else "label", **rows})


def graph_from_json(stored: StoredGraph) -> LabelGraph | GraphBatch:
    """The label graph, or the batch of one frame graph, that `graph_to_json` stored."""
    try:
        graph = LabelGraph.from_arcs(stored["arcs"], stored["finals"])
        level = stored["level"]
    except (KeyError, TypeError):
        raise ValueError('its graph needs "level", "arcs" and "finals"') from None
    if level == "label":
        return graph
    if level != "frame" or any(arc[2] is None for arc in stored["arcs"]):
        raise ValueError('its graph must have the level "label", or "frame" and no epsilons')
    return GraphBatch.from_frame_arcs(graph.arcs, [Tokenizer.blank])
