"""Merges a supervision's list of alternatives into one label.

The loss weighs a path by the student's scores too, and those differ by far more than a graph's weights. So the student
takes whichever path it already believes. From several sources, the graph therefore keeps only real ties.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from gtc_k2.data.label_config import LabelConfig
from gtc_k2.data.manifests.stored_labels import Alternative, StoredLabels, shares_of
from gtc_k2.data.merging import Slots, has_several_sources, shares_in, source_names, stored_slots
from gtc_k2.graphs.algorithms.alternations import SPACE, Alternation, phrases_of, units_of
from gtc_k2.graphs.builders.word_graph import WordGraph
from gtc_k2.graphs.confusion import ConfusionNetwork, confusion_network, entries_by_slot
from gtc_k2.graphs.label_graph import LabelGraph
from gtc_k2.scoring.reliability import VOTE_POWER, source_weight
from gtc_k2.text.markup import Mark
from gtc_k2.text.spoken.forms import Piece
from gtc_k2.text.words import split_units
from gtc_k2.tokenizers.base import Tokenizer

TIE_RATIO = 1 / 3  # an entry ties with its slot's best if it is at least this likely, relative to it
SKIP_PENALTY = 10.0  # in nats, for leaving out a word that ties with a skip

_MAX_SPELLINGS = 64  # of one word, where sources are aligned by characters


def merge_alternatives(
    entries: Sequence[Alternative],
    config: LabelConfig,
    tokenizer: Tokenizer,
    pieces_of: Callable[[str], Sequence[Piece]],
    stored: StoredLabels | None = None,
) -> list[int] | LabelGraph | WordGraph:
    """Merge alternatives: a model's hypotheses by aligning their tokens, and written ones by their words."""
    is_several = has_several_sources(entries)
    if is_several and config.student_sources:
        names = source_names(entries)
        entries = [e for e, name in zip(entries, names, strict=True) if name not in config.student_sources] or entries
    if all("tokens" in entry for entry in entries):
        return _of_tokens([entry["tokens"] for entry in entries], entries, config, is_several)
    transcripts = [pieces_of(entry["text"]) for entry in entries]
    symbols = [piece for transcript in transcripts for piece in transcript]
    is_plain = tokenizer.kind != "word" and all(isinstance(symbol, str) for symbol in symbols)
    if is_plain and any(len(split_units(str(word))) > 1 for word in set(symbols)):  # a "word" may be a whole sentence
        tokens = [tokenizer.encode(" ".join(map(str, words))) for words in transcripts]
        return _of_tokens(tokens, entries, config, is_several)
    if len(entries) == 1:
        return WordGraph.of_pieces(transcripts[0])
    if config.kind == "nbest":
        return _nbest_of_words(transcripts, entries, config)
    stored = stored or {}
    characters = stored.get("unit") == "character"
    units = [units_of(transcript, "a transcript", characters) for transcript in transcripts]
    if config.kind == "one_best":
        return WordGraph.of_pieces(transcripts[_best_index(units, entries)])
    estimated = _respelled(stored_slots(stored.get("network"), entries), units)
    slots = estimated or _slots(units, entries, config, is_several)
    # Either of two sources may have invented a word, so no estimate may force it on the student.
    keeps_skips = estimated is not None and len(set(source_names(entries))) == 2
    slots = _trained_slots(slots, config, is_several, keeps_skips)
    return WordGraph.of_pieces(ConfusionNetwork(_joined_characters(slots) if characters else slots))


def _of_tokens(
    transcripts: Sequence[list[int]], entries: Sequence[Alternative], config: LabelConfig, is_several: bool
) -> list[int] | LabelGraph:
    """Token lists as one label of the kind that the settings name. ``entries`` has their scores."""
    if config.kind == "one_best" or len(entries) == 1:
        return list(transcripts[_best_index(transcripts, entries)])
    if config.kind == "nbest":
        return LabelGraph.from_nbest(transcripts, shares_of(entries, config.score_scale if config.weighted else 0.0))
    if is_several:
        network = ConfusionNetwork(_trained_slots(_slots(transcripts, entries, config, True), config, True))
    else:
        network = confusion_network(transcripts, shares_of(entries, config.score_scale), prune=config.prune)
    if config.kind == "consensus":
        return network.consensus()
    return (network if config.weighted or is_several else network.unweighted()).to_label_graph()


def _weights(entries: Sequence[Alternative], scale: float) -> list[float]:
    """Each entry's share in its list, times its source's stated weight or else its estimated one."""
    shares = shares_in(entries, scale)
    if not all("error_rate" in entry.get("reliability", {}) and "weight" not in entry for entry in entries):
        return shares
    return [
        share * float(source_weight(entry["reliability"]["error_rate"]))
        for entry, share in zip(entries, shares, strict=True)
    ]


def _best_index(transcripts: Sequence[Sequence[Any]], entries: Sequence[Alternative]) -> int:
    """The first of the transcripts that together have the most weight."""
    keys = [tuple(transcript) for transcript in transcripts]
    votes = dict.fromkeys(keys, 0.0)
    for key, weight in zip(keys, _weights(entries, 1.0), strict=True):
        votes[key] += weight
    return keys.index(max(votes, key=votes.__getitem__))


def _nbest_of_words(
    transcripts: Sequence[Sequence[Piece]], entries: Sequence[Alternative], config: LabelConfig
) -> WordGraph:
    shares = shares_of(entries, config.score_scale if config.weighted else 0.0)
    if any(isinstance(piece, tuple) or piece is Mark.OPEN for transcript in transcripts for piece in transcript):
        # One alternation of all transcripts, each of which opens with a silent reading that carries its weight.
        union: list[Piece] = []
        for transcript, share in zip(transcripts, np.exp(shares - np.logaddexp.reduce(shares)).tolist(), strict=True):
            union += [Mark.OR, ("", {"": share}), *transcript] if share else []
        return WordGraph.of_pieces([Mark.OPEN, *union[1:], Mark.CLOSE])
    labels: dict[Any, int] = {}
    indexed = [[labels.setdefault(piece, len(labels)) for piece in transcript] for transcript in transcripts]
    return WordGraph.marked(LabelGraph.from_nbest(indexed, shares), list(labels))


def _slots(
    transcripts: Sequence[Sequence[Any]], entries: Sequence[Alternative], config: LabelConfig, is_several: bool
) -> Slots:
    """The slots of one utterance by itself, without what the rest of the corpus says about its words."""
    slots = entries_by_slot(confusion_network(transcripts, weights=_weights(entries, config.score_scale)))
    # Sources that agree are right more often than their share of the votes says.
    return [_normalized({token: p**VOTE_POWER for token, p in slot.items()}) for slot in slots] if is_several else slots


def _respelled(slots: Slots | None, transcripts: Sequence[Sequence[Any]]) -> Slots | None:
    """Stored slots with their words as the transcripts have them, or None if the transcripts lack one.

    The slots were made without a vocabulary, and the transcripts have been fitted to the student's.
    """
    if slots is None:
        return None
    present = {word for units in transcripts for unit in units for words, _ in phrases_of(unit) for word in words}
    spellings = {word.value if isinstance(word, Mark) else word.lower(): word for word in sorted(present, key=str)}
    spellings |= {word: word for word in present}
    respelled: Slots = [{} for _ in slots]
    for slot, new_slot in zip(slots, respelled, strict=True):
        for token, probability in slot.items():
            phrases = [((*map(spellings.get, words),), share) for words, share in phrases_of(token)]
            known = [(words, share) for words, share in phrases if None not in words]
            if not known:
                return None
            new_token = Alternation.of(known) if isinstance(token, Alternation) else token and known[0][0][0]
            new_slot[new_token] = new_slot.get(new_token, 0.0) + probability
    return respelled


def _trained_slots(slots: Slots, config: LabelConfig, is_several: bool, keeps_skips: bool = False) -> Slots:
    """The entries that the student may choose among, with their weights. Each slot's best must be its first."""
    trained = []
    for slot in slots:
        best, most = next(iter(slot.items()))
        least = min(max(config.prune, TIE_RATIO * most * is_several), most) * (1 - 1e-9)
        ties = {token: p for token, p in slot.items() if p >= least or (token is None and keeps_skips)}
        kept = {best: 1.0} if config.kind == "consensus" else _normalized(ties)
        if not config.weighted:
            kept = dict.fromkeys(kept, 1.0)
        if list(kept) != [None]:
            trained.append(kept)
    if is_several:
        _penalize_omissions(trained)
    return trained


def _penalize_omissions(slots: Slots) -> None:
    """Make skips costly, since a student would rather skip a word that it cannot yet hear than learn it.

    A single skip stays free beside a longer word that makes up for it, as in "anyone" against "any one".
    """
    for _, run in groupby(slots, lambda slot: len(slot) > 1):
        skipping = []
        omitted_letters = 0
        spare_letters = 0
        for slot in run:
            lengths = [1 if isinstance(token, int) else len(str(token)) for token in slot if token is not None]
            if None in slot:
                skipping.append(slot)
                omitted_letters += max(lengths)
            else:
                spare_letters += max(lengths) - min(lengths)
        if len(skipping) > 1 or 2 * spare_letters < omitted_letters:
            for slot in skipping:
                slot[None] *= math.exp(-SKIP_PENALTY)


def _normalized(slot: dict[Any, float]) -> dict[Any, float]:
    total = sum(slot.values())
    return {token: weight / total for token, weight in slot.items()}


def _joined_characters(slots: Slots) -> Slots:
    """Slots of characters as slots of words, so that any tokenizer can spell them."""
    joined: Slots = []
    for is_space, run in groupby(slots, lambda slot: list(slot) == [SPACE]):
        if is_space:
            continue
        spellings: list[tuple[tuple[Any, ...], float]] = [((), 1.0)]
        for slot in run:
            endings = [(letters, p * share) for token, p in slot.items() for letters, share in phrases_of(token)]
            extended = ((start + letters, weight * p) for start, weight in spellings for letters, p in endings)
            spellings = heapq.nlargest(_MAX_SPELLINGS, extended, key=itemgetter(1))
            spellings = [(letters, weight / spellings[0][1]) for letters, weight in spellings]
        joined.append({Alternation.of([((*_words(letters),), weight) for letters, weight in spellings]): 1.0})
    return joined


def _words(letters: Sequence[Any]) -> Iterator[Any]:
    for is_text, run in groupby(letters, lambda letter: isinstance(letter, str)):
        units = list(run)
        yield from split_units("".join(units)) if is_text else units
