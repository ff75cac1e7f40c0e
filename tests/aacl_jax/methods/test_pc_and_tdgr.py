"""The defining properties of the baselines that only IMPALA has, beside the same with the method off."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aacl_jax.lateral import LateralNetwork
from agents import FIRST, KEY, SECOND, Agents, build
from crl_lab import CrlError, load_config
from helpers import distance, same
from probes import STATES

GENERATOR = {
    "window": 2,
    "generator_widths": (16, 16),
    "noise_levels": 10,
    "generator_learning_rate": 5e-3,
    "generator_batch_size": 16,
    "generator_updates": 200,
    "generator_first_updates": 0,
    "stored_windows": 32,
}


@pytest.mark.parametrize(
    ("method", "overrides", "message"),
    [
        ("ewc", {"steps_per_task": 20_000}, "lower method.warmup_steps"),
        ("pc", {"steps_per_task": 640}, "no update left to compress in"),
        ("tdgr", {"method.generator_target": "noise"}, "on 441 numbers"),
        ("tdgr", {"method.window": 32}, "longer than an unroll"),
    ],
)
def test_settings_that_would_switch_a_method_off_are_refused(method, overrides, message):
    with pytest.raises(CrlError, match=message):
        load_config("minigrid-complete", method=method, overrides=overrides)


@pytest.mark.slow
def test_tdgr_keeps_the_first_task_only_by_cloning_on_what_it_generates():
    agents = Agents(build("tdgr", "impala", **GENERATOR), {"cloning_cost": [0, 1]})
    _, second = agents.through_both()
    off, on = agents.margin(second, FIRST)
    assert off < 0 < 0.8 < on
    assert agents.margin(second, SECOND).min() > 0.8


@pytest.mark.slow
def test_pc_holds_the_bases_weights_that_mattered_and_so_more_of_the_first_task():
    agents = Agents(build("pc", "impala"), {"ewc_lambda": [0, 10]})
    first, second = agents.through_both()
    assert min(*agents.margin(first, FIRST), *agents.margin(second, SECOND)) > 0.8
    off, on = agents.margin(second, FIRST)
    assert on > off + 0.3
    free, held = jax.vmap(lambda state, base: state.anchors.penalty(base))(
        first.method, second.model.params["base"]
    )
    assert held < free / 10


@pytest.mark.slow
def test_pc_trains_the_column_and_then_only_the_base():
    agents = Agents(build("pc", "impala", fisher_samples=16))
    after_first = agents.learn(agents.start, FIRST)
    begun = agents.begin(after_first, SECOND)
    progressed, _ = agents.train(begun, SECOND, 75)
    compressed, log = agents.train(progressed, SECOND, 75)
    states = after_first, begun, progressed, compressed
    changed = {
        part: [not same(a.model.params[part], b.model.params[part]) for a, b in pairwise(states)]
        for part in ("base", "source", "column", "adaptors")
    }
    assert changed == {
        "base": [False, False, True],
        "source": [True, False, False],
        "column": [True, True, False],
        "adaptors": [True, True, False],
    }
    assert log["distillation_kl"] > 0
    assert np.isnan(log["entropy"])

    # The heads' adaptors are so narrow that, on any one input, all their ReLUs may be off.
    inputs = jax.random.normal(KEY, (16, STATES)), agents.learner.network.initial_carry((16,))
    network = LateralNetwork(agents.learner.network)
    params, later = (jax.tree.map(lambda x: x[0], state.model.params) for state in (progressed, compressed))
    teacher = network(params, *inputs)
    assert same(network(later, *inputs), teacher)
    assert same(begun.model.params["source"], begun.model.params["base"])
    other_source = params | {"source": jax.tree.map(jnp.zeros_like, params["source"])}
    assert distance(teacher, network(other_source, *inputs)) > 1e-3
