"""Pseudo-labels on disk, in chunks that several jobs can share and that a restart skips."""

import gzip
import hashlib
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path

from lhotse.cut import Cut

from gtc_k2.config import Config
from gtc_k2.data.manifests.audio_digests import audio_digests
from gtc_k2.data.manifests.io import (
    check_manifest_name,
    name_of,
    stream_utterances,
    supervision_of,
    with_supervision,
    write_cuts,
)
from gtc_k2.data.manifests.stored_labels import FIELD, alternatives_of, field_of, original_text, with_pseudo_labels
from gtc_k2.experiment.folder import claim_folder, model_digests
from gtc_k2.experiment.locks import locked
from gtc_k2.experiment.migration import with_begun_merge
from gtc_k2.experiment.process_group import process_group
from gtc_k2.files import AnyPath, atomic, read_json, read_text, write_text
from gtc_k2.progress import progress_bar
from gtc_k2.self_training.calibrated_cuts import calibrated
from gtc_k2.self_training.calibration import CalibrationTarget
from gtc_k2.self_training.pseudo_labels import PseudoLabeller
from gtc_k2.skipping import FAIR_SAMPLE, Skipped, skipped_file
from gtc_k2.text.spoken.languages import find_language

logger = logging.getLogger(__name__)

_MERGED_UTTERANCES = 20_000


def write_pseudo_labels(
    labeller: PseudoLabeller,
    utterances: Iterable[Cut],
    source: str,
    output: AnyPath,
    part: int = 0,
    parts: int = 1,
    target: CalibrationTarget | None = None,
) -> bool:
    """Label every ``parts``-th chunk, and join the chunks into ``output`` once all are there.

    Under ``torchrun``, every process makes the same call, and they share this part.

    Args:
        labeller: The teachers and settings.
        utterances: Read once, a chunk at a time.
        source: Changes with the utterances, so that a restart on other ones is refused.
        output: A ``.jsonl`` or ``.jsonl.gz`` manifest. The chunks wait in a folder beside it.
        part: This job's number, from 0.
        parts: How many jobs share the work.
        target: With it, the lists are calibrated when they are joined.

    Returns:
        Whether ``output`` is complete.
    """
    check_manifest_name(output)
    folder = Path(f"{output}.parts")
    stream = iter(utterances)
    if len(labeller.teachers) > 1:
        labeller.config = with_begun_merge(folder, labeller.config)
    config = labeller.config
    lock = Path(output).with_name(f".{Path(output).name}.lock")
    inputs = {"the utterances": source, "the teachers": " ".join(teacher.digest() for teacher in labeller.teachers)}
    # The weights' digest leaves out frozen layers, and the code that model.module names.
    inputs["the teachers' front ends"] = _digest(
        str([teacher.front_end.identity for teacher in labeller.ctc_teachers]).encode()
    )
    inputs |= {} if config.model.pretrained else model_digests(config)
    with locked(lock):
        claim_folder(
            folder, config, inputs, ("training.", "self_training.", "model.", "tokens.", "objective", "transducer.")
        )
    files = []
    total = 0
    tried = 0
    with progress_bar("pseudo-labelling", total=len(utterances) if isinstance(utterances, Sequence) else None) as bar:
        for chunk in count():
            cuts = list(islice(stream, config.search.chunk))
            if not cuts:
                break
            files.append(folder / f"{chunk:06}.jsonl.gz")
            total += len(cuts)
            is_assigned = chunk % (parts * process_group().world_size) == process_group().rank * parts + part
            # Another job's chunk is checked too, or it could be joined with the labels of audio that has since changed.
            if is_assigned or (process_group().rank == 0 and chunk % parts != part and files[-1].exists()):
                audio = _digest(audio_digests(cuts).tobytes())
                if not _is_done(files[-1], audio, labeller, lock) and is_assigned:
                    tried += len(cuts)
                    _write_chunk(labeller, cuts, chunk, files[-1], audio, tried)
            bar.update(len(cuts))
    if labeller.statistics:
        message = "optimized %(graphs)d graphs from %(before)d to %(after)d arcs; %(over_budget)d hit the state budget"
        logger.info(message, labeller.statistics)
    process_group().all_gather(None)

    def join() -> bool:
        with locked(lock):  # the folder has gone if another job has joined the chunks
            return not folder.exists() or _join(folder, files, Path(output), total, labeller, target)

    return process_group().on_rank_zero(join)


def _is_done(path: Path, audio: str, labeller: PseudoLabeller, lock: Path) -> bool:
    """Whether a chunk exists and was made from audio with this digest. An outdated chunk is removed."""
    with locked(lock):
        if not path.parent.exists():  # another job has joined all chunks
            return True
        if path.exists() and not _audio_digest_file(path).exists() and _upgrade(path, labeller):
            write_text(_audio_digest_file(path), audio)
        if path.exists() and not (_audio_digest_file(path).exists() and read_text(_audio_digest_file(path)) == audio):
            logger.info("%s is out of date, and is labelled again", path)
            path.unlink()
        return path.exists()


def _upgrade(path: Path, labeller: PseudoLabeller) -> bool:
    """Give a chunk of 0.1.0 or 0.2.0 its texts, unless its lists were rescored where the other chunks are voted on."""
    cuts = _read_chunk(path)
    supervisions = [*map(supervision_of, cuts)]
    votes = len(labeller.teachers) > 1 and labeller.config.search.merge == "vote"
    if votes and not all(alternatives_of(supervision)[-1].get("source") for supervision in supervisions):
        return False
    labelled = (with_pseudo_labels(supervision, **field_of(supervision)) for supervision in supervisions)
    write_cuts(path, map(with_supervision, cuts, labelled))
    return True


def _read_chunk(path: Path) -> list[Cut]:
    """A chunk is empty if all its utterances were skipped. Any commands were allowed when they were first read."""
    return list(stream_utterances(path, allow_commands=True)) if gzip.decompress(path.read_bytes()) else []


def _write_chunk(labeller: PseudoLabeller, cuts: list[Cut], chunk: int, path: Path, audio: str, tried: int) -> None:
    """Label and write a chunk. One whose faults stop the run is not written, so it is tried again after a repair."""
    labelled = labeller(cuts, chunk)
    skipped = labeller.skipped.by_name
    if tried >= FAIR_SAMPLE:
        labeller.skipped.check(tried, labeller.config.max_skipped_share)
    Skipped({name: skipped[name] for name in map(name_of, cuts) if name in skipped}).save(path)
    write_text(_audio_digest_file(path), audio)
    write_cuts(path, labelled)


def _audio_digest_file(chunk: Path) -> Path:
    return chunk.with_name(f"{chunk.name}.audio.txt")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _join(
    folder: Path,
    files: Sequence[Path],
    output: Path,
    total: int,
    labeller: PseudoLabeller,
    target: CalibrationTarget | None,
) -> bool:
    """Join the chunks into ``output`` and remove their folder. Returns false if a chunk is still missing."""
    config = labeller.config
    if not all(path.exists() for path in files):
        return False
    faulty = [path for path in files if skipped_file(path).exists()]
    skipped = Skipped({name: entry for path in faulty for name, entry in read_json(skipped_file(path)).items()})
    try:
        skipped.check(total, config.max_skipped_share)
    except ValueError:
        for path in faulty:
            path.unlink()
        raise
    skipped.report(output)
    if not labeller.has_tokens and len(labeller.teachers) > 1:
        write_cuts(output, _merged(chain.from_iterable(map(_read_chunk, files)), config))
    elif target is None:
        with atomic(output) as temporary, temporary.open("wb") as joined:
            for path in files:  # gzip files can be put end to end
                joined.write(path.read_bytes() if output.suffix == ".gz" else gzip.decompress(path.read_bytes()))
    else:
        scale = config.labels.score_scale
        write_cuts(output, calibrated(lambda: chain.from_iterable(map(_read_chunk, files)), target, scale))
    shutil.rmtree(folder)
    return True


def _merged(cuts: Iterator[Cut], config: Config) -> Iterator[Cut]:
    """The cuts with their sources' consensus and reliability, which are estimated for a block of them at a time."""
    from gtc_k2.data.sources.merge import merge_transcripts  # other jobs need not load its kernels

    language = config.labels.language or (config.model.language and find_language(config.model.language))
    while block := list(islice(cuts, _MERGED_UTTERANCES)):
        yield from merge_transcripts([block], [*map(_unlabelled, block)], language=language)


def _unlabelled(cut: Cut) -> Cut:
    """The cut as it was before pseudo-labelling."""
    supervision = supervision_of(cut)
    custom = {key: value for key, value in supervision.custom.items() if key != FIELD}
    return with_supervision(cut, replace(supervision, text=original_text(supervision), custom=custom))
