#!/usr/bin/env python3
"""Copies Nexmark's bids from CSV to each format and reads them back, in plimsoll and in DuckDB.

It needs the Python package duckdb, and a folder that nexmark/generate.py wrote.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import duckdb

sys.path.insert(0, str(Path(__file__).resolve().parent / "nexmark"))
from compare import WORKERS, show, time_plimsoll  # noqa: E402

COLUMNS = {
    "auction": "BIGINT",
    "bidder": "BIGINT",
    "price": "BIGINT",
    "channel": "STRING",
    "url": "STRING",
    "date_time": "TIMESTAMP(3)",
    "extra": "STRING",
}
# It needs every value of every column, and gives one row.
SUMMARY = """SUM(auction), SUM(bidder), SUM(price), MAX(channel), MAX(url), MAX(date_time),
    MAX(extra)"""
IN_DUCKDB = "{" + ", ".join(f"{name}: '{kind}'" for name, kind in COLUMNS.items()) + "}"


def table(name: str, path: Path, form: str) -> str:
    columns = ", ".join(f"{column} {kind}" for column, kind in COLUMNS.items())
    options = f"'connector' = 'filesystem', 'path' = '{path}', 'format' = '{form}'"
    return f"CREATE TABLE {name} ({columns}) WITH ({options})"


def source_in_duckdb(path: Path, form: str) -> str:
    if form == "csv":
        return f"read_csv('{path}', columns = {IN_DUCKDB}, header = false, auto_detect = false)"
    if form == "json":
        return f"read_json('{path}', columns = {IN_DUCKDB}, format = 'newline_delimited')"
    return f"read_parquet('{path}')"


def time_duckdb(sql: str, written: Path | None = None) -> float:
    """Its start is not counted. plimsoll syncs its files, so the file that is `written` is too."""
    with duckdb.connect(config={"threads": WORKERS}) as database:
        start = time.perf_counter()
        database.execute(sql).fetchall()
        if written:
            with written.open("rb") as file:
                os.fsync(file.fileno())
        return time.perf_counter() - start


def measure(form: str, args: argparse.Namespace, scratch: Path) -> None:
    bids, ours, theirs = args.data / "bid.csv", scratch / "ours", scratch / f"theirs.{form}"

    def best(run: Callable[[], float]) -> float:
        return min(run() for _ in range(args.runs))

    def copy(workers: int) -> float:
        shutil.rmtree(ours, ignore_errors=True)
        os.sync()
        script = [table("a", bids, "csv"), table("b", ours, form), "INSERT INTO b SELECT * FROM a"]
        return time_plimsoll(args.bin, script, scratch, workers).seconds

    def copy_in_duckdb() -> float:
        theirs.unlink(missing_ok=True)
        os.sync()
        options = "FORMAT csv, HEADER false" if form == "csv" else f"FORMAT {form}"
        sql = f"COPY (FROM {source_in_duckdb(bids, 'csv')}) TO '{theirs}' ({options})"
        return time_duckdb(sql, theirs)

    def read() -> float:
        insert = f"CREATE TABLE c WITH ('connector' = 'blackhole') AS SELECT {SUMMARY} FROM b"
        script = ["SET 'execution.runtime-mode' = 'batch'", table("b", ours, form), insert]
        return time_plimsoll(args.bin, script, scratch).seconds

    alone, copied = best(lambda: copy(1)), best(lambda: copy(WORKERS))
    cells: list[float | None] = [alone, copied, alone / copied]
    if form != "avro":
        copied_there, was_read = best(copy_in_duckdb), best(read)
        query = f"SELECT {SUMMARY} FROM {source_in_duckdb(theirs, form)}"
        read_there = best(lambda: time_duckdb(query))
        cells += [copied_there, copied / copied_there, was_read, read_there, was_read / read_there]
        theirs.unlink()
    show(form, cells)


def main() -> None:
    formats = ["csv", "json", "parquet", "avro"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"default: {', '.join(formats)}")
    parser.add_argument("--bin", type=Path, required=True, help="the plimsoll binary")
    parser.add_argument("--data", type=Path, required=True, help="the folder of bid.csv")
    parser.add_argument("--runs", type=int, default=3, help="report the fastest of this many")
    args = parser.parse_args()
    args.bin, args.data = args.bin.resolve(), args.data.resolve()
    show("format", "one s,two s,speed-up,DuckDB s,share,read s,DuckDB s,share".split(","))
    # Beside the input, since the temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=args.data) as scratch:
        for form in args.formats or formats:
            measure(form, args, Path(scratch))


if __name__ == "__main__":
    main()
