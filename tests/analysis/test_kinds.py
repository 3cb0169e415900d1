import numpy as np
import pytest
import torch
from scipy import stats

from ivae_da import identify
from ivae_da.analysis.kinds import TAILS, Mixture, find_kinds
from ivae_da.augment import Policy


def blobs(kinds, seed, count=1200):
    random, truth = (
        np.random.default_rng(seed),
        np.random.default_rng(seed).choice(kinds, count, p=np.arange(3, 3 + kinds) / np.arange(3, 3 + kinds).sum()),
    )
    return 8 * np.eye(8)[truth] + random.normal(size=(count, 8)), truth


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kinds", [1, 3, 7])
def test_the_number_of_kinds_is_chosen_and_the_largest_comes_first(kinds, seed):
    points, truth = blobs(kinds, seed)
    found = find_kinds(points).assign(points)[0]
    assert (
        identify.accuracy(found, truth) > 0.99 and found.max() + 1 == kinds and (np.diff(np.bincount(found)) <= 0).all()
    )


@pytest.mark.parametrize("name", ["line", "ring", "skewed", "constant"])
def test_a_continuum_is_one_kind(name):
    along, noise = np.random.default_rng(0).random(1000), np.random.default_rng(1).normal(size=(1000, 2))
    ring = np.column_stack([np.cos(2 * np.pi * along), np.sin(2 * np.pi * along)])
    points = {
        "line": along[:, None] + 0.01 * noise,
        "ring": ring + 0.05 * noise,
        "skewed": np.exp(noise),
        "constant": 0 * noise,
    }
    assert find_kinds(points[name]).count == 1


def test_the_confidence_is_students_posterior():
    points, truth = blobs(2, 0)
    kinds, between = Mixture.of(points, truth), np.linspace(8 * np.eye(8)[0], 8 * np.eye(8)[1], 11)
    laws = [
        stats.multivariate_t(mean, np.linalg.inv(each @ each.T), TAILS)
        for mean, each in zip(kinds.means, kinds.whiteners)
    ]
    joint = np.column_stack([law.pdf(between) for law in laws]) * kinds.shares.numpy()
    np.testing.assert_allclose(kinds.assign(between)[1], joint.max(1) / joint.sum(1), atol=1e-4)


def test_accuracy_matches_one_to_one():
    assert identify.accuracy([2, 2, 0, 0, 1], list("aabbb")) == 0.8
    assert identify.accuracy([0] * 4, [0, 1, 2, 3]) == 0.25


def test_only_a_motion_that_all_classes_share_and_that_shows_is_readable():
    templates, labels = torch.rand(6, 1, 7, 7, generator=torch.Generator().manual_seed(0)).round(), np.arange(600) % 6
    templates = torch.nn.functional.interpolate(templates, size=20, mode="bilinear")
    templates = torch.nn.functional.pad(templates, [4] * 4)
    z = np.column_stack([np.random.default_rng(0).normal(size=(600, 3)), labels])

    def decode(z):
        kind = z[:, 3].round().long()
        shifts = {"translate_x": 0.03 * z[:, 0] + 0.001 * z[:, 1], "translate_y": 0.03 * z[:, 2] * (-1) ** kind}
        return Policy("none").apply(templates[kind], shifts)

    found = identify.readable(z, labels, decode, templates, top=3)
    assert found.count == 1 and found.shared[1] > 0.7 > 0 > found.shared[2] and found.moves[2] > 0.2 > found.moves[1]
