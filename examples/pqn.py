"""A learner of your own: PQN (Gallici et al., 2024), which is Q-learning without replay or a target network.

crl train cartpole-physics --plugin examples/pqn.py --learner pqn --method ewc
"""

from typing import Annotated, Any

import jax.numpy as jnp
import optax
from jax import Array
from pydantic import Field

from crl_jax import (
    ActiveTask,
    Algorithm,
    Capability,
    EpsilonGreedy,
    LearnerOptions,
    Outputs,
    Traced,
    Trajectory,
    discounted_sums,
    distributions,
    shuffled_minibatches,
)
from crl_jax.networks import Mlp, QHead

Positive = Annotated[int, Field(ge=1)]


class PqnOptions(LearnerOptions):
    """An option that is `Traced` is read from `hyper`. The last three take effect by their names alone."""

    environments: Positive = 32
    hidden_sizes: tuple[Positive, ...] = (128, 128)
    learning_rate: Annotated[float, Field(gt=0), Traced] = 5e-4
    unroll_length: Positive = 16
    epochs: Positive = 4
    minibatches: Positive = 8
    q_lambda: Annotated[float, Field(ge=0, le=1), Traced] = 0.9
    exploration_steps: Annotated[float, Field(gt=0), Traced] = 40_000
    max_grad_norm: Annotated[float, Field(gt=0), Traced] = 10.0
    anneal: bool = True
    restart_exploration: bool = True


class Pqn(Algorithm):
    """Parallelised Q-learning, with λ-returns and layer normalisation."""

    options_type = PqnOptions
    provides = frozenset({Capability.Q_VALUES, Capability.OFF_POLICY})
    optimiser = optax.scale_by_radam()

    @property
    def steps_per_update(self) -> int:
        return self.options.environments * self.options.unroll_length

    @property
    def row_length(self) -> int:
        return self.options.unroll_length

    def mlp(self) -> Mlp:
        return Mlp(self.options.hidden_sizes, layer_norm=True)

    def head(self) -> QHead:
        return QHead(self.spec.action_count)

    def distribution(self, hyper: Any, steps: Array) -> EpsilonGreedy:
        return EpsilonGreedy(jnp.maximum(1 - steps / hyper["exploration_steps"], 0.05))

    def minibatches(
        self, state: Any, task: ActiveTask, batch: Trajectory, key: Array
    ) -> tuple[Trajectory, Array]:
        """Give each decision its λ-return, G = r + γ · ((1 − λ) · max Q' + λ · G')."""
        following = self.outputs(state, task, batch.final_observation, batch.final_carry).logits
        best = following.max(-1, where=batch.final_action_mask, initial=-jnp.inf)
        # An older policy made the replayed rows, so only their one-step targets are right for this one.
        trace = jnp.where(batch.cut | batch.replayed, 0.0, state.hyper["q_lambda"])
        returns = discounted_sums(batch.reward + batch.discount * (1 - trace) * best, batch.discount * trace)
        batch = batch._replace(targets=returns)
        if self.options.memory == "none":  # A memory needs whole rows. Otherwise single decisions mix better.
            batch = batch.reshape(-1, 1)
        parts = min(self.options.minibatches, len(batch.action))
        return batch, shuffled_minibatches(key, len(batch.action), self.options.epochs, parts)

    def loss(self, outputs: Outputs, batch: Trajectory, hyper: Any) -> tuple[Array, dict[str, Array]]:
        values = distributions.of_action(outputs.logits, batch.action)
        loss = optax.l2_loss(values, batch.targets).mean()
        return loss, {"loss": loss, "q_value": values.mean()}


LEARNERS = {"pqn": Pqn}
