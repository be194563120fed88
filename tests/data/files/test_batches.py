import bz2
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest

import xpreg
from tests.data.files.houses import CLEAN, EXPECTED, VALUES, fit_text
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.errors import InputError

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.mark.parametrize("path", ["", "part*"])
def test_a_folder_or_glob_is_matched_by_name(tmp_path, rng, path):
    X, y = noisy_plane(rng, 300, 2)
    w, groups = rng.random(300), np.arange(300) % 9
    columns = {"a": X[:, 0], "b": X[:, 1], "y": y, "w": w, "g": groups, "note": ["-"] * 300}
    table = pa.table(columns)
    pq.write_table(table[:100], tmp_path / "part0.parquet")
    pq.write_table(table[100:200].select(list(columns)[::-1]), tmp_path / "part1.parquet")
    pytest.importorskip("pyarrow.csv").write_csv(table[200:], tmp_path / "part2.csv")
    (tmp_path / "_SUCCESS").touch()
    batches = xpreg.read_batches(
        tmp_path / path, target="y", features=["b", "a"], weight="w", groups="g"
    )
    fit = xpreg.fit_batches(batches, cov_type="cluster")
    expected = xpreg.fit(X[:, ::-1], y, sample_weight=w, cov_type="cluster", groups=groups)
    assert_same_plane(fit, exact(X[:, ::-1], y, w))
    assert_close(fit.stderr, expected.stderr, 1e-10)


def test_unusable_parquet(tmp_path):
    pq.write_table(pa.table({"x": ["1", "2"], "price": [1, 2]}), tmp_path / "text.parquet")
    with pytest.raises(InputError, match="column 'x' holds text"):
        xpreg.fit_batches(xpreg.read_batches(tmp_path / "text.parquet", target="price"))
    with pytest.raises(InputError, match=r"cut\.parquet cannot be read"):
        fit_text(tmp_path, (tmp_path / "text.parquet").read_bytes()[:-20], "cut.parquet")
    with pytest.raises(InputError, match="no such file"):
        xpreg.read_batches(tmp_path / "absent.csv", target="y")


def test_partition_folders_are_columns_and_an_index_is_not(pd, tmp_path, rng):
    frame = pd.DataFrame(
        {"a": rng.normal(size=90), "year": np.arange(90) % 3, "id": rng.permutation(90)}
    )
    frame = frame.assign(y=1 + 2 * frame["a"] + 3 * frame["year"]).set_index("id")
    frame.to_parquet(tmp_path / "run=1", partition_cols=["year"])
    fit = xpreg.fit_batches(xpreg.read_batches(tmp_path / "run=1", target="y"))
    assert fit.feature_names == ("a", "year")
    assert_close(fit.coef, [2.0, 3])


def test_parquet_under_any_name(tmp_path):
    pq.write_table(pa.table([*VALUES.T], ["a", "A", "y"]), tmp_path / "data.parquet.gzip")
    assert_same_plane(xpreg.fit_batches(xpreg.read_batches(tmp_path, target="y")), EXPECTED)


def test_a_folder_skips_no_packed_file(tmp_path):
    (tmp_path / "1.csv").write_text(CLEAN)
    (tmp_path / "2.csv.bz2").write_bytes(bz2.compress(CLEAN.encode()))
    with pytest.raises(InputError, match=r"2\.csv\.bz2 cannot be read"):
        xpreg.fit_batches(xpreg.read_batches(tmp_path, target="price"))


def test_a_generator_of_paths_and_other_sources(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    batches = xpreg.read_batches(tmp_path.glob("*.csv"), target="price")
    assert_same_plane(xpreg.fit_batches(batches), EXPECTED)
    for source, words in [(VALUES, "Arrays go to"), ([VALUES], "paths"), ("s3://a/b", "dataset")]:
        with pytest.raises(InputError, match=words):
            xpreg.read_batches(source, target="price")


@pytest.mark.parametrize("option", [{"decimal": ","}, {"na_values": -9}, {"encoding": "cp1252"}])
def test_csv_options_are_refused_where_they_would_do_nothing(tmp_path, option):
    pq.write_table(table := pa.table([*VALUES.T], ["a", "b", "y"]), tmp_path / "a.parquet")
    for source in (tmp_path, table, table.to_reader()):
        with pytest.raises(InputError, match=f"{next(iter(option))}= is for CSV"):
            xpreg.read_batches(source, target="y", **option)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("a.xlsx", "Excel workbook"),
        ("a.json", "JSON"),
        ("a.jsonl", "JSON"),
        ("a.npy", "NumPy array"),
        ("a.pkl", "pickle"),
        ("a.db", "SQLite"),
        ("a.html", "HTML"),
        ("a.dta", "Stata"),
        ("a.gz", "compressed"),
    ],
)
@pytest.mark.parametrize("disguised", [False, True])
def test_another_format_is_named(pd, tmp_path, name, words, disguised):
    frame, file = pd.DataFrame(VALUES, columns=["area", "age", "price"]), tmp_path / name

    def workbook():
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("[Content_Types].xml", "<Types/>")

    def database():
        with closing(sqlite3.connect(file)) as connection:
            frame.to_sql("houses", connection)

    {
        ".xlsx": workbook,
        ".json": lambda: frame.to_json(file, indent=1, orient="split"),
        ".jsonl": lambda: frame.to_json(file, orient="records", lines=True),
        ".npy": lambda: np.save(file, VALUES),
        ".pkl": lambda: frame.to_pickle(file),
        ".db": database,
        ".html": lambda: frame.to_html(file),
        ".dta": lambda: frame.to_stata(file),
        ".gz": lambda: frame.to_csv(file),
    }[file.suffix]()
    file = file.rename(tmp_path / "a.csv") if disguised or name == "a.gz" else file
    with pytest.raises(InputError, match=words):
        xpreg.fit_batches(xpreg.read_batches(file, target="price"))
