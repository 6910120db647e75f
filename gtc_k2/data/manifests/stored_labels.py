"""Labels stored in a supervision's ``custom`` field, as plain JSON. docs/formats.md describes them."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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


def with_alternatives(
    supervision: SupervisionSegment, texts: Sequence[str], scores: Sequence[float] | None = None
) -> SupervisionSegment:
    """A copy that is trained on these transcripts, with their log scores if given, in place of its text."""
    if scores is not None and len(scores) != len(texts):
        raise ValueError(f"there are {len(texts)} transcripts and {len(scores)} scores")
    entries = [{"text": text, "score": 0.0 if scores is None else float(scores[i])} for i, text in enumerate(texts)]
    return with_field(supervision, alternatives=entries)


def text_of(hypothesis: Hypothesis, tokenizer: Tokenizer) -> str:
    return tokenizer.decode(hypothesis.tokens) if hypothesis.words is None else " ".join(hypothesis.words)


def with_hypotheses(
    supervision: SupervisionSegment, lists: Sequence[Sequence[Hypothesis]], tokenizer: Tokenizer
) -> SupervisionSegment:
    """`with_alternatives` for the N-best lists of one or more sources, whose token ids are kept.

    The text becomes the best hypothesis, and a transcript that was there moves to ``original_text``.
    """
    return with_pseudo_labels(supervision, tokenizer=tokenizer.fingerprint, alternatives=entries_of(lists, tokenizer))


def with_pseudo_labels(supervision: SupervisionSegment, **content: Any) -> SupervisionSegment:
    """`with_field` for a model's alternatives, whose best becomes the text."""
    content["original_text"] = original_text(supervision)
    return replace(with_field(supervision, **content), text=best_alternative(content["alternatives"])["text"])


def best_alternative(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The entry whose text has the most probability, where each source's list sums to 1."""
    if len({entry.get("source", 0) for entry in entries}) == 1 and "tokens" in entries[0]:
        return max(entries, key=lambda entry: entry.get("score", 0.0))
    votes: Counter[str] = Counter()
    for entry, share in zip(entries, shares_of(entries, 1.0).exp().tolist(), strict=True):
        votes[entry["text"]] += share
    return max(entries, key=lambda entry: votes[entry["text"]])


def shares_of(entries: Sequence[dict[str, Any]], scale: float) -> torch.Tensor:
    """Log weights that sum to 1 within each source, since scores of different sources cannot be compared."""
    sources = [entry.get("source", 0) for entry in entries]
    shares = torch.empty(len(entries), dtype=torch.float64)
    for source in set(sources):
        indexes = [index for index, other in enumerate(sources) if other == source]
        shares[indexes] = log_weights(len(indexes), [entries[index].get("score", 0.0) for index in indexes], scale)
    return shares


def original_text(supervision: SupervisionSegment) -> str | None:
    """The transcript that no model of ours wrote. Up to 0.2.0, pseudo-labelling left it in ``text``."""
    return field_of(supervision).get("original_text", supervision.text)


def reference_text(supervision: SupervisionSegment) -> str | None:
    """What to score against: the original transcript or, where there is none, `hypothesis_text`."""
    text = original_text(supervision)
    return hypothesis_text(supervision) if text is None else text


def hypothesis_text(supervision: SupervisionSegment) -> str | None:
    """What to score or vote on: the best stored alternative, or else the text."""
    entries = alternatives_of(supervision)
    return best_alternative(entries)["text"] if entries else supervision.text


def entries_of(lists: Sequence[Sequence[Hypothesis]], tokenizer: Tokenizer) -> list[dict[str, Any]]:
    return [
        {"text": text_of(own, tokenizer), "tokens": own.tokens, "score": own.score}
        | ({"source": source} if source else {})
        for source, hypotheses in enumerate(lists)
        for own in hypotheses
    ]


def with_graph(supervision: SupervisionSegment, graph: Part | GraphBatch, tokenizer: Tokenizer) -> SupervisionSegment:
    """A copy that is trained on any label graph, or a batch of one frame graph, over ``tokenizer``'s ids."""
    return with_field(supervision, tokenizer=tokenizer.fingerprint, graph=graph_to_json(graph))


def with_field(supervision: SupervisionSegment, **content: Any) -> SupervisionSegment:
    """A copy with these labels in place of any that it had. An ``original_text`` is never dropped."""
    custom = supervision.custom or {}
    kept = {key: value for key, value in (custom.get(FIELD) or {}).items() if key == "original_text"}
    return replace(supervision, custom={**custom, FIELD: {"version": VERSION, **kept, **content}})


def field_of(supervision: SupervisionSegment) -> dict[str, Any]:
    """The checked field, or an empty dictionary."""
    stored = (supervision.custom or {}).get(FIELD)
    if stored is None:
        return {}
    owner = f"custom.{FIELD} of utterance {supervision.id}"
    if not isinstance(stored, dict):
        raise ValueError(f"{owner} must be an object")
    check_version(stored.get("version"), VERSION, owner)
    if "alternatives" in stored or not isinstance(stored.get("graph"), dict):
        check_alternatives(stored.get("alternatives"), owner)
    return stored


def alternatives_of(supervision: SupervisionSegment) -> list[dict[str, Any]]:
    """The stored alternatives, if there are any."""
    return field_of(supervision).get("alternatives", [])


def typed_texts(supervision: SupervisionSegment) -> list[str]:
    """The transcripts that no model wrote: its alternatives, or else its text."""
    entries = alternatives_of(supervision) or [{"text": supervision.text or ""}]
    return [entry["text"] for entry in entries if "tokens" not in entry]


def is_pseudo(supervision: SupervisionSegment) -> bool:
    """Whether a model wrote its alternatives. The field is not checked."""
    stored = (supervision.custom or {}).get(FIELD) or {}
    return "tokens" in stored.get("alternatives", [{}])[0]


def confidence_of(entries: Sequence[dict[str, Any]]) -> float:
    """The probability of a model's best hypothesis, per token: a geometric mean, so that length does not count."""
    return math.exp(min(entries[0].get("score", 0.0), 0.0) / max(len(entries[0]["tokens"]), 1))


def graph_to_json(graph: Part | GraphBatch) -> dict[str, Any]:
    is_frames = isinstance(graph, GraphBatch)
    if is_frames and (len(graph) != 1 or graph.blank != Tokenizer.blank):
        raise ValueError(f"a supervision takes one frame graph, made for blank={Tokenizer.blank}")
    given = graph if is_frames else as_arcs(graph, "the graph")
    given.check_detached("stored")
    arcs, finals = LabelGraph(trim(given)).to_arcs()
    return {
        "level": "frame" if is_frames else "label",
        "arcs": [*map(list, arcs)],
        "finals": [*map(list, finals.items())],
    }


def graph_from_json(stored: dict[str, Any]) -> LabelGraph | GraphBatch:
    try:
        graph, level = LabelGraph.from_arcs(stored["arcs"], stored["finals"]), stored["level"]
    except (KeyError, TypeError):
        raise ValueError('its graph needs "level", "arcs" and "finals"') from None
    if level == "label":
        return graph
    if level != "frame" or any(arc[2] is None for arc in stored["arcs"]):
        raise ValueError('its graph must have the level "label", or "frame" and no epsilons')
    return GraphBatch.from_frame_arcs(graph.arcs, [Tokenizer.blank])
