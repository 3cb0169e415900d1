import numpy as np
import pytest
import torch
from scipy import linalg, stats
from statsmodels.multivariate.factor_rotation import rotate_factors

from ivae_da.identify.covariances import joint_diagonaliser, logarithm, ratio_axes, second_moment, varimax
from ivae_da.identify.sources import excess_kurtosis


def covariance():
    return second_moment(torch.randn(30, 5).double())


def assert_same_axes(ours, theirs):
    """Assert that two matrices have the same columns, up to their order and signs."""
    ours_in_their_axes = np.linalg.solve(np.asarray(theirs), ours.numpy())
    np.testing.assert_allclose(np.abs(ours_in_their_axes).max(0), 1, atol=1e-3)


def test_ratio_axes_are_scipys_generalised_eigenvectors():
    signal, noise = covariance(), covariance()
    _, rising = linalg.eigh(signal, noise)
    np.testing.assert_allclose(ratio_axes(signal, noise).abs(), np.abs(rising[:, ::-1]), atol=1e-8)


def test_the_logarithm_is_scipys():
    matrix = covariance()
    np.testing.assert_allclose(logarithm(matrix), linalg.logm(matrix.numpy()), atol=1e-8)


def test_axes_that_tie_in_each_matrix_are_told_apart_by_both():
    rotation = torch.linalg.qr(torch.randn(4, 4).double()).Q
    diagonals = torch.tensor([[1.0, 1, 2, 2], [1, 3, 1, 3]]).double().diag_embed()
    assert_same_axes(joint_diagonaliser(rotation @ diagonals @ rotation.T), rotation)


def test_varimax_is_statsmodels():
    loadings = torch.randn(40, 4).double() ** 3 @ torch.linalg.qr(torch.randn(4, 4).double()).Q
    assert_same_axes(varimax(loadings), rotate_factors(loadings.numpy(), "varimax")[1])


def test_kurtosis_does_not_count_spreads_that_differ_between_kinds():
    kinds = torch.arange(20_000) % 2
    spreads = torch.tensor([1, 10])[kinds, None]
    z = torch.rand(20_000, 1) * spreads
    assert excess_kurtosis(z, kinds) == pytest.approx(stats.uniform.stats(moments="k"), abs=0.03)
