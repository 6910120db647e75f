"""icefall's lang folder, in the searches and in the settings, against enumeration."""

import math
import pickle
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from lang_folder import NGRAMS, TOKENS, enumerated, lexicon_transducer, write_lang
from language_models import arpa_text
from oracles import scores, torch_ctc

import gtc_k2 as gtc
from gtc_k2.config import SearchConfig
from gtc_k2.icefall.saved_fsa import SavedFsa
from gtc_k2.inference.decoder import Decoder
from gtc_k2.tokenizers.table import TableTokenizer

WIDE = {"search_beam": 90, "output_beam": 90}
SHUFFLED = ["T", "UW", "-", "SIL", "AY"]


def table(hypotheses):
    return {(tuple(h.tokens), tuple(h.words)): h.score for h in hypotheses}


@pytest.mark.parametrize("has_silence", [False, True])
@pytest.mark.parametrize("removed", [[], ["L.pt"], ["L.pt", "L_disambig.pt"]])
def test_the_beam_search_gives_the_scores_of_l_and_g(tmp_path, has_silence, removed):
    folder = write_lang(tmp_path / "lang", has_silence=has_silence)
    for name in removed:
        (folder / name).unlink()
    lang = gtc.read_lang(folder)
    log_probs = scores(1, 4, 5, 2).detach()
    (found,) = gtc.beam_search(log_probs, beam=3000, nbest=3000, grammar=gtc.Grammar(lang.lexicon, lang.lm))
    assert table(found) == pytest.approx(enumerated(log_probs[0], has_silence), abs=1e-4)


@pytest.mark.k2
@pytest.mark.parametrize("has_silence", [False, True])
def test_a_folder_without_hlg_is_compiled_and_its_lists_are_the_best(tmp_path, has_silence):
    decoder = gtc.LatticeDecoder(gtc.read_lang(write_lang(tmp_path / "lang", has_silence=has_silence)), **WIDE)
    log_probs = scores(1, 5, 5, 2).detach()
    expected = sorted(enumerated(log_probs[0], has_silence).items(), key=lambda entry: -entry[1])[:12]
    assert table(decoder.search(log_probs, nbest=12)[0]) == pytest.approx(dict(expected), abs=1e-4)


@pytest.mark.k2
@pytest.mark.parametrize("symbols", [None, SHUFFLED])
def test_hlg_gives_the_word_sequences_with_the_best_paths(tmp_path, symbols):
    import k2

    folder = write_lang(tmp_path / "lang", has_hlg=True)
    log_probs = scores(2, 5, 5, 2).detach()
    graph = k2.Fsa.from_dict(torch.load(folder / "HLG.pt", weights_only=False))
    graph.scores = 0.5 * graph.scores + 0.3 * torch.tensor([len(set(a) - {0, -1}) for a in graph.aux_labels.tolist()])
    lattice = k2.intersect_dense_pruned(
        graph, k2.DenseFsaVec(log_probs, torch.tensor([[1, 0, 4]]).int()), 90, 90, 9, 9999
    )
    rows, words, weights = lattice.arcs.values().tolist(), lattice.aux_labels.tolist(), lattice.scores.tolist()
    best = {0: {(): (0.0, 0.0)}}  # by state and words, the best path's score and its acoustic part
    frames = {0: 0}
    for (source, destination, label, _), outputs, weight in zip(rows, words, weights, strict=True):
        frames[destination] = frames[source] + 1
        acoustic = log_probs[1, frames[source], label].item() if label >= 0 else 0
        for sentence, (total, part) in best[source].items():
            key = (*sentence, *(word for word in outputs if word > 0))
            ends = best.setdefault(destination, {})
            ends[key] = max(ends.get(key, (-math.inf,)), (total + weight, part + acoustic))

    columns = [0, 1, 2, 3, 4] if symbols is None else [3, 4, 0, 2, 1]
    lang = gtc.read_lang(folder, symbols=symbols, blank=columns.index(0))
    decoder = gtc.LatticeDecoder(lang, lm_weight=0.5, word_bonus=0.3, **WIDE)
    ranked = sorted(best[max(best)].items(), key=lambda entry: -entry[1][0])
    for count in [1, 6]:
        found = decoder.search(log_probs[:, :, columns], [5, 4], nbest=count)[1]
        expected = {tuple(lang.words[word] for word in key): total - part for key, (total, part) in ranked[:count]}
        assert {tuple(h.words): h.grammar_score for h in found} == pytest.approx(expected, abs=1e-4)
        for h in found:
            loss = torch_ctc(log_probs[1:], [[columns[token] for token in h.tokens]], [4])[0].item()
            assert h.score == pytest.approx(h.grammar_score - loss, abs=1e-4)
    with pytest.raises(ValueError, match=r"HLG.pt has the token 4, but there are 4 classes"):
        decoder.search(log_probs[:, :, :4])
    assert decoder.search(torch.full((1, 3, 5), -math.inf), nbest=3) == [[]]


@pytest.mark.parametrize(
    ("method", "has_hlg"),
    [("beam", False), *(pytest.param("lattice", has_hlg, marks=pytest.mark.k2) for has_hlg in [False, True])],
)
def test_the_settings_map_the_folders_tokens_to_the_models(tmp_path, method, has_hlg):
    folder = write_lang(tmp_path / "data" / "lang", has_hlg=has_hlg)
    tokenizer = TableTokenizer("word", ["UW", "T", "SIL", "AY"])
    log_probs = (9 * torch.eye(5)[None, [3, 4, 0, 2, 1, 3]]).log_softmax(2)
    (tmp_path / "other.arpa").write_text(arpa_text(NGRAMS | {("I", "TWO"): (0, 0)}))

    def decode(**settings):
        config = SearchConfig(method=method, lang=str(folder), lm_weight=1, cache_dir=str(tmp_path), **settings)
        decoder = Decoder(SimpleNamespace(tokenizer=tokenizer, merge_repeated=True), config, 1)
        ((best,),) = decoder(log_probs, torch.tensor([6]))
        assert decoder.scores(log_probs[0], [" ".join(best.words)]) > -math.inf
        return best.tokens, best.words

    assert decode() == decode(lm=str(tmp_path / "data/lm/G_3_gram.fst.txt")) == ([3, 4, 2, 1, 3], ["I", "TOO"])
    assert decode(lm=str(tmp_path / "other.arpa"))[1] == ["I", "TWO"]


def test_files_that_do_not_belong_together_are_refused(tmp_path):
    folder = write_lang(tmp_path / "lang")
    with pytest.raises(ValueError, match=r"lm is not a lang folder: it has no tokens.txt"):
        gtc.read_lang(tmp_path / "lm")
    with pytest.raises(ValueError, match=r"the model lacks 4 of the 4 tokens .* 'AY'; check the letter case"):
        gtc.read_lang(folder, symbols=[token.lower() for token in TOKENS])
    recognizer = SimpleNamespace(tokenizer=TableTokenizer("word", TOKENS[1:5]), merge_repeated=True)
    with pytest.raises(ValueError, match=r"so it needs search.lang"):
        Decoder(recognizer, SearchConfig(lm=str(tmp_path / "lm/G_3_gram.fst.txt")), 1)
    (tmp_path / "lm/G_3_gram.fst.txt").rename(folder / "HLG.pt")
    with pytest.raises(ValueError, match=r"only inside its HLG.pt: set search.method=lattice"):
        Decoder(recognizer, SearchConfig(lang=str(folder)), 1)
    (folder / "words.txt").write_text("<eps> 0\nI 1\n")
    with pytest.raises(ValueError, match=r"L.pt has the label 2, so it was made with another words.txt"):
        _ = gtc.read_lang(folder).lexicon


def test_a_word_with_a_tag_that_the_model_lacks_is_left_out(tmp_path):
    folder = write_lang(tmp_path / "lang")
    (folder / "tokens.txt").write_text((folder / "tokens.txt").read_text().replace("UW", "<unk>"))
    assert gtc.read_lang(folder, symbols=["-", "SIL", "AY", "T"]).lexicon.words == ["I", "TIE"]


def test_a_file_that_names_other_code_is_refused_and_nothing_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return type(tmp_path).mkdir, (tmp_path / "made",)

    torch.save(lexicon_transducer(False) | {"note": MakesFolder()}, tmp_path / "L.pt")
    with pytest.raises(ValueError, match=r"L\.pt is not an FSA .* it names .* could run code"):
        SavedFsa.read(tmp_path / "L.pt")
    (tmp_path / "L.pt").write_bytes(pickle.dumps(MakesFolder()))
    with pytest.raises(ValueError, match="damaged, or is another kind of file"):
        SavedFsa.read(tmp_path / "L.pt")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "opcodes",
    [b"r\x00\x00\x00\x01", b")" + b"\x85" * 200_000 + b"Ns"],
    ids=["a memo index that would take 268 MB", "a key whose hash would overflow the stack"],
)
def test_a_pickle_that_would_exhaust_the_unpickler_is_refused(tmp_path, opcodes):
    with zipfile.ZipFile(tmp_path / "L.pt", "w") as archive:
        archive.writestr("L/data.pkl", b"\x80\x02}" + opcodes + b".")
    with pytest.raises(ValueError, match="damaged, or is another kind of file"):
        SavedFsa.read(tmp_path / "L.pt")


@pytest.mark.parametrize("load", [SavedFsa.read, pytest.param(lambda path: gtc.load_fsa(path), marks=pytest.mark.k2)])
def test_a_damaged_file_is_a_value_error_or_a_valid_fsa(tmp_path, load):
    torch.save(lexicon_transducer(True), tmp_path / "good.pt")
    with zipfile.ZipFile(tmp_path / "good.pt") as archive:
        members = {name: archive.read(name) for name in archive.namelist() if "/data" in name}
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(150):
        damaged = rng.choice(list(members))
        data = bytearray(members[damaged])
        data[rng.integers(len(data))] = rng.choice([0, 1, 9, 255])
        with zipfile.ZipFile(tmp_path / "bad.pt", "w") as archive:
            for name, content in (members | {damaged: bytes(data)}).items():
                archive.writestr(name, content)
        try:
            load(tmp_path / "bad.pt")
        except ValueError as error:
            refused += "bad.pt is not" in str(error)
    assert 30 < refused < 150


@pytest.mark.k2
def test_saved_fsas_load_as_k2_loads_them(tmp_path):
    import k2

    folder = write_lang(tmp_path / "lang", has_hlg=True)
    log_probs = scores(3, 4, 5, 2).detach()
    log_probs[1] = -math.inf
    lattices = gtc.LatticeDecoder(gtc.read_lang(folder)).lattices(log_probs)
    lattices.aux_labels_sym = k2.SymbolTable.from_file(folder / "words.txt")
    lattices.labels_sym = k2.SymbolTable.from_str("<blk> 0\nAY 1\n")
    torch.save(lattices.as_dict(), tmp_path / "lattices.pt")
    for path in [folder / "L.pt", folder / "HLG.pt", tmp_path / "lattices.pt"]:
        expected = k2.Fsa.from_dict(torch.load(path, weights_only=False))
        actual = gtc.load_fsa(path)
        assert str(actual.arcs) == str(expected.arcs)
        assert actual.aux_labels.tolist() == expected.aux_labels.tolist()
    assert (actual.aux_labels_sym[2], actual.word_symbols[2], actual.blank) == ("TIE", "TIE", 0)
    assert actual.labels_sym == expected.labels_sym
