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

ROOT = Path(__file__).resolve().parent.parent
BINARY = sys.argv[1]
SCALE = float(sys.argv[2]) if len(sys.argv) > 2 else 1.0
# The fastest counts, since other work on the machine only ever adds time.
RUNS = 3

# Enough events for a run to last beyond the default interval of 10 seconds.
EVENTS = {"q5": 300_000_000, "q20": 45_000_000}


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


def recovery(sql: str, workers: str, after: float) -> tuple[int, float]:
    """The size of the checkpoint of a run that is stopped, and the time to restore it."""
    with tempfile.TemporaryDirectory() as state:
        run = command(sql, "--workers", workers, "--state", state)
        seconds([*run, "--for", f"{round(after * 1000)}ms"])
        size = sum(file.stat().st_size for file in Path(state).glob("*/state-*"))
        start = time.perf_counter()
        with subprocess.Popen(run, stderr=subprocess.PIPE, text=True) as process:
            if not any("resuming" in line for line in process.stderr or []):
                sys.exit("it has not resumed")
            process.kill()
            return size, time.perf_counter() - start


def checkpoints(name: str, events: int, workers: str, intervals: list[str]) -> None:
    sql = nexmark(name, events)
    runs: dict[str, list[tuple[float, int]]] = {interval: [] for interval in ["", *intervals]}
    for interval in [*runs] * RUNS:
        with tempfile.TemporaryDirectory() as state:
            flags = ["--state", state, "--set", f"execution.checkpointing.interval={interval}"]
            taken = seconds(command(sql, "--workers", workers, *(flags if interval else [])))
            count = int(Path(state, "job-1", "committed").read_text()) if interval else 0
            runs[interval].append((taken, count))
    plain = min(runs[""])[0]
    for interval, own in runs.items():
        (taken, count), all_times = min(own), [round(it[0], 1) for it in own]
        print(
            f"{name}, every {interval or 'never'}: {taken:.1f} s of {all_times},"
            f" {count} checkpoints, which cost {1 - plain / taken:.1%} of the throughput"
        )
    size, restored = recovery(sql, workers, plain / 2)
    print(f"{name}: {size / 1e6:.1f} MB restored in {restored:.2f} s", flush=True)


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
    # Frequent checkpoints show a cost that is otherwise lost in the noise.
    checkpoints("q5", round(EVENTS["q5"] * SCALE), "2", ["10 s", "100 ms"])
    # On two workers, its state would fill the memory within the first interval.
    checkpoints("q20", round(EVENTS["q20"] * SCALE), "1", ["10 s"])
    codecs(round(50_000_000 * SCALE))
