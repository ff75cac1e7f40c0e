"""The methods that run on IMPALA unless another learner is named."""

from aacl_jax.impala import Impala
from aacl_jax.methods import aacl, pc, tdgr
from crl_jax.methods import ALL, CBP, CLEAR, EWC, FT, IND, MAS, MASK, ONLINE_EWC, UPGD
from crl_jax.recipe import Recipe, on_learner

_SHARED = FT, IND, ALL, EWC, ONLINE_EWC, MAS, CLEAR, MASK, CBP, UPGD

METHODS: dict[str, Recipe] = {
    method.name: on_learner(method, Impala) for method in (*aacl.VARIANTS, *_SHARED, tdgr.TDGR)
} | {"pc": pc.RECIPE}
"""The recipe of each of these methods on IMPALA, by name."""
