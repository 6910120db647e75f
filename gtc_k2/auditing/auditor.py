"""Audits a corpus: checks all its text, and then runs the acoustic model on a few utterances at a time."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from lhotse.cut import Cut

from gtc_k2.auditing.disputes import DisputeSearch
from gtc_k2.auditing.findings import Suspect, suspect_of
from gtc_k2.auditing.hypotheses import HypothesisSearch
from gtc_k2.auditing.odds import ErrorOdds, word_evidence
from gtc_k2.auditing.results import Audit
from gtc_k2.auditing.speller import Speller
from gtc_k2.auditing.vocabulary import CorpusVocabulary
from gtc_k2.config import Config
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import name_of, supervision_of
from gtc_k2.errors import Unusable
from gtc_k2.experiment import derived
from gtc_k2.files import AnyPath
from gtc_k2.inference.decoder import make_grammar
from gtc_k2.inference.loading import load_recognizer
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.native.openmp import fork_safe
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import Skipped

logger = logging.getLogger(__name__)

MAX_MINUTES = 20

_CHUNK = 1000  # utterances that are in memory together, and are sorted into batches
_SAMPLE_SECONDS = 200.0
_LOWEST_SCORE = -100.0  # saved scores may be -inf, which would make every gain infinite
_DOUBTFUL_SHARE = 0.5
_FAIR_SAMPLE = 20


class TooLongToAudit(Unusable):
    """The time for a wholly wrong transcript would grow with the square of its length."""

    cause = f"more than {MAX_MINUTES} minutes of audio"
    advice = "cut them with `gtc-k2 segment`"


class _Batch(NamedTuple):
    """Utterances with their indexes in the corpus, and the ``[frames, classes]`` of each."""

    indexes: list[int]
    utterances: list[Cut]
    log_probs: list[torch.Tensor]


@fork_safe
def audit(
    recognizer: Recognizer | AnyPath,
    cuts: Iterable[Cut],
    config: Config | None = None,
    *,
    min_probability: float = 0.25,
) -> Audit:
    """Rank utterances by how likely their transcripts are wrong, and name the suspect words.

    Args:
        recognizer: Any CTC model that `load_recognizer` takes or gives. It may have been trained on these transcripts.
        cuts: Read once, and kept on disk. Their text may have capitals, punctuation, digits and markup.
        config: Its ``labels`` say how text is read. Rival words are the corpus's own, unless ``search`` names others.
        min_probability: The probability of being wrong from which words are suspects.
    """
    if not 0 < min_probability < 1:
        raise ValueError(f"min_probability must be above 0 and below 1, not {min_probability}")
    recognizer = load_recognizer(recognizer, config) if isinstance(recognizer, str | os.PathLike) else recognizer
    recognizer.require_ctc("auditing")
    corpus = Corpus.of(cuts)
    config = derived.with_markup(config or Config(), corpus)
    labeller = Labeller(recognizer.tokenizer, config.labels)
    derived.log_markup(corpus, labeller)
    speller = Speller(labeller, recognizer.merge_repeated)
    vocabulary = CorpusVocabulary(speller)
    skipped = Skipped()
    usable = np.fromiter(_checked(corpus, speller, vocabulary, skipped), np.int64)
    skipped.check(len(corpus), config.max_skipped_share)
    if not len(usable):
        raise ValueError("there is no utterance to audit")

    grammar = make_grammar(recognizer.tokenizer, config.search)
    hypotheses = HypothesisSearch(speller, grammar or vocabulary.grammar(), config.search)
    # Utterances from all over the corpus go first, and show what a word is worth to this model.
    is_sampled = _sampled(np.asarray(corpus.durations)[usable])
    sample = list(_batches(recognizer, corpus, usable[is_sampled], config, skipped))
    scores = [log_probs for batch in sample for log_probs in batch.log_probs]
    evidence = word_evidence(scores, sum(len(nbest[0]) for nbest in hypotheses(scores)))
    odds = ErrorOdds(evidence, vocabulary.spoken.union(grammar.words if grammar else ()))
    search = DisputeSearch(speller, hypotheses, odds, math.log(min_probability / (1 - min_probability)))

    surprisals = np.full(len(corpus), np.nan)
    suspects: dict[int, tuple[Suspect, ...]] = {}
    with progress_bar("auditing", total=len(usable)) as bar:
        for batch in chain(sample, _batches(recognizer, corpus, usable[~is_sampled], config, skipped)):
            transcripts = [speller.transcript(supervision_of(utterance)) for utterance in batch.utterances]
            verdicts = search(transcripts, batch.log_probs)
            for index, utterance, transcript, verdict in zip(*batch[:2], transcripts, verdicts, strict=True):
                surprisals[index] = verdict.surprisal
                if verdict.disputes:
                    context = transcript, utterance, vocabulary, recognizer.frame_seconds
                    suspects[index] = tuple(suspect_of(dispute, *context) for dispute in verdict.disputes)
            bar.update(len(verdicts))
    result = Audit(corpus, surprisals, suspects, skipped)
    if len(result) >= _FAIR_SAMPLE and result.flagged > _DOUBTFUL_SHARE * len(result):
        logger.warning("most utterances have suspects; if their text is right, the model does not suit this speech")
    return result


def _checked(corpus: Corpus, speller: Speller, vocabulary: CorpusVocabulary, skipped: Skipped) -> Iterator[int]:
    """The indexes of the utterances that can be audited, whose words are added to the vocabulary."""
    for index, utterance in enumerate(progress_bar("checking the text", corpus)):
        with skipped.catching(name_of(utterance)):
            transcript = speller.transcript(supervision_of(utterance))
            if utterance.duration > 60 * MAX_MINUTES:
                raise TooLongToAudit(f"utterance {name_of(utterance)} lasts {utterance.duration / 60:.1f} minutes")
            vocabulary.add(transcript)
            yield index


def _sampled(durations: np.ndarray) -> np.ndarray:
    """Which utterances are in an evenly spaced sample of about `_SAMPLE_SECONDS`."""
    return np.arange(len(durations)) % math.ceil(durations.sum() / _SAMPLE_SECONDS) == 0


def _batches(
    recognizer: Recognizer, corpus: Corpus, indexes: np.ndarray, config: Config, skipped: Skipped
) -> Iterator[_Batch]:
    for first in range(0, len(indexes), _CHUNK):
        chunk: Sequence[int] = indexes[first : first + _CHUNK].tolist()
        utterances = [corpus[index] for index in chunk]
        for items, log_probs, lengths in recognizer.scored_batches(utterances, config.search.batch_seconds, skipped):
            skipped.check(len(corpus), config.max_skipped_share)
            rows = zip(log_probs.float().cpu().clamp(min=_LOWEST_SCORE), lengths.tolist(), strict=True)
            scores = [row[:length] for row, length in rows]
            yield _Batch([chunk[item] for item in items], [utterances[item] for item in items], scores)
        skipped.check(len(corpus), config.max_skipped_share)
