#!/usr/bin/env python3
"""Measures what checkpoints cost, and the two codecs of a cluster.

Usage: benches/recovery.py target/release/plimsoll [SCALE]
"""

from __future__ import annotations

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BINARY = sys.argv[1]
SCALE = float(sys.argv[2]) if len(sys.argv) > 2 else 1.0
# The fastest counts, since other work on the machine only ever adds time.
RUNS = 3

# Enough events for a run to have several checkpoints.
EVENTS = {"q5": 300_000_000, "q17": 150_000_000, "q20": 30_000_000}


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


def checkpoints(name: str, events: int) -> None:
    """Compares runs with a checkpoint every second and with none."""
    run = command(nexmark(name, events), "--workers", "2", "--quiet")
    plain: list[tuple[float, int]] = []
    saving: list[tuple[float, int]] = []
    for runs in [plain, saving] * RUNS:
        with tempfile.TemporaryDirectory() as state:
            flags = ["--state", state, "--set", "execution.checkpointing.interval=1s"]
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(run + flags * (runs is saving)).pid, 0)
            if status:
                sys.exit("a run has failed")
            runs.append((time.perf_counter() - start, usage.ru_maxrss // 1024))
    (fastest, peak), (with_them, their_peak) = min(plain), min(saving)
    print(
        f"{name}: {fastest:.1f} s and {peak} MB; with checkpoints {with_them:.1f} s and"
        f" {their_peak} MB, which costs {1 - fastest / with_them:.0%} of the throughput",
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
    print(", ".join(f"{codec} {min(runs):.2f} s" for codec, runs in times.items()))


if __name__ == "__main__":
    for name, events in EVENTS.items():
        checkpoints(name, round(events * SCALE))
    codecs(round(50_000_000 * SCALE))
