"""A Hugging Face CTC model as a `Recognizer`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gtc_k2.config import Config
from gtc_k2.experiment.process_group import choose_device
from gtc_k2.files import atomic
from gtc_k2.inference.pretrained.blank import choose_blank, emitted_class, remember_blank
from gtc_k2.inference.pretrained.front_ends import Extracted, LowerLayers
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.models.config import ModelConfig
from gtc_k2.models.hub import adapter_file, has_weights, json_file, not_a_model
from gtc_k2.models.pretrained import (
    InputLayout,
    TopLayers,
    WholeNetwork,
    freeze,
    is_separable,
    measure_layout,
    network_logits,
)
from gtc_k2.tokenizers.pretrained import PretrainedTokenizer, adapt_tokenizer, import_transformers

logger = logging.getLogger(__name__)

_SHOWN_LANGUAGES = 10


@dataclass(eq=False)
class PretrainedRecognizer(Recognizer):
    """A recognizer that keeps the Hugging Face objects that it was made from."""

    network: Any
    processors: tuple[Any, Any]  # the feature extractor and the tokenizer

    def save(self, path: Path) -> None:
        """Write a folder that ``from_pretrained`` loads."""
        with atomic(path) as temporary:
            for part in (self.network, *self.processors):
                part.save_pretrained(temporary)


class _Parts(NamedTuple):
    """A model as it is loaded, on the CPU."""

    network: Any
    extractor: Any
    hf_tokenizer: Any
    front_end: Extracted
    tokenizer: PretrainedTokenizer
    missing_weights: list[str]
    emitted: int | None  # the model's id of the class that it gives for noise


def load_pretrained(name: str, config: Config) -> PretrainedRecognizer:
    """The model of a hub name or a folder, on its device, with the layers frozen that ``config`` does not train."""
    parts = _load_parts(name, config.model)
    network = parts.network.to(choose_device(config.device))
    count = config.model.train_layers
    trained = freeze(network, count)
    front_end = parts.front_end
    layout = measure_layout(network, front_end.input_shape, *front_end.probes)
    _describe(name, parts, front_end.frame_seconds * layout.subsampling)
    model: torch.nn.Module = WholeNetwork(network, parts.tokenizer.columns, layout, trained)
    if count is not None and is_separable(network):
        front_end = LowerLayers(parts.extractor, network, layout, count, config.features.cache_dir)
        model = TopLayers(network, parts.tokenizer.columns, count)
    processors = (parts.extractor, parts.hf_tokenizer)
    return PretrainedRecognizer(config.model, front_end, model.eval(), parts.tokenizer, True, network, processors)


def load_pretrained_tokenizer(name: str, config: ModelConfig) -> PretrainedTokenizer:
    """The tokenizer that `load_pretrained` gives. Its blank depends on the network, if there is one."""
    if has_weights(name):
        return _load_parts(name, config).tokenizer
    hf_config = _loaded("AutoConfig", name)
    hf_tokenizer = _load_tokenizer(name, config.language)
    return adapt_tokenizer(
        hf_tokenizer, hf_config.vocab_size, choose_blank(name, config.blank, hf_tokenizer, hf_config, None)
    )


def _load_parts(name: str, config: ModelConfig) -> _Parts:
    extractor = _loaded("AutoFeatureExtractor", name)
    hf_tokenizer = _load_tokenizer(name, config.language)
    network, missing_weights = _load_network(name)
    if config.language is not None:
        _load_adapter(name, network, hf_tokenizer, config.language)
    front_end = Extracted(extractor)
    emitted = None
    if not any("_head." in key for key in missing_weights):  # a new output layer says nothing of the blank
        with torch.no_grad():
            emitted = emitted_class(network_logits(network, InputLayout(front_end.input_shape), front_end.probes[0]))
    blank = choose_blank(name, config.blank, hf_tokenizer, network.config, emitted)
    remember_blank(blank, network.config)
    tokenizer = adapt_tokenizer(hf_tokenizer, network.config.vocab_size, blank)
    return _Parts(network, extractor, hf_tokenizer, front_end, tokenizer, missing_weights, emitted)


def _describe(name: str, parts: _Parts, frame_seconds: float) -> None:
    """Log what was chosen, and what speaks against it."""
    tokenizer = parts.tokenizer

    def shown(token: int) -> str:
        number = tokenizer.columns[token]
        return f"{tokenizer.names[number]!r} (id {number})" if number in tokenizer.names else f"id {number}"

    delimiter = "none" if tokenizer.separator is None else shown(tokenizer.separator)
    message = "%s: blank %s, word delimiter %s, %d Hz, frames of %g ms"
    logger.info(message, name, shown(0), delimiter, parts.front_end.sample_rate, 1000 * frame_seconds)
    if missing := parts.missing_weights:
        logger.warning("%s lacks %d weights, such as %s, which start untrained", name, len(missing), missing[0])
    if parts.emitted is not None and (token := tokenizer.columns[parts.emitted]) not in (0, tokenizer.separator):
        message = "%s emits %s for noise, and not %s; if that is its blank, set model.blank=%d"
        logger.warning(message, name, shown(token), shown(0), parts.emitted)


def _load_tokenizer(name: str, language: str | None) -> Any:
    """The tokenizer, which for MMS has a table for each language."""
    languages = [key for key, table in json_file(name, "vocab.json").items() if isinstance(table, dict)]
    if language is None and (not languages or _default_language(name)):
        return _loaded("AutoTokenizer", name)
    if not languages:
        raise ValueError(f"model.language is {language}, but {name} has one vocabulary for all that it recognises")
    if language not in languages:
        alike = sorted(languages, key=lambda code: (code[:2] != (language or "")[:2], code))[:_SHOWN_LANGUAGES]
        raise ValueError(f"model.language must be one of {name}'s, such as {', '.join(alike)}, not {language}")
    hf_tokenizer = _loaded("AutoTokenizer", name, target_lang=language)
    hf_tokenizer.set_target_lang(language)  # drops the added tokens of the default language
    return hf_tokenizer


def _load_adapter(name: str, network: Any, hf_tokenizer: Any, language: str) -> None:
    """Give an MMS network the adapter and output layer of ``language``. A model that we saved holds them already."""
    if adapter_file(name, language):
        network.load_adapter(language)
        network.target_lang = None  # or tying the weights would load the adapter again
        network.config.pad_token_id = hf_tokenizer.encoder.get(hf_tokenizer.pad_token, network.config.pad_token_id)
        network.eval()
    elif language != _default_language(name):
        raise ValueError(f"model.language is {language}, but {name} has no adapter.{language}.safetensors")


def _default_language(name: str) -> str | None:
    return json_file(name, "tokenizer_config.json").get("target_lang")


def _load_network(name: str) -> tuple[Any, list[str]]:
    """The network and its missing weights. transformers' report is a table about an unused mask vector, mostly."""
    reports = import_transformers().logging
    verbosity = reports.get_verbosity()
    reports.disable_progress_bar()
    reports.set_verbosity_error()
    try:
        network, report = _loaded("AutoModelForCTC", name, output_loading_info=True)
    finally:
        reports.set_verbosity(verbosity)
    return network.float().eval(), sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key)


def _loaded(kind: str, name: str, **options: Any) -> Any:
    transformers = import_transformers()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except (ImportError, OSError, ValueError, TypeError) as error:
        raise not_a_model(name, error) from None
