"""Deals the words of differently segmented sources to the same spans of one recording. Each word goes to at most one.

A word that has a time goes where it lies. A segment without word times is divided where other sources have its words,
and the words between those are spread over the time that is left.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import accumulate, pairwise

import numpy as np

from gtc_k2.data.sources.timed_words import Certainty, Word, word_times, words_of
from gtc_k2.data.sources.timeline import Span, Timeline
from gtc_k2.data.transcripts.time_marks import Segment
from gtc_k2.text.words import join_units

MAX_UNTIMED_WORDS = 30_000

_SLIVER_SECONDS = 0.3  # by which a segment may reach into a neighbouring span without having a word there
_SLACK_SECONDS = 1.0  # by which a segment's times may be wrong
_WINDOW_SECONDS = 3.0  # around a segment, in which other sources' words are looked for
_FAST_LETTERS = 22.0  # a second; ordinary English has about 15
_LEAST_MATCHED = 0.3  # the share of a text without times that other sources must have too
_WORD_LEVEL_UNITS = 2.5  # segments that average fewer are words, of which Chinese ones have several units
_MAX_CELLS = 10**6


@dataclass
class Dealt:
    """What one source has in each span, by the span's index."""

    texts: dict[int, str] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=dict)  # of the segment, where a span is exactly one segment
    outside: int = 0  # words that lie in no span
    estimated: int = 0  # segments that were divided with no help from other sources
    is_unplaced: bool = False  # it has no times, and no other source tells where its words belong


def deal(
    sources: Sequence[Sequence[Segment] | str], spans: Sequence[Span], known: Sequence[Mapping[int, str]] = ()
) -> list[Dealt]:
    """Deal each source's segments, or its one text without times, to the spans.

    ``known`` holds further sources, whose texts are already given by span. They only help to divide the others.
    """
    timeline = Timeline(spans)
    placed = [[] if isinstance(source, str) else _placed(source, timeline) for source in sources]
    guides = [_Guide([replace(word) for _, words in segments for word in words]) for segments in placed]
    guides += [_Guide(_known_words(texts, spans)) for texts in known]
    results = []
    for number, (source, segments) in enumerate(zip(sources, placed, strict=True)):
        others = guides[:number] + guides[number + 1 :]
        if isinstance(source, str):
            results.append(_dealt_untimed(source, timeline, others))
            continue
        estimated = sum(not _refine(segment, words, timeline, others) for segment, words in segments)
        results.append(replace(_collected(segments, timeline), estimated=estimated))
    return results


class _Guide:
    """The words of one source whose spans are not estimates, in order of time."""

    def __init__(self, words: Sequence[Word]) -> None:
        self.words = sorted((word for word in words if word.certainty), key=lambda word: word.time)
        self._times = [word.time for word in self.words]

    def surer_words(self, segment: Segment, certainty: Certainty) -> list[Word]:
        """Its words around a segment that are surer than the segment's own."""
        first = bisect_left(self._times, segment.start - _WINDOW_SECONDS)
        last = bisect_right(self._times, segment.end + _WINDOW_SECONDS)
        return [word for word in self.words[first:last] if word.certainty > certainty]


def _known_words(texts: Mapping[int, str], spans: Sequence[Span]) -> list[Word]:
    return [word for index, text in texts.items() for word in _all_in(words_of(text), spans[index], index)]


def _all_in(words: list[Word], times: Span, index: int | None) -> list[Word]:
    for word, share in zip(words, _shares(words), strict=True):
        word.time = times.start + share * (times.end - times.start)
        word.span = index
        word.certainty = Certainty.EXACT
    return words


def _placed(segments: Sequence[Segment], timeline: Timeline) -> list[tuple[Segment, list[Word]]]:
    """Each segment with its words, placed by the source's own times alone."""
    placed = [(segment, words_of(segment.text or "")) for segment in segments]
    are_words = sum(len(words) for _, words in placed) < _WORD_LEVEL_UNITS * len(placed)
    for segment, words in placed:
        own_times = Span(segment.start, segment.end)
        if are_words and not any(word.text.startswith(" ") for word in words):
            _all_in(words, own_times, timeline.of_word(*own_times))
        elif (same := timeline.same_as(*own_times)) is not None:
            _all_in(words, own_times, same)
        else:
            times = word_times(segment, words)
            anchors = {index: (sum(pair) / 2, timeline.of_word(*pair)) for index, pair in times.items()}
            is_inside = _place(words, anchors, own_times, timeline)
            for word in words:
                word.certainty = Certainty.EXACT if times else Certainty.INSIDE if is_inside else Certainty.ESTIMATED
    return placed


def _refine(segment: Segment, words: list[Word], timeline: Timeline, guides: Sequence[_Guide]) -> bool:
    """Place a segment's words again, by the guide that tells most. Returns whether they are more than a guess."""
    if not words or words[0].certainty is Certainty.EXACT:
        return True
    certainty = words[0].certainty
    nearby = timeline.near(segment.start, segment.end, _SLACK_SECONDS)
    if len(nearby) == 1 and _holds(timeline.spans[nearby[0]], segment):
        return True
    matches = (_matches(words, guide.surer_words(segment, certainty), segment) for guide in guides)
    best = max(matches, key=lambda pairs: sum(word.certainty for word in pairs.values()), default={})
    if best:
        anchors = {index: (word.time, word.span) for index, word in best.items()}
        _place(words, anchors, Span(segment.start, segment.end), timeline)
    return bool(best) or certainty is Certainty.INSIDE


def _holds(span: Span, segment: Segment) -> bool:
    return span.start <= segment.start and segment.end <= span.end


def _matches(words: Sequence[Word], guide: Sequence[Word], segment: Segment) -> dict[int, Word]:
    """The guide's word for each of a segment's words that has one: their heaviest common subsequence.

        best[i, j] = max(best[i - 1, j], best[i, j - 1], best[i - 1, j - 1] + gain[i, j])

    Equal words gain 1, less a little for their distance in time, so that a repeated phrase matches its nearest copy.
    """
    if not guide or len(words) * len(guide) > _MAX_CELLS:
        return _block_matches(words, guide[:MAX_UNTIMED_WORDS])
    times = np.array([word.time for word in guide])
    beyond = np.maximum(0, np.maximum(segment.start - times, times - segment.end))
    distances = np.minimum(np.abs(np.array([word.time for word in words])[:, None] - times), 30)
    are_equal = np.array([word.key for word in words])[:, None] == np.array([word.key for word in guide])
    gains = np.where(are_equal, 1 - 0.01 * distances - 0.4 * beyond, -1)
    best = np.zeros((len(words) + 1, len(guide) + 1))
    for row, gain in enumerate(gains):
        best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + gain))
    pairs = set()
    row, column = gains.shape
    while row and column:
        if best[row, column] == best[row, column - 1]:
            column -= 1
        elif best[row, column] == best[row - 1, column]:
            row -= 1
        else:
            row -= 1
            column -= 1
            pairs.add((row, column))
    # A lone match beyond the segment's times is likelier to be another "the".
    return {
        row: guide[column]
        for row, column in pairs
        if beyond[column] == 0 or (row - 1, column - 1) in pairs or (row + 1, column + 1) in pairs
    }


def _block_matches(words: Sequence[Word], guide: Sequence[Word]) -> dict[int, Word]:
    """The guide's words for the runs of two or more that both have. Times play no part."""
    keys = [word.key for word in words]
    # difflib saves time on long texts by starting no match at a common word, but few distinct words are all common.
    matcher = SequenceMatcher(None, keys, [word.key for word in guide], autojunk=len(set(keys)) > 200)
    return {
        first + offset: guide[other + offset]
        for first, other, size in matcher.get_matching_blocks()
        for offset in range(size if size > 1 else 0)
    }


def _dealt_untimed(text: str, timeline: Timeline, guides: Sequence[_Guide]) -> Dealt:
    words = words_of(text)
    spans = timeline.spans
    if len(spans) == 1 and _fit(words, spans[0].end - spans[0].start):
        return Dealt({0: text})
    if len(words) > MAX_UNTIMED_WORDS:
        raise ValueError(f"a text without times can be divided only up to {MAX_UNTIMED_WORDS:,} words")
    guide = max((guide.words for guide in guides), key=len, default=[])
    matches = _block_matches(words, guide[: 2 * MAX_UNTIMED_WORDS])
    if len(matches) < max(_LEAST_MATCHED * min(len(words), len(guide)), 1):
        return Dealt(is_unplaced=bool(words))
    # The text may go on after the last span.
    segment = Segment(0.0, max(span.end for span in spans) + len(words), text)
    anchors = {index: (word.time, word.span) for index, word in matches.items()}
    _place(words, anchors, Span(segment.start, segment.end), timeline)
    return _collected([(segment, words)], timeline)


def _place(words: list[Word], anchors: Mapping[int, tuple[float, int | None]], times: Span, timeline: Timeline) -> bool:
    """Give anchored words their time and span, and spread the others between. Returns whether no doubt is left."""
    for index, (time, span) in anchors.items():
        words[index].time = time
        words[index].span = span
    is_sure = True
    for before, after in pairwise([-1, *sorted(anchors), len(words)]):
        if before + 1 == after:
            continue
        start = words[before].time if before in anchors else times.start
        end = words[after].time if after in anchors else times.end
        stretches = timeline.covered(start, end)
        if before not in anchors and len(stretches) > 1 and _is_sliver(*stretches[0], timeline):
            start = stretches.pop(0)[0].end
        if after not in anchors and len(stretches) > 1 and _is_sliver(*stretches[-1], timeline):
            end = stretches.pop()[0].start
        neighbours = [words[index] for index in (before, after) if index in anchors]
        run = words[before + 1 : after]
        if neighbours and (
            start >= end or (len(neighbours) == 2 and neighbours[0].span == neighbours[1].span is not None)
        ):
            for word in run:
                word.time = neighbours[0].time
                word.span = neighbours[0].span
        else:
            has_speech_outside = any(word.span is None for word in neighbours)
            is_sure &= _spread(run, Span(start, end), stretches, has_speech_outside, timeline)
    return is_sure


def _is_sliver(stretch: Span, index: int, timeline: Timeline) -> bool:
    span = timeline.spans[index]
    return stretch.end - stretch.start < min(_SLIVER_SECONDS, (span.end - span.start) / 2)


def _spread(
    words: list[Word], times: Span, stretches: list[tuple[Span, int]], has_speech_outside: bool, timeline: Timeline
) -> bool:
    """Spread words by their lengths over the stretches that spans cover. Returns whether that left no doubt.

    The time between spans is taken to be silent, unless the words would not fit into the rest.
    """
    ends = list(accumulate(stretch.end - stretch.start for stretch, _ in stretches))
    uncovered = times.end - times.start - (ends[-1] if ends else 0)
    if ends and not has_speech_outside and (uncovered < min(_SLACK_SECONDS, ends[-1]) or _fit(words, ends[-1])):
        for word, share in zip(words, _shares(words), strict=True):
            position = bisect_left(ends, share * ends[-1])
            stretch, word.span = stretches[position]
            word.time = stretch.end - (ends[position] - share * ends[-1])
        return len(stretches) == 1 and uncovered < _SLACK_SECONDS
    for word, share in zip(words, _shares(words), strict=True):
        word.time = times.start + share * (times.end - times.start)
        word.span = next(iter(timeline.near(word.time, word.time)), None)
    return not stretches


def _fit(words: Sequence[Word], seconds: float) -> bool:
    """Whether the words could be said in this time, with one to spare."""
    return sum(word.letters for word in words) <= _FAST_LETTERS * (seconds + _SLIVER_SECONDS)


def _shares(words: Sequence[Word]) -> list[float]:
    """How far through the time of all the words the middle of each lies, from 0 to 1."""
    middles = []
    end = 0.0
    pause = 0.0
    for word in words:
        letters = word.letters
        middles.append(end + pause + letters / 2)
        end += pause + letters
        pause = word.pause_letters
    return [middle / end for middle in middles]


def _collected(segments: Sequence[tuple[Segment, list[Word]]], timeline: Timeline) -> Dealt:
    """The text of each span, in the source's own order of words."""
    parts: dict[int, list[str]] = defaultdict(list)
    names = {}
    outside = 0
    for segment, words in segments:
        pieces: dict[int, list[str]] = defaultdict(list)
        for word in words:
            if word.span is None:
                outside += 1
            else:
                pieces[word.span].append(word.text)
        same = timeline.same_as(segment.start, segment.end) if segment.name and segment.text is not None else None
        if same is not None and pieces.keys() <= {same}:
            names[same] = segment.name
            pieces.setdefault(same, [])
        for index, piece in pieces.items():
            parts[index].append("".join(piece).strip())
    return Dealt(
        {index: join_units(filter(None, texts)) for index, texts in parts.items()},
        {index: name for index, name in names.items() if len(parts[index]) == 1},
        outside,
    )
