"""`fit` as a scikit-learn transformer."""

import warnings
from inspect import Parameter, Signature
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ivae_da import api
from ivae_da.data import Source
from ivae_da.data.loading import with_labels
from ivae_da.errors import require_choice
from ivae_da.settings.choices import data_fields, model_fields, settings_of, with_preset

PARAMETERS = [*model_fields(), *data_fields(), "augment", "encoder", "decoder", "init", "quiet"]


class Estimator(TransformerMixin, BaseEstimator):
    """Its parameters are the keywords of `fit`, but for `out` and `resume`. None is a default.

    After fitting, `run_` is the `Run`. `y` reaches training only with condition="label".
    """

    def __init__(self, **settings: Any) -> None:
        for name in settings:
            require_choice("setting", name, PARAMETERS)
        self.__dict__.update(dict.fromkeys(PARAMETERS), **settings)

    # scikit-learn finds an estimator's parameters in its signature.
    __init__.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter("self", Parameter.POSITIONAL_ONLY)]
        + [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in PARAMETERS]
    )

    def fit(self, X: Source, y: ArrayLike | None = None) -> "Estimator":
        settings = {
            "quiet": True,
            **{name: value for name, value in self.get_params(deep=False).items() if value is not None},
        }
        data = X
        if "init" not in settings:
            data = api.load_data(X, **{name: settings[name] for name in data_fields() if name in settings})
            if y is not None and settings.get("condition") == "label":
                data = with_labels(data, y)
            has_views = data.is_images or data.a is not None or settings.keys() & {"policy", "augment", "condition"}
            if not has_views and "condition" in settings_of(with_preset(settings)["model"]):
                warnings.warn(
                    'without policy="noise=STD" or condition="label", nothing identifies the latents of vectors',
                    stacklevel=2,
                )
                settings["condition"] = "none"
        self.run_ = api.fit(data, **settings)
        read = self.run_.read()
        self.n_features_in_ = int(np.prod(read.shape))
        self.__dict__.pop("feature_names_in_", None)
        if read.columns:
            self.feature_names_in_ = np.array(read.columns, object)
        return self

    def transform(self, X: Source) -> np.ndarray:
        """The `latents` most significant latents."""
        check_is_fitted(self)
        return self.run_.encode(X)[:, : self.run_.settings["latents"]]

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.run_.decode(self.run_._trained.completed(X))

    def score(self, X: Source, y: ArrayLike | None = None) -> float:
        """The mean of `Run.log_likelihood`."""
        check_is_fitted(self)
        return float(self.run_.log_likelihood(X).mean())

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array(self.run_.names[: self.run_.settings["latents"]], object)
