"""Encoders, decoders and couplings: modules of tensors only."""
