"""A one-node Slurm of the tests' own, which listens on loopback only."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
CORES, MEGABYTES = 4, 8000


def why_unavailable():
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"{missing[0]} is not on the PATH: install Debian's slurmctld, slurmd, slurm-client and munge"
    return "Slurm's daemons need root" if os.geteuid() else None


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def configuration(folder):
    host = socket.gethostname().partition(".")[0]
    return {
        "ClusterName": "crl",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": free_port(),
        "SlurmdPort": free_port(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",
        # A requeued job waits until its old credential has expired, by default for two minutes.
        "AuthInfo": f"socket={folder}/munge.socket,cred_expire=5",
        "SchedulerParameters": "sched_interval=1,batch_sched_delay=0",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": f"{folder}/controller.pid",
        "SlurmdPidFile": f"{folder}/node.pid",
        # Without cgroups or affinity, a job has to keep to its allowance itself.
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SlurmdParameters": "config_overrides",
        "NodeName": f"{host} NodeAddr=127.0.0.1 CPUs={CORES} RealMemory={MEGABYTES}",
        "PartitionName": "short Nodes=ALL Default=YES",
    }


@contextmanager
def running_slurm():
    """Slurm's commands talk to it while this lasts."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # A socket's path must be short.
        log = stack.enter_context((folder / "log").open("w"))
        (folder / "key").touch(mode=0o600)
        (folder / "key").write_bytes(secrets.token_bytes(128))
        (folder / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in configuration(folder).items()))
        stack.callback(os.environ.update, dict(os.environ))
        stack.callback(os.environ.pop, "SLURM_CONF")
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        files = {"socket": "munge.socket", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}
        start(
            "munged",
            "--foreground",
            "--force",
            *(f"--{flag}={folder / name}" for flag, name in files.items()),
        )
        wait_until((folder / "munge.socket").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_until(lambda: ask("sinfo", "-h", "-o", "%t") == "idle", 60)
        stack.callback(wait_until, lambda: not ask("squeue", "-h"), 60)
        stack.callback(ask, "scancel", "--me")
        yield
