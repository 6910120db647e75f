"""A check of one engine's results on this machine, for the doctor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gtc_k2.decoding.alignment import align
from gtc_k2.engines.comparison import Result, difference, largest, loss_and_gradients
from gtc_k2.graphs.confusion import confusion_network
from gtc_k2.loss.ctc import ctc_loss
from gtc_k2.loss.gtc import gtc_loss

_SHAPES = [(40, 5), (400, 70), (1500, 600)]  # frames and tokens, from one block of states to many
_CLASSES = 30


def disagreement(engine: str, device: torch.device) -> float:
    """The largest difference from torch's CTC in float64 and, on confusion networks, from the fused CPU engine.

    Losses and best paths' scores are compared by their ratios, and gradients as they are.
    """
    generator = torch.Generator().manual_seed(0)
    differences = []
    for frames, tokens in _SHAPES:
        logits = 3 * torch.randn(3, frames, _CLASSES, generator=generator)
        targets = torch.randint(1, _CLASSES, (3, tokens), generator=generator)
        lengths = [frames * 3 // 4, frames, frames - 1]
        target_lengths = [tokens - 1, tokens, tokens // 2]
        networks = [confusion_network([ids, ids[1:], ids[:-2] + ids[:2]], [0, -1, -2]) for ids in targets.tolist()]
        ctc: dict[str, Any] = {
            "targets": targets,
            "input_lengths": lengths,
            "target_lengths": target_lengths,
            "reduction": "sum",
        }
        gtc = partial(gtc_loss, graphs=networks, input_lengths=lengths)
        time_major = logits.transpose(0, 1)
        actual = _through_softmax(partial(ctc_loss, engine=engine, **ctc), time_major.to(device))
        expected = _through_softmax(partial(torch.nn.functional.ctc_loss, **ctc), time_major.double())
        differences.append(difference(actual, expected))
        actual = _through_softmax(partial(gtc, engine=engine), logits.to(device))
        differences.append(difference(actual, _through_softmax(partial(gtc, engine="fused"), logits)))
        if engine == "cuda":
            paths = (align(logits.to(device), networks, lengths, engine=name) for name in (engine, "fused"))
            differences.append(difference(*([torch.tensor([path.score for path in found])] for found in paths)))
    return largest(differences)


def _through_softmax(loss: Callable[[torch.Tensor], torch.Tensor], logits: torch.Tensor) -> Result:
    return loss_and_gradients(lambda leaf: loss(leaf.log_softmax(2)), logits)
