"""Transcript files: Lhotse manifests, Kaldi text, trn, STM and CTM. docs/scoring.md describes them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Literal, TypeVar

from gtc_k2.data.transcripts.formats import (
    HEAD_LINES,
    TextFormat,
    id_likeness,
    refuse_other_json,
    split_trn,
    text_format,
)
from gtc_k2.data.transcripts.time_marks import Channel, Segment, channel_of, in_time_order, read_ctm, read_stm
from gtc_k2.files import AnyPath, is_manifest, numbered_lines, split_key, write_text

if TYPE_CHECKING:
    from lhotse.cut import Cut

_Text = TypeVar("_Text")


@dataclass(frozen=True)
class Transcripts:
    """What one file holds. STM and CTM have no utterance ids, and Kaldi text and trn have no times."""

    path: AnyPath
    format: TextFormat | Literal["manifest"]
    texts: Mapping[str, str | None] = field(default_factory=dict)  # by utterance id; None if it has no transcript
    channels: Mapping[Channel, Sequence[Segment]] = field(default_factory=dict)

    @property
    def is_timed(self) -> bool:
        """Whether its text is known only by recording and time."""
        return self.format in ("stm", "ctm")


def read_transcripts(path: AnyPath, *, hypotheses: bool = False) -> Transcripts:
    """Read any transcript file. With ``hypotheses``, a manifest gives its pseudo-labels and not its original text."""
    if is_manifest(path):
        return _read_manifest(path, hypotheses)
    lines = [(location, line) for location, line in numbered_lines(path) if not line.startswith(";;")]
    kind = text_format(path, [line for _, line in lines])
    if kind in ("stm", "ctm"):
        return Transcripts(path, kind, channels=read_stm(lines) if kind == "stm" else read_ctm(lines))
    return Transcripts(path, kind, _unique(_trn_entries(lines) if kind == "trn" else _kaldi_entries(lines)))


def read_texts(path: AnyPath) -> dict[str, str]:
    """The texts by utterance id of a manifest, of lines of ``id word ...``, or of lines of ``word ... (id)``."""
    transcripts = read_transcripts(path)
    if transcripts.is_timed:
        raise ValueError(f"{path} is {transcripts.format.upper()}, which has no utterance ids")
    return by_name((str(path), name, text) for name, text in transcripts.texts.items())


def read_written_texts(path: AnyPath) -> dict[str, str]:
    """Read back what `write_texts` wrote, whichever other format its words may resemble."""
    lines = list(numbered_lines(path))
    return _unique(_kaldi_entries(lines, ids_end_at_tabs=all("\t" in line for _, line in lines)))


def write_texts(path: AnyPath, texts: Mapping[str, str]) -> None:
    """Write Kaldi text, with a tab after each id if any holds spaces."""
    separator = "\t" if any(len(name.split()) > 1 for name in texts) else " "
    write_text(path, "".join(f"{name}{separator}{text}\n" for name, text in texts.items()))


def reference_texts(cuts: Iterable["Cut"]) -> dict[str, str]:
    """The reference transcripts by supervision id."""
    from gtc_k2.data.manifests.stored_labels import reference_text  # slow to import, and plain text does without it

    return by_name(
        (f"cut {cut.id}", supervision.id, reference_text(supervision))
        for cut in cuts
        for supervision in cut.supervisions
    )


def by_name(entries: Iterable[tuple[str, str, str | None]]) -> dict[str, str]:
    """The texts by id of ``(location, utterance id, text)``. A missing text or a repeated id is an error."""

    def transcribed() -> Iterator[tuple[str, str, str]]:
        for location, name, text in entries:
            if text is None:
                raise ValueError(f"{location}: utterance {name} has no transcript")
            yield location, name, text

    return _unique(transcribed())


def _unique(entries: Iterable[tuple[str, str, _Text]]) -> dict[str, _Text]:
    texts = {}
    for location, name, text in entries:
        if name in texts:
            raise ValueError(f"{location}: utterance {name} appears twice")
        texts[name] = text
    return texts


def _kaldi_entries(lines: Sequence[tuple[str, str]], ids_end_at_tabs: bool = False) -> Iterator[tuple[str, str, str]]:
    """Lines of ``id words``. Unlike `keyed_lines`, this lets an id hold spaces if a tab, not a stray one, ends it."""
    all_have_tabs = all("\t" in line for _, line in lines)
    ids_end_at_tabs |= all_have_tabs and any("\t" in line.rstrip() for _, line in lines)
    for location, line in lines:
        name, text = split_key(line)
        if ids_end_at_tabs or (not id_likeness(name) and (all_have_tabs or line.rstrip().count("\t") == 1)):
            name, text = split_key(line, "\t")
        yield location, name, text


def _trn_entries(lines: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str, str]]:
    for location, line in lines:
        parts = split_trn(line)
        if parts is None:
            raise ValueError(f"{location}: a trn line ends in its id, in parentheses")
        name, text = parts
        yield location, name, text.removeprefix("<s>").removesuffix("</s>").strip()


def _read_manifest(path: AnyPath, hypotheses: bool) -> Transcripts:
    refuse_other_json(path, [line for _, line in islice(numbered_lines(path), HEAD_LINES)])

    from lhotse import MonoCut, MultiCut, SupervisionSegment  # slow to import, and plain text does without it

    from gtc_k2.data.manifests.io import read_items
    from gtc_k2.data.manifests.stored_labels import hypothesis_text, reference_text

    entries: list[tuple[str, str, str | None]] = []
    channels = defaultdict(list)
    seen = set()
    has_times = True
    for location, item in read_items(path, allow_commands=True):  # no audio is read
        supervisions = [item] if isinstance(item, SupervisionSegment) else getattr(item, "supervisions", [])
        if not supervisions:
            entries.append((location, item.id, None))
        for supervision in supervisions:
            try:
                text = hypothesis_text(supervision) if hypotheses else reference_text(supervision)
                if not (isinstance(supervision.id, str) and isinstance(text, str | None)):
                    raise ValueError("a supervision's id and text must be strings")
                start = supervision.start + (0 if item is supervision else item.start)
                segment = Segment(start, float(supervision.duration), text, supervision.id)
                number = supervision.channel[0] if isinstance(supervision.channel, list) else supervision.channel
                channel = channel_of(str(supervision.recording_id), str(number + 1))
            except (ValueError, TypeError, IndexError) as error:  # Lhotse checks no types
                raise ValueError(f"{location}: {error}") from None
            # Cuts of overlapping speech list a supervision in each cut that it reaches into.
            identity = supervision.id, text, channel, round(start, 2)
            if identity not in seen:
                seen.add(identity)
                entries.append((location, supervision.id, text))
                channels[channel].append(segment)
        has_times &= isinstance(item, (SupervisionSegment, MonoCut, MultiCut))  # a mixed cut has times of its own
    return Transcripts(path, "manifest", _unique(entries), in_time_order(channels) if has_times else {})
