import jax
import jax.numpy as jnp
import optax
import pytest

from agents import FIRST, KEY, OPTIONS, TASKS
from crl_jax import Context, Method, Ppo, chain
from crl_jax.methods import CBP, EWC, MASK, PACKNET, UPGD
from probes import Probe

CONTEXT = Context(KEY, None, {}, *[None] * 4)


def test_transforms_apply_in_order_and_losses_add_up():
    def method(step, loss):
        return Method(
            transform_gradients=lambda state, x, *_: (state, step(x)),
            after_update=lambda state, x, *_: (state + 1, step(x)),
            trainable=lambda key, x: step(x),
            weights=lambda state, x, task: step(x),
            output_loss=lambda *_: loss,
            extra_loss=lambda *_: 10 * loss,
        )

    both = chain(method(lambda x: x + 1, 1.0), method(lambda x: 3 * x, 2.0))
    assert both.transform_gradients((0, 0), 1.0, None, CONTEXT)[1] == both.trainable(KEY, 1.0) == 6
    assert both.after_update((0, 5), 1.0, None, CONTEXT) == ((1, 6), 6)
    assert both.weights((0, 0), 1.0, None) == 4  # It undoes `trainable`, so the last method comes first.
    assert (both.output_loss((0, 0), None, None, CONTEXT), both.extra_loss((0, 0), None, CONTEXT)) == (3, 30)
    assert (both.has("weights"), both.has("extra_batch")) == (True, False)


def test_one_hyperparameter_cannot_hide_another():
    with pytest.raises(ValueError, match="'strength' is defined twice"):
        chain(Method(hyper={"strength": 1.0}), Method(hyper={"strength": 2.0}))


def test_named_methods_each_read_their_own_hyperparameters_also_in_the_optimiser():
    reading = optax.GradientTransformationExtraArgs(lambda _: (), lambda *_, key, hyper: (hyper["decay"], ()))
    first = Method({"decay": 1.0}, extra_loss=lambda _, __, context: context.hyper["decay"], name="the-first")
    both = chain(first, Method({"decay": 2.0}, optimiser=reading, name="second"))
    assert both.hyper == {"the_first.decay": 1.0, "second.decay": 2.0}
    hyper = {"the_first.decay": 5.0, "second.decay": 7.0}
    assert both.extra_loss(((), ()), None, Context(KEY, None, hyper, *[None] * 4)) == 5
    assert both.optimiser.update(None, (), None, key=KEY, hyper=hyper)[0] == 7


def test_the_shipped_methods_compose_and_train():
    learner = Ppo(Probe.spec, OPTIONS["ppo"])
    cbp = CBP.make(learner, TASKS, maturity=0, replacement_rate=0.1, utility_decay=0.5)
    learner = learner.with_method(chain(EWC.make(learner, TASKS), cbp, UPGD.make(learner, TASKS)))
    assert (learner.hyper["cbp.utility_decay"], learner.hyper["upgd.utility_decay"]) == (0.5, 0.999)
    state, log = jax.jit(
        lambda: learner.train_chunk(learner.begin_task(learner.init(KEY, FIRST), FIRST), FIRST, 2)
    )()
    assert log["replaced_units"] > 20
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state.model))


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (
            PACKNET,
            UPGD,
            "packnet needs weights that stay as they are while they get no gradient, which upgd rules out",
        ),
        (MASK, CBP, "cbp needs the network's own weights to be what is trained, which mask rules out"),
    ],
)
def test_methods_that_undo_each_other_are_refused_with_the_reason(first, second, reason):
    learner = Ppo(Probe.spec, OPTIONS["ppo"])
    with pytest.raises(ValueError, match=reason):
        chain(first.make(learner, TASKS), second.make(learner, TASKS))
