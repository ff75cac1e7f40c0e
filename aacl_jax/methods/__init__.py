"""The IMPALA methods, by name."""

from aacl_jax.methods import aacl, all_actions, clear, ewc, ft, ind, mask, online_ewc, pc, tdgr, upgd

METHODS = {
    **aacl.RECIPES,
    "ft": ft.RECIPE,
    "ind": ind.RECIPE,
    "all": all_actions.RECIPE,
    "ewc": ewc.RECIPE,
    "online-ewc": online_ewc.RECIPE,
    "clear": clear.RECIPE,
    "mask": mask.RECIPE,
    "pc": pc.RECIPE,
    "upgd": upgd.RECIPE,
    "tdgr": tdgr.RECIPE,
}
