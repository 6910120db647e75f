"""AN4 as Lhotse cuts, and its split by speaker."""

import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import click
from lhotse import Recording, SupervisionSegment
from lhotse.cut import Cut

import gtc_k2 as gtc

CONFIG = Path(__file__).parents[2] / "conf" / "an4.yaml"
TRANSCRIBED_SHARE = 0.3
HELD_OUT_SPEAKERS = 12


def corpus_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add ``--corpus-dir`` and ``--held-out`` to a recipe."""
    folder = click.Path(exists=True, file_okay=False, path_type=Path)
    corpus = click.option("--corpus-dir", required=True, type=folder, help="Holds AN4's etc and wav folders.")
    held_out = click.option("--held-out", is_flag=True, help="Evaluate on training speakers, to choose settings.")
    return corpus(held_out(command))


def read_part(corpus_dir: Path, part: str) -> list[Cut]:
    """The utterances of ``train`` or ``test``."""
    texts = gtc.read_texts(corpus_dir / "etc" / f"an4_{part}.transcription")
    listing = corpus_dir / "etc" / f"an4_{part}.fileids"
    cuts = []
    for name in listing.read_text("utf-8-sig").split():
        stem = corpus_dir.resolve() / "wav" / name
        audio = [path for path in (Path(f"{stem}.wav"), Path(f"{stem}.flac")) if path.exists()]
        if not audio or stem.name not in texts:
            raise ValueError(f"{listing}: {name} has no {'transcript' if audio else '.wav or .flac file'}")
        cut = Recording.from_file(audio[0], recording_id=stem.name).to_cut()
        cut.supervisions = [
            SupervisionSegment(stem.name, stem.name, 0, cut.duration, text=texts[stem.name], speaker=stem.parent.name)
        ]
        cuts.append(cut)
    return cuts


def without_text(cuts: list[Cut]) -> list[Cut]:
    """Copies of the cuts whose supervisions have no text."""
    return [cut.map_supervisions(lambda supervision: replace(supervision, text=None)) for cut in cuts]


def shuffled_speakers(cuts: list[Cut]) -> list[str]:
    """The speakers in the fixed order in which the splits take them. A name begins with f or m, by sex."""
    speakers = sorted({cut.supervisions[0].speaker for cut in cuts})
    random.Random(0).shuffle(speakers)
    return speakers


def fold(corpus_dir: Path, kind: str, number: int, folds: int) -> tuple[list[Cut], list[Cut], list[Cut]]:
    """The transcribed, untranscribed and held-out parts of one fold of the training speakers, all with their text.

    Args:
        corpus_dir: The corpus.
        kind: ``speakers`` splits them at random. ``sex`` transcribes men, and uses only women for the other parts.
            ``text`` splits at random, and keeps spelled names in the transcribed part and numbers in the others.
        number: Which fold is held out, from 0.
        folds: How many folds the speakers without transcripts form.
    """
    cuts = read_part(corpus_dir, "train")
    speakers = shuffled_speakers(cuts)
    count = max(1, round(TRANSCRIBED_SHARE * len(speakers)))
    known, others = speakers[:count], speakers[count:]
    if kind == "sex":
        known = [speaker for speaker in speakers if speaker.startswith("m")][:count]
        others = [speaker for speaker in speakers if speaker.startswith("f")]
    if kind == "text":
        cuts = [cut for cut in cuts if _is_spelled(cut) == (cut.supervisions[0].speaker in known)]
    held_out = others[number::folds]
    transcribed, untranscribed, rest = (
        [cut for cut in cuts if cut.supervisions[0].speaker in group]
        for group in (known, set(others) - set(held_out), held_out)
    )
    return transcribed, untranscribed, rest


def _is_spelled(cut: Cut) -> bool:
    words = cut.supervisions[0].text.split()
    return 2 * sum(len(word) == 1 for word in words) >= len(words)


def split(corpus_dir: Path, held_out: bool) -> tuple[list[Cut], list[Cut], list[Cut]]:
    """The transcribed, untranscribed and evaluation parts, all with their true text.

    With ``held_out``, the last is speakers taken from the untranscribed part, and the test set is not read.
    """
    cuts = read_part(corpus_dir, "train")
    speakers = shuffled_speakers(cuts)
    known = max(1, round(TRANSCRIBED_SHARE * len(speakers)))
    kept = len(speakers) - min(HELD_OUT_SPEAKERS, (len(speakers) - known) // 2) if held_out else len(speakers)
    transcribed, untranscribed, rest = (
        [cut for cut in cuts if cut.supervisions[0].speaker in group]
        for group in (speakers[:known], speakers[known:kept], speakers[kept:])
    )
    return transcribed, untranscribed, rest if held_out else read_part(corpus_dir, "test")
