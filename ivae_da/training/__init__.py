"""The training loop, the run folder and TensorBoard."""
