"""The EMA teacher: an exponential moving average of the student, which labels each batch as training runs."""

import copy
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import torch
import torch.distributed as dist
from torch.optim.swa_utils import AveragedModel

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
    """A teacher whose weights are an exponential moving average (EMA) of the student's.

    Attributes:
        recognizer: The student's recognizer, with the averaged acoustic model.
        state: The modules that a checkpoint holds, by their stored names.
        first_step: The step from which the teacher replaces the stored pseudo-labels.
    """

    def __init__(self, student: Recognizer, dataset: GtcDataset, corpus: Corpus, config: Config) -> None:
        self._student = student.model
        self._dataset = dataset
        self._config = config
        self._student_share = 1.0
        self._average = AveragedModel(student.model, avg_fn=self._averaged, use_buffers=True)
        self.recognizer = copy.copy(student)
        self.recognizer.model = self._average.module.eval().requires_grad_(False)
        self._decoder = Decoder(self.recognizer, config.search, config.search.nbest)
        self._prior_correction = PriorCorrection(
            _transcripts(corpus, dataset.labeller), len(student.tokenizer.symbols), config.moving_teacher.balance
        )
        self._text_hashes: deque[int] = deque(maxlen=FAIR_SAMPLE)
        self.state = {"teacher": self.recognizer.model, "balance": self._prior_correction}
        self.first_step = round(config.moving_teacher.start_share * (config.training.steps or 0))

    def relabel(self, batch: Batch) -> None:
        """Replace the graphs of the pseudo-labelled items by the teacher's hypotheses for the unaugmented features."""
        if not batch.unaugmented:
            return
        log_probs, lengths = self.recognizer.log_probs(list(batch.unaugmented.values()))
        nbest_lists = self._decoder(log_probs + self._prior_correction.bias().to(log_probs.device), lengths)
        self._prior_correction.count(hypotheses[0].tokens for hypotheses in nbest_lists)
        for item, hypotheses in zip(batch.unaugmented, nbest_lists, strict=True):
            entries = entries_of([hypotheses], self.recognizer.tokenizer)
            batch.labels[item] = self._dataset.labeller.of_list(entries)
            self._text_hashes.append(hash(entries[0]["text"]))
        batch.graphs = GraphBatch.join(batch.labels, **self._dataset.topology)
        if len(self._text_hashes) == FAIR_SAMPLE:
            check_collapse(self._text_hashes, self._config)
            self._text_hashes.clear()

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Average in the student's weights after ``step``. The average starts as a copy, shortly before its use."""
        decay = self._config.moving_teacher.decay
        updates = step - max(0, self.first_step - round(1 / (1 - decay)))
        if updates < 0:
            return
        self._prior_correction.update()
        self._student_share = max(1 - decay, 1 / (updates + 1))  # a plain mean at first
        self._average.n_averaged.fill_(updates)  # it follows from the step, so checkpoints do not hold it
        self._average.update_parameters(self._student)
        if process_group().world_size > 1:  # each rank has different batch statistics, and only rank 0's are saved
            for buffer in self._average.module.buffers():
                dist.broadcast(buffer, 0, gradient_group(buffer.device.type))

    def _averaged(self, average: torch.Tensor, latest: torch.Tensor, _updates: torch.Tensor | int) -> torch.Tensor:
        if not average.is_floating_point():
            return latest
        # Interpolation would turn the infinities of a constant, such as an attention mask, into NaN.
        return torch.where(latest.isinf(), latest, average.lerp(latest, self._student_share))


def _transcripts(corpus: Corpus, labeller: Labeller) -> Iterator[list[int]]:
    """The tokens of a sample of the plain transcripts. A lexicon gives none, since its words have several paths."""
    for supervision in map(supervision_of, corpus.sample(0 if labeller.config.lexicon else _COUNTED_UTTERANCES)):
        with suppress(Unusable):
            if not is_pseudo(supervision) and isinstance(label := labeller(supervision), list):
                yield label
