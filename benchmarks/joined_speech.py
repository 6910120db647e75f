"""Long recordings made of real utterances, with the times of their words, and faulty texts for them."""

import gzip
import json
import random
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import av
import kaldialign
import numpy as np
import soundfile
import torch
from lhotse import Recording, SupervisionSegment

import gtc_k2 as gtc
from gtc_k2.segmentation.text import Speller

sys.path.insert(0, str(Path(__file__).parents[1] / "recipes" / "an4"))
from prepare import read_part

RATE = 16000
_HOP = RATE // 100
_HELD_OUT = 8  # every so many utterances, one is left out of the audio, to serve as text that was not said


class Utterance(NamedTuple):
    """An audio file and its written text."""

    path: Path
    text: str


class SaidWord(NamedTuple):
    """A written word, and when it was said."""

    written: str
    start: float
    end: float


class TextWord(NamedTuple):
    """A word of a faulty text, and the index of the said word that it stands for, if any."""

    written: str
    said: int | None


def an4(folder: Path, part: str, speakers: int) -> list[Utterance]:
    """The utterances of AN4's first speakers, as sentences."""
    cuts = read_part(folder, part)
    chosen = list(dict.fromkeys(cut.supervisions[0].speaker for cut in cuts))[:speakers]
    cuts = [cut for cut in cuts if cut.supervisions[0].speaker in chosen]
    return [Utterance(Path(cut.recording.sources[0].source), _sentence(cut.supervisions[0].text)) for cut in cuts]


def speechocean(folder: Path, part: str, speakers: int) -> list[Utterance]:
    """The utterances of some speakers of speechocean762, who are learners of English."""
    texts = gtc.read_texts(folder / part / "text")
    paths = {name: folder / path for name, path in gtc.read_texts(folder / part / "wav.scp").items()}
    chosen = random.Random(0).sample(sorted({path.parent for path in paths.values()}), speakers)
    return [Utterance(path, _sentence(texts[name])) for name, path in paths.items() if path.parent in chosen]


def asterisk(share: Path) -> list[Utterance]:
    """Asterisk's prompts of four words or more, as they are written. Neighbours often differ in only a word."""
    listing = gzip.decompress((share / "doc/asterisk-core-sounds-en/core-sounds-en.txt.gz").read_bytes()).decode()
    prompts = re.findall(r"(?m)^([\w/-]+): ([^][(<\n]+)$", listing)  # brackets describe sounds
    folder = share / "asterisk/sounds/en_US_f_Allison"
    utterances = [Utterance(folder / f"{name}.g722", " ".join(_words(text))) for name, text in prompts]
    return [item for item in utterances if len(item.text.split()) >= 4 and item.path.exists()]


def _sentence(text: str) -> str:
    words = [word if len(word) == 1 else word.lower() for word in text.split()]
    return " ".join([words[0].capitalize(), *words[1:]]) + "."


def _words(text: str) -> list[str]:
    return [word for word in text.split() if re.search(r"[\w*#]", word)]


def _trimmed_samples(path: Path, generator: random.Random) -> np.ndarray:
    """The speech with 0.05 to 0.4 s of its own background on each side, so that joins are like other pauses."""
    with av.open(str(path)) as container:
        samples = np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)]) / 2**15
    decibels = 10 * np.log10(samples[: len(samples) // _HOP * _HOP].reshape(-1, _HOP).var(1) + 1e-10)
    quiet, loud = np.quantile(decibels, [0.05, 0.95])
    speech = np.flatnonzero(decibels > 0.7 * quiet + 0.3 * loud)
    first = max(speech[0] - generator.randint(5, 40), 0)
    return samples[first * _HOP : (speech[-1] + generator.randint(5, 40)) * _HOP]


@dataclass
class JoinedSpeech:
    """One recording, a model's output for it, its sentences, and other sentences of its corpus."""

    audio: Path
    log_probs: torch.Tensor
    frame_seconds: float
    tokenizer: gtc.Tokenizer
    sentences: list[list[SaidWord]]
    unsaid: list[list[str]]

    @classmethod
    def cached(cls, stem: Path, utterances: list[Utterance], model: str) -> "JoinedSpeech":
        """Join the utterances and run the model on the whole, unless the files that start with ``stem`` exist."""
        if not stem.with_suffix(".json").exists():
            _write(stem, utterances, gtc.load_recognizer(model))
        stored = json.loads(stem.with_suffix(".json").read_text())
        sentences = [[SaidWord(*word) for word in sentence] for sentence in stored["sentences"]]
        log_probs = torch.from_numpy(np.load(stem.with_suffix(".npy")))
        tokenizer = gtc.load_tokenizer(model)
        return cls(stem.with_suffix(".wav"), log_probs, stored["frame_seconds"], tokenizer, sentences, stored["unsaid"])

    @cached_property
    def word_table(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each said word's start, end and sentence."""
        starts, ends = np.array([word[1:] for sentence in self.sentences for word in sentence]).T
        return starts, ends, np.repeat(np.arange(len(self.sentences)), [*map(len, self.sentences)])

    def summary(self) -> str:
        """The size of the recording, and the WER of a greedy search, against the likeliest readings."""
        words = [word.written for sentence in self.sentences for word in sentence]
        spelled = Speller(self.tokenizer, gtc.LabelConfig())(" ".join(words))
        said = [choices[0].spoken if choices else word for word, choices in zip(words, spelled.readings, strict=True)]
        heard = self.tokenizer.decode(gtc.greedy_search(self.log_probs[None])[0][0].tokens)
        reference = " ".join(said).split()
        wer = kaldialign.edit_distance(reference, heard.split())["total"] / len(reference)
        minutes = len(self.log_probs) * self.frame_seconds / 60
        return f"{minutes:.1f} minutes, {len(self.sentences)} sentences, {len(words)} words, WER {wer:.1%}"

    def faulty_text(self, seed: int, sentence_share: float, word_share: float = 0.0) -> list[list[TextWord]]:
        """Sentences of which these shares of the sentences and the words are missing, extra or replaced."""
        generator = random.Random(seed)
        vocabulary = [word.lower() for sentence in self.unsaid for word in sentence if word.isalpha()]
        indexes = iter(range(sys.maxsize))
        text = []
        for sentence in self.sentences:
            words = []
            for said, index in zip(sentence, indexes, strict=False):
                is_missing, has_extra = _faults(generator, word_share * said.written.isalpha())
                if has_extra:
                    others = [word for word in vocabulary if word != said.written.lower()]
                    words.append(TextWord(generator.choice(others), None))
                words += [] if is_missing else [TextWord(said.written, index)]
            is_missing, has_extra = _faults(generator, sentence_share)
            if has_extra:
                text.append([TextWord(word, None) for word in generator.choice(self.unsaid)])
            text += [] if is_missing or not words else [words]
        return text


def _faults(generator: random.Random, share: float) -> tuple[bool, bool]:
    """Whether something is missing, and whether something extra stands in its place or before it."""
    faults = [(True, False), (False, True), (True, True)]
    return generator.choice(faults) if generator.random() < share else (False, False)


def _write(stem: Path, utterances: list[Utterance], recognizer: gtc.Recognizer) -> None:
    generator = random.Random(0)
    said = [item for index, item in enumerate(utterances) if index % _HELD_OUT]
    parts = [_trimmed_samples(item.path, generator) for item in said]
    stem.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(stem.with_suffix(".wav"), np.concatenate(parts), RATE)
    log_probs = recognizer.log_probs_of(Recording.from_file(stem.with_suffix(".wav")).to_cut())
    np.save(stem.with_suffix(".npy"), log_probs.numpy())
    bounds = np.round(np.cumsum([0, *map(len, parts)]) / RATE / recognizer.frame_seconds).astype(int).tolist()
    labeller = gtc.Labeller(recognizer.tokenizer, gtc.LabelConfig(markup=True))
    speller = Speller(recognizer.tokenizer, gtc.LabelConfig())
    sentences = []
    for item, first, end in zip(said, bounds, bounds[1:], strict=False):
        unspelled = speller(item.text).unspelled()
        marked = ["<any>" if word in unspelled else word.replace("*", r"\*") for word in item.text.split()]
        supervision = SupervisionSegment(item.path.stem, item.path.stem, 0, 1, text=" ".join(marked))
        (path,) = gtc.align(log_probs[None, first:end], gtc.GraphBatch.join([labeller(supervision)]))
        spans = path.grouped(labeller.word_spans(supervision, [int(span.label) for span in path.tokens]))
        seconds = recognizer.frame_seconds
        words = []
        for label, start, stop, *_ in spans:
            written = unspelled.pop(0) if label == "<any>" else str(label)
            words.append(SaidWord(written, (first + start) * seconds, (first + stop) * seconds))
        sentences += [words[part] for part in _sentence_slices([word.written for word in words])]
    held_out = [item.text.split() for item in utterances[::_HELD_OUT]]
    unsaid = [words[part] for words in held_out for part in _sentence_slices(words)]
    stored = {"frame_seconds": recognizer.frame_seconds, "sentences": sentences, "unsaid": unsaid}
    stem.with_suffix(".json").write_text(json.dumps(stored))


def _sentence_slices(words: list[str]) -> Iterator[slice]:
    ends = sorted({index + 1 for index, word in enumerate(words) if word[-1] in ".?!"} | {len(words)})
    return map(slice, [0, *ends], ends)
