"""Pruned k2 lattices over the decoding graph HLG."""

from collections.abc import Sequence

import numpy as np
import torch

from gtc_k2.decoding.grammar import Grammar
from gtc_k2.decoding.hypothesis import Hypothesis, invalid_score, search_inputs
from gtc_k2.decoding.lattice.hlg import decoding_graph
from gtc_k2.decoding.rescoring import rescore
from gtc_k2.engines.inputs import without_padding
from gtc_k2.engines.k2_engine import dense_scores, reordered
from gtc_k2.files import AnyPath
from gtc_k2.graphs.core.fsa import Fsa, import_k2, outside_inference_mode, read_fsa
from gtc_k2.graphs.core.labels import swap_blank
from gtc_k2.native.openmp import fork_safe

_PATHS_PER_HYPOTHESIS = 10
_SAMPLING_SCALE = 0.5  # flattens the paths' distribution, so that samples differ in more than their alignment


class LatticeDecoder:
    """A decoder that compiles a `Grammar` into the graph HLG, and searches it with ``k2.intersect_dense_pruned``.

    Args:
        grammar: The words and their scores.
        blank: The blank class.
        cache_dir: Keeps the compiled graph, under a name that follows from the grammar.
        search_beam: How far below the best, in nats, a state may be during the search.
        output_beam: How far below the best a path of the lattice may be.
        max_active_states: A limit on each frame's states, which narrows ``search_beam``.
        merge_repeated: If false, each frame that is not blank is a token.
    """

    @outside_inference_mode
    def __init__(
        self,
        grammar: Grammar,
        *,
        blank: int = 0,
        cache_dir: AnyPath | None = None,
        search_beam: float = 20.0,
        output_beam: float = 8.0,
        max_active_states: int = 10_000,
        merge_repeated: bool = True,
    ) -> None:
        import_k2()
        if not (0 < output_beam <= 1e6 and 0 < search_beam <= 1e6 and 2 <= max_active_states < 2**31):
            raise ValueError("the beams must be above 0 and at most 1e6, and max_active_states at least 2")
        grammar.check_tokens(2**31, blank)
        self.grammar = grammar
        self.blank = blank
        self.merge_repeated = merge_repeated
        self._pruning = search_beam, output_beam, min(30, max_active_states - 1), max_active_states
        graph, entries = decoding_graph(grammar, blank, merge_repeated, cache_dir)
        self.graph = graph.to_fsa(entries=torch.from_numpy(entries))

    @outside_inference_mode
    @fork_safe
    def lattices(
        self, log_probs: torch.Tensor, input_lengths: torch.Tensor | np.ndarray | Sequence[int] | None = None
    ) -> Fsa:
        """Frame-level lattices in the caller's order. Scores are the acoustic model's plus the grammar's."""
        scores, lengths = search_inputs(log_probs, input_lengths, self.blank)
        self.grammar.check_tokens(scores.shape[2], self.blank)
        scores = without_padding(scores.float(), lengths)
        is_invalid = (~(scores < np.inf)).flatten(1).any(1)
        if is_invalid.any():
            raise invalid_score(int(is_invalid.nonzero()[0]))
        if len(lengths) == 0 or not lengths.all():
            raise ValueError("k2 has no lattice for an empty batch or an utterance of length 0")
        self.graph = self.graph.to(scores.device)
        order = np.argsort(-lengths, kind="stable")
        lattices = import_k2().intersect_dense_pruned(self.graph, dense_scores(scores, order, lengths), *self._pruning)
        return reordered(lattices, np.argsort(order))

    @outside_inference_mode
    @fork_safe
    def search(
        self,
        log_probs: torch.Tensor,
        input_lengths: torch.Tensor | np.ndarray | Sequence[int] | None = None,
        *,
        nbest: int = 1,
    ) -> list[list[Hypothesis]]:
        """Each lattice's best path; for ``nbest`` above 1, the best of it and of paths sampled from the lattice.

        Hypotheses are distinct and scored exactly. A list is empty if pruning left no path to the end.
        """
        k2 = import_k2()
        if nbest < 1:
            raise ValueError(f"nbest must be at least 1, not {nbest}")
        lattices = self.lattices(log_probs, input_lengths)
        best = k2.shortest_path(lattices, use_double_scores=True)
        splits = np.cumsum(read_fsa(best, "frame").arc_counts())[:-1]
        labels, entries = (np.split(values.cpu().numpy(), splits) for values in (best.aux_labels, best.entries))
        paths = [[path] if len(path[0]) else [] for path in zip(labels, entries, strict=True)]
        if nbest > 1:
            lattices.scores = _SAMPLING_SCALE * lattices.scores
            labels, entries = lattices.aux_labels.cpu().numpy(), lattices.entries.cpu().numpy()
            sampled = k2.random_paths(lattices, use_double_scores=True, num_paths=_PATHS_PER_HYPOTHESIS * nbest)
            for item_paths, arcs in zip(paths, sampled.tolist(), strict=True):
                item_paths += [(labels[path], entries[path]) for path in np.array(arcs, int)]
        lists = [[self._hypothesis(*key) for key in dict.fromkeys(map(self._key, item_paths))] for item_paths in paths]
        rescored = rescore(log_probs, lists, input_lengths, blank=self.blank, merge_repeated=self.merge_repeated)
        # An epsilon can lead around an n-gram of probability 0, which the exact score then shows.
        return [[h for h in hypotheses[:nbest] if h.score > -np.inf] for hypotheses in rescored]

    @staticmethod
    def _key(path: tuple[np.ndarray, np.ndarray]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        labels, entries = path
        return tuple(labels[labels > 0].tolist()), tuple(entries[entries >= 0].tolist())

    def _hypothesis(self, labels: tuple[int, ...], entries: tuple[int, ...]) -> Hypothesis:
        tokens = [swap_blank(label, self.blank) for label in labels]
        return Hypothesis(tokens, 0.0, [self.grammar.words[entry] for entry in entries], self.grammar.score(entries))


@outside_inference_mode
def lattice_supervision(lattices: Fsa, *, scale: float = 1.0) -> Fsa:
    """Frame graphs for `gtc_loss` in which a lattice's paths weigh ``softmax(scale * their scores)``.

    A lattice fixes each token's frames, so the student needs the teacher's number of frames.
    """
    arcs = read_fsa(lattices, "frame")
    graphs = lattices.clone()
    graphs.scores = scale * lattices.scores.detach()
    totals = graphs.get_tot_scores(log_semiring=True, use_double_scores=True).cpu()
    ends = torch.from_numpy(arcs.labels == -1)
    graphs.scores = graphs.scores - (ends * totals[torch.from_numpy(arcs.arc_graphs())]).to(graphs.scores)
    return graphs
