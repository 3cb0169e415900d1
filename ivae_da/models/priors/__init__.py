"""Exponential families, and the priors that condition them."""
