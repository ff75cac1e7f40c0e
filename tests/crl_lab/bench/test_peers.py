"""The benchmarks' peer. It needs PyTorch, so .ci/check-install runs this with the `bench` extra."""

import json

import jax
import pytest

from aacl_jax import ImpalaOptions
from crl_lab import load_config
from crl_lab.bench import pixels
from crl_lab.training.hosting import hosting

pytest.importorskip("stable_baselines3", reason="needs the bench extra, as in .ci/check-install")
pytestmark = pytest.mark.slow


def test_the_peer_trains_the_papers_network():
    from crl_lab.bench import peer

    model = peer.make_a2c(ImpalaOptions(batch_size=4))
    assert model.observation_space.shape == (9, 7, 7)
    assert sum(weights.numel() for weights in model.policy.features_extractor.parameters()) == 173_472
    peer.steps_per_second(model, updates=2)
    assert model.num_timesteps == 2 * 4 * 20


def test_the_command_times_the_peer_on_minigrid(crl):
    status, output, _ = crl("bench", "minigrid", "--scale", "smoke", "--seconds", "1", "--json")
    jax.config.update("jax_enable_compilation_cache", True)
    assert status == 0
    assert json.loads(output)["peer_steps_per_s"] > 0


def test_the_peer_trains_on_envpools_frames():
    with hosting():
        found = pixels.measure_game(load_config("atlantis-contraction", method="ft", scale="smoke"), 0.01)
    assert (found["peer_device"], found["peer_steps_per_s"] > 0) == ("cpu", True)
