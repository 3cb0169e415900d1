"""`ivae_da.fit` as a scikit-learn transformer, for pipelines and searches."""

import math
import os
import warnings
from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from ivae_da import api
from ivae_da.data import Source, with_labels
from ivae_da.data.dataset import Dataset
from ivae_da.data.pixels import channels_first
from ivae_da.errors import require_choice
from ivae_da.models import MIN_TRAINED
from ivae_da.models.using import completed
from ivae_da.run import Run
from ivae_da.settings import data_fields, model_fields, settings_of, with_preset

PARAMETERS = [*model_fields(), *data_fields(), "augment", "encoder", "decoder", "loss", "init", "quiet"]
GIVE_VIEWS = {"policy", "augment", "condition", "same"}  # the settings with which vectors get something to condition on
FEWEST_HELD_OUT = 2
NUMERIC_DTYPES = "buifc"  # NumPy's letters for booleans, whole numbers, floats and complex numbers


class Estimator(TransformerMixin, BaseEstimator):
    """A scikit-learn transformer from items to their latents.

    Its parameters are the keywords of `ivae_da.fit`, except `out` and `resume`. None stands for a default. Every column
    of a table is a feature, whatever it is called.

    Attributes:
        run_: The `Run`, after fitting.
        item_shape_: The shape of one item, as it was given to `fit`.
        n_features_in_: The number of values in one item.
        feature_names_in_: The names of the columns, if the data had any.
    """

    feature_names_in_: np.ndarray

    def __init__(self, **settings: Any) -> None:
        for name in settings:
            require_choice("setting", name, PARAMETERS)
        for name in PARAMETERS:
            setattr(self, name, settings.get(name))

    # scikit-learn finds an estimator's parameters in its signature.
    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter("self", Parameter.POSITIONAL_ONLY)]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in PARAMETERS]
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a pickle, which holds the model and none of the items that it was trained on."""
        state = dict(super().__getstate__())
        runs = {name: value for name, value in state.items() if isinstance(value, Run)}
        return state | {name: replace(run, data=None, halves={}) for name, run in runs.items()}

    def fit(self, X: Source, y: ArrayLike | None = None) -> "Estimator":
        """Train on `X`, which is anything that `ivae_da.fit` takes, and return the estimator.

        The labels `y` (N,) reach training only with condition="label".
        """
        given = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        settings = {"quiet": True, **given}
        self.__dict__.pop("feature_names_in_", None)  # those of an earlier fit
        items = self._rows(X, fitting=True) if _is_matrix(X) else X
        if "init" in settings:  # the run that it starts from decides how the data is read
            self.run_ = api.fit(items, **settings)
        else:
            data = self._load(items, y, settings)
            if _needs_no_condition(data, settings):
                message = 'without policy="noise=STD" or condition="label", nothing identifies the latents of vectors'
                warnings.warn(message, stacklevel=2)
                settings["condition"] = "none"
            self.run_ = api.fit(data, **settings)
        read = self.run_.read()
        self.item_shape_ = tuple(items.shape[1:]) if isinstance(items, np.ndarray | Tensor) else read.shape
        self.n_features_in_ = math.prod(self.item_shape_)
        if read.columns:
            self.feature_names_in_ = np.array(read.columns, object)
        return self

    def _load(self, items: Source, y: ArrayLike | None, settings: dict[str, Any]) -> Dataset:
        data = api.load_data(items, **{name: settings[name] for name in data_fields() if name in settings})
        if hasattr(self, "feature_names_in_") and not data.is_images:
            data = replace(data, columns=list(self.feature_names_in_))
        if y is not None and settings.get("condition") == "label":
            data = with_labels(data, y)
        return data

    def _rows(self, X: Any, fitting: bool = False) -> np.ndarray:
        """Return a matrix (N, D) as scikit-learn validates it. A frame's columns are picked by their names."""
        names = getattr(self, "feature_names_in_", None)
        if names is not None and set(names) <= set(getattr(X, "columns", ())):
            X = X[names]
        fewest = MIN_TRAINED + FEWEST_HELD_OUT if fitting else 1
        rows = validate_data(self, X, reset=fitting, accept_sparse="csr", ensure_min_samples=fewest)
        return rows.toarray() if hasattr(rows, "toarray") else rows

    def _items(self, X: Source) -> Source:
        """Return `X` for the fitted run to read, validated if it is a matrix and not a single image."""
        check_is_fitted(self)
        is_one_image = len(self.item_shape_) > 1 and getattr(X, "shape", ())[1:] != (self.n_features_in_,)
        return self._rows(X) if _is_matrix(X) and not is_one_image else X

    def transform(self, X: Source) -> np.ndarray:
        """Return the items' most significant latents (N, latents), and so none of the measurements after those."""
        items = self._items(X)
        return self.run_.encode(items)[:, : self.run_.settings["latents"]]

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Return the items for latents (N, latents), laid out like those that were fitted on.

        Pixels are in [0, 1], and images have the run's size.
        """
        check_is_fitted(self)
        items = self.run_.decode(completed(self.run_.model, X))
        dimensions = len(self.item_shape_)
        if dimensions == 1:
            return items.reshape(len(items), -1)
        if dimensions == 2:  # grey images, which had no axis for the channel
            return items[:, 0]
        if dimensions == 3 and not channels_first((1, *self.item_shape_)):
            return items.transpose(0, 2, 3, 1)
        return items

    def score(self, X: Source, y: ArrayLike | None = None) -> float:
        """Return the items' mean log-likelihood in nats, as `Run.log_likelihood` gives it. `y` is not used."""
        items = self._items(X)
        return float(self.run_.log_likelihood(items).mean())

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the columns of `transform`. `input_features` is not used."""
        check_is_fitted(self)
        return np.array(self.run_.names[: self.run_.settings["latents"]], object)


def _needs_no_condition(data: Dataset, settings: dict[str, Any]) -> bool:
    """Return whether these are vectors with no views, on which the model can train only with condition="none"."""
    has_views = data.is_images or data.a is not None or not GIVE_VIEWS.isdisjoint(settings)
    return not has_views and "condition" in settings_of(with_preset(settings).get("model", "vae"))


def _is_matrix(X: Any) -> bool:
    """Return whether `X` holds rows of plain numbers, and not images, paths, or a frame of words or of whole items."""
    is_frame = hasattr(X, "dtypes") and hasattr(X, "columns")
    if is_frame:
        return all(getattr(dtype, "kind", "f") in NUMERIC_DTYPES for dtype in X.dtypes)
    if isinstance(X, list | tuple):
        return bool(X) and _is_row_of_numbers(X[0])
    is_column_of_paths = getattr(X, "ndim", 0) == 1 and len(X) and isinstance(next(iter(X)), str | os.PathLike)
    if is_column_of_paths:
        return False
    is_anndata = hasattr(X, "obs")
    if isinstance(X, Dataset | Image.Image | Tensor) or np.ma.is_masked(X) or is_anndata:
        return False
    is_array_or_sparse = hasattr(X, "__array__") or hasattr(X, "toarray")
    return is_array_or_sparse and len(getattr(X, "shape", ())) <= 2


def _is_row_of_numbers(row: Any) -> bool:
    return isinstance(row, list | tuple | np.ndarray) and all(map(np.isscalar, row)) and not isinstance(row[0], str)
