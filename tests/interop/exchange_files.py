#!/usr/bin/env python3
"""Has plimsoll read files of pyarrow and fastavro, and has them read what it writes of those."""

import json
import subprocess
import sys
import tempfile
from datetime import date, datetime, time, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq

COLUMNS = """id BIGINT, small INT, ratio DOUBLE, name STRING, blob BYTES, flag BOOLEAN,
    price DECIMAL(9, 2), vast DECIMAL(38, 10), born DATE, opens TIME(3), wall TIMESTAMP(6),
    instant TIMESTAMP_LTZ(3), tags ARRAY<STRING>, counts MAP<STRING, INT>,
    nested ROW<label STRING, points ARRAY<ROW<x DECIMAL(5, 1), seen TIMESTAMP(3)>>>"""

FULL: dict[str, Any] = {
    "id": 2**62,
    "small": -7,
    "ratio": 0.25,
    "name": "fjörd",
    "blob": b"\x00\xff",
    "flag": True,
    "price": Decimal("-1.28"),
    "vast": Decimal("1234567890123456789012345678.0123456789"),
    "born": date(1969, 12, 31),
    "opens": time(9, 30, 1, 250000),
    "wall": datetime(1965, 2, 3, 4, 5, 6, 789012),
    "instant": datetime(2025, 1, 31, 23, 0, 0, 5000, timezone.utc),
    "tags": ["a", None],
    "counts": {"k": 1, "n": None},
    "nested": {"label": "p", "points": [{"x": Decimal("12.8"), "seen": datetime(2025, 1, 1)}, None]},
}
ROWS = [FULL, dict.fromkeys(FULL), {**FULL, "tags": [], "counts": {}}] * 2000
SHOWN = (
    "+I[4611686018427387904, -7, 0.25, fjörd, x'00ff', TRUE, -1.28, "
    "1234567890123456789012345678.0123456789, 1969-12-31, 09:30:01.250, "
    "1965-02-03 04:05:06.789012, 2025-01-31 23:00:00.005, [a, NULL], {k=1, n=NULL}, "
    "(p, [(12.8, 2025-01-01 00:00:00.000), NULL])]"
)


def copy(folder: Path, form: str, options: str) -> Path:
    """Checks what plimsoll shows of `theirs`, and gives the file that it writes of the same rows."""
    tables = "".join(
        f"CREATE TABLE {name} ({COLUMNS}) WITH ('connector' = 'filesystem', "
        f"'path' = '{name}.{form}', 'format' = '{form}', 'sink.parallelism' = '1' {options});"
        for name in ("theirs", "ours")
    )
    sql = f"{tables} INSERT INTO ours SELECT * FROM theirs; SELECT * FROM theirs"
    binary = str(Path(sys.argv[1]).resolve())
    command = [binary, "run", "--set", "table.local-time-zone=UTC", "-e", sql]
    run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    lines = run.stdout.splitlines()
    assert lines[:2] == [SHOWN, f"+I[{', '.join(['NULL'] * len(FULL))}]"], lines[:2]
    assert len(lines) == len(ROWS)
    [written] = (folder / f"ours.{form}").iterdir()
    return written


def parquet(folder: Path, codec: str, int96: bool) -> None:
    point = pa.struct({"x": pa.decimal128(5, 1), "seen": pa.timestamp("ms")})
    types = [pa.int64(), pa.int32(), pa.float64(), pa.dictionary(pa.int32(), pa.string())]
    types += [pa.binary(), pa.bool_(), pa.decimal128(9, 2), pa.decimal128(38, 10), pa.date32()]
    types += [pa.time64("us"), pa.timestamp("ns"), pa.timestamp("us", "UTC")]
    types += [pa.large_list(pa.string()), pa.map_(pa.string(), pa.int32())]
    types += [pa.struct({"label": pa.string(), "points": pa.list_(point)})]
    table = pa.Table.from_pylist(ROWS, pa.schema(list(zip(FULL, types))[::-1]))
    pq.write_table(
        table,
        folder / "theirs.parquet",
        compression=codec,
        row_group_size=2500,
        use_deprecated_int96_timestamps=int96,
        write_page_checksum=True,
    )
    written = copy(folder, "parquet", f", 'parquet.compression' = '{codec}'")
    assert pq.read_metadata(written).row_group(0).column(0).compression == codec
    assert pq.read_table(written).to_pylist(maps_as_pydicts="strict") == ROWS


def avro(folder: Path) -> None:
    def logical(base: str, meaning: str, **more: Any) -> dict[str, Any]:
        return {"type": base, "logicalType": meaning, **more}

    def record(name: str, fields: dict[str, Any]) -> dict[str, Any]:
        nullable = [{"name": key, "type": ["null", ty]} for key, ty in fields.items()]
        return {"type": "record", "name": name, "fields": nullable}

    x = logical("fixed", "decimal", name="x", size=4, precision=5, scale=1)
    point = record("point", {"x": x, "seen": logical("long", "local-timestamp-millis")})
    types: list[Any] = ["long", "int", "double", "string", "bytes", "boolean"]
    types += [logical("bytes", "decimal", precision=p, scale=s) for p, s in ((9, 2), (38, 10))]
    types += [logical("int", "date"), logical("long", "time-micros")]
    types += [logical("long", "local-timestamp-micros"), logical("long", "timestamp-millis")]
    types += [{"type": "array", "items": ["string", "null"]}]
    types += [{"type": "map", "values": ["null", "int"]}]
    points = {"type": "array", "items": ["null", point]}
    types += [record("inner", {"label": "string", "points": points})]
    with (folder / "theirs.avro").open("wb") as file:
        fastavro.writer(file, record("row", dict(list(zip(FULL, types))[::-1])), ROWS, "deflate")
    options = ", 'avro.codec' = 'deflate', 'avro.timestamp_mapping.legacy' = 'false'"
    with copy(folder, "avro", options).open("rb") as written:
        assert list(fastavro.reader(written)) == ROWS


def avro_without_nulls(folder: Path) -> None:
    """NOT NULL elements are written as bare types, not as unions."""
    sql = """CREATE TABLE t (a ARRAY<INT NOT NULL> NOT NULL, m MAP<STRING, INT NOT NULL> NOT NULL)
        WITH ('connector' = 'filesystem', 'path' = 't', 'format' = 'avro', 'avro.codec' = 'null');
        INSERT INTO t VALUES (ARRAY[0, 0, 0], MAP['k', 0])"""
    subprocess.run([str(Path(sys.argv[1]).resolve()), "run", "-e", sql], cwd=folder, check=True)
    [written] = (folder / "t").iterdir()
    with written.open("rb") as file:
        reader = fastavro.reader(file)
        types = [field["type"] for field in json.loads(reader.metadata["avro.schema"])["fields"]]
        assert types == [{"type": "array", "items": "int"}, {"type": "map", "values": "int"}], types
        assert list(reader) == [{"a": [0, 0, 0], "m": {"k": 0}}]


if __name__ == "__main__":
    for codec, int96 in (("ZSTD", False), ("BROTLI", True)):
        with tempfile.TemporaryDirectory() as scratch:
            parquet(Path(scratch), codec, int96)
    with tempfile.TemporaryDirectory() as scratch:
        avro(Path(scratch))
        avro_without_nulls(Path(scratch))
    print("Parquet and Avro agree with pyarrow and fastavro")
