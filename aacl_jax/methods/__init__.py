"""The methods that run on IMPALA unless another learner is named."""

from aacl_jax.impala import Impala
from aacl_jax.methods import aacl, pc, tdgr
from crl_jax.methods import (
    ALL,
    CBP,
    CLEAR,
    EWC,
    FT,
    IND,
    L2,
    L2_INIT,
    MAS,
    MASK,
    ONLINE_EWC,
    REDO,
    SHRINK_PERTURB,
    TRAC,
    UPGD,
    WEIGHT_CLIPPING,
)
from crl_jax.recipe import Recipe, on_learner

_SHARED = FT, IND, ALL, EWC, ONLINE_EWC, MAS, CLEAR, MASK
_PLASTICITY = CBP, UPGD, L2, L2_INIT, SHRINK_PERTURB, REDO, WEIGHT_CLIPPING, TRAC

METHODS: dict[str, Recipe] = {
    method.name: on_learner(method, Impala) for method in (*aacl.VARIANTS, *_SHARED, *_PLASTICITY, tdgr.TDGR)
} | {"pc": pc.RECIPE}
"""The recipe of each of these methods on IMPALA, by name."""
