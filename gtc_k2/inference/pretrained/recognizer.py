"""A Hugging Face CTC model as a `Recognizer`."""

import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from gtc_k2.config import Config
from gtc_k2.experiment.process_group import choose_device
from gtc_k2.files import AnyPath, atomic
from gtc_k2.inference.pretrained.blank import choose_blank, emitted_class, remember_blank
from gtc_k2.inference.pretrained.front_ends import ExtractorFrontEnd, FrozenLayersFrontEnd
from gtc_k2.inference.pretrained.vocabulary import (
    decoding_tokenizer,
    model_columns,
    replace_output_layer,
    save_tokenizer,
    saved_tokenizer,
)
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.models.config import ModelConfig
from gtc_k2.models.hub import (
    HUB_PREFIX,
    adapter_file,
    from_pretrained,
    has_weights,
    is_seq2seq,
    json_file,
    load_model,
    model_file,
)
from gtc_k2.models.precision import inference_dtype
from gtc_k2.models.pretrained import (
    InputLayout,
    TopLayers,
    WholeModel,
    freeze,
    is_separable,
    measure_layout,
    utterance_logits,
)
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.pretrained import PretrainedTokenizer, adapt_tokenizer

logger = logging.getLogger(__name__)

_MAX_LISTED_LANGUAGES = 10
_TOKENIZER_FILES = ("vocab.json", "tokenizer.json", "tokenizer_config.json")


@dataclass(eq=False)
class PretrainedRecognizer(Recognizer):
    """A recognizer that keeps the Hugging Face objects that it was made from."""

    network: Any
    processors: tuple[Any, Any]  # the feature extractor and the tokenizer
    has_new_vocabulary: bool

    def save(self, path: AnyPath) -> None:
        """Write a folder that ``from_pretrained`` loads."""
        with atomic(path) as temporary:
            for part in (self.network, *self.processors):
                part.save_pretrained(temporary)
            if self.has_new_vocabulary:
                save_tokenizer(temporary, self.tokenizer)


class _Parts(NamedTuple):
    """The parts of a Hugging Face model as they are loaded, on the CPU."""

    hf_model: Any
    extractor: Any
    hf_tokenizer: Any  # None unless `tokenizer` was made from it
    front_end: ExtractorFrontEnd
    tokenizer: Tokenizer | None
    missing_weights: list[str]
    emitted: int | None  # the model's id of the class that it gives for noise


def load_pretrained(name: str, config: Config, tokenizer: Tokenizer | None = None) -> PretrainedRecognizer:
    """The model of a hub name or a folder, on its device, with the layers frozen that ``config`` does not train.

    With a ``tokenizer`` other than the model's, it gets a new output layer.
    """
    parts = _load_parts(name, config.model)
    tokenizer = tokenizer or _required(parts.tokenizer, name)
    new_weights = []
    if parts.tokenizer is None or parts.tokenizer.fingerprint != tokenizer.fingerprint:
        logger.info("%s gets a new output layer for %d tokens", name, len(tokenizer.symbols) - 1)
        trained = None if _lacks_output_layer(parts.missing_weights) else parts.tokenizer
        new_weights = replace_output_layer(parts.hf_model, tokenizer, trained)
        missing = [key for key in parts.missing_weights if not _lacks_output_layer([key])]
        parts = parts._replace(hf_tokenizer=None, missing_weights=missing, emitted=None)
    else:
        tokenizer = parts.tokenizer
    columns = model_columns(tokenizer)
    remember_blank(columns[0], parts.hf_model.config)
    hf_model = parts.hf_model.to(choose_device(config.device))
    train_layers = config.model.train_layers
    trained_modules = freeze(hf_model, train_layers)
    front_end = parts.front_end
    layout = measure_layout(hf_model, front_end.input_shape, *front_end.probes)
    _log_choices(name, parts, tokenizer, front_end.frame_seconds * layout.subsampling)
    dtype = inference_dtype(hf_model, config.inference_precision)
    model: torch.nn.Module = WholeModel(hf_model, columns, layout, trained_modules, dtype)
    if train_layers is not None and is_separable(hf_model):
        cache_dir = config.features.cache_dir
        front_end = FrozenLayersFrontEnd(parts.extractor, hf_model, layout, train_layers, cache_dir, dtype)
        model = TopLayers(hf_model, columns, train_layers, dtype)
    has_new_vocabulary = parts.hf_tokenizer is None
    processors = (parts.extractor, decoding_tokenizer(tokenizer) if has_new_vocabulary else parts.hf_tokenizer)
    return PretrainedRecognizer(
        *(config.model, front_end, model.eval(), tokenizer, True, hf_model, processors, has_new_vocabulary),
        new_weights=new_weights,
    )


def load_pretrained_tokenizer(name: str, config: ModelConfig) -> Tokenizer:
    """The tokenizer that `load_pretrained` gives. Its blank depends on the model's weights, if it has any."""
    if has_weights(name):
        return _required(_load_parts(name, config).tokenizer, name)
    check_ctc(name)
    hf_config = from_pretrained("AutoConfig", name)
    hf_tokenizer = _load_tokenizer(name, config.language)
    return adapt_tokenizer(
        hf_tokenizer, hf_config.vocab_size, choose_blank(name, config.blank, hf_tokenizer, hf_config, None)
    )


def trained_tokenizer(name: str, config: ModelConfig) -> Tokenizer | None:
    """The model's tokenizer, or None if it lacks that or a trained output layer, as a bare encoder does."""
    parts = _load_parts(name, config)
    return None if _lacks_output_layer(parts.missing_weights) else parts.tokenizer


def check_ctc(name: str) -> None:
    """Refuse a model that writes text with a decoder."""
    if is_seq2seq(name):
        raise ValueError(
            f"{name} is a sequence-to-sequence model, and this needs a CTC model; it can only decode and pseudo-label "
            "(in Python, through load_teacher)"
        )


def languages_of(name: str) -> list[str]:
    """The languages for which an MMS model has a table of tokens. Other models have none."""
    return [key for key, table in json_file(name, "vocab.json").items() if isinstance(table, dict)]


def _load_parts(name: str, config: ModelConfig) -> _Parts:
    check_ctc(name)
    extractor = from_pretrained("AutoFeatureExtractor", name)
    tokenizer = saved_tokenizer(name)
    has_tokenizer = tokenizer is None and any(model_file(name, file_name) for file_name in _TOKENIZER_FILES)
    hf_tokenizer = _load_tokenizer(name, config.language) if has_tokenizer else None
    # transformers refuses to build a CTC model of a bare encoder that states no number of classes.
    classes = {} if json_file(name, "config.json").get("vocab_size", 1) else {"vocab_size": 2}
    hf_model, missing_weights = load_model("AutoModelForCTC", name, **classes | _config_changes(name, config))
    front_end = ExtractorFrontEnd(extractor)
    emitted = None
    if hf_tokenizer is not None:
        if config.language is not None:
            _load_adapter(name, hf_model, hf_tokenizer, config.language)
        if not _lacks_output_layer(missing_weights):  # a new output layer says nothing of the blank
            with torch.no_grad():
                logits = utterance_logits(hf_model, InputLayout(front_end.input_shape), front_end.probes[0])
            emitted = emitted_class(logits)
        blank = choose_blank(name, config.blank, hf_tokenizer, hf_model.config, emitted)
        tokenizer = adapt_tokenizer(hf_tokenizer, hf_model.config.vocab_size, blank)
    return _Parts(hf_model, extractor, hf_tokenizer, front_end, tokenizer, missing_weights, emitted)


def _config_changes(name: str, config: ModelConfig) -> dict[str, Any]:
    """``model.arguments``, for the model that ``model.pretrained`` names and not for its teachers."""
    if not config.arguments or (config.pretrained or "").removeprefix(HUB_PREFIX) != name:
        return {}
    known = from_pretrained("AutoConfig", name).to_dict()
    if unknown := [key for key in config.arguments if key not in known]:
        raise ValueError(f"model.arguments has {unknown[0]}, which is not in the configuration of {name}")
    return config.arguments


def _lacks_output_layer(missing_weights: list[str]) -> bool:
    return any("_head." in key for key in missing_weights)


def _required(tokenizer: Tokenizer | None, name: str) -> Tokenizer:
    if tokenizer is None:
        raise ValueError(f"{name} has no tokenizer; give it one by training it on transcripts, as model.pretrained")
    return tokenizer


def _log_choices(name: str, parts: _Parts, tokenizer: Tokenizer, frame_seconds: float) -> None:
    """Log what was chosen, and what speaks against it."""
    columns = model_columns(tokenizer)
    names = tokenizer.names if isinstance(tokenizer, PretrainedTokenizer) else dict(enumerate(tokenizer.symbols))

    def describe(token: int) -> str:
        class_id = columns[token]
        return f"{names[class_id]!r} (id {class_id})" if class_id in names else f"id {class_id}"

    delimiter = "none" if tokenizer.separator is None else describe(tokenizer.separator)
    message = "%s: blank %s, word delimiter %s, %d Hz, frames of %g ms"
    logger.info(message, name, describe(0), delimiter, parts.front_end.sample_rate, 1000 * frame_seconds)
    if missing := parts.missing_weights:
        logger.warning("%s lacks %d weights, such as %s, which start untrained", name, len(missing), missing[0])
    if parts.emitted is not None and (token := columns[parts.emitted]) not in (0, tokenizer.separator):
        message = "%s emits %s for noise, and not %s; if that is its blank, set model.blank=%d"
        logger.warning(message, name, describe(token), describe(0), parts.emitted)


def _load_tokenizer(name: str, language: str | None) -> Any:
    """The tokenizer, which for MMS has a table for each language."""
    languages = languages_of(name)
    if language is None and (not languages or _default_language(name)):
        return from_pretrained("AutoTokenizer", name)
    if not languages:
        raise ValueError(f"model.language is {language}, but {name} has one vocabulary for all that it recognises")
    if language not in languages:
        alike = sorted(languages, key=lambda code: (code[:2] != (language or "")[:2], code))[:_MAX_LISTED_LANGUAGES]
        raise ValueError(f"model.language must be one of {name}'s, such as {', '.join(alike)}, not {language}")
    hf_tokenizer = from_pretrained("AutoTokenizer", name, target_lang=language)
    hf_tokenizer.set_target_lang(language)  # drops the added tokens of the default language
    return hf_tokenizer


def _load_adapter(name: str, hf_model: Any, hf_tokenizer: Any, language: str) -> None:
    """Give an MMS model the adapter and output layer of ``language``. A model that we saved holds them already."""
    if adapter_file(name, language):
        hf_model.load_adapter(language)
        hf_model.target_lang = None  # or tying the weights would load the adapter again
        hf_model.config.pad_token_id = hf_tokenizer.encoder.get(hf_tokenizer.pad_token, hf_model.config.pad_token_id)
        hf_model.eval()
    elif language != _default_language(name):
        raise ValueError(f"model.language is {language}, but {name} has no adapter.{language}.safetensors")


def _default_language(name: str) -> str | None:
    return json_file(name, "tokenizer_config.json").get("target_lang")
