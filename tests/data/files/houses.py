"""A small table, and its exact fit."""

import numpy as np

import xpreg
from tests.support import exact

CLEAN = "area,age,price\n50,3.5,110\n80,10,160.5\n65,1,150\n120,30,205\n95,7.25,199\n"
VALUES = np.loadtxt(CLEAN.splitlines()[1:], delimiter=",")
EXPECTED = exact(VALUES[:, :2], VALUES[:, 2])


def fit_text(folder, text, name="data.csv", missing="raise", **columns):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    batches = xpreg.read_batches(folder / name, **{"target": "price"} | columns)
    return xpreg.fit_batches(batches, missing=missing)
