"""DQN's options. The defaults are the paper's."""

from typing import Annotated, Literal

from pydantic import Field

from crl_jax.options import AnySpelling, Count, Options

Activation = Literal["rational", "rational-eq3", "relu"]


class DqnOptions(Options):
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 5e-5
    discount: Annotated[float, Field(ge=0, le=1)] = 0.99
    target_rate: Annotated[float, Field(gt=0, le=1)] = 1e-3
    exploration_decay: Annotated[float, Field(ge=0, le=1)] = 5e-6

    batch_size: Annotated[Count, Field(ge=1, le=65_536)] = 128
    transitions_per_update: Annotated[Count, Field(ge=1, le=65_536)] = 8
    updates_per_round: Annotated[Count, Field(ge=1, le=1024)] = 25
    environments: Annotated[Count, Field(ge=1, le=4096)] = 8
    replay_capacity: Annotated[Count, Field(ge=1, le=1_000_000_000)] = 1_000_000
    bootstrap_timeouts: bool = True

    hidden_sizes: Annotated[tuple[Annotated[Count, Field(ge=1, le=8192)], ...], Field(max_length=8)] = (
        1024,
        1024,
    )
    activation: Annotated[Activation, AnySpelling] = "rational"


TRACED = ("learning_rate", "discount", "target_rate", "exploration_decay")
