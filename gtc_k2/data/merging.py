"""Merges the stored alternatives of a whole corpus, weighing each source by its estimated reliability."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gtc_k2.data.manifests.stored_labels import Alternative, by_source, is_from_model, shares_of
from gtc_k2.graphs.algorithms.alternations import Alternation, Transcript, units_of
from gtc_k2.graphs.confusion import ConfusionNetwork, check_prune, entries_by_slot
from gtc_k2.graphs.core.checks import log_weights
from gtc_k2.progress import progress_bar
from gtc_k2.scoring.voting import AlignedUtterance, Voter, consensus_text, estimated_vote, plain_network
from gtc_k2.text.markup import Mark, has_marks, pieces
from gtc_k2.text.spoken.verbalizer import in_units, spoken_forms

Slots = list[dict[Any, float]]  # whose keys are words, alternations and None

_STORED_DIGITS = 4
_MIN_STORED_PROBABILITY = 0.01


@dataclass(frozen=True)
class MergedCorpus:
    """The confusion networks of a corpus, and what was learned about its sources."""

    networks: dict[str, ConfusionNetwork]
    reliability: dict[str, dict[str, float]]  # by source: its "error_rate", in errors per word
    errors: dict[str, ValueError]  # why an utterance has no network
    _corpus: Mapping[str, Sequence[Alternative]]
    _estimated: frozenset[str]
    _characters: bool
    _scale: float

    def consensus(self, name: str) -> str:
        """The text of an utterance's consensus."""
        units = self.networks[name].consensus()
        if self._characters:
            return " ".join("".join(units).split())
        entries = self._corpus[name]
        return consensus_text(units, [entry["text"] for entry in entries], shares_in(entries, self._scale))

    def stored_network(self, name: str) -> dict[str, object] | None:
        """An utterance's confusion network as JSON, or None if its alternatives alone give the same."""
        if name not in self._estimated:
            return None
        slots = [
            [
                [token.phrases if isinstance(token, Alternation) else token, round(probability, _STORED_DIGITS)]
                for token, probability in slot.items()
            ]
            for slot in entries_by_slot(self.networks[name].prune(_MIN_STORED_PROBABILITY))
        ]
        return {"slots": json.loads(json.dumps(slots)), "made_from": _digest(self._corpus[name])}


def merge_corpus(
    corpus: Mapping[str, Sequence[Alternative]],
    *,
    language: str | None = None,
    spoken: bool = False,
    characters: bool = False,
    scale: float = 1.0,
    prune: float = 0.0,
) -> MergedCorpus:
    """Merge each utterance's alternatives. Reliability is estimated unless a source has a weight of its own.

    Args:
        corpus: The alternatives by utterance id.
        language: Align the spoken forms of the texts in this language.
        spoken: Align them without case and punctuation, even if there is no ``language``.
        characters: Align characters, among which the space between words is a token.
        scale: Multiplies the scores of N-best lists.
        prune: Drops entries below this probability, but never a slot's best.
    """
    # A bad option is no fault of an utterance.
    check_prune(prune)
    log_weights(1, None, scale)

    def transcript_of(text: str) -> Transcript:
        if not (spoken or language):
            return text
        forms = spoken_forms(in_units(pieces(text, star=has_marks(text, star=False))), language)
        return [(form.value, {form.value: 1.0}) if isinstance(form, Mark) else form for form in forms]

    transcript_of("")
    has_weights = any("weight" in entry for entries in corpus.values() for entry in entries)
    voters = {}
    aligned = {}
    errors = {}
    for name in progress_bar("aligning", list(corpus)):
        entries = corpus[name]
        try:
            if not entries:
                raise ValueError("it has no transcript")
            transcripts = [units_of(transcript_of(entry["text"]), "a transcript", characters) for entry in entries]
            voters[name] = voters_of(entries, transcripts, scale)
            if not has_weights and len({voter.source for voter in voters[name]}) > 1:
                aligned[name] = AlignedUtterance.of(voters[name])
        except ValueError as error:
            errors[name] = error
    estimated = estimated_vote(aligned, prune)
    networks = {}
    for name in (name for name in corpus if name not in errors):
        try:
            is_estimated = name in estimated.networks
            networks[name] = estimated.networks[name] if is_estimated else plain_network(voters[name], prune)
        except ValueError as error:
            errors[name] = error
    reliability = {
        source: {"error_rate": round(rate / 100, _STORED_DIGITS)} for source, rate in estimated.error_rates.items()
    }
    return MergedCorpus(networks, reliability, errors, corpus, frozenset(estimated.networks), characters, scale)


def source_names(entries: Sequence[Alternative]) -> list[str]:
    """The name of each entry's source, or else its number from 1."""
    if _are_separate_sources(entries):
        return [str(number) for number in range(1, len(entries) + 1)]
    return [entry.get("name", str(entry.get("source", 0) + 1)) for entry in entries]


def has_several_sources(entries: Sequence[Alternative]) -> bool:
    """Whether the entries are more than one source's N-best list."""
    return len(by_source(entries)) > 1 or (len(entries) > 1 and _are_separate_sources(entries))


def _are_separate_sources(entries: Sequence[Alternative]) -> bool:
    """Whether each entry is a source: nothing ranks them, and nothing says that one source wrote them all."""
    first = entries[0]
    return all(
        not (is_from_model(entry) or "name" in entry or "source" in entry) and entry.get("score") == first.get("score")
        for entry in entries
    )


def shares_in(entries: Sequence[Alternative], scale: float) -> list[float]:
    """Each entry's probability in its source's list, times the source's weight."""
    if _are_separate_sources(entries) or len(by_source(entries)) == len(entries):
        return [entry.get("weight", 1.0) for entry in entries]
    return np.exp(shares_of(entries, scale)).tolist()


def voters_of(entries: Sequence[Alternative], transcripts: Sequence[Sequence[Any]], scale: float) -> list[Voter]:
    """The entries that have any probability, as voters with these transcripts."""
    voters = map(Voter, source_names(entries), transcripts, shares_in(entries, scale))
    return [voter for voter in voters if voter.share > 0]


def stored_slots(network: Mapping[str, Any] | None, entries: Sequence[Alternative]) -> Slots | None:
    """The slots that `MergedCorpus.stored_network` gave, or None if they were made from other alternatives."""
    try:
        if network is None or network["made_from"] != _digest(entries):
            return None
        return [{_token(token): float(probability) for token, probability in slot} for slot in network["slots"]]
    except (KeyError, TypeError, ValueError):
        raise ValueError('its stored "network" is damaged; delete it, or merge the sources again') from None


def _token(stored: Any) -> Any:
    return Alternation.of([(tuple(words), p) for words, p in stored]) if isinstance(stored, list) else stored


def _digest(entries: Sequence[Alternative]) -> str:
    made_from = [[entry["text"], float(entry.get("score", 0)), entry.get("weight")] for entry in entries]
    return hashlib.sha256(json.dumps(made_from).encode()).hexdigest()[:16]
