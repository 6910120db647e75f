"""Where a row of a list lies in its recording."""

import re
from collections.abc import Sequence
from itertools import pairwise

from lhotse import Recording

from gtc_k2.data.importing.lists.columns import Listing, Row
from gtc_k2.data.importing.segments import SLACK_SECONDS, OutsideRecording

_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_THOUSANDS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")
_TIME_LIKE = re.compile(r"[\[(]*\d[\d.,:]*(e[+-]?\d+)? ?(m?s|secs?)?([\s\[\],;>\u2013-]+\d[\d.,:]* ?(m?s)?)?[\])]*")
_TIME_WORDS = re.compile(
    r"start|begin|onset|offset|stop|timecode|interval"
    r"|\b(beg|end|ends|ending|finish|from|to|until|in|out|times?|timestamps?|span|range|pos|position|[tx](\d|min|max))\b"
)
_CODEC_SECONDS = 0.2  # by which decoders disagree on the length of a file
_ROUNDING_SECONDS = 0.01


def is_time_like(cell: str) -> bool:
    """Whether a cell is a number, a clock time, or a range of them."""
    return len(cell) < 64 and _TIME_LIKE.fullmatch(cell) is not None


def replace_decimal_commas(listing: Listing) -> None:
    """Give points to times such as ``1,25``. It is an error if every such comma could also mark thousands."""
    indexes = [index for index, column in enumerate(listing.columns) if column.role in ("start", "end", "duration")]
    cells = [(row, index) for row in listing.rows for index in indexes if _DECIMAL_COMMA.fullmatch(row.cells[index])]
    if cells and all(_THOUSANDS_COMMA.fullmatch(row.cells[index]) for row, index in cells):
        row, index = cells[0]
        raise ValueError(
            f"{row.location}: the comma in {row.cells[index]!r} may mark decimals or thousands; save the times with "
            "decimal points, and without marks for thousands"
        )
    for row, index in cells:
        row.cells[index] = row.cells[index].replace(",", ".")


def span_of(listing: Listing, row: Row, recording: Recording) -> tuple[float, float] | None:
    """A row's start and end in seconds, or None for the whole recording."""
    cells = {role: listing.cell(row, role) for role in ("start", "end", "duration")}
    units = {column.role: column.unit for column in listing.columns}
    rate = recording.sampling_rate
    times = {role: seconds_of(cell, units[role], rate) for role, cell in cells.items() if cell}
    if not times:
        return None

    def lasts(seconds: float) -> bool:
        """Whether the duration is this, in any unit that its column leaves open."""
        return any(
            abs(seconds_of(cells["duration"], unit, rate) - seconds) < _precision(cells["duration"], unit, rate)
            for unit in ([units["duration"]] if units["duration"] else ["seconds", "ms", "samples"])
        )

    if times.keys() == {"duration"}:
        if listing.cuts_at_duration and times["duration"] < recording.duration - _ROUNDING_SECONDS:
            return 0.0, times["duration"]
        if not lasts(recording.duration):
            raise OutsideRecording(
                f"the duration is {cells['duration']}, but {recording.id} lasts {recording.duration:g} seconds; "
                "for a part of a file, give its start too"
            )
        return None
    start = times.get("start", 0.0)
    end = times.get("end", start + times["duration"] if "duration" in times else recording.duration)
    bounds = [role for role in ("start", "end" if "end" in times else "duration") if role in times]
    lacks_unit = all(re.fullmatch(r"\d+(\.0)?", cells[role]) and not units[role] for role in bounds)
    overshoots = max(start, end) > recording.duration + SLACK_SECONDS
    if listing.counts_samples and lacks_unit and "end" in times:
        if start == end == 0:  # SpeechBrain's way to say "all"
            return None
        if overshoots or ("duration" in times and abs(end - start - times["duration"]) > 1):
            start /= rate
            end /= rate
    elif lacks_unit and overshoots and end >= 100 and not listing.cuts_at_duration:
        # In another unit the other rows are wrong too, even those that fit.
        raise ValueError(
            f"{start:g} to {end:g} seconds is not within {recording.id}, which lasts {recording.duration:g}; if these "
            "are not seconds, put the unit in the columns' names, as in start_ms or start_samples"
        )
    if times.keys() >= {"end", "duration"}:
        if "start" not in times and not lasts(end):
            return end - times["duration"], end
        if not (lasts(end - start) or lasts(recording.duration)):
            raise OutsideRecording(f"{start:g} to {end:g} seconds does not fit the duration {cells['duration']}")
    return start, end


def check_ignored_columns(listing: Listing, rows: Sequence[tuple[Row, Recording]]) -> None:
    """Refuse a column that is not understood if, by its name or its values, it may place the audio in time."""
    if listing.index("start") is not None and {listing.index("end"), listing.index("duration")} != {None}:
        return
    unknown = [index for index, column in enumerate(listing.columns) if column.is_unknown]
    suspects = [index for index in unknown if _is_named_time(listing.columns[index].name, index, rows)]
    suspects += [index for pair in pairwise(unknown) if _are_bounds(*pair, rows) for index in pair]
    if suspects:
        names = " and ".join(listing.columns[index].name or f"column {index + 1}" for index in sorted(set(suspects)))
        raise ValueError(
            f"{rows[0][0].location}: {names} may say where the speech is in the audio; call such columns start and end "
            "(in seconds, or start_ms, start_samples), or remove them"
        )


def _is_named_time(name: str, index: int, rows: Sequence[tuple[Row, Recording]]) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return _TIME_WORDS.search(words) is not None and any(
        is_time_like(cell := row.cells[index]) and not (cell.isdecimal() and int(cell) > 10 * recording.num_samples)
        for row, recording in rows  # a number far past the audio is a date
    )


def _are_bounds(first: int, second: int, rows: Sequence[tuple[Row, Recording]]) -> bool:
    """Whether two columns hold fractions of seconds that rise, and lie within the audio, in every row."""
    try:
        return all(
            0 <= seconds_of(row.cells[first]) < seconds_of(row.cells[second]) <= recording.duration + SLACK_SECONDS
            for row, recording in rows
        ) and not all(row.cells[second].isdecimal() and row.cells[first].isdecimal() for row, _ in rows)
    except ValueError:
        return False


def seconds_of(cell: str, unit: str | None = None, rate: int = 1) -> float:
    if clock := _CLOCK.fullmatch(cell):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    try:
        return float(cell) / {"ms": 1000, "samples": rate}.get(unit or "", 1)
    except ValueError:
        raise ValueError(f"{cell!r} is not a time in {unit or 'seconds'}, like 1.25, or 0:00:01.25") from None


def _precision(cell: str, unit: str | None, rate: int) -> float:
    """How far a duration that is written like this may be from the true one."""
    is_rounded = re.fullmatch(r"[\d:]+", cell)
    return max(_CODEC_SECONDS, seconds_of("1", unit, rate) if is_rounded else 0)
