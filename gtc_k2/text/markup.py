r"""What counts as markup in a typed transcript: NIST's alternations, ``i { saw / sore / @ } it``, and wildcards.

Braces are markup only around a ``/``, so ``{background noise}`` is two words. ``<*>`` is any stretch and ``<any>`` is
any one token. A lone ``*`` may be text, as in ``five * three``, so the caller says whether it is short for ``<*>``;
in a run, as in ``f * * *``, it never is. A backslash makes any mark text: ``\*``, ``\{``, ``\/``, ``\<any>``.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum

from gtc_k2.text.words import normalize, split_words


class Mark(Enum):
    """A piece of markup, by how it is typed."""

    OPEN = "{"
    CLOSE = "}"
    OR = "/"
    NOTHING = "@"
    ANY_STRETCH = "<*>"
    ANY_TOKEN = "<any>"


STAR = "*"
ALTERNATIONS, ANY_STRETCHES, ANY_TOKENS, ESCAPES = "{ a / b }", "<*>", "<any>", "an escaped mark"
LONE_STARS, LOOK_ALIKES = "a lone *", "braces or stars that are text"

_WILDCARDS = {mark.value: mark for mark in (Mark.ANY_STRETCH, Mark.ANY_TOKEN)}
_ESCAPE = re.compile(r"\\([*{}/@]|<\*>|<any>)")
_MAY_BE_MARKED = re.compile(r"[*{}\\]|<any>")
_DELIMITER = re.compile(r"(?<!\\)[{}/]")


def pieces(text: str, star: bool = True) -> list[str | Mark]:
    """The normalised words of ``text`` and its marks, in order. ``star`` says whether a lone ``*`` is a wildcard."""
    if not _MAY_BE_MARKED.search(text):
        return [*split_words(text)]
    text = normalize(text)
    start = 0
    depth = 0
    transcript: list[str | Mark] = []
    for position in [*_alternation_delimiters(text), len(text)]:
        transcript += _words_and_wildcards(text[start:position].split(), star, depth > 0)
        if position < len(text):
            transcript.append(Mark(text[position]))
            depth += (text[position] == "{") - (text[position] == "}")
        start = position + 1
    return transcript


def word_or_wildcard(word: str, star: bool = True) -> str | Mark:
    """The wildcard that ``word`` stands for, or else the word without its escapes."""
    if word == STAR and star:
        return Mark.ANY_STRETCH
    return _WILDCARDS.get(word) or (_ESCAPE.sub(r"\1", word) if isinstance(word, str) else word)


def has_alternations(text: str) -> bool:
    """Whether ``text`` has a ``{ a / b }``."""
    return "/" in text and Mark.OPEN in pieces(text)


@dataclass
class MarkupCounts:
    """Counts of the utterances that have each kind of mark, or text that looks like one, with a first example."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, texts: Iterable[str]) -> None:
        """Count one utterance's transcripts."""
        for kind in {kind for text in texts if _MAY_BE_MARKED.search(text) for kind in _kinds(text)}:
            self.counts[kind] += 1
            self.examples.setdefault(kind, name)

    @property
    def is_in_use(self) -> bool:
        """Whether the corpus has markup that cannot be text, which makes its lone stars markup too."""
        return any(self.counts[kind] for kind in (ALTERNATIONS, ANY_TOKENS, ESCAPES))


def _kinds(text: str) -> list[str]:
    try:
        plain, starred = pieces(text, star=False), pieces(text)
    except ValueError:
        return []  # whatever spells it will name it
    presence = {
        ALTERNATIONS: Mark.OPEN in plain,
        ANY_STRETCHES: Mark.ANY_STRETCH in plain,
        ANY_TOKENS: Mark.ANY_TOKEN in plain,
        ESCAPES: any(map(_ESCAPE.fullmatch, text.split())),
        LONE_STARS: plain != starred,
        LOOK_ALIKES: any(isinstance(piece, str) and {*piece} & {*"{}*"} for piece in starred),
    }
    return [kind for kind, is_there in presence.items() if is_there]


def _alternation_delimiters(text: str) -> list[int]:
    """The positions of the braces that directly hold a slash, and of those slashes."""
    groups: list[list[int]] = []
    positions: list[int] = []
    first_slash = text.find(" / ")
    for match in _DELIMITER.finditer(text):
        if match[0] == "{":
            groups.append([])
        if groups:
            groups[-1].append(match.start())
        if match[0] == "}" and groups:
            group = groups.pop()
            positions += group if len(group) > 2 else []
        elif match[0] == "}" and 0 <= first_slash < match.start():
            raise ValueError(f"the }} at character {match.start() + 1} closes nothing")
    unclosed = [group[0] for group in groups if len(group) > 1]
    if unclosed:
        raise ValueError(f"the {{ at character {unclosed[-1] + 1} is never closed")
    return sorted(positions)


def _words_and_wildcards(words: list[str], star: bool, in_alternation: bool) -> Iterator[str | Mark]:
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if word == Mark.NOTHING.value and in_alternation:
            yield Mark.NOTHING
        else:
            yield word_or_wildcard(word, star and STAR not in (before, after))


def has_marks(text: str, star: bool = True) -> bool:
    """Whether ``text`` has an alternation or a wildcard."""
    return bool(_MAY_BE_MARKED.search(text)) and any(isinstance(piece, Mark) for piece in pieces(text, star))
