"""Our boosted trees against scikit-learn's, which disentanglement_lib uses."""

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier

from ivae_da.identify.boosting import boost


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("decimals", [1, 6])  # with one decimal, many values are equal
def test_the_importances_and_the_predictions_are_scikit_learns(classes, decimals):
    random = np.random.default_rng(0)
    z = random.normal(size=(2500, 4)).round(decimals)
    z[:, 3] = 1
    factor = z[:, 0] + 0.6 * z[:, 1] + random.normal(0, 0.7, len(z))
    labels = np.digitize(factor, np.quantile(factor, np.arange(1, classes) / classes))
    ours = boost(z[:2000], labels[:2000], z[2000:], rounds=15, seed=0)
    theirs = GradientBoostingClassifier(n_estimators=15, random_state=0).fit(z[:2000], labels[:2000])
    np.testing.assert_allclose(ours.importance, theirs.feature_importances_, atol=2e-3)
    assert (ours.predicted == theirs.predict(z[2000:])).mean() > 0.99
