import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LinearRegression

from ivae_da import Policy, moments
from ivae_da.identify import invariants, mcc
from ivae_da.identify.agreement import correlations, explained, repeat_together
from ivae_da.identify.invariants import fit_invariants, from_group_means, independent_axes, scatter_of, stand_apart


def mixed(spreads, count, seed=0):
    """Draw `count` identities whose sources have these spreads, and two noisy views of each.

    Return the views' linearly mixed features, their identities, and the views before the mixing, which is the same for
    every seed.
    """
    random = np.random.default_rng(seed)
    mixing = np.random.default_rng(99).normal(size=(len(spreads), len(spreads)))
    sources = (random.normal(size=(count, len(spreads))) * spreads).repeat(2, 0)
    views = sources + random.normal(size=sources.shape)
    return torch.tensor(views @ mixing).float(), torch.arange(count).repeat_interleave(2), views


def solved(features, identities, count, **more):
    """Fit the invariants, with the views of one identity as real pairs."""
    inside = from_group_means(features, identities)
    return fit_invariants(features, scatter_of(inside), len(inside) // 2, count, are_real=True, **more)


def test_the_closed_form_is_the_discriminant_of_the_identities(monkeypatch):
    monkeypatch.setattr(invariants, "RIDGE", 0)
    features, identities, _ = mixed([6, 3, 1.5, 0.5, 0, 0], 2000)
    found = solved(features, identities, 3)
    expected = (
        LinearDiscriminantAnalysis(solver="eigen").fit(features.double(), identities).transform(features.double())
    )
    assert abs(correlations((features @ found.matrix).numpy(), expected[:, :3]).diagonal()).min() > 0.999
    np.testing.assert_allclose(found.ratios, 1 + np.square([6, 3, 1.5]), rtol=0.12)


def test_only_axes_that_stand_apart_are_the_true_ones(monkeypatch):
    monkeypatch.setattr(invariants, "RIDGE", 0)
    matches = []
    for seed in range(6):
        features, identities, truth = mixed([8, 3, 3, 0, 0], 1000, seed)
        found = solved(features, identities, 4)
        assert stand_apart(found.ratios, 1000, 1000).tolist() == [True, False, False, False]
        matches.append(mcc(features @ found.matrix, truth).per_latent)
    worst = np.min(matches, 0)
    assert worst[0] > 0.99
    assert worst[1] < 0.9


def test_an_ignored_column_is_dropped_and_the_rest_is_kept():
    features, identities, truth = mixed([4, 0, 0, 0, 0, 0], 600)
    plates = identities % 3
    features = features + 20 * torch.randn(3, 6)[plates]
    kept = features @ solved(features, identities, 1).matrix
    dropped = features @ solved(features, identities, 1, ignored=[plates]).matrix
    assert explained(kept, np.eye(3)[plates]) > 0.9
    assert explained(dropped, np.eye(3)[plates]) < 0.02
    assert abs(correlations(dropped.numpy(), truth[:, :1])) > 0.9


def test_a_plate_that_moves_two_kinds_in_opposite_ways_is_dropped_too():
    kinds = torch.arange(800) % 2
    plates = torch.arange(800) // 2 % 2
    features = torch.randn(800, 8)
    features[:, 0] += 40 * kinds
    features[:, 1] += 3 * (2 * kinds - 1) * (2 * plates - 1)
    noise = scatter_of(torch.randn(800, 8))

    def explained_by_plate_in_one_kind(ignored):
        z = features @ fit_invariants(features, noise, 800, 2, ignored).matrix
        return explained(z[kinds == 0], plates[kinds == 0, None].numpy()).max()

    assert explained_by_plate_in_one_kind(ignored=[]) > 0.7
    assert explained_by_plate_in_one_kind(ignored=[plates]) < 0.1


def test_the_units_of_a_networks_features_do_not_matter():
    features, identities, _ = mixed([6, 3, 1.5, 0.5, 0, 0], 500)
    features = features / features.std(0)
    rescaled = features * torch.tensor([1, 2, 1, 3, 1, 2])
    first = features @ solved(features, identities, 3, standardise=True).matrix
    second = rescaled @ solved(rescaled, identities, 3, standardise=True).matrix
    assert abs(correlations(first.numpy(), second.numpy()).diagonal()).min() > 0.9999


def test_skewed_sources_are_unmixed_and_fixed_axes_are_left_alone():
    sources = torch.distributions.Exponential(1.0).sample((3000, 4))
    z = torch.cat([torch.randn(3000, 1), sources @ torch.linalg.qr(torch.randn(4, 4)).Q], 1)
    turn = independent_axes(z, torch.arange(5) == 0)
    assert abs(turn[0, 0]) == 1
    assert correlations((z @ turn)[:, 1:].numpy(), sources.numpy()).max(1).min() > 0.98
    rigid = independent_axes(z, torch.arange(5) == 0, may_lean=False)
    torch.testing.assert_close(rigid.T @ rigid, torch.eye(5))


def test_latents_that_only_span_one_space_repeat_together():
    first = np.random.default_rng(0).normal(size=(400, 4))
    second = np.column_stack([first[:, 0] + first[:, 2], first[:, 1], first[:, 0] - first[:, 2], first[::-1, 3]])
    fitted = [first[:200], second[:200]]
    scored = [first[200:], second[200:]]
    assert repeat_together(fitted, scored, 0, 0.9) == [2]
    assert repeat_together(fitted, scored, 3, 0.9) == []


def test_the_explained_share_is_the_adjusted_r_squared():
    random = np.random.default_rng(0)
    by = random.normal(size=(100, 5))
    target = by[:, 0] + random.normal(size=100)
    plain = LinearRegression().fit(by, target).score(by, target)
    assert explained(target, by)[0] == pytest.approx(1 - (1 - plain) * 99 / 94, abs=0.01)


def test_the_analytic_covariance_of_pairs_is_that_of_drawn_views():
    images = torch.rand(20, 1, 8, 8)
    policy = Policy("rotate=30,brightness=0.3,hflip=0.5", "border")
    many = images.repeat(1000, 1, 1, 1)
    changes = (policy(many) - many).flatten(1)
    sampled = changes.T @ changes / len(many) / 2
    torch.testing.assert_close(moments.pair_covariance(images, policy), sampled, atol=2e-3, rtol=0)
