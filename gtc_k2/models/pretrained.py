"""Hugging Face CTC models behind the interface of our acoustic models: whole, or only their top layers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import nn

from gtc_k2.models.gaps import gap_logits, outside_gaps, with_gaps
from gtc_k2.models.precision import computing_in

# In these, an encoder layer needs nothing but the layer below, so the lower ones can be run once and cached.
_SEPARABLE = {"wav2vec2", "hubert", "data2vec-audio", "unispeech", "unispeech-sat"}
# These mask their padding exactly, and so do those of the second set unless their waveform encoder has a group norm.
_MASKED = {"granite_speech5_ctc", "lasr_ctc", "omniasr_ctc", "parakeet_ctc", "wav2vec2-bert"}
_MASKED_WITH_LAYER_NORM = {"hubert", "unispeech", "unispeech-sat", "wav2vec2", "wavlm"}
# Its frames are so few that one utterance cannot keep even a CPU's matrix products busy.
_BATCHED_ON_CPU = {"parakeet_ctc"}
_CPU_BATCH_FRAMES = 500  # of the output, with the padding
_GPU_BATCH_FRAMES = 6000
_LAYER_STACKS = ("encoder.layers", "encoder.layer", "audio_tower.layers")
_OMNIASR_WAVEFORM_ENCODER = "audio_tower.subsampling.conv_layers"


def freeze(hf_model: Any, train_layers: int | None) -> list[str] | None:
    """Leave the output layer and the top ``train_layers`` to train; by default all but a waveform encoder.

    Returns the names of those modules, or None for the default.
    """
    if train_layers is None:
        if hasattr(hf_model, "freeze_feature_encoder"):
            hf_model.freeze_feature_encoder()
        for name, module in hf_model.named_modules():
            if name.endswith(_OMNIASR_WAVEFORM_ENCODER):
                module.requires_grad_(False)
        return None
    layers = encoder_layers(hf_model)
    if train_layers > len(layers):
        raise ValueError(f"model.train_layers is {train_layers}, but the model has {len(layers)} layers")
    dropout = [module for module in hf_model.children() if isinstance(module, nn.Dropout)]
    trained = [*layers[len(layers) - train_layers :], *dropout, *_output_layers(hf_model)]
    hf_model.requires_grad_(False)
    for module in trained:
        module.requires_grad_(True)
    for module in hf_model.modules():  # or the waveform asks for a gradient, through all the frozen layers
        if hasattr(module, "_requires_grad"):
            module._requires_grad = False
    return [name for name, module in hf_model.named_modules() if module in trained]


def encoder_layers(hf_model: Any) -> nn.ModuleList:
    """The model's stack of transformer or conformer layers."""
    stacks = [module for name, module in hf_model.named_modules() if name.endswith(_LAYER_STACKS)]
    if not stacks:
        raise ValueError(f"model.train_layers cannot find the layers of a {hf_model.config.model_type} model")
    return stacks[0]


def _output_layers(hf_model: Any) -> list[nn.Module]:
    return [module for module in hf_model.children() if isinstance(module, (nn.Linear, nn.Conv1d))]


def is_separable(hf_model: Any) -> bool:
    """Whether `TopLayers` and `lower_layers` can split the model."""
    return hf_model.config.model_type in _SEPARABLE and not getattr(hf_model.config, "add_adapter", False)


def masks_padding(hf_config: Any) -> bool:
    """Whether an utterance in a padded batch scores as it does alone, outside training."""
    if getattr(hf_config, "add_adapter", False) or getattr(hf_config, "conv_pos_batch_norm", False):
        return False
    if hf_config.model_type in _MASKED_WITH_LAYER_NORM:
        return hf_config.feat_extract_norm == "layer"
    return hf_config.model_type in _MASKED


class InputLayout(NamedTuple):
    """The shape and the frame rate of a Hugging Face model's input."""

    shape: tuple[int, ...]  # of one utterance, with -1 for time: (-1,), (1, -1) or (-1, filters)
    subsampling: int = 1  # input frames for each output frame
    min_frames: int = 1  # the input frames that its convolutions span


def utterance_logits(hf_model: Any, layout: InputLayout, features: torch.Tensor, spare_frames: int = 0) -> torch.Tensor:
    """``[frames, classes]`` for one utterance's ``[frames, size]``, which is padded if it is too short."""
    missing = layout.min_frames + spare_frames - len(features)
    if missing > 0:
        features = nn.functional.pad(features, (0, 0, 0, missing))
    with _without_spec_augment(hf_model.config):
        return hf_model(features.to(hf_model.device).reshape(1, *layout.shape)).logits[0]


def batch_logits(hf_model: Any, layout: InputLayout, items: list[torch.Tensor]) -> list[torch.Tensor]:
    """`utterance_logits` of several utterances in one pass, for a model that `masks_padding`."""
    inputs = nn.utils.rnn.pad_sequence(items, batch_first=True).reshape(len(items), *layout.shape)
    mask = nn.utils.rnn.pad_sequence([item.new_ones(len(item), dtype=torch.bool) for item in items], batch_first=True)
    mask_name = "padding_mask" if hf_model.config.model_type == "omniasr_ctc" else "attention_mask"
    with _without_spec_augment(hf_model.config):
        logits = hf_model(inputs, **{mask_name: mask}).logits
    frames_of = getattr(hf_model, "_get_subsampling_output_length", None) or hf_model._get_feat_extract_output_lengths
    return [
        row[:frames] for row, frames in zip(logits, frames_of(torch.tensor([*map(len, items)])).tolist(), strict=True)
    ]


@torch.no_grad()
def measure_layout(hf_model: Any, shape: tuple[int, ...], short: torch.Tensor, long: torch.Tensor) -> InputLayout:
    """Find the subsampling and the shortest input by running the model on the features of two lengths."""
    layout = InputLayout(shape)
    more_frames = len(utterance_logits(hf_model, layout, long)) - len(utterance_logits(hf_model, layout, short))
    subsampling = round((len(long) - len(short)) / more_frames)
    for frames in range(subsampling, len(short), subsampling):
        with suppress(RuntimeError):  # a kernel is wider than its input
            if len(utterance_logits(hf_model, layout, short[:frames])):
                return InputLayout(shape, subsampling, frames)
    return InputLayout(shape, subsampling, len(short))


class WholeModel(nn.Module):
    """A whole Hugging Face model. It takes the feature extractor's output, a waveform being ``[samples, 1]``.

    A GPU takes utterances in batches if the model `masks_padding`, and otherwise one at a time. Outside training, it
    computes in ``dtype``.
    """

    columns: torch.Tensor

    def __init__(
        self, hf_model: Any, columns: list[int], layout: InputLayout, trained: list[str] | None, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self._dtype = dtype
        self.network = hf_model  # this name is a part of the keys in checkpoints
        self.register_buffer("columns", torch.tensor(columns, device=hf_model.device), persistent=False)
        self.subsampling = layout.subsampling
        self._layout = layout
        self._trained_modules = trained
        self._batch_norms = [module for module in hf_model.modules() if isinstance(module, nn.BatchNorm1d)]

    def train(self, mode: bool = True) -> "WholeModel":
        """Set the mode. Frozen layers stay in evaluation mode, without dropout and with fixed batch statistics."""
        super().train(mode)
        if self._trained_modules is not None:
            self.network.eval()
            for name in self._trained_modules:
                self.network.get_submodule(name).train(mode)
        return self

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Padded ``[batch, frames, size]`` to ``[batch, fewer frames, classes]`` logits and lengths."""
        items = [item[:length] for item, length in zip(features, lengths.tolist(), strict=True)]
        # Gaps are looked for now, since after the model that would wait for the GPU.
        is_whole = outside_gaps(features).all(1).tolist()
        visible = [None if whole else outside_gaps(item) for item, whole in zip(items, is_whole, strict=True)]
        inputs = [item if mask is None else item[mask] for item, mask in zip(items, visible, strict=True)]
        dtype = torch.float32 if self.training else self._dtype
        with computing_in(dtype, self.network.device, _output_layers(self.network)):
            outputs = [output[:, self.columns] for output in self._logits(inputs)]
        logits = [
            output if mask is None else with_gaps(output, mask, self.subsampling, gap_logits(output))
            for output, mask in zip(outputs, visible, strict=True)
        ]
        return nn.utils.rnn.pad_sequence(logits, batch_first=True), lengths.new_tensor([*map(len, logits)])

    def _logits(self, items: list[torch.Tensor]) -> Iterator[torch.Tensor]:
        """Each utterance's ``[frames, classes]``, in the model's order of classes."""
        spare_frames = self.subsampling if self.training else 0  # batch norm cannot train on one frame
        size = self._batch_frames(items[0].is_cpu) * self.subsampling // max(1, *map(len, items))
        if size < 2 or min(map(len, items)) < self._layout.min_frames + spare_frames:
            yield from (utterance_logits(self.network, self._layout, item, spare_frames) for item in items)
            return
        for start in range(0, len(items), size):
            yield from batch_logits(self.network, self._layout, items[start : start + size])

    def _batch_frames(self, on_cpu: bool) -> int:
        """How many output frames one pass may have, or 0 if utterances go singly."""
        # A batch norm that is training would take the padding into its statistics.
        if not masks_padding(self.network.config) or any(norm.training for norm in self._batch_norms):
            return 0
        if on_cpu:
            return _CPU_BATCH_FRAMES if self.network.config.model_type in _BATCHED_ON_CPU and not self.training else 0
        return _GPU_BATCH_FRAMES


@contextmanager
def _without_spec_augment(hf_config: Any) -> Iterator[None]:
    """Turn off the model's SpecAugment, since the trainer does the masking.

    The model's masks also fail on short audio, and many checkpoints lack the embedding that fills them.
    """
    was_on = getattr(hf_config, "apply_spec_augment", False)
    hf_config.apply_spec_augment = False
    try:
        yield
    finally:
        hf_config.apply_spec_augment = was_on


class TopLayers(nn.Module):
    """The top ``count`` layers and the output layer of a model, whose weights it shares. See `lower_layers`."""

    subsampling = 1
    columns: torch.Tensor

    def __init__(self, hf_model: Any, columns: list[int], count: int, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        layers = encoder_layers(hf_model)
        self.register_buffer("columns", torch.tensor(columns, device=hf_model.device), persistent=False)
        self.layers = layers[len(layers) - count :]
        # If no encoder layer is trained, the input has already passed the encoder's last norm.
        norms_last = count > 0 and getattr(hf_model.config, "do_stable_layer_norm", False)
        norm = hf_model.base_model.encoder.layer_norm if norms_last else nn.Identity()
        self.head = nn.Sequential(norm, hf_model.dropout, hf_model.lm_head)

    def forward(self, hidden: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Padded ``[batch, frames, width]`` to ``[batch, frames, classes]`` logits and the same lengths."""
        padding = torch.arange(hidden.shape[1], device=hidden.device) >= lengths[:, None]
        gaps = ~outside_gaps(hidden)
        masked = padding | gaps
        masked &= ~masked.all(1, keepdim=True)  # attention to nothing would give NaN
        mask = hidden.new_zeros(masked.shape).masked_fill(masked, -torch.inf)[:, None, None]
        with computing_in(torch.float32 if self.training else self._dtype, hidden.device):
            for layer in self.layers:
                hidden = layer(hidden, attention_mask=mask.expand(-1, -1, hidden.shape[1], -1))
                hidden = hidden[0] if isinstance(hidden, tuple) else hidden
        logits = self.head(hidden)[:, :, self.columns]
        return torch.where(gaps[:, :, None], gap_logits(logits), logits), lengths


class _ReachedTopLayers(Exception):
    """Carries the input of the first layer that is trained out of the forward pass."""


def lower_layers(
    hf_model: Any, layout: InputLayout, count: int, waveform: torch.Tensor, dtype: torch.dtype
) -> torch.Tensor:
    """``[frames, width]``: what enters the top ``count`` layers."""

    def stop(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        raise _ReachedTopLayers(inputs[0][0])

    hook = (encoder_layers(hf_model)[-count] if count else hf_model.dropout).register_forward_pre_hook(stop)
    try:
        with torch.no_grad(), computing_in(dtype, hf_model.device):
            utterance_logits(hf_model, layout, waveform)
    except _ReachedTopLayers as reached:
        return reached.args[0]
    finally:
        hook.remove()
    raise ValueError(f"a {hf_model.config.model_type} model never reached its top layers")
