"""Making a new recogniser, and loading a stored one of ours or of Hugging Face."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from gtc_k2.config import Config
from gtc_k2.data.features.filterbanks import Filterbanks
from gtc_k2.data.labeller import vocabulary_texts
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.experiment.checkpoints import load_tensors, load_weights
from gtc_k2.experiment.folder import EXPERIMENT_FILE
from gtc_k2.experiment.process_group import choose_device
from gtc_k2.files import AnyPath
from gtc_k2.inference.pretrained.recognizer import load_pretrained, load_pretrained_tokenizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.models.choice import depths, make_model
from gtc_k2.models.config import ModelConfig
from gtc_k2.models.hub import HUB_PREFIX
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.choice import make_tokenizer, tokenizer_from_json

MODEL_FILE = "model.safetensors"
PRETRAINED_FOLDER = "model"


def model_path(folder: Path, config: Config) -> Path:
    """Where a finished run in ``folder`` has its model."""
    return folder / (PRETRAINED_FOLDER if config.model.pretrained else MODEL_FILE)


def choose_tokenizer(config: Config, corpus: Corpus) -> Tokenizer:
    """The pretrained model's tokenizer, or else one for the transcripts of ``corpus``."""
    if config.model.pretrained:
        return load_pretrained_tokenizer(config.model.pretrained.removeprefix(HUB_PREFIX), config.model)
    return make_tokenizer(config.tokens, vocabulary_texts(map(supervision_of, corpus), config.labels))


def new_recognizer(config: Config, tokenizer: Tokenizer) -> Recognizer:
    """The recogniser that training starts from, on its device."""
    if config.model.pretrained:
        recognizer = load_pretrained(config.model.pretrained.removeprefix(HUB_PREFIX), config)
        if recognizer.tokenizer.fingerprint != tokenizer.fingerprint or not config.topology.merge_repeated:
            raise ValueError(f"{config.model.pretrained} needs its own tokenizer, and topology.merge_repeated=true")
        return recognizer
    filterbanks = Filterbanks(config.features.filters, config.features.sample_rate or 16000)
    # Where a transcript may lack tokens, a model that starts out silent learns to leave them out too.
    mostly_blank = config.topology.use_blank and config.labels.flaws == "none"
    model = make_model(config.model, filterbanks.size, len(tokenizer.symbols), mostly_blank)
    model.to(choose_device(config.device))
    halvings, layers = depths(config.model)  # a model file must not depend on what a later release would choose
    model_config = replace(config.model, halvings=halvings, layers=layers)
    return Recognizer(model_config, filterbanks, model, tokenizer, config.topology.merge_repeated)


def load_recognizer(source: AnyPath, config: Config | None = None) -> Recognizer:
    """Load a model file, the model in an experiment folder, a Hugging Face model's folder, or ``hf:NAME``.

    Args:
        source: The file, the folder or the name.
        config: Gives the device, by default the CPU. A model of your own class needs ``model.module`` here again,
            since a file is never trusted to name the code that is run. ``model.blank`` and ``model.language`` apply
            to a Hugging Face model.
    """
    config = config or Config(device="cpu")
    if pretrained := _pretrained_name(source):
        return load_pretrained(pretrained, config)
    file = _model_file(source)
    weights, description = _read_model_file(file)
    model_config = ModelConfig(**description["model"])
    filterbanks = Filterbanks(**description["features"])
    if model_config.module and not config.model.module:
        raise ValueError(
            f"{file} was trained with model.module={model_config.module}; pass that setting to run its code"
        )
    model_config.module = model_config.module and config.model.module
    tokenizer = tokenizer_from_json(description["tokenizer"])
    model = make_model(model_config, filterbanks.size, len(tokenizer.symbols))
    load_weights(model, weights, file)
    model.to(choose_device(config.device)).eval()
    return Recognizer(model_config, filterbanks, model, tokenizer, description["merge_repeated"])


def load_tokenizer(source: AnyPath, config: Config | None = None) -> Tokenizer:
    """The tokenizer of whatever `load_recognizer` takes. ``config`` gives ``model.blank`` and ``model.language``."""
    if pretrained := _pretrained_name(source):
        return load_pretrained_tokenizer(pretrained, config.model if config else ModelConfig())
    _, description = _read_model_file(_model_file(source))
    return tokenizer_from_json(description["tokenizer"])


def _pretrained_name(source: AnyPath) -> str | None:
    """The hub name or the folder of the Hugging Face model at ``source``, or None if the model is one of ours."""
    if str(source).startswith(HUB_PREFIX):
        return str(source).removeprefix(HUB_PREFIX)
    path = Path(source)
    if (path / PRETRAINED_FOLDER / "config.json").exists():
        return str(path / PRETRAINED_FOLDER)
    is_experiment = (path / EXPERIMENT_FILE).exists()  # where a config.json is the user's file of settings
    return str(path) if (path / "config.json").exists() and not is_experiment else None


def _model_file(source: AnyPath) -> Path:
    file = Path(source, MODEL_FILE) if Path(source).is_dir() else Path(source)
    if not file.exists():
        raise ValueError(f"there is no finished model at {source}; name one on the Hugging Face hub as hf:OWNER/NAME")
    return file


def _read_model_file(file: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    weights, description = load_tensors(file)
    if "model" not in description:
        raise ValueError(f"{file} belongs to an unfinished run; run the same command again to finish it")
    return weights, description
