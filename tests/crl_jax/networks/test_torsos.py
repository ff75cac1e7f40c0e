import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aacl_jax import METHODS, Impala, ImpalaOptions
from crl_envs import EmptyRoom
from crl_jax import EnvSpec
from crl_jax.networks import ConvTorso
from crl_jax.networks.layers import draw_at_once
from crl_jax.screens import Preprocessing
from crl_lab import load_config
from crl_lab.bench.minigrid import model_flops_per_step
from crl_lab.training.experiment import Experiment
from helpers import active_rooms, distance, room_tasks

KEY = jax.random.PRNGKey(0)


def draw_params(torso, key, inputs):
    return draw_at_once(key, jax.eval_shape(torso.init, key, inputs)["params"])


def count(params):
    return sum(leaf.size for leaf in jax.tree.leaves(params))


def shapes(learner):
    return jax.eval_shape(learner.init, KEY, active_rooms(7)[0])


def test_sizes_are_those_of_the_papers_table_3():
    plain = Impala(EmptyRoom().spec)
    baseline, ours = (
        shapes(plain).model.params,
        shapes(METHODS["aacl"].build(METHODS["aacl"].options(), plain.options, room_tasks(7))),
    )
    assert count(baseline["torso"]) == 173_472
    assert count(baseline) == 174_056
    assert count(ours.model.params["decoder"]) == 1_799
    assert count(ours.model.params) == 256_226 + 1_799
    assert count(ours.method.encoder) == 190_112
    assert METHODS["aacl"].learner_options is ImpalaOptions


def test_the_benchmarks_flop_count():
    first = 6 * 6 * 36 * 32
    others = 5 * 5 * 128 * 64 + 4 * 4 * 256 * 128 + 2048 * 64 + 72 * 8
    params = shapes(Impala(EmptyRoom().spec)).model.params
    assert model_flops_per_step(params, 7) == 2 * (3 * first + 4 * others) == 7_134_720


@pytest.mark.parametrize("layout", ["batch-first", "batch-last"])
def test_each_layout_is_an_ordinary_convolution_of_the_same_weights(layout):
    images = np.random.default_rng(0).integers(0, 9, (5, 7, 6, 9)).astype(np.uint8)
    torso = ConvTorso("grid", (4, 3), 16, layout)
    params = draw_params(torso, KEY, images)
    x = images.transpose(0, 3, 1, 2) / 2.0
    for name in ("conv0", "conv1"):
        kernel = params[name]["kernel"].reshape(2, 2, x.shape[1], -1).transpose(3, 2, 0, 1)
        x = jax.nn.relu(
            jax.lax.conv(jnp.float32(x), kernel, (1, 1), "VALID") + params[name]["bias"][:, None, None]
        )
    expected = jax.nn.relu(x.reshape(5, -1) @ params["dense"]["kernel"] + params["dense"]["bias"])
    assert expected.max() > 0.05
    np.testing.assert_allclose(
        torso.apply({"params": params}, Preprocessing(2.0)(images)), expected, atol=1e-5
    )


@pytest.mark.parametrize("draw", [draw_params, lambda torso, *given: torso.init(*given)["params"]])
def test_initial_weights_are_uniform_within_pytorchs_bound(draw):
    params = draw(ConvTorso("grid", (200,), 300), KEY, jnp.zeros((1, 3, 3, 9)))
    for layer, fan_in in (("conv0", 36), ("dense", 800)):
        for values in params[layer].values():
            scaled = np.array(values) * fan_in**0.5
            assert -1.0001 < scaled.min() < -0.95
            assert 0.95 < scaled.max() < 1.0001
            assert scaled.std() == pytest.approx(3**-0.5, rel=0.1)


def test_convolutions_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="fewer channels"):
        Impala(EnvSpec((3, 3, 1), ("a",)), ImpalaOptions(network="grid"))


def test_sizes_are_those_of_the_papers_table_4():
    state = Experiment(load_config("bigfish-expansion", scale="paper")).state_shapes()
    torso, encoder = state.model.params["torso"], state.method.encoder["torso"]
    assert len(torso) == 3 * 5 + 1
    assert torso["dense"]["kernel"].shape[1:] == (3136, 512)
    assert encoder["conv0"]["kernel"].shape[1:] == (8 * 8 * 9, 32)
    assert encoder["dense"]["kernel"].shape[1:] == (1024, 512)


def plain_screen_torso(kind, params, screens):
    def conv(name, x, size, stride=1, padding="VALID"):
        kernel = params[name]["kernel"].reshape(size, size, x.shape[1], -1).transpose(3, 2, 0, 1)
        return jax.lax.conv(x, kernel, (stride, stride), padding) + params[name]["bias"][:, None, None]

    x = screens.transpose(0, 3, 1, 2) / jnp.float32(255)
    for name, size, stride in (("conv0", 8, 4), ("conv1", 4, 2)):
        if kind == "strided":
            x = jax.nn.relu(conv(name, x, size, stride))
            continue
        x = conv(name, x, 3, 1, "SAME")
        x = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), "VALID")
        for block in (f"{name}a", f"{name}b"):
            x = jax.nn.relu(x)
            x += conv(f"{block}2", jax.nn.relu(conv(f"{block}1", x, 3, 1, "SAME")), 3, 1, "SAME")
    return jax.nn.relu(x.reshape(len(x), -1) @ params["dense"]["kernel"] + params["dense"]["bias"])


@pytest.mark.parametrize("kind", ["strided", "residual"])
def test_screens_give_the_same_features_and_gradients_in_every_layout(kind):
    screens = np.random.default_rng(0).integers(0, 256, (3, 38, 45, 3)).astype(np.uint8)
    torso = ConvTorso(kind, (4, 3), 16, "native")
    params = draw_params(torso, KEY, screens)

    def with_gradients(features):
        return jax.jit(lambda: (features(params), jax.grad(lambda p: features(p).sum())(params)))()

    expected = with_gradients(lambda params: plain_screen_torso(kind, params, screens))
    assert expected[0].max() > 0.05
    for layout in ("native", "native-forwards", "batch-last"):
        found = with_gradients(
            lambda params, one=layout: torso.clone(layout=one).apply(
                {"params": params}, Preprocessing()(screens)
            )
        )
        assert distance(found, expected) < 1e-4
    rounded = jax.jit(torso.clone(precision="bfloat16").apply)({"params": params}, Preprocessing()(screens))
    assert rounded.dtype == jnp.float32
    assert 1e-5 < distance(rounded, expected[0]) < 0.02


def test_a_normalised_network_ignores_a_tint_its_weights_scale_and_other_screens():
    screens = np.random.default_rng(0).integers(0, 200, (3, 38, 45, 3)).astype(np.uint8)
    tinted = screens[:2] + np.uint8([50, 0, 20])
    plain = ConvTorso("strided", (4, 3), 16, "native")
    params = draw_params(plain, KEY, screens)
    tripled = jax.tree.map(lambda x: 3 * x, params)

    def change(torso, layout):
        before = jax.jit(torso.apply)({"params": params}, Preprocessing()(screens))[:2]
        return distance(
            before, jax.jit(torso.clone(layout=layout).apply)({"params": tripled}, Preprocessing()(tinted))
        )

    assert change(plain, "native") > 0.1
    for layout in ("native-forwards", "batch-last"):
        assert change(plain.clone(normalise=True), layout) < 1e-3


def test_the_blue_screen_blacks_out_water_and_keeps_fish():
    colours = np.array([[0, 0, 60], [170, 230, 240], [255, 255, 255], [255, 51, 0], [0, 204, 102]], np.uint8)
    seen = Preprocessing(blue_screen=True)(jnp.broadcast_to(colours[:, None, None], (5, 64, 64, 3)))[:, 0, 0]
    np.testing.assert_allclose(seen, [*[[0, 0, 0]] * 3, [1.6, 0, 2], [0, 2.4, 0]], atol=1e-6)
    with pytest.raises(ValueError, match="single colour frames"):
        Impala(EnvSpec((84, 84, 4), ("a",)), ImpalaOptions(blue_screen=True))
