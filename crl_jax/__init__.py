"""The contracts, and all that learners share: the collector, the gradient step, networks and methods."""

from crl_jax.algorithm import Algorithm
from crl_jax.capabilities import Capability
from crl_jax.chaining import chain
from crl_jax.distributions import EpsilonGreedy, Normal, Softmax
from crl_jax.environment import Environment, EnvSpec, TimeStep
from crl_jax.evaluation import evaluate
from crl_jax.learner import Learner, Policy
from crl_jax.learner_options import LearnerOptions
from crl_jax.method import Context, Method, Model
from crl_jax.metrics import continual_metrics
from crl_jax.options import Options, Traced
from crl_jax.ppo import A2c, A2cOptions, Ppo, PpoOptions
from crl_jax.recipe import MethodRecipe, Recipe
from crl_jax.task import ActiveTask, Stage, Task, activate
from crl_jax.trajectory import Outputs, Trajectory, discounted_sums, shuffled_minibatches

__all__ = [
    "A2c",
    "A2cOptions",
    "ActiveTask",
    "Algorithm",
    "Capability",
    "Context",
    "EnvSpec",
    "Environment",
    "EpsilonGreedy",
    "Learner",
    "LearnerOptions",
    "Method",
    "MethodRecipe",
    "Model",
    "Normal",
    "Options",
    "Outputs",
    "Policy",
    "Ppo",
    "PpoOptions",
    "Recipe",
    "Softmax",
    "Stage",
    "Task",
    "TimeStep",
    "Traced",
    "Trajectory",
    "activate",
    "chain",
    "continual_metrics",
    "discounted_sums",
    "evaluate",
    "shuffled_minibatches",
]
