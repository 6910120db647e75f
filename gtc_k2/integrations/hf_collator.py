"""The data collator that gives a Hugging Face CTC model its graphs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lhotse import SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.labeller import Label
from gtc_k2.data.manifests.io import as_utterances, supervision_of
from gtc_k2.data.manifests.stored_labels import field_of, original_text
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.labels import ANY_FRAME_EXCEPT, swap_blank
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.inference.pretrained.blank import choose_blank
from gtc_k2.integrations.hf_inputs import Example, padded_inputs
from gtc_k2.integrations.transcripts import UnknownTokenFallback, as_supervision, likeliest_tokens, make_labeller
from gtc_k2.scoring.error_rates import count_errors
from gtc_k2.tokenizers.pretrained import adapt_tokenizer

PADDING = -100  # of label ids and predictions, in transformers


class GtcCollator:
    """Pads a batch for a Hugging Face CTC model, and builds its graphs in the loader's workers.

    An example is a Lhotse cut, or a dictionary. That has ``audio`` or the feature extractor's output, and is trained on
    the first it has of ``alternatives`` (with any ``scores``), ``labels`` and ``text``. The batch has the model's
    arguments, ``input_lengths``, ``graphs`` in the model's ids, and the references' ids as ``labels``.

    Args:
        processor: The model's feature extractor and tokenizer, from ``AutoProcessor``.
        model: The model, of which only the configuration is read.
        config: How alternatives become a graph. By default they become a confusion network.
        blank: The blank's id or token. By default it is the one that the model's own loss takes.
        text_column: The column of the transcripts, in place of ``text``.
    """

    def __init__(
        self,
        processor: Any,
        model: Any,
        *,
        config: LabelConfig | None = None,
        blank: int | str | None = None,
        text_column: str = "text",
    ) -> None:
        if not (hasattr(processor, "feature_extractor") and hasattr(processor, "tokenizer")):
            raise ValueError(
                f"expected a processor with a feature extractor and a tokenizer, not {type(processor).__name__}"
            )
        self.processor = processor
        self.blank = choose_blank(type(model).__name__, blank, processor.tokenizer, model.config, None)
        self.label_columns = ["alternatives", "labels", text_column]
        self.columns = ["id", "audio", *processor.feature_extractor.model_input_names, *self.label_columns, "scores"]
        self._text_column = text_column
        classes = model.config.vocab_size
        tokenizer = UnknownTokenFallback(
            adapt_tokenizer(processor.tokenizer, classes, self.blank),
            partial(_encode_with_unknown, processor.tokenizer, classes, self.blank),
        )
        self._labeller = make_labeller(tokenizer, config or LabelConfig())
        self._step = torch.zeros((), dtype=torch.int64)
        if self._labeller.follows_steps:
            self._step.share_memory_()  # with the loader's workers

    def __call__(self, examples: Sequence[Example]) -> dict[str, Any]:
        examples = [_utterance(example) if isinstance(example, Cut) else example for example in examples]
        batch: dict[str, Any] = padded_inputs(self.processor.feature_extractor, examples)
        targets = [self._target(example, index) for index, example in enumerate(examples)]
        labelled = [target for target in targets if target is not None]
        if not labelled:
            return batch
        if len(labelled) < len(targets):
            index = targets.index(None)
            raise ValueError(f"utterance {_name(examples[index], index)} has no transcript, unlike others in its batch")
        labels, references = zip(*labelled, strict=True)
        batch["graphs"] = GraphBatch.join(labels, blank=self.blank)
        batch["labels"] = torch.full((len(references), max(1, *map(len, references))), PADDING)
        for row, tokens in zip(batch["labels"], references, strict=True):
            row[: len(tokens)] = torch.tensor(tokens, dtype=torch.int64)
        return batch

    def set_step(self, step: int) -> None:
        """Set the training step that penalties on flaws follow. `GtcTrainer` calls this."""
        self._step.fill_(step)

    def decode(self, predictions: Any) -> list[str]:
        """The greedy transcripts of ``[batch, frames, classes]`` logits, or of the ``[batch, frames]`` best classes."""
        classes = np.asarray(predictions)
        classes = classes.argmax(2) if classes.ndim == 3 else classes
        return [self._text(row[np.diff(row, prepend=self.blank) != 0]) for row in classes]

    def error_rates(self, prediction: Any) -> dict[str, float]:
        """A ``compute_metrics`` that gives ``wer`` and ``cer``, as fractions."""
        references = {str(index): self._text(row) for index, row in enumerate(prediction.label_ids)}
        hypotheses = dict(zip(references, self.decode(prediction.predictions), strict=True))
        return {
            "wer": count_errors(references, hypotheses).rate / 100,
            "cer": count_errors(references, hypotheses, characters=True).rate / 100,
        }

    def _text(self, ids: np.ndarray) -> str:
        tokens = ids[(ids != PADDING) & (ids != self.blank)]
        return self._labeller.tokenizer.decode(swap_blank(tokens, self.blank).tolist())

    def _target(self, example: Example, index: int) -> tuple[Any, list[int]] | None:
        """The label to train on and the reference to score against, in the model's ids; None without a transcript."""
        if isinstance(example, Cut):
            return self._spelled(supervision_of(example))
        name = _name(example, index)
        text = example.get(self._text_column)
        if not isinstance(text, str | None):
            raise ValueError(f'utterance {name}: "{self._text_column}" must be a string; a list is "alternatives"')
        labels = self._given_label(example.get("labels"), name)
        alternatives = example.get("alternatives")
        if isinstance(alternatives, str):
            raise ValueError(f'utterance {name}: "alternatives" must be a list, not one string')
        alternatives = [] if alternatives is None else list(alternatives)
        if labels is not None and not alternatives:
            return labels, likeliest_tokens(labels)
        supervision = as_supervision(name, text, alternatives, example.get("scores"))
        target = self._spelled(supervision)
        return target if target is None or labels is None else (target[0], likeliest_tokens(labels))

    def _given_label(self, labels: Any, name: str) -> Any:
        """An example's ``labels``: a graph as it is, or token ids without their padding."""
        if not isinstance(labels, (str, list, tuple, np.ndarray, torch.Tensor)):
            return labels
        ids = np.asarray(labels)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise ValueError(
                f'utterance {name}: "labels" holds token ids; text is "{self._text_column}" or "alternatives"'
            )
        return ids[(ids != PADDING) & (ids != self.blank)].tolist()

    def _spelled(self, supervision: SupervisionSegment) -> tuple[Label, list[int]] | None:
        if supervision.text is None and not field_of(supervision):
            return None
        label = self._labeller(supervision, int(self._step))
        text = original_text(supervision)
        if isinstance(label, list) and not field_of(supervision):
            reference = label
        elif text is not None:
            reference = self._labeller.usual_tokens(replace(supervision, text=text, custom=None))
        else:
            reference = likeliest_tokens(label)
        return _in_model_ids(label, self.blank), [swap_blank(token, self.blank) for token in reference]


def _utterance(cut: Cut) -> Cut:
    utterances = as_utterances([cut])
    if len(utterances) != 1:
        raise ValueError(f"cut {cut.id} has {len(utterances)} supervisions; use cuts.trim_to_supervisions()")
    return utterances[0]


def _name(example: Example, index: int) -> str:
    return str(example.get("id", f"{index} of the batch") if isinstance(example, Mapping) else example.id)


def _encode_with_unknown(hf_tokenizer: Any, classes: int, blank: int, text: str) -> list[int]:
    """Our ids for what the model's tokenizer makes of ``text``, or none if the model has no class for one."""
    ids = hf_tokenizer(text, add_special_tokens=False)["input_ids"]
    is_usable = all(token is not None and token < classes and token != blank for token in ids)
    return [swap_blank(token, blank) for token in ids] if is_usable else []


def _in_model_ids(label: Label, blank: int) -> Label:
    """A label with the model's blank and its token 0 back in their places. Our tokenizers swap the two."""
    if isinstance(label, list):
        return [swap_blank(token, blank) for token in label]
    arcs = label.arcs if isinstance(label, LabelGraph) else label
    offsets = np.where(arcs.labels >= ANY_FRAME_EXCEPT, ANY_FRAME_EXCEPT, 0).astype(np.int32)  # these name a token too
    labels = offsets + swap_blank(arcs.labels - offsets, blank)
    if isinstance(label, LabelGraph):
        return LabelGraph(replace(arcs, labels=labels))
    return replace(label, labels=labels, blank=blank)
