"""Pseudo-labelling: the N-best lists of one or more teachers, stored on the supervisions of utterances."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lhotse.cut import Cut

from gtc_k2.config import Config, SearchConfig
from gtc_k2.data.dataset import seed_step
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.io import name_of, supervision_of, with_supervision
from gtc_k2.data.manifests.stored_labels import (
    UNKNOWN_MODEL,
    Alternative,
    Source,
    joined_sources,
    source_entries,
    with_hypotheses,
    with_pseudo_labels,
)
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.errors import Unusable
from gtc_k2.inference.loading import Teacher
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.transcribe import text_decoder
from gtc_k2.inference.windows import is_long, utterance_batches
from gtc_k2.self_training.ensemble import Features, TeacherEnsemble, can_join
from gtc_k2.skipping import Skipped

logger = logging.getLogger(__name__)


class RejectedText(Unusable):
    """Every teacher's output for the utterance was a loop, or words where it heard no speech."""

    cause = "only loops or invented text"
    advice = "check that the audio holds speech, and set model.language"
    is_expected = True


class PseudoLabeller:
    """A callable that decodes utterances with one or more teachers, and stores the N-best lists on them.

    CTC models and transducers that share their letters form an ensemble, whose labels also hold the first one's token
    ids. With a sequence-to-sequence model among them, or other letters, each teacher is a source of text alone.

    Args:
        teachers: From `load_teacher`, `load_recognizer` or `train`.
        config: The settings.
        searches: One for each teacher; by default ``config.search``.
    """

    def __init__(
        self, teachers: Sequence[Teacher], config: Config, searches: Sequence[SearchConfig] | None = None
    ) -> None:
        self.teachers = teachers
        self.config = replace(config, labels=config.labels.resolved())
        self.statistics: Counter[str] = Counter()
        self.skipped = Skipped()
        searches = searches or [config.search] * len(teachers)
        self.ctc_teachers = [teacher for teacher in teachers if isinstance(teacher, Recognizer)]
        self.has_tokens = len(self.ctc_teachers) == len(teachers) and can_join(self.ctc_teachers, searches)
        if self.has_tokens:
            self.tokenizer = self.ctc_teachers[0].tokenizer
            self._ensemble = TeacherEnsemble(self.ctc_teachers, searches, config)
            self._labeller = Labeller(self.tokenizer, config.labels)
        else:
            self._text_decoders = [*map(text_decoder, teachers, searches)]

    def __call__(self, utterances: Sequence[Cut], chunk: int = 0) -> list[Cut]:
        """Copies of the utterances with their N-best lists, and the best hypothesis as text.

        Utterances that get no list are left out, and noted in ``skipped``. ``chunk`` seeds whatever is random.
        """
        seed_step(self.config.seed, chunk)
        labelled = self._with_tokens(utterances) if self.has_tokens else self._with_texts(utterances)
        return [labelled[index] for index in sorted(labelled)]

    def _with_tokens(self, utterances: Sequence[Cut]) -> dict[int, Cut]:
        labelled = {}
        for indexes in utterance_batches(utterances, self.config.search.batch_seconds):
            if is_long(first := utterances[indexes[0]]):
                with self.skipped.catching(name_of(first)):
                    labelled[indexes[0]] = self._labelled(first, self._ensemble.of_long(first))
                continue
            batch = {index: features for index in indexes if (features := self._features(utterances[index]))}
            decoded = self._ensemble(list(batch.values()), self.config.search.merge)
            for index, lists in zip(batch, decoded, strict=True):
                labelled[index] = self._labelled(utterances[index], lists)
        return labelled

    def _with_texts(self, utterances: Sequence[Cut]) -> dict[int, Cut]:
        """A teacher whose output for an utterance was rejected is no source of it."""
        sources: dict[int, list[list[Alternative]]] = {index: [] for index in range(len(utterances))}
        for number, (teacher, decode) in enumerate(zip(self.teachers, self._text_decoders, strict=True), 1):
            origin = teacher.origin or Source(name=f"teacher {number}", model=UNKNOWN_MODEL)
            readable = list(sources)
            decoded = dict(decode([utterances[index] for index in readable], self.skipped))
            sources = {readable[position]: sources[readable[position]] for position in decoded}
            for position, nbest in decoded.items():
                if nbest.is_whole:
                    sources[readable[position]].append(source_entries(nbest.texts, nbest.scores, **origin))
            if rejected := sum(not nbest.is_whole for nbest in decoded.values()):
                logger.info("%s wrote a loop or invented text for %d utterances", origin["name"], rejected)
        labelled = {}
        for index, lists in sources.items():
            supervision = supervision_of(utterances[index])
            with self.skipped.catching(supervision.id):
                if not lists:
                    raise RejectedText(f"utterance {supervision.id}: the model wrote a loop or invented text")
                supervision = with_pseudo_labels(supervision, alternatives=joined_sources(lists))
                labelled[index] = with_supervision(utterances[index], supervision)
        return labelled

    def _features(self, utterance: Cut) -> Features:
        front_ends = {teacher.front_end.identity: teacher.front_end for teacher in self.ctc_teachers}
        with self.skipped.catching(name_of(utterance)):
            return {identity: front_end(utterance) for identity, front_end in front_ends.items()}
        return {}

    def _labelled(self, utterance: Cut, lists: list[list[Hypothesis]]) -> Cut:
        origins = [teacher.origin for teacher in self.teachers]
        if len(lists) < len(origins):  # one rescored list, which no single model wrote
            names = " + ".join(origin["name"] for origin in origins if origin)
            origins = [Source(name=names, model=names) if names else Source()]
        supervision = with_hypotheses(supervision_of(utterance), lists, self.tokenizer, origins)
        if self.config.labels.optimize:
            supervision, before, after, within_budget = self._labeller.with_optimized_graph(supervision)
            self.statistics.update(graphs=1, before=before, after=after, over_budget=not within_budget)
        return with_supervision(utterance, supervision)
