"""CTC prefix beam search over a batch."""

import math
import operator
from collections.abc import Sequence

import numpy as np
import torch

from gtc_k2.decoding.beam.batch_search import NBestArrays, Utterances, search_batch
from gtc_k2.decoding.beam.prefixes import INVALID, Options
from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.hypothesis import Hypothesis, invalid_score, search_inputs
from gtc_k2.decoding.rescoring import rescore
from gtc_k2.lm.intersection import NO_WORD
from gtc_k2.native.openmp import fork_safe
from gtc_k2.native.threads import share_tasks

MAX_PREFIXES = 2**28
MAX_BEAM = 100_000
_PREFIXES_PER_THREAD = 2000


@fork_safe
def beam_search(
    log_probs: torch.Tensor,
    input_lengths: torch.Tensor | np.ndarray | Sequence[int] | None = None,
    *,
    beam: int,
    nbest: int = 1,
    blank: int = 0,
    grammar: Grammar | None = None,
    margin: float = math.inf,
    exact: bool = False,
    merge_repeated: bool = True,
) -> list[list[Hypothesis]]:
    """CTC prefix beam search: for each utterance, up to ``nbest`` distinct hypotheses, best first.

    Sequences of probability 0 are never returned, so a list can be empty: under a grammar, that happens when
    no prefix in the last beam ends a word.

    Args:
        log_probs: ``[batch, frames, classes]``.
        input_lengths: ``[batch]``. By default all frames count.
        beam: How many prefixes are kept after each frame.
        nbest: At most ``beam``.
        blank: The blank class.
        grammar: Limits the search to a lexicon's words, and adds a language model's scores.
        margin: Also drops prefixes that are more than this many nats below the best, which saves time.
        exact: A score sums only the alignments that stayed in the beam, unless this has it computed again.
        merge_repeated: If false, each frame that is not blank is a token.
    """
    scores, lengths = search_inputs(log_probs, input_lengths, blank)
    options, results = prepared_search(lengths, beam, nbest, margin, blank, merge_repeated)
    if grammar is not None:
        grammar.check_tokens(scores.shape[2], blank)
    threads = min(len(lengths), int(lengths.sum()) * options.width // _PREFIXES_PER_THREAD)
    utterances = Utterances(scores.cpu().contiguous().numpy(), lengths, np.argsort(-lengths))
    share_tasks(search_batch, threads, utterances, options, grammar and grammar.tree, results)
    if (results.counts == INVALID).any():
        raise invalid_score(int(np.argmax(results.counts == INVALID)))
    lists = nbest_lists(results, grammar)
    return rescore(scores, lists, lengths, blank=blank, merge_repeated=merge_repeated) if exact else lists


def prepared_search(
    lengths: np.ndarray, beam: int, nbest: int, margin: float, blank: int, merge_repeated: bool
) -> tuple[Options, NBestArrays]:
    """The checked options of a beam search, and room for its results."""
    beam, nbest = operator.index(beam), operator.index(nbest)
    longest = int(lengths.max(initial=0))
    if not 1 <= nbest <= beam <= MAX_BEAM:
        raise ValueError(f"nbest ({nbest}) must be from 1 to beam ({beam}), which is limited to {MAX_BEAM:,}")
    if max(beam, nbest * len(lengths)) * (longest + 1) > MAX_PREFIXES:
        raise ValueError(f"beam times frames, and nbest times the batch's frames, are limited to {MAX_PREFIXES:,}")
    if not margin > 0:
        raise ValueError(f"margin must be above 0, not {margin}")
    shape = len(lengths), nbest
    results = NBestArrays(
        counts=np.zeros(len(lengths), int),
        sizes=np.zeros(shape, int),
        scores=np.zeros(shape),
        grammar_scores=np.zeros(shape),
        prefixes=np.zeros(shape, int),
        steps=np.empty((*shape, longest + 1), np.int32),
    )
    return Options(beam, float(margin), int(blank), bool(merge_repeated)), results


def nbest_lists(results: NBestArrays, grammar: Grammar | None) -> list[list[Hypothesis]]:
    """The hypotheses that a kernel has written."""
    return [
        [_hypothesis(results, item, rank, grammar) for rank in range(count)]
        for item, count in enumerate(results.counts.tolist())
    ]


def _hypothesis(results: NBestArrays, item: int, rank: int, grammar: Grammar | None) -> Hypothesis:
    size = results.sizes.item(item, rank)
    score = results.scores.item(item, rank)
    steps = results.steps[item, rank, :size]
    if grammar is None:
        return Hypothesis(steps.tolist(), score)
    entries = grammar.tree.entries.take(steps).tolist()
    last = results.steps.item(item, rank, size)
    entries.append(NO_WORD if last < 0 else grammar.tree.entries.item(last))
    tokens = grammar.tree.tokens.take(steps).tolist()
    grammar_score = results.grammar_scores.item(item, rank) + grammar.start_score
    return Hypothesis(tokens, score + grammar.start_score, grammar.words_of(entries), grammar_score)
