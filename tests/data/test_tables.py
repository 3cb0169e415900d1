"""A table's header, the roles of its columns, and the rows that are not data."""

import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from ivae_da import UserError, load_data
from ivae_da.data.metadata import read_factors
from ivae_da.data.records import Records
from tests.helpers import fit, strokes

V = np.random.default_rng(0).normal(size=(12, 3)).round(3).astype(np.float32)
LINES = [",".join(map(str, row)) for row in V]
KINDS = [f"{line},{'uv'[i % 2]}" for i, line in enumerate(LINES)]


@pytest.fixture
def table(tmp_path):
    def write(*lines):
        (tmp_path / "t.csv").write_text("\n".join(lines) + "\n", "utf-8")
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        (["a,b,c,label", *(f"{i + 1},{line}" for i, line in enumerate(KINDS))], "names come from 'index'"),
        ([",a,b,c", *(f"AAC{i}-1,{line}" for i, line in enumerate(LINES))], "no labels"),
        (["cell,a,b,c", *(f"AAC{i}-1,{line}" for i, line in enumerate(LINES))], "no labels"),
        (["a,b,c,label", "mm,mm,s,", *KINDS], "line 2 is taken as units"),
        (["a,b,c,label", "-,kg,-,-", *KINDS], "line 2 is taken as units"),
        (["a,b,c", "[m],[s],[kg]", *LINES], "line 2 is taken as units"),
        (["Made by,the,lab", "a,b,c", *LINES], "1 title lines"),
        (["# a,b,c", *LINES], "12 vectors"),
        (["# a b c", *(line.replace(",", " ") for line in LINES)], "12 vectors"),
        (["a,b,c,label", *KINDS, "1,2,3,Total", "1,2,3,Mean:"], "left out the last 2"),
        (["a,b,c", *LINES, ",".join(f"{total:.3f}" for total in V.sum(0))], "left out the last 1"),
        (["a,b,c", *LINES[:5], "a,b,c", *LINES[5:]], "1 repeats of the header"),
        (["a,b,c,note", *(f'{line},"two, or\nthree lines"' for line in LINES)], "12 vectors"),
    ],
)
def test_what_is_not_data_is_left_out_and_said(lines, said, table):
    data = load_data(table(*lines))
    assert np.array_equal(data.x, V)
    assert data.columns == ["a", "b", "c"]
    assert said in data.describe()


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        (["a,b,c,label", "0.5,<LOD,<LOD,u", *KINDS], 2),
        (["a,b,c,label", "<LOD,<LOD,<LOD,u", *KINDS], 2),
        (["0.5,<LOD,<LOD", *LINES], 1),
        (["a,b,c,label", *KINDS[:4], '1,2,3,"u', *KINDS], 6),
        (["a,b,c,label", *KINDS[:4], '1,2,3,"u', *KINDS[:3], '1,2,3,v"', *KINDS], 6),
    ],
)
def test_a_faulty_row_is_refused_with_its_line(lines, line, table):
    with pytest.raises(UserError, match=f"line {line} "):
        load_data(table(*lines))


def test_rows_like_a_header_of_numbers_are_kept(table):
    assert load_data(table("0,1,2", "2,1,1", "0,1,2", "1,0,0")).x.tolist() == [[2, 1, 1], [0, 1, 2], [1, 0, 0]]
    assert load_data(table("name,400,410,420", *(f"s{i},{line}" for i, line in enumerate(LINES)))).columns[0] == "400"


def test_missing_labels_are_no_class_and_two_spellings_are_one(table):
    names = ["", "NA", "none", "é", unicodedata.normalize("NFD", "é"), "nan"] * 2
    data = load_data(table("a,b,c,label", *map(",".join, zip(LINES, names))))
    assert (data.classes, data.y[:6].tolist()) == (["none", "é"], [-1, -1, 0, 1, 1, -1])


def test_pixels_go_by_their_names_and_counts_are_no_pixels(table):
    random, x = np.random.default_rng(0), strokes(12, 16, 16)["x"]

    def read(names, rows):
        return load_data(table(",".join(names), *(",".join(map(str, row)) for row in rows)))

    order = random.permutation(256)
    assert np.array_equal(read([f"pixel{i}" for i in order], x.reshape(12, -1)[:, order]).x[:, 0], x)
    assert np.array_equal(read([f"v{i}" for i in range(256)], x.reshape(12, -1)).x[:, 0], x)
    assert read([f"gene{i}" for i in range(64)], random.poisson(2, (40, 64))).shape == (64,)


def named(files):
    return Records(np.empty(len(files)), file_names=files)


@pytest.mark.parametrize("seed", range(12))
def test_measurements_find_their_files_however_those_are_written(seed, table):
    random, files = np.random.default_rng(seed), [f"{'ab'[i % 2]}/{i}.png" for i in range(6)]
    spellings = [str, lambda name: name[2:], lambda name: name[2:-4], lambda name: "C:\\my\\" + name.replace("/", "\\")]
    spell = spellings[seed % 4]
    lines = [f"{spell(files[i])},{['', 'NA', 'x', 'y', 'x', 'y'][i]},{i or ''}" for i in random.permutation(6)]
    found = read_factors(table(f"{['file', 'name', 'id'][seed % 3]},site,size", *lines), named(files), False)
    np.testing.assert_array_equal(found["size"], [np.nan, 1, 2, 3, 4, 5])
    assert found["site"][2:].tolist() == list("xyxy")


def test_files_of_one_name_are_told_apart_or_refused(table):
    files = ["a/0.png", "b/0.png"]
    assert read_factors(table("file,class,v", "0.png,b,2", "0.png,a,1"), named(files), False)["v"].tolist() == [1, 2]
    for lines in (["0.png,2", "0.png,1"], ["0.png,2"], ["a/0.png,1", "c/0.png,2"]):
        with pytest.raises(UserError, match=r"no row for|none of its columns|rows that differ"):
            read_factors(table("file,v", *lines), named(files), False)


FEATURES = pd.DataFrame(
    np.random.default_rng(0).normal(size=(30, 3)).round(3), columns=["area", "refractive_index", "solid"]
)
ROW = np.arange(30)


def saved_every_way(frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    frame.to_parquet(folder / "t.parquet")
    return frame, folder / "t.csv", folder / "t.parquet"


@pytest.mark.parametrize("name", ["ImageNumber", "Metadata_Dose", "cell_id", "sampleID", "Plate", "Parent_Nuclei"])
def test_identifiers_are_left_out_and_kept_as_metadata(name, tmp_path):
    for source in saved_every_way(FEATURES.assign(**{name: 20_000_001 + ROW // 5}), tmp_path):
        data = load_data(source)
        assert data.columns == list(FEATURES)
        assert data.y is None
        assert data.metadata[name][0] == "20000001"
        assert f"columns taken: area, refractive_index, solid; left out: {name}" in data.describe()
        assert load_data(source, columns=f"a*,{name}").columns == ["area", name]


def test_a_run_picks_its_columns_from_any_number_whatever_the_others_hold(tmp_path):
    run = fit(FEATURES.assign(cell_id=ROW), columns="*", condition="none")
    others = pd.DataFrame(np.nan, ROW, [f"gene{i}" for i in range(4200)]).assign(gene0=[1.0, np.inf] * 15)
    frame = pd.concat([others, FEATURES.assign(cell_id=ROW).iloc[:, ::-1]], axis=1)
    frame.to_csv(tmp_path / "t.csv", index=False)
    for source in (frame, tmp_path / "t.csv"):
        np.testing.assert_allclose(run.encode(source), run.encode(), atol=1e-5)


def test_comments_of_any_length_and_anywhere_are_skipped(table):
    comments = [f'# note {i}: 1, 2, 3, "open' for i in range(400)]
    data = load_data(table(*comments, "", "a,b,c", *LINES[:4], "# paused", *LINES[4:], "# end"))
    assert np.array_equal(data.x, V)
    assert data.columns == ["a", "b", "c"]
    with pytest.raises(UserError, match="line 403 has 'x'"):
        load_data(table(*comments, "a,b,c", LINES[0], "1,x,3", *LINES))


@pytest.mark.parametrize("index", [None, "cell"])
def test_pandas_levels_of_columns_are_one_header(index, tmp_path):
    columns = pd.MultiIndex.from_tuples([("nose", "x"), ("nose", "y"), ("tail", "x")])
    pd.DataFrame(V, pd.RangeIndex(12, name=index), columns).to_csv(tmp_path / "t.csv")
    data = load_data(tmp_path / "t.csv")
    assert np.array_equal(data.x, V)
    assert data.columns == ["nose_x", "nose_y", "tail_x"]


def test_parquet_keeps_its_decimals_indexes_and_partitions(tmp_path):
    frame = FEATURES.assign(
        area=[Decimal(str(area)) for area in FEATURES.area], donor=ROW // 5, site=ROW % 2, day=ROW // 15
    )
    frame.set_index(["donor", "site"]).to_parquet(tmp_path / "parts", partition_cols=["day"])
    data = load_data(tmp_path / "parts", groups="donor", label_column="day")
    np.testing.assert_allclose(data.x, FEATURES, atol=1e-6)
    assert np.array_equal(data.groups, ROW // 5)
    assert np.array_equal(data.y, ROW // 15)
