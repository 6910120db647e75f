"""A small corpus of synthetic digits and commands, with other voices in each part."""

from itertools import product
from pathlib import Path

import numpy as np
import soundfile
from lhotse import Recording, SupervisionSegment
from lhotse.cut import Cut
from scipy.signal import resample_poly

from gtc_k2.data.manifests.io import read_utterances, write_cuts
from gtc_k2.demo.speech import synthesiser
from gtc_k2.progress import progress_bar

SAMPLE_RATE = 8000
_DIGITS = "zero one two three four five six seven eight nine"
WORDS = f"{_DIGITS} yes no stop go left right up down on off back next help start".split()
_ACCENTS = ["en-us", "en", "en-gb-scotland", "en-029", "en-gb-x-rp"]

# For each part: eSpeak NG's voice variants, and the number of utterances.
PARTS = {
    "transcribed": (["m1", "f2", "m3"], 100),
    "untranscribed": (["m2", "m4", "m6", "f1", "f3", "f5", "klatt", "Andy"], 500),
    "test": (["m5", "m7", "f4", "klatt2"], 250),
}


def make_part(folder: Path, part: str, size: int | None = None) -> list[Cut]:
    """Speak one of `PARTS` into ``folder``, or read it back if it is there."""
    manifest = folder / f"{part}.jsonl.gz"
    if manifest.exists():
        return read_utterances(manifest)
    variants, usual_size = PARTS[part]
    voices = [f"{accent}+{variant}" for accent, variant in product(_ACCENTS, variants)]
    random = np.random.default_rng(list(PARTS).index(part))
    cuts = []
    for index in progress_bar(f"speaking the {part} part", range(size or usual_size)):
        text = " ".join(random.choice(WORDS, random.integers(3, 7)))
        cuts.append(speak(folder / part / f"{part}-{index:04}.wav", text, voices[index % len(voices)], random))
        if part == "untranscribed":
            cuts[-1].supervisions[0].text = None
    write_cuts(manifest, cuts)
    return cuts


def speak(path: Path, text: str, voice: str, random: np.random.Generator) -> Cut:
    """Write ``text`` as noisy speech, at a random rate and pitch."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, _noisy_speech(text, voice, random), SAMPLE_RATE)
    cut = Recording.from_file(path.resolve()).to_cut()
    cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=text, speaker=voice)]
    return cut


def _noisy_speech(text: str, voice: str, random: np.random.Generator) -> np.ndarray:
    speaker = synthesiser()
    samples = speaker.speak(text, voice, int(random.integers(140, 200)), int(random.integers(30, 70)))
    samples = np.pad(resample_poly(samples, SAMPLE_RATE, speaker.sample_rate), SAMPLE_RATE // 10)
    noise = samples.std() * 10 ** (-random.uniform(3, 15) / 20)
    noisy = samples + random.normal(0, noise, len(samples))
    return 0.9 * noisy / np.abs(noisy).max()
