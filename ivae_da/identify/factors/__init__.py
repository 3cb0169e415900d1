"""Factors: measurements with names, which can say what a latent means. None of them is used in training.

- `of_images` measures factors such as slant in images, and tests whether a latent's pictures show such a factor.
- `matching` finds the latent that follows each factor.
"""

from ivae_da.identify.factors.matching import (
    MIN_VALUES,
    STRONG,
    Association,
    FactorMatch,
    associate,
    match_factors,
    mean_correlation,
)
from ivae_da.identify.factors.of_images import STYLE, image_factors, is_line_art, is_shown

__all__ = [
    "MIN_VALUES",
    "STRONG",
    "STYLE",
    "Association",
    "FactorMatch",
    "associate",
    "image_factors",
    "is_line_art",
    "is_shown",
    "match_factors",
    "mean_correlation",
]
