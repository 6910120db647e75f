"""Builds the acoustic model that a configuration names."""

import inspect
import math
import pkgutil
import runpy
from pathlib import Path

import torch
from torch import nn

from gtc_k2.models.config import ModelConfig, TransducerConfig
from gtc_k2.models.conformer import Conformer
from gtc_k2.models.conv import ConvModel
from gtc_k2.models.depthwise import DepthwiseModel
from gtc_k2.models.transducer import Transducer

_PROBE_FRAMES = 960
_CLASSES: dict[str, type[Conformer | DepthwiseModel]] = {"conformer": Conformer, "depthwise": DepthwiseModel}


def make_model(config: ModelConfig, filters: int, classes: int, mostly_blank: bool = False) -> nn.Module:
    """An untrained acoustic model. With ``mostly_blank``, a built-in one starts by emitting mostly blanks."""
    if config.module is not None:
        return _custom_model(config, filters, classes)
    shape = config.shape()
    if shape.kernel % 2 == 0:
        raise ValueError(f"model.kernel must be odd, not {shape.kernel}")
    model = _CLASSES.get(config.kind, ConvModel)(shape, filters, classes)
    with torch.no_grad():
        model.output.weight *= 0.3
        if mostly_blank:  # CTC training first learns to emit blanks, so the model starts there
            model.output.bias[0] = math.log(classes) + 1.5
    return model


def make_transducer(config: ModelConfig, transducer: TransducerConfig, filters: int, classes: int) -> Transducer:
    """An untrained transducer, whose encoder is the acoustic model with an output for each channel of the joiner."""
    return Transducer(make_model(config, filters, transducer.width), transducer, classes, config.shape().dropout)


def source_file(name: str) -> Path:
    """The file that defines the class that ``model.module`` names."""
    source = name.rpartition(":")[0]
    return Path(source if source.endswith(".py") else inspect.getfile(_custom_class(name)))


def _custom_class(name: str) -> type[nn.Module]:
    source, _, attribute = name.rpartition(":")
    try:
        model_class = runpy.run_path(source)[attribute] if source.endswith(".py") else pkgutil.resolve_name(name)
    except (ImportError, OSError, AttributeError, KeyError, ValueError) as error:
        raise ValueError(f"model.module={name} is not of the form package:Class or file.py:Class ({error!r})") from None
    if not (isinstance(model_class, type) and issubclass(model_class, nn.Module)):
        raise ValueError(f"model.module={name} is not a subclass of torch.nn.Module")
    return model_class


def _custom_model(config: ModelConfig, filters: int, classes: int) -> nn.Module:
    name = str(config.module)
    model_class = _custom_class(name)
    try:
        model = model_class(filters, classes, **config.arguments)
    except TypeError as error:
        raise ValueError(f"model.module={name} must take (filters, classes, **model.arguments): {error}") from None
    with torch.no_grad():
        output = model.eval()(torch.zeros(2, _PROBE_FRAMES, filters), torch.full((2,), _PROBE_FRAMES))
    if not (isinstance(output, tuple) and len(output) == 2 and output[0].shape[::2] == (2, classes)):
        raise ValueError(f"model.module={name} must return logits of [batch, frames, {classes}], and their lengths")
    if not hasattr(model, "subsampling"):
        model.subsampling = max(1, round(_PROBE_FRAMES / int(output[1][0])))  # type: ignore[assignment]
    return model
