"""Every allowed pair of a method and a learner traces, over seeds, and keeps the types of its state."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from crl_jax.networks import NETWORKS
from crl_lab import LEARNERS, METHODS, CrlError, load_config, load_plugin
from crl_lab.config.catalogue import learners_for
from crl_lab.training.experiment import Experiment
from locations import ROOT

SHARED = ["ft", "ind", "ewc", "online-ewc", "mas", "clear", "packnet", "mask", "cbp", "upgd"]
PLASTICITY = ["l2", "l2-init", "shrink-perturb", "redo", "weight-clipping", "trac"]
# TRAC and weight clipping cannot share a chain.
WITH_TRAC, WITH_CLIPPING = ([x for x in PLASTICITY if x != other] for other in ("weight-clipping", "trac"))
PAIRS = [(method, learner) for method in METHODS for learner in learners_for(method)]
RAILWAY = {
    "env": {"name": "flatland", "pool_size": 2, "evaluation_pool_size": 2},
    "tasks": [{"env": {"map": "corridor"}}] * 2,
    "evaluation": {"tasks": []},
}


class Everything(nn.Module):
    """Has Flax's own convolution, normalisation with weights, dropout, and a name with a dot."""

    @nn.compact
    def __call__(self, x, train=False):
        x = nn.relu(nn.GroupNorm(2)(nn.Conv(4, (3, 3), strides=2, use_bias=False, name="first.conv")(x)))
        x = nn.Dropout(0.1, deterministic=not train)(nn.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1))
        return nn.gelu(nn.LayerNorm()(nn.Dense(8)(x)))


def check_traces(source, method, learner, **overrides):
    config = load_config(source, method=method, learner=learner, scale="smoke", seeds=2, overrides=overrides)
    experiment = Experiment(config)
    shapes, task = experiment.state_shapes(), experiment.stages[1][0]
    types = jax.tree.map(lambda x: (x.shape, x.dtype, x.weak_type), shapes)
    programs, arguments = experiment.programs, (shapes, experiment.seeds, task)
    trained, log = programs.train_chunk.eval_shape(*arguments, 1)
    log |= programs.diagnose.eval_shape(shapes, log.pop("probe"), shapes.model.params, task)
    assert log.keys() >= {"dormant_units", "effective_rank", "grad_norm", "weight_norm", "distance_from_init"}
    for after in (
        trained,
        *(x.eval_shape(*arguments) for x in (programs.begin_task, programs.end_task)),
    ):
        assert jax.tree.map(lambda x: (x.shape, x.dtype, x.weak_type), after) == types
    assert {x.shape for x in log.values()} == {(2,)}
    assert all(x.dtype != jnp.bfloat16 for x in jax.tree.leaves(shapes))


def test_the_shared_methods_are_allowed_on_every_learner_and_aacl_on_those_with_a_policy():
    assert all(
        set(learners_for(method)) == set(LEARNERS) == {"impala", "ppo", "a2c", "dqn"}
        for method in SHARED + PLASTICITY
    )
    assert learners_for("aacl") == ["impala", "ppo", "a2c"]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "learner"), PAIRS)
def test_every_allowed_pair_traces(method, learner):
    check_traces("minigrid-complete", method, learner)


@pytest.mark.parametrize(
    ("method", "learner"), [(m, x) for m in METHODS for x in LEARNERS if (m, x) not in PAIRS]
)
def test_every_other_pair_is_refused_with_a_reason_and_a_way_out(method, learner):
    with pytest.raises(
        CrlError, match=rf"^{method} (needs .*, which {learner} does not have|builds its own).*Choose"
    ):
        load_config("minigrid-complete", method=method, learner=learner)


@pytest.mark.slow
@pytest.mark.parametrize("method", [*SHARED, "+".join(WITH_TRAC)])
def test_the_shared_methods_trace_on_a_plugins_learner(method, no_plugins_left):
    load_plugin(ROOT / "examples/pqn.py")
    check_traces("minigrid-complete", method, "pqn")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "learner"),
    [
        ("ewc+clear+cbp+upgd", "impala"),
        ("mask+mas", "dqn"),
        ("aacl+cbp", "ppo"),
        ("packnet+online-ewc", "a2c"),
        ("cde+cbp", "dqn"),
        ("hindsight+ewc+cbp", "dqn"),
        ("cde-routed+ind", "dqn"),
        ("+".join([*WITH_CLIPPING, "ewc"]), "ppo"),
    ],
)
def test_chains_trace_with_a_users_torso(method, learner, monkeypatch):
    monkeypatch.setitem(NETWORKS, "everything", Everything)
    own = {} if method.startswith("cde+") else {"learner.network": "everything"}
    check_traces("minigrid-complete", method, learner, **own)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "learner"),
    [("ewc+clear+cbp", "impala"), ("mask+mas", "ppo"), ("aacl+clear", "a2c"), ("packnet", "ppo")],
)
def test_methods_trace_with_a_memory(method, learner):
    check_traces("minigrid-complete", method, learner, **{"learner.memory": "gru", "learner.memory_size": 8})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "learner", "memory"),
    [
        ("ewc+clear", "impala", "gru"),
        ("pc", "impala", "none"),
        ("mas+clear+cbp", "ppo", "gru"),
        ("clear", "dqn", "none"),
        ("hindsight", "dqn", "none"),
    ],
)
def test_methods_trace_with_several_agents(method, learner, memory):
    check_traces(RAILWAY, method, learner, **{"learner.memory": memory})


@pytest.mark.slow
@pytest.mark.parametrize("method", ["aacl+ewc", "online-ewc+clear+cbp", "mask+upgd", "pc", "tdgr"])
def test_methods_trace_on_the_papers_pixel_network(method):
    network = {"learner.network": "residual", "learner.precision": "bfloat16", "learner.channels": [4]}
    check_traces("atlantis-expansion", method, "impala", **network)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "learner"),
    [
        *((x, "impala") for x in ("pc", "tdgr", "mask+mas", "all+online-ewc+upgd", "packnet+clear")),
        ("+".join([*WITH_TRAC, "ewc", "cbp", "clear"]), "ppo"),
        ("ind+mas", "a2c"),
    ],
)
def test_methods_trace_with_continuous_actions(method, learner):
    check_traces({"env": {"name": "gymnax", "id": "Pendulum-v1"}, "tasks": [{}, {}]}, method, learner)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "learner", "network"),
    [("minigrid-complete", name, "grid") for name in LEARNERS]
    + [("atlantis-expansion", "impala", "residual")],
)
def test_redo_traces_with_crelu_and_layer_normalisation(preset, learner, network):
    options = {"activation": "crelu", "layer_norm": True, "network": network, "channels": [4]}
    check_traces(preset, "redo", learner, **{f"learner.{name}": x for name, x in options.items()})


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_gets_convolutions_on_images_and_none_on_vectors(learner):
    def layers(source):
        network = load_config(source, learner=learner, scale="smoke").build_learner().network
        return set(network.actor.shapes["torso"])

    assert "conv0" in layers("bigfish-expansion") & layers("minigrid-complete")
    assert "conv0" not in layers("cartpole-physics")
