"""Pruned k2 lattices over the decoding graph HLG."""

from collections.abc import Sequence

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.hypothesis import Hypothesis, invalid_score, search_inputs
from gtc_k2.decoding.lattice.exact_scores import with_exact_scores
from gtc_k2.decoding.lattice.hlg import decoding_graph
from gtc_k2.decoding.lattice.nbest import grammar_hypotheses, hlg_hypotheses
from gtc_k2.decoding.rescoring import rescore
from gtc_k2.engines.inputs import without_padding
from gtc_k2.engines.k2_engine import dense_scores, reordered
from gtc_k2.files import AnyPath
from gtc_k2.graphs.core.fsa import Fsa, import_k2, outside_inference_mode
from gtc_k2.icefall.lang import Lang
from gtc_k2.native.openmp import fork_safe


class LatticeDecoder:
    """A decoder that searches the graph HLG with ``k2.intersect_dense_pruned``.

    Args:
        grammar: A `Grammar`, which is compiled into HLG, or an icefall folder from `read_lang`. The folder's
            ``HLG.pt`` is searched as it is; without one, its lexicon and language model are compiled.
        blank: The blank class. By default it is 0, or the one that `read_lang` was given.
        cache_dir: Keeps the compiled graph, under a name that follows from the grammar.
        search_beam: How far below the best, in nats, a state may be during the search.
        output_beam: How far below the best a path of the lattice may be.
        max_active_states: A limit on each frame's states, which narrows ``search_beam``.
        merge_repeated: If false, each frame that is not blank is a token.
        lm_weight: For a folder, what `Grammar` takes. It multiplies all the scores of an ``HLG.pt``.
        word_bonus: For a folder, a score that is added for each word.
    """

    @outside_inference_mode
    def __init__(
        self,
        grammar: Grammar | Lang,
        *,
        blank: int | None = None,
        cache_dir: AnyPath | None = None,
        search_beam: float = 20.0,
        output_beam: float = 8.0,
        max_active_states: int = 10_000,
        merge_repeated: bool = True,
        lm_weight: float = 1.0,
        word_bonus: float = 0.0,
    ) -> None:
        import_k2()
        if not (0 < output_beam <= 1e6 and 0 < search_beam <= 1e6 and 2 <= max_active_states < 2**31):
            raise ValueError("the beams must be above 0 and at most 1e6, and max_active_states at least 2")
        self.blank = blank or 0
        self.merge_repeated = merge_repeated
        self._pruning = search_beam, output_beam, min(30, max_active_states - 1), max_active_states
        self.grammar: Grammar | None = None
        if isinstance(grammar, Lang):
            if blank not in (None, grammar.blank):
                raise ValueError(f"{grammar.folder} was read for blank={grammar.blank}; pass blank= to read_lang")
            self.blank = grammar.blank
            if grammar.has_hlg:
                if not merge_repeated:
                    raise ValueError(f"the HLG.pt of {grammar.folder} merges repeats, and this model does not")
                self.graph = grammar.hlg(lm_weight=lm_weight, word_bonus=word_bonus)
                self._highest_token = int(self.graph.labels.max())
                return
            grammar = Grammar(grammar.lexicon, grammar.lm, lm_weight=lm_weight, word_bonus=word_bonus)
        elif not isinstance(grammar, Grammar):
            raise TypeError(f"expected a Grammar, or a folder from read_lang(), not {type(grammar).__name__}")
        elif (lm_weight, word_bonus) != (1.0, 0.0):
            raise ValueError("a Grammar has its own lm_weight and word_bonus; pass them when you make it")
        grammar.check_tokens(2**31, self.blank)
        self.grammar = grammar
        self.graph = decoding_graph(grammar, self.blank, merge_repeated, cache_dir)
        ids = {word: label for label, word in enumerate(dict.fromkeys(filter(None, grammar.words)), 1)}
        self._words = dict(enumerate(ids, 1))
        self._entry_words = torch.tensor([*(ids.get(word, 0) for word in grammar.words), 0], dtype=torch.int32)

    @outside_inference_mode
    @fork_safe
    def lattices(
        self, log_probs: torch.Tensor, input_lengths: torch.Tensor | np.ndarray | Sequence[int] | None = None
    ) -> Fsa:
        """Frame-level lattices in the caller's order, for `lattice_graphs` and `lattice_networks`.

        Under a grammar each alignment of a hypothesis is one path, which has the acoustic model's score plus the
        grammar's exact one. The lattices of an ``HLG.pt`` are as icefall's are.
        """
        scores, lengths = search_inputs(log_probs, input_lengths, self.blank)
        self._check_classes(scores.shape[2])
        scores = without_padding(scores.float(), lengths)
        is_invalid = (~(scores < np.inf)).flatten(1).any(1)
        if is_invalid.any():
            raise invalid_score(int(is_invalid.nonzero()[0]))
        if len(lengths) == 0 or not lengths.all():
            raise ValueError("k2 has no lattice for an empty batch or an utterance of length 0")
        self.graph = self.graph.to(scores.device)
        order = np.argsort(-lengths, kind="stable")
        lattices = import_k2().intersect_dense_pruned(self.graph, dense_scores(scores, order, lengths), *self._pruning)
        lattices = reordered(lattices, np.argsort(order))
        if self.grammar is None:
            return lattices
        if len(self.grammar.lm.arrays.back_off_states) > 1 or self.grammar.lexicon.silence is not None:
            lattices = with_exact_scores(lattices, self.grammar, scores)
        lattices.words = self._entry_words.to(scores.device)[lattices.entries.long()]
        lattices.word_symbols = self._words
        return lattices

    @outside_inference_mode
    @fork_safe
    def search(
        self,
        log_probs: torch.Tensor,
        input_lengths: torch.Tensor | np.ndarray | Sequence[int] | None = None,
        *,
        nbest: int = 1,
    ) -> list[list[Hypothesis]]:
        """Up to ``nbest`` distinct hypotheses of each lattice, which are then scored over all their alignments.

        With ``nbest=1`` it is the best path. Longer lists are the lattice's likeliest hypotheses, or for an ``HLG.pt``
        its word sequences with the best paths. A list is empty if pruning left no path to the end.
        """
        if nbest < 1:
            raise ValueError(f"nbest must be at least 1, not {nbest}")
        lattices = self.lattices(log_probs, input_lengths)
        lists = self._hypotheses(import_k2().shortest_path(lattices, use_double_scores=True), 1)
        if nbest > 1:  # where nearly all paths tie, no list can be found, and the best path stands in
            lists = [longer or best for longer, best in zip(self._hypotheses(lattices, nbest), lists, strict=True)]
        return rescore(log_probs, lists, input_lengths, blank=self.blank, merge_repeated=self.merge_repeated)

    def _hypotheses(self, lattices: Fsa, count: int) -> list[list[Hypothesis]]:
        if self.grammar is None:
            return hlg_hypotheses(lattices, count)
        return grammar_hypotheses(lattices, self.grammar, count)

    def _check_classes(self, classes: int) -> None:
        if self.grammar is not None:
            self.grammar.check_tokens(classes, self.blank)
        elif self._highest_token >= classes:
            raise ValueError(
                f"HLG.pt has the token {self._highest_token}, but there are {classes} classes; pass the model's tokens "
                "to read_lang as symbols="
            )
