import io
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

import ivae_da
from ivae_da.checks.findings import Check
from ivae_da.cli.parser import build_parser
from ivae_da.figures import plots, report
from ivae_da.figures.traversals import Traversal
from tests.helpers import TINY, strokes

NASTY = ['<img src=x onerror="window.injected=1">', "$\\oops{$ </style> {{ 7 * 7 }}"]


def test_a_row_starts_at_its_class_mean_and_moves_by_its_class_spread(trained):
    run = ivae_da.load(trained)
    data = run.read()
    members = run.encode(split="test")[data.y[data.test] == 1]
    z = np.tile(members.mean(0), (9, 1))
    z[:, 1] += np.linspace(-2, 2, 9) * members[:, 1].std(ddof=1)
    traversal = run.traverse(latents=[1])
    np.testing.assert_allclose(traversal.items[0, 1], run.decode(z), atol=1e-4)
    assert traversal.grid(0).shape == (2 * 13 - 1, 10 * 13 - 1, 3)


def test_the_last_column_is_the_difference_between_minus_one_and_one():
    items = np.zeros((1, 1, 9, 1, 8, 8))
    items[0, 0, 2, 0, 1, 1] = items[0, 0, 6, 0, 5, 5] = items[0, 0, 8, 0, 3, 3] = 1
    difference = Traversal(items, [0], [""], [""]).grid(0)[:, -8:]
    assert np.argwhere(difference.sum(2) > 1).tolist() == [[1, 1], [5, 5]]


def test_the_largest_noisiest_sprite_stays_within_its_share_of_the_page():
    items = np.random.default_rng(0).random((1, 64, 5, 3, 128, 128), np.float32)
    traversal = Traversal(np.broadcast_to(items, (20, *items.shape[1:])), list(range(20)), [""] * 20, [""] * 64)
    assert 20 * len(report._sprite(traversal, 0)) < 12_000_000


def test_the_report_works_offline_in_a_browser_and_keeps_text_as_text(tmp_path):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser_path is None:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    arrays = strokes(200)
    run = ivae_da.fit(
        {**arrays, "y": np.array(NASTY)[arrays["y"]]},
        out=tmp_path / "<b>run",
        quiet=True,
        **{**TINY, "steps": 300, "width": 64},
    )
    run.check([run], factors={NASTY[0]: run.encode()[:, 0]})
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path, args=["--disable-quic"]).new_page(offline=True)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
        page.on("pageerror", errors.append)
        page.goto(run.report().as_uri())

        def shown():
            shots = [Image.open(io.BytesIO(tile.screenshot())) for tile in page.locator("#latent-1 .tile").all()]
            return (
                np.stack([np.asarray(shot.convert("L").resize((12, 12), Image.Resampling.NEAREST)) for shot in shots])
                / 255
            )

        expected = run.traverse(1, steps=17).items[0, :, :, 0]
        for step in (0, 16):
            page.locator("#latent-1 input").fill(str(step))
            assert np.abs(shown() - expected[:, step]).mean() < np.abs(expected[:, 0] - expected[:, 16]).mean() / 4
        assert page.locator("#latent-1 output").inner_text() == "2.00"
        assert page.locator("h1").inner_text() == "<b>run"
        assert page.locator("#latent-1 figcaption").all_inner_texts() == sorted(NASTY)
        assert NASTY[0] in page.locator("#latent-1 h3").inner_text()
        assert "reproduces: 1.00" in page.locator("#latent-1").inner_text()
        assert "holds by construction" in page.locator("#checks").inner_text()
        assert build_parser().parse_args(shlex.split(page.locator("#command").inner_text())[1:]).steps == 300
        assert (page.evaluate("window.injected"), errors, set(requests) - {"data"}) == (None, [], {"file"})


def test_singular_values_are_drawn_when_the_two_models_have_different_numbers_of_tangents():
    check = Check(fingerprint="", singular_values={"tangent": [3.0, 2.0], "tangent, untrained": [1.0, 0.5, 0.1]})
    trained, untrained, _ = plots.check_figures(check)["singular-values"].axes[0].lines
    assert trained.get_xydata().tolist() == [[1, 3], [2, 2]]
    assert untrained.get_xydata().tolist() == [[1, 1], [2, 0.5], [3, 0.1]]
