"""Traversals and charts show the numbers that they claim to."""

import numpy as np
import pytest
from PIL import Image

import ivae_da
from ivae_da.checks.record import Check
from ivae_da.figures.canvas import DPI, drawn
from ivae_da.figures.traversals import Traversal
from tests.helpers import fit, strokes


def test_a_row_starts_at_its_class_mean_and_moves_by_its_class_spread(trained):
    run = ivae_da.load(trained)
    data = run.read()
    members = run.encode(split="train")[data.y[data.train] == 1]
    z = np.tile(members.mean(0), (9, 1))
    z[:, 1] += np.linspace(-2, 2, 9) * members[:, 1].std(ddof=1)
    traversal = run.traverse(latents=[1])
    np.testing.assert_allclose(traversal.items[0, 1], run.decode(z), atol=1e-4)
    assert traversal.grid(0).shape == (2 * 13 - 1, 10 * 13 - 1, 3)


def test_the_last_column_is_the_difference_between_minus_one_and_one():
    items = np.zeros((1, 1, 9, 1, 8, 8))
    row = items[0, 0, :, 0]
    row[2, 1, 1] = 1  # at -1
    row[6, 5, 5] = 1  # at +1
    row[8, 3, 3] = 1  # at +2, which must not show
    difference = Traversal(items, [0], [""], [""]).grid(0)[:, -8:]
    assert np.argwhere(difference.sum(2) > 1).tolist() == [[1, 1], [5, 5]]


def test_every_step_but_zero_is_labelled_with_its_sign(trained):
    labels = ivae_da.load(trained).traverse(1, steps=5, range=1)._column_labels()
    assert labels == ["-1", "-0.5", "0", "+0.5", "+1", "diff."]


def test_singular_values_are_drawn_when_the_two_models_have_different_numbers_of_tangents():
    check = Check(fingerprint="", singular_values={"tangent": [3.0, 2.0], "tangent, untrained": [1.0, 0.5, 0.1]})
    trained, untrained, _ = check.figures()["singular-values"].axes[0].lines
    assert trained.get_xydata().tolist() == [[1, 3], [2, 2]]
    assert untrained.get_xydata().tolist() == [[1, 1], [2, 0.5], [3, 0.1]]


def test_the_jacobians_chart_has_the_floor_of_its_row():
    check = Check(singular_values={"jacobian": [30.0, 2.0], "jacobian, untrained": [1.0, 0.5]})
    assert check.figures()["singular-values"].axes[0].lines[2].get_ydata()[0] == pytest.approx(30e-6)


def test_without_labels_a_step_is_the_whole_datas_spread():
    run = fit(strokes(300)["x"], steps=100)
    start = run.encode(split="train")[run.kinds(split="train") == 0].mean(0)
    z = start + np.outer(np.linspace(-3, 3, 9), np.eye(3)[1]) * run.encode(split="train")[:, 1].std(ddof=1)
    np.testing.assert_allclose(run.traverse(latents=[1], range=3).items[0, 0], run.decode(z), atol=1e-4)
    assert not np.allclose(run.traverse(1, spread="class").items, run.traverse(1).items, atol=1e-3)


def test_a_default_sheet_is_one_page_and_chosen_rows_are_all_shown(tmp_path, cli, refused):
    fit({"x": strokes(400)["x"], "y": np.arange(400) % 40}, latents=4).save(tmp_path / "run")

    def inches_high(name, *flags):
        cli("traverse", tmp_path / "run", "--out", tmp_path, *flags)
        return Image.open(tmp_path / name).height / DPI

    assert inches_high("sheet-1.png") < 11
    assert Image.open(tmp_path / "latent-01.png").height / DPI > 11  # a latent's own file has all the rows
    assert inches_high("sheet-1.png", "--rows", "3,17") < 4
    assert inches_high("sheet-1.png", "--rows", 20) > 15
    assert "unknown row 'x'" in refused("traverse", tmp_path / "run", "--rows", "x")
    assert "range" in refused("traverse", tmp_path / "run", "--range", "nan")


def test_a_faint_difference_is_scaled_up():
    items = np.zeros((1, 1, 9, 1, 8, 8))
    items[0, 0, 2, 0, 1, 1] = 0.1
    assert Traversal(items, [0], [""], [""]).grid(0)[1, -7].sum() > 2.5


def test_pictures_that_share_one_drawing_are_like_those_drawn_afresh():
    generator = np.random.default_rng(0)
    fields = {latent: generator.normal(0, 0.05, (2, 14, 14)) for latent in (1, 2)}
    items = generator.random((3, 2, 9, 1, 8, 8))
    titles = ["still", "moved", "moved again"]
    traversal = Traversal(items, [0, 1, 2], titles, ["a", "b"], displacements=fields)
    for position, picture in enumerate(traversal.pictures()):
        figure = traversal.figure(range(position, position + 1))
        difference = np.abs(np.asarray(picture, float) - np.asarray(drawn(figure))).max(2)
        differs = difference[::-1] > 16  # flipped, since Matplotlib counts rows from the bottom
        left, bottom, right, top = map(round, figure.axes[0].bbox.extents)
        mosaic = differs[bottom - 1 : top + 1, left - 1 : right + 1]  # its pixels' edges may round the other way
        assert differs.sum() == mosaic.sum()
        assert mosaic.mean() < 0.1
