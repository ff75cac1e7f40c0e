"""The methods that run on every learner, one in each file."""

from crl_jax.methods.all_actions import ALL
from crl_jax.methods.cbp import CBP
from crl_jax.methods.clear import CLEAR
from crl_jax.methods.ewc import EWC
from crl_jax.methods.ft import FT
from crl_jax.methods.ind import IND
from crl_jax.methods.l2 import L2
from crl_jax.methods.l2_init import L2_INIT
from crl_jax.methods.mas import MAS
from crl_jax.methods.mask import MASK
from crl_jax.methods.online_ewc import ONLINE_EWC
from crl_jax.methods.packnet import PACKNET
from crl_jax.methods.redo import REDO
from crl_jax.methods.shrink_perturb import SHRINK_PERTURB
from crl_jax.methods.trac import TRAC
from crl_jax.methods.upgd import UPGD
from crl_jax.methods.weight_clipping import WEIGHT_CLIPPING

__all__ = [
    "ALL",
    "CBP",
    "CLEAR",
    "EWC",
    "FT",
    "IND",
    "L2",
    "L2_INIT",
    "MAS",
    "MASK",
    "ONLINE_EWC",
    "PACKNET",
    "REDO",
    "SHRINK_PERTURB",
    "TRAC",
    "UPGD",
    "WEIGHT_CLIPPING",
]
