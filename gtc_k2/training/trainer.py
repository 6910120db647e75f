"""The training loop, which serves supervised training and every stage of self-training."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from lhotse.cut import Cut

from gtc_k2.config import SMALL_BATCH_SECONDS, Config
from gtc_k2.data.dataset import Batch, GtcDataset, seed_step
from gtc_k2.data.features.cut_transforms import CutTransform, CutTransforms, describe
from gtc_k2.data.features.stored import with_stored_features
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.sampling import BatchPosition, bucketed_indexes
from gtc_k2.engines.choice import fastest_engine
from gtc_k2.experiment import derived
from gtc_k2.experiment.checkpoints import (
    CHECKPOINT_FILE,
    TRAINING_FILE,
    DevScore,
    load_progress,
    load_weights,
    save_progress,
)
from gtc_k2.experiment.folder import DEV_INPUT, TRANSFORMS_INPUT, RunInput, hold_folder, recorded_settings
from gtc_k2.experiment.migration import with_begun_text
from gtc_k2.experiment.model_size import with_size_of
from gtc_k2.experiment.process_group import process_group
from gtc_k2.files import AnyPath, remove, write_json
from gtc_k2.graphs.core.fsa import import_k2
from gtc_k2.inference.loading import load_recognizer, model_path, new_recognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import FAIR_SAMPLE, Skipped, SkipRecord
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.training.dev_set import DevSet
from gtc_k2.training.ema_teacher import EmaTeacher, Relabelling
from gtc_k2.training.held_out import check_test_set, scorable_corpus
from gtc_k2.training.loader import BatchSpec, TrainingBatches
from gtc_k2.training.objectives.planning import planned
from gtc_k2.training.objectives.requirements import denominator_arpa
from gtc_k2.training.setup import settled_model
from gtc_k2.training.step import TrainStep
from gtc_k2.training.student_sources import with_student_sources
from gtc_k2.training.tensorboard import scalar_log
from gtc_k2.training.validation import validate_labels

logger = logging.getLogger(__name__)

T = TypeVar("T")

_BEST_WEIGHTS_FOLDER = "best_weights"


@dataclass
class Progress:
    """How far a run has come. The field names are the keys of ``training.json`` and of checkpoints."""

    losses: list[float | None] = field(default_factory=list)  # per utterance, for each step so far
    seen: int = 0  # utterances
    skipped: dict[str, SkipRecord] = field(default_factory=dict)
    place: BatchPosition = field(default_factory=BatchPosition)  # the sampler's position
    loss_scale: float = 1.0
    dev: list[DevScore] = field(default_factory=list)
    chosen: DevScore | None = None  # the finished model's score, if there is a dev set


class _Options(NamedTuple):
    """The keyword arguments of `train`."""

    dev: Corpus
    cut_transforms: Sequence[CutTransform]
    start_from: Recognizer | None
    relabelling: Relabelling | None


def train(
    config: Config,
    cuts: Iterable[Cut],
    exp_dir: AnyPath,
    tokenizer: Tokenizer | None = None,
    *,
    dev: Iterable[Cut] = (),
    cut_transforms: Sequence[CutTransform] = (),
    start_from: Recognizer | None = None,
    relabelling: Relabelling | None = None,
) -> Recognizer:
    """Train on transcribed and pseudo-labelled cuts. A second call resumes, or returns the finished model.

    Under ``torchrun``, every process makes the same call.

    Args:
        config: See `load_config`.
        cuts: Read once. Each supervision has a text or stored alternatives.
        exp_dir: Receives the model, ``training.json`` and TensorBoard's logs.
        tokenizer: By default it is learned from the transcripts, or is the pretrained model's.
        dev: Held-out cuts with text. They are scored during the run, and choose the weights that it ends with.
        cut_transforms: Lhotse's, such as ``PerturbSpeed`` and ``CutMix``, applied to each batch. The run seeds them.
        start_from: A model of the same shape and tokens, whose weights the run starts with.
        relabelling: Renews the labels during the run, as `self_train` does.
    """
    folder = Path(exp_dir)
    corpus = Corpus.of(cuts)
    if not corpus:
        raise ValueError("there are no utterances to train on")
    if config.engine == "k2":
        import_k2()
    config = derived.with_label_kind(derived.with_markup(with_begun_text(folder, config), corpus, folder), folder)
    if tokenizer is None and start_from is not None:
        tokenizer = start_from.tokenizer
    resolved = with_size_of(config, start_from.config, start_from.front_end.size) if start_from else config
    resolved, tokenizer = settled_model(derived.with_sample_rate(resolved, [corpus]), [corpus], folder, tokenizer)
    labeller = Labeller(tokenizer, config.labels)
    resolved = derived.with_schedule(resolved, tokenizer, sum(corpus.durations), folder)
    dev_corpus = scorable_corpus(dev)
    if dev_corpus:
        is_resumed = bool(recorded_settings(folder))
        check = partial(check_test_set, "the dev set", dev_corpus, {"training": corpus}, tokenizer, config, is_resumed)
        process_group().on_rank_zero(check)
    inputs: dict[str, RunInput] = {
        "the training data": corpus,
        DEV_INPUT: dev_corpus or None,
        TRANSFORMS_INPUT: describe(cut_transforms) or None,
        "the tokenizer": labeller.tokenizer.fingerprint,
        "the number of processes": process_group().world_size,
    }
    if start_from is not None:
        inputs["the starting weights"] = start_from.digest()
    is_finished = partial(process_group().on_rank_zero, model_path(folder, config).exists)
    with _threads(config):
        # A run checks the labels and the settings, so it is made before the folder is claimed.
        options = _Options(dev_corpus, cut_transforms, start_from, relabelling)
        run = None if is_finished() else _TrainingRun(resolved, corpus, labeller, folder, options)
        unused = ("self_training.",) if dev_corpus else ("self_training.", "search.")
        with hold_folder(folder, resolved, inputs, unused):
            return load_recognizer(folder, config) if run is None or is_finished() else run.finish()


class _TrainingRun:
    """One training run in a folder: its data, acoustic model, train step, EMA teacher and dev set."""

    def __init__(self, config: Config, corpus: Corpus, labeller: Labeller, folder: Path, options: _Options) -> None:
        dev, cut_transforms, start_from, relabelling = options
        self.config = config
        self.corpus = corpus
        self.folder = folder
        derived.log_markup(corpus, labeller)
        derived.log_layers(config)
        self.indexes, self.invalid = validate_labels(corpus, labeller, config)
        # Validation saw all utterances, so those that it skipped must not count against the first few batches.
        self.allowance = math.ceil(len(self.invalid.by_name) / (config.max_skipped_share or 1))
        self.steps = config.training.steps or 0
        self.transforms = CutTransforms.of(config.augment, cut_transforms, corpus, config.features.allow_commands)
        if config.augment.noise or cut_transforms:  # the cache of frozen layers would grow with every random mixture
            config = replace(config, features=replace(config.features, cache_dir=None))
        seed_step(config.seed, 0)
        arpa = denominator_arpa(corpus, labeller) if config.objective == "mmi" else None
        self.recognizer = recognizer = new_recognizer(config, labeller.tokenizer, arpa)
        if start_from is not None:
            if start_from.is_ctc != recognizer.is_ctc:
                kind = "no transducer" if start_from.is_ctc else "a transducer"
                raise ValueError(f"the model to start from is {kind}, and the run has objective={config.objective}")
            if start_from.tokenizer.fingerprint != labeller.tokenizer.fingerprint:
                raise ValueError("the model to start from has other tokens than the run")
            load_weights(recognizer.model, start_from.model.state_dict(), "the model to start from")
        if relabelling is None and (start_from is not None or config.model.pretrained):
            labeller.config = with_student_sources(labeller.config, recognizer, corpus)
        augmenter = recognizer.augmenter(config.augment)
        front_end = with_stored_features(recognizer.front_end, corpus)
        topology = replace(config.topology, merge_repeated=recognizer.merge_repeated)
        context = None if recognizer.is_ctc else config.transducer.context
        self.dataset = GtcDataset(front_end, labeller, topology, augmenter, recognizer.subsampling, context=context)
        self.train_step = TrainStep(recognizer, config)
        self.dev = DevSet(dev, recognizer, config, folder / _BEST_WEIGHTS_FOLDER) if dev else None
        self.relabelling = relabelling
        self.teacher = EmaTeacher(recognizer) if relabelling and relabelling.times else None
        self.models = {"model": recognizer.model} | ({"teacher": self.teacher.recognizer.model} if self.teacher else {})

    def finish(self) -> Recognizer:
        """Train from the last checkpoint, or from the start, to the last step, and save the model."""
        checkpoint = self.folder / CHECKPOINT_FILE
        progress = Progress(skipped=dict(self.invalid.by_name), loss_scale=self.train_step.loss_scale)
        if checkpoint.exists():
            progress = Progress(**load_progress(checkpoint, self.models, self.train_step.optimizers))
            self.train_step.loss_scale = progress.loss_scale
        self._log_resampling()
        self._log_start(len(progress.losses))
        self.recognizer.model.train()
        self._run_intervals(progress)
        self.recognizer.model.eval()
        if self.dev:
            progress.chosen = self.dev.choose(progress.dev)
        process_group().on_rank_zero(partial(self._save_model, progress))
        return self.recognizer

    def _run_intervals(self, progress: Progress) -> None:
        """Take the remaining steps, in intervals that each begin with a relabelling, but for the first."""
        done = len(progress.losses)
        intervals = min(1 + (self.relabelling.times if self.relabelling else 0), self.steps)
        bounds = [self.steps * number // intervals for number in range(intervals + 1)]
        bar = progress_bar(f"training {self.folder.name}", unit="step", total=self.steps, initial=done)
        with bar, scalar_log(self.folder / "tensorboard", done + 1, process_group().rank == 0) as log:
            for number, (start, end) in enumerate(pairwise(bounds)):
                if end <= done:
                    continue
                if number and self.relabelling and self.teacher:
                    self.corpus = Corpus(self.relabelling.relabel(self.teacher.recognizer, number))
                    self.indexes, _ = validate_labels(self.corpus, self.dataset.labeller, self.config)
                for step, batches in self._batches(range(max(start, done), end), progress):
                    log.add(step + 1, self._take_step(step, batches, progress))
                    if self.dev and step + 1 in self.dev.due_steps:
                        score = self.dev.evaluate(step + 1)
                        progress.dev.append(score)
                        log.add(step + 1, {"dev_wer": score["wer"], "dev_cer": score["cer"]})
                    # With a checkpoint before each relabelling, a resumed run labels with the same teacher.
                    if (step + 1) % self.config.training.save_every == 0 or step + 1 == end < self.steps:
                        log.flush()
                        self._save_checkpoint(progress)
                    bar.set_postfix(loss=progress.losses[-1], refresh=False)
                    bar.update()

    def _batches(self, steps: range, progress: Progress) -> Iterator[tuple[int, list[tuple[int, Batch]]]]:
        """Each of these steps with its numbered batches. ``progress`` follows the sampler's position."""
        config = self.config
        cache_bytes = config.features.cache_megabytes * 2**20 // max(config.workers, 1)
        workers = config.workers if self.recognizer.front_end.runs_in_workers else 0
        # Without workers, planning is better left to the loss, which does it while the GPU runs the model.
        plans_for_cuda = workers > 0 and self._engine() == "cuda"
        plan = partial(planned, denominator=self.train_step.objective.denominator) if plans_for_cuda else None
        loader = torch.utils.data.DataLoader(
            TrainingBatches(self.dataset, config.seed, cache_bytes, self.transforms, plan),
            batch_size=None,
            sampler=self._batch_specs(steps, BatchPosition(*progress.place)),
            collate_fn=_unchanged,
            num_workers=workers,
        )
        loaded = iter(loader)
        for step in steps:
            batches = []
            for result in islice(loaded, config.training.accumulate):
                if isinstance(result, ValueError):
                    raise result
                number, progress.place, batch = result
                batches.append((number, batch))
            yield step, batches

    def _take_step(self, step: int, batches: list[tuple[int, Batch]], progress: Progress) -> dict[str, float | None]:
        """Update the model, the teacher and ``progress``, and return the step's values for TensorBoard."""
        rate = self._learning_rate(step)
        outcome = self.train_step.step(batches, rate)
        if self.teacher:
            self.teacher.update(step + 1)
        progress.losses.append(outcome.loss)
        progress.seen += outcome.seen
        progress.loss_scale = self.train_step.loss_scale
        skipped = Skipped(progress.skipped)
        skipped.add(outcome.faults)
        if progress.seen >= min(FAIR_SAMPLE, len(self.corpus)) or step + 1 == self.steps:
            skipped.check(min(progress.seen + self.allowance, len(self.corpus)), self.config.max_skipped_share)
        return {
            "loss": outcome.loss,
            "learning_rate": rate,
            "gradient_norm": outcome.gradient_norm,
            "skipped_utterances": len(progress.skipped),
        }

    def _batch_specs(self, steps: range, position: BatchPosition) -> Iterator[BatchSpec]:
        """This rank's batches. All ranks take turns in one endless sequence, so none runs out before another."""
        settings = self.config.training
        group = process_group()
        per_step = group.world_size * settings.accumulate
        seconds = settings.batch_seconds or SMALL_BATCH_SECONDS
        sampler = bucketed_indexes(
            self.corpus.durations, self.indexes, seconds, settings.buckets, self.config.seed, position
        )
        for step in steps:
            positions, batches = zip(*islice(sampler, per_step), strict=True)
            for number in range(group.rank, per_step, group.world_size):
                packed = {index: self.corpus.packed(index) for index in batches[number]}
                yield BatchSpec(step, step * per_step + number, positions[-1], packed)

    def _learning_rate(self, step: int) -> float:
        """A linear warm-up, then cosine decay to 0."""
        # Torch's LinearLR and CosineAnnealingLR give these rates only if the warm-up is a whole number of steps. With
        # 85 steps, and so 8.5 of warm-up, their rates would be 6% off, and a stored run would resume to other weights.
        peak = self.config.training.learning_rate or 0.0
        warmup = self.config.training.warmup_share * self.steps
        if step + 1 <= warmup:
            return peak * (step + 1) / warmup
        return peak * (1 + math.cos(math.pi * max(step - warmup, 0) / (self.steps - warmup))) / 2

    def _engine(self) -> str:
        return fastest_engine(self.recognizer.device) if self.config.engine == "auto" else self.config.engine

    def _log_start(self, done: int) -> None:
        logger.info(
            "training %s on %s utterances with %d tokens, from step %d to %d, with device=%s and engine=%s",
            *(self.folder, f"{len(self.indexes):,}", len(self.recognizer.tokenizer.symbols) - 1, done, self.steps),
            *(self.recognizer.device, self._engine()),
        )

    def _log_resampling(self) -> None:
        rate = self.recognizer.front_end.sample_rate
        upsampled = sum(count for source_rate, count in self.corpus.sample_rates.items() if source_rate < rate)
        if upsampled:
            first = next(utterance for utterance in self.corpus if utterance.sampling_rate < rate)
            logger.warning(
                "%d utterances, such as %s, are resampled up to %d Hz", upsampled, first.supervisions[0].id, rate
            )

    def _save_checkpoint(self, progress: Progress) -> None:
        state = self.models, self.train_step.optimizers, vars(progress)
        process_group().on_rank_zero(partial(save_progress, self.folder / CHECKPOINT_FILE, *state))
        if self.dev and progress.dev:
            self.dev.discard_worse(progress.dev)

    def _save_model(self, progress: Progress) -> None:
        if progress.skipped:
            summary = Skipped(progress.skipped).summary()
            logger.warning("utterances were skipped: %s; %s lists them", summary, self.folder / TRAINING_FILE)
        write_json(self.folder / TRAINING_FILE, asdict(progress))
        self.recognizer.save(model_path(self.folder, self.config))
        (self.folder / CHECKPOINT_FILE).unlink(missing_ok=True)
        if self.dev:
            remove(self.folder / _BEST_WEIGHTS_FOLDER)


def _unchanged(result: T) -> T:
    return result


@contextmanager
def _threads(config: Config) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(config.threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
