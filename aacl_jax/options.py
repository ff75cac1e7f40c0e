"""IMPALA's options."""

from typing import Annotated, Literal

from pydantic import Field

from crl_jax.learner_options import Channels, CommonOptions, GradientNorm, LearningRate, LossCost
from crl_jax.options import AnySpelling, Count, Width


class ImpalaOptions(CommonOptions):
    """IMPALA's options. The defaults are the AACL paper's, for MiniGrid."""

    learning_rate: LearningRate = 4e-4
    """The size of RMSProp's steps. It falls linearly to 0 over each task, and then starts again."""
    entropy_cost: LossCost = 0.01
    """The weight of the bonus for the policy's entropy."""
    value_cost: LossCost = 0.5
    """The weight of half the critic's squared error."""
    max_grad_norm: GradientNorm = 40.0
    """The global norm to which the gradients are clipped, a method's extra loss included."""

    batch_size: Annotated[Count, Field(ge=1, le=65_536)] = 256
    """How many environments each seed steps side by side, and how many unrolls each update uses."""
    unroll_length: Annotated[Count, Field(ge=1, le=1024)] = 20
    """How many decisions each unroll holds. A memory's gradient reaches back no further."""
    policy_lag: Annotated[Count, Field(ge=0, le=32)] = 1
    """How many updates old the actors' weights are. 0 is on-policy. Each task starts from the newest."""
    mask_in_loss: bool = True
    """The loss's softmax covers only the task's actions. If false, it covers all outputs, as in CORA."""
    sample_spacing: Annotated[Count, Field(ge=1, le=100)] = 1
    """The steps between a method's Fisher samples. Each game gives 200, so long games need a wide spacing."""

    channels: Channels = (32, 64, 128)
    """The width of each convolution, or of each residual stage. With none, only the dense layer is left."""
    hidden_size: Width = 64
    """The width of the dense layer after the convolutions, or of both layers of the MLP."""
    previous_step: bool = True
    """A single agent's network also sees its previous action and reward, which is a small memory."""
    activation: Annotated[Literal["relu", "leaky-relu", "crelu"], AnySpelling] = "relu"
    """The hidden layers' activation."""
    layer_norm: bool = False
    """Each hidden layer is standardised before its activation."""
    precision: Annotated[Literal["float32", "bfloat16"], AnySpelling] = "float32"
    """The type that the torso computes in. Weights, heads and the loss stay float32."""
    normalise: bool = False
    """Take each screen's mean colour off it, and standardise the activations before each ReLU."""
    observation_divisor: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0
    """What observations are divided by, in place of the usual scaling. CORA divides MiniGrid's by 10."""
