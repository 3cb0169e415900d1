"""A run's kinds, which are clusters of its items in the latents.

`record` holds the fitted kinds, `fitting` finds them, `keeping` reads them from a run and replaces them there, and
`sorting` gives the items of some data their kinds. The clustering itself is in `identify.clustering`.
"""

from ivae_da.analysis.kinds.fitting import MOST_FITTED, fit_kinds
from ivae_da.analysis.kinds.keeping import earlier_kinds, keep_kinds, kept_kinds, kinds_of
from ivae_da.analysis.kinds.record import Kinds
from ivae_da.analysis.kinds.sorting import Sorting, kinds_following, left_out
from ivae_da.store.folder import KINDS_FILE

__all__ = [
    "KINDS_FILE",
    "MOST_FITTED",
    "Kinds",
    "Sorting",
    "earlier_kinds",
    "fit_kinds",
    "keep_kinds",
    "kept_kinds",
    "kinds_following",
    "kinds_of",
    "left_out",
]
