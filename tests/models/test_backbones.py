"""timm's networks with random weights: how they are loaded, described and cached."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from timm.models._hub import save_for_hf

import ivae_da
from ivae_da import UserError
from ivae_da.models import backbones
from ivae_da.models.cache import Cached
from tests.helpers import specimens

IMAGES = specimens(30)["x"]


def fit(backbone, **settings):
    return ivae_da.fit(IMAGES, backbone=backbone, amp=False, quiet=True, **settings)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: {f"backbone.{key}": value for key, value in weights.items()}, "lacks"),
        (lambda weights: {key: weights[key] for key in weights if key != "bn1.running_var"}, "bn1.running_var"),
        (lambda weights: weights | {"layer1.9.conv1.weight": torch.ones(1)}, "further keys"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, cause, tmp_path):
    file = tmp_path / "test_resnet.safetensors"
    safetensors.torch.save_file(change(timm.create_model("test_resnet").state_dict()), file)
    with pytest.raises(UserError, match=cause):
        fit(file, backbone_size=32)


@pytest.mark.parametrize("classes", [0, 7])
def test_any_classifier_is_dropped_and_a_link_to_a_blob_keeps_its_name(classes, tmp_path):
    weights = timm.create_model("test_resnet", num_classes=classes).state_dict()
    safetensors.torch.save_file(weights, tmp_path / "1f2e3d")
    link = tmp_path / "test_resnet.safetensors"
    link.symlink_to("1f2e3d")
    run = ivae_da.load(fit(link, backbone_size=32).save(tmp_path / "run"))
    assert run.model.backbone.network.conv1[0].weight.equal(weights["conv1.0.weight"])


def test_another_config_gets_no_cached_features_and_does_not_serve_an_earlier_run(tmp_path):
    save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    earlier = fit(tmp_path, backbone_size=32)
    config = json.loads((tmp_path / "config.json").read_text())
    config["pretrained_cfg"]["mean"] = [0.1, 0.2, 0.3]
    (tmp_path / "config.json").write_text(json.dumps(config))
    run = fit(tmp_path, backbone_size=32)
    np.testing.assert_allclose(run.encode()[:, :24], run.module()(torch.tensor(IMAGES) / 255).detach(), atol=0.01)
    with pytest.raises(UserError, match="has the mean"):
        earlier.encode(specimens(4, seed=9)["x"])


@pytest.mark.parametrize(
    ("name", "arguments", "size", "features"),
    [
        ("test_vit", {}, 96, "the class token after blocks 4, 5 and 6"),
        ("test_resnet", {}, 100, "the pooled output of the last layer"),
        ("vit_small_patch16_dinov3", {"depth": 1}, 256, "the mean patch token of the last block"),
        ("eva02_tiny_patch14_224", {"depth": 1}, 224, "the mean patch token of the last block"),
        ("swin_tiny_patch4_window7_224", {"depths": [1, 1, 1, 1]}, 224, "the pooled output of the last layer"),
    ],
)
def test_the_setup_says_what_the_network_saw_and_gave(name, arguments, size, features):
    network = timm.create_model(name, num_classes=0, **arguments).eval()
    backbone = backbones.Pretrained(network, (100, 100), {})
    seen = []
    first_layer = next(layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d))
    first_layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    found = backbone(torch.rand(1, 3, 16, 16))
    assert backbone.setup.features == features
    assert backbone.setup.size == [size, size]
    assert list(seen[0].shape[2:]) == [size, size]
    if "mean patch" in features:
        patches = network.forward_features(seen[0])[:, network.num_prefix_tokens :]
        assert torch.cosine_similarity(found, network.fc_norm(patches.mean(1))) > 0.9999


def test_a_network_of_a_fixed_size_refuses_another_and_the_methods_give_its_own(tmp_path):
    path = tmp_path / "efficientvit_m0.safetensors"
    safetensors.torch.save_file(timm.create_model("efficientvit_m0").state_dict(), path)
    with pytest.raises(UserError, match="at 224 pixels; drop --backbone-size"):
        fit(path, backbone_size=112)
    methods = fit(path).methods()
    assert "of the network efficientvit_m0" in methods
    assert "taken at 224 pixels" in methods


def damage_entries(file):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE rows SET value = zeroblob(length(value))")


def damage_file(file):
    file.write_bytes(b"no database" * 999)


def cached_flatten(name):
    """Return a cached function that flattens images, and a list that gets the size of each batch that it computes."""
    batch_sizes = []

    def flatten(images):
        batch_sizes.append(len(images))
        return images.flatten(1)

    return Cached(flatten, name), batch_sizes


@pytest.mark.parametrize("damage", [damage_entries, damage_file])
def test_a_damaged_cache_is_computed_again_and_then_serves(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    images = torch.rand(3, 1, 4, 4)
    cached, batch_sizes = cached_flatten(str(tmp_path))
    cached(images)
    damage(next(tmp_path.rglob("*.sqlite")))
    for _ in range(2):
        assert cached(images).equal(images.flatten(1))
    assert batch_sizes == [3, 3]


def test_a_cache_that_cannot_be_written_lasts_until_the_exit(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    images = torch.rand(3, 1, 4, 4)
    cached, batch_sizes = cached_flatten(str(tmp_path))
    for _ in range(2):
        assert cached(images).equal(images.flatten(1))
    assert batch_sizes == [3]
