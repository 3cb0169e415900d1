"""What reproduces the measured figures in docs/. `python -m experiments` lists the scripts."""
