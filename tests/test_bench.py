"""What the benchmark reports, not how fast anything is."""

import json
import sys

import pytest

from aacl_jax import ImpalaOptions
from crl_lab.bench import flatland, machine, minigrid


def test_the_figures_follow_from_the_clock(crl, monkeypatch):
    def one_second(work):
        work()
        return 1.0

    monkeypatch.setattr(machine, "seconds_of", one_second)
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    found = json.loads(crl("bench", "minigrid", "--scale", "smoke", "--seconds", "1", "--json")[1])
    # Each round is then one update of 8 × 20 steps per seed, and one product of the largest matrices.
    assert (found["steps_per_s"], found["seed_efficiency"], found["peer_speedup"]) == (160, 8, None)
    assert found["matmul_fraction"] == pytest.approx(160 * found["model_flops_per_step"] / (2 * 2048**3))
    assert "160 steps/s" in minigrid.describe(found)


def test_the_flatland_benchmark_sets_the_bridge_against_a_plain_loop(crl, monkeypatch):
    def by_loop(work):
        work()
        name = getattr(work, "func", work).__name__
        return {"bridge": 1.0, "plain": 4.0}.get(name, 1.0)

    monkeypatch.setattr(machine, "seconds_of", by_loop)
    found = json.loads(crl("bench", "flatland", "--scale", "smoke", "--seconds", "0.5", "--json")[1])
    # One round of 25 steps in 2 environments, and one of 200 transitions.
    assert (found["bridge_steps_per_s"], found["plain_steps_per_s"], found["bridge_speedup"]) == (50, 12.5, 4)
    assert found["network_steps_per_s"] == 200
    assert "4.00 times as fast" in flatland.describe(found)


def test_the_peer_trains_the_papers_network():
    pytest.importorskip("stable_baselines3", reason="needs the bench extra")
    from crl_lab.bench import peer

    model = peer.make_a2c(ImpalaOptions(batch_size=4))
    assert model.observation_space.shape == (9, 7, 7)
    assert sum(weights.numel() for weights in model.policy.features_extractor.parameters()) == 173_472
    peer.steps_per_second(model, updates=2)
    assert model.num_timesteps == 2 * 4 * 20
