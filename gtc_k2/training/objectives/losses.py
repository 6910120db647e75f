"""Each objective as a module around the model, which maps a batch to its losses."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, cast

import torch
from torch import nn

from gtc_k2.config import Config
from gtc_k2.data.dataset import Batch
from gtc_k2.inference.mmi import MmiRecognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.transducer import TransducerRecognizer
from gtc_k2.loss.denominator import Denominator
from gtc_k2.loss.gtc import gtc_loss
from gtc_k2.loss.mmi import mmi_loss
from gtc_k2.loss.transducer.graphs import TransducerGraphs
from gtc_k2.loss.transducer.losses import transducer_loss
from gtc_k2.loss.transducer.pruning import prune_joiner_inputs
from gtc_k2.loss.transducer.simple import simple_transducer_loss
from gtc_k2.models.pretrained import WholeModel
from gtc_k2.models.transducer import Transducer
from gtc_k2.training.objectives.planning import TRANSDUCER_TOPOLOGY, MmiBatch

_INTERMEDIATE_WEIGHT = 0.3  # of the loss on the logits of a middle layer, where a model gives them
_AUXILIARY_WEIGHT = 0.5  # of the loss on a transducer's encoder, as icefall weighs its additive joiner


class Losses(NamedTuple):
    """A batch's result, with an entry for each utterance."""

    main: torch.Tensor  # what is logged, and what decides whether an utterance is usable
    total: torch.Tensor  # with the auxiliary losses
    lengths: torch.Tensor  # in output frames


class Objective(nn.Module):
    """CTC on each utterance's graph, and the base of the other objectives.

    `DistributedDataParallel` wraps this and not the model, since pruning computes a loss between two of its parts.
    """

    denominator: Denominator | None = None

    def __init__(self, recognizer: Recognizer, config: Config) -> None:
        super().__init__()
        self.model = recognizer.model
        self._device = recognizer.device
        self._dtype = getattr(torch, config.training.precision)
        self._engine = config.engine
        self._subsampling = None if config.model.module else recognizer.subsampling

    def forward(self, batch: Batch) -> Losses:
        """The losses. Without utterances they are empty, and give each weight a gradient of 0 for the other ranks."""
        if not batch.names:
            nothing = torch.cat([weight.flatten()[:0] for weight in self.parameters() if weight.requires_grad])
            return Losses(nothing, nothing, batch.lengths[:0])
        outputs, lengths, *intermediate = self._encode(batch)
        main, total = self._losses(outputs, lengths, batch)
        for logits in intermediate:
            total = (1 - _INTERMEDIATE_WEIGHT) * total + _INTERMEDIATE_WEIGHT * self._ctc(logits, lengths, batch)
        _stop_gradients([outputs, *intermediate], ~main.isfinite())
        return Losses(main, total, lengths)

    def _losses(self, outputs: torch.Tensor, lengths: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        losses = self._ctc(outputs, lengths, batch)
        return losses, losses

    def _ctc(self, logits: torch.Tensor, lengths: torch.Tensor, batch: Batch) -> torch.Tensor:
        return gtc_loss(logits, batch.graphs, lengths, reduction="none", engine=self._engine, from_logits=True)

    def _encode(self, batch: Batch) -> tuple[torch.Tensor, ...]:
        """The model's outputs, with their lengths on the host, so that the loss is planned while a GPU is at work.

        Only a custom model's lengths must be read back from the device, since it may round them in its own way.
        """
        takes_host_lengths = isinstance(self.model, WholeModel)
        lengths = batch.lengths if takes_host_lengths else batch.lengths.to(self._device)
        with self._autocast():
            outputs, lengths, *intermediate = self.model(batch.features.to(self._device), lengths)
        if self._subsampling and not takes_host_lengths:
            lengths = (batch.lengths + self._subsampling - 1) // self._subsampling
        return outputs, lengths, *intermediate

    def _autocast(self) -> AbstractContextManager[object]:
        return nullcontext() if self._dtype == torch.float32 else torch.autocast(self._device.type, self._dtype)


class MmiObjective(Objective):
    """LF-MMI, whose denominator is the recognizer's n-gram under the run's topology."""

    denominator: Denominator

    def __init__(self, recognizer: MmiRecognizer, config: Config) -> None:
        super().__init__(recognizer, config)
        self.denominator = Denominator.from_ngram(recognizer.ngram, **config.topology.options(recognizer.tokenizer))

    def _losses(self, outputs: torch.Tensor, lengths: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        numerators = batch.numerators if isinstance(batch, MmiBatch) else batch.graphs
        losses = mmi_loss(
            outputs, numerators, self.denominator, lengths, reduction="none", engine=self._engine, from_logits=True
        )
        return losses, losses


class TransducerObjective(Objective):
    """The monotonic transducer's loss, and an auxiliary one on the encoder alone, which also guides the pruning.

    k2's additive joiner has a term of the predictor too. On a small corpus it learns to wait for the last frames and
    to emit all tokens there, and pruning then holds the joiner to that alignment. So here that term is 0.
    """

    model: Transducer

    def _losses(self, outputs: torch.Tensor, lengths: torch.Tensor, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        model = self.model
        graphs = cast(TransducerGraphs, batch.transducer_graphs)
        options: dict[str, Any] = {"topology": TRANSDUCER_TOPOLOGY, "reduction": "none", "engine": self._engine}
        with self._autocast():
            predicted = model.predictor(graphs.contexts.to(self._device, non_blocking=True))
            frame_logits = model.auxiliary(outputs)
            if model.config.prune_range:
                zeros = frame_logits.new_zeros(*predicted.shape[:2], frame_logits.shape[2])
                auxiliary, ranges = simple_transducer_loss(
                    frame_logits, zeros, graphs, lengths, prune_range=model.config.prune_range, **options
                )
                logits = model.join(*prune_joiner_inputs(outputs, predicted, ranges))
            else:
                auxiliary, ranges = self._ctc(frame_logits, lengths, batch), None
                logits = model.join(outputs[:, :, None], predicted[:, None])
        losses = transducer_loss(logits, graphs, lengths, ranges=ranges, **options)
        return losses, losses + _AUXILIARY_WEIGHT * auxiliary


def make_objective(recognizer: Recognizer, config: Config) -> Objective:
    """The objective that trains this kind of recognizer."""
    if isinstance(recognizer, MmiRecognizer):
        return MmiObjective(recognizer, config)
    return (TransducerObjective if isinstance(recognizer, TransducerRecognizer) else Objective)(recognizer, config)


def _stop_gradients(outputs: Sequence[torch.Tensor], is_unusable: torch.Tensor) -> None:
    """Keep the gradients of unusable utterances, which may be NaN, out of the model."""
    for output in outputs if is_unusable.any() else []:
        output.register_hook(lambda gradient: gradient.masked_fill(is_unusable[:, None, None], 0.0))
