#!/usr/bin/env python3
"""Measures what checkpoints cost, how long recovery takes, and the two codecs of a cluster.

Usage: benches/recovery.py target/release/plimsoll [SCALE]
"""

from __future__ import annotations

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
BINARY = sys.argv[1]
SCALE = float(sys.argv[2]) if len(sys.argv) > 2 else 1.0
RUNS = 3

# Enough events for a run to last beyond the default interval of 10 seconds.
EVENTS = {"q5": 300_000_000, "q20": 60_000_000}


def command(sql: str, *flags: str) -> list[str]:
    return [BINARY, "run", *flags, "-e", sql]


def seconds(*commands: list[str]) -> float:
    """Of processes that run side by side."""
    start = time.perf_counter()
    processes = [subprocess.Popen([*command, "--quiet"]) for command in commands]
    if any([process.wait() for process in processes]):
        sys.exit("a run has failed")
    return time.perf_counter() - start


def nexmark(name: str, events: int) -> str:
    tables = (ROOT / "src/bin/plimsoll/nexmark/tables.sql").read_text()
    tables = tables.replace("'nexmark'", f"'nexmark', 'events.num' = '{events}'")
    query = (ROOT / f"queries/nexmark/{name}.sql").read_text()
    return f"{tables} CREATE TABLE nowhere WITH ('connector' = 'blackhole') AS {query}"


def recovery(sql: str, after: float) -> tuple[int, float]:
    """The size of the checkpoint of a run that is stopped, and the time to restore it."""
    with tempfile.TemporaryDirectory() as state:
        run = command(sql, "--workers", "2", "--state", state)
        seconds([*run, "--for", f"{round(after * 1000)}ms"])
        size = sum(file.stat().st_size for file in Path(state).glob("*/state-*"))
        start = time.perf_counter()
        with subprocess.Popen(run, stderr=subprocess.PIPE, text=True) as process:
            if not any("resuming" in line for line in process.stderr or []):
                sys.exit("it has not resumed")
            process.kill()
            return size, time.perf_counter() - start


def checkpoints(name: str, events: int) -> None:
    sql, plain, saving, counts = nexmark(name, events), [], [], []
    for _ in range(RUNS):
        plain.append(seconds(command(sql, "--workers", "2")))
        with tempfile.TemporaryDirectory() as state:
            saving.append(seconds(command(sql, "--workers", "2", "--state", state)))
            counts.append(int(Path(state, "job-1", "committed").read_text()))
    size, restored = recovery(sql, median(plain) / 2)
    print(
        f"{name}, {events} events: {median(plain):.1f} s, and {median(saving):.1f} s with"
        f" {median(counts)} checkpoints, which cost {1 - median(plain) / median(saving):.1%};"
        f" {size / 1e6:.1f} MB restored in {restored:.2f} s"
        f" (runs: {[round(it, 1) for it in plain]}, {[round(it, 1) for it in saving]})",
        flush=True,
    )


def codecs(rows: int) -> None:
    """Every row is flat, and half of them cross."""
    sql = f"""
        CREATE TABLE t (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '{rows}000',
          'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{rows}');
        CREATE TABLE nowhere WITH ('connector' = 'blackhole') AS
        SELECT n % 100 AS k, AVG(n) AS a, AVG(n + 1) AS b, AVG(n + 2) AS c FROM t GROUP BY n % 100"""
    times: dict[str, list[float]] = {"checked": [], "abomonation": []}
    for codec in [*times] * RUNS:
        with ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "01"]
            hosts = ",".join(f"127.0.0.1:{it.getsockname()[1]}" for it in sockets)
        flags = ["--workers", "1", "--hosts", hosts, "--set", f"plimsoll.cluster.codec={codec}"]
        times[codec].append(seconds(*(command(sql, *flags, "--process", n) for n in "01")))
    print(", ".join(f"{codec} {median(runs):.2f} s" for codec, runs in times.items()))


if __name__ == "__main__":
    for name, events in EVENTS.items():
        checkpoints(name, round(events * SCALE))
    codecs(round(50_000_000 * SCALE))
