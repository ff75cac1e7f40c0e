import os
import signal
import subprocess
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

from counters import DIE, FINISH, HANG, PREPARE, RAISE, CounterSetup
from crl_envs import HostError, host_session
from crl_envs.host.bridge import Bridge, register, seed_of
from crl_envs.host.pool import POOL
from locations import TESTS

BRIDGE = Bridge((jax.ShapeDtypeStruct((3,), np.int32),))
TOTAL, SEED, PROCESS = range(3)


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setenv("CRL_HOST_WORKERS", "2")


def start(count, first=0):
    keys = jax.random.split(jax.random.PRNGKey(0), count)
    tickets, (outputs,) = jax.vmap(BRIDGE.start, (None, 0))(register(CounterSetup(first)), keys)
    return tickets, np.asarray(outputs)


@jax.jit
def step(tickets, actions, active=True):
    active = jnp.broadcast_to(active, len(tickets))
    tickets, (outputs,) = jax.vmap(lambda *given: BRIDGE.step(*given, True))(tickets, actions, active)
    return tickets, outputs


def test_one_host_call_a_step_serves_every_seed_and_environment(monkeypatch):
    calls, original = [], POOL.step
    monkeypatch.setattr(POOL, "step", lambda jobs: calls.append(len(jobs)) or original(jobs))
    keys = jax.random.split(jax.random.PRNGKey(0), (3, 4))
    actions = np.random.default_rng(0).integers(9, size=(3, 5, 4))

    def one_seed(keys, actions):
        tickets, _ = jax.vmap(BRIDGE.start, (None, 0))(register(CounterSetup(100)), keys)
        return jax.lax.scan(step, tickets, actions)[1]

    with host_session():
        outputs = np.asarray(jax.jit(jax.vmap(one_seed))(keys, actions))
    assert calls == [12] * 5
    assert np.array_equal(outputs[..., TOTAL], 100 + actions.cumsum(1))
    assert np.array_equal(outputs[:, 0, :, SEED], jax.vmap(jax.vmap(seed_of))(keys)[..., 0])
    workers, shares = np.unique(outputs[:, 0, :, PROCESS], return_counts=True)
    assert shares.tolist() == [6, 6]
    assert not any(map(psutil.pid_exists, workers.tolist()))


def test_workers_stay_within_the_cores_that_the_process_may_use(monkeypatch):
    monkeypatch.delenv("CRL_HOST_WORKERS")
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, list(allowed)[:1])
        with host_session():
            assert len(set(start(16)[1][:, PROCESS])) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_an_inactive_simulator_waits_and_an_old_state_is_refused():
    with pytest.raises(HostError, match="already stepped"), host_session():
        first, _ = start(2)
        second, _ = step(first, jnp.array([5, 5]), jnp.array([True, False]))
        assert step(second, jnp.array([1, 1]))[1][:, TOTAL].tolist() == [6, 1]
        np.asarray(step(first, jnp.array([1, 1]))[1])


def test_compiled_code_frees_the_simulators_that_it_closes():
    def start_and_close(key):
        BRIDGE.close(BRIDGE.start(register(CounterSetup()), key)[0])
        return key

    with host_session():
        start(1)
        keys = jax.random.split(jax.random.PRNGKey(0), (2, 3))
        jax.jit(jax.vmap(jax.vmap(start_and_close)))(keys).block_until_ready()
        assert sorted(worker.simulators for worker in POOL._workers) == [0, 1]


def test_steps_interrupt_preparation_and_outlast_its_failure():
    def total_after(action):
        nonlocal tickets
        tickets, outputs = step(tickets, jnp.array([action]))
        return outputs[0, TOTAL]

    with host_session():
        tickets, _ = start(1)
        total_after(PREPARE)
        assert [total_after(1) for _ in range(300)] == list(range(1, 301))
        POOL.pause()
        worker = psutil.Process(POOL._workers[0]._process.pid)
        assert any(time.sleep(0.01) or worker.status() == psutil.STATUS_SLEEPING for _ in range(3000))
        assert total_after(FINISH) == 1  # It was still preparing.
        assert total_after(5) == 6


def test_a_session_inside_another_ends_only_its_own_simulators():
    with host_session():
        outer, _ = start(1)
        with host_session():
            start(3)
        assert step(outer, jnp.array([7]))[1][0, TOTAL] == 7


@pytest.mark.parametrize(
    ("action", "message"), [(DIE, "died with status 3"), (HANG, "gave no answer"), (RAISE, "on request")]
)
def test_a_failing_worker_gives_an_error_and_ends_the_others(action, message, monkeypatch):
    with pytest.raises(HostError, match=message), host_session():
        tickets, outputs = start(8)
        for worker in POOL._workers if action == HANG else ():
            worker._timeout = 0.5
        np.asarray(step(tickets, jnp.array([0] * 7 + [action]))[1])
    assert not any(map(psutil.pid_exists, outputs[:, PROCESS].tolist()))
    with host_session():
        assert start(1, first=4)[1][0, TOTAL] == 4


@pytest.mark.parametrize("variable", ["CRL_HOST_WORKERS", "CRL_HOST_TIMEOUT"])
def test_a_bad_setting_is_named(variable, monkeypatch):
    monkeypatch.setenv(variable, "many")
    with pytest.raises(HostError, match=f"{variable} is 'many'"), host_session():
        start(1)


def test_a_busy_worker_does_not_outlive_a_killed_run():
    program = "from counters import *; from crl_envs.host.pool import POOL\n"
    program += "((ticket, _),) = POOL.start([(CounterSetup(), [0])]); POOL.step([(ticket, [HANG], True)])"
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=TESTS, stderr=subprocess.PIPE, text=True) as run:
        assert run.stderr.readline() == "hanging\n"
        assert len(psutil.Process(run.pid).children()) == 1
        run.send_signal(signal.SIGKILL)
        run.communicate(timeout=60)  # The worker holds this pipe open for as long as it lives.
