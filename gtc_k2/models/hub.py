"""A Hugging Face model in a folder or on the hub: its files, and loading its parts."""

import functools
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from gtc_k2.files import sha256_of
from gtc_k2.tokenizers.pretrained import import_transformers

HUB_PREFIX = "hf:"
_SETTINGS_FILES = ("config.json", "preprocessor_config.json", "processor_config.json")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


def model_file(name: str, file_name: str) -> Path | None:
    """Where that file of the model is, downloaded if need be, or None if the model has no such file."""
    if not Path(name).is_dir():
        return _downloaded(name, file_name)
    path = Path(name, file_name)
    return path if path.is_file() else None


@functools.cache
def _downloaded(name: str, file_name: str) -> Path | None:
    import_transformers()
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file_name))
    except errors.EntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise not_a_model(name, error) from None


def not_a_model(name: str, reason: object) -> ValueError:
    """The error for a model that cannot be loaded, with the first line of the reason."""
    first_line = str(reason).strip().partition("\n")[0]
    return ValueError(f"{name} cannot be loaded as a Hugging Face speech model: {first_line}")


def from_pretrained(auto_class: str, name: str, **options: Any) -> Any:
    """A part of the model, from the class of transformers that has this name. The model's own code is never run."""
    transformers = import_transformers()
    try:
        return getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=False, **options)
    except (ImportError, OSError, ValueError, TypeError) as error:
        raise not_a_model(name, error) from None


def load_model(auto_class: str, name: str, **options: Any) -> tuple[Any, list[str]]:
    """The torch module, in single precision, and the names of its missing weights."""
    # The log of transformers is silenced, since it prints a table about a mask vector that is never used.
    hf_logging = import_transformers().logging
    verbosity = hf_logging.get_verbosity()
    hf_logging.disable_progress_bar()
    hf_logging.set_verbosity_error()
    try:
        # With kernels, each change of mode on a GPU would fetch compiled code from the hub and swap it in.
        hf_model, loading_info = from_pretrained(
            auto_class, name, output_loading_info=True, use_kernels=False, **options
        )
    finally:
        hf_logging.set_verbosity(verbosity)
    missing_weights = sorted(key for key in loading_info["missing_keys"] if "masked_spec_embed" not in key)
    return hf_model.float().eval(), missing_weights


def is_seq2seq(name: str) -> bool:
    """Whether the model writes text with a decoder, as Whisper does, and so has no CTC scores."""
    import_transformers()
    from transformers.models.auto import modeling_auto

    return json_file(name, "config.json").get("model_type") in modeling_auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES


def has_weights(name: str) -> bool:
    """Whether the model has weights, and not only a tokenizer and a configuration."""
    return any(model_file(name, file_name) for file_name in _WEIGHTS)


def weight_files(name: str, language: str | None) -> list[Path]:
    """The files that ``from_pretrained`` takes the weights from, with the adapter of ``language`` last."""
    first = next(filter(None, (model_file(name, file_name) for file_name in _WEIGHTS)), None)
    if first is None:
        raise not_a_model(name, f"no {_WEIGHTS[0]} was found")
    files = [first]
    if first.suffix == ".json":
        shards = sorted(set(json.loads(first.read_bytes())["weight_map"].values()))
        files = [path for shard in shards if (path := model_file(name, shard))]
    if language and (adapter := adapter_file(name, language)):
        files.append(adapter)
    return files


def adapter_file(name: str, language: str) -> Path | None:
    """The weights that an MMS model has for ``language`` alone."""
    return model_file(name, f"adapter.{language}.safetensors") or model_file(name, f"adapter.{language}.bin")


def pretrained_digest(name: str, language: str | None = None) -> str:
    """A short hash of the weights and settings of a hub model or a folder, wherever they are stored."""
    name = name.removeprefix(HUB_PREFIX)
    digests = [_cached_digest(path) for path in weight_files(name, language)]
    settings = [json_file(name, file_name) for file_name in _SETTINGS_FILES]
    for part in settings:
        part.pop("_name_or_path", None)
        part.pop("transformers_version", None)
    return hashlib.sha256(json.dumps([digests, settings], sort_keys=True).encode()).hexdigest()[:16]


def json_file(name: str, file_name: str) -> dict[str, Any]:
    """The content of one of the model's files, or nothing if it has no such file."""
    path = model_file(name, file_name)
    try:
        return json.loads(path.read_bytes()) if path else {}
    except ValueError as error:
        raise not_a_model(name, f"{file_name}: {error}") from None


def _cached_digest(path: Path) -> str:
    """The SHA-256 of a file, which is read again only when it has changed."""
    target = path.resolve()
    if target.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", target.name):
        return target.name  # the hub's cache names a large file by its SHA-256
    status = target.stat()
    return _sha256(target, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.cache
def _sha256(path: Path, version: tuple[int, ...]) -> str:
    """``version`` is only there as a part of the cache's key."""
    return sha256_of(path)
