"""Confusion networks for a whole corpus, from the transcripts of several sources."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from gtc_k2.errors import Unusable
from gtc_k2.graphs.builders.word_graph import WordGraph
from gtc_k2.graphs.confusion import ConfusionNetwork, confusion_network
from gtc_k2.graphs.core.checks import log_weights
from gtc_k2.graphs.formats.nbest import NBest
from gtc_k2.skipping import MAX_SKIPPED_SHARE, Skipped
from gtc_k2.text.markup import STAR, Mark, has_alternations, has_marks, pieces, word_or_wildcard
from gtc_k2.text.words import is_unspaced, split_units, split_words

logger = logging.getLogger(__name__)


class UnusableTranscripts(Unusable):
    """An utterance's transcripts are absent, have broken markup, or cannot be aligned."""

    cause = "a missing or unusable transcript"
    advice = "correct the transcripts or take them out"


@dataclass(frozen=True)
class Votes:
    """The transcripts of one utterance, with their log scores or their sources' weights."""

    texts: Sequence[str]
    scores: Sequence[float] | None = None
    weights: Sequence[float] | None = None

    def network(self, scale: float, prune: float) -> ConfusionNetwork:
        """Their confusion network of words, and of characters in scripts without spaces."""
        units = [split_units(text) for text in self.texts]
        return confusion_network(units, self.scores, scale=scale, prune=prune, weights=self.weights)

    def consensus_text(self, network: ConfusionNetwork, scale: float) -> str:
        """The consensus as text. Beside a character of a script without spaces, the sources vote on the space."""
        units = network.consensus()
        if not any(map(is_unspaced, units)):
            return " ".join(units)
        shares = log_weights(len(self.texts), self.scores, scale).exp().tolist()
        weights = self.weights or [1.0] * len(shares)
        margins = [0.0] * len(units)
        for rank, (text, share, weight) in enumerate(zip(self.texts, shares, weights, strict=True)):
            vote = share * weight * (1 + 1e-9 * 0.5**rank)  # a tie goes to the earlier source
            for index, has_space in _spaces_before(units, text):
                margins[index] += vote if has_space else -vote
        parts = units[:1]
        for previous, unit, margin in zip(units, units[1:], margins[1:], strict=False):
            unspaced_sides = is_unspaced(previous[0]) + is_unspaced(unit[0])
            has_space = margin > 0 if margin and unspaced_sides else unspaced_sides < 2
            parts.append(" " * has_space + unit)
        return "".join(parts)


def from_lists(lists: Mapping[str, NBest]) -> dict[str, Votes]:
    """The votes of each utterance's N-best list."""
    return {name: Votes([*map(" ".join, transcripts)], scores) for name, (transcripts, scores) in lists.items()}


def from_texts(sources: Sequence[Mapping[str, str | None]], weights: Sequence[float]) -> dict[str, Votes]:
    """The votes of several sources. One that lacks an utterance, or its transcript, has no vote on it."""
    if len(weights) != len(sources):
        raise ValueError(f"there are {len(sources)} sources and {len(weights)} weights")
    votes = {}
    for name in dict.fromkeys(name for texts in sources for name in texts):
        voters = [index for index, texts in enumerate(sources) if texts.get(name) is not None]
        votes[name] = Votes([sources[index][name] or "" for index in voters], None, [weights[i] for i in voters])
    incomplete = [name for name in votes if 0 < len(votes[name].texts) < len(sources)]
    if incomplete:
        logger.warning("%d utterances are missing from some source, such as %s", len(incomplete), incomplete[0])
    return votes


def vote(
    corpus: Mapping[str, Votes],
    names: Iterable[str],
    scale: float,
    prune: float,
    needs_slots: bool,
    reserved_words: Sequence[str] = (),
) -> tuple[dict[str, ConfusionNetwork | WordGraph], Skipped]:
    """The confusion network of each named utterance, or the graph of its single transcript with alternations.

    An utterance that has neither, or has only a graph while ``needs_slots`` is set, is named and left out. So is
    one with any of the ``reserved_words``.
    """
    confusion_network([[]], [0.0], scale=scale, prune=prune)  # a bad option is no fault of an utterance
    labels = {}
    skipped = Skipped()
    for name in names:
        try:
            _check_words(corpus[name], reserved_words)
            labels[name] = _label(corpus[name], scale, prune, needs_slots)
        except ValueError as error:
            skipped.add([(name, UnusableTranscripts(f"utterance {name}: {error}"))])
    skipped.check(len(labels) + len(skipped.by_name), MAX_SKIPPED_SHARE)
    return labels, skipped


def word_graph(label: ConfusionNetwork | WordGraph) -> WordGraph:
    """What `vote` gave, as a graph in which the wildcards have their meaning."""
    if isinstance(label, WordGraph):
        return label
    graph, words = label.to_indexed_graph()
    return WordGraph.marked(graph, [word_or_wildcard(word, star=False) for word in words])


def _check_words(votes: Votes, reserved_words: Sequence[str]) -> None:
    for word in reserved_words:
        if any(word in text and word in split_units(text) for text in votes.texts):
            raise ValueError(f"the output's format cannot hold the word {word!r}")


def _label(votes: Votes, scale: float, prune: float, needs_slots: bool) -> ConfusionNetwork | WordGraph:
    if not votes.texts:
        raise ValueError("it has no transcript")
    if not any(map(has_alternations, votes.texts)):
        return replace(votes, texts=[_with_stars_spelled_out(text) for text in votes.texts]).network(scale, prune)
    if len(votes.texts) > 1:
        raise ValueError("a transcript with { / } cannot be aligned to others")
    if needs_slots:
        raise ValueError("it has alternations, so it is a graph without slots; write .fst.txt or .dot")
    return WordGraph.of(votes.texts[0])


def _with_stars_spelled_out(text: str) -> str:
    """Write a lone ``*`` as ``<*>`` where other markup makes it a wildcard, since a slot cannot show that markup."""
    if not (STAR in text and has_marks(text, star=False)):
        return text
    typed = zip(split_words(text), pieces(text), strict=True)
    return " ".join(piece.value if isinstance(piece, Mark) else word for word, piece in typed)


def _spaces_before(consensus: Sequence[str], text: str) -> Iterator[tuple[int, bool]]:
    """The index of each consensus unit that has a partner inside ``text``, and whether a space precedes that."""
    words = [split_units(word) for word in split_words(text)]
    word_starts = set(accumulate(map(len, words)))
    units = [unit for word in words for unit in word]
    index = 0
    position = 0
    # The heavier transcript's entry is the first of each slot, and an entry on which both agree is the only one.
    for slot in confusion_network([consensus, units], weights=[2, 1]).slots:
        entries = list(slot)
        in_consensus = entries[0] is not None
        in_text = entries[-1] is not None
        if in_consensus and in_text and position:
            yield index, position in word_starts
        index += in_consensus
        position += in_text
