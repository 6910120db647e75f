"""Each reader, given a damaged file, reads it or raises a ValueError that names it."""

import json
import random
from functools import partial

import pytest
from fuzzing import ROUNDS, damaged
from tones import sung

import gtc_k2 as gtc
from gtc_k2.data.importing.kaldi import kaldi_cuts
from gtc_k2.data.importing.source import import_cuts
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.transcripts.files import read_texts


def kaldi(path):
    (path.parent / "wav.scp").write_text("r1 a.wav\n")
    return list(kaldi_cuts(path.parent, path.parent / "converted", False))


def listed(path):
    return list(import_cuts(path, path.parent / "converted", False, 0.05))


def manifest(path):
    return Corpus(gtc.stream_utterances(path))


NBEST = '{"id": "u", "alternatives": [{"text": "a b", "score": -0.3}, {"text": "a", "score": -1}]}\n'
READERS = {
    "graph.fst.txt": ("0 1 1 0.5\n1 2 2\n0 2 0 1\n2 0.1\n", partial(gtc.read_openfst, acceptor=True)),
    "graph.k2.txt": ("0 1 1 -0.5\n1 2 -1 0\n2\n", gtc.read_k2_text),
    "graph.syms": ("<eps> 0\na 1\nb 2\n", gtc.read_symbols),
    "all.sau": ("u [ 1 0.7 0 0.3 ] [ 5 1 ]\nv [ 2 1 ]\n", gtc.read_sausages),
    "lists.jsonl": (NBEST, gtc.read_nbest),
    "lists.txt": ("u-1 a b\nu-2 a\n", gtc.read_nbest),
    "lexicon.txt": ("a 0.5 A\na(2) 0.5 E I\nb 1 B # c\n", gtc.read_lexicon),
    "text": ("u a b\nv c\n", read_texts),
    "text.trn": ("a b (u)\nc (v)\n", read_texts),
    "settings.yaml": (
        "seed: 3\nlabels:\n  penalty: {start: 3, end: 1}\nself_training: {other_teachers: [{seed: 2}]}\n",
        lambda path: gtc.load_config([path]),
    ),
    "table.csv": ('id,audio,start,end,text\nu,a.wav,0,0.3,"do, re"\n', listed),
    "channels.tsv": (
        "audio\tchannel\toffset_ms\tduration\ttext\nb.wav\tA\t0\t0.2\tdo\nb.wav\t2\t10\t0:00.2\tre\n",
        listed,
    ),
    "vits.txt": ('a.wav|7|"do\nb.wav|8|re"\n', listed),
    "metadata.csv": ("a|Do 2|do re\nb|Re|re\n", listed),
    "speechbrain.csv": ("ID,duration,wav,start,stop,wrd\nu,0.2,$data_root/a.wav,800,2400,do\n", listed),
    "speechbrain.json": ('{"u": {"wav": {"file": "a.wav", "start": 0, "stop": 800}, "words": "do"}}', listed),
    "nemo.json": ('{"audio_filepath": "a.wav", "offset": 0.1, "duration": 0.2, "text": "do"}\n' * 2, listed),
    "wav.scp": ("r1 a.wav\nr2 b.wav:0\n", lambda path: listed(path.parent)),
    "reco2file_and_channel": ("r1 call A\n", kaldi),
    "segments": ("u r1 0 0.3\nv r1 0.1 -1 0\n", kaldi),
    "utt2spk": ("r1 ann\n", kaldi),
    "cuts.jsonl": (None, manifest),
}


@pytest.mark.parametrize("name", READERS)
def test_damaged_files(tmp_path, name):
    (sample, read), path, rng, refusals = READERS[name], tmp_path / name, random.Random(0), []
    cut = sung(tmp_path, "a", "do").map_supervisions(
        lambda supervision: gtc.with_alternatives(supervision, ["do", "re"])
    )
    sung(tmp_path, "b", "re", channels=2)
    sample = sample or json.dumps(cut.to_dict())
    for text in [sample, *(damaged(sample, rng) for _ in range(ROUNDS))]:
        path.write_text(text, encoding="utf-8")
        try:
            read(path)
        except ValueError as error:
            refusals.append((text, str(error)))
    assert sample not in dict(refusals)
    assert [refusal for refusal in refusals if str(tmp_path) not in refusal[1]] == []


def test_damaged_marks_in_a_transcript():
    rng, outcomes = random.Random(0), set()
    for _ in range(ROUNDS):
        try:
            graph = gtc.spell(damaged("a { b / a { a / @ } / * } <any> b", rng), {"a": [1], "b": [2]}, classes=3)
            outcomes.add(gtc.GraphBatch.build([graph]).num_arcs > 0)
        except ValueError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
