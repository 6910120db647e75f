"""Hugging Face's ``Trainer`` with the GTC loss. Only this module imports transformers when it is loaded."""

import logging
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from gtc_k2.integrations.hf_collator import PADDING, GtcCollator
from gtc_k2.integrations.hf_inputs import output_lengths
from gtc_k2.loss.gtc import gtc_loss
from gtc_k2.tokenizers.pretrained import import_transformers

logger = logging.getLogger(__name__)

# Without transformers the class still exists, so that the package's names can be listed.
_Trainer: Any = import_transformers().Trainer if find_spec("transformers") else object
_NOT_FOR_THE_MODEL = "graphs", "labels", "input_lengths"


class GtcTrainer(_Trainer):
    """A ``transformers.Trainer``, with the same arguments, that trains a CTC model on a `GtcCollator`'s graphs.

    Without a ``data_collator`` it makes one from ``processing_class``. The loss is the mean over the utterances. If the
    model's ``ctc_loss_reduction`` is ``"mean"``, each is first divided by the length of its reference.
    """

    def __init__(
        self, model: Any = None, args: Any = None, data_collator: GtcCollator | None = None, *more: Any, **options: Any
    ) -> None:
        import_transformers()
        if not isinstance(data_collator, GtcCollator | None):
            raise ValueError(f"data_collator must be a GtcCollator, not {type(data_collator).__name__}")
        super().__init__(model, args, data_collator, *more, **options)
        if self.compute_loss_func is not None or self.label_smoother is not None:
            raise ValueError("GtcTrainer has its own loss, so it takes no compute_loss_func or label_smoothing_factor")
        if data_collator is None and self.processing_class is None:
            raise ValueError("pass the model's processor as processing_class=, or a GtcCollator as data_collator=")
        self.data_collator = data_collator or GtcCollator(self.processing_class, self.model)
        # Checkpoints then hold the processor too.
        self.processing_class: Any = self.processing_class or self.data_collator.processor
        self.model_accepts_loss_kwargs = False  # so that the Trainer averages over accumulated batches
        # For a streamed dataset, accelerate would join and split whole batches, which it can do only to tensors.
        if self.accelerator.dataloader_config.dispatch_batches is None:
            self.accelerator.dataloader_config.dispatch_batches = False
        self._needs_loss = False
        self._evaluated_losses: list[torch.Tensor] = []
        self._has_warned = False

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """The loss of a batch and, with ``return_outputs``, the model's output."""
        outputs, lengths = self._forward(model, inputs)
        losses = self._losses(outputs.logits, lengths, inputs)
        loss = losses.sum() / (num_items_in_batch or len(losses))
        return (loss, outputs) if return_outputs else loss

    def get_batch_samples(self, *arguments: Any, **options: Any) -> tuple[list[Any], float | None]:
        """The batches of one step and their mean size, so that a short batch does not weigh its utterances more."""
        self.data_collator.set_step(self.state.global_step)
        batches, _ = super().get_batch_samples(*arguments, **options)
        return batches, sum(len(batch["input_lengths"]) for batch in batches) / len(batches) if batches else None

    def prediction_step(
        self, model: Any, inputs: dict[str, Any], prediction_loss_only: bool, ignore_keys: list[str] | None = None
    ) -> tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None]:
        """The loss, the logits and the references' ids of a batch, whatever ``label_names`` says."""
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad(), self.compute_loss_context_manager():
            outputs, lengths = self._forward(model, inputs)
        logits = outputs.logits
        loss = None
        if self._needs_loss or "graphs" in inputs:
            losses = self._losses(logits, lengths, inputs)
            self._evaluated_losses.append(self.accelerator.gather_for_metrics(losses))
            loss = losses.mean()
        if prediction_loss_only:
            return loss, None, None
        is_padding = torch.arange(logits.shape[1], device=logits.device) >= lengths[:, None]
        silence = logits.new_full(logits.shape[2:], PADDING)
        silence[self.data_collator.blank] = 0
        return loss, torch.where(is_padding[:, :, None], silence, logits), inputs.get("labels")

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """The loop of ``evaluate`` and ``predict``, after which the padding of the logits reads as blanks."""
        compute_metrics = self.compute_metrics

        def with_blank_padding(prediction: Any, **keywords: Any) -> Any:
            self._mark_padding(prediction.predictions)
            return compute_metrics(prediction, **keywords)

        self._needs_loss = description != "Prediction"
        self._evaluated_losses = []
        self.compute_metrics: Any = None if compute_metrics is None else with_blank_padding
        try:
            output = super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
        finally:
            self.compute_metrics = compute_metrics
        self._mark_padding(output.predictions)
        # The Trainer averages the batches' means, which count the copies that fill up each process's last batch.
        if self._evaluated_losses:
            losses = torch.cat(self._evaluated_losses)
            has_path = losses != torch.inf
            output.metrics[f"{metric_key_prefix}_loss"] = (losses[has_path] if has_path.any() else losses).mean().item()
        return output

    def _set_signature_columns_if_needed(self) -> None:
        """With ``remove_unused_columns``, keep what the collator reads."""
        self._signature_columns = self.data_collator.columns

    def _forward(self, model: Any, inputs: dict[str, Any]) -> tuple[Any, torch.Tensor]:
        outputs = model(**{name: value for name, value in inputs.items() if name not in _NOT_FOR_THE_MODEL})
        lengths = output_lengths(self.accelerator.unwrap_model(self.model), inputs["input_lengths"])
        return outputs, lengths.clamp(max=outputs.logits.shape[1])

    def _losses(self, logits: torch.Tensor, lengths: torch.Tensor, inputs: dict[str, Any]) -> torch.Tensor:
        if "graphs" not in inputs:
            names = ", ".join(f'"{name}"' for name in self.data_collator.label_columns)
            raise ValueError(f"there is no loss, since the examples have none of {names}; only predict() needs none")
        config = self.accelerator.unwrap_model(self.model).config
        losses = gtc_loss(logits, inputs["graphs"], lengths, reduction="none", from_logits=True)
        has_no_path = losses == torch.inf
        if not self._has_warned and has_no_path.any():
            self._has_warned = True
            logger.warning("an utterance has too few frames for its tokens; such utterances give no gradient")
        if getattr(config, "ctc_zero_infinity", False):
            losses = losses.masked_fill(has_no_path, 0.0)
        if getattr(config, "ctc_loss_reduction", None) == "mean":
            losses = losses / (inputs["labels"] != PADDING).sum(1).clamp(min=1)
        return losses

    def _mark_padding(self, logits: Any) -> None:
        """The Trainer joins batches with frames of -100 throughout, whose argmax is class 0 and not the blank."""
        classes = self.accelerator.unwrap_model(self.model).config.vocab_size
        if isinstance(logits, np.ndarray) and logits.shape[2:] == (classes,):
            logits[(logits == PADDING).all(2), self.data_collator.blank] = 0
