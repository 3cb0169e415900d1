"""Commands lose nothing that the user has, and refuse work that cannot fit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ivae_da
from ivae_da import machine
from ivae_da.cli import outputs
from ivae_da.machine import GIB
from tests.helpers import TINY_FLAGS, fit, strokes, write_pictures

X = strokes(60)["x"]
# Runs a command in a process that can write no file over 512 bytes. The imports come first, since they may write too.
SMALL_FILES = """
import resource, sys
from ivae_da.cli import main, using
resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))
sys.exit(main(sys.argv[1:]))
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "command",
    [
        "moments --data photos --out photos/a/0.npz",
        "augment --data photos --out photos/a/2.png",
        "augment --data photos --out link.png",
        "encode run --out writers.npy",
        "decode run --latents z.npy --out writers.npy",
        "sample run --image photos/a/0.png --out photos/b/1.png",
    ],
)
def test_an_input_is_never_overwritten(command, refused):
    write_pictures(Path("photos"), X, "{label}/{i}.png")
    Path("link.png").symlink_to("photos/a/4.png")
    np.save("writers.npy", np.arange(60) // 6)
    fit("photos", groups="writers.npy", join="order", steps=0).save("run")
    assert "would be lost" in refused(*command.split())


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
def test_a_failed_write_exits_1_and_keeps_the_old_file():
    np.save("x.npy", X)
    fit("x.npy").save("run")
    Path("z.npy").write_bytes(b"good")
    result = subprocess.run([sys.executable, "-c", SMALL_FILES, "encode", "run", "--out", "z.npy"], capture_output=True)
    assert result.returncode == 1
    assert result.stderr.count(b"\n") == 1
    assert Path("z.npy").read_bytes() == b"good"


def test_later_checks_lose_nothing_and_name_their_data(cli, no_figures):
    for name, seed in (("own", 0), ("other", 1)):
        np.save(f"{name}.npy", strokes(100, seed=seed)["x"])
    for seed, folder in enumerate(["run", "first/peer", "second/peer"]):
        fit("own.npy", seed=seed, steps=200, width=64).save(folder)
    np.savetxt("age.csv", ivae_da.load("run").encode()[:, 1], header="age", comments="")
    first = json.loads(cli("check", "run", "--against", "first/peer", "--json"))
    cli("check", "run", "--factors", "age.csv")
    assert ivae_da.load("run").last_check.latents[0].reproduces == first["latents"][0]["reproduces"]
    for _ in range(2):
        cli("check", "run", "--against", "second/peer")
    stored = Path("run/check.json").read_bytes()
    cli("report", "run", "--data", "other.npy", "--out", "x.html")
    assert "held-out items of other.npy" in Path("x.html").read_text()
    assert Path("run/check.json").read_bytes() == stored

    run = ivae_da.load("run")
    check = run.last_check
    keys = [line.key for line in check.lines]
    assert (check.data, len(check.correlations)) == ("own.npy", 4)
    assert "against_3.strong" not in keys
    first_values = {line["key"]: line["value"] for line in first["lines"]}
    assert check["against_2.strong"].value == first_values["against_1.strong"]  # the earlier comparison moved down
    assert "measured.age" in keys
    assert "age" in run.traverse().titles[1]


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
@pytest.mark.parametrize("name", [b"J\xf6rg_{i}.png", b"caf\xe9 {label}/{i}.png"])
def test_names_that_are_not_utf_8_work(name, cli):
    write_pictures(Path("photos"), X, os.fsdecode(name))
    cli("train", "--data", "photos", "--out", "run", "--steps", 1, *TINY_FLAGS)
    cli("encode", "run", "--out", "z.csv")
    assert name[:4].decode("latin-1") in Path("z.csv").read_text("utf-8-sig")


@pytest.mark.filterwarnings("error:Glyph")  # Matplotlib warns of each box that it draws
def test_a_name_gets_a_font_that_has_it_and_a_key():
    names = ["plain", "a\N{MATHEMATICAL SCRIPT CAPITAL A}"]  # which the default font lacks
    fit({"x": X, "y": np.array(names * 30)}, out="run")
    assert Path("run/figures/row-names.txt").read_text("utf-8") == f"#1: {names[1]}\n"


def test_two_commands_never_pick_one_folder():
    with outputs.new_run_folder("x") as first, outputs.new_run_folder("x") as second:
        assert first != second
    assert not Path("runs").exists()


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --data {data} --width 1000000", "--width 1000000"),
        ("train --data {data} --depth 1000000", "--depth 1000000"),
        ("train --data {data} --batch-size 1000000", "--batch-size 1000000"),
        ("train --data {data} --seed 12345678901234567890123", "below 2^31"),
        ("sample {run} --image one.npy --count 1000000000", "--count"),
        ("sample {run} --image one.npy --count 1000000000 --out views.npy", "--count"),
        ("sample {run} --image one.npy --seed 12345678901234567890123", "64 bits"),
        ("augment --data {data} --out x.png --seed 12345678901234567890123", "64 bits"),
        ("regress --data {data} --samples 1 --seed 12345678901234567890123", "64 bits"),
        ("regress --data classes.npz", "40,000 classes"),
        ("train --data {data} --model flow --prior views --policy none", "a policy other than none"),
    ],
)
def test_what_cannot_fit_or_work_is_refused_first(command, message, trained, strokes_file, refused, monkeypatch):
    monkeypatch.setattr(machine, "usable_bytes", lambda: 7 * GIB)
    np.save("one.npy", X[:1])
    np.savez("classes.npz", x=np.zeros((40_000, 8, 8), np.uint8), y=np.arange(40_000))
    assert message in refused(*command.format(run=trained, data=strokes_file).split())
