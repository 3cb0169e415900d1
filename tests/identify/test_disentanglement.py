import itertools

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import mutual_info_score

from ivae_da import UserError, identify
from tests.helpers import fit, strokes

RANDOM = np.random.default_rng(0)
FACTORS = np.tile(np.array(list(itertools.product(range(2), range(2), range(2))), float), (150, 1))
NOISE = RANDOM.normal(size=(len(FACTORS), 3))
PERFECT = np.column_stack([-3 * FACTORS[:, ::-1], NOISE[:, 0]])
SCORES = {
    "mig": identify.mig,
    "dci": lambda z, factors: identify.dci(z, factors, rounds=5).disentanglement,
    "sap": lambda z, factors: 2 * identify.sap(z, factors),  # chance is a half, so a perfect gap is too
    "factor_vae_score": identify.factor_vae_score,
    "rank_mcc": identify.rank_mcc,
}
EVERY = pytest.mark.parametrize("name", SCORES)


@EVERY
def test_a_perfect_code_scores_1_and_a_constant_one_0(name):
    assert SCORES[name](PERFECT, FACTORS) == pytest.approx(1, abs=0.06)
    assert SCORES[name](np.ones((len(FACTORS), 4)), FACTORS) == 0


@EVERY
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
    assert np.isnan(split.disentanglement) and split.completeness < 0.2


def test_mig_and_rank_mcc_agree_with_other_libraries():
    z, factor = FACTORS[:, :1] + NOISE[:, :2] * [0.3, 1.0], FACTORS[:, 0]
    first, second = (mutual_info_score(factor, np.digitize(v, np.histogram(v, 20)[1][:-1])) for v in z.T)
    assert identify.mig(z, factor) == pytest.approx((first - second) / np.log(2))
    assert identify.rank_mcc(np.exp(z), factor) == pytest.approx(spearmanr(z[:, 0], factor).statistic)


def test_continuous_factors_are_cut_into_classes():
    factors = RANDOM.random((5000, 2))
    assert identify.mig(factors, factors) > 0.85


def test_leakage_runs_from_0_to_1():
    assert identify.leakage(NOISE, NOISE) == 0
    assert identify.leakage(NOISE, NOISE[::-1]) == pytest.approx(1, abs=0.06)


@EVERY
@pytest.mark.parametrize("factors", [FACTORS[:9], 0 * FACTORS])
def test_arrays_that_cannot_be_scored_are_refused(name, factors):
    with pytest.raises(UserError):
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
    assert all(check[key].pca is not None for key in ("dci", "sap", "factor_vae_score", "rank_mcc"))
    assert check["true.lying"].value > 0.5 > 0.3 > check["true.luck"].value
    assert "lying" in " ".join(run.traverse().titles)


def test_a_perfect_code_wins_every_vote_on_few_items():
    factors = RANDOM.integers(0, (2, 5, 30, 40), (150, 4)).astype(float)
    assert identify.factor_vae_score(factors, factors) > 0.98
    assert identify.factor_vae_score(RANDOM.normal(size=(150, 4)), factors) < 0.6
