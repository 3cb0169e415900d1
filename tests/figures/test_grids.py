"""The grid of one image, and titles that stay within their own panels."""

import itertools

import numpy as np
import pypdfium2
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

import ivae_da
from ivae_da.figures.grids import grids_figure
from ivae_da.figures.traversals import Traversal

LONG = "Latent 1 (shape, found): WIDE LOWER HALF MOVES RIGHT, thickness (r = +0.93), x position (r = -0.71)"


def test_a_grid_moves_one_latent_of_one_image_in_each_row(trained):
    run = ivae_da.load(trained)
    grid = run.grid(3, image=7, steps=5)
    z = np.tile(run.encode()[7], (3, 5, 1))
    for latent in range(3):
        z[latent, :, latent] += run.spectrum[latent] * np.linspace(-2, 2, 5)
    np.testing.assert_allclose(grid.tiles.reshape(15, 1, 12, 12), run.decode(z.reshape(15, -1)), atol=1e-4)
    assert grid.step_names == ["-2", "-1", "0", "+1", "+2"]


def test_the_command_writes_the_grid_in_each_format(trained, tmp_path, cli, refused):
    words = ["traverse", trained, "--grid", "--out", tmp_path, "--top", 3]
    png, pdf, gif = (cli(*words, "--format", suffix).strip() for suffix in ("png", "pdf", "gif"))
    assert Image.open(png).width > Image.open(png).height
    assert "Latent 3" in pypdfium2.PdfDocument(pdf)[0].get_textpage().get_text_range()
    assert Image.open(gif).n_frames > 8
    assert "only the rows 0 to 299" in refused(*words, "--image", 300)


def traversal_with(titles):
    return Traversal(np.zeros((len(titles), 2, 9, 1, 8, 8)), list(range(len(titles))), titles, ["a", "b"])


@pytest.mark.parametrize("layout", ["sheet", "grids"])
def test_long_titles_are_whole_and_touch_nothing(layout):
    traversal = traversal_with([LONG] * 4)
    if layout == "sheet":
        figure = traversal.figure(range(4))
    else:
        figure = grids_figure({f"{LONG} {number}": traversal.as_grid() for number in range(2)})
    FigureCanvasAgg(figure).draw()
    texts = [text for axes in figure.axes for text in (axes.title, *axes.get_yticklabels())]
    assert all(LONG in " ".join(text.get_text().split()) for text in texts if len(text.get_text()) > 1)
    boxes = [text.get_window_extent() for text in texts]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
