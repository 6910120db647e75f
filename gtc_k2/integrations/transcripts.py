"""Transcripts as other toolkits' datasets hold them, and their rule for text that the tokens cannot spell."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lhotse import SupervisionSegment

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.stored_labels import source_entries, with_field
from gtc_k2.errors import UnknownWord
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.lexicon import Lexicon, LogWeights
from gtc_k2.graphs.confusion import ConfusionNetwork
from gtc_k2.graphs.core.labels import RESERVED
from gtc_k2.graphs.label_graph import LabelGraph, token_arcs
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.lexicons import OpenLexicon

logger = logging.getLogger(__name__)

Alternatives = Sequence[str] | Sequence[Mapping[str, Any]]


def as_supervision(
    name: str, text: str | None, alternatives: Alternatives = (), scores: Sequence[float] | None = None
) -> SupervisionSegment:
    """A supervision without audio. An alternative is a string, or a dictionary as `alternatives_of` gives."""
    supervision = SupervisionSegment(name, name, 0.0, 0.0, text=text)
    if len(alternatives) == 0:
        return supervision
    if not isinstance(alternatives[0], Mapping):
        try:
            return with_field(supervision, alternatives=source_entries(alternatives, scores))  # type: ignore[arg-type]
        except ValueError as error:
            raise ValueError(f"utterance {name}: {error}") from None
    if scores is not None:
        raise ValueError(f'utterance {name}: alternatives that are dictionaries take their scores as "score"')
    return with_field(supervision, alternatives=[*map(_plain_entry, alternatives)])


def _plain_entry(entry: Any) -> dict[str, Any]:
    """An alternative without token ids, which may be another model's.

    Arrow fills the keys that a row lacks with None, and a formatted dataset has its numbers as tensors.
    """
    kept = {key: value for key, value in entry.items() if value is not None and key != "tokens"}
    return {key: value.item() if hasattr(value, "item") else value for key, value in kept.items()}


def likeliest_tokens(label: Any) -> list[int]:
    """The tokens on the best path of a token list, a confusion network or a label graph, without wildcards."""
    if isinstance(label, GraphBatch):
        raise ValueError("a frame graph has no transcript to take tokens from")
    if isinstance(label, ConfusionNetwork):
        label = label.to_label_graph()
    if isinstance(label, LabelGraph):
        best = LabelGraph(token_arcs(label)).nbest(1, best_path=True)
        label = best[0][0] if best else []
    return [int(token) for token in label if token < RESERVED]


class UnknownTokenFallback(Tokenizer):
    """A tokenizer that writes ``<unk>`` where ``strict`` raises, as icefall's and Hugging Face's do.

    `spellings` still raises, so that a word's spoken forms and letter cases are tried first.
    """

    def __init__(self, strict: Tokenizer, encode_with_unknown: Callable[[str], list[int]]) -> None:
        self.kind = strict.kind
        self.symbols = strict.symbols
        self.separator = strict.separator
        self._strict = strict
        self._encode_with_unknown = encode_with_unknown
        self._has_warned = False

    def encode(self, text: str) -> list[int]:
        """The ids of ``text``, with the unknown token for what cannot be spelled."""
        try:
            return self._strict.encode(text)
        except UnknownWord as error:
            tokens = self._encode_with_unknown(text)
            if not tokens:
                raise
            if not self._has_warned:
                self._has_warned = True
                logger.warning("%s, so it and all such text is trained on as the unknown token", error)
            return tokens

    def spellings(self, word: str, limit: int) -> list[list[int]]:
        """The spellings of a word that needs no unknown token."""
        return self._strict.spellings(word, limit)

    def decode(self, tokens: Sequence[int]) -> str:
        """The text of token ids."""
        return self._strict.decode(tokens)

    def to_json(self) -> dict[str, object]:
        """The description of the strict tokenizer."""
        return self._strict.to_json()


class _FallbackLexicon(OpenLexicon):
    """The lexicon of an `UnknownTokenFallback`, whose graphs may hold the unknown token."""

    def _spellings_or_unknown(self, word: str) -> LogWeights:
        try:
            return self.spellings(word)
        except UnknownWord:
            return {tuple(self._tokenizer.encode(word)): 0.0}


def make_labeller(tokenizer: Tokenizer, config: LabelConfig, lexicon: Lexicon | None = None) -> Labeller:
    """A labeller that spells by ``lexicon``, or else by the tokenizer, with its unknown token if it has one."""
    if lexicon is not None:
        return Labeller(tokenizer, replace(config, lexicon=lexicon.name), lexicon)
    if config.lexicon is None and isinstance(tokenizer, UnknownTokenFallback):
        return Labeller(tokenizer, config, _FallbackLexicon(tokenizer, config.segmentations))
    return Labeller(tokenizer, config)
