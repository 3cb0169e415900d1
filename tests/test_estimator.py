"""`Estimator` behaves as scikit-learn expects of a transformer."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import ivae_da
from tests.helpers import TINY, strokes, vectors

X = strokes(60, seed=1)["x"]


def test_the_estimator_works_in_a_search_over_a_pipeline():
    data = strokes(90)
    settings = {**TINY, "steps": 60, "image_size": 12}
    pipeline = make_pipeline(ivae_da.Estimator(**settings), LogisticRegression())
    search = GridSearchCV(pipeline, {"estimator__latents": [1, 4]}, cv=2, error_score="raise")
    search.fit(data["x"].reshape(90, -1), data["y"])
    best = search.best_estimator_[0]
    assert search.best_score_ > 0.9
    assert best.run_.read().y is None
    assert clone(best).get_params().items() >= {**settings, "latents": best.latents}.items()
    assert best.inverse_transform(best.transform(X)).shape == (60, 144)
    assert "Estimator" in search._repr_html_()
    with pytest.raises(NotFittedError):
        clone(best).transform(X)
    with pytest.raises(ValueError, match="unknown setting"):
        ivae_da.Estimator(latent=3)


def test_the_estimator_keeps_feature_names():
    frame = pd.DataFrame(vectors()["x"], columns=list("abcd"), index=np.arange(200) + 7)
    estimator = ivae_da.Estimator(**TINY, condition="label").set_output(transform="pandas").fit(frame, vectors()["y"])
    estimator.run_.name({1: "size"})
    z = estimator.transform(frame[list("dcba")])
    assert list(z.columns) == ["z1", "size", "z3"]
    assert list(z.index) == list(frame.index)
    assert list(estimator.feature_names_in_) == list("abcd")
    np.testing.assert_allclose(z, estimator.run_.encode())
    assert estimator.score(frame) > estimator.score(frame.assign(a=frame["a"] + 4))


@parametrize_with_checks([ivae_da.Estimator(steps=2, width=4, latents=1, batch_size=4, condition="none")])
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setattr("ivae_da.training.loop.WATCHED_VIEWS", 8)  # in batches of 4, the usual 512 are slow
    check(estimator)


def test_every_column_is_a_feature_and_a_pickle_holds_no_row():
    frame = pd.DataFrame(np.float32(vectors()["x"]), columns=["id", "class", "target", "Plate"])
    estimator = ivae_da.Estimator(**TINY, condition="none").fit(frame)
    saved = pickle.dumps(estimator)
    assert list(estimator.feature_names_in_) == list(frame)
    assert not any(row.tobytes() in saved for row in frame.to_numpy())
    np.testing.assert_array_equal(pickle.loads(saved).transform(frame), estimator.run_.encode())


@pytest.mark.parametrize("items", [X, X[:, None], np.stack([X, X // 2, X], 3), pd.DataFrame(X.reshape(60, -1))])
def test_items_come_back_in_the_shape_that_they_were_given(items):
    estimator = ivae_da.Estimator(**TINY, condition="none").fit(items)
    assert estimator.inverse_transform(estimator.transform(items)).shape == items.shape
