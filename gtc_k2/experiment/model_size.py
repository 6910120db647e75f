"""The acoustic model that fits a corpus and a device, with its features, regularization and schedule."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from gtc_k2.config import SMALL_BATCH_SECONDS, Config
from gtc_k2.data.features.augment import Strength
from gtc_k2.data.features.filterbanks import FEW_FILTERS
from gtc_k2.data.features.stored import stored_filters
from gtc_k2.data.labeller import vocabulary_texts
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.experiment.folder import SIZE_SETTINGS, flattened, recorded_settings
from gtc_k2.experiment.process_group import choose_device
from gtc_k2.models.config import ModelConfig, Shape
from gtc_k2.text.words import split_words
from gtc_k2.tokenizers.choice import is_closed, lacks_spaces

logger = logging.getLogger(__name__)

_SAMPLE = 20_000  # transcripts
_DEPTHWISE_HOURS = 0.5  # with less, a larger model only learns the transcripts by heart
_CONFORMER_HOURS = 20
_PIECES_HOURS = 50  # enough to learn 500 pieces, which allow half the frame rate of characters
_CONFORMER_SHAPES = {0: (144, 12), 50: (256, 12), 500: (512, 12)}  # width and layers, from so many hours on

Settings = dict[str, float | str]

# Chosen on held-out training speakers of AN4.
_CONV: Settings = {
    "features.filters": FEW_FILTERS,
    **{f"model.{name}": getattr(Shape(), name) for name in ("width", "kernel", "dropout")},
    **{f"augment.{name}": value for name, value in Strength()._asdict().items()},
    "training.batch_seconds": SMALL_BATCH_SECONDS,
    "training.weight_decay": 0.3,
}
# Chosen on held-out training speakers of speechocean762.
_DEPTHWISE: Settings = {
    "features.filters": 40,
    "model.width": 160,
    "model.layers": 8,
    "model.kernel": 7,
    "model.dropout": 0.1,
    "augment.warp": 0.15,
    "augment.frequency_mask_filters": 8,
    "augment.time_masks": 10,
    "augment.time_mask_share": 0.25,
    "training.batch_seconds": 60.0,
    "training.weight_decay": 0.2,
}
# The usual values of LibriSpeech recipes.
_CONFORMER: Settings = {
    "features.filters": 80,
    "model.kernel": 31,
    "model.dropout": 0.1,
    "augment.warp": 0.05,
    "augment.frequency_mask_filters": 27,
    "augment.time_masks": 40,
    "augment.time_mask_share": 0.25,
    "training.batch_seconds": 200.0,
    "training.weight_decay": 0.05,
}


def with_recorded_size(config: Config, folder: Path) -> Config:
    """Fill the open settings of the model from a used ``folder``, which may have been begun on another device."""
    recorded = recorded_settings(folder)
    return _filled(config, {key: recorded[key] for key in SIZE_SETTINGS if recorded.get(key) is not None})


def with_size_of(config: Config, model: ModelConfig, filters: int) -> Config:
    """Fill the open settings of the model from a trained one, whose weights a run starts with."""
    if config.model.pretrained:
        return config
    shape = {f"model.{name}": getattr(model, name) for name in ("kind", "width", "layers", "kernel")}
    return _filled(config, shape | {"features.filters": filters})


def with_model_size(config: Config, corpora: Sequence[Corpus], folder: Path) -> Config:
    """Derive the open settings of the model, for all audio of ``corpora`` and the transcripts of the first."""
    config = with_recorded_size(config, folder)
    if config.features.filters is None and not config.model.pretrained:
        filters = stored_filters(corpora, config.features.sample_rate or 16000)
        if filters:
            logger.info("features.filters=%d, as in the stored features", filters)
            config = _filled(config, {"features.filters": filters})
    if config.model.pretrained or config.model.module:
        return _filled(config, _CONV | {"model.kind": "conv"})
    hours = sum(sum(corpus.durations) for corpus in corpora) / 3600
    texts = vocabulary_texts(map(supervision_of, corpora[0].sample(_SAMPLE)), replace(config.labels, lexicon=None))
    words = Counter(word for text in texts for word in split_words(text))
    kind = config.model.kind
    if kind == "auto":
        kind, reason = _kind(hours, is_closed(words) and not lacks_spaces(words), choose_device(config.device).type)
        logger.info("model.kind=%s, for %s", kind, reason)
    settings = {"conv": _CONV, "depthwise": _DEPTHWISE, "conformer": _CONFORMER}[kind] | {"model.kind": kind}
    if kind == "conformer" and config.model.width is None:
        width, layers = _CONFORMER_SHAPES[max(least for least in _CONFORMER_SHAPES if least <= hours)]
        settings |= {"model.width": width, "model.layers": layers}
        has_pieces = sum(corpora[0].durations) >= 3600 * _PIECES_HOURS and not (is_closed(words) or lacks_spaces(words))
        if has_pieces and not config.labels.lexicon:
            settings["tokens.kind"] = "sentencepiece"
    filters = config.features.filters
    if filters and kind != "conv":
        share = float(settings["augment.frequency_mask_filters"]) / float(settings["features.filters"])
        settings["augment.frequency_mask_filters"] = max(1, round(share * filters))
    if derived := [f"{key}={settings[key]}" for key in _open_keys(config) if key in settings and key != "model.kind"]:
        logger.info("%s, for a %s model", " ".join(derived), kind)
    return _filled(config, settings)


def _kind(hours: float, has_closed_vocabulary: bool, device_type: str) -> tuple[str, str]:
    """The kind of model, and the reason."""
    if hours >= _CONFORMER_HOURS and device_type == "cuda":
        return "conformer", f"{hours:,.0f} hours of audio on a GPU"
    if has_closed_vocabulary:
        return "conv", "a closed vocabulary"
    if hours < _DEPTHWISE_HOURS:
        return "conv", f"only {60 * hours:.1f} minutes of audio"
    return "depthwise", f"an open vocabulary and {hours:,.1f} hours of audio, with device={device_type}"


def _open_keys(config: Config) -> list[str]:
    values = flattened(asdict(config))
    return [key for key in SIZE_SETTINGS if values[key] in (None, "auto")]


def _filled(config: Config, settings: Mapping[str, object]) -> Config:
    """A copy in which the open settings have their values from ``settings``."""
    for key in _open_keys(config):
        section, name = key.split(".")
        if key in settings:
            config = replace(config, **{section: replace(getattr(config, section), **{name: settings[key]})})
    return config
