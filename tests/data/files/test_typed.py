"""Categories, lists and numbers of every type, from files that have types."""

from decimal import Decimal

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.errors import InputError

pa = pytest.importorskip("pyarrow")
pq, ds = pytest.importorskip("pyarrow.parquet"), pytest.importorskip("pyarrow.dataset")


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("xpreg.data.files.typed._PIECE_VALUES", 1)
    monkeypatch.setattr("xpreg.data.files.typed._LEAST_ROWS", 16)


def fit(source, **options):
    return xpreg.fit_batches(xpreg.read_batches(source, target="y"), **options)


def write(table, file):
    if file.suffix == ".parquet":
        return pq.write_table(table, file, row_group_size=25)
    with (pa.ipc.new_stream if file.suffix == ".arrows" else pa.ipc.new_file)(
        file, table.schema
    ) as out:
        return out.write_table(table, 25)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".arrows"])
@pytest.mark.parametrize("labels", ["dbca", [40, 2, 7, 1]], ids=["text", "numbers"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False, "alpha": 2}, {"cov_type": "HC1"}])
def test_levels_are_gathered(tmp_path, rng, suffix, labels, options):
    """The first file has none, and the reference comes last."""
    kind = [None] * 40 + [labels[0]] * 40 + [*labels[:3]] * 10 + [None, labels[3]] * 5
    x, y, value_type = rng.normal(size=120), rng.normal(size=120), pa.scalar(labels[0]).type
    for number in range(3):
        own = slice(40 * number, 40 * number + 40)
        coded = pa.array(kind[own], value_type).dictionary_encode()
        write(pa.table({"k": coded, "x": x[own], "y": y[own]}), tmp_path / f"{number}{suffix}")
    intercept, used = options.get("fit_intercept", True), [k is not None for k in kind]
    levels = sorted(labels)[intercept:]
    design = np.column_stack([*([k == level for k in kind] for level in levels), x])
    expected = exact(design[used], y[used], None, intercept, options.get("alpha", 0))
    fits = [fit(tmp_path, missing="drop", **options)]
    if "cov_type" not in options:
        each = (xpreg.read_batches(file, target="y") for file in sorted(tmp_path.iterdir()))
        parts = [xpreg.SufficientStats.from_batches(own, missing="drop") for own in each]
        fits += [sum(parts).fit(**options), sum(parts[::-1]).fit(**options)]
    for result in fits:
        assert result.feature_names == (*(f"k[{level}]" for level in levels), "x")
        assert_same_plane(result, expected, 1e-10)
    with pytest.raises(InputError, match=r"missing value.* at row 1, column 'k"):
        fit(tmp_path)


def test_a_declared_order_is_kept_by_every_route(pd, tmp_path, rng):
    pl, dd = pytest.importorskip("polars"), pytest.importorskip("dask.dataframe")
    order = ["none", "low", "mid", "high"]
    frame = pd.DataFrame({"k": pd.Categorical(order[:0:-1] * 20, order), "y": rng.random(60)})
    frame.to_parquet(file := tmp_path / "pandas.parquet")
    polars = pl.from_pandas(frame).cast({"k": pl.Enum(order)})
    polars.write_parquet(tmp_path / "polars.parquet")
    polars.write_ipc(tmp_path / "polars.arrow")
    expected = exact(np.c_[frame.k == "mid", frame.k == "high"], frame.y)
    tables = frame, pa.table(frame), polars.lazy(), ds.dataset(file), dd.read_parquet(file)
    for source in (*tables, *tmp_path.iterdir()):
        result = fit(source)
        assert result.feature_names == ("k[mid]", "k[high]")
        assert_same_plane(result, expected)
    frame.to_parquet(file, use_dictionary=False)
    assert fit(file).feature_names == ("k[low]", "k[mid]")


def test_dask_needs_no_known_levels(pd, rng):
    frame = pd.DataFrame({"k": list("c" * 20 + "ab" * 20), "y": rng.random(60)})
    lazy = pytest.importorskip("dask.dataframe").from_pandas(frame, 3).astype({"k": "category"})
    for result in (fit(lazy), xpreg.fit(lazy[["k"]], lazy.y, cov_type="HC1")):
        assert_same_plane(result, exact(np.c_[frame.k == "b", frame.k == "c"], frame.y))


def test_folders_and_later_text_files_join_a_category(pd, tmp_path, rng):
    frame = pd.DataFrame({"x": rng.random(60), "k": list("bac" * 20), "y": rng.random(60)})
    expected = exact(np.c_[frame.x, frame.k == "b", frame.k == "c"], frame.y)
    frame.to_parquet(tmp_path / "folders", partition_cols=["k"])
    assert_same_plane(fit(tmp_path / "folders"), expected)
    frame[:2].astype({"k": "category"}).to_parquet(tmp_path / "0.parquet")
    frame[2:30].to_parquet(tmp_path / "1.parquet")
    frame[30:].to_csv(tmp_path / "2.csv", index=False)
    assert_same_plane(fit(tmp_path / "*.*"), expected)


@pytest.mark.parametrize("kind", [pa.list_(pa.float32(), 3), pa.large_list(pa.float32())], ids=str)
@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_a_column_of_lists(tmp_path, rng, kind, suffix):
    if pa.__version__ < "22" and hasattr(kind, "list_size") and suffix == ".parquet":
        pytest.skip("this PyArrow cannot read a null among lists of fixed size")
    X, y = noisy_plane(rng, 100, 4)
    X[:, 1:] = X[:, 1:].astype("f4")
    lists = [None if 40 <= row < 80 else list(values) for row, values in enumerate(X[:, 1:])]
    lists[3][1] = None
    write(pa.table({"x": X[:, 0], "e": pa.array(lists, kind), "y": y}), tmp_path / f"a{suffix}")
    result, used = fit(tmp_path, missing="drop"), np.r_[:3, 4:40, 80:100]
    assert result.feature_names == ("x", "e[0]", "e[1]", "e[2]")
    assert_same_plane(result, exact(X[used], y[used]))


@pytest.mark.parametrize("length", [1, 3])
def test_lists_must_have_one_length(tmp_path, length):
    write(
        pa.table({"e": [[1.0, 2]] * 50 + [[1.0] * length] * 50, "y": range(100)}),
        tmp_path / "a.arrow",
    )
    with pytest.raises(InputError, match=f"'e' has a list of {length} values, where 2"):
        fit(tmp_path)


NUMBERS = [
    pa.array([Decimal("0.1"), None, Decimal("1234567.891"), Decimal("-8.675309")]),
    pa.array([Decimal(2**62 + 1), None, Decimal(3), Decimal(4)]),
    pa.array([2**63 + 1, None, 3, 4], pa.uint64()),
    pa.array([1, None, 3, -4], pa.int8()),
    pa.array([True, None, False, True]),
    pa.array([0.5, None, 2, 3]).dictionary_encode(),
]


@pytest.mark.parametrize("column", NUMBERS, ids=lambda column: str(column.type))
def test_no_target_is_rounded_twice(tmp_path, column):
    write(pa.table({"x": [1, 2, 4, 3], "y": column}), tmp_path / "a.parquet")
    ((_, y),) = xpreg.read_batches(tmp_path, target="y")
    stored = column.to_pylist()
    assert y.drop_nulls().to_list()[0] == (stored[0] if stored[0] % 1 == 0 else float(stored[0]))
    values = [float(value) for value in stored if value is not None]
    assert_close(fit(tmp_path, missing="drop").coef, exact([[1], [4], [3]], values).coef)


def test_the_row_of_a_gap_counts_from_the_files_start(tmp_path):
    write(pa.table({"x": [1.0, 2] * 45 + [None] * 10, "y": range(100)}), tmp_path / "a.arrow")
    with pytest.raises(InputError, match=r"a\.arrow: X has a missing value .* row 91, column 'x'"):
        fit(tmp_path)


def test_files_that_declare_other_levels_agree_by_every_route(pd, tmp_path):
    for number, labels in enumerate([[None], "mz", "am"]):
        kind = pd.Categorical(list(labels) * 5)
        frame = pd.DataFrame({"k": kind, "y": [ord(label or "a") for label in list(labels) * 5]})
        frame.to_parquet(tmp_path / f"{number}.parquet")
    later = [tmp_path / "1.parquet", tmp_path / "2.parquet"]
    for source in (tmp_path, ds.dataset(later), pq.read_table(later)):
        result = fit(source, missing="drop")
        assert result.feature_names == ("k[m]", "k[z]")
        assert_close(result.coef, [12.0, 25])


def test_numbers_as_levels_in_a_dataset(pd, tmp_path):
    frame = pd.DataFrame({"k": pd.Categorical([3, 1, 2] * 9), "y": [0.0, 5, 1] * 9})
    frame.to_parquet(tmp_path / "a.parquet")
    for result in (fit(tmp_path), fit(ds.dataset(tmp_path))):
        assert result.feature_names == ("k[2]", "k[3]")
        assert_close(result.coef, [-4.0, -5])
