"""The search for kinds, on points whose true clusters are known."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.cluster import hierarchy
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import silhouette_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import normalize

import ivae_da
from ivae_da import identify
from ivae_da.analysis.kinds import Kinds
from ivae_da.augment import Policy
from ivae_da.identify.clustering import STUDENT_DEGREES, Mixture, find_kinds
from ivae_da.identify.clustering.graph import Graph
from ivae_da.identify.clustering.valleys import valleys_between


def blobs(kinds, seed, count=1200):
    """Return points (count, 8) in round clusters of unequal sizes that lie far apart, and each point's cluster."""
    sizes = np.arange(3, 3 + kinds)
    truth = np.random.default_rng(seed).choice(kinds, count, p=sizes / sizes.sum())
    return 8 * np.eye(8)[truth] + np.random.default_rng(seed).normal(size=(count, 8)), truth


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kinds", [1, 3, 7])
def test_the_number_of_kinds_is_chosen_and_the_largest_comes_first(kinds, seed):
    points, truth = blobs(kinds, seed)
    found = find_kinds(points).assign(points)[0]
    assert identify.accuracy(found, truth) > 0.99
    assert found.max() + 1 == kinds
    assert (np.diff(np.bincount(found)) <= 0).all()


@pytest.mark.parametrize("name", ["line", "ring", "skewed", "constant"])
def test_a_continuum_is_one_kind(name):
    along, noise = np.random.default_rng(0).random(1000), np.random.default_rng(1).normal(size=(1000, 2))
    ring = np.column_stack([np.cos(2 * np.pi * along), np.sin(2 * np.pi * along)])
    points = {
        "line": along[:, None] + 0.01 * noise,
        "ring": ring + 0.05 * noise,
        "skewed": np.exp(noise),
        "constant": np.zeros_like(noise),
    }
    assert find_kinds(points[name]).count == 1


def test_the_confidence_is_students_posterior():
    points, truth = blobs(2, 0)
    kinds = Mixture.of(points, truth)
    between = np.linspace(8 * np.eye(8)[0], 8 * np.eye(8)[1], 11)
    laws = [
        stats.multivariate_t(mean, np.linalg.inv(whitener @ whitener.T), STUDENT_DEGREES)
        for mean, whitener in zip(kinds.means, kinds.whiteners)
    ]
    joint = np.column_stack([law.pdf(between) for law in laws]) * kinds.shares.numpy()
    np.testing.assert_allclose(kinds.assign(between)[1], joint.max(1) / joint.sum(1), atol=1e-4)


def test_accuracy_matches_one_to_one():
    assert identify.accuracy([2, 2, 0, 0, 1], list("aabbb")) == 0.8
    assert identify.accuracy([0] * 4, [0, 1, 2, 3]) == 0.25


def test_only_a_motion_that_all_classes_share_and_that_shows_is_readable():
    labels = np.arange(600) % 6
    templates = torch.rand(6, 1, 7, 7, generator=torch.Generator().manual_seed(0)).round()
    templates = torch.nn.functional.interpolate(templates, size=20, mode="bilinear")
    templates = torch.nn.functional.pad(templates, [4] * 4)
    z = np.column_stack([np.random.default_rng(0).normal(size=(600, 3)), labels])

    def decode(z):
        """Latent 0 moves every class, 1 does so too slightly to see, and 2 moves the classes in opposite ways."""
        label = z[:, 3].round().long()
        shifts = {"translate_x": 0.03 * z[:, 0] + 0.001 * z[:, 1], "translate_y": 0.03 * z[:, 2] * (-1) ** label}
        return Policy("none").apply(templates[label], shifts)

    found = identify.readable(z, labels, decode, templates, top=3)
    assert found.count == 1
    assert found.shared[1] > 0.7
    assert found.moves[1] < 0.2
    assert found.shared[2] < 0
    assert found.moves[2] > 0.2


def test_a_rare_kind_is_found_beside_a_wide_one():
    random = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [1800, 180, 20])
    points = 12 * np.eye(6)[truth] + random.normal(size=(2000, 6)) * [1, 1, 1, 3, 1, 1]
    found = find_kinds(points).assign(points)[0]
    assert found.max() == 2
    assert identify.accuracy(found, truth) > 0.998


def test_the_order_of_the_rows_changes_nothing():
    points = blobs(3, 0, 300)[0] + 2.5 * np.random.default_rng(1).normal(size=(300, 8))
    first = find_kinds(points)
    second = find_kinds(points[::-1])
    assert first.trials == second.trials
    assert first.means.equal(second.means)


@pytest.mark.parametrize("seed", range(3))
def test_kinds_that_touch_are_no_worse_than_those_of_k_means(seed):
    """A few far items are what a graph would split off in place of a true border."""
    points, truth = blobs(6, seed)
    points = normalize(points + 2.2 * np.random.default_rng(seed).normal(size=points.shape) - points.mean(0))
    points[:15] = -np.eye(8)[7] + 0.02 * points[:15]
    plain = identify.accuracy(KMeans(6, n_init=10, random_state=1).fit_predict(points), truth)
    assert identify.accuracy(find_kinds(points, 6).assign(points)[0], truth) > plain - 0.02


def test_islands_are_not_joined_into_one_huge_kind_to_save_a_few_links():
    random = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2, 2], [700, 700, 650, 50])
    places = np.repeat([[0, 0], [3, 0], [0, 14], [0, 22]], [700, 700, 650, 50], 0)
    points = places + random.normal(size=(2100, 2))
    assert identify.accuracy(find_kinds(points, 3).assign(points)[0], truth) > 0.93


def test_long_kinds_that_k_means_cuts_across_are_found():
    truth = np.arange(1200) % 2
    points = np.random.default_rng(0).normal(size=(1200, 2)) * [8, 0.5] + 5 * truth[:, None] * [0, 1]
    assert identify.accuracy(KMeans(2, random_state=0).fit_predict(points), truth) < 0.6
    assert identify.accuracy(find_kinds(points, 2).assign(points)[0], truth) > 0.99


def test_the_confidence_is_the_chance_that_other_items_give_the_same_kind():
    def drawn(seed, count):
        random = np.random.default_rng(seed)
        return 2.2 * np.eye(12)[random.integers(4, size=count)] + random.normal(size=(count, 12))

    new = drawn(0, 3000)
    others = [find_kinds(drawn(seed, 200), 4).assign(new)[0] for seed in range(2, 8)]
    gaps = []
    for seed in (1, 11, 12, 13):  # one fit's calibration rests on only 400 items
        kinds, confidence = find_kinds(drawn(seed, 400), 4).assign(new)
        matches = [linear_sum_assignment(-contingency_matrix(kinds, theirs))[1] for theirs in others]
        agreement = np.mean([match[kinds] == theirs for match, theirs in zip(matches, others)], 0)
        gaps.append([(confidence - agreement)[third].mean() for third in np.array_split(confidence.argsort(), 3)])
        assert confidence.min() < 0.65
    np.testing.assert_allclose(np.mean(gaps, 0), 0, atol=0.05)


def test_the_tree_joins_like_kinds_first():
    truth = np.arange(400) % 4
    rows = np.array([[0, 0], [6, 0], [0, 40], [6, 40]])[truth] + np.random.default_rng(0).normal(size=(400, 2))
    kinds = find_kinds(rows, 4)
    centres = torch.tensor(np.stack([rows[kinds.assign(rows)[0] == kind].mean(0) for kind in range(4)])).float()
    whole = Kinds(found=kinds, matrix=torch.eye(2), centres=centres, stds=centres, shares=[], size=False, pose=False)
    assert identify.accuracy(hierarchy.cut_tree(whole.tree, 2), centres[:, 1] > 20) == 1


def test_one_pair_that_blends_hides_no_other_kind_and_is_named():
    truth = np.arange(3000) % 6
    centres = 7 * np.eye(8)[:6]
    centres[1] = centres[0] + 2.9 * np.eye(8)[7]
    points = centres[truth] + np.random.default_rng(0).normal(size=(3000, 8))
    assert find_kinds(points).count >= 5
    found = find_kinds(points, 6)
    pair = sorted(found.assign(centres[:2])[0].tolist())
    assert found.blends == [tuple(pair)]
    means, stds = torch.from_numpy(centres), torch.ones(6, 8)
    kinds = Kinds(found=found, matrix=torch.eye(8), centres=means, stds=stds, shares=[], size=False, pose=False)
    assert f"kind {pair[0]} with kind {pair[1]}" in Kinds.from_bytes(kinds.to_bytes()).evidence


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dimensions", [2, 24])
def test_one_bell_curve_is_one_kind(dimensions, seed):
    points = np.random.default_rng(seed).normal(size=(500, dimensions)) * np.linspace(3, 1, dimensions)
    assert find_kinds(points).count == 1


def test_islands_that_lie_near_each_other_are_not_joined():
    truth = np.arange(1200) % 6
    centres = 12 * np.eye(8)[:6] + 60 * np.eye(8)[7] * (np.arange(6) < 3)[:, None]
    points = centres[truth] + np.random.default_rng(0).normal(size=(1200, 8))
    found = find_kinds(points)
    assert np.argmax(found.scores) == 0  # two kinds have the best score
    assert found.count == 6


@pytest.mark.parametrize("distance", [30, 1000])
def test_an_outlier_is_no_kind_and_hides_none(distance):
    points = 12 * np.eye(8)[np.arange(900) % 3] + np.random.default_rng(0).normal(size=(900, 8))
    points[0, 7] = distance
    assert find_kinds(points).count == 3


def test_the_ends_of_a_bent_continuum_make_no_dip():
    angles = np.random.default_rng(0).uniform(0, 1.7 * np.pi, 3000)
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    valleys = valleys_between(points, (angles / (1.7 * np.pi) * 4).astype(int), 4)
    assert valleys.of_pairs[0, 3] < 0.1
    assert valleys.pooled > 0.7


def test_the_silhouette_is_that_of_scikit_learn():
    points = blobs(3, 0, 200)[0]
    kinds = np.append(np.random.default_rng(0).integers(3, size=199), 3)  # the last kind has one member
    assert Graph(points, 4).silhouette(kinds) == pytest.approx(silhouette_score(points, kinds), abs=1e-4)


def test_the_typical_members_come_from_both_halves_of_a_mixed_kind():
    random = np.random.default_rng(0)
    levels = np.concatenate([random.normal(0.2, 0.01, 50), random.normal(0.7, 0.08, 50)])
    images = (levels[:, None, None] * np.linspace(0.5, 1, 64).reshape(8, 8)).astype(np.float32)
    run = ivae_da.fit(images, model="features", backbone="pixels", kinds=1, quiet=True)
    (row,) = run.sort().gallery()
    is_bright = row[1:7].amax((1, 2, 3)) > 0.4
    assert is_bright.sum() == 3
    assert is_bright[:2].sum() == 1
