"""Rows as spreadsheets, loggers and people write them."""

import csv
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from qff import limits
from qff.errors import QffError
from qff.rows import read_rows

NAMES = ("mach", "altitude_ft")
VALUES = [[0.8, 10000], [1.25, -20.5]]


@pytest.fixture
def read(tmp_path):
    def from_text(text, count=2, *names, **options):
        (tmp_path / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_rows(tmp_path / "rows.csv", count, *names, **options)

    return from_text


def refusal(read, *arguments, **options):
    with pytest.raises(QffError) as caught:
        read(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize("names", [None, NAMES])
@pytest.mark.parametrize(
    "text",
    [
        "mach,altitude_ft\n0.8,10000\n1.25,-20.5",
        "\ufeffmach;altitude_ft\r\n0,8;10000\r\n1,25;-20,5\r\n",
        "mach;altitude_ft\n0.8;10000\n1.25;-20.5\n",
        "mach\taltitude_ft\r0,8\t10000\r1,25\t-20,5\r",
        "mach | altitude_ft\n0.8 | 1e4\n1.25 | -20.5\n",
        "  mach   altitude_ft\n  ----   -----\n  0.80   10000\n  1.25   -20.5\n",
        "sep=;\nmach;altitude_ft\n0,8;10.000\n1,25;\u221220,5\n",
        "mach;altitude_ft\n0,8;10\u202f000\n1,25;-20,5\n",
        '"mach","altitude_ft"\n"0,8","10000"\n"1,25","-20,5"\n',
        'mach, altitude_ft\n0.8, "10,000"\n1.25, -20.5\n',
        "Flight 12, left wing, calm air\nRate,100\n\nmach,altitude_ft\n\n0.8,10000\n,\n  \n1.25,-20.5\n\n",
        "Flight 12;\n;\nmach;altitude_ft\n0,8;10000\n1,25;-20,5\n",
        "# made by numpy\n# mach,altitude_ft\n0.8,10000\n# pause\n1.25,-20.5\n",
        "# mach altitude_ft\n0.8 10000\n1.25 -20.5\n",
        "mach,altitude_ft,\n0.8,10000,\n1.25,-20.5,\n",
        "mach,altitude_ft\n0.8,10000,,\n1.25,-20.5\n",
        ",mach,altitude_ft\n0,0.8,10000\n1,1.25,-20.5\n",
        "Unnamed: 0,mach,altitude_ft\n0,0.8,10000\n1,1.25,-20.5\n",
        "mach,altitude_ft\n-,ft\n0.8,10000\n1.25,-20.5\n",
        "mach,altitude_ft\n[1],[furlong]\n0.8,10000\n1.25,-20.5\n",
        "mach,altitude_ft\n0.8,10000\nmach,altitude_ft\n1.25,-20.5\n\x1a",
        ",mach,altitude_ft\n0,0.8,10000\n1,1.25,-20.5\nTotal,2.05,9979.5\nMean,1,4989\n",
        "Höhenflug\nmach,altitude_ft\n0.8,10000\n1.25,-20.5\n".encode("cp1252"),
    ],
)
def test_every_dialect_gives_the_same_rows(read, text, names):
    rows = read(text, 2, names)
    assert (rows.names, rows.values.tolist()) == (NAMES, VALUES)


@pytest.mark.parametrize(
    "text",
    [
        "0.8,10000\n1.25,-20.5\n",
        "A title\n0,8;10000\n1,25;-20,5\n",
        "0.8 10000\n1.25 -20.5\n",
        ",0,1\n0,0.8,10000\n1,1.25,-20.5\n",
    ],
)
def test_no_header(read, text):
    assert read(text).names is None
    assert read(text).values.tolist() == read(text, 2, NAMES).values.tolist() == VALUES


@pytest.mark.parametrize("text", ["x\n0.5\n-2\n", "x\n0,5\n-2\n", "x rad\n0.5\n-2", "x,\n0.5,\n-2,", "x\n-\n0.5\n-2"])
def test_one_column(read, text):
    rows = read(text, 1)
    assert (rows.names[0][0], rows.values.tolist()) == ("x", [[0.5], [-2]])


LOG = 'Time,ALTITUDE FT,mode,Mach\n2024-03-01 10:00:00,10000,"climb, fast",0.8\n2024-03-01 10:00:01,-20.5,"a\nb",1.25\n'


def test_a_flight_log_is_matched_by_name(read):
    rows = read(LOG, 2, NAMES)
    assert (rows.names, rows.values.tolist()) == (NAMES, VALUES)


@pytest.mark.parametrize("columns", [["mach", "altitude_ft"], [4, 2], "Mach,2"])
def test_columns_are_picked(read, columns):
    rows = read(LOG, columns=columns)
    assert (rows.names, rows.values.tolist()) == (("Mach", "ALTITUDE FT"), VALUES)
    assert read(LOG, 2, ("a", "b"), columns).names == ("a", "b")


def test_a_span_of_columns(read):
    assert read("t1,0.8,10000\nt2,1.25,-20.5\n", columns=["2-3"]).values.tolist() == VALUES


def test_names_that_differ_only_in_case(read):
    assert read("P,p\n1,2\n", 2, ("p", "P")).values.tolist() == [[2, 1]]


def test_names_that_only_count_go_by_position(read):
    assert read("x1,x2\n1,2\n", 2, NAMES).values.tolist() == [[1, 2]]
    assert read("a,b\n1,2\n", 2, ("x0", "x1")).values.tolist() == [[1, 2]]
    assert read("x1,x0\n1,2\n", 2, ("x0", "x1")).values.tolist() == [[2, 1]]
    assert read("0,1,2\n0.5,1,2\n", 3).values.tolist() == [[0.5, 1, 2]]
    assert read("0,1\n1,0\n").values.tolist() == [[0, 1], [1, 0]]


def test_a_label_is_no_summary(read):
    assert read("grade,mach,altitude_ft\ngood,0.8,10000\naverage,1.25,-20.5\n", 2, NAMES).values.tolist() == VALUES


@pytest.mark.parametrize(
    "text, value",
    [("a;b\n1,234;2\n", 1.234), ('a,b\n"1,234",0.5\n', 1234), ("a\tb\n1,234\t0,5\n", 1.234), ("a\tb\n1.234\t2", 1.234)],
)
def test_three_digits_after_a_mark_follow_the_file(read, text, value):
    assert read(text).values[0, 0] == value


@pytest.mark.parametrize(
    "text, options, words",
    [
        ("a,b,c\n1,2,3\n", {}, "3 columns ('a', 'b', 'c'), and the model has 2 inputs; pick them with --columns"),
        (",a\n0,5\n1,6\n", {}, "1 columns ('a') besides an unnamed index"),
        ("a,b\n1,2\n", {"names": NAMES}, "no column is named 'mach', 'altitude_ft'"),
        ("mach,altitude_m\n1,2\n", {"names": NAMES}, "no column is named 'altitude_ft'"),
        ("x1,x2\n1,2\n", {"names": ("x0", "x1")}, "no column is named 'x0'"),
        ("mach,altitude_ft,mach\n1,2,3\n", {"names": NAMES}, "columns 1 and 3 are both named 'mach'"),
        ("a,a\n1,2\n", {}, "two inputs would be named 'a'"),
        ("a,b\n1,2\n", {"columns": ["a"]}, "--columns picks 1 columns, and the model has 2"),
        ("a,b\n1,2\n", {"columns": ["a", "c"]}, "no column is named 'c'"),
        ("a,b\n1,2\n", {"columns": [0, 1]}, "numbered from 1 to 2"),
        ("Title\n\na,b\n1,2\n3,oops\n", {}, "row 5, column 2 ('b') is 'oops'"),
        ("a,b\nn/a,n/a\n3,4\n", {}, "row 2, column 1 ('a') is 'n/a'"),
        ("a,b\n1,2\n#DIV/0!,4\n", {}, "row 3, column 1 ('a') is '#DIV/0!'"),
        ("a,b\n1,2\n####,4\n", {}, "row 3, column 1 ('a') is '####'"),
        ("oops,2\n3,4\n", {}, "row 1, column 1 is 'oops'"),
        ("t,400,410\n1,3,4\n", {"columns": [2, 3]}, "if that row is the header"),
        ("a,b\n1,\n3,4\n", {"finite": False}, "row 2, column 2 ('b') is empty"),
        ("a,b\n1,NaN\n", {}, "row 2, column 2 ('b') is 'NaN'"),
        ("a,b\n1,1e999\n", {}, "must be finite"),
        ("a,b\n1,1_0\n", {}, "not a number"),
        ("a,b\n1,2\n3\n", {}, "row 3 has 1 cells, and the header has 2"),
        ("2\n1,2\n3,4\n", {}, "row 1 has 1 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", {}, "decimal commas need semicolons"),
        ("a\tb\n1,234\t2\n", {}, "'1,234', which could be 1234 or 1.234"),
        ("a;b\n1.234;2\n", {}, "'1.234', which could be 1.234 or 1234"),
        ("a;b\n0,5;1\n0.25;1\n", {}, "row 3, column 1 ('a') is '0.25', but row 2, column 1 ('a') is '0,5'"),
        ("0,1\n0.5,2.5\n", {}, "column numbers or values"),
        ('a,b,c\n1,2,"x\n3,4,y\n5,6,z"\n', {"columns": [1, 2]}, "quote in row 2 is left open"),
        ("a,b\n", {}, "no rows"),
        ("", {}, "empty"),
        ("a,b\n1,2\n".encode("utf-16"), {}, "UTF-8"),
        ("höhe,b\n1,2\n".encode("cp1252"), {}, "UTF-8"),
    ],
)
def test_what_is_wrong_or_doubtful_is_named(read, text, options, words):
    assert words in refusal(read, text, **options)


@pytest.mark.parametrize(
    "text",
    [
        "# altitude_ft mach\n10000,0.8\n-20.5,1.25\n",
        "#Altitude ft;Mach\n10000,0.8\n-20.5,1.25\n",
        "altitude_ft\tmach\n10000;0,8\n-20,5;1,25\n",
        "# altitude_ft, mach\n10000\t0.8\n-20.5\t1.25\n",
        "# altitude_ft,mach\n10000 0.8\n# pause\n# 5 6\n-20.5 1.25\n",
        "#rate,100\n#gains,1,2,3\nmach,altitude_ft\n0.8,10000\n1.25,-20.5\n",
        "Mach sweep\naltitude_ft,mach\n10000,0.8\n-20.5,1.25\n",
        "```csv\nmach,altitude_ft\n0.8,10000\n1.25,-20.5\n```\n",
        "mach,altitude_ft,dir\n1,ft,\n0.8,10000,N\n1.25,-20.5,S\n",
        "run,mach,altitude_ft\n2a,0.8,10000\nMax,1.25,-20.5\n",
        "run,mach,altitude_ft\n#1,0.8,10000\n#2,1.25,-20.5\n",
        "t,mach,altitude_ft\n12:00,0.8,10000\n#12:01,9,9\n# 12:02,9,9\n12:03,1.25,-20.5\nTotal,2.05,9979.5\n",
        "mach,altitude_ft\n#9.5,9\n0.8,10000\nSubtotal,10000\n# Rate,100\n1.25,-20.5\n",
    ],
)
def test_headers_and_labels_of_any_kind_give_the_clean_rows(read, text):
    assert read(text, 2, NAMES).values.tolist() == VALUES


@pytest.mark.parametrize(
    "text, words",
    [
        ("# altitude_m mach\n1000,0.5\n", "no column is named 'altitude_ft'"),
        ("# altitude_ft [ft] mach [-]\n1000,0.5\n", "row 2 has 2 cells, and the header has 4"),
        ("# mach,altitude_ft\n0.5,1000\n# altitude_ft,mach\n1000,0.5\n", "row 3 is a second header"),
        ("0.5,1000\nmach,altitude_ft\n0.6,2000\n", "row 1 could be data, but is above the header"),
        ("mach,altitude_ft,dir\n,,N\n1,2,S\n", "row 2, column 1 ('mach') is empty"),
        ("mach,altitude_ft\n1,-\n1,2\n", "row 2, column 2 ('altitude_ft') is '-'"),
        ("mach,altitude_ft\n(0.5),(20)\n1,2\n", "row 2, column 1 ('mach') is '(0.5)'"),
        ("t,mach,altitude_ft\n12:00,-,-\n12:01,1,2\n", "row 2, column 2 ('mach') is '-'"),
        ("mach;altitude_ft\n1;2\n#NV;3\n", "row 3 starts with '#NV', and could be a comment or data"),
        ("s,mach,altitude_ft\nstatic,1,2\ntotal,3,4\nstatic,5,6\n", "row 3 starts with 'total', and could be a summ"),
        ("s,mach,altitude_ft\nstatic,1,2\ntotal,3,4\n", "row 3 starts with 'total'"),
        ("s,mach,altitude_ft\n7,1,2\nMax,3,4\n8,5,6\n", "row 3 starts with 'Max'"),
        ("s,mach,altitude_ft\nB2,1,2\n#A1,3,4\n", "row 3 starts with '#A1'"),
        ("s,mach,altitude_ft\n#A1,1,2\n#A2,3,4\n", "row 2 starts with '#A1'"),
        ('mach,altitude_ft\n1,2\n# prop,"5 inch\n3,4\n', "quote in row 3 is left open"),
        ('mach altitude_ft\n1 2\n1 2\n# a "prop\n3 4\n', "quote in row 4 is left open"),
    ],
)
def test_a_line_that_could_be_data_or_a_header_is_never_dropped(read, text, words):
    assert words in refusal(read, text, 2, NAMES)


@pytest.mark.parametrize("first", ["1,1,N", "1,1,", "1,1,m"])
def test_a_first_row_of_ones_is_not_units(read, first):
    assert read(f"mach,altitude_ft,dir\n{first}\n1,2,S\n", 2, NAMES).values.tolist() == [[1, 1], [1, 2]]


@pytest.mark.parametrize("marked", [1, 2, 4])
def test_an_empty_last_cell_makes_no_title(read, marked):
    text = "".join(f"12:00:0{i},0.5,{i},{'1' * (i >= 5 - marked)}\n" for i in range(5))
    assert read(text, columns=[2, 3]).values.tolist() == [[0.5, i] for i in range(5)]


@pytest.mark.parametrize("first", ["12:00:01,0.5", "12:00:01,,", "12:00:01,stale,stale", "#A1,0.5,1000"])
def test_a_faulty_first_row_makes_no_title(read, first):
    assert "row 1" in refusal(read, f"{first}\n12:00:02,0.5,1000\n12:00:03,0.6,2000\n", columns=[2, 3])


def test_names_may_be_numbers(read):
    names = ("400", "500", "600")
    for text in ("400,500,600\n1,2,3", "Spectra\n600;400,0;500\n3;1;2", "id,400.0,500.0,600.0\na,1,2,3", "1,2,3"):
        assert read(text, 3, names).values.tolist() == [[1, 2, 3]]
    assert read("400,500,600\n1,2,3", 3, names, columns="1-3").values.tolist() == [[1, 2, 3]]
    assert read("400,2,3\n400,500,600", 3, names).values.tolist() == [[400, 2, 3], [400, 500, 600]]
    assert "no column is named '600'" in refusal(read, "400,500,700\n1,2,3", 3, names)
    assert "no rows" in refusal(read, "400,500,600\n", 3, names)


LABELS = st.sampled_from(["static", "total", "Max", "mean", "#A1", "#7", "//x", "7", "2a", "12:00:01", "N", "", "-"])
CELLS = st.sampled_from([-1, 1, 2, 0.5, 400])


@settings(max_examples=10 * settings.default.max_examples)
@given(
    st.lists(st.tuples(LABELS, CELLS, CELLS, LABELS), min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans()
)
def test_no_label_makes_a_row_vanish(tmp_path_factory, table, delimiter, header):
    table = [*table, ("9", 0.25, 3, "")]  # Above this row, none can be a summary.
    path = tmp_path_factory.getbasetemp() / "labelled.csv"
    path.write_text("\n".join(delimiter.join(map(str, row)) for row in [("id", *NAMES, "note")] * header + table))
    try:
        values = read_rows(path, 2, NAMES, None if header else [2, 3]).values
    except QffError as error:
        assert "could be" in str(error) or "if that row is the header" in str(error)
    else:
        assert values.tolist() == [list(row[1:3]) for row in table]


def test_the_lines_passed_over_are_told(read, caplog):
    read("mach,altitude_ft\n0.8,10000\n")
    assert not caplog.messages
    read("Flight 12\nt,mach,altitude_ft\ns,-,ft\n0,0.8,10000\n,,\n# pause\n1,1.25,-20.5\nMean,1,4989\n", 2, NAMES)
    assert caplog.messages[0].endswith("rows.csv: passed over 5 lines (1, 3, 5, 6, 8).")


@pytest.mark.parametrize("name", ["rows.csv", "rows.npy"])
def test_a_git_lfs_pointer_is_named(tmp_path, name):
    (tmp_path / name).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n")
    assert "Git LFS pointer" in refusal(read_rows, tmp_path / name, 2)


def test_rows_to_run_may_be_nan_or_infinite(read):
    np.testing.assert_array_equal(
        read("nan,-inf\nNaN,Inf\n", finite=False).values, [[np.nan, -np.inf], [np.nan, np.inf]]
    )


def test_a_long_file_keeps_its_row_numbers_and_its_decimal_mark(read):
    whole = "a;b\n" + "1;2\n" * 40_000
    assert read(whole + "0,5;1,234\n").values[-1].tolist() == [0.5, 1.234]
    assert "row 40003, column 2 ('b') is 'x'" in refusal(read, whole + "\n1;x\n")


@settings(max_examples=6 * settings.default.max_examples)
@example([[0.0]], ",.", "Run 7, calm; 2024\n\n", True, False)
@example([[0.0, 0.0]], " .", "Run 7, calm; 2024\n\n", True, False)
@given(
    st.integers(1, 5).flatmap(
        lambda width: st.lists(
            st.lists(
                st.floats(-1e9, 1e9) | st.integers(-3, 2000) | st.decimals(-99, 99, places=3),
                min_size=width,
                max_size=width,
            ),
            min_size=1,
            max_size=4,
        )
    ),
    st.sampled_from([",.", ",,", ";,", ";.", "\t.", "\t,", "|.", " ."]),
    st.sampled_from(["", "Run 7\n", "Run 7, calm; 2024\n\n"]),
    st.booleans(),
    st.booleans(),
)
def test_written_rows_are_read_exactly_or_called_doubtful(tmp_path_factory, table, dialect, title, header, named):
    names = [f"s{i}_m" for i in range(len(table[0]))]
    text = io.StringIO()
    cells = [[str(value).replace(".", dialect[1]) for value in row] for row in table]
    csv.writer(text, delimiter=dialect[0]).writerows([names] * header + cells)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(title * header + text.getvalue(), newline="")
    try:
        values = read_rows(path, len(names), names if named else None).values
    except QffError as error:
        assert "could be" in str(error) or (len(names) == 1 and dialect[1] == "," and "model has 1" in str(error))
    else:
        assert values.tolist() == [list(map(float, row)) for row in table]


def test_arrays_lists_and_tables(tmp_path):
    np.save(tmp_path / "rows.npy", np.array(VALUES).reshape(2, 1, 2))
    records = np.array([(10000, 0.8), (-20.5, 1.25)], [("altitude_ft", "f4"), ("mach", "f8")])
    frame = pd.DataFrame({"mode": ["a", "b"], "Altitude_ft": [10000, -20.5], "mach": [0.8, 1.25]})
    for source in (VALUES, np.array(VALUES), tmp_path / "rows.npy", records, frame, pd.DataFrame(VALUES)):
        rows = read_rows(source, 2, NAMES)
        assert (rows.names, rows.values.tolist(), rows.values.dtype) == (NAMES, VALUES, np.float64)
    assert read_rows(frame, 1, columns=["mach"]).names == ("mach",)
    assert read_rows([1, 2], 2).values.tolist() == [[1, 2]]
    assert read_rows([1, 2], 1).values.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    "source, words",
    [
        ([[1, 2], [3]], "differ in length"),
        ([[1, 2, 3]], "3 columns, and the model has 2"),
        ([[1, 2], [3, np.inf]], "row 2, column 2 is inf"),
        ([[1, 2], [None, 4]], "row 2, column 1 is None"),
        (pd.DataFrame({"a": [1.0], "b": ["x"]}), "row 1, column 'b' is 'x'"),
        (np.ones((1, 2), complex), "not real numbers"),
        (np.empty((0, 2)), "no rows"),
        (np.broadcast_to(0.0, (10**8, 2)), "too many rows"),
        (3, "not a int"),
        ("missing.csv", "no such file"),
    ],
)
def test_bad_rows_in_memory(source, words):
    assert words in refusal(read_rows, source, 2)


def test_a_npy_file_is_never_unpickled_nor_trusted_for_its_size(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[1, {}]]))
    assert "numbers" in refusal(read_rows, tmp_path / "objects.npy", 2)
    with (tmp_path / "claim.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**11, 2)})
    assert "not a whole .npy" in refusal(read_rows, tmp_path / "claim.npy", 2)


def test_limits(read, monkeypatch):
    assert "line is too long" in refusal(read, "1," * limits.MAX_LINE_CHARACTERS)
    monkeypatch.setattr(limits, "MAX_ROWS", 10)
    assert "too many rows" in refusal(read, "1,2\n" * 11)
    assert "too many rows" in refusal(read, "not even parsed\n" * 1000)


def test_reading_rows_imports_nothing_heavy():
    code = "import sys, qff.rows; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnx", "torch", "scipy", "pandas"}.intersection(modules)
