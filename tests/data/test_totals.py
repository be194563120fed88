import numpy as np
import pytest

import xpreg
from xpreg.data import formats
from xpreg.errors import FileError

pytest.importorskip("duckdb")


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
    "means": lambda rows: [("Average", rows.mean(0))],
    "then more": lambda rows: [("", rows.sum(0)), ("Max", rows.max(0)), ("Note", [np.nan] * 3)],
}


@pytest.mark.parametrize("closing", CLOSINGS)
@pytest.mark.parametrize("n", [4, 60, 4096])
def test_a_row_of_totals_is_refused(tmp_path, rng, monkeypatch, n, closing):
    monkeypatch.setattr(formats, "_BATCH_VALUES", 1)
    rows = rng.uniform(5, 20, (n, 3))
    with pytest.raises(FileError, match=f"row {n + 1} holds the totals"):
        count_rows(tmp_path, rows, CLOSINGS[closing](rows))


def test_totals_of_both_signs(tmp_path, rng):
    rows = np.round(rng.normal(size=(60, 3)), 2)
    with pytest.raises(FileError, match="totals"):
        count_rows(tmp_path, rows, [("", rows.sum(0))])


def test_observations_are_not_taken_for_totals(tmp_path, rng):
    corners = [[a, b, a + b] for a in (-1, 1) for b in (-1, 1)]
    centred = rng.normal(size=(3000, 3))
    for rows in [
        [[0, 1, 1], [1, 1, 3], [2, 2, 4], [3, 4, 8]],
        [*corners, *corners, [0, 0, 0]],
        np.r_[centred - centred.mean(0), np.zeros((1, 3))],
        *(rng.poisson(0.5, (n, 3)) for n in range(8, 40)),
    ]:
        assert count_rows(tmp_path, np.asarray(rows)) == len(rows)
    assert count_rows(tmp_path, rng.uniform(5, 6, (20, 3)), [("Total", [9, 8, 7])]) == 21
