"""The one training loop."""

import logging
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lhotse.cut import Cut

from gtc_k2.config import Config
from gtc_k2.data.dataset import Batch, GtcDataset, seed_step
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.sampling import BatchPosition, bucketed_indexes
from gtc_k2.engines.choice import fastest_engine
from gtc_k2.experiment import derived
from gtc_k2.experiment.checkpoints import CHECKPOINT_FILE, TRAINING_FILE, load_progress, save_progress
from gtc_k2.experiment.folder import hold_folder
from gtc_k2.experiment.migration import begun_tokenizer
from gtc_k2.experiment.process_group import process_group
from gtc_k2.files import AnyPath, write_json
from gtc_k2.graphs.core.fsa import import_k2
from gtc_k2.inference.loading import choose_tokenizer, load_recognizer, model_path, new_recognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import FAIR_SAMPLE, Skipped
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.training.ema_teacher import EmaTeacher
from gtc_k2.training.loader import BatchSpec, TrainingBatches
from gtc_k2.training.step import TrainStep
from gtc_k2.training.tensorboard import curves
from gtc_k2.training.validation import validate_labels

logger = logging.getLogger(__name__)


@dataclass
class Progress:
    losses: list[float | None] = field(default_factory=list)  # per utterance, for each step so far
    seen: int = 0
    skipped: dict[str, dict[str, Any]] = field(default_factory=dict)  # see `Skipped`
    place: BatchPosition = field(default_factory=BatchPosition)
    loss_scale: float = 1.0


def train(config: Config, cuts: Iterable[Cut], exp_dir: AnyPath, tokenizer: Tokenizer | None = None) -> Recognizer:
    """Train on transcribed and pseudo-labelled cuts. A second call resumes, or returns the finished model.

    Under ``torchrun``, every process makes the same call.

    Args:
        config: See `load_config`.
        cuts: Read once. Each supervision has a text or stored alternatives.
        exp_dir: Receives the model, ``training.json`` and TensorBoard's logs.
        tokenizer: By default it is learned from the transcripts, or is the pretrained model's.
    """
    folder, corpus = Path(exp_dir), Corpus.of(cuts)
    if not corpus:
        raise ValueError("there are no utterances to train on")
    if config.engine == "k2":
        import_k2()
    config = derived.with_markup(config, corpus, folder)
    tokenizer = tokenizer or begun_tokenizer(folder, config, corpus, choose_tokenizer(config, corpus))
    labeller = Labeller(tokenizer, config.labels)
    settled = derived.with_halvings(derived.with_sample_rate(config, [corpus]), corpus, labeller)
    settled = derived.with_schedule(settled, sum(corpus.durations), process_group().world_size)
    inputs = {"the training data": corpus, "the tokenizer": labeller.tokenizer.fingerprint}
    unused = ("self_training.",) if config.moving_teacher.enabled else ("self_training.", "search.", "moving_")
    is_finished = partial(process_group().on_rank_zero, model_path(folder, config).exists)
    with _threads(config):
        # A run checks the labels and the settings, so it is made before the folder is claimed.
        run = None if is_finished() else _Run(settled, corpus, labeller, folder)
        with hold_folder(folder, settled, inputs | {"the number of processes": process_group().world_size}, unused):
            return load_recognizer(folder, config) if run is None or is_finished() else run.finish()


class _Run:
    def __init__(self, config: Config, corpus: Corpus, labeller: Labeller, folder: Path) -> None:
        self.config, self.corpus, self.folder = config, corpus, folder
        derived.log_markup(corpus, labeller)
        derived.log_layers(config)
        self.chosen, self.screened_out = validate_labels(corpus, labeller, config)
        self.steps = config.training.steps or 0
        seed_step(config.seed, 0)
        self.recognizer = recognizer = new_recognizer(config, labeller.tokenizer)
        augmenter = recognizer.augmenter(config.augment)
        self.dataset = GtcDataset(recognizer.front_end, labeller, config.topology, augmenter, recognizer.subsampling)
        self.learner = TrainStep(recognizer, config)
        self.teacher = EmaTeacher(recognizer, self.dataset, corpus, config) if config.moving_teacher.enabled else None
        self.models = {"model": recognizer.model} | (self.teacher.state if self.teacher else {})

    def finish(self) -> Recognizer:
        checkpoint, learner, skipped = self.folder / CHECKPOINT_FILE, self.learner, self.screened_out
        # What screening skipped was found among all utterances, so it must not count against the first few.
        allowance = math.ceil(len(skipped.by_name) / (self.config.max_skipped_share or 1))
        progress = Progress(skipped=skipped.by_name, loss_scale=learner.loss_scale)
        if checkpoint.exists():
            progress = Progress(**load_progress(checkpoint, self.models, learner.optimizer))
            learner.loss_scale = progress.loss_scale
        self._note_resampling()
        self._note_start(len(progress.losses))
        self.recognizer.model.train()
        self._take_steps(progress, allowance)
        self.recognizer.model.eval()
        process_group().on_rank_zero(partial(self._save_model, progress))
        return self.recognizer

    def _take_steps(self, progress: Progress, allowance: int) -> None:
        config, done, skipped = self.config, len(progress.losses), Skipped(progress.skipped)
        loader = torch.utils.data.DataLoader(
            TrainingBatches(
                self.dataset, config.seed, config.features.cache_megabytes * 2**20 // max(config.workers, 1)
            ),
            batch_size=None,
            sampler=self._requests(done, BatchPosition(*progress.place)),
            collate_fn=_unchanged,
            num_workers=config.workers if self.recognizer.front_end.runs_in_workers else 0,
        )
        loaded, bar = (
            iter(loader),
            progress_bar(f"training {self.folder.name}", unit="step", total=self.steps, initial=done),
        )
        with bar, curves(self.folder / "tensorboard", done + 1, process_group().rank == 0) as log:
            for step in range(done, self.steps):
                batches, rate = [], self._learning_rate(step)
                for result in islice(loaded, config.training.accumulate):
                    if isinstance(result, ValueError):
                        raise result
                    number, progress.place, batch = result
                    batches.append((number, self._relabelled(batch)))
                outcome = self.learner.step(batches, rate)
                if self.teacher:
                    self.teacher.follow(step)
                progress.losses.append(outcome.loss)
                progress.seen, progress.loss_scale = progress.seen + outcome.seen, self.learner.loss_scale
                skipped.add(outcome.faults)
                if progress.seen >= min(FAIR_SAMPLE, len(self.corpus)) or step + 1 == self.steps:
                    skipped.check(min(progress.seen + allowance, len(self.corpus)), config.max_skipped_share)
                values = {"loss": outcome.loss, "learning_rate": rate, "gradient_norm": outcome.gradient_norm}
                log.add(step + 1, values | {"skipped_utterances": len(progress.skipped)})
                if (step + 1) % config.training.save_every == 0:
                    log.flush()
                    state = self.models, self.learner.optimizer, vars(progress)
                    process_group().on_rank_zero(partial(save_progress, self.folder / CHECKPOINT_FILE, *state))
                bar.set_postfix(loss=outcome.loss, refresh=False)
                bar.update()

    def _requests(self, done: int, place: BatchPosition) -> Iterator[BatchSpec]:
        """All processes deal from one endless run of batches, so none runs out before another."""
        settings, (rank, size) = self.config.training, (process_group().rank, process_group().world_size)
        per_step, durations = size * settings.accumulate, self.corpus.durations
        run = bucketed_indexes(
            durations, self.chosen, settings.batch_seconds, settings.buckets, self.config.seed, place
        )
        for step in range(done, self.steps):
            dealt = list(islice(run, per_step))
            relabelled = self.teacher is not None and step >= self.teacher.first_step
            for own in range(rank, per_step, size):
                packed = {index: self.corpus.packed(index) for index in dealt[own][1]}
                yield BatchSpec(step, step * per_step + own, dealt[-1][0], packed, relabelled)

    def _relabelled(self, batch: Batch) -> Batch:
        if self.teacher:
            self.teacher.relabel(batch)
        return batch

    def _learning_rate(self, step: int) -> float:
        """A linear rise, then half a cosine down to 0."""
        peak, warmup = self.config.training.learning_rate or 0.0, self.config.training.warmup_share * self.steps
        if step + 1 <= warmup:
            return peak * (step + 1) / warmup
        return peak * (1 + math.cos(math.pi * max(step - warmup, 0) / (self.steps - warmup))) / 2

    def _note_start(self, done: int) -> None:
        device, engine = self.recognizer.device, self.config.engine
        logger.info(
            "training %s on %s utterances with %d tokens, from step %d to %d, with device=%s and engine=%s",
            *(self.folder, f"{len(self.chosen):,}", len(self.recognizer.tokenizer.symbols) - 1, done, self.steps),
            *(device, fastest_engine(device) if engine == "auto" else engine),
        )

    def _note_resampling(self) -> None:
        rate = self.recognizer.front_end.sample_rate
        lower = sum(count for own, count in self.corpus.sample_rates.items() if own < rate)
        if lower:
            first = next(utterance for utterance in self.corpus if utterance.sampling_rate < rate)
            logger.warning(
                "%d utterances, such as %s, are resampled up to %d Hz", lower, first.supervisions[0].id, rate
            )

    def _save_model(self, progress: Progress) -> None:
        if progress.skipped:
            summary = Skipped(progress.skipped).summary()
            logger.warning("utterances were skipped: %s; %s lists them", summary, self.folder / TRAINING_FILE)
        write_json(self.folder / TRAINING_FILE, asdict(progress))
        self.recognizer.save(model_path(self.folder, self.config))
        (self.folder / CHECKPOINT_FILE).unlink(missing_ok=True)


def _unchanged(result: Any) -> Any:
    return result


@contextmanager
def _threads(config: Config) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(config.threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
