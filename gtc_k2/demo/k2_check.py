"""The demo's comparison of the fused engine with k2's intersection, on the graphs of its pseudo-labels."""

from itertools import islice
from pathlib import Path

import torch

from gtc_k2.config import Config
from gtc_k2.data.dataset import GtcDataset
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.io import stream_utterances
from gtc_k2.engines.k2_engine import why_unavailable
from gtc_k2.experiment.derived import with_label_kind
from gtc_k2.experiment.record import PSEUDO_LABELS_FILE
from gtc_k2.inference.loading import load_recognizer
from gtc_k2.loss.gtc import gtc_loss

_UTTERANCES = 50
_TOLERANCE = 1e-4  # both engines read float32 scores


def compare_with_k2(folder: Path, config: Config) -> str | None:
    """A sentence with the GTC student's loss from k2 and from the fused engine, or None without k2 or CTC."""
    if why_unavailable(torch.device("cpu")):
        return None
    student = load_recognizer(folder / "gtc", config)
    if not student.is_ctc:
        return None
    labeller = Labeller(student.tokenizer, with_label_kind(config, folder / "gtc").labels)
    dataset = GtcDataset(student.front_end, labeller, config.topology)
    batch = dataset[islice(stream_utterances(folder / PSEUDO_LABELS_FILE), _UTTERANCES)]
    features = [matrix[:length] for matrix, length in zip(batch.features, batch.lengths, strict=True)]
    log_probs, lengths = (part.cpu() for part in student.log_probs(features))
    by_k2, fused = (
        gtc_loss(log_probs, batch.graphs, lengths, reduction="none", zero_infinity=True, engine=engine)
        for engine in ("k2", "fused")
    )
    verdict = "the same loss as" if torch.allclose(by_k2, fused, _TOLERANCE, _TOLERANCE) else "ANOTHER loss than"
    return (
        f"On the graphs of {len(lengths)} pseudo-labels, k2's intersect_dense gives {verdict} the fused engine: "
        f"{by_k2.sum():.3f} and {fused.sum():.3f}."
    )
