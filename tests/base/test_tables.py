import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from gen2emu.base.errors import InputError
from gen2emu.base.tables.reader import read_table
from gen2emu.base.tables.writer import write_csv

COLUMNS = {"name": ["label"], "start_us": ["start"]}


@pytest.fixture
def read_text_table(tmp_path):
    def read_text_table(text, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, COLUMNS, **options)

    return read_text_table


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("name,start_us\na,1.5\nb,-2000\n", [2, 3]),
        ("\ufeffName ;Start (µs)\r\na;1,5\r\nb;−2.000", [2, 3]),
        ("START µS\tLabel\r1.5\ta\r-2,000\tb\r", [2, 3]),
        ("sep=;\nname;of the site\n\nname;start\na;1,5\n \n;\nb;-2 000\n;\n", [5, 8]),
        ("// made today\n// Name, Start, Note\na;1,5;\n# pause\nb;-2E3;\n", [3, 5]),
        ('name, start\n"a", "1,5"\n"b", "-2000"\n', [2, 3]),
        ('name,start,note\na,1.5,"two\nlines"\nb,-2000\n', [2, 4]),
        ("name|start\na|１.５|\nname|start\nb|-2000|\n", [2, 4]),
        ("```\nname,start\na,1.5\nb,-2000\n```\n", [3, 4]),
    ],
)
def test_read_table_format_variants_give_same_rows(read_text_table, text, lines):
    table = read_text_table(text, required=["name", "start_us"])
    assert table.get_text("name").to_pylist() == ["a", "b"]
    assert table.parse_numbers("start_us").tolist() == [1.5, -2000]
    assert (table.line_numbers.tolist(), table.skipped_rows) == (lines, [])


@pytest.mark.parametrize("last_line", ["d", 'd,"4'])
def test_read_table_skips_long_and_truncated_rows(read_text_table, last_line):
    table = read_text_table("name,start\na,1\nb,2,5\nc,3\ne,5\n" + last_line)
    assert table.get_text("name").to_pylist() == ["a", "c", "e"]
    assert [row.line for row in table.skipped_rows] == [3, 6]
    with pytest.raises(InputError, match="line 3: the row has more cells"):
        table.raise_if_rows_skipped()


def test_read_table_headerless_reads_plain_list(read_text_table):
    table = read_text_table("# stock\n30AA\n\n30BB", headerless=True)
    assert (table.get_text(0).to_pylist(), table.line_numbers.tolist()) == (
        ["30AA", "30BB"],
        [2, 4],
    )
    assert "name" not in table


@pytest.mark.parametrize("text", ["name,start", "name,start\n"])
def test_read_table_header_only_has_no_rows(read_text_table, text):
    assert read_text_table(text).parse_numbers("start_us").size == 0


def test_parse_numbers_infers_decimal_mark_from_other_columns(read_text_table):
    assert read_text_table('start,rssi\n"920,625","-57,5"\n').parse_numbers("start_us") == [920.625]
    assert read_text_table('start,rssi\n"920,625",-57.5\n').parse_numbers("start_us") == [920625]
    assert read_text_table('start\n"920,625"\n').parse_numbers("start_us", decimal=",") == [920.625]
    assert read_text_table("start\n920.625\n").parse_numbers("start_us") == [920.625]


def test_parse_numbers_not_strict_returns_nan(read_text_table):
    values = read_text_table("name,start\na,\nb,inf\n#N/A,n/a\nd,4\n").parse_numbers(
        "start_us", strict=False
    )
    np.testing.assert_equal(values, [np.nan, np.nan, np.nan, 4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("name,start\n".encode("utf-16"), "not UTF-8"),
        ("a,1\n", "no header row"),
        ("name,end\na,1\n", "line 1: no column is named start_us"),
        ("name,start\n\na,soon\n", "line 3, column start: 'soon' is not a number"),
        ('name,start\na,"1,234"\n', "line 2, column start: '1,234' may have a decimal comma"),
        ('name,start\na,1\n"b,2\nc,3\nd,4\n', "line 3: a quotation mark is left open"),
    ],
)
def test_read_table_errors_name_location_and_cause(read_text_table, text, message):
    with pytest.raises(InputError, match=message):
        read_text_table(text, required=["start_us"]).parse_numbers("start_us")


@given(st.text('ab1,;."\n#\t', max_size=40))
def test_read_table_random_text_parses_or_names_file(tmp_path_factory, body):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("name,start\n" + body)
    try:
        table = read_table(path, COLUMNS)
        assert len(table.parse_numbers("start_us", strict=False)) == len(table)
    except InputError as error:
        assert str(path) in str(error)


def test_write_csv_escapes_formulas_and_round_trips(tmp_path):
    names = ["=1+1", "@x", "-a", 'say "b", c']
    chunk = pa.table({"name": names, "start": [-1, 2, 3, 4], "=h": [0] * 4})
    write_csv(tmp_path / "t.csv", [chunk, chunk])
    lines = (tmp_path / "t.csv").read_text().splitlines()
    assert lines[:2] == ['"name","start","\'=h"', '"\'=1+1",-1,0']
    assert read_table(tmp_path / "t.csv", COLUMNS).get_text("name").to_pylist() == names * 2
