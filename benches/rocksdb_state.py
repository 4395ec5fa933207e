#!/usr/bin/env python3
"""Runs the queries of `large_state.py` under its memory limit, and on Flink with RocksDB.

Both engines read the same CSV files, write to a blackhole and take incremental checkpoints.
It needs about 25 GB of disk.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "nexmark"))
from compare import (  # noqa: E402
    MINI_BATCH,
    ROOT,
    SETTINGS,
    WORKERS,
    FlinkTimer,
    select,
    show,
    statements,
    time_plimsoll,
)
from large_state import LIMIT_MB, NEXMARK, ON_NUMBERS, counting  # noqa: E402

INTERVAL = {"execution.checkpointing.interval": "10 s"}
# Flink's own clock starts once the job is deployed, and that of its time limit starts before.
DEPLOYMENT_SECONDS = 10


def write_files(binary: Path, folder: Path, table: str, name: str) -> str:
    """Copies a table into one file for each worker, and gives the options that read those."""
    options = f"""'connector' = 'filesystem', 'path' = '{folder}', 'format' = 'csv',
        'csv.null-literal' = ''"""
    copy = f"""{table};
        CREATE TABLE files WITH ({options}, 'sink.rolling-policy.file-size' = '1000 GB')
        AS SELECT * FROM {name}"""
    subprocess.run([binary, "run", "-q", "--workers", str(WORKERS), "-e", copy], check=True)
    return options


def prepare(args: argparse.Namespace, name: str, folder: Path) -> list[str]:
    """Writes the input, and gives the tables and then the query."""

    def numbers(rows: int) -> str:
        table = f"CREATE TABLE numbers (n BIGINT) WITH ({counting(rows)})"
        return write_files(args.bin, folder, table, "numbers")

    if name in ON_NUMBERS:
        return ON_NUMBERS[name](args.scale, numbers)
    # All events are in one table, so that no input of a join ends before the other.
    events, *views = statements(ROOT / "src/bin/plimsoll/nexmark/tables.sql")
    generator = "'connector' = 'nexmark'"
    bounded = f"{generator}, 'events.num' = '{round(NEXMARK[name] * args.scale)}'"
    options = write_files(args.bin, folder, events.replace(generator, bounded), "events")
    return [events.replace(generator, options), *views, select(name)]


def time_flink(flink: FlinkTimer, script: list[str], scratch: Path, limit: float) -> float | None:
    """None if it has not ended within `limit` seconds."""
    settings = SETTINGS | MINI_BATCH | INTERVAL
    settings |= {
        "state.backend.type": "rocksdb",
        "state.backend.rocksdb.localdir": str(scratch / "rocksdb"),
        "execution.checkpointing.incremental": "true",
        "execution.checkpointing.dir": (scratch / "checkpoints").as_uri(),
    }
    with ThreadPoolExecutor(1) as apart:
        reply = apart.submit(flink.request, settings=settings, setup=script[:-1], insert=script[-1])
        if wait([reply], limit + DEPLOYMENT_SECONDS).done:
            return float(reply.result()["seconds"])
        flink.jvm.kill()
    return None


def compare(args: argparse.Namespace, name: str, scratch: Path) -> None:
    *setup, query = prepare(args, name, scratch / "input")
    flink = FlinkTimer(scratch, "4g")
    try:
        script = flink.into_blackhole(setup, query)
        with tempfile.TemporaryDirectory() as state:
            settings = INTERVAL | {"plimsoll.memory.limit": f"{LIMIT_MB} mb"}
            settings |= {"execution.checkpointing.dir": state}
            sets = [f"SET '{key}' = '{value}'" for key, value in settings.items()]
            ours = time_plimsoll(args.bin, sets + script, scratch)
        limit = args.patience * ours.seconds
        theirs = time_flink(flink, script, scratch, limit)
    finally:
        flink.jvm.kill()
        flink.jvm.wait()
    if theirs is None:
        show(name, [f"> {limit:.0f}", ours.seconds, ours.megabytes, f"> {args.patience}"])
    else:
        show(name, [theirs, ours.seconds, ours.megabytes, theirs / ours.seconds])


def main() -> None:
    everything = [*NEXMARK, *ON_NUMBERS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"default: {', '.join(everything)}")
    parser.add_argument("--bin", type=Path, required=True, help="the plimsoll binary")
    parser.add_argument("--scale", type=float, default=1.0, help="of the input")
    parser.add_argument(
        "--patience", type=float, default=100, help="stop Flink at this many times plimsoll's time"
    )
    args = parser.parse_args()
    args.bin = args.bin.resolve()
    show("query", ["flink s", "ours s", "RSS MB", "x flink"])
    for name in args.only or everything:
        with tempfile.TemporaryDirectory() as scratch:
            compare(args, name, Path(scratch))


if __name__ == "__main__":
    main()
