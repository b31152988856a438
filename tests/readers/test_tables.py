"""One table in many file formats and dialects."""

import bz2
import gzip
import io
import json
import lzma
import zipfile

import pyarrow as pa
import pyarrow.parquet
import pytest

from tanbench.api import DataError, InputError
from tanbench.readers import MissingColumns, files
from tanbench.readers import text as text_reader
from tests.helpers.readers import join_lines, load_dataset, read_dataset, read_text, write_file

HEADER = ["time", "duration", "packets", "bytes", "protocol", "label", "family"]
ROWS = [
    [1700000000.25, 0.5, 3, 1234567, "tcp", "benign", ""],
    [1700000001.5, 1234.75, 1200, 90, "udp", "attack", "Déni de service"],
    [1700000002.0, 0.0, 1, 60, "icmp", "attack", "scan"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def format_table(delimiter=",", cell=str, rows=(HEADER, *ROWS)):
    return join_lines(*(delimiter.join(map(cell, row)) for row in rows))


def create_number_formatter(thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return lambda value: value if isinstance(value, str) else f"{value:,}".translate(marks)


def build_parquet(records=RECORDS):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pa.Table.from_pylist(records), buffer)
    return buffer.getvalue()


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


CLEAN = format_table()
JSON_LINES = join_lines(*map(json.dumps, RECORDS))
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": lambda data: build_zip({"data/a.csv": data, "README.md": "x", "__MACOSX/._a.csv": "x"}),
}
VARIANTS = {
    "tabs.tsv": format_table("\t"),
    "bars.csv": format_table("|"),
    "semicolons.csv": format_table(";"),
    "decimal commas.csv": format_table(";", create_number_formatter("", ",")),
    "thousands points.csv": format_table(";", create_number_formatter(".", ",")),
    "thousands commas.csv": format_table("\t", create_number_formatter(",", ".")),
    "thousands spaces.csv": format_table(";", create_number_formatter("\N{NO-BREAK SPACE}", ",")),
    "floats.csv": format_table(cell=lambda value: value if isinstance(value, str) else f"{value:.15e}"),
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "mixed newlines.csv": CLEAN.replace("\n", "\r\n", 1).replace("benign,\n", "benign,\r"),
    "no last newline.csv": CLEAN.rstrip(),
    "CAPITALS.CSV": CLEAN.upper(),
    "padded.csv": format_table(cell=lambda value: f" {value} "),
    "quoted.csv": format_table(cell=lambda value: f'"{value}"'),
    "reversed.csv": format_table(rows=[row[::-1] for row in (HEADER, *ROWS)]),
    "empty rows.csv": CLEAN.replace("\n", "\n\n,,,,,,\n  \n"),
    "titles.csv": "sep=,\nFlows by time, exported today\n\n" + CLEAN,
    "repeated header.csv": format_table(rows=[HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "trailing delimiters.csv": format_table(rows=[HEADER, *([*row, ""] for row in ROWS)]),
    "other columns.csv": format_table(
        rows=[[*HEADER, "x", "x"], *([*row, "Infinity", '"a,\nb"'] for row in ROWS)]
    ),
    "décomposé.csv": CLEAN.replace("é", "e\u0301"),
    "a.parquet": build_parquet(),
    "a.parquet.gz": gzip.compress(build_parquet()),
    "parquet.zip": build_zip({"a.parquet": build_parquet()}),
    "a.jsonl": JSON_LINES,
    "array.json": json.dumps(RECORDS),
    "mixed types.jsonl": JSON_LINES.replace("1200", '"1200"'),
    **{f"a.csv.{ending}": compress(CLEAN.encode()) for ending, compress in COMPRESSORS.items()},
}


@pytest.fixture(scope="module")
def fingerprint():
    return read_text("flow-table", CLEAN).summary.fingerprint


def test_reference_table_values():
    table = read_text("flow-table", CLEAN)
    assert table["time"] == [1700000000.25, 1700000001.5, 1700000002]
    assert table["duration_ms"] == [500, 1234750, 0]
    assert table["bytes"] == [1234567, 90, 60]
    assert table["family"] == ["", "Déni de service", "scan"]


@pytest.mark.parametrize("name", VARIANTS)
def test_fingerprint_is_independent_of_file_format(name, fingerprint):
    assert read_text("flow-table", VARIANTS[name], name).summary.fingerprint == fingerprint


@pytest.mark.parametrize("edit", [("1200", "1201"), ("scan", "worm"), ("benign", "attack"), (".25", ".26")])
def test_changed_value_changes_fingerprint(edit, fingerprint):
    assert read_text("flow-table", CLEAN.replace(*edit)).summary.fingerprint != fingerprint


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize("content", [CLEAN, JSON_LINES.replace("\\u00e9", "é")], ids=["csv", "json"])
def test_non_utf8_text_requires_encoding_option(content, encoding, fingerprint):
    with pytest.raises(DataError, match="encoding"):
        read_text("flow-table", content.encode(encoding))
    table = read_text("flow-table", content.encode(encoding), encoding=encoding)
    assert table.summary.fingerprint == fingerprint


def test_unknown_encoding_is_refused():
    with pytest.raises(InputError, match="unknown encoding 'latin-99'"):
        read_text("flow-table", CLEAN, encoding="latin-99")


@pytest.mark.parametrize("name", ["other columns.csv", "crlf.csv", "cr.csv", "decimal commas.csv", "a.jsonl"])
def test_result_is_independent_of_block_size(name, fingerprint, monkeypatch):
    for size in range(170, 260, 3):
        monkeypatch.setattr(text_reader, "_BLOCK_SIZE", size)
        table = read_text("flow-table", VARIANTS[name], name)
        assert (table.summary.fingerprint, table["row"]) == (fingerprint, [1, 2, 3])


@pytest.mark.parametrize(
    ("first_lines", "expected_count"),
    [
        ("", 0),
        ("sep=,\n# comment\n\n,,,\n", 0),
        ("cp,benign,\n", 1),
        ('"1,2,3,4,tcp,benign,"\n', 1),
        ("Flows\n\nToday\n", 2),
    ],
)
def test_text_before_first_row_of_headerless_file_is_counted(
    first_lines, expected_count, fingerprint, monkeypatch
):
    monkeypatch.setattr(text_reader, "_BLOCK_SIZE", 90)
    summary = read_text("flow-table", first_lines + format_table(rows=ROWS), column_names=HEADER).summary
    assert (summary.fingerprint, summary.rows_read) == (fingerprint, len(ROWS) + expected_count)
    assert list(summary.dropped) == ["title or malformed line before the first row"][:expected_count]


def test_directory_or_glob_gives_one_capture_per_file(tmp_path):
    for name in ("b.csv", "é/a.csv", ".hidden.csv", "~$b.csv", "notes.md"):
        write_file(tmp_path / "set" / name, CLEAN)
    assert read_dataset("flow-table", tmp_path / "set").summary.captures == {"b": 3, "é/a": 3}
    assert read_dataset("flow-table", tmp_path / "set/b*.csv").summary.captures == {"b": 3}


INVALID_FILES = {
    "empty.csv": (b"", "the file is empty"),
    "header.csv": (format_table(rows=[HEADER]), "no data rows"),
    "cut.csv": (CLEAN[:-20], "fields, not 7.*may be truncated"),
    "cut.jsonl": (JSON_LINES[:-20], "not a JSON object.*may be truncated"),
    "cut.parquet": (build_parquet()[:-20], "truncated or damaged"),
    "lists.parquet": (build_parquet([RECORDS[0] | {"bytes": [1, 2]}]), "'bytes' is stored as list"),
    "binary.csv": (bytes(range(256)) * 9, "binary data"),
    "compressed.csv": (gzip.compress(CLEAN.encode()), "needs its ending"),
    "plain.csv.gz": (CLEAN, "truncated or damaged"),
    "page.csv": ("<html><body>Not found</body></html>", "no column 'packets'"),
    "misspelt.csv": (CLEAN.replace("packets", "packet"), r"no column 'packets' \(is it 'packet'\?\)"),
    "twice.csv": (CLEAN.replace("protocol", "bytes"), "2 columns are named 'bytes'"),
    "label.csv": (CLEAN.replace("benign", "fine"), r"unknown label 'fine' \(first in row 1\)"),
    "quote.csv": (CLEAN.replace("Déni", '"Déni'), "quote is never closed"),
    "comma.csv": (CLEAN.replace("scan", "scan, slow"), "8 fields, not 7.*may need quotes"),
    "long.csv": (CLEAN + "1" * 10**7, "longer than the limit of 1 MB"),
    "other.zip": (build_zip({"a.md": "x"}), "holds no file that ends in"),
    **{
        f"cut.csv.{ending}": (compress(CLEAN.encode())[:-9], "truncated or damaged")
        for ending, compress in COMPRESSORS.items()
    },
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_bad_input_names_the_file_and_cause_and_caches_nothing(name, tmp_path):
    content, cause = INVALID_FILES[name]
    write_file(tmp_path / "set" / name, content)
    if name != "header.csv":
        write_file(tmp_path / "set" / "0 read first.csv", CLEAN)
    with pytest.raises(DataError, match=f"{name}: .*{cause}"):
        load_dataset("flow-table", tmp_path / "set", tmp_path / "cache")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_expansion_is_limited(ending, monkeypatch):
    content = COMPRESSORS[ending]((CLEAN + "\n" * 10**6).encode())
    assert read_text("flow-table", content, f"a.csv.{ending}").summary.rows_kept == 3
    monkeypatch.setattr(files, "MIN_EXPANSION_LIMIT", 2**16)
    with pytest.raises(DataError, match="expands past the limit"):
        read_text("flow-table", content, f"a.csv.{ending}")


def test_missing_columns_error_lists_header():
    with pytest.raises(MissingColumns) as caught:
        read_text("flow-table", "Report\n; Start ;Dur;Pkts\n0;1;2;3\n")
    assert caught.value.header == ["Start", "Dur", "Pkts"]
