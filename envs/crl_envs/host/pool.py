"""All of this process's hosted simulators, spread over its workers."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

from crl_envs.host.batches import Batches
from crl_envs.host.simulator import BatchSetup, HostError, Outputs, Setup
from crl_envs.host.workers import Worker, most_workers, share_cores

# Below this, a worker's memory and round trip cost more than it saves.
_SIMULATORS_PER_WORKER = 4

# A process's mark and a serial number. Zeros refer to nothing.
Ticket = tuple[int, int]
Place = tuple[Worker | Batches, int]


class Pool:
    """Routes requests to the simulators, which are known by tickets.

    Each step uses up a ticket and issues the next, so an old state can never pass for the present one.
    """

    def __init__(self) -> None:
        self.failure: BaseException | None = None
        self._workers: list[Worker] = []
        self._batches = Batches()
        self._simulators: dict[Ticket, Place] = {}
        self._mark, self._serials = 1 + secrets.randbelow(2**31 - 1), count()
        self._lock = threading.RLock()

    def start(self, jobs: Sequence[tuple[Setup | BatchSetup, list[int]]]) -> list[tuple[Ticket, Outputs]]:
        """Start a simulator for each setup and seed, adding workers as needed."""
        with self._exclusively():
            batched = [hasattr(setup, "start_batch") for setup, _ in jobs]
            in_workers = sum(worker.simulators for worker in self._workers) + batched.count(False)
            wanted = min(most_workers(), -(-in_workers // _SIMULATORS_PER_WORKER))
            if wanted > len(self._workers):
                self._workers += [Worker() for _ in range(wanted - len(self._workers))]
                share_cores(self._workers)
            places: list[Place] = []
            for in_batch in batched:
                worker = (
                    self._batches if in_batch else min(self._workers, key=lambda worker: worker.simulators)
                )
                worker.simulators += 1
                places.append((worker, next(self._serials)))
            return list(zip(map(self._issue, places), self._ask("start", places, jobs), strict=True))

    def step(self, jobs: Sequence[tuple[Ticket, list[int], bool]]) -> list[tuple[Ticket, Outputs]]:
        """Step simulators, each given as its ticket, its action and whether to restart at an ending."""
        with self._exclusively():
            try:
                places = [self._simulators.pop(ticket) for ticket, _, _ in jobs]
            except KeyError:
                raise HostError(
                    "this state of a hosted environment was already stepped or closed, or comes from another "
                    "process. Use each state once, and after a restore call the learner's restart_episodes."
                ) from None
            outputs = self._ask("step", places, [job[1:] for job in jobs])
            return list(zip(map(self._issue, places), outputs, strict=True))

    def read(self, tickets: Sequence[Ticket]) -> list[Outputs]:
        """Return what each simulator's `read` gives. The tickets stay good."""
        with self._exclusively():
            return self._ask("read", [self._simulators[ticket] for ticket in tickets], [()] * len(tickets))

    def close(self, tickets: Sequence[Ticket]) -> None:
        """End the simulators with these tickets, and ignore any tickets that are used up."""
        with self._exclusively():
            places = [self._simulators.pop(ticket) for ticket in set(tickets) & self._simulators.keys()]
            for worker, _ in places:
                worker.simulators -= 1
            self._ask("close", places, [()] * len(places))

    def pause(self) -> None:
        """Halt the simulators' preparation until the next request."""
        with self._exclusively():
            for worker in self._workers:
                worker.send([])

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Open a block that closes the simulators started inside it, and the workers if none remain."""
        first = next(self._serials)
        self.failure = None
        try:
            yield
        finally:
            with self._lock:
                ours = [ticket for ticket, (_, number) in self._simulators.items() if number > first]
                if len(ours) < len(self._simulators):
                    self.close(ours)
                else:
                    self._stop()

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Take the lock. A failure stops all workers, because their answers may still be on the way."""
        with self._lock:
            try:
                yield
            except BaseException:
                self._stop()
                raise

    def _ask(self, verb: str, places: Sequence[Place], arguments: Sequence[tuple[Any, ...]]) -> list[Outputs]:
        requests = defaultdict(list)
        for (worker, number), given in zip(places, arguments, strict=True):
            requests[worker].append((verb, number, *given))
        for worker, batch in requests.items():
            worker.send(batch)
        replies = {worker: iter(worker.receive()) for worker in requests}
        return [next(replies[worker]) for worker, _ in places]

    def _issue(self, place: Place) -> Ticket:
        ticket = self._mark, next(self._serials) % 2**31
        self._simulators[ticket] = place
        return ticket

    def _stop(self) -> None:
        self._simulators.clear()
        self._batches.stop()
        for worker in self._workers:
            worker.ask_to_stop()
        while self._workers:
            self._workers.pop().stop()


POOL = Pool()
