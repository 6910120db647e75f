"""Operations on transducers and on graphs with symbols, against enumeration, k2 and OpenFst."""

import math
import pickle
import random
import shutil
import subprocess
from itertools import product

import pytest
import torch
from oracles import acceptor_weights, graph_weights, scores, sequences
from random_graphs import pair_weights, random_acceptor, random_transducer, sequence_weights, summed

import gtc_k2 as gtc

SEEDS = range(12)
PHONES = ["<blk>", "AY", "S", "AO", "R", "SIL"]
WORDS = {"<eps>": 0, "i": 1, "saw": 2, "sore": 3, "<unk>": 4, "#0": 5}
PRONUNCIATIONS = {"i": "AY", "saw": ["S", "AO"], "sore": [["S", "AO", "R"], ["S", "AO"]], "<unk>": ["R", "R"]}


def enumerated(arcs, finals, state=0):
    """``{(inputs, outputs): weight}`` straight from the arguments of `from_arcs`."""
    entries = [(((), ()), math.exp(finals[state]))] if state in finals else []
    for source, destination, token, output, score in arcs:
        if source == state:
            for (inputs, outputs), weight in enumerated(arcs, finals, destination).items():
                pair = (token,) * (token is not None) + inputs, (output,) * (output is not None) + outputs
                entries.append((pair, math.exp(score) * weight))
    return summed(entries)


def assert_pairs(graph, entries, tolerance=1e-9):
    assert pair_weights(graph) == pytest.approx(summed(entries), rel=tolerance)


@pytest.fixture(params=[((0, 1), (0, 1)), (("a", "b"), ("b", "a"))], ids=["ids", "names"])
def transducers(request):
    """Pairs of a graph and its weights. Token 0 is on both sides, and inferred tables differ between the graphs."""
    written = [random_transducer(seed, *request.param) for seed in SEEDS]
    return [(gtc.LabelGraph.from_arcs(*arguments), enumerated(*arguments).items()) for arguments in written]


def test_operations_on_one_transducer_keep_its_outputs(transducers):
    for graph, pairs in transducers:
        copies = gtc.LabelGraph.from_arcs(*graph.to_arcs()), pickle.loads(pickle.dumps(graph))
        for same in *copies, graph.trimmed(), graph.without_epsilons(), graph.optimize(), graph.prune(math.inf):
            assert_pairs(same, pairs)
        assert_pairs(graph.normalize(), [(pair, w / sum(w for _, w in pairs)) for pair, w in pairs])
        assert_pairs(graph.invert(), [((o, i), w) for (i, o), w in pairs])
        assert_pairs(graph.reverse(), [((i[::-1], o[::-1]), w) for (i, o), w in pairs])
        assert_pairs(graph.project(), [((i, i), w) for (i, _), w in pairs])
        assert_pairs(graph.project("output"), [((o, o), w) for (_, o), w in pairs])
        assert_pairs(graph.ques(), [*pairs, (((), ()), 1.0)])
        first, second = ("a", "b") if graph.symbols else (0, 1)
        relabelled = graph.relabel({first: second, second: None}, "output")
        assert_pairs(relabelled, [((i, (second,) * o.count(first)), w) for (i, o), w in pairs])
        assert_pairs(graph + [first], [(((*i, first), (*o, first)), w) for (i, o), w in pairs])  # noqa: RUF005


def test_union_concatenation_difference_and_cross(transducers):
    for (left, left_pairs), (right, right_pairs) in zip(transducers[::2], transducers[1::2], strict=True):
        both = list(product(left_pairs, right_pairs))
        assert_pairs(left | right, [*left_pairs, *right_pairs])
        assert_pairs(left + right, [((i + j, o + p), v * w) for ((i, o), v), ((j, p), w) in both])
        excluded = {inputs for (inputs, _), _ in right_pairs}
        assert_pairs(left - right.project(), [entry for entry in left_pairs if entry[0][0] not in excluded])
        assert_pairs(gtc.cross(left.project(), right.project()), [((i, j), v * w) for ((i, _), v), ((j, _), w) in both])


def test_composition_and_intersection(transducers):
    for (left, left_pairs), (right, right_pairs) in zip(transducers[::2], transducers[1::2], strict=True):
        both = list(product(left_pairs, right_pairs))
        assert_pairs(left @ right, [((i, p), v * w) for ((i, o), v), ((j, p), w) in both if o == j])
        assert_pairs(left @ right.project(), [((i, o), v * w) for ((i, o), v), ((j, _), w) in both if o == j])
        assert_pairs(left.project() @ right, [((i, p), v * w) for ((i, _), v), ((j, p), w) in both if i == j])
        assert_pairs(left & right.project(), [((i, o), v * w) for ((i, o), v), ((j, _), w) in both if i == j])
    assert (gtc.concat([1]) @ [2]).nbest(1) == []


def test_states_with_many_arcs_are_matched_from_either_side():
    rng = random.Random(0)
    for sizes in (300, 3), (3, 300), (100, 100):
        left, right = ([rng.randrange(60) for _ in range(size)] for size in sizes)
        counts = {(token,): left.count(token) * right.count(token) for token in set(left) & set(right)}
        assert sequence_weights(gtc.one_of(left).without_epsilons() @ gtc.one_of(right).without_epsilons()) == counts


def test_difference_and_repetition_with_cycles():
    short = sequences([0, 1], 4)
    for seed in SEEDS:
        left, right = random_acceptor(seed, radius=0.5), random_acceptor(seed + 50, radius=0.5)
        weight_of, excluded = acceptor_weights(*left), acceptor_weights(*right)
        remaining = graph_weights(gtc.LabelGraph.from_arcs(*left) - gtc.LabelGraph.from_arcs(*right).scale(0))
        assert [*map(remaining, short)] == pytest.approx([0 if excluded(s) else weight_of(s) for s in short])
    half = gtc.one_of([1], [math.log(0.5)])
    totals = [graph.total_weight().exp().item() for graph in (half.star(), half.plus(), half**3, half**0, [2] | half)]
    assert totals == pytest.approx([2, 1, 0.125, 1, 1.5])
    assert gtc.union().nbest(1) == []


def test_failure_arcs_are_taken_only_when_nothing_else_matches():
    back_off = torch.tensor(-0.7, dtype=torch.float64, requires_grad=True)
    arcs = [(0, 1, "i", -0.1), (0, 2, "#0", back_off), (1, 2, "saw", -0.2), (1, 0, "#0", -0.3)]
    arcs += [(2, 1, "i", -1.0), (2, 2, "saw", -2.0), (2, 2, "sore", -3.0)]
    grammar = gtc.LabelGraph.from_arcs(arcs, {1: -0.4, 2: -5.0}, symbols=WORDS)
    texts = gtc.union("i saw", "i sore", "i i", "i am", [])
    composed = gtc.compose(texts, grammar, failure="#0")
    expected = {("i", "saw"): -5.3, ("i", "sore"): -9.1, ("i", "i"): -0.9, (): -5.7}
    assert {tuple(words): weight for words, weight in composed.nbest(9)} == pytest.approx(expected)
    assert torch.autograd.grad(composed.weight_of("i sore"), back_off)[0] == 1
    for wrong, message in [
        ((2, 0, "#0", 0.0), "cycle"),
        ((0, 1, "#0", 0.0), "only one"),
        ((0, 1, None, 0.0), "epsilons"),
    ]:
        with pytest.raises(ValueError, match=message):
            gtc.compose(texts, gtc.LabelGraph.from_arcs([*arcs, wrong], {2: 0.0}), failure="#0")


def test_names_work_where_ids_do_and_tables_must_agree():
    texts = gtc.LabelGraph.from_nbest(["i saw", ["i", "sore"]], [0.0, -1.0]) | gtc.optional(list("a b"), penalty=9.0)
    assert [words for words, _ in texts.nbest(4)] == [[], ["i", "saw"], ["i", "sore"], ["a", " ", "b"]]
    assert (texts.weight_of("i am"), texts.oracle_errors("i am sore")) == (-math.inf, 1)
    assert gtc.concat("i saw").sample(1) == [["i", "saw"]]
    network = gtc.confusion_network([["i", "saw"], ["sore"]])
    numbered = gtc.concat(network, "i").with_symbols(WORDS)
    assert (numbered + "saw" + [3]).with_symbols(None).oracle_errors([1, 2, 1, 2, 3]) == 0
    assert gtc.gtc_loss(scores(1, 6, 5), [numbered]) == gtc.gtc_loss(scores(1, 6, 5), [numbered.with_symbols(None)])
    other = gtc.LabelGraph.from_nbest([["S"]], symbols=PHONES)
    for call, message in [
        (lambda: numbered | other, "tables differ: id 1 is 'i' and 'AY'"),
        (lambda: numbered - other, "tables differ"),
        (lambda: gtc.compose(numbered, other), "tables differ"),
        (lambda: numbered | gtc.LabelGraph.from_nbest([["i"]], symbols={"i": 9}), "'i' has the ids 1 and 9"),
        (lambda: numbered + "am", "'am' is not in the symbol table"),
        (lambda: numbered | [7], "label 7 is not in the symbol table"),
        (lambda: texts | [1], "bare ids"),
        (lambda: texts.weight_of([1]), "bare ids"),
        (lambda: gtc.concat([1]).weight_of("i"), "bare ids"),
        (lambda: gtc.LabelGraph.from_nbest([["i"], ["i", 2]]), "transcript 1 has the id 2 among names"),
        (lambda: gtc.gtc_loss(scores(1, 6, 9), [texts]), "item 0: the graph has names"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_print_and_draw_show_names_and_outputs():
    graph = gtc.LabelGraph.from_arcs([(0, 1, "S", "saw", math.log(0.5)), (1, 2, "AO", None, 0.0)], {2: 0.0})
    assert str(graph).splitlines()[1:] == ["  0 -> 1  S:saw/0.5", "  1 -> 2  AO:ε", "  2 is final"]
    assert "S:saw/0.5" in graph.draw().source
    assert str(gtc.concat([1] * 99)).endswith("and 70 more")


@pytest.mark.k2
@pytest.mark.parametrize("blank", [7, None])
def test_outputs_and_tables_go_to_k2_and_back(transducers, blank):
    for graph, pairs in transducers:
        assert_pairs(gtc.LabelGraph.from_fsa(graph.to_fsa(blank), blank), pairs, 1e-5)
        assert_pairs(gtc.LabelGraph.from_fsa(gtc.union(graph.to_fsa(blank), graph), blank), [*pairs, *pairs], 1e-5)


@pytest.mark.k2
def test_k2s_own_transducers_are_read():
    import k2

    fsa = k2.Fsa.from_str("0 1 0 3 -1\n1 2 1 2 0\n2 3 -1 1 0\n3", acceptor=False)
    fsa.aux_labels_sym = k2.SymbolTable.from_str("<eps> 0\ni 1\nsaw 2\nsore 3")
    for form in fsa, k2.remove_epsilon(fsa):  # whose outputs are ragged
        assert_pairs(gtc.LabelGraph.from_fsa(form), [(((1,), ("sore", "saw", "i")), math.exp(-1))], 1e-6)
    ours = gtc.spell("i saw", PRONUNCIATIONS, symbols=PHONES, outputs=True).to_fsa()
    assert "S:saw" in k2.to_dot(ours).source
    with pytest.raises(ValueError, match="has names"):
        gtc.gtc_graph([k2.invert(ours)])


def test_transducers_survive_their_files(tmp_path, transducers):
    path = tmp_path / "graph.txt"
    tables = {"symbol_table": tmp_path / "in.syms", "aux_symbol_table": tmp_path / "out.syms"}
    for graph, pairs in transducers:
        options = tables if graph.symbols else {}
        gtc.write_openfst(path, graph, blank=7, **options)
        assert_pairs(gtc.read_openfst(path, blank=7, **options), pairs)
        if not graph.symbols:
            gtc.write_k2_text(path, graph, blank=7)
            assert_pairs(gtc.read_k2_text(path, blank=7), pairs)


@pytest.mark.skipif(not shutil.which("fstcompile"), reason="needs OpenFst")
def test_openfst_composes_and_subtracts_alike(tmp_path):
    def openfst(commands):
        line = f"for name in a b c; do fstcompile --arc_type=log64 $name | fstarcsort > $name.fst; done; {commands}"
        subprocess.run(f"{line} | fstprint > out", shell=True, cwd=tmp_path, check=True)
        return pair_weights(gtc.read_openfst(tmp_path / "out", acceptor=False)).items()

    for seed in range(2):
        a, b = (gtc.LabelGraph.from_arcs(*random_transducer(2 * seed + k, (1, 2), (1, 2))) for k in range(2))
        c = gtc.LabelGraph.from_nbest([[1], [2, 1], [1, 1]]).scale(0)
        for name, graph in {"a": a, "b": b, "c": c}.items():
            gtc.write_openfst(tmp_path / name, graph)
        assert_pairs(a @ b.invert(), openfst("fstinvert b.fst | fstarcsort | fstcompose a.fst -"), 1e-5)
        assert_pairs((a | b) + a, openfst("fstunion a.fst b.fst | fstconcat - a.fst"), 1e-5)
        assert_pairs(a.project() - c, openfst("fstproject a.fst | fstdifference - c.fst"), 1e-5)


@pytest.mark.parametrize("separator", [None, "R"])
def test_spell_takes_any_word_graph_with_silence_and_an_unknown_word(separator):
    spellings = {"i": "AY", "saw": ["S", "AO"], "<unk>": "AO AO"}
    options = {"symbols": PHONES, "separator": separator, "silence": "SIL", "silence_probability": 0.2}
    lexicon = gtc.Lexicon(spellings, unknown="<unk>", **options)
    for seed in range(4):
        words = gtc.LabelGraph.from_arcs(*random_acceptor(seed, tokens=("i", "saw", "am")))
        expected = []
        for sentence, weight in sequence_weights(words).items():
            for pauses in product([0, 1], repeat=len(sentence) + 1):
                units = ["SIL"] * pauses[0]
                for word, pause in zip(sentence, pauses[1:], strict=True):
                    units += [{"i": "AY", "saw": "S AO", "am": "AO AO"}[word], *["SIL"] * pause]
                tokens = tuple(f" {separator or ''} ".join(units).split())
                expected.append(((tokens, sentence), weight * 0.2 ** sum(pauses) * 0.8 ** pauses.count(0)))
        assert_pairs(gtc.spell(words, lexicon, outputs=True), expected)
        assert_pairs(gtc.spell(words, spellings, unknown="<unk>", **options), [((t, t), w) for (t, _), w in expected])
    if separator is None:
        assert lexicon.word_spans(gtc.WordGraph.of("i am"), [5, 1, 5, 3, 3]) == [("i", 1, 2), ("am", 3, 5)]
        assert lexicon.spell(["am"]).weight_of("AO AO SIL").exp().item() == pytest.approx(0.16)
    with pytest.raises(ValueError, match="'am' is not in the lexicon"):
        gtc.spell("i am", spellings, **options)


@pytest.mark.parametrize("table", [WORDS, None])
def test_l_composed_with_g_is_g_spelled(table):
    lexicon = gtc.Lexicon(PRONUNCIATIONS, symbols=PHONES)
    for seed in range(4):
        grammar = gtc.LabelGraph.from_arcs(*random_acceptor(seed, tokens=("i", "saw", "sore")), symbols=table)
        spelled = gtc.spell(grammar, lexicon, outputs=True)
        assert_pairs(lexicon.to_label_graph(table) @ grammar, pair_weights(spelled).items())
        assert spelled.aux_symbols is grammar.symbols
    words = ("AY S AO" @ lexicon.to_label_graph(table)).project("output")
    assert sorted(words.nbest(9)) == [(["i", "saw"], 0), (["i", "sore"], 0)]


def test_bare_ids_beside_a_spelled_transducer_are_tokens():
    graph = gtc.spell("{ a / b }", {"a": [2, 2], "b": 1}, outputs=True)
    assert_pairs(graph + 3, [(((2, 2, 3), ("a",)), 1), (((1, 3), ("b",)), 1)])
    assert_pairs(graph & [1], [(((1,), ("b",)), 1)])
    assert_pairs(graph @ [1], [(((1,), (1,)), 1)])
    assert {len(tokens) for tokens, outputs in pair_weights(gtc.flawed(graph, bypass=1.0)) if outputs == ("a",)} == {2}
