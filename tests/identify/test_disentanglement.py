import itertools

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import mutual_info_score

from ivae_da import UserError, identify
from tests.helpers import fit, strokes

# Every combination of three binary factors, 150 times.
FACTORS = np.tile(np.array(list(itertools.product(range(2), range(2), range(2))), float), (150, 1))
NOISE = np.random.default_rng(0).normal(size=(len(FACTORS), 3))
PERFECT = np.column_stack([-3 * FACTORS[:, ::-1], NOISE[:, 0]])  # the factors, reordered and rescaled, and a spare
SCORES = {
    "mig": identify.mig,
    "dci": lambda z, factors: identify.dci(z, factors, rounds=5).disentanglement,
    "sap": lambda z, factors: 2 * identify.sap(z, factors),  # chance is a half, so a perfect gap is too
    "factor_vae_score": identify.factor_vae_score,
    "rank_mcc": identify.rank_mcc,
}
EVERY_SCORE = pytest.mark.parametrize("name", SCORES)


@EVERY_SCORE
def test_a_perfect_code_scores_1_and_a_constant_one_0(name):
    assert SCORES[name](PERFECT, FACTORS) == pytest.approx(1, abs=0.06)
    assert SCORES[name](np.ones((len(FACTORS), 4)), FACTORS) == 0


@EVERY_SCORE
def test_noise_scores_by_chance(name):
    assert SCORES[name](NOISE, FACTORS) < (0.6 if name == "factor_vae_score" else 0.2)


@pytest.mark.parametrize(
    ("name", "expected"), [("mig", 0), ("sap", 0), ("dci", 1), ("factor_vae_score", 1), ("rank_mcc", 1)]
)
def test_a_duplicated_code_closes_only_the_gaps(name, expected):
    assert SCORES[name](np.tile(FACTORS, 2), FACTORS) == pytest.approx(expected, abs=0.01)


def test_dci_tells_a_latent_with_two_factors_from_a_factor_in_two_latents():
    merged = identify.dci(FACTORS[:, :1] + 2 * FACTORS[:, 1:2], FACTORS[:, :2], rounds=20)
    split = identify.dci(FACTORS[:, :2], FACTORS[:, 0] + 2 * FACTORS[:, 1], rounds=20)
    assert (merged.disentanglement, merged.completeness, merged.informativeness) == pytest.approx((0, 1, 1))
    assert np.isnan(split.disentanglement)
    assert split.completeness < 0.2


def test_mig_and_rank_mcc_agree_with_other_libraries():
    factor = FACTORS[:, 0]
    z = factor[:, None] + NOISE[:, :2] * [0.3, 1.0]
    binned = [np.digitize(latent, np.histogram(latent, 20)[1][:-1]) for latent in z.T]
    first, second = (mutual_info_score(factor, bins) for bins in binned)
    assert identify.mig(z, factor) == pytest.approx((first - second) / np.log(2))
    assert identify.rank_mcc(np.exp(z), factor) == pytest.approx(spearmanr(z[:, 0], factor).statistic)


def test_continuous_factors_are_cut_into_classes():
    factors = np.random.default_rng(1).random((5000, 2))
    assert identify.mig(factors, factors) > 0.85


def test_leakage_runs_from_0_to_1():
    assert identify.leakage(NOISE, NOISE) == 0
    assert identify.leakage(NOISE, NOISE[::-1]) == pytest.approx(1, abs=0.06)


@EVERY_SCORE
@pytest.mark.parametrize(
    ("factors", "message"), [(FACTORS[:9], "not 1200 and 9"), (np.zeros_like(FACTORS), "every factor is constant")]
)
def test_arrays_that_cannot_be_scored_are_refused(name, factors, message):
    with pytest.raises(UserError, match=message):
        SCORES[name](PERFECT, factors)


def test_check_reports_them_under_the_datas_names():
    data = strokes(1000)
    run = fit(
        {**data, "z": np.column_stack([data["y"], np.arange(1000) % 3]), "z_names": ["lying", "luck"]},
        steps=200,
        width=64,
    )
    check = run.check()
    assert check["mig"].value == identify.mig(run.encode(split="test"), run.read().z[run.read().test, 0])
    for key in ("dci", "sap", "factor_vae_score", "rank_mcc"):
        assert check[key].pca is not None, key
    assert check["true.lying"].value > 0.5
    assert check["true.luck"].value < 0.3
    assert "lying" in " ".join(run.traverse().titles)


def test_a_perfect_code_wins_every_vote_on_few_items():
    random = np.random.default_rng(2)
    factors = random.integers(0, (2, 5, 30, 40), (150, 4)).astype(float)
    assert identify.factor_vae_score(factors, factors) > 0.98
    assert identify.factor_vae_score(random.normal(size=(150, 4)), factors) < 0.6
