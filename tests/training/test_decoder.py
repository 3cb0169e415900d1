"""Training a decoder for a features run, and all that the run can then draw."""

import shutil
import signal

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ivae_da
from ivae_da import UserError
from ivae_da.analysis.contrast.design import Design
from ivae_da.analysis.contrast.illustrations import mean_difference
from ivae_da.analysis.drawn import kept_decoder, path_among
from ivae_da.checks.decoder import share_of_copies
from ivae_da.models.decoder import Decoder
from ivae_da.training.decoding import DecoderTrainer
from tests.helpers import fit, specimens, strokes, write_pictures


def features_run(data, **settings):
    return ivae_da.fit(data, model="features", backbone="pixels", latents=4, quiet=True, **settings)


@pytest.fixture(scope="module")
def without_decoder(tmp_path_factory):
    """The folder of a run on specimens, of which class 1 has a dark nucleus."""
    folder = tmp_path_factory.mktemp("decoder")
    np.savez(folder / "cells.npz", **specimens(400))
    return features_run(folder / "cells.npz", kinds=2).save(folder / "run")


@pytest.fixture(scope="module")
def with_decoder(without_decoder):
    folder = shutil.copytree(without_decoder, without_decoder.with_name("trained"))
    ivae_da.load(folder).train_decoder(steps=200, quiet=True, device="cpu", amp=False)
    return folder


@pytest.fixture
def folder(without_decoder, tmp_path):
    return shutil.copytree(without_decoder.parent, tmp_path / "copy") / "run"


@pytest.fixture
def run(with_decoder, tmp_path):
    return ivae_da.load(shutil.copytree(with_decoder.parent, tmp_path / "copy") / "trained")


def centre_level(images):
    return images[..., 7:9, 7:9].mean((-3, -2, -1))


def test_the_latents_and_the_kinds_stay_as_they_were(without_decoder, with_decoder):
    for name in ("weights.safetensors", "kinds.safetensors", "config.json"):
        assert (with_decoder / name).read_bytes() == (without_decoder / name).read_bytes()


def test_drawn_cells_have_the_nucleus_of_their_originals(run):
    data = run.read()
    drawn = run.decode(run.encode(split="test"))
    assert np.corrcoef(centre_level(drawn), centre_level(data.items(data.test).numpy()))[0, 1] > 0.8
    np.testing.assert_array_equal(run.reconstruct(split="test"), drawn)
    np.testing.assert_allclose(run.decode(run.encode(split="test", raw=True), raw=True), drawn, atol=0.01)
    assert abs(run.decode(run.encode(split="test"), seed=1) - drawn).max() > 0.05


def test_an_edit_passes_through_the_image_itself(run):
    images = run.read().items(slice(0, 2)).numpy()
    traversal = run.traverse(latents=[0], image=images, steps=7)
    np.testing.assert_array_equal(traversal.items[0, :, 3], images)
    assert abs(traversal.items[0, :, 0] - traversal.items[0, :, -1]).max() > 0.1
    assert "drawn by a decoder, not real" in traversal.figure(range(1)).axes[0].get_xlabel()


def test_an_interpolation_ends_in_both_images_and_samples_differ(run):
    first, last = run.read().items(slice(0, 2)).numpy()
    way = run.interpolate(first, last, 5)
    np.testing.assert_allclose(way[[0, -1]], [first, last], atol=1e-3)
    samples = run.sample(first, 3)
    assert samples.shape == (1, 3, *first.shape)
    assert abs(samples[0, 0] - samples[0, 1]).max() > 0.05


def test_a_row_like_a_class_stays_within_it_and_one_from_it_does_not(run):
    z, y = run.encode(), run.read().y.numpy()
    latent = int(abs(np.corrcoef(y, z[:, :4].T)[0, 1:]).argmax())
    for real in (False, True):
        within = run.traverse(latents=[latent], rows=["1"], real=real)
        across = run.traverse(latents=[latent], rows=["1"], spread="data", real=real)
        assert (within.row_names, across.row_names) == (["like 1"], ["from 1"])
        assert (within.is_items, within.is_drawn) == (real, not real)
        assert np.ptp(centre_level(within.items)) < 0.7 * np.ptp(centre_level(across.items))


def test_a_path_keeps_to_a_curve_that_a_straight_line_would_leave(run):
    along = torch.linspace(-1, 1, 1000)
    members = torch.zeros(1000, len(run.spectrum))
    members[:, :4] = torch.stack([along, along.square(), along, -along], 1)
    path = path_among(run.model, members, members[500], 0, torch.linspace(-2, 2, 5))
    np.testing.assert_allclose(path[:, 0], np.linspace(-0.954, 0.954, 5), atol=0.01)
    np.testing.assert_allclose(path[:, 1], path[:, 0].square(), atol=0.3)
    assert path[[0, -1], 1].min() > 0.6


def test_the_check_scores_the_pictures_beside_the_control_and_marks_what_they_miss(run):
    check = run.check()
    assert check["drawn.read_back"].value > check["drawn.read_back"].not_told
    assert check["drawn.copies"].verdict == "no sign of copying"
    assert max(latent.drawing.follows for latent in check.latents if latent.drawing) > 0.5
    assert ivae_da.load(run.place).last_check.latents[0].drawing == check.latents[0].drawing

    check.latents[1].drawing.follows = 0.1
    assert "not followed" in str(check)
    assert "hardly follow" in run.traverse(latents=[1], rows=1).figure(range(1)).axes[0].get_xlabel()
    page = run.report().read_text()
    assert "Drawn by a decoder, not real" in page
    assert "They hardly follow this latent" in page
    assert "Lipman" in run.methods()

    run.train_decoder(steps=201, quiet=True)
    assert "drawn.read_back" not in [line.key for line in ivae_da.load(run.place).last_check.lines]


def test_the_checks_answers_warn_of_a_decoder_that_copies(run, monkeypatch):
    assert "near copies" not in run.check().summary.trust
    training = run.read().items(run.read().train)
    monkeypatch.setattr(Decoder, "draw", lambda _, z, *rest: training[torch.arange(len(z)) % len(training)])
    assert "near copies of training images" in run.check().summary.trust


def test_turned_copies_are_found_and_blurred_pictures_are_none():
    training, fresh = torch.rand(2, 50, 1, 8, 8)
    symmetries = [(turns, False) for turns in range(4)]
    assert share_of_copies(training.rot90(1, (2, 3)) + 0.05 * torch.randn_like(training), training, symmetries) == 1
    assert share_of_copies(fresh, training, symmetries) == 0
    assert share_of_copies(0.5 + 0.01 * fresh, training, symmetries) == 0


def test_a_contrast_draws_the_controls_with_the_effect(run, tmp_path):
    contrast = run.contrast("label", unit="none")
    real, drawn = contrast.galleries["drawn effects"]
    assert (centre_level(drawn) < centre_level(real) - 0.05 * real.max()).mean() > 0.8
    assert tmp_path / "drawn.png" in contrast.save(tmp_path)


def test_the_average_effect_is_taken_within_batches_and_counts_each_unit_once():
    group, unit, batch = np.array([[0, 0, 0], [1, 1, 0], [1, 1, 0], [1, 2, 0], [0, 3, 1], [1, 4, 1], [1, 5, 2]]).T
    values = np.array([[0.0], [1], [1], [3], [10], [14], [100]])
    assert mean_difference(values, Design.of(group, unit, batch), 1) == pytest.approx([3])


def test_an_interrupted_training_goes_on_to_the_same_weights(folder, without_decoder, monkeypatch, cli):
    unbroken = ivae_da.load(shutil.copytree(without_decoder, folder.with_name("unbroken")))
    unbroken.train_decoder(steps=12, quiet=True, device="cpu")
    advance = DecoderTrainer.advance

    def interrupted(trainer):
        if trainer.step == 6:
            signal.raise_signal(signal.SIGINT)
        return advance(trainer)

    with monkeypatch.context() as patch:
        patch.setattr(DecoderTrainer, "advance", interrupted)
        with pytest.raises(ivae_da.TrainingStopped, match="stopped at step 7; go on with `ivae-da train-decoder"):
            ivae_da.load(folder).train_decoder(steps=12, quiet=True, device="cpu")
    assert not ivae_da.load(folder).has_trained_decoder
    assert "drawn.png" in cli("train-decoder", folder, "--device", "cpu")
    resumed = kept_decoder(ivae_da.load(folder))
    torch.testing.assert_close(resumed.flow.state_dict(), kept_decoder(unbroken).flow.state_dict(), rtol=0, atol=0)

    events = EventAccumulator(str(folder / "tensorboard" / "decoder")).Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [7, 12]
    assert events.Tags()["images"] == ["decoder/real_above_drawn_from_13_latents"]


def test_a_larger_budget_goes_on_and_other_settings_need_a_restart(folder):
    run = ivae_da.load(folder)
    assert run.train_decoder(steps=2, quiet=True)
    assert not run.train_decoder(quiet=True)
    assert run.train_decoder(minutes=0.02, quiet=True)
    assert kept_decoder(run).steps > 2
    with pytest.raises(UserError, match="begun with size"):
        run.train_decoder(size=8, quiet=True)
    run.train_decoder(size=8, steps=1, restart=True, quiet=True)
    assert run.decode(run.encode()[:2]).shape == (2, 3, 8, 8)
    assert run.traverse(1, image=run.read().items(slice(0, 1))).items.shape[-2:] == (16, 16)


def test_a_run_without_a_folder_keeps_its_decoder_when_saved(tmp_path):
    run = features_run(np.random.default_rng(0).integers(256, size=(40, 5, 12, 10), dtype=np.uint8))
    run.train_decoder(steps=2, quiet=True)
    run.train_decoder(steps=3, quiet=True)
    opened = ivae_da.load(run.save(tmp_path / "run"))
    np.testing.assert_array_equal(opened.decode(run.encode()[:2]), run.decode(run.encode()[:2]))
    assert kept_decoder(opened).steps == 3
    assert opened.traverse(2).items.shape[3:] == (5, 12, 10)  # it needs no data
    assert not run.refit_axes("raw").has_trained_decoder


def test_what_cannot_be_decoded_is_refused(folder, tmp_path, refused):
    assert "train-decoder" in refused("reconstruct", folder, "--out", tmp_path / "x.npy")
    assert "limits" in refused("train-decoder", folder, "--size", 1000)
    assert "not both" in refused("train-decoder", folder, "--steps", 5, "--minutes", 1)
    other = write_pictures(tmp_path / "other", specimens(20)["x"].transpose(0, 2, 3, 1))
    assert "not the data" in refused("train-decoder", folder, "--data", other)
    with pytest.raises(UserError, match="has a decoder already"):
        fit(strokes(40), model="vae").train_decoder()


def test_a_damaged_decoder_gives_a_warning_and_real_items(run):
    (run.place / "decoder.safetensors").write_bytes(b"damaged")
    with pytest.warns(UserWarning, match="damaged"):
        assert ivae_da.load(run.place).traverse(1).is_items
