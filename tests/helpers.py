import sys

import jax
import numpy as np

from aacl_jax import ImpalaOptions
from crl_envs.minigrid.room import ACTIONS, EmptyRoom, RoomParams
from crl_jax import Task, activate

CRL = [sys.executable, "-m", "crl_lab"]
# For another process. It then shares the tests' compilations, and gives the same bytes.
QUICK_COMPILING = {
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "true",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.2",
}
TINY = ImpalaOptions(batch_size=8, unroll_length=10, channels=(4,), hidden_size=16)


def room_tasks(*action_sets, size=5, steps=100_000):
    sets = [ACTIONS[:actions] if isinstance(actions, int) else actions for actions in action_sets]
    return [Task("room", EmptyRoom(), RoomParams(size), actions, steps) for actions in sets]


def active_rooms(*action_sets, **options):
    return activate(room_tasks(*action_sets, **options))


def same(left, right):
    return jax.tree.all(jax.tree.map(np.array_equal, left, right))


def distance(left, right):
    return max(jax.tree.leaves(jax.tree.map(lambda a, b: float(np.abs(a - b).max()), left, right)))


def files_of(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(folder): path.read_bytes() for path in paths}
