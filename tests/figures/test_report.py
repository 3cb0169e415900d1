"""The page in a real browser: its sliders, its map, what it saves, and how it looks on a phone and on paper."""

import base64
import io
import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pypdfium2
import pytest
from PIL import Image

import ivae_da
from ivae_da.cli.parser import build_parser
from ivae_da.figures.canvas import tile_figure
from ivae_da.report.embedding import CHART_BYTES, chart, tiles_uri
from tests.helpers import fit, strokes, vectors

# Names that would run, or break the page or a figure, if they were taken for anything but text.
NASTY = ['<img src=x onerror="window.injected=1">', "$\\oops{$ </style> {{ 7 * 7 }}"]


def saved(page, link, name=None):
    """Click a link, given as a locator or a selector, and return the file that it saves."""
    locator = page.locator(link) if isinstance(link, str) else link
    page.wait_for_timeout(110)  # Chromium drops the eleventh download within a second
    with page.expect_download() as download:
        locator.click()
    if name is not None:
        assert download.value.suggested_filename == name
    return download.value.path()


def texts_of(svg):
    return {element.text for element in ElementTree.parse(svg).iter("{http://www.w3.org/2000/svg}text")}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    arrays = strokes(200)
    folder = tmp_path_factory.mktemp("report")
    np.savez(
        folder / "bars.npz", x=arrays["x"], y=np.array(NASTY)[arrays["y"]], well=[f"w{i % 25}" for i in range(200)]
    )
    run = fit(folder / "bars.npz", out=folder / "<b>run", steps=300, width=64)
    run.check([run], factors={NASTY[0]: run.encode()[:, 0]})
    run.name({1: NASTY[1]})
    run.kinds(count=2)
    run.contrast("label", unit="none")
    return run


@pytest.fixture(scope="module")
def page_file(run):
    return run.report(show=["well"])


def test_sliders_show_the_traversal_and_text_stays_text(run, page_file, opened):
    page = opened(page_file)

    def shown():
        shots = [Image.open(io.BytesIO(tile.screenshot())) for tile in page.locator("#latent-1 .tile").all()]
        return np.stack([shot.convert("L").resize((12, 12), Image.Resampling.NEAREST) for shot in shots]) / 255

    expected = run.traverse(1, steps=17).items[0, :, :, 0]

    def assert_shows(step):
        assert np.abs(shown() - expected[:, step]).mean() < np.abs(expected[:, 0] - expected[:, 16]).mean() / 4
        assert page.locator("#latent-1 output").inner_text() == f"{step / 4 - 2:.2f}"

    for end in (0, 16):
        page.locator("#latent-1 input").fill(str(end))
        assert_shows(end)
    page.locator("#latent-1 button").click()  # which resets it
    assert_shows(8)
    assert page.locator("h1").inner_text() == "<b>run"
    assert "300 steps" in page.locator("#about").inner_text()
    assert "180 grey" in page.locator("#about").inner_text()
    assert page.locator("#latent-1 figcaption").all_inner_texts() == sorted(NASTY)
    assert NASTY[0] in page.locator("#latent-1 h3").inner_text()
    assert NASTY[1] in page.locator("#latent-2 h3").inner_text()
    assert page.locator("#latent-1 .status").inner_text() == "untested"
    assert all(page.locator(link.get_attribute("href")).count() == 1 for link in page.locator("nav a").all())
    svg = saved(page, "#latent-2 .save[href]", "latent-02.svg")
    assert {page.locator("#latent-2 h3").inner_text(), "-2", "2"} <= texts_of(svg)


def test_a_dark_phone_shows_every_verdict_and_class_name_whole(page_file, opened):
    page = opened(page_file, viewport={"width": 390, "height": 800}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    cells = "cells => cells.map(cell => [cell.getBoundingClientRect().right, cell.clientWidth, cell.scrollWidth])"
    right, width, needed = np.array(page.locator("#checks .test, #checks .verdict").evaluate_all(cells)).T
    assert right.max() <= 390
    assert width.min() > 300
    assert (needed <= width).all()
    _, width, needed = np.array(page.locator("figcaption").evaluate_all(cells)).T
    assert (needed <= width).all()
    top = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L"))
    assert np.median(top) < 40
    assert top.max() > 200


def test_a_printed_page_shows_the_traversals(page_file, opened):
    page = opened(page_file, color_scheme="dark")
    page.wait_for_function("[...document.images].every((image) => image.naturalWidth)")
    sheets = pypdfium2.PdfDocument(page.pdf())
    sheet = next(sheet for sheet in sheets if "Latent 2 (found):" in sheet.get_textpage().get_text_range())
    pictures = list(sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
    grid = np.asarray(pictures[-1].get_bitmap().to_pil().convert("L"))
    assert len(pictures) >= 2
    assert (grid < 40).mean() > 0.3
    assert (grid > 150).mean() > 0.02
    assert np.median(np.asarray(sheet.render().to_pil().convert("L"))) > 240


def test_a_run_timed_in_minutes_repeats_by_its_steps(strokes_file, tmp_path, opened, cli, no_figures, monkeypatch):
    monkeypatch.chdir(strokes_file.parent)  # a page names files from the working folder
    timed = fit(strokes_file, steps=None, minutes=0.005)
    page = opened(timed.report(tmp_path / "page.html"))
    cli(*shlex.split(page.locator("#command").inner_text())[1:], "--out", tmp_path / "again")
    again = ivae_da.load(tmp_path / "again")
    assert again.settings == {**timed.settings, "minutes": None, "steps": timed.outcome.steps}
    assert "0.005 minutes" in page.locator(".difference").inner_text()


def test_a_shipped_models_command_names_data_that_anyone_can_fetch(tmp_path, opened):
    shipped = ivae_da.load(Path(__file__).parents[2] / "checkpoints" / "emnist-vae")
    page = opened(shipped.report(tmp_path / "page.html"))
    for command in page.locator("#command, .advice").all_inner_texts():
        assert getattr(build_parser().parse_args(shlex.split(command)[1:]), "data", None) in ("emnist-digits", None)
    assert "other rows" in page.locator(".difference").inner_text()
    assert page.locator("#reconstructions").count() == 0  # other data never stands in for its own


def test_vectors_show_their_columns_by_name(tmp_path, opened):
    x = vectors()["x"]
    names = ["age", "mass", "$\\oops{$", "<b>"]
    np.savetxt(tmp_path / "t.csv", x, "%.4f", ",", header=",".join(names), comments="")
    run = fit(tmp_path / "t.csv", policy="noise=0.1", steps=100)
    page = opened(run.report(tmp_path / "page.html"))
    page.locator("#latent-1 input").fill("16")
    shown = dict(
        zip(page.locator("#latent-1 .columns span:not(.bar)").all_inner_texts(), page.locator("#latent-1 .bar").all())
    )
    items = run.traverse(1).items[0]
    expected = (items[:, -1] - items[:, 4]).mean(0) / x.std(0)
    np.testing.assert_allclose(
        [float(shown[name].get_attribute("data-shown")) for name in names], expected, rtol=0.1, atol=0.02
    )


def test_the_noisiest_pictures_stay_within_their_shares_of_the_page():
    tiles = np.random.default_rng(0).random((20, 5, 3, 128, 128), np.float32)
    assert len(tiles_uri(tiles, 50_000)) < 4 / 3 * 50_100
    assert len(chart(tile_figure(tiles, [""] * 20, ""), "", "")["picture"]) < 2 * CHART_BYTES


def test_every_chart_is_saved_as_svg_with_text_and_the_methods_are_copied(run, page_file, opened):
    page = opened(page_file)
    assert page.locator(".chart").count() >= 8
    assert all(texts_of(saved(page, link)) for link in page.locator(".chart .save").all())
    png = saved(page, page.locator("#contrast .png").first, "figure.png")
    assert Image.open(png).width == pytest.approx(1051, abs=3)  # 89 mm at 300 dots an inch
    numbers = pd.read_csv(saved(page, "#spectrum .numbers"))
    np.testing.assert_allclose(numbers.query("series == 'trained'").y, run.spectrum)
    np.testing.assert_allclose(numbers.query("series == 'at initialisation'").y, run.model.summary.initial_spectrum)
    page.locator("#methods button").click()
    page.locator("#methods [role=status]", has_text="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == run.methods()


def test_each_kind_is_shown_with_its_share_in_each_condition(run, page_file, opened):
    page = opened(page_file)
    expected = pd.crosstab(run.kinds(), run.read().y.numpy(), normalize="columns")
    assert page.locator(".kinds thead th").all_inner_texts()[-2:] == sorted(NASTY)
    assert page.locator(".kinds img").count() == 2
    shown = np.reshape([int(cell[:-1]) for cell in page.locator(".kinds td").all_inner_texts()], (2, 3))
    np.testing.assert_allclose(shown[:, 1:], 100 * expected, atol=0.5)


def test_the_map_explains_its_grey_points_and_agrees_with_its_menu_after_back(run, page_file, opened, tmp_path):
    page = opened(page_file)
    page.locator("#map select").select_option(label="well")
    legend = page.locator("#map .legend span").all_inner_texts()
    assert len(legend) == 21
    assert legend[-1] == "5 rarer values"
    assert [text.get_text() for text in run.map().figure("well").legends[0].texts] == legend
    svg = saved(page, "#map .save")
    assert set(legend) <= texts_of(svg)
    assert svg.read_text().count("rgb(200,200,200)") == 5 * 8 + 1  # the rarer wells' items, and the legend's dot
    assert pd.read_csv(saved(page, "#map .numbers")).well.tolist() == [f"w{i % 25}" for i in range(200)]
    page.locator("#latent-1 input").fill("16")
    (tmp_path / "other.html").write_text("Another page")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    assert page.locator("#map option:checked").inner_text() in texts_of(saved(page, "#map .save"))
    step = int(page.locator("#latent-1 input").input_value())
    assert float(page.locator("#latent-1 output").inner_text()) == step / 4 - 2


def test_the_map_shows_an_item_and_saves_a_selection(run, page_file, opened):
    page = opened(page_file, viewport={"width": 390, "height": 800})
    canvas = page.locator("#map .points")
    before = canvas.screenshot()
    page.locator("#map select").select_option(label="kind")
    assert page.locator("#map .legend span").all_inner_texts() == ["kind 0", "kind 1"]
    page.locator("#map select").select_option(label=NASTY[1])
    assert canvas.screenshot() != before
    box = canvas.bounding_box()
    stored = json.loads(page.locator("#map script").text_content())
    in_unit_square = np.frombuffer(base64.b64decode(stored["places"]), "<u2").reshape(-1, 2) / 65535
    places = (12 + in_unit_square * 776).astype(int) / 800  # the canvas has 800 pixels, with margins of 12
    page.mouse.move(*(places[7] * box["width"] + (box["x"], box["y"])))
    shown = int(page.locator("#map .tip", has_text=":").inner_text().partition(":")[0])
    assert np.abs(places[shown] - places[7]).max() < 0.01
    assert page.locator("#map .thumbnail").is_visible()
    page.mouse.move(box["x"] + 1, box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] - 1)
    page.mouse.up()
    chosen = set(map(int, saved(page, "#map .names").read_text().split()))
    assert set(np.flatnonzero(places[:, 0] < 0.49)) <= chosen <= set(np.flatnonzero(places[:, 0] < 0.51))
