"""Forced alignment of utterances: the times and confidences of their words and tokens."""

import math
from dataclasses import replace

from lhotse.cut import Cut
from lhotse.supervision import AlignmentItem

from gtc_k2.config import Config
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import name_of, supervision_of, with_supervision
from gtc_k2.data.transcripts.timings import LEVELS, recording_offset
from gtc_k2.decoding.alignment import Alignment, Span, align_any_length
from gtc_k2.errors import TooFewFrames
from gtc_k2.experiment import derived
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.core.labels import RESERVED
from gtc_k2.graphs.core.symbols import label_name
from gtc_k2.inference.recognizer import Recognizer
from gtc_k2.inference.windows import is_long
from gtc_k2.progress import progress_bar
from gtc_k2.skipping import Skipped

_LATE_STEP = 10**9  # a training step at which all scheduled penalties have their final values
_FRAME_SLACK = 1.06  # saved log probabilities may last a little longer than their audio


def align_utterances(recognizer: Recognizer, utterances: Corpus, config: Config, skipped: Skipped) -> list[Cut]:
    """Copies of the utterances with ``word`` and ``token`` alignments.

    An unusable utterance is noted in ``skipped``, and its copy has no alignment.
    """
    recognizer.require_ctc("aligning")
    labeller = Labeller(recognizer.tokenizer, derived.with_markup(config, utterances).labels)
    derived.log_markup(utterances, labeller)
    topology = replace(config.topology, merge_repeated=recognizer.merge_repeated).options(recognizer.tokenizer)
    aligned = [_with_timings(utterance, {}) for utterance in utterances]
    labels = {}
    # The labels come first, so that a corpus of bad transcripts fails before the acoustic model runs.
    for index, supervision in enumerate(map(supervision_of, aligned)):
        with skipped.catching(supervision.id):
            label = labeller(supervision, _LATE_STEP)
            if is_long(aligned[index]):
                _check_length(aligned[index], GraphBatch.join([label], **topology), recognizer)
            labels[index] = label
    skipped.check(len(aligned), config.max_skipped_share)
    usable = list(labels)
    batches = recognizer.scored_batches([aligned[index] for index in usable], config.search.batch_seconds, skipped)
    with progress_bar("aligning", total=len(usable)) as bar:
        for positions, log_probs, lengths in batches:
            indexes = [usable[position] for position in positions]
            graphs = GraphBatch.join([labels.pop(index) for index in indexes], **topology)
            for index, alignment in zip(indexes, align_any_length(log_probs, graphs, lengths), strict=True):
                with skipped.catching(name_of(aligned[index])):
                    aligned[index] = _with_alignment(aligned[index], alignment, labeller, recognizer)
            skipped.check(len(aligned), config.max_skipped_share)
            bar.update(len(indexes))
    skipped.check(len(aligned), config.max_skipped_share)
    return aligned


def _check_length(utterance: Cut, graph: GraphBatch, recognizer: Recognizer) -> None:
    """Refuse a transcript that cannot fit, before the model has taken minutes to show it."""
    if int(graph.min_frames[0]) > _FRAME_SLACK * utterance.duration / recognizer.frame_seconds:
        raise _too_few_frames(utterance)


def _too_few_frames(utterance: Cut) -> TooFewFrames:
    return TooFewFrames(f"utterance {name_of(utterance)} has too few frames for its transcript")


def _with_alignment(utterance: Cut, alignment: Alignment, labeller: Labeller, recognizer: Recognizer) -> Cut:
    if alignment.score == -math.inf:
        raise _too_few_frames(utterance)
    tokens = [int(span.label) for span in alignment.tokens]
    words = alignment.grouped(labeller.word_spans(supervision_of(utterance), tokens))
    levels = zip(LEVELS, (words, alignment.tokens), strict=True)
    return _with_timings(
        utterance, {level: [_alignment_item(span, utterance, recognizer) for span in spans] for level, spans in levels}
    )


def _with_timings(utterance: Cut, timings: dict[str, list[AlignmentItem]]) -> Cut:
    """A copy with these words and tokens in place of any that it had."""
    supervision = supervision_of(utterance)
    others = {level: items for level, items in (supervision.alignment or {}).items() if level not in LEVELS}
    return with_supervision(utterance, replace(supervision, alignment=others | timings or None))


def _alignment_item(span: Span, utterance: Cut, recognizer: Recognizer) -> AlignmentItem:
    """A span in seconds of its recording. A wildcard is written with what it covered, as in ``<*two_three>``."""
    tokenizer = recognizer.tokenizer
    symbol = label_name(span.label, tokenizer.symbols)
    if isinstance(span.label, str):
        symbol = symbol.replace(" ", "")  # as in "10 000"; in a CTM file it would start a column
    elif span.label >= RESERVED:
        symbol = f"<*{'_'.join(tokenizer.decode(span.covered).split())}>"
    start = round(min(span.start * recognizer.frame_seconds, utterance.duration), 4)
    end = round(min(span.end * recognizer.frame_seconds, utterance.duration), 4)
    return AlignmentItem(
        symbol, round(recording_offset(utterance) + start, 4), round(end - start, 4), round(span.confidence, 4)
    )
