"""One small sweep: here, on four devices, and on a real Slurm."""

import os
import shutil
import subprocess
import sys

import filelock
import numpy as np
import pandas as pd
import pytest
import yaml

from crl_lab import CrlError, load_results, load_sweep, resources, sweep, sweep_status, train
from crl_lab.storage.arrays import load_arrays
from crl_lab.storage.checkpoints import Checkpoints
from crl_lab.sweeps import slurm, waves
from crl_lab.training import memory
from crl_lab.training.experiment import Experiment
from helpers import CRL, QUICK_COMPILING, files_of
from private_slurm import ask, running_slurm, wait_until, why_unavailable

ODD_NAME = '=my "odd" <b>it\'s_$HOME `id`; #1'
SWEEP = {
    "name": ODD_NAME,
    "presets": "minigrid-expansion",
    "methods": "toy",
    "scale": "smoke",
    "seeds": 3,
    "set": {"name": ODD_NAME, "tasks": [{}, {}], "evaluation.interval": 320},
    "grid": {"learner.learning_rate": [0.001, 0.01]},
    "slurm": {"partition": "short", "cpus": 1, "time": "20m", "memory": "3G"},
}
FOUR_DEVICES = QUICK_COMPILING | {"JAX_NUM_CPU_DEVICES": "4"}
SHORT_CURRICULUM = {
    "tasks": [{"stages": [{"env": {"map": {"kind": "pathfinding", "size": size}}} for size in (4, 6)]}] * 2,
    "steps_per_stage": 200,
    "evaluation.tasks": [],
}

pytestmark = pytest.mark.usefixtures("toy")


@pytest.fixture(scope="module")
def swept(toy, tmp_path_factory):
    plan = load_sweep(SWEEP, tmp_path_factory.mktemp("swept") / "sweep")
    sweep(plan, progress=False)
    return plan


@pytest.fixture
def copied(swept, tmp_path):
    return load_sweep(SWEEP, shutil.copytree(swept.out, tmp_path / "copied"))


def written(settings, folder):
    (folder / "sweep.yaml").write_text(yaml.safe_dump(settings))
    return folder / "sweep.yaml"


def last_arrays(path):
    return load_arrays(path / "checkpoints" / str(Checkpoints(path / "checkpoints").steps()[-1]))


def assert_same_run(path, other):
    """To rounding."""
    for log in ("evaluations.csv", "training.csv"):
        found, expected = (pd.read_csv(run / log) for run in (path, other))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-3, atol=1e-4)
    found, expected = last_arrays(path), last_arrays(other)
    for name in expected:
        if expected[name].dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected[name], rtol=1e-2, atol=2e-4, err_msg=name)


def assert_same_sweep(plan, other):
    for run, expected in zip(plan.runs, other.runs, strict=True):
        assert_same_run(run.path, expected.path)


def states(plan):
    return [status.state for status in sweep_status(plan)]


@pytest.mark.parametrize("method", ["toy", pytest.param("ft", marks=pytest.mark.slow)])
def test_a_run_is_what_it_would_be_alone(method, request, tmp_path, tmp_path_factory):
    if method == "toy":
        swept = request.getfixturevalue("swept")
    else:
        sweep(
            swept := load_sweep(SWEEP | {"methods": method}, tmp_path_factory.mktemp("real")), progress=False
        )
    run = swept.runs[4]
    train(run.path / "config.yaml", tmp_path, progress=False)
    assert_same_run(run.path, tmp_path)
    for neighbour in (swept.runs[1], swept.runs[3]):  # Another learning rate, and another seed.
        with pytest.raises(AssertionError):
            assert_same_run(neighbour.path, tmp_path)


def test_four_devices_give_the_same_runs(toy, swept, tmp_path):
    command = [*CRL, "sweep", written(SWEEP, tmp_path), "--plugin", toy, "--out", tmp_path / "four"]
    done = subprocess.run(command, env=os.environ | FOUR_DEVICES, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "and 5 more, on 4 devices" in done.stderr
    assert_same_sweep(load_sweep(SWEEP, tmp_path / "four"), swept)


@pytest.mark.slow
def test_a_state_with_empty_arrays_starts_a_task_on_four_devices():
    """Flatland's replay has some, and they have crashed the compiler."""
    code = """
import jax
from crl_lab import load_config
from crl_lab.training.experiment import Experiment

settings = {"env": "flatland", "method": "cde", "tasks": [{"env": {"map": "pathfinding"}}] * 3}
config = load_config(settings, scale="smoke", seeds=8, overrides={"evaluation.tasks": []})
experiment = Experiment(config, most_devices=4)
state = experiment.begin_task(experiment.init(), experiment.stages[0][0])
assert {len(leaf) for leaf in jax.tree.leaves(state) if not leaf.size} == {8}
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | FOUR_DEVICES, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"presets": "flatland-custom", "methods": ["cde", "ppo"], "set": SHORT_CURRICULUM},
        {"presets": "minigrid-expansion", "methods": ["aacl", "clear"]},
    ],
    ids=lambda settings: settings["presets"],
)
def test_four_devices_give_the_same_runs_elsewhere(settings, tmp_path):
    settings |= {"scale": "smoke", "seeds": 5}
    command = [*CRL, "sweep", written(settings, tmp_path), "--out", tmp_path / "four"]
    subprocess.run(command, env=os.environ | FOUR_DEVICES, check=True)
    sweep(settings, tmp_path / "one", progress=False)
    assert_same_sweep(load_sweep(settings, tmp_path / "four"), load_sweep(settings, tmp_path / "one"))


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
def test_four_devices_give_the_same_runs_on_screens(tmp_path):
    """Both sides compile as users do, and then they round alike.

    The older fusion code that other tests use rounds differently on one device and on four. An update on
    screens has so many ReLUs that one soon lies within rounding of zero, and passes a gradient on only one
    side. That difference then grows past any tolerance.
    """
    settings = {"presets": "bigfish-expansion", "methods": "ft", "scale": "smoke", "seeds": 5}
    for devices in ("1", "4"):
        command = [*CRL, "sweep", written(settings, tmp_path), "--out", tmp_path / devices]
        subprocess.run(
            command, env=os.environ | {"XLA_FLAGS": "", "JAX_NUM_CPU_DEVICES": devices}, check=True
        )
    assert_same_sweep(load_sweep(settings, tmp_path / "4"), load_sweep(settings, tmp_path / "1"))


def test_running_it_again_does_only_what_is_left(swept, copied, capsys):
    finished, stopped, lost, held, also_lost, _ = (run.path for run in copied.runs)
    for path in (stopped, held):
        (path / "summary.json").unlink()
        shutil.rmtree(path / "checkpoints" / "3200")
    for path in (lost, also_lost):
        shutil.rmtree(path)
    before = files_of(finished), files_of(held)
    with filelock.FileLock(held / ".lock"):
        assert states(copied) == ["finished", "stopped", "new", "running", "new", "finished"]
        statuses = sweep(copied)
    assert [status.state for status in statuses] == ["finished"] * 3 + ["running"] + ["finished"] * 2
    assert (files_of(finished), files_of(held)) == before
    errors = capsys.readouterr().err
    assert f"Resuming {stopped} at step 1,600" in errors
    assert f"Training in {lost} and 1 more" in errors
    for index in (1, 2, 4):
        assert_same_run(copied.runs[index].path, swept.runs[index].path)


def test_a_damaged_run_and_a_failed_wave_spare_the_others(copied, monkeypatch, capsys):
    (copied.runs[0].path / "run.json").write_text("{")
    for run in copied.runs[1:3]:
        (run.path / "summary.json").unlink()
    train_together, failures = waves.train_together, [ZeroDivisionError]

    def fail_once(*arguments):
        if failures:
            raise failures.pop()
        train_together(*arguments)

    monkeypatch.setattr(waves, "train_together", fail_once)
    with pytest.raises(CrlError, match=r"1 of 6 runs cannot be opened.*run\.json is damaged"):
        sweep(SWEEP | {"runs_per_job": 1}, copied.out)
    assert states(copied) == ["damaged", "stopped"] + ["finished"] * 4
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_changed_sweep_is_refused_before_any_run(copied):
    before = files_of(copied.out)
    with pytest.raises(CrlError, match=r"env\.size: 6 in the run, 8 now"):
        sweep(SWEEP | {"seeds": 4, "set": SWEEP["set"] | {"env.size": 8}}, copied.out)
    assert files_of(copied.out) == before


def test_the_views_change_nothing(copied, crl, tmp_path):
    before, arguments = files_of(copied.out), ["sweep", written(SWEEP, tmp_path), "--out", copied.out]
    status, output, _ = crl(*arguments, "--seeds", 5, "--dry-run")
    assert status == 0
    assert "6 finished, 4 new" in output
    assert "Left to do: 4 runs, in 1 compilation" in output
    assert " GB" in output
    assert crl(*arguments, "--status")[1].count("finished    100%") == 6
    assert files_of(copied.out) == before


def test_its_report_is_one_table_in_which_names_stay_text(swept, crl, tmp_path):
    assert crl("report", swept.out)[0] == 0
    table = pd.read_csv(tmp_path / "report" / "metrics.csv").query("metric == 'continual_return'")
    assert table.name.tolist() == [f"'{ODD_NAME}"] * 2
    assert table.seeds.tolist() == [3, 3]
    page = (tmp_path / "report" / "report.html").read_text()
    assert (page.count("<section>"), page.count("<b>")) == (1, 0)
    assert r"it's\_\$HOME" in (tmp_path / "report" / "tables.tex").read_text()


def test_waves_are_as_few_and_as_equal_as_memory_allows(swept, monkeypatch):
    experiment = Experiment(swept.runs[0].config)
    seed = memory.estimate(experiment, 1).host
    for seeds, fitting, most, rows in [
        (10, 100, 128, 10),
        (10, 100, 4, 4),
        (10, 9.5, 128, 5),
        (10, 0.5, 128, 1),
    ]:
        monkeypatch.setattr(
            memory, "_room", lambda fitting=fitting: memory.MemorySize(fitting * seed, np.inf)
        )
        assert memory.wave_rows(experiment, seeds, most, compiled=False) == rows


def test_waves_share_a_compilation_and_a_diverged_seed_spares_the_rest(swept, tmp_path, monkeypatch, capsys):
    learner, traces = type(swept.runs[0].config.build_learner()), []
    begin_task = learner.begin_task
    monkeypatch.setattr(learner, "begin_task", lambda *given: traces.append(None) or begin_task(*given))
    grid = {"method.root_of": [1, -1], "learner.learning_rate": [0.001]}
    plan = load_sweep(SWEEP | {"grid": grid, "runs_per_job": 2}, tmp_path)
    assert [status.state for status in sweep(plan)] == ["finished"] * 3 + ["diverged"] * 3
    errors = capsys.readouterr().err
    assert (errors.count("Training in"), len(traces)) == (3, 1)
    assert f"seed 0 in {plan.runs[3].path} has diverged" in errors
    found, expected = (
        load_results(one.runs[2].path).returns for one in (plan, swept)
    )  # It shared that wave.
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_slurms_grant_limits_threads_and_memory(monkeypatch):
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_PER_TASK": "2", "SLURM_MEM_PER_CPU": "100"})
    os.environ |= {"OMP_NUM_THREADS": "64", "MKL_NUM_THREADS": "1"}
    resources.limit_threads()
    assert [os.environ[name] for name in ("NPROC", "OMP_NUM_THREADS", "MKL_NUM_THREADS")] == ["2", "2", "1"]
    assert resources.host_memory() == 200 << 20


@pytest.fixture(scope="module")
def cluster():
    if reason := why_unavailable():
        pytest.skip(reason)
    with running_slurm(), pytest.MonkeyPatch.context() as patch:
        for name, value in QUICK_COMPILING.items():
            patch.setenv(name, value)
        yield


def has_trained(run):
    return Checkpoints(run.directory.checkpoints).newest_step() > 0


@pytest.mark.slow
def test_slurm_jobs_save_and_are_requeued_on_either_signal(cluster, swept, tmp_path, monkeypatch):
    # As if submitted from another job, whose limits must not pass on.
    for name, value in {"SLURM_JOB_ID": "999", "SLURM_MEM_PER_CPU": "1"}.items():
        monkeypatch.setenv(name, value)
    plan = load_sweep(SWEEP | {"runs_per_job": 3}, tmp_path / ODD_NAME)
    jobs = [status.job for status in sweep(plan, executor="slurm", checkpoint_seconds=0)]
    array = jobs[0].partition("_")[0]
    assert jobs == [f"{array}_0"] * 3 + [f"{array}_1"] * 3
    assert ask("squeue", "-h", "-j", jobs[0], "-o", "%P %l %m %C") == "short 20:00 3G 1"
    assert [status.job for status in sweep(plan, executor="slurm")] == jobs  # Nothing is submitted twice.

    signals = {0: "TERM", 3: "USR2"}

    def all_signalled():
        for index in [index for index in signals if has_trained(plan.runs[index])]:
            ask("scancel", f"--signal={signals.pop(index)}", jobs[index])
        return not signals

    wait_until(all_signalled)
    assert [status.state for status in sweep(plan, executor="slurm", wait=True)] == ["finished"] * 6
    for index, name in ((0, "SIGTERM"), (3, "SIGUSR2")):
        record, log = plan.runs[index].directory.read_record(), slurm.log_of(plan, jobs[index]).read_text()
        (resumed,) = record["resumed"]
        assert f"Saved at step {resumed['step']:,}.\nStopped by {name}" in log
        assert record["cores"] == 1
    assert_same_sweep(plan, swept)


def test_a_job_that_sbatch_never_heard_of_is_found_despite_the_users_variables(
    cluster, tmp_path, monkeypatch
):
    (wrapper := tmp_path / "sbatch").write_text(
        f'#!/bin/sh\n{shutil.which("sbatch")} --hold "$@" >/dev/null\n'
        "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1\n"
    )
    wrapper.chmod(0o755)
    plan = load_sweep(SWEEP | {"seeds": 1, "runs_per_job": 1}, tmp_path / ODD_NAME)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        for name, value in {
            "SQUEUE_STATES": "RUNNING",
            "SQUEUE_PARTITION": "other",
            "SBATCH_PARTITION": "other",
            "SBATCH_TIMELIMIT": "1",
            "SBATCH_MEM_PER_CPU": "1",
            "SBATCH_NO_REQUEUE": "1",
        }.items():
            patch.setenv(name, value)
        first, again = ([status.job for status in sweep(plan, executor="slurm")] for _ in range(2))
    queue, details = (
        ask("squeue", "-h", "--array", "-o", "%i %P %l %m"),
        ask("scontrol", "show", "job", first[0]),
    )
    ask("scancel", "--me")
    assert first == again
    assert queue.splitlines() == [f"{job} short 20:00 3G" for job in first]
    assert "Requeue=1" in details
    wait_until(lambda: not ask("squeue", "-h"), 60)


@pytest.mark.slow
def test_a_cancelled_job_saves_and_stays_cancelled(cluster, tmp_path):
    plan = load_sweep(SWEEP, tmp_path)
    job = sweep(plan, executor="slurm", checkpoint_seconds=0)[0].job
    wait_until(lambda: has_trained(plan.runs[0]))
    ask("scancel", job)
    wait_until(lambda: not ask("squeue", "-h"), 60)
    assert states(plan) == ["stopped"] * 6
    assert "Saved at step" in slurm.log_of(plan, job).read_text()


@pytest.mark.parametrize(
    ("options", "folder", "message"),
    [
        ({"partition": "none; touch made"}, "out", "Slurm refused.*\n.*invalid partition"),
        ({"gpus": "a100:2"}, "out", r"Slurm refused.*\n.*Invalid generic resource"),
        ({}, "100%j", "without %"),
    ],
)
def test_what_slurm_cannot_take_is_refused(cluster, tmp_path, options, folder, message):
    with pytest.raises(CrlError, match=message):
        sweep(SWEEP | {"slurm": options}, tmp_path / folder, executor="slurm")
    assert not ask("squeue", "-h")
