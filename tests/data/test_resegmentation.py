"""Words are dealt to the utterances in which they were said, and none is lost or doubled."""

import random
from collections import Counter
from itertools import pairwise

import pytest

from gtc_k2.data.sources.resegmentation import deal
from gtc_k2.data.sources.timeline import Span, common_spans
from gtc_k2.data.transcripts.time_marks import Segment, TimedText


def conversation(rng, count, vocabulary):
    """Utterances with uneven words and pauses: their spans, their texts by index, and all words with their times."""
    spans = []
    texts = {}
    words = []
    now = 0.0
    for index in range(count):
        start = now = now + rng.choice([0, 0.3, 2, 6])
        said = rng.choices(vocabulary, k=rng.randint(3, 15))
        for word in said:
            words.append(TimedText(now, now := now + rng.uniform(0.15, 0.7), word))
        spans.append(Span(start, now))
        texts[index] = " ".join(said)
    return spans, texts, words


def cues(rng, words, with_word_times=False, delay=0.0):
    """The words in segments that pay no heed to the utterances."""
    bounds = [0, *sorted(rng.sample(range(1, len(words)), len(words) // 8)), len(words)]
    groups = [words[first:last] for first, last in pairwise(bounds)]
    return [
        Segment(
            group[0].start + delay,
            group[-1].end - group[0].start,
            " ".join(word.text for word in group),
            words=tuple(group) if with_word_times else (),
        )
        for group in groups
    ]


VOCABULARY = [first + second for first in "bdfgklmnprst" for second in ("a", "ee", "ide", "oon", "utter")]


@pytest.mark.parametrize("seed", range(6))
def test_word_times_or_another_source_divide_segments_exactly(seed):
    rng = random.Random(seed)
    spans, texts, words = conversation(rng, 20, VOCABULARY[: 10 if seed % 2 else None])
    ctm = [Segment(word.start, word.end - word.start, word.text) for word in words]
    untimed = " ".join(texts.values())
    assert deal([cues(rng, words, with_word_times=True)], spans)[0].texts == texts
    assert [dealt.texts for dealt in deal([cues(rng, words), ctm, untimed], spans)] == [texts] * 3
    assert [dealt.texts for dealt in deal([cues(rng, words), untimed], spans, [texts])] == [texts] * 2


@pytest.mark.parametrize("seed", range(6))
def test_each_word_is_dealt_once_or_counted(seed):
    rng = random.Random(seed)
    spans, _, words = conversation(rng, 20, VOCABULARY)
    words = [word._replace(text=f"{word.text}{'aeiou'[number % 5]}") for number, word in enumerate(words)]
    kept = rng.sample(spans, 14)
    sources = [cues(rng, words), cues(rng, words, delay=0.7), cues(rng, words, with_word_times=True)]
    for dealt in deal(sources, kept) + deal(sources[:1], kept):
        counts = Counter(" ".join(dealt.texts.values()).split())
        assert counts.total() + dealt.outside == len(words)
        assert counts <= Counter(word.text for word in words)
    assert deal(sources, kept)[0].texts == deal(sources, kept)[2].texts
    assert dealt.estimated > 0


def test_late_subtitles_follow_a_guide_that_has_errors():
    spans = [Span(0, 2), Span(2, 4)]
    late = [Segment(0.6, 2.0, "We meet at 5 sharp."), Segment(2.6, 2.0, "Bring the maps, please.")]
    guide = {0: "WE MEAT AT FIVE SHARP", 1: "BRING A MAPS PLEASE"}
    assert deal([late], spans, [guide])[0].texts == {0: "We meet at 5 sharp.", 1: "Bring the maps, please."}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yes, it is. No, not now.", ["Yes, it is.", "No, not now."]),
        ("今天很好。 我用iPhone", ["今天很好。", "我用iPhone"]),
        ("he { saw it / sore } - then left", ["he { saw it / sore } -", "then left"]),
    ],
)
def test_a_segment_is_divided_over_the_speech_and_not_the_silence(text, expected):
    (dealt,) = deal([[Segment(0, 30, text)]], [Span(3, 4), Span(6, 7.3)])
    assert (dealt.texts, dealt.outside, dealt.estimated) == (dict(enumerate(expected)), 0, 1)


def test_overlapping_speakers_keep_their_own_segments():
    segments = [Segment(0, 5, "so we went there"), Segment(2, 1, "uh huh"), Segment(4, 3, "did you really")]
    spans = [Span(segment.start, segment.end) for segment in segments]
    assert deal([segments], spans)[0].texts == {index: segment.text for index, segment in enumerate(segments)}


def test_a_text_without_times_needs_a_guide():
    spans = [Span(0, 2), Span(2, 4)]
    assert deal(["a b c d"], spans)[0].is_unplaced
    assert deal(["a b c d"], spans, [{0: "w x", 1: "y z"}])[0].is_unplaced


def test_common_spans_are_short_and_hold_every_word():
    rng = random.Random(0)
    words = [TimedText(0.4 * number, 0.4 * number + 0.4, rng.choice(VOCABULARY)) for number in range(1500)]
    sources = [cues(rng, words), cues(rng, words)]
    spans = common_spans(sources)
    assert max(span.end - span.start for span in spans) <= 60
    first, second = deal(sources, spans)
    assert first.texts == second.texts
    assert " ".join(first.texts.values()).split() == [word.text for word in words]
