"""The store returns a result only for the inputs that it was made from, and survives damage."""

import json
from dataclasses import dataclass

import pytest

import ivae_da
from tests.helpers import fit, strokes


@dataclass
class Note:
    """The smallest result, which borrows the map's file so that a run folder keeps it."""

    text: str
    inputs: dict

    file_name = "map.json"

    def to_bytes(self):
        return json.dumps(vars(self)).encode()

    @staticmethod
    def parse(stored):
        return Note(**stored)


NOTE = Note("first", {"items": "abc", "size": False})


@pytest.fixture
def run(tmp_path):
    return ivae_da.load(fit(strokes(40), steps=0).save(tmp_path / "run"))


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, NOTE),
        ({"items": "abc", "size": False}, NOTE),
        ({"items": "abc", "size": None}, NOTE),
        ({"items": "xyz", "size": False}, None),
        ({"size": True}, None),
    ],
)
def test_a_result_is_found_only_by_its_own_inputs(asked, expected, run):
    run.results.put(NOTE)
    assert run.results.get("map.json", Note.parse, **asked) == expected
    assert ivae_da.load(run.place).results.get("map.json", Note.parse, **asked) == expected


def test_a_run_without_a_folder_keeps_results_until_it_is_saved(tmp_path):
    run = fit(strokes(40), steps=0)
    assert run.results.get("map.json", Note.parse) is None
    run.results.put(NOTE)
    assert ivae_da.load(run.save(tmp_path / "run")).results.get("map.json", Note.parse) == NOTE


@pytest.mark.parametrize("content", ["{", "3", '{"other": 1}'])
def test_a_damaged_result_is_left_out_with_a_warning(content, run):
    for name in ("map.json", "contrast.json"):
        (run.place / name).write_text(content)
    run = ivae_da.load(run.place)
    with pytest.warns(UserWarning, match=r"map\.json is damaged"):
        assert run.results.get("map.json", Note.parse) is None
    with pytest.warns(UserWarning, match=r"contrast\.json is damaged"):
        assert "we compared" not in run.methods().lower()


def test_two_open_copies_of_a_run_never_overwrite_each_others_earlier_kinds(run):
    other = ivae_da.load(run.place)
    run.results.put_earlier_kinds(NOTE)
    other.results.put_earlier_kinds(Note("second", {}))
    files = sorted((run.place / "earlier-kinds").iterdir())
    assert [json.loads(file.read_text())["text"] for file in files] == ["first", "second"]
