"""The entry point of importing, which tells the kinds of source apart."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from lhotse.cut import Cut

from gtc_k2.data.importing.folder import folder_cuts
from gtc_k2.data.importing.kaldi import KALDI_FILES, kaldi_cuts
from gtc_k2.data.importing.lists.json_lists import json_listing, json_roles
from gtc_k2.data.importing.lists.listing import listing_cuts
from gtc_k2.data.importing.lists.table import is_transcript_table, table_cuts
from gtc_k2.data.importing.walk import files_within
from gtc_k2.data.manifests.io import stream_utterances
from gtc_k2.data.manifests.shar import archives_of, is_shar, is_shard, shards
from gtc_k2.files import AnyPath, check_outputs, ending, is_manifest
from gtc_k2.skipping import MAX_SKIPPED_SHARE

logger = logging.getLogger(__name__)

MAX_SECONDS = 15.0

_METADATA = "metadata.csv", "metadata.jsonl"  # the list of the folder that it is in, for LJSpeech and Hugging Face
_JSON_ENDINGS = ".json", ".jsonl"
_TABLE_ENDINGS = ".csv", ".tsv", ".psv", ".txt", ".list", ".lst"


def import_cuts(
    source: AnyPath,
    converted: AnyPath,
    allow_commands: bool = False,
    max_skipped_share: float = MAX_SKIPPED_SHARE,
    max_seconds: float = MAX_SECONDS,
) -> Iterator[Cut]:
    """The cuts of a manifest, a Shar folder, a Kaldi data folder, a list of audio and text, or a folder of audio.

    Audio that needs converting is written to the folder ``converted``. One line is logged on how the source was read.
    The other arguments are the settings and the option of ``gtc-k2 prepare`` that have their names.
    """
    source = Path(source)
    converted = Path(converted)
    if not source.is_dir():
        return _file_cuts(source, converted, allow_commands, max_skipped_share)
    if (source / "wav.scp").exists():
        return kaldi_cuts(source, converted, allow_commands, max_skipped_share)
    if (source / "feats.scp").exists():
        raise ValueError(f"{source} has feats.scp and no wav.scp; Kaldi's features are not read, so list the audio too")
    if is_shar(source):
        return _lhotse_cuts(source, allow_commands)
    files = files_within(source, converted)
    file_names = {path.name for path in files}
    lists = [path for path in files if _holds_transcripts(path, file_names)]
    if not lists:
        return folder_cuts(source, files, converted, max_seconds, max_skipped_share)
    if len(lists) == 1 and lists[0].name in _METADATA and lists[0].parent == source:
        return _file_cuts(lists[0], converted, allow_commands, max_skipped_share)
    names = ", ".join(str(path.parent if path.name == "wav.scp" else path) for path in lists[:8])
    raise ValueError(
        f"{source} holds transcripts: {names}{' and more' if lists[8:] else ''}; give one of these as the source or, "
        "for untranscribed audio, a folder without them"
    )


def check_output(output: Path, source: Path, others: Iterable[Path]) -> None:
    """Refuse to write over ``source``, the files in it that would be read, or ``others``."""
    inputs = [source, *others]
    if source.is_dir():
        inputs += [source / name for name in (*KALDI_FILES, *_METADATA)]
    if source.is_dir() and is_shar(source):
        inputs += [path for shard in shards(source) for path in (shard, *archives_of(shard).values())]
    check_outputs([output], inputs)
    if is_shard(output) and output.parent.resolve() == source.resolve():
        raise ValueError(f"{output} would be read as a part of {source}; write to another folder")


def _file_cuts(path: Path, converted: Path, allow_commands: bool, max_skipped_share: float) -> Iterator[Cut]:
    if path.name in KALDI_FILES and path.with_name("wav.scp").exists():
        raise ValueError(f"{path} is a part of a Kaldi data folder; give the folder, {path.parent}")
    if ending(path) in (".parquet", ".arrow", ".xls", ".xlsx", ".ods"):
        raise ValueError(f"{path}: tables are read as text; save it as CSV")
    if ending(path) in _JSON_ENDINGS and "audio" in json_roles(path):
        return listing_cuts(json_listing(path), path, converted, max_skipped_share)
    return _lhotse_cuts(path, allow_commands) if is_manifest(path) else table_cuts(path, converted, max_skipped_share)


def _lhotse_cuts(source: Path, allow_commands: bool) -> Iterator[Cut]:
    count = 0
    for utterance in stream_utterances(source, allow_commands):
        count += 1
        yield utterance
    logger.info(
        "read %s as a Lhotse %s: %d utterances", source, "Shar folder" if source.is_dir() else "manifest", count
    )


def _holds_transcripts(path: Path, file_names: set[str]) -> bool:
    if path.name in (*_METADATA, "metadata.parquet") or (path.name == "wav.scp" and path.with_name("text").exists()):
        return True
    if ending(path) in _JSON_ENDINGS:
        return json_roles(path) >= {"audio", "text"}
    return ending(path) in _TABLE_ENDINGS and is_transcript_table(path, file_names)
