"""The self-training pipeline: seed model, pseudo-labels, students and scoring."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
from lhotse.cut import Cut

from gtc_k2.config import Config, SearchConfig
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import stream_utterances, write_cuts
from gtc_k2.data.transcripts.files import read_written_texts, write_texts
from gtc_k2.experiment import derived
from gtc_k2.experiment.folder import DEV_INPUT, RunInput, hold_folder, input_files, model_digests, recorded_settings
from gtc_k2.experiment.migration import with_begun_method, with_begun_text
from gtc_k2.experiment.model_size import with_recorded_size
from gtc_k2.experiment.process_group import process_group
from gtc_k2.experiment.record import EXPERIMENT_FILE, PSEUDO_LABELS_FILE
from gtc_k2.files import AnyPath, file_digest, remove
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.transcribe import transcribe
from gtc_k2.reporting.report import write_report
from gtc_k2.reporting.results import write_results
from gtc_k2.scoring.error_rates import ErrorCounts
from gtc_k2.self_training.calibrated_cuts import calibrated
from gtc_k2.self_training.calibration import CalibrationTarget
from gtc_k2.self_training.teachers import Teachers
from gtc_k2.training.ema_teacher import Relabelling
from gtc_k2.training.held_out import check_test_set, errors_on, scorable_corpus
from gtc_k2.training.trainer import train

# Where the teachers disagree, the student soon knows the speech better than they do, and they would hold it back. They
# then take part in only this share of the relabellings.
_EARLY_SHARE = 0.3

SelfTrainingResults = dict[str, float | dict[str, Mapping[str, float]]]  # see `self_train`


def self_train(
    config: Config,
    transcribed: Iterable[Cut],
    untranscribed: Iterable[Cut],
    test: Iterable[Cut] | dict[str, Iterable[Cut]],
    exp_dir: AnyPath,
    *,
    dev: Iterable[Cut] = (),
) -> SelfTrainingResults:
    """Train the teachers, pseudo-label with them, train the students and score them. Finished stages are skipped.

    Args:
        config: See `load_config`.
        transcribed: May be empty if the model is pretrained.
        untranscribed: Any text on these cuts is ignored.
        test: Cuts, or several sets by name. If it is empty, nothing is scored and no 1-best student is trained.
        exp_dir: Receives the student in ``gtc``, ``results.json`` and ``report.html``.
        dev: Held-out cuts with text, which choose the final weights of each teacher and student, as in `train`.

    Returns:
        The test WERs in percent under ``seed``, ``one_best`` and ``gtc``. Under ``details``, each of them has its error
        counts or, with several test sets, its WER on each.
    """
    stages = SelfTraining(config, Corpus.of(transcribed), Corpus.of(untranscribed), Path(exp_dir), dev)
    named_cuts = test if isinstance(test, dict) else {"test": test}
    tests = {name: corpus for name, cuts in named_cuts.items() if (corpus := stages.test_set(name, cuts))}
    with hold_folder(stages.folder, config, stages.inputs | {"the test data": list(tests.values())}):
        details: dict[str, Mapping[str, float]] = {}
        results: SelfTrainingResults = {"details": details}
        if tests:
            for name, model in ({"seed": stages.seed} | stages.students()).items():
                errors = {
                    part: stages.scored(f"{name}/{part}", model, corpus, config.search)
                    for part, corpus in tests.items()
                }
                total = ErrorCounts(np.concatenate([counts.by_utterance for counts in errors.values()]), [])
                by_part = {part: round(counts.rate, 2) for part, counts in errors.items()}
                results[name] = round(total.rate, 2)
                details[name] = by_part if len(tests) > 1 else total.summary()
        else:
            stages.students()["gtc"]()
        stages.publish(results)
    return results


class SelfTraining:
    """The stages of self-training in ``folder``. Each runs what it needs first, and none is done twice."""

    def __init__(
        self, config: Config, transcribed: Corpus, untranscribed: Corpus, folder: Path, dev: Iterable[Cut] = ()
    ) -> None:
        if not untranscribed:
            raise ValueError("there are no untranscribed utterances")
        if not transcribed and not config.model.pretrained:
            raise ValueError("the seed model needs transcribed utterances, unless model.pretrained names one")
        self.transcribed = transcribed
        self.untranscribed = untranscribed
        self.folder = folder
        self._dev = scorable_corpus(dev)
        if (folder / PSEUDO_LABELS_FILE).exists() and not any(folder.glob(f"**/{EXPERIMENT_FILE}")):
            raise ValueError(f"{folder} holds {PSEUDO_LABELS_FILE} from something else; use a new folder")
        config = derived.with_markup(
            with_begun_text(folder, with_begun_method(folder, config)), transcribed, folder / "seed"
        )
        config = derived.with_sample_rate(with_recorded_size(config, folder), [transcribed, untranscribed])
        features = replace(config.features, cache_dir=config.features.cache_dir or str(folder / "cache"))
        self._teachers = Teachers(replace(config, features=features), transcribed, untranscribed, self._dev, folder)
        self.teachers = self._teachers.settings
        self.config, self.tokenizer = self.teachers[0]
        self.inputs: dict[str, RunInput] = {
            "the transcribed data": transcribed,
            "the untranscribed data": untranscribed,
            DEV_INPUT: self._dev or None,
        }
        for number, (teacher, _) in enumerate(self.teachers[1:], 2):
            digests = [*map(file_digest, input_files(teacher)), *model_digests(teacher).values()]
            self.inputs[f"the files of teacher {number}"] = digests

    def test_set(self, name: str, cuts: Iterable[Cut]) -> Corpus:
        """The cuts as a corpus, after a check for whatever would make their WER meaningless."""
        test = scorable_corpus(cuts)
        training = {"transcribed": self.transcribed, "untranscribed": self.untranscribed}
        is_resumed = bool(recorded_settings(self.folder))
        process_group().on_rank_zero(
            lambda: check_test_set(name, test, training, self.tokenizer, self.config, is_resumed)
        )
        return test

    def seed(self, index: int = 0) -> Recognizer:
        """The seed model, or one of the other teachers. Without transcripts, a pretrained model is used as it is."""
        return self._teachers.model(index)

    def pseudo_labels(self, name: str = PSEUDO_LABELS_FILE) -> Iterator[Cut]:
        """The untranscribed utterances, with the uncalibrated N-best lists of the seed model and the other teachers."""
        config = derived.with_label_kind(self.config, self.folder, "nbest")
        return self._teachers.labelled(self.folder / name, lambda: [self.seed(), *self._teachers.others()], config)

    def student(self, name: str, labels: LabelConfig, pseudo: Iterable[Cut] | None = None) -> Recognizer:
        """Train a student in the folder ``name``, on the transcripts and on labels that are calibrated and renewed.

        It starts from the seed model, unless relabelling is turned off.

        Args:
            name: The folder.
            labels: How its N-best lists become graphs.
            pseudo: Pseudo-labelled cuts to train on as they are, in place of that.
        """
        labels = replace(labels, markup=self.config.labels.markup) if labels.markup is None else labels
        config = derived.with_label_kind(replace(self.config, labels=labels), self.folder, "nbest")
        folder = self.folder / name
        seed = None if config.self_training.relabellings == 0 else self.seed()
        trained = partial(train, exp_dir=folder, tokenizer=self.tokenizer, dev=self._dev, start_from=seed)
        if pseudo is not None:
            return trained(config, chain(self.transcribed, pseudo))
        corpus = Corpus(chain(self.transcribed, self._first_labels(config, folder)))
        seconds = sum(corpus.durations)
        config = derived.with_schedule(config, self.tokenizer, seconds, folder)
        times = derived.relabellings(config, seconds, process_group().world_size)
        return trained(config, corpus, relabelling=Relabelling(times, partial(self._relabelled, config, folder, times)))

    def students(self) -> dict[str, Callable[[], Recognizer]]:
        """Functions that return the GTC student, and a baseline with the same teachers, steps and starting weights.

        The baseline keeps the teachers' first best hypotheses, since on AN4 it gains nothing from renewing them.
        """
        one_best = replace(self.config.labels, kind="one_best")
        return {
            "one_best": cache(lambda: self.student("one_best", one_best, self.pseudo_labels())),
            "gtc": cache(lambda: self.student("gtc", self.config.labels)),
        }

    def scored(self, name: str, model: Callable[[], Recognizer], test: Corpus, search: SearchConfig) -> ErrorCounts:
        """Count the errors in ``NAME.txt``. If that file is missing, ``model()`` decodes ``test`` into it first."""
        path = self.folder / f"{name}.txt"
        if not process_group().on_rank_zero(path.exists):
            recognizer = model()
            share = self.config.max_skipped_share
            process_group().on_rank_zero(lambda: write_texts(path, transcribe(recognizer, test, search, share)))
        return errors_on(test, read_written_texts(path), self.tokenizer, self.config)

    def publish(self, results: SelfTrainingResults) -> None:
        """Write ``results.json`` and ``report.html``."""
        process_group().on_rank_zero(lambda: write_results(self.folder, results))
        process_group().on_rank_zero(lambda: write_report(self.folder, self.config))

    def _first_labels(self, config: Config, folder: Path) -> Iterator[Cut]:
        """The teachers' labels, calibrated. They are kept, since a resumed run must find the very same scores."""
        labels = self.pseudo_labels()
        if self._token_counts is None:
            return labels
        path = folder / _labels_file(0)
        read_cuts = partial(stream_utterances, self.folder / PSEUDO_LABELS_FILE, allow_commands=True)
        cuts = calibrated(read_cuts, CalibrationTarget(self._token_counts), config.labels.score_scale)
        process_group().on_rank_zero(lambda: None if path.exists() else write_cuts(path, cuts))
        return stream_utterances(path, allow_commands=True)

    def _relabelled(self, config: Config, folder: Path, times: int, teacher: Recognizer, number: int) -> Iterator[Cut]:
        """All cuts to train on after a relabelling, in which the EMA teacher takes the seed model's place."""

        is_early = number <= _EARLY_SHARE * times
        counts = self._token_counts
        target = (
            None if counts is None else CalibrationTarget(counts, is_teacher_adapted=number > 1 + _EARLY_SHARE * times)
        )

        def teachers() -> list[Recognizer]:
            return [teacher, *self._teachers.others()] if is_early or self._teachers.agree else [teacher]

        def remove_previous() -> None:
            for path in folder.glob(f"*{_labels_file(number - 1)}*") if number > 1 else []:
                remove(path)  # a kill may have left its chunks

        config = replace(config, labels=replace(config.labels, optimize=False))  # the loader's workers will do that
        labels = self._teachers.labelled(folder / _labels_file(number), teachers, config, target)
        process_group().on_rank_zero(remove_previous)
        return chain(self.transcribed, labels)

    @property
    def _token_counts(self) -> np.ndarray | None:
        """What calibration aims at, or None if there is to be none."""
        if not (self.config.self_training.calibrate and self.transcribed):
            return None
        return self._teachers.token_counts


def _labels_file(relabelling: int) -> str:
    return f"labels-{relabelling:02}.jsonl.gz"
