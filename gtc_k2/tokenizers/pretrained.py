"""A Hugging Face model's tokenizer. Its blank swaps ids with token 0, as its column of logits does."""

import base64
import importlib.util
import logging
import re
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from gtc_k2.errors import UnknownWord
from gtc_k2.graphs.core.labels import swap_blank
from gtc_k2.text.words import split_words, unicode_forms
from gtc_k2.tokenizers.base import BLANK_SYMBOL, WORD_START, Tokenizer
from gtc_k2.tokenizers.units import UnitTokenizer

logger = logging.getLogger(__name__)

_IPA_LETTER = re.compile("[\u0250-\u02ff]")


def import_transformers() -> ModuleType:
    """The ``transformers`` module, or an error that says how to install it."""
    try:
        import transformers
    except ImportError:
        raise ImportError(
            "pretrained models need torch 2.6 or newer and their extra: pip install '.[pretrained]' in the "
            "gtc-k2 checkout"
        ) from None
    return transformers


def token_names(hf_tokenizer: Any, classes: int) -> dict[int, str]:
    """The name of each of the model's ids that has both a name and a column of logits."""
    names = {model_id: name for name, model_id in hf_tokenizer.get_vocab().items()}
    if _has_unit_table(hf_tokenizer):  # the added tokens of a multilingual table may be another language's
        names |= hf_tokenizer.decoder
    return {model_id: name for model_id, name in names.items() if model_id is not None and model_id < classes}


def _has_unit_table(hf_tokenizer: Any) -> bool:
    return isinstance(getattr(hf_tokenizer, "decoder", None), dict)


class PretrainedTokenizer(Tokenizer):
    """The tokens of a Hugging Face model. `adapt_tokenizer` chooses among its subclasses."""

    kind = "pretrained"

    def __init__(self, hf_tokenizer: Any, classes: int, blank: int) -> None:
        self._hf_tokenizer = hf_tokenizer
        # The model's id for each of ours, and ours for each of the model's.
        self.columns = [swap_blank(token, blank) for token in range(classes)]
        self.names = token_names(hf_tokenizer, classes)
        delimiter = self._delimiter()
        self.separator = None if delimiter is None else self.columns[delimiter]
        shown = self.names | {blank: BLANK_SYMBOL}
        self.symbols = [
            " " if model_id == delimiter else shown.get(model_id, f"<{model_id}>") for model_id in self.columns
        ]
        # Marks such as <s> and <unk> have a column, but stand in no transcript.
        marks = set(hf_tokenizer.all_special_tokens)
        self._text_ids = {
            model_id for model_id, name in self.names.items() if name not in marks or model_id == delimiter
        }
        self._text_ids.discard(blank)

    def _delimiter(self) -> int | None:
        """The model's id for the token between words. transformers adds a ``|`` to a table that lacks one."""
        ids = {name: model_id for model_id, name in self.names.items() if model_id != self.columns[0]}
        # After loading, transformers has a delimiter other than | only among the special tokens.
        settings = self._hf_tokenizer.init_kwargs | self._hf_tokenizer.special_tokens_map
        declared = settings.get("word_delimiter_token")
        names = [] if any(name.startswith(WORD_START) for name in ids) else [" ", "<space>"]
        if declared is not None and str(declared) != self._hf_tokenizer.unk_token:
            in_table = str(declared) in getattr(self._hf_tokenizer, "encoder", ids)
            names.insert(0 if in_table else len(names), str(declared))
        return next((ids[name] for name in names if name in ids), None)

    def _text_ids_of(self, tokens: Sequence[int]) -> list[int]:
        return [self.columns[token] for token in tokens if self.columns[token] in self._text_ids]

    def to_json(self) -> dict[str, object]:
        """The Hugging Face tokenizer's files in Base64, the number of classes, and the model's blank."""
        with tempfile.TemporaryDirectory() as folder:
            self._hf_tokenizer.save_pretrained(folder)
            files = {path.name: base64.b64encode(path.read_bytes()).decode() for path in Path(folder).iterdir()}
        return {"kind": self.kind, "files": files, "classes": len(self.columns), "blank": self.columns[0]}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "PretrainedTokenizer":
        """The tokenizer that `to_json` described."""
        with tempfile.TemporaryDirectory() as folder:
            for name, content in stored["files"].items():
                Path(folder, Path(name).name).write_bytes(base64.b64decode(content))
            hf_tokenizer = import_transformers().AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return adapt_tokenizer(hf_tokenizer, stored["classes"], stored["blank"])


def adapt_tokenizer(hf_tokenizer: Any, classes: int, blank: int) -> PretrainedTokenizer:
    """Our tokenizer for a Hugging Face one, whose model has ``classes`` outputs and the id ``blank`` as its blank."""
    if not _has_unit_table(hf_tokenizer):
        return _SubwordTokenizer(hf_tokenizer, classes, blank)
    if hasattr(hf_tokenizer, "phonemize"):
        return _PhoneTokenizer(hf_tokenizer, classes, blank)
    return _UnitTokenizer(hf_tokenizer, classes, blank)


def _unknown(word: str) -> UnknownWord:
    return UnknownWord(f"{word!r} cannot be spelled in the pretrained model's vocabulary")


class _SubwordTokenizer(PretrainedTokenizer):
    """A vocabulary of pieces, which the Hugging Face tokenizer chooses and joins."""

    def encode(self, text: str) -> list[int]:
        words = split_words(text)
        tokens = self._encoded(" ".join(words))
        if tokens is None:
            raise _unknown(next((word for word in words if self._encoded(word) is None), text))
        return tokens

    def _encoded(self, text: str) -> list[int] | None:
        encodings = (self._hf_tokenizer(form, add_special_tokens=False)["input_ids"] for form in unicode_forms(text))
        usable = [[self.columns[model_id] for model_id in ids] for ids in encodings if self._text_ids.issuperset(ids)]
        if len(usable) > 1:  # a model without <unk> drops the characters that it lacks
            usable.sort(key=lambda tokens: self.decode(tokens) != text)
        return usable[0] if usable else None

    def decode(self, tokens: Sequence[int]) -> str:
        ids = self._text_ids_of(tokens)
        text = self._hf_tokenizer.decode(ids, group_tokens=False, clean_up_tokenization_spaces=False)
        return " ".join(split_words(text))


class _UnitTokenizer(PretrainedTokenizer, UnitTokenizer):
    """A table of units. The encoding in transformers drops the space beside a unit of several characters."""

    def __init__(self, hf_tokenizer: Any, classes: int, blank: int) -> None:
        PretrainedTokenizer.__init__(self, hf_tokenizer, classes, blank)
        units = {self.names[model_id]: self.columns[model_id] for model_id in sorted(self._text_ids)}
        UnitTokenizer.__init__(self, self.symbols, units, getattr(hf_tokenizer, "do_lower_case", False))


class _PhoneTokenizer(_UnitTokenizer):
    """Phones, written as words if there is a word delimiter. Without one, each phone counts as a word."""

    def encode(self, text: str) -> list[int]:
        words = split_words(text)
        is_phonetic = _IPA_LETTER.search(text) or all(word in self._speller for word in words)
        if not is_phonetic and self._phonemizes:
            words = split_words(self._hf_tokenizer.phonemize(" ".join(words).lower()))
        elif self.separator is None or self.names[self.columns[self.separator]] not in words:
            return super().encode(text)
        tokens = [token for phone in words for token in self._spell(phone)]  # transformers' form: "t a | t a"
        return tokens[:-1] if tokens[-1:] == [self.separator] else tokens

    @cached_property
    def _phonemizes(self) -> bool:
        """Whether ordinary spelling is turned into phones, as the model's tokenizer may ask."""
        if self._hf_tokenizer.do_phonemize and not importlib.util.find_spec("phonemizer"):
            logger.warning("transcripts are read as phones; for ordinary spelling, pip install phonemizer")
            return False
        return self._hf_tokenizer.do_phonemize

    def decode(self, tokens: Sequence[int]) -> str:
        if self.separator is not None:
            return super().decode(tokens)
        return " ".join(split_words(" ".join(self.names[model_id] for model_id in self._text_ids_of(tokens))))

    def starts_word(self, token: int) -> bool:
        return self.separator is None
