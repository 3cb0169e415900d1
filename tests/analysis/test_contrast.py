import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import ivae_da
from experiments.cells import cells
from ivae_da.analysis import contrast
from ivae_da.analysis.contrast import Caution, cautions, design, effects, overall_p
from ivae_da.augment import Policy
from ivae_da.identify.clustering import nearest
from ivae_da.version import VERSION
from tests.helpers import fit, strokes, write_pictures

UNIT = np.arange(24 * 20) // 20


def measured(random, latents=10):
    """Units differ as much as the items within one do."""
    return random.normal(size=(24, latents))[UNIT] + random.normal(size=(len(UNIT), latents))


def contrasted(values, groups, unit=UNIT, batch=None, **asked):
    plan = design(np.asarray(groups).astype(str), unit, batch, **asked)
    return plan, effects(values, plan)


def test_two_groups_give_the_t_test_of_the_units_means():
    values, groups = measured(np.random.default_rng(0)), UNIT % 2
    _, found = contrasted(values, groups)
    means = values.reshape(24, 20, -1).mean(1)
    expected = stats.ttest_ind(means[1::2], means[::2])
    spread = np.sqrt((values[groups == 0].var(0) + values[groups == 1].var(0)) / 2)
    np.testing.assert_allclose(found.p[0], expected.pvalue)
    np.testing.assert_allclose([found.low[0], found.high[0]], np.array(expected.confidence_interval()) / spread)


def test_a_dose_gives_the_regression_and_units_in_both_groups_the_paired_test():
    values, doses = measured(np.random.default_rng(0), 1), (UNIT % 4) ** 2.0
    means = values.reshape(24, 20).mean(1)
    assert contrasted(values, doses, doses=doses)[1].p[0, 0] == pytest.approx(
        stats.linregress(doses[::20], means).pvalue
    )
    plan, found = contrasted(values, UNIT % 2, UNIT // 2)
    assert found.p[0, 0] == pytest.approx(stats.ttest_rel(means[::2], means[1::2]).pvalue) and plan.cautions == [
        Caution.PAIRED
    ]


def test_strong_unit_effects_raise_no_false_alarms(monkeypatch):
    monkeypatch.setattr(contrast, "PERMUTATIONS", 99)
    random, alarms = np.random.default_rng(0), []
    for _ in range(300):
        values, groups = measured(random), (random.permutation(24) % 2)[UNIT]
        plan, found = contrasted(values, groups)
        alarms.append(
            [
                found.q.min() < 0.05,
                overall_p(found.means, plan) <= 0.05,
                contrasted(values, groups, None)[1].q.min() < 0.05,
            ]
        )
    by_unit, overall, by_item = np.mean(alarms, 0)
    assert 0.02 < by_unit < 0.08 and 0.02 < overall < 0.08 and by_item > 0.9


@pytest.mark.parametrize(
    ("groups", "unit", "batch", "caution"),
    [
        (UNIT // 12, UNIT // 12, None, Caution.TOO_FEW_UNITS),
        (UNIT // 12, UNIT // 6, None, Caution.FEW_UNITS),
        (UNIT // 12, UNIT, UNIT // 12, Caution.CONFOUNDED),
        (np.isin(UNIT, [0, 1, *range(14, 24)]), UNIT, UNIT // 12, Caution.BATCH_EXPLAINS),
    ],
)
def test_a_design_that_cannot_tell_is_called_out(groups, unit, batch, caution):
    values = measured(np.random.default_rng(0), 2) + 20 * (UNIT // 12)[:, None]
    plan, found = contrasted(values, groups, unit, batch)
    assert cautions(values, found, plan) == [caution]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Twelve wells of wider cells against twelve others, which also lie further to the right."""
    folder, treated = tmp_path_factory.mktemp("study"), UNIT % 2
    images = torch.from_numpy(cells(len(UNIT), widths=1.1**treated, side=16)[0])[:, None] / 255
    images = Policy("none").apply(images, {"translate_x": 0.06 * torch.from_numpy(treated).float()})
    write_pictures(folder / "cells", (255 * images[:, 0]).round().byte().numpy(), "{i:03d}.png")
    facts = {
        "file": [f"{i:03d}" for i in range(len(UNIT))],
        "drug": np.array(["control", "=<b>"])[treated],
        "well": UNIT,
        "plate": UNIT // 8,
    }
    pd.DataFrame(facts).assign(same="x", empty=None).to_csv(folder / "facts.csv", index=False)
    settings = {"policy": "translate=0.1,stretch=0.15", "latents": 7, "width": 32, "steps": 250, "learning_rate": 0.008}
    fit(folder / "cells", metadata=folder / "facts.csv", model="equivariant", **settings).save(folder / "run")
    (folder / "facts.csv").unlink()  # the run keeps its own copy
    return folder / "run"


def test_a_planted_widening_comes_first_and_position_stays_out(study, tmp_path, cli):
    said = cli(
        "contrast", study, "--by", "drug", "--unit", "well", "--batch", "plate", "--out", tmp_path, "--format", "svg"
    )
    table = pd.read_csv(tmp_path / "effects.csv")
    assert list(table)[:7] == ["latent", "name", "effect", "low", "high", "p", "q"] and "Size: included" in said
    assert (
        (table.name[0], table.group[0]) == ("stretch_x", "'=<b>")
        and table.low[0] > 0
        and "translate_x" not in set(table.name)
    )
    assert (
        len(pd.read_csv(tmp_path / "units.csv")) == 24 and "=&lt;b&gt;</text>" in (tmp_path / "units.svg").read_text()
    )
    run = ivae_da.load(study)
    assert "within each well" in run.methods() and "Benjamini, Y." in run.methods() and VERSION in run.methods()
    assert "stretch_x" not in {each["name"] for each in run.contrast("drug", unit="well", size=False).effects}
    assert "translate_x" in {each["name"] for each in run.contrast("drug", unit="well", pose=True).effects[:2]}
    assert "'drug' explains" in str(run.contrast("plate", dose=False))


@pytest.mark.parametrize(
    ("by", "message"),
    [("dose", "choose from drug, well"), ("same", "two or more groups"), ("empty", "no item has a value")],
)
def test_a_column_that_cannot_be_contrasted_is_refused(by, message, study, tmp_path, refused):
    assert message in refused("contrast", study, "--by", by, "--out", tmp_path)


def test_the_metadata_is_in_every_table_and_excluded_items_in_none(study, tmp_path, cli):
    (tmp_path / "skip.txt").write_text("001.png\n3\n")
    for command in ("encode", "outliers", "map"):
        cli(command, study, "--exclude", tmp_path / "skip.txt", "--out", tmp_path / "t.csv")
        table = pd.read_csv(tmp_path / "t.csv").set_index("file")
        assert (
            len(table) == len(UNIT) - 2 and not {"001.png", "003.png"} & set(table.index) and table.well["100.png"] == 5
        )
    near = nearest(*[table[["x", "y"]].to_numpy()] * 2, 2)[:, 1]
    assert np.mean(table.drug.to_numpy()[near] == table.drug) > 0.55


def test_figures_have_real_text_and_their_numbers(study, tmp_path, cli):
    cli("figures", study, "--format", "pdf", "--out", tmp_path)
    assert b"/Type3" not in (content := (tmp_path / "spectrum.pdf").read_bytes()) and b"FontFile2" in content
    numbers = pd.read_csv(tmp_path / "spectrum.csv").query("series == 'trained'")
    np.testing.assert_allclose(numbers.y, ivae_da.load(study).spectrum, rtol=1e-5, atol=1e-3)


def test_a_containers_further_arrays_serve_as_columns(tmp_path):
    arrays = {"x": strokes(60)["x"], "y": np.arange(60) // 30, "field": np.arange(60) // 10}
    np.savez(tmp_path / "cells.npz", **arrays, pickled=np.array([{}] * 60))
    assert "0 (3), 1 (3)" in str(fit(tmp_path / "cells.npz").contrast("label", unit="field"))
