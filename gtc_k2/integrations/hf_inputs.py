"""The padded inputs of a Hugging Face CTC model, and the number of frames that it makes of each."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from lhotse.cut import Cut

from gtc_k2.data.features.audio import samples_of

Example: TypeAlias = Mapping[str, Any] | Cut


def padded_inputs(extractor: Any, examples: Sequence[Example]) -> dict[str, torch.Tensor]:
    """The model's arguments, and ``input_lengths``, which is there even for a model that takes no mask."""
    input_name, mask_name = extractor.model_input_names[:2]
    if all(isinstance(example, Mapping) and example.get(input_name) is not None for example in examples):
        inputs, mask = _pad_prepared(examples, input_name, mask_name, extractor.padding_value)
    else:
        audio = [_samples(example, extractor.sampling_rate, input_name) for example in examples]
        options = {"padding": "longest", "return_attention_mask": True, "return_tensors": "pt"}
        extracted = extractor(audio, sampling_rate=extractor.sampling_rate, **options)
        inputs, mask = extracted[input_name].float(), extracted[mask_name]
    masks = {mask_name: mask} if extractor.return_attention_mask else {}
    return {input_name: inputs, **masks, "input_lengths": mask.sum(1)}


def output_lengths(model: Any, input_lengths: torch.Tensor) -> torch.Tensor:
    """How many frames of the logits belong to each utterance, by the method that the model's own loss uses."""
    for name in ("_get_feat_extract_output_lengths", "_get_subsampling_output_length"):
        if hasattr(model, name):
            return getattr(model, name)(input_lengths).long().clamp(min=0)
    raise ValueError(f"{type(model).__name__} does not say how it subsamples; expected a model from AutoModelForCTC")


def _pad_prepared(
    examples: Sequence[Example], input_name: str, mask_name: str, padding_value: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Pad what the feature extractor gave for each example: ``[samples]``, ``[1, samples]`` or ``[frames, size]``."""
    items = [torch.from_numpy(np.array(example[input_name], np.float32)) for example in examples]
    has_channel = input_name == "input_values" and items[0].ndim == 2
    if has_channel and mask_name == "attention_mask":  # only OmniASR, with its padding_mask, has a channel
        raise ValueError(f"input_values has the shape {tuple(items[0].shape)}; take [0] of the processor's batch")
    items = [item[0] for item in items] if has_channel else items
    # Some extractors pad even a single utterance.
    lengths = [
        len(item) if example.get(mask_name) is None else int(np.asarray(example[mask_name]).sum())
        for example, item in zip(examples, items, strict=True)
    ]
    inputs = torch.nn.utils.rnn.pad_sequence(items, batch_first=True, padding_value=padding_value)
    mask = torch.arange(inputs.shape[1]) < torch.tensor(lengths)[:, None]
    return inputs[:, None] if has_channel else inputs, mask.long()


def _samples(example: Example, sample_rate: int, input_name: str) -> np.ndarray:
    if isinstance(example, Cut):
        return samples_of(example, sample_rate)
    try:
        samples, rate = example["audio"]["array"], example["audio"]["sampling_rate"]
    except (LookupError, TypeError):
        raise ValueError(
            f'an example needs "{input_name}", or "audio" with its "array" and "sampling_rate"; this one has '
            f"{', '.join(example) or 'nothing'}"
        ) from None
    if rate != sample_rate:
        raise ValueError(
            f"the audio is at {rate} Hz and the model takes {sample_rate} Hz; resample it, as with "
            f'dataset.cast_column("audio", Audio(sampling_rate={sample_rate}))'
        )
    return np.asarray(samples, np.float32)
