"""The methods of the CDE paper's tables, whose names also name their learner."""

from cde_jax.dqn import Dqn
from cde_jax.methods import bbf, cde, dqn, hindsight, on_policy, routed
from crl_jax.methods import PACKNET
from crl_jax.recipe import Recipe, on_learner

METHODS: dict[str, Recipe] = {
    **cde.RECIPES,
    **dqn.RECIPES,
    "packnet": on_learner(PACKNET, Dqn),
    "bbf": bbf.RECIPE,
    **on_policy.RECIPES,
    "cde-routed": routed.RECIPE,
    "hindsight": hindsight.RECIPE,
}
"""The recipe of each of these methods, by name."""
