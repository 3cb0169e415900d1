"""The `contrast` command, on trained runs."""

import re

import numpy as np
import pandas as pd
import pypdfium2
import pytest
import torch

import ivae_da
from experiments.cells import cells
from ivae_da import UserError
from ivae_da.augment import Policy
from ivae_da.identify.pca import nearest
from ivae_da.settings import VERSION
from tests.helpers import fit, strokes, write_pictures

UNIT = np.arange(24 * 20) // 20  # the well of each cell in `study`


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Twelve wells of wider cells against twelve others, which also lie further to the right."""
    folder = tmp_path_factory.mktemp("study")
    treated = UNIT % 2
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
    settings = {"policy": "translate=0.1,stretch=0.15", "latents": 7, "width": 64, "steps": 500, "learning_rate": 0.008}
    fit(folder / "cells", metadata=folder / "facts.csv", model="equivariant", **settings).save(folder / "run")
    (folder / "facts.csv").unlink()  # the run keeps its own copy
    return folder / "run"


def test_a_planted_widening_comes_first_and_position_stays_out(study, tmp_path, cli):
    flags = "--by", "drug", "--unit", "well", "--batch", "plate", "--out", tmp_path, "--format", "svg"
    said = cli("contrast", study, *flags)
    assert "% wider" in said
    assert "Position was ignored" in said

    effects = pd.read_csv(tmp_path / "effects.csv")
    assert list(effects)[:7] == ["latent", "name", "effect", "low", "high", "p", "q"]
    assert (effects.name[0], effects.group[0], effects.finding[0]) == ("stretch_x", "'=<b>", 1)
    assert "translate_x" not in set(effects.name)
    (size,) = pd.read_csv(tmp_path / "findings.csv").query("about == 'size'").itertuples()
    assert size.low < 10 < size.high < 15
    assert len(pd.read_csv(tmp_path / "units.csv")) == 24
    assert "=&lt;b&gt;</text>" in (tmp_path / "units.svg").read_text()

    methods = ivae_da.load(study).methods()
    assert "within each well" in methods
    assert "Bell, R. M." in methods
    assert VERSION in methods


def test_size_can_be_left_out_and_position_taken_in(study):
    run = ivae_da.load(study)
    without_size = run.contrast("drug", unit="well", size=False)
    assert "stretch_x" not in {record["name"] for record in without_size.effects}
    with_pose = run.contrast("drug", unit="well", pose=True)
    assert "translate_x" in {record["name"] for record in with_pose.effects[:2]}


def test_without_a_unit_a_column_that_explains_a_latent_is_pointed_out(study):
    assert "'drug' explains" in str(ivae_da.load(study).contrast("plate", unit="none", dose=False))


@pytest.mark.parametrize(
    ("by", "message"),
    [("dose", "choose from drug, well"), ("same", "two or more groups"), ("empty", "no item has a value")],
)
def test_a_column_that_cannot_be_contrasted_is_refused(by, message, study, tmp_path, refused):
    assert message in refused("contrast", study, "--by", by, "--unit", "well", "--out", tmp_path)


def test_the_metadata_is_in_every_table_and_excluded_items_in_none(study, tmp_path, cli):
    (tmp_path / "skip.txt").write_text("001.png\n3\n")
    for command in ("encode", "outliers", "map"):
        cli(command, study, "--exclude", tmp_path / "skip.txt", "--out", tmp_path / f"{command}.csv")
        table = pd.read_csv(tmp_path / f"{command}.csv").set_index("file")
        assert len(table) == len(UNIT) - 2
        assert {"001.png", "003.png"}.isdisjoint(table.index)
        assert table.well["100.png"] == 5
    places = table[["x", "y"]].to_numpy()  # the last table is the map's
    neighbour = nearest(places, places, 2)[:, 1]
    assert np.mean(table.drug.to_numpy()[neighbour] == table.drug) > 0.55


def test_figures_have_real_text_and_their_numbers(study, tmp_path, cli):
    cli("figures", study, "--format", "pdf", "--out", tmp_path)
    content = (tmp_path / "spectrum.pdf").read_bytes()
    assert b"/Type3" not in content
    assert b"FontFile2" in content
    numbers = pd.read_csv(tmp_path / "spectrum.csv").query("series == 'trained'")
    np.testing.assert_allclose(numbers.y, ivae_da.load(study).spectrum, rtol=1e-5, atol=1e-3)


def test_a_containers_further_arrays_serve_as_columns(tmp_path):
    arrays = {"x": strokes(60)["x"], "y": np.arange(60) // 30, "field": np.arange(60) // 10}
    np.savez(tmp_path / "cells.npz", **arrays, pickled=np.array([{}] * 60))
    assert "3 fields against 3" in str(fit(tmp_path / "cells.npz").contrast("label", unit="field"))


WELL = np.arange(120) // 10  # the well of each vector in `contrasted`


@pytest.fixture(scope="module")
def contrasted(tmp_path_factory):
    """A function that contrasts 12 wells of vectors by columns with a value for each well. The last six are shifted."""
    random = np.random.default_rng(0)
    table = tmp_path_factory.mktemp("designs") / "table.csv"
    x = random.normal(size=(120, 3)) + 0.3 * random.normal(size=(12, 3))[WELL] + 4 * (WELL >= 6)[:, None]
    run = fit({"x": x, "well": WELL}, groups="well", condition="none", steps=30, kinds=1)

    def contrast(by, columns=(), **asked):
        pd.DataFrame({"by": by, **dict(columns)}).iloc[WELL].to_csv(table, index=False)
        return run.contrast("by", metadata=table, **asked)

    return contrast


@pytest.mark.parametrize(
    ("typed", "levels"),
    [
        (["NA", "control", "Na", "nan"], ["control", "NA", "Na", "nan"]),
        (["Control", "control ", "control", "drug  A", "Drug a", "drug A"], ["control", "drug A"]),
        (["1", "1.0", "01", "2"], ["1", "2"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
        (["10", "2"], ["2", "10"]),
        (["line 10", "line 2", "WT"], ["WT", "line 2", "line 10"]),
        (["10", "none", "1"], ["none", "1", "10"]),
        (["10", "0.5", "2", "2.0"], ["0.5", "2", "10"]),
    ],
)
def test_groups_are_read_as_people_type_them(typed, levels, contrasted):
    found = contrasted(np.resize(typed, 12))
    assert found.levels == levels
    assert found.doses is None
    assert sum(found.units["items"]) == 120


def test_a_cell_that_keeps_numbers_from_a_trend_is_named(contrasted):
    assert "'1,500.0' is no plain number" in str(contrasted(["0", "0.5", "25", "1,500.0"] * 3))


def test_doses_with_too_few_units_for_groups_are_a_line(contrasted):
    found = contrasted(np.arange(12) // 3, {"cage": np.arange(12) // 3}, unit="cage")
    assert found.doses == [0, 1, 2, 3]


def test_a_control_is_a_dose_of_nothing_and_a_reference_has_any_spelling(contrasted):
    assert contrasted(["10", "none", "1"] * 4, dose=True).doses == [0, 1, 10]
    assert contrasted(["a", "Drug"] * 6, reference="drug ").levels == ["Drug", "a"]
    with pytest.raises(UserError, match="a dose takes different numbers"):
        contrasted(["10", "high", "1"] * 4, dose=True)


def test_a_dose_that_is_measured_for_each_item_is_gathered_in_ranges():
    x = np.random.default_rng(0).normal(size=(600, 3))
    run = fit({"x": x, "dose": x[:, 0], "well": np.arange(600) // 50}, condition="none", steps=50)
    for dose, ranges in ((None, 4), (True, 50)):
        found = run.contrast("dose", unit="well", dose=dose)
        assert len(found.levels) == ranges
        assert found.p < 0.01
        assert f"{ranges} ranges" in str(found)


def test_the_runs_groups_are_the_units_and_without_them_one_is_asked_for(contrasted, study):
    found = contrasted(["a", "b"] * 6)
    assert len(found.units["unit"]) == 12
    assert "Tested on 6 wells against 6" in str(found)
    assert len(contrasted(["a", "b"] * 6, unit="none").units["unit"]) == 120
    with pytest.raises(UserError, match=r"--unit COLUMN.*well.*--unit none"):
        ivae_da.load(study).contrast("drug")


def test_one_name_is_one_unit_unless_a_second_column_tells_them_apart(contrasted):
    columns = {"name": [f"A{i % 6}" for i in range(12)], "plate": np.arange(12) // 6}
    once = contrasted(["a", "b"] * 6, columns, unit="name", batch="plate")
    assert len(once.units["unit"]) == 6
    assert once.advice[0][1] == {"unit": "plate,name"}
    for unit in ("plate,name", ["plate", "name"]):
        assert len(contrasted(["a", "b"] * 6, columns, unit=unit, batch="plate").units["unit"]) == 12


HALVES = list("aaaaaabbbbbb")  # the shifted wells are group b
NEARLY_HALVES = list("aaaaabbbbbba")


@pytest.mark.parametrize(
    ("by", "unit", "batch", "words", "has_findings"),
    [
        (HALVES, np.arange(12) // 6, None, "Nothing can be tested on 1 cage against 1", False),
        (HALVES, np.arange(12) // 3, None, "cannot give a p under 0.33", True),
        (HALVES, np.arange(12), np.arange(12) // 6, "no day holds both", False),
        (NEARLY_HALVES, np.arange(12), np.arange(12) // 6, "is gone within one day", False),
    ],
)
def test_a_design_that_cannot_tell_is_called_out(by, unit, batch, words, has_findings, contrasted):
    found = contrasted(by, {"cage": unit, "day": batch}, unit="cage", batch=None if batch is None else "day")
    assert words in str(found)
    assert bool(found.findings) == has_findings


def test_a_paired_design_is_not_told_that_a_batch_explains_it(contrasted):
    found = contrasted(list("ababaabbabbb"), {"animal": np.arange(12) // 2}, unit="animal")
    assert found.is_paired
    assert "6 animals, each compared with itself" in str(found)
    assert "explains" not in str(found)


@pytest.mark.parametrize(
    ("plate", "batch", "words"),
    [
        (np.arange(12) % 2, "plate", "within 2 plates, so the plate cannot explain it"),
        (np.arange(12) % 2, None, "The plate was not allowed for, so the plate could explain it"),
        (np.arange(12) // 3, None, "Each plate holds only one by, so the plate could explain it"),
    ],
)
def test_a_finding_says_whether_the_plate_could_explain_it(plate, batch, words, contrasted):
    assert words in str(contrasted(HALVES, {"plate": plate}, batch=batch))


def test_among_vectors_a_direction_is_told_by_its_columns(contrasted):
    assert re.search(r"standard deviations .* along it, column \d rises", str(contrasted(HALVES)))


def test_without_a_finding_it_says_what_could_have_been_missed(contrasted):
    said = str(contrasted(["a", "b"] * 6))
    assert re.search(r"No clear difference .* could have missed a difference of up to \d", said)


@pytest.fixture(scope="module")
def drugged():
    """A run on 16 wells of 2 plates. The drug makes cells a tenth larger, and more of them hollow. Ink dims them."""
    random = np.random.default_rng(0)
    well = np.arange(16 * 30) // 30
    drug = well % 2
    ink = well // 2 % 2
    is_hollow = random.random(len(well)) < 0.2 + 0.4 * drug
    size = 1.1**drug * np.exp(random.normal(0, 0.06, len(well)))
    brightness = 0.8**ink * random.uniform(0.85, 0.95, len(well))
    radius = np.hypot(*np.mgrid[-1:1:24j, -1:1:24j]) / size[:, None, None]
    depth = np.minimum(0.55 - radius, np.where(is_hollow[:, None, None], radius - 0.3, 1))  # inside the cell
    x = 1 / (1 + np.exp(-40 * depth)) * brightness[:, None, None]
    columns = {"well": well, "plate": well // 8, "treatment": np.array(["control", "drug"])[drug], "ink": ink}
    run = ivae_da.fit({"x": np.rint(255 * x).astype(np.uint8), **columns}, backbone="pixels", kinds=2, quiet=True)
    run.name_kinds({0: "full", 1: "hollow"})
    return run


def test_two_causes_give_two_findings_in_plain_words(drugged):
    found = drugged.contrast("treatment", unit="well", batch="plate", noun="cells")
    size, shares = found.findings
    assert shares.low < 40 < shares.high
    assert size.within_kinds[1] < 10 < size.within_kinds[2] < 14
    assert re.fullmatch(
        r"Compared with control, cells with drug are [\d.]+% larger across \(.*\), or \d+% in area\. "
        r"More of them are hollow: \d+% against \d+% \(.*\)\. Within a kind, they are "
        r"[\d.]+% larger across \(.*\), or \d+% in area\. Nothing else differs clearly.*",
        found.sentences()[0],
    )
    assert found.sentences()[1] == "Tested on 8 wells against 8, within 2 plates, so the plate cannot explain it."


def test_a_dimming_is_one_finding_that_accounts_for_other_latents(drugged):
    (dimmed,) = drugged.contrast("ink", unit="well").findings
    assert dimmed.about == "brightness"
    assert dimmed.low < -20 < dimmed.high
    assert len(dimmed.along) >= 2


def test_only_the_latent_that_is_named_is_tested_and_the_table_stays_whole(drugged):
    found = drugged.contrast("treatment", unit="well", only="area")
    (tested,) = [record for record in found.effects + found.shares if np.isfinite(record["p"])]
    assert tested["name"] == "area"
    assert tested["p"] == tested["q"]
    assert tested["corrected_p"] <= 2 * tested["p"]
    assert [finding.about for finding in found.findings] == ["size"]
    assert len(found.effects) == len(drugged.contrast("treatment", unit="well").effects)


def test_only_takes_the_kinds_or_a_role_and_refuses_anything_else(drugged):
    of_kinds = drugged.contrast("treatment", unit="well", only=["kinds"])
    assert [finding.about for finding in of_kinds.findings] == ["kinds"]
    of_role = drugged.contrast("treatment", unit="well", only="measured")
    tested = [record for record in of_role.effects if np.isfinite(record["p"])]
    assert len(tested) == (drugged.latents.status == "measured").sum()
    for wrong in ("size", "", "pose"):
        with pytest.raises(UserError, match="choose from kinds, content, measured"):
            drugged.contrast("treatment", unit="well", only=wrong)


def test_the_composed_figure_fits_a_column_keeps_its_text_and_shows_the_saved_table(drugged, tmp_path):
    found = drugged.contrast("treatment", unit="well", batch="plate")
    found.save(tmp_path)
    (page,) = pypdfium2.PdfDocument(tmp_path / "figure.pdf")
    assert page.get_width() / 72 * 25.4 == pytest.approx(89, abs=0.1)
    assert {"full", "hollow", "control", "drug"} <= set(page.get_textpage().get_text_range().split())
    assert (tmp_path / "summary.txt").read_text() == f"{found}\n"
    caption = (tmp_path / "caption.txt").read_text()
    for words in ("(a)", "(b)", "(c)", *found.sentences()):
        assert words in caption

    units = pd.read_csv(tmp_path / "units.csv")
    *_, bars, _, sizes, shares = found.figures()["figure"].axes
    for axes, column in ((shares, "share of hollow (%)"), (sizes, "size (%)")):
        np.testing.assert_allclose(axes.collections[0].get_offsets()[:, 1], units[column])
    heights = units.sort_values("group", kind="stable")["share of hollow (%)"]
    np.testing.assert_allclose([bar.get_height() for bar in bars.containers[1]], heights)
