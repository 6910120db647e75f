"""The EMA teacher: an exponential moving average of the student, which labels the untranscribed speech again."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from lhotse.cut import Cut
from torch.optim.swa_utils import AveragedModel

from gtc_k2.experiment.process_group import gradient_group, process_group
from gtc_k2.inference.recognizer import Recognizer

DECAY = 0.99  # for each step
_STRIDE = 4  # steps between updates, since one takes a fifteenth of the default model's step


@dataclass(frozen=True)
class Relabelling:
    """How a run renews its labels, at evenly spaced steps.

    Args:
        times: How often.
        relabel: Takes the EMA teacher and the number of the relabelling, from 1, and gives all cuts to train on from
            then on. All ranks call it. A resumed run calls it again with a later teacher, so it must keep its result.
    """

    times: int
    relabel: Callable[[Recognizer, int], Iterable[Cut]]


class EmaTeacher:
    """A teacher whose weights are an exponential moving average (EMA) of the student's, starting as a copy of them."""

    def __init__(self, student: Recognizer) -> None:
        self._student = student.model
        self._average = AveragedModel(student.model, avg_fn=_averaged, use_buffers=True)
        self._average.n_averaged.fill_(1)  # or the first update would be another copy
        self.recognizer = copy.copy(student)
        self.recognizer.model = self._average.module.eval().requires_grad_(False)

    @torch.no_grad()
    def update(self, steps_done: int) -> None:
        """Average in the student's weights, if that is due after this many steps."""
        if steps_done % _STRIDE:
            return
        self._average.update_parameters(self._student)
        if process_group().world_size > 1:  # each rank has different batch statistics, and only rank 0's are saved
            for buffer in self._average.module.buffers():
                dist.broadcast(buffer, 0, gradient_group(buffer.device.type))


def _averaged(average: torch.Tensor, latest: torch.Tensor, _updates: torch.Tensor | int) -> torch.Tensor:
    if not average.is_floating_point():
        return latest
    # Interpolation would turn the infinities of a constant, such as an attention mask, into NaN.
    return torch.where(latest.isinf(), latest, average.lerp(latest, 1 - DECAY**_STRIDE))
