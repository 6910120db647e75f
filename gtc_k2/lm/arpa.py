"""Reads ARPA files, a block of lines at a time."""

import gzip
import io
import re
import zlib
from itertools import pairwise
from pathlib import Path
from typing import TextIO

import numpy as np

from gtc_k2.files import AnyPath
from gtc_k2.lm.arpa_lines import Rows, Spellings, number_words, parse_lines
from gtc_k2.lm.back_off import END
from gtc_k2.lm.cache import cached_model
from gtc_k2.lm.ngram import NGramModel
from gtc_k2.lm.ngram_trie import START, NGramTrie
from gtc_k2.text.words import normalize

MAX_NGRAMS = 500_000_000

_BLOCK_CHARACTERS = 2**18
_BLOCK_WORDS = 2**15
_COUNT = re.compile(r"ngram\s+(\d{1,3})\s*=\s*(\d{1,18})")
_BACK_OFF_WEIGHT = re.compile(r"-?\d*\.\d+(e-?\d+)?")


def read_arpa(path: AnyPath, *, cache_dir: AnyPath | None = None) -> NGramModel:
    """Read a language model from an ARPA file, gzipped or not, with any text before its ``\\data\\`` line.

    An n-gram's context and suffix need not be listed. Words are normalised to NFC, and of two n-grams that are then
    equal, the likelier one counts.

    Args:
        path: The file.
        cache_dir: Keeps the parsed model, so that a file with the same content then loads many times faster.
    """
    if cache_dir is not None:
        return cached_model(path, read_arpa, cache_dir)
    opener = gzip.open if Path(path).suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as text:
        try:
            return _ArpaReader(path, text).read()
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path}: {error}") from None


def parse_arpa(text: str) -> NGramModel:
    """`read_arpa` for the content of a file."""
    return _ArpaReader("the ARPA text", io.StringIO(text)).read()


class _Vocabulary:
    """Numbers the words of a file. Spellings that differ only in their Unicode form share a number."""

    def __init__(self) -> None:
        self.numbers = {"<s>": START, "</s>": END}
        self._spellings = Spellings(np.zeros(0, np.uint8), np.zeros(1, np.int64), np.zeros(0, np.int32))
        self._word_numbers = np.zeros(0, np.int32)  # by spelling
        self._size = 0

    def look_up(self, data: np.ndarray, spans: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The number of the word at each of ``[words, 2]`` spans, and the words that are new."""
        self._reserve(len(spans), len(data))
        spelling_numbers = np.empty(len(spans), np.int32)
        known = self._size
        self._size = number_words(self._spellings, known, data, spans, spelling_numbers)
        splits = self._spellings.splits[known : self._size + 1]
        text = self._spellings.text[splits[0] : splits[-1]].tobytes()
        words = [normalize(text[start:end].decode()) for start, end in pairwise((splits - splits[0]).tolist())]
        new_words = [word for word in words if word not in self.numbers]
        self._word_numbers[known : self._size] = [self.numbers.setdefault(w, len(self.numbers) - 1) for w in words]
        return self._word_numbers[spelling_numbers], new_words

    def _reserve(self, words: int, characters: int) -> None:
        text, splits, _ = self._spellings
        words += self._size
        characters += int(splits[self._size])
        if words < len(splits) and characters <= len(text):
            return
        capacity = 1 << words.bit_length()
        self._word_numbers = np.resize(self._word_numbers, capacity)
        self._spellings = Spellings(
            np.zeros(2 * characters, np.uint8), np.zeros(capacity + 1, np.int64), np.zeros(2 * capacity, np.int32)
        )
        spans = np.column_stack([splits[: self._size], splits[1 : self._size + 1]])
        text.flags.writeable = False  # the same type as a block's bytes, so that the kernel compiles once
        number_words(self._spellings, 0, text, spans, np.empty(self._size, np.int32))


class _ArpaReader:
    """One pass over an open file, which keeps track of its place for error messages."""

    def __init__(self, path: AnyPath, text: TextIO) -> None:
        self._path = path
        self._text = text
        self._block = b""
        self._position = 0  # where the block's next line begins
        self._lines_before = 0  # the lines of earlier blocks
        self._vocabulary = _Vocabulary()

    def read(self) -> NGramModel:
        counts = self._header()
        trie = NGramTrie(counts)
        for order, count in enumerate(counts, 1):
            if count == 0 and self._peek() != f"\\{order}-grams:":
                continue
            self._expect(f"\\{order}-grams:")
            listed = self._section(trie, order)
            if not self._peek():
                raise self._error(f"the file is cut short, after {listed:,} of its {count:,} {order}-grams")
            if listed != count:
                raise self._error(f"the header says ngram {order}={count}, but {listed} are listed above this line")
        self._expect("\\end\\")
        words = list(self._vocabulary.numbers)[1:]
        del self._vocabulary
        arrays = trie.finish(len(words))
        if not (arrays.scores[arrays.words == END] > -np.inf).any():
            raise ValueError(f"{self._path} never ends a sentence: no n-gram gives </s> a probability")
        return NGramModel(words, arrays)

    def _header(self) -> list[int]:
        """The declared number of n-grams of each order."""
        while (line := self._peek()) != "\\data\\":
            if not line:
                raise ValueError(
                    f"{self._path} has no \\data\\ line: a language model must be an ARPA file in UTF-8, not a binary"
                )
            self._skip_line()
        self._skip_line()
        counts: list[int] = []
        while (declared := _COUNT.fullmatch(self._peek())) and int(declared[1]) == len(counts) + 1:
            counts.append(int(declared[2]))
            if sum(counts) > MAX_NGRAMS:
                raise self._error(f"a model is limited to {MAX_NGRAMS:,} n-grams; prune it")
            self._skip_line()
        if not counts:
            raise self._unexpected("ngram 1=COUNT")
        return counts

    def _section(self, trie: NGramTrie, order: int) -> int:
        """Add the n-grams up to the next heading, and return their number."""
        size = _BLOCK_WORDS // order
        rows = Rows(np.empty(size, np.float32), np.empty(size, np.float32), np.empty((size, order, 2), np.int64))
        listed = 0
        while (line := self._peek()) and not line.startswith("\\"):
            data = np.frombuffer(self._block, np.uint8)
            count, self._position, is_faulty = parse_lines(data, self._position, rows)
            if is_faulty:
                raise self._unexpected(f"a log probability, {order} word(s) and perhaps a back-off weight")
            ngrams = self._word_numbers(data, rows.spans[:count].reshape(-1, 2), order).reshape(count, order)
            trie.add(ngrams, rows.scores, rows.back_offs)
            listed += count
        return listed

    def _word_numbers(self, data: np.ndarray, spans: np.ndarray, order: int) -> np.ndarray:
        try:
            numbers, new_words = self._vocabulary.look_up(data, spans)
        except UnicodeDecodeError as error:
            self._position = next(start for start, end in spans if self._block[start:end] == error.object)
            raise self._error("this is not UTF-8 text; save the file as UTF-8") from None
        # On a line that lacks a word, the back-off weight would pass for one.
        weight = next(filter(_BACK_OFF_WEIGHT.fullmatch, new_words), None) if order > 1 else None
        if weight is not None:
            self._position = spans[np.argmax(numbers == self._vocabulary.numbers[weight]), 0]
            raise self._error(f"expected {order} words, but {weight} is not among the 1-grams")
        return numbers

    def _peek(self) -> str:
        """Move to the next line that is not empty, and return it. At the end of the file it is empty."""
        while True:
            if self._position == len(self._block):
                text = self._text.read(_BLOCK_CHARACTERS) + self._text.readline()
                if not text:
                    return ""
                self._lines_before += int(np.count_nonzero(np.frombuffer(self._block, np.uint8) == ord("\n")))
                self._block = (text if text.endswith("\n") else text + "\n").encode(errors="surrogateescape")
                self._position = 0
            line = self._block[self._position : self._block.index(b"\n", self._position)].strip(b" \t")
            if line:
                return line.decode(errors="replace")
            self._skip_line()

    def _skip_line(self) -> None:
        self._position = self._block.index(b"\n", self._position) + 1

    def _expect(self, heading: str) -> None:
        if self._peek() != heading:
            raise self._unexpected(heading)
        self._skip_line()

    def _unexpected(self, expected: str) -> ValueError:
        line = self._peek()
        return self._error(f"expected {expected}, " + (f"not {line[:80]!r}" if line else "but the file is cut short"))

    def _error(self, cause: str) -> ValueError:
        line = self._lines_before + self._block.count(b"\n", 0, min(self._position, len(self._block) - 1)) + 1
        return ValueError(f"{self._path}, line {line}: {cause}")
