#!/usr/bin/env python3
"""Measures jobs whose state is ten times `plimsoll.memory.limit`, and the restart of one.

It needs about 6 GB of memory for the runs without a limit, and twice that on disk.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "nexmark"))
from compare import WORKERS, show  # noqa: E402

LIMIT_MB = 400
LIMIT = ["--set", f"plimsoll.memory.limit={LIMIT_MB}mb"]

# With so many events or rows, each query takes about 4 GB in memory.
NEXMARK = {"q9": 20_000_000, "q18": 48_000_000, "q19": 30_000_000, "q20": 20_000_000}
GROUPS = 21_000_000
JOINED_ROWS = 14_000_000


@dataclass
class Run:
    seconds: float
    megabytes: float
    checksum: str


def counting(rows: int, rate: int = 10**9) -> str:
    """The options of a table whose `n` counts up."""
    return f"""'connector' = 'datagen', 'rows-per-second' = '{rate}',
        'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '{rows}'"""


def numbers(keys: int, options: str) -> str:
    """The table `t`, whose `k` and `other` are two scrambles of `n` into so many keys."""
    k, other = (f"((n + {salt}) * n % 2147483647 * 48271 + n) % {keys}" for salt in (0, 7))
    return f"CREATE TABLE t (n BIGINT, k AS {k}, other AS {other}) WITH ({options})"


def group_by(scale: float, source: Callable[[int], str]) -> list[str]:
    """The tables and the query. `source` gives the options of a table of so many numbers."""
    groups = round(GROUPS * scale)
    query = """SELECT COUNT(*), SUM(k % 1000 * c + s + m) FROM (
        SELECT k, COUNT(*) AS c, SUM(n) AS s, MAX(n) AS m FROM t GROUP BY k)"""
    return [numbers(groups, source(3 * groups // 2)), query]


def left_join(scale: float, source: Callable[[int], str]) -> list[str]:
    """Both sides are of one table. Of two, one would be read first, and the other not be kept."""
    rows = round(JOINED_ROWS * scale)
    side = "(SELECT {} AS k, n, CONCAT('the row numbered ', CAST(n AS STRING)) AS name FROM t)"
    query = f"""
        SELECT COUNT(*), COUNT(b.n), SUM(a.n + b.n), SUM(CHAR_LENGTH(a.name) * CHAR_LENGTH(b.name))
        FROM {side.format("k")} AS a LEFT JOIN {side.format("other")} AS b ON a.k = b.k"""
    return [numbers(rows, source(rows)), query]


ON_NUMBERS = {"group": group_by, "join": left_join}


def run_sql(binary: Path, sql: str, flags: list[str]) -> Run:
    """The checksum is the last row that it prints."""
    command = [str(binary), "run", "-q", "--workers", str(WORKERS), *flags, "-e", sql]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as printed:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=printed).pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit("a run has failed")
        printed.seek(0)
        return Run(seconds, usage.ru_maxrss / 1024, printed.readlines()[-1])


def run_nexmark(binary: Path, name: str, events: int, flags: list[str]) -> Run:
    command = [str(binary), "nexmark", name, "-q", "--format", "json", "--events", str(events)]
    printed = subprocess.check_output([*command, "--workers", str(WORKERS), *flags])
    result = json.loads(printed)["results"][0]
    return Run(result["seconds"], float(result["peak_mib"]), result["checksum"])


def compare(args: argparse.Namespace, name: str) -> None:
    def run(flags: list[str]) -> Run:
        if name in NEXMARK:
            return run_nexmark(args.bin, name, round(NEXMARK[name] * args.scale), flags)
        return run_sql(args.bin, ";".join(ON_NUMBERS[name](args.scale, counting)), flags)

    free, limited = run([]), run(LIMIT)
    cells = [free.seconds, free.megabytes, limited.seconds, limited.megabytes]
    cells += [limited.megabytes / LIMIT_MB, free.seconds / limited.seconds]
    show(name, cells, "the same result" if free.checksum == limited.checksum else "ANOTHER RESULT")


def restart(args: argparse.Namespace) -> None:
    """Fills a GROUP BY and stops it. It then resumes, changes one group in 100, and stops again."""
    groups = round(GROUPS * args.scale)

    def command(state: str, rate: int, seconds: int) -> list[str]:
        sql = f"""{numbers(groups, counting(2 * 10**9, rate))};
            SELECT k, COUNT(*), MAX(n) FROM t GROUP BY k HAVING SUM(n) % 1000 = 0"""
        flags = ["--workers", str(WORKERS), "--state", state, "--for", f"{seconds}s"]
        return [str(args.bin), "run", "-q", *flags, "-e", sql]

    def segments(state: str) -> dict[Path, int]:
        return {file: file.stat().st_size for file in Path(state).glob("*/segment-*")}

    with tempfile.TemporaryDirectory() as state:
        subprocess.run(command(state, groups // 20, 40), check=True, stdout=subprocess.DEVNULL)
        before, start = segments(state), time.perf_counter()
        with subprocess.Popen(command(state, groups // 500, 5), stdout=subprocess.PIPE) as job:
            assert job.stdout and job.stdout.readline()
            first_result = time.perf_counter() - start
            job.stdout.read()
        new = sum(size for file, size in segments(state).items() if file not in before)
    whole = sum(before.values())
    print(f"restart: {whole / 1e6:.0f} MB on disk, the first result after {first_result:.2f} s,")
    print(f"and a checkpoint of {new / 1e6:.1f} MB, which is {new / whole:.1%}")


def main() -> None:
    everything = [*NEXMARK, *ON_NUMBERS, "restart"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=f"default: {', '.join(everything)}")
    parser.add_argument("--bin", type=Path, required=True, help="the plimsoll binary")
    parser.add_argument("--scale", type=float, default=1.0, help="of the input")
    args = parser.parse_args()
    show("query", ["free s", "RSS MB", "limited s", "RSS MB", "x limit", "x speed"])
    for name in args.only or everything:
        if name == "restart":
            restart(args)
        else:
            compare(args, name)


if __name__ == "__main__":
    main()
