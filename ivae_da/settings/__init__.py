"""Typed records of what can be set. Free of torch, so that `--help` is instant."""

DEFAULT_DATA = "emnist-digits"
AXES_BLUR = 1.6 / 28
RIDGE = 10.0
