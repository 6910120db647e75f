"""N-best lists from one or more teachers, written in chunks that processes share and a restart skips."""

import gzip
import hashlib
import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import count, islice
from pathlib import Path

from lhotse.cut import Cut

from gtc_k2.config import Config, SearchConfig
from gtc_k2.data.dataset import seed_step
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.audio_digests import audio_digests
from gtc_k2.data.manifests.io import (
    check_manifest_name,
    name_of,
    stream_utterances,
    supervision_of,
    with_supervision,
    write_cuts,
)
from gtc_k2.data.manifests.stored_labels import alternatives_of, field_of, with_hypotheses, with_pseudo_labels
from gtc_k2.data.sampling import by_duration
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.experiment.folder import claim_folder, model_digests
from gtc_k2.experiment.locks import locked
from gtc_k2.experiment.migration import with_begun_merge
from gtc_k2.experiment.process_group import process_group
from gtc_k2.files import AnyPath, atomic, read_json, read_text, write_text
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.progress import progress_bar
from gtc_k2.self_training.ensemble import Features, TeacherEnsemble
from gtc_k2.skipping import FAIR_SAMPLE, Skipped, skipped_file

logger = logging.getLogger(__name__)


class PseudoLabeller:
    """Puts what a `TeacherEnsemble` of teachers hears on utterances.

    Args:
        teachers: The labels are in the first one's tokens.
        config: The settings.
        searches: One for each teacher; by default ``config.search``.
    """

    def __init__(
        self, teachers: Sequence[Recognizer], config: Config, searches: Sequence[SearchConfig] | None = None
    ) -> None:
        self.teachers, self.config, self.tokenizer = teachers, config, teachers[0].tokenizer
        self.lists = len(teachers) * config.search.passes
        self._panel = TeacherEnsemble(teachers, searches or [config.search] * len(teachers), config)
        self._labeller = Labeller(self.tokenizer, config.labels)
        self.statistics: Counter[str] = Counter()
        self.skipped = Skipped()

    def __call__(self, utterances: Sequence[Cut], chunk: int = 0) -> list[Cut]:
        """Copies with lists, and their optimized graphs, on their supervisions. The text becomes the best hypothesis.

        Utterances that cannot be read are left out, and noted in ``skipped``.
        """
        seed_step(self.config.seed, chunk)
        labelled = {}
        for indexes in by_duration([own.duration for own in utterances], self.config.search.batch_seconds):
            features = {index: found for index in indexes if (found := self._features(utterances[index]))}
            for index, lists in zip(
                features, self._panel(list(features.values()), self.config.search.merge), strict=True
            ):
                labelled[index] = self._labelled(utterances[index], lists)
        return [labelled[index] for index in sorted(labelled)]

    def _features(self, utterance: Cut) -> Features:
        front_ends = {teacher.front_end.identity: teacher.front_end for teacher in self.teachers}
        with self.skipped.catching(name_of(utterance)):
            return {identity: front_end(utterance) for identity, front_end in front_ends.items()}
        return {}

    def _labelled(self, utterance: Cut, lists: list[list[Hypothesis]]) -> Cut:
        supervision = with_hypotheses(supervision_of(utterance), lists, self.tokenizer)
        if self.config.labels.optimize:
            supervision, before, after, within_budget = self._labeller.with_optimized_graph(supervision)
            self.statistics.update(graphs=1, before=before, after=after, over_budget=not within_budget)
        return with_supervision(utterance, supervision)


def write_pseudo_labels(
    labeller: PseudoLabeller, utterances: Iterable[Cut], source: str, output: AnyPath, part: int = 0, parts: int = 1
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

    Returns:
        Whether ``output`` is complete.
    """
    check_manifest_name(output)
    folder, stream = Path(f"{output}.parts"), iter(utterances)
    if labeller.lists > 1:
        labeller.config = with_begun_merge(folder, labeller.config)
    config = labeller.config
    lock = Path(output).with_name(f".{Path(output).name}.lock")
    inputs = {"the utterances": source, "the teachers": " ".join(teacher.digest() for teacher in labeller.teachers)}
    # The weights' digest leaves out frozen layers, and the code of a model of the user's own.
    inputs["the teachers' front ends"] = _digest(
        str([teacher.front_end.identity for teacher in labeller.teachers]).encode()
    )
    inputs |= {} if config.model.pretrained else model_digests(config)
    with locked(lock):
        claim_folder(folder, config, inputs, ("training.", "self_training.", "moving_", "model.", "tokens."))
    files, total, tried = [], 0, 0
    with progress_bar("pseudo-labelling", total=len(utterances) if isinstance(utterances, Sequence) else None) as bar:
        for chunk in count():
            cuts = list(islice(stream, config.search.chunk))
            if not cuts:
                break
            files.append(folder / f"{chunk:06}.jsonl.gz")
            total += len(cuts)
            is_ours = chunk % (parts * process_group().world_size) == process_group().rank * parts + part
            # Another job's chunk is checked too, or it could be joined with labels of the audio before.
            if is_ours or (process_group().rank == 0 and chunk % parts != part and files[-1].exists()):
                audio = _digest(audio_digests(cuts).tobytes())
                if not _is_done(files[-1], audio, labeller, lock) and is_ours:
                    tried += len(cuts)
                    _write_chunk(labeller, cuts, chunk, files[-1], audio, tried)
            bar.update(len(cuts))
    if labeller.statistics:
        message = "optimized %(graphs)d graphs from %(before)d to %(after)d arcs; %(over_budget)d hit the state budget"
        logger.info(message, labeller.statistics)
    process_group().all_gather(None)

    def join() -> bool:
        with locked(lock):
            return not folder.exists() or _join(folder, files, Path(output), total, config)  # or another job has

    return process_group().on_rank_zero(join)


def _is_done(path: Path, audio: str, labeller: PseudoLabeller, lock: Path) -> bool:
    """Whether a chunk is there, and made from this audio. One that is not is removed."""
    with locked(lock):
        if path.exists() and not _audio_file(path).exists() and _upgrade(path, labeller):
            write_text(_audio_file(path), audio)
        if path.exists() and not (_audio_file(path).exists() and read_text(_audio_file(path)) == audio):
            logger.info("%s is out of date, and is labelled again", path)
            path.unlink()
        return path.exists()


def _upgrade(path: Path, labeller: PseudoLabeller) -> bool:
    """Give a chunk of 0.1.0 or 0.2.0 its texts, unless its lists were rescored where the other chunks are voted on."""
    cuts = list(stream_utterances(path, allow_commands=True)) if gzip.decompress(path.read_bytes()) else []
    supervisions = [*map(supervision_of, cuts)]
    votes = labeller.lists > 1 and labeller.config.search.merge == "vote"
    if votes and not all(alternatives_of(supervision)[-1].get("source") for supervision in supervisions):
        return False
    labelled = (with_pseudo_labels(supervision, **field_of(supervision)) for supervision in supervisions)
    write_cuts(path, map(with_supervision, cuts, labelled))
    return True


def _write_chunk(labeller: PseudoLabeller, cuts: list[Cut], chunk: int, path: Path, audio: str, tried: int) -> None:
    """A chunk with faults that stop the run is not kept, so that it is tried again after a repair."""
    labelled, known = labeller(cuts, chunk), labeller.skipped.by_name
    if tried >= FAIR_SAMPLE:
        labeller.skipped.check(tried, labeller.config.max_skipped_share)
    Skipped({name: known[name] for name in map(name_of, cuts) if name in known}).save(path)
    write_text(_audio_file(path), audio)
    write_cuts(path, labelled)


def _audio_file(chunk: Path) -> Path:
    return chunk.with_name(f"{chunk.name}.audio.txt")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _join(folder: Path, files: Sequence[Path], output: Path, total: int, config: Config) -> bool:
    if not all(path.exists() for path in files):
        return False
    faulty = [path for path in files if skipped_file(path).exists()]
    skipped = Skipped({name: own for path in faulty for name, own in read_json(skipped_file(path)).items()})
    try:
        skipped.check(total, config.max_skipped_share)
    except ValueError:
        for path in faulty:
            path.unlink()
        raise
    skipped.report(output)
    with atomic(output) as temporary, temporary.open("wb") as joined:
        for path in files:  # gzip files can be put end to end
            joined.write(path.read_bytes() if output.suffix == ".gz" else gzip.decompress(path.read_bytes()))
    shutil.rmtree(folder)
    return True
