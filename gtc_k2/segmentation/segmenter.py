"""From a recording's log probabilities and its loose text to segments of a trainable length."""

import math

import numpy as np
import torch

from gtc_k2.data.importing.source import MAX_SECONDS
from gtc_k2.data.label_config import LabelConfig
from gtc_k2.segmentation.matching import FrameCosts, match_words
from gtc_k2.segmentation.segments import Segment, SegmentBuilder
from gtc_k2.segmentation.stretches import trusted_stretches
from gtc_k2.segmentation.text import SpelledText, Speller
from gtc_k2.tokenizers.base import Tokenizer

_MIN_MAX_SECONDS = 2.0


class Segmenter:
    """Finds a loose text in the log probabilities of a long recording. `segment` does this for files.

    Args:
        tokenizer: The model's. Its blank is class 0.
        frame_seconds: The duration of a frame.
        labels: Gives the language of the text, and any lexicon.
        max_seconds: The longest segment.
        merge_repeated: Whether equal neighbouring frames are one token, as in CTC.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        frame_seconds: float,
        labels: LabelConfig | None = None,
        *,
        max_seconds: float = MAX_SECONDS,
        merge_repeated: bool = True,
    ) -> None:
        if not max_seconds >= _MIN_MAX_SECONDS:
            raise ValueError(f"the longest cut must be at least {_MIN_MAX_SECONDS:g} seconds, not {max_seconds}")
        if not 0 < frame_seconds < math.inf:
            raise ValueError(f"frame_seconds must be above 0, not {frame_seconds}")
        self.speller = Speller(tokenizer, labels or LabelConfig())
        self._frame_seconds = frame_seconds
        self._max_seconds = max_seconds
        self._merge_repeated = merge_repeated

    def __call__(
        self, log_probs: torch.Tensor | np.ndarray, text: str | SpelledText, loudness: np.ndarray | None = None
    ) -> list[Segment]:
        """The segments in order of time. There are none if the text is not that of this recording.

        Args:
            log_probs: ``[frames, classes]``. Logits give the same result.
            text: What was said, in the order in which it was said, with any gaps and additions.
            loudness: The audio's power for each 10 ms. With it, segments end at the quietest moment of a pause.
        """
        if not isinstance(text, str | SpelledText):
            raise TypeError(f"text must be one string with all its sentences, not a {type(text).__name__}")
        is_filler = self.speller.is_filler
        if log_probs.ndim != 2 or log_probs.shape[1] != len(is_filler):
            raise ValueError(f"log_probs must be [frames, {len(is_filler)}], not {list(log_probs.shape)}")
        text = self.speller(text) if isinstance(text, str) else text
        if not (len(log_probs) and any(text.readings)):
            return []
        costs = FrameCosts(torch.as_tensor(log_probs).detach().float().cpu().numpy(), is_filler)
        matches = match_words(text, costs, self._frame_seconds, self._merge_repeated)
        stretches = trusted_stretches(matches, text, costs, self.speller.starts_word, self._frame_seconds)
        builder = SegmentBuilder(text, costs.is_speech, matches, self._frame_seconds, loudness)
        return [segment for stretch in stretches for segment in builder.segments(stretch, self._max_seconds)]
