"""The options of ``k2.ctc_loss``: the delay penalty, supervision segments and ragged targets."""

import math

import pytest
import torch
from oracles import assert_close, enumerate_frames, scores, slot_weights, spell, with_gradient

import gtc_k2 as gtc

LABELS = [[1, 2, 2], [4, 3], [3, 1, 4]]
WHOLE = [[2, 0, 22], [0, 0, 15], [1, 0, 9]]
PARTS = [[1, 4, 18], [1, 0, 11], [2, 13, 6]]


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("rival", [2, None], ids=["one count of tokens", "several counts"])
def test_the_delay_penalty_rewards_each_early_start(engine, from_logits, rival):
    slots = [{1: 0.5, rival: 0.5}, {1: 0.7, 2: 0.3}]
    tables, lengths = [slot_weights(slots), {(2, 1): 1.0}], [5, 4]
    logits = torch.randn(2, 5, 3, requires_grad=True)
    log_probs = logits.log_softmax(2)
    options = {"delay_penalty": 0.4, "reduction": "none", "engine": engine, "from_logits": from_logits}
    losses = gtc.gtc_loss(
        logits if from_logits else log_probs, [gtc.ConfusionNetwork(slots), [2, 1]], lengths, **options
    )
    losses, gradient = with_gradient(losses, logits)
    for item, length in enumerate(lengths):

        def weight_of(frames, table=tables[item]):
            starts = [t for t, label in enumerate(frames) if label and (t == 0 or frames[t - 1] != label)]
            return table.get(spell(frames), 0.0) * math.exp(0.4 * sum(len(frames) // 2 - t for t in starts))

        loss, minus_posteriors = enumerate_frames(log_probs[item, :length], weight_of)
        assert_close(losses[item], loss)
        assert_close(gradient[item, :length] - log_probs[item, :length].exp(), minus_posteriors)


def test_a_long_transcripts_delay_penalty_keeps_its_precision():
    log_probs, tokens = scores(1, 2000, 6), torch.randint(1, 6, (400,)).tolist()
    actual = with_gradient(gtc.gtc_loss(log_probs, [tokens], delay_penalty=0.05), log_probs)
    # Beside a graph with several counts of tokens, the penalty goes into columns of scores.
    precise = log_probs.double().expand(2, -1, -1)
    losses = gtc.gtc_loss(precise, [tokens, gtc.concat(gtc.optional(1), [2])], delay_penalty=0.05, reduction="none")
    for ours, expected in zip(actual, with_gradient(losses[0], log_probs), strict=True):
        assert_close(ours, expected, 2e-5)


def test_a_wildcard_is_a_token_for_the_delay_penalty():
    # It takes all 5 frames at probability 1, so it starts 2 frames before the middle.
    assert_close(gtc.gtc_loss(torch.randn(1, 5, 3), [[gtc.WILDCARD]], delay_penalty=0.5, from_logits=True), -1.0)


@pytest.mark.parametrize("segments", [WHOLE, PARTS, PARTS[:2], [[0, 5, 0]]])
def test_a_segment_is_its_slice_of_the_scores(segments):
    log_probs, labels = scores(3, 20, 5), LABELS[: len(segments)]
    module = gtc.GtcLoss(reduction="none", delay_penalty=0.1, allow_truncate=2)
    actual = with_gradient(module(log_probs, labels, supervision_segments=segments), log_probs)
    slices = [log_probs[item, None, start : start + duration] for item, start, duration in segments]
    losses = [gtc.gtc_loss(part, [label], delay_penalty=0.1) for part, label in zip(slices, labels, strict=True)]
    for ours, expected in zip(actual, with_gradient(torch.stack(losses), log_probs), strict=True):
        assert_close(ours, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"supervision_segments": WHOLE, "allow_truncate": 1}, "segment 0 ends at frame 22"),
        ({"supervision_segments": [[0, 0, 5], [3, 0, 5]]}, "segment 1 is in sequence 3"),
        ({"supervision_segments": [[0, -1, 5]]}, "segment 0 has start -1"),
        ({"supervision_segments": [[0, 0, 5.5]]}, "integers"),
        ({"supervision_segments": [[0, 0, 5]]}, "3 graphs for 1"),
        ({"supervision_segments": WHOLE, "input_lengths": [1, 1, 1]}, "not both"),
        ({"allow_truncate": 3}, "none were given"),
        ({"delay_penalty": -0.1}, "0 or more"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gtc.gtc_loss(scores(3, 20, 5), LABELS, **options)


@pytest.mark.k2
@pytest.mark.parametrize("segments", [WHOLE, PARTS])
@pytest.mark.parametrize("delay_penalty", [0.0, 0.3])
def test_k2s_loss_agrees(engine, segments, delay_penalty):
    import k2

    # As in icefall's graphs of phones, the outputs are not the tokens, and an attribute marks the repeats.
    marked = k2.ctc_graph(LABELS)
    marked._is_repeat_token_ = marked.labels != marked.aux_labels
    marked.aux_labels = torch.zeros_like(marked.labels)
    standard, modified = k2.ctc_graph(LABELS), k2.ctc_graph(LABELS, modified=True)
    log_probs, segments = scores(3, 20, 5), torch.tensor(segments, dtype=torch.int32)
    options = {"delay_penalty": delay_penalty, "reduction": "none"}
    for theirs, ours in (
        (standard, standard),
        (modified, modified),
        (marked, marked),
        (standard, k2.RaggedTensor(LABELS)),
    ):
        expected = k2.ctc_loss(theirs, k2.DenseFsaVec(log_probs, segments, allow_truncate=2), 1e10, **options)
        losses = gtc.gtc_loss(
            log_probs, ours, supervision_segments=segments, allow_truncate=2, engine=engine, **options
        )
        for actual, wanted in zip(with_gradient(losses, log_probs), with_gradient(expected, log_probs), strict=True):
            assert_close(actual, wanted)


@pytest.mark.k2
def test_ctc_loss_takes_ragged_targets():
    import k2

    log_probs, targets = scores(9, 3, 5), k2.RaggedTensor([[1, 2], [], [3]])
    expected = torch.nn.functional.ctc_loss(log_probs, torch.tensor([1, 2, 3]), [9, 8, 7], [2, 0, 1])
    assert_close(gtc.CTCLoss()(log_probs, targets, [9, 8, 7], None), expected)
    with pytest.raises(ValueError, match="item 1 has length 1"):
        gtc.ctc_loss(log_probs, targets, [9, 8, 7], [2, 1, 0])
    with pytest.raises(ValueError, match="2 axes"):
        gtc.gtc_loss(log_probs, k2.RaggedTensor([[[1]]]))
