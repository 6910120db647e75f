"""Pseudo-labelling from start to end, as ``gtc-k2 pseudo-label`` does it: from models and cuts to a manifest."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from lhotse.cut import Cut

from gtc_k2.config import Config
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import check_manifest_name, manifest_digest, stream_utterances
from gtc_k2.files import AnyPath
from gtc_k2.inference.loading import load_teachers
from gtc_k2.inference.saved_log_probs import SavedLogProbs, holds_log_probs
from gtc_k2.self_training.calibrated_cuts import token_counts
from gtc_k2.self_training.calibration import CalibrationTarget
from gtc_k2.self_training.chunks import write_pseudo_labels
from gtc_k2.self_training.pseudo_labels import PseudoLabeller


def pseudo_label(
    config: Config,
    models: Sequence[AnyPath],
    cuts: AnyPath | Iterable[Cut],
    output: AnyPath,
    *,
    part: int = 0,
    parts: int = 1,
    transcribed: AnyPath | None = None,
) -> bool:
    """Write a manifest with the models' N-best lists on each supervision. After a kill, the same call goes on.

    Args:
        config: See `load_config`.
        models: The teachers, each as `load_teacher` takes it.
        cuts: Cuts, their manifest, or a folder of saved log probabilities.
        output: A ``.jsonl`` or ``.jsonl.gz`` manifest.
        part: This job's number, from 0.
        parts: How many jobs share the work.
        transcribed: A manifest towards whose token counts the lists are calibrated.

    Returns:
        Whether ``output`` is complete, which it is once the last part has finished.
    """
    if isinstance(models, str | PathLike) or not models:
        raise ValueError('models must be a list of one or more, such as ["hf:openai/whisper-base"]')
    check_manifest_name(output)
    if transcribed:
        config = replace(config, labels=config.labels.resolved("nbest"))
    utterances, digest = _utterances_and_digest(cuts, config)
    labeller = PseudoLabeller(load_teachers(models, config), config)
    target = _calibration_target(labeller, transcribed) if transcribed else None
    return write_pseudo_labels(labeller, utterances, digest, output, part, parts, target)


def _utterances_and_digest(cuts: AnyPath | Iterable[Cut], config: Config) -> tuple[Iterable[Cut], str]:
    if not isinstance(cuts, str | PathLike):
        corpus = Corpus.of(cuts)
        return corpus, corpus.digest
    if holds_log_probs(cuts):
        saved = SavedLogProbs(Path(cuts))
        return saved.cuts(), saved.digest
    return stream_utterances(cuts, config.features.allow_commands), manifest_digest(cuts)


def _calibration_target(labeller: PseudoLabeller, transcribed: AnyPath) -> CalibrationTarget:
    if not labeller.has_tokens:
        raise ValueError("calibration counts tokens, so it needs CTC teachers that write the same letters")
    transcripts = stream_utterances(transcribed, allow_commands=True)  # their audio is not read
    counts = token_counts(transcripts, Labeller(labeller.tokenizer, labeller.config.labels))
    if not counts.any():
        raise ValueError(f"{transcribed} has no transcript that the first model can spell, so it cannot calibrate")
    return CalibrationTarget(counts)
