"""Divide any points into kinds (clusters), and choose how many there are.

A number of kinds passes if two halves of the points give the same kinds, and if the density has a valley between
neighbouring kinds. Start at `find_kinds`.

- `choosing` tries each number of kinds on halves of the points, and keeps the largest that passes.
- `graph` makes one division: that of k-means, unless the graph of nearest neighbours shows a far better one.
- `valleys` measures the gaps between kinds.
- `mixture` holds the result, which assigns new points to the kinds.
"""

from ivae_da.identify.clustering.choosing import find_kinds
from ivae_da.identify.clustering.mixture import MAX_VALLEY, MIN_REPEATS, STUDENT_DEGREES, Mixture, Trial
from ivae_da.identify.clustering.valleys import Origin

__all__ = ["MAX_VALLEY", "MIN_REPEATS", "STUDENT_DEGREES", "Mixture", "Origin", "Trial", "find_kinds"]
