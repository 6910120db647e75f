"""A small valid sample for each of the project's parsers, with a function that reads it and checks the result."""

import json
import math
from functools import partial

from lang_folder import NGRAMS, TOKENS, WORDS, write_lang
from language_models import arpa_text, fst_text
from lhotse import SupervisionSegment
from tones import sung

import gtc_k2 as gtc
from gtc_k2.data.importing.source import import_cuts
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.stored_labels import hypothesis_text, reference_text
from gtc_k2.data.sources.by_id import group_by_id
from gtc_k2.data.transcripts.files import read_sources
from gtc_k2.files import json_lines, read_json, read_text
from gtc_k2.graphs.formats.lexicon import read_words
from gtc_k2.lm.fst import read_fst_lm
from gtc_k2.segmentation.pairs import read_loose_text
from gtc_k2.segmentation.text import Speller
from gtc_k2.tokenizers.table import TableTokenizer

TOKENIZER = TableTokenizer("char", " abcdefghijklmnopqrstuvwxyz")


def write_surroundings(folder):
    """The files that the samples refer to."""
    sung(folder, "a", "do")
    sung(folder, "b", "re", channels=2)
    write_lang(folder / "lang")
    for name in "wav.scp", "segments", "text", "utt2spk", "reco2file_and_channel":
        (folder / f"with_{name}").mkdir()
        (folder / f"with_{name}" / "wav.scp").write_text("r1 a.wav\nr2 b.wav\n")
    (folder / "ranked").write_text("u-1 a b\nu-2 a\n")
    (folder / "ids").write_text(_symbols(WORDS))


def _sources(path):
    sources = read_sources(path)
    for source in sources:
        assert all(isinstance(text, str | None) for text in source.texts.values())
        for segment in (segment for segments in source.channels.values() for segment in segments):
            assert -math.inf < segment.start <= segment.end < math.inf
    return sources, group_by_id(sources)


def _cuts(source):
    cuts = list(import_cuts(source, source.parent / "converted", False, 0.05))
    for cut in cuts:
        assert 0 <= cut.start < cut.end <= cut.recording.duration + 1e-6
    return cuts


def _kaldi(path):
    return _cuts(path.parent)


def _label(path):
    for location, stored in json_lines(path):
        supervision = SupervisionSegment(location, "r", 0, 1, text="a", custom={"gtc": stored})
        label = Labeller(TOKENIZER, LabelConfig())(supervision)
        assert all(isinstance(text_of(supervision), str) for text_of in (hypothesis_text, reference_text))
        assert not isinstance(label, list) or all(isinstance(token, int) for token in label)


def _spoken(language, path):
    text = read_text(path)
    try:
        forms = gtc.verbalize(text, language)
    except ValueError as error:
        assert " at character " in str(error)  # noqa: PT017 - only broken markup may be refused
        return None
    assert all(math.isclose(sum(readings.values()), 1) for _, readings in forms)
    return forms


def _loose_text(path):
    text = Speller(TOKENIZER, LabelConfig())(read_loose_text(path))
    assert len(text.written) == len(text.readings) == len(text.breaks) - 1
    return text.written


def _lang(path):
    lang = gtc.read_lang(path.parent)
    return lang.lexicon.words, lang.lm


def _json(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def _symbols(names):
    return "".join(f"{name} {label}\n" for label, name in enumerate(names))


_WORDS = [{"word": " Enter", "start": 1, "end": 1.5}, {"word": " 29.", "start": 2, "end": 2.5}]
_SEGMENTS = [{"start": 1, "end": 2.5, "text": " Enter 29.", "words": _WORDS}, {"start": 3, "end": 4, "text": " Go"}]
_PIECE = {"offsets": {"from": 0, "to": 900}, "text": " Go"}
_LIST = [{"text": "a b", "score": -0.3}, {"text": "a", "score": -1}]
_HYPOTHESES = [{"text": "a", "tokens": [2], "score": -1}, {"text": "ab", "tokens": [2, 3], "score": -2}]
_VOTES = [{"text": "a b", "name": "ann", "reliability": {"error_rate": 0.1}, "model": "m"}]
_VOTES += [{"text": "a c", "name": "bob", "reliability": {"error_rate": 0.2}, "source": 1}]
_MERGED = {"version": 2, "alternatives": _VOTES, "consensus": "a b", "original_text": "a"}
_GRAPH = {"level": "label", "arcs": [[0, 1, 2, -0.5], [0, 1, None, -1]], "finals": [[1, 0]]}
_SUPERVISION = {"id": "u", "recording_id": "a", "start": 0, "duration": 0.4, "channel": 0, "text": "do"}
_RECORDING = {"id": "a", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}], "sampling_rate": 8000}
_CUT = {"id": "a", "start": 0, "duration": 0.4, "channel": 0, "type": "MonoCut", "supervisions": [_SUPERVISION]}
_CUT["recording"] = _RECORDING | {"num_samples": 3200, "duration": 0.4}
_WRITTEN = "On 3/4/2021 at 10:30pm, Dr. O'Neil paid $1,250.50-2k (-5%) for 2½ kg { R&D / 1st } <*> 555-0100 1990s"
_OTHER_WRITTEN = "Am 3. Mai 1984: -1.250,50 € & 10 000 oder 2-3 % { 1er / 007 }"

PARSERS = {
    "graph.fst.txt": ("0 1 1 0.5\n1 2 2\n0 2 0 1\n2 0.1\n", partial(gtc.read_openfst, acceptor=True)),
    "named.fst.txt": (
        "0\t1\tI\tTOO\t0.5\n1\t2\tTIE\t<eps>\n2\n",
        lambda path: gtc.read_openfst(path, symbol_table=path.parent / "ids"),
    ),
    "graph.k2.txt": ("0 1 1 -0.5\n1 2 -1 0\n2\n", gtc.read_k2_text),
    "graph.syms": ("<eps> 0\na 1\nb 2\n", gtc.read_symbols),
    "all.sau": ("u [ 1 0.7 0 0.3 ] [ 5 1 ]\nv [ 2 1 ]\n", gtc.read_sausages),
    "lists.jsonl": (_json({"id": "u", "alternatives": _LIST}, {"id": "v", "alternatives": [{"text": ""}]}), _sources),
    "lists.txt": ("u-1 a b\nu-2 a\n", gtc.read_nbest),
    "scores": ("u-1 -0.5\nu-2 -1\n", lambda path: gtc.read_nbest(path.parent / "ranked", path)),
    "lexicon.txt": ("a 0.5 A\na(2) 0.5 E I\nb 1 B # c\n", gtc.read_lexicon),
    "mfa.dict": ("a b\t0.9\t0.1\t1.0\t1.2\tA B\nb\t| B |\n", partial(gtc.read_lexicon, units=["-", "A", "B"])),
    "words.csv": ("word,count\nyes,12\nno,3\nmaybe,1\n", read_words),
    "lm.arpa": (arpa_text(NGRAMS), gtc.read_arpa),
    "G.fst.txt": (
        fst_text(NGRAMS, {word: label for label, word in enumerate(WORDS)}),
        lambda path: read_fst_lm(path, WORDS),
    ),
    "lang/tokens.txt": (_symbols(TOKENS), _lang),
    "lang/words.txt": (_symbols(WORDS), _lang),
    "text": ("u1 a b\nu2 c\n", _sources),
    "text.trn": ("a { b / c } (u)\nc (v -3)\n", _sources),
    "talk.stm": ("r A ann 0.0 1.5 <o,f0> a b\nr B bob 0.5 1.0 d\n", _sources),
    "talk.ctm": ("r 1 0.1 0.2 a 0.9\nr 1 * * <ALT_BEGIN>\nr 1 0.5 0.2 b\nr 1 * * <ALT>\nr 1 * * <ALT_END>\n", _sources),
    "talk.srt": (
        "1\n00:00:01,000 --> 00:00:02,500\n- JO: <i>Enter</i>\n29\n\n2\n00:00:03,000 --> 00:00:04,000\n[hum] Go\n",
        _sources,
    ),
    "talk.vtt": (
        "WEBVTT\n\nNOTE a\n\none\n00:01.000 --> 00:02.500 align:start\n<v Jo>Enter\n\n00:03.000 --> 00:04.000\nGo\n",
        _sources,
    ),
    "whisper.json": (_json({"text": " Enter 29. Go", "segments": _SEGMENTS}), _sources),
    "whisper-cpp.json": (
        _json({"params": {"model": "base"}, "transcription": [_PIECE | {"tokens": [_PIECE]}]}),
        _sources,
    ),
    "pipeline.json": (
        _json({"text": "a b", "chunks": [{"text": "a", "timestamp": [0, 1]}, {"text": "b", "timestamp": [1, None]}]}),
        _sources,
    ),
    "by-id.json": (_json({"u1": "a b", "u2": {"text": "c"}}), _sources),
    "rows.jsonl": (_json(*({"id": "u", "source": name, "text": "a", "weight": 2} for name in "xy")), _sources),
    "crowd.csv": ('id,source,text,score\nu1,ann,"yes, please",-1\nu1,ann,yes,-2\nu1,bob,no,-1\n', _sources),
    "timed.tsv": ("start\tend\ttext\n1000\t2500\tEnter\n3000\t4000\tGo\n", _sources),
    "supervisions.jsonl": (_json(_SUPERVISION | {"custom": {"gtc": _MERGED}}), _sources),
    "table.csv": ('id,audio,start,end,text\nu,a.wav,0,0.3,"do, re"\n', _cuts),
    "channels.tsv": (
        "audio\tchannel\toffset_ms\tduration\ttext\nb.wav\tA\t0\t0.2\tdo\nb.wav\t2\t10\t0:00.2\tre\n",
        _cuts,
    ),
    "vits.txt": ('a.wav|7|"do\nb.wav|8|re"\n', _cuts),
    "metadata.csv": ("a|Do 2|do re\nb|Re|re\n", _cuts),
    "speechbrain.csv": ("ID,duration,wav,start,stop,wrd\nu,0.2,$data_root/a.wav,800,2400,do\n", _cuts),
    "speechbrain.json": (_json({"u": {"wav": {"file": "a.wav", "start": 0, "stop": 800}, "words": "do"}}), _cuts),
    "nemo.json": (_json({"audio_filepath": "a.wav", "offset": 0.1, "duration": 0.2, "text": "do"}) * 2, _cuts),
    "with_wav.scp/wav.scp": ("r1 a.wav\nr2 b.wav:0\n", _kaldi),
    "with_segments/segments": ("u r1 0 0.3\nv r1 0.1 -1 0\n", _kaldi),
    "with_text/text": ("r1 do\nr2 re\n", _kaldi),
    "with_utt2spk/utt2spk": ("r1 ann\n", _kaldi),
    "with_reco2file_and_channel/reco2file_and_channel": ("r2 call A\n", _kaldi),
    "cuts.jsonl": (_json(_CUT), lambda path: Corpus(gtc.stream_utterances(path))),
    "hypotheses.labels": (
        _json({"version": 1, "tokenizer": TOKENIZER.fingerprint, "alternatives": _HYPOTHESES}),
        _label,
    ),
    "graph.labels": (_json({"version": 1, "tokenizer": TOKENIZER.fingerprint, "graph": _GRAPH}), _label),
    "merged.labels": (_json(_MERGED), _label),
    "weighted.labels": (
        _json({"version": 2, "unit": "character", "alternatives": [entry | {"weight": 2} for entry in _LIST]}),
        _label,
    ),
    "english": (_WRITTEN, partial(_spoken, "en")),
    "german": (_OTHER_WRITTEN, partial(_spoken, "de")),
    "french": (_OTHER_WRITTEN, partial(_spoken, "fr")),
    "book.txt": ("ANN: The exhi-\nbition cost $5.\n\n0:05\nDr. Lee ( left ) [sighs] . . .\n", _loose_text),
    "experiment.json": (_json({"version": 1, "config": {"seed": 3}}), read_json),
    "settings.yaml": (
        "seed: 3\nlabels:\n  penalty: {start: 3, end: 1}\nself_training: {other_teachers: [{seed: 2}]}\n",
        lambda path: gtc.load_config([path]),
    ),
}
