"""LF-MMI against enumeration and k2, and the denominator's language model."""

import math
import pickle
from unittest.mock import Mock

import pytest
import torch
from oracles import (
    acceptor_weights,
    assert_close,
    enumerate_loss,
    graph_weights,
    scores,
    sequences,
    slot_weights,
    table_weights,
    with_gradient,
)

import gtc_k2 as gtc
from gtc_k2.engines.cpu.shared import engine as shared_engine

TRANSCRIPTS = [[1, 2, 2], [2, 1], [1, 2, 1, 1], []]
SLOTS = [{1: 0.7, 2: 0.3}, {2: 0.5, None: 0.5}, {1: 0.2, 2: 0.1, None: 0.7}]
# A back-off model as icefall's P has it, in which two paths can spell one sequence.
P_ARCS = [(0, 1, 1, -0.3), (0, 3, None, -1.0), (1, 2, 2, -0.5), (1, 3, None, -0.7), (2, 3, None, -0.1)]
P_ARCS += [(3, 1, 1, -0.9), (3, 2, 2, -1.2)]
P_FINALS = {3: -1.5, 2: -0.4}


@pytest.fixture(scope="module")
def bigram():
    return gtc.Denominator.from_transcripts(TRANSCRIPTS, 3)


def enumerated(log_probs, table, lm_weight, den_scale=1.0, **topology):
    numerator = enumerate_loss(log_probs, lambda tokens: table_weights(table)(tokens) * lm_weight(tokens), **topology)
    denominator = enumerate_loss(log_probs, lm_weight, **topology)
    return [mine - den_scale * all_paths for mine, all_paths in zip(numerator, denominator, strict=True)]


@pytest.mark.parametrize("topology", [{}, {"max_repeats": 2}, {"merge_repeated": False}])
@pytest.mark.parametrize("as_frames", [False, True])
def test_the_loss_is_the_enumerated_posterior(engine, topology, as_frames):
    denominator = gtc.Denominator(gtc.LabelGraph.from_arcs(P_ARCS, P_FINALS), **topology)
    labels, lengths = [gtc.ConfusionNetwork(SLOTS), [2, 2], []], [5, 4, 2]
    tables = slot_weights(SLOTS), {(2, 2): 1.0}, {(): 1.0}
    log_probs = scores(3, 5, 3)
    numerators = gtc.GraphBatch.build(labels, **topology) if as_frames else labels
    losses = gtc.mmi_loss(log_probs, numerators, denominator, lengths, den_scale=0.8, reduction="none", engine=engine)
    losses, gradient = with_gradient(losses, log_probs)
    for item, (table, length) in enumerate(zip(tables, lengths, strict=True)):
        expected = enumerated(log_probs[item, :length], table, acceptor_weights(P_ARCS, P_FINALS), 0.8, **topology)
        assert_close(losses[item], expected[0])
        assert_close(gradient[item, :length], expected[1])
        assert not gradient[item, length:].any()


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("blank", [0, 2, None])
def test_the_posteriors_of_all_transcripts_sum_to_one(order, blank):
    tokens = [token for token in range(3) if token != blank]
    denominator = gtc.Denominator.from_transcripts([tokens[:1] * 2, tokens[:2]], 3, order=order, blank=blank)
    labels = [list(sequence) for sequence in sequences(tokens, 4)]
    logits = torch.randn(1, 4, 3).expand(len(labels), -1, -1)
    for numerators in labels, gtc.GraphBatch.build(labels, blank=blank):
        assert_close(gtc.mmi_loss(logits, numerators, denominator, reduction="none").neg().logsumexp(0), 0.0)


def test_the_ngram_is_witten_bell_and_sums_to_one():
    denominator = gtc.Denominator.from_transcripts([[1, 2], [1, 1]], 4, order=3)
    # With one extra count for each token, the unigram counts of 1, 2, 3 and the end are 4, 2, 1 and 2.
    first = (2 + 1 * 4 / 9) / 3
    second = (0 + 2 * (0 + 3 * 1 / 9) / 6) / 4
    assert graph_weights(denominator.lm)((1, 3)) == pytest.approx(first * second * 2 / 9, rel=1e-5)
    assert_close(denominator.lm.total_weight(), 0.0)


def test_a_stored_denominator_gives_the_same_loss_and_decodes(bigram, tmp_path):
    log_probs, labels = scores(2, 4, 3), [[1, 2], [2]]
    expected = gtc.mmi_loss(log_probs, labels, bigram)
    (tmp_path / "P.arpa").write_text(bigram.arpa)
    for copy in gtc.Denominator.from_ngram(gtc.read_arpa(tmp_path / "P.arpa")), pickle.loads(pickle.dumps(bigram)):
        assert gtc.mmi_loss(log_probs, labels, copy) == expected
    numerators = pickle.loads(pickle.dumps(bigram.numerators(labels)))
    assert gtc.mmi_loss(log_probs, list(numerators.to("cpu")), bigram) == expected  # and they are not weighted again

    grammar = gtc.Grammar(bigram.spellings, bigram.ngram)
    best = gtc.beam_search(log_probs[:1].detach(), beam=40, grammar=grammar)[0][0]
    assert_close(best.score - bigram.totals(log_probs[:1])[0], -gtc.mmi_loss(log_probs[:1], [best.tokens], bigram))


def test_an_ngram_of_names_takes_the_models_symbols(tmp_path):
    (tmp_path / "P.arpa").write_text(gtc.bigram_arpa(["a b", "b b a"], []))
    ngram = gtc.read_arpa(tmp_path / "P.arpa")
    denominator = gtc.Denominator.from_ngram(ngram, ["b", "<blk>", "a", "#0"], blank=1)
    assert denominator.spellings == {"b": [0], "a": [2]}
    assert_close(denominator.lm.weight_of([2, 2, 0]), ngram.score(["a", "a", "b"]))
    with pytest.raises(ValueError, match="as symbols"):
        gtc.Denominator.from_ngram(ngram)


def test_impossible_and_invalid_utterances(engine, bigram):
    log_probs = scores(6, 4, 3).detach()
    log_probs[1, 1, 2] = math.nan  # a class that only the denominator has
    log_probs[2, 2:] = math.nan
    log_probs[3, 0, 1] = log_probs[5, 1] = -math.inf
    log_probs.requires_grad_()
    arguments = log_probs, [[1, 1, 1], [1], [1], [1], [], [1]], bigram, [4, 4, 2, 4, 0, 4]
    losses, gradient = with_gradient(gtc.mmi_loss(*arguments, reduction="none", engine=engine), log_probs)
    assert losses.isposinf().tolist() == [True, False, False, False, False, True]
    assert losses.isnan().tolist() == gradient.isnan().flatten(1).any(1).tolist() == [False, True, *[False] * 4]
    assert not gradient[[0, 4, 5]].any()
    assert not gradient[2, 2:].any()
    assert gradient[3, 0, 1] == 0 == losses[4]
    zeroed = gtc.mmi_loss(*arguments, reduction="none", zero_infinity=True, engine=engine)
    assert zeroed[0] == 0 == zeroed[5]
    assert zeroed[1].isnan()


def test_a_sure_model_has_no_negative_loss(bigram):
    frames = torch.randint(0, 3, (24, 200))
    labels = [[token for token in row.unique_consecutive().tolist() if token] for row in frames]
    losses = gtc.mmi_loss(60.0 * torch.eye(3)[frames], labels, bigram, reduction="none", from_logits=True)
    assert losses.min() == 0
    assert losses.max() < 1e-3


def test_gradients_reach_the_weights_of_both_graphs():
    def loss(logits, lm_weights, trust):
        arcs = [(*arc[:3], weight) for arc, weight in zip(P_ARCS, lm_weights, strict=True)]
        labels = [gtc.LabelGraph.from_nbest([[1], [2, 1]], trust), [2]]
        denominator = gtc.Denominator(gtc.LabelGraph.from_arcs(arcs, P_FINALS))
        return gtc.mmi_loss(logits, labels, denominator, [3, 2], den_scale=0.5, reduction="none", from_logits=True)

    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 3, 3), len(P_ARCS), 2]]
    assert torch.autograd.gradcheck(loss, inputs, fast_mode=True)


def test_half_precision_segments_and_reductions(bigram):
    log_probs, labels = scores(2, 9, 3, dtype=torch.bfloat16), [[1], [2, 1]]
    expected = gtc.mmi_loss(log_probs.float(), labels, bigram, [9, 6], reduction="none")
    options = {"supervision_segments": [[1, 0, 6], [0, 0, 10]], "allow_truncate": 1}
    assert torch.equal(gtc.mmi_loss(log_probs, labels[::-1], bigram, reduction="none", **options), expected.flip(0))
    assert_close(gtc.mmi_loss(log_probs, labels, bigram, [9, 6], reduction="mean"), expected.mean())
    assert gtc.mmi_loss(log_probs[:0], [], bigram, reduction="mean") == 0
    with torch.inference_mode():
        assert_close(gtc.mmi_loss(log_probs, labels, bigram, [9, 6]), expected.sum())


def test_a_bare_graph_is_laid_out_once_and_again_when_it_changes(bigram, monkeypatch):
    lay_out = Mock(wraps=shared_engine.lay_out)
    monkeypatch.setattr(shared_engine, "lay_out", lay_out)
    log_probs, labels = scores(2, 6, 3), [[1], [2, 1]]
    graph = gtc.GraphBatch.build([gtc.closure(gtc.one_of([1, 2], [-1.4, -0.7]))])
    expected = gtc.mmi_loss(log_probs, labels, gtc.Denominator(graph))
    assert gtc.mmi_loss(log_probs, labels, graph) == expected == gtc.mmi_loss(log_probs, labels, graph[[0, 0]])
    assert lay_out.call_count == 2
    graph.scores[graph.labels == 1] -= 1
    assert gtc.mmi_loss(log_probs, labels, graph) == gtc.mmi_loss(log_probs, labels, gtc.Denominator(graph)) != expected


def test_numerators_of_another_denominator_are_refused():
    first, again, other = (gtc.Denominator.from_transcripts([text], 3) for text in ([1, 2], [1, 2], [2, 2]))
    log_probs, numerators = torch.randn(1, 6, 3).log_softmax(2), first.numerators([[1, 2]])
    for same in again, first.graph:
        assert gtc.mmi_loss(log_probs, numerators, same) == pytest.approx(gtc.mmi_loss(log_probs, [[1, 2]], first))
    with pytest.raises(ValueError, match="another denominator"):
        gtc.mmi_loss(log_probs, numerators, other)


def test_bad_input_is_named(bigram):
    log_probs = scores(2, 4, 3)
    for numerators, denominator, message in [
        ([[1], [3]], bigram, "item 1 has label 3"),
        ([[1], [0]], bigram, "item 1 has label 0, which is the blank"),
        ([[1], gtc.any_stretch()], bigram, "item 1 has a wildcard"),
        ([[1]], bigram, "1 graphs for 2"),
        (gtc.GraphBatch.build([[1], [1]], blank=2), bigram, "blank=2"),
        ([bigram.numerators([[1]]), [1]], bigram, "only some"),
        ([[1], [2]], bigram.lm, "make a Denominator"),
        ([[1], [2]], gtc.GraphBatch.build([[1], [2]]), "graphs differ"),
        ([[1], [2]], gtc.Denominator.from_transcripts([[3]], 4), "denominator has label 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            gtc.mmi_loss(log_probs, numerators, denominator)
    for arguments, message in [
        (([[1], [3]], 3), "transcript 1 has label 3"),
        (([[0]], 3), "is the blank"),
        (([], 3), "needs transcripts"),
        (([[1]], 5000), "5,000 histories"),
    ]:
        with pytest.raises(ValueError, match=message):
            gtc.Denominator.from_transcripts(*arguments)
    with pytest.raises(ValueError, match="accepts no token"):
        gtc.Denominator(gtc.LabelGraph.from_arcs([], {0: 0.0}))


@pytest.mark.k2
@pytest.mark.parametrize("copies", [1, 3])
def test_graphs_that_k2_composed_are_taken_as_they_are(engine, copies):
    import k2

    lm = gtc.Denominator.from_transcripts([[1, 2, 3, 3], [4, 1]], 5).lm.to_fsa()
    del lm.level
    whole = k2.compose(k2.arc_sort(k2.ctc_topo(4)), k2.add_epsilon_self_loops(lm), treat_epsilons_specially=False)
    whole = k2.arc_sort(k2.connect(whole))
    labels = [[1, 2, 2], [4, 3], [3]]
    loops = k2.arc_sort(k2.add_epsilon_self_loops(k2.linear_fsa(labels)))
    numerators = k2.arc_sort(k2.connect(k2.compose(whole, loops, treat_epsilons_specially=False)))
    log_probs, segments = scores(3, 20, 5), torch.tensor([[2, 0, 21], [0, 0, 14], [1, 0, 9]], dtype=torch.int32)
    dense = k2.DenseFsaVec(log_probs, segments, allow_truncate=1)
    theirs = [k2.ctc_loss(fsas, dense, 1e10, reduction="none") for fsas in (numerators, k2.create_fsa_vec([whole] * 3))]
    expected = with_gradient(theirs[0] - theirs[1], log_probs)
    options = {"supervision_segments": segments, "allow_truncate": 1, "reduction": "none", "engine": engine}
    label_fsas = k2.linear_fsa(labels)
    label_fsas.level = "label"
    for given in numerators, labels, k2.RaggedTensor(labels), label_fsas:
        losses = gtc.mmi_loss(log_probs, given, k2.create_fsa_vec([whole] * copies), **options)
        for actual, wanted in zip(with_gradient(losses, log_probs), expected, strict=True):
            assert_close(actual, wanted)


@pytest.mark.k2
def test_a_denominator_is_estimated_from_a_ragged_tensor():
    import k2

    expected = gtc.Denominator.from_transcripts(TRANSCRIPTS, 3).arpa
    assert gtc.Denominator.from_transcripts(k2.RaggedTensor(TRANSCRIPTS), 3).arpa == expected
