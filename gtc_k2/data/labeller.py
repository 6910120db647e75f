"""From a supervision, with its text or its stored labels, to the graph that is trained on."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain, compress

from lhotse import SupervisionSegment

from gtc_k2.data.alternatives import merge_alternatives
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.manifests.stored_graphs import graph_from_json, graph_to_json
from gtc_k2.data.manifests.stored_labels import (
    Alternative,
    StoredLabels,
    field_of,
    typed_texts,
    with_field,
    without_tokens,
)
from gtc_k2.data.manifests.utterances import WindowPlaceholder
from gtc_k2.data.merging import source_names
from gtc_k2.data.spoken_text import TranscriptVerbalizer, on_written_words
from gtc_k2.errors import BadTranscript, EmptyWindow, Unusable
from gtc_k2.graphs.algorithms.epsilon import remove_epsilons
from gtc_k2.graphs.algorithms.optimization import optimize
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.lexicon import Lexicon
from gtc_k2.graphs.builders.partial import flawed, missing_tokens, unknown_ends
from gtc_k2.graphs.builders.schedule import Schedule
from gtc_k2.graphs.builders.transduction import WordSpan
from gtc_k2.graphs.builders.word_graph import WordGraph, written_spans
from gtc_k2.graphs.formats.lexicon import read_lexicon
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.text.markup import STAR, Mark, has_marks, pieces
from gtc_k2.text.spoken.forms import Piece, likeliest_words
from gtc_k2.text.spoken.languages import ENGLISH, find_language, language_code
from gtc_k2.text.spoken.verbalizer import spoken_forms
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
    """The texts to learn tokens from: the lexicon's pronunciations, or the transcripts that have no token ids.

    Those are in their spoken forms if the settings say so and, by default, if they are merged from named sources.
    """
    if config.lexicon is not None:
        for pronunciations in read_lexicon(config.lexicon).values():
            yield from (" ".join(units) for units in pronunciations)
        return
    configured = config.language and language_code(config.language)
    spoken_texts = []
    are_capitals: dict[bool, bool] = {}  # by whether the texts are read aloud
    for supervision in supervisions:
        stored = field_of(supervision)
        has_sources = any("name" in entry or "model" in entry for entry in stored.get("alternatives", ()))
        is_spoken = has_sources and _is_speech(stored) if config.verbalize is None else config.verbalize
        language = configured or find_language(supervision.language or ENGLISH)
        for text in typed_texts(supervision):
            with suppress(ValueError):  # training will name it
                transcript = _pieces(text, config.markup, False)
                written = " ".join(likeliest_words(transcript))
                are_capitals[is_spoken] = are_capitals.get(is_spoken, True) and written == written.upper()
                if is_spoken:
                    spoken_texts.append(" ".join(likeliest_words(spoken_forms(transcript, language))))
                else:
                    yield written
    # A corpus in capitals keeps them, or the model would get two alphabets or differ from its test set.
    yield from map(str.upper, spoken_texts) if are_capitals.get(False, are_capitals.get(True)) else spoken_texts


def _is_speech(stored: StoredLabels) -> bool:
    """Whether the labels transcribe speech. Those that are merged by characters are of print or handwriting."""
    return stored.get("unit") != "character"


def _pieces(text: str, markup: bool | None, star_by_default: bool) -> list[str | Mark]:
    """The words and marks of ``text``.

    A lone ``*`` is a wildcard if the setting or other markup in the text says so, and otherwise if ``star_by_default``.
    """
    if markup is False:
        return [*split_words(text)]
    return pieces(text, markup or star_by_default or (STAR in text and has_marks(text, star=False)))


class Labeller:
    """Makes each supervision's label: a token list or a graph, in a form that `GraphBatch.join` and the loss take.

    A ``lexicon`` spells the words in place of the tokenizer, or of the file that ``config`` names.
    """

    def __init__(self, tokenizer: Tokenizer, config: LabelConfig, lexicon: Lexicon | None = None) -> None:
        if config.lexicon is not None and tokenizer.kind not in ("word", "pretrained"):
            raise ValueError("labels.lexicon makes each of its units a token, so it needs tokens.kind=word")
        self.tokenizer = tokenizer
        self.config = config.resolved()
        self._open_lexicon = OpenLexicon(tokenizer, config.segmentations)
        if lexicon is None:
            lexicon = pronunciation_lexicon(config.lexicon, tokenizer) if config.lexicon else self._open_lexicon
        self.lexicon = lexicon
        self._penalty = config.penalty or _PENALTIES[config.flaws]
        self._insertion_penalty = config.insertion_penalty or _INSERTION_PENALTY
        # Without a separator, spelling character by character changes no token.
        self._splits_characters = tokenizer.kind == "char" and tokenizer.separator is None
        self._verbalizer = TranscriptVerbalizer(tokenizer, self.lexicon, config)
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
                label = self._spelled(self._merged(supervision, stored))
                return label.optimize() if self.config.optimize and isinstance(label, LabelGraph) else label
            label = self._from_text(self._transcripts(supervision, stored, [supervision.text])[0], step)
            penalty = self._penalty(step)
            if self.config.flaws == "missing":
                if not isinstance(label, list):
                    raise ValueError("labels.flaws=missing needs one plain spelling of the transcript")
                return missing_tokens(label, penalty=penalty)
            return unknown_ends(label, penalty=penalty) if self.config.flaws == "ends" else label

    def of_list(self, entries: Sequence[Alternative]) -> list[int] | LabelGraph:
        """The label of a list of alternatives, not optimized."""
        return self._spelled(self._merged(None, {"alternatives": list(entries)}))

    def word_spans(self, supervision: SupervisionSegment, tokens: Sequence[int]) -> list[WordSpan]:
        """The written words and wildcards on one path of the supervision's label, with their tokens' positions."""
        stored = self._checked_field(supervision)
        if "tokenizer" in stored or "graph" in stored:
            return self._open_lexicon.word_spans(None, tokens)
        transcripts = self._transcripts(supervision, stored, _texts(supervision, stored))
        is_spoken = any(isinstance(piece, tuple) for transcript in transcripts for piece in transcript)
        if "alternatives" not in stored:
            if not (is_spoken or self.config.lexicon):
                return self._open_lexicon.word_spans(None, tokens)
            return written_spans(self.lexicon.word_spans(self._word_graph(transcripts[0], 0), tokens))
        words = self._merged(supervision, stored) if self.config.lexicon or is_spoken else None
        if isinstance(words, WordGraph):
            spans = self.lexicon.word_spans(words, tokens)
        else:
            spans = self._open_lexicon.word_spans(None, tokens)
        return on_written_words(spans, transcripts) if is_spoken else spans

    def transcript(self, supervision: SupervisionSegment, text: str) -> Sequence[Piece]:
        """The words and marks of a text of the supervision, in their spoken forms if the vocabulary needs those."""
        return self._transcripts(supervision, field_of(supervision), [text])[0]

    def usual_tokens(self, supervision: SupervisionSegment) -> list[int]:
        """The tokens of the first typed transcript's words, each in its likeliest reading and spelling."""
        transcripts = self._transcripts(supervision, field_of(supervision), typed_texts(supervision)[:1])
        words = likeliest_words(chain.from_iterable(transcripts))
        if self.config.lexicon is None:
            return self.tokenizer.encode(" ".join(words))
        spellings = map(self.lexicon.spellings, words)
        return [token for weights in spellings for token in max(weights, key=weights.__getitem__)]

    def first_tokens(self, supervision: SupervisionSegment) -> list[int]:
        """The tokens of the first alternative if a model with this tokenizer wrote it, or else `usual_tokens`."""
        entries = self._checked_field(supervision).get("alternatives")
        if entries is None:
            return self.usual_tokens(supervision)
        if "tokens" in entries[0]:
            return entries[0]["tokens"]
        return self.usual_tokens(replace(supervision, text=entries[0]["text"], custom=None))

    def check(self, supervision: SupervisionSegment) -> None:
        """Raise the errors that `__call__` would raise for missing or unknown words, at less cost."""
        stored = self._checked_field(supervision)
        if stored and "alternatives" not in stored:
            return  # a stored graph has no words to spell
        with _naming_utterance(supervision):
            if stored:
                transcripts = list(self._usable_entries(supervision, stored)[1].values())
            else:
                transcripts = list(self._transcripts(supervision, stored, [supervision.text]))
            for transcript in transcripts:
                for word in likeliest_words(transcript):  # any other reading is there only if it can be spelled
                    self.lexicon.spellings(word)

    def with_optimized_graph(self, supervision: SupervisionSegment) -> tuple[SupervisionSegment, int, int, bool]:
        """Store the optimized graph of a list beside it, so that training need not make it again.

        Also returns the numbers of arcs before and after, and whether determinization kept to its budget.
        """
        stored = self._checked_field(supervision)
        with _naming_utterance(supervision):
            label = self._spelled(self._merged(supervision, stored))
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
        if stored.get("tokenizer", self.tokenizer.fingerprint) == self.tokenizer.fingerprint:
            return stored
        if "alternatives" not in stored:
            raise ValueError(
                f"utterance {supervision.id}: its labels were made with another tokenizer; pass that model as "
                "--tokens-from"
            )
        as_text = stored.copy()
        as_text["alternatives"] = without_tokens(stored["alternatives"])
        as_text.pop("tokenizer")
        as_text.pop("graph", None)
        return as_text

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
        if (config.verbalize, config.language) != (None, None) and not all("tokens" in entry for entry in entries):
            made_from += [config.verbalize, config.language]
        if config.student_sources:
            made_from.append(config.student_sources)
        return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()[:16]

    def _pieces(self, text: str) -> list[str | Mark]:
        transcript = _pieces(text, self.config.markup, not self.spells_star)
        if not (self._splits_characters and is_unspaced(text)):
            return transcript
        return [unit for piece in transcript for unit in (split_units(piece) if isinstance(piece, str) else [piece])]

    def _transcripts(
        self, supervision: SupervisionSegment | None, stored: StoredLabels, texts: Sequence[str]
    ) -> Sequence[Sequence[Piece]]:
        """The words and marks of an utterance's texts, in their spoken forms if the vocabulary needs those."""
        transcripts = [*map(self._pieces, texts)]
        if not (_is_speech(stored) or self.config.verbalize):
            return transcripts
        return self._verbalizer(transcripts, supervision and supervision.language)

    def _from_text(self, transcript: Sequence[Piece], step: int) -> list[int] | LabelGraph:
        # The graph for missing tokens is made of one token list, so it takes the likeliest readings.
        has_choices = self.config.flaws != "missing" and any(map(_has_choices, transcript))
        if has_choices or self.config.flaws in _REPLACE_WORDS or any(isinstance(piece, Mark) for piece in transcript):
            return self._composed(self._word_graph(transcript, step))
        label = self.lexicon.spell(likeliest_words(transcript))
        return label if isinstance(label, list) else label.project()

    def _word_graph(self, transcript: Sequence[Piece], step: int) -> WordGraph:
        words = WordGraph.of_pieces(transcript)
        if self.config.flaws not in _REPLACE_WORDS:
            return words
        insertion = self._insertion_penalty(step) if self.config.flaws == "errors" else None
        return replace(words, graph=flawed(words.graph, bypass=self._penalty(step), insertion=insertion))

    def _composed(self, words: WordGraph) -> LabelGraph:
        return self.lexicon.compose(words, len(self.tokenizer.symbols), self.tokenizer.blank).project()

    def _spelled(self, label: list[int] | LabelGraph | WordGraph) -> list[int] | LabelGraph:
        return self._composed(label) if isinstance(label, WordGraph) else label

    def _merged(
        self, supervision: SupervisionSegment | None, stored: StoredLabels
    ) -> list[int] | LabelGraph | WordGraph:
        entries, transcripts = self._usable_entries(supervision, stored)
        return merge_alternatives(
            entries, self.config, self.tokenizer, lambda text: _with_plain_words(transcripts[text]), stored
        )

    def _usable_entries(
        self, supervision: SupervisionSegment | None, stored: StoredLabels
    ) -> tuple[list[Alternative], dict[str, Sequence[Piece]]]:
        """The alternatives, and their transcripts by text unless all have tokens.

        A model's hypotheses that cannot be spelled are left out, as long as the best of some source remains.
        """
        entries = stored["alternatives"]
        if all("tokens" in entry for entry in entries):
            return entries, {}
        texts = [entry["text"] for entry in entries]
        transcripts = dict(zip(texts, self._transcripts(supervision, stored, texts), strict=True))
        is_usable = [
            "model" not in entry or all(word in self.lexicon for word in likeliest_words(transcripts[entry["text"]]))
            for entry in entries
        ]
        names = source_names(entries)
        if all(is_usable) or not any(is_usable[names.index(name)] for name in names):
            return entries, transcripts
        usable = list(compress(entries, is_usable))
        return usable, {entry["text"]: transcripts[entry["text"]] for entry in usable}


def _texts(supervision: SupervisionSegment, stored: StoredLabels) -> list[str]:
    """The texts that have to be spelled."""
    entries = stored.get("alternatives") or [{"text": supervision.text or ""}]
    return [entry["text"] for entry in entries if "tokens" not in entry]


def _has_choices(piece: Piece) -> bool:
    return isinstance(piece, tuple) and len(piece[1]) > 1


def _with_plain_words(transcript: Sequence[Piece]) -> list[Piece]:
    """A transcript with plain words in place of each spoken form that has only one reading."""
    simplified: list[Piece] = []
    for piece in transcript:
        simplified += likeliest_words([piece]) if isinstance(piece, tuple) and not _has_choices(piece) else [piece]
    return simplified


@contextmanager
def _naming_utterance(supervision: SupervisionSegment) -> Iterator[None]:
    """Turn a `ValueError` of the block into an error of this utterance, with its id in the message."""
    try:
        yield
    except ValueError as error:
        kind = type(error) if isinstance(error, Unusable) else BadTranscript
        raise kind(f"utterance {supervision.id}: {error}") from None
