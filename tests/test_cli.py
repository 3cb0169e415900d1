"""The command line: its help, its messages, and whole commands from the input files to the output."""

import argparse
import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import ivae_da
from ivae_da.cli import main
from ivae_da.cli.flags import reading_parser
from ivae_da.cli.parser import build_parser
from ivae_da.settings import data_fields, model_fields
from ivae_da.store.commands import read_settings, repeat_command
from tests.helpers import TINY, TINY_FLAGS, strokes


def command_parsers():
    """Return the parser of each command, by the command's name."""
    return build_parser()._subparsers._group_actions[0].choices


def flags_listed_in(help_text):
    """Return the flags that have an entry of their own in this help, in order."""
    return re.findall(r"(?m)^  (--[\w-]+)", help_text)


def flag_of(setting):
    return "--" + setting.replace("_", "-")


@pytest.mark.parametrize(("flag", "listed"), [("--help", "--policy"), ("--help-reading", "--masks")])
def test_help_does_not_import_torch_or_numpy(flag, listed):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ivae_da", "train", flag],
        capture_output=True,
        text=True,
        check=True,
    )
    assert listed in result.stdout
    assert "torch" not in result.stderr
    assert "numpy" not in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="asks GNU's OpenMP")
@pytest.mark.parametrize(
    ("words", "sleeps"), [(["-m", "ivae_da", "check", "no-run"], True), (["-c", "from ivae_da import Policy"], False)]
)
def test_the_command_lets_idle_threads_sleep_and_an_import_changes_nothing(words, sleeps, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    environment = os.environ | {"OMP_DISPLAY_ENV": "VERBOSE"}
    told = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True).stderr
    assert "GOMP_SPINCOUNT" in told
    assert ("GOMP_SPINCOUNT = '1000'" in told) == sleeps


def test_a_folder_of_images_goes_from_training_to_a_csv_of_latents(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for i, image in enumerate(strokes(30, 20, 24)["x"]):
        path = Path("photos", ["=1+1", 'né, "b"'][i % 2], f"{i:02d}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    Path("settings.toml").write_text('data = "photos"\nimage-size = 10\nminutes = 99\nseed = 4\n')
    assert "runs/photos-1/figures/sheet-1.png" in cli("train", "--config", "settings.toml", "--steps", 5, *TINY_FLAGS)
    run = Path("runs/photos-1")
    drawn = {path.name for path in (run / "figures").iterdir()}
    assert {"preview.png", "spectrum.png", "sheet-1.png", "latent-03.png"} <= drawn

    cli("encode", run, "--out", "z.npy")
    cli("encode", run, "--data", "photos", "--out", "z.csv")
    header, *rows = csv.reader(Path("z.csv").read_text("utf-8-sig").splitlines())
    assert header == ["file", "label", "z1", "z2", "z3"]
    assert rows[0][:2] == ["'=1+1/00.png", "'=1+1"]  # the apostrophe keeps a spreadsheet from running the name
    assert rows[-1][1] == 'né, "b"'
    assert np.array_equal(np.array([row[2:] for row in rows], np.float32), np.load("z.npy"))
    for name in ("z.npy", "z.csv"):
        cli("decode", run, "--latents", name, "--out", "x.npy")
        assert np.array_equal(np.load("x.npy"), ivae_da.load(run).decode(np.load("z.npy")))

    # Both ways of repeating a run give the same weights.
    cli(*shlex.split(repeat_command(ivae_da.load(run).record, None, None)[0])[1:], "--out", "by-command")
    cli("train", "--config", run / "config.json", "--out", "by-file")
    weights = (run / "weights.safetensors").read_bytes()
    assert Path("by-command/weights.safetensors").read_bytes() == weights
    assert Path("by-file/weights.safetensors").read_bytes() == weights


def test_traverse_and_sample_need_no_data_and_take_any_image(trained, tmp_path, cli):
    run = ivae_da.load(trained).save(tmp_path / "run")
    (run / "config.json").write_text(json.dumps(json.loads((run / "config.json").read_text()) | {"data": "gone.npz"}))
    Image.fromarray(strokes(1, 200, 150)["x"][0]).convert("RGB").save(tmp_path / "mine.jpg")
    written = cli("traverse", run, "--latents", "3,1", "--format", "pdf").split()
    assert [Path(path).name for path in written] == ["sheet-1.pdf", "latent-03.pdf", "latent-01.pdf"]
    assert (run / "figures" / "chosen" / "sheet-1.pdf").read_bytes().startswith(b"%PDF")
    animation = cli("traverse", run, "--top", 2, "--format", "gif", "--image", tmp_path / "mine.jpg").strip()
    with Image.open(animation) as gif:
        assert gif.n_frames == 16
    cli("sample", run, "--image", tmp_path / "mine.jpg")
    cli("sample", run, "--image", tmp_path / "mine.jpg", "--count", 5, "--out", tmp_path / "views.npy")
    views = np.load(tmp_path / "views.npy")
    assert views.shape == (1, 5, 1, 12, 12)
    assert views.std(1).max() > 0.01
    assert "has not been checked" in Path(cli("report", run).strip()).read_text()


def test_augment_moments_and_regress(strokes_file, tmp_path, cli):
    common = ["--data", strokes_file, "--policy", "rotate=30"]
    assert Image.open(cli("augment", "--data", strokes_file, "--out", tmp_path / "fig3.png").strip()).width > 300
    cli("moments", *common, "--out", tmp_path / "m.npz")
    expected = ivae_da.moments.mean_and_variance(
        torch.from_numpy(strokes(300)["x"][:, None]) / 255, ivae_da.Policy("rotate=30")
    )
    for key, values in zip(("mean", "variance"), expected):
        np.testing.assert_allclose(np.load(tmp_path / "m.npz")[key], values, atol=1e-6)
    assert (tmp_path / "m.png").exists()
    for flags in ([], ["--samples", 3, "--ridge", 0]):
        result = json.loads(cli("regress", *common, "--size", 200, "--precision", 0.001, "--json", *flags))
        assert 90 < result["accuracy"] <= 100
        assert result["views_needed"] > 1


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --data nowhere.npz", "no such file"),
        ("train --data emnist-dgits", "emnist-digits"),
        ("train --data {data} --policy spin=3", "unknown term 'spin'"),
        ("train --data {data} --out {run}", "already holds a run"),
        ("train --data {data} --out {data}", "not an empty folder"),
        ("train --data {data} --model gan", "invalid choice"),
        ("train --data {data} --steps -1", "at least 0"),
        ("train --data {data} --config {data}", "not valid TOML or JSON"),
        ("train --resume", "--out"),
        ("traverse nowhere", "holds no run"),
        ("traverse {run} --latents 9", "3 latents"),
        ("encode {run} --data sample --out z.npy", "trained on (1, 12, 12)"),
        ("encode {run} --out z.txt", ".npy or .csv"),
        ("decode {run} --latents {data} --out x.npy", "strokes.npz"),
        ("moments --data {data} --out {data}", "would be lost"),
        ("regress --data {data} --size 9999", "more than the 270"),
    ],
)
def test_a_mistake_exits_2_with_one_message_and_loses_nothing(
    command, message, trained, strokes_file, tmp_path, refused, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    watched = [strokes_file, trained / "config.json", trained / "weights.safetensors"]
    before = [path.read_bytes() for path in watched]
    assert message in refused(*command.format(run=trained, data=strokes_file).split())
    assert [path.read_bytes() for path in watched] == before
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(12))
def test_settings_files_read_alike_however_they_are_saved(seed, tmp_path):
    random = np.random.default_rng(seed)
    settings = {**TINY, "policy": "rotate=5", "amp": True, "data": "café"}
    spelled = {name.replace("_", random.choice(["_", "-"])): value for name, value in settings.items()}
    as_toml = "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in spelled.items())
    text = as_toml if seed % 2 else json.dumps(spelled, indent=1)
    text = text.replace("\n", random.choice(["\n", "\r\n", "\n\n"]))
    (tmp_path / "settings").write_bytes(text.encode(random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    assert read_settings(tmp_path / "settings") == settings


def test_a_built_wheel_works_outside_the_checkout(strokes_file, tmp_path):
    root = Path(__file__).parents[1]
    source = tmp_path / "source"
    site = tmp_path / "site"
    shutil.copytree(root / "ivae_da", source / "ivae_da")
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(root / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")
    script = f"""
import ivae_da
from ivae_da.cli import main
assert "site" in ivae_da.__file__.split("/")
assert main(["train", "--data", {str(strokes_file)!r}, "--steps", "2", "--out", "run", *{TINY_FLAGS}]) == 0
assert main(["traverse", "run"]) == 0
assert main(["report", "run"]) == 0
"""
    subprocess.run([sys.executable, "-c", script], cwd=site, check=True)
    assert (site / "run" / "report.html").exists()


def test_the_help_lists_every_command_once():
    listed = re.findall(r"(?m)^  ([a-z][a-z-]+) ", build_parser().format_help())
    assert sorted(listed) == sorted(command_parsers())
    assert len(listed) == 27


def test_the_help_of_train_leads_with_a_few_flags():
    from_first_group = command_parsers()["train"].format_help().partition("most people need only these:")[2]
    flags = flags_listed_in(from_first_group.partition("\n\n")[0])
    assert flags[:3] == ["--data", "--out", "--model"]
    assert len(flags) < 10


@pytest.mark.parametrize("command", ["train", "paper"])
def test_the_help_of_training_lists_every_setting_in_a_named_group(command):
    text = command_parsers()[command].format_help()
    assert set(map(flag_of, model_fields())) <= set(flags_listed_in(text))
    assert "other settings:" not in text


def test_the_flags_of_reading_are_accepted_beside_data_and_stay_out_of_the_help():
    reading_flags = set(map(flag_of, data_fields()))
    shown_anyway = {"train": {"--metadata", "--groups", "--same"}, "paper": {"--same"}, "compare": {"--same"}}
    reading = {name: parser for name, parser in command_parsers().items() if "--data" in parser._option_string_actions}
    del reading["train-decoder"]  # its --data only says where the run's own data is now
    assert len(reading) == 19
    for name, parser in reading.items():
        listed = flags_listed_in(parser.format_help())
        assert reading_flags <= parser._option_string_actions.keys()
        assert reading_flags & set(listed) == shown_anyway.get(name, set())
        assert "--help-reading" in listed


@pytest.mark.parametrize("command", [[], ["train"], ["contrast"]])
def test_help_reading_lists_each_flag_of_reading_once_and_needs_no_other_argument(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([*command, "--help-reading"])
    assert stop.value.code == 0
    assert sorted(flags_listed_in(capsys.readouterr().out)) == sorted(map(flag_of, data_fields()))


def test_the_help_of_every_flag_with_a_value_gives_its_default():
    for parser in [*command_parsers().values(), reading_parser()]:
        for action in parser._actions:
            if action.option_strings and action.nargs != 0 and action.help != argparse.SUPPRESS:
                expected = "(required)" if action.required else "(default"
                assert expected in action.help, (parser.prog, action.option_strings)
