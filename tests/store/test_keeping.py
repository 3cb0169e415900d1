"""Nothing that a user has made is lost or goes stale, and nothing private is passed on."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import ivae_da
from ivae_da import UserError
from tests.helpers import fit, strokes, vectors
from tests.projects import write_wells

CONTRAST = ("contrast", "run", "--by", "treatment", "--out", "found")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project of cells with a table, a list of exclusions, and a run that has two kinds, one of them named."""
    folder = tmp_path_factory.mktemp("original")
    write_wells(folder)
    (folder / "skip.txt").write_text("w00_00.png\n")
    tables = {"metadata": folder / "cells.csv", "exclude": folder / "skip.txt"}
    run = fit(folder / "cells", groups="well", kinds=2, steps=100, **tables)
    run.name_kinds({0: "round"})
    run.save(folder / "run")
    return folder


@pytest.fixture
def project(original, tmp_path, monkeypatch, no_figures):
    """A copy of the whole project, as the working folder."""
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project"))
    Path("bad.txt").write_text("w01_01.png\nw02_03.png\n")
    return Path.cwd()


def contents(folder):
    """Return the bytes of every file in a folder, by its path."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_reading_and_failing_change_nothing(project, cli, refused):
    before = contents("run")
    cli("encode", "run", "--kinds", "--exclude", "bad.txt", "--out", "z.csv")
    run = ivae_da.load("run")
    run.kinds(run.read(exclude="bad.txt"))
    assert "choose among" in refused("kinds", "run", "--count", 3, "--name", "7=odd")
    refused("kinds", "run", "--count", 3, "--out", "z.csv/inside")
    refused("report", "run", "--show", "nothing")
    refused(*CONTRAST[:-1], "z.csv/inside")
    assert contents("run") == before


def test_replaced_kinds_come_back_with_their_names(project, cli):
    cli("kinds", "run")
    first = Path("run/kinds/kinds.csv").read_text()
    cli("kinds", "run", "--count", 3, "--exclude", "bad.txt", "--name", "2=odd")
    assert "odd" in cli("kinds", "run", "--count", 3, "--exclude", "bad.txt")
    cli("kinds", "run", "--count", 1, "--out", "elsewhere")
    assert not Path("run/kinds/kinds.csv").exists()
    assert "round" in cli("kinds", "run", "--restore", 2)
    assert Path("run/kinds/kinds.csv").read_text() == first
    run = ivae_da.load(ivae_da.load("run").save("copy"))
    with pytest.warns(UserWarning, match="round are replaced"):
        run.restore_kinds(2)
    assert ivae_da.load("copy").kind_names[2] == "odd"
    with pytest.raises(UserError, match="4 earlier sets"):
        run.restore_kinds(5)


def test_an_edited_table_of_outliers_is_never_replaced(project, cli, refused):
    for image_format in ("pdf", "png"):
        cli("outliers", "run", "--out", "bad.csv", "--format", image_format)
    table = pd.read_csv("bad.csv")
    for edited in (table.assign(flagged="yes"), table[1:], table.assign(note="seen")):
        edited.to_csv("bad.csv", index=False)
        assert "has been edited" in refused("outliers", "run", "--out", "bad.csv")
        assert pd.read_csv("bad.csv").equals(edited.reset_index(drop=True))
    scored_otherwise = table.assign(score=table.score / 100, flagged="no", unusual="no")
    scored_otherwise.to_csv("bad.csv", index=False)
    cli("outliers", "run", "--out", "bad.csv")
    assert pd.read_csv("bad.csv").equals(table)
    assert not Path("bad.pdf").exists()


def test_other_data_and_other_tables_leave_the_runs_own_alone(project, cli):
    cli("kinds", "run")
    before = contents("run")
    shutil.copytree("cells", "other", ignore=shutil.ignore_patterns("w00*"))
    pd.read_csv("cells.csv")[["file", "treatment"]].to_csv("fixed.csv", index=False)
    assert "kinds-other" in cli("kinds", "run", "--data", "other")
    cli(*CONTRAST, "--metadata", "fixed.csv")
    assert contents("run").items() >= before.items()


def test_a_new_result_leaves_no_file_of_the_old_one_and_loses_no_edit(project, cli):
    cli(*CONTRAST, "--format", "svg")
    cli(*CONTRAST)
    assert {"units.svg", "units.png", "shares.csv"} <= {path.name for path in Path("found").iterdir()}
    Path("found/summary.txt").write_text("mine")
    Path("found/notes.txt").write_text("mine too")
    cli("kinds", "run", "--count", 1)
    cli(*CONTRAST)
    names = {str(path.relative_to("found")) for path in Path("found").rglob("[!.]*.*")}
    texts = {"findings.csv", "effects.csv", "units.csv", "summary.txt", "caption.txt"}
    pictures = {"figure.pdf", "figure.png", "units.png", "ends-1.png", "means.png"}
    assert names == texts | pictures | {"notes.txt", "earlier/summary-1.txt"}
    assert Path("found/earlier/summary-1.txt").read_text() == "mine"


def test_the_report_and_the_methods_give_the_contrast_that_was_made(project, cli):
    table = pd.read_csv("cells.csv")
    table.assign(treatment=table.treatment.map({"control": "drug", "drug": "control"})).to_csv("fixed.csv", index=False)
    right = ivae_da.load("run").contrast("treatment").effects[0]
    made = ivae_da.load("run").contrast("treatment", metadata="fixed.csv", exclude="bad.txt")
    swapped = next(effect for effect in made.effects if effect["name"] == right["name"])
    assert np.sign(swapped["effect"]) == -np.sign(right["effect"])
    for gone in ("fixed.csv", "bad.txt"):
        Path(gone).unlink()
    run = ivae_da.load("run")
    page = run.report().read_text()
    assert all(sentence in page.replace("&#39;", "'") for sentence in made.sentences())
    assert "We excluded 3 images. They were named in a list that we supplied. We compared 45 images" in run.methods()
    assert "Before training we excluded 1 of the images" in run.methods()
    assert "each of the 8 wells" in run.methods()


def held_out_latents(run):
    """Return the latents of each held-out item, by the name of its file."""
    data = run.read()
    return dict(zip(np.array(data.file_names)[data.test], run.encode(split="test")))


def test_a_project_works_on_after_a_move_and_after_flagged_images_are_deleted(project, cli):
    run = ivae_da.load("run")
    assert run.settings["data"] == str(project / "cells")
    before = held_out_latents(run)
    for gone in ("cells/w00_00.png", "cells/w01_01.png", "cells.csv", "skip.txt"):
        Path(gone).unlink()
    run = ivae_da.load("run")
    after = held_out_latents(run)
    np.testing.assert_allclose(list(after.values()), [before[name] for name in after], atol=1e-5)
    assert after.keys() == before.keys() - {"w01_01.png"}
    assert len(run.encode()) == 46
    assert run.check().fingerprint == json.loads(Path("run/config.json").read_text())["fingerprint"]
    assert "1 of the images was excluded" in cli(*CONTRAST, "--exclude", "bad.txt")
    assert "There are 3 kinds" in cli("kinds", "run", "--count", 3)


def test_a_run_or_its_data_may_move_alone(project):
    expected = ivae_da.load("run").encode()
    Path("runs").mkdir()
    np.testing.assert_array_equal(ivae_da.load(shutil.move("run", "runs")).encode(), expected)
    data = ivae_da.load("runs/run").read(shutil.move("cells", "renamed"))
    assert "treatment" in data.metadata
    assert data.excluded_names() == ["w00_00.png"]


def test_what_is_passed_on_holds_no_unasked_column_and_no_whole_path(project, cli, monkeypatch):
    cli("contrast", project / "run", *CONTRAST[2:])
    monkeypatch.chdir(Path(__file__).parent)
    cli("report", project / "run", "--repeat")
    ivae_da.load(project / "run").export(project / "encoder.pt2")
    with zipfile.ZipFile(project / "encoder.pt2") as archive:
        assert not any(str(Path(ivae_da.__file__).parent).encode() in archive.read(name) for name in archive.namelist())
    private = project.parent.name.encode()
    assert [path for path, content in contents(project / "run").items() if private in content] == []
    page = (project / "run" / "report.html").read_text()
    assert "Patient-" not in page
    assert '"name": "treatment"' in page
    assert "Patient-3" in ivae_da.load(project / "run").report(show=["patient"]).read_text()


@pytest.mark.parametrize("patients", [40, 4])
def test_a_page_does_not_name_the_rows_or_guessed_classes_of_a_table(patients, tmp_path):
    table = pd.DataFrame(vectors(40)["x"], columns=list("abcd"))
    table["who"] = [f"Patient-{i % patients}" for i in range(40)]
    assert "Patient-" not in fit(table, condition="none").report(tmp_path / "page.html").read_text()


def test_frozen_layers_are_the_same_in_the_halves_and_the_others_are_not():
    frozen = nn.Sequential(nn.Linear(144, 8), nn.LayerNorm(8)).requires_grad_(False)
    frozen[1].weight.normal_()
    run = fit(strokes(100), encoder=nn.Sequential(nn.Flatten(), frozen, nn.Linear(8, 6)))
    run.check(repeat=True)
    first, second = (half.model.custom.encoder for half in run.halves.values())
    torch.testing.assert_close([first[1].state_dict(), second[1].state_dict()], [frozen.state_dict()] * 2)
    assert (first[2].weight - second[2].weight).abs().mean() > 0.05


def test_true_latents_are_the_items_unless_each_view_has_a_row():
    x = vectors(600)["x"]
    pairs = {"x": x, "a": np.random.default_rng(0).permutation(x)[:, None]}
    run = fit(pairs, model="flow", latents=4)
    for z in (run.encode(x), run.encode(pairs["a"][:, 0])[:, None]):
        assert run.check(data=pairs | {"z": z})["truth.strong"].value > 0.999


def test_a_run_from_memory_knows_its_data_again_though_copies_moved_the_split(tmp_path):
    x = np.tile(strokes(50)["x"], (2, 1, 1))
    run = ivae_da.load(fit(x).save(tmp_path / "run"))
    assert run.kinds(x, count=3).max() == 2


def test_an_analysis_changes_nothing_and_knows_what_it_was_made_from(project):
    run, before = ivae_da.load("run"), contents("run")
    data = run.read(exclude="bad.txt")
    results = {
        "bad.csv": run.outliers(data, pose=True),
        "map.png": run.map(data, pose=True),
        "found": run.contrast("treatment", data=data, pose=True, keep=False),
        "sorted": run.sort(data, count=3),
    }
    for out, result in results.items():
        basis = result.basis
        assert (basis.data, basis.table, len(basis.rows)) == ("cells", "cells.csv", 45)
        assert basis.excluded == ["w00_00.png", "w01_01.png", "w02_03.png"]
        assert basis.options["pose"] is (out != "sorted")
        assert result.figures()
        assert "<" not in str(result)
        result.save(out)
        assert Path(out).exists()
    assert contents("run") == before
    assert len(run.kind_names) == 2


def test_a_sorting_and_a_contrast_enter_the_run_only_when_they_are_kept(project):
    run = ivae_da.load("run")
    sorting = run.sort(count=3).named({1: "long"})
    contrast = run.contrast("treatment", keep=False)
    assert ivae_da.load("run").kind_names == ["round", "kind 1"]
    assert "we compared" not in ivae_da.load("run").methods().lower()

    run.keep_contrast(contrast)
    with pytest.warns(UserWarning, match="round are replaced"):
        run.keep_kinds(sorting)
    run = ivae_da.load("run")
    assert run.kind_names == ["kind 0", "long", "kind 2"]
    assert "we compared" in run.methods().lower()
    np.testing.assert_array_equal(run.kinds(), sorting.kind)
    assert run.sort(back=1).kinds.names == ["round", "kind 1"]
    with pytest.raises(UserError, match="leave out count"):
        run.sort(back=1, count=2)


def test_replaced_kinds_take_their_scores_out_of_the_checks(project):
    def keys_of_kinds(run):
        return [line.key for line in run.last_check.lines if line.key.startswith("kinds.")]

    run = ivae_da.load("run")
    run.check(repeat=True)
    run.name_kinds({0: None})
    assert keys_of_kinds(ivae_da.load("run")) == ["kinds.repeat"]
    run.kinds(count=3)
    assert keys_of_kinds(run) == []
    assert keys_of_kinds(ivae_da.load("run")) == []


def test_a_second_report_computes_no_result_again_unless_the_items_are_others(project, monkeypatch):
    run = ivae_da.load("run")
    run.contrast("treatment")
    first = run.report().read_text()
    with monkeypatch.context() as patched:
        for name in ("maps.embed", "outliers.outlier_scores", "kinds.fitting.find_kinds", "contrast.compare"):
            patched.setattr(f"ivae_da.analysis.{name}", None)
        assert ivae_da.load("run").report().read_text() == first

    mapped = []

    def embed(points, most):
        mapped.append(len(points))
        return points[:, :2]

    Path("cells/w03_01.png").unlink()
    monkeypatch.setattr("ivae_da.analysis.maps.embed", embed)
    assert "of 46 images" in ivae_da.load("run").report().read_text()
    assert mapped == [46]
