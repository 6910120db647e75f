"""Greedy and beam search without a grammar, against enumeration and a plain prefix search."""

import math
from collections import defaultdict
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import scores, spell
from strategies import seeds

import gtc_k2 as gtc


def pairs(hypotheses):
    return [(tuple(hypothesis.tokens), pytest.approx(hypothesis.score, abs=1e-4)) for hypothesis in hypotheses]


def plain_prefix_search(log_probs, beam, blank, margin):
    """Extends every prefix by every token, and keeps the best."""
    prefixes = {(): (1.0, 0.0)}
    for frame in log_probs.detach().double().exp().tolist():
        grown = defaultdict(lambda: np.zeros(2))
        for prefix, (in_blank, in_token) in prefixes.items():
            for token, probability in enumerate(frame):
                if token == blank:
                    grown[prefix][0] += probability * (in_blank + in_token)
                elif prefix[-1:] == (token,):
                    grown[prefix][1] += probability * in_token
                    grown[(*prefix, token)][1] += probability * in_blank
                else:
                    grown[(*prefix, token)][1] += probability * (in_blank + in_token)
        prefixes = dict(sorted(grown.items(), key=lambda entry: -entry[1].sum())[:beam])
        floor = max(map(sum, prefixes.values())) * math.exp(-margin)
        prefixes = {prefix: parts for prefix, parts in prefixes.items() if sum(parts) > floor}
    return [(prefix, math.log(sum(parts))) for prefix, parts in prefixes.items() if sum(parts)]


@given(st.integers(0, 5), st.integers(0, 2), st.booleans(), seeds)
def test_a_wide_beam_equals_enumeration(frames, blank, merge, seed):
    log_probs, table = scores(1, frames, 3, 2, seed=seed), defaultdict(float)
    for path in product(range(3), repeat=frames):
        table[spell(path, blank, merge_repeated=merge)] += math.exp(
            sum(log_probs[0, frame, label].item() for frame, label in enumerate(path))
        )
    expected = sorted(((tokens, math.log(p)) for tokens, p in table.items()), key=lambda entry: -entry[1])
    assert pairs(gtc.beam_search(log_probs, beam=200, nbest=200, blank=blank, merge_repeated=merge)[0]) == expected


@given(st.integers(1, 9), st.sampled_from([3, 8, 19]), st.sampled_from([1, 4]), st.sampled_from([2, math.inf]), seeds)
def test_a_narrow_beam_keeps_exactly_the_best_prefixes(beam, classes, sharpness, margin, seed):
    log_probs, blank = scores(2, 30, classes, sharpness, seed=seed), seed % classes
    hypotheses = gtc.beam_search(log_probs, [17, 30], beam=beam, nbest=beam, blank=blank, margin=margin)
    assert pairs(hypotheses[0]) == plain_prefix_search(log_probs[0, :17], beam, blank, margin)
    assert pairs(hypotheses[1]) == plain_prefix_search(log_probs[1], beam, blank, margin)


def test_the_best_sequence_is_not_the_best_path():
    log_probs = torch.tensor([[[0.6, 0.4, 0.0]] * 2]).log()
    assert pairs(gtc.beam_search(log_probs, beam=5, nbest=5)[0]) == [((1,), math.log(0.64)), ((), math.log(0.36))]
    assert pairs(gtc.greedy_search(log_probs)[0]) == [((), math.log(0.36))]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_greedy_search_collapses_and_stops_at_the_length(dtype):
    log_probs = (torch.eye(3)[torch.tensor([[0, 0, 2, 0, 1, 1], [1, 2, 1, 0, 0, 0]])] * 9 - 10).to(dtype)
    log_probs[1, 3:] = math.nan
    assert [*map(pairs, gtc.greedy_search(log_probs, [6, 3], blank=2))] == [[((0, 0, 1), -6)], [((1, 1), -3)]]
    assert [best.tokens for (best,) in gtc.beam_search(log_probs, [6, 3], beam=3, blank=2)] == [[0, 0, 1], [1, 1]]


def test_threads_give_each_utterance_its_own_result():
    log_probs = scores(6, 200, 30, 3)
    alone = [gtc.beam_search(item[None], beam=20, nbest=3)[0] for item in log_probs]
    assert gtc.beam_search(log_probs, beam=20, nbest=3) == alone


def test_bad_input_is_named():
    log_probs = scores(2, 4, 20).detach()
    with pytest.raises(ValueError, match="nbest"):
        gtc.beam_search(log_probs, beam=2, nbest=3)
    with pytest.raises(ValueError, match="blank is 20"):
        gtc.beam_search(log_probs, beam=2, blank=20)
    with pytest.raises(ValueError, match="limited to"):
        gtc.beam_search(log_probs, beam=10**10)
    log_probs[1, 2, 5] = math.nan
    for search in [gtc.greedy_search, lambda values: gtc.beam_search(values, beam=2)]:
        with pytest.raises(ValueError, match="item 1 has a score of NaN"):
            search(log_probs)


def test_scores_are_summed_to_nine_digits():
    log_probs = scores(1, 6, 3, 8, torch.float64)
    (hypotheses,), (exact,) = (gtc.beam_search(log_probs, beam=200, nbest=200, exact=exact) for exact in (False, True))
    assert [hypothesis.score for hypothesis in hypotheses] == pytest.approx(
        [hypothesis.score for hypothesis in exact], abs=1e-9, rel=0
    )


def test_equal_scores_and_huge_masks():
    (hypotheses,) = gtc.beam_search(torch.zeros(1, 30, 200), beam=50, nbest=50)
    assert len({tuple(hypothesis.tokens) for hypothesis in hypotheses}) == 50
    masked = torch.full((1, 3, 3), -1e30).index_put(
        (torch.tensor(0), torch.arange(3), torch.tensor([1, 0, 2])), torch.tensor(0.0)
    )
    assert gtc.beam_search(masked, beam=4)[0][0] == gtc.Hypothesis([1, 2], 0.0)
