"""The rows of a table or a JSON list as utterances."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from lhotse import Recording, SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.data.importing.lists.columns import Listing, Row
from gtc_k2.data.importing.lists.times import check_ignored_columns, is_time_like, replace_decimal_commas, span_of
from gtc_k2.data.importing.recordings import base_folder, recording_of
from gtc_k2.data.importing.segments import SIDES, channel_index, read_recordings, segment_cut, usable_cuts
from gtc_k2.data.importing.walk import AUDIO_ENDINGS
from gtc_k2.data.manifests.stored_labels import with_alternatives

logger = logging.getLogger(__name__)

_ROOT_VARIABLE = re.compile(r"^(\$?\{data_\w+\}|\$data_\w+)/*")  # SpeechBrain's {data_root}
_FILE_ENDINGS = (".txt", ".lab", ".textgrid", ".json", *AUDIO_ENDINGS)


def audio_folders(path: Path) -> list[Path]:
    """Where the relative paths of the list at ``path`` may start, the likeliest first."""
    folder = path.parent
    return [folder, folder / "clips", folder / "wavs", Path.cwd(), Path(os.path.abspath(folder)).parent]


def listing_cuts(listing: Listing, path: Path, converted: Path, max_skipped_share: float) -> Iterator[Cut]:
    """The cuts of a list. Rows that differ only in their transcripts are one utterance with alternatives."""
    if not listing.rows:
        raise ValueError(f"{path} has no rows")
    _check_texts(listing)
    replace_decimal_commas(listing)
    groups = _groups(listing)
    recordings, base = _recordings(listing, path, converted, max_skipped_share)
    groups = [rows for rows in groups if listing.cell(rows[0], "audio") in recordings]
    located = [(rows[0], recordings[listing.cell(rows[0], "audio")]) for rows in groups]
    check_ignored_columns(listing, located)
    _check_ignored_sides(listing, located)
    channels = _channels(listing, located)
    names: Counter[str] = Counter()

    def cut_of(rows: list[Row]) -> Cut:
        row = rows[0]
        recording = recordings[listing.cell(row, "audio")]
        channel = channels.get((recording.id, listing.cell(row, "channel")))
        span = span_of(listing, row, recording)
        start, end = span or (0.0, recording.duration)
        name = listing.cell(row, "id")
        if name in names:
            raise ValueError(f"the id {name} is also that of a row that differs in more than its transcript")
        if not name:
            name = recording.id if channel is None else f"{recording.id}-{listing.cell(row, 'channel')}"
            name += f"-{start:g}-{end:g}" if span else ""
        while name in names:
            names[name] += 1
            name = f"{name}-{names[name]}"
        names[name] = 1
        texts = [text for row in rows for text in _texts(listing, row)]
        speaker = listing.cell(row, "speaker") or None
        text = texts[0] if texts else None
        supervision = SupervisionSegment(name, recording.id, start, end - start, text=text, speaker=speaker)
        return segment_cut(recording, with_alternatives(supervision, texts) if len(texts) > 1 else supervision, channel)

    count = 0
    for cut in usable_cuts([(rows[0].location, rows) for rows in groups], cut_of, max_skipped_share):
        count += 1
        yield cut
    logger.info(
        "read %s as %s (%s), with paths from %s: %d utterances", path, listing.form, listing.meanings(), base, count
    )


def _texts(listing: Listing, row: Row) -> list[str]:
    cells = zip(listing.columns, row.cells, strict=True)
    return [" ".join(cell.split()) for column, cell in cells if column.role == "text" and cell]


def _check_texts(listing: Listing) -> None:
    """Refuse a column of text that holds file names, or counts under a name such as ``words``."""
    texts = [(index, column.name) for index, column in enumerate(listing.columns) if column.role == "text"]
    for index, name in texts:
        rows = [row for row in listing.rows if row.cells[index]]
        may_count = name.lower() == "words" or (name.lower() == "sentence" and len(texts) > 1)
        are_files = all(row.cells[index].lower().endswith(_FILE_ENDINGS) for row in rows)
        if rows and (are_files or (may_count and all(row.cells[index].isdecimal() for row in rows))):
            raise ValueError(
                f"{rows[0].location}: {name} holds {'file names' if are_files else 'numbers'} such as "
                f"{rows[0].cells[index]!r}; put the transcripts themselves in a column called text"
            )


def _groups(listing: Listing) -> list[list[Row]]:
    """The rows of each utterance."""
    understood = [index for index, column in enumerate(listing.columns) if column.role not in (None, "text")]
    ignored = [index for index, column in enumerate(listing.columns) if column.role is None]
    groups: dict[tuple[str, ...], list[Row]] = {}
    first_notes: dict[tuple[str, ...], tuple[str, ...]] = {}
    unbounded: dict[tuple[str, str], Row] = {}
    for row in listing.rows:
        audio = listing.cell(row, "audio")
        if not audio:
            raise ValueError(f"{row.location}: the row has no audio path")
        has_start = listing.cell(row, "start")
        if not (has_start and (listing.cell(row, "end") or listing.cell(row, "duration"))):
            _check_same_stretch(listing, unbounded.setdefault((audio, listing.cell(row, "channel")), row), row)
        key = tuple(row.cells[index] for index in understood)
        notes = tuple(row.cells[index] for index in ignored)
        first = first_notes.setdefault(key, notes)
        groups.setdefault(key + (notes if any(notes) else first), []).append(row)  # empty cells count as none
    return list(groups.values())


def _check_same_stretch(listing: Listing, first: Row, row: Row) -> None:
    """Refuse two rows without times on one file if they differ in a cell that could be a time or a channel."""
    for column, earlier, cell in zip(listing.columns, first.cells, row.cells, strict=True):
        if earlier == cell:
            continue
        may_locate = any(is_time_like(value) or value.lower() in SIDES for value in (earlier, cell))
        if column.role in ("start", "end", "duration") or (column.is_unknown and may_locate):
            raise ValueError(
                f"{row.location}: the audio is that of {first.location.rpartition(', ')[2]}, but "
                f"{column.name or 'a cell'} differs; for parts of one file, give the columns start and end, or "
                "channel; for alternative transcripts, remove that column"
            )


def _recordings(
    listing: Listing, path: Path, converted: Path, max_skipped_share: float
) -> tuple[dict[str, Recording], Path]:
    """The readable recordings by their cells, and the folder that relative paths start from."""
    locations: dict[str, str] = {}
    for row in listing.rows:
        locations.setdefault(listing.cell(row, "audio"), row.location)
    paths = {name: _ROOT_VARIABLE.sub("", name) + listing.audio_ending for name in locations}
    base = base_folder(paths.values(), audio_folders(path))
    hint = (
        f" (relative paths and {{data_root}} start from {path.parent}, from its clips or wavs, from the working "
        "folder, or from the folder above the list)"
    )
    recordings = read_recordings(
        locations,
        lambda name: recording_of(base / paths[name], _ROOT_VARIABLE.sub("", name), converted),
        max_skipped_share,
        hint,
    )
    return recordings, base


def _check_ignored_sides(listing: Listing, rows: list[tuple[Row, Recording]]) -> None:
    """Refuse a column that is not understood if it may pick a channel, which averaging them would undo."""
    multichannel = [row for row, recording in rows if recording.num_channels > 1 and not listing.cell(row, "channel")]
    for index, column in enumerate(listing.columns):
        is_suspect = multichannel and column.is_unknown and re.search("side|track|chan|mic", column.name, re.I)
        if is_suspect and all(channel_index(row.cells[index], 0) is not None for row in multichannel):
            raise ValueError(
                f"{multichannel[0].location}: {column.name} may pick a channel; call it channel, or remove it"
            )


def _channels(listing: Listing, rows: list[tuple[Row, Recording]]) -> dict[tuple[str, str], int]:
    """The index that each channel cell means in its recording. Tools count from 0 or 1, so the column must show it."""
    labelled = [(row.location, label, recording) for row, recording in rows if (label := listing.cell(row, "channel"))]
    labels = defaultdict(set)
    for _, label, recording in labelled:
        labels[recording.id].add(label)
    from_zero = listing.cuts_at_duration or any(listing.cell(row, "channel") == "0" for row in listing.rows)
    from_one = any(label == str(recording.num_channels) != "1" for _, label, recording in labelled)
    channels = {}
    for location, label, recording in labelled:
        index = channel_index(label, 0 if from_zero else 1)
        if recording.num_channels == 1 and len(labels[recording.id]) == 1 and index in (None, 0, 1):
            continue  # the file holds that side alone
        if index is None:
            raise ValueError(f"{location}: {label!r} is not a channel, like 0, 1, A, B, left or right")
        if label.isdecimal() and index < recording.num_channels - 1 and not (from_zero or from_one):
            raise ValueError(
                f"{location}: channel {label} of {recording.id} could count from 0 or from 1; write A for the first "
                "channel and B for the second"
            )
        channels[recording.id, label] = index
    return channels
