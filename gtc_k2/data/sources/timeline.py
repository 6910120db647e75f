"""The spans of time to which a recording's words are dealt: its utterances, or segments that all sources share."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from gtc_k2.data.transcripts.time_marks import Segment

_SAME_SECONDS = 0.1  # by which the ends of a segment may differ from those of the span that it is
_WORD_OVERLAP_SECONDS = 0.15  # a word belongs to a span that it overlaps by this much,
_WORD_DISTANCE_SECONDS = 0.2  # or that lies this near to its middle
_PAUSE_SECONDS = 1.0
_LONGEST_SECONDS = 60.0


class Span(NamedTuple):
    """A stretch of a recording, in seconds."""

    start: float
    end: float


class Timeline:
    """The spans of one recording, found by time. They may come in any order, leave gaps and overlap."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        self._order = sorted(range(len(spans)), key=spans.__getitem__)
        self._starts = [spans[index].start for index in self._order]
        self._latest_ends = list(accumulate((spans[index].end for index in self._order), max))

    def near(self, start: float, end: float, margin: float = 0.0) -> list[int]:
        """The indexes of the spans that come within ``margin`` of these times, in order of time."""
        candidates = self._order[
            bisect_left(self._latest_ends, start - margin) : bisect_right(self._starts, end + margin)
        ]
        return [index for index in candidates if self.spans[index].end >= start - margin]

    def same_as(self, start: float, end: float) -> int | None:
        """The span that has about these times, if there is one."""
        distances = [
            (max(abs(self.spans[index].start - start), abs(self.spans[index].end - end)), index)
            for index in self.near(start, end)
        ]
        return min(distances)[1] if distances and min(distances)[0] <= _SAME_SECONDS else None

    def of_word(self, start: float, end: float) -> int | None:
        """The span that a word overlaps most, and the shorter of two that hold it; None if it lies outside all."""

        def fit(index: int) -> tuple[float, float]:
            span = self.spans[index]
            return min(end, span.end) - max(start, span.start), span.start - span.end

        best = max(self.near(start, end, _WORD_DISTANCE_SECONDS), key=fit, default=None)
        if best is None or fit(best)[0] >= _WORD_OVERLAP_SECONDS:
            return best
        span = self.spans[best]
        is_near = span.start - _WORD_DISTANCE_SECONDS <= (start + end) / 2 <= span.end + _WORD_DISTANCE_SECONDS
        return best if is_near else None

    def covered(self, start: float, end: float) -> list[tuple[Span, int]]:
        """The stretches between two times that lie in a span, without overlaps, each with the index of its span."""
        stretches = []
        for index in self.near(start, end):
            stretch = Span(max(start, self.spans[index].start), min(end, self.spans[index].end))
            if stretch.start < stretch.end:
                stretches.append((stretch, index))
                start = stretch.end
        return stretches


def common_spans(sources: Sequence[Sequence[Segment]]) -> list[Span]:
    """Spans that cover all segments of a recording, and end where every source pauses for a second.

    A longer stretch than a minute is divided further, at the longest pauses of the source with the most segments.
    """
    everything = sorted(Span(segment.start, segment.end) for segments in sources for segment in segments)
    if not everything:
        return [Span(0.0, 0.0)]
    finest = _pauses(sorted(Span(segment.start, segment.end) for segment in max(sources, key=len)))
    middles = [(pause.start + pause.end) / 2 for pause in finest]
    common = [
        (pause.start + pause.end) / 2 for pause in _pauses(everything) if pause.end - pause.start >= _PAUSE_SECONDS
    ]
    bounds = [everything[0].start]
    for bound in [*common, max(span.end for span in everything)]:
        while bound - bounds[-1] > _LONGEST_SECONDS:
            first = bisect_left(middles, bounds[-1] + _LONGEST_SECONDS / 2)
            last = min(
                max(bisect_right(middles, bounds[-1] + _LONGEST_SECONDS), first + 1), bisect_left(middles, bound)
            )
            if first >= last:
                break
            bounds.append(middles[max(range(first, last), key=lambda index: finest[index].end - finest[index].start)])
        bounds.append(bound)
    return [Span(start, end) for start, end in pairwise(bounds)]


def _pauses(spans: Sequence[Span]) -> list[Span]:
    """The gaps between sorted spans. Two that only touch have a gap of no length."""
    latest_ends = accumulate((span.end for span in spans), max)
    gaps = (Span(end, span.start) for end, span in zip(latest_ends, spans[1:], strict=False))
    return [gap for gap in gaps if gap.end >= gap.start - 1e-6]
