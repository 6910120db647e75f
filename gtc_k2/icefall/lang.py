"""icefall's lang folder: its symbol tables, its lexicon L, its language model G and its decoding graph HLG."""

import logging
import math
import re
from functools import cached_property
from pathlib import Path

import numpy as np

from gtc_k2.files import AnyPath
from gtc_k2.graphs.builders.lexicon import Lexicon
from gtc_k2.graphs.core.fsa import Fsa, import_k2
from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.symbol_table import AnySymbols, SymbolTable
from gtc_k2.graphs.formats.fst_text import read_symbols
from gtc_k2.icefall.archive import Ragged
from gtc_k2.icefall.lexicon_fst import pronunciations
from gtc_k2.icefall.saved_fsa import SavedFsa
from gtc_k2.lm.arpa import read_arpa
from gtc_k2.lm.fst import is_fst_text, read_fst_lm
from gtc_k2.lm.ngram import NGramModel

logger = logging.getLogger(__name__)

_LEXICONS = "L.pt", "L_disambig.pt", "Linv.pt"
_LANGUAGE_MODELS = "G.fst.txt", "../lm/G.fst.txt", "../lm/G_3_gram.fst.txt"  # compile_hlg.py reads the last two
_DISAMBIGUATION = re.compile(r"#\d+")
_TAG = re.compile(r"<.*>")
_SEPARATORS = "|", "<space>"  # what a folder may call a model's space


def read_lang(
    folder: AnyPath,
    *,
    lm: AnyPath | None = None,
    symbols: "AnySymbols | None" = None,
    blank: int = 0,
    cache_dir: AnyPath | None = None,
) -> "Lang":
    """Read an icefall lang folder, without running code from its files. L, G and HLG are read when first used.

    Args:
        folder: Has ``tokens.txt`` and ``words.txt``, and usually ``L.pt`` and ``HLG.pt``.
        lm: A ``G.fst.txt`` or an ARPA file, which is used in place of the folder's G and of its ``HLG.pt``.
        symbols: The acoustic model's tokens, to which the folder's are mapped by name. By default they are the same.
        blank: The model's blank, if ``symbols`` is given.
        cache_dir: As in `read_arpa`, if ``lm`` is an ARPA file.
    """
    return Lang(Path(folder), None if lm is None else Path(lm), SymbolTable.of(symbols), blank, cache_dir)


def lang_files(folder: AnyPath) -> list[Path]:
    """The files that `read_lang` may read for this folder."""
    candidates = [Path(folder, name) for name in ("tokens.txt", "words.txt", "HLG.pt")]
    candidates += filter(None, (_first_file(Path(folder), names) for names in (_LEXICONS, _LANGUAGE_MODELS)))
    return [path for path in candidates if path.is_file()]


class Lang:
    """An icefall lang folder, made by `read_lang`. Token ids are the acoustic model's, and word ids the folder's.

    Attributes:
        tokens: The model's tokens, as a `SymbolTable`.
        words: The table of ``words.txt``.
        blank: The model's blank.
        has_hlg: Whether the folder has an ``HLG.pt``, and no other language model was asked for.
    """

    def __init__(
        self,
        folder: Path,
        lm_file: Path | None,
        symbols: SymbolTable | None,
        blank: int,
        cache_dir: AnyPath | None = None,
    ) -> None:
        for name in ("tokens.txt", "words.txt"):
            if not (folder / name).is_file():
                raise ValueError(f"{folder} is not a lang folder: it has no {name}")
        if symbols is None and blank != 0:
            raise ValueError(f"icefall's blank is 0; for blank={blank}, also pass the model's tokens as symbols=")
        self.folder = folder
        self.blank = blank
        self.words = SymbolTable(read_symbols(folder / "words.txt"))
        self.has_hlg = lm_file is None and (folder / "HLG.pt").is_file()
        self._lm_file = lm_file or _first_file(folder, _LANGUAGE_MODELS)
        self._cache_dir = cache_dir
        names = {label: name for name, label in read_symbols(folder / "tokens.txt").items() if label}
        self._marks = {label for label, name in names.items() if _DISAMBIGUATION.fullmatch(name)}
        names = {label: name for label, name in names.items() if label not in self._marks}
        self.tokens = SymbolTable({0: "<blk>"} | names) if symbols is None else symbols
        self._ids = self._model_ids(names)

    def __repr__(self) -> str:
        return f"Lang({str(self.folder)!r})"

    @cached_property
    def lexicon(self) -> Lexicon:
        """The pronunciations and the optional silence of ``L.pt``, or else of ``L_disambig.pt`` or ``Linv.pt``."""
        path = _first_file(self.folder, _LEXICONS)
        if path is None:
            raise ValueError(f"{self.folder} has no lexicon: none of {', '.join(_LEXICONS)}")
        transducer = SavedFsa.read(path)
        try:
            content = pronunciations(transducer, path.name == "Linv.pt", self._marks)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        silences = [] if content.silence is None else [content.silence]
        used = {token for ways in content.spellings.values() for tokens in ways for token in tokens}
        self._check_labels(path, [*used, *silences], [*content.spellings])
        spellings: dict[str, dict[tuple[int, ...], float]] = {}
        for word, ways in content.spellings.items():
            for tokens, probability in ways.items():
                mapped = tuple([self._ids[token] for token in tokens])
                if None not in mapped:
                    spellings.setdefault(self.words[word], {})[mapped] = probability  # type: ignore[index]
        return Lexicon(
            spellings,
            self.tokens.find(" "),
            name=str(path),
            symbols=self.tokens,
            silence=None if content.silence is None else self._ids[content.silence],
            silence_probability=content.silence_probability,
        )

    @cached_property
    def lm(self) -> NGramModel | None:
        """The language model, if there is one: ``G.fst.txt`` in the folder, or else in ``../lm`` as icefall has it."""
        if self._lm_file is None:
            return None
        logger.info("reading the language model %s", self._lm_file)
        if is_fst_text(self._lm_file):
            return read_fst_lm(self._lm_file, self.words)
        return read_arpa(self._lm_file, cache_dir=self._cache_dir)

    def hlg(self, *, lm_weight: float = 1.0, word_bonus: float = 0.0) -> Fsa:
        """``HLG.pt`` as a ``k2.Fsa``, with its scores times ``lm_weight`` and with ``word_bonus`` for each word.

        As in icefall, the attribute ``lm_scores`` is a copy of the scores, which a lattice then has apart.
        """
        import_k2()
        if not (0 <= lm_weight < math.inf and math.isfinite(word_bonus)):
            raise ValueError(f"lm_weight ({lm_weight}) must be 0 or more, and it and word_bonus ({word_bonus}) finite")
        path = self.folder / "HLG.pt"
        graph = SavedFsa.read(path)
        words = graph.attributes.get("aux_labels")
        if isinstance(words, np.ndarray) and words.ndim == 1:
            words = Ragged(np.arange(len(words) + 1), words)
        if graph.tensor.ndim != 2 or not len(graph.rows) or not isinstance(words, Ragged):
            raise ValueError(f"{path} is not a decoding graph: it must be one FSA, with words as aux_labels")
        separator = self.tokens.find(" ")
        if separator is not None and separator not in self._ids.values():
            raise ValueError(f"the model writes a space between words, and {path} has no such token; use L.pt and G")
        self._check_labels(path, _distinct(graph.labels), _distinct(words.values))

        scores = graph.scores
        np.multiply(scores, lm_weight, out=scores, where=scores > -np.inf)
        scores += word_bonus * np.diff(np.append(0, np.cumsum(words.values > 0))[words.splits])
        new_labels = np.full(graph.labels.max() + 2, FINAL, np.int32)  # the last is what FINAL indexes
        for label, token in {0: self.blank, **self._ids}.items():
            if label < len(new_labels) - 1:
                new_labels[label] = self.blank if token is None else token
        scores[(new_labels[graph.labels] == self.blank) & (graph.labels > 0)] = -np.inf  # tags that the model lacks
        graph.labels[:] = new_labels[graph.labels]
        token_starts = graph.attributes.pop("tokens", None)
        graph.attributes.pop("labels_sym", None)
        if isinstance(token_starts, np.ndarray) and token_starts.ndim == 1:
            # As everywhere in k2, 0 is no token, so the model's token 0 has the blank's id.
            tokens = np.where(graph.labels == 0, self.blank, graph.labels)
            graph.attributes["tokens"] = np.where(token_starts != 0, tokens, 0).astype(np.int32)
        graph.attributes["lm_scores"] = scores.copy()
        fsa = graph.to_fsa()
        fsa.blank = self.blank
        fsa.word_symbols = dict(self.words)
        return fsa

    def _model_ids(self, names: dict[int, str]) -> dict[int, int | None]:
        """The model's id for each of the folder's tokens. It may lack only tags such as ``<unk>``, which get None."""
        ids = {}
        for label, name in names.items():
            token = self.tokens.find(name)
            ids[label] = self.tokens.find(" ") if token is None and name in _SEPARATORS else token
            if ids[label] == self.blank:
                raise ValueError(f"{name!r} is a token in {self.folder / 'tokens.txt'}, but is the model's blank")
        missing = [name for label, name in names.items() if ids[label] is None and not _TAG.fullmatch(name)]
        if missing:
            is_miscased = any(self.tokens.find(twin) for twin in (missing[0].lower(), missing[0].upper()))
            raise ValueError(
                f"the model lacks {len(missing):,} of the {len(names):,} tokens in {self.folder / 'tokens.txt'}, such "
                f"as {missing[0]!r}; {'check the letter case' if is_miscased else 'use the folder of its own tokens'}"
            )
        used = {self.blank, *ids.values()}
        unused = [name for token, name in self.tokens.items() if token not in used and name.strip()]
        if unused := [name for name in unused if not _TAG.fullmatch(name)]:
            logger.warning("%s lacks %d of the model's tokens, such as %r", self.folder, len(unused), unused[0])
        return ids

    def _check_labels(self, path: Path, tokens: list[int], words: list[int]) -> None:
        """Refuse a graph whose labels are not those of the folder's tables."""
        for labels, table, name in ((tokens, self._ids, "tokens.txt"), (words, self.words, "words.txt")):
            unknown = [label for label in labels if label not in table]
            if unknown:
                raise ValueError(f"{path} has the label {unknown[0]}, so it was made with another {name} than this")


def _first_file(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _distinct(labels: np.ndarray) -> list[int]:
    """The distinct labels above 0."""
    return np.unique(labels[labels > 0]).tolist()
