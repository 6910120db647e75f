"""A moving average of the student, which labels each batch as training runs."""

import copy
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import torch
import torch.distributed as dist

from gtc_k2.config import Config
from gtc_k2.data.dataset import Batch, GtcDataset
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import entries_of, is_pseudo
from gtc_k2.errors import Unusable
from gtc_k2.experiment.process_group import gradient_group, process_group
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.inference.decoder import Decoder
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.skipping import FAIR_SAMPLE
from gtc_k2.training.prior_correction import PriorCorrection
from gtc_k2.training.validation import check_collapse

_COUNTED_UTTERANCES = 20_000


class EmaTeacher:
    def __init__(self, student: Recognizer, dataset: GtcDataset, corpus: Corpus, config: Config) -> None:
        self._student, self._dataset, self._config = student.model, dataset, config
        self.recognizer = copy.copy(student)
        self.recognizer.model = copy.deepcopy(student.model).eval().requires_grad_(False)
        self._search = Decoder(self.recognizer, config.search, config.search.nbest)
        transcripts, classes = _transcripts(corpus, dataset.labeller), len(student.tokenizer.symbols)
        self._balance = PriorCorrection(transcripts, classes, config.moving_teacher.balance)
        self.state = {"teacher": self.recognizer.model, "balance": self._balance}
        self._heard: deque[int] = deque(maxlen=FAIR_SAMPLE)
        self.first_step = round(config.moving_teacher.start_share * (config.training.steps or 0))

    def relabel(self, batch: Batch) -> None:
        """Replace the graphs of the pseudo-labelled items by what the teacher hears without augmentation."""
        if not batch.unaugmented:
            return
        log_probs, lengths = self.recognizer.log_probs(list(batch.unaugmented.values()))
        lists = self._search(log_probs + self._balance.bias().to(log_probs.device), lengths)
        self._balance.count(hypotheses[0].tokens for hypotheses in lists)
        for item, hypotheses in zip(batch.unaugmented, lists, strict=True):
            entries = entries_of([hypotheses], self.recognizer.tokenizer)
            batch.labels[item] = self._dataset.labeller.of_list(entries)
            self._heard.append(hash(entries[0]["text"]))
        batch.graphs = GraphBatch.join(batch.labels, **self._dataset.topology)
        if len(self._heard) == FAIR_SAMPLE:
            check_collapse(self._heard, self._config)
            self._heard.clear()

    @torch.no_grad()
    def follow(self, step: int) -> None:
        """Take in the student's weights after ``step``. The average starts as a copy, shortly before it is needed."""
        decay = self._config.moving_teacher.decay
        age = step - max(0, self.first_step - round(1 / (1 - decay)))
        if age < 0:
            return
        self._balance.update()
        share, model = max(1 - decay, 1 / (age + 1)), self.recognizer.model
        for own, student in zip(model.parameters(), self._student.parameters(), strict=True):
            if student.requires_grad:
                own.lerp_(student, share)
        for kept, latest in zip(model.buffers(), self._student.buffers(), strict=True):
            kept.lerp_(latest, share) if kept.is_floating_point() else kept.copy_(latest)
            if (
                process_group().world_size > 1
            ):  # each process has its own statistics, and only the first one's are saved
                dist.broadcast(kept, 0, gradient_group(kept.device.type))


def _transcripts(corpus: Corpus, labeller: Labeller) -> Iterator[list[int]]:
    """The tokens of those that are plain text. With a lexicon, those of one pronunciation would be an unfair sample."""
    for supervision in map(supervision_of, corpus.sample(0 if labeller.config.lexicon else _COUNTED_UTTERANCES)):
        with suppress(Unusable):
            if not is_pseudo(supervision) and isinstance(label := labeller(supervision), list):
                yield label
