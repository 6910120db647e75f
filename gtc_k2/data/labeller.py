"""From a supervision, with its text or its stored labels, to the graph that is trained on."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from lhotse import SupervisionSegment

from gtc_k2.data.alternatives import merge_alternatives
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.manifests.stored_labels import (
    Alternative,
    StoredLabels,
    field_of,
    graph_from_json,
    graph_to_json,
    typed_texts,
    with_field,
)
from gtc_k2.data.manifests.utterances import WindowPlaceholder
from gtc_k2.errors import BadTranscript, EmptyWindow, Unusable
from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.algorithms.optimization import optimize
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.partial import Schedule, flawed, missing_tokens, unknown_ends
from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.builders.word_graph import WordGraph
from gtc_k2.graphs.formats.lexicon import read_lexicon
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.text.markup import STAR, Mark, has_marks, pieces
from gtc_k2.text.words import is_unspaced, split_units, split_words
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.lexicons import OpenLexicon, pronunciation_lexicon

Label = list[int] | LabelGraph | GraphBatch

# Penalties start high, or an untrained model would learn to explain everything by wildcards.
_PENALTIES = {
    "none": Schedule(0, 0),
    "ends": Schedule(40, 4, 200),
    "missing": Schedule(3, 1, 200),
    "bypass": Schedule(4, 0, 300),
    "errors": Schedule(4, 0, 300),
}
_REPLACE_WORDS = "bypass", "errors"
_INSERTION_PENALTY = Schedule(4, 1, 300)


def vocabulary_texts(supervisions: Iterable[SupervisionSegment], config: LabelConfig) -> Iterator[str]:
    """The texts to learn tokens from: the lexicon's pronunciations, or the transcripts that no model wrote."""
    if config.lexicon is not None:
        for pronunciations in read_lexicon(config.lexicon).values():
            yield from (" ".join(units) for units in pronunciations)
        return
    for supervision in supervisions:
        for text in typed_texts(supervision):
            with suppress(ValueError):  # training will name it
                yield " ".join(piece for piece in _pieces(text, config.markup, False) if isinstance(piece, str))


def _pieces(text: str, markup: bool | None, star_by_default: bool) -> list[str | Mark]:
    """The words and marks of ``text``.

    A lone ``*`` is a wildcard if the setting or other markup in the text says so, and otherwise if ``star_by_default``.
    """
    if markup is False:
        return [*split_words(text)]
    return pieces(text, markup or star_by_default or (STAR in text and has_marks(text, star=False)))


class Labeller:
    """Makes each supervision's label: a token list or a graph, in a form that `GraphBatch.join` and the loss take."""

    def __init__(self, tokenizer: Tokenizer, config: LabelConfig) -> None:
        if config.lexicon is not None and tokenizer.kind not in ("word", "pretrained"):
            raise ValueError("labels.lexicon makes each of its units a token, so it needs tokens.kind=word")
        self.tokenizer = tokenizer
        self.config = config.resolved()
        self._open_lexicon = OpenLexicon(tokenizer, config.segmentations)
        self.lexicon = pronunciation_lexicon(config.lexicon, tokenizer) if config.lexicon else self._open_lexicon
        self._penalty = config.penalty or _PENALTIES[config.flaws]
        self._insertion_penalty = config.insertion_penalty or _INSERTION_PENALTY
        # Without a separator, spelling character by character changes no token.
        self._splits_characters = tokenizer.kind == "char" and tokenizer.separator is None
        self.spells_star = STAR in self.lexicon

    @property
    def follows_steps(self) -> bool:
        """Whether labels change during training, because their penalties follow a schedule."""
        return self.config.flaws != "none"

    def __call__(self, supervision: SupervisionSegment, step: int = 0) -> Label:
        """The label at this training step, made from the stored labels or, if there are none, from the text."""
        stored = self._checked_field(supervision)
        with _naming_utterance(supervision):
            entries = stored.get("alternatives")
            graph = stored.get("graph")
            if graph is not None and (entries is None or graph.get("made_from") == self._digest(entries)):
                return graph_from_json(graph)
            if entries is not None:
                label = self.of_list(entries)
                return label.optimize() if self.config.optimize and isinstance(label, LabelGraph) else label
            label = self._from_text(supervision.text, step)
            penalty = self._penalty(step)
            if self.config.flaws == "missing":
                if not isinstance(label, list):
                    raise ValueError("labels.flaws=missing needs one plain spelling of the transcript")
                return missing_tokens(label, penalty=penalty)
            return unknown_ends(label, penalty=penalty) if self.config.flaws == "ends" else label

    def of_list(self, entries: Sequence[Alternative]) -> list[int] | LabelGraph:
        """The label of a list of alternatives, not optimized."""
        label = self._from_list(entries)
        return self._composed(label) if isinstance(label, WordGraph) else label

    def word_spans(self, supervision: SupervisionSegment, tokens: Sequence[int]) -> list[WordSpan]:
        """The words and wildcards on one path of the supervision's label, with the positions of their tokens."""
        stored = field_of(supervision)
        words = None
        if self.config.lexicon and "tokenizer" not in stored and "graph" not in stored:
            entries = stored.get("alternatives")
            words = self._from_list(entries) if entries else self._word_graph(self._pieces(supervision.text), 0)
        if isinstance(words, WordGraph):
            return self.lexicon.word_spans(words, tokens)
        return self._open_lexicon.word_spans(None, tokens)

    def usual_tokens(self, supervision: SupervisionSegment) -> list[int]:
        """The tokens of the first typed transcript's words, each in its likeliest spelling."""
        words = [
            piece for text in typed_texts(supervision)[:1] for piece in self._pieces(text) if isinstance(piece, str)
        ]
        if self.config.lexicon is None:
            return self.tokenizer.encode(" ".join(words))
        spellings = map(self.lexicon.spellings, words)
        return [token for weights in spellings for token in max(weights, key=weights.__getitem__)]

    def check(self, supervision: SupervisionSegment) -> None:
        """Raise the errors that `__call__` would raise for missing or unknown words, at less cost."""
        stored = self._checked_field(supervision)
        if stored and "alternatives" not in stored:
            return  # a stored graph has no words to spell
        with _naming_utterance(supervision):
            for text in typed_texts(supervision):
                for piece in self._pieces(text):
                    if isinstance(piece, str):
                        self.lexicon.spellings(piece)

    def with_optimized_graph(self, supervision: SupervisionSegment) -> tuple[SupervisionSegment, int, int, bool]:
        """Store the optimized graph of a list beside it, so that training need not make it again.

        Also returns the numbers of arcs before and after, and whether determinization kept to its budget.
        """
        stored = self._checked_field(supervision)
        with _naming_utterance(supervision):
            label = self.of_list(stored["alternatives"])
            if not isinstance(label, LabelGraph):
                return supervision, len(label) + 1, len(label) + 1, True
            plain = remove_epsilons(label.arcs)
            arcs, within_budget = optimize(plain)
        graph = graph_to_json(LabelGraph(arcs))
        graph["made_from"] = self._digest(stored["alternatives"])
        return with_field(supervision, **{**stored, "graph": graph}), plain.num_arcs, arcs.num_arcs, within_budget

    def _checked_field(self, supervision: SupervisionSegment) -> StoredLabels:
        stored = field_of(supervision)
        if not stored and supervision.text is None:
            if isinstance(supervision, WindowPlaceholder):
                raise EmptyWindow(f"cut {supervision.id}: it has no supervision")
            raise BadTranscript(f"utterance {supervision.id}: it has no transcript")
        if stored.get("tokenizer", self.tokenizer.fingerprint) != self.tokenizer.fingerprint:
            raise ValueError(
                f"utterance {supervision.id}: its labels were made with another tokenizer; pass that model as "
                "--tokens-from"
            )
        return stored

    def _digest(self, entries: Sequence[Alternative]) -> str:
        """A digest of the alternatives and of the settings that their graph depends on."""
        config = self.config
        made_from = [
            entries,
            config.kind,
            float(config.score_scale),
            float(config.prune),
            config.weighted,
            config.optimize,
        ]
        return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()[:16]

    def _pieces(self, text: str) -> list[str | Mark]:
        transcript = _pieces(text, self.config.markup, not self.spells_star)
        if not (self._splits_characters and is_unspaced(text)):
            return transcript
        return [unit for piece in transcript for unit in (split_units(piece) if isinstance(piece, str) else [piece])]

    def _from_text(self, text: str, step: int) -> list[int] | LabelGraph:
        transcript = self._pieces(text)
        words = [piece for piece in transcript if isinstance(piece, str)]
        if len(words) == len(transcript) and self.config.flaws not in _REPLACE_WORDS:
            return self.lexicon.spell(words)
        return self._composed(self._word_graph(transcript, step))

    def _word_graph(self, transcript: Sequence[str | Mark], step: int) -> WordGraph:
        words = WordGraph.of_pieces(transcript)
        if self.config.flaws not in _REPLACE_WORDS:
            return words
        insertion = self._insertion_penalty(step) if self.config.flaws == "errors" else None
        return replace(words, graph=flawed(words.graph, bypass=self._penalty(step), insertion=insertion))

    def _composed(self, words: WordGraph) -> LabelGraph:
        return self.lexicon.compose(words, len(self.tokenizer.symbols), self.tokenizer.blank)

    def _from_list(self, entries: Sequence[Alternative]) -> list[int] | LabelGraph | WordGraph:
        return merge_alternatives(entries, self.config, self.tokenizer, self._pieces)


@contextmanager
def _naming_utterance(supervision: SupervisionSegment) -> Iterator[None]:
    """Turn a `ValueError` of the block into an error of this utterance, with its id in the message."""
    try:
        yield
    except ValueError as error:
        kind = type(error) if isinstance(error, Unusable) else BadTranscript
        raise kind(f"utterance {supervision.id}: {error}") from None
