"""Segments joined real speech with faulty texts, beside the ctc-segmentation package on the same log probabilities."""

import logging
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, starmap
from operator import itemgetter
from pathlib import Path

import click
import ctc_segmentation as peer
import joined_speech
import numpy as np
import torch
from harness import Row, machine, peak_megabytes, quartiles, table
from joined_speech import JoinedSpeech, TextWord
from lhotse import Recording
from segmentation_errors import Piece, count, count_keepable, piece_of, rates, resampled, with_interval
from tabulate import tabulate

import gtc_k2 as gtc
from gtc_k2.data.importing.folder import loudness_of
from gtc_k2.segmentation.cuts import PAUSE_FRAMES

WAV2VEC2 = "hf:facebook/wav2vec2-base-960h"
PADDINGS = 0.0, 0.1, 0.25  # seconds around the peer's segments, which often end on their last token
HEADER = "speech", "faults", "system", "right %", "kept %", "untranscribed %", "wildcards %", "wrong", "more than ours"
Sentences = list[list[TextWord]]


def with_other_chapter(speech: JoinedSpeech, seed: int) -> Sentences:
    """A text that lacks a fifth of the sentences in a row, and elsewhere has all the unsaid ones."""
    generator = random.Random(seed)
    text = speech.faulty_text(seed, 0.0)
    start = generator.randrange(len(text) * 4 // 5)
    del text[start : start + len(text) // 5]
    place = generator.randrange(len(text))
    return [*text[:place], *([TextWord(word, None) for word in words] for words in speech.unsaid), *text[place:]]


def unpunctuated(speech: JoinedSpeech, seed: int) -> Sentences:
    """A tenth of the sentences are faulty, and nothing shows where a sentence ends."""
    text = speech.faulty_text(seed, 0.1)
    return [[word._replace(written=word.written.lower().strip(".,?!")) for word in words] for words in text]


FAULTS: dict[str, Callable[[JoinedSpeech, int], Sentences]] = {
    "sentences": lambda speech, seed: speech.faulty_text(seed, 0.1),
    "sentences and words": lambda speech, seed: speech.faulty_text(seed, 0.1, 0.03),
    "chapters": with_other_chapter,
    "no punctuation": unpunctuated,
}


def written(text: Sentences) -> str:
    """The text in one line."""
    return " ".join(word.written for words in text for word in words)


def peer_work(speech: JoinedSpeech, text: Sentences, free_blanks: bool) -> Callable[[], list]:
    """A call that gives each sentence's start, end and score. The peer is handed the likeliest readings as tokens."""
    spelled = gtc.Segmenter(speech.tokenizer, speech.frame_seconds).speller(written(text))
    readings = iter(spelled.readings)
    spoken = [" ".join(word[0].spoken for _, word in zip(words, readings, strict=False) if word) for words in text]
    tokens = [np.array(speech.tokenizer.encode(sentence), np.int64) for sentence in spoken]
    config = peer.CtcSegmentationParameters(
        char_list=speech.tokenizer.symbols, index_duration=speech.frame_seconds, blank_transition_cost_zero=free_blanks
    )

    def run() -> list:
        labels, starts = peer.prepare_token_list(config, tokens)
        timings, probabilities, _ = peer.ctc_segmentation(config, speech.log_probs.numpy(), labels)
        return peer.determine_utterance_segments(config, starts, probabilities, timings, spoken)

    return run


def best_peer_counts(speech: JoinedSpeech, texts: Sequence[Sentences]) -> np.ndarray:
    """The peer's counts with the setting, the padding and the score threshold that have the most `merit` here."""
    flat_texts = [[word for sentence in text for word in sentence] for text in texts]
    keepable = np.sum([count_keepable(speech, words) for words in flat_texts], 0)
    candidates = []
    for free_blanks in False, True:
        scored: list[tuple] = []
        for text, words in zip(texts, flat_texts, strict=True):
            positions = starmap(range, pairwise(np.cumsum([0, *map(len, text)])))
            found = peer_work(speech, text, free_blanks)()
            scored += [(*segment, words, part) for segment, part in zip(found, positions, strict=True)]
        scored.sort(key=itemgetter(2), reverse=True)
        for pad in PADDINGS:
            pieces = [(words, [Piece(start - pad, end + pad, part)]) for start, end, _, words, part in scored]
            added = [count(speech, *pair) for pair in pieces]
            candidates.append(max(keepable + np.cumsum(added, 0), key=merit).copy())
    return max(candidates, key=merit)


def merit(counts: np.ndarray) -> float:
    """The right words, less the wrong and the untranscribed ones."""
    _, kept, wrong, untranscribed, _ = counts.sum(1)
    return kept - wrong - untranscribed


def accuracy_rows(name: str, speech: JoinedSpeech, seeds: int) -> Iterator[list[str]]:
    """For each kind of fault, our figures, the peer's, and how many more wrong words the peer has."""
    segmenter = gtc.Segmenter(speech.tokenizer, speech.frame_seconds)
    loudness = loudness_of(Recording.from_file(speech.audio), PAUSE_FRAMES)
    for fault, faulty_text in FAULTS.items():
        texts = [faulty_text(speech, seed) for seed in range(seeds)]
        ours = count(speech, [], [])
        for text in texts:
            pieces = [*map(piece_of, segmenter(speech.log_probs, written(text), loudness))]
            words = [word for sentence in text for word in sentence]
            ours += count_keepable(speech, words) + count(speech, words, pieces)
        # The peer cannot work without the sentences.
        systems = {"gtc-k2": ours} | ({} if faulty_text is unpunctuated else {"peer": best_peer_counts(speech, texts)})
        for system, counts in systems.items():
            figures = map(with_interval, rates(counts.sum(1)), rates(resampled(counts)))
            more = with_interval((counts - ours)[2].sum(), resampled(counts - ours)[2], 0) if system == "peer" else ""
            yield [name, fault, system, *figures, f"{counts[2].sum():.0f} of {counts[1:3].sum():.0f}", more]


def speed_row(name: str, speech: JoinedSpeech) -> Row:
    """Our time includes reading numbers and spelling the text, and the peer's does not."""
    text = speech.faulty_text(0, 0.1)
    ours = partial(gtc.Segmenter(speech.tokenizer, speech.frame_seconds), speech.log_probs, written(text))
    work = f"{name}, {len(speech.log_probs) * speech.frame_seconds / 60:.0f} minutes"
    return Row(work, "ctc-segmentation", *quartiles(ours, peer_work(speech, text, False)))


def growth_line(speech: JoinedSpeech, hours: float) -> str:
    """Our time and memory on a recording that is repeated for so long, each time with other faults."""
    copies = round(3600 * hours / (len(speech.log_probs) * speech.frame_seconds))
    text = written([words for seed in range(copies) for words in speech.faulty_text(seed, 0.1)])
    log_probs = speech.log_probs.repeat(copies, 1)
    segments: list[gtc.Segment] = []
    segmenter = gtc.Segmenter(speech.tokenizer, speech.frame_seconds)
    megabytes, seconds = peak_megabytes(lambda: segments.extend(segmenter(log_probs, text)))
    kept = sum(len(segment.words) for segment in segments) / len(text.split())
    length = len(log_probs) * speech.frame_seconds / 3600
    return f"{length:.1f} hours: {seconds:.1f} s and {megabytes:.0f} MB, and {kept:.0%} of the text's words are kept"


@click.command()
@click.option("--exp-dir", required=True, type=Path, help="Keeps the joined audio and the models' outputs.")
@click.option("--an4", type=Path, help="Holds AN4's etc and wav folders.")
@click.option("--an4-model", help="A model that was trained on AN4's training set.")
@click.option("--speechocean", type=Path, help="Holds speechocean762's WAVE, train and test folders.")
@click.option("--asterisk", type=Path, help="/usr/share, with Debian's asterisk-core-sounds-en and its -g722.")
@click.option("--tuning", is_flag=True, help="Use the training speakers, on whom the constants were chosen.")
@click.option("--accuracy", "seeds", default=0, help="Count errors in so many texts of each kind, and time nothing.")
def main(exp_dir: Path, an4: Path, an4_model: str, speechocean: Path, asterisk: Path, tuning: bool, seeds: int) -> None:
    """Time both on each corpus that is given, or count their errors. The first run also runs the models."""
    torch.set_num_threads(1)
    logging.getLogger("ctc_segmentation").setLevel(logging.ERROR)
    part = "train" if tuning else "test"
    sources = {}
    if asterisk and not tuning:
        sources["asterisk-letters"] = joined_speech.asterisk(asterisk), WAV2VEC2
    if an4:
        utterances = joined_speech.an4(an4, part, 12)
        sources[f"an4-{part}-letters"] = utterances, WAV2VEC2
        sources |= {f"an4-{part}-words": (utterances, an4_model)} if an4_model else {}
    if speechocean:
        sources[f"speechocean-{part}-letters"] = joined_speech.speechocean(speechocean, part, 8), WAV2VEC2
    if not sources:
        raise click.UsageError("give at least one corpus")
    recordings = {name: JoinedSpeech.cached(exp_dir / name, *source) for name, source in sources.items()}
    if seeds:
        rows = [row for name, speech in recordings.items() for row in accuracy_rows(name, speech, seeds)]
        click.echo(tabulate(rows, HEADER, "github", disable_numparse=True))
        for name, speech in recordings.items():
            click.echo(f"{name}: {speech.summary()}")
        return
    click.echo(table([*starmap(speed_row, recordings.items())]))
    for hours in 0.3, 3, 10:
        click.echo(growth_line(next(iter(recordings.values())), hours))
    click.echo(machine("ctc-segmentation"))


if __name__ == "__main__":
    main()
