"""The options of DQN and of the on-policy learner. DQN's defaults are the paper's."""

from typing import Annotated, Literal

from pydantic import Field

from crl_jax.options import AnySpelling, Count, Share
from crl_jax.scales import ScalingOptions

Activation = Literal["rational", "rational-eq3", "relu"]
Cost = Annotated[float, Field(ge=0, le=1e6)]


class PerceptronOptions(ScalingOptions):
    """What both learners have. They run on the same environments, at the same scales."""

    learning_rate: Annotated[float, Field(gt=0, le=1)] = 5e-5
    discount: Share = 0.99
    environments: Annotated[Count, Field(ge=1, le=4096)] = 8
    bootstrap_timeouts: bool = True
    hidden_sizes: Annotated[tuple[Annotated[Count, Field(ge=1, le=8192)], ...], Field(max_length=8)] = (
        1024,
        1024,
    )


class DqnOptions(PerceptronOptions):
    target_rate: Annotated[float, Field(gt=0, le=1)] = 1e-3
    exploration_decay: Share = 5e-6
    exploration_floor: Share = 0.0
    anneal: bool = False

    batch_size: Annotated[Count, Field(ge=1, le=65_536)] = 128
    transitions_per_update: Annotated[Count, Field(ge=1, le=65_536)] = 8
    updates_per_round: Annotated[Count, Field(ge=1, le=1024)] = 25
    replay_capacity: Annotated[Count, Field(ge=1, le=1_000_000_000)] = 1_000_000

    double: bool = False
    n_step: Annotated[Count, Field(ge=1, le=32)] = 1
    activation: Annotated[Activation, AnySpelling] = "rational"
    dueling: bool = False
    layer_norm: bool = False


class OnPolicyOptions(PerceptronOptions):
    entropy_cost: Cost = 0.01
    max_grad_norm: Annotated[float, Field(gt=0, le=1e30)] = 0.5


TRACED = ("learning_rate", "discount", "target_rate", "exploration_decay", "exploration_floor")
ON_POLICY_TRACED = ("learning_rate", "discount", "entropy_cost", "max_grad_norm")
