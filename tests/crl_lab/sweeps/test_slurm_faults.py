"""Sweeps on a Slurm that times out, played by shell scripts."""

import os
import subprocess

import pytest

from crl_lab import CrlError, load_sweep, sweep, sweep_status
from crl_lab.sweeps import execution, job, slurm, slurm_commands

SWEEP = {"name": "s", "presets": "minigrid-expansion", "methods": "ft", "scale": "smoke", "seeds": 2}
TIME_OUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
QUEUE_IT = 'for script; do :; done; echo "$script" >queued'
SHOW_QUEUE = """[ -e queued ] || exit 0
case "$*" in *%F*) echo "7 $(cat queued)";; *) echo "CLUSTER: one"; echo "7 PENDING";; esac"""


class FakeSlurm:
    def __init__(self, folder):
        self.folder = folder

    def set(self, name, *replies):
        """The command runs the next of `replies` at each call, and then keeps to the last."""
        cases = "".join(f"{number}) {reply}\n;;\n" for number, reply in enumerate(replies[:-1], start=1))
        (self.folder / f"{name}.calls").write_text("")
        (self.folder / name).write_text(
            f'#!/bin/sh\ncd "{self.folder}"\necho "$*" >>{name}.calls\nenv >{name}.env\n'
            f"case $(wc -l <{name}.calls) in\n{cases}*) {replies[-1]}\n;;\nesac\n"
        )
        (self.folder / name).chmod(0o755)

    def calls(self, name):
        return [line.split() for line in (self.folder / f"{name}.calls").read_text().splitlines()]

    def variables(self, name):
        lines = (self.folder / f"{name}.env").read_text().splitlines()
        return {line for line in lines if line.startswith(("SBATCH_", "SLURM_", "SRUN_", "SQUEUE_"))}


@pytest.fixture
def fake(tmp_path, monkeypatch):
    (fake := FakeSlurm(tmp_path / "bin")).folder.mkdir()
    monkeypatch.setenv("PATH", str(fake.folder), prepend=os.pathsep)
    for name in [name for name in os.environ if name.startswith(("SBATCH_", "SLURM_", "SRUN_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(slurm_commands, "PAUSES", (0,) * 6)
    monkeypatch.setattr(execution, "_SECONDS_BETWEEN_POLLS", 0)
    fake.set("sbatch", f"{QUEUE_IT}; echo 'Welcome!'; echo '7;one'")
    fake.set("squeue", SHOW_QUEUE)
    fake.set("scontrol", ":")
    fake.set("srun", 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"')
    return fake


@pytest.fixture
def plan(tmp_path):
    return load_sweep(SWEEP, tmp_path / "out")


def submit(plan, **choices):
    return {(status.state, status.job) for status in sweep(plan, executor="slurm", **choices)}


def start_job(script, number):
    environment = os.environ | {"SLURM_JOB_ID": str(number)}
    return subprocess.run(["bash", script], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("ending", [TIME_OUT, "kill -9 $$", "echo Done."])
def test_jobs_are_kept_although_sbatch_gave_no_id(fake, plan, ending):
    fake.set("sbatch", f"{QUEUE_IT}; {ending}")
    fake.set("squeue", TIME_OUT, ":", SHOW_QUEUE)
    assert submit(plan) == submit(plan) == {("queued", "7")}
    assert len(fake.calls("sbatch")) == 1


def test_jobs_that_appear_after_the_command_gave_up_are_kept(fake, plan):
    fake.set("sbatch", TIME_OUT)
    with pytest.raises(CrlError, match=r"(?s)did not answer.*may still appear"):
        submit(plan)
    assert {status.state for status in sweep_status(plan)} == {"new"}
    (fake.folder / "queued").write_text(fake.calls("sbatch")[0][-1])
    assert submit(plan) == {("queued", "7")}
    assert len(fake.calls("sbatch")) == 1


def test_a_job_that_appears_after_its_replacement_does_nothing(fake, plan):
    fake.set("sbatch", TIME_OUT, f"{QUEUE_IT}; echo 7")
    with pytest.raises(CrlError, match="did not answer"):
        submit(plan)
    assert submit(plan) == {("queued", "7")}
    late = start_job(fake.calls("sbatch")[0][-1], 6)
    assert (late.returncode, late.stderr[:13]) == (1, "Nothing to do")
    assert not any(run.path.exists() for run in plan.runs)


def test_runs_that_were_queued_since_the_status_are_not_submitted_again(fake, plan):
    submit(plan)
    with pytest.raises(CrlError, match="job 7 has just been queued"):
        slurm.submit(plan, [plan.runs], 30)
    assert len(fake.calls("sbatch")) == 1


def test_a_job_without_the_gpu_that_it_asked_for_opens_no_run(fake, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    plan = load_sweep(SWEEP | {"slurm": {"gpus": "a100:1"}}, tmp_path / "out")
    fake.set("sbatch", TIME_OUT)
    with pytest.raises(CrlError, match="did not answer"):
        submit(plan)
    (call,) = fake.calls("sbatch")
    assert "--gres=gpu:a100:1" in call
    done = start_job(call[-1], 9)
    assert done.returncode == 1
    assert "error: the sweep's slurm.gpus asks for a GPU, but" in done.stderr
    assert not any(run.path.exists() for run in plan.runs)
    # The job has made itself known, although it was never seen in the queue.
    assert {(status.state, status.job) for status in sweep_status(plan)} == {("stopped", "9")}


def test_waiting_outlasts_failed_polls(fake, plan):
    fake.set("squeue", SHOW_QUEUE, *[TIME_OUT] * 5, SHOW_QUEUE, "exit 1", ":")
    with pytest.raises(CrlError, match="2 of 2 runs did not finish"):
        submit(plan, wait=True)
    assert len(fake.calls("squeue")) >= 9


@pytest.mark.parametrize(("failure", "calls"), [(TIME_OUT, 7), ("echo 'Invalid user' >&2; exit 1", 4)])
def test_nothing_is_submitted_while_the_queue_is_unknown(fake, plan, failure, calls):
    submit(plan)
    fake.set("squeue", failure)
    with pytest.raises(CrlError, match="squeue cannot say"):
        submit(plan)
    assert (len(fake.calls("sbatch")), len(fake.calls("squeue"))) == (1, calls)


@pytest.mark.parametrize(
    ("states", "replies", "requests", "message"),
    [
        ([TIME_OUT, "echo RUNNING"], [":"], 1, "Requeueing"),
        (["echo RUNNING"], [TIME_OUT, TIME_OUT, ":"], 3, "Requeueing"),
        (["echo RUNNING", "echo COMPLETING"], [TIME_OUT], 1, "Requeueing"),
        ([TIME_OUT, "echo COMPLETING"], [":"], 0, "Asking Slurm again"),
        ([TIME_OUT], [":"], 0, "could not be requeued"),
    ],
    ids=["squeue times out", "scontrol times out", "it worked unheard", "cancelled", "never answered"],
)
def test_a_requeue_outlasts_time_outs(fake, monkeypatch, capsys, states, replies, requests, message):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SQUEUE_STATES", "PENDING")
    fake.set("squeue", *states)
    fake.set("scontrol", *replies)
    job._requeue(most_requeues=1)
    assert fake.calls("scontrol") == [["requeue", "7"]] * requests
    assert message in capsys.readouterr().err
    assert fake.variables("squeue") == {"SLURM_JOB_ID=7"}


def test_the_sweep_file_outranks_variables_and_leaves_the_rest(fake, tmp_path, monkeypatch, capsys):
    overruled = ["SBATCH_GPUS", "SBATCH_MEM_PER_CPU", "SBATCH_PARTITION", "SBATCH_WAIT", "SLURM_NTASKS"]
    kept = ["SBATCH_ACCOUNT", "SBATCH_CLUSTERS", "SBATCH_GRES", "SBATCH_RESERVATION", "SQUEUE_PARTITION"]
    for name in overruled + kept:
        monkeypatch.setenv(name, "1")
    submit(load_sweep(SWEEP | {"slurm": {"partition": "p", "memory": "1G"}}, tmp_path / "out"))
    assert fake.variables("sbatch") == {f"{name}=1" for name in kept}
    assert f"ignoring {', '.join(overruled)}," in capsys.readouterr().err
    assert {"--partition=p", "--mem=1024M", "--time=240", "--export=ALL"} <= set(fake.calls("sbatch")[0])
    assert "--all" in fake.calls("squeue")[0]
    assert "SLURM_CLUSTERS=1" in fake.variables("squeue")
    assert "SQUEUE_PARTITION=1" not in fake.variables("squeue")


@pytest.mark.parametrize(("options", "expected"), [({}, []), ({"wckey": "lab"}, ["--wckey=lab"])])
def test_a_wckey_is_sent_only_if_there_is_one(fake, tmp_path, options, expected):
    submit(load_sweep(SWEEP | {"slurm": options}, tmp_path / "out"))
    assert [word for word in fake.calls("sbatch")[0] if word.startswith("--wckey")] == expected
