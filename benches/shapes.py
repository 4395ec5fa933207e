#!/usr/bin/env python3
"""Shows how the cost of queries that must be planned well grows with their input.

No result grows faster than its input. The bound is 12 times the CPU time for 10 times the rows.
"""

from __future__ import annotations

import argparse
import random
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "nexmark"))
from compare import Run, show, time_plimsoll  # noqa: E402

ROWS_A_SECOND = 100
HOP = "HOP(TABLE a, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '1' HOUR)"
SUMS = "(SELECT id / 2 AS id, SUM(v) AS v FROM a GROUP BY id / 2)"
SHAPES = {
    "plain": "SELECT a.id, b.v FROM a JOIN b ON a.k = b.k",
    "not-in": "SELECT id, v FROM a WHERE (k, n) NOT IN (SELECT k, n FROM b)",
    "all": "SELECT id, v FROM a WHERE v > ALL (SELECT v - 1000 FROM b)",
    "any": "SELECT id, v FROM a WHERE v > ANY (SELECT v FROM b)",
    "exists": "SELECT id, v FROM a WHERE EXISTS (SELECT * FROM b WHERE a.g = b.g AND a.v <> b.v)",
    "or": "SELECT a.id, b.v FROM a JOIN b ON a.k = b.k OR a.v = b.v",
    "left-or": "SELECT a.id, b.v FROM a LEFT JOIN b ON a.k = b.k OR a.v = b.v",
    "lateral": """SELECT a.id, total FROM a, b,
        LATERAL (SELECT SUM(c.v) AS total FROM a AS c WHERE c.k = b.k AND c.v < a.v)
        WHERE a.id = b.id""",
    "hop": f"SELECT g, SUM(v) FROM {HOP} GROUP BY g, window_start, window_end",
    "over-sum": f"SELECT id, SUM(v) OVER (ORDER BY id) FROM {SUMS}",
    "over-lag": f"SELECT id, LAG(v) OVER (ORDER BY v, id) FROM {SUMS}",
}


def write_tables(folder: Path, rows: int) -> None:
    """`k` and `v` have as many values as there are rows, and `g` has 10. `n` is seldom NULL."""
    rng = random.Random(1)
    folder.mkdir()
    for table in "ab":
        with (folder / f"{table}.csv").open("w") as file:
            for row in range(rows):
                k, v, g = rng.randrange(rows), rng.randrange(rows), rng.randrange(10)
                n = rng.randrange(3) if rng.randrange(100) else ""
                print(f"{row},{k},{v},{g},{n},{row * 1000 // ROWS_A_SECOND}", file=file)


def script(query: str) -> list[str]:
    tables = [
        f"""CREATE TABLE {name} (id BIGINT, k BIGINT, v BIGINT, g BIGINT, n BIGINT, millis BIGINT,
            ts AS TO_TIMESTAMP_LTZ(millis, 3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
        WITH ('connector' = 'filesystem', 'path' = '{name}.csv', 'format' = 'csv',
            'csv.null-literal' = '')"""
        for name in "ab"
    ]
    sink = "CREATE TABLE blackhole (x BIGINT, y BIGINT) WITH ('connector' = 'blackhole')"
    return [*tables, sink, f"INSERT INTO blackhole {query}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", help=f"default: {', '.join(SHAPES)}")
    parser.add_argument("--bin", type=Path, required=True, help="the plimsoll binary")
    parser.add_argument("--rows", type=int, default=200_000, help="of each of the smaller tables")
    parser.add_argument("--runs", type=int, default=3, help="report the cheapest of this many")
    args = parser.parse_args()

    def best(query: str, folder: Path) -> Run:
        runs = [time_plimsoll(args.bin.resolve(), script(query), folder) for _ in range(args.runs)]
        return min(runs, key=lambda run: run.cpu)

    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch) / "small", Path(scratch) / "large"]
        # Apart, since Linux counts the peak memory of this process as that of each child.
        with ProcessPoolExecutor(2) as apart:
            list(apart.map(write_tables, folders, [args.rows, 10 * args.rows]))
        show("shape", ["cpu s", "RSS MB", "10x: cpu s", "RSS MB", "growth"])
        for name in args.shapes or SHAPES:
            small, large = (best(SHAPES[name], folder) for folder in folders)
            growth = large.cpu / small.cpu
            show(name, [small.cpu, small.megabytes, large.cpu, large.megabytes, growth])


if __name__ == "__main__":
    main()
