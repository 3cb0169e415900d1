"""The manual agrees with the code: its generated pages are current, its links lead somewhere, and its flags exist."""

import json
import re
from pathlib import Path

import pytest

from docs import generate
from ivae_da.cli.parser import build_parser
from ivae_da.settings import MODELS
from ivae_da.store.commands import read_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "checkpoints" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EVERY_PAGE = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())

FLAG = r"(?<![\w-])--[a-z][a-z0-9-]*"
FLAGS_OF_OTHER_PROGRAMS = {"--logdir", "--nproc-per-node"}  # of TensorBoard and torchrun


def read(path):
    return path.read_text(encoding="utf-8")


def without_code_blocks(text):
    return re.sub(r"(?ms)^```.*?^```", "", text)


def links_in(text):
    """Return the targets of the links and pictures in Markdown, apart from those on the web."""
    text = re.sub(r"`[^`\n]*`", "", without_code_blocks(text))
    text = re.sub(r"(?m)^    .*", "", text)  # indented code
    targets = re.findall(r"(?<!\\)\[[^\[\]]*\]\(([^)\s]+)\)", text) + re.findall(r'(?:src|href)="([^"]+)"', text)
    return [target for target in targets if "://" not in target]


def anchors_in(text):
    """Return the anchor that GitHub gives to each heading."""
    headings = re.findall(r"(?m)^#+ (.*)", without_code_blocks(text))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(text, page):
    """Return the links in the `text` of `page` whose file or heading does not exist."""
    broken = []
    for link in links_in(text):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors_in(read(target))):
            broken.append(link)
    return broken


def flags_by_command():
    parsers = build_parser()._subparsers._group_actions[0].choices
    return {name: set(parser._option_string_actions) for name, parser in parsers.items()}


@pytest.mark.parametrize("name", generate.PAGES)
def test_the_generated_page_is_current(name, monkeypatch):
    monkeypatch.delitem(MODELS, "no-pairs", raising=False)  # which an experiment adds, once another test imports it
    is_current = read(generate.DOCS / name) == generate.PAGES[name]()  # pytest would take long to show the difference
    assert is_current, f"docs/{name} is out of date; run `make reference`"


def test_the_page_of_flags_has_every_flag():
    assert set().union(*flags_by_command().values()) - {"-h"} <= set(re.findall(FLAG, generate.flags_page()))


def test_every_public_name_has_a_docstring():
    entries = [entry for section in generate.api_sections().values() for entry in section]
    assert {"fit", "Run.encode", "Contrast.sentences", "mcc", "covariance"} <= {entry.name for entry in entries}
    assert [entry.name for entry in entries if not entry.docstring] == []


@EVERY_PAGE
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(read(page), page) == []


def test_the_notebooks_links_lead_to_a_file_and_a_heading():
    notebook = ROOT / "examples" / "folder-to-latents.ipynb"
    cells = json.loads(read(notebook))["cells"]
    text = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown")
    assert links_in(text)
    assert broken_links(text, notebook) == []


def test_a_broken_link_is_noticed():
    text = '[good](#limits), [`a`](gone.md), [b](docs/tutorial.md#gone) and <img src="gone.png">'
    assert broken_links(text, ROOT / "README.md") == ["gone.md", "docs/tutorial.md#gone", "gone.png"]


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in links_in(read(ROOT / "README.md"))}
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} - linked == set()


@EVERY_PAGE
def test_every_flag_on_the_page_exists(page):
    known = FLAGS_OF_OTHER_PROGRAMS.union(build_parser()._option_string_actions, *flags_by_command().values())
    for script in [*(ROOT / "experiments").rglob("*.py"), *(ROOT / "examples").glob("*.py")]:
        known.update(re.findall(rf'add_argument\(\s*"({FLAG})"', read(script)))
    assert set(re.findall(FLAG, read(page))) - known == set()


@EVERY_PAGE
def test_every_command_on_the_page_exists_and_takes_its_flags(page):
    flags = flags_by_command()
    # A command begins an indented line or follows a backtick. It ends at a comment, a backtick or the line's end.
    for command, rest in re.findall(r"(?m)(?:^ {4}|`)ivae-da ([a-z][a-z-]*)([^#`\n]*)", read(page)):
        assert command in flags
        assert set(re.findall(FLAG, rest)) <= flags[command], f"ivae-da {command}{rest}"


def test_the_researchers_example_runs(tmp_path, monkeypatch):
    (code,) = re.findall(r"(?s)```python\n(.*?)```", read(ROOT / "docs" / "researchers.md"))
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code.replace("steps=300", "steps=5, width=16"), names)
    assert names["z"].shape == (5000, 24)
    assert names["images"].shape == (8, 1, 28, 28)
    assert names["prior"].mean.shape == (8, 24)
    assert (tmp_path / "figures" / "latent-03.png").exists()


def test_the_references_settings_file_is_valid(tmp_path):
    (text,) = re.findall(r"(?s)```toml\n(.*?)```", read(ROOT / "docs" / "reference.md"))
    (tmp_path / "settings.toml").write_text(text)
    expected = {"data": "sample", "model": "vae", "latents": 16, "batch_size": 128}
    assert read_settings(tmp_path / "settings.toml") == expected
