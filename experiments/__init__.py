"""What reproduces the figures of docs/results.md. `python -m experiments` lists the scripts."""
