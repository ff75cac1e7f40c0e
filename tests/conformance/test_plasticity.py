"""Each plasticity method's defining property, on each learner, beside the same learner without it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from agents import FIRST, OPTIONS, SECOND, STEPS, Agents, build, naming_the_state
from crl_jax import activate
from helpers import same

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("learner", OPTIONS)]


def trained_on(agents, task, state=None):
    state = agents.begin(agents.start if state is None else state, task)
    return agents.train(state, task, STEPS // agents.learner.steps_per_update)[0]


def with_params(state, change):
    flat = {path: change(path, x) for path, x in flatten_dict(state.model.params).items()}
    return state.replace(model=state.model.map_weights(lambda _: unflatten_dict(flat)))


def test_l2_draws_unused_weights_to_zero_and_l2_init_to_where_they_began(learner):
    strengths = {"l2.l2_lambda": [0, 3e-3, 0], "l2_init.l2_lambda": [0, 0, 3e-3]}
    agents = Agents(build("l2+l2-init", learner), strengths)
    # The third state is never shown, so the task's loss leaves the weights that read it alone.
    path = (*agents.learner.hidden_layers[0].path, "kernel")
    moved = with_params(
        agents.begin(agents.start, FIRST), lambda own, x: x.at[:, 2].add(0.2) if own == path else x
    )
    trained = agents.train(moved, FIRST, STEPS // agents.learner.steps_per_update)[0]
    start, (off, l2, l2_init) = (flatten_dict(x.model.params)[path][:, 2] for x in (agents.start, trained))
    np.testing.assert_allclose(off, start[0] + 0.2, atol=1e-6)
    assert np.abs(l2).mean() < 0.3 * np.abs(off).mean()
    assert np.abs(l2_init - start[0]).mean() < 0.05 < np.abs(l2 - start[0]).mean()
    assert agents.margin(trained, FIRST).min() > 0.6


def test_shrink_perturb_scales_the_weights_at_each_later_task_and_adds_noise(learner):
    agents = Agents(build("shrink-perturb", learner), {"kept": [0.5, 0.5], "perturbation": [0, 0.1]})
    assert same(agents.begin(agents.start, FIRST).model, agents.start.model)
    shrunk = agents.begin(agents.start, SECOND).model
    path = (*agents.learner.hidden_layers[0].path, "kernel")
    before, (plain, noisy) = (
        flatten_dict(agents.start.model.params)[path][0],
        flatten_dict(shrunk.params)[path],
    )
    np.testing.assert_allclose(plain, 0.5 * before)
    assert np.std(noisy - plain) == pytest.approx(0.1 * np.std(before), rel=0.25)
    assert abs(np.corrcoef((noisy - plain).ravel(), before.ravel())[0, 1]) < 0.4
    assert learner != "dqn" or same(shrunk.target, shrunk.params)


def test_redo_revives_dead_units_without_changing_what_the_network_gives(learner):
    options = OPTIONS[learner].model_copy(update={"activation": "relu"})
    agents = Agents(build("redo", learner, learner_options=options, interval=20), {"dormant_threshold": [0]})
    (both,) = activate([naming_the_state(0, 1)])
    dead = with_params(agents.start, lambda path, x: x - 50 * ("torso" in path and path[-1] == "bias"))
    # The search comes too late here, so this is the learner without it.
    late = dead.replace(method=dead.method._replace(steps=jnp.array([1])))
    before = agents.train(agents.begin(late, both), both, 0 if learner == "dqn" else 2)[0]
    revived = trained_on(agents, both, trained_on(agents, both, dead))
    off, on = (min(agents.margin(x, both, shown)[0] for shown in (0, 1)) for x in (before, revived))
    assert (before.method.recycled[0], off <= 0) == (0, True)
    assert on > 0.5
    assert revived.method.recycled[0] >= 32

    one = jax.tree.map(lambda x: x[0], revived)

    @jax.jit
    def recycled_once(state):
        learner = agents.learner
        batch = learner.unpack(state.scales, learner.collect(state, both)[1][0])
        context = learner.context(state, both, state.key)
        due = state.method._replace(steps=jnp.int32(19))
        method, model = learner.method.after_update(due, state.model, batch, context)
        outputs = [context.forward(x.params, batch).logits for x in (state.model, model)]
        return method.recycled - due.recycled, outputs

    half_dead = with_params(
        one, lambda path, x: x.at[:16].set(-50) if "torso" in path and path[-1] == "bias" else x
    )
    count, outputs = recycled_once(half_dead)
    assert count >= 16
    np.testing.assert_allclose(*outputs, atol=1e-5)


def test_weight_clipping_keeps_every_weight_within_its_layers_bound(learner):
    agents = Agents(build("weight-clipping", learner), {"kappa": [1e6, 1.0]})
    weights = flatten_dict((trained := trained_on(agents, FIRST)).model.params)
    multiples = [
        np.abs(x.reshape(2, -1)).max(1) * np.sqrt(len(weights[*path[:-1], "kernel"][0]))
        for path, x in weights.items()
    ]
    off, on = np.max(multiples, 0)
    assert off > 1.4
    assert 0.95 < on < 1.00001
    assert agents.margin(trained, FIRST)[1] > 0.6


def test_trac_keeps_the_weights_on_the_scaled_path_of_its_optimiser_and_learns(learner):
    agents = Agents(build("trac", learner))
    trained = trained_on(agents, FIRST)
    scale, offset = trained.model.opt_state.scale[0], trained.model.opt_state.offset
    expected = jax.tree.map(lambda start, path: start + scale * path, agents.start.model.params, offset)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-3), trained.model.params, expected)
    assert scale > 0
    assert agents.margin(trained, FIRST)[0] > agents.margin(agents.start, FIRST)[0] + 0.3
