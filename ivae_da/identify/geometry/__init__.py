"""What latents do to the decoded item.

- `axes` measures how far each latent moves the decoded item, and derives principal axes from that.
- `readability` tests whether a latent does the same thing to the pictures of every class.
"""

from ivae_da.identify.geometry.axes import FEWEST_POINTS, ROWS_PER_POINT, Geometry, measure_geometry, principal_axes
from ivae_da.identify.geometry.readability import MIN_MOVES, MIN_SHARED, TOP_READ, Readable, SharedMotion, readable

__all__ = [
    "FEWEST_POINTS",
    "MIN_MOVES",
    "MIN_SHARED",
    "ROWS_PER_POINT",
    "TOP_READ",
    "Geometry",
    "Readable",
    "SharedMotion",
    "measure_geometry",
    "principal_axes",
    "readable",
]
