import numpy as np
import pytest
import torch
from scipy import stats

from ivae_da.identify import mcc
from ivae_da.identify.sources import _log_density, separation, unmixing


def sources(law, count=3000):
    """Draw three sources in six kinds with different means, and return them with the kinds.

    The law says what tells the sources apart: their spreads in the `kinds`, their `uniform` distribution, or `none`.
    """
    kinds = torch.arange(count) % 6
    z = (torch.rand(count, 3) - 0.5 if law == "uniform" else torch.randn(count, 3)).double()
    if law == "kinds":
        spreads = torch.tensor([[0.4, 1.5, 1.0], [1.5, 0.4, 1.0], [1.0, 1.0, 0.4]]).repeat(2, 1)
        z = z * spreads[kinds]
    return z + 3 * kinds[:, None], kinds


def off_diagonal(matrix):
    return matrix[~torch.eye(len(matrix), dtype=torch.bool)]


@pytest.mark.parametrize("law", ["kinds", "uniform"])
def test_one_prior_unmixes_both_laws(law):
    z, kinds = sources(law)
    mixing = torch.tensor([[1, 0.7, -0.5], [-0.6, 1, 0.8], [0.7, -0.4, 1]]).double()
    truth = z - 3 * kinds[:, None]
    found = truth @ mixing @ unmixing(z @ mixing, kinds)
    assert mcc(truth @ mixing, truth).strong < 0.85
    assert mcc(found, truth).strong > 0.99
    evidence = separation(found, kinds)
    assert off_diagonal(evidence.gains).min() > 0.05
    assert evidence.coupling.max() < 0.1


def test_gaussians_that_are_alike_in_every_kind_are_not_separated():
    z, kinds = sources("none")
    assert separation(z, kinds).gains.abs().max() < 0.01


def test_axes_in_which_the_kinds_correlate_are_coupled():
    z, kinds = sources("kinds")
    turned = torch.stack([z[:, 0] + z[:, 1], z[:, 0] - z[:, 1]], 1)
    found = separation(turned, kinds)
    assert found.coupling[0, 1] > 0.5
    assert found.gains[0, 1] < 0


@pytest.mark.parametrize("power", [1.0, 2.0, 5.0])
def test_the_density_is_scipys_at_the_best_scale(power):
    z = 3 * torch.randn(500, 1).double()
    expected = stats.gennorm.logpdf(z, *stats.gennorm.fit(z, f0=power, floc=0))
    np.testing.assert_allclose(_log_density(z, torch.ones(1, 500).double(), torch.tensor(power)), expected, atol=0.01)
