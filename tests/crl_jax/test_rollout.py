from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from agents import KEY, OPTIONS
from crl_jax import Ppo, Task, activate
from crl_jax.batching import for_deciding, in_turn
from crl_jax.rollout import Collection, take_backlog
from helpers import same
from probes import ACTIONS, Probe, Shifts, tables


def collected(env, params, **options):
    (task,) = activate([Task("probe", env, params, ACTIONS, 1000)])
    learner = Ppo(env.spec, OPTIONS["ppo"].model_copy(update={"discount": 0.5, **options}))
    return learner, task, jax.jit(lambda: learner.begin_task(learner.init(KEY, task), task))()


def test_the_dense_path_collects_what_the_general_one_does():
    rules = tables([(0, 1, ""), (0.2, 0, "terminated")], [(1, 2, "truncated"), (-1, 0, "")], starts=(0, 1))
    learner, task, state = collected(Probe(), rules, memory="gru", memory_size=4)
    general = replace(learner.collector, dense=False)

    def by_the_general_path():
        behaviour, actors = learner.behaviour(state, task), state.actors._replace(last_row=-jnp.ones(8, int))
        start = Collection(actors, general.empty_replay(task, actors, behaviour, 72), jnp.int32(0))
        filled, statistics = general.fill(learner.update_keys(state.key).rollout, task, start, behaviour, 64)
        return take_backlog(filled, 64)[1], statistics

    (dense, counted), (found, statistics) = (
        jax.jit(learner.collect)(state, task)[1],
        jax.jit(by_the_general_path)(),
    )
    dense, found = (x.take(np.argsort(x.number)) for x in (dense.reshape(-1), found))
    assert learner.collector.dense
    assert set(dense.discount.tolist()) == {0, 0.5}
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-6), (dense, counted), (found, statistics)
    )
    # Only an episode's first decision has an empty memory.
    assert same(np.abs(dense.carry.hidden[0]).max(1) == 0, dense.time == 0)


def test_each_agents_decisions_follow_each_other_until_a_cut():
    learner, task, state = collected(Shifts(), (), environments=3)
    state, (rollout, statistics) = jax.jit(learner.collect)(state, task)
    rows = jax.device_get(rollout.reshape(-1))
    found = np.column_stack(
        [rows.observation[:, 0], rows.reward, rows.discount, rows.final_observation[:, 0]]
    )
    first, second = (
        [(0, 1, 0.5, 1), (1, 2 + 3 / 2, 0, 3)],
        [(1, 2 + 3 / 2 + 4 / 4, 0.125, 4), (4, 5 + 6 / 2, 0.25, 6)],
    )
    pieces = [
        list(map(tuple, piece.tolist())) for piece in np.split(found, np.flatnonzero(rows.cut) + 1)[:-1]
    ]
    assert (pieces.count(first), pieces.count(second)) == (15 + pieces.count(first) % 15, 15)
    assert all(piece in (first, second, first[:1]) for piece in pieces)
    assert sum(map(len, pieces)) == 64 == statistics.counts["transitions"] - state.backlog


@pytest.mark.parametrize("share", [0.1, 0.6, 1])
def test_skipping_those_who_do_not_decide_changes_no_decision(share):
    rng = np.random.default_rng(0)
    rows, deciding = rng.normal(size=(5, 14, 2)).astype(np.float32), rng.random((5, 14)) < share
    values = for_deciding(lambda x: 2 * x, jnp.asarray(rows), jnp.asarray(deciding))
    assert np.array_equal(values[deciding], 2 * rows[deciding])


def test_seeds_in_turn_give_the_same_and_an_unchanged_argument_is_not_copied():
    def step(kept, changed):
        return {"kept": kept, "changed": changed + kept[0]}

    kept, changed = jnp.arange(12.0).reshape(3, 4), jnp.ones(3)
    assert same(jax.vmap(in_turn(step))(kept, changed), jax.vmap(step)(kept, changed))
    program = jax.make_jaxpr(jax.vmap(in_turn(step)))(kept, changed).jaxpr
    assert program.outvars[1] is program.invars[0]
