"""The methods of the CDE paper's tables, by name."""

from cde_jax.methods import a2c, bbf, cbp, cde, dqn, mas, packnet, ppo

METHODS = {
    **cde.RECIPES,
    **dqn.RECIPES,
    "dqn-mas": mas.RECIPE,
    "dqn-cbp": cbp.RECIPE,
    "packnet": packnet.RECIPE,
    "bbf": bbf.RECIPE,
    "a2c": a2c.RECIPE,
    "ppo": ppo.RECIPE,
}
