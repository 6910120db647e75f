"""``gtc-k2 transcribe``: word posteriors against enumeration, and the formats as our own readers see them."""

import json
import math
import re
import shlex
from collections import Counter
from itertools import groupby, product
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import torch
from tones import TINY, command, sung

import gtc_k2 as gtc
from gtc_k2.data.transcripts.readers.json_files import read_json_sources
from gtc_k2.data.transcripts.readers.subtitles import read_subtitles
from gtc_k2.inference.seq2seq.recognizer import Transcripts
from gtc_k2.inference.transcription import words as word_module
from gtc_k2.inference.transcription.audio_files import audio_files
from gtc_k2.inference.transcription.formats import segments_of
from gtc_k2.inference.transcription.words import SCALE, WordDecoder, untimed_words

LETTERS = "- ab"
# "a ab b", in which only the frames between the first and the last are in doubt
PROBABILITIES = [[0, 0, 1, 0], [0.1, 0.8, 0.05, 0.05], [0.2, 0.05, 0.6, 0.15], [0.2, 0.05, 0.1, 0.65]]
PROBABILITIES += [[0.1, 0.8, 0.05, 0.05], [0, 0, 0, 1]]
BIGRAMS = (
    "\\data\\\nngram 1=6\nngram 2=2\n\n\\1-grams:\n-99 <s> 0\n-1 </s>\n-0.5 a -0.2\n-0.7 b -0.1\n-0.6 ab\n-2 aab\n"
)
BIGRAMS += "\n\\2-grams:\n-0.1 a ab\n-0.2 b b\n\n\\end\\\n"


@pytest.fixture
def speller(tmp_path):
    (tmp_path / "tokens.txt").write_text("<blk> 0\n| 1\na 2\nb 3\n")
    (tmp_path / "log_probs.json").write_text('{"frame_seconds": 0.5}')
    np.save(tmp_path / "none.npy", np.zeros((1, 4)))
    return gtc.load_recognizer(tmp_path)


def enumerated(score_of):
    """The scaled posterior of each text, from every labelling of the frames."""
    spellings = Counter()
    for path in product(range(4), repeat=len(PROBABILITIES)):
        spelling = "".join(LETTERS[label] for label, _ in groupby(path) if label)
        spellings[spelling] += math.prod(frame[label] for frame, label in zip(PROBABILITIES, path, strict=True))
    texts = Counter()
    for spelling, probability in spellings.items():
        texts[" ".join(spelling.split())] += (probability * math.exp(score_of(spelling.split()))) ** SCALE
    return {text: weight / texts.total() for text, weight in texts.items()}


@pytest.mark.parametrize("method", ["greedy", "beam with lm", pytest.param("lattice with lm", marks=pytest.mark.k2)])
def test_a_confidence_is_the_posterior_against_every_rival(speller, tmp_path, monkeypatch, method):
    monkeypatch.setattr(word_module, "_NBEST", 200)
    (tmp_path / "lm").write_text(BIGRAMS)
    lm = gtc.read_arpa(tmp_path / "lm")
    search = gtc.SearchConfig(method.split()[0], cache_dir=str(tmp_path))
    expected = enumerated(lambda words: 0.0)
    if "lm" in method:
        search.lm = str(tmp_path / "lm")
        expected = enumerated(lambda w: 0.3 * lm.score(w) + 1.5 * len(w) if all(x in lm for x in w) else -math.inf)
    ((first, word, last),) = WordDecoder(speller, search)(torch.tensor([PROBABILITIES]).log(), torch.tensor([6]))
    assert [(found.text, found.start, found.end) for found in (first, word, last)] == [
        ("a", 0, 0.5),
        ("ab", 1, 2),
        ("b", 2.5, 3),
    ]
    assert word.confidence == pytest.approx(sum(p for text, p in expected.items() if "ab" in text.split()), abs=1e-3)
    assert word.rivals["b"] == pytest.approx(expected["a b b"], abs=1e-3)
    assert word.rivals[""] == pytest.approx(expected["a b"], abs=1e-3)
    merged = ["aab", "aab b", "a aab", "a aab b"]
    assert word.rivals["aab"] == pytest.approx(sum(expected.get(text, 0) for text in merged), abs=1e-3)
    assert list(word.rivals.values()) == sorted(word.rivals.values(), reverse=True)


def test_given_words_are_rated_too(speller):
    log_probs = torch.tensor([PROBABILITIES] * 3).log()
    given = [gtc.Hypothesis(speller.tokenizer.encode(text), 0.0) for text in ("a b b", "a a a a b", "")]
    wrong, impossible, empty = WordDecoder(speller, gtc.SearchConfig()).words_of(
        log_probs, torch.tensor([6] * 3), given
    )
    assert wrong[1].rivals["ab"] > wrong[1].confidence > 0
    assert impossible == empty == []


def test_a_list_of_texts_gives_posteriors_without_times():
    scores = np.log([0.5, 0.3, 0.2]) / SCALE
    hello, big, world = untimed_words(Transcripts(["Hello, big world.", "hello pig world", "Hello world!"], scores))
    assert hello == ("Hello,", None, None, pytest.approx(1), {})
    assert (big.confidence, big.rivals) == (pytest.approx(0.5), pytest.approx({"pig": 0.3, "": 0.2}))
    assert world.confidence == pytest.approx(1)


def test_subtitles_end_at_pauses_and_fit_two_lines():
    starts = np.cumsum([0.4] * 12 + [0.7] + [0.4] * 9 + [3590] + [0.4] * 2).round(1)
    words = [gtc.Word("word", start, start + 0.25, 1.0, {}) for start in starts]
    segments = segments_of(words)
    assert [len(segment.words) for segment in segments] == [12, 10, 3]
    srt = gtc.Transcription("a", "a.wav", 3600.3, segments).formatted("srt")
    assert srt.startswith(f"1\n00:00:00,400 --> 00:00:05,500\n{' '.join(['word'] * 8)}\nword word word word\n\n2\n")
    assert srt.endswith("3\n00:59:59,100 --> 01:00:00,300\nword word word\n\n")


def test_every_format_comes_from_one_pass(teacher, tmp_path, monkeypatch):
    text = " ".join(["do re mi fa"] * 36)
    (tmp_path / "in" / "day 2").mkdir(parents=True)
    sung(tmp_path / "in", "first", "mi do", 16000, channels=2)
    soundfile.write(tmp_path / "in" / "day 2" / "long.mp3", sung(tmp_path, "long", text).load_audio()[0], 8000)
    frames = []
    frame_outputs = gtc.Recognizer.frame_outputs
    monkeypatch.setattr(
        gtc.Recognizer,
        "frame_outputs",
        lambda self, batch: frames.extend(map(len, batch)) or frame_outputs(self, batch),
    )
    forms = [word for form in ("text", "json", "srt", "ctm") for word in ("--format", form)]
    assert command("transcribe", "--model", teacher, tmp_path / "in", *forms, "--output-dir", tmp_path / "out") == ""
    assert 4400 < sum(frames) < 1.25 * 4400
    stem = tmp_path / "out" / "day 2" / "long"
    assert stem.with_suffix(".txt").read_text() == f"{text}\n"
    assert " ".join(cue.text for cue in read_subtitles(stem.with_suffix(".srt"))) == text
    (first,) = read_json_sources(tmp_path / "out" / "first.json", "first")
    assert [segment.text for segments in first.channels.values() for segment in segments] == ["mi do"]
    words = [
        word for segment in json.loads(stem.with_suffix(".json").read_text())["segments"] for word in segment["words"]
    ]
    assert [word["start"] for word in words] == pytest.approx(0.15 + 0.3 * np.arange(144), abs=0.15)
    rows = [line.split() for line in stem.with_suffix(".ctm").read_text().splitlines()]
    assert [(row[0], float(row[2]), row[4], float(row[5])) for row in rows] == [
        ("day%202/long", word["start"], word["word"], word["confidence"]) for word in words
    ]


def test_results_are_printed_in_order_and_a_bad_file_fails_at_the_end(teacher, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sung(tmp_path, "b", "do re")
    sung(tmp_path, "a=1", "mi fa do")
    (tmp_path / "bad.wav").write_text("no audio")
    assert command("transcribe", "--model", teacher, "b.wav", "search.method=greedy") == "do re\n"
    for setting in ("search.batch_seconds=0.1", "search.batch_seconds=100"):
        assert command("transcribe", "--model", teacher, "b.wav", setting, "a=1.wav") == "b\tdo re\na=1\tmi fa do\n"
    error = command("transcribe", "--model", teacher, "bad.wav", "b.wav", "--output-dir", "out", fails=True)
    assert "1 of 2 files were not transcribed. For example, bad.wav cannot be read" in error
    assert (tmp_path / "out" / "b.txt").read_text() == "do re\n"
    with pytest.raises(ValueError, match=r"bad\.wav cannot be read"):
        list(gtc.transcribe_audio(teacher, "bad.wav"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=1", "at least one audio file"),
        ("a.wav missing.wav", "missing.wav: there is no such file"),
        ("cuts.jsonl", "`gtc-k2 decode` transcribes a manifest"),
        ("empty", "empty holds no audio files"),
        ("a.wav --format srt --format text", "several formats need --output-dir"),
        ("a.wav b.wav --format srt", "several need --output-dir"),
        ("a.wav a.txt --output-dir . search.beam=0", "search.beam"),
        ("a.txt --output-dir .", "a.txt is also an input"),
        ("a.wav --output-dir .", "a.txt lies beside its recording"),
    ],
)
def test_mistakes_are_named_before_the_model_is_loaded(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for name in ("a.wav", "b.wav", "a.txt", "cuts.jsonl"):
        (tmp_path / name).touch()
    assert message in command("transcribe", "--model", "absent", *arguments.split(), fails=True)


def test_a_short_file_has_no_words_in_its_silence_or_noise(teacher, tmp_path):
    words = sung(tmp_path, "words", "do re mi").load_audio()[0]
    noise = np.random.default_rng(0).normal(0, 0.02, 25 * 8000)
    files = {"noise": noise, "brief": noise[:16000], "zeros": 0 * noise, "blip": np.zeros(4000)}
    for name, samples in (files | {"late": np.append(noise, words)}).items():
        soundfile.write(tmp_path / f"{name}.wav", samples, 8000)
    model = gtc.load_recognizer(teacher)
    texts = {result.id: result.text for result in gtc.transcribe_audio(model, tmp_path)}
    assert texts == dict.fromkeys(files, "") | {"late": "do re mi", "words": "do re mi"}
    # Nor for a model that hears a word in any frame.
    model.model.register_forward_hook(lambda _, __, out: (out[0].index_fill(2, torch.tensor(0), -99), out[1]))
    texts = {result.id: result.text for result in gtc.transcribe_audio(model, tmp_path)}
    assert {name for name, text in texts.items() if not text} == set(files)


@pytest.mark.parametrize(("name", "container", "codec"), [("a.wav", "webm", "libopus"), ("a.AVI", "avi", "pcm_s16le")])
def test_videos_and_misnamed_recordings_are_read(teacher, tmp_path, name, container, codec):
    frame = av.AudioFrame.from_ndarray(sung(tmp_path, "b", "do re mi").load_audio(), "flt", "mono")
    frame.rate = 8000
    frame.pts = 0
    with av.open(str(tmp_path / name), "w", container) as file:
        stream = file.add_stream(codec, 8000)
        file.mux([*stream.encode(frame), *stream.encode(None)])
    assert [result.text for result in gtc.transcribe_audio(teacher, tmp_path)] == ["do re mi"] * 2


def test_ids_keep_files_of_one_name_apart(tmp_path):
    paths = [tmp_path / name for name in ("x/1.wav", "y/1.wav", "y/2.wav", "y/2.mp3", "x/1.wav")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    assert list(audio_files(paths)) == ["x/1", "y/1", "y/2.wav", "y/2.mp3"]


def test_the_manuals_examples(teacher, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "transcribing.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    for folder in ("exp", "recordings"):
        Path(folder).mkdir()
    Path("exp/gtc").symlink_to(teacher)
    soundfile.write("talk.mp3", sung(Path("recordings"), "first", "do re mi").load_audio()[0], 8000)
    lines = re.findall(r"^gtc-k2 (transcribe --model exp/gtc .*)", page, re.MULTILINE)
    assert [command(*shlex.split(line)) for line in lines] == ["do re mi\n", ""]
    exec(re.findall(r"```python model\n(.*?)```", page, re.DOTALL)[0], {})
    assert capsys.readouterr().out.startswith("do re mi\n")
    assert Path("talk.srt").read_text().endswith("do re mi\n\n")


@pytest.mark.parametrize("objective", ["transducer", "mmi"])
def test_models_of_other_objectives_transcribe_long_audio(corpus, tmp_path, objective):
    cuts = gtc.stream_utterances(corpus / "transcribed.jsonl.gz")
    model = gtc.train(
        gtc.load_config([], [*TINY, f"objective={objective}", "training.steps=150"]), cuts, tmp_path / "exp"
    )
    text = " ".join(["do re mi fa"] * 36)
    cut = sung(tmp_path, "long", text)
    (result,) = gtc.transcribe_audio(model, tmp_path / "long.wav")
    assert gtc.transcribe(model, [cut], gtc.SearchConfig()) == {"long": result.text}
    assert gtc.count_errors({"": text}, {"": result.text}).rate < 10
    assert np.mean([word.confidence for word in result.words]) > 0.8
    assert result.words[-1].start == pytest.approx(cut.duration - 0.25, abs=0.2)


@pytest.mark.pretrained
def test_whisper_gives_timed_segments_and_words_without_times(tmp_path, monkeypatch):
    from tiny_models import write_seq2seq

    from gtc_k2.inference.seq2seq import recognizer as seq2seq

    seen = []

    def decode(self, windows, languages, config):
        seen.extend(map(len, windows))
        return [Transcripts(["Do re.", "Do mi."], [-1.0, -1.0])] * len(windows)

    monkeypatch.setattr(seq2seq.Seq2SeqRecognizer, "_decode", decode)
    whisper = write_seq2seq(tmp_path / "whisper")
    cut = sung(tmp_path, "long", " ".join(["do re mi fa"] * 55), 16000)
    result = json.loads(command("transcribe", "--model", whisper, tmp_path / "long.wav", "--format", "json"))
    assert sum(seen) == cut.num_samples
    edges = [(segment["start"], segment["end"]) for segment in result["segments"]]
    assert [start for start, _ in edges] + [cut.duration] == [0] + [end for _, end in edges]
    assert all(0 < end - start <= 30 for start, end in edges)
    assert result["segments"][0]["words"][0] == {"word": "Do", "confidence": 1.0, "rivals": {}}
    assert "CTM needs" in command(
        "transcribe", "--model", whisper, tmp_path / "long.wav", "--format", "ctm", fails=True
    )
