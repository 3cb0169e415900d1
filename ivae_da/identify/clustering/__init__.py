"""Divide any points into kinds (clusters), and choose how many there are. Start at `find_kinds`.

- `graph` makes and scores the divisions into one number of kinds.
- `choosing` keeps the division with the best score, and gathers the evidence for it.
- `valleys` measures the gaps between kinds.
- `mixture` holds the result, which assigns new points to the kinds.
"""

from ivae_da.identify.clustering.choosing import find_kinds
from ivae_da.identify.clustering.mixture import MAX_VALLEY, MIN_REPEATS, STUDENT_DEGREES, Mixture, Trial
from ivae_da.identify.clustering.valleys import Origin

__all__ = ["MAX_VALLEY", "MIN_REPEATS", "STUDENT_DEGREES", "Mixture", "Origin", "Trial", "find_kinds"]
