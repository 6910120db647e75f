"""Pseudo-labelling: the N-best lists of one or more teachers, stored on the supervisions of utterances."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from lhotse.cut import Cut

from gtc_k2.config import Config, SearchConfig
from gtc_k2.data.dataset import seed_step
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.io import name_of, supervision_of, with_supervision
from gtc_k2.data.manifests.stored_labels import with_hypotheses
from gtc_k2.data.sampling import by_duration
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.self_training.ensemble import Features, TeacherEnsemble
from gtc_k2.skipping import Skipped


class PseudoLabeller:
    """A callable that decodes utterances with one or more teachers, and stores the N-best lists on them.

    Args:
        teachers: The labels are in the first one's tokens.
        config: The settings.
        searches: One for each teacher; by default ``config.search``.
    """

    def __init__(
        self, teachers: Sequence[Recognizer], config: Config, searches: Sequence[SearchConfig] | None = None
    ) -> None:
        self.teachers = teachers
        self.config = replace(config, labels=config.labels.resolved())
        self.tokenizer = teachers[0].tokenizer
        self.lists = len(teachers) * config.search.passes  # N-best lists per utterance, before any rescoring
        self._ensemble = TeacherEnsemble(teachers, searches or [config.search] * len(teachers), config)
        self._labeller = Labeller(self.tokenizer, config.labels)
        self.statistics: Counter[str] = Counter()
        self.skipped = Skipped()

    def __call__(self, utterances: Sequence[Cut], chunk: int = 0) -> list[Cut]:
        """Copies of the utterances with their N-best lists and optimized graphs, and the best hypothesis as text.

        Utterances that cannot be read are left out, and noted in ``skipped``. ``chunk`` seeds the noise of passes.
        """
        seed_step(self.config.seed, chunk)
        labelled = {}
        for indexes in by_duration([utterance.duration for utterance in utterances], self.config.search.batch_seconds):
            batch = {index: features for index in indexes if (features := self._features(utterances[index]))}
            decoded = self._ensemble(list(batch.values()), self.config.search.merge)
            for index, lists in zip(batch, decoded, strict=True):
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
