"""Arranges frame graphs as tables, so that one step of ``alpha`` or ``beta`` is one gather.

Each of the two has one value per *node*. A node has up to `WIDTH` *in-arcs*, each an arc and the node that the arc
reads, and it adds the score of one label. A state with more arcs, or with several labels entering it, takes several
consecutive nodes. Rounds of *merging* then add to each node those that follow it in its state, `WIDTH` times further
each round.

A *run* is a stretch of the arcs that enter a state which has one label. The states that a topology makes have
one run each.

For ``alpha``, a state's nodes hold its entering arcs, and each run starts a new node. The label's score is added
before merging, and arcs read the first node of their source.

For ``beta`` the arcs are reversed. A state begins with one node for each run, and its leaving arcs start in the last
of these. Merging gives all of them the whole sum, and the label's score is added after that. Arcs read the node of
their run.

In both directions node 0 is always -inf and is what empty in-arcs read, and paths begin in node 1.
"""

from typing import NamedTuple

import numpy as np

from gtc_k2.graphs.core.labels import FINAL
from gtc_k2.graphs.core.ragged import Structure
from gtc_k2.graphs.core.traversal import full
from gtc_k2.native.jit import helper, inlined, kernel, wide
from gtc_k2.native.threads import OpenMpTeam, next_task, on_team

WIDTH = 4

# An item's header, in int64. TABLE and CLASSES are offsets in the plan, counted in int32.
LENGTH, FACTOR, NODES, FIRST_NODE, ROUNDS, FINAL_NODE = range(6)
TABLE, CLASSES, COLUMNS, POSTERIORS, FIRST_ARC, END_ARC = range(6, 12)
HEADER = END_ARC + 1

# An item's table is planes of one int32 per node. Where both directions have planes, the forward ones come first.
SOURCES = 0
LABELS = SOURCES + 2 * WIDTH
FOLLOWING = LABELS + 2  # how many more nodes the node's state has
PARTNERS = FOLLOWING + 2  # for a forward node, the backward node of its run
NODE_COLUMNS = PARTNERS + 1  # for a forward node, where its label is among the graph's classes
ARCS = NODE_COLUMNS + 1  # numbered within the batch; these planes are left out if no arc has a weight
PLANES = ARCS + 2 * WIDTH

# A state's extent: its first node and its number of nodes, each forward and then backward.
_FIRST = 0
_COUNT = 2
_NO_LABEL = FINAL - 1


class Numbering(NamedTuple):
    """Where arcs and states go among the nodes. All three are uint32."""

    in_arcs: np.ndarray  # by arc, its forward in-arc, counted within its destination
    runs: np.ndarray  # by arc, its run, counted likewise
    extents: np.ndarray  # [states, 4]


@kernel
def number_nodes(team: OpenMpTeam, *arguments: object) -> bool:
    """The kernel that runs `_number_items` on each thread."""
    return on_team(team, _number_items, arguments)


@kernel
def write_tables(team: OpenMpTeam, *arguments: object) -> bool:
    """The kernel that runs `_write_items` on each thread."""
    return on_team(team, _write_items, arguments)


@kernel
def place_tables(headers: np.ndarray, planes: int, classes: int) -> tuple[int, int]:
    """Give each item room for its table and classes, behind the headers. Returns all nodes and the size in int64."""
    nodes = 0
    end = 2 * headers.size
    for header in headers:
        nodes += header[NODES]
        header[TABLE] = end
        header[CLASSES] = end + planes * header[NODES]
        end = header[CLASSES] + min(header[NODES], classes)
    return nodes, (end + 1) // 2


def empty_numbering(states: int, arcs: int) -> Numbering:
    """Room for `number_nodes` to write in."""
    return Numbering(np.empty(arcs, np.uint32), np.empty(arcs, np.uint32), np.empty((states, 4), np.uint32))


@helper
def _number_items(counter: np.ndarray, graphs: Structure, numbering: Numbering, headers: np.ndarray) -> None:
    """Fill ``numbering``, and the fields of each header that follow from the graph's structure alone."""
    state_splits, arc_splits, destinations, labels = graphs
    while True:
        item = next_task(counter)
        if item >= len(headers):
            return
        header = headers[item]
        start, stop = state_splits[item], state_splits[item + 1]
        first, end = arc_splits[start], arc_splits[stop]
        part = Numbering(numbering.in_arcs[first:end], numbering.runs[first:end], numbering.extents[start:stop])
        header[NODES], longest = _number_item(
            arc_splits[start : stop + 1], destinations[first:end], labels[first:end], part
        )
        header[FIRST_ARC], header[END_ARC] = first, end
        header[FINAL_NODE] = numbering.extents[stop - 1, _FIRST] if stop > start else 0
        header[ROUNDS] = 0
        while WIDTH ** header[ROUNDS] < longest:
            header[ROUNDS] += 1


@inlined
def _nodes_for(in_arcs: int) -> int:
    return max((in_arcs + WIDTH - 1) // WIDTH, 1)


@helper
def _number_item(
    arc_splits: np.ndarray, destinations: np.ndarray, labels: np.ndarray, numbering: Numbering
) -> tuple[int, int]:
    """Number one graph. Returns its number of nodes, and the most that one state has."""
    in_arcs, runs, extents = numbering
    states = len(extents)
    latest_label = full(states, _NO_LABEL)
    in_arc_counts = np.zeros(states, np.int64)
    run_counts = full(states, 0)
    for arc in range(len(labels)):
        state = np.uint64(destinations[arc])
        begins_run = labels[arc] != latest_label[state]
        in_arc = in_arc_counts[state] + begins_run * (-in_arc_counts[state] % WIDTH)
        run_count = run_counts[state] + begins_run
        in_arcs[arc] = in_arc
        runs[arc] = run_count - 1
        latest_label[state] = labels[arc]
        in_arc_counts[state] = in_arc + 1
        run_counts[state] = run_count
    forward = backward = longest = 1
    for index in range(states):
        state = np.uint64(index)
        mirrored = np.uint64(states - 1 - index)
        entering = _nodes_for(in_arc_counts[state])
        leaving = max(run_counts[mirrored] - 1, 0) + _nodes_for(arc_splits[1:][mirrored] - arc_splits[mirrored])
        extents[state, _FIRST], extents[state, _COUNT] = forward, entering
        extents[mirrored, _FIRST + 1], extents[mirrored, _COUNT + 1] = backward, leaving
        forward += entering
        backward += leaving
        longest = max(longest, entering, leaving)
    return max(forward, backward), longest


@helper
def _write_items(
    counter: np.ndarray, graphs: Structure, numbering: Numbering, headers: np.ndarray, words: np.ndarray, classes: int
) -> None:
    """Write each item's table and its classes into the int32 ``words``, and their number into its header."""
    state_splits, arc_splits, destinations, labels = graphs
    columns = np.empty(classes, np.uint32)
    while True:
        item = next_task(counter)
        if item >= len(headers):
            return
        header = headers[item]
        start, stop = state_splits[item], state_splits[item + 1]
        part = Numbering(numbering.in_arcs, numbering.runs, numbering.extents[start:stop])
        table = empty_table(header, words)
        _write_item(arc_splits[start : stop + 1], destinations, labels, part, table)
        header[COLUMNS] = write_columns(table, words[header[CLASSES] :], columns)


@helper
def empty_table(header: np.ndarray, words: np.ndarray) -> np.ndarray:
    """An item's ``[planes, nodes]`` within ``words``, cleared of in-arcs and labels."""
    nodes = header[NODES]
    planes = words[header[TABLE] : header[CLASSES]]
    planes[:] = 0
    planes[LABELS * nodes : FOLLOWING * nodes] = FINAL
    return planes.reshape(len(planes) // nodes, nodes)


@inlined
def write_columns(table: np.ndarray, item_classes: np.ndarray, columns: np.ndarray) -> int:
    """List the classes of a table's labels, and return their number."""
    count = 0
    for node in range(np.uint64(table.shape[1])):
        table[NODE_COLUMNS, node], count = column_of(table[LABELS, node], item_classes, count, columns)
    return count


@inlined
def _write_item(
    arc_splits: np.ndarray, destinations: np.ndarray, labels: np.ndarray, numbering: Numbering, table: np.ndarray
) -> None:
    """Write one graph's table. Its states are numbered within the graph, and its arcs within the batch."""
    in_arcs, runs, extents = numbering
    for state in range(len(extents)):
        for direction in range(2):
            for following in range(1, extents[state, _COUNT + direction]):
                end = extents[state, _FIRST + direction] + extents[state, _COUNT + direction]
                table[FOLLOWING + direction, end - 1 - following] = following
        first, end = arc_splits[state], arc_splits[state + 1]
        leaving = extents[state, _FIRST + 1] + extents[state, _COUNT + 1] - _nodes_for(end - first)
        for index in range(end - first):
            arc = np.uint64(first + index)
            destination = np.uint64(destinations[arc])
            label = labels[arc]
            node = np.uint64(extents[destination, _FIRST] + in_arcs[arc] // WIDTH)
            in_arc = in_arcs[arc] % WIDTH
            back_node = np.uint64(leaving + index // WIDTH)
            back_in_arc = WIDTH + index % WIDTH
            partner = np.uint64(extents[destination, _FIRST + 1] + runs[arc])
            table[SOURCES + in_arc, node] = extents[state, _FIRST]
            table[SOURCES + back_in_arc, back_node] = partner
            if len(table) > ARCS:
                table[ARCS + in_arc, node] = table[ARCS + back_in_arc, back_node] = arc
            if in_arc == 0:
                table[LABELS, node] = table[LABELS + 1, partner] = label
                table[PARTNERS, node] = partner


@inlined
def column_of(label: int, item_classes: np.ndarray, count: int, columns: np.ndarray) -> tuple[int, int]:
    """Where ``label`` is among the first ``count`` of an item's classes, and their number once it has joined them.

    ``columns`` remembers that by label. An entry counts only if the list confirms it, so it is never cleared.
    """
    if label == FINAL:
        return 0, count
    column = wide(columns[np.uint64(label)])
    if column < count and item_classes[np.uint64(column)] == label:
        return column, count
    item_classes[np.uint64(count)] = label
    columns[np.uint64(label)] = count
    return count, count + 1
