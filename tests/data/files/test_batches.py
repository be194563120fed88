import bz2
import gzip

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.errors import InputError

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

CLEAN = "area,age,price\n50,3.5,110\n80,10,160.5\n65,1,150\n120,30,205\n95,7.25,199\n"
VALUES = np.loadtxt(CLEAN.splitlines()[1:], delimiter=",")
EXPECTED = exact(VALUES[:, :2], VALUES[:, 2])


def fit_text(folder, text, name="data.csv", missing="raise", **columns):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    batches = xpreg.read_batches(folder / name, **{"target": "price"} | columns)
    return xpreg.fit_batches(batches, missing=missing)


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "blank lines": CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("150\n", "150\n,,\n") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": CLEAN.replace("\n", ",\n").replace("price,", "price"),
    "spaces": CLEAN.replace(",", ", "),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "title": "House prices\n\n" + CLEAN,
    "no last line end": CLEAN.rstrip(),
    "saved index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(tmp_path, form):
    fit = fit_text(tmp_path, SAVED[form])
    assert (fit.feature_names, fit.n_obs) == (("area", "age"), 5)
    assert_same_plane(fit, EXPECTED)


def test_compressed(tmp_path):
    assert_same_plane(fit_text(tmp_path, gzip.compress(CLEAN.encode()), "data.csv.gz"), EXPECTED)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("65,", "#DIV/0!,"), "column 'area' has '#DIV/0!' at row 3"),
        (CLEAN.replace("7.25", "new"), "column 'age' has 'new' at row 5"),
        (CLEAN.replace(",", ";").replace(".", ","), "column 'age' has '3,5'.*decimal comma"),
        (CLEAN.replace("7.25", "7,25"), "row 5 has more fields"),
        (CLEAN.replace("7.25", ""), "missing value .* at row 5, column 'age'"),
        (CLEAN.replace("price", "cost"), "no column 'price'"),
        (CLEAN.replace("age", "area"), "more than one column called 'area'"),
        ("x;price\n1,5;2,5\n3,5;4,5\n5,5;1,2\n", "[Dd]ecimal comma"),
        (CLEAN.replace("150\n", "150\r\n"), "mixed line ends"),
        (CLEAN[:15], "no rows"),
        ("", "empty"),
    ],
)
def test_an_unusable_file_names_the_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=words) as caught:
        fit_text(tmp_path, text)
    assert "data.csv" in str(caught.value)


def test_late_decimals_are_not_rounded(tmp_path):
    x = np.r_[np.arange(50_000) % 10, np.arange(1000) % 10 + 0.5]
    fit = fit_text(tmp_path, "x,price\n" + "".join(f"{v:g},{2 * v:g}\n" for v in x))
    assert_close(fit.coef, [2.0])
    assert fit.rss < 1e-18


def test_quotes_that_first_appear_late(tmp_path):
    text = "x,note,price\n" + "1,-,2\n2,-,4\n" * 20_000 + '3,"a, ""b""\nc",6\n'
    assert fit_text(tmp_path, text, features="x").n_obs == 40_001


def test_missing_rows_can_be_dropped(tmp_path):
    fit = fit_text(tmp_path, CLEAN + "1,,2\nNA,1,2\n", missing="drop")
    assert fit.n_dropped == 2
    assert_same_plane(fit, EXPECTED)


def test_names_and_paths_stay_text(tmp_path):
    odd = "x'); DROP TABLE t; --"
    fit = fit_text(tmp_path, CLEAN.replace("area", odd).replace("age", '"a""b"'), "it's [1]*.csv")
    assert fit.feature_names == (odd, 'a"b')
    assert_same_plane(fit, EXPECTED)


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


def test_commas_in_a_tsv_file(tmp_path):
    text = CLEAN.replace(",", "\t").replace("\n", "\ta,b,c,d,e,f\n")
    assert_same_plane(fit_text(tmp_path, text, "data.tsv", features=["area", "age"]), EXPECTED)
