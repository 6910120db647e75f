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
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.models.config import ModelConfig
from gtc_k2.models.hub import adapter_file, has_weights, json_file, not_a_model
from gtc_k2.models.pretrained import (
    InputLayout,
    TopLayers,
    WholeModel,
    freeze,
    is_separable,
    measure_layout,
    utterance_logits,
)
from gtc_k2.tokenizers.pretrained import PretrainedTokenizer, adapt_tokenizer, import_transformers

logger = logging.getLogger(__name__)

_MAX_LISTED_LANGUAGES = 10


@dataclass(eq=False)
class PretrainedRecognizer(Recognizer):
    """A recognizer that keeps the Hugging Face objects that it was made from."""

    network: Any
    processors: tuple[Any, Any]  # the feature extractor and the tokenizer

    def save(self, path: AnyPath) -> None:
        """Write a folder that ``from_pretrained`` loads."""
        with atomic(path) as temporary:
            for part in (self.network, *self.processors):
                part.save_pretrained(temporary)


class _Parts(NamedTuple):
    """The parts of a Hugging Face model as they are loaded, on the CPU."""

    hf_model: Any
    extractor: Any
    hf_tokenizer: Any
    front_end: ExtractorFrontEnd
    tokenizer: PretrainedTokenizer
    missing_weights: list[str]
    emitted: int | None  # the model's id of the class that it gives for noise


def load_pretrained(name: str, config: Config) -> PretrainedRecognizer:
    """The model of a hub name or a folder, on its device, with the layers frozen that ``config`` does not train."""
    parts = _load_parts(name, config.model)
    hf_model = parts.hf_model.to(choose_device(config.device))
    train_layers = config.model.train_layers
    trained_modules = freeze(hf_model, train_layers)
    front_end = parts.front_end
    layout = measure_layout(hf_model, front_end.input_shape, *front_end.probes)
    _log_choices(name, parts, front_end.frame_seconds * layout.subsampling)
    model: torch.nn.Module = WholeModel(hf_model, parts.tokenizer.columns, layout, trained_modules)
    if train_layers is not None and is_separable(hf_model):
        front_end = FrozenLayersFrontEnd(parts.extractor, hf_model, layout, train_layers, config.features.cache_dir)
        model = TopLayers(hf_model, parts.tokenizer.columns, train_layers)
    processors = (parts.extractor, parts.hf_tokenizer)
    return PretrainedRecognizer(config.model, front_end, model.eval(), parts.tokenizer, True, hf_model, processors)


def load_pretrained_tokenizer(name: str, config: ModelConfig) -> PretrainedTokenizer:
    """The tokenizer that `load_pretrained` gives. Its blank depends on the model's weights, if it has any."""
    if has_weights(name):
        return _load_parts(name, config).tokenizer
    hf_config = _from_pretrained("AutoConfig", name)
    hf_tokenizer = _load_tokenizer(name, config.language)
    return adapt_tokenizer(
        hf_tokenizer, hf_config.vocab_size, choose_blank(name, config.blank, hf_tokenizer, hf_config, None)
    )


def _load_parts(name: str, config: ModelConfig) -> _Parts:
    extractor = _from_pretrained("AutoFeatureExtractor", name)
    hf_tokenizer = _load_tokenizer(name, config.language)
    hf_model, missing_weights = _load_hf_model(name)
    if config.language is not None:
        _load_adapter(name, hf_model, hf_tokenizer, config.language)
    front_end = ExtractorFrontEnd(extractor)
    emitted = None
    if not any("_head." in key for key in missing_weights):  # a new output layer says nothing of the blank
        with torch.no_grad():
            emitted = emitted_class(utterance_logits(hf_model, InputLayout(front_end.input_shape), front_end.probes[0]))
    blank = choose_blank(name, config.blank, hf_tokenizer, hf_model.config, emitted)
    remember_blank(blank, hf_model.config)
    tokenizer = adapt_tokenizer(hf_tokenizer, hf_model.config.vocab_size, blank)
    return _Parts(hf_model, extractor, hf_tokenizer, front_end, tokenizer, missing_weights, emitted)


def _log_choices(name: str, parts: _Parts, frame_seconds: float) -> None:
    """Log what was chosen, and what speaks against it."""
    tokenizer = parts.tokenizer

    def describe(token: int) -> str:
        class_id = tokenizer.columns[token]
        return f"{tokenizer.names[class_id]!r} (id {class_id})" if class_id in tokenizer.names else f"id {class_id}"

    delimiter = "none" if tokenizer.separator is None else describe(tokenizer.separator)
    message = "%s: blank %s, word delimiter %s, %d Hz, frames of %g ms"
    logger.info(message, name, describe(0), delimiter, parts.front_end.sample_rate, 1000 * frame_seconds)
    if missing := parts.missing_weights:
        logger.warning("%s lacks %d weights, such as %s, which start untrained", name, len(missing), missing[0])
    if parts.emitted is not None and (token := tokenizer.columns[parts.emitted]) not in (0, tokenizer.separator):
        message = "%s emits %s for noise, and not %s; if that is its blank, set model.blank=%d"
        logger.warning(message, name, describe(token), describe(0), parts.emitted)


def _load_tokenizer(name: str, language: str | None) -> Any:
    """The tokenizer, which for MMS has a table for each language."""
    languages = [key for key, table in json_file(name, "vocab.json").items() if isinstance(table, dict)]
    if language is None and (not languages or _default_language(name)):
        return _from_pretrained("AutoTokenizer", name)
    if not languages:
        raise ValueError(f"model.language is {language}, but {name} has one vocabulary for all that it recognises")
    if language not in languages:
        alike = sorted(languages, key=lambda code: (code[:2] != (language or "")[:2], code))[:_MAX_LISTED_LANGUAGES]
        raise ValueError(f"model.language must be one of {name}'s, such as {', '.join(alike)}, not {language}")
    hf_tokenizer = _from_pretrained("AutoTokenizer", name, target_lang=language)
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


def _load_hf_model(name: str) -> tuple[Any, list[str]]:
    """The torch module and the names of its missing weights."""
    # The log of transformers is silenced, since it prints a table about a mask vector that is never used.
    hf_logging = import_transformers().logging
    verbosity = hf_logging.get_verbosity()
    hf_logging.disable_progress_bar()
    hf_logging.set_verbosity_error()
    try:
        hf_model, loading_info = _from_pretrained("AutoModelForCTC", name, output_loading_info=True)
    finally:
        hf_logging.set_verbosity(verbosity)
    missing_weights = sorted(key for key in loading_info["missing_keys"] if "masked_spec_embed" not in key)
    return hf_model.float().eval(), missing_weights


def _from_pretrained(auto_class: str, name: str, **options: Any) -> Any:
    transformers = import_transformers()
    try:
        return getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=False, **options)
    except (ImportError, OSError, ValueError, TypeError) as error:
        raise not_a_model(name, error) from None
