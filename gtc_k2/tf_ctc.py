"""TensorFlow's ``tf.compat.v1.nn`` CTC calls, on torch tensors. The blank is the last class."""

import operator
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch

from gtc_k2.decoding.beam.search import beam_search
from gtc_k2.decoding.greedy import greedy_search
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.engines.inputs import Lengths, frame_counts
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.checks import token_ids
from gtc_k2.loss.eager import eager
from gtc_k2.loss.gtc import gtc_loss
from gtc_k2.native.openmp import fork_safe


@eager
@fork_safe
def ctc_loss(
    labels: Sequence[Sequence[int]],
    inputs: torch.Tensor | None = None,
    sequence_length: Lengths | None = None,
    preprocess_collapse_repeated: bool = False,
    ctc_merge_repeated: bool = True,
    ignore_longer_outputs_than_inputs: bool = False,
    time_major: bool = True,
    logits: torch.Tensor | None = None,
    *,
    output_delay: int = 0,
    engine: str = "auto",
) -> torch.Tensor:
    """TensorFlow's CTC loss, as ``[batch]`` losses; docs/migrating.md lists the deliberate differences.

    Args:
        labels: A list of ids per utterance. Trailing ids at or past the blank are end marks.
        inputs: ``[frames, batch, classes]`` logits, or batch first unless ``time_major``.
        sequence_length: ``[batch]``.
        preprocess_collapse_repeated: Drops each label that equals the one before.
        ctc_merge_repeated: If false, each label takes one frame and equal neighbours need no blank.
        ignore_longer_outputs_than_inputs: Gives an item with more labels than frames a loss and a gradient
            of 0, in place of an error.
        time_major: See ``inputs``.
        logits: Another name for ``inputs``.
        output_delay: Leading frames to skip.
        engine: As in `gtc_loss`.
    """
    raw_scores = logits if inputs is None else inputs
    if raw_scores is None or (inputs is not None and logits is not None):
        raise ValueError("give the scores as either inputs or logits")
    scores, lengths = _batch_first(raw_scores, sequence_length, time_major)
    if operator.index(output_delay) < 0:
        raise ValueError(f"output_delay must be 0 or more, not {output_delay}")
    if len(labels) != len(lengths):
        raise ValueError(f"there are {len(labels)} label lists for {len(lengths)} utterances")
    blank = scores.shape[2] - 1
    lengths = np.maximum(lengths - output_delay, 0)
    label_ids = [token_ids(tokens, f"item {item}") for item, tokens in enumerate(labels)]
    transcripts = [_without_end_marks(tokens, blank, item) for item, tokens in enumerate(label_ids)]
    if preprocess_collapse_repeated:
        transcripts = [*map(_collapsed, transcripts)]
    too_long = np.array([len(tokens) for tokens in label_ids]) > lengths
    if too_long.any() and not ignore_longer_outputs_than_inputs:
        item = too_long.argmax()
        raise ValueError(
            f"item {item} has {len(label_ids[item])} labels but only {lengths[item]} frames; to skip such items, "
            "set ignore_longer_outputs_than_inputs=True"
        )
    # An empty transcript over no frames has a loss and a gradient of 0.
    transcripts = [[] if skipped else tokens for tokens, skipped in zip(transcripts, too_long, strict=True)]
    graphs = GraphBatch.build(transcripts, blank=blank, merge_repeated=ctc_merge_repeated)
    scores = scores[:, output_delay:] if output_delay else scores
    return gtc_loss(scores, graphs, lengths * ~too_long, reduction="none", engine=engine, from_logits=True)


@fork_safe
def ctc_greedy_decoder(
    inputs: torch.Tensor, sequence_length: Lengths | None, merge_repeated: bool = True, blank_index: int | None = None
) -> tuple[list[list[list[int]]], torch.Tensor]:
    """TensorFlow's greedy decoder.

    ``decoded[0][item]`` is a token list, and the tensor ``[batch, 1]`` is minus the sum of the best logits.
    """
    scores, lengths = _batch_first(inputs, sequence_length, True)
    blank = -1 if blank_index is None else blank_index
    lists = greedy_search(scores, lengths, blank=blank + scores.shape[2] * (blank < 0), merge_repeated=merge_repeated)
    return [[best.tokens for (best,) in lists]], torch.tensor([-best.score for (best,) in lists]).reshape(-1, 1)


@fork_safe
def ctc_beam_search_decoder(
    inputs: torch.Tensor,
    sequence_length: Lengths | None,
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = False,
) -> tuple[list[list[list[int]]], torch.Tensor]:
    """TensorFlow's beam search decoder.

    ``decoded[rank][item]`` is a token list, and the tensor ``[batch, top_paths]`` holds log probabilities.

    ``merge_repeated`` drops equal neighbours from the results, as TensorFlow 1 did by default. Where fewer
    than ``top_paths`` sequences are possible, the rest are empty and score -inf.
    """
    scores, lengths = _batch_first(inputs, sequence_length, True)
    log_probs = scores.detach().to(torch.promote_types(scores.dtype, torch.float32)).log_softmax(2)
    lists = beam_search(log_probs, lengths, beam=beam_width, nbest=top_paths, blank=scores.shape[2] - 1)
    lists = [nbest + [Hypothesis([], -np.inf)] * (top_paths - len(nbest)) for nbest in lists]
    decoded = [
        [_collapsed(nbest[rank].tokens) if merge_repeated else nbest[rank].tokens for nbest in lists]
        for rank in range(top_paths)
    ]
    totals = [[hypothesis.score for hypothesis in nbest] for nbest in lists]
    return decoded, torch.tensor(totals).reshape(-1, top_paths)


def _collapsed(tokens: list[int]) -> list[int]:
    return [token for token, _ in groupby(tokens)]


def _batch_first(
    inputs: torch.Tensor, sequence_length: Lengths | None, time_major: bool
) -> tuple[torch.Tensor, np.ndarray]:
    scores = inputs.transpose(0, 1) if time_major and getattr(inputs, "ndim", 0) == 3 else inputs
    return scores, frame_counts(scores, sequence_length)


def _without_end_marks(tokens: np.ndarray, blank: int, item: int) -> list[int]:
    count = np.count_nonzero(tokens < blank)
    if (tokens[:count] >= blank).any():
        raise ValueError(f"item {item} has a label after the end mark {tokens[np.argmax(tokens >= blank)]}")
    return tokens[:count].tolist()
