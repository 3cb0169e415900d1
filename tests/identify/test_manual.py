"""The examples in the manual's pages on `identify`, the moments and the policies."""

import re
from pathlib import Path

import pytest
import torch

DOCS = Path(__file__).parents[2] / "docs"
NUMBER = r"-?\d+(?:\.\d+)?"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.S)


def run_examples(page):
    """Run a page's examples one after another, and return the names that they leave."""
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)
    return names


def test_the_page_on_other_models_prints_what_it_shows(capsys):
    run_examples("identify.md")
    printed = capsys.readouterr().out
    shown = "".join(blocks("identify.md", "text"))
    assert re.sub(NUMBER, "#", printed) == re.sub(NUMBER, "#", shown)
    for ours, theirs in zip(re.findall(NUMBER, printed), re.findall(NUMBER, shown)):
        # Another machine may round the last digit of a score the other way. A rank is exact.
        last_digit = 10.0 ** -len(theirs.partition(".")[2]) if "." in theirs else 0
        assert float(ours) == pytest.approx(float(theirs), abs=1.01 * last_digit)


def test_the_page_on_moments_fits_a_classifier_of_digits(capsys):
    names = run_examples("moments.md")
    assert names["mean"].shape == names["images"].shape
    assert float(capsys.readouterr().out) > 60


def test_the_page_on_policies_makes_a_view_of_each_image():
    names = run_examples("policies.md")
    assert names["views"].shape == names["images"].shape
    assert not torch.allclose(names["views"], names["images"])
    assert names["drawn"]["rotate"].shape == (len(names["images"]),)
