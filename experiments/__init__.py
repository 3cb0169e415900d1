"""The scripts that reproduce the measured figures in docs/. `python -m experiments` lists them."""
