"""Who is in the Q-ensemble, whose turn it is to act, and how well each has done."""

import jax.numpy as jnp
from flax import struct
from jax import Array


class Scoreboard(struct.PyTreeNode):
    """The standing of an ensemble's members, which fill the first `count` slots with the oldest first.

    Attributes:
        born: The task that each was made for.
        scores: Each one's mean over its latest episodes. They change only when every member has finished an
            episode of the current stage, so that they always compare like with like.
        recent: Those episodes' scores, in a ring per member.
        episodes: How many each has finished in this stage.
        driving: The member that acts in each environment.
        turn: The member that gets the next new episode.
    """

    count: Array
    born: Array
    scores: Array
    recent: Array
    episodes: Array
    driving: Array
    turn: Array

    @classmethod
    def of_one(cls, slots: int, window: int, environments: int) -> "Scoreboard":
        """Return the scoreboard of a single member, whose score is the mean over `window` episodes."""
        counters = jnp.zeros(slots, jnp.int32)
        recent, driving = jnp.zeros((slots, window)), jnp.zeros(environments, jnp.int32)
        return cls(jnp.int32(1), counters, jnp.zeros(slots), recent, counters, driving, jnp.int32(0))

    @property
    def present(self) -> Array:
        """Which slots hold a member."""
        return jnp.arange(len(self.born)) < self.count

    @property
    def ranking(self) -> Array:
        """The slots from best to worst. Of equals, the older comes first."""
        return jnp.argsort(jnp.where(self.present, -self.scores, jnp.inf), stable=True)

    @property
    def scored_episodes(self) -> Array:
        """How many episodes of this stage are in each score. Zeros if the scores are from before it."""
        comparable = ((self.episodes > 0) | ~self.present).all()
        return jnp.minimum(self.episodes, self.recent.shape[1]) * comparable

    def new_stage(self) -> "Scoreboard":
        """Forget the episodes so far, but keep the scores until every member has a new one."""
        return self.replace(recent=jnp.zeros_like(self.recent), episodes=jnp.zeros_like(self.episodes))

    def rotate(self, starting: Array) -> "Scoreboard":
        """Hand the environments that start an episode to the members in turn."""
        driving = jnp.where(starting, (self.turn + jnp.cumsum(starting) - 1) % self.count, self.driving)
        return self.replace(driving=driving, turn=(self.turn + starting.sum()) % self.count)

    def record(self, scores: Array, finished: Array) -> "Scoreboard":
        """Credit each finished episode's score to the member that drove it."""
        slots, window = self.recent.shape
        credited = finished & (self.driving == jnp.arange(slots)[:, None])
        episodes = self.episodes + credited.sum(1)
        numbers = self.episodes[:, None] + jnp.cumsum(credited, 1) - 1
        stays = credited & (numbers >= episodes[:, None] - window)
        places = jnp.where(stays, numbers % window, window)
        recent = self.recent.at[jnp.arange(slots)[:, None], places].set(scores, mode="drop")
        recorded = self.replace(recent=recent, episodes=episodes)
        counts = recorded.scored_episodes
        means = recent.sum(1) / jnp.maximum(counts, 1)
        return recorded.replace(scores=jnp.where(counts.any(), means, self.scores))
