"""Beam search through the attention decoder of a Hugging Face model.

``generate`` copies the encoder's keys and values for every hypothesis at every step, which on a CPU takes longer than
the decoder itself. Here the hypotheses of an utterance share them, and an utterance leaves the batch when it is done.
"""

import heapq
import inspect
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import nn

from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.inference.seq2seq.guards import length_before_loop


class Encoding(NamedTuple):
    """The encoder's output for one utterance."""

    states: torch.Tensor  # [frames, width]
    log_counts: torch.Tensor  # [frames]: how many frames each one stands for, which attention adds to its scores


class Vocabulary(NamedTuple):
    """The token ids that the search treats specially."""

    end: int
    suppressed: list[int]
    suppressed_first: list[int]


class AttentionDecoder:
    """A model's decoder with its cache, for a batch of utterances that each have equally many hypotheses."""

    def __init__(self, hf_model: Any, encodings: Sequence[Encoding]) -> None:
        self._hf_model = hf_model
        self._states = nn.utils.rnn.pad_sequence([encoding.states for encoding in encodings], True).float()
        log_counts = [encoding.log_counts.float() for encoding in encodings]
        self._bias = nn.utils.rnn.pad_sequence(log_counts, True, -torch.inf)
        self._cache: Any = None
        self._cache_key = "cache" if "cache" in inspect.signature(hf_model.forward).parameters else "past_key_values"

    def step(self, tokens: torch.Tensor) -> torch.Tensor:
        """Append ``[utterances, hypotheses]`` tokens, and give ``[utterances, hypotheses, classes]`` logits."""
        from transformers.modeling_outputs import BaseModelOutput

        encoded: Any = BaseModelOutput(self._states)
        encoded.attention_mask = None  # Moonshine reads this
        with self._sharing_encoder_states():
            output = self._hf_model(
                encoder_outputs=encoded,
                decoder_input_ids=tokens.reshape(-1, 1).to(self._states.device),
                use_cache=True,
                **{self._cache_key: self._cache},
            )
        self._cache = output[self._cache_key]
        return output.logits.float().reshape(*tokens.shape, -1)

    def select(self, utterances: torch.Tensor, rows: torch.Tensor) -> None:
        """Go on with these utterances, and with these rows of the last step's flattened tokens."""
        self._cache.self_attention_cache.reorder_cache(rows.flatten())
        if len(utterances) < len(self._states):
            self._cache.cross_attention_cache.reorder_cache(utterances)
            self._states = self._states[utterances]
            self._bias = self._bias[utterances]

    @contextmanager
    def _sharing_encoder_states(self) -> Iterator[None]:
        """Show cross-attention the hypotheses of an utterance as the queries of one sequence."""

        def fold(_: nn.Module, inputs: tuple[Any, ...], options: dict[str, Any]) -> tuple[tuple[Any], dict[str, Any]]:
            queries = inputs[0] if inputs else options.pop("hidden_states")
            queries = queries.reshape(len(self._states), -1, queries.shape[2])
            return (queries,), options | {"attention_mask": self._bias[:, None, None]}

        def unfold(_: nn.Module, _inputs: object, outputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return outputs[0].flatten(0, 1)[:, None], *outputs[1:]

        with ExitStack() as hooks:
            for layer in self._hf_model.get_decoder().layers:
                hooks.enter_context(layer.encoder_attn.register_forward_pre_hook(fold, with_kwargs=True))
                hooks.enter_context(layer.encoder_attn.register_forward_hook(unfold))
            yield


def attention_search(
    decoder: AttentionDecoder,
    logits: torch.Tensor,
    vocabulary: Vocabulary,
    max_tokens: Sequence[int],
    beam: int,
    margin: float,
) -> list[list[Hypothesis]]:
    """Each utterance's finished hypotheses with their log probabilities, best first. A list may be empty.

    A step extends every prefix by every token, and keeps the ``beam`` best::

        score(prefix + token) = score(prefix) + log p(token | prefix, audio)

    Scores only fall, so a prefix is dropped once ``beam`` finished hypotheses are better, or it is ``margin`` below
    the best score. So is one that has not ended after the utterance's ``max_tokens``. Once the best prefix is a loop,
    only the hypotheses that ended before its second round are kept.

    Args:
        decoder: It has read the prompt.
        logits: ``[utterances, 1, classes]``, for the first token.
        vocabulary: The end mark, and the tokens that are never written.
        max_tokens: For each utterance.
        beam: The most prefixes of an utterance.
        margin: In nats.
    """
    beams = [_Beam(beam, margin, vocabulary.end, limit) for limit in max_tokens]
    active = beams
    logits[:, :, vocabulary.suppressed_first] = -torch.inf
    while True:
        width, classes = logits.shape[1:]
        logits[:, :, vocabulary.suppressed] = -torch.inf
        log_probs, tokens = (part.tolist() for part in logits.log_softmax(2).topk(min(beam, classes)))
        parents = [*map(_Beam.extend, active, log_probs, tokens)]
        positions = [position for position, rows in enumerate(parents) if rows]
        if not positions:
            return [utterance.finished for utterance in beams]
        active = [active[position] for position in positions]
        rows = [[position * width + row for row in parents[position]] for position in positions]
        decoder.select(torch.tensor(positions), _grid(rows))
        logits = decoder.step(_grid([[prefix.tokens[-1] for prefix in utterance.prefixes] for utterance in active]))


@dataclass
class _Beam:
    """One utterance's prefixes and finished hypotheses, both best first."""

    size: int
    margin: float
    end: int
    max_tokens: int
    prefixes: list[Hypothesis] = field(default_factory=lambda: [Hypothesis([], 0.0)])
    finished: list[Hypothesis] = field(default_factory=list)

    def extend(self, log_probs: list[list[float]], tokens: list[list[int]]) -> list[int]:
        """Take a step with each prefix's likeliest tokens, and return the index of each new prefix's parent."""
        candidates = [
            (prefix.score + log_prob, row, token)
            for row, prefix in enumerate(self.prefixes)
            for log_prob, token in zip(log_probs[row], tokens[row], strict=True)
            if log_prob > -math.inf
        ]
        extended = []
        for score, row, token in heapq.nlargest(self.size, candidates):
            parent = self.prefixes[row].tokens
            if token == self.end:
                self.finished.append(Hypothesis(parent, score))
            elif len(parent) < self.max_tokens:
                extended.append((row, Hypothesis([*parent, token], score)))
        self.finished = heapq.nlargest(self.size, self.finished, key=attrgetter("score"))
        if not extended:
            return []
        leader = extended[0][1]
        best = max(hypothesis.score for hypothesis in (leader, *self.finished))
        floor = max(best - self.margin, self.finished[-1].score if len(self.finished) == self.size else -math.inf)
        if leader.score == best and (length := length_before_loop(leader.tokens)) is not None:
            self.finished = [
                ended for ended in self.finished if len(ended.tokens) <= length and ended.score > best - self.margin
            ]
            return []
        kept = [(row, new) for row, new in extended if new.score > floor and length_before_loop(new.tokens) is None]
        self.prefixes = [prefix for _, prefix in kept]
        return [row for row, _ in kept]


def _grid(lines: list[list[int]]) -> torch.Tensor:
    """The lines as a matrix. A short one repeats its last value, for which no scores are read."""
    width = max(map(len, lines))
    return torch.tensor([line + line[-1:] * (width - len(line)) for line in lines])
