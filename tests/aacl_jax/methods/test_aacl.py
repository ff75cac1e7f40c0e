from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aacl_jax import AACL, METHODS, Impala
from aacl_jax.exploration import explore
from aacl_jax.methods.aacl import AaclOptions, eq6_loss
from aacl_jax.representation import Encoder, action_logits, log_likelihood
from crl_jax import tuning
from crl_jax.importance import fisher_diagonal
from crl_jax.networks import ConvTorso
from crl_jax.penalties import Anchors
from helpers import TINY, active_rooms, distance, room_tasks, same

KEY = jax.random.PRNGKey(0)
SMALL = {"embedding_size": 16, "exploration_steps": 800, "ssl_epochs": 10, "ssl_batch_size": 50}
EXPANDING, CONTRACTING = active_rooms(3, 5, 7), active_rooms(7, 3)


@cache
def compiled(name="aacl", **options):
    # The learner is built from one task, so it cannot know what comes later.
    learner = METHODS[name].build(
        AaclOptions(**SMALL, ssl_learning_rate=0.01, **options), TINY, room_tasks(3)
    )
    return learner, jax.jit(learner.init)(KEY, EXPANDING[0]), jax.jit(learner.begin_task)


def decoder(state):
    return state.model.params["decoder"]


def moved_columns(before, after):
    return (decoder(before)["kernel"] != decoder(after)["kernel"]).any(axis=0).tolist()


def with_lambda(state, value):
    return state.replace(hyper=state.hyper | {"ewc_lambda": jnp.float32(value)})


def test_the_decoder_grows_with_the_actions_seen():
    learner, start, begin = compiled()
    state = start
    for task, seen in zip(EXPANDING, (3, 5, 7), strict=True):
        state = begin(state, task)
        expected = [index < seen for index in range(7)]
        assert moved_columns(start, state) == expected
        assert (state.method.anchors.importance["decoder"]["bias"] > 0).tolist() == expected
        assert learner.policy(state, EXPANDING[2]).action_mask.tolist() == expected
    assert state.method.exploration_steps == 2400


def test_columns_of_unseen_actions_have_no_effect():
    _, start, begin = compiled()
    params = start.model.params | {"decoder": jax.tree.map(lambda x: x.at[..., 3:].set(9.0), decoder(start))}
    plain, spoiled = (
        begin(state, EXPANDING[0])
        for state in (start, start.replace(model=start.model._replace(params=params)))
    )
    assert same(plain.method.encoder, spoiled.method.encoder)
    assert same(decoder(plain)["kernel"][:, :3], decoder(spoiled)["kernel"][:, :3])


def test_a_complete_change_of_actions():
    learner, start, begin = compiled()
    old, new = active_rooms(("turn-left", "forward"), ("forward-right", "left"))
    state = begin(start, old)
    assert same(learner.policy(state, new).action_mask, new.action_mask)
    state = begin(state, new)
    assert same(state.method.seen, old.action_mask | new.action_mask)
    assert same(learner.policy(state, old).action_mask, old.action_mask)


def test_the_exploration_stage_learns_to_name_actions_and_leaves_the_policy():
    _, start, begin = compiled()
    state = begin(start, EXPANDING[0])
    assert state.method.held_out_accuracy > 0.8
    for part in ("torso", "policy", "value"):
        assert same(state.model.params[part], start.model.params[part])


def test_the_learning_stage_leaves_the_encoder_and_the_decoder():
    learner, start, begin = compiled()
    before = begin(start, EXPANDING[0])
    after, log = jax.jit(learner.train_chunk)(before, EXPANDING[0], 3)
    assert same(decoder(after), decoder(before))
    assert same(after.method, before.method)
    assert not same(after.model.params["policy"], before.model.params["policy"])
    assert log["exploration_steps"] == 800


@pytest.mark.parametrize("softmax", ["seen", "current"])
def test_removed_actions_stay_in_the_softmax_only_if_asked(softmax):
    _, start, begin = compiled() if softmax == "seen" else compiled(ssl_softmax=softmax)
    before = begin(start, CONTRACTING[0])
    assert moved_columns(before, begin(before, CONTRACTING[1])) == [True] * 3 + [softmax == "seen"] * 4


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("aacl", {"decoder"}),
        pytest.param("aacl-e", {"encoder", "decoder"}, marks=pytest.mark.slow),
        ("aacl-oe", {"encoder"}),
        pytest.param("aacl-o", set(), marks=pytest.mark.slow),
    ],
)
def test_ewc_holds_the_parts_that_each_variant_names(name, held):
    _, start, begin = compiled() if name == "aacl" else compiled(name)
    before = begin(start, CONTRACTING[0])
    anchors = before.method.anchors
    assert set(anchors.centre) == held
    free, stiff = (begin(with_lambda(before, value), CONTRACTING[1]) for value in (0, 1e7))
    assert same(decoder(free), decoder(stiff)) == (not held)
    for part in held:
        own = Anchors(anchors.importance[part], anchors.centre[part], 0.0)
        drifts = [
            own.penalty(decoder(state) if part == "decoder" else state.method.encoder)
            for state in (free, stiff)
        ]
        assert drifts[1] < drifts[0] / 20


@pytest.mark.slow
def test_aacl_l_explores_with_its_policy_after_the_first_task():
    (_, start, plain), (learner, _, guided) = compiled(), compiled("aacl-l")
    first = plain(start, EXPANDING[0])
    assert distance(decoder(guided(start, EXPANDING[0])), decoder(first)) < 1e-4
    params = first.model.params | {"decoder": decoder(first) | {"bias": jnp.zeros(7).at[1].set(50.0)}}
    biased = first.replace(model=first.model._replace(params=params))
    assert distance(decoder(guided(biased, EXPANDING[1])), decoder(plain(biased, EXPANDING[1]))) > 0.01
    assert set(explore(KEY, EXPANDING[1], 200, learner.policy(biased, EXPANDING[1])).action.tolist()) == {1}


@pytest.mark.slow
def test_the_accelerators_tuning_trains_the_same_weights_as_the_cpus():
    def train(choices):
        options = {"embedding_size": 16, "exploration_steps": 200, "ssl_epochs": 2, "ssl_batch_size": 50}
        learner, task = Impala(EXPANDING[0].env.spec, TINY, embedding_size=16, tuning=choices), EXPANDING[0]
        learner = learner.with_method(AACL.make(learner, room_tasks(3), **options))

        def one_seed(key):
            return learner.train_chunk(learner.begin_task(learner.init(key, task), task), task, 3)[
                0
            ].model.params

        return jax.jit(jax.vmap(one_seed))(jax.random.split(KEY, 2))

    assert distance(train(tuning.ACCELERATOR), train(tuning.CPU)) < 1e-4


def test_exploration_is_uniform_and_never_crosses_a_reset():
    (turning,) = active_rooms(("turn-left", "turn-right"), size=5)
    data = jax.jit(explore, static_argnums=2)(KEY, turning, 16 * 250)
    assert np.bincount(data.action) / 4000 == pytest.approx([0.5, 0.5], abs=0.03)
    # Turning about the agent's cell maps a 4×4 corner of one view onto a corner of the next.
    left = np.array(data.action) == 0
    before, after = np.array(data.before)[left], np.array(data.after)[left]
    np.testing.assert_array_equal(np.rot90(before[:, :4, 3:], axes=(1, 2)), after[:, 3:, 3:])


@pytest.fixture(scope="module")
def representation():
    encoder = Encoder(ConvTorso("grid", (4,), 16, "batch-last"), 8)
    data = explore(KEY, EXPANDING[1], 130)
    generator = np.random.default_rng(0)
    linear = {"kernel": jnp.array(generator.normal(size=(8, 7))), "bias": jnp.array(generator.normal(size=7))}
    return encoder, {"encoder": encoder.init(KEY, data.before, data.after)["params"], "decoder": linear}, data


def test_the_decoders_fisher_information_equals_its_closed_form(representation):
    encoder, params, data = representation
    mask = EXPANDING[1].action_mask

    def one(linear, transition):
        batch = jax.tree.map(lambda x: x[None], transition)
        return log_likelihood(encoder, params | {"decoder": linear}, batch, mask)[0]

    fisher = fisher_diagonal(one, params["decoder"], data)
    embedding = encoder.apply({"params": params["encoder"]}, data.before, data.after)
    error = jax.nn.softmax(action_logits(encoder, params, data), where=mask) - jax.nn.one_hot(data.action, 7)
    np.testing.assert_allclose(fisher["kernel"], (embedding**2).T @ error**2 / 130, rtol=1e-4)
    np.testing.assert_allclose(fisher["bias"], (error**2).mean(0), rtol=1e-4)


def test_the_loss_is_equation_6_over_the_number_of_transitions(representation):
    encoder, params, data = representation
    anchors = Anchors.empty({"decoder": params["decoder"]})
    for shift, importance in ((0.1, 2.0), (-0.3, 0.5)):
        held = {"decoder": jax.tree.map(lambda x, by=shift: x + by, params["decoder"])}
        anchors = anchors.add(held, jax.tree.map(lambda x, value=importance: jnp.full_like(x, value), held))
    logits = np.array(action_logits(encoder, params, data))[:, :5]
    cross_entropy = (np.log(np.exp(logits).sum(1)) - logits[np.arange(130), data.action]).sum()
    penalty = 300 / 2 * 63 * (2.0 * 0.1**2 + 0.5 * 0.3**2)
    found = eq6_loss(encoder, EXPANDING[1].action_mask, anchors, 300 / 130, params, data)
    assert 130 * found == pytest.approx(cross_entropy + penalty, rel=1e-4)
