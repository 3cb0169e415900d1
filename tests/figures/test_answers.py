"""The page gives one answer for each latent, in plain words, and advice that runs."""

import re
import shlex

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image

import ivae_da
from ivae_da.checks.statuses import MEANINGS, USABLE
from ivae_da.cli import main
from ivae_da.settings import MODELS
from tests.helpers import TINY, fit, specimens, strokes, vectors
from tests.projects import write_wells

THEORY = r"(?i)theorem|prior|jacobian|identif|pinned|PCA|variance|held.out|MCC|posterior|spectrum|noise floor|rank"
PINNED = {"policy": "translate=0.1,stretch=0.15", "steps": 100, "learning_rate": 0.008, "latents": 9}
RUNS = {
    **{name: (strokes, {"model": name, "steps": 60, "width": 32}) for name in MODELS},
    "equivariant": (strokes, PINNED | {"model": "equivariant"}),
    "shape": (strokes, PINNED | {"model": "shape"}),
    "features": (specimens, {"backbone": "pixels", **dict.fromkeys(TINY)}),
    "vectors": (vectors, {"steps": 100}),
    "collapsed": (strokes, {"learning_rate": 1e-9}),
}


def numbers_in(words):
    """Those of "Latents 1, 4-6 (names)", from 0."""
    spans = [list(map(int, each.split("-"))) for each in re.match(r"Latents? ([\d, -]+\d|\d)", words)[1].split(", ")]
    return [number - 1 for span in spans for number in range(span[0], span[-1] + 1)]


@pytest.mark.parametrize("name", RUNS)
def test_the_table_the_page_the_check_and_the_methods_give_one_status(name, tmp_path, no_figures):
    make, settings = RUNS[name]
    run = fit(make(200), **settings)
    for check in (lambda: None, lambda: run.check(repeat=name in ("equivariant", "vae"))):
        checked, page = check(), BeautifulSoup(run.report(tmp_path / "page.html").read_text(), "html.parser")
        statuses = run.latents.status.to_dict()
        said = {i: each["data-status"] for each in page.select("#trust [data-status]") for i in numbers_in(each.text)}
        assert said == statuses and [each.text for each in page.select(".latent .status")] == [*statuses.values()][:20]
        for each in page.select("#trust [data-status]"):
            assert MEANINGS[each["data-status"]] in each.text and ("May be" in each.text) == (
                each["data-status"] in USABLE
            )
        assert not re.search(THEORY, " ".join(each.text for each in page.select("header, #answers > p, #trust")))
        learned = run.latents.status[run.latents.role != "measured"].value_counts()
        counts = re.search(r"learned latents, (.*?)\. [A-Z]|learned latents, (.*)", run.methods().partition("\n")[0])
        assert sorted(int(each.split()[0]) for each in (counts[1] or counts[2]).split("; ")) == sorted(learned)
    lines = [re.match(r"(Latent.*): ([a-z ]+)\. ", line) for line in checked.summary.trust.splitlines()]
    assert {i: line[2] for line in lines if line for i in numbers_in(line[1])} == statuses
    assert all(statuses[each.index] == each.status for each in checked.latents)
    for term, index in run.model.pinned.items():
        allowed = {"follows it": ["identified"], "follows it only on average": ["on average"]}
        assert statuses[index] in allowed.get(checked[f"pinned.{term}"].verdict, ["fails", "inactive"])
    assert ("nothing on this page may be reported" in page.text) == (
        name == "collapsed" or checked.summary.trained == "no"
    )
    assert all(each.text.strip() for each in page.select(".explanation"))


def advice_on(path):
    return list(dict.fromkeys(each.text for each in BeautifulSoup(path.read_text(), "html.parser").select(".advice")))


@pytest.mark.parametrize("name", ["equivariant", "features", "collapsed"])
def test_every_piece_of_advice_runs_as_it_is_pasted(name, tmp_path, monkeypatch, no_figures):
    """The data lies outside the working folder, where the page may not name it."""
    table = write_wells(tmp_path / "far", count=12)
    table.assign(plate=np.arange(len(table)) % 2).to_csv(tmp_path / "far" / "cells.csv", index=False)
    Image.open(blank := tmp_path / "far" / "cells" / "w00_00.png").point(lambda _: 0).save(blank)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr("ivae_da.checks.advice.SHORT", 10)
    settings = RUNS[name][1] | ({"steps": 30, "latents": 22} if name == "equivariant" else {})
    run = fit(
        tmp_path / "far" / "cells", metadata=tmp_path / "far" / "cells.csv", out="it's a run", kinds=3, **settings
    )
    run.contrast("treatment", unit="well")
    commands = advice_on(run.report())
    run.check()
    commands = list(dict.fromkeys(commands + advice_on(run.report())))
    assert {"check", "contrast", "kinds", "outliers"} <= {shlex.split(each)[1] for each in commands}
    for command in commands:
        program, *words = shlex.split(command)
        is_long = words[0] == "train" and name != "features" and "--steps" not in command
        assert program == "ivae-da" and "far" not in command and main(words + ["--steps=5"] * is_long) == 0, command


def test_a_run_in_memory_is_advised_in_python(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    run = fit(strokes(120) | {"plate": np.arange(120) // 60}, kinds=2, steps=40)
    run.contrast("label", unit="none")
    calls = advice_on(run.report("page.html"))
    run.check()
    for call in (calls := calls + advice_on(run.report("page.html"))):
        eval(call.replace("ivae_da.fit(", "fit("), {"run": run, "fit": fit})
    assert len(calls) >= 4


def test_the_advice_mends_vectors_that_their_noise_has_drowned(no_figures):
    random = np.random.default_rng(0)
    x = random.normal(size=(1200, 3)) @ random.normal(size=(3, 8)) + random.normal(0, 0.1, (1200, 8))
    run = ivae_da.fit(x, policy="noise=0.1", scaling="whiten", quiet=True)
    assert (summary := run.check().summary).trained != "yes"
    assert eval(summary.advice[0], {"run": run, "ivae_da": ivae_da}).check().summary.trained == "yes"


def test_where_plate_and_treatment_coincide_the_first_screen_says_so_on_a_dark_phone(tmp_path, opened):
    table = write_wells(tmp_path)
    table.assign(plate=table.treatment.map({"control": "A", "drug": "B"})).to_csv(tmp_path / "cells.csv", index=False)
    run = ivae_da.fit(tmp_path / "cells", metadata=tmp_path / "cells.csv", backbone="pixels", quiet=True)
    assert not run.contrast("treatment", unit="well", batch="plate").findings
    page = opened(run.report(tmp_path / "page.html"), viewport={"width": 390, "height": 800}, color_scheme="dark")
    (said,) = page.locator(".found").all()
    assert said.inner_text().startswith("The plate and the treatment coincide") and said.bounding_box()["y"] < 600
    assert page.evaluate("document.documentElement.scrollWidth") == 390 and "Compared with" not in page.inner_text(
        "body"
    )
