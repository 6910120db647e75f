"""A new vocabulary for a pretrained encoder: when it is needed, its output layer, and its files."""

import math
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gtc_k2.errors import UnknownWord
from gtc_k2.files import check_version, write_json
from gtc_k2.models.hub import json_file
from gtc_k2.text.words import split_words
from gtc_k2.tokenizers.base import WORD_START, Tokenizer
from gtc_k2.tokenizers.choice import tokenizer_from_json
from gtc_k2.tokenizers.pretrained import PretrainedTokenizer, import_transformers

_TOKENIZER_FILE = "gtc_k2_tokenizer.json"  # in the folder of a model that we gave a new vocabulary
_VERSION = 1
_MAX_UNSPELLABLE_SHARE = 0.05
_MIN_UNSPELLABLE_WORDS = 3  # distinct ones, since a few foreign names are no reason to give up the output layer
_NEW_WEIGHT_SCALE = 0.1


def save_tokenizer(folder: Path, tokenizer: Tokenizer) -> None:
    """Store a new vocabulary in the folder of its model."""
    write_json(folder / _TOKENIZER_FILE, {"version": _VERSION, **tokenizer.to_json()})


def saved_tokenizer(name: str) -> Tokenizer | None:
    """The tokenizer of a model that has taken a new vocabulary."""
    stored = json_file(name, _TOKENIZER_FILE)
    if not stored:
        return None
    check_version(stored.get("version", 1), _VERSION, f"{name}/{_TOKENIZER_FILE}")
    return tokenizer_from_json(stored)


def unspellable_word(tokenizer: Tokenizer, texts: Iterable[str]) -> str | None:
    """A word that shows that the tokenizer lacks the letters of ``texts``, if it does. Letter case does not count."""
    words = Counter(word for text in texts for word in split_words(text) if _is_letters(word))
    unspellable = [word for word in words if not _spells_in_any_case(tokenizer, word)]
    is_common = sum(words[word] for word in unspellable) > _MAX_UNSPELLABLE_SHARE * words.total()
    if is_common and len(unspellable) >= min(_MIN_UNSPELLABLE_WORDS, len(words)):
        return max(unspellable, key=words.__getitem__)
    return None


def _is_letters(word: str) -> bool:
    """Whether the word is free of digits and punctuation, which its spoken form would not have."""
    return all(unicodedata.category(character)[0] in "LM" for character in word)


def _spells_in_any_case(tokenizer: Tokenizer, word: str) -> bool:
    for form in dict.fromkeys([word, word.upper(), word.lower()]):
        with suppress(UnknownWord):
            return bool(tokenizer.encode(form))
    return False


def replace_output_layer(hf_model: Any, tokenizer: Tokenizer, trained: Tokenizer | None) -> list[nn.Parameter]:
    """Give the model an output layer for ``tokenizer``, and return its weights.

    ``trained`` is the tokenizer of the present layer, if that was ever trained. If it has most of the new symbols, as
    when accents are added to an alphabet, those keep their weights. Otherwise the model starts out emitting blanks.
    """
    if hf_model.config.model_type == "granite_speech5_ctc":
        raise ValueError("a Granite encoder reads its own predictions, so it cannot take a new vocabulary")
    layer: Any = [child for child in hf_model.children() if isinstance(child, nn.Linear | nn.Conv1d)][-1]
    classes = len(tokenizer.symbols)
    weight = torch.randn(classes, *layer.weight.shape[1:]) * _NEW_WEIGHT_SCALE / math.sqrt(layer.weight.shape[1])
    bias = torch.zeros(classes)
    shared = _shared_columns(tokenizer, trained) if trained else {}
    if len(shared) > classes / 2:
        weight[list(shared)] = layer.weight.detach()[list(shared.values())]
        bias[list(shared)] = layer.bias.detach()[list(shared.values())]
    else:
        bias[0] = math.log(classes)
    layer.weight = nn.Parameter(weight)
    layer.bias = nn.Parameter(bias)
    setattr(layer, "out_features" if isinstance(layer, nn.Linear) else "out_channels", classes)
    hf_model.config.update({"vocab_size": classes, "pad_token_id": 0})
    for key in ("bos_token_id", "eos_token_id", "blank_token_id"):
        if hasattr(hf_model.config, key):
            setattr(hf_model.config, key, 0 if key == "blank_token_id" else None)
    if getattr(hf_model, "generation_config", None) is not None:
        hf_model.generation_config.pad_token_id = 0
    return [layer.weight, layer.bias]


def model_columns(tokenizer: Tokenizer) -> list[int]:
    """The model's column for each of our ids. They differ where a Hugging Face model's blank is not 0."""
    return tokenizer.columns if isinstance(tokenizer, PretrainedTokenizer) else list(range(len(tokenizer.symbols)))


def _shared_columns(tokenizer: Tokenizer, trained: Tokenizer) -> dict[int, int]:
    """For each new id whose symbol the trained layer has in any letter case, the column of that layer."""
    exact = dict(zip(trained.symbols, model_columns(trained), strict=True))
    columns = {symbol.casefold(): column for symbol, column in exact.items()} | exact
    found = (columns.get(symbol, columns.get(symbol.casefold())) for symbol in tokenizer.symbols)
    return {token: column for token, column in enumerate(found) if column is not None}


def decoding_tokenizer(tokenizer: Tokenizer) -> Any:
    """A Hugging Face tokenizer that turns these ids into the same text, for users of ``from_pretrained``."""
    delimiter = " " if "|" in tokenizer.symbols else "|"
    names = [tokenizer.symbols[0]]
    for symbol in tokenizer.symbols[1:]:
        name = f" {symbol}" if tokenizer.kind == "word" else symbol.replace(WORD_START, " ")
        names.append(delimiter if symbol == " " else name)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vocab.json")
        write_json(path, {name: token for token, name in enumerate(names)})
        marks = {"pad_token": names[0], "bos_token": None, "eos_token": None, "word_delimiter_token": delimiter}
        return import_transformers().Wav2Vec2CTCTokenizer(str(path), **marks)
