"""Hugging Face CTC networks behind the interface of our models: whole, or only their top layers."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from torch import nn

from gtc_k2.models.gaps import gap_logits, outside_gaps, with_gaps

# In these, an encoder layer needs nothing but the layer below, so the lower ones can be run once and cached.
_SEPARABLE = {"wav2vec2", "hubert", "data2vec-audio", "unispeech", "unispeech-sat"}
_LAYER_STACKS = ("encoder.layers", "encoder.layer", "audio_tower.layers")
_OMNIASR_WAVEFORM_ENCODER = "audio_tower.subsampling.conv_layers"


def freeze(network: Any, train_layers: int | None) -> list[str] | None:
    """Leave the output layer and the top ``train_layers`` to train; by default all but a waveform encoder.

    Returns the names of those modules, or None for the default.
    """
    if train_layers is None:
        if hasattr(network, "freeze_feature_encoder"):
            network.freeze_feature_encoder()
        for name, module in network.named_modules():
            if name.endswith(_OMNIASR_WAVEFORM_ENCODER):
                module.requires_grad_(False)
        return None
    layers = encoder_layers(network)
    if train_layers > len(layers):
        raise ValueError(f"model.train_layers is {train_layers}, but the model has {len(layers)} layers")
    head = [module for module in network.children() if isinstance(module, (nn.Dropout, nn.Linear, nn.Conv1d))]
    trained = [*layers[len(layers) - train_layers :], *head]
    network.requires_grad_(False)
    for module in trained:
        module.requires_grad_(True)
    for module in network.modules():  # or the waveform asks for a gradient, through all the frozen layers
        if hasattr(module, "_requires_grad"):
            module._requires_grad = False
    return [name for name, module in network.named_modules() if module in trained]


def encoder_layers(network: Any) -> nn.ModuleList:
    """The network's stack of transformer or conformer layers."""
    stacks = [module for name, module in network.named_modules() if name.endswith(_LAYER_STACKS)]
    if not stacks:
        raise ValueError(f"model.train_layers cannot find the layers of a {network.config.model_type} model")
    return stacks[0]


def is_separable(network: Any) -> bool:
    """Whether `TopLayers` and `lower_layers` can split the network."""
    return network.config.model_type in _SEPARABLE and not getattr(network.config, "add_adapter", False)


class InputLayout(NamedTuple):
    """What a network takes."""

    shape: tuple[int, ...]  # of one utterance, with -1 for time: (-1,), (1, -1) or (-1, filters)
    subsampling: int = 1  # input frames for each output frame
    min_frames: int = 1  # what its convolutions span


def network_logits(network: Any, layout: InputLayout, features: torch.Tensor, spare_frames: int = 0) -> torch.Tensor:
    """``[frames, classes]`` for one utterance's ``[frames, size]``, which is padded if it is too short."""
    missing = layout.min_frames + spare_frames - len(features)
    if missing > 0:
        features = nn.functional.pad(features, (0, 0, 0, missing))
    with _without_own_masks(network.config):
        return network(features.to(network.device).reshape(1, *layout.shape)).logits[0]


@torch.no_grad()
def measure_layout(network: Any, shape: tuple[int, ...], short: torch.Tensor, long: torch.Tensor) -> InputLayout:
    """Find the subsampling and the shortest input by running the network on the features of two lengths."""
    layout = InputLayout(shape)
    more_frames = len(network_logits(network, layout, long)) - len(network_logits(network, layout, short))
    subsampling = round((len(long) - len(short)) / more_frames)
    for frames in range(subsampling, len(short), subsampling):
        with suppress(RuntimeError):  # a kernel is wider than its input
            if len(network_logits(network, layout, short[:frames])):
                return InputLayout(shape, subsampling, frames)
    return InputLayout(shape, subsampling, len(short))


class WholeNetwork(nn.Module):
    """Takes what the feature extractor gives, a waveform being ``[samples, 1]``.

    Utterances go through one at a time, since many of these networks hear their padding, even when it is masked.
    """

    def __init__(self, network: Any, columns: list[int], layout: InputLayout, trained: list[str] | None) -> None:
        super().__init__()
        self.network = network
        self.columns = columns
        self.subsampling = layout.subsampling
        self._layout = layout
        self._trained = trained

    def train(self, mode: bool = True) -> "WholeNetwork":
        """Frozen layers stay in evaluation mode, so they have no dropout and keep their batch statistics."""
        super().train(mode)
        if self._trained is not None:
            self.network.eval()
            for name in self._trained:
                self.network.get_submodule(name).train(mode)
        return self

    def forward(self, features: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = [self._logits(row[:length]) for row, length in zip(features, lengths.tolist(), strict=True)]
        return nn.utils.rnn.pad_sequence(logits, batch_first=True), lengths.new_tensor([*map(len, logits)])

    def _logits(self, features: torch.Tensor) -> torch.Tensor:
        kept = outside_gaps(features)
        spare_frames = self.subsampling if self.training else 0  # batch norm cannot train on one frame
        logits = network_logits(self.network, self._layout, features[kept], spare_frames)[:, self.columns]
        return with_gaps(logits, kept, self.subsampling, gap_logits(logits))


@contextmanager
def _without_own_masks(settings: Any) -> Iterator[None]:
    """The trainer masks for itself. The network's masks fail on short audio, and many lack their embedding."""
    before = getattr(settings, "apply_spec_augment", False)
    settings.apply_spec_augment = False
    try:
        yield
    finally:
        settings.apply_spec_augment = before


class TopLayers(nn.Module):
    """Takes what `lower_layers` gives. It shares its weights with the network."""

    subsampling = 1

    def __init__(self, network: Any, columns: list[int], count: int) -> None:
        super().__init__()
        layers, self.columns = encoder_layers(network), columns
        self.layers = layers[len(layers) - count :]
        # With no layer of its own, it starts after the encoder's last norm.
        norms_last = count > 0 and getattr(network.config, "do_stable_layer_norm", False)
        norm = network.base_model.encoder.layer_norm if norms_last else nn.Identity()
        self.head = nn.Sequential(norm, network.dropout, network.lm_head)

    def forward(self, hidden: torch.Tensor, lengths: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        padding = torch.arange(hidden.shape[1], device=hidden.device) >= lengths[:, None]
        gaps = ~outside_gaps(hidden)
        unseen = padding | gaps
        unseen &= ~unseen.all(1, keepdim=True)  # attention to nothing would give NaN
        mask = hidden.new_zeros(unseen.shape).masked_fill(unseen, -torch.inf)[:, None, None]
        for layer in self.layers:
            hidden = layer(hidden, attention_mask=mask.expand(-1, -1, hidden.shape[1], -1))
            hidden = hidden[0] if isinstance(hidden, tuple) else hidden
        logits = self.head(hidden)[:, :, self.columns]
        return torch.where(gaps[:, :, None], gap_logits(logits), logits), lengths


class _Reached(Exception):
    """Carries the input of the first layer that is trained out of the forward pass."""


def lower_layers(network: Any, layout: InputLayout, count: int, waveform: torch.Tensor) -> torch.Tensor:
    """``[frames, width]``: what enters the top ``count`` layers."""

    def stop(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        raise _Reached(inputs[0][0])

    hook = (encoder_layers(network)[-count] if count else network.dropout).register_forward_pre_hook(stop)
    try:
        with torch.no_grad():
            network_logits(network, layout, waveform)
    except _Reached as reached:
        return reached.args[0]
    finally:
        hook.remove()
    raise ValueError(f"a {network.config.model_type} model never reached its top layers")
