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
from ivae_da.models.features import LATENTS, Features
from ivae_da.models.measurements import measure
from ivae_da.settings import DEFAULT_BACKBONE
from tests.helpers import TINY, Counting, specimens, strokes, vectors

TINY_VIT = "test_vit.r160_in1k"
LINE_ART = 255 * (strokes(40)["x"] > 99).astype(np.uint8)


def saved_network(folder, seed=0, name=TINY_VIT):
    """Save one of timm's networks with random weights, and return the file."""
    torch.manual_seed(seed)
    path = folder / f"{name}.safetensors"
    safetensors.torch.save_file(timm.create_model(name).state_dict(), path)
    return path


def fit(data, backbone="pixels", **settings):
    return ivae_da.fit(data, backbone=backbone, quiet=True, **settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The folder of a finished run on the pixels."""
    root = tmp_path_factory.mktemp("features")
    np.savez(root / "cells.npz", **specimens(400), plate=np.arange(400) // 100)
    fit(root / "cells.npz", out=root / "run", latents=4, kinds=3)
    return root / "run"


def test_the_stain_leads_unless_the_views_change_it():
    data = specimens(300)
    is_blue = np.arange(300) // 2 % 2
    data["x"] = data["x"] / 255 * np.array([[1, 0.6, 0.3], [0.3, 0.6, 1]])[is_blue, :, None, None]
    restained = fit(data, kinds=2, axes="raw")
    only_turned = fit(data, kinds=2, axes="raw", policy="hflip=0.5,rotate=180")
    assert accuracy(restained.kinds(), data["y"]) > 0.97
    assert explained(restained.encode()[:, 0], is_blue[:, None])[0] < 0.1
    assert explained(only_turned.encode()[:, 0], is_blue[:, None])[0] > 0.7


def test_every_command_without_a_decoder_works(folder, cli, refused, tmp_path):
    assert {"kinds.png", "tree.png", "sheet-1.png"} <= {path.name for path in (folder / "figures").iterdir()}
    assert (folder / "tensorboard" / "projector_config.pbtxt").exists()
    cli("encode", folder, "--kinds", "--uncertainty", "--out", tmp_path / "z.csv")
    assert {"z4", "red total", "blue spread", "kind_confidence"} <= set(pd.read_csv(tmp_path / "z.csv"))
    findings = cli("contrast", folder, "--by", "label", "--unit", "none", "--out", tmp_path / "c")
    assert "images with label 1 are 10% darker" in findings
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
    assert statuses[0] == "reproduces"
    assert set(statuses[4:]) == {"measured"}
    assert "untested" not in statuses
    assert [latent.status for latent in run.check().latents] == statuses


def test_in_noise_no_latent_is_trusted():
    statuses = fit(torch.rand(400, 1, 12, 12)).latents.status
    assert not {"identified", "reproduces"} & set(statuses)


def test_a_traversal_shows_real_items_in_the_order_of_the_latent():
    data = specimens(200)
    run = fit(data, latents=3)
    rows = run.traverse(latents=[0]).items[0]
    shown = np.rint(255 * rows).astype(np.uint8).reshape(-1, *data["x"].shape[1:])
    assert {image.tobytes() for image in shown} <= {image.tobytes() for image in data["x"]}
    for row in rows:
        assert (np.diff(run.encode(row)[:, 0]) >= 0).all()


@pytest.mark.parametrize(("amp", "rounding"), [(False, 2e-3), (True, 0.2)])
def test_the_module_and_the_export_give_the_learned_latents(amp, rounding, tmp_path):
    data = specimens(60)
    run = fit(data, saved_network(tmp_path), backbone_size=32, latents=3, amp=amp)
    images = torch.tensor(data["x"][:5]).div(255).requires_grad_()
    expected = torch.tensor(run.encode()[:5, :3])
    z = run.module()(images)
    torch.testing.assert_close(z, expected, atol=rounding, rtol=0)
    assert torch.autograd.grad(z.sum(), images)[0].abs().sum() > 0
    exported = torch.export.load(run.export(tmp_path / "encoder.pt2")).module()
    torch.testing.assert_close(exported(images), expected, atol=rounding, rtol=0)
    torch.testing.assert_close(exported(images), z, atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", [TINY_VIT, "test_resnet.r160_in1k"])
def test_the_last_features_are_timms_own_for_its_own_preprocessing(name, tmp_path):
    file = saved_network(tmp_path, name=name)
    images = torch.rand(2, 3, 160, 160)
    network = timm.create_model(name).eval()
    network.load_state_dict(safetensors.torch.load_file(file))
    network.reset_classifier(0)
    config = timm.data.resolve_model_data_config(network) | {"crop_pct": 1}
    expected = network(timm.data.create_transform(**config)(images))
    found = backbones.pretrained(backbones.find_weights(str(file)), (160, 160))(images)[:, -expected.shape[1] :]
    assert torch.cosine_similarity(found, expected).min() > 0.99999


def test_a_run_refuses_other_weights_and_takes_its_own_from_a_new_place(tmp_path, no_figures):
    file = saved_network(tmp_path)
    others = specimens(6, seed=1)["x"]  # which the cache has not seen, so the weights must be opened
    run = fit(specimens(40), file, backbone_size=32, amp=False, out=tmp_path / "run")
    expected = run.module()(torch.tensor(others) / 255)
    (tmp_path / "moved").mkdir()
    moved = file.rename(tmp_path / "moved" / file.name)
    saved_network(tmp_path, seed=1)
    with pytest.raises(UserError, match="does not have this run's weights"):
        ivae_da.load(tmp_path / "run").encode(others)
    fit(specimens(40), moved, out=tmp_path / "run", resume=True)
    np.testing.assert_allclose(ivae_da.load(tmp_path / "run").encode(others)[:, :LATENTS], expected, atol=0.01)


def test_a_custom_backbone_is_left_alone_and_asked_for_again(tmp_path):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 4, 4), torch.nn.BatchNorm2d(4))
    run = fit(specimens(60), module)
    assert module.training
    assert module[1].num_batches_tracked == 0
    folder = run.save(tmp_path / "run")
    images = specimens(4)["x"]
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
        ({"axes": "principal"}, "use pairs or raw"),
        ({"loss": lambda model, batch: 0}, "takes no loss"),
        ({"backbone": "own"}, "only as a module in Python"),
    ],
)
def test_wrong_settings_are_refused_before_any_download(settings, message, capsys):
    with pytest.raises(UserError, match=message):
        ivae_da.fit(specimens(40), model="features", **settings)
    assert "Fetching" not in capsys.readouterr().err


def test_the_cache_outlasts_a_stop_and_serves_another_policy(tmp_path, monkeypatch, no_figures):
    data = specimens(200, seed=5)
    file = saved_network(tmp_path)
    through_backbone = Features._through_backbone
    batch_sizes = []
    has_stopped = False

    def count_and_stop_once(model, images):
        nonlocal has_stopped
        if sum(batch_sizes) > 100 and not has_stopped:
            has_stopped = True
            raise KeyboardInterrupt
        batch_sizes.append(len(images))
        return through_backbone(model, images)

    monkeypatch.setattr(Features, "_through_backbone", count_and_stop_once)
    with pytest.raises(ivae_da.TrainingStopped, match="--resume"):
        fit(data, file, backbone_size=16, out=tmp_path / "run")
    ivae_da.fit(data, out=tmp_path / "run", resume=True, quiet=True)
    items_and_views = sum(batch_sizes)

    fit(data | {"plate": np.arange(200) % 4}, file, backbone_size=16, ignore="plate")
    assert sum(batch_sizes) == items_and_views

    fit(data, file, backbone_size=16, policy="rotate=20")
    new_views = items_and_views - 200
    assert sum(batch_sizes) == items_and_views + new_views


@pytest.mark.parametrize("channels", [1, 2, 3, 16])
def test_deep_images_of_channels_that_are_no_colours(channels, tmp_path):
    images = np.random.default_rng(0).integers(0, 4000, (30, 20, 20, channels), np.uint16).transpose(0, 3, 1, 2)
    run = fit(images, saved_network(tmp_path), backbone_size=16)
    assert not run.settings["colours"]
    assert run.roles.count("measured") == 3 * channels
    features_per_channel = run.model.backbone(torch.zeros(1, 1, 20, 20)).shape[1]
    assert len(run.model.head.mean) == channels * features_per_channel
    z = run.encode()
    assert np.isfinite(z).all()
    assert z[:, 0].std() > 0.1


def test_measurements_are_those_of_a_known_ellipse():
    y, x = np.mgrid[-32:32, -32:32]
    inside = torch.tensor(((x + y) / 30) ** 2 + ((x - y) / 15) ** 2 < 1)
    area, elongation, solidity, total, mean, spread = measure((0.9 - 0.5 * inside)[None, None], "background", 0.5)[0]
    assert area == pytest.approx(4 * np.pi * 225, rel=0.03)  # the image was resized by 0.5, so 4 times its own area
    assert elongation == pytest.approx(2, rel=0.03)
    assert solidity > 0.93
    assert total == pytest.approx(-0.5 * area)
    assert mean == pytest.approx(0.4)
    assert spread < 1e-6


def test_a_learned_latent_is_named_after_the_measurement_that_it_follows():
    radii = np.random.default_rng(0).uniform(3, 7, (200, 1, 1))
    run = fit(0.6 * (np.hypot(*np.mgrid[-8:8, -8:8]) < radii).astype(np.float32), latents=2)
    assert "area" in run.names
    assert run.model.summary.verdicts[0].measured > 0.5
    assert "(r = " in run.titles[0]


def lit_faces(people=30, lights=10):
    """Return data in which each person has a pattern and each picture a far stronger side light, and those lights."""
    random = np.random.default_rng(0)
    person = np.arange(people).repeat(lights)
    light = random.uniform(-1, 1, len(person))
    faces = torch.nn.functional.interpolate(torch.tensor(random.normal(size=(people, 1, 3, 3))), 12, mode="bilinear")
    images = 0.5 + 0.08 * faces.numpy()[person, 0] + 0.3 * light[:, None, None] * np.linspace(-1, 1, 12)
    return {"x": (images + random.normal(0, 0.01, images.shape)).clip(0, 1), "person": person}, light


@pytest.mark.parametrize("settings", [{"backbone": "pixels"}, {"model": "vae", **TINY, "latents": 6, "steps": 200}])
def test_the_items_of_one_identity_are_pairs_and_what_varies_within_it_has_its_role(settings):
    data, light = lit_faces()
    run = ivae_da.fit(data, same="person", quiet=True, **settings)
    z = run.encode()
    roles = np.array(run.roles)
    read = run.read()
    assert not set(data["person"][read.train]) & set(data["person"][read.test])
    assert explained(light, z[:, roles == "within"]) > 0.9
    assert explained(z[:, roles == "content"][:, :2], np.eye(30)[data["person"]]).min() > 0.85
    assert run.encode(data["x"][:3]).shape == (3, len(roles))
    assert "same person" in run.methods()


def test_a_partner_is_another_item_of_the_identity_on_the_same_side_of_the_split():
    person = np.random.default_rng(0).integers(8, size=80)
    data = ivae_da.load_data({**vectors(80), "person": person, "day": np.arange(80) % 5}, same="person", groups="day")
    for rows in (data.train.repeat(50), data.test.repeat(50)):
        partners = data.partners(rows)
        has_others = np.bincount(person[rows.unique()])[person[rows]] > 1
        assert (person[partners] == person[rows]).all()
        assert set(partners.tolist()) == set(rows.tolist())
        assert ((partners != rows).numpy() == has_others).all()


def test_a_contrast_says_what_ignore_has_erased():
    plate = np.arange(240) // 30
    columns = {"plate": plate, "day": plate // 4, "drug": (np.arange(240) % 30 < 5 + 20 * (plate % 2)).astype(int)}
    run = fit(specimens(240) | columns, ignore="plate")
    words = {by: str(run.contrast(by, unit="none")) for by in ("label", "drug", "day")}
    assert "erased" not in words["label"]
    assert "100% against 0%" in words["label"]
    assert "in part" in words["drug"]
    assert "No clear difference" not in words["drug"]
    assert "wholly" in words["day"]
    assert "cannot tell" in words["day"]
    assert "No clear difference" not in words["day"]
    assert "has erased" in run.methods()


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
        (LINE_ART, {"steps": 1}, "shape", "line art"),
        (LINE_ART, {"steps": 1, "family": "laplace"}, "vae", "no --family"),
        (LINE_ART, {"steps": 1, "policy": "none"}, "vae", "cannot take"),
        (specimens(40), {"backbone": "pixels"}, "features", "microscopy"),
        (specimens(40), {"steps": 1, "width": 8}, "vae", "no --width"),
        (specimens(40), {"steps": 1, "pull": 2.0}, "shape", "no --pull"),
        (vectors(40), {"steps": 1}, "vae", "vectors"),
    ],
)
def test_the_default_model_follows_the_data_and_says_why(data, settings, model, reason, capsys):
    assert ivae_da.fit(data, **settings).settings["model"] == model
    assert reason in next(line for line in capsys.readouterr().err.splitlines() if f"model: {model}, since" in line)


@pytest.mark.parametrize(
    ("data", "chosen", "custom", "model", "refused"),
    [
        (LINE_ART, {}, Custom(augment=torch.clone), "vae", "shape model takes no views of your own"),
        (specimens(40), {"axes": "principal"}, Custom(), "vae", "features model takes no --axes principal"),
        (specimens(40), {"axes": "local"}, Custom(), "shape", "features model takes no --axes local"),
    ],
)
def test_the_default_model_is_one_that_takes_the_chosen_axes_and_views(data, chosen, custom, model, refused):
    choice = choose_model(chosen, ivae_da.load_data(data), custom)
    assert choice.model == model
    assert choice.reason.endswith(refused)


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
