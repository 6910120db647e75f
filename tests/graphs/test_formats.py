"""Graph files, pictures, and the command that makes them."""

import json
import math
import shutil
import subprocess
import unicodedata

import pytest
from hypothesis import given, settings
from oracles import acceptor_weights, graph_weights, scores, sequences
from strategies import acceptors
from tones import command

import gtc_k2 as gtc
from gtc_k2.plotting import plot_network, plot_posteriors

SYMBOLS = ["é", " ", "<blk>"]


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"{program} is not installed")


def assert_same(graph, acceptor, tolerance=1e-9):
    words = sequences([0, 1], 3)
    assert [*map(graph_weights(graph), words)] == pytest.approx(
        [*map(acceptor_weights(*acceptor), words)], rel=tolerance
    )


@given(acceptors([0, 1]))
def test_graphs_survive_their_files(tmp_path, acceptor):
    graph, path, table = gtc.LabelGraph.from_arcs(*acceptor), tmp_path / "graph.txt", tmp_path / "graph.syms"
    for blank in [2, None]:
        gtc.write_openfst(path, graph, blank=blank)
        assert_same(gtc.read_openfst(path, blank=blank), acceptor)
        gtc.write_k2_text(path, graph, blank=blank)
        assert_same(gtc.read_k2_text(path, blank=blank), acceptor)
    gtc.write_openfst(path, graph, symbols=SYMBOLS, symbol_table=table, blank=2)
    assert_same(gtc.read_openfst(path, symbol_table=table, blank=2), acceptor)


@needs("fstcompile")
@settings(max_examples=15)
@given(acceptors([0, 1]))
def test_openfst_reads_and_writes_our_text(tmp_path, acceptor):
    path, table = tmp_path / "graph.txt", tmp_path / "graph.syms"
    gtc.write_openfst(path, gtc.LabelGraph.from_arcs(*acceptor), symbols=SYMBOLS, symbol_table=table, blank=2)
    tables = [f"--isymbols={table}", f"--osymbols={table}"]
    compiled = subprocess.run(["fstcompile", "--arc_type=log", *tables, path], capture_output=True, check=True).stdout
    for flags, options in [
        (tables, {"symbol_table": table}),
        (["--acceptor", *tables], {"symbol_table": table}),
        ([], {"acceptor": False}),
    ]:
        path.write_bytes(subprocess.run(["fstprint", *flags], input=compiled, capture_output=True, check=True).stdout)
        assert_same(gtc.read_openfst(path, blank=2, **options), acceptor, 1e-5)


@pytest.mark.k2
@settings(max_examples=15)
@given(acceptors([0, 1]))
def test_k2_reads_and_writes_our_text(tmp_path, acceptor):
    import k2

    path = tmp_path / "graph.txt"
    gtc.write_k2_text(path, gtc.LabelGraph.from_arcs(*acceptor), blank=2)
    fsa = k2.Fsa.from_str(path.read_text())
    assert_same(gtc.LabelGraph.from_fsa(fsa, blank=2), acceptor, 1e-5)
    path.write_text(k2.to_str(fsa))
    assert_same(gtc.read_k2_text(path, blank=2), acceptor, 1e-4)


def test_openfst_starts_in_the_first_state_named_and_keeps_wildcards(tmp_path):
    path, table = tmp_path / "graph.txt", tmp_path / "graph.syms"
    path.write_text("7 0 3 3\n0 0.5\n")
    assert gtc.read_openfst(path, acceptor=False).to_arcs() == ([(0, 1, 3, 0)], {1: -0.5})
    assert gtc.read_openfst(path, acceptor=True).to_arcs() == ([(0, 1, 3, -3)], {1: -0.5})
    label, log_probs = gtc.unknown_ends(gtc.missing_tokens([1])), scores(1, 4, 3)
    gtc.write_openfst(path, label, symbols=["-", "a", "b"], symbol_table=table)
    assert gtc.gtc_loss(log_probs, [gtc.read_openfst(path, symbol_table=table)]).item() == pytest.approx(
        gtc.gtc_loss(log_probs, [label]).item()
    )


@pytest.mark.parametrize(("texts", "options"), [([[0, 1], [1]], {"blank": 5}), ([["0", "1"], ["1"]], {})])
def test_sausages(tmp_path, texts, options):
    networks = {"a": gtc.confusion_network(texts, [0, -1]), "silent": gtc.confusion_network([[]])}
    gtc.write_sausages(tmp_path / "all.sau", networks, **options)
    actual = gtc.read_sausages(tmp_path / "all.sau", words=not options, **options)
    assert actual["a"].slots == [*map(pytest.approx, networks["a"].slots)]
    assert actual["silent"].slots == []


def test_sausages_as_kaldi_writes_them(tmp_path):
    (tmp_path / "all.sau").write_text("utt1 [ 0 1 ] [ 12 0.75 0 0.25 ] \n")
    assert gtc.read_sausages(tmp_path / "all.sau")["utt1"].slots == [{None: 1}, pytest.approx({12: 0.75, None: 0.25})]


def test_nbest_lists(tmp_path):
    lists = {
        "a-1": gtc.NBest([["x", "ü"], []], [-0.5, -2.0]),
        "b": gtc.NBest([["y"]] * 11, [-1.0 * rank for rank in range(11)]),
    }
    for arguments, options in [(["all.jsonl.gz"], {}), (["text", "scores"], {}), (["text", "costs"], {"costs": True})]:
        first, *rest = (tmp_path / name for name in arguments)
        gtc.write_nbest(first, lists, *rest, **options)
        assert gtc.read_nbest(first, *rest, **options) == lists
    assert (tmp_path / "costs").read_text().startswith("a-1-1 0.5\n")
    assert gtc.read_nbest(tmp_path / "text")["b"].scores is None


def test_words_in_files_are_read_in_one_unicode_form(tmp_path):
    path = tmp_path / "file"
    composed = "việt"
    decomposed = unicodedata.normalize("NFD", composed)
    path.write_text(f"{decomposed} [ {composed} 0.5 {decomposed} 0.5 ]\n", "utf-8")
    assert gtc.read_sausages(path, words=True)[decomposed].slots == [{composed: 1}]
    path.write_text(f"u-1 {decomposed}\n", "utf-8")
    assert gtc.read_nbest(path)["u"].transcripts == [[composed]]
    path.with_suffix(".jsonl").write_text(json.dumps({"id": "u", "alternatives": [{"text": decomposed}]}))
    assert gtc.read_nbest(path.with_suffix(".jsonl"))["u"].transcripts == [[composed]]
    for in_table, in_graph in [(composed, decomposed), (decomposed, composed)]:
        (tmp_path / "table").write_text(f"<eps> 0\n{in_table} 1\n10\u00a0000 2\n", "utf-8")
        path.write_text(f"0 1 {in_graph}\n1\n", "utf-8")
        assert gtc.read_symbols(tmp_path / "table") == {"<eps>": 0, composed: 1, "10\u00a0000": 2}
        assert gtc.read_openfst(path, symbol_table=tmp_path / "table").to_arcs()[0] == [(0, 1, 1, 0)]
    path.write_text(f"{decomposed} 1\n{composed} 2\n", "utf-8")
    assert gtc.read_symbols(path) == {decomposed: 1, composed: 2}


def test_lexicons(tmp_path):
    path = tmp_path / "lexicon"
    path.write_text(";;; about\nA  AH\nA(2)\tEY # the letter\nONE 1 AH\n")
    assert gtc.read_lexicon(path) == {"A": {("AH",): 1, ("EY",): 1}, "ONE": {("1", "AH"): 1}}
    path.write_text("A 1 AH\nA 0.25 EY AH\n")
    assert gtc.read_lexicon(path, ["-", "AH", "EY"]) == {"A": {(1,): 1, (2, 1): 0.25}}


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (gtc.read_openfst, "0 1 2\n0 x 2", "expected a state, not 'x'"),
        (gtc.read_openfst, "0 1 2 2 0\n1 2 2 x 0", "expected a label id"),
        (gtc.read_openfst, "0 1 2\n1 0,5", "expected a cost"),
        (gtc.read_openfst, "0 1 2\n1 2 two", "no symbol table"),
        (gtc.read_openfst, "\n0 1 3 3\n1", "acceptor=True or False"),
        (gtc.read_symbols, "a 1\na 2", "appears twice"),
        (gtc.read_k2_text, "0 1 2 0\n1 2 -1 0", "final state alone"),
        (gtc.read_k2_text, "0 1 2 0\n1 2 5 0\n2", "labelled -1"),
        (gtc.read_sausages, "a [ 1 1 ]\nb [ 1 0.5 2 0.5", "never closed"),
        (gtc.read_sausages, "a [ 1 1 ]\nb [ one 1 ]", "words=True"),
        (gtc.read_sausages, "a [ 1 1 ]\nb [ 1 ]", "expected a probability"),
        (gtc.read_nbest, "a-1 x\nb y", "ends in its rank"),
        (gtc.read_lexicon, "a A\nb", "no pronunciation"),
    ],
)
def test_a_broken_file_gives_its_name_and_line(tmp_path, read, text, message):
    (tmp_path / "broken").write_text(text)
    with pytest.raises(ValueError, match=f"broken, line 2: .*{message}"):
        read(tmp_path / "broken")


@needs("dot")
def test_drawings_keep_symbols_as_text():
    words = ["<b>x</b>", 'a"\\N', "&lt;"]
    for drawing in [gtc.confusion_network([words, []]).draw(), gtc.GraphBatch.build([[1, 2, 3]]).draw(["-", *words])]:
        picture = drawing.pipe(format="svg", encoding="utf-8")
        assert all(f">{text}" in picture for text in ["&lt;b&gt;x&lt;/b&gt;", "a&quot;\\N", "&amp;lt;"])
    assert "ε/0.5" in gtc.confusion_network([["a"], []])._repr_svg_()
    assert "&lt;wildcard&gt;" in gtc.any_stretch()._repr_svg_()


def test_plots_show_the_numbers_and_keep_symbols_as_text(tmp_path):
    network, symbols = gtc.confusion_network([[1, 2], [1], [1]]), ["-", "$\\oops$", "b", "unused"]
    figure = plot_network(network, symbols)
    assert [text.get_text() for text in figure.axes[0].texts] == ["$\\oops$ 1.00", "ε 0.67", "b 0.33"]
    figure.savefig(tmp_path / "slots.png")
    figure = plot_posteriors(scores(1, 6, 4)[0], network, symbols)
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == symbols[:3]
    assert figure.axes[0].images[0].get_array().sum(0).tolist() == pytest.approx([1] * 6, abs=1e-5)
    figure.savefig(tmp_path / "posteriors.png")


def test_the_graph_command(tmp_path):
    files = {
        "ann": "u i saw it\nv no\n",
        "bob": "u i sore it\nv no\n",
        "asr": "u i sore\n",
        "truth": "u i saw it\nv no\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    sources = [*(tmp_path / name for name in ["ann", "bob", "asr"]), "--weight", 3, "--weight", 1, "--weight", 1]
    report = command("graph", *sources, "--output", tmp_path / "vote.txt", "--reference", tmp_path / "truth")
    assert report == "consensus WER 0.00, oracle WER 0.00, density 1.25\n"
    assert (tmp_path / "vote.txt").read_text() == files["truth"]
    report = command("graph", *sources, "--output", tmp_path / "all.sau", "--reference", tmp_path / "truth", "--json")
    assert json.loads(report) == {"utterances": 2, "consensus WER": 0, "oracle WER": 0, "density": 1.25}
    assert (tmp_path / "all.sau").read_text() == "u [ i 1 ] [ saw 0.6 sore 0.4 ] [ it 0.8 <eps> 0.2 ]\nv [ no 1 ]\n"
    assert "choose with --utterance" in command("graph", *sources, "--output", tmp_path / "u.png", fails=True)
    for name in ["u.png", "u.dot", "u.k2.txt", "u.fst.txt"]:
        command("graph", *sources, "--utterance", "u", "--output", tmp_path / name)
    ids = gtc.read_symbols(tmp_path / "u.syms")
    for graph in [
        gtc.read_k2_text(tmp_path / "u.k2.txt"),
        gtc.read_openfst(tmp_path / "u.fst.txt", symbol_table=tmp_path / "u.syms"),
    ]:
        assert graph_weights(graph)([ids["i"], ids["sore"]]) == pytest.approx(0.4 * 0.2)


def test_the_graph_command_on_lists_and_alternations(tmp_path):
    gtc.write_nbest(
        tmp_path / "text", {"u": gtc.NBest([["a"], ["b"]], [0, -math.log(3)])}, tmp_path / "costs", costs=True
    )
    command("graph", tmp_path / "text", "--nbest", "--costs", tmp_path / "costs", "--output", tmp_path / "u.sau")
    assert (tmp_path / "u.sau").read_text() == "u [ a 0.75 b 0.25 ]\n"
    (tmp_path / "typed").write_text("u a { b c / @ } *\n")
    command("graph", tmp_path / "typed", "--output", tmp_path / "u.fst.txt")
    assert gtc.read_symbols(tmp_path / "u.syms").keys() >= {"a", "b", "c", "<wildcard>"}
    command("graph", tmp_path / "typed", "--output", tmp_path / "u.txt")
    assert (tmp_path / "u.txt").read_text() == "u a b c <*>\n"
