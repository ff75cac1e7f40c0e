"""Replay on the device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

NO_ROW = -1


class Transition(NamedTuple):
    """From one of an agent's decisions to its next.

    Attributes:
        reward: The discounted sum of the rewards in between.
        discount: γ to the power of the steps in between, or 0 if the agent ended.
        note: What else a learner keeps of the decision.
    """

    observation: Any
    action: Array
    reward: Array
    discount: Array
    next_observation: Any
    next_action_mask: Array
    note: Any = ()


class Future(NamedTuple):
    """Along a last batch axis: a transition's action and next observation, then those of the same agent's
    following ones, as far as they are `known`.
    """

    action: Array
    observation: Any
    known: Array


class Replay(struct.PyTreeNode):
    """A ring that takes any number of rows at a time. Observations are packed.

    Attributes:
        onward: By row, how much later the same agent's next transition of the episode came. Zero if none has.
        added: How many rows came in all. It is also the number of the next one.
    """

    rows: Transition
    onward: Array
    added: Array

    @classmethod
    def empty(cls, row: Transition, capacity: int) -> "Replay":
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), row)
        return cls(rows, jnp.zeros(capacity, jnp.int32), jnp.int32(0))

    @property
    def size(self) -> Array:
        return jnp.minimum(self.added, self.onward.shape[-1])

    def cleared(self) -> "Replay":
        """Zeros also take no room in a checkpoint."""
        return jax.tree.map(jnp.zeros_like, self)

    def add(self, rows: Transition, wanted: Array, previous: Array) -> tuple["Replay", Array]:
        """`previous` has the number of each row's forerunner, or `NO_ROW`. Gives the rows' own numbers."""
        capacity, added = len(self.onward), self.added + wanted.sum()
        numbers = self.added + jnp.cumsum(wanted) - 1
        places = jnp.where(wanted, numbers % capacity, capacity)
        stored = jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), self.rows, rows)
        linked = wanted & (previous >= jnp.maximum(added - capacity, 0))
        onward = self.onward.at[jnp.concatenate([places, jnp.where(linked, previous % capacity, capacity)])]
        gaps = jnp.concatenate([jnp.zeros_like(numbers), numbers - previous])
        return Replay(stored, onward.set(gaps, mode="drop"), added), numbers

    def at(self, places: Array) -> Transition:
        return _take(self.rows, places)

    def draw(self, key: Array, shape: tuple[int, ...]) -> Array:
        """Places of rows: uniformly, with replacement."""
        return jax.random.randint(key, shape, 0, self.size)

    def joined(self, places: Array, most: int, count: Array | int, power: Array | float = 1.0) -> Transition:
        """Each row with those that follow it, `count` in all if there are, as one n-step transition.

        `most` bounds `count`. Discounts are raised to `power`, which stands for another γ.
        """
        first = self.at(places)
        reward, discount = first.reward, first.discount**power
        for done in range(1, most):
            places, goes_on = self._next(places, done < count)
            more, factor = _take((self.rows.reward, self.rows.discount), places)
            reward += jnp.where(goes_on, discount * more, 0.0)
            discount *= jnp.where(goes_on, factor**power, 1.0)
        last = self.at(places)
        return first._replace(
            reward=reward,
            discount=discount,
            next_observation=last.next_observation,
            next_action_mask=last.next_action_mask,
        )

    def future(self, places: Array, length: int) -> Future:
        steps = [(places, jnp.ones(places.shape, bool))]
        for _ in range(length - 1):
            steps.append(self._next(steps[-1][0], True))
        places, known = jax.tree.map(lambda *parts: jnp.stack(parts, -1), *steps)
        rows = self.at(places)
        return Future(rows.action, rows.next_observation, known & (rows.discount > 0))

    def _next(self, places: Array, wanted: Array | bool) -> tuple[Array, Array]:
        gaps = _take(self.onward, places) * wanted
        return (places + gaps) % len(self.onward), gaps > 0


def _take(rows: Any, places: Array) -> Any:
    return jax.tree.map(lambda x: x.at[places].get(mode="promise_in_bounds"), rows)
