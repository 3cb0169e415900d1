"""Labels from a few examples, similar items, and merging kinds by their names."""

import numpy as np
import pandas as pd
import pytest

import ivae_da
from ivae_da import UserError
from ivae_da.data.examples import read_labels
from ivae_da.identify.few_shot import predict
from tests.helpers import fit, specimens, write_pictures


def blobs(seed, count=900, kinds=3, distance=6.0):
    truth = np.arange(count) % kinds
    return distance * np.eye(8)[truth] + np.random.default_rng(seed).normal(size=(count, 8)), truth


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """A folder with `cells`, their table `wells.csv` and a `run`. The odd-numbered cells have a nucleus."""
    folder = tmp_path_factory.mktemp("labels")
    data = specimens(200)
    order = np.column_stack([np.flatnonzero(data["y"] == label)[:80] for label in (0, 1)]).ravel()
    write_pictures(folder / "cells", data["x"][order].transpose(0, 2, 3, 1), "c{i:03d}.png")
    names = [f"c{i:03d}.png" for i in range(160)]
    pd.DataFrame({"file": names, "well": [f"w{i // 20}" for i in range(160)]}).to_csv(folder / "wells.csv", index=False)
    run = ivae_da.fit(folder / "cells", metadata=folder / "wells.csv", model="features", backbone="pixels", quiet=True)
    run.save(folder / "run")
    (folder / "few.csv").write_text("file,label\n" + "".join(f"{names[i]},{'=ab'[i % 2 :][:2]}\n" for i in range(10)))
    return folder


def test_the_confidence_is_the_share_of_labels_that_are_right():
    gaps = []
    for seed in range(6):
        points, truth = blobs(seed, distance=2.0)
        predicted = predict(points, np.arange(30), truth[:30], 5)
        gaps.append(predicted.confidence[30:].mean() - (predicted.classes == truth)[30:].mean())
    assert abs(np.mean(gaps)) < 0.06


def test_random_labels_get_an_accuracy_and_a_confidence_near_chance():
    predicted = predict(np.random.default_rng(0).normal(size=(600, 8)), np.arange(60), np.arange(60) % 2, 5)
    assert predicted.hits.mean() < 0.68
    assert predicted.confidence[60:].mean() < 0.62


def test_a_class_without_examples_gets_no_label_and_is_offered_next():
    points, truth = blobs(0)
    points[-1] = 60 * np.eye(8)[0]  # in the direction of class 0, but remote
    examples = np.flatnonzero(truth < 2)[:10]
    predicted = predict(points, examples, truth[examples], 6)
    assert predicted.is_unlike[truth == 2].mean() > 0.95
    assert predicted.is_unlike[truth < 2].mean() < 0.01
    assert predicted.is_unlike[-1]
    assert (predicted.classes == truth)[truth < 2].mean() > 0.99
    assert truth[predicted.most_useful[0]] == 2


def test_classes_along_one_line_and_points_beyond_the_graph_are_labelled(monkeypatch):
    monkeypatch.setattr("ivae_da.identify.few_shot.MOST_LINKED", 200)
    truth = np.arange(900) % 3
    points = (truth + 0.1 * np.random.default_rng(0).normal(size=900))[:, None]
    assert (predict(points, np.arange(15), truth[:15], 3).classes == truth).mean() > 0.98


def test_the_command_writes_labels_that_contrast_and_map_take(cells, tmp_path, cli):
    out = tmp_path / "labels.csv"
    said = cli("label", cells / "run", "--examples", cells / "few.csv", "--out", out)
    assert "of them get their own label" in " ".join(said.split())
    assert (tmp_path / "labels-next.png").exists()
    table = pd.read_csv(out)
    assert list(table) == ["row", "file", "label", "confidence", "well"]
    assert (table.label == np.resize(["'=a", "ab"], 160)).mean() > 0.9  # a formula stays text
    assert (table.confidence[:10] == 1).all()
    cli("map", cells / "run", "--metadata", out, "--colour", "label", "--out", tmp_path / "map.csv")
    cli("contrast", cells / "run", "--metadata", out, "--by", "label", "--unit", "well", "--out", tmp_path / "contrast")
    assert len(pd.read_csv(tmp_path / "contrast" / "findings.csv"))


def test_the_examples_are_never_overwritten(cells, refused):
    few = cells / "few.csv"
    assert "also an input" in refused("label", cells / "run", "--examples", few, "--out", few)


@pytest.mark.parametrize(
    "content",
    [
        "file,label\nc000.png,round\nc003.png,lobed\n",
        "\ufeffFile;Label\r\nc000.png;round\r\n c003.png ;lobed\r\nc004.png;\r\n",
        "label,row\nround,0.0\nlobed,3.0\nRound ,0\nround,0\n",
        "row,file,label\n7,C:\\data\\c000.png,round\n8,c003.png,lobed\n",
    ],
)
def test_tables_as_people_save_them_name_the_same_items(cells, tmp_path, content):
    (tmp_path / "few.csv").write_bytes(content.encode())
    assert read_labels(tmp_path / "few.csv", ivae_da.load_data(cells / "cells")) == {0: "round", 3: "lobed"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("file,label\nc000.png,a\nnone.png,b\n", "'none.png' is no item's name"),
        ("row,label\n0,a\n160,b\n", "no row from 0 to 159"),
        ("row,label\n0,a\n0,b\n", "is both 'a' and 'b'"),
        ("row,label\n0,a\n1,a\n", "two or more labels"),
        ("row,sort\n0,a\n1,b\n", "it needs `label`"),
    ],
)
def test_faulty_examples_are_refused(cells, tmp_path, content, cause):
    (tmp_path / "few.csv").write_text(content)
    with pytest.raises(UserError, match=cause):
        read_labels(tmp_path / "few.csv", ivae_da.load_data(cells / "cells"))


@pytest.fixture(scope="module")
def of_vectors():
    points, truth = blobs(0, 300, distance=12)
    return fit(points, model="vae", policy="noise=0.5", steps=400, latents=4, kinds=3), points, truth


def test_a_vae_of_vectors_labels_too_and_the_labels_can_become_its_kinds(of_vectors, tmp_path):
    trained, points, truth = of_vectors
    run = ivae_da.load(trained.save(tmp_path / "run"))
    result = run.label({row: "abc"[truth[row]] for row in range(3)}, points)
    assert result.accuracy is None
    assert (result.labels == np.array(list("abc"))[truth]).mean() > 0.95
    result.save(tmp_path / "labels.csv")
    assert run.read(points, metadata=tmp_path / "labels.csv").metadata["label"].tolist() == result.labels.tolist()

    run.keep_kinds(result)
    run = ivae_da.load(tmp_path / "run")
    assert (np.array(run.kind_names)[run.kinds(points)] == np.array(list("abc"))[truth]).mean() > 0.95
    assert "We named a few" in run.methods()


def test_two_kinds_with_one_name_are_merged_and_can_be_restored(of_vectors, tmp_path):
    trained, points, _ = of_vectors
    run = ivae_da.load(trained.save(tmp_path / "run"))
    before = run.kinds(points)
    run.name_kinds({0: "other", 1: "both", 2: "both"})
    run = ivae_da.load(tmp_path / "run")
    assert run.kind_names == ["both", "other"]
    np.testing.assert_array_equal(run.kinds(points), before == 0)
    z = run.encode(points)[before > 0]
    merged = run.sort(points).kinds
    np.testing.assert_allclose(merged.centres[0], z.mean(0), atol=0.1 * z.std(0).max())
    np.testing.assert_allclose(merged.stds[0], z.std(0), atol=0.1 * z.std(0).max())
    with pytest.warns(UserWarning, match="are replaced"):
        run.restore_kinds()
    np.testing.assert_array_equal(run.kinds(points), before)


def test_similar_items_are_of_the_same_class_and_leave_out_the_item_itself(cells, of_vectors, tmp_path, cli, refused):
    run, points, truth = of_vectors
    found = run.similar(points[4], 20)
    assert (truth[found.rows] == truth[4]).all()
    assert 4 not in found.rows
    assert (found.distances.diff() >= 0).all()
    assert found.rows.equal(run.similar(4, 20).rows)

    tables = []
    for to in (cells / "cells" / "c001.png", "c001.png", 1):
        said = cli("similar", cells / "run", "--to", to, "--count", 5, "--out", tmp_path / "like.csv")
        tables.append(pd.read_csv(tmp_path / "like.csv").file.tolist())
        assert tables[-1][0] in said
    assert tables[0] == tables[1] == tables[2]
    assert all(int(name[1:4]) % 2 for name in tables[0])
    cli("similar", cells / "run", "--to", 1, "--out", tmp_path / "like.png")
    assert (tmp_path / "like.png").exists()
    assert "only the rows 0 to 159" in refused("similar", cells / "run", "--to", 160)
