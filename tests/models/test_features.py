"""The features model, on the pixels, on a module, and on a tiny network of timm's with random weights."""

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch

import ivae_da
from experiments.cells import cells
from ivae_da import UserError
from ivae_da.identify import accuracy
from ivae_da.identify.agreement import explained
from ivae_da.models import backbones
from ivae_da.models.choosing import choose_model
from ivae_da.models.custom import Custom
from ivae_da.models.features import Features
from ivae_da.models.measurements import measure
from ivae_da.settings import DEFAULT_BACKBONE
from tests.helpers import TINY, Counting, specimens, strokes, vectors

TINY_VIT = "test_vit.r160_in1k"


def saved_network(folder, seed=0, name=TINY_VIT):
    torch.manual_seed(seed)
    safetensors.torch.save_file(timm.create_model(name).state_dict(), path := folder / f"{name}.safetensors")
    return path


def fit(data, backbone="pixels", **settings):
    return ivae_da.fit(data, backbone=backbone, quiet=True, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root, data = tmp_path_factory.mktemp("features"), specimens(400)
    np.savez(root / "cells.npz", **data, plate=np.arange(400) // 100)
    fit(root / "cells.npz", out=root / "run", latents=4, kinds=3)
    return root / "run"


def test_the_stain_leads_unless_the_views_change_it():
    data, is_blue = specimens(300), np.arange(300) // 2 % 2
    data["x"] = data["x"] / 255 * np.array([[1, 0.6, 0.3], [0.3, 0.6, 1]])[is_blue, :, None, None]
    with_stain, without = (fit(data, kinds=2, policy=each, axes="raw") for each in (None, "hflip=0.5,rotate=180"))
    assert accuracy(with_stain.kinds(), data["y"]) > 0.97
    shares = [explained(run.encode()[:, 0], is_blue[:, None])[0] for run in (with_stain, without)]
    assert shares[0] < 0.1 and shares[1] > 0.7


def test_every_command_without_a_decoder_works(folder, cli, refused, tmp_path):
    assert {"kinds.png", "tree.png", "sheet-1.png"} <= {path.name for path in (folder / "figures").iterdir()}
    assert (folder / "tensorboard" / "projector_config.pbtxt").exists()
    cli("encode", folder, "--kinds", "--uncertainty", "--out", tmp_path / "z.csv")
    assert {"z4", "red total", "blue spread", "kind_confidence"} <= set(pd.read_csv(tmp_path / "z.csv"))
    assert "images with label 1 are 10% darker" in cli(
        "contrast", folder, "--by", "label", "--unit", "none", "--out", tmp_path / "c"
    )
    cli("outliers", folder, "--out", tmp_path / "bad.csv")
    cli("map", folder, "--colour", "red mean", "--out", tmp_path / "map.png")
    cli("kinds", folder, "--out", tmp_path / "k")
    assert list(pd.read_csv(tmp_path / "k" / "tree.csv")) == ["kind", "kind_name", "of_2"]
    cli("traverse", folder, "--latents", "1,5", "--format", "svg", "--out", tmp_path / "t")
    assert "real items" in (tmp_path / "t" / "sheet-1.svg").read_text()
    assert "eigenproblem" in cli("methods", folder)
    cli("report", folder, "--repeat")
    assert "shows real items" in (folder / "report.html").read_text()
    assert "no decoder" in refused("reconstruct", folder, "--out", tmp_path / "x.npy")
    assert "no setting steps" in refused("train", "--out", folder, "--resume", "--steps", 9)
    assert "nothing to tune" in refused("train", "--init", folder, "--out", tmp_path / "more")


def test_the_statuses_come_with_the_fit_and_the_check_agrees():
    run = fit(specimens(400), latents=4)
    statuses = run.latents.status.tolist()
    assert statuses[0] == "reproduces" and set(statuses[4:]) == {"measured"} and "untested" not in statuses
    assert [each.status for each in run.check().latents] == statuses


def test_in_noise_no_latent_is_trusted():
    statuses = fit(torch.rand(400, 1, 12, 12)).latents.status
    assert not {"identified", "reproduces"} & set(statuses)


def test_a_traversal_shows_real_items_in_the_order_of_the_latent():
    data = specimens(200)
    run = fit(data, latents=3)
    rows = run.traverse(latents=[0]).items[0]
    assert {each.tobytes() for each in np.rint(255 * rows).astype(np.uint8).reshape(-1, 768)} <= set(
        map(bytes, data["x"])
    )
    assert all((np.diff(run.encode(row)[:, 0]) >= 0).all() for row in rows)


@pytest.mark.parametrize(("amp", "rounding"), [(False, 2e-3), (True, 0.2)])
def test_the_module_and_the_export_give_the_learned_latents(amp, rounding, tmp_path):
    data = specimens(60)
    run = fit(data, saved_network(tmp_path), backbone_size=32, latents=3, amp=amp)
    images, expected = torch.tensor(data["x"][:5]).div(255).requires_grad_(), torch.tensor(run.encode()[:5, :3])
    torch.testing.assert_close(z := run.module()(images), expected, atol=rounding, rtol=0)
    assert torch.autograd.grad(z.sum(), images)[0].abs().sum() > 0
    exported = torch.export.load(run.export(tmp_path / "encoder.pt2")).module()
    torch.testing.assert_close(exported(images), expected, atol=rounding, rtol=0)
    torch.testing.assert_close(exported(images), z, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", [TINY_VIT, "test_resnet.r160_in1k"])
def test_the_last_features_are_timms_own_for_its_own_preprocessing(name, tmp_path):
    file, images = saved_network(tmp_path, name=name), torch.rand(2, 3, 160, 160)
    network = timm.create_model(name).eval()
    network.load_state_dict(safetensors.torch.load_file(file))
    network.reset_classifier(0)
    config = timm.data.resolve_model_data_config(network) | {"crop_pct": 1}
    expected = network(timm.data.create_transform(**config)(images))
    found = backbones.pretrained(backbones.find_weights(str(file)), (160, 160))(images)[:, -expected.shape[1] :]
    assert torch.cosine_similarity(found, expected).min() > 0.99999


def test_a_run_refuses_other_weights_and_takes_its_own_from_a_new_place(tmp_path, no_figures):
    file, others = saved_network(tmp_path), specimens(6, seed=1)["x"]
    fit(specimens(40), file, backbone_size=32, out=tmp_path / "run")
    (tmp_path / "moved").mkdir()
    moved = file.rename(tmp_path / "moved" / file.name)
    saved_network(tmp_path, seed=1)
    with pytest.raises(UserError, match="does not have this run's weights"):
        ivae_da.load(tmp_path / "run").encode(others)
    fit(specimens(40), moved, out=tmp_path / "run", resume=True)
    assert np.isfinite(ivae_da.load(tmp_path / "run").encode(others)).all()


def test_a_module_of_ones_own_is_left_alone_and_asked_for_again(tmp_path):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 4, 4), torch.nn.BatchNorm2d(4))
    run = fit(specimens(60), module)
    assert module.training and module[1].num_batches_tracked == 0
    folder, images = run.save(tmp_path / "run"), specimens(4)["x"]
    np.testing.assert_allclose(ivae_da.load(folder, backbone=module).encode(images), run.encode(images), atol=1e-4)
    for other, message in ((None, "pass it again"), (torch.nn.Conv2d(3, 4, 4, 4), "other weights")):
        with pytest.raises(UserError, match=message):
            ivae_da.load(folder, backbone=other)


def test_without_a_network_the_message_names_the_file_and_the_pixels(tmp_path):
    with pytest.raises(UserError, match=rf"model\.safetensors.*timm/{DEFAULT_BACKBONE}.*--backbone pixels"):
        ivae_da.fit(specimens(40), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": "none"}, "needs pairs"),
        ({"within": 2}, "needs --same"),
        ({"kinds": 30}, "too many"),
        ({"latents": 300}, "the limits are"),
        ({"backbone_size": 2000}, "the limits are"),
        ({"ignore": "plate"}, "plate"),
    ],
)
def test_wrong_settings_are_refused_before_any_download(settings, message, capsys):
    with pytest.raises(UserError, match=message):
        ivae_da.fit(specimens(40), model="features", **settings)
    assert "Fetching" not in capsys.readouterr().err


def test_the_cache_outlasts_a_stop_and_serves_another_policy(tmp_path, monkeypatch, no_figures):
    data, file, seen, through = specimens(200, seed=5), saved_network(tmp_path), [], Features._through_backbone

    def counted(model, planes):
        if sum(seen) > 100 and "stop" not in seen_stop:
            seen_stop.append("stop")
            raise KeyboardInterrupt
        seen.append(len(planes))
        return through(model, planes)

    seen_stop = []
    monkeypatch.setattr(Features, "_through_backbone", counted)
    with pytest.raises(ivae_da.TrainingStopped, match="--resume"):
        fit(data, file, backbone_size=16, out=tmp_path / "run")
    ivae_da.fit(data, out=tmp_path / "run", resume=True, quiet=True)
    whole = sum(seen)
    fit(data | {"plate": np.arange(200) % 4}, file, backbone_size=16, ignore="plate")
    assert sum(seen) == whole
    fit(data, file, backbone_size=16, policy="rotate=20")
    assert sum(seen) == 2 * whole - 200


@pytest.mark.parametrize("channels", [1, 2, 3, 16])
def test_deep_images_of_channels_that_are_no_colours(channels, tmp_path):
    images = np.random.default_rng(0).integers(0, 4000, (30, 20, 20, channels), np.uint16).transpose(0, 3, 1, 2)
    run = fit(images, saved_network(tmp_path), backbone_size=16)
    assert not run.settings["colours"] and run.roles.count("measured") == 3 * channels
    assert np.isfinite(run.encode()).all() and len(run.model.head.mean) % channels == 0


def test_measurements_are_those_of_a_known_ellipse():
    y, x = np.mgrid[-32:32, -32:32]
    inside = torch.tensor(((x + y) / 30) ** 2 + ((x - y) / 15) ** 2 < 1)
    area, elongation, solidity, total, mean, spread = measure((0.9 - 0.5 * inside)[None, None], "background", 0.5)[0]
    assert area == pytest.approx(4 * np.pi * 225, rel=0.03) and elongation == pytest.approx(2, rel=0.03)
    assert total == pytest.approx(-0.5 * area) and mean == pytest.approx(0.4) and spread < 1e-6 and solidity > 0.93


def test_a_learned_latent_is_named_after_the_measurement_that_it_follows():
    radii = np.random.default_rng(0).uniform(3, 7, (200, 1, 1))
    run = fit(0.6 * (np.hypot(*np.mgrid[-8:8, -8:8]) < radii).astype(np.float32), latents=2)
    assert "area" in run.names and run.model.summary.verdicts[0].measured > 0.5 and "(r = " in run.titles[0]


def lit(people=30, lights=10):
    """Each person has a pattern, and each picture a far stronger light from one side."""
    random, person = np.random.default_rng(0), np.arange(people).repeat(lights)
    light = random.uniform(-1, 1, len(person))
    faces = torch.nn.functional.interpolate(torch.tensor(random.normal(size=(people, 1, 3, 3))), 12, mode="bilinear")
    images = 0.5 + 0.08 * faces.numpy()[person, 0] + 0.3 * light[:, None, None] * np.linspace(-1, 1, 12)
    return {"x": (images + random.normal(0, 0.01, images.shape)).clip(0, 1), "person": person}, light


@pytest.mark.parametrize("settings", [{"backbone": "pixels"}, {"model": "vae", **TINY, "latents": 6, "steps": 200}])
def test_the_items_of_one_thing_are_pairs_and_what_varies_within_it_has_its_role(settings):
    data, light = lit()
    run = ivae_da.fit(data, same="person", quiet=True, **settings)
    z, roles, read = run.encode(), np.array(run.roles), run.read()
    assert not set(data["person"][read.train]) & set(data["person"][read.test])
    assert explained(light, z[:, roles == "within"]) > 0.9
    assert explained(z[:, roles == "content"][:, :2], np.eye(30)[data["person"]]).min() > 0.85
    assert run.encode(data["x"][:3]).shape == (3, len(roles)) and "same person" in run.methods()


def test_a_partner_is_another_item_of_the_thing_on_the_same_side_of_the_split():
    person = np.random.default_rng(0).integers(8, size=80)
    data = ivae_da.load_data({**vectors(80), "person": person, "day": np.arange(80) % 5}, same="person", groups="day")
    for rows in (data.train.repeat(50), data.test.repeat(50)):
        partners = data.partners(rows)
        has_others = np.bincount(person[rows.unique()])[person[rows]] > 1
        assert (person[partners] == person[rows]).all() and set(partners.tolist()) == set(rows.tolist())
        assert ((partners != rows).numpy() == has_others).all()


def test_a_contrast_says_what_ignore_has_erased():
    data, plate = specimens(240), np.arange(240) // 30
    columns = {"plate": plate, "day": plate // 4, "drug": (np.arange(240) % 30 < 5 + 20 * (plate % 2)).astype(int)}
    run = fit(data | columns, ignore="plate")
    words = {by: str(run.contrast(by, unit="none")) for by in ("label", "drug", "day")}
    assert "erased" not in words["label"] and "100% against 0%" in words["label"]
    assert "in part" in words["drug"] and "wholly" in words["day"] and "has erased" in run.methods()
    assert "No clear difference" not in words["drug"] + words["day"] and "cannot tell" in words["day"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ignore": "well"}, "no column"),
        ({"ignore": "row"}, "several items"),
        ({"same": "row"}, "items that share one"),
        ({"same": "well"}, "no column"),
        ({"policy": "none"}, "needs pairs"),
        ({"model": "features", "steps": 5}, "no setting"),
        ({"backbone": "no_such_model"}, "no pretrained model"),
    ],
)
def test_bad_settings_are_refused_before_a_folder_is_made(settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        fit(specimens(40) | {"row": np.arange(40)}, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("data", "settings", "model", "reason"),
    [
        (255 * (strokes(40)["x"] > 99).astype(np.uint8), {"steps": 1}, "shape", "line art"),
        (255 * (strokes(40)["x"] > 99).astype(np.uint8), {"steps": 1, "family": "laplace"}, "vae", "no --family"),
        (255 * (strokes(40)["x"] > 99).astype(np.uint8), {"steps": 1, "policy": "none"}, "vae", "cannot take"),
        (specimens(40), {"backbone": "pixels"}, "features", "microscopy"),
        (specimens(40), {"steps": 1, "width": 8}, "vae", "no --width"),
        (specimens(40), {"steps": 1, "pull": 2.0}, "shape", "no --pull"),
        (vectors(40), {"steps": 1}, "vae", "vectors"),
    ],
)
def test_the_default_model_follows_the_data_and_says_why(data, settings, model, reason, capsys):
    assert ivae_da.fit(data, **settings).settings["model"] == model
    assert reason in next(line for line in capsys.readouterr().err.splitlines() if f"model: {model}, since" in line)


@pytest.mark.parametrize("budget", [{"steps": 2}, {"minutes": 0.1}, {"batch_size": 16}])
def test_a_budget_never_changes_the_model(budget):
    for images in (specimens(40), cells(40, side=64)[0]):
        assert choose_model(budget, ivae_da.load_data(images), Custom()).model == "features"
    assert fit(specimens(40), **budget).encode().tolist() == fit(specimens(40)).encode().tolist()


def test_the_estimator_and_compare_take_it(tmp_path, cli, no_figures):
    data = specimens(80)
    assert ivae_da.Estimator(backbone=Counting(), latents=5).fit_transform(data["x"]).shape == (80, 5)
    np.savez(tmp_path / "x.npz", **data)
    flags = ["--models", "features,pca", "--backbone", "pixels", "--seeds", 2, "--out", tmp_path / "table"]
    cli("compare", "--data", tmp_path / "x.npz", *flags)
    assert pd.read_csv(tmp_path / "table" / "table.csv")["kinds' accuracy mean"][0] > 0.9
