"""The moments of augmented images, computed from the policy itself and not from random views.

It follows Balestriero, Misra and LeCun, "A Data-Augmentation Is Worth A Thousand Samples" (2022).
Images are float tensors (N, C, H, W) on the CPU, and results have their dtype.
"""

from ivae_da.augment import Policy
from ivae_da.moments.losses import (
    LinearModel,
    expected_loss,
    fit_expected,
    fit_sampled,
    loss_variance,
    regulariser,
    views_needed,
)
from ivae_da.moments.operator import warp_matrix
from ivae_da.moments.statistics import covariance, eigen_images, mean_and_variance, pair_covariance, second_moment
from ivae_da.moments.taylor import taylor_loss

__all__ = [
    "LinearModel",
    "Policy",
    "covariance",
    "eigen_images",
    "expected_loss",
    "fit_expected",
    "fit_sampled",
    "loss_variance",
    "mean_and_variance",
    "pair_covariance",
    "regulariser",
    "second_moment",
    "taylor_loss",
    "views_needed",
    "warp_matrix",
]
