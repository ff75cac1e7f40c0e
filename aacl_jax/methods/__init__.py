"""The IMPALA methods, by name."""

from aacl_jax.methods import aacl, all_actions, ft, ind

METHODS = {**aacl.RECIPES, "ft": ft.RECIPE, "ind": ind.RECIPE, "all": all_actions.RECIPE}
