"""A run's kinds, which are clusters of its items in the latents.

`record` holds the fitted kinds, `fitting` finds them, `keeping` reads them from a run and replaces them there, and
`sorting` gives the items of some data their kinds. The clustering itself is in `identify.clustering`.
"""

from ivae_da.analysis.kinds.fitting import MOST_FITTED, fit_kinds, kinds_from_labels, points_matrix
from ivae_da.analysis.kinds.keeping import earlier_kinds, keep_kinds, kept_kinds, kinds_of
from ivae_da.analysis.kinds.record import CLUSTERING, LABELLING, MERGING, Kinds
from ivae_da.analysis.kinds.sorting import Sorting, kinds_following, left_out
from ivae_da.store.folder import KINDS_FILE

__all__ = [
    "CLUSTERING",
    "KINDS_FILE",
    "LABELLING",
    "MERGING",
    "MOST_FITTED",
    "Kinds",
    "Sorting",
    "earlier_kinds",
    "fit_kinds",
    "keep_kinds",
    "kept_kinds",
    "kinds_following",
    "kinds_from_labels",
    "kinds_of",
    "left_out",
    "points_matrix",
]
