"""What a contrast says of planted causes that are easily told as others."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import ivae_da
from ivae_da import UserError
from ivae_da.analysis.contrast.design import Design
from ivae_da.analysis.contrast.trends import trend_of
from tests.helpers import about, disc, shot, write_pictures


def wells(draw, groups=("control", "drug"), count=12, cells=15):
    """Return the arrays of an experiment with `count` wells. `draw(random, group)` makes one cell."""
    random = np.random.default_rng(0)
    well = np.arange(count).repeat(cells)
    cell_groups = well % len(groups)
    images = np.stack([draw(random, group) for group in cell_groups])
    return {"x": images, "well": well, "treatment": np.array(groups)[cell_groups]}


def fitted(data, **settings):
    """Return a quick features run, whose backbone is the pixels themselves."""
    return ivae_da.fit(data, backbone="pixels", backbone_size=8, quiet=True, **settings)


def asked(data, **settings):
    """Fit a run, and return its contrast of the treatments."""
    return fitted(data, **settings).contrast("treatment", unit="well", noun="cells")


def causes(contrast):
    """Return the effect of each finding, by what it is about."""
    return {finding.about: finding.effect for finding in contrast.findings}


def brightfield(level):
    """Return 16-bit wells of dark cells at this level on a bright field. The drug makes them 5% brighter."""

    def draw(random, group):
        inside = disc(random, about(random, 0.5, 0.06))
        levels = 30000 * (1 - inside) + inside * about(random, level * 1.05**group, 0.01)
        return random.normal(levels, 100).astype(np.uint16)

    return wells(draw)


def test_a_ratio_of_brightness_is_in_the_files_levels_also_beyond_the_runs_range():
    run = fitted(brightfield(22000))
    assert causes(run.contrast("treatment", unit="well")) == {"brightness": pytest.approx(5, abs=0.6)}
    darker = brightfield(15000)
    with pytest.warns(UserWarning, match="outside the run's range"):
        read_as_run = run.read(darker)
    for later in (read_as_run, ivae_da.load_data(darker)):
        assert causes(run.contrast("treatment", unit="well", data=later))["brightness"] == pytest.approx(5, abs=0.6)


def test_levels_below_zero_give_a_difference_and_no_ratio():
    def draw(random, group):
        background = random.normal(-0.9, 0.01, (32, 32))
        return background + (0.4 + 0.2 * group) * about(random, 1, 0.05) * disc(random, 0.5)

    first = asked(wells(draw)).findings[0]
    assert (first.about, first.unit) == ("brightness", "levels")
    assert first.effect == pytest.approx(0.2, abs=0.02)


def test_a_brighter_nucleus_changes_no_size():
    def draw(random, group):
        body, nucleus = (disc(random, about(random, radius, 0.06)) for radius in (0.6, 0.3))
        return shot(random, about(random, 0.2, 0.1) * body + about(random, (0.1, 0.7)[group], 0.1) * nucleus)

    for outline in (None, "otsu"):
        assert causes(asked(wells(draw), outline=outline)).keys() == {"brightness", "contrast"}


@pytest.mark.parametrize(("radius", "blur"), [(0.5, 0), (0.5, 2), (0.2, 2), (0.1, 3)])
def test_a_size_is_true_however_soft_the_edge_is(radius, blur):
    def draw(random, group):
        size = about(random, 1.2**group, 0.06)
        cell = ndimage.gaussian_filter(disc(random, radius * size), blur * size)
        return shot(random, 0.6 * cell / cell.max())

    assert causes(asked(wells(draw)))["size"] == pytest.approx(20, abs=4)


def crowd(radius, neighbours):
    """Return wells of crowded crops, given each group's radius of the middle cell and mean number of neighbours."""

    def draw(random, group):
        image = disc(random, about(random, radius[group], 0.06))
        for angle in random.uniform(0, 7, random.poisson(neighbours[group])):
            image = np.maximum(image, disc(random, 0.35, 0.95 * np.array([np.cos(angle), np.sin(angle)])))
        return shot(random, 0.6 * image)

    return wells(draw)


def test_neighbours_are_no_part_of_the_cell():
    assert causes(asked(crowd((0.45, 0.45), (0.5, 2)))).keys() == {"neighbours"}
    assert causes(asked(crowd((0.42, 0.504), (1, 1)))) == {"size": pytest.approx(20, abs=3)}


def test_without_an_outline_it_speaks_of_the_images():
    def draw(random, group):
        return shot(random, (0.3 + 0.1 * group) * random.random((16, 16)))

    found = asked(wells(draw))
    assert "the images of cells with drug are 2" in found.sentences()[0]
    assert "Size was not measured" in found.sentences()[-1]


def test_padding_gives_no_outline_and_is_no_part_of_the_brightness(tmp_path):
    random = np.random.default_rng(0)
    ramps = (np.linspace(0.2, 0.8, side)[:, None] * random.uniform(0.8, 1.2, (side, side)) for side in [16, 24] * 48)
    write_pictures(tmp_path / "cells", [shot(random, ramp) for ramp in ramps], "{label}/{i}.png")
    found = fitted(tmp_path / "cells").contrast("label", unit="none")
    assert not {"size", "brightness"} & causes(found).keys()


def test_an_area_is_in_the_pixels_of_later_files_too():
    random = np.random.default_rng(0)
    cells = np.stack([shot(random, 0.7 * disc(random, 0.4, side=64)) for _ in range(40)])
    run = fitted(cells, image_size=32)
    for images in (cells, cells[:, 8:56, 8:56]):
        assert run.encode(images)[:, run.names.index("area")].mean() == pytest.approx(np.pi * 12.8**2, rel=0.05)


def test_an_area_undoes_a_stretch_and_a_frame_that_is_too_small_for_later_crops(tmp_path):
    def crops(name, sides):
        return write_pictures(tmp_path / name, [shot(random, 0.7 * disc(random, 0.8, side=side)) for side in sides])

    random = np.random.default_rng(0)
    run = fitted(crops("small", [30, 32] * 20))
    with pytest.warns(UserWarning, match="too large"):
        areas = run.encode(crops("large", [48, 32] * 4))[::2, run.names.index("area")]
    assert areas == pytest.approx(np.pi * 19.2**2, rel=0.1)
    run = fitted(crops("square", [64] * 40), image_size=32, stretch=True)
    assert run.encode()[:, run.names.index("area")] == pytest.approx(np.pi * 25.6**2, rel=0.1)


def test_slices_of_a_continuum_do_not_split_a_change_of_size():
    def draw(random, group):
        return shot(random, 0.7 * disc(random, about(random, 0.45 * 1.2**group, 0.12)))

    found = asked(wells(draw, cells=25), kinds=3)
    assert causes(found) == {"size": pytest.approx(20, abs=4)}
    assert "Within a kind" not in str(found)


def test_a_large_effect_in_one_channel_is_told_beside_a_small_one_in_another():
    def draw(random, group):
        first = about(random, 0.5 * 1.08**group, 0.05) * disc(random, about(random, 0.55, 0.03))
        grain = random.normal(1, (0.05, 0.4)[group], (16, 16)).repeat(2, 0).repeat(2, 1)
        return shot(random, np.stack([first, about(random, 0.35, 0.05) * disc(random, 0.6) * grain]))

    assert [finding.does for finding in asked(wells(draw)).findings] == ["channel 1 mean", "channel 2 spread"]


def test_every_dose_of_a_saturating_drug_is_found():
    def draw(random, group):
        return shot(random, 0.7 * disc(random, about(random, 0.54 if group else 0.45, 0.1)))

    found = asked(wells(draw, groups=("0", "0.1", "1", "10"), count=24, cells=10))
    sizes = {finding.group: finding.effect for finding in found.findings if finding.about == "size"}
    assert sizes == pytest.approx({"0.1": 20, "1": 20, "10": 20}, abs=3)
    assert found.trends == {"the size": "plateau"}


@pytest.mark.parametrize(
    ("heights", "trend"),
    [([0, 0.1, 1, 3], "line"), ([0, 1, 2, 3], "steps"), ([0, 3, 3, 3], "plateau"), ([0, 3, 0, 1], "none")],
)
def test_the_trend_is_the_one_that_was_planted(heights, trend):
    random = np.random.default_rng(0)
    group = np.arange(200) % 4
    design = Design.of(group, None, None)
    doses = np.array([0, 0.1, 1, 3])
    trends = [trend_of(random.normal(np.take(heights, group)), design, doses) for _ in range(20)]
    assert trends.count(trend) >= 17


@pytest.fixture(scope="module")
def tracked():
    """Twelve wells with four tracks in each, and three frames of each track."""
    data = wells(lambda random, _: shot(random, 0.6 * disc(random, about(random, 0.5, 0.1), side=16)), cells=12)
    return data | {"track": np.arange(144) // 3 % 4}


def test_neither_the_identities_of_same_nor_groups_inside_a_well_are_units(tracked):
    with pytest.raises(UserError, match="--unit COLUMN"):
        fitted(tracked, same="well,track").contrast("treatment")
    run = fitted(tracked, groups="well,track")
    with pytest.raises(UserError, match="--unit well or --unit well,track"):
        run.contrast("treatment")
    assert "24 tracks against 24" in str(run.contrast("treatment", unit="well,track"))


def test_a_row_of_wells_that_were_treated_alike_is_no_larger_unit(tracked):
    run = fitted(tracked | {"well_row": tracked["well"] % 4}, groups="well")
    assert "6 wells against 6" in str(run.contrast("treatment"))


def test_the_table_of_findings_is_written_without_a_finding(tracked, tmp_path):
    fitted(tracked).contrast("treatment", unit="well").save(tmp_path)
    table = pd.read_csv(tmp_path / "findings.csv")
    assert len(table) == 0
    assert list(table)[:4] == ["number", "group", "about", "effect"]


def test_a_channel_may_have_braces_in_its_name(tmp_path):
    def draw(random, group):
        return shot(random, about(random, 0.4 * 1.5**group, 0.05) * disc(random, 0.5, side=16))

    data = wells(draw, count=8, cells=8)
    write_pictures(tmp_path / "cells", data["x"], "{i}a.png")
    write_pictures(tmp_path / "cells", np.tile(data["x"][:8], (8, 1, 1)), "{i}b.png")
    files = {name: [f"{i}{end}.png" for i in range(64)] for name, end in (("DNA {405}", "a"), ("B", "b"))}
    pd.DataFrame(files).assign(well=data["well"], treatment=data["treatment"]).to_csv(tmp_path / "t.csv", index=False)
    found = asked(tmp_path / "cells", metadata=tmp_path / "t.csv", channels="DNA {405},B")
    assert "brighter in DNA {405}" in str(found)
