import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import xpreg
from tests.support import assert_close, assert_same_plane, exact, noisy_plane
from xpreg.errors import FileError
from xpreg.losses import Custom, Huber, Quantile

FIXTURES = Path(__file__).parent / "fixtures"
#: What the version 1 fixtures were made from: the columns x and kind[b], then y.
ROWS = np.array([[1, 0, 3.5], [2, 1, 4], [3, 0, 8], [5, 1, 9.5], [8, 0, 17], [13, 1, 26]])


def test_version_1_files_open(sm):
    X, y = ROWS[:, :2], ROWS[:, 2]
    fit, statistics = (xpreg.load(FIXTURES / f"{kind}-v1.npz") for kind in ("fit", "statistics"))
    assert fit.feature_names == statistics.feature_names == ("x", "kind[b]")
    assert_same_plane(fit, exact(X, y))
    assert_same_plane(statistics.fit(), exact(X, y))
    assert_close(fit.stderr, sm.OLS(y, sm.add_constant(X)).fit(cov_type="HC1").bse[1:], 1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alpha": xpreg.CrossValidation(3)},
        {"loss": Huber()},
        {"loss": Quantile(0.2), "fit_intercept": False},
        {"loss": Custom(lambda p, t: (p - t) ** 2, lambda p, t: 2 * (p - t))},
    ],
)
def test_a_fit_comes_back_whole(rng, tmp_path, options):
    X, y = noisy_plane(rng)
    fit = xpreg.fit(X.astype("f4"), np.c_[y, y**2].astype("f4"), **options)
    fit.save(tmp_path / "model")
    loaded = xpreg.load(tmp_path / "model")
    assert loaded.coef.dtype == np.float32
    assert_close(loaded.predict(X), fit.predict(X), 0)
    assert (loaded.history, loaded.alpha, loaded.rank) == (fit.history, fit.alpha, fit.rank)
    assert loaded.summary().splitlines()[1:8] == fit.summary().splitlines()[1:8]
    assert isinstance(fit.loss, Custom) or loaded.loss == fit.loss
    assert fit.path is None or np.array_equal(loaded.path.scores, fit.path.scores)


def test_any_backend_saves_and_loads(xp, rng, tmp_path):
    fit = xpreg.fit(*map(xp, noisy_plane(rng)))
    fit.save(tmp_path / "fit.npz")
    assert_close(xpreg.load(tmp_path / "fit.npz").stderr, fit.stderr, 0)
    if xp.name != "strict":
        assert xp.owns(xpreg.load(tmp_path / "fit.npz", backend=xp.backend).coef)


def test_the_file_is_small(rng, tmp_path):
    xpreg.fit(*noisy_plane(rng, 200_000, 5)).save(tmp_path / "fit.npz")
    assert (tmp_path / "fit.npz").stat().st_size < 10_000


def test_other_files_are_refused(tmp_path):
    path, whole = tmp_path / "file.npz", (FIXTURES / "fit-v1.npz").read_bytes()
    for content in (b"", b"a,b\n1,2\n", whole[: len(whole) // 2], whole[:-1]):
        path.write_bytes(content)
        with pytest.raises(FileError, match="truncated or damaged"):
            xpreg.load(path)
    np.savez(path, xpreg_version=1, header=np.array([{}], dtype=object))
    with pytest.raises(FileError, match="not a file that xpreg saved"):
        xpreg.load(path)
    np.savez(path, xpreg_version=4)
    with pytest.raises(FileError, match="newer"):
        xpreg.load(path)


def test_a_failed_save_leaves_the_old_file(rng, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "fit.npz").write_text("old")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(FileError, match="No space"):
        xpreg.fit(*noisy_plane(rng)).save(tmp_path / "fit.npz")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_version_1_files_with_unused_levels(pd):
    X = pd.DataFrame({"x": ROWS[:, 0], "kind": pd.Categorical(list("ababab"), list("zabc"))})
    expected = exact(ROWS[:, :2], ROWS[:, 2])
    fit, statistics = (
        xpreg.load(FIXTURES / f"unused-levels-{kind}-v1.npz") for kind in ("fit", "statistics")
    )
    assert_close(fit.predict(X), ROWS[:, :2] @ expected.coef + expected.intercept)
    for each in (statistics, xpreg.SufficientStats.from_fit(fit)):
        assert each.fit().feature_names == ("x", "kind[b]")
        assert_same_plane(each.fit(), expected)


def test_any_flipped_bit_is_refused_or_harmless(tmp_path, rng):
    whole, path = (FIXTURES / "fit-v1.npz").read_bytes(), tmp_path / "fit.npz"
    expected, refused = xpreg.load(FIXTURES / "fit-v1.npz").summary(), 0
    directory = range(whole.index(b"PK\1\2"), len(whole))
    for place in [*directory, *rng.integers(len(whole), size=300)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert xpreg.load(path).summary() == expected
        except FileError:
            refused += 1
    assert refused > 300


def npy(array, **claims):
    file = io.BytesIO()
    header = np.lib.format.header_data_from_array_1_0(array) | claims
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + array.tobytes()


def edited(**changes):
    header = json.loads(np.load(FIXTURES / "fit-v1.npz")["header"].item())
    return npy(np.array(json.dumps(header | changes).encode()))


DAMAGE = {
    "nested header": lambda: {"header": npy(np.array(b"[" * 200_000))},
    "claimed size": lambda: {"history": npy(np.zeros(1), shape=(10**11,))},
    "packed": lambda: {"history": npy(np.zeros(2_000_000))},
    "extra member": lambda: {"other": npy(np.zeros(2_000_000))},
    "no factor": lambda: {"R": None, "shift": None},
    "other shape": lambda: {"roots": npy(np.zeros((1, 2, 2)))},
    "text": lambda: {"coef": npy(np.array([["a"], ["b"]]))},
    "NaN": lambda: {"coef": npy(np.full((2, 1), np.nan))},
    "rank": lambda: {"header": edited(rank=9)},
    "dependent": lambda: {"header": edited(dependent=[9])},
    "missing": lambda: {"header": edited(missing=None)},
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_refused_in_little_memory(tmp_path, damage):
    with zipfile.ZipFile(FIXTURES / "fit-v1.npz") as original:
        members = {name[:-4]: original.read(name) for name in original.namelist()}
    with zipfile.ZipFile(tmp_path / "fit.npz", "w") as archive:
        for name, content in (members | DAMAGE[damage]()).items():
            if content is not None:
                method = zipfile.ZIP_DEFLATED if len(content) > 1e6 else zipfile.ZIP_STORED
                archive.writestr(f"{name}.npy", content, method)
    tracemalloc.start()
    with pytest.raises(FileError, match="damaged"):
        xpreg.load(tmp_path / "fit.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6
