import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from torch import nn

from ivae_da import UserError, identify
from ivae_da.identify import leakage, match_factors
from ivae_da.identify.ranks import injectivity_rank

Z = np.random.default_rng(0).normal(size=(2000, 8))


def test_a_permuted_flipped_rescaled_copy_scores_one():
    order = np.random.default_rng(1).permutation(8)
    scales = np.logspace(-4, 4, 8)
    signs = (-1) ** np.arange(8)
    agreement = identify.mcc(Z, torch.tensor(Z[:, order] * scales * signs + 3))
    assert (agreement.strong, agreement.weak) == pytest.approx((1, 1))
    assert agreement.matches.tolist() == np.argsort(order).tolist()


def test_a_rotated_copy_scores_one_only_weakly():
    agreement = identify.mcc(Z, Z @ hadamard(8))
    assert (agreement.strong, agreement.weak) == pytest.approx((8**-0.5, 1), abs=0.04)


@pytest.mark.parametrize("rows", [500, 2000])
def test_independent_noise_scores_zero_even_with_784_latents(rows):
    agreement = identify.mcc(*np.random.default_rng(1).normal(size=(2, rows, 784)))
    assert (agreement.strong, agreement.weak) == pytest.approx((0, 0), abs=0.01)


def test_a_constant_latent_counts_as_uncorrelated_and_gives_a_warning():
    with pytest.warns(UserWarning, match="constant"):
        agreement = identify.mcc(Z, np.column_stack([Z[:, :7], np.full(len(Z), 0.1)]))
    assert (agreement.strong, agreement.weak) == pytest.approx((7 / 8, 7 / 8))
    with pytest.warns(UserWarning, match="constant"):
        assert identify.mcc(Z, np.ones_like(Z)).weak == 0


def test_a_duplicated_latent_counts_once():
    assert identify.mcc(Z, Z[:, [0] * 8]).strong == pytest.approx(1 / 8, abs=0.04)


@pytest.mark.parametrize(("other", "message"), [(Z[:5], "not 2000 and 5"), (Z * np.nan, "finite numbers")])
def test_mismatched_or_missing_values_are_refused(other, message):
    with pytest.raises(UserError, match=message):
        identify.mcc(Z, other)


def test_the_linear_relation_tells_the_types_of_statistic_apart():
    def statistics(z):
        return np.stack([z, z**2], 2)

    copy = identify.linear_relation(statistics(Z), statistics(-2 * Z[:, ::-1]))
    assert (*copy.r_squared, copy.condition_number) == pytest.approx((1, 1, 1))
    rotated = identify.linear_relation(statistics(Z), statistics(Z @ hadamard(8)))
    assert rotated.r_squared == pytest.approx([1, 1 / 8], abs=0.04)


@pytest.mark.parametrize("inner", [0, 2, 6])
def test_the_jacobian_rank_is_that_of_the_narrowest_layer(inner):
    first = torch.randn(10, inner).double()
    second = torch.randn(inner, 6).double()
    rank = identify.jacobian_rank(lambda x: (x @ first / 4).tanh() @ second, torch.randn(8, 10).double())
    assert (rank.needed, rank.numerical) == (6, inner)


def test_32_latents_on_a_surface_pass_the_plain_rank_and_fail_along_it():
    surface = (torch.rand(3000, 2).double() @ torch.randn(2, 100).double()).sin()
    prior = nn.Sequential(nn.Linear(100, 200), nn.Tanh(), nn.Linear(200, 64)).double()
    points = surface[:4]
    assert identify.jacobian_rank(prior, points).numerical == 64
    assert identify.jacobian_rank(prior, points, identify.local_tangents(surface, points)).effective == 2


@pytest.mark.parametrize(("labels", "expected"), [(1, 0), (4, 3), (50, 6)])
def test_variability_is_limited_by_the_number_of_labels(labels, expected):
    assert identify.variability_rank(torch.randn(labels, 3, 2) + 5).effective == expected


def test_a_decoder_that_ignores_a_latent_is_not_injective():
    points = torch.randn(5, 3).double()
    spreads = torch.ones(3).double()
    assert injectivity_rank(lambda z: z + z.sin() / 2, points, spreads).effective == 3
    assert injectivity_rank(lambda z: z[:, [0, 1, 1]].exp(), points, spreads).numerical == 2


def test_principal_axes_do_not_depend_on_the_raw_axes():
    z = torch.tensor(Z).float() * torch.arange(8, 0, -1)
    mixing = torch.eye(8) + 0.3 * torch.randn(8, 8)
    found = (z @ mixing).numpy() @ identify.principal_axes(z @ mixing, lambda mixed: mixed @ mixing.inverse())
    components = z @ torch.linalg.eigh(z.T.cov()).eigenvectors.flip(1)
    np.testing.assert_allclose(abs(found), abs(components), atol=0.03)


@pytest.mark.parametrize("light", [False, True])
def test_image_factors_of_a_sheared_gaussian(light):
    y, x = np.mgrid[:64, :64] - np.array([30, 34])[:, None, None]
    blob = np.exp(-((x - 0.4 * y) ** 2) / (2 * 3**2) - y**2 / (2 * 5**2))[None, None]
    found = {name: float(value[0]) for name, value in identify.image_factors(1 - blob if light else blob).items()}
    # The ink's area over the integral of its slope, from the Gaussian's exact gradient.
    along = (x - 0.4 * y) / 3**2
    slope = blob * np.hypot(along, y / 5**2 - 0.4 * along)
    assert found.pop("thickness") == pytest.approx(blob.sum() / slope.sum(), rel=0.02)
    assert found == pytest.approx({"slant": 0.4, "width": 3, "height": 5, "x position": 34, "y position": 30}, abs=1e-3)


def test_a_bars_thickness_is_half_its_width():
    bar = np.zeros((1, 1, 64, 64))
    bar[..., 30:36] = 1
    assert identify.image_factors(bar)["thickness"][0] == pytest.approx(3, rel=0.02)


def test_factors_get_latents_of_their_own_and_class_means_do_not_count():
    labels = np.arange(len(Z)) % 2
    z = Z.copy()
    z[:, 0] += 9 * labels  # so latent 0 follows the factor v, but only through the classes
    factors = {"u": -Z[:, 3], "v": Z[:, 5] + 9 * labels}
    assert [match.latent for match in identify.match_factors(z, factors)] == [3, 0]
    matches = identify.match_factors(z, factors, labels)
    assert [(match.latent, round(match.correlation, 6)) for match in matches] == [(3, -1), (5, 1)]


def test_arrays_that_do_not_line_up_are_refused():
    z = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.raises(UserError, match="those of the views have"):
        leakage(z, z[:, :1])
    with pytest.raises(UserError, match="one for each of the 50 items"):
        match_factors(z, {"first": z[:, 0]}, labels=np.zeros(40))
