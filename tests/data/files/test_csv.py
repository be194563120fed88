import csv
import gzip
import io

import numpy as np
import pytest

import xpreg
from tests.data.files.houses import CLEAN, EXPECTED, VALUES, fit_text
from tests.support import assert_close, assert_same_plane, exact
from xpreg.errors import FileError, InputError

pa = pytest.importorskip("pyarrow")

HEADER, *ROWS = CLEAN.splitlines()
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(autouse=True, params=[20, None], ids=["tiny blocks", "one block"])
def block_bytes(request, monkeypatch):
    if request.param and "late" not in request.node.name:
        monkeypatch.setattr("xpreg.data.files.csv.scan._MOST_BYTES", request.param)


def from_r(separator, quote='"', names="12345"):
    header = ",".join(f"{quote}{name}{quote}" for name in HEADER.split(","))
    rows = (f"{quote}{name}{quote},{row}" for name, row in zip(names, ROWS, strict=True))
    return "\n".join([header, *rows, ""]).replace(",", separator)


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
    "mixed line ends": CLEAN.replace("150\n", "150\r\n").replace("110\n", "110\r"),
    "quotes after spaces": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "decimal commas": EUROPEAN,
    "decimal commas between tabs": EUROPEAN.replace(";", "\t"),
    "Excel's separator line": "sep=;\n" + EUROPEAN,
    "50 comments": "# a note\n" * 50 + CLEAN,
    "many comments": '# 12" of price, as in: area,age,price,more\n' * 3000 + CLEAN,
    "many titles": "".join(f"Note {j}, of the price\n" for j in range(3000)) + CLEAN,
    "a title that has the target": "House price 2020\nUpdated May 2021\n" + CLEAN,
    "the target as a title": "price\n" + CLEAN,
    "settings above": "target,price\nyear,2020\n" + CLEAN,
    "a title with an open quote": '"Houses\n' + CLEAN,
    "many settings above": "target,price\na,3\nb,1\nc,4\nd,2\ne,3\n\n" + CLEAN,
    "a comment with an open quote": '# price is the "net price\n' + CLEAN,
    "savetxt": "# " + CLEAN.replace(",", " "),
    "savetxt with trailing spaces": "# "
    + CLEAN.replace(",", " ").replace("\n", " \n").replace("price ", "price"),
    "R after a sort": from_r(" ", names="53142"),
    "R with a quote in a name": from_r(" ", names=['12\\" pipe', *"bcde"]),
    "the target in capitals": CLEAN.replace("price", "PRICE"),
    "R": from_r(" "),
    "R with commas": from_r(","),
    "R with named rows": from_r(" ", names="edcba"),
    "R with decimal commas": from_r(";").replace(".", ","),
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
        (CLEAN.replace("7.25", '"7,25"'), "'7,25' at row 5.*decimal=','"),
        (EUROPEAN.replace("7,25", "7.250"), "column 'age' has '7.250' at row 5.*thousands"),
        ("x;price\n1;1,234\n2;950\n3;2,500\n", "'1,234' at row 1.*decimal=','"),
        (CLEAN.replace(",10,", ",1_0,"), "column 'age' has '1_0' at row 2"),
        (CLEAN.replace("65", "0x41"), "'0x41' at row 3"),
        (CLEAN.replace("7.25", "?"), "row 5.*na_values"),
        (CLEAN.replace("area", "Größe").encode("cp1252"), "encoding="),
        (CLEAN.encode("utf-16"), "encoding="),
        (CLEAN.encode("utf-16-le"), "encoding="),
        ("id,x,price\n1,5,2,5\n2,7,3,25\n3,9,1,5\n", "row 1 has more fields"),
        ("id,x,price\n1,5.5,2,500\n2,7,3,250\n3,9,1,000\n", "row 1 has more fields"),
        (from_r(" ") + '"6" 1 2\n', "row 6 has fewer fields"),
        ("area,Price,PRICE\n1,2,3\n", "more than one column called 'price'"),
        (CLEAN + CLEAN, "'area' at row 6"),
        (from_r("\t", ""), "row 1 has more fields.*R's row names"),
        (from_r(",", ""), "row 1 has more fields.*R's row names"),
        (from_r(" ", "", "edcba"), "row 1 has more fields.*R's row names"),
        ('name,x,price\n"a",1.5,4,1\n"b",3,5,2\n', "row 1 has more fields"),
        ("x;price\n1;900\n2;950\n3;1.000\n4;1.050\n", r"'1\.000' at row 3.*decimal='\.'"),
        ('"x" "price" "note"\n"1" 5 10 \n"2" 3 6 \n', "R's row names.*end with a separator"),
        (f"{HEADER}\n{ROWS[0]}\n{CLEAN}", "'area' at row 2"),
        (f"{HEADER}\n?,?,?\n{ROWS[0]}\n{CLEAN}", "at row 1"),
        (f"# {HEADER}\n{ROWS[0]}\n{CLEAN}", "at row 2"),
        ('"id","x","price"\n"a",1,1,100\n"b",2,1,200\n"c",3,1,300\n', "row 1 has more fields"),
        ('"id","x","price"\n"1","1.5","1","7"\n"2","2","3","8"\n', "row 1 has more fields"),
        ("day,x,price\n2020-01-01,0.5,4,1\n2020-01-02,0.7,5,2\n", "row 1 has more fields"),
        ("year\tx\tprice\n2001\t1\t4\t1\n2002\t3\t5\t2\n", "row 1 has more fields"),
        ("area,sale price\n50,107\n60,110\n", "no column 'price'. It has 'area', 'sale price'"),
        (CLEAN.replace("7.25", "7,25"), "row 5 has more fields"),
        (CLEAN.replace("7.25", ""), "missing value .* at row 5, column 'age'"),
        (CLEAN.replace("price", "cost"), "no column 'price'"),
        (CLEAN.replace("age", "area"), "more than one column called 'area'"),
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


def test_commas_in_a_tsv_file(tmp_path):
    text = CLEAN.replace(",", "\t").replace("\n", "\ta,b,c,d,e,f\n")
    assert_same_plane(fit_text(tmp_path, text, "data.tsv", features=["area", "age"]), EXPECTED)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            CLEAN.replace("7.25", '"7,25"').replace("3.5", '"3,5"').replace("160.5", '"160,5"'),
            {"decimal": ","},
        ),
        (CLEAN + "?,1,2\n1, ? ,2\n1,2,NA\n", {"na_values": "?"}),
        (CLEAN + "-999,1,2\n1,-999.0,2\n1,2,.\n", {"na_values": [-999, "."]}),
        (("Größe\n" + CLEAN).encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.replace(",", "\t").encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_options_reach_the_parser(tmp_path, text, options):
    fit = fit_text(tmp_path, text, missing="drop", **options)
    assert fit.n_dropped == 3 * ("na_values" in options)
    assert_same_plane(fit, EXPECTED)


@pytest.mark.parametrize("option", [{"decimal": ";"}, {"encoding": "hex"}, {"na_values": {"a": 1}}])
def test_an_option_that_cannot_be(tmp_path, option):
    with pytest.raises(InputError, match=f"{next(iter(option))} must"):
        fit_text(tmp_path, CLEAN, **option)


def test_a_decimal_comma_that_first_shows_far_down(tmp_path):
    text = "x;day;price\n" + "1;1.2.2020;2\n2;3.4.2020;4\n" * 9 + "1,125;-;2,250\n0,5;-;1\n"
    fit = fit_text(tmp_path, text, features="x")
    assert (fit.n_obs, float(fit.coef[0])) == (20, pytest.approx(2, 1e-14))


def test_names_in_another_case(tmp_path):
    (tmp_path / "1.csv").write_text("\n".join([HEADER.title(), *ROWS[:2]]))
    np.savetxt(tmp_path / "2.csv", VALUES[2:], delimiter=",", header=HEADER.upper())
    fit = xpreg.fit_batches(xpreg.read_batches(tmp_path, target="price"))
    assert fit.feature_names == ("Area", "Age")
    assert_same_plane(fit, EXPECTED)
    assert_same_plane(fit_text(tmp_path, CLEAN.replace("area", "PRICE")), EXPECTED)
    with pytest.raises(FileError, match="one column, 'price', for both"):
        fit_text(tmp_path, CLEAN, features=["age", "Price"])


def test_a_name_with_a_line_break(tmp_path):
    fit = fit_text(tmp_path, CLEAN.replace("area", '"area\n(m²)"'))
    assert fit.feature_names == ("area\n(m²)", "age")
    assert_same_plane(fit, EXPECTED)


@pytest.mark.parametrize(
    "notes", [{2: '"open'}, {1: '"open', 3: '"again'}, {2: '"a', 4: '5" pipe'}, {5: '"'}]
)
def test_a_stray_quote_swallows_no_row(tmp_path, notes):
    rows = (f"{row},{notes.get(j, '-')}\n" for j, row in enumerate(ROWS, 1))
    with pytest.raises(FileError, match=f"row {min(notes)} has a quote"):
        fit_text(tmp_path, f"{HEADER},note\n{''.join(rows)}", features=["area", "age"])


@pytest.mark.parametrize("seed", range(20))
def test_drawn_text_is_read_as_python_reads_it(tmp_path, seed):
    rng = np.random.default_rng(seed)
    notes = ["", "a", '12" pipe', '""', '"a,b"', '"1,2,3\n4,5,6"', '"""\r\n"""', '"\n\n,"""', 'b""']
    lines = ["a,x,price,b\n"]
    for _ in range(40):
        x, y = (repr(float(v)) for v in rng.normal(size=2) * 10.0 ** rng.integers(-300, 300, 2))
        x = rng.choice([x, f'"{x}"', f" {x}\t", "NA", "true"])
        fields = [rng.choice(notes), x, y, rng.choice(notes), "", ""][: rng.choice([3, 4, 4, 4, 6])]
        lines.append(",".join(fields) + rng.choice(["\n", "\r\n", "\r", "\n\n", "\n,,,\n"]))
    (tmp_path / "a.csv").write_bytes((text := "".join(lines)).encode())
    rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row][1:]
    words = {"NA": np.nan, "true": 1}
    expected = [
        (j, float(words.get(r[1], r[1])), float(r[2])) for j, r in enumerate(rows, 1) if r[2]
    ]
    batches = list(xpreg.read_batches(tmp_path, target="price", features="x"))
    found = [np.c_[b.numbering, b[0]["x"].to_numpy(), b[1].to_numpy()] for b in batches]
    np.testing.assert_array_equal(np.concat(found), expected)


def test_long_integers_keep_their_digits_wherever_they_start(tmp_path):
    ticks = [0, 1, 2, 5, 2**62 + 1, 2**62 + 3, -(2**62) - 7]
    (tmp_path / "a.csv").write_text(
        "t,y\n" + "".join(f"{t},{j % 3}\n" for j, t in enumerate(ticks))
    )
    batches = xpreg.read_batches(tmp_path, target="y")
    assert [t for X, _ in batches for t in X["t"].to_pylist()] == ticks


def test_truth_values(tmp_path):
    fit = fit_text(tmp_path, "on,price\nTRUE,3\nfalse,1\n1,4\nFalse,2\n")
    assert_same_plane(fit, exact([[1], [0], [1], [0]], [3, 1, 4, 2]))


def test_a_cut_archive_is_refused(tmp_path):
    with pytest.raises(FileError, match="cannot be read"):
        fit_text(tmp_path, gzip.compress(CLEAN.encode())[:-12], "data.csv.gz")


def test_the_parser_keeps_only_a_few_blocks_ahead():
    from xpreg.data.files.ahead import map_ahead

    taken = []
    results = map_ahead(str, (taken.append(j) or j for j in range(100)), threads=2, ahead=3)
    assert (next(results), next(results), len(taken)) == ("0", "1", 5)


def test_a_separator_in_quotes_after_a_space(tmp_path):
    text = 'id, name, w, x, price, note\n1, "A, J", 1, 1, 2, \n2,  "B, ""K""", 4, 2, 4, \n'
    assert_close(fit_text(tmp_path, text, features="x").coef, [2.0])


def test_an_unused_column_shows_that_a_point_groups_thousands(tmp_path):
    with pytest.raises(FileError, match=r"'1\.000' at row 2"):
        fit_text(tmp_path, "x;price;z\n1;900;0,5\n3;1.000;0,2\n", features="x")


def test_a_sentinel_among_long_integers(tmp_path):
    text = f"x,price\n-999.0,1\n{2**53 + 1},2\n1,2\n3,1\n"
    assert fit_text(tmp_path, text, missing="drop", na_values=-999).n_dropped == 1


def test_three_decimals_between_semicolons(tmp_path):
    text = "x;price\n1.125;2.250\n2.500;5.000\n"
    assert_close(fit_text(tmp_path, text, decimal=".").coef, [2.0])
    assert_close(fit_text(tmp_path, text + "0.125;0.250\n").coef, [2.0])
