import io
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import xpreg
from tests import tables
from tests.support import ROOT, assert_close, exact, noisy_plane
from xpreg.cli import main

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


@pytest.fixture
def data(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = noisy_plane(rng, 60, 2)
    w = rng.random(60)
    np.savetxt("data.csv", np.c_[X, y, w], delimiter=",", header="a,b,y,w", comments="")
    return X, y, w


@pytest.fixture
def run(capsys):
    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code or 0, *capsys.readouterr()

    return run


def test_fit_prints_the_summary_and_predict_its_values(data, run):
    X, y, w = data
    status, output, _ = run("fit data.csv --target y --weight w --save model.npz")
    assert status == 0
    assert "Least squares for y: 60 observations" in output
    expected = exact(X, y, w)
    lines = run("predict model.npz data.csv --interval mean")[1].splitlines()
    assert lines[0] == "prediction,lower,upper"
    prediction, lower, _ = np.loadtxt(lines[1:], delimiter=",").T
    assert_close(prediction, X @ expected.coef + expected.intercept)
    assert_close(lower, xpreg.fit(X, y, sample_weight=w).predict_interval(X, kind="mean")[0])
    run("predict model.npz data.csv --interval mean --output out.csv")
    assert Path("out.csv").read_text().splitlines() == lines


def test_json_with_chosen_features_and_loss(data, run):
    X, y, _ = data
    facts = json.loads(run("fit data.csv -t y --features b,a --loss quantile -q 0.8 --json")[1])
    assert facts["feature_names"] == ["b", "a"]
    assert_close(
        facts["coef"], xpreg.fit(X[:, ::-1], y, loss=xpreg.losses.Quantile(0.8)).coef, 1e-6
    )


def test_predictions_keep_their_rows_and_categories(data, run, pd):
    X = pd.DataFrame({"x": [1, 2, 3, 5.0], "kind": pd.Categorical(list("uvuv"))})
    xpreg.fit(X, [1, 12, 3, 15], missing="drop").save("model.npz")
    Path("new.csv").write_text("kind,x\nv,4\nu,\n,\nu,7\n")
    assert_close(
        np.loadtxt(run("predict model.npz new.csv")[1].splitlines()[1:]), [14, np.nan, np.nan, 7]
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit data.csv", "--target"),
        ("fit absent.csv -t y", "absent.csv"),
        ("fit data.csv -t z", "no column 'z'"),
        ("fit data.csv -t y --loss cubic", "cubic"),
        ("fit data.csv -t y -q 0.3", "--loss quantile"),
        ("fit data.csv -t y --alpha -1", "alpha"),
        ("fit data.csv -t y --groups w", "--cov-type cluster"),
        ("fit data.csv -t y --save data.csv", "one of the inputs"),
        ("fit data.csv -t y --save absent/model.npz", "cannot be written"),
        ("fit data.csv -t y --encoding klingon", "klingon"),
        ("fit data.csv -t y --decimal ,", "--decimal ."),
        ("fit data.csv -t y --encoding utf-16", "--encoding cp1252"),
        ("predict data.csv data.csv", "not a file that xpreg saved"),
    ],
)
def test_a_mistake_is_one_line(data, run, line, words):
    status, output, message = run(line)
    assert status != 0
    assert (output, message.count("\n")) == ("", 1)
    assert words in message


def test_the_backend_is_checked_before_any_file(run):
    status, _, message = run("fit absent.csv --target y --backend numpy:cuda:1")
    assert status != 0
    assert message.startswith("Error: backend='numpy:cuda:1' names a device")


def test_backends_as_a_real_command():
    command = [sys.executable, "-m", "xpreg", "backends"]
    lines = subprocess.check_output(command, cwd=ROOT / "src", text=True).splitlines()
    assert [line.split()[0] for line in lines] == ["numpy", "cupy", "jax", "torch"]
    assert lines[0].startswith(
        ("numpy  cpu; kernels: compiled (", "numpy  cpu; kernels: array API")
    )


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437"])
def test_any_name_on_any_console(data, monkeypatch, encoding):
    names = ["价格", "=cmd()", "\x1b[2J;@SUM(1)", "Größe"]
    rows = np.column_stack(data)
    np.savetxt(
        "odd.csv", rows, delimiter=",", header=",".join(names), comments="", encoding="utf-8"
    )
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    for arguments, status in [
        (["fit", "odd.csv", "-t", names[2], "-t", names[3], "--save", "m.npz"], None),
        (["predict", "m.npz", "odd.csv"], None),
        (["fit", "odd.csv", "-t", "none"], 1),
    ]:
        with pytest.raises(SystemExit) as stopped:
            main(arguments)
        assert stopped.value.code == status
    stream.flush()
    *output, error = stream.buffer.getvalue().decode(encoding).splitlines()
    assert "\\u4ef7" in "".join(output)
    assert "\x1b" not in "".join(output) + error
    cells = [cell for line in output for cell in re.split("[,;]", line)]
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


@pytest.fixture
def flights(tmp_path, monkeypatch, run):
    """delay = 2 · miles, and 10 more to LAX."""
    monkeypatch.chdir(tmp_path)
    to = pa.array(["BOS", "LAX", "BOS", "LAX"]).dictionary_encode()
    pq.write_table(
        pa.table({"miles": [1, 2, 3, 5], "to": to, "delay": [2, 14, 6, 20]}), "a.parquet"
    )
    run("fit a.parquet -t delay --save model.npz")
    Path("new.csv").write_text(
        'id,TO,miles\n007,LAX,1\n"a,""b""",SEA,2\nNA,BOS,4\n=1+1,BOS,0.5\n-5,BOS,1\n'
    )


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow", "out.csv", "out.tsv", "out.csv.gz"])
def test_ids_and_unseen_levels_in_each_format(flights, run, pd, name):
    status, _, message = run(f"predict model.npz new.csv -o {name}")
    assert (status, Path(name).exists()) == (1, False)
    assert "'SEA'" in message
    assert "--unseen nan" in message
    assert (
        run(f"predict model.npz new.csv --keep id,miles --unseen nan --interval mean -o {name}")[0]
        == 0
    )
    ids = ["007", 'a,"b"', "NA", "=1+1", "-5"]
    if "sv" in name:
        sep, ids[3] = "\t" if "tsv" in name else ",", "'=1+1"
        table = pd.read_csv(
            name, sep=sep, dtype={"id": str}, keep_default_na=False, na_values="nan"
        )
    else:
        table = (pd.read_parquet if "parquet" in name else pd.read_feather)(name)
    assert list(table) == ["id", "miles", "prediction", "lower", "upper"]
    assert list(table["id"]) == ids
    for column in ("prediction", "lower"):
        assert_close(table[column], [12, np.nan, 8, 1, 2], 1e-10)


def test_kept_columns_keep_their_types(flights, run):
    ids = pa.array([2**62 + 1, None], pa.int64())
    pq.write_table(pa.table({"id": ids, "to": ["LAX", "BOS"], "miles": [1, 2]}), "b.parquet")
    run("predict model.npz b.parquet -k id -o out.parquet")
    assert pq.read_table("out.parquet")["id"].chunk(0).equals(ids)
    assert run("predict model.npz b.parquet -k id")[1].splitlines()[1].startswith(f"{2**62 + 1},")
    Path("c.csv").write_text("id,to,miles\n007,LAX,1\n")
    assert "one type" in run("predict model.npz b.parquet c.csv -k id -o both.parquet")[2]


@pytest.mark.parametrize(
    ("options", "words"),
    [("-k absent", "no column 'absent'"), ("-k id,id", "two columns"), ("-o a.xlsx", ".parquet")],
)
def test_a_mistake_in_predict(flights, run, options, words):
    status, output, message = run(f"predict model.npz new.csv --unseen nan {options}")
    assert (status, output) == (1, "")
    assert words in message


def test_no_rows_to_predict(flights, run):
    Path("none.csv").write_text("id,to,miles\n")
    assert run("predict model.npz none.csv -k id")[1] == "id,prediction\n"
    run("predict model.npz none.csv -o out.parquet")
    assert pq.read_table("out.parquet").shape == (0, 1)


def test_csv_options_in_both_commands(flights, run):
    Path("de.csv").write_bytes("Größe;y\n1,125;2,250\n2,125;4,250\n?;1\n3,000;6\n".encode("cp1252"))
    options = "--decimal , --na ? --encoding cp1252"
    assert run(f"fit de.csv -t y --missing drop --save de.npz {options}")[0] == 0
    lines = run(f"predict de.npz de.csv {options}")[1].splitlines()
    assert_close(np.loadtxt(lines[1:]), [2.25, 4.25, np.nan, 6])


def test_predictions_from_lists(flights, run, rng):
    X, y = noisy_plane(rng, 30, 3)
    pq.write_table(pa.table({"e": list(X), "y": y}), "e.parquet")
    run("fit e.parquet -t y --save e.npz")
    expected = exact(X, y)
    lines = run("predict e.npz e.parquet")[1].splitlines()
    assert_close(np.loadtxt(lines[1:]), X @ expected.coef + expected.intercept)


@pytest.mark.parametrize("kind", ["spaces", "mixed", "float32", "days", "zoned", "codes"])
def test_levels_as_csv_spells_them(flights, run, pd, kind):
    levels = {
        "spaces": [" a", " b", " c"],
        "mixed": [1, 2, "3+"],
        "float32": np.array([0.1, 0.2, 0.3], "f4"),
        "days": pd.date_range("2020-01-01", periods=3),
        "zoned": pd.date_range("2020-01-01", periods=3, tz="Etc/GMT-9"),
        "codes": ["007", "08", "9"],
    }[kind]
    X = pd.DataFrame({"k": pd.Categorical.from_codes([0, 1, 2] * 2, levels)})
    xpreg.fit(X, [1, 5, 3] * 2).save("k.npz")
    Path("k.csv").write_text(X.astype({"k": pd.Index(levels).dtype}).to_csv(index=False) + "7\n")
    lines = run("predict k.npz k.csv --unseen nan")[1].splitlines()
    assert_close(np.loadtxt(lines[1:]), [1, 5, 3, 1, 5, 3, np.nan])


def test_kept_durations_and_periods(flights, run, pd):
    columns = {"d": pd.to_timedelta([1], "D"), "p": pd.period_range("2020-01", periods=1, freq="M")}
    pd.DataFrame(columns).assign(to="BOS", miles=1).to_parquet("b.parquet")
    assert "1 day" in run("predict model.npz b.parquet -k d")[1]
    assert "holds periods" in run("predict model.npz b.parquet -k p")[2]


def test_penalties_and_bounds(data, run):
    X, y, _ = data
    line = "fit data.csv -t y -f a,b --json "
    for options, keywords in {
        "--l1 30 --standardize": {"l1": 30, "standardize": True},
        "--l1 0,1e3 --alpha 2": {"l1": [0, 1e3], "alpha": 2},
        "--positive --upper 1.5": {"bounds": (0, 1.5)},
        "--lower 1.2,-inf": {"bounds": ([1.2, None], None)},
        "--alpha cv": {"alpha": xpreg.CrossValidation()},
        "--l1 cv --folds 4": {"l1": xpreg.CrossValidation(4)},
    }.items():
        facts, expected = json.loads(run(line + options)[1]), xpreg.fit(X, y, **keywords)
        assert_close(np.array(facts["coef"]), expected.coef, 1e-9)
        assert_close(np.array(facts["l1"]), expected.l1, 1e-9)
        assert ("path" in facts, facts["solver"]) == ("cv" in options, "ClosedForm")


def test_a_column_of_folds_is_no_feature_and_the_path_is_drawn(data, run):
    pytest.importorskip("matplotlib")
    (X, y, w), folds = data, np.arange(60) // 25
    np.savetxt("more.csv", np.c_[X, y, w, folds], delimiter=",", header="a,b,y,z,k", comments="")
    options = "--alpha cv --per-target --folds k --plot-path path.svg --save model.npz"
    assert run(f"fit more.csv -t y -t z {options}")[0] == 0
    expected = xpreg.fit(X, np.c_[y, w], alpha=xpreg.CrossValidation(folds, per_target=True))
    assert_close(xpreg.load("model.npz").alpha, expected.alpha, 1e-9)
    assert "<svg" in Path("path.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--l1 some", "not a valid float"),
        ("--l1 1,2", "one for each feature"),
        ("--l1 1 --loss huber", "need squared loss"),
        ("--folds 5", "go with --alpha cv"),
        ("--positive --lower 1", "Give one of them"),
        ("--plot-path a.png", "goes with --alpha cv"),
        ("--l1 cv --plot-path a.doc", "must end in"),
        ("--alpha cv --folds nowhere", "nowhere"),
        ("--alpha cv --cov-type HC1", "No HC1 standard errors"),
    ],
)
def test_penalties_that_cannot_be(data, run, options, message):
    status, _, error = run(f"fit data.csv -t y {options}")
    assert status
    assert message in error


@pytest.fixture
def wages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (frame := tables.wages()[:800]).to_csv("wages.csv", index=False)
    frame.drop(columns="wage").to_csv("new.csv", index=False)
    return frame


def predictions_of(run, line):
    status, output, errors = run(line)
    assert status == 0, errors
    return np.genfromtxt(output.splitlines()[1:], delimiter=",")


def test_a_formula_and_its_predictions(wages, run):
    formula = "np.log(wage)~center(exper)*race+C(job)+I(region=='south')"
    peer = pytest.importorskip("statsmodels.formula.api").ols(formula, wages)
    line = f"fit wages.csv --formula {formula} --cov-type newey-west --lags 3 --json --save m.npz"
    table = json.loads(run(line)[1])["table"]
    peer = peer.fit(cov_type="HAC", cov_kwds={"maxlags": 3}, use_t=True)
    assert_close(np.sort(table["stderr"]), np.sort(peer.bse), 1e-8)
    predictions = predictions_of(run, "predict m.npz new.csv --interval mean")
    assert_close(predictions, np.c_[peer.fittedvalues, peer.get_prediction().conf_int()], 1e-8)


@pytest.mark.parametrize(
    "model",
    ["--formula wage~union+married|nr+region", "-t wage -f union,married --absorb nr,region"],
)
def test_absorbed_effects(wages, run, model):
    line = f"fit wages.csv {model} --cov-type cluster --groups nr,year --save m.npz"
    assert "absorbed nr: 100 levels\nabsorbed region: 4 levels" in run(line)[1]
    A = np.c_[wages.union, wages.married, tables.dummies(wages.nr, wages.region)]
    fitted = A @ np.linalg.lstsq(A, wages.wage)[0]
    assert_close(predictions_of(run, "predict m.npz new.csv"), fitted, 1e-9)
    wages[:2].assign(nr=[wages.nr[0], -1]).to_csv("new.csv", index=False)
    assert "unseen level -1" in run("predict m.npz new.csv")[2]
    predictions = predictions_of(run, "predict m.npz new.csv --unseen nan --keep year")
    assert_close(predictions[:, 1], [fitted[0], np.nan], 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--formula wage~educ.mean()", "needs Python code"),
        ("--formula wage~educ -t wage", "takes the place of"),
        ("--formula wage~educ --lags 2", "go together"),
        ("--formula wage~educ|nr --loss huber", "cannot be absorbed"),
    ],
)
def test_formula_refusals(wages, run, options, message):
    status, _, errors = run(f"fit wages.csv {options}")
    assert status
    assert message in errors


def test_codes_in_combined_effects_keep_their_zeros(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.csv").write_text("x,y,g,t\n1,1,01,a:\n2,2,01,a:\n1,101,1,a:\n2,102,1,a:\n")
    Path("new.csv").write_text("x,g,t\n5,01,a:\n")
    run("fit old.csv --formula y~x|g:t --save m.npz")
    assert_close(predictions_of(run, "predict m.npz new.csv"), 5)
