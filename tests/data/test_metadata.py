"""Tables about the items."""

import warnings

import numpy as np
import pandas as pd
import pytest

from ivae_da import load_data
from ivae_da.errors import UserError
from tests.helpers import strokes, write_pictures

X = strokes(24)["x"]
FACTS = pd.DataFrame(
    {"file": [f"{i:02d}.png" for i in range(24)], "well": [f"0{i // 4}" for i in range(24)], "drug": ["né", "=b"] * 12}
)


@pytest.fixture
def photos(tmp_path):
    return write_pictures(tmp_path / "photos", X)


@pytest.mark.parametrize("seed", range(12))
def test_a_table_joins_by_name_however_it_is_saved(seed, photos):
    random, path = np.random.default_rng(seed), photos / "facts.csv"
    names = [FACTS.file, FACTS.file.str[:-4], "C:\\lab\\" + FACTS.file][seed % 3]
    shuffled = FACTS.assign(file=names, dose=np.arange(24) / 2).sample(frac=1, random_state=seed)
    separator, decimal = [(",", "."), (";", ","), ("\t", ".")][random.integers(3)]
    shuffled.to_csv(
        path, sep=separator, decimal=decimal, index=False, encoding=random.choice(["utf-8-sig", "utf-16", "cp1252"])
    )
    data = load_data(photos, metadata=path, label_column="drug", groups="well")
    assert data.label_names(data.rows()) == list(FACTS.drug)
    assert np.array_equal(data.groups, np.arange(24) // 4)
    assert list(data.metadata["well"]) == list(FACTS.well)
    assert data.metadata["dose"][3] == "1.5"


def test_what_does_not_match_is_counted_and_named(photos):
    pd.concat([FACTS[1:], FACTS[5:6].assign(drug="other"), FACTS[:1].assign(file="lost.png")]).to_csv(
        photos / "facts.csv", index=False
    )
    with pytest.warns(
        UserWarning, match=r"2 items have no row.*00.png, 05.png.*1 names are in several.*1 rows.*lost.png"
    ):
        data = load_data(photos, metadata=photos / "facts.csv", label_column="drug")
    assert data.y[[0, 5]].tolist() == [-1, -1]
    with (
        pytest.raises(UserError, match="'dose' is not among the columns well, drug"),
        warnings.catch_warnings(action="ignore"),
    ):
        load_data(photos, metadata=photos / "facts.csv", label_column="dose")


def test_without_names_a_table_joins_by_row(tmp_path):
    FACTS[["drug"]].to_csv(tmp_path / "facts.csv", index=False)
    assert list(load_data(X, metadata=tmp_path / "facts.csv").metadata["drug"]) == list(FACTS.drug)
    with pytest.raises(UserError, match=r"24 rows.*20 items"):
        load_data(X[:20], metadata=tmp_path / "facts.csv")


def test_groups_may_be_a_table_of_names(photos):
    FACTS[["file", "well"]][::-1].to_csv(photos / "wells.csv", index=False)
    assert np.array_equal(load_data(photos, groups=photos / "wells.csv").groups, np.arange(24) // 4)


def test_a_table_of_file_names_is_data(photos):
    FACTS[::-1].to_csv(photos / "facts.csv", index=False)
    data = load_data(photos / "facts.csv", label_column="drug")
    assert np.array_equal(data.x[:, 0], X[::-1])
    assert data.metadata["well"][0] == "05"
    assert data.classes == ["=b", "né"]
