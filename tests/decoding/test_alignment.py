import math

import numpy as np
import pytest
import torch
from oracles import scores, spell

import gtc_k2 as gtc


def sure_of(labels, classes=4, sharpness=9.0):
    return (sharpness * torch.eye(classes)[labels]).log_softmax(1)[None]


def spans(items):
    return [(span.label, span.start, span.end) for span in items]


def plain_viterbi(log_probs, tokens):
    labels = np.array([label for token in tokens for label in (0, token)] + [0])
    may_skip = np.append([False, False], labels[2:] != labels[:-2])
    best = np.append(0.0, np.full(len(labels) - 1, -np.inf))
    for frame in log_probs.detach().double().numpy():
        padded = np.append([-np.inf] * 2, best)
        best = np.maximum.reduce([best, padded[1:-1], np.where(may_skip, padded[:-2], -np.inf)]) + frame[labels]
    return best[-2:].max()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_long_uneven_batches_agree_with_plain_viterbi(align, sized, dtype):
    log_probs, lengths = scores(3, sized(2500, 25), 9, 2, dtype), sized([900, 2500, 1700], [9, 25, 17])
    labels = [torch.randint(1, 9, (count,)).tolist() for count in sized((400, 700, 30), (4, 7, 1))]
    for item_scores, length, tokens, alignment in zip(
        log_probs, lengths, labels, align(log_probs, labels, lengths), strict=True
    ):
        assert list(spell(alignment.frames)) == tokens
        assert alignment.score == pytest.approx(plain_viterbi(item_scores[:length], tokens), rel=1e-12)
        assert alignment.score == pytest.approx(
            item_scores[range(length), alignment.frames].double().sum().item(), rel=1e-12
        )


def test_seventy_thousand_frames(align, sized):
    frames, count = sized((70_000, 15_500), (70, 15))
    tokens = 1 + torch.arange(count) % 30
    path = torch.zeros(frames, dtype=torch.long).index_put((torch.randperm(frames)[:count].sort().values,), tokens)
    (alignment,) = align(sure_of(path, 31), [tokens])
    assert alignment.frames == path.tolist()


def test_spans_confidences_and_equal_neighbours(align):
    log_probs = torch.tensor([[[0.9, 0.1], [0.2, 0.8], [0.4, 0.6], [0.7, 0.3], [0.1, 0.9]]]).log()
    (alignment,) = align(log_probs, [[1, 1]])
    assert alignment.tokens == [gtc.Span(1, 1, 3, pytest.approx(0.7)), gtc.Span(1, 4, 5, pytest.approx(0.9))]
    (alignment,) = align(log_probs[:, 1:3], gtc.GraphBatch.build([[1, 1]], merge_repeated=False))
    assert spans(alignment.tokens) == [(1, 0, 1), (1, 1, 2)]


@pytest.mark.parametrize(
    "build", [gtc.GraphBatch.build, pytest.param(lambda *a, **k: gtc.gtc_graph(*a, **k), marks=pytest.mark.k2)]
)
def test_ties_go_to_the_earliest_tokens(align, build):
    (alignment,) = align(torch.zeros(1, 7, 3), build([[0, 0, 1]], blank=2))
    assert alignment.frames == [0, 2, 0, 1, 2, 2, 2]
    assert spans(alignment.tokens) == [(0, 0, 1), (0, 2, 3), (1, 3, 4)]


def test_a_wildcard_reports_what_it_covered(align):
    (alignment,) = align(sure_of([1, 2, 3]), [gtc.concat(1, gtc.any_stretch(), 3)])
    assert alignment.frames == [1, 2, 3]
    assert (spans(alignment.tokens)[1], alignment.tokens[1].covered) == ((gtc.WILDCARD, 1, 2), (2,))
    (alignment,) = align(sure_of([3, 0, 2, 1, 0, 3]), [gtc.missing_tokens([1])])
    assert [span.covered or span.label for span in alignment.tokens] == [(3,), (2,), 1, (3,)]


def test_which_words_were_spoken(align):
    lexicon, text = (
        {"i": [1], "eye": [1], "saw": [[2, 3], [2]], "sore": [2, 2], "it": [1, 3]},
        "eye { saw / sore / @ } * it",
    )
    (alignment,) = align(sure_of([1, 0, 2, 0, 2, 2, 1, 3]), [gtc.spell(text.replace("* ", ""), lexicon)])
    assert spans(alignment.words(text.replace("* ", ""), lexicon)) == [("eye", 0, 1), ("sore", 2, 6), ("it", 6, 8)]
    (alignment,) = align(sure_of([1, 4, 3, 4, 1, 3], 5), [gtc.spell(text, lexicon, separator=4)])
    assert spans(alignment.words(text, lexicon, separator=4)) == [("eye", 0, 1), (gtc.WILDCARD, 2, 3), ("it", 4, 6)]
    with pytest.raises(ValueError, match="cannot spell the tokens"):
        alignment.words("saw", lexicon)


def test_bad_input_is_named(align):
    log_probs = scores(2, 4, 3).detach()
    log_probs[1, 3, 1] = math.nan
    assert align(log_probs, [[1], [1]], [4, 3])[1].score > -math.inf
    with pytest.raises(ValueError, match="item 1 has a score of NaN"):
        align(log_probs, [[1], [1]])
    with pytest.raises(ValueError, match="item 0 has label 3"):
        align(log_probs, [[3], [1]])


@pytest.mark.k2
def test_networks_agree_with_k2s_shortest_path():
    import k2

    networks = [gtc.confusion_network(torch.randint(1, 6, (4, 30)), torch.randn(4)) for _ in range(2)]
    log_probs, graphs = scores(2, 200, 6, 3).detach(), gtc.gtc_graph(networks)
    best = k2.shortest_path(gtc.intersect(log_probs, graphs, [150, 200]), use_double_scores=True)
    assert [alignment.frames for alignment in gtc.align(log_probs, graphs, [150, 200])] == [
        best[item].labels[:-1].tolist() for item in range(2)
    ]
    with pytest.raises(ValueError, match="is a label graph"):
        gtc.align(log_probs[:1], networks[0].to_fsa())
