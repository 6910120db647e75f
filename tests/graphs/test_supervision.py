"""Each kind of supervision against enumeration of its formula, on every engine."""

import math
from itertools import groupby, pairwise, product

import numpy as np
import pytest
import torch
from oracles import (
    acceptor_weights,
    assert_close,
    enumerate_frames,
    enumerate_loss,
    scores,
    slot_weights,
    spell,
    table_weights,
    torch_ctc,
    with_gradient,
)

import gtc_k2 as gtc

LETTERS = {"a": 1, "b": 2, "c": 3}


def assert_loss(engine, log_probs, graphs, expected, **options):
    losses, gradient = with_gradient(gtc.gtc_loss(log_probs, graphs, engine=engine, **options), log_probs)
    assert_close(losses, expected[0])
    assert_close(gradient[0], expected[1])


def assert_sequences(engine, label, table, frames=5, classes=4):
    log_probs = scores(1, frames, classes)
    expected = enumerate_loss(log_probs[0], table_weights(table))
    assert expected[0] < math.inf
    assert_loss(engine, log_probs, [label], expected)


def by_autograd(probability, log_probs):
    """The expected loss and gradient, from a probability written as torch operations."""
    if not probability > 0:
        return math.inf, torch.zeros_like(log_probs[0])
    loss, gradient = with_gradient(-probability.log(), log_probs)
    return loss, gradient[0]


def ctc_probability(probabilities, tokens):
    frames, classes = probabilities.shape
    paths = [path for path in product(range(classes), repeat=frames) if spell(path) == tuple(tokens)]
    return sum(probabilities[range(frames), list(path)].prod() for path in paths)


def test_candidates_optional_words_and_any_token(engine):
    label = gtc.concat(gtc.one_of([1, [2, 3]], [0.0, -1.0]), gtc.optional(2, penalty=0.5), gtc.any_token(4))
    pieces = product([((1,), 0), ((2, 3), -1)], [((), 0), ((2,), -0.5)], [((k,), 0) for k in (1, 2, 3)])
    assert_sequences(engine, label, {a + b + c: math.exp(x + y + z) for (a, x), (b, y), (c, z) in pieces})


def test_typed_alternations(engine):
    table = dict.fromkeys([(1, 2, 1), (1, 3, 2, 1), (1, 3, 3, 1), (1, 1)], 1)
    for text in ["a { b / c { b / c } / @ } a", "a {b/c {b/c}/@} a"]:
        assert_sequences(engine, gtc.spell(text, LETTERS), table, frames=6)
    assert_sequences(engine, gtc.spell("a <any>", LETTERS, classes=4), dict.fromkeys([(1, 1), (1, 2), (1, 3)], 1))
    assert_sequences(engine, gtc.spell("{laugh} @", {"{laugh}": 1, "@": 2}), {(1, 2): 1})


def test_every_pronunciation(engine):
    lexicon = {"x": [[1, 2], [1], [1]], "y": {(2, 3): 0.25, (3,): 0.75}}
    assert_sequences(engine, gtc.spell(["x", "y"], lexicon), {(1, 2, 2, 3): 0.25, (1, 2, 3): 1, (1, 3): 0.75})


def test_a_network_of_words_is_spelled_with_separators_only_between_words(engine):
    network = gtc.confusion_network([["ab", "b"], ["b"], ["ab", "a"], []], weights=[4, 2, 1, 1])
    table = {
        tuple({"a": 1, "b": 2, " ": 3}[c] for c in " ".join(words)): p
        for words, p in slot_weights(network.slots).items()
    }
    assert_sequences(engine, gtc.spell(network, lambda word: [LETTERS[c] for c in word], separator=3), table)


def test_several_segmentations(engine):
    pytest.importorskip("sentencepiece")
    from gtc_k2.tokenizers.choice import make_tokenizer
    from gtc_k2.tokenizers.config import TokenConfig

    tokenizer = make_tokenizer(TokenConfig("sentencepiece", 8), ["ab ab abab ab ba b a"] * 9)
    ways = tokenizer.spellings("ab", 3)
    assert len({tuple(way) for way in ways}) > 1
    assert {tokenizer.decode(way) for way in ways} == {"ab"}
    label = gtc.spell("ab", lambda word: tokenizer.spellings(word, 3))
    assert_sequences(engine, label, dict.fromkeys(map(tuple, ways), 1), frames=3, classes=len(tokenizer.symbols))


@pytest.mark.parametrize(("before", "after"), [([1], [2]), ([1], [1]), ([], [2]), ([2, 1], []), ([], [])])
def test_a_stretch_of_anything(engine, before, after):
    log_probs = (scores(1, 5, 3, dtype=torch.float64) + 0.1).detach().requires_grad_()
    p = log_probs[0].exp()

    def flush(part, tokens, edge):
        """The tokens' probability when no blank stands on the stretch's side."""
        paths = product(range(3), repeat=len(part))
        return sum(
            part[range(len(part)), list(path)].prod()
            for path in paths
            if spell(path) == tuple(tokens) and (not path or path[edge])
        )

    spans = [(i, j) for i in range(5) for j in range(i + 1, 6)]
    stretched = sum(flush(p[:i], before, -1) * p[i:j].sum(1).prod() * flush(p[j:], after, 0) for i, j in spans)
    expected = ctc_probability(p, before + after) + math.exp(-0.7) * stretched
    assert_loss(
        engine, log_probs, [gtc.concat(before, gtc.any_stretch(penalty=0.7), after)], by_autograd(expected, log_probs)
    )
    typed = gtc.spell([*map(str, before), "*", *map(str, after)], lambda word: int(word))
    assert_close(
        gtc.gtc_loss(log_probs, [typed], engine=engine), -(ctc_probability(p, before + after) + stretched).log()
    )


@pytest.mark.parametrize("tokens", [[1], [2, 1], [1, 1]])
@pytest.mark.parametrize(("before", "after"), [(True, True), (True, False), (False, True)])
def test_unknown_ends_sum_over_all_spans(engine, tokens, before, after):
    logits = torch.randn(1, 5, 3, dtype=torch.float64, requires_grad=True)
    p = logits[0].softmax(1)
    spans = [(i, j) for i in range(5 if before else 1) for j in range(i + 1 if after else 5, 6)]
    expected = sum(ctc_probability(p[i:j], tokens) * math.exp(-0.3 * ((i > 0) + (j < 5))) for i, j in spans)
    label = gtc.unknown_ends(tokens, before=before, after=after, penalty=0.3)
    assert_loss(engine, logits, [label], by_autograd(expected, logits), from_logits=True)


@pytest.mark.parametrize("tokens", [[], [1], [2, 2]])
@pytest.mark.parametrize(("bypass", "insertion"), [(0.5, None), (0.5, 1.5), (None, -0.2)])
def test_flawed_transcripts_are_ctc_with_a_garbage_class(engine, tokens, bypass, insertion):
    log_probs = scores(1, 4, 3, dtype=torch.float64)
    p = log_probs[0].exp()
    p = torch.cat([p, p[:, 1:].mean(1, keepdim=True)], 1)
    arcs = [(i, i + 1, token, 0) for i, token in enumerate(tokens)]
    arcs += [(i, i + 1, 3, -bypass) for i in range(len(tokens)) if bypass is not None]
    arcs += [(i, i, 3, -insertion) for i in range(len(tokens) + 1) if insertion is not None]
    weight = acceptor_weights(arcs, {len(tokens): 0})
    expected = sum(weight(spell(path)) * p[range(4), list(path)].prod() for path in product(range(4), repeat=4))
    assert_loss(
        engine, log_probs, [gtc.flawed(tokens, bypass=bypass, insertion=insertion)], by_autograd(expected, log_probs)
    )


def test_wildcards_in_a_batch_with_padding_zeros_and_plain_items(engine):
    labels = [gtc.missing_tokens([1, 2]), [2], gtc.unknown_ends([1]), gtc.flawed([2], bypass=1.0)]
    log_probs, lengths = scores(4, 6, 4).detach(), [6, 5, 3, 4]
    log_probs[:, 1, 1:], log_probs[2, 3:], log_probs[1, :, 3] = -math.inf, math.nan, math.nan
    log_probs.requires_grad_()
    losses, gradient = with_gradient(
        gtc.gtc_loss(log_probs, labels, lengths, reduction="none", engine=engine), log_probs
    )
    alone = [gtc.gtc_loss(log_probs[i : i + 1, : lengths[i]], labels[i : i + 1], engine=engine) for i in range(4)]
    assert_close(losses, torch.stack(alone))
    assert_close(gradient.sum(2), -1.0 * (torch.arange(6) < torch.tensor(lengths)[:, None]))


def test_wildcards_do_not_grow_with_the_classes():
    assert gtc.missing_tokens([7, 4000, 7]).num_arcs == 8
    with pytest.raises(ValueError, match="item 0 has label"):
        gtc.gtc_loss(scores(1, 3, 4), [gtc.missing_tokens([7])])


@pytest.mark.k2
def test_wildcards_survive_k2(engine):
    labels, log_probs = (
        [gtc.unknown_ends([0, 1]), gtc.missing_tokens([0]), gtc.flawed([1], bypass=1.0)],
        scores(3, 5, 3),
    )
    expected = gtc.gtc_loss(log_probs, labels, blank=2, reduction="none", engine=engine)
    graphs = gtc.gtc_graph([label.to_fsa(blank=2) for label in labels], blank=2)
    assert_close(gtc.gtc_loss(log_probs, graphs, reduction="none", engine=engine), expected)
    assert_close(-gtc.intersect(log_probs, graphs).get_tot_scores(True, True), expected)


def test_penalties_can_be_learned_and_scheduled():
    def loss(penalty):
        labels = [gtc.flawed([1], bypass=penalty, insertion=2 * penalty), gtc.missing_tokens([2], penalty=penalty)]
        return gtc.gtc_loss(
            scores(3, 4, 3, dtype=torch.float64).detach(), [*labels, gtc.unknown_ends([1], penalty=penalty)]
        )

    assert torch.autograd.gradcheck(loss, torch.tensor(0.3, dtype=torch.float64, requires_grad=True))
    assert [*map(gtc.Schedule(8, 2, half_life=100), [0, 100, 200])] == [8, 5, 3.5]


def test_frame_graphs_with_labels_on_nodes_and_two_blank_classes(engine):
    labels = [0, 1, 3, 2, 0]
    edges = [(0, 1, 0), (0, 2, -0.5), (1, 1, 0), (1, 2, 0.2), (2, 2, -0.1), (2, 3, 0), (2, 4, -1), (3, 3, 0)]
    edges += [(3, 4, 0), (3, 2, -2), (4, 5, 0), (5, 5, 0), (4, 6, -0.3), (5, 6, 0)]
    weights, log_probs = {edge[:2]: math.exp(edge[2]) for edge in edges}, scores(2, 5, 4, dtype=torch.float64)
    expected = sum(
        math.prod(weights.get(step, 0) for step in pairwise((0, *nodes, 6)))
        * log_probs[0, range(5), [labels[n - 1] for n in nodes]].sum().exp()
        for nodes in product(range(1, 6), repeat=5)
    )
    graph = gtc.GraphBatch.from_nodes(labels, edges, blanks=[0, 3])
    assert_loss(engine, log_probs, [graph, []], by_autograd(expected, log_probs), input_lengths=[5, 0])
    assert set(graph.labels[graph.origins >= 0]) == {1, 2, -1}


def test_limits_on_repeats_per_token(engine):
    def weight(frames):
        runs = [(label, len(list(run))) for label, run in groupby(frames) if label]
        fits = all({1: 2, 2: 1, 3: 1}[label] <= count <= {1: 3, 2: 1, 3: 9}[label] for label, count in runs)
        return fits and [label for label, _ in runs] == [1, 2, 3]

    log_probs = scores(1, 7, 4)
    graphs = gtc.GraphBatch.build([[1, 2, 3]], min_repeats={1: 2}, max_repeats={1: 3, 2: 1})
    assert_loss(engine, log_probs, graphs, enumerate_frames(log_probs[0], weight))


@pytest.mark.parametrize("tokens", [[0], [1, 0, 2], [0, 0, 1]])
def test_no_blank_at_all_sums_over_durations(engine, tokens):
    def segmentations(frames):
        return sum(
            np.repeat(tokens, sizes).tolist() == list(frames) for sizes in product(range(1, 6), repeat=len(tokens))
        )

    log_probs = scores(1, 5, 3)
    assert_loss(engine, log_probs, [tokens], enumerate_frames(log_probs[0], segmentations), blank=None)


def test_epsilon_cycles(engine):
    pytest.importorskip("scipy")

    def loss(w):
        arcs = [(0, 1, None, w[0]), (1, 0, None, w[1]), (1, 1, None, w[2]), (1, 2, 1, 0.0), (2, 2, None, w[3])]
        return gtc.gtc_loss(log_probs, [gtc.LabelGraph.from_arcs(arcs, {2: 0})], engine=engine)

    log_probs, (a, b, c, d) = scores(1, 3, 2, dtype=torch.float64).detach(), (2.0, 0.1, 0.3, 0.5)
    weights = torch.tensor([a, b, c, d], dtype=torch.float64).log().requires_grad_()
    assert_close(loss(weights), torch_ctc(log_probs, [[1]], [3])[0][0] - math.log(a / (1 - c - a * b) / (1 - d)))
    assert torch.autograd.gradcheck(loss, weights, **({"eps": 1e-2, "atol": 1e-3} if engine == "k2" else {}))
    with pytest.raises(ValueError, match="graph 0 has epsilon cycles whose weights diverge"):
        loss(torch.tensor([2.0, 0.4, 0.3, 0.5]).log())


def test_long_epsilon_cycles():
    def ring(size, weight):
        return gtc.LabelGraph.from_arcs([(s, (s + 1) % size, None, weight) for s in range(size)], {size - 1: 0})

    assert gtc.gtc_loss(torch.zeros(1, 0, 2), [ring(100, -20.0)]).item() == pytest.approx(99 * 20)
    with pytest.raises(ValueError, match="the limit is"):
        gtc.GraphBatch.build([ring(1000, -1.0)])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gtc.spell("a { b / c", LETTERS), "{ at character 3 is never closed"),
        (lambda: gtc.spell("a / c } b", LETTERS), "} at character 7 closes nothing"),
        (lambda: gtc.spell("a z", LETTERS), "'z' is not in the lexicon"),
        (lambda: gtc.spell("<any>", LETTERS), "classes="),
        (lambda: gtc.one_of([]), "needs candidates"),
        (lambda: gtc.one_of([1, [2, -3]]), "candidate 1 has label -3"),
        (lambda: gtc.GraphBatch.from_nodes([1], [(0, 3, 0.0)]), "edge 0 goes from node 0 to 3"),
        (lambda: gtc.GraphBatch.build([[1]], min_repeats={1: 3}, max_repeats=2), "max_repeats of token 1"),
        (lambda: gtc.GraphBatch.build([gtc.closure(gtc.optional(1))]), "diverge"),
    ],
)
def test_bad_supervision_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
