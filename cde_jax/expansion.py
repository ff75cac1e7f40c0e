"""How CDE's ensemble grows at a task's start, and what it keeps at the end (the paper's Algorithm 1)."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from cde_jax.members import Member
from cde_jax.scoreboard import Scoreboard
from crl_jax.batching import select

OUTCOMES = ("extend", "revert", "prune")
EXTEND, REVERT, PRUNE = range(3)


class Decision(NamedTuple):
    """What happened at the last task's end, to the first `candidates` slots as they were before it."""

    outcome: Array
    candidates: Array
    born: Array
    scores: Array
    episodes: Array
    kept: Array

    @classmethod
    def keeping(cls, scoreboard: Scoreboard, kept: Array, outcome: Array | int = EXTEND) -> "Decision":
        """Record that the `kept` members of this scoreboard stay."""
        return cls(
            jnp.int32(outcome),
            scoreboard.count,
            scoreboard.born,
            scoreboard.scores,
            scoreboard.scored_episodes,
            kept,
        )

    def log(self) -> dict[str, Array]:
        """Return the decision as an index into `OUTCOMES`, and each slot's figures or NaN if it is free."""
        columns = {"task": self.born, "score": self.scores, "episodes": self.episodes, "kept": self.kept}
        return {"decision": self.outcome} | {
            f"anchor{slot}_{name}": jnp.where(slot < self.candidates, values[slot], jnp.nan)
            for slot in range(len(self.born))
            for name, values in columns.items()
        }


@dataclass(frozen=True)
class Expansion:
    """The rules for anchors, which are the ensemble's members.

    Attributes:
        most_anchors: N, the most that outlast a task.
        threshold: ε. A new anchor stays if it beats the best old one by (ε − 1) times that one's magnitude.
            For positive scores this is the paper's ratio. With negative ones, a ratio would let a higher
            threshold pass worse anchors.
        omega: The old anchors' weights in a new one, newest first. They are scaled to sum to 1.
        children: "each" is the appendix's variant: every anchor gets a copy, and the best N of all stay.
        score_episodes: How many of an anchor's latest training episodes make its score while it trains.
        ranking_episodes: Before a decision, every anchor plays this many episodes, the same for all, and they
            make its score. With 0, the decision goes by the scores from training.
        rank_by: The episodes' measure that is the score. If the environment has none such, their return.
        every_stage: Also decide and grow where a stage ends within a task. The method sees no boundary there.
        vote: All anchors vote on the evaluated policy's actions. Otherwise the best one acts.
    """

    most_anchors: int = 2
    threshold: float = 1.0
    omega: tuple[float, ...] = (1.0,)
    children: Literal["one", "each"] = "one"
    score_episodes: int = 10
    ranking_episodes: int = 128
    rank_by: str = "completion"
    every_stage: bool = False
    vote: bool = False

    @property
    def slots(self) -> int:
        """The most members that train at once."""
        return self.most_anchors + 1 if self.children == "one" else 2 * self.most_anchors

    def grow(
        self, scoreboard: Scoreboard, members: Member, blank: Member, task: Array
    ) -> tuple[Scoreboard, Member]:
        """Add the new anchors, with `blank`'s optimiser and method state, and freeze the old activations."""
        shares = self._parentage(scoreboard.count)
        new = shares.any(1)

        def inherit(stacked: Array) -> Array:
            # Not a matrix product, which an accelerator would round.
            return (jnp.expand_dims(shares, range(2, stacked.ndim + 1)) * stacked).sum(1)

        children = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.slots, *x.shape)), blank)
        inherited = members.model.map_weights(lambda params: jax.tree.map(inherit, params))
        children = children._replace(model=inherited._replace(opt_state=children.model.opt_state))
        scoreboard = scoreboard.replace(
            count=scoreboard.count + new.sum(),
            born=jnp.where(new, task, scoreboard.born),
            scores=jnp.where(new, inherit(scoreboard.scores), scoreboard.scores),
        )
        return scoreboard, select(new, children, members)._replace(train_activations=new)

    def decide(self, scoreboard: Scoreboard, threshold: Array) -> Decision:
        """Decide whether the new anchors stay, and which old one must make room for them."""
        slots, rank = jnp.arange(self.slots), jnp.argsort(scoreboard.ranking)
        overfull = scoreboard.count > self.most_anchors
        if self.children == "each":
            kept = scoreboard.present & (rank < self.most_anchors)
            return Decision.keeping(scoreboard, kept, jnp.where(overfull, PRUNE, EXTEND))
        newest = scoreboard.count - 1
        old = slots < newest
        best_old = jnp.where(old, scoreboard.scores, -jnp.inf).max()
        better = (newest == 0) | (scoreboard.scores[newest] > best_old + (threshold - 1) * jnp.abs(best_old))
        worst_old = jnp.where(old, rank, -1).argmax()
        dropped = jnp.where(better, jnp.where(overfull, worst_old, -1), newest)
        outcome = jnp.where(better, jnp.where(overfull, PRUNE, EXTEND), REVERT)
        return Decision.keeping(scoreboard, scoreboard.present & (slots != dropped), outcome)

    def _parentage(self, count: Array) -> Array:
        """Return each slot's share of each old anchor. Rows of slots that get no new anchor are zero."""
        slots = jnp.arange(self.slots)
        if self.children == "each":
            return ((slots[:, None] == slots + count) & (slots < count)).astype(jnp.float32)
        by_age = np.pad(np.array(self.omega, np.float32), (0, self.slots))
        weights = jnp.where(slots < count, jnp.asarray(by_age)[count - 1 - slots], 0.0)
        weights = jnp.where(weights.any(), weights, slots == count - 1)
        return jnp.where(slots[:, None] == count, weights / weights.sum(), 0.0)


def keep(kept: Array, scoreboard: Scoreboard, members: Member) -> tuple[Scoreboard, Member]:
    """Keep these members, close the gaps that the others leave, and blank the free slots."""
    order = jnp.argsort(~kept, stable=True)
    moved = jax.tree.map(lambda x: x[order], (scoreboard.born, scoreboard.scores, members))
    born, scores, members = select(kept[order], moved, jax.tree.map(jnp.zeros_like, moved))
    return scoreboard.replace(count=kept.sum(), born=born, scores=scores).new_stage(), members
