"""The settings that are left open by default, and follow from the data."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from gtc_k2.data.corpus import Corpus
from gtc_k2.data.labels import Labeller
from gtc_k2.data.manifests import supervision_of
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.training.config import Config

TEACHER_PATIENCE = 6  # a teacher gains from the steps of a corpus this many times its own
_RARE_SHARE = 0.05
_SAMPLE = 300
_ROOM = 1.5  # frames for each one that a fast utterance's graph needs
_STEPS, _STEPS_SECONDS, _FEWEST_STEPS = 4500, 2500, 1500
_FEWEST_PRETRAINED_STEPS = 80


def with_sample_rate(config: Config, corpora: Iterable[Corpus]) -> Config:
    """The lowest rate that is not rare, since a model should not rely on bands that much of its audio lacks."""
    counts = sum((corpus.sample_rates for corpus in corpora), Counter[int]())
    rates = sorted(counts)
    common = rates[int(np.argmax(np.cumsum([*map(counts.get, rates)]) > _RARE_SHARE * counts.total()))]
    return replace(config, features=replace(config.features, sample_rate=config.features.sample_rate or common))


def with_halvings(config: Config, corpus: Corpus, labeller: Labeller) -> Config:
    """The lowest frame rate that leaves room for the tokens of nearly all utterances."""
    if config.model.halvings or config.model.module or config.model.pretrained:
        return config
    topology, room = config.topology.options(labeller.tokenizer), []
    for utterance in corpus.sample(_SAMPLE):
        with suppress(ValueError):  # training will name it
            needed = GraphBatch.join([labeller(supervision_of(utterance))], **topology).min_frames.item()
            room.append(100 * utterance.duration / max(needed, 1) / _ROOM)
    halvings = int(np.clip(np.log2(np.quantile(room or [4], _RARE_SHARE)), 1, 3))
    return replace(config, model=replace(config.model, halvings=halvings))


def with_schedule(config: Config, seconds: float, processes: int) -> Config:
    """Steps and a learning rate for ``seconds`` of audio."""
    settings, model = config.training, config.model
    if model.pretrained:
        step_seconds = settings.batch_seconds * settings.accumulate * processes
        steps, rate = max(_FEWEST_PRETRAINED_STEPS, round(seconds / step_seconds)), 3e-5
    else:
        steps = max(_FEWEST_STEPS, int(round(_STEPS * (seconds / _STEPS_SECONDS) ** 0.5, -2)))
        rate = 3e-3 if model.kind == "conv" and not model.module else 1e-3
    rate = rate if settings.learning_rate is None else settings.learning_rate
    return replace(config, training=replace(settings, steps=settings.steps or steps, learning_rate=rate))
