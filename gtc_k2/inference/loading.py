"""New and stored recognisers, ours and Hugging Face's."""

from dataclasses import replace
from pathlib import Path

from gtc_k2.config import Config
from gtc_k2.data.features.filterbanks import Filterbanks
from gtc_k2.data.labeller import vocabulary_texts
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.experiment.checkpoints import load_tensors, load_weights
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
    """The model before training, on its device."""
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
    shape = replace(config.model, halvings=halvings, layers=layers)
    return Recognizer(shape, filterbanks, model, tokenizer, config.topology.merge_repeated)


def load_recognizer(source: AnyPath, config: Config | None = None) -> Recognizer:
    """Load a model file, the model in an experiment folder, a Hugging Face model's folder, or ``hf:NAME``.

    Args:
        source: As above.
        config: Gives the device, by default the CPU. A model of your own class needs ``model.module`` here again,
            since a file is never trusted to name the code that is run. ``model.blank`` and ``model.language`` apply
            to a Hugging Face model.
    """
    config = config or Config(device="cpu")
    pretrained, file = _located(source)
    if pretrained:
        return load_pretrained(pretrained, config)
    weights, stored = _stored_model(file)
    shape, filterbanks = ModelConfig(**stored["model"]), Filterbanks(**stored["features"])
    if shape.module and not config.model.module:
        raise ValueError(f"{file} was trained with model.module={shape.module}; pass that setting to run its code")
    shape.module = shape.module and config.model.module
    tokenizer = tokenizer_from_json(stored["tokenizer"])
    model = make_model(shape, filterbanks.size, len(tokenizer.symbols))
    load_weights(model, weights, file)
    return Recognizer(
        shape, filterbanks, model.to(choose_device(config.device)).eval(), tokenizer, stored["merge_repeated"]
    )


def load_tokenizer(source: AnyPath, config: Config | None = None) -> Tokenizer:
    """The tokenizer of whatever `load_recognizer` takes. ``config`` gives ``model.blank`` and ``model.language``."""
    pretrained, file = _located(source)
    if pretrained:
        return load_pretrained_tokenizer(pretrained, config.model if config else ModelConfig())
    return tokenizer_from_json(_stored_model(file)[1]["tokenizer"])


def _located(source: AnyPath) -> tuple[str | None, Path]:
    """The name of a pretrained model, or else one of our files."""
    path = Path(source)
    if str(source).startswith(HUB_PREFIX):
        return str(source).removeprefix(HUB_PREFIX), path
    for folder in (path, path / PRETRAINED_FOLDER):
        if (folder / "config.json").exists():
            return str(folder), path
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.exists():
        raise ValueError(f"there is no finished model at {source}; name one on the Hugging Face hub as hf:OWNER/NAME")
    return None, file


def _stored_model(file: Path) -> tuple[dict, dict]:
    weights, stored = load_tensors(file)
    if "model" not in stored:
        raise ValueError(f"{file} belongs to an unfinished run; run the same command again to finish it")
    return weights, stored
