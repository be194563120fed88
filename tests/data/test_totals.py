import numpy as np
import pytest

import xpreg
from xpreg.errors import FileError, InputError

pytest.importorskip("pyarrow")


def count_rows(tmp_path, rows, closing=()):
    lines = [f"row {i},{','.join(map(str, row))}" for i, row in enumerate(np.round(rows, 2))]
    lines += [f"{label},{','.join(map(str, np.round(row, 2)))}" for label, row in closing]
    (tmp_path / "sheet.csv").write_text("\n".join(["name,a,b,y", *lines]))
    batches = xpreg.read_batches(tmp_path / "sheet.csv", target="y", features=["a", "b"])
    return sum(len(y) for _, y in batches)


CLOSINGS = {
    "totals": lambda rows: [("Total", rows.sum(0))],
    "no label": lambda rows: [("", rows.sum(0))],
    "another language": lambda rows: [("Yhteensä", rows.sum(0))],
    "a mean among them": lambda rows: [("", [rows[:, 0].mean(), *rows.sum(0)[1:]])],
    "a blank among them": lambda rows: [("Grand Total", [np.nan, np.nan, rows[:, 2].sum()])],
    "means and a sum": lambda rows: [("", [*rows.mean(0)[:2], rows[:, 2].sum()])],
    "means": lambda rows: [("Average", rows.mean(0))],
    "overall": lambda rows: [("Overall", rows.mean(0))],
    "weighted means": lambda rows: [("Total", np.average(rows, 0, rows[:, 0] ** 4))],
    "medians": lambda rows: [("Median", np.median(rows, 0))],
    "rounded means": lambda rows: [("Overall", rows.mean(0).round())],
    "a last subtotal": lambda rows: [("North subtotal", rows[-2:].sum(0))],
    "then more": lambda rows: [("", rows.sum(0)), ("Max", rows.max(0)), ("Note", [np.nan] * 3)],
}


@pytest.mark.parametrize("closing", CLOSINGS)
@pytest.mark.parametrize("n", [4, 60, 4096])
def test_a_row_of_totals_is_refused(tmp_path, rng, monkeypatch, n, closing):
    monkeypatch.setattr("xpreg.data.files.csv.scan._MOST_BYTES", 50 * n // 7)
    rows = rng.uniform(5, 20, (n, 3))
    with pytest.raises(FileError, match=f"row {n + 1} holds the totals"):
        count_rows(tmp_path, rows, CLOSINGS[closing](rows))


def test_totals_of_both_signs(tmp_path, rng):
    rows = np.round(rng.normal(size=(60, 3)), 2)
    with pytest.raises(FileError, match="totals"):
        count_rows(tmp_path, rows, [("", rows.sum(0))])


def test_one_exact_sum_beside_rates(tmp_path, rng):
    rows = np.c_[1000 * rng.integers(10, 100, 12), rng.uniform(5, 20, (12, 2))]
    world = [rows[:, 0].sum(), *np.average(rows[:, 1:], 0, rows[:, 0])]
    with pytest.raises(FileError, match="row 13 holds the totals"):
        count_rows(tmp_path, rows, [("World", world)])


@pytest.mark.parametrize("n", [4, 60])
def test_totals_in_the_first_row(pd, tmp_path, rng, n):
    rows = rng.uniform(5, 20, (n, 3))
    labels, sheet = ["Total", *(f"row {i}" for i in range(n))], np.r_[[rows.sum(0)], rows]
    with pytest.raises(FileError, match="row 1 holds the totals"):
        count_rows(tmp_path, rows[:0], zip(labels, sheet, strict=True))
    with pytest.raises(InputError, match="'Total' holds the totals"):
        xpreg.fit(pd.DataFrame(sheet[:, :2], labels), sheet[:, 2])
    assert count_rows(tmp_path, rows[:0], zip(labels[:-1], rows, strict=True)) == n


def test_total_as_a_level_of_many_rows(tmp_path, rng):
    rows = rng.uniform(5, 20, (30, 3))
    assert count_rows(tmp_path, rows[:0], [("Total", row) for row in rows]) == 30


def test_observations_are_not_taken_for_totals(tmp_path, rng):
    corners = [[a, b, a + b] for a in (-1, 1) for b in (-1, 1)]
    centred = rng.normal(size=(3000, 3))
    for rows in [
        [[0, 1, 1], [1, 1, 3], [2, 2, 4], [3, 4, 8]],
        2.0 ** np.arange(20)[:, None] * [1, 2, 3],
        *(rng.random((n, 3)) < 0.2 for n in range(6, 40)),
        [*corners, *corners, [0, 0, 0]],
        np.r_[centred - centred.mean(0), np.zeros((1, 3))],
        *(rng.poisson(0.5, (n, 3)) for n in range(8, 40)),
    ]:
        assert count_rows(tmp_path, np.asarray(rows, float)) == len(rows)
    assert count_rows(tmp_path, rng.uniform(5, 6, (20, 3)), [("Total", [9, 8, 7])]) == 21
    airlines = np.c_[2000 + np.arange(20), rng.uniform(5, 9, (20, 2))]
    assert count_rows(tmp_path, airlines, [("All Nippon Airways", [2010, 6, 8])]) == 21


@pytest.mark.parametrize(
    "footer", [["sum"], ["sum", "mean", "std", "min", "max"], ["count", "mean"]]
)
def test_a_footer_from_pandas(pd, tmp_path, rng, footer):
    rows = pd.DataFrame(rng.uniform(5, 20, (30, 3)), columns=list("aby"))
    sheet = pd.concat([rows, rows.agg(footer)]).rename(str)
    with pytest.raises(InputError, match="totals or means"):
        xpreg.fit(sheet[["a", "b"]], sheet.y)
    sheet.to_csv(tmp_path / "sheet.csv")
    sheet.to_parquet(tmp_path / "sheet.parquet")
    for suffix in ["csv", "parquet"] if "sum" in footer else ["csv"]:
        with pytest.raises(FileError, match="totals or means"):
            xpreg.fit_batches(xpreg.read_batches(tmp_path / f"sheet.{suffix}", target="y"))
