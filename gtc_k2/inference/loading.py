"""Making a new recogniser, and loading a stored one of ours or of Hugging Face."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lhotse.cut import Cut

from gtc_k2.config import Config
from gtc_k2.data.features.filterbanks import FEW_FILTERS, Filterbanks
from gtc_k2.data.labeller import vocabulary_texts
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import Source, alternatives_of
from gtc_k2.experiment.checkpoints import load_tensors, load_weights
from gtc_k2.experiment.process_group import choose_device
from gtc_k2.experiment.record import EXPERIMENT_FILE
from gtc_k2.files import AnyPath
from gtc_k2.inference.mmi import MmiRecognizer
from gtc_k2.inference.pretrained.recognizer import (
    languages_of,
    load_pretrained,
    load_pretrained_tokenizer,
    trained_tokenizer,
)
from gtc_k2.inference.pretrained.vocabulary import unspellable_word
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.saved_log_probs import SavedLogProbs, holds_log_probs, load_saved_log_probs
from gtc_k2.inference.seq2seq.recognizer import Seq2SeqRecognizer, load_seq2seq
from gtc_k2.inference.transducer import TransducerRecognizer
from gtc_k2.models.choice import make_model, make_transducer
from gtc_k2.models.config import ModelConfig, TransducerConfig
from gtc_k2.models.hub import HUB_PREFIX, is_seq2seq, pretrained_digest
from gtc_k2.models.transducer import Transducer
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.choice import make_tokenizer, tokenizer_from_json

logger = logging.getLogger(__name__)

MODEL_FILE = "model.safetensors"
PRETRAINED_FOLDER = "model"
_SAMPLE = 1000  # utterances

Teacher = Recognizer | Seq2SeqRecognizer


def model_path(folder: Path, config: Config) -> Path:
    """Where a finished run in ``folder`` has its model."""
    return folder / (PRETRAINED_FOLDER if config.model.pretrained else MODEL_FILE)


def choose_tokenizer(config: Config, corpus: Corpus) -> Tokenizer:
    """The pretrained model's tokenizer if it serves, or else one for the transcripts of ``corpus``."""
    tokens = config.tokens
    if config.model.pretrained and tokens.kind == "auto" and tokens.model is None:
        name = config.model.pretrained.removeprefix(HUB_PREFIX)
        if not corpus:
            return load_pretrained_tokenizer(name, config.model)
        tokenizer = trained_tokenizer(name, config.model)
        reason = "has no tokenizer or no trained output layer"
        if tokenizer is not None:
            texts = [] if config.labels.lexicon else _texts_to_learn(partial(corpus.sample, _SAMPLE), config)
            if (word := unspellable_word(tokenizer, texts)) is None:
                return tokenizer
            reason = f"lacks the letters of many words, such as {word!r}"
        tokens = replace(tokens, kind="word" if config.labels.lexicon else "char")
        logger.info("tokens.kind=%s, since %s %s", tokens.kind, name, reason)
    return make_tokenizer(tokens, _texts_to_learn(corpus.__iter__, config))


def _texts_to_learn(read_utterances: Callable[[], Iterable[Cut]], config: Config) -> Iterator[str]:
    """The written transcripts or, if there is none, the texts of a CTC model's pseudo-labels."""
    has_transcripts = False
    for text in vocabulary_texts(map(supervision_of, read_utterances()), config.labels):
        has_transcripts = has_transcripts or bool(text.strip())
        yield text
    for utterance in [] if has_transcripts else read_utterances():
        yield from (entry["text"] for entry in alternatives_of(supervision_of(utterance)))


def new_recognizer(config: Config, tokenizer: Tokenizer, arpa: str | None = None) -> Recognizer:
    """The recogniser that training starts from, on its device. LF-MMI needs ``arpa``, its denominator's n-gram."""
    if config.model.pretrained:
        if not config.topology.merge_repeated:
            raise ValueError(f"{config.model.pretrained} needs topology.merge_repeated=true")
        return load_pretrained(config.model.pretrained.removeprefix(HUB_PREFIX), config, tokenizer)
    filterbanks = Filterbanks(config.features.filters or FEW_FILTERS, config.features.sample_rate or 16000)
    # Where a transcript may lack tokens, a model that starts out silent learns to leave them out too.
    mostly_blank = config.topology.use_blank and config.labels.flaws == "none"
    shape = filterbanks.size, len(tokenizer.symbols)
    model: torch.nn.Module
    if config.objective == "transducer":
        model = make_transducer(config.model, config.transducer, *shape)
    else:
        model = make_model(config.model, *shape, mostly_blank)
    model.to(choose_device(config.device))
    # A model file must not depend on what a later release would choose.
    model_config = replace(config.model, **config.model.shape()._asdict())
    return _recognizer(model_config, filterbanks, model, tokenizer, config.topology.merge_repeated, arpa)


def _recognizer(
    config: ModelConfig,
    front_end: Filterbanks,
    model: torch.nn.Module,
    tokenizer: Tokenizer,
    merge_repeated: bool,
    arpa: str | None,
) -> Recognizer:
    if isinstance(model, Transducer):
        return TransducerRecognizer(config, front_end, model, tokenizer, merge_repeated=False)
    if arpa is not None:
        return MmiRecognizer(config, front_end, model, tokenizer, merge_repeated, arpa)
    return Recognizer(config, front_end, model, tokenizer, merge_repeated)


def load_recognizer(source: AnyPath, config: Config | None = None) -> Recognizer:
    """Load a model of ours, a CTC model of Hugging Face, or saved log probabilities that stand in for one.

    Args:
        source: A model file, an experiment folder, a Hugging Face model's folder, ``hf:NAME``, or a folder of saved
            log probabilities.
        config: Gives the device, by default the CPU. A model of your own class needs ``model.module`` here again,
            since a file is never trusted to name the code that is run. ``model.blank`` and ``model.language`` apply
            to a Hugging Face model.
    """
    config = config or Config(device="cpu")
    if holds_log_probs(source):
        return load_saved_log_probs(Path(source), config)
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
    shape = filterbanks.size, len(tokenizer.symbols)
    model: torch.nn.Module
    if "transducer" in description:
        model = make_transducer(model_config, TransducerConfig(**description["transducer"]), *shape)
    else:
        model = make_model(model_config, *shape)
    load_weights(model, weights, file)
    model.to(choose_device(config.device)).eval()
    return _recognizer(
        model_config, filterbanks, model, tokenizer, description["merge_repeated"], description.get("denominator")
    )


def load_teacher(source: AnyPath, config: Config | None = None) -> Teacher:
    """Load whatever `load_recognizer` takes, or a sequence-to-sequence model such as ``hf:openai/whisper-base``.

    The result is for `transcribe` and `PseudoLabeller`, whose labels will name it. ``model.language`` in ``config``
    gives Whisper's language.
    """
    config = config or Config(device="cpu")
    pretrained = None if holds_log_probs(source) else _pretrained_name(source)
    teacher: Teacher
    if pretrained and is_seq2seq(pretrained):
        teacher = load_seq2seq(pretrained, config)
    else:
        teacher = load_recognizer(source, config)
    digest = pretrained_digest(pretrained, config.model.language) if pretrained else teacher.digest()
    teacher.origin = Source(name=str(source), model=str(source), model_digest=digest)
    return teacher


def load_teachers(sources: Sequence[AnyPath], config: Config) -> list[Teacher]:
    """Load several teachers. ``model.language`` goes to those that have a choice of languages, if any has."""
    names = [None if holds_log_probs(source) else _pretrained_name(source) for source in sources]
    choices = [name is not None and (is_seq2seq(name) or bool(languages_of(name))) for name in names]
    plain = replace(config, model=replace(config.model, language=None)) if any(choices) else config
    return [
        load_teacher(source, config if chooses else plain) for source, chooses in zip(sources, choices, strict=True)
    ]


def load_tokenizer(source: AnyPath, config: Config | None = None) -> Tokenizer:
    """The tokenizer of whatever `load_recognizer` takes. ``config`` gives ``model.blank`` and ``model.language``."""
    if holds_log_probs(source):
        return SavedLogProbs(Path(source)).tokenizer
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
