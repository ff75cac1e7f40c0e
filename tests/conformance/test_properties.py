"""Each shared method's defining property, on each learner, beside the same learner without it."""

from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from agents import FIRST, OPTIONS, SECOND, STEPS, Agents, build, fine_tuned, naming_the_state
from crl_jax import activate
from crl_lab.storage.checkpoints import Checkpoints
from helpers import distance, same

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("learner", OPTIONS)]
LEARNED = 0.8


def check_resumes(agents, after_first, after_second, folder):
    checkpoints = Checkpoints(folder)
    checkpoints.draft(1, after_first, {})
    checkpoints.commit(1)
    assert same(agents.learn(jax.device_put(checkpoints.load(1, agents.start)), SECOND), after_second)


def test_ft_learns_each_task_and_forgets_the_first(learner):
    first, second, kept = fine_tuned(learner)
    assert min(first, second) > LEARNED
    assert kept < 0.4


def test_ind_starts_every_later_task_from_nothing(learner):
    agents = Agents(build("ind", learner))
    assert same(agents.begin(agents.start, FIRST).model, agents.start.model)
    trained = agents.learn(agents.start, FIRST)
    restarted = agents.begin(trained, SECOND)
    assert min(distance(restarted.model.params, x.model.params) for x in (trained, agents.start)) > 0.2
    assert same(restarted.model.opt_state, agents.start.model.opt_state)
    assert not same(trained.model.opt_state, agents.start.model.opt_state)
    assert (trained.updates > 0, restarted.earlier_updates) == (True, 0)
    assert learner != "dqn" or same(restarted.model.target, restarted.model.params)


@pytest.mark.parametrize(
    ("method", "strength", "options"),
    [
        ("ewc", "ewc_lambda", {"warmup_steps": 0, "fisher_samples": 400}),
        ("online-ewc", "ewc_lambda", {"fisher_samples": 400}),
        ("mas", "mas_lambda", {"importance_samples": 32}),
    ],
)
def test_a_penalty_holds_the_weights_that_mattered_and_so_the_first_task(
    learner, method, strength, options, tmp_path
):
    # A hidden unit that is silent in the first task has no importance, and yet learning can wake it there.
    linear = replace(build(method, learner, **options), torso=nn.Sequential([jnp.asarray]))
    agents = Agents(linear, {strength: [0, 1e6]})
    first, second = agents.through_both()
    assert agents.margin(first, FIRST).min() > LEARNED
    off, on = agents.margin(second, FIRST)
    assert off < 0.4 < 0.6 < on
    anchors = getattr(first.method, "joined", first.method)
    free, held = jax.vmap(type(anchors).penalty)(anchors, second.model.params)
    assert held < free / 10
    check_resumes(agents, first, second, tmp_path)


def test_clear_keeps_the_first_task_by_replay_and_clones_its_old_outputs(learner, tmp_path):
    costs = {"policy_cloning_cost": [0.5, 1000], "value_cloning_cost": [0.005, 0.005]}
    agents = Agents(build("clear", learner), costs)
    first, second = agents.through_both()
    assert (
        min(agents.margin(second, task)[0] for task in (FIRST, SECOND)) > 0.7 > 0.4 > fine_tuned(learner)[2]
    )
    # Held to the outputs that it had when untrained, it can hardly learn.
    assert agents.margin(first, FIRST)[1] < agents.margin(first, FIRST)[0] - 0.2
    check_resumes(agents, first, second, tmp_path)


@pytest.mark.parametrize("method", ["packnet", "mask"])
def test_a_finished_task_keeps_its_exact_weights_and_the_next_is_still_learned(learner, method, tmp_path):
    agents = Agents(build(method, learner, **{"retrain_share": 0.4} if method == "packnet" else {}))
    first, second = agents.through_both()
    weights = agents.policy(second, FIRST).params
    assert same(weights, agents.policy(first, FIRST).params)
    assert min(agents.margin(second, task)[0] for task in (FIRST, SECOND)) > 0.6 > fine_tuned(learner)[2]
    for kernel in (x[0] for path, x in flatten_dict(weights).items() if path[-1] == "kernel"):
        if method == "mask":
            assert np.unique(np.abs(kernel)) == pytest.approx([0, (2 / len(kernel)) ** 0.5])
        else:
            assert np.mean(kernel == 0) == pytest.approx(0.5, abs=0.02)
    check_resumes(agents, first, second, tmp_path)


def test_cbp_revives_units_that_are_dead_or_saturated(learner):
    rate, maturity = 4e-3, 10
    agents = Agents(build("cbp", learner, maturity=maturity), {"replacement_rate": [0, rate]})
    (both,) = activate([naming_the_state(0, 1)])
    stuck = {
        path: x - 50 * ("torso" in path and path[-1] == "bias")
        for path, x in flatten_dict(agents.start.model.params).items()
    }
    state = agents.start.replace(model=agents.start.model.map_weights(lambda _: unflatten_dict(stuck)))
    state = agents.learn(agents.learn(state, both), both)
    off, on = np.minimum(*(agents.margin(state, both, shown) for shown in (0, 1)))
    assert off < 0.1 < 0.5 < on
    steps = 2 * {"impala": STEPS // 32, "a2c": STEPS // 32, "ppo": STEPS // 16, "dqn": STEPS // 8}[learner]
    assert state.method[0].replaced.tolist() == [0, pytest.approx(rate * 32 * (steps - maturity), rel=0.1)]


def test_upgd_perturbs_the_weights_that_are_of_no_use(learner):
    agents = Agents(build("upgd", learner), {"noise": [0, 1]})
    first = agents.learn(agents.start, FIRST)
    # The shield slows the useful weights, so the task is only partly learned in so few steps.
    assert (agents.margin(first, FIRST) - agents.margin(agents.start, FIRST))[0] > 0.3
    # The third state is never shown, so only the noise moves the weights that read it by much.
    path = (*agents.learner.hidden_layers[0].path, "kernel")
    before, after = (flatten_dict(x.model.params)[path][:, 2] for x in (agents.start, first))
    still, shaken = np.abs(after - before).max(1)
    assert still < 1e-3 < 0.05 < shaken


def test_all_acts_and_learns_with_the_union_of_the_action_sets(learner):
    only_b = FIRST.replace(action_mask=jnp.array([False, True]))
    agents = Agents(build("all", learner))
    trained = agents.learn(agents.start, only_b)
    assert agents.policy(trained, only_b).action_mask.tolist() == [[True, True]]
    assert agents.margin(trained, FIRST)[0] > LEARNED


def test_aacl_learns_through_a_decoder_that_only_its_exploration_changes(learner):
    if learner == "dqn":
        with pytest.raises(Exception, match="aacl needs a softmax policy, which dqn does not have"):
            build("aacl", learner)
        return
    agents = Agents(build("aacl", learner, embedding_size=16, exploration_steps=100, ssl_epochs=2))
    begun = agents.begin(agents.start, FIRST)
    trained, _ = agents.train(begun, FIRST, STEPS // agents.learner.steps_per_update)
    start, fitted, final = (agents.policy(x, FIRST).params["decoder"] for x in (agents.start, begun, trained))
    assert (same(start, fitted), same(fitted, final)) == (False, True)
    # An embedding lies between 0 and 1, so the frozen decoder limits how far apart the logits can be.
    kernel, bias = (final[name][0] @ jnp.array([1, -1]) for name in ("kernel", "bias"))
    best = np.tanh((kernel.clip(0).sum() + bias) / 2)
    before, after = (best - agents.margin(x, FIRST)[0] for x in (begun, trained))
    assert 0 <= after < before / 3
