"""What a scientist does with the page, in a real browser: read the answer, find the failures, and save the numbers."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ivae_da
from ivae_da.analysis.contrast.nouns import is_labware
from tests.figures.test_report import saved
from tests.helpers import fit, specimens, strokes
from tests.projects import write_wells

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


def project(folder, treatments, count=10):
    """Write wells of cells of which two are blank, and return a features run on them."""
    write_wells(folder, treatments, count)
    for name in ("w00_00.png", "w01_00.png"):
        Image.open(folder / "cells" / name).point(lambda _: 0).save(folder / "cells" / name)
    return ivae_da.fit(folder / "cells", metadata=folder / "cells.csv", backbone="pixels", quiet=True)


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """A run whose kinds and contrast of three groups leave the blank cells out, and its page."""
    folder = tmp_path_factory.mktemp("cells")
    run = project(folder, ("control", "drug", "a placebo with a very long name") * 4)
    run.outliers().save(folder / "bad.csv")
    run.keep_kinds(run.sort(run.read(exclude=folder / "bad.csv"), count=2))
    run.contrast("treatment", unit="well", exclude=folder / "bad.csv", noun="cells")
    run.check()
    return run, run.report(folder / "page.html")


@pytest.fixture(scope="module")
def posed(tmp_path_factory):
    """A briefly trained run with pinned latents, some of whose checks fail, and its page."""
    run = fit(strokes(300), model="equivariant", steps=150, learning_rate=0.008, latents=24)
    run.check()
    return run, run.report(tmp_path_factory.mktemp("posed") / "page.html")


def first_screen(page):
    return " ".join(page.locator("header, #answers > p, #trust").all_inner_texts())


def test_the_first_screen_has_no_code_names_and_claims_no_fit_that_cannot_be_judged(cells, posed, opened):
    of_cells, of_posed = (first_screen(opened(path)) for _, path in (cells, posed))
    assert not re.search(r"features model|equivariant|continuum|went well|\w_[xy]\b", of_cells + of_posed)
    assert "How well it fits cannot be measured" in of_cells
    assert "horizontal position" in of_posed
    assert "drug are" in of_cells


def test_failed_checks_come_first_and_every_row_is_marked(posed, opened):
    run, path = posed
    page = opened(path)
    marks = page.locator("#checks [data-outcome] .outcome").all_inner_texts()
    failed = marks.count("failed")
    assert set(marks) == {"failed", "passed", "for information"}
    assert len(marks) == page.locator("#checks tbody tr, #checks .condition").count()
    assert set(marks[:failed]) == {"failed"}
    page.locator("#trust a", has_text=f"{failed} of {failed + marks.count('passed')} checks failed").click()
    assert page.locator("#failed").bounding_box()["y"] == pytest.approx(0, abs=30)
    for term, index in run.model.pinned.items():  # each has one row, which says what its status says
        (row,) = page.locator("#checks tr", has_text=term).all()
        assert (row.get_attribute("data-outcome") == "passed") == (run.latents.status[index] == "identified")


def test_photographs_get_no_measurements_of_ink(tmp_path, opened):
    run = ivae_da.fit(specimens(200), backbone="pixels", quiet=True)
    assert run.check()["factor.slant"].value is not None
    assert "Measurements of ink" not in opened(run.report(tmp_path / "page.html")).inner_text("#checks")


def test_the_methods_say_what_was_done_with_real_counts(cells, opened):
    run, path = cells
    paragraphs = dict(part.split(". ", 1) for part in opened(path).inner_text("#methods .prose").split("\n\n")[:-1])
    flagged = int(run.outliers().flagged.sum())
    assert list(paragraphs) == ["Data", "Model", "Measurements", "Kinds (clusters)", "Map", "Statistics"]
    assert "number of pixels inside that outline" in paragraphs["Measurements"]
    assert (
        f"of {len(run.read(exclude=path.with_name('bad.csv')).train)} training cells" in paragraphs["Kinds (clusters)"]
    )
    assert "120 cells by t-SNE" in paragraphs["Map"]
    assert f"We excluded {flagged} cells. They were flagged as damaged (2 blank or faint" in paragraphs["Statistics"]
    assert "up to" not in " ".join(paragraphs.values())


def test_saved_numbers_are_whole_and_have_the_wells_and_the_excluded_cells_have_no_kind(cells, opened):
    run, path = cells
    page = opened(path)
    table = pd.read_csv(saved(page, "#map .numbers")).set_index("item")
    true = pd.read_csv(path.with_name("cells.csv")).set_index("file")
    pd.testing.assert_frame_equal(table[["well", "treatment"]], true[["well", "treatment"]], check_names=False)
    assert "patient" not in table
    assert table.kind[["w00_00.png", "w01_00.png"]].tolist() == ["excluded"] * 2
    np.testing.assert_allclose(table.area, run.encode_columns()["area"], rtol=1e-6)
    units = pd.read_csv(saved(page, page.locator("#contrast .numbers").first))
    assert sorted(units.unit) == sorted(set(true.well))


def test_units_that_may_be_people_are_numbered(tmp_path):
    run = project(tmp_path, ("control", "drug") * 4)
    run.contrast("treatment", unit="patient")
    assert sorted(run.figures().charts["contrast"].table.unit) == list(range(1, 9))
    assert "Patient-" not in run.report(tmp_path / "page.html").read_text()


def test_a_column_that_also_names_people_is_no_labware():
    assert is_labware("plate,Metadata_Well")
    assert not any(map(is_labware, ["patient_slide", "well,donor", "ID7"]))


def test_the_note_on_hidden_latents_names_those_that_may_be_reported(cells, opened):
    run, path = cells
    count = len(run.latents)
    assert count > 20
    assert run.latents.status.iloc[-1] == "measured"
    assert re.search(
        rf"first 20 of {count} latents.* may be reported: .*{count}\.", opened(path).inner_text("#latents")
    )


def test_a_phone_shows_every_share_and_scrolls_over_the_map(cells, opened):
    page = opened(cells[1], **PHONE)
    rights = page.locator("td:visible").evaluate_all("cells => cells.map(cell => cell.getBoundingClientRect().right)")
    assert page.locator(".kinds td:visible").count() == 2 * 4
    assert max(rights) <= 390
    page.locator("#map .points").scroll_into_view_if_needed()
    before, box = page.evaluate("scrollY"), page.locator("#map .points").bounding_box()
    touch = page.context.new_cdp_session(page)
    for kind, up in [("touchStart", 0), *(("touchMove", 20 * step) for step in range(1, 8))]:
        point = {"x": box["x"] + 150, "y": box["y"] + 250 - up}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"scrollY > {before} + 50")
    assert page.inner_text("#map .selected") == "Nothing is selected."


def test_a_page_with_copies_and_no_finding_says_both(tmp_path, opened):
    write_wells(tmp_path, ("control", "placebo") * 4, 10)
    (tmp_path / "cells" / "w03_01.png").write_bytes((tmp_path / "cells" / "w02_01.png").read_bytes())
    run = ivae_da.fit(tmp_path / "cells", metadata=tmp_path / "cells.csv", backbone="pixels", quiet=True)
    assert not run.contrast("treatment", unit="well").findings
    page = opened(run.report(tmp_path / "page.html"), **PHONE)
    assert "1 is a near copy of another" in first_screen(page)
    assert re.search("(?i)no clear difference|nothing differs", first_screen(page))
    assert page.locator("#outliers [download='outliers-copies.svg']").count() == 1
    assert page.evaluate("document.documentElement.scrollWidth") == 390
