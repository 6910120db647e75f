"""A transcript as the written words that can be suspected."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from gtc_k2.auditing.edits import Edit
from gtc_k2.graphs.builders.word_graph import WordGraph
from gtc_k2.scoring.nearest_path import nearest_path
from gtc_k2.text.markup import STAR, Mark
from gtc_k2.text.spoken.forms import Piece, as_alternations
from gtc_k2.text.spoken.punctuation import is_silent
from gtc_k2.text.spoken.verbalizer import spoken_forms

_WILDCARDS = Mark.ANY_STRETCH, Mark.ANY_TOKEN
_CHARACTER = re.compile(r"(?:\\(?=[*{}/@<]))?\S")  # with its escape, if it has one


@dataclass
class Transcript:
    """A transcript, in which an alternation counts as one written word. ``words`` has the pieces of each."""

    text: str
    words: list[list[Piece]]

    @classmethod
    def of(cls, text: str, pieces: Iterable[Piece]) -> "Transcript":
        """The transcript of a normalised text and its pieces."""
        words: list[list[Piece]] = []
        depth = 0
        for piece in pieces:
            if not depth:
                words.append([])
            words[-1].append(piece)
            depth += (piece is Mark.OPEN) - (piece is Mark.CLOSE)
        return cls(text, words)

    @cached_property
    def spans(self) -> list[tuple[int, int]]:
        """Where each word begins and ends in ``text``. The pieces have all its characters but spaces and escapes."""
        characters = [match.span() for match in _CHARACTER.finditer(self.text)]
        spans = []
        count = 0
        for word in self.words:
            first = count
            for piece in word:
                is_star = piece is Mark.ANY_STRETCH and self.text[characters[count][0]] == STAR
                count += 1 if is_star else len(_CHARACTER.findall(as_typed(piece)))
            spans.append((characters[first][0], characters[count - 1][1]))
        return spans

    @cached_property
    def wildcards(self) -> list[int]:
        """The positions of the words that are, or hold, a wildcard."""
        return [position for position, word in enumerate(self.words) if any(piece in _WILDCARDS for piece in word)]

    @cached_property
    def graph(self) -> WordGraph:
        """Every way to say the transcript. Each of its words is a `SpokenWord`, which knows its piece."""
        pieces = chain.from_iterable(self.words)
        return WordGraph.of_pieces([(piece, {piece: 1.0}) if isinstance(piece, str) else piece for piece in pieces])

    def accepts(self, edit: Edit) -> bool:
        """Whether the edit only chooses another reading or alternative of its words, or writes them in another way."""
        choices = as_alternations(chain.from_iterable(self.words[edit.first : edit.end]))
        written = nearest_path(choices, edit.heard)
        if letters_of(*written) == letters_of(*edit.heard):
            return True
        if not any(map(str.isdigit, "".join(edit.heard))):
            return False
        read_aloud = nearest_path(as_alternations(spoken_forms(edit.heard)), [word.lower() for word in written])
        return letters_of(*written) == letters_of(*read_aloud)


def as_typed(piece: Piece) -> str:
    """A word or a mark as the transcript has it, but without escapes."""
    if isinstance(piece, Mark):
        return piece.value
    return piece if isinstance(piece, str) else piece[0]


def ends_sentence(text: str) -> bool:
    """Whether a word after ``text`` would begin a sentence."""
    return text.rstrip()[-1:] in ("", ".", "?", "!")


def letters_of(*words: str) -> str:
    """The words without case, punctuation and spaces, none of which can be heard."""
    return "".join(character for character in "".join(words).lower() if not is_silent(character))
