"""Graph compilers with the shape of icefall's, which also take alternatives."""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from lhotse import SupervisionSegment
from lhotse.cut import Cut

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.labeller import Label
from gtc_k2.data.manifests.stored_labels import field_of
from gtc_k2.engines.wildcards import has_wildcards
from gtc_k2.files import AnyPath
from gtc_k2.graphs.batch import GraphBatch
from gtc_k2.graphs.builders.lexicon import Lexicon
from gtc_k2.graphs.core.fsa import Fsa, import_k2
from gtc_k2.graphs.core.ragged_tensor import ragged_as_lists
from gtc_k2.graphs.formats.fst_text import read_openfst
from gtc_k2.icefall.lang import read_lang
from gtc_k2.integrations.icefall_tokens import TokenSource, lexicon_tokens, read_tokens
from gtc_k2.integrations.transcripts import as_supervision, likeliest_tokens, make_labeller
from gtc_k2.loss.denominator import Denominator
from gtc_k2.tokenizers.base import Tokenizer

Texts = Sequence[Any] | Mapping[str, Any]  # see GraphCompiler

_BOUNDARY_TOKEN = "<sos/eos>"
_LABELS_KEY = "gtc_labels"


class _PickledByValue(list[Label]):
    """Labels that leave a loader's worker as bytes. torch would open a file of shared memory for each graph."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(list(self)),)


class _Compiler:
    """What both compilers share: the labels of transcripts and alternatives."""

    def __init__(
        self, tokenizer: Tokenizer, lexicon: Lexicon | None, device: str | torch.device, config: LabelConfig | None
    ) -> None:
        config = config or LabelConfig()
        self.device = torch.device(device)
        self.num_classes = len(tokenizer.symbols)
        self.sos_id = tokenizer.symbols.index(_BOUNDARY_TOKEN) if _BOUNDARY_TOKEN in tokenizer.symbols else None
        self.eos_id = self.sos_id
        self._labeller = make_labeller(tokenizer, config, lexicon)
        # A recipe has prepared its own transcripts, so they are spelled as they stand, to icefall's token ids.
        self._plain_labeller = make_labeller(tokenizer, replace(config, verbalize=bool(config.verbalize)), lexicon)

    def labels(self, texts: Texts, step: int = 0) -> list[Label]:
        """A token list or a label graph for each utterance. Penalties on flaws follow their schedule to ``step``."""
        if isinstance(texts, Mapping) and _LABELS_KEY in texts:
            return list(texts[_LABELS_KEY])
        return [self._label(item, step) for item in _items(texts)]

    def with_labels(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Lhotse's batch with its labels made in advance. As a loader's ``collate_fn``, this runs in the workers."""
        if self._labeller.follows_steps:  # which a worker does not know
            return batch
        supervisions = batch["supervisions"]
        return batch | {"supervisions": supervisions | {_LABELS_KEY: _PickledByValue(self.labels(supervisions))}}

    def texts_to_ids(self, texts: Texts) -> list[list[int]]:
        """The token ids of each utterance's likeliest transcript, as an attention decoder needs them."""
        return [likeliest_tokens(label) for label in self.labels(texts)]

    def _label(self, item: Any, step: int) -> Label:
        if not isinstance(item, SupervisionSegment):
            return item
        return (self._labeller if field_of(item) else self._plain_labeller)(item, step)


class GraphCompiler(_Compiler):
    """Takes the place of icefall's CTC graph compilers and of ``sp.encode``, and also takes alternatives.

    ``labels(texts)`` gives the token lists and label graphs that the losses take, and ``texts_to_ids(texts)`` the
    likeliest tokens. Neither needs k2. ``texts`` is Lhotse's ``batch["supervisions"]``, or has for each utterance a
    transcript, a list of alternative transcripts, a supervision, a cut, a list of token ids, or a label graph.
    As a loader's ``collate_fn``, ``with_labels`` makes the labels in the workers.

    Args:
        lang: A lang folder, or a SentencePiece model as a path or as a processor.
        device: Where `compile` puts its graphs.
        oov: The lexicon's word for unknown words. Pieces and characters use ``<unk>``. With None, they are errors.
        config: How alternatives become a graph. By default they become a confusion network.
    """

    def __init__(
        self,
        lang: TokenSource,
        device: str | torch.device = "cpu",
        *,
        oov: str | None = "<UNK>",
        config: LabelConfig | None = None,
    ) -> None:
        super().__init__(*read_tokens(lang, oov), device, config)

    def compile(self, texts: Texts) -> Fsa:
        """The frame graphs as an FsaVec, which ``k2.ctc_loss`` and ``k2.intersect_dense`` take."""
        import_k2()
        graphs = GraphBatch.join(self.labels(texts))
        if has_wildcards(graphs):  # k2 would read past the end of the scores
            raise ValueError("k2 cannot score wildcards, such as <*> or those of flaws; give labels() to gtc_loss")
        return graphs.to_fsa().to(self.device)


class MmiGraphCompiler(_Compiler):
    """Takes the place of icefall's ``MmiTrainingGraphCompiler``, and also takes alternatives.

    It spells words by the folder's lexicon, and its ``denominator``, for `mmi_loss`, is that of the folder's
    ``P.fst.txt``. The arguments, ``labels`` and ``texts_to_ids`` are those of `GraphCompiler`.
    """

    def __init__(
        self,
        lang: AnyPath,
        device: str | torch.device = "cpu",
        *,
        oov: str | None = "<UNK>",
        config: LabelConfig | None = None,
    ) -> None:
        folder = read_lang(lang)
        path = folder.folder / "P.fst.txt"
        if not path.is_file():
            raise ValueError(f"{lang} has no P.fst.txt, the n-gram of its tokens; icefall's prepare_mmi.sh makes it")
        super().__init__(*lexicon_tokens(folder, oov), device, config)
        ngram = read_openfst(path, acceptor=False).project()
        # As in icefall, and unlike in G, backing off by #0 is an epsilon.
        back_off = {label: None for label in set(ngram.arcs.labels.tolist()) if label >= self.num_classes}
        self.denominator = Denominator(ngram.relabel(back_off))

    def compile(self, texts: Texts, replicate_den: bool = True) -> tuple[Fsa, Fsa]:
        """The numerators and the denominator as FsaVecs, for icefall's ``LFMMILoss``, which may want one for each."""
        k2 = import_k2()
        numerators = self.denominator.numerators(self.labels(texts))
        copies = torch.zeros(len(numerators) if replicate_den else 1, dtype=torch.int32, device=self.device)
        return numerators.to_fsa().to(self.device), k2.index_fsa(self._denominator_fsa, copies)

    @cached_property
    def _denominator_fsa(self) -> Fsa:
        return self.denominator.graph.to_fsa().to(self.device)


def _items(texts: Texts) -> Iterator[Any]:
    """Each utterance as a supervision, unless it has token ids already."""
    if isinstance(texts, Mapping):
        yield from _batch_supervisions(texts)
        return
    if isinstance(texts, (str, SupervisionSegment, Cut)):
        raise ValueError(f"expected a list with one item per utterance; put the {type(texts).__name__} in a list")
    for index, item in enumerate(ragged_as_lists(texts)):
        if isinstance(item, str):
            yield as_supervision(f"{index} of the batch", item)
        elif isinstance(item, (list, tuple)) and item and isinstance(item[0], (str, Mapping)):
            yield as_supervision(f"{index} of the batch", None, item)
        elif not isinstance(item, Cut):
            yield item
        elif len(item.supervisions) == 1:
            yield item.supervisions[0]
        else:
            raise ValueError(f'cut {item.id} has {len(item.supervisions)} supervisions; pass batch["supervisions"]')


def _batch_supervisions(supervisions: Mapping[str, Any]) -> Iterator[SupervisionSegment]:
    """The supervisions of a batch from ``K2SpeechRecognitionDataset``, which lists a cut once for each of its own."""
    if "cut" not in supervisions:
        raise ValueError('expected batch["supervisions"] with the cuts, which hold the alternatives: return_cuts=True')
    rows = zip(supervisions["sequence_idx"].tolist(), supervisions["cut"], strict=True)
    for _, run in groupby(rows, key=lambda row: row[0]):
        yield from next(run)[1].supervisions
