"""The compiled simulator against flatland-rl, step by step: a sample of `crl bench flatland-parity`."""

import json
from collections import Counter

import pytest

from crl_envs.flatland.host import episode
from crl_envs.flatland.rail import WEST
from crl_lab.bench.flatland_parity import cases
from crl_lab.bench.flatland_parity.cases import FAMILIES, Case, play
from crl_lab.bench.flatland_parity.comparison import POLICIES, compare_episode
from crl_lab.bench.flatland_parity.rare_cases import RARE_CASES
from railways import single_track, train

FILES, REFUSED = cases.shipped_scenarios()


def mismatches(counts):
    assert counts["train_steps"] > 0
    return {name: count for name, count in counts.items() if "mismatch" in name}


@pytest.mark.parametrize(
    ("name", "policy", "train_steps"),
    [
        ("pathfinding", "shortest-path", 100),
        ("malfunction", "mostly-forward", 800),
        ("deadlock", "deadlock-avoidance", 1600),
        ("corridor", "deadlock-avoidance", 1000),
        ("small sparse", "shortest-path", 1000),
        pytest.param("sparse", "mostly-forward", 2000, marks=pytest.mark.slow),
    ],
)
def test_each_family_plays_as_in_flatland(name, policy, train_steps):
    assert mismatches(play(train_steps, Case(name, FAMILIES[name], policy, 1))) == {}


def test_rare_cases_occur_and_play_as_in_flatland():
    names = "crowded pathfinding", "circuit", "jumble", "jumble", "jumble", "broken jumble", "broken jumble"
    played = [(name, policy) for name in names for policy in POLICIES]
    total = sum(
        (
            play(300, Case(name, FAMILIES[name], policy, 3 * seed // 2))
            for seed, (name, policy) in enumerate(played)
        ),
        Counter(),
    )
    assert mismatches(total) == {}
    assert [name for name in RARE_CASES if not total[name]] == []


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_the_shipped_files_play_as_in_flatland():
    assert list(REFUSED) == ["railway/basic_elements_test.pkl"]
    # Each larger number of trains would be one more compilation.
    small = [name for name, scenario in FILES.items() if scenario.train_count <= 16]
    assert len(small) >= 15
    for seed, name in enumerate(small):
        assert mismatches(play(250, Case(name, FILES[name], POLICIES[seed % 3], seed))) == {}, name


@pytest.mark.slow
def test_more_trains_than_a_byte_counts_are_predicted_in_one_cell():
    scenario = single_track(12, *[train(1, 11)] * 256, train(9, 0, WEST), limit=4)
    assert mismatches(compare_episode(scenario, "shortest-path", 0)) == {}


def test_the_command_counts_what_it_compared_and_fails_on_a_difference(crl, monkeypatch):
    head_on = single_track(8, train(2, 7), train(5, 0, WEST), limit=10)
    monkeypatch.setattr(cases, "round_of", lambda *_: [Case("head on", head_on, "shortest-path", 0)])
    status, output, _ = crl("bench", "flatland-parity", "--scale", "smoke", "--json")
    found = json.loads(output)
    # They touch after step 3. From then on, each step has a swap.
    assert (status, found["train_steps"], found["mismatches"], found["rare_cases"]["swap"]) == (0, 20, 0, 7)
    monkeypatch.setattr(episode, "PROGRESS_REWARD", -0.0501)
    status, output, errors = crl("bench", "flatland-parity", "--scale", "smoke")
    assert (status, "reward 2" in output, "differ" in errors) == (1, True, True)
