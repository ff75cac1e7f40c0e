"""The stretches of track between choices, numbered so that "is that train on it?" is a comparison.

A *branch* runs from a place to the next facing switch or buffer stop. Branches merge and never part, so
they form a forest, in which a branch is a path towards a root. Numbered depth first, a node lies on the
branches of exactly those in its own range of numbers.
"""

from collections.abc import Iterable

import numpy as np

NOWHERE = -1


class Branches:
    """The branches of one network, found from each place's successor (`onward`) and two flags on places.

    A circuit without a choice has no root. It is unrolled once, so its places have a second node.

    Attributes:
        length: The places on the branch from each place. On a circuit, the first to come again counts twice.
        end: Its last place, or `NOWHERE` if it circles or breaks off.
        unusable: The index on it of the first switch that it meets from behind, or `NOWHERE`.
        nodes: By place and copy: the node's number, the size of its range (0 if absent) and its depth.
    """

    def __init__(self, onward: np.ndarray, ends: np.ndarray, unusable: np.ndarray) -> None:
        count, parents = len(onward), onward.tolist()
        copies = _unroll_circuits(parents)
        flags = [*unusable.tolist(), *unusable[list(copies)].tolist()]
        order = _depth_first(parents)
        depth, size, last, switch = [0] * len(order), [1] * len(order), order.copy(), [NOWHERE] * len(order)
        for node in order:
            if (parent := parents[node]) == NOWHERE:
                last[node] = node
            else:
                depth[node], last[node] = depth[parent] + 1, copies.get(node, last[parent])
                switch[node] = switch[parent] + (switch[parent] != NOWHERE)
            if flags[node]:
                switch[node] = 0
        for node in reversed(order):
            if parents[node] != NOWHERE:
                size[parents[node]] += size[node]

        nodes, lasts = np.array([np.argsort(order), size, depth]).T, np.array(last[:count])
        self.length = nodes[:count, 2] - nodes[lasts, 2] + 1
        self.end = np.where(np.pad(ends, (0, len(copies)))[lasts], lasts, NOWHERE)
        self.unusable = np.array(switch[:count])
        self.nodes = np.zeros((count, 1 + bool(copies), 3), int)
        self.nodes[list(copies), -1], self.nodes[:, 0] = nodes[count:], nodes[:count]

    def first_of(self, cells: Iterable[int]) -> np.ndarray:
        """Return the index of the first of `cells` on the branch from each place, or `NOWHERE`."""
        marked = self.nodes.reshape(len(self.nodes) // 4, -1, 3)[list(cells)].reshape(-1, 3)
        depths = np.full(self.nodes[..., 0].size, NOWHERE)
        # A range lies inside those with lower numbers that it meets, so the nearest is written last.
        for number, size, depth in sorted(marked.tolist()):
            depths[number : number + size] = depth
        found = depths[self.nodes[:, 0, 0]]
        return np.where(found == NOWHERE, NOWHERE, self.nodes[:, 0, 2] - found)


def _unroll_circuits(parents: list[int]) -> dict[int, int]:
    """Lead each circuit into a copy of itself that ends, and return the second node of each of its places."""
    far = np.array([*parents, NOWHERE])
    for _ in range(len(parents).bit_length()):
        far = far[far]
    copies: dict[int, int] = {}
    for first in np.unique(far[far != NOWHERE]).tolist():
        if first in copies:
            continue
        circuit = [first]
        while parents[circuit[-1]] != first:
            circuit.append(parents[circuit[-1]])
        nodes = range(len(parents), len(parents) + len(circuit))
        copies.update(zip(circuit, nodes, strict=True))
        parents[circuit[-1]] = nodes[0]
        parents += [*nodes[1:], NOWHERE]
    return copies


def _depth_first(parents: list[int]) -> list[int]:
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for node, parent in enumerate(parents):
        children[parent].append(node)
    order, pending = [], children[NOWHERE]
    while pending:
        order.append(node := pending.pop())
        pending += children[node]
    return order
