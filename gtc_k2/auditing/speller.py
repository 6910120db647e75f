"""Reads transcripts for one acoustic model, spells them in its tokens, and places their words in its frames."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from lhotse import SupervisionSegment

from gtc_k2.auditing.edits import Phrase
from gtc_k2.auditing.transcript import Transcript
from gtc_k2.data.features.filterbanks import padded
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.stored_labels import hypothesis_text
from gtc_k2.decoding.alignment import Alignment, align
from gtc_k2.errors import BadTranscript, Unusable
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.lexicon import Lexicon
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.text.spoken.forms import SpokenWord, likeliest_words
from gtc_k2.text.words import join_units, normalize, split_units, split_words
from gtc_k2.tokenizers.base import WORD_START


class PlacedWord(NamedTuple):
    """A written word by its position in the transcript, with the reading and the frames that the aligner chose."""

    position: int
    spoken: Phrase
    start: int
    end: int


class AlignedWords(NamedTuple):
    """The words that take frames, but not those with wildcards, and the class of each frame."""

    words: list[PlacedWord]
    path: list[int]


class Speller:
    """Reads transcripts as a `Labeller` does, and spells them and their rivals in the acoustic model's tokens."""

    def __init__(self, labeller: Labeller, merge_repeated: bool) -> None:
        self._labeller = labeller
        self.merge_repeated = merge_repeated
        self.tokenizer = labeller.tokenizer
        has_pronunciations = labeller.config.lexicon is not None
        # A plain lexicon remembers each word's tokens, where the labeller's would encode every rival sentence anew.
        self.lexicon = (
            labeller.lexicon if has_pronunciations else Lexicon(self.tokenizer.encode, self.tokenizer.separator)
        )
        self.tokens_are_words = self.tokenizer.kind == "word" and not has_pronunciations
        self.spells_letters = self.tokenizer.kind != "word" and not has_pronunciations
        # In a script without spaces each character is a word, unless that would add marks to its pieces.
        self._splits_text = self.spells_letters and not any(WORD_START in name for name in self.tokenizer.symbols)

    def transcript(self, supervision: SupervisionSegment) -> Transcript:
        """The supervision's text, or the best of its stored alternatives. It is `Unusable` if it cannot be spelled."""
        text = hypothesis_text(supervision)
        if text is None:
            self._labeller.check(supervision)  # which knows why there is none
            raise BadTranscript(f"utterance {supervision.id}: it has a stored graph, but no transcript")
        try:
            pieces = self._labeller.transcript(supervision, " ".join(split_units(text)) if self._splits_text else text)
            for word in likeliest_words(pieces):
                self.lexicon.spellings(word)
        except ValueError as error:
            kind = type(error) if isinstance(error, Unusable) else BadTranscript
            raise kind(f"utterance {supervision.id}: {error}") from None
        return Transcript.of(normalize(text), pieces)

    def units(self, text: str) -> Phrase:
        """The words by which spoken texts are compared."""
        return tuple(split_units(text) if self.spells_letters else split_words(text))

    def spell(self, units: Sequence[str]) -> list[int] | LabelGraph:
        """The label of what `units` gave."""
        return self.lexicon.spell(units if self._splits_text else self.joined(units).split())

    def joined(self, units: Sequence[str]) -> str:
        """The text of what `units` gave."""
        return join_units(units) if self.spells_letters else " ".join(units)

    def aligned(
        self, transcripts: Sequence[Transcript], log_probs: Sequence[torch.Tensor]
    ) -> list[AlignedWords | None]:
        """The forced alignment of each transcript to its ``[frames, classes]``, or None where those are too few."""
        classes = len(self.tokenizer.symbols)
        labels = [self.lexicon.compose(transcript.graph, classes).project() for transcript in transcripts]
        batch, lengths = padded(log_probs)
        alignments = align(batch, GraphBatch.build(labels, merge_repeated=self.merge_repeated), lengths)
        return [*map(self._placed, transcripts, alignments)]

    def _placed(self, transcript: Transcript, alignment: Alignment) -> AlignedWords | None:
        if alignment.score == -math.inf:
            return None
        positions = [position for position, word in enumerate(transcript.words) for _ in word]
        spans = defaultdict(list)
        tokens = [int(span.label) for span in alignment.tokens]
        for span in alignment.grouped(self.lexicon.word_spans(transcript.graph, tokens)):
            if isinstance(span.label, SpokenWord):
                spans[positions[span.label.position]].append(span)
        for position in transcript.wildcards:
            spans.pop(position, None)
        words = [
            PlacedWord(position, self.units(" ".join(str(span.label) for span in said)), said[0].start, said[-1].end)
            for position, said in spans.items()
        ]
        return AlignedWords(words, alignment.frames)
