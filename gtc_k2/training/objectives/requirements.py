"""What LF-MMI and a transducer need of the settings and the labels, so that neither fails in mid-run."""

from collections.abc import Iterator
from contextlib import suppress

from lhotse import SupervisionSegment

from gtc_k2.config import Config
from gtc_k2.data.labeller import Labeller
from gtc_k2.data.manifests.corpus import Corpus
from gtc_k2.data.manifests.io import supervision_of
from gtc_k2.data.manifests.stored_labels import alternatives_of, field_of, typed_texts
from gtc_k2.data.topology_config import TopologyConfig
from gtc_k2.engines.wildcards import has_wildcards
from gtc_k2.errors import Unusable
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.inference.decoder import check_search
from gtc_k2.loss.denominator import Denominator
from gtc_k2.loss.transducer.graphs import TransducerGraphs
from gtc_k2.text.markup import has_marks

_NGRAM_SAMPLE = 100_000  # utterances


class UnsupportedLabel(Unusable):
    """The label is a graph that only CTC can be trained on."""

    cause = "labels that the objective cannot take"
    advice = "remove their wildcards, or set objective=ctc"


def check_settings(config: Config) -> None:
    """Refuse settings that only CTC can follow."""
    if config.objective == "ctc":
        return
    refusal = f"objective={config.objective} cannot be used with"
    if config.model.pretrained:
        raise ValueError(f"{refusal} model.pretrained, which is saved as a Hugging Face CTC model")
    if config.labels.flaws != "none":
        raise ValueError(f"{refusal} labels.flaws={config.labels.flaws}, whose wildcards need objective=ctc")
    check_search(config.search, config.objective)
    if config.objective == "transducer":
        if config.topology != TopologyConfig(merge_repeated=config.topology.merge_repeated):
            raise ValueError(f"{refusal} the topology settings, since each of its tokens takes one frame")
        if config.transducer.prune_range == 1:
            raise ValueError("transducer.prune_range must be at least 2, or 0 for no pruning")


def check_label(supervision: SupervisionSegment, labeller: Labeller, config: Config) -> None:
    """Raise `UnsupportedLabel` if the objective cannot take it. Only markup and stored graphs can be at fault."""
    if config.objective == "ctc":
        return
    has_own_graph = "graph" in field_of(supervision) and not alternatives_of(supervision)
    if not (has_own_graph or (labeller.config.markup is not False and any(map(has_marks, typed_texts(supervision))))):
        return
    label = labeller(supervision)
    try:
        if isinstance(label, GraphBatch):
            raise ValueError("it is a frame graph, and not a label graph")
        if isinstance(label, LabelGraph) and has_wildcards(label.arcs):
            raise ValueError("it has a wildcard")
        if config.objective == "transducer":
            TransducerGraphs.build([label], context=config.transducer.context)
    except ValueError as error:
        message = f"utterance {supervision.id}: objective={config.objective} cannot take its label: {error}"
        raise UnsupportedLabel(message) from None


def denominator_arpa(corpus: Corpus, labeller: Labeller) -> str:
    """The n-gram of LF-MMI's denominator, as ARPA text. It is smoothed, so that it also takes any later labels."""
    return str(Denominator.from_transcripts(_transcripts(corpus, labeller), len(labeller.tokenizer.symbols)).arpa)


def _transcripts(corpus: Corpus, labeller: Labeller) -> Iterator[list[int]]:
    """The tokens of each utterance's first transcript or hypothesis. A stored graph has none."""
    yield []  # in case there are only such graphs
    for supervision in map(supervision_of, corpus.sample(_NGRAM_SAMPLE)):
        with suppress(ValueError):  # validation has named it
            if tokens := labeller.first_tokens(supervision):
                yield tokens
