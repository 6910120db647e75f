"""Aligns transcripts to each other by edit distance, adding one at a time to a row of slots.

For token ids, among alignments with the fewest edits, the one that agrees with the most earlier tokens wins.
``cost[i, j]`` aligns the first ``j`` tokens of the new transcript to the first ``i`` slots, and is the least of:

    match:   cost[i - 1, j - 1] - (the votes for token j in slot i), or + EDIT if it has none
    skip:    cost[i - 1, j] + (0 if an earlier transcript skips slot i, else EDIT)
    insert:  cost[i, j - 1] + EDIT, which makes a new slot

``cost[0, 0]`` is 0, and one EDIT outweighs any number of votes.

Words have spellings, so they align by how alike they are. A match or a skip then costs its mean over the earlier
transcripts (the sum-of-pairs score): a word against a gap costs EDIT, and two different words cost less the more
letters and letter pairs they share.
"""

import zlib
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.traversal import full
from gtc_k2.native.jit import helper, inlined, kernel

GAP = -1
MAX_CELLS = 2**30

_MATCH, _SKIP, _INSERT = range(3)  # in the order in which they win ties
_EDIT = 2**32  # a cost is its edits times this, less the votes that it agrees with
_LARGEST_GUESS = 28  # so that one distant transcript does not make the next one slow, or too large
_NEAREST_WORDS = 0.5  # the edits between different words with the same letter pairs
_FARTHEST_WORDS = 1.6  # and between words that share no letter


def spellings_of(words: Iterable[str]) -> np.ndarray:
    """For each word, 63 bits into which its letters and letter pairs are hashed."""
    return np.fromiter(map(_spelling_bits, words), np.int64)


@lru_cache(2**16)
def _spelling_bits(word: str) -> int:
    letters = word.casefold()
    padded = f" {letters} "
    grams = {*letters, *(padded[start : start + 2] for start in range(len(letters) + 1))}
    return sum({1 << zlib.crc32(gram.encode(errors="replace")) % 63 for gram in grams})


@inlined
def _bit_count(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@inlined
def _similarity(first: int, second: int) -> float:
    """Dice's coefficient of two spellings, from 0 to 1."""
    return 2 * _bit_count(first & second) / max(_bit_count(first) + _bit_count(second), 1)


class _Slots(NamedTuple):
    """The slots so far. Each slot's distinct tokens are a linked list of entries."""

    skippable: np.ndarray  # by slot
    heads: np.ndarray  # by slot
    next_entries: np.ndarray
    tokens: np.ndarray
    votes: np.ndarray
    match_costs: np.ndarray  # by token; work space, all `_EDIT` between uses
    spellings: np.ndarray  # by token; empty for ids


@helper
def _empty_slots(slots: int, entry_tokens: np.ndarray, largest_token: int, spellings: np.ndarray) -> _Slots:
    entries = len(entry_tokens)
    match_costs = np.empty(largest_token + 1, np.int64)
    for token in range(len(match_costs)):
        match_costs[token] = _EDIT
    return _Slots(
        full(slots, 0), full(slots, -1), full(entries, -1), entry_tokens, full(entries, 1), match_costs, spellings
    )


@inlined
def _mean_cost(slots: _Slots, slot: int, token: int, earlier: int) -> int:
    """The sum-of-pairs cost of putting a word, or `GAP`, into a slot that ``earlier`` transcripts have passed."""
    edits = 0.0
    gaps = earlier
    entry = slots.heads[slot]
    while entry >= 0:
        other = slots.tokens[entry]
        gaps -= slots.votes[entry]
        if token == GAP:
            edits += slots.votes[entry]
        elif token != other:
            similarity = _similarity(slots.spellings[token], slots.spellings[other])
            edits += slots.votes[entry] * (_FARTHEST_WORDS - (_FARTHEST_WORDS - _NEAREST_WORDS) * similarity)
        entry = slots.next_entries[entry]
    return int(_EDIT * (edits + gaps * (token != GAP)) / earlier)


@kernel
def align_to_slots(tokens: np.ndarray, splits: np.ndarray, spellings: np.ndarray) -> tuple[np.ndarray, int]:
    """Align transcripts, given end to end as ids from 0 up. ``spellings`` is by id, or empty if they are no words.

    Returns:
        ``[slots, transcripts]`` tokens or `GAP`, whose columns spell the transcripts, and the first
        transcript whose alignment would need more than `MAX_CELLS` cells (or -1).
    """
    count = len(splits) - 1
    slot_count = 0
    # Slots keep the number they were made with, and `order` lists them from left to right.
    slots = _empty_slots(len(tokens), tokens, _largest(tokens), spellings)
    order = full(0, 0)
    slot_of_token = full(len(tokens), 0)
    skippable, heads, next_entries, _, votes, _, _ = slots
    distance = 0
    for index in range(count):
        moves = _cheapest_moves(tokens[splits[index] : splits[index + 1]], order, slots, index, distance)
        if moves[0] < 0:
            return np.empty((0, count), np.int32), index
        distance = moves[0] if index else 0
        merged = np.empty(len(moves) - 1, np.int32)
        position = splits[index]
        old = 0
        for step in range(len(merged)):
            move = moves[len(merged) - step]
            if move == _INSERT:
                slot = slot_count
                slot_count = slot_count + 1
                skippable[slot] = index > 0
            else:
                slot = order[old]
                old = old + 1
            merged[step] = slot
            if move == _SKIP:
                skippable[slot] = 1
                continue
            entry = heads[slot]
            while entry >= 0 and tokens[entry] != tokens[position]:
                entry = next_entries[entry]
            if entry < 0:
                next_entries[position], heads[slot] = heads[slot], position
            else:
                votes[entry] += 1
            slot_of_token[position] = slot
            position += 1
        order = merged
    rank = full(slot_count, 0)
    for slot_rank in range(slot_count):
        rank[order[slot_rank]] = slot_rank
    table = full(slot_count * count, GAP).reshape(slot_count, count)
    for index in range(count):
        for position in range(splits[index], splits[index + 1]):
            table[rank[slot_of_token[position]], index] = tokens[position]
    return table, -1


@kernel
def nearest_distance(transcript: np.ndarray, entry_slots: np.ndarray, entry_tokens: np.ndarray, count: int) -> int:
    """The edit distance to the nearest path through slots with these entries, or -1 past `MAX_CELLS`."""
    largest_token = max(_largest(transcript), _largest(entry_tokens))
    slots = _empty_slots(count, entry_tokens, largest_token, np.empty(0, np.int64))
    order = full(count, 0)
    for entry, slot in enumerate(entry_slots):
        if entry_tokens[entry] == GAP:
            slots.skippable[slot] = 1
        else:
            slots.next_entries[entry], slots.heads[slot] = slots.heads[slot], entry
    for slot in range(count):
        order[slot] = slot
    return _cheapest_moves(transcript, order, slots, 0, 0)[0]


@helper
def _largest(values: np.ndarray) -> int:
    largest = 0
    for value in values:
        largest = max(largest, value)
    return largest


@helper
def _cheapest_moves(transcript: np.ndarray, order: np.ndarray, slots: _Slots, earlier: int, guess: int) -> np.ndarray:
    """`_moves_within` a bound that starts just above a ``guess`` at the distance, and doubles until it is enough."""
    moves = full(0, 0)
    bound = max(min(guess + guess // 4, _LARGEST_GUESS) + 4, len(transcript) - len(order))
    while len(moves) == 0:
        moves = _moves_within(transcript, order, slots, earlier, bound)
        bound *= 2
    return moves


@helper
def _moves_within(transcript: np.ndarray, order: np.ndarray, slots: _Slots, earlier: int, bound: int) -> np.ndarray:
    """The edit distance to the nearest path through the slots, followed by its moves from last to first.

    Only cells with at most ``bound`` edits are visited, so similar transcripts take linear time. The result
    is empty if the distance is greater, and the distance is -1 if the table would be too large.
    """
    skippable, heads, next_entries, tokens, votes, match_costs, spellings = slots
    has_words = len(spellings) > 0
    length = len(transcript)
    rows = len(order)
    limit = bound * _EDIT
    free_skips = 0
    for slot in order:
        free_skips += skippable[slot]
    cells = min(length + 1, 2 * bound + free_skips + 2) * (rows + 1)
    if cells > MAX_CELLS:
        return full(1, -1)
    choices, bases = np.empty(cells, np.int8), np.empty(rows + 1, np.int64)  # choices[bases[row] + tokens used]
    costs = np.empty(length + 2, np.int64)  # each row takes the place of the one before
    low, high = 0, min(length, bound)
    for consumed in range(high + 1):
        costs[consumed], choices[consumed] = consumed * _EDIT, _INSERT
    bases[0] = 0
    used = high + 1
    for row in range(1, rows + 1):
        slot = order[row - 1]
        entry = heads[slot]
        while entry >= 0:
            match_costs[tokens[entry]], entry = -votes[entry], next_entries[entry]
        skip_cost = _mean_cost(slots, slot, GAP, earlier) if has_words else (1 - skippable[slot]) * _EDIT
        bases[row] = base = used - low
        costs[high + 1] = limit + _EDIT
        diagonal = costs[low]
        cost = costs[low] = diagonal + skip_cost
        choices[base + low] = _SKIP
        consumed = min(high + 1, length)
        # With a move in the two low bits of its cost, one minimum chooses both, and no branch is mispredicted.
        for position in range(low, consumed):
            token = transcript[np.uint64(position)]
            match_cost = _mean_cost(slots, slot, token, earlier) if has_words else match_costs[np.uint64(token)]
            cell = np.uint64(position + 1)
            matched = 4 * (diagonal + match_cost) + _MATCH
            diagonal = costs[cell]
            skipped = 4 * (diagonal + skip_cost) + _SKIP
            best = min(min(matched, skipped), 4 * (cost + _EDIT) + _INSERT)
            cost = costs[cell] = best >> 2
            choices[np.uint64(base + position + 1)] = best & 3
        while consumed < length and cost + _EDIT <= limit:
            consumed += 1
            cost += _EDIT
            costs[consumed], choices[base + consumed] = cost, _INSERT
        entry = heads[slot]
        while entry >= 0:
            match_costs[tokens[entry]], entry = _EDIT, next_entries[entry]
        used = base + consumed + 1
        high = consumed
        while low <= high and costs[low] > limit:
            low += 1
        while low <= high and costs[high] > limit:
            high -= 1
        if low > high:
            return full(0, 0)
    if high < length:
        return full(0, 0)
    moves = full(length + rows + 1, -(-costs[length] // _EDIT))
    row = rows
    consumed = length
    count = 1
    while row > 0 or consumed > 0:
        move = moves[count] = choices[bases[row] + consumed]
        count += 1
        row -= move != _INSERT
        consumed -= move != _SKIP
    return moves[:count]


@kernel
def tally_slots(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find each slot's distinct entries: the entry of each cell of ``table``, and each entry's slot and token."""
    slots, count = table.shape
    entries = np.empty((slots, count), np.int32)
    entry_slots, entry_tokens = np.empty(table.size, np.int32), np.empty(table.size, np.int32)
    entry_of_token = full(_largest(table.reshape(-1)) + 2, -1)
    total = 0
    for slot in range(slots):
        first = total
        for index in range(count):
            token = table[slot, index]
            if entry_of_token[token + 1] < first:
                entry_of_token[token + 1], entry_slots[total], entry_tokens[total] = total, slot, token
                total += 1
            entries[slot, index] = entry_of_token[token + 1]
    return entries, entry_slots[:total], entry_tokens[:total]
