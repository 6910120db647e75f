"""Labels stored in a supervision's ``custom`` field, as plain JSON. docs/formats.md describes them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, TypedDict, cast

import numpy as np

from gtc_k2.data.transcripts.contents import UNKNOWN_MODEL as UNKNOWN_MODEL
from gtc_k2.files import check_version
from gtc_k2.graphs.core.checks import log_weights
from gtc_k2.graphs.formats.nbest import check_alternatives
from gtc_k2.text.words import split_units

if TYPE_CHECKING:
    from lhotse import SupervisionSegment

    from gtc_k2.decoding.hypothesis import Hypothesis
    from gtc_k2.tokenizers.base import Tokenizer

FIELD = "gtc"
VERSION = 2


class _Transcript(TypedDict):
    """The one key that every alternative has."""

    text: str


class Source(TypedDict, total=False):
    """Who wrote a list of alternatives. Each entry of the list repeats these keys."""

    name: str  # the same throughout the corpus
    weight: float  # given by the user; 1 if absent
    reliability: dict[str, float]  # estimated from the corpus
    model: str  # only if a model is known to have written it: the model's name, or `UNKNOWN_MODEL`
    model_digest: str  # a digest of that model's weights


class Alternative(_Transcript, Source, total=False):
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
    consensus: str  # the text that the merged sources vote for
    network: dict[str, object]  # their confusion network, with probabilities that were estimated over the corpus
    unit: Literal["character"]  # what the alternatives are aligned by, if not by words


def with_alternatives(
    supervision: "SupervisionSegment", texts: Sequence[str], scores: Sequence[float] | None = None
) -> "SupervisionSegment":
    """Copy a supervision so that it is trained on these transcripts, with any log scores, in place of its text."""
    return with_field(supervision, alternatives=source_entries(texts, [0.0] * len(texts) if scores is None else scores))


def with_source(
    supervision: "SupervisionSegment",
    texts: str | Sequence[str],
    scores: Sequence[float] | None = None,
    *,
    name: str | None = None,
    weight: float = 1.0,
    model: str | None = None,
) -> "SupervisionSegment":
    """Copy a supervision with one more source among its alternatives. Its own ``text`` is not a source.

    Args:
        supervision: It may already have alternatives, such as pseudo-labels. Those keep their text and lose their
            token ids, so that any tokenizer can spell them.
        texts: The source's transcript, or its N-best list.
        scores: The log scores of that list.
        name: What the source is called throughout the corpus.
        weight: How much it counts beside the others.
        model: The model that wrote it, if one did, as in ``hf:openai/whisper-base``.
    """
    stored = field_of(supervision)
    if stored and "alternatives" not in stored:
        raise ValueError(f"utterance {supervision.id} has a stored graph, to which no source can be added")
    earlier = without_tokens(stored.get("alternatives", []))
    if name is not None and any(entry.get("name") == name for entry in earlier):
        raise ValueError(f"utterance {supervision.id} already has the source {name}")
    source = {"name": name, "weight": None if weight == 1 else float(weight), "model": model}
    added = source_entries(texts, scores, **{key: value for key, value in source.items() if value is not None})
    check_alternatives(added, f"the source that is added to utterance {supervision.id}")
    unit = {key: value for key, value in stored.items() if key == "unit"}
    return with_field(supervision, alternatives=joined_sources([*by_source(earlier), added]), **unit)


def source_entries(
    texts: str | Sequence[str], scores: Sequence[float] | None = None, **source: object
) -> list[Alternative]:
    """One source's transcript or N-best list as alternatives without token ids. The keywords are `Source`'s keys."""
    texts = [texts] if isinstance(texts, str) else texts
    if scores is not None and len(scores) != len(texts):
        raise ValueError(f"there are {len(texts)} transcripts and {len(scores)} scores")
    scored = [{}] * len(texts) if scores is None else [{"score": float(score)} for score in scores]
    return [cast(Alternative, {"text": text, **score, **source}) for text, score in zip(texts, scored, strict=True)]


def joined_sources(lists: Iterable[Sequence[Alternative]]) -> list[Alternative]:
    """The lists of several sources as one, numbered in this order."""
    entries = []
    for number, nbest in enumerate(lists):
        for entry in nbest:
            entries.append(entry.copy())
            entries[-1].pop("source", None)
            if number:
                entries[-1]["source"] = number
    return entries


def by_source(entries: Iterable[Alternative]) -> list[list[Alternative]]:
    """Each source's list, in the order in which the sources first appear."""
    lists: dict[int, list[Alternative]] = {}
    for entry in entries:
        lists.setdefault(entry.get("source", 0), []).append(entry)
    return list(lists.values())


def source_of(entry: Alternative) -> Source:
    """What an entry says of its source."""
    return cast(Source, {key: value for key, value in entry.items() if key in Source.__annotations__})


def is_from_model(entry: Alternative) -> bool:
    """Whether a model is known to have written this entry."""
    return "model" in entry or "tokens" in entry


def without_tokens(entries: Iterable[Alternative]) -> list[Alternative]:
    """Copies that hold only text. An entry that had token ids is still marked as a model's."""
    copies = [entry.copy() for entry in entries]
    for entry in copies:
        if entry.pop("tokens", None) is not None:
            entry.setdefault("model", UNKNOWN_MODEL)
    return copies


def text_of(hypothesis: "Hypothesis", tokenizer: "Tokenizer") -> str:
    """The text of a hypothesis: the words that the search gave, or else its decoded tokens."""
    return tokenizer.decode(hypothesis.tokens) if hypothesis.words is None else " ".join(hypothesis.words)


def with_hypotheses(
    supervision: "SupervisionSegment",
    lists: "Sequence[Sequence[Hypothesis]]",
    tokenizer: "Tokenizer",
    sources: Sequence[Source] | None = None,
) -> "SupervisionSegment":
    """Copy a supervision with the N-best lists of one or more sources as its alternatives, token ids included.

    The text becomes the best hypothesis, and a transcript that was there moves to ``original_text``.
    """
    entries = entries_of(lists, tokenizer, sources)
    return with_pseudo_labels(supervision, tokenizer=tokenizer.fingerprint, alternatives=entries)


def with_pseudo_labels(supervision: "SupervisionSegment", **content: object) -> "SupervisionSegment":
    """Copy a supervision as `with_field` does, and make the consensus or the best alternative its text."""
    content["original_text"] = original_text(supervision)
    return replace(with_field(supervision, **content), text=_consensus_or_best(cast(StoredLabels, content)))


def _consensus_or_best(stored: StoredLabels) -> str:
    return stored["consensus"] if "consensus" in stored else best_alternative(stored["alternatives"])["text"]


def best_alternative(entries: Sequence[Alternative]) -> Alternative:
    """The entry whose text has the most probability, where each source's list sums to its weight."""
    if len({entry.get("source", 0) for entry in entries}) == 1 and "tokens" in entries[0]:
        return max(entries, key=lambda entry: entry.get("score", 0.0))
    votes: Counter[str] = Counter()
    for entry, share in zip(entries, np.exp(shares_of(entries, 1.0)).tolist(), strict=True):
        votes[entry["text"]] += share
    return max(entries, key=lambda entry: votes[entry["text"]])


def best_text(entries: Sequence[Alternative], location: str) -> str:
    """The text of `best_alternative`, for a list that was read from a file. An error names ``location``."""
    try:
        return best_alternative(entries)["text"]
    except ValueError as error:
        raise ValueError(f"{location}: {error}") from None


def shares_of(entries: Sequence[Alternative], scale: float) -> np.ndarray:
    """Log weights that sum to the source's weight within each source, since sources' scores cannot be compared."""
    lists: dict[int, list[int]] = {}
    for index, entry in enumerate(entries):
        lists.setdefault(entry.get("source", 0), []).append(index)
    shares = np.empty(len(entries))
    for indexes in lists.values():
        shares[indexes] = log_weights(len(indexes), [entries[index].get("score", 0.0) for index in indexes], scale)
        if "weight" in entries[indexes[0]]:
            shares[indexes] += math.log(entries[indexes[0]]["weight"])
    return shares


def original_text(supervision: "SupervisionSegment") -> str | None:
    """The transcript from before pseudo-labelling. Releases up to 0.2.0 left it in ``text``."""
    return field_of(supervision).get("original_text", supervision.text)


def reference_text(supervision: "SupervisionSegment") -> str | None:
    """The reference for scoring: the original transcript or, where there is none, `hypothesis_text`."""
    text = original_text(supervision)
    return hypothesis_text(supervision) if text is None else text


def hypothesis_text(supervision: "SupervisionSegment") -> str | None:
    """The hypothesis for scoring or voting: the stored consensus, the best stored alternative, or else the text."""
    stored = field_of(supervision)
    return _consensus_or_best(stored) if "alternatives" in stored else supervision.text


def entries_of(
    lists: "Sequence[Sequence[Hypothesis]]", tokenizer: "Tokenizer", sources: Sequence[Source] | None = None
) -> list[Alternative]:
    """The N-best lists of one or more sources as one list of stored alternatives."""

    def entry_of(hypothesis: "Hypothesis", source: Source) -> Alternative:
        text = text_of(hypothesis, tokenizer)
        return cast(Alternative, {"text": text, "tokens": hypothesis.tokens, "score": hypothesis.score, **source})

    described = zip(lists, sources or [Source()] * len(lists), strict=True)
    return joined_sources([entry_of(hypothesis, source) for hypothesis in nbest] for nbest, source in described)


def with_field(supervision: "SupervisionSegment", **content: object) -> "SupervisionSegment":
    """Copy a supervision with these keys of `StoredLabels` in place of its labels. An ``original_text`` stays."""
    custom = supervision.custom or {}
    original = {key: value for key, value in (custom.get(FIELD) or {}).items() if key == "original_text"}
    stored = cast(StoredLabels, {"version": VERSION, **original, **content})
    stored["version"] = _lowest_version(stored)
    return replace(supervision, custom={**custom, FIELD: stored})


def _lowest_version(stored: StoredLabels) -> int:
    """1 unless a release that knows only version 1 would train on something else than is meant."""
    needs_version_2 = bool({"unit", "network"} & stored.keys()) or any(
        "weight" in entry or "reliability" in entry or ("model" in entry and "tokens" not in entry)
        for entry in stored.get("alternatives", [])
    )
    return 2 if needs_version_2 else 1


def field_of(supervision: "SupervisionSegment") -> StoredLabels:
    """The supervision's stored labels, checked, or an empty dictionary if it has none."""
    stored = (supervision.custom or {}).get(FIELD)
    if stored is None:
        return {}
    location = f"custom.{FIELD} of utterance {supervision.id}"
    if not isinstance(stored, dict):
        raise ValueError(f"{location} must be an object")
    if stored.get("version") != 1:
        check_version(stored.get("version"), VERSION, location)
    if not isinstance(stored.get("consensus", ""), str) or stored.get("unit", "character") != "character":
        raise ValueError(f'{location}: "consensus" must be a string, and "unit" can only be "character"')
    if not isinstance(stored.get("original_text"), str | None) or not isinstance(stored.get("graph"), dict | None):
        raise ValueError(f'{location}: "original_text" must be a string, and "graph" an object')
    if "alternatives" in stored or stored.get("graph") is None:
        check_alternatives(stored.get("alternatives"), location)
    return cast(StoredLabels, stored)


def alternatives_of(supervision: "SupervisionSegment") -> list[Alternative]:
    """The supervision's stored alternatives, or an empty list. Each has ``text`` and may have a log ``score``."""
    return field_of(supervision).get("alternatives", [])


def typed_texts(supervision: "SupervisionSegment") -> list[str]:
    """The transcripts that have to be spelled: the alternatives without token ids, or else the text."""
    entries = alternatives_of(supervision) or [{"text": supervision.text or ""}]
    return [entry["text"] for entry in entries if "tokens" not in entry]


def is_pseudo(supervision: "SupervisionSegment") -> bool:
    """Whether models wrote all of the supervision's alternatives. The field is not checked."""
    stored = (supervision.custom or {}).get(FIELD) or {}
    return all(map(is_from_model, stored.get("alternatives") or [{"text": ""}]))


def confidence_of(entries: Sequence[Alternative]) -> float:
    """The probability of a model's best hypothesis, as a geometric mean over its tokens, or else its words."""
    best = entries[0]
    length = len(best["tokens"] if "tokens" in best else split_units(best["text"]))
    return math.exp(min(best.get("score", 0.0), 0.0) / max(length, 1))
