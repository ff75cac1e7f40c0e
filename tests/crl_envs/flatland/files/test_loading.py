import contextlib
import os
import pickle
import random

import msgpack
import numpy as np
import pytest
from flatland.core.effects_generator import EffectsGenerator, make_multi_effects_generator
from flatland.env_generation.env_generator import env_generator
from flatland.envs.malfunction_effects_generators import (
    ConditionalMalfunctionEffectsGenerator,
    IntermediateStopMalfunctionEffectsGenerator,
)
from flatland.envs.malfunction_generators import MalfunctionProcessData
from flatland.envs.persistence import RailEnvPersister
from flatland.envs.rail_trainrun_data_structures import Waypoint

from crl_envs import ScenarioFileError, load_scenario, scenario_of
from crl_envs.flatland.files import loading as files
from crl_envs.flatland.host.mirror import as_seen
from crl_envs.flatland.host.rail_env import scenario_seen_in
from railways import SAMPLES, start

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# The first has three-way switches, and the second is from a version that flatland-rl no longer opens.
SPECIAL = "basic_elements_test.pkl", "test_env_loop.pkl"
SHIPPED = [path for path in sorted(SAMPLES.rglob("*")) if path.suffix in (".pkl", ".mpk")]
LEVEL = SAMPLES / "tests/service_test/Test_0/Level_1.pkl"


def assert_plays_as_in_flatland(path, steps):
    scenario, theirs = load_scenario(path), RailEnvPersister.load_new(str(path))[0]
    theirs.reset()
    assert scenario.time_limit == theirs._max_episode_steps
    rate, *durations = theirs.malfunction_process_data
    assert scenario.malfunctions == ((rate, *durations) if rate else (0, 0, 0))
    ours, rng = start(scenario).env, np.random.default_rng(0)
    assert ours.resource_map.level_free_positions == RailEnvPersister.load_env_dict(path).get(
        "level_free_positions", set()
    )
    ours.effects_generator = theirs.effects_generator = (
        EffectsGenerator()
    )  # No malfunctions, whose draws differ.
    assert [agent.waypoints[1:-1] for agent in ours.agents] == [
        agent.waypoints[1:-1] for agent in theirs.agents
    ]
    for _ in range(steps):
        actions = dict(enumerate(rng.choice([1, 2, 2, 2, 3], len(ours.agents)).tolist()))
        results = [env.step(actions)[1:3] for env in (ours, theirs)]
        assert results[0] == results[1]
        assert [a.current_configuration for a in ours.agents] == [
            a.current_configuration for a in theirs.agents
        ]
        if results[0][1]["__all__"]:
            break


@pytest.mark.parametrize(
    "path", [path for path in SHIPPED if path.name not in SPECIAL], ids=lambda path: path.name
)
def test_flatlands_samples_play_as_in_flatland(path):
    assert_plays_as_in_flatland(path, steps=270)


def test_a_file_of_today_keeps_its_stops_bridges_and_speeds(tmp_path):
    env, *_ = env_generator(
        seed=3, n_agents=5, x_dim=50, y_dim=50, n_cities=3, line_length=3, p_level_free=0.5
    )
    RailEnvPersister.save(env, tmp_path / "new.pkl", save_distance_maps=True)
    scenario = load_scenario(tmp_path / "new.pkl")
    assert scenario.level_free
    assert all(train.stops for train in scenario.trains)
    assert_plays_as_in_flatland(tmp_path / "new.pkl", steps=1100)

    saved = pickle.loads((tmp_path / "new.pkl").read_bytes())
    for protocol in (3, 5):
        (tmp_path / "NEW.PKL").write_bytes(pickle.dumps(saved, protocol))
        again = load_scenario(tmp_path / "NEW.PKL")
        assert (again.trains, again.level_free) == (scenario.trains, scenario.level_free)


def test_a_target_may_lack_the_headings_with_which_no_train_can_arrive(tmp_path):
    env, *_ = env_generator(seed=3, n_cities=3, x_dim=35, y_dim=35, line_length=3)
    RailEnvPersister.save(env, tmp_path / "a.pkl")
    loaded = RailEnvPersister.load_new(tmp_path / "a.pkl")[0]
    assert any(new.targets < old.targets for old, new in zip(env.agents, loaded.agents, strict=True))
    scenario = load_scenario(tmp_path / "a.pkl")
    assert scenario_of(loaded).trains == scenario.trains
    assert scenario_seen_in(loaded).trains == as_seen(scenario).trains


def test_a_file_of_version_2_opens():
    (train,) = load_scenario(SAMPLES / "tests" / SPECIAL[1]).trains
    assert train[:4] == ((1, 3), 0, (3, 2), 1)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_runs_from_a_file(tmp_path):
    trap = pickle.dumps({"grid": [[0]], "agents": [MakesAFolder(tmp_path / "ran")]})
    (tmp_path / "a.pkl").write_bytes(trap)
    with pytest.raises(ScenarioFileError, match=r"mkdir', which Flatland does not store"):
        load_scenario(tmp_path / "a.pkl")

    # Importing Flatland has patched msgpack so that it would unpickle this.
    object_array = {b"nd": True, b"kind": b"O", b"type": "|O", b"shape": [1], b"data": trap}
    packed = msgpack.packb({"grid": object_array})
    (tmp_path / "b.mpk").write_bytes(packed)
    with pytest.raises(ScenarioFileError, match="is no Flatland scenario"):
        load_scenario(tmp_path / "b.mpk")
    assert not (tmp_path / "ran").exists()
    msgpack.unpackb(packed)
    assert (tmp_path / "ran").exists()


def changed(**entries):
    return pickle.dumps(pickle.loads(LEVEL.read_bytes()) | entries)


def with_train(**fields):
    return changed(agents=[pickle.loads(LEVEL.read_bytes())["agents"][0]._replace(**fields)])


def under_condition(module, function):
    state = ConditionalMalfunctionEffectsGenerator(0.1, 1, 2).__getstate__()
    state["specs"]["kwargs"] |= {"condition_pkg": module, "condition_cls": function}
    return state


def group_that_holds_itself():
    state = make_multi_effects_generator().__getstate__()
    state["specs"]["args"].append(state)
    return state


@pytest.mark.parametrize(
    "figures",
    [
        MalfunctionProcessData._fields,  # As in Flatland's own recordings.
        (0.25, 2, 5),
        (np.float64(0.25), 2, 5),
        (np.float32(0.25), 2, 5),
        (0.25, np.int64(2), 5),
        (0.25, 2.0, 5.0),
        (80, 20, 50),
        (None, None, None),
    ],
    ids=str,
)
def test_an_older_files_malfunctions_are_those_that_flatland_reads(figures, tmp_path):
    (path := tmp_path / "old.pkl").write_bytes(changed(malfunction=MalfunctionProcessData(*figures)))
    assert load_scenario(path).malfunctions == RailEnvPersister.load_new(path)[0].malfunction_process_data


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "is damaged"),
        (lambda: b"width,height\r\n", "is no Flatland scenario"),
        (lambda: LEVEL.read_bytes()[:2000], "is damaged"),
        (lambda: (SAMPLES / "railway" / SPECIAL[0]).read_bytes(), r"three exits, at \(15, 25\)"),
        (lambda: changed(agents=[]), "has no trains"),
        (lambda: changed(agents=[0] * 5001), "has 5001 trains"),
        (lambda: changed(grid=[[0] * 1001]), "side of over 1,000"),
        (lambda: changed(grid=[[0] * 1000] * 1000, agents=[0] * 101), "too large"),
        (lambda: changed(max_episode_steps=10**9), "max_episode_steps"),
        (lambda: changed(malfunction=(80.0, 20, 50)), "not an interval"),
        (lambda: with_train(initial_position=(-1, 3)), "train 0 off the map"),
        (lambda: with_train(targets=(0, 0)), "no track at the target"),
        (
            lambda: changed(effects_generator={"cls": "flatland.mine.EffectsGenerator"}),
            "not flatland-rl's own",
        ),
        (lambda: changed(effects_generator=under_condition("os", "abort")), "condition 'os.abort'"),
        (lambda: changed(effects_generator=group_that_holds_itself()), "over 32 effects generators"),
        (
            lambda: changed(
                effects_generator=IntermediateStopMalfunctionEffectsGenerator(10, 1, 2).__getstate__()
            ),
            "not an interval",
        ),
        (
            lambda: with_train(waypoints=[[Waypoint((0, 0), 0)], [Waypoint((0, 1), None)]]),
            "several target cells",
        ),
        # These would exhaust pickle's own loader: deep or doubling tuples in a set, and a huge memo index.
        (lambda: b"\x80\x04()" + b"\x85" * 200_000 + b"\x91.", "is damaged"),
        (lambda: b"\x80\x04()" + b"q\x00h\x00\x86" * 200 + b"\x91.", "is damaged"),
        (lambda: b"\x80\x04Nr\xff\xff\xff\xff.", "is damaged"),
        (lambda: b"\x91" * 100_000 + b"\x00", "is damaged"),
    ],
)
def test_a_bad_file_is_refused_by_name(content, message, tmp_path):
    (tmp_path / "bad.pkl").write_bytes(content())
    with pytest.raises(ScenarioFileError, match=rf"bad\.pkl .*{message}"):
        load_scenario(tmp_path / "bad.pkl")


def test_a_missing_or_huge_file_is_refused(tmp_path, monkeypatch):
    with pytest.raises(ScenarioFileError, match="cannot be read"):
        load_scenario(tmp_path / "none.pkl")
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(ScenarioFileError, match="without distance maps"):
        load_scenario(LEVEL)


@pytest.mark.parametrize("path", [LEVEL, SAMPLES / "tests/test_002.mpk"], ids=["pickle", "msgpack"])
def test_a_corrupted_file_gives_a_scenario_or_our_error(path, tmp_path):
    rng, opened = random.Random(0), 0
    for _ in range(300):
        data = bytearray(path.read_bytes())
        data[rng.randrange(len(data))] = rng.randrange(256)
        (tmp_path / "a.pkl").write_bytes(data)
        with contextlib.suppress(ScenarioFileError):
            opened += load_scenario(tmp_path / "a.pkl").trains_without_route >= 0
    assert 0 < opened < 300
