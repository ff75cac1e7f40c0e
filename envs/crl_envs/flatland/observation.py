"""Converting a raw tree to the CDE paper's observation vector, and packing that small for replay."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from crl_envs.flatland.tree import DEPTH, FEATURES, NODES

Layout = Literal["paper", "compact"]
Observation = Literal[Layout, "routes"]
SATURATION = 10
_DISTANCE, _SPEED = 6, 10


class PackedTree(NamedTuple):
    """A tree's real nodes, as replay stores them.

    Attributes:
        tenths: The nine features that are multiples of a tenth.
        fractions: The distance to the target and the speed.
        slots: Each node's slot in the paper's layout. It is empty for the compact layout.
    """

    tenths: Array
    fractions: Array
    slots: Array


def _subtree_slots(depth: int) -> int:
    return (4 ** (DEPTH + 1 - depth) - 1) // 3


@dataclass(frozen=True)
class TreeVector:
    """The observation vector of a tree, with a slot for each node that the layout has room for.

    It has three blocks, each of which runs over all slots: six distances ahead, the distance to the target,
    and four features of the trains on the branch.

    The paper's slots are a 4-ary tree in pre-order (left, forward, right, back), with at most 15 real ones.
    The compact slots are those 15, level by level, with the left one of two children first.
    """

    layout: Layout

    @property
    def slots(self) -> int:
        """The number of nodes that the vector has room for."""
        return _subtree_slots(0) if self.layout == "paper" else NODES

    @property
    def size(self) -> int:
        """The length of the vector."""
        return self.slots * FEATURES

    def encode(self, tree: Array) -> Array:
        """Normalise a raw tree from `TreeObserver.observe`, with any leading axes, into the vector."""
        ahead, left, trains = _split(tree[..., :FEATURES])
        low = jnp.where(left >= 0, left, jnp.inf).min(-2, keepdims=True)
        high = 1 + jnp.where(left < 1000, left, 0).max(-2, keepdims=True, initial=1)
        low = jnp.where(low < high, low, 0)
        nodes = jnp.concatenate([ahead / SATURATION, (left - low) / (high - low), trains], -1).clip(-1, 1)
        if self.layout == "compact":
            return _blocks(nodes)
        slots = [jnp.zeros(tree.shape[:-2], jnp.int32)]
        for node in range(1, NODES):
            earlier_siblings = tree[..., node, FEATURES].astype(jnp.int32) - 1
            depth = (node + 1).bit_length() - 1
            slots.append(slots[(node - 1) // 2] + 1 + earlier_siblings * _subtree_slots(depth))
        return self._spread(nodes, jnp.stack(slots, -1))

    def pack(self, observation: Array) -> PackedTree:
        """Compress vectors without loss, for storing in a replay buffer."""
        batch = observation.shape[:-1]
        blocks = jnp.split(observation, (_DISTANCE * self.slots, (_DISTANCE + 1) * self.slots), axis=-1)
        nodes = jnp.concatenate([block.reshape(*batch, self.slots, -1) for block in blocks], -1)
        slots = jnp.zeros((*batch, 0), jnp.int32)
        if self.layout == "paper":
            real_so_far = jnp.cumsum(nodes[..., _SPEED] >= 0, -1)
            slots = (real_so_far[..., None, :] <= jnp.arange(NODES)[:, None]).sum(-1)
            nodes = jnp.take_along_axis(nodes, slots[..., None], -2, mode="fill", fill_value=-1)
        ahead, left, counts, speed = jnp.split(nodes, (_DISTANCE, _DISTANCE + 1, _SPEED), axis=-1)
        tenths = jnp.round(jnp.concatenate([ahead, counts], -1) * SATURATION).astype(jnp.int8)
        return PackedTree(tenths, jnp.concatenate([left, speed], -1), slots.astype(jnp.int8))

    def unpack(self, packed: PackedTree) -> Array:
        """Undo `pack`."""
        ahead, counts = jnp.split(packed.tenths.astype(jnp.float32) / SATURATION, (_DISTANCE,), axis=-1)
        nodes = jnp.concatenate([ahead, packed.fractions[..., :1], counts, packed.fractions[..., 1:]], -1)
        return _blocks(nodes) if self.layout == "compact" else self._spread(nodes, packed.slots)

    def _spread(self, nodes: Array, slots: Array) -> Array:
        """Put each real node in its slot, and −1 in the others."""
        rows = jax.lax.ScatterDimensionNumbers((1,), (), (0,))

        # A block's features move together: a scatter's cost is per index, not per number.
        @partial(jnp.vectorize, signature="(n,f),(n)->(v)")
        def place(nodes: Array, slots: Array) -> Array:
            vector, first = jnp.full(self.size, -1, nodes.dtype), 0
            for block in _split(nodes):
                starts = jnp.where(nodes[:, _SPEED] >= 0, first + slots * block.shape[1], self.size)
                vector = jax.lax.scatter(vector, starts[:, None], block, rows, mode="drop")
                first += self.slots * block.shape[1]
            return vector

        return place(nodes, slots.astype(jnp.int32))


def _split(nodes: Array) -> list[Array]:
    return jnp.split(nodes, (_DISTANCE, _DISTANCE + 1), axis=-1)


def _blocks(nodes: Array) -> Array:
    return jnp.concatenate([block.reshape(*nodes.shape[:-2], -1) for block in _split(nodes)], -1)
