"""CSV files with any delimiter, decimal mark and encoding."""

import numpy as np
import pytest

from ivae_da import UserError, load_data
from tests.helpers import strokes


def write(path, rows, header, random):
    """Write the table with a random mix of the ways that people save it."""
    delimiter = random.choice([",", ";", "\t"])
    mark = "," if delimiter == ";" and random.random() < 0.7 else "."
    quote = random.choice(["", '"'])
    lines = [delimiter.join(quote + str(cell).replace(".", mark) + quote for cell in row) for row in header + rows]
    if random.random() < 0.5:
        lines.insert(random.integers(2, len(lines)), random.choice(["", delimiter * 3]))
    if random.random() < 0.5:
        lines.insert(0, random.choice(["Exported data", "Survey of 2024", f"sep={delimiter}"]))
    text = random.choice(["\n", "\r\n"]).join(lines) + random.choice(["", "\n\n"])
    path.write_bytes(text.encode(random.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])))
    return path


@pytest.mark.parametrize("seed", range(60))
def test_any_spelling_of_vectors_gives_the_same_data(seed, tmp_path):
    random = np.random.default_rng(seed)
    x = (random.normal(size=(8, random.integers(2, 6))) * 10.0 ** random.integers(-6, 4)).astype(np.float32)
    classes = ["café", "tea"] if random.random() < 0.5 else []
    rows = [[*row, classes[i % 2]] if classes else list(row) for i, row in enumerate(x)]
    header = [[f"v{i}" for i in range(len(rows[0]))]] if random.random() < 0.5 else []
    data = load_data(write(tmp_path / "table.csv", rows, header, random))
    assert np.array_equal(data.x, x)
    assert data.classes == classes


@pytest.mark.parametrize("seed", range(20))
def test_any_spelling_of_the_kaggle_layout_gives_the_same_images(seed, tmp_path):
    random, arrays = np.random.default_rng(seed), strokes(6, 8, 8)
    rows = [[label, *image.ravel()] for image, label in zip(arrays["x"], arrays["y"])]
    header = [["label", *(f"pixel{i}" for i in range(64))]] if seed % 2 else []
    data = load_data(write(tmp_path / "train.CSV", rows, header, random))
    assert data.fingerprint == load_data(arrays).fingerprint


def test_kaggle_emnist_letters_are_upright_with_only_the_classes_present(tmp_path):
    x = strokes(19, 8, 8)["x"]
    table = np.column_stack([np.arange(1, 20), x.transpose(0, 2, 1).reshape(19, -1)])
    np.savetxt(tmp_path / "emnist-letters-test.csv", table, "%d", ",")
    data = load_data(tmp_path / "emnist-letters-test.csv")
    assert np.array_equal(data.x[:, 0], x)
    assert "".join(data.classes) == "ABCDEFGHIJKLMNOPQRS"
    assert load_data(tmp_path / "emnist-letters-test.csv", vectors=True).shape == (65,)


def test_the_index_and_default_header_of_pandas_are_not_data(tmp_path):
    (tmp_path / "frame.csv").write_text(",0,1,2\n0,0.5,1.5,2.5\n1,3.5,4.5,5.5\n")
    assert load_data(tmp_path / "frame.csv").x.tolist() == [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]


def test_columns_can_be_labels_and_groups(tmp_path):
    (tmp_path / "t.csv").write_text("who,u,kind,v\n" + "".join(f"{i // 2},{i},{i % 2},1\n" for i in range(8)))
    data = load_data(tmp_path / "t.csv", label_column="kind", groups="who")
    assert (data.shape, data.classes, data.groups.tolist()) == ((2,), ["0", "1"], [0, 0, 1, 1, 2, 2, 3, 3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b\n", "no rows"),
        ("1,2,3\n4,5,6\n7,8\n", "line 3 has 2 values"),
        ("1,2,3\n4,,6\n", "line 2 has ''"),
        ("1,2,3\n4,nan,6\n", "line 2 has 'nan'"),
        ("a,b,c\n1,2,3\n4,oops,6\n", "line 3 has 'oops'"),
        ('a,b\n"1,234",2\n"5,678",3\n', "fraction or thousands"),
        ("a;b\n1,5;2\n1.234;3\n", "line 3 has '1.234'"),
        ("a;b\n1.5;2,000.5\n", "line 2 has '2,000.5'"),
        ("a,b,c\n1,2,5%\n3,4,6%\n", "line 2 has '5%'"),
    ],
)
def test_a_bad_table_names_the_place(text, message, tmp_path):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(UserError, match=rf"bad\.csv: .*{message}"):
        load_data(tmp_path / "bad.csv")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_few_letters_beyond_ascii_keep_their_meaning(tmp_path, encoding):
    rows = "".join(f"{i}.25,\N{MINUS SIGN}{i}.5,wild\n" for i in range(12))
    (tmp_path / "t.csv").write_text(f"area,length,label\n{rows}", encoding)
    assert load_data(tmp_path / "t.csv").x[3].tolist() == [3.25, -3.5]


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("option", ["metadata", "exclude", "groups", None])
def test_text_in_another_encoding_is_refused_and_not_guessed(tmp_path, encoding, option):
    rows = "".join(f"{i},{i}.5,対照、{i % 2}\n" for i in range(12))
    path = tmp_path / "t.csv"
    path.write_text(f"row,area,label\n{rows}", encoding)
    source, options = (strokes(12)["x"], {option: path}) if option else (path, {})
    with pytest.raises(UserError, match=r"t\.csv: it is not text in UTF-8"):
        load_data(source, **options)
