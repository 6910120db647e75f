"""The self-training pipeline: seed model, pseudo-labels, students and scoring."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain
from pathlib import Path

import numpy as np
from lhotse.cut import Cut

from gtc_k2.config import Config, EmaTeacherConfig, SearchConfig, overlaid
from gtc_k2.data.labeller import LabelConfig, Labeller, vocabulary_texts
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import stream_utterances, supervision_of
from gtc_k2.data.transcripts.files import read_written_texts, reference_texts, write_texts
from gtc_k2.experiment import derived
from gtc_k2.experiment.folder import (
    EXPERIMENT_FILE,
    PSEUDO_LABELS_FILE,
    RunInput,
    hold_folder,
    input_files,
    model_digests,
    recorded_settings,
)
from gtc_k2.experiment.migration import begun_tokenizer
from gtc_k2.experiment.process_group import process_group
from gtc_k2.files import AnyPath, file_digest, write_text
from gtc_k2.graphs.formats.lexicon import read_words
from gtc_k2.inference.decoder import make_grammar
from gtc_k2.inference.loading import choose_tokenizer, new_recognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.transcribe import transcribe
from gtc_k2.lm.bigram import bigram_arpa
from gtc_k2.reporting.report import write_report
from gtc_k2.reporting.results import write_results
from gtc_k2.scoring.error_rates import ErrorCounts, count_errors
from gtc_k2.self_training.chunks import write_pseudo_labels
from gtc_k2.self_training.evaluation import check_test_set, scorable_corpus
from gtc_k2.self_training.pseudo_labels import PseudoLabeller
from gtc_k2.tokenizers.base import Tokenizer
from gtc_k2.tokenizers.choice import is_closed, lacks_spaces
from gtc_k2.training.trainer import train

logger = logging.getLogger(__name__)

SelfTrainingResults = dict[str, float | dict[str, Mapping[str, float]]]  # see `self_train`


def self_train(
    config: Config,
    transcribed: Iterable[Cut],
    untranscribed: Iterable[Cut],
    test: Iterable[Cut] | dict[str, Iterable[Cut]],
    exp_dir: AnyPath,
) -> SelfTrainingResults:
    """Train a seed model, pseudo-label with it, train the students and score them. Finished stages are skipped.

    Args:
        config: See `load_config`.
        transcribed: May be empty if the model is pretrained.
        untranscribed: Any text on these cuts is ignored.
        test: Cuts, or several sets by name. If it is empty, nothing is scored and no 1-best student is trained.
        exp_dir: Receives the student in ``gtc``, ``results.json`` and ``report.html``.

    Returns:
        The test WERs in percent under ``seed``, ``one_best`` and ``gtc``. Under ``details``, each of them has its error
        counts or, with several test sets, its WER on each.
    """
    stages = SelfTraining(config, Corpus.of(transcribed), Corpus.of(untranscribed), Path(exp_dir))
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
            stages.student("gtc", config.labels)
        stages.publish(results)
    return results


class SelfTraining:
    """The stages of self-training in ``folder``. Each runs what it needs first, and none is done twice."""

    def __init__(self, config: Config, transcribed: Corpus, untranscribed: Corpus, folder: Path) -> None:
        if not untranscribed:
            raise ValueError("there are no untranscribed utterances")
        if not transcribed and not config.model.pretrained:
            raise ValueError("the seed model needs transcribed utterances, unless model.pretrained names one")
        self.transcribed = transcribed
        self.untranscribed = untranscribed
        self.folder = folder
        if (folder / PSEUDO_LABELS_FILE).exists() and not any(folder.glob(f"**/{EXPERIMENT_FILE}")):
            raise ValueError(f"{folder} holds {PSEUDO_LABELS_FILE} from something else; use a new folder")
        config = derived.with_markup(config, transcribed, folder / "seed")
        self._labels = config.labels
        self._bigram_file = cache(self._write_bigram)
        config = derived.with_sample_rate(config, [transcribed, untranscribed])
        features = replace(config.features, cache_dir=config.features.cache_dir or str(folder / "cache"))
        config = replace(config, features=features)
        self.config, self.tokenizer = self._resolved(config, 0)
        others = config.self_training.other_teachers
        if others is None:  # a teacher with other tokens makes different errors; one with another seed hardly does
            has_words = self.tokenizer.kind == "word" and not config.labels.lexicon
            others = [{"tokens": {"kind": "char"}}] if has_words and self._has_closed_vocabulary else []
            reason = "are the words of a closed vocabulary" if others else "are not the words of a closed vocabulary"
            logger.info("self_training.other_teachers=%s, since the tokens %s", json.dumps(others), reason)
        if config.self_training.bigram is None and not config.search.lm and config.search.method != "greedy":
            closed = self._has_closed_vocabulary
            reason = "closed" if closed else "not closed"
            logger.info("self_training.bigram=%s, since the vocabulary is %s", json.dumps(closed), reason)
        self.teachers = [(self.config, self.tokenizer)] + [
            self._resolved(overlaid(replace(config, seed=config.seed + 1000 * number), settings), number)
            for number, settings in enumerate(others, 1)
        ]
        self.inputs: dict[str, RunInput] = {
            "the transcribed data": transcribed,
            "the untranscribed data": untranscribed,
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
        config, tokenizer = self.teachers[index]
        if config.model.pretrained and (not self.transcribed or config.self_training.seed_steps == 0):
            return new_recognizer(config, tokenizer)
        folder = self._teacher_folder(index)
        steps = config.training.steps if index else config.self_training.seed_steps
        steps = steps or recorded_settings(folder).get("training.steps")  # another release may have derived them
        config = replace(config, training=replace(config.training, steps=steps), moving_teacher=EmaTeacherConfig())
        config = derived.with_schedule(
            config, sum(self.transcribed.durations), process_group().world_size, derived.TEACHER_PATIENCE
        )
        return train(config, self.transcribed, folder, tokenizer)

    def pseudo_labels(self, name: str = PSEUDO_LABELS_FILE) -> Iterator[Cut]:
        """The untranscribed utterances, with the N-best lists of the seed model and the other teachers."""
        return self._labelled(self.seed, self.folder / name)

    def student(self, name: str, labels: LabelConfig, pseudo: Iterable[Cut] | None = None) -> Recognizer:
        """Train a student. Each round starts afresh, since a student with its teacher's weights keeps its errors."""
        labels = replace(labels, markup=self._labels.markup) if labels.markup is None else labels
        config = replace(self.config, labels=labels, search=self._search(self.config))
        pseudo = self.pseudo_labels() if pseudo is None else pseudo

        def trained(folder: Path, cuts: Iterable[Cut]) -> Recognizer:
            return train(config, chain(self.transcribed, cuts), folder, self.tokenizer)

        for number in range(1, config.self_training.rounds):
            folder = self.folder / f"{name}-round-{number}"
            pseudo = self._labelled(partial(trained, folder, pseudo), folder / PSEUDO_LABELS_FILE)
        return trained(self.folder / name, pseudo)

    def students(self) -> dict[str, Callable[[], Recognizer]]:
        """Functions that return the GTC student, and a baseline student that trains on the best hypothesis alone."""
        kinds = {"one_best": replace(self.config.labels, kind="one_best"), "gtc": self.config.labels}
        return {name: cache(partial(self.student, name, labels)) for name, labels in kinds.items()}

    def scored(self, name: str, model: Callable[[], Recognizer], test: Corpus, search: SearchConfig) -> ErrorCounts:
        """Count the errors in ``NAME.txt``. If that file is missing, ``model()`` decodes ``test`` into it first."""
        path = self.folder / f"{name}.txt"
        if not process_group().on_rank_zero(path.exists):
            recognizer = model()
            share = self.config.max_skipped_share
            process_group().on_rank_zero(lambda: write_texts(path, transcribe(recognizer, test, search, share)))
        return count_errors(reference_texts(test), read_written_texts(path))

    def publish(self, results: SelfTrainingResults) -> None:
        """Write ``results.json`` and ``report.html``."""
        process_group().on_rank_zero(lambda: write_results(self.folder, results))
        process_group().on_rank_zero(lambda: write_report(self.folder, self.config))

    def _teacher_folder(self, index: int) -> Path:
        return self.folder / (f"teacher-{index + 1}" if index else "seed")

    def _resolved(self, config: Config, index: int) -> tuple[Config, Tokenizer]:
        if index:
            logger.info("for teacher %d:", index + 1)
        tokenizer = choose_tokenizer(config, self.transcribed)
        tokenizer = begun_tokenizer(self._teacher_folder(index), config, self.transcribed, tokenizer)
        make_grammar(tokenizer, config.search)  # a faulty file should fail before the training
        return derived.with_halvings(config, self.transcribed, Labeller(tokenizer, config.labels)), tokenizer

    def _labelled(self, first_teacher: Callable[[], Recognizer], path: Path) -> Iterator[Cut]:
        if not process_group().on_rank_zero(path.exists):
            teachers = [first_teacher(), *map(self.seed, range(1, len(self.teachers)))]
            labeller = PseudoLabeller(teachers, self.config, [self._search(config) for config, _ in self.teachers])
            write_pseudo_labels(labeller, self.untranscribed, self.untranscribed.digest, path)
        return stream_utterances(path, allow_commands=True)  # any commands were allowed when the cuts were read

    def _search(self, config: Config) -> SearchConfig:
        """The search for pseudo-labels, with a bigram model of the transcripts where that is wanted."""
        search = config.search
        wanted = config.self_training.bigram
        if search.lm or search.method == "greedy" or not (self._has_closed_vocabulary if wanted is None else wanted):
            return search
        return replace(search, lm=str(self._bigram_file(search.lexicon or search.words)))

    def _write_bigram(self, word_list: str | None) -> Path:
        text = bigram_arpa(self._texts(), read_words(word_list) if word_list else [])
        path = self.folder / f"bigram-{hashlib.sha256(text.encode()).hexdigest()[:8]}.arpa"
        process_group().on_rank_zero(lambda: write_text(path, text))
        return path

    @cached_property
    def _has_closed_vocabulary(self) -> bool:
        words = Counter(word for text in self._texts() for word in text.split())
        return bool(words) and is_closed(words) and (self.tokenizer.kind == "word" or not lacks_spaces(words))

    def _texts(self) -> Iterator[str]:
        return vocabulary_texts(map(supervision_of, self.transcribed), replace(self._labels, lexicon=None))
