"""The prior, the VAE and the flow. Tensors in and out; no files."""
