"""The contracts and the pure mathematics that every learner and environment shares."""

from crl_jax.environment import Environment, EnvSpec, TimeStep
from crl_jax.evaluation import evaluate
from crl_jax.learner import Learner, Policy
from crl_jax.method import Context, Method, Model, chain
from crl_jax.metrics import continual_metrics
from crl_jax.options import Options
from crl_jax.recipe import Recipe
from crl_jax.task import ActiveTask, Stage, Task, activate

__all__ = [
    "ActiveTask",
    "Context",
    "EnvSpec",
    "Environment",
    "Learner",
    "Method",
    "Model",
    "Options",
    "Policy",
    "Recipe",
    "Stage",
    "Task",
    "TimeStep",
    "activate",
    "chain",
    "continual_metrics",
    "evaluate",
]
