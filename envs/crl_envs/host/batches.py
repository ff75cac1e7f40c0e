"""Simulators that step in batches, on their own threads, in this process."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from crl_envs.host.simulator import Batch, BatchSetup, HostError, Outputs


class Batches:
    """Stands in for a worker, for simulators that run in this process.

    Simulators that start together form a batch, which is closed when the last of them is.
    """

    def __init__(self) -> None:
        self.simulators = 0
        self._places: dict[int, tuple[Batch, int]] = {}
        self._requests: Sequence[tuple[Any, ...]] = ()

    def send(self, requests: Sequence[tuple[Any, ...]]) -> None:
        """Accept requests, which must all have the same verb."""
        self._requests = requests

    def receive(self) -> list[Outputs]:
        """Carry out the requests that were sent, and return their outputs in order."""
        requests, verb = self._requests, self._requests[0][0]
        try:
            if verb == "start":
                return _by_group(requests, lambda request: request[2], self._start)
            if verb == "step":
                return _by_group(requests, lambda request: self._places[request[1]][0], self._step)
        except HostError:
            raise
        except Exception as error:
            raise HostError(f"a simulator failed: {error!r}") from error
        touched = {self._places.pop(number)[0] for _, number in requests}
        for batch in touched - {batch for batch, _ in self._places.values()}:
            batch.close()
        return [()] * len(requests)

    def stop(self) -> None:
        """Close every batch."""
        for batch in {batch for batch, _ in self._places.values()}:
            batch.close()
        self._places.clear()

    def _start(self, setup: BatchSetup, requests: Sequence[tuple[Any, ...]]) -> list[Outputs]:
        batch, outputs = setup.start_batch([seed for *_, seed in requests])
        self._places |= {request[1]: (batch, row) for row, request in enumerate(requests)}
        return outputs

    def _step(self, batch: Batch, requests: Sequence[tuple[Any, ...]]) -> list[Outputs]:
        _, numbers, actions, restarts = zip(*requests, strict=True)
        return batch.step([self._places[number][1] for number in numbers], actions, restarts)


def _by_group(
    requests: Sequence[Any], group_of: Callable[[Any], Any], answer: Callable[[Any, list[Any]], list[Outputs]]
) -> list[Outputs]:
    owners, groups = list(map(group_of, requests)), defaultdict(list)
    for owner, request in zip(owners, requests, strict=True):
        groups[owner].append(request)
    answers = {owner: iter(answer(owner, own)) for owner, own in groups.items()}
    return [next(answers[owner]) for owner in owners]
