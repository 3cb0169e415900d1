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

# Words that the page's first screen must do without.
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


def indices_in(words):
    """Return the indices, from 0, of the latents in words such as "Latents 1, 4-6 (names)"."""
    indices = []
    for span in re.match(r"Latents? ([\d, -]+\d|\d)", words)[1].split(", "):
        first, _, last = span.partition("-")
        indices += range(int(first) - 1, int(last or first))
    return indices


def parsed(path):
    return BeautifulSoup(path.read_text(), "html.parser")


def assert_page_and_methods_follow_the_table(run, page):
    statuses = run.latents.status.to_dict()
    entries = page.select("#trust [data-status]")
    assert {i: entry["data-status"] for entry in entries for i in indices_in(entry.text)} == statuses
    assert [badge.text for badge in page.select(".latent .status")] == list(statuses.values())[:20]
    for entry in entries:
        assert MEANINGS[entry["data-status"]] in entry.text
        assert ("May be" in entry.text) == (entry["data-status"] in USABLE)
    first_screen = " ".join(part.text for part in page.select("header, #answers > p, #trust"))
    assert not re.search(THEORY, first_screen)

    learned = run.latents.status[run.latents.role != "measured"].value_counts()
    paragraph = run.methods().split("\n\n")[1]
    clauses = re.search(r"learned latents, (.*?)\.( [A-Z]|$)", paragraph)[1].split("; ")
    assert sorted(int(clause.split()[0]) for clause in clauses) == sorted(learned)


@pytest.mark.parametrize("name", RUNS)
def test_the_table_the_page_the_check_and_the_methods_give_one_status(name, tmp_path, no_figures):
    make, settings = RUNS[name]
    run = fit(make(200), **settings)
    assert_page_and_methods_follow_the_table(run, parsed(run.report(tmp_path / "page.html")))
    check = run.check(repeat=name in ("equivariant", "vae"))
    page = parsed(run.report(tmp_path / "page.html"))
    assert_page_and_methods_follow_the_table(run, page)

    statuses = run.latents.status.to_dict()
    lines = [re.match(r"(Latent.*?): ([a-z ]+)\. ", line) for line in check.summary.trust.splitlines()]
    assert {i: line[2] for line in lines if line for i in indices_in(line[1])} == statuses
    for latent in check.latents:
        assert latent.status == statuses[latent.index]
    allowed = {"follows it": ["identified"], "follows it only on average": ["on average"]}
    for term, index in run.model.pinned.items():
        assert statuses[index] in allowed.get(check[f"pinned.{term}"].verdict, ["fails", "inactive"])
    has_failed = name == "collapsed" or check.summary.trained == "no"
    assert ("nothing on this page may be reported" in page.text) == has_failed
    assert all(explanation.text.strip() for explanation in page.select(".explanation"))


def advice_on(path):
    """Return the commands that a page advises, each once."""
    return list(dict.fromkeys(advice.text for advice in parsed(path).select(".advice")))


@pytest.mark.parametrize("name", ["equivariant", "features", "collapsed"])
def test_every_piece_of_advice_runs_as_it_is_pasted(name, tmp_path, monkeypatch, no_figures):
    """The data lies outside the working folder, where the page may not name it."""
    table = write_wells(tmp_path / "far", count=12)
    table.assign(plate=np.arange(len(table)) % 2).to_csv(tmp_path / "far" / "cells.csv", index=False)
    blank = tmp_path / "far" / "cells" / "w00_00.png"
    Image.open(blank).point(lambda _: 0).save(blank)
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
    assert {"check", "contrast", "kinds", "outliers"} <= {shlex.split(command)[1] for command in commands}
    for command in commands:
        program, *words = shlex.split(command)
        if words[0] == "train" and name != "features" and "--steps" not in command:
            words.append("--steps=5")  # the default would take long
        assert program == "ivae-da"
        assert "far" not in command
        assert main(words) == 0, command


def test_a_run_in_memory_is_advised_in_python(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    run = fit(strokes(120) | {"plate": np.arange(120) // 60}, kinds=2, steps=40)
    run.contrast("label", unit="none")
    calls = advice_on(run.report("page.html"))
    run.check()
    calls += advice_on(run.report("page.html"))
    for call in calls:
        eval(call.replace("ivae_da.fit(", "fit("), {"run": run, "fit": fit})
    assert len(calls) >= 4


def test_the_advice_mends_vectors_that_their_noise_has_drowned(no_figures):
    random = np.random.default_rng(0)
    x = random.normal(size=(1200, 3)) @ random.normal(size=(3, 8)) + random.normal(0, 0.1, (1200, 8))
    run = ivae_da.fit(x, policy="noise=0.1", scaling="whiten", quiet=True)
    summary = run.check().summary
    assert summary.trained != "yes"
    assert eval(summary.advice[0], {"run": run, "ivae_da": ivae_da}).check().summary.trained == "yes"


def test_where_plate_and_treatment_coincide_the_first_screen_says_so_on_a_dark_phone(tmp_path, opened):
    table = write_wells(tmp_path)
    table.assign(plate=table.treatment.map({"control": "A", "drug": "B"})).to_csv(tmp_path / "cells.csv", index=False)
    run = ivae_da.fit(tmp_path / "cells", metadata=tmp_path / "cells.csv", backbone="pixels", quiet=True)
    assert not run.contrast("treatment", unit="well", batch="plate").findings
    page = opened(run.report(tmp_path / "page.html"), viewport={"width": 390, "height": 800}, color_scheme="dark")
    (said,) = page.locator(".found").all()
    assert said.inner_text().startswith("The plate and the treatment coincide")
    assert said.bounding_box()["y"] < 600
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert "Compared with" not in page.inner_text("body")
