"""IMPALA's options. The defaults are the paper's, for MiniGrid."""

from typing import Annotated, Literal

from pydantic import Field

from crl_jax.options import AnySpelling, Count, Share
from crl_jax.scales import ScalingOptions

Width = Annotated[Count, Field(ge=1, le=4096)]
Cost = Annotated[float, Field(ge=0, le=1e12)]
Steps = Annotated[Count, Field(ge=0, le=2_000_000_000)]
FisherSamples = Annotated[Count, Field(ge=1, le=100_000)]
Network = Literal["dense", "grid", "strided", "residual"]
Precision = Literal["float32", "bfloat16"]


class ImpalaOptions(ScalingOptions):
    learning_rate: Annotated[float, Field(gt=0, le=1)] = 4e-4
    discount: Share = 0.99
    entropy_cost: Annotated[float, Field(ge=0, le=1e6)] = 0.01
    value_cost: Annotated[float, Field(ge=0, le=1e6)] = 0.5
    max_grad_norm: Annotated[float, Field(gt=0, le=1e30)] = 40.0

    batch_size: Annotated[Count, Field(ge=1, le=65_536)] = 256
    unroll_length: Annotated[Count, Field(ge=1, le=1024)] = 20
    policy_lag: Annotated[Count, Field(ge=0, le=32)] = 1
    mask_in_loss: bool = True
    bootstrap_timeouts: bool = True
    sample_spacing: Annotated[Count, Field(ge=1, le=100)] = 1

    network: Annotated[Literal["auto", Network], AnySpelling] = "auto"
    precision: Annotated[Precision, AnySpelling] = "float32"
    normalise: bool = False
    channels: Annotated[tuple[Width, ...], Field(max_length=6)] = (32, 64, 128)
    hidden_size: Width = 64
    observation_divisor: Annotated[float, Field(ge=1e-6, le=1e6)] = 1.0


TRACED = ("learning_rate", "discount", "entropy_cost", "value_cost", "max_grad_norm")
