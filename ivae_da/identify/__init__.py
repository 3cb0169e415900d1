"""Tests of whether latents can be trusted. They take arrays or functions, so they serve any model.

Throughout, N is the number of items, n the number of latents, and k the number of true factors. Arrays may be NumPy's
or torch's. docs/identify.md shows the public functions at work.
"""

from ivae_da.identify.agreement import Agreement, LinearRelation, accuracy, linear_relation, mcc
from ivae_da.identify.disentanglement import DCI, dci, factor_vae_score, leakage, mig, rank_mcc, sap
from ivae_da.identify.factors import FactorMatch, image_factors, match_factors
from ivae_da.identify.geometry import Readable, principal_axes, readable
from ivae_da.identify.ranks import Rank, jacobian_rank, local_tangents, variability_rank

__all__ = [
    "DCI",
    "Agreement",
    "FactorMatch",
    "LinearRelation",
    "Rank",
    "Readable",
    "accuracy",
    "dci",
    "factor_vae_score",
    "image_factors",
    "jacobian_rank",
    "leakage",
    "linear_relation",
    "local_tangents",
    "match_factors",
    "mcc",
    "mig",
    "principal_axes",
    "rank_mcc",
    "readable",
    "sap",
    "variability_rank",
]
