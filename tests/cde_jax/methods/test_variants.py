"""What defines BBF, and the variants of CDE that expand at every stage."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cde_jax import METHODS
from cde_jax.methods import bbf
from cde_jax.policy import VotingPolicy
from crl_jax import EpsilonGreedy, Task, TimeStep, activate
from crl_jax.networks import Mlp, Network, QHead
from crl_lab import load_config
from helpers import distance
from probes import Probe, tables
from tests.cde_jax.test_dqn import QUICK, values_of

KEY = jax.random.PRNGKey(0)
CHAIN = tables([(0, 1, ""), (0.2, 0, "terminated")], [(1, 2, "terminated"), (-1, 0, "")])


def built(name, *params, learner_options=QUICK, steps=6000, **options):
    tasks = [Task("probe", Probe(), own, ("a", "b"), steps) for own in params]
    recipe = METHODS[name]
    return recipe.build(recipe.options(**options), learner_options, tasks), activate(tasks)


def test_bbf_anneals_as_in_its_paper():
    found = [
        bbf.schedule(bbf.BbfOptions(), jnp.int32(updates), 0.997) for updates in (0, 5000, 10_000, 30_000)
    ]
    np.testing.assert_allclose(found, [(10, 0.97), (5, 1 - 0.003 * 10**0.5), (3, 0.997), (3, 0.997)], 1e-5)


@pytest.mark.slow
def test_bbf_resets_recovers_predicts_and_decays():
    options = QUICK.model_copy(update={"hidden_sizes": (16, 16), "discount": 0.5, "activation": "relu"})
    settings = {"reset_interval": 1000, "annealing_updates": 200, "first_n_step": 2, "last_n_step": 1}
    learner, (task,) = built(
        "bbf", CHAIN, learner_options=options, prediction_steps=2, steps=5000, **settings
    )
    chunk = jax.jit(learner.train_chunk)
    start = jax.jit(learner.begin_task)(learner.init(KEY, task), task)
    expected, before = np.array([[0.5, 0.2], [1, -0.75]]), chunk(start, task, 9)[0]
    after = chunk(before, task, 1)[0]  # Four times DQN's 25 updates a round.
    assert (before.method.resets, after.method.resets) == (0, 1)
    errors = [abs(values_of(learner, state, task)[:2] - expected).max() for state in (before, after)]
    assert errors[0] < 0.1 < 0.4 < errors[1]
    old, new = (state.model.params["torso"] for state in (before, after))
    likeness = {
        name: np.corrcoef(old[name]["kernel"].ravel(), new[name]["kernel"].ravel())[0, 1] for name in old
    }
    assert likeness["hidden0"] > 0.5 > 0.3 > likeness["hidden1"]
    end = chunk(after, task, 15)[0]  # A second reset would leave too little time.
    assert end.method.resets == 1 and abs(values_of(learner, end, task)[:2] - expected).max() < 0.1

    def prediction_loss(state):
        batch = learner.replayed(end, jnp.arange(100))
        return learner.prediction.loss(
            state.model.params, state.model.params, batch.observation, batch.targets
        )

    assert prediction_loss(end) < 0.05 * prediction_loss(start)
    undecayed = chunk(start.replace(hyper=start.hyper | {"weight_decay": jnp.float32(0)}), task, 9)[0]
    # The third state is never acted in, nor predicted, so only decay moves the weights that read it.
    unused = [state.model.params["torso"]["hidden0"]["kernel"][2] for state in (start, undecayed, before)]
    np.testing.assert_allclose(unused[1:], [unused[0], unused[0] * (1 - 3e-4) ** 900], rtol=1e-3)


@pytest.mark.parametrize(("name", "anchors"), [("cde", [1, 1]), ("cde-bn", [2, 3]), ("cde-mv", [2, 3])])
def test_the_stagewise_variants_grow_at_every_stage(name, anchors):
    learner, (task,) = built(name, CHAIN, threshold=-1e6)
    begin_stage, counts = jax.jit(learner.begin_stage), []
    state = learner.init(KEY, task).replace(updates=jnp.int32(1))
    state = state.replace(scoreboard=state.scoreboard.replace(scores=state.scoreboard.scores + 1))
    for _ in range(2):
        state = begin_stage(state, task)
        counts.append(state.scoreboard.count)
    assert counts == anchors
    assert isinstance(learner.policy(state, task), VotingPolicy) == (name == "cde-mv")
    assert (
        name == "cde"
        or distance(*(jax.tree.map(lambda x, i=i: x[i], state.model.target) for i in (0, 2))) == 0
    )


@pytest.mark.parametrize("preset", ["flatland-plus", "cartpole-physics"])
def test_a_presets_own_settings_suit_every_method(preset):
    configs = {name: load_config(preset, method=name) for name in METHODS}
    assert configs["bbf"].learner["n_step"] == 1 < configs["dqn"].learner["n_step"]
    assert configs["cde-mv"].method["most_anchors"] == 3


@pytest.mark.parametrize(
    ("voters", "legal", "action"), [(1, 3, 0), (2, 3, 0), (3, 3, 2), (4, 3, 0), (3, 2, 1)]
)
def test_the_majority_outvotes_the_best_network_but_not_in_a_tie(voters, legal, action):
    values = jnp.array([[9.0, 0, 0], [0, 1, 2], [0, 1, 2], [1, 0, 0]])
    params = {"output": {"kernel": jnp.zeros((4, 1, 3)), "bias": values}}
    policy = VotingPolicy(
        Network((1,), Mlp(()), QHead(3)), params, jnp.ones(3, bool), EpsilonGreedy(0.0), voters=voters
    )
    assert (
        policy.act(policy.initial_memory(), TimeStep.first(jnp.zeros(1), jnp.arange(3) < legal))[1] == action
    )
