"""Greedy search: the likeliest class of each frame, collapsed."""

import numpy as np
import torch

from gtc_k2.decoding.hypothesis import Hypothesis, invalid_score, search_inputs
from gtc_k2.engines.inputs import Lengths
from gtc_k2.native.openmp import fork_safe


@fork_safe
def greedy_search(
    log_probs: torch.Tensor, input_lengths: Lengths | None = None, *, blank: int = 0, merge_repeated: bool = True
) -> list[list[Hypothesis]]:
    """Greedy search: for each utterance, a list of one hypothesis, scored by its single best alignment.

    Args:
        log_probs: ``[batch, frames, classes]``.
        input_lengths: ``[batch]``. By default all frames count.
        blank: The blank class.
        merge_repeated: If false, each frame that is not blank is a token.
    """
    scores, lengths = search_inputs(log_probs, input_lengths, blank)
    if scores.is_cpu:  # NumPy's argmax is vectorised, and torch's is not
        classes = scores.numpy().argmax(2)
        peaks = np.take_along_axis(scores.numpy(), classes[:, :, None], 2)[:, :, 0]
    else:
        peaks, classes = (part.cpu().numpy() for part in scores.max(2))
    is_token = classes != blank
    if merge_repeated:
        is_token[:, 1:] &= classes[:, 1:] != classes[:, :-1]
    results = []
    for item, length in enumerate(lengths):
        if not (peaks[item, :length] < np.inf).all():
            raise invalid_score(item)
        score = float(peaks[item, :length].sum(dtype=np.float64))
        results.append([Hypothesis(classes[item, :length][is_token[item, :length]].tolist(), score)])
    return results
