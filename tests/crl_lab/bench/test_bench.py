"""What the benchmark reports, not how fast anything is."""

import json
import sys
from types import SimpleNamespace

import jax
import pytest

from aacl_jax import ImpalaOptions, tuning
from cde_jax import member
from crl_lab.bench import accelerator, flatland, machine, minigrid, pixels, sweep
from crl_lab.bench.flatland import learning
from crl_lab.bench.flatland.simulation import Cost
from crl_lab.bench.pixels import costs, limits
from crl_lab.cli import main
from crl_lab.training.experiment import Experiment

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def cache_for_later_tests():
    yield
    jax.config.update("jax_enable_compilation_cache", True)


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


def test_the_flatland_figures_follow_from_the_clock(crl, monkeypatch):
    def by_loop(work):
        work()
        name = getattr(work, "func", work).__name__
        return {"bridge": 1.0, "plain": 4.0}.get(name, 1.0)

    monkeypatch.setattr(machine, "seconds_of", by_loop)
    monkeypatch.setattr(machine, "matmul_meter", lambda: lambda: 1e9)
    monkeypatch.setattr(Experiment, "compile", lambda *_: None)
    monkeypatch.setattr(flatland, "SIZES", ((30, 14, 2),))
    monkeypatch.setattr(learning, "CompiledLoop", lambda *_: SimpleNamespace(time=lambda _: Cost(1000, 1.0)))
    found = json.loads(crl("bench", "flatland", "--scale", "smoke", "--seconds", "0.5", "--json")[1])
    # A second then holds 50 steps of 32 environments, 25 steps of the bridge's 2, or 200 transitions.
    assert (found["native_steps_per_s"], found["by_size"][0]["native_us_per_step"]) == (1600, 625)
    assert found["native_speedup"] == pytest.approx(1600 / found["stock_steps_per_s"])
    assert (found["bridge_steps_per_s"], found["plain_steps_per_s"], found["bridge_speedup"]) == (50, 12.5, 4)
    assert found["network_steps_per_s"] == 200
    stages = found["training_by_stage"]
    assert [stage["networks"] for stage in stages] == [1] * 4 + [2] * 8 + [1]
    # On Pathfinding, nearly every environment step gives one transition.
    assert 0.2 <= stages[3]["simulation_share"] < 0.26
    flops = 2 * 32 * (3 * 165 * 16 + 4 * 16 * 5)
    assert found["cde_matmul_fraction"] == pytest.approx(25 * 20 / 12 * flops / 1e9)
    assert "4.00 times as fast" in flatland.describe(found)


def test_the_peer_trains_the_papers_network():
    pytest.importorskip("stable_baselines3", reason="needs the bench extra")
    from crl_lab.bench import peer

    model = peer.make_a2c(ImpalaOptions(batch_size=4))
    assert model.observation_space.shape == (9, 7, 7)
    assert sum(weights.numel() for weights in model.policy.features_extractor.parameters()) == 173_472
    peer.steps_per_second(model, updates=2)
    assert model.num_timesteps == 2 * 4 * 20


def test_the_pixel_figures_follow_from_the_clock(crl, monkeypatch):
    def by_work(work):
        jax.block_until_ready(work())
        return {"train": 0.5, "cross": 2.0}.get(work.__name__, 1.0)

    monkeypatch.setattr(machine, "seconds_of", by_work)
    monkeypatch.setattr(Experiment, "compile", lambda *_: None)
    monkeypatch.setattr(limits, "envpool_meter", lambda *_: lambda: 960.0)
    monkeypatch.setattr(pixels, "GAMES", ("bigfish",))
    monkeypatch.setattr(costs, "METHODS", ("upgd",))
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    found = json.loads(crl("bench", "pixels", "--scale", "smoke", "--seconds", "1", "--json")[1])
    # A round is three updates of 80 steps. On shared cores, 480 and 960 steps/s allow 320.
    assert (found["bigfish"]["steps_per_s"], found["bigfish"]["learner_steps_per_s"]) == (240, 480)
    assert found["pipeline_efficiency"] == pytest.approx(0.75)
    # A task of 320 steps takes two seconds, and its ends two more.
    assert found["relative_cost"] == {"upgd": 2}
    assert "0.75 of the 320" in pixels.describe(found)


def test_the_accelerator_check_passes_other_layouts_and_fails_other_arithmetic(crl, monkeypatch):
    monkeypatch.setattr(tuning, "CPU", tuning.ACCELERATOR)  # The other process keeps the CPU's.
    monkeypatch.setattr(accelerator, "SEEDS", (1, 4))
    monkeypatch.setattr(machine, "seconds_of", lambda work: (work(), 1.0)[1])
    found = json.loads(crl("bench", "accelerator", "--scale", "smoke", "--seconds", "1", "--json")[1])
    rates = {name: [x["steps_per_s"] for x in one["by_seeds"]] for name, one in found["learners"].items()}
    assert rates == {"impala": [160, 640], "dqn": [200, 800]}
    assert accelerator.describe(found).count("agrees with the CPU") == 2

    monkeypatch.setattr(accelerator, "MOST_SECONDS", 0)
    monkeypatch.setattr(member, "value_of", lambda action, values: values.mean(-1))
    status, output, errors = crl("bench", "accelerator", "--scale", "smoke")
    assert (status, output.count("DIFFERS"), output.count("no time left")) == (1, 1, 4)
    assert "dqn trained differently" in errors


def test_the_sweeps_figures_follow_from_its_commands(monkeypatch):
    def in_this_process(arguments, cache):
        main(list(map(str, arguments)))
        return sweep.Cost(2.0 if arguments[0] == "sweep" else 1.0, 100.0)

    monkeypatch.setattr(sweep, "_cost", in_this_process)
    monkeypatch.setattr(sweep, "SEEDS", 1)
    found = sweep.measure("ft", "smoke", 0.16, say=print)
    assert (found["runs"], found["steps_per_run"], found["sweep_speedup"]) == (6, 480, 3)
    assert found["largest_return_difference"] < 1e-6
    assert "3.0 times as fast" in sweep.describe(found)
