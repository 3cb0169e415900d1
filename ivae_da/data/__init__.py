"""Names, paths and arrays in; a `Dataset` of tensors out."""

from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.loading import Source, load_data

__all__ = ["Dataset", "Source", "as_float", "load_data"]
