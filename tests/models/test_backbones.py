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
        (lambda weights: {f"backbone.{key}": each for key, each in weights.items()}, "lacks"),
        (lambda weights: {key: each for key, each in weights.items() if key != "bn1.running_var"}, "bn1.running_var"),
        (lambda weights: weights | {"layer1.9.conv1.weight": torch.ones(1)}, "further keys"),
    ],
)
def test_weights_that_do_not_fit_are_refused(change, cause, tmp_path):
    safetensors.torch.save_file(
        change(timm.create_model("test_resnet").state_dict()), tmp_path / "test_resnet.safetensors"
    )
    with pytest.raises(UserError, match=cause):
        fit(tmp_path / "test_resnet.safetensors", backbone_size=32)


@pytest.mark.parametrize("classes", [0, 7])
def test_any_classifier_is_dropped_and_a_link_to_a_blob_keeps_its_name(classes, tmp_path):
    weights = timm.create_model("test_resnet", num_classes=classes).state_dict()
    safetensors.torch.save_file(weights, tmp_path / "1f2e3d")
    (link := tmp_path / "test_resnet.safetensors").symlink_to("1f2e3d")
    run = ivae_da.load(fit(link, backbone_size=32).save(tmp_path / "run"))
    assert run.model.backbone.network.conv1[0].weight.equal(weights["conv1.0.weight"])


def test_another_config_gets_no_cached_features_and_does_not_serve_an_earlier_run(tmp_path):
    save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    earlier, config = fit(tmp_path, backbone_size=32), json.loads((tmp_path / "config.json").read_text())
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
    network, seen = timm.create_model(name, num_classes=0, **arguments).eval(), []
    backbone = backbones.Pretrained(network, (100, 100), {})
    first = next(each for each in network.modules() if isinstance(each, torch.nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    found = backbone(torch.rand(1, 3, 16, 16))
    assert (backbone.setup.size, backbone.setup.features) == ([size, size], features)
    assert list(seen[0].shape[2:]) == [size, size]
    if "mean patch" in features:
        patches = network.forward_features(seen[0])[:, network.num_prefix_tokens :]
        assert torch.cosine_similarity(found, network.fc_norm(patches.mean(1))) > 0.9999


def test_a_network_of_a_fixed_size_refuses_another_and_the_methods_give_its_own(tmp_path):
    safetensors.torch.save_file(
        timm.create_model("efficientvit_m0").state_dict(), path := tmp_path / "efficientvit_m0.safetensors"
    )
    with pytest.raises(UserError, match="at 224 pixels; drop --backbone-size"):
        fit(path, backbone_size=112)
    assert "of the network efficientvit_m0" in (methods := fit(path).methods())
    assert "taken at 224 pixels" in methods


def damage_entries(file):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE rows SET value = zeroblob(length(value))")


@pytest.mark.parametrize("damage", [damage_entries, lambda file: file.write_bytes(b"no database" * 999)])
def test_a_damaged_cache_is_computed_again_and_then_serves(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    calls, images = [], torch.rand(3, 1, 4, 4)
    cached = Cached(lambda batch: calls.append(len(batch)) or batch.flatten(1), str(tmp_path))
    cached(images)
    damage(next(tmp_path.rglob("*.sqlite")))
    for _ in range(2):
        assert cached(images).equal(images.flatten(1))
    assert calls == [3, 3]


def test_a_cache_that_cannot_be_written_lasts_until_the_exit(tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    calls, images = [], torch.rand(3, 1, 4, 4)
    cached = Cached(lambda batch: calls.append(len(batch)) or batch.flatten(1), str(tmp_path))
    for _ in range(2):
        assert cached(images).equal(images.flatten(1))
    assert calls == [3]
