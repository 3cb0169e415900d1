import base64
import io
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pypdfium2
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import ivae_da
from ivae_da.cli.parser import build_parser
from ivae_da.figures.traversals import Traversal
from ivae_da.report.sections import PICTURE_BYTES, picture_uri, sprite_uri
from tests.helpers import fit, strokes, vectors

NASTY = ['<img src=x onerror="window.injected=1">', "$\\oops{$ </style> {{ 7 * 7 }}"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def opened(browser):
    """Open a page offline. It must run none of the user's text, fail nowhere and fetch nothing."""
    pages, requests, errors = [], [], []

    def open_page(path, **options):
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
        page.on("pageerror", errors.append)
        page.goto(path.as_uri())
        return page

    yield open_page
    assert ([page.evaluate("window.injected") for page in pages], errors) == ([None] * len(pages), [])
    assert set(requests) - {"data", "blob"} == {"file"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    arrays, folder = strokes(200), tmp_path_factory.mktemp("report")
    np.savez(folder / "bars.npz", x=arrays["x"], y=np.array(NASTY)[arrays["y"]])
    run = fit(folder / "bars.npz", out=folder / "<b>run", steps=300, width=64)
    run.check([run], factors={NASTY[0]: run.encode()[:, 0]})
    run.name({1: NASTY[1]})
    run.kinds(count=2)
    run.contrast("label", unit="none")
    return run


@pytest.fixture(scope="module")
def page_file(run):
    return run.report()


def test_sliders_show_the_traversal_and_text_stays_text(run, page_file, opened):
    page = opened(page_file)

    def shown():
        shots = [Image.open(io.BytesIO(tile.screenshot())) for tile in page.locator("#latent-1 .tile").all()]
        return np.stack([shot.convert("L").resize((12, 12), Image.Resampling.NEAREST) for shot in shots]) / 255

    expected = run.traverse(1, steps=17).items[0, :, :, 0]
    for step, act in ((0, None), (16, None), (8, page.locator("#latent-1 button").click)):
        act() if act else page.locator("#latent-1 input").fill(str(step))
        assert np.abs(shown() - expected[:, step]).mean() < np.abs(expected[:, 0] - expected[:, 16]).mean() / 4
        assert page.locator("#latent-1 output").inner_text() == f"{step / 4 - 2:.2f}"
    assert page.locator("h1").inner_text() == "<b>run"
    assert "300 steps" in page.locator("#about").inner_text() and "180 grey" in page.locator("#about").inner_text()
    assert page.locator("#latent-1 figcaption").all_inner_texts() == sorted(NASTY)
    assert [NASTY[i] in page.locator(f"#latent-{i + 1} h3").inner_text() for i in (0, 1)] == [True, True]
    assert page.locator("#latent-1 .status").inner_text() == "untested"
    assert all(page.locator(link.get_attribute("href")).count() == 1 for link in page.locator("nav a").all())
    with page.expect_download() as download:
        page.locator("#latent-2 .save").click()
    assert download.value.suggested_filename == "latent-02.png" and Image.open(download.value.path()).width > 500


def test_a_dark_phone_shows_every_verdict_and_class_name_whole(page_file, opened):
    page = opened(page_file, viewport={"width": 390, "height": 800}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    cells = "cells => cells.map(cell => [cell.getBoundingClientRect().right, cell.clientWidth, cell.scrollWidth])"
    right, width, needed = np.array(page.locator("#checks .finding, #checks .verdict").evaluate_all(cells)).T
    assert right.max() <= 390 and width.min() > 300 and (needed <= width).all()
    _, width, needed = np.array(page.locator("figcaption").evaluate_all(cells)).T
    assert (needed <= width).all()
    top = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L"))
    assert np.median(top) < 40 and top.max() > 200


def test_a_printed_page_shows_the_traversals(page_file, opened):
    pages = pypdfium2.PdfDocument(opened(page_file, color_scheme="dark").pdf())
    sheet = next(page for page in pages if "Latent 2 (found):" in page.get_textpage().get_text_range())
    pictures = list(sheet.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE]))
    grid = np.asarray(pictures[0].get_bitmap().to_pil().convert("L"))[70:160, 420:750]
    assert len(pictures) >= 2 and (grid < 40).mean() > 0.3 and (grid > 150).mean() > 0.02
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
    x, names = vectors()["x"], ["age", "mass", "$\\oops{$", "<b>"]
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


def test_the_largest_noisiest_traversal_stays_within_its_share_of_the_page():
    items = np.random.default_rng(0).random((1, 64, 5, 3, 128, 128), np.float32)
    traversal = Traversal(np.broadcast_to(items, (20, *items.shape[1:])), list(range(20)), [""] * 20, [""] * 64)
    picture = Traversal(items, [0], [""], [""] * 64).on_one_page().pictures()[0]
    assert 20 * (len(sprite_uri(traversal, 0)) + len(picture_uri(picture, PICTURE_BYTES // 20)["picture"])) < 13e6


def test_the_first_screen_answers_and_every_other_verdict_is_explained(run, page_file, opened):
    page = opened(page_file, viewport={"width": 1000, "height": 800})
    assert page.locator("#answers h2").all_inner_texts() == ["What was found", "What can be trusted", "What to do next"]
    assert (
        page.locator(".advice").first.bounding_box()["y"] < 800
        and "No latent has passed" in page.locator("#trust").inner_text()
    )
    assert "agreement" not in page.locator("#latent-1 small").inner_text()  # it was compared only with itself
    rows = dict(zip(page.locator("#checks .verdict").all_inner_texts(), page.locator(".explanation").all_inner_texts()))
    assert (
        "--repeat" in rows["the same run"] + page.locator("#checks").inner_text() and not rows["holds by construction"]
    )
    assert all(words for verdict, words in rows.items() if verdict in ("fails", "low", "unrelated", "the same run"))
    for chart in page.locator(".chart").all():
        assert chart.locator(".save").get_attribute("href").startswith("data:image/png")


def test_the_map_shows_an_item_and_saves_a_selection(run, page_file, opened):
    page = opened(page_file, viewport={"width": 390, "height": 800})
    canvas = page.locator("#map .points")
    before = canvas.screenshot()
    page.locator("#map select").select_option(label="kind")
    assert page.locator("#map .legend span").all_inner_texts() == ["kind 0", "kind 1"]
    page.locator("#map select").select_option(label=NASTY[1])
    assert canvas.screenshot() != before
    stored, box = json.loads(page.locator("#map script").text_content()), canvas.bounding_box()
    places = (12 + np.frombuffer(base64.b64decode(stored["places"]), "<u2").reshape(-1, 2) / 65535 * 776).astype(
        int
    ) / 800
    page.mouse.move(*(places[7] * box["width"] + (box["x"], box["y"])))
    shown = int(page.locator("#map .tip").inner_text().partition(":")[0])
    assert np.abs(places[shown] - places[7]).max() < 0.01 and page.locator("#map .thumbnail").is_visible()
    page.mouse.move(box["x"] + 1, box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] - 1)
    page.mouse.up()
    with page.expect_download() as download:
        page.locator("#map .names").click()
    saved = set(map(int, Path(download.value.path()).read_text().split()))
    assert set(np.flatnonzero(places[:, 0] < 0.49)) <= saved <= set(np.flatnonzero(places[:, 0] < 0.51))
