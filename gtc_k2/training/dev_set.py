"""The dev set: its error rates during training, and the choice of the final weights by them."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from gtc_k2.config import Config
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.experiment.checkpoints import DevScore, described, load_tensors, save_tensors
from gtc_k2.experiment.process_group import process_group
from gtc_k2.files import remove
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.transcribe import transcribe
from gtc_k2.training.held_out import errors_on

logger = logging.getLogger(__name__)

_MOST_EVALUATIONS = 20
_FEWEST_EVALUATIONS = 4
_DECODED_SHARE = 0.1  # of the audio that is trained on, so that a large dev set is decoded less often
_AVERAGED = 5  # checkpoints


class DevSet:
    """Scores a model that is being trained, and keeps its best weights in ``folder``. All ranks make the same calls."""

    def __init__(self, corpus: Corpus, recognizer: Recognizer, config: Config, folder: Path) -> None:
        self._corpus = corpus
        self._recognizer = recognizer
        self._config = config
        self._folder = folder
        settings = config.training
        steps = settings.steps or 0
        trained_seconds = steps * settings.step_seconds()
        affordable = int(_DECODED_SHARE * trained_seconds / sum(corpus.durations))
        times = min(max(affordable, _FEWEST_EVALUATIONS), _MOST_EVALUATIONS)
        self.due_steps = {steps * number // times for number in range(1, times + 1)}

    def evaluate(self, step: int) -> DevScore:
        """Score the model as it is after ``step``, and save its weights."""
        process_group().on_rank_zero(lambda: save_tensors(self._path(step), self._changing_weights(), {}))
        score = self._score([step])
        logger.info("step %d: dev WER %.2f, CER %.2f", step, score["wer"], score["cer"])
        return score

    def discard_worse(self, scores: Sequence[DevScore]) -> None:
        """Delete all weights but the best. Call it once a checkpoint holds ``scores``, or resuming would miss some."""
        best = set(map(self._path, _best_steps(scores)))
        if process_group().rank == 0:
            for path in set(self._folder.glob("*step-*")) - best:
                remove(path)

    def choose(self, scores: Sequence[DevScore]) -> DevScore:
        """Give the model the weights that score best: those of one step, or the average of the best few."""
        steps = _best_steps(scores)
        candidates = list(scores)
        for count in sorted({min(_AVERAGED // 2, len(steps)), len(steps)} - {1}):
            self._load_average(steps[:count])
            candidates.append(self._score(sorted(steps[:count])))
        chosen = min(candidates, key=_rank)
        self._load_average(chosen["steps"])
        logger.info("the model has %s: dev WER %.2f, CER %.2f", described(chosen), chosen["wer"], chosen["cer"])
        return chosen

    def _score(self, steps: list[int]) -> DevScore:
        def decode() -> DevScore:
            texts = transcribe(self._recognizer, self._corpus, self._config.search, self._config.max_skipped_share)
            errors = partial(errors_on, self._corpus, texts, self._recognizer.tokenizer, self._config)
            return DevScore(steps=steps, wer=errors().rate, cer=errors(characters=True).rate)

        model = self._recognizer.model
        was_training = model.training
        model.eval()
        score = process_group().on_rank_zero(decode)
        model.train(was_training)
        return score

    def _changing_weights(self) -> dict[str, torch.Tensor]:
        model = self._recognizer.model
        frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
        return {name: tensor for name, tensor in model.state_dict().items() if name not in frozen}

    def _load_average(self, steps: Sequence[int]) -> None:
        totals: dict[str, torch.Tensor] = {}
        for step in sorted(steps):
            for name, tensor in load_tensors(self._path(step))[0].items():
                # Integers, such as batch norm's count of batches, keep their latest value.
                totals[name] = totals.get(name, 0) + tensor / len(steps) if tensor.is_floating_point() else tensor
        self._recognizer.model.load_state_dict(totals, strict=False)

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step}.safetensors"


def _rank(score: DevScore) -> tuple[float, float, int, int]:
    """Lower is better. Of equal scores, an average wins, and then the later step."""
    return score["wer"], score["cer"], -len(score["steps"]), -score["steps"][-1]


def _best_steps(scores: Sequence[DevScore]) -> list[int]:
    return [score["steps"][0] for score in sorted(scores, key=_rank)[:_AVERAGED]]
