"""Greedy and beam search with a transducer whose predictor is stateless."""

import math
import operator
from dataclasses import replace

import numpy as np
import torch

from gtc_k2.decoding.beam.prefixes import INVALID
from gtc_k2.decoding.beam.search import nbest_lists, prepared_search
from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.hypothesis import Hypothesis, invalid_score
from gtc_k2.decoding.transducer.beams import advance, begin, empty_beams, finish
from gtc_k2.decoding.transducer.greedy import greedy_hypotheses
from gtc_k2.decoding.transducer.scorer import Joiner, Predictor, Scorer
from gtc_k2.engines.inputs import Lengths, frame_counts
from gtc_k2.native.openmp import fork_safe

MAX_BEAM = 10_000  # equal contexts are found by comparing each pair
MAX_PREFIXES = 2**26  # of about 50 bytes


@fork_safe
@torch.no_grad()
def transducer_search(
    encoded: torch.Tensor,
    input_lengths: Lengths | None = None,
    *,
    predictor: Predictor,
    joiner: Joiner,
    beam: int,
    nbest: int = 1,
    context: int = 2,
    blank: int = 0,
    grammar: Grammar | None = None,
    margin: float = math.inf,
) -> list[list[Hypothesis]]:
    """Beam search with at most one token for each frame, which icefall calls modified beam search.

    Each utterance gets up to ``nbest`` distinct hypotheses, best first. A score sums the alignments that stayed in the
    beam. Under a grammar a list can be empty, as in `beam_search`.

    Args:
        encoded: ``[batch, frames, size]``, the encoder's output.
        input_lengths: ``[batch]``. By default all frames count.
        predictor: Maps ``[rows, context]`` tokens, oldest first and padded with the blank, to a tensor of ``rows``.
        joiner: Maps ``[rows, size]`` frames and the predictor's output to ``[rows, classes]`` logits.
        beam: How many prefixes are kept after each frame. 1 is greedy search.
        nbest: At most ``beam``.
        context: How many tokens the predictor reads.
        blank: The blank class.
        grammar: Limits the search to a lexicon's words, and adds a language model's scores.
        margin: Also drops prefixes that are more than this many nats below the best, which saves time.
    """
    lengths = frame_counts(encoded, input_lengths)
    frames = int(lengths.max(initial=0))
    if operator.index(context) < 1:
        raise ValueError(f"context must be at least 1, not {context}")
    if beam > MAX_BEAM or beam * len(lengths) * frames > MAX_PREFIXES:
        raise ValueError(f"beam is limited to {MAX_BEAM:,}, and beam times the batch's frames to {MAX_PREFIXES:,}")
    options, results = prepared_search(lengths, beam, nbest, margin, blank, merge_repeated=False)
    scorer = Scorer(encoded, predictor, joiner, options.blank, grammar)
    if options.width == 1 and grammar is None:
        return greedy_hypotheses(scorer, lengths, context, options.blank)
    words = grammar.tree if grammar else None
    beams, queries = empty_beams(lengths, options.width, context)
    rows = begin(beams, queries, options.blank, words)
    for time in range(frames):
        if not rows:  # the grammar has ended every prefix
            break
        log_probs = scorer(queries.items[:rows] * encoded.shape[1] + time, scorer.predict(queries.contexts[:rows]))
        rows = advance(beams, queries, options, words, log_probs, time)
        if rows == INVALID:
            raise invalid_score(int(np.argmax(beams.sizes == INVALID)))
    token_frames = np.empty_like(results.steps)
    finish(beams, words, results, token_frames)
    return [
        [
            replace(entry, frames=times[: len(entry.tokens)].tolist())
            for entry, times in zip(entries, item_frames, strict=False)
        ]
        for entries, item_frames in zip(nbest_lists(results, grammar), token_frames, strict=True)
    ]
