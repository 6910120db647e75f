"""Settings that are null by default and are derived from the data. Each choice is logged with its reason."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gtc_k2.config import Config
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.experiment.folder import recorded_settings
from gtc_k2.experiment.process_group import process_group
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.text.markup import LONE_STARS
from gtc_k2.tokenizers.base import Tokenizer

logger = logging.getLogger(__name__)

TEACHER_PATIENCE = 6  # a small or pretrained teacher trains as long as on a corpus this many times larger
_RARE_SHARE = 0.05
_SAMPLE = 300  # utterances
_FRAME_MARGIN = 1.5  # output frames for each frame that the graph of a fast utterance needs
_STEPS = 4500  # for `_STEPS_SECONDS` of audio; the steps grow with the square root of the duration
_STEPS_SECONDS = 2500
_RELABELLINGS = 12
_MIN_INTERVAL_STEPS = 120  # the EMA teacher takes about as long to follow the student
_MIN_STEPS = 1500
_MIN_PRETRAINED_STEPS = 80
_NEW_LAYER_EPOCHS = 10
_MIN_NEW_LAYER_STEPS = 500
# Epochs for a corpus of so many hours. They fall with the square root of the duration.
_EPOCHS = {"depthwise": (65, 3), "conformer": (70, 100)}
_MAX_EPOCHS = 200
_RATES = {"conv": 3e-3, "depthwise": 5e-3}


def with_sample_rate(config: Config, corpora: Sequence[Corpus]) -> Config:
    """Derive ``features.sample_rate``: the lowest rate in the corpora, ignoring the lowest 5% of utterances."""
    if config.features.sample_rate:
        return config
    counts = sum((corpus.sample_rates for corpus in corpora), Counter[int]())
    rates = sorted(counts)
    common = rates[int(np.argmax(np.cumsum([*map(counts.get, rates)]) > _RARE_SHARE * counts.total()))]
    if not config.model.pretrained:  # a pretrained model fixes the rate
        log = logger.warning if common < rates[-1] else logger.info
        summary = ", ".join(f"{counts[rate]:,} at {rate} Hz" for rate in rates)
        log("features.sample_rate=%d, the lowest rate of the utterances, ignoring the lowest 5%% (%s)", common, summary)
    return replace(config, features=replace(config.features, sample_rate=common))


def with_markup(config: Config, corpus: Corpus, folder: Path | None = None) -> Config:
    """Derive ``labels.markup``: true if the corpus uses markup. A used ``folder`` keeps its recorded choice."""
    if config.labels.markup is not None:
        return config
    recorded = recorded_settings(folder).get("labels.markup") if folder else None
    markup = (corpus.markup.is_in_use or None) if recorded is None else recorded
    return replace(config, labels=replace(config.labels, markup=markup))


def with_label_kind(config: Config, folder: Path, auto_kind: str = "network") -> Config:
    """Derive ``labels.kind`` and ``labels.scale``. A used ``folder`` keeps its recorded choice."""
    recorded = recorded_settings(folder)
    labels = config.labels
    if labels.scale is None:
        labels = replace(labels, scale=recorded.get("labels.scale"))
    if recorded.get("labels.kind", "auto") != "auto":
        auto_kind = recorded["labels.kind"]
    return replace(config, labels=labels.resolved(auto_kind))


def relabellings(config: Config, seconds: float, processes: int) -> int:
    """Derive ``self_training.relabellings`` for a student whose schedule is set, on ``seconds`` of audio."""
    if config.self_training.relabellings is not None:
        return config.self_training.relabellings
    steps = config.training.steps or 0
    epochs = steps * config.training.step_seconds(processes) / seconds
    times = max(0, min(_RELABELLINGS, steps // _MIN_INTERVAL_STEPS - 1, int(epochs) - 1))
    logger.info("self_training.relabellings=%d, for %d steps and %.1f epochs", times, steps, epochs)
    return times


def log_markup(corpus: Corpus, labeller: Labeller) -> None:
    """Log how many utterances have each kind of markup, and how a lone ``*`` is read."""
    markup = corpus.markup
    setting = labeller.config.markup
    if setting is False or not markup.counts:
        return
    kinds = (
        f"{count:,} with {kind} (such as {markup.examples[kind]})" for kind, count in sorted(markup.counts.items())
    )
    logger.info("markup in the transcripts: %s", ", ".join(kinds))
    if not markup.counts[LONE_STARS]:
        return
    if setting or not labeller.spells_star:
        reason = "the corpus uses markup" if setting else "the model has no such token"
        logger.info("a lone * is a wildcard, since %s; write \\* for the character", reason)
    else:
        logger.warning("a lone * is text, since the corpus uses no markup; for wildcards, set labels.markup=true")


def with_halvings(config: Config, corpus: Corpus, labeller: Labeller) -> Config:
    """Derive ``model.halvings``: the most subsampling that leaves nearly all utterances enough frames."""
    if config.model.halvings or config.model.module or config.model.pretrained:
        return config
    topology = config.topology.options(labeller.tokenizer)
    factors = []  # the largest subsampling factor that each utterance allows
    for utterance in corpus.sample(_SAMPLE):
        with suppress(ValueError):  # training will name it
            needed = GraphBatch.join([labeller(supervision_of(utterance))], **topology).min_frames.item()
            factors.append(100 * utterance.duration / max(needed, 1) / _FRAME_MARGIN)
    halvings = int(np.clip(np.log2(np.quantile(factors or [4], _RARE_SHARE)), 1, 3))
    logger.info("model.halvings=%d, a frame every %d ms, to leave room for the tokens", halvings, 10 * 2**halvings)
    return replace(config, model=replace(config.model, halvings=halvings))


def log_layers(config: Config) -> None:
    """Log the derived ``model.layers``. The setting stays null, since the model file records the number."""
    if config.model.layers is None and not (config.model.module or config.model.pretrained):
        shape = config.model.shape()
        logger.info("model.layers=%d, for %d halvings", shape.layers, shape.halvings)


def with_schedule(config: Config, tokenizer: Tokenizer, seconds: float, folder: Path, patience: int = 1) -> Config:
    """Derive the steps and the learning rate for ``seconds`` of audio. A used ``folder`` keeps its recorded ones."""
    settings = config.training
    if recorded := recorded_settings(folder):  # another release may have derived other values
        rate = recorded["training.learning_rate"] if settings.learning_rate is None else settings.learning_rate
        return replace(
            config, training=replace(settings, steps=settings.steps or recorded["training.steps"], learning_rate=rate)
        )
    model = config.model
    steps_per_epoch = seconds / settings.step_seconds(process_group().world_size)
    rate = 1e-3 if model.module else _RATES.get(model.kind, 1e-3)
    if model.pretrained and tokenizer.kind != "pretrained":  # it has a new output layer
        steps = max(_MIN_NEW_LAYER_STEPS, round(steps_per_epoch * max(patience, _NEW_LAYER_EPOCHS)))
        rate = 1e-4
    elif model.pretrained:
        steps = max(_MIN_PRETRAINED_STEPS, round(steps_per_epoch * patience))
        rate = 3e-5
    elif model.kind in _EPOCHS and not model.module:
        epochs, hours = _EPOCHS[model.kind]
        epochs = min(_MAX_EPOCHS, round(epochs * (3600 * hours / seconds) ** 0.5))
        steps = max(_MIN_STEPS, int(round(epochs * steps_per_epoch, -2)))
    else:
        steps = max(_MIN_STEPS, int(round(_STEPS * (seconds * patience / _STEPS_SECONDS) ** 0.5, -2)))
    if settings.steps is None:
        role = " in a teacher" if patience > 1 else ""
        logger.info("training.steps=%d, for %.1f minutes of audio%s", steps, seconds / 60, role)
    if settings.learning_rate is None:
        kind = "pretrained" if model.pretrained else model.module or model.kind
        logger.info("training.learning_rate=%g, for a %s model", rate, kind)
    rate = rate if settings.learning_rate is None else settings.learning_rate
    return replace(config, training=replace(settings, steps=settings.steps or steps, learning_rate=rate))
