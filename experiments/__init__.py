"""One script for each table, figure and benchmark in docs/. Run one with `python -m experiments.NAME`."""
