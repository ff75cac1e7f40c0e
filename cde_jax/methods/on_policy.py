"""A2C and PPO as the CDE paper's baselines, where the way in which they update is the method."""

from collections.abc import Sequence

from crl_jax.options import Options
from crl_jax.ppo import A2c, A2cUpdate, OnPolicyOptions, Ppo, PpoUpdate
from crl_jax.recipe import Recipe
from crl_jax.task import Task


def _recipe(help: str, learner: type[A2c], update: type[Options]) -> Recipe:
    def build(options: Options, learner_options: OnPolicyOptions, tasks: Sequence[Task]) -> A2c:
        return learner.for_tasks(learner.options_type(**dict(options), **dict(learner_options)), tasks)

    return Recipe(help, update, OnPolicyOptions, build, learner=learner)


RECIPES = {
    "a2c": _recipe("Advantage actor-critic through the whole sequence", A2c, A2cUpdate),
    "ppo": _recipe("Proximal policy optimisation through the whole sequence", Ppo, PpoUpdate),
}
