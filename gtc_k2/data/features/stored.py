"""Features that are stored with the cuts, which training reads where they are what the front end would compute.

A manifest does not record its extractor's settings. So a few utterances of each archive are computed again from their
audio, and an archive is used only if all of them agree. Otherwise a model could be trained on one kind of features and
later be given another.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from lhotse import MonoCut
from lhotse.cut import Cut

from gtc_k2.data.features.audio import samples_of, why_unreadable
from gtc_k2.data.features.filterbanks import Filterbanks, FrontEnd
from gtc_k2.data.features.silence import may_have_silence
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import name_of
from gtc_k2.data.manifests.shar import SHAR_TYPE, SharPointer
from gtc_k2.errors import Unusable
from gtc_k2.progress import progress_bar

logger = logging.getLogger(__name__)

_SAMPLE = 20  # utterances that tell whether a corpus has stored features, and of what size
_CHECKS_PER_ARCHIVE = 5
_CHECKED_SECONDS = 5.0
_EDGE_FRAMES = 2  # their windows reach past the end of the checked audio
_TOLERANCE = 0.025  # for a filter's mean error in log energy; lilcom's rounding gives 0.008
_MIN_SPREAD = 0.1  # every extractor gives the same constant for silence, which therefore proves nothing
_FILTERS = range(4, 257)  # the bounds of features.filters

Archive = tuple[str, str, int, float, int]  # the path, and the features' type, size, frame shift and sample rate


@dataclass
class StoredFilterbanks:
    """Gives a cut's stored features if they lie in one of the checked ``archives``, and else computes them."""

    filterbanks: Filterbanks
    archives: frozenset[Archive]

    def __call__(self, utterance: Cut) -> torch.Tensor:
        """The utterance's normalised ``[frames, filters]``."""
        if _archive_of(utterance) in self.archives:
            with suppress(Unusable):  # the audio may still be readable
                energies = self.filterbanks.stored_energies(utterance)
                if not may_have_silence(energies, self.filterbanks.sample_rate):  # which only the audio can tell
                    return self.filterbanks.from_stored(energies)
        return self.filterbanks(utterance)


def with_stored_features(front_end: FrontEnd, corpus: Corpus) -> Callable[[Cut], torch.Tensor]:
    """The source of a corpus's training features: ``front_end``, or the stored features that agree with it."""
    if not (isinstance(front_end, Filterbanks) and any(map(_archive_of, corpus.sample(_SAMPLE)))):
        return front_end
    members = defaultdict(list)
    for index, utterance in enumerate(corpus):
        if archive := _archive_of(utterance):
            members[archive].append(index)
    agreeing = set()
    refusals = []
    for archive, indexes in progress_bar("checking the stored features", members.items()):
        checked = indexes[:: -(-len(indexes) // _CHECKS_PER_ARCHIVE)]
        if reason := _why_unusable(front_end, (corpus[index] for index in checked)):
            refusals.append((len(indexes), reason))
        else:
            agreeing.add(archive)
    if agreeing:
        count = sum(len(members[archive]) for archive in agreeing)
        logger.info("stored features are used for %s utterances, since a sample agrees with the audio", f"{count:,}")
    if refusals:
        count = sum(count for count, _ in refusals)
        logger.info("%s utterances use their stored features only if they lack audio: %s", f"{count:,}", refusals[0][1])
    return StoredFilterbanks(front_end, frozenset(agreeing)) if agreeing else front_end


def stored_filters(corpora: Sequence[Corpus], sample_rate: int) -> int | None:
    """The ``features.filters`` with which training would use stored features, or None if there is no such number.

    Utterances without audio decide, since they need their features. Otherwise most utterances must have features that
    agree with their audio.
    """
    sample = list(chain.from_iterable(corpus.sample(_SAMPLE) for corpus in corpora))
    by_size = defaultdict(list)
    for utterance in sample:
        if utterance.has_features and utterance.num_features in _FILTERS:
            by_size[utterance.num_features].append(utterance)
    needed = Counter(size for size, cuts in by_size.items() for cut in cuts if why_unreadable(cut))
    if needed:
        return needed.most_common(1)[0][0]
    for size, utterances in by_size.items():
        checked = [utterance for utterance in utterances if _archive_of(utterance)][:_CHECKS_PER_ARCHIVE]
        if 2 * len(utterances) > len(sample) and not _why_unusable(Filterbanks(size, sample_rate), checked):
            return size
    return None


def _archive_of(utterance: Cut) -> Archive | None:
    """Where the features of an utterance with audio lie. A mixture has none, since Lhotse approximates them."""
    if not (isinstance(utterance, MonoCut) and utterance.has_features and utterance.has_recording):
        return None
    features = utterance.features
    path = features.storage_path
    if path and features.storage_type == SHAR_TYPE:
        path = SharPointer.parse(path).path
    return path, features.type, features.num_features, features.frame_shift, features.sampling_rate


def _why_unusable(filterbanks: Filterbanks, utterances: Iterable[Cut]) -> str | None:
    """Why the stored features of these utterances cannot stand for ``filterbanks``, or None if they can."""
    reason: str | None = "their audio is silent, so they cannot be checked"
    for utterance in utterances:
        if mismatch := filterbanks.mismatch(utterance):
            return f"{name_of(utterance)} has {mismatch}"
        # A cut that was trimmed later starts between two stored frames, so compare from the first of them.
        features = utterance.features
        start = replace(utterance, start=features.start, duration=min(features.duration, _CHECKED_SECONDS))
        try:
            stored = filterbanks.stored_energies(start)
            computed = filterbanks.energies(samples_of(start, filterbanks.sample_rate))
        except Unusable as error:
            return str(error)
        frames = min(len(stored), len(computed)) - _EDGE_FRAMES
        if frames <= 0 or computed[:frames].std() < _MIN_SPREAD:
            continue
        if np.abs(stored[:frames] - computed[:frames]).mean(0).max() > _TOLERANCE:
            return f"those of {name_of(utterance)} are not what Lhotse's Fbank gives for its audio by default"
        reason = None
    return reason
