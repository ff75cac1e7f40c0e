import gc
import os
import shutil

import jax
import pytest
from hypothesis import settings

from crl_lab import load_plugin, train
from crl_lab.cli import main
from crl_lab.config import catalogue, plugins
from locations import TESTS

_OLDER_FUSIONS = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"

jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 20, 20)  # Tracing makes many objects.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--users-settings", action="store_true", help="compile with JAX's defaults, as users do")


def pytest_configure(config):
    """Tests are mostly compilation, which is much quicker unoptimised and with XLA's older fusion code.

    XLA reads its flags once, so users' settings take a run of pytest of their own. A process that a test
    starts inherits the flags, but optimises unless it is given `QUICK_COMPILING`.
    """
    flags = os.environ.get("XLA_FLAGS", "").replace(_OLDER_FUSIONS, "").strip()
    if not config.getoption("users_settings"):
        flags = f"{flags} {_OLDER_FUSIONS}".strip()
    os.environ["XLA_FLAGS"] = flags
    jax.config.update("jax_disable_most_optimizations", not config.getoption("users_settings"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "optimised" in item.fixturenames:
            item.add_marker(pytest.mark.optimised)
    # The longest files go first, or one core would finish them alone.
    longest = "test_process.py", "test_sweeps.py", "test_learning.py", "test_runs.py"
    items.sort(key=lambda item: item.path.name not in longest)


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    folder = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compilations")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture
def optimised():
    """Turns optimisation on. `make test-slow` runs every test that has this with all of users' settings."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture(scope="module")
def toy():
    """Offers the method `toy` to one file's tests, and gives the plugin's path for other processes."""
    load_plugin(path := TESTS / "toy.py")
    yield path
    del catalogue.METHODS["toy"]
    plugins._LOADED.pop(path.resolve(), None)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """AACL on two seeds. Tests that change it use `run`."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    overrides = {"evaluation.episodes": 8, "learner.learning_rate": 0.01}
    train("minigrid-contraction", folder, scale="smoke", seeds=2, overrides=overrides, progress=False)
    return folder


@pytest.fixture(scope="module")
def finished_toy_run(toy, tmp_path_factory):
    """The tasks, seeds and steps of `finished_run`, for tests that train again. Those use `toy_run`."""
    folder = tmp_path_factory.mktemp("toy") / "run"
    settings = {"preset": "minigrid-contraction", "method": "toy", "scale": "smoke", "seeds": 2}
    return train(settings, folder, overrides={"evaluation.episodes": 8}, progress=False).path


@pytest.fixture
def toy_run(finished_toy_run, tmp_path):
    return shutil.copytree(finished_toy_run, tmp_path / "run")


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def crl(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and gives its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        try:
            main(list(map(str, arguments)))
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def no_plugins_left():
    tables = [(table, dict(table)) for table, _, _ in plugins._TABLES.values()]

    def forget():
        for table, before in tables:
            table.clear()
            table.update(before)
        plugins._LOADED.clear()

    yield forget
    forget()
