"""A new model, axes method, check, term or format is one piece of code and one line in a table."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import ivae_da
from ivae_da import Policy, UserError, checks, moments
from ivae_da.augment import table
from ivae_da.augment.term import Recolour
from ivae_da.checks.record import Line
from ivae_da.checks.subject import Result
from ivae_da.data import readers
from ivae_da.data.records import Records
from ivae_da.models.latent_model import FittedAxes
from ivae_da.settings import AXES
from tests.helpers import fit, strokes, vectors

ROOT = Path(__file__).parents[1]


def test_a_new_term():
    table.TERMS.append(Recolour(name="gamma", neutral=1.0, linear=False, effect=torch.pow))
    try:
        images = torch.rand(2, 1, 8, 8)
        policy = Policy("gamma=2:2")
        torch.testing.assert_close(policy(images), images**2)
        with pytest.raises(UserError, match="gamma is not linear"):
            moments.mean_and_variance(images, policy)
    finally:
        table.TERMS.pop()


def test_a_new_format_axes_method_and_check(tmp_path, monkeypatch):
    def read(path, _):
        return Records(np.frombuffer(path.read_bytes(), np.uint8).reshape(-1, 12, 12))

    def count_rows(inquiry):
        return Result([Line("rows", "Mine", "rows", "counted", value=len(inquiry.rows))])

    def doubled_axes(model, pairs, settings):
        return FittedAxes(centre=torch.zeros(settings.latents), matrix=2 * torch.eye(settings.latents))

    monkeypatch.setitem(readers.FILE_READERS, ".raw", read)
    monkeypatch.setitem(sys.modules, "doubled", SimpleNamespace(fit=doubled_axes))
    monkeypatch.setitem(AXES, "doubled", "doubled:fit")
    monkeypatch.setattr(checks, "CHECKS", [count_rows])
    (tmp_path / "x.raw").write_bytes(strokes(60)["x"].tobytes())
    run = fit(tmp_path / "x.raw", axes="doubled")
    np.testing.assert_allclose(np.sort(run.encode()), np.sort(2 * run.encode(raw=True)))
    assert run.check()["rows"].value == 6


@pytest.mark.parametrize(
    ("data", "first", "second"),
    [(strokes(60), "raw", "principal"), (strokes(60), "principal", "raw"), (vectors(), "likelihood", "principal")],
)
def test_refitted_axes_belong_to_a_new_run_that_can_be_saved(data, first, second, tmp_path):
    run = fit(data, axes=first)
    before = run.encode()
    refitted = ivae_da.load(run.refit_axes(second, blur=0.1).save(tmp_path / "run"))
    assert (refitted.settings["axes"], refitted.settings["axes_blur"]) == (second, 0.1)
    assert np.array_equal(run.encode(), before)
    assert not np.allclose(refitted.encode(data), before, atol=1e-3)
    np.testing.assert_allclose(refitted.decode(refitted.encode(data)), run.decode(before), atol=1e-3)
    # All three latents go into a reconstruction, so no choice of axes changes its error.
    error = refitted.refit_axes(first, data=data).check()["reconstruction"].value
    assert error == pytest.approx(run.check()["reconstruction"].value, rel=1e-3)
    if second == "principal" and first == "raw":
        np.testing.assert_allclose(refitted.encode(data), fit(data, axes_blur=0.1).encode(), atol=1e-5)
