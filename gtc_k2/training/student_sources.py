"""Finds the sources of a corpus that are the student's own hypotheses, whatever they are called.

A confusion network with such a source lets the student keep its errors. The student decodes a sample, once greedily
and once by drawing each frame's class. The distance between the two is how unsure it is. Even the true transcript is
about that far from its greedy hypothesis, so a source that is much nearer must be a copy.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import kaldialign
import numpy as np
import torch
from lhotse.cut import Cut

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import Alternative, alternatives_of
from gtc_k2.data.merging import has_several_sources, source_names
from gtc_k2.decoding.greedy import greedy_search
from gtc_k2.decoding.hypothesis import Hypothesis
from gtc_k2.decoding.transducer.search import transducer_search
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.transducer import TransducerRecognizer
from gtc_k2.skipping import Skipped

logger = logging.getLogger(__name__)

_SEARCHED_UTTERANCES = 512
_DECODED_UTTERANCES = 32
_BATCH_SECONDS = 30.0
_NEARER = 4  # a copy is this many times nearer than the student's draws, and than some other source
_MIN_EDITS = 10  # a student that is surer than this over the whole sample shows nothing


def with_student_sources(config: LabelConfig, student: Recognizer, corpus: Corpus) -> LabelConfig:
    """Derive ``labels.student_sources`` from the student as it is before training."""
    if config.student_sources is not None or config.kind not in ("network", "nbest"):
        return config
    sample = [cut for cut in corpus.sample(_SEARCHED_UTTERANCES) if _is_merged(_entries(cut))]
    sample = sample[:: max(1, len(sample) // _DECODED_UTTERANCES)][:_DECODED_UTTERANCES]
    sources = [_best_texts(_entries(cut)) for cut in sample]
    copies = _copies([(sources[index], greedy, drawn) for index, greedy, drawn in _hypotheses(student, sample)])
    for name in copies:
        logger.warning(
            "source %s is left out: it repeats the student's own hypotheses, from which the student cannot learn. "
            "labels.student_sources=[] keeps it",
            name,
        )
    return replace(config, student_sources=copies)


def _copies(utterances: Sequence[tuple[dict[str, str], str, str]]) -> list[str]:
    """The sources that copy the student, from each utterance's texts by source and its two hypotheses."""
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, int))
    for texts, greedy, drawn in utterances:
        distances = {name: _letter_distance(text, greedy) for name, text in texts.items()}
        uncertainty = _letter_distance(drawn, greedy)
        for name, distance in distances.items():
            totals[name] += distance, uncertainty, max(distances.values())
    return [
        name
        for name, (distance, uncertainty, farthest) in totals.items()
        if min(uncertainty, farthest) >= max(_NEARER * distance, _MIN_EDITS)
    ]


def _entries(cut: Cut) -> list[Alternative]:
    try:
        return alternatives_of(supervision_of(cut))
    except ValueError:
        return []  # validation names it


def _is_merged(entries: Sequence[Alternative]) -> bool:
    """Whether there are several sources, other than the decoding passes of one model."""
    are_passes = all("tokens" in entry and entry.get("name") == entries[0].get("name") for entry in entries)
    return not are_passes and has_several_sources(entries)


def _best_texts(entries: Sequence[Alternative]) -> dict[str, str]:
    best_last = sorted(zip(source_names(entries), entries, strict=True), key=lambda pair: pair[1].get("score", 0.0))
    return {name: entry["text"] for name, entry in best_last}


def _hypotheses(student: Recognizer, utterances: Sequence[Cut]) -> Iterator[tuple[int, str, str]]:
    """Each utterance's index, its greedy hypothesis, and one whose frames are drawn from their distributions."""
    generator = np.random.default_rng(0)

    def with_noise(scores: torch.Tensor) -> torch.Tensor:
        return scores + torch.from_numpy(generator.gumbel(size=scores.shape)).to(scores)  # the argmax is then a draw

    student.model.eval()
    for indexes, outputs, lengths in student.scored_batches(utterances, _BATCH_SECONDS, Skipped()):
        lists = [_greedy(student, outputs.float(), lengths, change) for change in (torch.clone, with_noise)]
        for index, (greedy,), (drawn,) in zip(indexes, *lists, strict=True):
            yield index, student.tokenizer.decode(greedy.tokens), student.tokenizer.decode(drawn.tokens)


def _greedy(
    student: Recognizer, outputs: torch.Tensor, lengths: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]
) -> list[list[Hypothesis]]:
    """Greedy search, with a change to the scores of each frame."""
    if not isinstance(student, TransducerRecognizer):
        return greedy_search(change(outputs), lengths, merge_repeated=student.merge_repeated)
    model = student.model
    join = student.joiner_for(outputs)
    return transducer_search(
        outputs,
        lengths,
        predictor=model.predictor,
        joiner=lambda encoded, predicted: change(join(encoded, predicted)),
        context=model.config.context,
        beam=1,
    )


def _letter_distance(first: str, second: str) -> int:
    letters = ([letter for letter in text.casefold() if letter.isalnum()] for text in (first, second))
    return kaldialign.edit_distance(*letters)["total"]
