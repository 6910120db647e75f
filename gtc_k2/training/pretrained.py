"""A Hugging Face CTC model as a `Recognizer`."""

import hashlib
import json
import logging
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lhotse.cut import Cut

from gtc_k2.data.audio import samples_of
from gtc_k2.data.augment import AugmentConfig
from gtc_k2.data.pretrained_tokenizer import PretrainedTokenizer, import_transformers
from gtc_k2.files import atomic
from gtc_k2.models.pretrained import TopLayers, WholeNetwork, freeze, is_separable, lower_layers
from gtc_k2.training.checkpoints import load_tensors, save_tensors
from gtc_k2.training.config import Config
from gtc_k2.training.pretrained_files import file_digest, model_file, not_a_model, weight_files
from gtc_k2.training.recognizer import Recognizer, weights_digest
from gtc_k2.training.team import choose_device

logger = logging.getLogger(__name__)

HUB_PREFIX = "hf:"
_SETTINGS_FILES = ("config.json", "preprocessor_config.json", "processor_config.json")


class Extracted:
    """A `FrontEnd` that gives what the model's own feature extractor gives."""

    runs_in_workers = True

    def __init__(self, extractor: Any) -> None:
        self._extractor, self.sample_rate = extractor, extractor.sampling_rate
        self.identity: Hashable = extractor.to_json_string()
        self.probes = [self._extracted(np.sin(np.arange(seconds * self.sample_rate))) for seconds in (1, 3)]
        self.size, self.frame_seconds = self.probes[0].shape[1], 2 / (len(self.probes[1]) - len(self.probes[0]))

    def __call__(self, utterance: Cut) -> torch.Tensor:
        return self._extracted(samples_of(utterance, self.sample_rate))

    def augmentation(self, config: AugmentConfig) -> AugmentConfig:
        """There is no axis of frequencies to distort, and a frame need not last 10 ms."""
        frames = max(1, round(config.time_mask_frames * 0.01 / self.frame_seconds))
        return replace(config, warp=0.0, frequency_masks=0, time_mask_frames=frames)

    def _extracted(self, samples: np.ndarray) -> torch.Tensor:
        found = self._extractor(samples.astype(np.float32), sampling_rate=self.sample_rate, return_tensors="pt")
        values = found[self._extractor.model_input_names[0]][0]
        return values.reshape(len(values), -1).float()


class LowerLayers(Extracted):
    """A `FrontEnd` that also runs the frozen layers, once for each utterance if there is a ``cache`` folder."""

    runs_in_workers = False  # it would get one thread there, and cannot take a GPU along

    def __init__(self, extractor: Any, network: Any, count: int, subsampling: int, cache: str | None) -> None:
        super().__init__(extractor)
        self._network, self._count, self._cache = network, count, cache
        frozen = [own for name, own in network.named_parameters() if not own.requires_grad and "masked" not in name]
        self.identity = f"{self.identity} {weights_digest(frozen)}"
        self.size, self.frame_seconds = network.config.hidden_size, self.frame_seconds * subsampling

    def __call__(self, utterance: Cut) -> torch.Tensor:
        waveform = super().__call__(utterance)
        if self._cache is None:
            return self._hidden(waveform).float()
        key = hashlib.sha256(str(self.identity).encode() + waveform.numpy().tobytes()).hexdigest()[:32]
        path = Path(self._cache, key[:2], f"{key}.safetensors")
        if not path.exists():
            save_tensors(path, {"hidden": self._hidden(waveform)}, {})
        return load_tensors(path)[0]["hidden"].float()

    def _hidden(self, waveform: torch.Tensor) -> torch.Tensor:
        hidden = lower_layers(self._network, self._count, waveform).cpu()
        return hidden.half() if hidden.abs().max() < torch.finfo(torch.float16).max else hidden


@dataclass(eq=False)
class PretrainedRecognizer(Recognizer):
    network: Any
    processors: tuple[Any, Any]  # the feature extractor and the tokenizer

    def save(self, path: Path) -> None:
        """Write a folder that ``from_pretrained`` loads."""
        with atomic(path) as temporary:
            for part in (self.network, *self.processors):
                part.save_pretrained(temporary)


def load_pretrained(name: str, config: Config) -> PretrainedRecognizer:
    count = config.model.train_layers
    extractor, own_tokenizer = _loaded("AutoFeatureExtractor", name), _loaded("AutoTokenizer", name)
    network = _network(name).float().to(choose_device(config.device)).eval()
    tokenizer = _tokenizer(own_tokenizer, network.config)
    freeze(network, count)
    front_end = Extracted(extractor)
    whole = WholeNetwork(network, tokenizer.columns, 1)
    with torch.no_grad():
        short, long = (whole(own[None].to(network.device), torch.tensor([len(own)]))[1] for own in front_end.probes)
    whole.subsampling = round((len(front_end.probes[1]) - len(front_end.probes[0])) / int(long - short))
    model: torch.nn.Module = whole
    if count is not None and is_separable(network):
        front_end = LowerLayers(extractor, network, count, whole.subsampling, config.features.cache_dir)
        model = TopLayers(network, tokenizer.columns, count)
    return PretrainedRecognizer(
        config.model, front_end, model.eval(), tokenizer, True, network, (extractor, own_tokenizer)
    )


def load_pretrained_tokenizer(name: str) -> PretrainedTokenizer:
    return _tokenizer(_loaded("AutoTokenizer", name), _loaded("AutoConfig", name))


def pretrained_digest(name: str, language: str | None = None) -> str:
    """Changes with the weights and settings of a hub model or a folder, and not with where they are kept."""
    name = name.removeprefix(HUB_PREFIX)
    digests = [file_digest(path) for path in weight_files(name, language)]
    settings = [json.loads(path.read_bytes()) for file_name in _SETTINGS_FILES if (path := model_file(name, file_name))]
    for part in settings:
        part.pop("_name_or_path", None)
        part.pop("transformers_version", None)
    return hashlib.sha256(json.dumps([digests, settings], sort_keys=True).encode()).hexdigest()[:16]


def _tokenizer(own: Any, settings: Any) -> PretrainedTokenizer:
    """These models train with the padding id as their blank."""
    blank = own.pad_token_id if settings.pad_token_id is None else settings.pad_token_id
    return PretrainedTokenizer(own, settings.vocab_size, blank)


def _network(name: str) -> Any:
    """Loaded without transformers' report, which is a table about the unused mask vector for most models."""
    reports = import_transformers().logging
    verbosity = reports.get_verbosity()
    reports.disable_progress_bar()
    reports.set_verbosity_error()
    try:
        network, found = _loaded("AutoModelForCTC", name, output_loading_info=True)
    finally:
        reports.set_verbosity(verbosity)
    if missing := sorted(key for key in found["missing_keys"] if "masked_spec_embed" not in key):
        logger.warning("%s lacks %d weights, such as %s, which start untrained", name, len(missing), missing[0])
    return network


def _loaded(kind: str, name: str, **options: Any) -> Any:
    transformers = import_transformers()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, TypeError) as error:
        raise not_a_model(name, error) from None
