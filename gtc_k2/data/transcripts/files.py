"""Reads a file or a folder of transcripts, in any format. docs/scoring.md and docs/merging.md describe them.

Manifests and tables need torch and Lhotse, which are slow to import. So their readers are imported where they are
called, and plain text does without them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gtc_k2.data.manifests.shar import is_shar
from gtc_k2.data.transcripts.contents import Transcripts, file_id, joined, of_recording, unique
from gtc_k2.data.transcripts.formats import id_likeness, is_lhotse_manifest, signed_format, split_trn, text_format
from gtc_k2.data.transcripts.readers.captions import without_descriptions
from gtc_k2.data.transcripts.readers.folders import PLAIN_ENDINGS, starts_with_ids, transcript_files
from gtc_k2.data.transcripts.readers.json_files import read_json_sources
from gtc_k2.data.transcripts.readers.subtitles import read_subtitles
from gtc_k2.data.transcripts.time_marks import read_ctm, read_stm
from gtc_k2.files import AnyPath, ending, numbered_lines, split_key, write_text
from gtc_k2.text.words import join_units

if TYPE_CHECKING:
    from lhotse.cut import Cut


def read_transcripts(path: AnyPath, *, hypotheses: bool = False) -> Transcripts:
    """Read one text for each utterance. With ``hypotheses``, a manifest gives its pseudo-labels, not its original."""
    if _is_manifest(Path(path)):
        from gtc_k2.data.manifests.io import read_items
        from gtc_k2.data.transcripts.readers.manifests import manifest_transcripts

        return manifest_transcripts(path, read_items(path, allow_commands=True), hypotheses)  # no audio is read
    first, *others = read_sources(path)
    if others:
        raise ValueError(f"{path} holds {len(others) + 1} sources; give only one, or merge them with `gtc-k2 graph`")
    return first


def read_sources(path: AnyPath, recording: str | None = None) -> list[Transcripts]:
    """Read each source of a file or a folder. Only tables and manifests can hold more than one.

    If the file is known to be about one ``recording``, it gets that id, and a ``.txt`` file may be plain text.
    """
    if _is_manifest(Path(path)):
        from gtc_k2.data.manifests.io import read_items
        from gtc_k2.data.transcripts.readers.manifests import manifest_sources

        return manifest_sources(path, read_items(path, allow_commands=True))
    if Path(path).is_dir():
        return _folder_sources(Path(path))
    lines = [(location, line) for location, line in numbered_lines(path) if not line.startswith(";;")]
    texts = [line for _, line in lines]
    if recording is not None and ending(path) in PLAIN_ENDINGS and signed_format(path, texts) is None:
        if starts_with_ids(Path(path), texts):
            return [Transcripts(path, "kaldi", unique(_kaldi_entries(lines)))]
        return [of_recording(path, "kaldi", recording, join_units(filter(None, map(without_descriptions, texts))))]
    recording = file_id(path) if recording is None else recording
    kind = text_format(path, texts)
    if kind == "table":
        from gtc_k2.data.transcripts.readers.tables import read_table

        return read_table(path, recording)
    if kind == "json":
        return read_json_sources(path, recording)
    if kind == "subtitles":
        return [of_recording(path, kind, recording, read_subtitles(path))]
    if kind in ("stm", "ctm"):
        return [Transcripts(path, kind, channels=read_stm(lines) if kind == "stm" else read_ctm(lines))]
    return [Transcripts(path, kind, unique(_trn_entries(lines) if kind == "trn" else _kaldi_entries(lines)))]


def read_texts(path: AnyPath) -> dict[str, str]:
    """The texts by utterance id of a manifest, of lines of ``id word ...``, or of lines of ``word ... (id)``."""
    transcripts = read_transcripts(path)
    if transcripts.is_timed:
        kind = transcripts.format.upper() if transcripts.format in ("stm", "ctm") else transcripts.format
        raise ValueError(f"{path} has times ({kind}), and no utterance ids")
    return by_name((str(path), name, text) for name, text in transcripts.texts.items())


def read_written_texts(path: AnyPath) -> dict[str, str]:
    """Read back what `write_texts` wrote, whichever other format its words may resemble."""
    lines = list(numbered_lines(path))
    return unique(_kaldi_entries(lines, ids_end_at_tabs=all("\t" in line for _, line in lines)))


def write_texts(path: AnyPath, texts: Mapping[str, str]) -> None:
    """Write Kaldi text, with a tab after each id if any holds spaces."""
    separator = "\t" if any(len(name.split()) > 1 for name in texts) else " "
    write_text(path, "".join(f"{name}{separator}{text}\n" for name, text in texts.items()))


def reference_texts(cuts: Iterable["Cut"]) -> dict[str, str]:
    """The reference transcripts by supervision id."""
    from gtc_k2.data.manifests.stored_labels import reference_text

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

    return unique(transcribed())


def _is_manifest(path: Path) -> bool:
    return is_shar(path) if path.is_dir() else is_lhotse_manifest(path)


def _folder_sources(folder: Path) -> list[Transcripts]:
    parts = defaultdict(list)
    for recording, path in transcript_files(folder).items():
        for number, part in enumerate(read_sources(path, recording)):
            parts[part.source.get("name", number), part.format == "manifest"].append(part)
    return [joined(folder, members) for members in parts.values()]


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
