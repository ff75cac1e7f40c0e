"""Whether an environment is for training or for evaluation. Workers import this, so it needs no JAX."""

from typing import Literal

Split = Literal["training", "evaluation"]
