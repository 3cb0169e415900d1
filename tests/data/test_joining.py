"""Each item gets the row that is about it, and each flag means what it says."""

import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ivae_da import UserError, load_data
from tests.helpers import strokes, write_pictures
from tests.projects import save

X = strokes(24)["x"]
WELLS = [(row, column) for column in (1, 2, 10) for row in "ABCF"]


@pytest.fixture
def joined(tmp_path):
    """A function that joins a table to files, and asserts that each file gets its value of `truths` from it."""

    def read(truths, table, name="map.csv", **options):
        for i, file in enumerate(truths):
            save(tmp_path / "cells" / file, X[i % 24])
        if table is not None:
            pd.DataFrame(table).to_csv(tmp_path / name, index=False)
        data = load_data(tmp_path / "cells", metadata=tmp_path / name, **options)
        column = data.metadata.get("truth", data.metadata.get("treatment"))
        assert dict(zip(data.file_names, column)) == truths
        return data

    return read


def truth(*parts):
    return "is " + "-".join(map(str, parts))


NAMINGS = [
    "{r}{c:02}_s1_{n}.png",
    "plate1_{r}{c}_{n}.png",
    "{r}{c:02}/{n}.png",
    "exp 3/Well{r}{c:02}_Seq000{n}.tif",
    "MFGTMP_{r}{c:02}f0{n}.png",
    "{r} - {c}(fld {n}).png",
    "crop{n}_{r}{c:03}.png",
]


@pytest.mark.parametrize("seed", range(14))
def test_a_row_for_each_well_serves_all_its_crops(seed, joined):
    random = np.random.default_rng(seed)
    spell = ["{}{}", "{}{:02}", "{}-{}"][random.integers(3)].format
    truths = {NAMINGS[seed % 7].format(r=r, c=c, n=n): truth(r, c) for r, c in WELLS for n in (1, 2)}
    table = pd.DataFrame([(spell(r, c), truth(r, c), c % 2 + 1) for r, c in WELLS], columns=["Well", "truth", "dose"])
    table = table.sample(frac=1, random_state=seed).assign(id=range(1, 13))
    said = joined(truths, table.assign(Well=table.Well.str.lower()) if seed % 2 else table).describe()
    assert "joined by 'Well'" in said
    assert " has Well " in said


def test_wells_of_several_plates_and_rows_apart_from_columns(joined):
    truths = {f"plate{p}/{r}{c:02}_{n}.png": truth(p, r, c) for p in (1, 2) for r, c in WELLS for n in (1, 2)}
    rows = [(p, r, c, truth(p, r, c)) for r, c in WELLS for p in (2, 1)]
    table = pd.DataFrame(rows, columns=["plate", "row", "column", "truth"])
    assert len(joined(truths, table, groups="plate,well").group_names) == 24
    of_first_plate = {name: value if "plate1" in name else "" for name, value in truths.items()}
    with pytest.warns(UserWarning, match="24 items have no row"):
        joined(of_first_plate, table[table.plate == 1])
    with pytest.raises(UserError, match="rows that differ"):
        joined(truths, table.drop(columns="plate"))


def test_a_plate_drawn_as_a_grid(joined, tmp_path):
    grid = pd.DataFrame({c: [truth(r, c) for r in "ABC"] for c in range(1, 5)}, index=list("ABC"))
    grid.to_csv(tmp_path / "map.csv")
    joined({f"{r}{c:02}.png": truth(r, c) for r in "ABC" for c in range(1, 5)}, None)


@pytest.mark.parametrize(
    ("naming", "column"),
    [("cell{}.png", "cell"), ("img_{:03}.png", "number"), ("{}.png", "id"), ("p1_m{}_7.png", "mouse")],
)
def test_numbers_find_their_files_in_any_order(naming, column, joined):
    numbers = np.random.default_rng(0).permutation(np.arange(1, 21))
    joined({naming.format(n): truth(n) for n in numbers}, {column: numbers, "truth": list(map(truth, numbers))})


def test_what_is_ambiguous_is_refused_and_join_settles_it(joined):
    truths = {f"{a}_{b}.png": truth(a) for a in range(1, 5) for b in range(1, 5)}
    table = {"animal": [4, 3, 2, 1], "truth": list(map(truth, [4, 3, 2, 1]))}
    with pytest.raises(UserError, match=r"more than one way.*--join"):
        joined(truths, table)
    joined(truths, table, join=r"animal=^(\d)_")


@pytest.mark.parametrize("column", [{}, {"cell": range(1, 13)}, {"index": range(12)}])
def test_named_items_are_never_joined_in_order_unasked(column, joined):
    truths = {name: truth(name[4:-4]) for name in sorted(f"cell{n}.png" for n in range(12))}
    table = {**column, "truth": list(truths.values())}
    with pytest.raises(UserError, match="--join order"):
        joined(truths, table)
    assert "by the order" in joined(truths, table, join="order").describe()


def test_items_without_names_follow_a_column_that_knows_better(tmp_path):
    order, path = np.random.default_rng(0).permutation(24), tmp_path / "t.csv"

    def truths(source, table, **options):
        pd.DataFrame(table).to_csv(path, index=False)
        return load_data(source, metadata=path, **options).metadata["truth"].astype(int).tolist()

    assert truths(X, {"row": order, "truth": order}) == list(range(24))
    assert truths(X, {"id": order + 1, "truth": order}, join="id") == list(range(24))
    with pytest.raises(UserError, match="--join id or --join order"):
        truths(X, {"id": order + 1, "truth": order})
    fields = {"x": X, "field": np.arange(24) // 6}
    assert truths(fields, {"Field": [3, 2, 1, 0], "truth": [3, 2, 1, 0]}) == fields["field"].tolist()
    with pytest.raises(UserError, match="disagrees"):
        truths(fields, {"field": order // 6, "truth": order})


def test_a_workbook_as_people_lay_it_out(joined, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Stained on Monday"])
    sheet = book.create_sheet("map")
    for row in (["Plate map"], [], ["well", "truth", "dose"], ["A1", "NA", 1.0], ["A2", None, 0.5], ["B1", "drug", 2]):
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    sheet.merge_cells("A1:C1")
    book.save(tmp_path / "map.xlsx")
    truths = {"A01.png": "NA", "A02.png": "NA", "B01.png": "drug"}
    assert joined(truths, None, "map.xlsx").metadata["dose"].tolist() == ["1", "0.5", "2"]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "map.xlsx")
    with pytest.raises(UserError, match="2 of its sheets"):
        joined(truths, None, "map.xlsx")
    (tmp_path / "map.xlsx").write_bytes(b"PK not a workbook")
    with pytest.raises(UserError, match="cannot be opened as a workbook"):
        joined(truths, None, "map.xlsx")


def test_a_workbook_of_numbers_is_data(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=["a", "b", "c"])
    frame.to_excel(tmp_path / "t.xlsx")
    np.testing.assert_allclose(load_data(tmp_path / "t.xlsx").x, frame, rtol=1e-6)


@pytest.mark.parametrize("index", [["file"], ["plate", "well"], None])
def test_a_parquet_files_key_may_be_its_index(index, joined, tmp_path):
    rows = [(f"p{p}_{r}{c}.png", f"p{p}", f"{r}{c}", truth(p, r, c)) for r, c in WELLS for p in (2, 1)]
    table = pd.DataFrame(rows, columns=["file", "plate", "well", "truth"])
    indexed = table.set_index(index or ["file"])[["truth"]]
    if index is None:
        indexed = indexed.rename_axis(None)
    indexed.to_parquet(tmp_path / "t.parquet")
    joined(dict(zip(table.file, table.truth)), None, "t.parquet")


def test_one_long_cell_takes_no_room_in_the_others(tmp_path):
    pd.DataFrame({"group": "a", "note": ["x" * 5000, *["ok"] * 2999]}).to_csv(tmp_path / "t.csv", index=False)
    tracemalloc.start()
    data = load_data(np.random.default_rng(0).random((3000, 2)), metadata=tmp_path / "t.csv", label_column="note")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(data.metadata["note"][0]) == 5000
    assert peak < 3000 * 5000  # a quarter of one column of that width


@pytest.mark.parametrize("axis", [np.arange(400, 600, 10), np.linspace(4000, 650, 20), np.geomspace(30, 900, 20)])
@pytest.mark.parametrize("names", [False, True])
def test_wavelengths_head_their_spectra(axis, names, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((30, 20)), [f"s{i}" for i in range(30)], axis)
    frame.rename_axis("sample").to_csv(tmp_path / "t.csv", index=names)
    np.testing.assert_allclose(load_data(tmp_path / "t.csv").x, frame, rtol=1e-6)


def test_a_rising_row_among_its_like_is_an_item_and_a_doubtful_one_is_asked_about(tmp_path):
    values, path = 100 * np.random.default_rng(0).random((30, 20)), tmp_path / "t.csv"
    np.savetxt(path, values.cumsum(1), delimiter=",")
    assert len(load_data(path)) == 30
    np.savetxt(path, np.vstack([np.arange(5, 105, 5), values]), delimiter=",")
    with pytest.raises(UserError, match="--header or --no-header"):
        load_data(path)
    assert [len(load_data(path, header=header)) for header in (True, False)] == [30, 31]


def excluded(folder, path):
    return load_data(folder, exclude=path).excluded_names()


@pytest.mark.parametrize("seed", range(12))
def test_only_flagged_rows_are_left_out_however_the_table_is_cut_and_saved(seed, tmp_path):
    random, folder = np.random.default_rng(seed), write_pictures(tmp_path / "cells", X)
    rows, flags = random.permutation(24)[: random.integers(1, 20)], random.random(24) < seed / 11
    words = np.where(
        flags, random.choice(["yes", "Yes", "TRUE", "1"], 24), random.choice(["no", "No", "FALSE", "0", ""], 24)
    )
    table = pd.DataFrame({"row": rows, "file": [f"{i:02}.png" for i in rows], "Flagged": words[rows]})
    path = tmp_path / f"bad.{('csv', 'xlsx', 'parquet', 'tsv')[seed % 4]}"
    if path.suffix == ".xlsx":
        table.to_excel(path)
    elif path.suffix == ".parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, sep=";" if path.suffix == ".csv" else "\t", index=False)
    assert excluded(folder, path) == [f"{i:02}.png" for i in sorted(rows[flags[rows]])]


def test_exclusions_name_wells_and_refuse_what_is_unclear(tmp_path):
    folder, path = write_pictures(tmp_path / "cells", X, "{label}01_{i:02}.png"), tmp_path / "bad.csv"
    path.write_text("well\nB1\n")
    assert excluded(folder, path) == [f"b01_{i:02}.png" for i in range(1, 24, 2)]
    for text, message in {
        "file,flagged\na01_00.png,maybe\n": "neither yes nor no",
        "file,keep\na01_00.png,no\na01_02.png,yes\n": "call it `flagged`",
        "a01_00.png,no\na01_02.png,yes\n": "no header",
        "a01_01.png\n": "is no item's name",
    }.items():
        path.write_text(text)
        with pytest.raises(UserError, match=message):
            excluded(folder, path)
