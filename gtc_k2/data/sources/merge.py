"""Labels cuts with the merged transcripts of several sources."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from lhotse import CutSet
from lhotse.cut import Cut

from gtc_k2.data.manifests.io import as_utterances, name_of, read_utterances, supervision_of, with_supervision
from gtc_k2.data.manifests.stored_labels import field_of, with_pseudo_labels
from gtc_k2.data.sources.by_cut import group_by_cut
from gtc_k2.data.sources.cut_index import CutIndex
from gtc_k2.data.sources.inputs import SourceInput, load_sources
from gtc_k2.data.sources.merged import Merged, MergeOptions
from gtc_k2.files import AnyPath

logger = logging.getLogger(__name__)


def merge_transcripts(
    sources: Sequence[SourceInput] | Mapping[str, SourceInput],
    cuts: AnyPath | Iterable[Cut],
    *,
    weights: Sequence[float] | Mapping[str, float] | None = None,
    models: Mapping[str, str] | None = None,
    characters: bool = False,
    spoken: bool | None = None,
    language: str | None = None,
) -> CutSet:
    """Label cuts with the transcripts of several sources, so that training uses their confusion network.

    This is ``gtc-k2 graph --cuts``. Each utterance's text becomes the consensus. One that no source has is named in
    the log and left out.

    Args:
        sources: Each is the path of a file or a folder, cuts such as pseudo-labels, or a mapping from ids to texts or
            `NBest` lists. A mapping of sources gives them their names.
        cuts: The utterances to label, or their manifest. Their own text is not a source.
        weights: One for each source, or some by name. By default, the sources' reliability is estimated.
        models: The model that wrote a source, by the source's name, as in ``{"base": "hf:openai/whisper-base"}``.
        characters: Align characters and not words, as for OCR.
        spoken: Whether to compare the texts in their spoken form. Default: if any is written text.
        language: In which numbers are read. Default: that of the cuts, or else English.
    """
    if isinstance(sources, str | os.PathLike | CutSet):
        raise TypeError("merge_transcripts takes a list of sources, even if there is only one")
    utterances = read_cuts(cuts)
    index = CutIndex(utterances)
    grouped = group_by_cut(load_sources(sources, weights, models, index.names()), index)
    merged = Merged(grouped, MergeOptions(characters, spoken, language), utterances, for_training=True)
    if merged.skipped.by_name:
        logger.warning("utterances were skipped: %s", merged.skipped.summary())
    return CutSet.from_cuts(labelled(utterances, merged))


def read_cuts(cuts: AnyPath | Iterable[Cut]) -> list[Cut]:
    """The utterances of cuts or of their manifest. No audio is read, so a shell command in it is harmless."""
    utterances = (
        read_utterances(cuts, allow_commands=True) if isinstance(cuts, str | os.PathLike) else as_utterances(cuts)
    )
    if not utterances:
        raise ValueError("there are no cuts to label")
    return utterances


def labelled(utterances: Iterable[Cut], merged: Merged) -> Iterator[Cut]:
    """The utterances that were not skipped, with their merged labels."""
    has_said = False
    names = set(merged.names)
    for utterance in utterances:
        name = name_of(utterance)
        if name not in names:
            continue
        supervision = supervision_of(utterance)
        if field_of(supervision) and not has_said:
            logger.info("the labels that the cuts already have are replaced, unless the cuts are a source too")
            has_said = True
        yield with_supervision(utterance, with_pseudo_labels(supervision, **merged.labels(name)))
