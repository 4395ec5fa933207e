#!/usr/bin/env python3
"""Times each kind of regular join on two tables, and measures the memory of a join with a TTL.

Each ratio is against the inner join of `--baseline`, which by default is the same binary.
"""

from __future__ import annotations

import argparse
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "nexmark"))
from compare import WORKERS, FlinkTimer, Run, show, time_plimsoll  # noqa: E402

PAIR = "a.k, a.v, a.name, b.v, b.name"
LONE = "a.k, a.v, a.name, CAST(NULL AS BIGINT), CAST(NULL AS STRING)"
JOINS = {
    "inner": f"SELECT {PAIR} FROM a JOIN b ON a.k = b.k",
    "left": f"SELECT {PAIR} FROM a LEFT JOIN b ON a.k = b.k",
    "full": f"SELECT {PAIR} FROM a FULL JOIN b ON a.k = b.k",
    "semi": f"SELECT {LONE} FROM a WHERE EXISTS (SELECT * FROM b WHERE a.k = b.k)",
    "anti": f"SELECT {LONE} FROM a WHERE NOT EXISTS (SELECT * FROM b WHERE a.k = b.k)",
}
SINK = """CREATE TABLE blackhole (k BIGINT, v BIGINT, name STRING, w BIGINT, other STRING)
WITH ('connector' = 'blackhole')"""
ON_ARRANGEMENTS = "SET 'plimsoll.operators' = 'differential'"
STREAM_RATE = 100_000
STREAM_SECONDS = [10, 20, 30, 40]


def write_tables(folder: Path, rows: int) -> None:
    """There are as many possible keys as rows, so over a third of the rows have no partner."""
    rng = random.Random(1)
    for table in "ab":
        (folder / table).mkdir(parents=True)
        for task in range(WORKERS):
            with (folder / table / f"{task}.csv").open("w") as file:
                for row in range(task, rows, WORKERS):
                    print(f"{rng.randrange(rows)},{row},name {rng.randrange(10**6)}", file=file)


def script(query: str) -> list[str]:
    tables = [
        f"CREATE TABLE {name} (k BIGINT, v BIGINT, name STRING) "
        f"WITH ('connector' = 'filesystem', 'path' = '{name}', 'format' = 'csv')"
        for name in "ab"
    ]
    return [*tables, SINK, f"INSERT INTO blackhole {query}"]


def time_flink(flink: FlinkTimer, query: str) -> Run:
    tunings = ["plain", "mini-batch"]
    return min(flink.time(script(query), "filesystem", tuning) for tuning in tunings)


def compare_kinds(args: argparse.Namespace, scratch: Path) -> None:
    folder = scratch / "data"
    # Apart, since Linux counts the peak memory of this process as that of each child.
    with ProcessPoolExecutor(1) as apart:
        apart.submit(write_tables, folder, args.rows).result()

    def best(binary: Path, statements: list[str]) -> Run:
        return min(time_plimsoll(binary, statements, folder) for _ in range(args.runs))

    of_flink = {}
    if not args.no_flink:
        flink = FlinkTimer(scratch, args.heap)
        try:
            time_flink(flink, JOINS["inner"])  # warms up the JVM
            of_flink = {kind: time_flink(flink, query) for kind, query in JOINS.items()}
        finally:
            flink.jvm.terminate()
            flink.jvm.wait()
    base = best(args.baseline, script(JOINS["inner"]))
    runs = {"baseline": base}
    runs |= {kind: best(args.bin, script(query)) for kind, query in JOINS.items()}
    runs["arranged"] = best(args.bin, [ON_ARRANGEMENTS, *script(JOINS["inner"])])
    show("join", ["seconds", "cpu s", "RSS MB", "x cpu", "x memory", "flink s", "x flink"])
    for kind, run in runs.items():
        memory = (run.megabytes or 0.0) / (base.megabytes or 1.0)
        cells = [run.seconds, run.cpu, run.megabytes, run.cpu / base.cpu, memory]
        if kind in of_flink:
            cells += [of_flink[kind].seconds, of_flink[kind].seconds / run.seconds]
        show(kind, cells)


def peaks_on_streams(binary: Path, kind: str, ttl: str) -> list[float]:
    """The peak in MB after each of STREAM_SECONDS, on two streams whose keys never repeat."""
    statements = [f"SET 'table.exec.state.ttl' = '{ttl}'"]
    for name in "ab":
        statements.append(f"""CREATE TABLE {name} (k BIGINT, v BIGINT, name STRING) WITH (
            'connector' = 'datagen', 'rows-per-second' = '{STREAM_RATE}',
            'fields.name.length' = '12', 'fields.k.kind' = 'sequence',
            'fields.k.start' = '1', 'fields.k.end' = '1000000000')""")
    statements += [SINK, f"INSERT INTO blackhole {JOINS[kind]}"]
    command = [str(binary), "run", "-q", "--workers", str(WORKERS), "-e", ";".join(statements)]
    peaks = []
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        start = time.monotonic()
        for seconds in STREAM_SECONDS:
            time.sleep(start + seconds - time.monotonic())
            status = Path(f"/proc/{job.pid}/status").read_text()
            peaks.append(int(status.split("VmHWM:")[1].split()[0]) / 1024)
        job.kill()
    return peaks


def compare_ttls(args: argparse.Namespace) -> None:
    show("peak MB", [f"{seconds} s" for seconds in STREAM_SECONDS])
    for kind in ("inner", "left"):
        show(kind, peaks_on_streams(args.bin, kind, "2 s"), "with a TTL of 2 s")
        show(kind, peaks_on_streams(args.bin, kind, "0"), "without a TTL")


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=path, required=True, help="the plimsoll binary")
    parser.add_argument("--baseline", type=path, help="another plimsoll binary")
    parser.add_argument("--rows", type=int, default=2_000_000, help="of each table")
    parser.add_argument("--runs", type=int, default=3, help="report the fastest of this many")
    parser.add_argument("--heap", default="12g", help="Flink's heap")
    parser.add_argument("--no-flink", action="store_true", help="time plimsoll alone")
    parser.add_argument("--ttl", action="store_true", help="measure the memory on streams instead")
    args = parser.parse_args()
    args.baseline = args.baseline or args.bin
    if args.ttl:
        compare_ttls(args)
        return
    with tempfile.TemporaryDirectory() as scratch:
        compare_kinds(args, Path(scratch))


if __name__ == "__main__":
    main()
