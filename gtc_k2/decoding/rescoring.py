"""Exact scores for the hypotheses of a search."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from gtc_k2.decoding.hypothesis import Hypothesis, invalid_score, search_inputs
from gtc_k2.engines.cpu.engine import losses
from gtc_k2.engines.inputs import Lengths
from gtc_k2.engines.job import Job
from gtc_k2.engines.preparation import frame_graphs
from gtc_k2.graphs.batch import GraphBatch, Label
from gtc_k2.native.openmp import fork_safe


@fork_safe
def rescore(
    log_probs: torch.Tensor,
    lists: Sequence[Sequence[Hypothesis]],
    input_lengths: Lengths | None = None,
    *,
    blank: int = 0,
    merge_repeated: bool = True,
) -> list[list[Hypothesis]]:
    """Give each hypothesis the sum over all its alignments, plus its ``grammar_score``, and sort again."""
    scores, lengths = search_inputs(log_probs, input_lengths, blank)
    if len(lists) != len(lengths):
        raise ValueError(f"there are {len(lists)} lists for {len(lengths)} utterances")
    results = []
    for item, hypotheses in enumerate(lists):
        transcripts = [hypothesis.tokens for hypothesis in hypotheses]
        totals = label_scores(scores[item, : lengths[item]], transcripts, blank, merge_repeated)
        if np.isnan(totals).any():
            raise invalid_score(item)
        results.append(with_scores(hypotheses, totals))
    return results


def with_scores(hypotheses: Sequence[Hypothesis], totals: np.ndarray) -> list[Hypothesis]:
    """The hypotheses with these scores plus their ``grammar_score``, best first."""
    rescored = [
        replace(hypothesis, score=total + hypothesis.grammar_score)
        for hypothesis, total in zip(hypotheses, totals.tolist(), strict=True)
    ]
    return sorted(rescored, key=lambda hypothesis: -hypothesis.score)


def label_scores(
    log_probs: torch.Tensor, labels: Sequence[Label], blank: int = 0, merge_repeated: bool = True
) -> np.ndarray:
    """The log weight of each label for one utterance's ``[frames, classes]``."""
    count = len(labels)
    shared = log_probs.cpu().expand(len(labels), -1, -1)
    graphs, _ = frame_graphs(GraphBatch.build(labels, blank=blank, merge_repeated=merge_repeated), blank, shared)
    return -losses(shared, Job(graphs, np.full(count, len(log_probs)), np.full(count, -1.0))).numpy(force=True)
