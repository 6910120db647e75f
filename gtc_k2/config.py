"""The typed configuration; docs/configuration.md explains each key."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigKeyError, OmegaConfBaseException

from gtc_k2.data.features.config import AugmentConfig, FeatureConfig
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.topology_config import TopologyConfig
from gtc_k2.decoding.config import SearchConfig
from gtc_k2.files import AnyPath, read_text
from gtc_k2.models.config import ModelConfig, TransducerConfig
from gtc_k2.settings import bounded, check_fields, one_of
from gtc_k2.skipping import MAX_SKIPPED_SHARE
from gtc_k2.tokenizers.config import TokenConfig

SMALL_BATCH_SECONDS = 36.0


@dataclass
class TrainingConfig:
    """The ``training.*`` settings: batches, the optimizer, its schedule and checkpoints."""

    steps: int | None = bounded(None, 1)
    batch_seconds: float | None = bounded(None, 0.1)
    accumulate: int = bounded(1, 1)
    precision: str = one_of("float32", "bfloat16", "float16")
    buckets: int = bounded(8, 1)
    learning_rate: float | None = bounded(None, 0)
    warmup_share: float = bounded(0.1, 0, 1)
    weight_decay: float | None = bounded(None, 0)
    clip_norm: float = bounded(5.0, 0)
    save_every: int = bounded(200, 1)

    def step_seconds(self, processes: int = 1) -> float:
        """The seconds of audio in a step, padding included."""
        return (self.batch_seconds or SMALL_BATCH_SECONDS) * self.accumulate * processes


@dataclass
class SelfTrainingConfig:
    """The ``self_training.*`` settings: the teachers, their language model, relabelling and calibration."""

    seed_steps: int | None = bounded(None, 0)
    other_teachers: list[Any] | None = None  # each entry holds settings, nested as in a YAML file
    bigram: bool | None = None
    relabellings: int | None = bounded(None, 0)
    calibrate: bool = True


@dataclass
class Config:
    """All settings, in sections. `load_config` makes one from YAML files and ``key=value`` strings."""

    seed: int = bounded(0, 0, 2**31)
    objective: str = one_of("ctc", "mmi", "transducer")
    engine: str = one_of("auto", "fused", "cuda", "k2")
    device: str = "auto"
    inference_precision: str = one_of("auto", "float32", "bfloat16")
    workers: int = bounded(1, 0)
    threads: int | None = bounded(None, 1)
    max_skipped_share: float = bounded(MAX_SKIPPED_SHARE, 0, 1)
    max_collapsed_share: float = bounded(0.9, 0, 1)
    features: FeatureConfig = field(default_factory=FeatureConfig)
    tokens: TokenConfig = field(default_factory=TokenConfig)
    labels: LabelConfig = field(default_factory=LabelConfig)
    topology: TopologyConfig = field(default_factory=TopologyConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    transducer: TransducerConfig = field(default_factory=TransducerConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    self_training: SelfTrainingConfig = field(default_factory=SelfTrainingConfig)


def load_config(files: Iterable[AnyPath] = (), overrides: Iterable[str] = ()) -> Config:
    """Load the settings: the defaults, then YAML files, then ``key=value`` strings. An unknown key is an error."""
    merged = OmegaConf.structured(Config)
    for path in files:
        merged = _overlaid(merged, str(path), OmegaConf.create, read_text(path))
    for override in overrides:
        if "=" not in override:
            raise ValueError(f"{override!r} is not a setting of the form key=value")
        merged = _overlaid(merged, override, OmegaConf.from_dotlist, [override])
    return _checked(merged)


def overlaid(config: Config, settings: dict[str, object]) -> Config:
    """Another teacher's settings: ``config`` with the nested ``settings`` on top, and with no further teachers."""
    base = OmegaConf.structured(config)
    base.self_training.other_teachers = []
    return _checked(_overlaid(base, "self_training.other_teachers", OmegaConf.create, settings))


def _checked(merged: Any) -> Config:
    config = cast(Config, OmegaConf.to_object(merged))  # interpolations fail only here
    check_fields(config)
    config.search.lexicon = config.search.lexicon or config.labels.lexicon
    for settings in config.self_training.other_teachers or []:
        overlaid(config, settings)
    return config


def _overlaid(base: DictConfig, source: str, parse: Callable[..., object], content: object) -> Any:
    try:
        overlay = parse(content)
        if not isinstance(overlay, DictConfig):
            raise ValueError("expected lines of the form `key: value`")
        merged = OmegaConf.merge(base, overlay)
        _checked(merged)
        return merged
    except ConfigKeyError as error:
        raise ValueError(f"{source}: there is no setting {error.full_key}") from None
    except OmegaConfBaseException as error:
        raise ValueError(f"{source}: {error.full_key or 'a value'}: {str(error).splitlines()[0]}") from None
    except (yaml.YAMLError, AssertionError) as error:
        raise ValueError(f"{source}: not a YAML mapping: {' '.join(str(error).split())}") from None
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
