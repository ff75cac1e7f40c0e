"""flatland-rl's own tree observation as arrays, and the paper's vector by a plain reading of its rules."""

from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import numpy as np
from flatland.envs import observations
from flatland.envs.predictions import ShortestPathPredictorForRailEnv

from crl_envs.flatland.tree import DEPTH, FEATURES, HORIZON, NODES

_MISSING = [-np.inf] * FEATURES


def stock_observer(env: Any) -> Any:
    """Return flatland-rl's tree observation for `env`, with the paper's depth and predictor."""
    observer = observations.TreeObsForRailEnv(DEPTH, ShortestPathPredictorForRailEnv(HORIZON))
    observer.reset(env)
    return observer


def working_conflicts() -> AbstractContextManager[Any]:
    """Give flatland-rl back the array helpers that its conflict lookup was written for."""
    return mock.patch.multiple(
        observations,
        fast_delete=np.delete,
        fast_where=lambda flags: np.flatnonzero(flags).tolist(),
        coordinate_to_position=lambda _, cells: np.array([row * 10_000 + column for row, column in cells]),
    )


def all_slots(node: Any, depth: int = 0) -> list[list[float]]:
    """Return the features of the tree's 85 nodes, in pre-order."""
    if node == -np.inf:
        return [_MISSING] * ((4 ** (DEPTH + 1 - depth) - 1) // 3)
    children = [node.childs.get(side, -np.inf) for side in "LFRB"] if depth < DEPTH else []
    return [_features(node), *(row for child in children for row in all_slots(child, depth + 1))]


def compact_slots(root: Any) -> list[list[float]]:
    """Return the features of the compact tree's 15 nodes, level by level."""
    nodes = {0: root}
    for index in range(NODES // 2):
        children = [nodes[index].childs.get(side, -np.inf) for side in "LFRB"] if index in nodes else []
        nodes |= dict(enumerate([child for child in children if child != -np.inf], start=2 * index + 1))
    return [_features(nodes[index]) if index in nodes else _MISSING for index in range(NODES)]


def papers_vector(nodes: Any) -> np.ndarray:
    """Normalise the nodes' features, and join them into the paper's observation."""
    slots = np.array(nodes)
    left = slots[:, 6]
    low, high = left[left >= 0].min(), 1 + left[left < 1000].max(initial=1)
    left = (left - low) / (high - low) if low < high else left / high
    return np.concatenate([slots[:, :6].ravel() / 10, left, slots[:, 7:].ravel()]).clip(-1, 1)


def _features(node: Any) -> list[float]:
    return list(map(float, node[:FEATURES]))
