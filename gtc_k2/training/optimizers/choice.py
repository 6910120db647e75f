"""Which optimizer updates which weights."""

from typing import Any

import torch

from gtc_k2.config import TrainingConfig
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.models.depthwise import DepthwiseModel
from gtc_k2.models.transducer import Transducer
from gtc_k2.training.optimizers.muon import Muon

_NEW_LAYER_RATE = 3e-3  # the peak learning rate of a pretrained model's new output layer
_MAX_RATE_FACTOR = 30


def make_optimizers(recognizer: Recognizer, config: TrainingConfig) -> dict[str, torch.optim.Optimizer]:
    """The optimizers by their names in a checkpoint: AdamW, and Muon for the depthwise model's hidden matrices.

    A group with a ``rate_factor`` learns so many times faster than the schedule says.
    """
    model = recognizer.model
    decay = config.weight_decay or 0.0
    encoder = model.encoder if isinstance(model, Transducer) else model
    matrices = encoder.hidden_matrices() if isinstance(encoder, DepthwiseModel) else []
    apart = set(map(id, [*matrices, *recognizer.new_weights]))
    rest = [weight for weight in model.parameters() if weight.requires_grad and id(weight) not in apart]
    groups: list[dict[str, object]] = [{"params": rest}]
    if recognizer.new_weights:  # while it is random, a new output layer spoils the features below it
        factor = _NEW_LAYER_RATE / (config.learning_rate or _NEW_LAYER_RATE)
        groups.append({"params": recognizer.new_weights, "rate_factor": min(max(factor, 1), _MAX_RATE_FACTOR)})
    # On a CPU, the unfused update of a large model takes a fifth of a step. Torch fuses it there from 2.4 on.
    is_fused = bool(recognizer.config.pretrained) and torch.__version__ >= "2.4"
    method: dict[str, Any] = {"fused" if is_fused else "foreach": True}
    optimizers: dict[str, torch.optim.Optimizer] = {
        "optimizer": torch.optim.AdamW(groups, weight_decay=decay, **method)
    }
    if matrices:
        optimizers["muon"] = Muon(matrices, decay)
    return optimizers
