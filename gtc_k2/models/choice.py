"""Builds the acoustic model that a configuration names."""

import inspect
import math
import pkgutil
import runpy
from pathlib import Path

import torch
from torch import nn

from gtc_k2.models.config import ModelConfig
from gtc_k2.models.conformer import Conformer
from gtc_k2.models.conv import ConvModel

_PROBE_FRAMES = 960


def make_model(config: ModelConfig, filters: int, classes: int, mostly_blank: bool = False) -> nn.Module:
    if config.module is not None:
        return _own_model(config, filters, classes)
    if config.kernel % 2 == 0:
        raise ValueError(f"model.kernel must be odd, not {config.kernel}")
    model = (ConvModel if config.kind == "conv" else Conformer)(config, filters, classes, *depths(config))
    with torch.no_grad():
        model.output.weight *= 0.3
        if mostly_blank:  # a model first learns that, so it may as well start there
            model.output.bias[0] = math.log(classes) + 1.5
    return model


def depths(config: ModelConfig) -> tuple[int, int]:
    """The halvings and the layers. Longer frames need fewer layers for the same view."""
    halvings = config.halvings or 2
    return halvings, (2 if halvings >= 3 else 4) if config.layers is None else config.layers


def source_file(name: str) -> Path:
    """The file that defines the class that ``model.module`` names."""
    source = name.rpartition(":")[0]
    return Path(source if source.endswith(".py") else inspect.getfile(_own_class(name)))


def _own_class(name: str) -> type[nn.Module]:
    source, _, attribute = name.rpartition(":")
    try:
        build = runpy.run_path(source)[attribute] if source.endswith(".py") else pkgutil.resolve_name(name)
    except (ImportError, OSError, AttributeError, KeyError, ValueError) as error:
        raise ValueError(f"model.module={name} is not of the form package:Class or file.py:Class ({error!r})") from None
    if not (isinstance(build, type) and issubclass(build, nn.Module)):
        raise ValueError(f"model.module={name} is not a subclass of torch.nn.Module")
    return build


def _own_model(config: ModelConfig, filters: int, classes: int) -> nn.Module:
    name = str(config.module)
    build = _own_class(name)
    try:
        model = build(filters, classes, **config.arguments)
    except TypeError as error:
        raise ValueError(f"model.module={name} must take (filters, classes, **model.arguments): {error}") from None
    with torch.no_grad():
        result = model.eval()(torch.zeros(2, _PROBE_FRAMES, filters), torch.full((2,), _PROBE_FRAMES))
    if not (isinstance(result, tuple) and len(result) == 2 and result[0].shape[::2] == (2, classes)):
        raise ValueError(f"model.module={name} must return logits of [batch, frames, {classes}], and their lengths")
    if not hasattr(model, "subsampling"):
        model.subsampling = max(1, round(_PROBE_FRAMES / int(result[1][0])))  # type: ignore[assignment]
    return model
