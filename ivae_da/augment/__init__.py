"""Augmentation policies, and the batched warp that applies them."""

from ivae_da.augment.policy import Policy

__all__ = ["Policy"]
