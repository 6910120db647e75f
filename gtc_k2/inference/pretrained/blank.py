"""Which class of a Hugging Face model is the CTC blank.

Most train with their padding id. OmniASR declares ``blank_token_id``. Models from fairseq trained with ``<s>``,
which their configuration does not say, so the declared blank is checked against what the model emits for noise.
"""

import re
from typing import Any

import torch

from gtc_k2.tokenizers.pretrained import token_names

_SAVED_BLANK_KEY = "gtc_k2_blank_token_id"  # in the config.json of a model that we saved
_BLANK_LIKE = re.compile(r"[<\[](s|pad|blk|b|eps|epsilon|(ctc_)?blank)[>\]]", re.IGNORECASE)
_MIN_POSTERIOR = 0.5  # far above what a random output layer gives to any one class


def _named_blank(setting: int | str | None, hf_tokenizer: Any, hf_config: Any) -> int | None:
    """The blank that ``model.blank`` names by its id or its token, or else the one that the model was saved with."""
    if setting is None:
        return getattr(hf_config, _SAVED_BLANK_KEY, None)
    if isinstance(setting, int) and 0 <= setting < hf_config.vocab_size:
        return setting
    ids = {name: class_id for class_id, name in token_names(hf_tokenizer, hf_config.vocab_size).items()}
    if setting not in ids:
        raise ValueError(
            f"model.blank={setting} is neither a token of the model nor an id below {hf_config.vocab_size}"
        )
    return ids[str(setting)]


def _declared_blank(hf_tokenizer: Any, hf_config: Any) -> int | None:
    """The blank according to the model's files."""
    declared = [getattr(hf_config, "blank_token_id", None), hf_config.pad_token_id, hf_tokenizer.pad_token_id]
    return next(
        (class_id for class_id in declared if class_id is not None and 0 <= class_id < hf_config.vocab_size), None
    )


def emitted_class(logits: torch.Tensor) -> int | None:
    """The class that has most of the posterior of ``[frames, classes]``, if one has."""
    posterior, class_id = logits.softmax(1).mean(0).max(0)
    return int(class_id) if posterior > _MIN_POSTERIOR else None


def choose_blank(name: str, setting: int | str | None, hf_tokenizer: Any, hf_config: Any, emitted: int | None) -> int:
    """The named blank, or else ``emitted`` if it stands in no transcript, or else the declared blank."""
    if (named := _named_blank(setting, hf_tokenizer, hf_config)) is not None:
        return named
    if emitted is not None and _may_be_blank(emitted, hf_tokenizer, hf_config.vocab_size):
        return emitted
    if (declared := _declared_blank(hf_tokenizer, hf_config)) is None:
        raise ValueError(f"{name} does not say which of its classes is the blank; name it with model.blank")
    return declared


def _may_be_blank(class_id: int, hf_tokenizer: Any, classes: int) -> bool:
    token = token_names(hf_tokenizer, classes).get(class_id)
    if token is None or _BLANK_LIKE.fullmatch(token):
        return True
    return token in (hf_tokenizer.pad_token, hf_tokenizer.bos_token, hf_tokenizer.eos_token)


def remember_blank(blank: int, hf_config: Any) -> None:
    """Put the blank into the configuration, so that a saved copy loads with it."""
    setattr(hf_config, _SAVED_BLANK_KEY, blank)
