"""Plugins and their neighbours, and what happens when code that a run depended on changes."""

import json
import pickle
import random
import shutil
import sys

import gymnasium
import numpy as np
import pytest

from crl_lab import ENVIRONMENTS, METHODS, CrlError, load_config, load_plugin, sweep, train
from crl_lab.config import plugins
from crl_lab.report.grouping import compare
from crl_lab.report.tables import metrics_table
from crl_lab.storage.changes import find_changes
from crl_lab.storage.run_directory import RunDirectory
from crl_lab.training.dependencies import describe_dependencies, warn_of_changes
from helpers import files_of
from locations import ROOT, TESTS

EXAMPLES = ROOT / "examples"
SETTINGS = {
    "env": {"name": "gymnasium", "id": "Paid-v0"},
    "method": "ft",
    "scale": "smoke",
    "tasks": [{}, {}],
}
FILES = {
    "paid.py": 'import gymnasium\ngymnasium.register("Paid-v0", entry_point="paid_lib.walk:Walk")\n',
    "paid_lib/__init__.py": "",
    "paid_lib/walk.py": """
import gymnasium, numpy as np
class Walk(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}
    def step(self, action):
        from .wages import PAY  # Only workers import this.
        return np.ones(1, np.float32), PAY, True, False, {}
""",
    "paid_lib/wages.py": "PAY = 0.5\n",
    "paid_lib/unused.py": "X = 1\n",
    # These must not take the place of the real ones, here or in workers.
    "random.py": "raise SystemExit('shadowed')\n",
    "numpy/__init__.py": "raise SystemExit('shadowed')\n",
}


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Forgets all plugins, as a new process would, and loads those that it is given."""
    path, loaded = list(sys.path), dict(plugins._LOADED)
    tables = [(table, dict(table)) for table in (METHODS, ENVIRONMENTS, gymnasium.registry)]
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def again(*files):
        sys.path[:] = path
        for table, before in [*tables, (plugins._LOADED, {} if files else loaded)]:
            table.clear()
            table.update(before)
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__")).startswith(str(tmp_path)):
                del sys.modules[name]
        for file in files:
            load_plugin(file)

    yield again
    again()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / next(iter(files))


@pytest.fixture
def plugin(tmp_path):
    return write(tmp_path / "code", FILES)


def dependencies(**changes):
    return describe_dependencies(load_config(SETTINGS | changes))


def test_a_run_is_neither_resumed_nor_pooled_across_an_edit_unless_told(plugin, restart, tmp_path, capsys):
    restart(plugin, TESTS / "toy.py")
    (tmp_path / "paid.yaml").write_text(json.dumps(SETTINGS | {"method": "toy"}))
    settings, out = {"presets": str(tmp_path / "paid.yaml"), "seeds": 1}, tmp_path / "sweep"
    run = sweep(settings, out, progress=False)[0].run.path
    stopped = shutil.copytree(run, tmp_path / "stopped")
    (stopped / "summary.json").unlink()
    shutil.rmtree(max(stopped.glob("checkpoints/*"), key=lambda path: int(path.name)))
    write(plugin.parent, {"paid_lib/wages.py": "PAY = 75.0\n"})

    before = files_of(tmp_path)
    with pytest.raises(CrlError, match=r"change in paid_lib/wages\.py.*--allow-changes"):
        train(stopped / "config.yaml", stopped, progress=False)
    with pytest.raises(CrlError, match=r"change in paid_lib/wages\.py.*--allow-changes"):
        sweep(settings | {"seeds": 2}, out, progress=False)
    assert files_of(tmp_path) == before
    warn_of_changes(RunDirectory(run), load_config(tmp_path / "paid.yaml"))
    assert "change in paid_lib/wages.py, so its figures may not repeat" in capsys.readouterr().err

    sweep(settings | {"seeds": 2}, out, progress=False, allow_changes=True)
    apart = [metrics_table(one) for one in compare([out])]
    assert [table.rows[0][1:3] for table in apart] == [["1", "0.500"], ["1", "75.000"]]
    assert all("differ in paid_lib/wages.py" in " ".join(table.notes) for table in apart)
    (pooled,) = map(metrics_table, compare([out], allow_changes=True))
    assert pooled.rows[0][2].startswith("37.750")
    assert "pooled with --allow-changes, and differ in paid_lib/wages.py" in " ".join(pooled.notes)

    shutil.copytree(stopped, in_a_sweep := tmp_path / "other" / run.relative_to(out))
    sweep(settings, tmp_path / "other", progress=False, allow_changes=True)
    assert RunDirectory(in_a_sweep).read_record()["allowed_changes"][0]["changes"] == ["paid_lib/wages.py"]
    resumed = train(stopped / "config.yaml", stopped, progress=False, allow_changes=True)
    assert resumed.returns[0, [0, -1], 0].tolist() == [0.5, 75]
    (mixed,) = map(metrics_table, compare([stopped, run.with_name("seed-1")]))
    assert [row[1] for row in mixed.rows[:2]] == ["1", "1"]
    assert "across a change in paid_lib/wages.py, with --allow-changes" in " ".join(mixed.notes)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ({"paid_lib/wages.py": "PAY = 1\n"}, "paid_lib/wages.py"),
        ({"paid_lib/__init__.py": "X = 1\n"}, "paid_lib/__init__.py"),
        ({"paid.py": FILES["paid.py"] + "X = 1\n"}, "paid.py"),
        (
            {"extra.py": "import gymnasium\ngymnasium.Env.reset = None if 0 else gymnasium.Env.reset"},
            "extra.py",
        ),
        ({"paid_lib/unused.py": "X = 2\n"}, None),
        ({name: f"\ufeff# A comment.\n{text}".replace("\n", "\r\n") for name, text in FILES.items()}, None),
        ({"extra.py": "import math\nprint(math.pi)\n"}, None),
        ({"extra.py": "import gymnasium\ngymnasium.register('Other-v0', 'paid_lib.unused:X')\n"}, None),
        ({"extra.py": (EXAMPLES / "shrink_and_perturb.py").read_text()}, None),
    ],
)
def test_only_code_that_the_run_uses_counts_wherever_it_is(plugin, restart, tmp_path, edit, named):
    restart(plugin)
    before = dependencies()
    moved = shutil.move(plugin.parent, tmp_path / "moved")
    write(moved, edit)
    restart(moved / "paid.py", *moved.glob("extra.py"))
    assert find_changes(before, dependencies()) == ([named] if named else [])


def test_a_methods_file_and_a_simulators_version_count(restart, tmp_path):
    text, found = (EXAMPLES / "shrink_and_perturb.py").read_text(), []
    for ending in ("", "X = 1\n"):
        restart(write(tmp_path, {"mine.py": text + ending}))
        found.append(dependencies(method="shrink-perturb", env={"name": "gymnasium", "id": "CartPole-v1"}))
    found[0]["dependencies"]["environment"]["packages"]["gymnasium"] = "0.1"
    assert find_changes(*found) == [f"gymnasium (0.1 and {gymnasium.__version__})", "mine.py"]


def test_a_gymnax_environment_that_a_plugin_registered_counts(restart, tmp_path, monkeypatch):
    registration = pytest.importorskip("gymnax.registration")
    monkeypatch.setattr(registration, "_registry", dict(registration._registry))
    code = "import gymnax.registration as r\nclass Mine(r.cartpole.CartPole): pass\n"
    code += "r.register('Mine-v0', Mine)\n"
    restart(write(tmp_path, {"mine.py": code}))
    try:
        found = [dependencies(env={"name": "gymnax", "id": name}) for name in ("mine-v0", "CartPole-v1")]
    finally:
        registration.registered_envs.remove("Mine-v0")
    assert [list(one["dependencies"]["environment"]["code"]) for one in found] == [["mine.py"], []]


def test_a_built_in_games_simulator_counts():
    pytest.importorskip("envpool")
    found = describe_dependencies(load_config("bigfish-expansion", scale="smoke"))
    assert list(found["dependencies"]["environment"]["packages"]) == ["envpool"]


def test_a_module_that_was_edited_after_its_import_is_refused(plugin, restart):
    restart(plugin)
    dependencies()
    __import__("paid_lib.wages")
    dependencies()
    write(plugin.parent, {"paid_lib/wages.py": "PAY = 1\n"})
    with pytest.raises(CrlError, match=r"wages\.py was edited after this process imported it"):
        dependencies()


def test_a_plugin_never_gets_another_plugins_neighbour(restart, tmp_path):
    first, second = (
        write(tmp_path / name, {f"{name}.py": "import own_tools", "own_tools.py": f"NAME = {name!r}"})
        for name in ("first", "second")
    )
    with pytest.raises(CrlError, match=r"uses the module own_tools.*Rename one"):
        restart(first, second)


@pytest.mark.parametrize("name", ["mine.py", "my-plugin.py", "json.py"])
def test_a_plugins_dataclasses_pickle_and_its_random_draws_repeat(restart, tmp_path, name):
    code = """
from __future__ import annotations
import dataclasses, pathlib, pickle, random, numpy
@dataclasses.dataclass
class Maze:
    walls: tuple[float, float]
maze = Maze((random.random(), numpy.random.rand()))
pathlib.Path(__file__).with_name("maze").write_bytes(pickle.dumps(maze))
"""
    plugin, drawn = write(tmp_path, {name: code}), []
    for seed in (1, 2):
        random.seed(seed)
        np.random.seed(seed)
        restart(plugin)
        assert random.random() == random.Random(seed).random()
        assert np.random.rand() == np.random.RandomState(seed).rand()
        drawn.append(pickle.loads((tmp_path / "maze").read_bytes()).walls)
    assert drawn[0] == drawn[1]
    assert sys.modules["json"] is json
