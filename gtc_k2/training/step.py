"""The train step: one update of the optimizer, over the batches of all ranks."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch.nn.parallel import DistributedDataParallel

from gtc_k2.config import Config
from gtc_k2.data.dataset import Batch, seed_step
from gtc_k2.errors import NonFiniteLoss, TooFewFrames, UtteranceErrors
from gtc_k2.experiment.process_group import gradient_group, process_group
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.training.objectives.losses import make_objective
from gtc_k2.training.optimizers.choice import make_optimizers

_FIRST_LOSS_SCALE = 128.0
_SCALE_GROWTH = 2 ** (1 / 1000)


@dataclass
class Outcome:
    """The loss and gradient norm of one step, over all ranks."""

    loss: float | None  # the mean over the usable utterances, if there were any
    gradient_norm: float  # before clipping; if it is not finite, the step was skipped
    seen: int  # utterances, the unusable ones included
    faults: UtteranceErrors


class TrainStep:
    """The train step. Its gradient is the mean over its usable utterances, however they fall among its batches."""

    def __init__(self, recognizer: Recognizer, config: Config) -> None:
        self._config = config
        self._model = recognizer.model
        self.objective = make_objective(recognizer, config)
        self._device = recognizer.device
        self._dtype = getattr(torch, config.training.precision)
        self._weights = [weight for weight in self._model.parameters() if weight.requires_grad]
        self.optimizers = make_optimizers(recognizer, config.training)
        # Small gradients underflow in float16, so its loss is scaled as far up as overflow allows. Torch's GradScaler
        # has no floor: it takes bad data for overflow, and 157 such steps bring its scale from 128 to 0. Here the
        # scale stops at 1, where a gradient that is not finite is the utterances' fault and they are named.
        self.loss_scale = _FIRST_LOSS_SCALE if self._dtype == torch.float16 else 1.0
        if self._dtype == torch.float16 and self._device.type == "cpu" and torch.__version__ < "2.2":
            raise ValueError("training.precision=float16 needs a GPU or a newer torch; use bfloat16")
        self._ddp: DistributedDataParallel | None = None
        if process_group().world_size > 1:
            self._ddp = DistributedDataParallel(
                self.objective,
                process_group=gradient_group(self._device.type),
                find_unused_parameters=bool(config.model.module or config.model.pretrained),
            )

    def step(self, batches: Sequence[tuple[int, Batch]], learning_rate: float) -> Outcome:
        """Learn from this rank's batches, each given with its number in the run.

        A step with no usable utterance, or whose gradient is not finite, changes neither weights nor buffers.
        """
        self._model.zero_grad(set_to_none=True)
        saved_buffers = [buffer.clone() for buffer in self._model.buffers()]
        faults: UtteranceErrors = [fault for _, batch in batches for fault in batch.faults]
        names = [name for _, batch in batches for name in batch.names]
        seen = len(faults) + len(names)
        total = 0.0
        usable = 0
        for position, (number, batch) in enumerate(batches, 1):
            seed_step(self._config.seed + 1, number)
            with self._ddp.no_sync() if self._ddp is not None and position < len(batches) else nullcontext():
                finite_losses = self._backward(batch, faults)
            total += sum(finite_losses)
            usable += len(finite_losses)
        total, all_usable, all_seen, all_faults = process_group().all_reduce([total, usable, seen, len(faults)])
        norm = self._update(all_usable, learning_rate) if all_usable else math.nan
        if not math.isfinite(norm):  # all ranks hold the same gradient, so all of them come here
            for buffer, saved in zip(self._model.buffers(), saved_buffers, strict=True):
                buffer.copy_(saved)
            if all_usable and self.loss_scale > 1:
                self.loss_scale = max(1.0, self.loss_scale / 2)
            elif all_usable and not all_faults:
                faults = [(name, _non_finite(name, "gradient of its step")) for name in dict.fromkeys(names)]
                all_faults = 1
        elif self._dtype == torch.float16:
            self.loss_scale *= _SCALE_GROWTH
        if all_faults:
            faults = [fault for rank_faults in process_group().all_gather(faults) for fault in rank_faults]
        return Outcome(total / all_usable if all_usable else None, norm, int(all_seen), faults)

    def _backward(self, batch: Batch, faults: UtteranceErrors) -> list[float]:
        """Add the gradient of the summed finite losses, and return those. The others go into ``faults``."""
        main, total, lengths = (self.objective if self._ddp is None else self._ddp)(batch)
        values = main.tolist()
        if not all(map(math.isfinite, values)):
            for name, value, frames in zip(batch.names, values, lengths.tolist(), strict=True):
                if value == math.inf:
                    faults.append((name, TooFewFrames(f"utterance {name}: its graph has no path of {frames} frames")))
                elif not math.isfinite(value):
                    faults.append((name, _non_finite(name, "loss")))
        if batch.names or self._ddp is not None:  # the other ranks wait for this one's share
            total.backward(main.isfinite().to(total.dtype) * self.loss_scale)
        return [*filter(math.isfinite, values)]

    def _update(self, usable: float, learning_rate: float) -> float:
        """Clip the gradient and step, unless its norm is not finite. Returns that norm."""
        factor = process_group().world_size / (usable * self.loss_scale)  # DDP has averaged the ranks' sums
        for weight in self._weights:
            if weight.grad is not None:
                weight.grad.mul_(factor)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, self._config.training.clip_norm or math.inf).item()
        if math.isfinite(norm):
            for optimizer in self.optimizers.values():
                for group in optimizer.param_groups:
                    group["lr"] = learning_rate * group.get("rate_factor", 1)
                optimizer.step()
        return norm


def _non_finite(name: str, what: str) -> NonFiniteLoss:
    return NonFiniteLoss(f"utterance {name}: the {what} is not finite")
