"""From a supervision, with its text or its stored labels, to the graph that is trained on."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from lhotse import SupervisionSegment

from gtc_k2.data.faults import UnknownWord, Unusable
from gtc_k2.data.stored import field_of, graph_from_json, graph_to_json, with_field
from gtc_k2.data.tokenizers import Tokenizer
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.confusion import ConfusionNetwork, confusion_network
from gtc_k2.graphs.epsilon import remove_epsilons
from gtc_k2.graphs.formats.lexicon import read_lexicon
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.graphs.markup import has_alternations, has_marks, words_in
from gtc_k2.graphs.optimization import optimize
from gtc_k2.graphs.partial import Schedule, flawed, missing_tokens, unknown_ends
from gtc_k2.graphs.spelling import WordGraph
from gtc_k2.graphs.transcripts import log_weights
from gtc_k2.settings import bounded, one_of

Label = list[int] | LabelGraph | GraphBatch

# Penalties start high, or an untrained model would learn to explain everything by wildcards.
_PENALTIES = {
    "none": Schedule(0, 0),
    "ends": Schedule(40, 4, 200),
    "missing": Schedule(3, 1, 200),
    "bypass": Schedule(4, 0, 300),
    "errors": Schedule(4, 0, 300),
}
_INSERTION_PENALTY = Schedule(4, 1, 300)


@dataclass
class LabelConfig:
    kind: str = one_of("network", "nbest", "one_best", "consensus")
    scale: float = bounded(0.3, 0)
    prune: float = bounded(0.01, 0, 1)
    weighted: bool = True
    min_confidence: float = bounded(0.0, 0, 1)
    optimize: bool = True
    markup: bool = True
    lexicon: str | None = None
    segmentations: int = bounded(1, 1, 512)
    flaws: str = one_of("none", "ends", "missing", "bypass", "errors")
    penalty: Schedule | None = None
    insertion_penalty: Schedule | None = None


def vocabulary_texts(supervisions: Iterable[SupervisionSegment], config: LabelConfig) -> Iterator[str]:
    """What tokens are learned from: the lexicon's pronunciations, or the transcripts that no model wrote."""
    if config.lexicon is not None:
        yield from (" ".join(units) for own in read_lexicon(config.lexicon).values() for units in own)
        return
    for supervision in supervisions:
        entries = field_of(supervision).get("alternatives") or [{"text": supervision.text or ""}]
        with _named(supervision):
            for text in (entry["text"] for entry in entries if "tokens" not in entry):
                yield " ".join(words_in(text)) if config.markup and has_marks(text) else text


class Labeller:
    """Gives each supervision its label, in a form that `GraphBatch.join` and the loss take."""

    def __init__(self, tokenizer: Tokenizer, config: LabelConfig) -> None:
        if config.lexicon is not None and tokenizer.kind != "word":
            raise ValueError("labels.lexicon makes each of its units a token, so it needs tokens.kind=word")
        self.tokenizer, self.config = tokenizer, config
        self._lexicon = None if config.lexicon is None else read_lexicon(config.lexicon)
        self._penalty = config.penalty or _PENALTIES[config.flaws]
        self._insertion_penalty = config.insertion_penalty or _INSERTION_PENALTY

    @property
    def follows_steps(self) -> bool:
        """Whether labels change during training."""
        return self.config.flaws != "none"

    def __call__(self, supervision: SupervisionSegment, step: int = 0) -> Label:
        """Stored labels come before the text."""
        stored = self._checked_field(supervision)
        with _named(supervision):
            entries = stored.get("alternatives")
            if "graph" in stored and (entries is None or stored["graph"].get("made_from") == self._recipe(entries)):
                return graph_from_json(stored["graph"])
            if entries is not None:
                label = self.of_list(entries)
                return label.optimize() if self.config.optimize and isinstance(label, LabelGraph) else label
            label, penalty = self._spelled(self._from_text(supervision.text, step)), self._penalty(step)
            if self.config.flaws == "missing":
                if not isinstance(label, list):
                    raise ValueError("labels.flaws=missing needs one plain spelling of the transcript")
                return missing_tokens(label, penalty=penalty)
            return unknown_ends(label, penalty=penalty) if self.config.flaws == "ends" else label

    def of_list(self, entries: Sequence[dict[str, Any]]) -> list[int] | LabelGraph:
        """The label of alternatives, not optimized."""
        return self._spelled(self._from_list(entries))

    def words_of(self, supervision: SupervisionSegment, tokens: Sequence[int]) -> list[tuple[Any, int, int]]:
        """``(word or wildcard, first token, end token)`` for one path of the supervision's label."""
        stored = field_of(supervision)
        if self._lexicon is not None and stored.keys() <= {"version", "alternatives"}:
            words = self._from_list(stored["alternatives"]) if stored else self._from_text(supervision.text, 0)
            if isinstance(words, WordGraph):
                return words.words_of(tokens, self._spellings, self.tokenizer.separator)
        return self.tokenizer.words_of(tokens)

    def check(self, supervision: SupervisionSegment) -> None:
        """Raise the errors that `__call__` would raise for missing or unknown words, at less cost."""
        stored = self._checked_field(supervision)
        with _named(supervision):
            for entry in stored.get("alternatives") or ([] if stored else [{"text": supervision.text}]):
                if "tokens" not in entry:
                    for word in words_in(entry["text"]) if self.config.markup else entry["text"].split():
                        self._spellings(word)

    def with_optimized_graph(self, supervision: SupervisionSegment) -> tuple[SupervisionSegment, int, int, bool]:
        """Store the optimized graph of a list beside it, so that training need not make it again.

        Also returns the arcs before and after, and whether determinization kept to its budget.
        """
        stored = self._checked_field(supervision)
        with _named(supervision):
            label = self.of_list(stored["alternatives"])
            if not isinstance(label, LabelGraph):
                return supervision, len(label) + 1, len(label) + 1, True
            plain = remove_epsilons(label.arcs)
            arcs, within_budget = optimize(plain)
        graph = graph_to_json(LabelGraph(arcs)) | {"made_from": self._recipe(stored["alternatives"])}
        return with_field(supervision, **stored | {"graph": graph}), plain.num_arcs, arcs.num_arcs, within_budget

    def _checked_field(self, supervision: SupervisionSegment) -> dict[str, Any]:
        stored = field_of(supervision)
        with _named(supervision):
            if not stored and supervision.text is None:
                raise ValueError("it has no transcript; give it one, or label it with `gtc-k2 pseudo-label`")
            if stored.get("tokenizer", self.tokenizer.fingerprint) != self.tokenizer.fingerprint:
                raise ValueError("its labels were made with another tokenizer; pass that model as --tokens-from")
        return stored

    def _recipe(self, entries: Sequence[dict[str, Any]]) -> str:
        """Changes with whatever a list's graph depends on."""
        c = self.config
        made_from = [entries, c.kind, float(c.scale), float(c.prune), c.weighted, c.optimize]
        return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()[:16]

    def _from_text(self, text: str, step: int) -> list[int] | WordGraph:
        config = self.config
        marked, replaces_words = config.markup and has_marks(text), config.flaws in ("bypass", "errors")
        if not (marked or replaces_words or self._lexicon is not None or config.segmentations > 1):
            return self.tokenizer.encode(text)
        words = WordGraph.of(text) if marked else WordGraph.of_pieces(text.split())
        if not replaces_words:
            return words
        insertion = self._insertion_penalty(step) if config.flaws == "errors" else None
        return replace(words, graph=flawed(words.graph, bypass=self._penalty(step), insertion=insertion))

    def _from_list(self, entries: Sequence[dict[str, Any]]) -> list[int] | LabelGraph | WordGraph:
        """A model's lists are aligned by their tokens, and written ones by their words."""
        config, by_tokens = self.config, all("tokens" in entry for entry in entries)
        if not by_tokens and config.markup and any(has_alternations(entry["text"]) for entry in entries):
            raise ValueError("alternatives cannot hold { / } themselves; list each wording")
        transcripts = [entry["tokens"] if by_tokens else entry["text"].split() for entry in entries]
        chosen: Any
        if config.kind == "one_best" or len(entries) == 1:
            votes: Counter[tuple[Any, ...]] = Counter()
            for transcript, share in zip(transcripts, shares_of(entries, 1.0).exp().tolist(), strict=True):
                votes[tuple(transcript)] += share
            chosen = list(votes.most_common(1)[0][0])
        elif config.kind == "nbest":
            numbers: dict[Any, int] = {}
            ids = (
                transcripts
                if by_tokens
                else [[numbers.setdefault(w, len(numbers)) for w in words] for words in transcripts]
            )
            chosen = LabelGraph.from_nbest(ids, shares_of(entries, config.scale if config.weighted else 0.0))
            return chosen if by_tokens else WordGraph.marked(chosen, list(numbers))
        else:
            network = confusion_network(transcripts, shares_of(entries, config.scale), prune=config.prune)
            chosen = network if config.weighted else network.unweighted()
            chosen = network.consensus() if config.kind == "consensus" else chosen
        if not by_tokens:
            return WordGraph.of(chosen)
        return chosen.to_label_graph() if isinstance(chosen, ConfusionNetwork) else chosen

    def _spelled(self, label: list[int] | LabelGraph | WordGraph) -> list[int] | LabelGraph:
        if not isinstance(label, WordGraph):
            return label
        return label.spelled(
            self._spellings, self.tokenizer.separator, len(self.tokenizer.symbols), self.tokenizer.blank
        )

    def _spellings(self, word: str) -> Any:
        if self._lexicon is None:
            return self.tokenizer.spellings(word, self.config.segmentations)
        if word not in self._lexicon:
            raise UnknownWord(f"{word!r} is not in {self.config.lexicon}")
        return {tuple(self.tokenizer.encode(" ".join(units))): p for units, p in self._lexicon[word].items()}


def shares_of(entries: Sequence[dict[str, Any]], scale: float) -> torch.Tensor:
    """Log weights that sum to 1 within each source, since scores of different sources cannot be compared."""
    sources, shares = ([entry.get("source", 0) for entry in entries], torch.empty(len(entries), dtype=torch.float64))
    for source in set(sources):
        own = [index for index, other in enumerate(sources) if other == source]
        shares[own] = log_weights(len(own), [entries[index].get("score", 0.0) for index in own], scale)
    return shares


@contextmanager
def _named(supervision: SupervisionSegment) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        kind = type(error) if isinstance(error, Unusable) else ValueError
        raise kind(f"utterance {supervision.id}: {error}") from None
