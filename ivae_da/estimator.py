"""`fit` as a scikit-learn transformer."""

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


class Estimator(TransformerMixin, BaseEstimator):
    """Its parameters are the keywords of `fit`, but for `out` and `resume`. None is a default.

    After fitting, `run_` is the `Run`. `y` reaches training only with condition="label".
    """

    feature_names_in_: np.ndarray

    def __init__(self, **settings: Any) -> None:
        for name in settings:
            require_choice("setting", name, PARAMETERS)
        self.__dict__.update(dict.fromkeys(PARAMETERS), **settings)

    # scikit-learn finds an estimator's parameters in its signature.
    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter("self", Parameter.POSITIONAL_ONLY)]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in PARAMETERS]
    )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model, and none of the items that it was trained on."""
        state = dict(super().__getstate__())
        runs = {name: value for name, value in state.items() if isinstance(value, Run)}
        return state | {name: replace(run, data=None, halves={}) for name, run in runs.items()}

    def fit(self, X: Source, y: ArrayLike | None = None) -> "Estimator":
        given = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        settings = {"quiet": True, **given}
        self.__dict__.pop("feature_names_in_", None)
        data = items = self._rows(X, fitting=True) if _is_matrix(X) else X
        if "init" not in settings:
            data = api.load_data(items, **{name: settings[name] for name in data_fields() if name in settings})
            if hasattr(self, "feature_names_in_") and not data.is_images:
                data = replace(data, columns=list(self.feature_names_in_))
            if y is not None and settings.get("condition") == "label":
                data = with_labels(data, y)
            has_views = (
                data.is_images or data.a is not None or settings.keys() & {"policy", "augment", "condition", "same"}
            )
            if not has_views and "condition" in settings_of(with_preset(settings).get("model", "vae")):
                warnings.warn(
                    'without policy="noise=STD" or condition="label", nothing identifies the latents of vectors',
                    stacklevel=2,
                )
                settings["condition"] = "none"
        self.run_ = api.fit(data, **settings)
        read = self.run_.read()
        self.item_shape_ = tuple(items.shape[1:]) if isinstance(items, np.ndarray | Tensor) else read.shape
        self.n_features_in_ = math.prod(self.item_shape_)
        if read.columns:
            self.feature_names_in_ = np.array(read.columns, object)
        return self

    def _rows(self, X: Any, fitting: bool = False) -> np.ndarray:
        """As scikit-learn takes a matrix: every column is a feature. A frame's are picked by their names."""
        names = getattr(self, "feature_names_in_", None)
        if names is not None and set(names) <= set(getattr(X, "columns", ())):
            X = X[names]
        least = MIN_TRAINED + 2 if fitting else 1
        rows = validate_data(self, X, reset=fitting, accept_sparse="csr", ensure_min_samples=least)
        return rows.toarray() if hasattr(rows, "toarray") else rows

    def _items(self, X: Source) -> Source:
        check_is_fitted(self)
        is_one_image = len(self.item_shape_) > 1 and getattr(X, "shape", ())[1:] != (self.n_features_in_,)
        return self._rows(X) if _is_matrix(X) and not is_one_image else X

    def transform(self, X: Source) -> np.ndarray:
        """The `latents` most significant latents."""
        items = self._items(X)
        return self.run_.encode(items)[:, : self.run_.settings["latents"]]

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Items laid out like those that were fitted on. Pixels are in [0, 1], at the run's size."""
        check_is_fitted(self)
        items, shape = self.run_.decode(completed(self.run_.model, X)), self.item_shape_
        if len(shape) == 3 and not channels_first((1, *shape)):
            return items.transpose(0, 2, 3, 1)
        return items.reshape(len(items), -1) if len(shape) == 1 else items[:, 0] if len(shape) == 2 else items

    def score(self, X: Source, y: ArrayLike | None = None) -> float:
        """The mean of `Run.log_likelihood`."""
        items = self._items(X)
        return float(self.run_.log_likelihood(items).mean())

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.run_.names[: self.run_.settings["latents"]], object)


def _is_matrix(X: Any) -> bool:
    """Rows of plain values, and not images, paths, or a frame that holds words or whole items."""
    if hasattr(X, "dtypes") and hasattr(X, "columns"):
        return all(getattr(dtype, "kind", "f") in "buifc" for dtype in X.dtypes)
    if isinstance(X, list | tuple):
        return (
            bool(X)
            and isinstance(X[0], list | tuple | np.ndarray)
            and all(np.isscalar(cell) for cell in X[0])
            and not isinstance(X[0][0], str)
        )
    if getattr(X, "ndim", 0) == 1 and len(X) and isinstance(next(iter(X)), str | os.PathLike):
        return False
    if isinstance(X, Dataset | Image.Image | Tensor) or np.ma.is_masked(X) or hasattr(X, "obs"):
        return False
    return (hasattr(X, "__array__") or hasattr(X, "toarray")) and len(getattr(X, "shape", ())) <= 2
