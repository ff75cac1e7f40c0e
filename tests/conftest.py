import gc
import os
import shutil

import jax
import pytest
from hypothesis import settings

from crl_lab import train
from crl_lab.cli import main
from crl_lab.config import catalogue, plugins

# Tests are mostly compilation. A process that a test starts does not inherit this.
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_traceback_in_locations_limit", 0)
gc.set_threshold(200_000, 20, 20)  # Tracing makes many objects.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest files go first, or one core would finish them alone."""
    items.sort(key=lambda item: item.path.name not in ("test_process.py", "test_sweeps.py"))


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
    """For a test that spends longer running its code than compiling it."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """AACL on two seeds. Tests that change it use `run`."""
    folder = tmp_path_factory.mktemp("finished") / "run"
    overrides = {"evaluation.episodes": 8, "learner.learning_rate": 0.01}
    train("minigrid-contraction", folder, scale="smoke", seeds=2, overrides=overrides, progress=False)
    return folder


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
    methods, environments = dict(catalogue.METHODS), dict(catalogue.ENVIRONMENTS)

    def forget():
        for now, before in ((catalogue.METHODS, methods), (catalogue.ENVIRONMENTS, environments)):
            for name in now.keys() - before:
                del now[name]
        plugins._LOADED.clear()

    yield forget
    forget()
