"""What latents do to the decoded item.

- `axes` measures how far each latent moves the decoded item, and derives principal axes from that.
- `readability` tests whether a latent does the same thing to the pictures of every class.
"""

from ivae_da.identify.geometry.axes import FEWEST_POINTS, ROWS_A_POINT, Geometry, measure_geometry, principal_axes
from ivae_da.identify.geometry.readability import MOVES, SHARED, TOP_READ, Readable, SharedMotion, readable

__all__ = [
    "FEWEST_POINTS",
    "MOVES",
    "ROWS_A_POINT",
    "SHARED",
    "TOP_READ",
    "Geometry",
    "Readable",
    "SharedMotion",
    "measure_geometry",
    "principal_axes",
    "readable",
]
