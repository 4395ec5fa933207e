#!/usr/bin/env python3
"""Compares S3, with 30 ms added to each request, with the local disk: reading, and checkpoints.

It needs a store from `tests/storage/s3.sh start PORT`, and a folder that nexmark/generate.py wrote.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT / "benches" / "nexmark"), str(ROOT / "tests" / "storage")]
from compare import Run, show, time_plimsoll  # noqa: E402
from proxy import Proxy  # noqa: E402

DELAY = 0.03
RUNS = 3
BIDS = """auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING,
    date_time TIMESTAMP(3), extra STRING"""
NOWHERE = "CREATE TABLE nowhere WITH ('connector' = 'blackhole') AS"
QUERIES = {
    "all": "SUM(auction + bidder + price), MAX(channel), MAX(url), MAX(date_time), MAX(extra)",
    "two": "SUM(price), MAX(date_time)",
}


def bids(name: str, path: object, form: str, more: str = "") -> str:
    options = f"'connector' = 'filesystem', 'path' = '{path}', 'format' = '{form}' {more}"
    return f"CREATE TABLE {name} ({BIDS}) WITH ({options})"


def compare(label: str, runs: dict[str, list[Run]]) -> None:
    local, remote = min(runs["local"]), min(runs["s3"])
    share = local.seconds / remote.seconds
    show(label, [local.seconds, local.cpu, remote.seconds, remote.cpu, share])


def measure_reading(args: argparse.Namespace, roots: dict[str, str]) -> None:
    for size in ("128 MB", "16 MB"):
        rolling = f", 'sink.rolling-policy.file-size' = '{size}'"
        tables = {it: bids("t", f"{roots[it]}/{size}", "parquet", rolling) for it in roots}
        for table in tables.values():
            copy = [bids("s", "bid.csv", "csv"), table, "INSERT INTO t TABLE s"]
            time_plimsoll(args.bin, copy, args.data)
        for name, columns in QUERIES.items():
            runs: dict[str, list[Run]] = {place: [] for place in roots}
            query = f"{NOWHERE} SELECT {columns} FROM t"
            for place in RUNS * list(roots):
                runs[place].append(time_plimsoll(args.bin, [tables[place], query], args.data))
            compare(f"{name} {size.split()[0]}", runs)


def measure_checkpoints(args: argparse.Namespace, roots: dict[str, str]) -> None:
    tables = (ROOT / "src/bin/plimsoll/nexmark/tables.sql").read_text()
    tables = tables.replace("'nexmark'", f"'nexmark', 'events.num' = '{args.events}'")
    query = (ROOT / "queries/nexmark/q20.sql").read_text().strip().rstrip(";")
    script = f"{tables} {NOWHERE} {query}"
    runs: dict[str, list[Run]] = {place: [] for place in roots}
    for number, place in enumerate(args.runs * list(roots)):
        state = f"SET 'execution.checkpointing.dir' = '{roots[place]}/state-{number}'"
        interval = "SET 'execution.checkpointing.interval' = '10 s'"
        os.sync()
        runs[place].append(time_plimsoll(args.bin, [state, interval, script], args.data))
    compare("q20", runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["reading", "checkpoints"])
    parser.add_argument("--bin", type=os.path.abspath, required=True, help="the plimsoll binary")
    parser.add_argument("--port", type=int, required=True, help="the store's")
    parser.add_argument("--data", type=Path, required=True, help="a folder that generate.py wrote")
    parser.add_argument("--events", type=int, default=60_000_000, help="for q20")
    parser.add_argument("--runs", type=int, default=2, help="of q20")
    args = parser.parse_args()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{Proxy(args.port, DELAY).port}",
        AWS_ACCESS_KEY_ID="admin",
        AWS_SECRET_ACCESS_KEY="admin-secret",
    )
    show("", ["local s", "cpu s", "s3 s", "cpu s", "share"])
    with tempfile.TemporaryDirectory() as folder:
        roots = {"local": folder, "s3": f"s3://test/{time.time_ns()}"}
        if "reading" in args.cases:
            measure_reading(args, roots)
        if "checkpoints" in args.cases:
            measure_checkpoints(args, roots)


if __name__ == "__main__":
    main()
